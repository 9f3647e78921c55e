//! How far the log may grow. Under each limit, the room of one slot is kept for `reserve`.

use super::live_header::read_field;
use crate::raw::file::Fd;
use crate::raw::{journal, memory, process};
use memhook_format::header::{Field, LossCause};
use memhook_format::settings::disk_floor_bytes;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Device events are rare, so a small share of the room lasts them long.
const MAX_DEVICE_SHARE_BYTES: u64 = 256 << 20;
const MAX_UNCHECKED_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
pub enum Room {
    Plenty,
    /// Little room is left. The host's layers stop, so that the devices' can go on.
    Tight(LossCause),
    Exhausted(LossCause),
}

pub struct Limits {
    cap_bytes: u64,
    /// As last read. The cap counts only what a follower has not given up.
    given_up_bytes: AtomicU64,
    /// Once the cap has refused a frame, no room that is made later may let a further one in.
    is_capped: AtomicBool,
    /// The disk's free space need not be checked again until the log is this long. On a network
    /// file system that check is slow.
    disk_checked_until: AtomicU64,
}

impl Limits {
    pub fn new(cap_bytes: u64) -> Self {
        let (given_up_bytes, is_capped, disk_checked_until) = Default::default();
        Self { cap_bytes, given_up_bytes, is_capped, disk_checked_until }
    }

    /// The room left once the log has grown by `added_bytes`, to `end`.
    pub fn room(&self, file: Fd, added_bytes: u64, end: u64) -> Room {
        let file_limit = process::soft_limit(libc::RLIMIT_FSIZE);
        let rooms = [
            self.cap_room(file, end),
            room_under(file_limit, end, LossCause::FileSizeLimit),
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
        let limits = [
            (self.cap_bytes, self.given_up_bytes.load(Relaxed)),
            (process::soft_limit(libc::RLIMIT_FSIZE), 0),
        ];
        let (limit, extra) = limits.into_iter().min_by_key(|it| it.0.saturating_add(it.1))?;
        (without_reserve(limit) < limit).then(|| without_reserve(limit).saturating_add(extra))
    }

    fn kept_bytes(&self, end: u64) -> u64 {
        end.saturating_sub(self.given_up_bytes.load(Relaxed))
    }

    fn read_given_up(&self, file: Fd) {
        if !self.is_capped.load(Relaxed) {
            self.given_up_bytes.fetch_max(read_field(file, Field::GivenUpBytes), Relaxed);
        }
    }

    fn cap_room(&self, file: Fd, end: u64) -> Room {
        let room = || room_under(self.cap_bytes, self.kept_bytes(end), LossCause::SizeCap);
        if !matches!(room(), Room::Plenty) {
            self.read_given_up(file);
            self.is_capped.fetch_or(matches!(room(), Room::Exhausted(_)), Relaxed);
        }
        room()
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
        if left_bytes.is_some_and(|left| left < end / 3) {
            self.read_given_up(file);
        }
        let room = judge(left_bytes, self.kept_bytes(end) / 3, LossCause::DiskFull);
        if let (Room::Plenty, Some(left_bytes)) = (room, left_bytes) {
            // Other processes fill the same disk.
            self.disk_checked_until
                .store(end + (left_bytes / 64).min(MAX_UNCHECKED_BYTES), Relaxed);
        }
        room
    }
}

fn room_under(limit_bytes: u64, used_bytes: u64, cause: LossCause) -> Room {
    judge(without_reserve(limit_bytes).checked_sub(used_bytes), limit_bytes / 4, cause)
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
