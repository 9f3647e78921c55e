//! The note that opens a log.

use crate::config::Config;
use crate::raw::{clock, file, memory, process};
use memhook_format::note::ProcessInfo;
use memhook_format::text::from_bytes;

pub fn describe(config: &Config, start_ns: u64, forked_from: Option<(u32, u64)>) -> ProcessInfo {
    let start_unix_ns = clock::unix_ns().saturating_sub(clock::monotonic_ns() - start_ns);
    let boot_id = file::read_all(c"/proc/sys/kernel/random/boot_id", 1).unwrap_or_default();
    ProcessInfo {
        host: from_bytes(&process::host_name()),
        boot_id: from_bytes(boot_id.trim_ascii()),
        tree: config.tree.clone(),
        pid: process::pid(),
        parent_pid: process::parent_pid(),
        start_ticks: start_ticks().unwrap_or(0),
        forked_from,
        start_monotonic_ns: start_ns,
        start_unix_ns,
        page_bytes: memory::page_bytes() as u64,
        command: config.command.iter().map(|word| from_bytes(word)).collect(),
        directory: from_bytes(&file::working_folder().unwrap_or_default()),
        environment: config.logged_variables.clone(),
        records_host: config.records_host,
        heap_hidden: config.rival.explanation.clone(),
        imported_from: None,
    }
}

/// Field 22 of `/proc/self/stat`. Field 2 is a name in brackets, which may hold anything.
fn start_ticks() -> Option<u64> {
    let stat = file::read_all(c"/proc/self/stat", 1)?;
    let from_field_3 = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    from_field_3.split_whitespace().nth(19)?.parse().ok()
}
