//! The simulated hardware, as the environment describes it. Indices here are physical: they ignore
//! `CUDA_VISIBLE_DEVICES`.

use crate::raw::process::give_up;
use std::sync::LazyLock;

pub const MAX_DEVICES: usize = 64;
pub const MIB: usize = 1 << 20;
/// The CUDA release whose functions `driver/functions.txt` lists.
const NEWEST_DRIVER_VERSION: usize = 13050;

pub struct Machine {
    pub device_count: usize,
    pub name: String,
    pub capacity_bytes: usize,
    pub context_bytes: usize,
    /// 86 is 8.6.
    pub compute_capability: i32,
    pub multiprocessor_count: i32,
    /// A longer copy or fill moves nothing, and so touches no page.
    pub longest_copy_bytes: usize,
}

pub static MACHINE: LazyLock<Machine> = LazyLock::new(|| Machine {
    device_count: number("SIMGPU_DEVICES", MAX_DEVICES).unwrap_or(1),
    name: std::env::var("SIMGPU_NAME").unwrap_or("Simulated GPU".into()),
    capacity_bytes: number("SIMGPU_MEM_BYTES", 1 << 50)
        .unwrap_or_else(|| number("SIMGPU_MEM_MB", MIB).unwrap_or(16384) * MIB),
    context_bytes: number("SIMGPU_CONTEXT_MB", MIB).unwrap_or(0) * MIB,
    compute_capability: number("SIMGPU_CAPABILITY", 999).unwrap_or(80) as i32,
    multiprocessor_count: number("SIMGPU_MULTIPROCESSORS", 9999).unwrap_or(108) as i32,
    longest_copy_bytes: number("SIMGPU_LONGEST_COPY", usize::MAX).unwrap_or(usize::MAX),
});

pub fn driver_version() -> u32 {
    number("SIMGPU_DRIVER_VERSION", NEWEST_DRIVER_VERSION).unwrap_or(NEWEST_DRIVER_VERSION) as u32
}

/// A variable, unless it is empty.
pub fn setting(variable: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(variable).filter(|text| !text.is_empty())
}

pub fn is_on(variable: &str) -> bool {
    setting(variable).is_some_and(|text| text != "0")
}

fn number(variable: &str, limit: usize) -> Option<usize> {
    let text = setting(variable)?;
    let number = text.to_str().and_then(|text| text.parse().ok()).filter(|&it| it <= limit);
    let complaint = || format!("{variable}={} is not a number from 0 to {limit}", text.display());
    Some(number.unwrap_or_else(|| give_up(&complaint())))
}

pub fn pci_bus(index: usize) -> u32 {
    index as u32 + 1
}

pub fn pci_bus_id(index: usize) -> String {
    format!("0000:{:02X}:00.0", pci_bus(index))
}

pub fn uuid(index: usize) -> [u8; 16] {
    let mut bytes = [0x51; 16];
    bytes[15] = index as u8;
    bytes
}

pub fn uuid_text(index: usize) -> String {
    let digits: String = uuid(index).iter().map(|byte| format!("{byte:02x}")).collect();
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]);
    format!("GPU-{}", groups.join("-"))
}
