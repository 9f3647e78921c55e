//! Kernel launches, and what frameworks ask in order to shape them. The names that start with
//! underscores are calls that nvcc writes into host code.

use super::link::remember;
use crate::handles::Handle;
use crate::machine::MACHINE;
use crate::raw::exports::{Export, exports};
use crate::raw::loader::Opaque;
use crate::raw::pointer::{Callback, Ptr};
use crate::status::{Result, valid};
use std::cell::Cell;

/// `dim3`
type Extent = Opaque<12>;

/// The start of `cudaLaunchConfig_t`: what lay between `<<<` and `>>>`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration {
    grid: Extent,
    block: Extent,
    shared_bytes: usize,
    stream: Handle,
}

thread_local! {
    static PENDING: Cell<Option<Configuration>> = const { Cell::new(None) };
}

fn launch(
    function: usize,
    grid: Extent,
    block: Extent,
    arguments: usize,
    shared_bytes: usize,
    stream: Handle,
) -> Result {
    let axes = |extent: Extent| {
        std::array::from_fn(|axis| u32::from_ne_bytes(extent.0.as_chunks().0[axis]))
    };
    let ([grid_x, grid_y, grid_z], [x, y, z]) = (axes(grid), axes(block));
    in_context!(cuLaunchKernel 4000, function, grid_x, grid_y, grid_z, x, y, z, shared_bytes, stream, arguments, 0)
}

fn pop_configuration(
    grid: Ptr<Extent>,
    block: Ptr<Extent>,
    shared_bytes: Ptr<usize>,
    stream: Ptr<Handle>,
) -> Result {
    let pending = PENDING.get().ok_or(crate::status::Error::INVALID_VALUE)?;
    grid.set(pending.grid)?;
    block.set(pending.block)?;
    shared_bytes.set(pending.shared_bytes)?;
    stream.set(pending.stream)
}

/// `out` is the part of `cudaFuncAttributes` that every release has, in words of four bytes.
fn function_attributes(out: Ptr<[i32; 14]>) -> Result {
    let (threads, registers, version, dynamic_shared_bytes) =
        (1024, 32, MACHINE.compute_capability, 48 << 10);
    remember(out.set([
        0,
        0,
        0,
        0,
        0,
        0,
        threads,
        registers,
        version,
        version,
        0,
        dynamic_shared_bytes,
        0,
        0,
    ]))
}

fn add_callback(stream: Handle, callback: Callback, data: usize, flags: u32) -> Result {
    remember(valid(!callback.is_null() && flags == 0))?;
    // This fails during capture, as the call must.
    in_context!(cuStreamQuery 2000, stream).map(|()| callback.call([stream, 0, data]))
}

pub fn exports() -> Vec<Export> {
    exports! {
        "__cudaRegisterFatBinary" => |binary: usize| binary,
        "__cudaPushCallConfiguration" => |grid: Extent, block: Extent, shared_bytes: usize, stream: Handle| {
            PENDING.set(Some(Configuration { grid, block, shared_bytes, stream }));
        },
        "__cudaPopCallConfiguration" => pop_configuration,
        "__cudaGetKernel" | "cudaGetKernel" | "cudaGetFuncBySymbol" => |out: Ptr<usize>, function: usize| out.set(function),
        "__cudaLaunchKernel" | "cudaLaunchKernel" | "cudaLaunchCooperativeKernel" => launch,
        "cudaLaunchKernelExC" => |configuration: Ptr<Configuration>, function: usize, arguments: usize| {
            let Configuration { grid, block, shared_bytes, stream } = remember(configuration.get())?;
            launch(function, grid, block, arguments, shared_bytes, stream)
        },
        "cudaFuncGetAttributes" => function_attributes,
        // As many of the largest blocks as fit. Callers only divide work by it.
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor" | "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
            => |blocks: Ptr<i32>| remember(blocks.set(2)),
        "cudaStreamAddCallback" => add_callback,
    }
}
