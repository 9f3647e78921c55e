//! Devices and their primary contexts.

use super::is_cuda_13;
use super::link::remember;
use crate::driver::attribute::*;
use crate::machine::MAX_DEVICES;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::Result;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The runtime holds one reference to each that it has used.
static PRIMARIES: [AtomicUsize; MAX_DEVICES] = [const { AtomicUsize::new(0) }; _];

/// Gives the primary context, and revives it after a reset.
fn activate(device: i32) -> Result<usize> {
    let (mut flags, mut is_active, mut context) = (0u32, 0i32, 0usize);
    driver!(cuDevicePrimaryCtxGetState 7000, device, &raw mut flags, &raw mut is_active)?;
    let primary = &PRIMARIES[device as usize];
    if is_active == 0 || primary.load(Relaxed) == 0 {
        driver!(cuDevicePrimaryCtxRetain 7000, &raw mut context, device)?;
        if primary.swap(context, Relaxed) != 0 {
            driver!(cuDevicePrimaryCtxRelease 7000, device)?;
        }
    }
    Ok(primary.load(Relaxed))
}

pub fn release_primaries() {
    for device in (0..MAX_DEVICES).filter(|&device| PRIMARIES[device].load(Relaxed) != 0) {
        _ = driver!(cuDevicePrimaryCtxRelease 7000, device);
    }
}

pub fn set_device(device: i32) -> Result {
    let context = activate(device)?;
    driver!(cuCtxSetCurrent 4000, context)
}

fn current_context() -> Result<usize> {
    let mut context = 0;
    driver!(cuCtxGetCurrent 4000, &raw mut context).map(|()| context)
}

/// Makes sure that the thread has a usable context, the primary one of device 0 by default.
pub fn bind_context() -> Result {
    let context = current_context()?;
    if context == 0 {
        return set_device(0);
    }
    let device = PRIMARIES.iter().position(|primary| primary.load(Relaxed) == context);
    device.map_or(Ok(()), |device| activate(device as i32).map(drop))
}

pub fn current_device() -> Result<i32> {
    let mut device = 0;
    if current_context()? != 0 {
        driver!(cuCtxGetDevice 2000, &raw mut device)?;
    }
    Ok(device)
}

/// The fields of `cudaDeviceProp` that are filled: the attribute, the field's width in bytes, and
/// its offset in CUDA 12 and in 13.
const PROPERTIES: [(i32, usize, [usize; 2]); 24] = [
    (SHARED_BYTES_PER_BLOCK, 8, [296, 296]),
    (REGISTERS_PER_BLOCK, 4, [304, 304]),
    (WARP_SIZE, 4, [308, 308]),
    (THREADS_PER_BLOCK, 4, [320, 320]),
    (BLOCK_X, 4, [324, 324]),
    (BLOCK_Y, 4, [328, 328]),
    (BLOCK_Z, 4, [332, 332]),
    (GRID_X, 4, [336, 336]),
    (GRID_Y, 4, [340, 340]),
    (GRID_Z, 4, [344, 344]),
    (MAJOR, 4, [360, 360]),
    (MINOR, 4, [364, 364]),
    (MULTIPROCESSORS, 4, [388, 384]),
    (MAPS_HOST_MEMORY, 4, [400, 392]),
    (PCI_BUS, 4, [584, 568]),
    (UNIFIED_ADDRESSING, 4, [604, 588]),
    (L2_CACHE_BYTES, 4, [616, 596]),
    (THREADS_PER_MULTIPROCESSOR, 4, [624, 604]),
    (SHARED_BYTES_PER_MULTIPROCESSOR, 8, [640, 624]),
    (REGISTERS_PER_MULTIPROCESSOR, 4, [648, 632]),
    (MANAGED_MEMORY, 4, [652, 636]),
    (SHARED_BYTES_ON_REQUEST, 8, [696, 672]),
    (BLOCKS_PER_MULTIPROCESSOR, 4, [712, 688]),
    (POOLS, 4, [744, 720]),
];

fn properties(out: Ptr<u8>, device: i32, size_bytes: usize) -> Result {
    const NAME_BYTES: usize = 256;
    const TOTAL_MEMORY_OFFSET: usize = 288;
    remember(out.set_items(vec![0; size_bytes]))?;
    driver!(cuDeviceGetName 2000, out.address(), NAME_BYTES, device)?;
    driver!(cuDeviceGetUuid 11040, out.address() + NAME_BYTES, device)?;
    driver!(cuDeviceTotalMem 3020, out.address() + TOTAL_MEMORY_OFFSET, device)?;
    for (name, width_bytes, offsets) in PROPERTIES {
        let (mut value, offset) = (0u32, offsets[usize::from(is_cuda_13())]);
        driver!(cuDeviceGetAttribute 2000, &raw mut value, name, device)?;
        if offset < size_bytes {
            out.item(offset)
                .set_items(u64::from(value).to_le_bytes().into_iter().take(width_bytes))?;
        }
    }
    Ok(())
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cudaSetDevice" => set_device,
        "cudaGetDevice" => |out: Ptr<i32>| remember(out.set(current_device()?)),
        "cudaDeviceReset" => || current_device().and_then(|device| driver!(cuDevicePrimaryCtxReset 7000, device)),
        "cudaGetDeviceCount" => |out: Ptr<i32>| {
            remember(out.set(0))?;
            driver!(cuDeviceGetCount 2000, out.address())
        },
        "cudaGetDeviceProperties" => |out: Ptr<u8>, device: i32| {
            properties(out, device, if is_cuda_13() { 1008 } else { 728 })
        },
        "cudaGetDeviceProperties_v2" => |out: Ptr<u8>, device: i32| properties(out, device, 1032),
    }
}
