//! What a hook may ask of CUDA: nothing that makes a context, synchronises or spoils a capture.

use super::{CudaCall, SUCCESS};
use crate::hooks::frameworks;
use crate::hooks::routes::Routes;
use crate::raw::call::invoke;
use crate::raw::thread::{self, Raised};
use crate::raw::{elf, loader, process};
use crate::recorder::current;
use memhook_format::note::{DeviceInfo, Note};
use memhook_format::record::Place;
use memhook_format::text;
use std::ffi::CStr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

const RELAXED_CAPTURE_MODE: i32 = 2;
const LAST_SPECIAL_STREAM: usize = 2;

/// A function of the driver itself, past any hook or stub.
pub struct Query {
    symbol: &'static CStr,
    function: AtomicUsize,
    /// The loader's count of unloads when `function` was looked up, plus one. It is looked up again
    /// once that has changed.
    unload_count: AtomicU64,
}

impl Query {
    pub const fn new(symbol: &'static CStr) -> Self {
        Self { symbol, function: AtomicUsize::new(0), unload_count: AtomicU64::new(0) }
    }

    fn find(&self) -> Option<usize> {
        let unload_count = loader::unload_count() + 1;
        if self.unload_count.load(Acquire) != unload_count {
            let is_driver = |module: &elf::Module| {
                module.file_name().starts_with(b"libcuda.so") || module.answers_to(c"libcuda.so.1")
            };
            let function =
                elf::find_map(|module| is_driver(&module).then(|| module.symbol(self.symbol)))
                    .or_else(|| {
                        elf::find_map(|module| {
                            module.symbol(c"cuInit").map(|_| module.symbol(self.symbol))
                        })
                    })?;
            self.function.store(function.unwrap_or(0), Relaxed);
            self.unload_count.store(unload_count, Release);
        }
        Some(self.function.load(Relaxed)).filter(|&function| function != 0)
    }

    /// `None` if the driver lacks the function or refuses.
    ///
    /// # Safety
    /// The function must accept `arguments`.
    pub unsafe fn call<const N: usize>(&self, arguments: [usize; N]) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe { call_quietly(self.find()?, arguments) }
    }

    /// Calls a function that fills in a `T`, whose address `arguments` places.
    ///
    /// # Safety
    /// As for `call`; and `T` must be plain data.
    pub unsafe fn ask<T, const N: usize>(
        &self,
        arguments: impl FnOnce(usize) -> [usize; N],
    ) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut answer: T = std::mem::zeroed();
            self.call(arguments(&raw mut answer as usize)).map(|()| answer)
        }
    }
}

/// # Safety
/// `function` must accept `arguments`.
unsafe fn call_quietly<const N: usize>(function: usize, arguments: [usize; N]) -> Option<()> {
    let (_inside, errno) = (Raised::new(&thread::state().is_in_hooked_call), process::errno());
    // SAFETY: the caller's promise.
    let status = unsafe { invoke(function, arguments) } as u32 as usize;
    process::set_errno(errno);
    (status == SUCCESS).then_some(())
}

static GET_CONTEXT: Query = Query::new(c"cuCtxGetCurrent");
static GET_DEVICE: Query = Query::new(c"cuCtxGetDevice");
static GET_CONTEXT_DEVICE: Query = Query::new(c"cuCtxGetDevice_v2");
static PUSH_CONTEXT: Query = Query::new(c"cuCtxPushCurrent_v2");
static POP_CONTEXT: Query = Query::new(c"cuCtxPopCurrent_v2");
static GET_STREAM_CONTEXT: Query = Query::new(c"cuStreamGetCtx");
static IS_CAPTURING: Query = Query::new(c"cuStreamIsCapturing");
static EXCHANGE_CAPTURE_MODE: Query = Query::new(c"cuThreadExchangeStreamCaptureMode");
static GET_NAME: Query = Query::new(c"cuDeviceGetName");
static GET_UUID: [Query; 2] = [Query::new(c"cuDeviceGetUuid_v2"), Query::new(c"cuDeviceGetUuid")];
static GET_BUS_ID: Query = Query::new(c"cuDeviceGetPCIBusId");
static GET_CAPACITY: Query = Query::new(c"cuDeviceTotalMem_v2");
static RUNTIME_GET_DEVICE: Routes = Routes::new(c"cudaGetDevice");

pub fn current_context() -> Option<usize> {
    // SAFETY: the documented signature.
    unsafe { GET_CONTEXT.ask(|out| [out]) }.filter(|&context| context != 0)
}

/// Only for a call that has succeeded, if it is the runtime's.
pub fn current_device(call: &CudaCall) -> Option<u16> {
    let mut ordinal = 0i32;
    let out = [&raw mut ordinal as usize];
    // SAFETY: both functions store one int. The runtime's is from the copy that was called.
    unsafe {
        match call.hook.is_runtime() {
            true => call_quietly(RUNTIME_GET_DEVICE.for_caller(call.real)?, out)?,
            false => GET_DEVICE.call(out)?,
        }
    }
    u16::try_from(ordinal).ok()
}

/// Only for a stream that the real call has accepted: a bad one crashes the driver.
pub fn stream_device(call: &CudaCall, stream: usize) -> Option<u16> {
    // SAFETY: the documented signatures. The context that is pushed is popped again.
    unsafe {
        let context: Option<usize> = (stream > LAST_SPECIAL_STREAM)
            .then(|| GET_STREAM_CONTEXT.ask(|out| [stream, out]))
            .flatten();
        let Some(context) = context.filter(|&context| Some(context) != current_context()) else {
            return current_device(call);
        };
        let ordinal: i32 = GET_CONTEXT_DEVICE.ask(|out| [out, context]).or_else(|| {
            PUSH_CONTEXT.call([context])?;
            let ordinal = GET_DEVICE.ask(|out| [out]);
            POP_CONTEXT.ask::<usize, 1>(|out| [out]);
            ordinal
        })?;
        u16::try_from(ordinal).ok()
    }
}

/// Only for a stream that the real call has accepted.
pub fn is_capturing(stream: usize) -> bool {
    // SAFETY: the documented signature.
    unsafe { IS_CAPTURING.ask::<i32, 2>(|out| [stream, out]) }.is_some_and(|status| status != 0)
}

/// Runs queries that would invalidate a capture, even another thread's, in the strict modes.
pub fn outside_capture_rules<T>(queries: impl FnOnce() -> Option<T>) -> Option<T> {
    let mut mode = RELAXED_CAPTURE_MODE;
    // SAFETY: the documented signature: it swaps the thread's mode with ours.
    let mut exchange = || unsafe { EXCHANGE_CAPTURE_MODE.call([&raw mut mode as usize]) };
    exchange()?;
    let answer = queries();
    exchange();
    answer
}

/// Reads a `CUmemLocation`.
pub fn place_of([kind, id]: [i32; 2]) -> Option<Place> {
    match kind {
        1 => u16::try_from(id).ok().map(Place::Gpu),
        2..=4 => Some(Place::Host),
        // Part of a device, whose ordinal is the id's first byte.
        6 => Some(Place::Gpu((id as u8).into())),
        _ => None,
    }
}

/// Describes a GPU in the log, the first time that this process uses it.
pub fn announce(place: Place) {
    static ANNOUNCED_TO: [AtomicU64; 256] = [const { AtomicU64::new(0) }; _];
    let (Place::Gpu(ordinal), Some(recorder)) = (place, current::get()) else { return };
    let Some(announced_to) = ANNOUNCED_TO.get(usize::from(ordinal)) else { return };
    if announced_to.load(Relaxed) != recorder.id()
        && announced_to.swap(recorder.id(), Relaxed) != recorder.id()
    {
        recorder.write_note(&Note::Device(describe(ordinal)));
        frameworks::check_versions();
    }
}

fn describe(ordinal: u16) -> DeviceInfo {
    let device = usize::from(ordinal);
    // SAFETY: the documented signatures, with buffers of the lengths that they are told.
    unsafe {
        let text = |query: &Query| {
            let buffer: [u8; 128] = query.ask(|out| [out, 127, device])?;
            Some(text::from_bytes(process::until_zero(&buffer)))
        };
        DeviceInfo {
            ordinal,
            name: text(&GET_NAME),
            uuid: GET_UUID.iter().find_map(|query| query.ask(|out| [out, device])).map(spell_uuid),
            pci_bus_id: text(&GET_BUS_ID),
            capacity_bytes: GET_CAPACITY.ask(|out| [out, device]),
        }
    }
}

/// As `nvidia-smi -L` does.
fn spell_uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
