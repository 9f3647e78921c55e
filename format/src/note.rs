//! Notes: facts that are written once, as JSON. Readers ignore fields and notes that they do not know.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const FIRST_NAMED_LAYER: u8 = 32;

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
    /// Names an imported trace's account, whose `layer` is `FIRST_NAMED_LAYER` or higher.
    AccountName {
        layer: u8,
        place: u64,
        device: String,
        name: String,
    },
    /// The first frame of a sampler's file.
    Sampler(SamplerInfo),
    /// Only in version 1. Later ones keep samples in chunks.
    Sample(Sample),
    /// The first frame of a pack. Each member is a whole file; they follow the committed frames.
    Pack {
        members: Vec<PackMember>,
    },
    /// In a pack: what the addresses of one binary mean. A binary may have several such notes.
    Symbols(ModuleSymbols),
    /// In a pack: the text of some lines of a source file.
    SourceLines {
        file: String,
        lines: Vec<(u32, String)>,
    },
    /// In a pack: files that belong to installed packages, though their paths do not say so.
    InstalledFiles {
        paths: Vec<String>,
    },
    /// The first frame of a checkpoint. Its sections follow the committed frames.
    Checkpoint {
        version: u32,
        whole_from_ns: u64,
        section_bytes: Vec<u64>,
        sections_crc: u32,
    },
    /// In a copy of a log that was being written: later records may have causes that it lacks.
    Horizon {
        stamp: u64,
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
    /// The kind of trace that this was made from, if it is no recording of ours.
    pub imported_from: Option<String>,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SamplerInfo {
    pub host: String,
    pub boot_id: String,
    pub interval_ms: u64,
}

/// What could be seen from outside at one moment. `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub monotonic_ns: u64,
    pub processes: Vec<ProcessSample>,
    pub gpus: Vec<GpuSample>,
    pub rails: Option<PowerRails>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessSample {
    pub pid: u32,
    pub rss_bytes: Option<u64>,
    pub anonymous_bytes: Option<u64>,
    pub file_bytes: Option<u64>,
    pub shared_bytes: Option<u64>,
    pub cgroup_limit_bytes: Option<u64>,
    /// The address space of glibc's malloc arenas, in use or not. Only some samples have it, or `pages`.
    #[serde(skip)]
    pub malloc_arena_bytes: Option<u64>,
    #[serde(skip)]
    pub pages: Option<PageSample>,
}

/// What only a walk of a process's page tables tells. In a share, a page that N processes have
/// counts for 1/N.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PageSample {
    /// Its share of all its pages.
    pub pss_bytes: u64,
    pub file_share_bytes: Option<u64>,
    pub shared_memory_share_bytes: Option<u64>,
    /// Written pages that no other process has.
    pub private_dirty_bytes: Option<u64>,
    /// Its share of its threads' stacks.
    pub stack_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSample {
    pub uuid: String,
    /// It is a part of the last whole GPU before it in the list.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_mig_instance: bool,
    pub used_bytes: Option<u64>,
    pub free_bytes: Option<u64>,
    pub power_mw: Option<u64>,
    /// The pid and bytes of each recorded process that NVML lists here.
    pub processes: Vec<(u32, u64)>,
}

/// A Jetson board's draw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PowerRails {
    pub gpu_mw: Option<u64>,
    pub cpu_mw: Option<u64>,
    /// Some boards feed both from one rail.
    pub cpu_and_gpu_mw: Option<u64>,
    pub total_mw: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PackMember {
    pub name: String,
    pub length_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModuleSymbols {
    pub path: String,
    /// In hexadecimal.
    pub build_id: String,
    /// Why there are no names, if there are none.
    pub problem: Option<String>,
    /// By return address less the module's bias; inlined functions first.
    pub addresses: Vec<(u64, Vec<Symbol>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Symbol {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The PyTorch operator that this function is the entry of.
    pub operator: Option<String>,
    /// It is CPython's own, in a binary that has other code too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_cpython: bool,
}
