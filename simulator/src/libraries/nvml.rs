//! NVML: the machine seen from outside any process. It ignores `CUDA_VISIBLE_DEVICES`.

use super::Library;
use crate::handles::Handle;
use crate::machine::{self, MACHINE};
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::shared_state::{self, Entry};
use crate::status::{Error, Result, require};
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const LIBRARY: Library = Library {
    stem: "libnvidia-ml",
    installed_with_driver: Some(("libnvidia-ml.so.1", symbols)),
    exports,
    has_no_effect: |_| false,
    not_supported: NOT_SUPPORTED.0,
};

const UNINITIALIZED: Error = Error(1);
const INVALID_ARGUMENT: Error = Error(2);
const NOT_SUPPORTED: Error = Error(3);
const NOT_FOUND: Error = Error(6);
const INSUFFICIENT_SIZE: Error = Error(7);
const VERSION_MISMATCH: Error = Error(25);

const MEMORY_VERSION_2: u32 = 0x0200_0028;
const IDLE_MILLIWATTS: u32 = 50_000;
const MILLIWATTS_PER_PROCESS: u32 = 100_000;
const LIMIT_MILLIWATTS: u32 = 400_000;

static USERS: AtomicUsize = AtomicUsize::new(0);

fn symbols() -> Vec<String> {
    // PyTorch insists that these exist.
    let refused = [
        "nvmlDeviceGetGpuFabricInfoV",
        "nvmlDeviceGetNvLinkRemoteDeviceType",
        "nvmlDeviceGetNvLinkRemotePciInfo_v2",
    ];
    exports().iter().map(|export| export.symbol).chain(refused).map(String::from).collect()
}

fn error_text(code: u32) -> &'static CStr {
    match Error(code) {
        Error(0) => c"Success",
        UNINITIALIZED => c"Uninitialized",
        INVALID_ARGUMENT => c"Invalid Argument",
        NOT_SUPPORTED => c"Not Supported",
        NOT_FOUND => c"Not Found",
        INSUFFICIENT_SIZE => c"Insufficient Size",
        _ => c"Unknown Error",
    }
}

fn give<T: Copy>(out: Ptr<T>, value: T) -> Result {
    out.set(value).or(Err(INVALID_ARGUMENT))
}

fn give_text(out: Ptr<u8>, text: &str, room_bytes: u32) -> Result {
    require(text.len() < room_bytes as usize, INSUFFICIENT_SIZE)?;
    out.set_text(text, room_bytes as usize).or(Err(INVALID_ARGUMENT))
}

fn device_count() -> Result<usize> {
    require(USERS.load(Relaxed) > 0, UNINITIALIZED).map(|()| MACHINE.device_count)
}

/// A handle is the device's index plus one.
fn index_of(device: Handle) -> Result<usize> {
    require((1..=device_count()?).contains(&device), INVALID_ARGUMENT).map(|()| device - 1)
}

fn find(out: Ptr<Handle>, is_wanted: impl Fn(usize) -> bool, otherwise: Error) -> Result {
    give(out, (0..device_count()?).find(|&index| is_wanted(index)).ok_or(otherwise)? + 1)
}

fn find_by_bus(bus_id: Ptr<u8>, out: Ptr<Handle>) -> Result {
    let bus =
        bus_id.text().ok().and_then(|text| u32::from_str_radix(text.split(':').nth(1)?, 16).ok());
    let bus = bus.ok_or(INVALID_ARGUMENT)?;
    find(out, |index| machine::pci_bus(index) == bus, NOT_FOUND)
}

fn measured(device: Handle) -> Result<usize> {
    let index = index_of(device)?;
    require(!machine::is_on("SIMGPU_NVML_UNSUPPORTED"), NOT_SUPPORTED).map(|()| index)
}

/// `out` is an `nvmlPciInfo_t`: a short text, five numbers, and a longer text.
fn pci_info(device: Handle, out: Ptr<[u8; 68]>) -> Result {
    let index = index_of(device)?;
    give(out, [0; _])?;
    give_text(out.field(0), &machine::pci_bus_id(index), 16)?;
    give(out.field(20), machine::pci_bus(index))?;
    give_text(out.field(36), &format!("0000{}", machine::pci_bus_id(index)), 32)
}

/// In all, free and used.
fn memory_bytes(device: Handle) -> Result<[usize; 3]> {
    let used_bytes = shared_state::bytes_of_others(measured(device)?);
    Ok([MACHINE.capacity_bytes, MACHINE.capacity_bytes.saturating_sub(used_bytes), used_bytes])
}

fn memory_with_reserve(device: Handle, out: Ptr<u32>) -> Result {
    let [total_bytes, free_bytes, used_bytes] = memory_bytes(device)?;
    require(out.get().or(Err(INVALID_ARGUMENT))? == MEMORY_VERSION_2, VERSION_MISMATCH)?;
    give(out.field(8), [total_bytes, 0, free_bytes, used_bytes])
}

fn processes_on(index: usize) -> Vec<Entry> {
    shared_state::others().filter(|it| it.has_context(index) || it.bytes(index) > 0).collect()
}

/// A row has the pid, the bytes and, in later versions, two instance numbers of all ones.
fn list_processes<const WORDS: usize>(
    device: Handle,
    count: Ptr<u32>,
    out: Ptr<[usize; WORDS]>,
) -> Result {
    let index = measured(device)?;
    let (processes, room) = (processes_on(index), count.get().or(Err(INVALID_ARGUMENT))?);
    give(count, processes.len() as u32)?;
    require(processes.len() <= room as usize, INSUFFICIENT_SIZE)?;
    let row = |it: Entry| {
        std::array::from_fn(|word| [it.pid() as usize, it.bytes(index), usize::MAX][word])
    };
    out.set_items(processes.into_iter().map(row)).or(Err(INVALID_ARGUMENT))
}

fn exports() -> Vec<Export> {
    exports! {
        "nvmlInit" | "nvmlInit_v2" | "nvmlInitWithFlags" => || _ = USERS.fetch_add(1, Relaxed),
        "nvmlShutdown" => || device_count().map(|_| _ = USERS.fetch_sub(1, Relaxed)),
        "nvmlErrorString" => error_text,
        "nvmlSystemGetCudaDriverVersion_v2" => |out: Ptr<u32>| give(out, machine::driver_version()),
        "nvmlDeviceGetCount_v2" => |out: Ptr<u32>| give(out, device_count()? as u32),
        "nvmlDeviceGetHandleByIndex_v2" => |wanted: u32, out: Ptr<Handle>| {
            find(out, |index| index == wanted as usize, INVALID_ARGUMENT)
        },
        "nvmlDeviceGetHandleByUUID" => |uuid: Ptr<u8>, out: Ptr<Handle>| {
            let uuid = uuid.text().or(Err(INVALID_ARGUMENT))?;
            find(out, |index| machine::uuid_text(index) == uuid, NOT_FOUND)
        },
        "nvmlDeviceGetHandleByPciBusId_v2" => find_by_bus,
        "nvmlDeviceGetIndex" => |device: Handle, out: Ptr<u32>| give(out, index_of(device)? as u32),
        "nvmlDeviceGetName" => |device: Handle, out: Ptr<u8>, room_bytes: u32| {
            index_of(device).and_then(|_| give_text(out, &MACHINE.name, room_bytes))
        },
        "nvmlDeviceGetUUID" => |device: Handle, out: Ptr<u8>, room_bytes: u32| {
            give_text(out, &machine::uuid_text(index_of(device)?), room_bytes)
        },
        "nvmlDeviceGetPciInfo_v3" => pci_info,
        "nvmlDeviceGetMemoryInfo" => |device: Handle, out: Ptr<[usize; 3]>| give(out, memory_bytes(device)?),
        "nvmlDeviceGetMemoryInfo_v2" => memory_with_reserve,
        "nvmlDeviceGetComputeRunningProcesses" => list_processes::<2>,
        "nvmlDeviceGetComputeRunningProcesses_v2" | "nvmlDeviceGetComputeRunningProcesses_v3" => list_processes::<3>,
        "nvmlDeviceGetPowerUsage" => |device: Handle, out: Ptr<u32>| {
            let process_count = processes_on(measured(device)?).len() as u32;
            give(out, LIMIT_MILLIWATTS.min(IDLE_MILLIWATTS + MILLIWATTS_PER_PROCESS * process_count))
        },
        "nvmlDeviceGetPowerManagementLimit" => |device: Handle, out: Ptr<u32>| {
            measured(device).and_then(|_| give(out, LIMIT_MILLIWATTS))
        },
    }
}
