//! Notes: facts that are written once, as JSON. Readers ignore fields and notes that they do not know.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "note", rename_all = "snake_case")]
pub enum Note {
    /// The first frame of a process image's log.
    Process(Box<ProcessInfo>),
    Device(DeviceInfo),
    /// Something that the user should know about the recording.
    Notice {
        text: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessInfo {
    pub host: String,
    /// Tells apart machines of one name, and so their monotonic clocks.
    pub boot_id: String,
    /// Shared by a process and all its descendants.
    pub tree: String,
    pub pid: u32,
    pub parent_pid: u32,
    /// When the kernel made the process. With `pid`, it is the same across `exec`.
    pub start_ticks: u64,
    /// For a forked child, its parent's `pid` and `start_monotonic_ns`.
    pub forked_from: Option<(u32, u64)>,
    pub start_monotonic_ns: u64,
    pub start_unix_ns: u64,
    pub page_bytes: u64,
    pub command: Vec<String>,
    pub directory: String,
    /// Only the variables of `settings::LOGGED_VARIABLES`.
    pub environment: BTreeMap<String, String>,
    pub records_host: bool,
    /// Why heap allocations cannot be seen, if they cannot.
    pub heap_hidden: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceInfo {
    pub ordinal: u16,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub pci_bus_id: Option<String>,
    pub capacity_bytes: Option<u64>,
}
