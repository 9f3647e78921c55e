//! TensorFlow. A tensor comes from oneDNN's allocator, a BFC pool or the aligned allocation
//! functions. Each of these calls the next, so only the outermost hook counts.

use super::{Framework, framework_hooks};
use crate::hooks::failures::{self, Failure};
use crate::hooks::routes::Routes;
use crate::raw::call::{Call, invoke};
use crate::raw::memory;
use crate::raw::thread::{self, Raised};
use crate::recorder::lane::Timing;
use crate::recorder::{self, Scope};
use crate::stacks;
use memhook_format::record::{Layer, MAX_TEXT_BYTES, Place, Record};
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const LAYER: u64 = Layer::Tensorflow as u64;
/// TensorFlow's other users of the aligned functions ask for less.
const TENSOR_ALIGNMENT: usize = 64;

pub(super) static FRAMEWORK: Framework = Framework {
    name: "TensorFlow",
    library_prefix: b"libtensorflow_framework.so",
    hooks: framework_hooks! {
        "_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE" => allocate_in_pool,
        "_ZN3tsl12BFCAllocator13DeallocateRawEPv" => free_in_pool,
        "_ZN3tsl4port11AlignedFreeEPv" => free_aligned,
        "_ZN10tensorflow15MklCPUAllocator11AllocateRawEmm" => allocate_for_one_dnn,
        "_ZN10tensorflow15MklCPUAllocator13DeallocateRawEPv" => free_for_one_dnn,
        "_ZN3tsl4port13AlignedMallocEmSt11align_val_t" => allocate_aligned,
        "_ZN3tsl4port13AlignedMallocEmi" => allocate_aligned,
        "_ZN3tsl4port10AlignedNewEmSt11align_val_t" => allocate_aligned,
        "_ZN3tsl4port13AlignedDeleteEPvmSt11align_val_t" => free_aligned,
        "_ZN3tsl4port16AlignedSizedFreeEPvmSt11align_val_t" => free_aligned,
        "_ZN3tsl4port16AlignedSizedFreeEPvmm" => free_aligned,
    },
    required: 3,
    is_checked: AtomicBool::new(false),
};

/// A function that some releases lack. Each search for one takes the loader's lock.
struct Helper {
    routes: Routes,
    is_missing: AtomicBool,
}

impl Helper {
    const fn new(symbol: &'static CStr) -> Self {
        Self { routes: Routes::new(symbol), is_missing: AtomicBool::new(false) }
    }

    fn for_caller(&self, caller: usize) -> Option<usize> {
        (!self.is_missing.load(Relaxed)).then_some(())?;
        self.routes.for_caller(caller).or_else(|| {
            self.is_missing.store(true, Relaxed);
            None
        })
    }
}

static ANNOTATION: Helper =
    Helper::new(c"_ZN3tsl8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv");
static BLOCK_SIZE: Helper = Helper::new(c"_ZNK3tsl12BFCAllocator13AllocatedSizeEPKv");

/// The name of the node that this thread is running.
fn node_name<'a>(caller: usize) -> Option<&'a [u8]> {
    // SAFETY: the function gives this thread's annotation, which starts with a `string_view`.
    // Releases that start it with a plain pointer fail the check on the length.
    unsafe {
        let [length, start]: [usize; 2] = memory::read(invoke(ANNOTATION.for_caller(caller)?, []));
        (start != 0 && (1..=MAX_TEXT_BYTES).contains(&length))
            .then(|| std::slice::from_raw_parts(start as *const u8, length))
    }
}

struct Request {
    place: Place,
    /// The caller can do without the block, as with a convolution's scratch space.
    is_optional: bool,
}

const ON_HOST: Request = Request { place: Place::Host, is_optional: false };

/// `size` gets the new address, and gives the bytes to record, if any.
fn allocate(
    call: Call,
    real: impl FnOnce() -> usize,
    Request { place, is_optional }: Request,
    size: impl FnOnce(usize) -> usize,
) -> usize {
    let inside = Raised::new(&thread::state().is_in_framework);
    let address = real();
    let bytes = if inside.was_raised { 0 } else { size(address) };
    if bytes == 0 {
        return address;
    }
    let operator = node_name(call.return_address());
    if address == 0 {
        let failure = Failure::new(Layer::Tensorflow, place, bytes, "tensorflow");
        Failure { is_optional, operator, ..failure }.record();
    } else if let Some(mut lane) = recorder::enter(Scope::Other) {
        let (place, stack) = (place.code(), stacks::capture_in_operator(&mut lane, operator));
        let (address, bytes) = (address as u64, bytes as u64);
        lane.write(
            Timing::Exact,
            &Record::TensorAlloc { layer: LAYER, place, address, bytes, stack },
        );
    } else {
        failures::note_unrecorded(Layer::Tensorflow, place, bytes);
    }
    address
}

fn free(real: impl FnOnce() -> usize, place: Place, address: usize) -> usize {
    let inside = Raised::new(&thread::state().is_in_framework);
    if !inside.was_raised && address != 0 && address.is_multiple_of(TENSOR_ALIGNMENT) {
        recorder::write(&Record::TensorFree {
            layer: LAYER,
            place: place.code(),
            address: address as u64,
        });
    }
    real()
}

/// `(this, alignment, bytes, attributes)`
fn allocate_in_pool(call: Call, real: impl FnOnce() -> usize) -> usize {
    // SAFETY: the attributes start with the flag `retry_on_failure`.
    let is_optional = unsafe { memory::read::<u8>(call.argument(3)) } == 0;
    allocate(call, real, Request { place: Place::OfAddress, is_optional }, |address| {
        let function = BLOCK_SIZE.for_caller(call.return_address()).filter(|_| address != 0);
        // SAFETY: a method of the same pool, and a block that it has just given out.
        function.map_or(call.argument(2), |function| unsafe {
            invoke(function, [call.argument(0), address])
        })
    })
}

/// `(this, address)`
fn free_in_pool(call: Call, real: impl FnOnce() -> usize) -> usize {
    free(real, Place::OfAddress, call.argument(1))
}

/// `(this, alignment, bytes)`. TensorFlow's own traces count these as asked, whatever pool is under them.
fn allocate_for_one_dnn(call: Call, real: impl FnOnce() -> usize) -> usize {
    allocate(call, real, ON_HOST, |_| call.argument(2))
}

/// `(this, address)`
fn free_for_one_dnn(call: Call, real: impl FnOnce() -> usize) -> usize {
    free(real, Place::Host, call.argument(1))
}

/// `(bytes, alignment)`
fn allocate_aligned(call: Call, real: impl FnOnce() -> usize) -> usize {
    let is_tensor = call.argument(1) as u32 as usize >= TENSOR_ALIGNMENT;
    allocate(call, real, ON_HOST, |_| if is_tensor { call.argument(0) } else { 0 })
}

/// `(address, ..)`. Not all of these are tensors: the reader passes over those that it does not know.
fn free_aligned(call: Call, real: impl FnOnce() -> usize) -> usize {
    free(real, Place::Host, call.argument(0))
}
