//! Physical memory behind handles. It lives until it has no references and no mappings.

use super::memory::{self, Block};
use super::{CudaCall, driver};
use crate::recorder::write;
use memhook_format::record::{CudaMemory, KeySpace, Record};
use std::hash::BuildHasher;

/// `CUarrayMapInfo`
mod array_map {
    pub const BYTES: usize = 96;
    pub const ARRAY: usize = 8;
    pub const REGION_KIND: usize = 16;
    pub const REGION: usize = 24;
    pub const OPERATION: usize = 56;
    pub const HANDLE: usize = 64;
    pub const OPERATION_MAP: i32 = 1;
    pub const KIND_MIP_TAIL: i32 = 1;
}

/// `(out, bytes, {allocation type, handle types, location, ..}, flags)`
pub fn create(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    memory::record(call, forwarded, call.output(forwarded), || {
        // SAFETY: the driver has read the properties.
        Some(match driver::place_of(unsafe { call.behind(2, 8) }) {
            Some(place) => Block::new(CudaMemory::Handle, call.argument(1), place),
            None => Block::on_unknown_device(CudaMemory::ImportedHandle),
        })
    })
}

/// `(out, ..)`
pub fn import(call: &CudaCall) -> usize {
    memory::import_as(call, CudaMemory::ImportedHandle)
}

/// `(out, address)`
pub fn retain(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    if let Some(handle) = call.output(forwarded) {
        write(&Record::HandleRetain { handle });
    }
    forwarded.status
}

/// `(handle)`
pub fn release(call: &CudaCall) -> usize {
    memory::end(call, KeySpace::Handle)
}

/// `(address, bytes, offset, handle, flags)`
pub fn map(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    if forwarded.should_record() {
        let [address, bytes, handle] = [0, 1, 3].map(|index| call.argument(index) as u64);
        write(&Record::HandleMap { address, bytes, handle });
    }
    forwarded.status
}

/// `(address, bytes)`, which may span many mappings.
pub fn unmap(call: &CudaCall) -> usize {
    call.forward_ending(|| {
        Some(Record::HandleUnmap {
            address: call.argument(0) as u64,
            bytes: call.argument(1) as u64,
        })
    })
}

/// `(list, count, stream)`
pub fn map_arrays(call: &CudaCall) -> usize {
    use array_map::*;
    let forwarded = call.forward();
    let count = if forwarded.should_record() { call.argument(1) as u32 } else { 0 };
    for entry in (0..count as usize).map(|index| index * BYTES) {
        // SAFETY: the driver has accepted the list.
        let (array, kind, mut region, operation, handle): (_, i32, [u32; 8], i32, _) = unsafe {
            (
                call.behind(0, entry + ARRAY),
                call.behind(0, entry + REGION_KIND),
                call.behind(0, entry + REGION),
                call.behind(0, entry + OPERATION),
                call.behind(0, entry + HANDLE),
            )
        };
        if kind == KIND_MIP_TAIL {
            // That member of the union has padding, and is shorter.
            [region[1], region[6], region[7]] = [0; 3];
        }
        let region = foldhash::fast::FixedState::default().hash_one((kind, region));
        write(&Record::ArrayMap {
            array,
            region,
            handle: if operation == OPERATION_MAP { handle } else { 0 },
        });
    }
    forwarded.status
}
