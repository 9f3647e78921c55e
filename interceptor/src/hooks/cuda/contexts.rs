//! Contexts, which take memory themselves, and whose end frees most of their blocks.
//!
//! The runtime may get a primary context by a private route. So only contexts that the program
//! creates are remembered, and any other counts as its device's primary one.

use super::driver::{self, Query};
use super::handle_map::HandleMap;
use super::{CudaCall, SUCCESS};
use crate::hooks::process;
use crate::recorder::lane::Timing;
use crate::recorder::{self, Scope};
use crate::stacks;
use memhook_format::record::{Place, Record};
use std::sync::atomic::Ordering::Relaxed;

/// Each created context's usage count.
static CREATED: HandleMap = HandleMap::new();
/// Each green context's device. One holds a reference to the primary context.
static GREEN: HandleMap = HandleMap::new();
static GET_PRIMARY_STATE: Query = Query::new(c"cuDevicePrimaryCtxGetState");

/// No handle is this small.
fn primary(ordinal: u16) -> u64 {
    1 + u64::from(ordinal)
}

/// The log's number for the current context, which is on this device.
pub fn current(ordinal: u16) -> u64 {
    let has_created = CREATED.iter().next().is_some();
    let created = has_created
        .then(driver::current_context)
        .flatten()
        .filter(|&context| CREATED.get(context).is_some());
    created.map_or(primary(ordinal), |context| context as u64)
}

/// Runs a call that may end a context, and then asks which one it has.
fn end(call: &CudaCall, ended_context: impl FnOnce() -> Option<u64>) -> usize {
    let is_at_exit =
        recorder::enter(Scope::Other).is_some_and(|mut lane| process::is_exiting(&mut lane)).into();
    call.forward_ending(|| Some(Record::ContextEnd { context: ended_context()?, is_at_exit }))
}

/// Runs a call that stores a handle through its first argument.
fn with_new_handle(call: &CudaCall, remember: impl FnOnce(usize)) -> usize {
    let forwarded = call.forward();
    call.output(forwarded).map(|handle| handle as usize).map(remember);
    forwarded.status
}

/// `(out, ..)`
pub fn create(call: &CudaCall) -> usize {
    with_new_handle(call, |context| {
        CREATED.insert(context, 1);
        // The new context is the current one.
        driver::current_device(call).inspect(|&ordinal| record_begin(context as u64, ordinal));
    })
}

fn record_begin(context: u64, ordinal: u16) {
    driver::announce(Place::Gpu(ordinal));
    if let Some(mut lane) = recorder::enter(Scope::Other) {
        let (place, stack) = (Place::Gpu(ordinal).code(), stacks::capture(&mut lane));
        lane.write(Timing::Exact, &Record::ContextBegin { context, place, stack });
    }
}

fn is_primary_active(ordinal: u16) -> Option<bool> {
    let mut flags = 0u32;
    // SAFETY: the documented signature.
    let is_active: i32 =
        unsafe { GET_PRIMARY_STATE.ask(|out| [ordinal.into(), &raw mut flags as usize, out]) }?;
    Some(is_active != 0)
}

/// `(out, device)`. The runtime calls this inside any of its functions, which may be a hooked one
/// that has yet to be recorded.
pub fn retain_primary(call: &CudaCall) -> usize {
    let (ordinal, status) = (call.argument(1) as u16, call.pass());
    if status == SUCCESS {
        record_begin(primary(ordinal), ordinal);
    }
    status
}

/// `(out, flags)`
pub fn attach(call: &CudaCall) -> usize {
    with_new_handle(call, |context| {
        _ = CREATED.get(context).map(|count| count.fetch_add(1, Relaxed))
    })
}

/// `(context)`
pub fn detach(call: &CudaCall) -> usize {
    let Some(count) = CREATED.get(call.argument(0)).filter(|count| count.load(Relaxed) > 1) else {
        return destroy(call);
    };
    let forwarded = call.forward();
    count.fetch_sub(forwarded.should_record().into(), Relaxed);
    forwarded.status
}

/// `(context)`
pub fn destroy(call: &CudaCall) -> usize {
    let context = call.argument(0);
    let count = CREATED.remove(context);
    let status = end(call, || Some(context as u64));
    if let Some(count) = count.filter(|_| status != SUCCESS) {
        CREATED.insert(context, count);
    }
    status
}

/// `(device)`
pub fn reset_primary(call: &CudaCall) -> usize {
    end(call, || Some(primary(call.argument(0) as u16)))
}

/// For a call that drops a reference to a primary context, which the last one resets.
fn release(call: &CudaCall, ordinal: Option<u16>) -> usize {
    end(call, || ordinal.filter(|&it| is_primary_active(it) == Some(false)).map(primary))
}

/// `(device)`
pub fn release_primary(call: &CudaCall) -> usize {
    release(call, Some(call.argument(0) as u16))
}

/// `(out, description, device, flags)`
pub fn create_green(call: &CudaCall) -> usize {
    with_new_handle(call, |context| GREEN.insert(context, u64::from(call.argument(2) as u16)))
}

/// `(green context)`
pub fn destroy_green(call: &CudaCall) -> usize {
    release(call, GREEN.remove(call.argument(0)).map(|ordinal| ordinal as u16))
}

/// `()`
pub fn runtime_reset(call: &CudaCall) -> usize {
    end(call, || driver::current_device(call).map(primary))
}
