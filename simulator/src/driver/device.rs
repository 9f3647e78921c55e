//! Which devices a process sees, and what they say about themselves.

use super::{Driver, Ordinal};
use crate::machine::{self, MACHINE};
use crate::raw::exports::{Export, Locked, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, valid};
use std::sync::LazyLock;

/// The physical index of each ordinal.
pub static VISIBLE: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") else {
        return (0..MACHINE.device_count).collect();
    };
    let mut visible = Vec::new();
    // An invalid entry hides all that follow it.
    for entry in list.to_string_lossy().split(',') {
        let Some(index) = named_by(entry).filter(|index| !visible.contains(index)) else { break };
        visible.push(index);
    }
    visible
});

/// By its index, or by a prefix of its UUID that no other has.
fn named_by(entry: &str) -> Option<usize> {
    let is_named = |&index: &usize| match entry.trim_start().parse::<usize>() {
        Ok(number) => index == number,
        Err(_) => entry.len() > "GPU-".len() && machine::uuid_text(index).starts_with(entry),
    };
    let mut named = (0..MACHINE.device_count).filter(is_named);
    named.next().filter(|_| named.next().is_none())
}

pub fn ordinal(device: i32) -> Result<Ordinal> {
    usize::try_from(device).ok().filter(|&it| it < VISIBLE.len()).ok_or(Error::INVALID_DEVICE)
}

fn physical_index(device: i32) -> Result<usize> {
    drop(Driver::lock()?);
    Ok(VISIBLE[ordinal(device)?])
}

/// The numbers of `CUdevice_attribute`, which are those of `cudaDeviceAttr` too.
pub mod attribute {
    pub const THREADS_PER_BLOCK: i32 = 1;
    pub const BLOCK_X: i32 = 2;
    pub const BLOCK_Y: i32 = 3;
    pub const BLOCK_Z: i32 = 4;
    pub const GRID_X: i32 = 5;
    pub const GRID_Y: i32 = 6;
    pub const GRID_Z: i32 = 7;
    pub const SHARED_BYTES_PER_BLOCK: i32 = 8;
    pub const WARP_SIZE: i32 = 10;
    pub const REGISTERS_PER_BLOCK: i32 = 12;
    pub const CLOCK_KILOHERTZ: i32 = 13;
    pub const MULTIPROCESSORS: i32 = 16;
    pub const MAPS_HOST_MEMORY: i32 = 19;
    pub const PCI_BUS: i32 = 33;
    pub const L2_CACHE_BYTES: i32 = 38;
    pub const THREADS_PER_MULTIPROCESSOR: i32 = 39;
    pub const UNIFIED_ADDRESSING: i32 = 41;
    pub const MAJOR: i32 = 75;
    pub const MINOR: i32 = 76;
    pub const SHARED_BYTES_PER_MULTIPROCESSOR: i32 = 81;
    pub const REGISTERS_PER_MULTIPROCESSOR: i32 = 82;
    pub const MANAGED_MEMORY: i32 = 83;
    pub const CONCURRENT_MANAGED_ACCESS: i32 = 89;
    pub const USES_REGISTERED_POINTERS: i32 = 91;
    pub const SHARED_BYTES_ON_REQUEST: i32 = 97;
    pub const REGISTERS_HOST_MEMORY: i32 = 99;
    pub const VIRTUAL_MEMORY: i32 = 102;
    pub const SHARES_BY_DESCRIPTOR: i32 = 103;
    pub const BLOCKS_PER_MULTIPROCESSOR: i32 = 106;
    pub const SPARSE_ARRAYS: i32 = 112;
    pub const POOLS: i32 = 115;
    pub const POOL_HANDLE_TYPES: i32 = 119;
    pub const DEFERRED_ARRAYS: i32 = 121;
}

/// Limits follow the table of compute capabilities in NVIDIA's programming guide. PyTorch sizes
/// the scratch memory of a reduction by them.
fn attribute_value(name: i32, index: usize) -> i32 {
    use attribute::*;
    let (threads, blocks, shared_kib) = match MACHINE.compute_capability {
        ..80 => (1024, 16, 64),
        80 => (2048, 32, 164),
        81..89 => (1536, 16, 100),
        89 => (1536, 24, 100),
        90.. => (2048, 32, 228),
    };
    let kept_by_system_kib = i32::from(MACHINE.compute_capability >= 80);
    match name {
        MAJOR => MACHINE.compute_capability / 10,
        MINOR => MACHINE.compute_capability % 10,
        MULTIPROCESSORS => MACHINE.multiprocessor_count,
        PCI_BUS => machine::pci_bus(index) as i32,
        THREADS_PER_MULTIPROCESSOR => threads,
        BLOCKS_PER_MULTIPROCESSOR => blocks,
        SHARED_BYTES_PER_MULTIPROCESSOR => shared_kib << 10,
        SHARED_BYTES_ON_REQUEST => (shared_kib - kept_by_system_kib) << 10,
        SHARED_BYTES_PER_BLOCK => 48 << 10,
        THREADS_PER_BLOCK | BLOCK_X | BLOCK_Y => 1024,
        BLOCK_Z => 64,
        GRID_X => i32::MAX,
        GRID_Y | GRID_Z => 65535,
        WARP_SIZE => 32,
        REGISTERS_PER_BLOCK | REGISTERS_PER_MULTIPROCESSOR => 65536,
        L2_CACHE_BYTES => 40 << 20,
        CLOCK_KILOHERTZ => 1_410_000,
        MAPS_HOST_MEMORY | UNIFIED_ADDRESSING | MANAGED_MEMORY | CONCURRENT_MANAGED_ACCESS => 1,
        USES_REGISTERED_POINTERS | REGISTERS_HOST_MEMORY | VIRTUAL_MEMORY => 1,
        SHARES_BY_DESCRIPTOR | SPARSE_ARRAYS | POOLS | POOL_HANDLE_TYPES | DEFERRED_ARRAYS => 1,
        _ => 0,
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuDeviceGetCount" => |_: &mut Driver, out: Ptr<i32>| out.set(VISIBLE.len() as i32),
        "cuDeviceGet" => |out: Ptr<i32>, device: i32| physical_index(device).and_then(|_| out.set(device)),
        "cuDeviceGetName" => |out: Ptr<u8>, room_bytes: i32, device: i32| {
            physical_index(device)?;
            out.set_text(&MACHINE.name, room_bytes.max(0) as usize)
        },
        "cuDeviceTotalMem_v2" => |out: Ptr<usize>, device: i32| {
            physical_index(device).and_then(|_| out.set(MACHINE.capacity_bytes))
        },
        "cuDeviceGetUuid" | "cuDeviceGetUuid_v2" => |out: Ptr<[u8; 16]>, device: i32| {
            out.set(machine::uuid(physical_index(device)?))
        },
        "cuDeviceGetPCIBusId" => |out: Ptr<u8>, room_bytes: i32, device: i32| {
            out.set_text(&machine::pci_bus_id(physical_index(device)?), room_bytes.max(0) as usize)
        },
        "cuDeviceCanAccessPeer" => |out: Ptr<i32>, device: i32, peer: i32| {
            out.set((physical_index(device)? != physical_index(peer)?).into())
        },
        "cuDeviceGetAttribute" => |out: Ptr<i32>, name: i32, device: i32| {
            let index = physical_index(device)?;
            valid(name > 0)?;
            out.set(attribute_value(name, index))
        },
    }
}
