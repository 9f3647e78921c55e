//! NVML, loaded at run time. Drivers differ in which functions they have, so each is optional.

use libloading::Library;
use memhook_format::note::GpuSample;
use std::ffi::CStr;

const SUCCESS: u32 = 0;
const INSUFFICIENT_SIZE: u32 = 7;
const UNAVAILABLE: u64 = u64::MAX;
const MEMORY_V2: u64 = 0x0200_0028;
/// Each with the number of 8-byte words in its entries.
const PROCESS_LISTS: [(&str, usize); 3] = [
    ("nvmlDeviceGetComputeRunningProcesses_v3", 3),
    ("nvmlDeviceGetComputeRunningProcesses_v2", 3),
    ("nvmlDeviceGetComputeRunningProcesses", 2),
];

pub struct Nvml {
    library: Library,
    /// Each GPU, followed by its MIG instances.
    devices: Vec<Device>,
}

struct Device {
    handle: usize,
    /// As logs spell it.
    uuid: String,
    is_instance: bool,
}

fn address<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value) as usize
}

impl Nvml {
    pub fn open() -> Option<Self> {
        // SAFETY: NVIDIA's library is safe to load. Each call below has its documented arguments.
        unsafe {
            let mut nvml =
                Self { library: Library::new("libnvidia-ml.so.1").ok()?, devices: Vec::new() };
            nvml.succeeds("nvmlInit_v2", [0; 3])?;
            let count: u32 = nvml.ask("nvmlDeviceGetCount_v2", 0, |out| [out, 0, 0])?;
            let gpus = (0..count as usize).filter_map(|index| {
                nvml.ask("nvmlDeviceGetHandleByIndex_v2", 0usize, |out| [index, out, 0])
            });
            let with_instances = gpus.flat_map(|gpu| {
                let count: u32 =
                    nvml.ask("nvmlDeviceGetMaxMigDeviceCount", 0, |out| [gpu, out, 0]).unwrap_or(0);
                let instance = |index| {
                    nvml.ask("nvmlDeviceGetMigDeviceHandleByIndex", 0, |out| [gpu, index, out])
                };
                let instances = (0..count as usize).filter_map(instance).map(|it| (it, true));
                std::iter::once((gpu, false)).chain(instances).collect::<Vec<_>>()
            });
            let named = with_instances.filter_map(|(handle, is_instance)| {
                let uuid = nvml.ask("nvmlDeviceGetUUID", [0u8; 96], |out| [handle, out, 96])?;
                let uuid = CStr::from_bytes_until_nul(&uuid).ok()?.to_str().ok()?;
                Some(Device { handle, uuid: uuid.replacen("MIG-", "GPU-", 1), is_instance })
            });
            nvml.devices = named.collect();
            Some(nvml)
        }
    }

    /// # Safety
    /// The function must accept `arguments`; it may ignore the last ones.
    unsafe fn call(&self, name: &str, [first, second, third]: [usize; 3]) -> Option<u32> {
        // SAFETY: the caller's promise.
        unsafe {
            Some(self.library.get::<unsafe extern "C" fn(usize, usize, usize) -> u32>(name).ok()?(
                first, second, third,
            ))
        }
    }

    /// # Safety
    /// As for `call`.
    unsafe fn succeeds(&self, name: &str, arguments: [usize; 3]) -> Option<()> {
        // SAFETY: the caller's promise.
        (unsafe { self.call(name, arguments) }? == SUCCESS).then_some(())
    }

    /// # Safety
    /// As for `call`, where `arguments` places the address of `answer`.
    unsafe fn ask<T>(
        &self,
        name: &str,
        mut answer: T,
        arguments: impl FnOnce(usize) -> [usize; 3],
    ) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { self.succeeds(name, arguments(address(&mut answer))) }.map(|()| answer)
    }

    pub fn read(&self, pids: &[u32]) -> Vec<GpuSample> {
        // SAFETY: the documented arguments and structures.
        let read = |&Device { handle: device, ref uuid, is_instance }: &Device| unsafe {
            // Only the newer call keeps the driver's own reserve out of "used", as nvidia-smi does.
            let newer = self
                .ask("nvmlDeviceGetMemoryInfo_v2", [MEMORY_V2, 0, 0, 0, 0], |out| [device, out, 0])
                .map(|[.., free, used]| (free, used));
            let memory = newer.or_else(|| {
                self.ask("nvmlDeviceGetMemoryInfo", [0u64; 3], |out| [device, out, 0])
                    .map(|[_, free, used]| (free, used))
            });
            let mut processes = PROCESS_LISTS
                .iter()
                .find_map(|&(name, words)| self.processes(device, name, words))
                .unwrap_or_default();
            processes.retain(|&(pid, bytes)| pids.contains(&pid) && bytes != UNAVAILABLE);
            GpuSample {
                uuid: uuid.clone(),
                is_mig_instance: is_instance,
                used_bytes: memory.map(|(_, used)| used),
                free_bytes: memory.map(|(free, _)| free),
                power_mw: self
                    .ask("nvmlDeviceGetPowerUsage", 0u32, |out| [device, out, 0])
                    .map(u64::from),
                processes,
            }
        };
        self.devices.iter().map(read).collect()
    }

    fn processes(
        &self,
        device: usize,
        function: &str,
        words_per_entry: usize,
    ) -> Option<Vec<(u32, u64)>> {
        let mut count = 16u32;
        for _ in 0..4 {
            // Room for the longer entries that one driver release wrote.
            let mut words = vec![0u64; 4 * count as usize];
            // SAFETY: the documented arguments, with room for `count` entries.
            match unsafe {
                self.call(function, [device, address(&mut count), words.as_mut_ptr() as usize])
            }? {
                SUCCESS => {
                    return Some(
                        words
                            .chunks(words_per_entry)
                            .take(count as usize)
                            .map(|entry| (entry[0] as u32, entry[1]))
                            .collect(),
                    );
                }
                INSUFFICIENT_SIZE => count = count.min(1 << 20) * 2 + 8,
                _ => return None,
            }
        }
        None
    }
}
