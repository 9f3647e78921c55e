//! NCCL. A communicator takes memory; collectives succeed at once and move nothing.

use super::{Library, starts_with_any};
use crate::handles::{Handle, Table};
use crate::raw::exports::{Export, Locked, exports};
use crate::raw::loader::Opaque;
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result};
use crate::{notes, runtime};
use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard};

pub const LIBRARY: Library = Library {
    stem: "libnccl",
    installed_with_driver: None,
    exports,
    has_no_effect,
    not_supported: 5,
};

const CUDA_ERROR: Error = Error(1);
const INTERNAL_ERROR: Error = Error(3);
const INVALID_ARGUMENT: Error = Error(4);
const NO_COLOR: i32 = -1;
/// 2.99.0, which is at least what any PyTorch was built with.
const VERSION: i32 = 29_900;

/// As reported in NVIDIA/nccl#964. It depends on the links between the GPUs.
fn communicator_bytes(rank_count: i32) -> usize {
    match rank_count {
        ..2 => 0,
        2 => 544_000_000,
        _ => 688_000_000,
    }
}

#[derive(Clone, Copy)]
struct Communicator {
    rank_count: i32,
    rank: i32,
    device: i32,
    memory: usize,
}

struct Nccl(Table<Communicator, 16>);

impl Locked for Nccl {
    fn lock() -> Result<MutexGuard<'static, Self>> {
        static NCCL: Mutex<Nccl> = Mutex::new(Nccl(Table::new()));
        NCCL.lock().or(Err(INTERNAL_ERROR))
    }
}

impl Nccl {
    fn join(&mut self, out: Ptr<Handle>, rank_count: i32, rank: i32) -> Result {
        notes::assumed("NCCL");
        let device = runtime::current_device().or(Err(CUDA_ERROR))?;
        let memory = runtime::allocate(communicator_bytes(rank_count)).or(Err(CUDA_ERROR))?;
        out.set(self.0.add(Communicator { rank_count, rank, device, memory }))
    }

    fn join_all(&mut self, out: Ptr<Handle>, count: i32, devices: Ptr<i32>) -> Result {
        let previous = runtime::current_device().or(Err(CUDA_ERROR))?;
        let result = (0..count).try_for_each(|rank| {
            runtime::set_device(devices.item(rank as usize).get().unwrap_or(rank))
                .or(Err(CUDA_ERROR))?;
            self.join(out.item(rank as usize), count, rank)
        });
        _ = runtime::set_device(previous);
        result
    }

    /// The ranks do not talk to each other, so a part is taken to be as large as the whole.
    fn split(&mut self, whole: Handle, color: i32, key: i32, out: Ptr<Handle>) -> Result {
        let rank_count = self.get(whole)?.rank_count;
        if color == NO_COLOR { out.set(0) } else { self.join(out, rank_count, key) }
    }

    fn get(&self, communicator: Handle) -> Result<Communicator> {
        self.0.get(communicator).copied().ok_or(INVALID_ARGUMENT)
    }
}

fn error_text(code: u32) -> &'static CStr {
    match Error(code) {
        Error(0) => c"no error",
        CUDA_ERROR => c"unhandled cuda error",
        _ => c"not simulated",
    }
}

fn exports() -> Vec<Export> {
    exports! {
        "ncclGetVersion" => |out: Ptr<i32>| out.set(VERSION),
        "ncclGetErrorString" => error_text,
        "ncclGetLastError" => || c"",
        "ncclGetUniqueId" => |out: Ptr<[u8; 128]>| out.set([1; _]),
        "ncclCommInitRank" | "ncclCommInitRankConfig"
            => |nccl: &mut Nccl, out: Ptr<Handle>, count: i32, _id: Opaque<128>, rank: i32| nccl.join(out, count, rank),
        "ncclCommInitRankScalable" => Nccl::join,
        "ncclCommInitAll" => Nccl::join_all,
        "ncclCommSplit" => Nccl::split,
        "ncclCommDestroy" | "ncclCommAbort" => |nccl: &mut Nccl, communicator: Handle| {
            nccl.0.remove(communicator).inspect(|it| _ = runtime::free(it.memory));
            Ok(())
        },
        "ncclCommCount" => |nccl: &mut Nccl, it: Handle, out: Ptr<i32>| out.set(nccl.get(it)?.rank_count),
        "ncclCommUserRank" => |nccl: &mut Nccl, it: Handle, out: Ptr<i32>| out.set(nccl.get(it)?.rank),
        "ncclCommCuDevice" => |nccl: &mut Nccl, it: Handle, out: Ptr<i32>| out.set(nccl.get(it)?.device),
        "ncclCommGetAsyncError" => |_: Handle, status: Ptr<u32>| status.set(0),
        "ncclCommRegister" => |_: Handle, address: usize, _bytes: usize, out: Ptr<Handle>| out.set(address),
        "ncclRedOpCreatePreMulSum" => |sum: Ptr<u32>| sum.set(0),
        "ncclMemAlloc" => |out: Ptr<usize>, bytes: usize| out.set(runtime::allocate(bytes).or(Err(CUDA_ERROR))?),
        "ncclMemFree" => |address: usize| runtime::free(address).or(Err(CUDA_ERROR)),
    }
}

fn has_no_effect(symbol: &str) -> bool {
    let prefixes = [
        "ncclAll",
        "ncclBcast",
        "ncclBroadcast",
        "ncclCommDeregister",
        "ncclCommFinalize",
        "ncclGather",
        "ncclGroupEnd",
        "ncclGroupStart",
        "ncclRecv",
        "ncclRedOpDestroy",
        "ncclReduce",
        "ncclScatter",
        "ncclSend",
    ];
    starts_with_any(symbol, &prefixes)
}
