//! One operation, run at once or kept in a graph. Copies, fills and host functions are real; kernels
//! compute nothing.

use super::Driver;
use super::blocks::Origin;
use super::books::Kind;
use crate::handles::Handle;
use crate::machine::MACHINE;
use crate::notes;
use crate::raw::exports::{Export, Locked, exports};
use crate::raw::pages;
use crate::raw::pointer::{Callback, Ptr};
use crate::status::{Result, valid};

/// Since no code runs, one handle serves for every module and function.
const ANY_CODE: Handle = 0x1000;
const MOST_THREADS_PER_BLOCK: u32 = 0;
const STREAM_IN_LAUNCH_CONFIG: usize = 32;

#[derive(Clone, Copy)]
pub enum Work {
    Kernel,
    Copy { to: usize, from: usize, bytes: usize },
    Fill { to: usize, value: u32, width_bytes: usize, count: usize },
    Host(Callback, usize),
    Child(Handle),
    Empty,
    WaitForEvent,
    RecordEvent,
    Allocate(usize),
    Free(usize),
}

impl Work {
    /// Its `CUgraphNodeType`.
    pub fn node_type(self) -> u32 {
        match self {
            Self::Kernel => 0,
            Self::Copy { .. } => 1,
            Self::Fill { .. } => 2,
            Self::Host(..) => 3,
            Self::Child(_) => 4,
            Self::Empty => 5,
            Self::WaitForEvent => 6,
            Self::RecordEvent => 7,
            Self::Allocate(_) => 10,
            Self::Free(_) => 11,
        }
    }

    pub fn block(self) -> Option<usize> {
        if let Self::Allocate(address) | Self::Free(address) = self { Some(address) } else { None }
    }

    /// All but allocations and frees, which need the driver.
    pub fn run(self) {
        let longest_bytes = MACHINE.longest_copy_bytes;
        match self {
            Self::Copy { to, from, bytes } if bytes <= longest_bytes => {
                pages::copy(to, from, bytes)
            }
            Self::Fill { to, value, width_bytes, count }
                if count > 0 && width_bytes * count <= longest_bytes =>
            {
                pages::fill(to, &value.to_le_bytes()[..width_bytes], count);
            }
            Self::Host(function, data) => function.call([data, 0, 0]),
            _ => {}
        }
    }
}

impl Driver {
    /// A range that starts in a block must end in it. Any other is taken for pageable host memory.
    fn check_bounds(&self, address: usize, bytes: usize) -> Result {
        valid(match self.block_overlapping(address, 1) {
            Some(block) if !matches!(block.origin, Origin::Mapping(_) | Origin::HostRegistered) => {
                bytes <= block.address + block.bytes - address
            }
            _ => address != 0 || bytes == 0,
        })
    }

    fn is_on_device(&self, address: usize) -> bool {
        self.block_overlapping(address, 1).is_some_and(|block| block.place.0 != Kind::Pinned)
    }
}

fn submit(stream: Handle, work: Work) -> Result {
    let mut driver = Driver::lock()?;
    let stream = driver.stream_for_work(stream)?;
    match work {
        Work::Copy { to, from, bytes } => {
            driver.check_bounds(to, bytes).and(driver.check_bounds(from, bytes))?;
            if driver.is_on_device(from) && !driver.is_on_device(to) {
                notes::read_back();
            }
        }
        Work::Fill { to, width_bytes, count, .. } => {
            driver.check_bounds(to, width_bytes.saturating_mul(count))?
        }
        _ => {}
    }
    if driver.streams[stream].capture.is_some() {
        return driver.capture_work(stream, work);
    }
    // A host function may wait for a thread that needs the lock.
    drop(driver);
    work.run();
    Ok(())
}

fn copy(to: usize, from: usize, bytes: usize, stream: Handle) -> Result {
    submit(stream, Work::Copy { to, from, bytes })
}

fn fill<const WIDTH_BYTES: usize>(to: usize, value: u32, count: usize, stream: Handle) -> Result {
    submit(stream, Work::Fill { to, value, width_bytes: WIDTH_BYTES, count })
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuMemcpy" | "cuMemcpyHtoD_v2" | "cuMemcpyDtoH_v2" | "cuMemcpyDtoD_v2"
            => |to: usize, from: usize, bytes: usize| copy(to, from, bytes, 0),
        "cuMemcpyAsync" | "cuMemcpyHtoDAsync_v2" | "cuMemcpyDtoHAsync_v2" | "cuMemcpyDtoDAsync_v2" => copy,
        "cuMemcpyPeerAsync" => |to: usize, _: Handle, from: usize, _: Handle, bytes: usize, stream: Handle| {
            copy(to, from, bytes, stream)
        },
        "cuMemsetD8_v2" => |to: usize, value: u32, count: usize| fill::<1>(to, value, count, 0),
        "cuMemsetD32_v2" => |to: usize, value: u32, count: usize| fill::<4>(to, value, count, 0),
        "cuMemsetD8Async" => fill::<1>,
        "cuMemsetD32Async" => fill::<4>,
        "cuLaunchHostFunc" => |stream: Handle, function: Callback, data: usize| {
            valid(!function.is_null()).and_then(|()| submit(stream, Work::Host(function, data)))
        },
        "cuLaunchKernel" | "cuLaunchCooperativeKernel"
            => |_: Handle, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, stream: Handle| {
            submit(stream, Work::Kernel)
        },
        "cuLaunchKernelEx" => |config: Ptr<u8>| submit(config.field(STREAM_IN_LAUNCH_CONFIG).get()?, Work::Kernel),
        "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoad" | "cuModuleGetFunction"
            | "cuLibraryLoadData" | "cuLibraryGetKernel" | "cuLibraryGetModule" | "cuKernelGetFunction"
            => |out: Ptr<Handle>, source: usize| valid(source != 0).and_then(|()| out.set(ANY_CODE)),
        "cuFuncGetAttribute" | "cuKernelGetAttribute" => |out: Ptr<i32>, name: u32| {
            out.set(if name == MOST_THREADS_PER_BLOCK { 1024 } else { 0 })
        },
    }
}
