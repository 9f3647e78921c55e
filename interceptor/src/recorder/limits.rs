//! How far the log may grow. Under each limit, the room of one slot is kept for `reserve`.

use crate::raw::file::Fd;
use crate::raw::{journal, memory, process};
use memhook_format::header::LossCause;
use memhook_format::settings::disk_floor_bytes;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Device events are rare, so a small share of the room lasts them long.
const MAX_DEVICE_SHARE_BYTES: u64 = 256 << 20;
const MAX_UNCHECKED_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub enum Room {
    Plenty,
    /// What is left is kept for the device layers.
    Tight(LossCause),
    Exhausted(LossCause),
}

pub struct Limits {
    cap_bytes: u64,
    /// The disk need not be asked again until the log is this long. On a network that is slow.
    disk_checked_until: AtomicU64,
}

impl Limits {
    pub fn new(cap_bytes: u64) -> Self {
        Self { cap_bytes, disk_checked_until: AtomicU64::new(0) }
    }

    /// The room left once the log has grown by `added_bytes`, to `end`.
    pub fn room(&self, file: Fd, added_bytes: u64, end: u64) -> Room {
        let under =
            |limit: u64, cause| judge(without_reserve(limit).checked_sub(end), limit / 4, cause);
        let rooms = [
            under(self.cap_bytes, LossCause::SizeCap),
            under(process::soft_limit(libc::RLIMIT_FSIZE), LossCause::FileSizeLimit),
            self.disk_room(file, added_bytes, end),
        ];
        let urgency = |room: &Room| match room {
            Room::Plenty => 0,
            Room::Tight(_) => 1,
            Room::Exhausted(_) => 2,
        };
        rooms.into_iter().max_by_key(urgency).unwrap_or(Room::Plenty)
    }

    /// Where the room that is kept under the size limits starts, unless they are too low for any.
    pub fn reserve_offset(&self) -> Option<u64> {
        let limit = self.cap_bytes.min(process::soft_limit(libc::RLIMIT_FSIZE));
        Some(without_reserve(limit)).filter(|&offset| offset < limit)
    }

    fn disk_room(&self, file: Fd, added_bytes: u64, end: u64) -> Room {
        if end <= self.disk_checked_until.load(Relaxed) {
            return Room::Plenty;
        }
        // Some file systems report no size at all.
        let Some(disk) = file.disk_space().ok().filter(|disk| disk.total_bytes > 0) else {
            return Room::Plenty;
        };
        let floor_bytes = disk_floor_bytes(disk.total_bytes) + 2 * journal::slot_bytes() as u64;
        let left_bytes = disk.available_bytes.checked_sub(floor_bytes + added_bytes);
        let room = judge(left_bytes, end / 3, LossCause::DiskFull);
        if let (Room::Plenty, Some(left_bytes)) = (room, left_bytes) {
            // Other processes fill the same disk.
            self.disk_checked_until
                .store(end + (left_bytes / 64).min(MAX_UNCHECKED_BYTES), Relaxed);
        }
        room
    }
}

fn without_reserve(limit_bytes: u64) -> u64 {
    let (slot_bytes, page_bytes) = (journal::slot_bytes() as u64, memory::page_bytes() as u64);
    match limit_bytes / slot_bytes {
        // Less would leave no room for a lane.
        4.. => (limit_bytes - slot_bytes) / page_bytes * page_bytes,
        _ => limit_bytes,
    }
}

fn judge(left_bytes: Option<u64>, device_share_bytes: u64, cause: LossCause) -> Room {
    match left_bytes {
        None => Room::Exhausted(cause),
        Some(left) if left < device_share_bytes.min(MAX_DEVICE_SHARE_BYTES) => Room::Tight(cause),
        Some(_) => Room::Plenty,
    }
}
