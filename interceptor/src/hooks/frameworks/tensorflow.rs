//! TensorFlow. One tensor may pass through several of its allocators; the outermost counts.

use super::{Framework, framework_hooks};
use crate::hooks::routes::Routes;
use crate::raw::call::{Call, invoke};
use crate::raw::memory;
use crate::raw::thread::{self, Raised};
use crate::recorder::lane::Timing;
use crate::recorder::{self, Scope};
use crate::stacks;
use memhook_format::record::{Layer, MAX_TEXT_BYTES, Place, Record};
use std::sync::atomic::AtomicBool;

const LAYER: u64 = Layer::Tensorflow as u64;

pub(super) static FRAMEWORK: Framework = Framework {
    name: "TensorFlow",
    library_prefix: b"libtensorflow_framework.so",
    hooks: framework_hooks! {
        "_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE" => allocate,
        "_ZN3tsl12BFCAllocator13DeallocateRawEPv" => deallocate,
        "_ZN10tensorflow15MklCPUAllocator11AllocateRawEmm" => allocate,
        "_ZN10tensorflow15MklCPUAllocator13DeallocateRawEPv" => deallocate,
    },
    required: 2,
    is_checked: AtomicBool::new(false),
};

static ANNOTATION: Routes =
    Routes::new(c"_ZN3tsl8profiler27ScopedMemoryDebugAnnotation27ThreadMemoryDebugAnnotationEv");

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

/// `AllocateRaw(this, alignment, bytes, ..)`
fn allocate(call: Call, real: impl FnOnce() -> usize) -> usize {
    let inside = Raised::new(&thread::state().is_in_framework);
    let (address, bytes) = (real(), call.argument(2) as u64);
    if inside.was_raised || bytes == 0 {
        return address;
    }
    let name = node_name(call.return_address());
    if let Some(mut lane) = recorder::enter(Scope::Other) {
        let (place, stack) =
            (Place::OfAddress.code(), stacks::capture_in_operator(&mut lane, name));
        let event = match address as u64 {
            0 => Record::Failure { layer: LAYER, place, bytes, stack, api: &b"tensorflow"[..] },
            address => Record::TensorAlloc { layer: LAYER, place, address, bytes, stack },
        };
        lane.write(Timing::Exact, &event);
    }
    address
}

/// `DeallocateRaw(this, address)`
fn deallocate(call: Call, real: impl FnOnce() -> usize) -> usize {
    let (inside, address) =
        (Raised::new(&thread::state().is_in_framework), call.argument(1) as u64);
    if !inside.was_raised
        && address != 0
        && let Some(mut lane) = recorder::enter(Scope::Other)
    {
        lane.write(
            Timing::Exact,
            &Record::TensorFree { layer: LAYER, place: Place::OfAddress.code(), address },
        );
    }
    real()
}
