//! What the command asks of the machine.

use memhook_format::settings::disk_floor_bytes;
use rustix::time::{ClockId, clock_gettime};

pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub fn thread_cpu_ns() -> u64 {
    let used = clock_gettime(ClockId::ThreadCPUTime);
    used.tv_sec as u64 * 1_000_000_000 + used.tv_nsec as u64
}

/// Lets other programs go first, in this thread and those that it starts.
pub fn lower_priority() {
    _ = rustix::process::nice(10);
}

pub fn user_id() -> u32 {
    rustix::process::getuid().as_raw()
}

pub fn group_id() -> u32 {
    rustix::process::getgid().as_raw()
}

pub fn host_name() -> String {
    memhook_format::text::from_bytes(rustix::system::uname().nodename().to_bytes())
}

pub fn is_disk_nearly_full(folder: &std::path::Path) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|disk| {
        disk.f_bavail * disk.f_frsize < disk_floor_bytes(disk.f_blocks * disk.f_frsize)
    })
}
