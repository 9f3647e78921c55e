//! Arrays. The driver does not tell their size, so it is estimated from their elements.

use super::memory::{self, EXTENT_WORDS};
use super::{CudaCall, Forwarded};
use crate::raw::memory as raw_memory;
use memhook_format::record::{CudaMemory, KeySpace};

/// The driver and the runtime agree on these flags.
const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

struct Shape {
    extent: [usize; 3],
    element_bits: usize,
    levels: u32,
    flags: u32,
}

impl Shape {
    fn estimated_bytes(&self) -> usize {
        let [width, height, depth] = self.extent;
        let is_layered = self.flags & LAYERED_OR_CUBEMAP != 0;
        let longest = width.max(height).max(if is_layered { 1 } else { depth }).max(1);
        let level_bits = |level| {
            let sides =
                [width >> level, height >> level, if is_layered { depth } else { depth >> level }];
            sides.into_iter().fold(self.element_bits, |bits, side| bits.saturating_mul(side.max(1)))
        };
        (0..self.levels.clamp(1, 1 + longest.ilog2()))
            .map(level_bits)
            .fold(0, usize::saturating_add)
            / 8
    }
}

/// Bits per element of a `CUarray_format`.
fn driver_element_bits([format, channels]: [u32; 2]) -> usize {
    let per_channel = |bits: usize| bits * channels as usize;
    match format {
        0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => per_channel(8),
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => per_channel(16),
        0x03 | 0x0a | 0x20 => per_channel(32),
        // Block compression: BC1 and BC4, then the rest.
        0x91 | 0x92 | 0x97 | 0x98 => 4,
        0x93..=0x9e => 8,
        // NV12
        0xb0 => 12,
        _ => 32,
    }
}

fn record(call: &CudaCall, forwarded: Forwarded, shape: impl FnOnce() -> Shape) -> usize {
    let block = || match shape() {
        // Its memory comes from handles, which are charged.
        shape if shape.flags & SPARSE_OR_DEFERRED != 0 => {
            memory::in_context(call, CudaMemory::ImportedArray, 0)
        }
        shape => memory::in_context(call, CudaMemory::Array, shape.estimated_bytes()),
    };
    memory::record(call, forwarded, call.output(forwarded), block)
}

/// `(out, {width, height, format, channels})`
pub fn create(call: &CudaCall) -> usize {
    record(call, call.forward(), || {
        // SAFETY: the driver has read the descriptor.
        let ([width, height], format) =
            unsafe { (call.behind::<[usize; 2]>(1, 0), call.behind(1, 16)) };
        Shape {
            extent: [width, height, 0],
            element_bits: driver_element_bits(format),
            levels: 1,
            flags: 0,
        }
    })
}

fn create_from_3d_descriptor(call: &CudaCall, levels: u32) -> usize {
    record(call, call.forward(), || {
        // SAFETY: the driver has read the descriptor.
        let (extent, format, flags) =
            unsafe { (call.behind(1, 0), call.behind(1, 24), call.behind(1, 32)) };
        Shape { extent, element_bits: driver_element_bits(format), levels, flags }
    })
}

/// `(out, {width, height, depth, format, channels, flags})`
pub fn create_3d(call: &CudaCall) -> usize {
    create_from_3d_descriptor(call, 1)
}

/// `(out, the same descriptor, levels)`
pub fn create_mipmapped(call: &CudaCall) -> usize {
    create_from_3d_descriptor(call, call.argument(2) as u32)
}

fn runtime_record(
    call: &CudaCall,
    forwarded: Forwarded,
    extent: [usize; 3],
    levels: usize,
    flags: usize,
) -> usize {
    record(call, forwarded, || {
        // SAFETY: the runtime has read the format, which starts with four channels' bits.
        let channel_bits: [u32; 4] = unsafe { call.behind(1, 0) };
        let element_bits = channel_bits.into_iter().map(|bits| bits as usize).sum();
        Shape { extent, element_bits, levels: levels as u32, flags: flags as u32 }
    })
}

/// `(out, format, width, height, flags)`
pub fn runtime_create(call: &CudaCall) -> usize {
    runtime_record(
        call,
        call.forward(),
        [call.argument(2), call.argument(3), 0],
        1,
        call.argument(4),
    )
}

/// The extent that is passed by value as the third argument, and the index of the fourth.
fn extent_argument(call: &CudaCall) -> ([usize; 3], usize) {
    let (address, next) = call.call.large_argument(2);
    // SAFETY: the caller's copy of the extent.
    (unsafe { raw_memory::read(address) }, next)
}

/// `(out, format, extent, flags)`
pub fn runtime_create_3d(call: &CudaCall) -> usize {
    let (extent, next) = extent_argument(call);
    runtime_record(call, call.forward_with_structure(EXTENT_WORDS), extent, 1, call.argument(next))
}

/// `(out, format, extent, levels, flags)`
pub fn runtime_create_mipmapped(call: &CudaCall) -> usize {
    let (extent, next) = extent_argument(call);
    let (levels, flags) = (call.argument(next), call.argument(next + 1));
    runtime_record(call, call.forward_with_structure(EXTENT_WORDS), extent, levels, flags)
}

/// `(out, ..)`
pub fn import(call: &CudaCall) -> usize {
    memory::import_as(call, CudaMemory::ImportedArray)
}

/// `(array)`
pub fn destroy(call: &CudaCall) -> usize {
    memory::end(call, KeySpace::Array)
}
