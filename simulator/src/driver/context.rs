//! Contexts. A destroyed one keeps its handle, since other threads may still have it current. A green
//! context is a share of a device, and holds a reference to the primary one.

use super::device::ordinal;
use super::{Driver, Ordinal};
use crate::handles::Handle;
use crate::machine::MACHINE;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require, valid};
use std::cell::Cell;

const MAX_DEPTH: usize = 64;
const MULTIPROCESSOR_RESOURCE: u32 = 1;
const GREEN_DEFAULT_STREAM: u32 = 1;

thread_local! {
    // No destructor: exit handlers run after those, and call the driver.
    static STACK: [Cell<Handle>; MAX_DEPTH] = const { [const { Cell::new(0) }; _] };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

fn top() -> Handle {
    DEPTH.get().checked_sub(1).map_or(0, |index| STACK.with(|stack| stack[index].get()))
}

fn pop() {
    DEPTH.set(DEPTH.get().saturating_sub(1));
}

#[derive(Default)]
pub struct Context {
    pub device: Ordinal,
    pub legacy_stream: Handle,
    is_primary: bool,
    is_active: bool,
    references: usize,
    flags: u32,
    /// For a green context, the primary one, which owns its memory.
    parent: Option<Handle>,
}

impl Driver {
    /// The one that owns new resources.
    pub(super) fn current_context(&self) -> Result<Handle> {
        let context = self.contexts.get(top()).ok_or(Error::INVALID_CONTEXT)?;
        let owner = context.parent.unwrap_or(top());
        require(context.is_active && self.contexts[owner].is_active, Error::CONTEXT_IS_DESTROYED)?;
        Ok(owner)
    }

    fn activate(&mut self, context: Handle) -> Result {
        if !self.contexts[context].is_active {
            self.books.add_context(self.contexts[context].device)?;
            self.contexts[context].is_active = true;
            self.contexts[context].legacy_stream = self.add_stream(context, 0, 0);
        }
        Ok(())
    }

    fn deactivate(&mut self, context: Handle) {
        if !std::mem::take(&mut self.contexts[context].is_active) {
            return;
        }
        for image in self.images.handles_where(|image| image.owner == context) {
            self.delete_image(image);
        }
        let owned = self.blocks.values().filter(|block| block.owner == context);
        for address in owned.map(|block| block.address).collect::<Vec<_>>() {
            self.delete_block(address);
        }
        for event in self.events.handles_where(|event| event.owner == context) {
            self.events.remove(event);
        }
        for external in self.externals.handles_where(|external| external.owner == context) {
            self.externals.remove(external);
        }
        for stream in self.streams.handles_where(|stream| stream.context == context) {
            self.delete_stream(stream);
        }
        self.books.remove_context(self.contexts[context].device);
    }

    fn primary(&mut self, device: i32) -> Result<Handle> {
        let device = ordinal(device)?;
        let make = || self.contexts.add(Context { device, is_primary: true, ..Context::default() });
        Ok(*self.primaries.entry(device).or_insert_with(make))
    }

    fn retain_primary(&mut self, device: i32) -> Result<Handle> {
        let context = self.primary(device)?;
        self.activate(context)?;
        self.contexts[context].references += 1;
        Ok(context)
    }

    fn release_primary(&mut self, device: i32) -> Result {
        let context = self.primary(device)?;
        let references = &mut self.contexts[context].references;
        *references = references.checked_sub(1).ok_or(Error::INVALID_CONTEXT)?;
        if *references == 0 {
            self.books.is_releasing = true;
            self.deactivate(context);
            self.books.is_releasing = false;
        }
        Ok(())
    }

    fn primary_state(&mut self, device: i32, flags: Ptr<u32>, is_active: Ptr<i32>) -> Result {
        let context = self.primary(device)?;
        flags.set(self.contexts[context].flags)?;
        is_active.set(self.contexts[context].is_active.into())
    }

    fn create_context(&mut self, out: Ptr<Handle>, flags: u32, device: i32) -> Result {
        out.check()?;
        let device = ordinal(device)?;
        let context =
            self.contexts.add(Context { device, flags, references: 1, ..Context::default() });
        self.activate(context)?;
        out.set(context)?;
        self.push_context(context)
    }

    /// One that the program made itself, and has not destroyed.
    fn own_context(&mut self, context: Handle) -> Result<&mut Context> {
        let context = self.contexts.find(context, Error::INVALID_CONTEXT)?;
        let is_own = context.is_active && !context.is_primary && context.parent.is_none();
        is_own.then_some(context).ok_or(Error::INVALID_CONTEXT)
    }

    fn destroy_context(&mut self, context: Handle) -> Result {
        self.own_context(context)?;
        self.deactivate(context);
        if context == top() {
            pop();
        }
        Ok(())
    }

    fn attach(&mut self, out: Ptr<Handle>, flags: u32) -> Result {
        valid(flags == 0)?;
        let context = self.current_context()?;
        out.set(context)?;
        self.own_context(context).map(|context| context.references += 1)
    }

    fn detach(&mut self, handle: Handle) -> Result {
        require(handle == top(), Error::INVALID_CONTEXT)?;
        let context = self.own_context(handle)?;
        context.references -= 1;
        if context.references == 0 { self.destroy_context(handle) } else { Ok(()) }
    }

    fn push_context(&mut self, context: Handle) -> Result {
        self.contexts.find(context, Error::INVALID_CONTEXT)?;
        valid(DEPTH.get() < MAX_DEPTH)?;
        STACK.with(|stack| stack[DEPTH.replace(DEPTH.get() + 1)].set(context));
        Ok(())
    }

    fn pop_context(&mut self, out: Ptr<Handle>) -> Result {
        require(top() != 0, Error::INVALID_CONTEXT)?;
        out.offer(top());
        pop();
        Ok(())
    }

    fn set_context(&mut self, context: Handle) -> Result {
        require(context == 0 || self.contexts.get(context).is_some(), Error::INVALID_CONTEXT)?;
        pop();
        if context == 0 { Ok(()) } else { self.push_context(context) }
    }

    fn given_or_current(&mut self, given: Handle) -> Result<Handle> {
        let handle = if given == 0 { top() } else { given };
        let context = self.contexts.find(handle, Error::INVALID_CONTEXT)?;
        require(context.is_active || context.is_primary, Error::CONTEXT_IS_DESTROYED)
            .map(|()| handle)
    }

    fn context_device(&mut self, out: Ptr<i32>, context: Handle) -> Result {
        let context = self.given_or_current(context)?;
        out.set(self.contexts[context].device as i32)
    }

    fn synchronize_context(&mut self, context: Handle) -> Result {
        let context = self.given_or_current(context)?;
        self.forbid_capture_in(context)?;
        self.synchronize();
        Ok(())
    }

    fn create_green(&mut self, out: Ptr<Handle>, share: Handle, device: i32, flags: u32) -> Result {
        valid(!out.is_null() && share != 0 && flags == GREEN_DEFAULT_STREAM)?;
        let (parent, device) = (Some(self.retain_primary(device)?), ordinal(device)?);
        let context =
            self.contexts.add(Context { device, parent, is_active: true, ..Context::default() });
        out.set(self.green_contexts.add(context))
    }

    fn destroy_green(&mut self, green: Handle) -> Result {
        let context = self.green_contexts.remove(green).ok_or(Error::INVALID_CONTEXT)?;
        self.contexts[context].is_active = false;
        self.release_primary(self.contexts[context].device as i32)
    }
}

/// `out` is a `CUdevResource`.
fn device_resource(_: &mut Driver, device: i32, out: Ptr<[u32; 36]>, kind: u32) -> Result {
    require(kind == MULTIPROCESSOR_RESOURCE, Error::INVALID_RESOURCE_TYPE)?;
    ordinal(device)?;
    let mut resource = [0; _];
    (resource[0], resource[24]) = (kind, MACHINE.multiprocessor_count as u32);
    out.set(resource)
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuDevicePrimaryCtxRetain" => |driver: &mut Driver, out: Ptr<Handle>, device: i32| {
            out.check()?;
            out.set(driver.retain_primary(device)?)
        },
        "cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxRelease_v2" => Driver::release_primary,
        "cuDevicePrimaryCtxReset" | "cuDevicePrimaryCtxReset_v2" => |driver: &mut Driver, device: i32| {
            driver.primary(device).map(|context| driver.deactivate(context))
        },
        "cuDevicePrimaryCtxGetState" => Driver::primary_state,
        "cuDevicePrimaryCtxSetFlags_v2" => |driver: &mut Driver, device: i32, flags: u32| {
            driver.primary(device).map(|context| driver.contexts[context].flags = flags)
        },
        "cuCtxCreate_v2" => Driver::create_context,
        "cuCtxCreate_v3" => |driver: &mut Driver, out: Ptr<Handle>, _: usize, _: i32, flags: u32, device: i32| {
            driver.create_context(out, flags, device)
        },
        "cuCtxCreate_v4" => |driver: &mut Driver, out: Ptr<Handle>, _: usize, flags: u32, device: i32| {
            driver.create_context(out, flags, device)
        },
        "cuCtxDestroy" | "cuCtxDestroy_v2" => Driver::destroy_context,
        "cuCtxAttach" => Driver::attach,
        "cuCtxDetach" => Driver::detach,
        "cuCtxGetCurrent" => |_: &mut Driver, out: Ptr<Handle>| out.set(top()),
        "cuCtxSetCurrent" => Driver::set_context,
        "cuCtxPushCurrent_v2" => Driver::push_context,
        "cuCtxPopCurrent_v2" => Driver::pop_context,
        "cuCtxGetDevice" => |driver: &mut Driver, out: Ptr<i32>| driver.context_device(out, 0),
        "cuCtxGetDevice_v2" => Driver::context_device,
        "cuCtxSynchronize" => |driver: &mut Driver| driver.synchronize_context(0),
        "cuCtxSynchronize_v2" => Driver::synchronize_context,
        "cuCtxGetFlags" => |driver: &mut Driver, out: Ptr<u32>| {
            out.set(driver.contexts[driver.current_context()?].flags)
        },
        "cuCtxGetStreamPriorityRange" => |least: Ptr<i32>, greatest: Ptr<i32>| {
            least.offer(0);
            greatest.offer(-5);
        },
        "cuDeviceGetDevResource" => device_resource,
        // No kernel runs, so shares do not differ.
        "cuDevResourceGenerateDesc" => |out: Ptr<Handle>, resources: usize, count: u32| {
            valid(resources != 0 && count > 0).and_then(|()| out.set(resources))
        },
        "cuGreenCtxCreate" => Driver::create_green,
        "cuGreenCtxDestroy" => Driver::destroy_green,
        "cuCtxFromGreenCtx" => |driver: &mut Driver, out: Ptr<Handle>, green: Handle| {
            out.set(*driver.green_contexts.find(green, Error::INVALID_CONTEXT)?)
        },
    }
}
