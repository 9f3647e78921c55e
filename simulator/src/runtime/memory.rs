//! The calls on memory that differ from the driver's.

use super::device::bind_context;
use super::link::remember;
use crate::handles::Handle;
use crate::machine::MACHINE;
use crate::raw::exports::{Export, exports};
use crate::raw::loader::Opaque;
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result};

/// Unlike the driver, the runtime accepts a request for nothing.
fn nothing(out: Ptr<usize>) -> Result {
    remember(out.set(0)).and_then(|()| bind_context())
}

/// For the libraries which, like NVIDIA's, carry a private copy of the runtime.
pub fn allocate(bytes: usize) -> Result<usize> {
    let mut address = 0;
    if bytes > 0 {
        in_context!(cuMemAlloc 3020, &raw mut address, bytes)?;
    }
    Ok(address)
}

pub fn free(address: usize) -> Result {
    if address == 0 { bind_context() } else { in_context!(cuMemFree 3020, address) }
}

fn allocate_pitched(out: Ptr<usize>, pitch: Ptr<usize>, width_bytes: usize, rows: usize) -> Result {
    if width_bytes == 0 || rows == 0 {
        return nothing(out);
    }
    in_context!(cuMemAllocPitch 3020, out.address(), pitch.address(), width_bytes, rows, 4)
}

/// `out` is a `cudaPitchedPtr`: the address, the pitch, the width and the height.
fn allocate_3d(out: Ptr<usize>, extent: Opaque<24>) -> Result {
    let [width_bytes, height, depth] = extent.words();
    let rows = remember(height.checked_mul(depth).ok_or(Error::INVALID_VALUE))?;
    remember(out.set_items([0, 0, width_bytes, height]))?;
    allocate_pitched(out, out.item(1), width_bytes, rows)
}

fn allocate_pinned(out: Ptr<usize>, bytes: usize, flags: u32) -> Result {
    if bytes == 0 {
        nothing(out)
    } else {
        in_context!(cuMemHostAlloc 2020, out.address(), bytes, flags)
    }
}

/// `out` is a `cudaPointerAttributes`: the type, the device, and the address on either side.
fn pointer_attributes(out: Ptr<u32>, address: usize) -> Result {
    const MANAGED_TYPE: u32 = 3;
    const TYPE_MANAGED_DEVICE_AND_ADDRESSES: [u32; 5] = [2, 8, 9, 3, 4];
    remember(out.check())?;
    let (mut is_managed, start) = (0u32, out.address());
    let values = [start, &raw mut is_managed as usize, start + 4, start + 8, start + 16];
    let names = TYPE_MANAGED_DEVICE_AND_ADDRESSES;
    driver!(cuPointerGetAttributes 7000, names.len(), names.as_ptr(), values.as_ptr(), address)?;
    if is_managed == 0 { Ok(()) } else { out.set(MANAGED_TYPE) }
}

fn copy(to: usize, from: usize, bytes: usize, stream: Handle) -> Result {
    in_context!(cuMemcpyAsync 4000, to, from, bytes, stream)
}

fn open_shared(out: usize, handle: Opaque<64>, flags: u32) -> Result {
    bind_context()?;
    remember(
        driver_function!(cuIpcOpenMemHandle 11000)
            .and_then(|it| it.call_with_handle(out, handle, flags)),
    )
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cudaMalloc" => |out: Ptr<usize>, bytes: usize| {
            if bytes == 0 { nothing(out) } else { in_context!(cuMemAlloc 3020, out.address(), bytes) }
        },
        "cudaMallocManaged" => |out: Ptr<usize>, bytes: usize, flags: u32| {
            if bytes == 0 { nothing(out) } else { in_context!(cuMemAllocManaged 6000, out.address(), bytes, flags) }
        },
        "cudaMallocPitch" => allocate_pitched,
        "cudaMalloc3D" => allocate_3d,
        "cudaFree" => free,
        "cudaHostAlloc" => allocate_pinned,
        "cudaMallocHost" => |out: Ptr<usize>, bytes: usize| allocate_pinned(out, bytes, 0),
        "cudaFreeHost" => |address: usize| {
            if address == 0 { bind_context() } else { in_context!(cuMemFreeHost 2000, address) }
        },
        "cudaPointerGetAttributes" => pointer_attributes,
        "cudaMemcpyAsync" => |to: usize, from: usize, bytes: usize, _kind: u32, stream: Handle| copy(to, from, bytes, stream),
        "cudaMemcpyPeerAsync" => |to: usize, _: i32, from: usize, _: i32, bytes: usize, stream: Handle| {
            copy(to, from, bytes, stream)
        },
        "cudaMemcpy2DAsync" => |to: usize, to_pitch: usize, from: usize, from_pitch: usize, width_bytes: usize,
            rows: usize, _kind: u32, stream: Handle| {
            let rows = if width_bytes.saturating_mul(rows) > MACHINE.longest_copy_bytes { 0 } else { rows };
            (0..rows).try_for_each(|row| copy(to + row * to_pitch, from + row * from_pitch, width_bytes, stream))
        },
        "cudaIpcOpenMemHandle" => open_shared,
    }
}
