//! PyTorch. Its caching allocator reports each CUDA block under its own lock, so in causal order.

use super::{Framework, framework_hooks};
use crate::holders;
use crate::hooks::failures::{self, Failure};
use crate::raw::call::Call;
use crate::recorder::lane::Timing;
use crate::recorder::{self, Scope};
use crate::roles::allocations;
use crate::stacks;
use memhook_format::record::{Layer, Place, Record};
use std::sync::atomic::AtomicBool;

const LAYER: u64 = Layer::Torch as u64;
const CUDA_DEVICE_TYPE: u8 = 1;

pub(super) static FRAMEWORK: Framework = Framework {
    name: "PyTorch",
    library_prefix: b"libc10.so",
    hooks: framework_hooks! {
        "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE" => report_usage,
        "_ZN3c109alloc_cpuEm" => allocate_on_cpu,
        "_ZN3c108free_cpuEPv" => free_on_cpu,
        "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE" => report_out_of_memory,
    },
    required: 3,
    is_checked: AtomicBool::new(false),
};

/// Reads a `c10::Device`. CPU reports are left out: `alloc_cpu` has those tensors.
fn gpu_place(device: usize) -> Option<Place> {
    let [kind, index, ..] = device.to_le_bytes();
    (kind == CUDA_DEVICE_TYPE).then(|| Place::Gpu(index.into()))
}

fn report_usage(call: Call, real: impl FnOnce() -> usize) -> usize {
    let Some(place) = gpu_place(call.argument(4)) else { return real() };
    let [address, change, allocated_bytes, reserved_bytes] =
        [0, 1, 2, 3].map(|index| call.argument(index) as u64);
    if let Some(mut lane) = recorder::enter(Scope::Other) {
        match change as i64 {
            1.. => allocations::before_allocation(&mut lane, place, address, change),
            _ => allocations::before_free(&mut lane, address),
        }
        holders::note_gpu_block(lane.recorder, address, change as i64);
        let place = place.code();
        if change as i64 > 0 {
            let stack = stacks::capture_from(&mut lane, call.callers_registers());
            lane.write(
                Timing::Exact,
                &Record::TensorAlloc { layer: LAYER, place, address, bytes: change, stack },
            );
        } else {
            lane.write(Timing::Exact, &Record::TensorFree { layer: LAYER, place, address });
        }
        lane.define(&Record::TensorTotals { layer: LAYER, place, allocated_bytes, reserved_bytes });
    } else if change as i64 > 0 {
        failures::note_unrecorded(Layer::Torch, place, change as usize);
    }
    real()
}

fn report_out_of_memory(call: Call, real: impl FnOnce() -> usize) -> usize {
    if let Some(place) = gpu_place(call.argument(3)) {
        allocations::expect(None);
        holders::note_failure();
        let totals = Some([1, 2].map(|index| call.argument(index) as u64));
        Failure { totals, ..Failure::new(Layer::Torch, place, call.argument(0), "torch") }.record();
    }
    real()
}

/// Only an exception drops it, and that is how `alloc_cpu` fails.
struct FailureOnUnwind;

impl Drop for FailureOnUnwind {
    fn drop(&mut self) {
        holders::note_failure();
    }
}

fn allocate_on_cpu(call: Call, real: impl FnOnce() -> usize) -> usize {
    let failure = FailureOnUnwind;
    let address = real();
    std::mem::forget(failure);
    if address != 0
        && let Some(mut lane) = recorder::enter(Scope::Other)
    {
        allocations::before_allocation(
            &mut lane,
            Place::Host,
            address as u64,
            call.argument(0) as u64,
        );
        let (place, bytes, stack) = (
            Place::Host.code(),
            call.argument(0) as u64,
            stacks::capture_from(&mut lane, call.callers_registers()),
        );
        lane.write(
            Timing::Exact,
            &Record::TensorAlloc { layer: LAYER, place, address: address as u64, bytes, stack },
        );
        holders::note_cpu_block(lane.recorder, address as u64, bytes);
    }
    address
}

fn free_on_cpu(call: Call, real: impl FnOnce() -> usize) -> usize {
    let address = call.argument(0) as u64;
    if address != 0
        && let Some(mut lane) = recorder::enter(Scope::Other)
    {
        allocations::before_free(&mut lane, address);
        holders::note_cpu_block(lane.recorder, address, 0);
        lane.write(
            Timing::Exact,
            &Record::TensorFree { layer: LAYER, place: Place::Host.code(), address },
        );
    }
    real()
}
