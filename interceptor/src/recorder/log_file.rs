//! The log as a sequence of frames, and what is done when it cannot grow.
//!
//! Whatever writes must run with signals blocked, as on a `PrivateStack`.

use super::descriptor::{Checked, Descriptor};
use super::limits::{Limits, Room};
use super::live_header::{self, LiveHeader};
use crate::config::{self, Config};
use crate::raw::file::{self, Fd};
use crate::raw::journal::{self, Slot, SlotPages};
use crate::raw::memory::{self, Mapping};
use crate::raw::registry::Registry;
use crate::raw::{Errno, clock, signals};
use crate::stderr::describe;
use memhook_format::frame::{FRAME_HEADER_BYTES, FrameHeader, FrameKind};
use memhook_format::header::{self, Ending, FILE_EXTENSION, Field, HEADER_BYTES, LossCause};
use memhook_format::note::{Note, ProcessInfo};
use memhook_format::{settings, text};
use std::ffi::CString;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

const BUFFERED_SAVE_INTERVAL_NS: u64 = 1_000_000_000;
/// The first slot ends here, unless a long command line leaves it less than `MIN_SLOT_BYTES`.
const SHORT_LOG_BYTES: u64 = 8 << 10;
const MIN_SLOT_BYTES: u64 = 2 << 10;

/// Which events to give up first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The `heap`, `mmap` and `file` layers.
    Host = 1,
    Other = 2,
}

pub struct LogFile {
    pub start_ns: u64,
    config: &'static Config,
    descriptor: Descriptor,
    header: LiveHeader,
    limits: Limits,
    reserved_bytes: AtomicU64,
    /// The highest `Scope` that is refused, or 0.
    refused: AtomicU8,
    has_complained: AtomicBool,
    /// This is a forked child's copy, and must not touch the file.
    is_inherited: AtomicBool,
    slots: Registry<&'static SlotPages>,
    next_save_ns: AtomicU64,
    saves_each_event: AtomicBool,
}

impl LogFile {
    /// The error is a line for the user.
    pub fn create(config: &'static Config, info: ProcessInfo) -> Result<Self, String> {
        let refusal = |reason: &str| {
            let (folder, pid, variable) =
                (text::from_bytes(&config.folder), info.pid, settings::OUT);
            format!(
                "cannot write a log in {folder}: {reason}. Process {pid} runs unrecorded; set {variable} to another folder"
            )
        };
        let descriptor = create_file(config, &info).map_err(|error| refusal(&describe(error)))?;
        let opened = descriptor.if_open().ok_or(Errno(libc::EBADF));
        let header = opened.and_then(|open| LiveHeader::create(open.file, !config.is_buffered));
        let header = header.map_err(|error| {
            discard(&descriptor);
            refusal(&describe(error))
        })?;
        let log = Self {
            start_ns: info.start_monotonic_ns,
            config,
            descriptor,
            header,
            limits: Limits::new(config.max_log_bytes),
            reserved_bytes: AtomicU64::new(HEADER_BYTES as u64),
            refused: AtomicU8::new(0),
            has_complained: AtomicBool::new(false),
            is_inherited: AtomicBool::new(false),
            slots: Registry::new(),
            next_save_ns: AtomicU64::new(0),
            saves_each_event: AtomicBool::new(false),
        };
        log.set(Field::Buffered, u64::from(!log.header.is_mapped));
        if let Err(cause) = log.append_note(&Note::Process(Box::new(info.clone()))) {
            log.discard();
            return Err(refusal(cause.name()));
        }
        Ok(log)
    }

    pub fn discard(&self) {
        discard(&self.descriptor);
    }

    #[inline(always)]
    pub fn accepts(&self, scope: Scope) -> bool {
        self.refused.load(Relaxed) < scope as u8
    }

    pub fn append_note(&self, note: &Note) -> Result<(), LossCause> {
        let json = serde_json::to_vec(note).map_err(|_| LossCause::NoMemory)?;
        self.append(&FrameHeader::new(FrameKind::Note, &json), &json)
    }

    pub fn append(&self, frame: &FrameHeader, payload: &[u8]) -> Result<(), LossCause> {
        self.place(frame, payload).map(drop)
    }

    /// Gives the file and the frame's offset.
    fn place(&self, frame: &FrameHeader, payload: &[u8]) -> Result<(Checked, u64), LossCause> {
        if self.is_inherited.load(Relaxed) {
            return Err(LossCause::Unreachable);
        }
        let open = self.descriptor.checked()?;
        // The bytes are claimed even beyond a limit: once one frame is refused, all later ones must be.
        let offset = self.reserved_bytes.fetch_add(frame.span_bytes(), Relaxed);
        let frame_end = offset + (FRAME_HEADER_BYTES + payload.len()) as u64;
        match self.limits.room(open.file, frame.span_bytes(), frame_end) {
            Room::Exhausted(cause) => return Err(cause),
            Room::Tight(cause) if self.config.records_host => self.refuse(Scope::Host, cause),
            _ => {}
        }
        write_frame(open.file, frame, payload, offset)?;
        self.update(Field::CommittedBytes, |end| (frame_end > end).then_some(frame_end));
        self.update(Field::CommittedFrames, |count| Some(count + 1));
        Ok((open, offset))
    }

    /// The slot for a new lane. It is small, because a build starts thousands of processes that log
    /// next to nothing.
    pub fn first_slot(&self) -> Result<Slot, LossCause> {
        let left_bytes = SHORT_LOG_BYTES.saturating_sub(self.reserved_bytes.load(Relaxed));
        let bytes = if left_bytes >= MIN_SLOT_BYTES { left_bytes } else { 2 * MIN_SLOT_BYTES };
        if self.header.is_mapped { self.slot_of(bytes as usize) } else { self.new_slot() }
    }

    pub fn new_slot(&self) -> Result<Slot, LossCause> {
        self.slot_of(journal::slot_bytes())
    }

    fn slot_of(&self, slot_bytes: usize) -> Result<Slot, LossCause> {
        let mut pages = Mapping::anonymous(slot_bytes).map_err(|_| LossCause::NoMemory)?;
        let mut offset_in_page = 0;
        if self.header.is_mapped {
            // Writing zeros makes the file system allocate the blocks now. Otherwise a later store
            // into the mapping would raise SIGBUS if the disk were full.
            let zeros = &pages.bytes_mut()[FRAME_HEADER_BYTES..];
            let placed = self.place(&FrameHeader::journal(zeros.len()), zeros);
            pages.unmap();
            let (open, offset) = placed?;
            offset_in_page = offset as usize % memory::page_bytes();
            pages = Mapping::of_file(
                open.file,
                offset - offset_in_page as u64,
                offset_in_page + slot_bytes,
            )
            .map_err(|_| LossCause::NoMemory)?;
        }
        let slot = Slot::new(pages, offset_in_page);
        self.slots.add(slot.shared);
        Ok(slot)
    }

    /// Adds an empty journal frame in the room that the limits have kept, and gives its offset.
    pub fn add_reserve_frame(&self) -> Option<u64> {
        let mut zeros = Mapping::anonymous(journal::slot_bytes() - FRAME_HEADER_BYTES).ok()?;
        let next = self.reserved_bytes.fetch_add(journal::slot_bytes() as u64, Relaxed);
        // The program may have lowered its limit to below what is written.
        let offset = (self.limits.reserve_offset().map(|kept| kept.min(next)))
            .filter(|&offset| offset >= self.header.get(Field::CommittedBytes));
        let added = offset.filter(|&offset| self.write_reserve_frame(offset, zeros.bytes_mut()));
        zeros.unmap();
        added
    }

    /// Replaces the start of that frame's payload.
    pub fn write_reserve_frame(&self, offset: u64, payload: &[u8]) -> bool {
        let frame = FrameHeader::journal(journal::slot_bytes() - FRAME_HEADER_BYTES);
        let write = |open: Checked| write_frame(open.file, &frame, payload, offset);
        !self.is_inherited.load(Relaxed) && self.descriptor.checked().and_then(write).is_ok()
    }

    pub fn count_overwritten_failures(&self, count: u64) {
        self.update(Field::OverwrittenFailures, |sum| Some(sum + count));
    }

    pub fn descriptor_number(&self) -> i32 {
        self.descriptor.number()
    }

    /// In a forked child, lets a write that was under way finish harmlessly.
    pub fn defuse_slots(&self) {
        self.slots.iter().for_each(|slot| slot.defuse());
    }

    /// Stops all recording, and says so in the header and on stderr.
    pub fn give_up(&self, cause: LossCause) {
        self.refuse(Scope::Other, cause);
    }

    fn refuse(&self, scope: Scope, cause: LossCause) {
        if !self.accepts(scope) || self.is_inherited.load(Relaxed) {
            return;
        }
        let _blocked = signals::Blocked::new();
        let (field, what) = match scope {
            Scope::Host => (Field::HostLostAt, "recording of host memory"),
            Scope::Other => (Field::AllLostAt, "recording"),
        };
        // The mark comes first, so that no kill leaves a loss unmarked.
        self.update(Field::LossCause, |first| (first == 0).then_some(cause as u64));
        self.update(field, |first| (first == 0).then(|| self.now_field()));
        self.refused.fetch_max(scope as u8, SeqCst);
        if !self.has_complained.swap(true, Relaxed) {
            let (cause, path) = (cause.name(), text::from_bytes(self.descriptor.path.to_bytes()));
            self.config
                .stderr
                .say(&format!("{cause}: {what} stops here, and {path} is incomplete"));
        }
    }

    pub fn set_ending(&self, ending: Ending) {
        let is_ending = ending != Ending::Unknown;
        if !self.header.is_mapped {
            self.saves_each_event.store(is_ending, SeqCst);
            self.save_slots();
        }
        if self.descriptor.if_open().is_some() {
            _ = self.descriptor.checked().map_err(|cause| self.give_up(cause));
        }
        self.set(Field::EndedAt, if is_ending { self.now_field() } else { 0 });
        self.set(Field::Ending, ending.code());
    }

    /// True in buffered mode once the process is ending, when no later save will come.
    #[inline(always)]
    pub fn saves_each_event(&self) -> bool {
        self.saves_each_event.load(Relaxed)
    }

    /// Whether the caller should call `save_slots` now.
    pub fn claim_periodic_save(&self, now_ns: u64) -> bool {
        let later = |due_ns| (now_ns >= due_ns).then_some(now_ns + BUFFERED_SAVE_INTERVAL_NS);
        !self.header.is_mapped && self.next_save_ns.fetch_update(Relaxed, Relaxed, later).is_ok()
    }

    /// In buffered mode, writes what the slots hold as journal frames.
    pub fn save_slots(&self) {
        for payload in self.slots.iter().filter_map(|slot| slot.unsaved_copy()) {
            _ = self
                .append(&FrameHeader::journal(payload.len()), &payload)
                .map_err(|cause| self.give_up(cause));
        }
    }

    pub fn is_mapped_here(&self) -> bool {
        self.header.page.exists()
    }

    /// For a forked child's copy: lets go of the file. Tells whether a child that has no log of its
    /// own is the first, and so should say it.
    pub fn leave_to_parent(&self, child_has_log: bool) -> bool {
        if self.is_inherited.swap(true, Relaxed) {
            return false;
        }
        self.descriptor.if_open().is_none_or(|open| {
            let is_first = !child_has_log && live_header::count_unrecorded_child(open.file) == 1;
            open.file.close();
            is_first
        })
    }

    fn now_field(&self) -> u64 {
        header::time_to_field(clock::monotonic_ns().saturating_sub(self.start_ns))
    }

    fn set(&self, field: Field, value: u64) {
        self.update(field, |old| (old != value).then_some(value));
    }

    fn update(&self, field: Field, change: impl Fn(u64) -> Option<u64>) {
        self.header.update(&self.descriptor, field, change);
    }
}

fn write_frame(
    file: Fd,
    frame: &FrameHeader,
    payload: &[u8],
    offset: u64,
) -> Result<(), LossCause> {
    file.write_all_at(&frame.encode(), payload, offset).map_err(|error| {
        signals::withdraw(error);
        match error.0 {
            libc::ENOSPC | libc::EDQUOT => LossCause::DiskFull,
            libc::EFBIG => LossCause::FileSizeLimit,
            _ => LossCause::WriteFailed,
        }
    })
}

/// Takes the first free image number for this host and pid.
fn create_file(config: &Config, info: &ProcessInfo) -> Result<Descriptor, Errno> {
    match config::make_folders(&config.folder) {
        Ok(()) | Err(Errno(libc::EEXIST)) => {}
        Err(error) => return Err(error),
    }
    let host = settings::file_name_part(info.host.as_bytes());
    let mut attempts = (0u32..).map(|image| {
        let name = format!("/{host}-{}-{image}.{FILE_EXTENSION}", info.pid);
        Descriptor::create(
            CString::new([&config.folder, name.as_bytes()].concat()).unwrap_or_default(),
        )
    });
    let is_taken = |attempt: &Result<_, _>| matches!(attempt, Err(Errno(libc::EEXIST)));
    attempts.find(|attempt| !is_taken(attempt)).unwrap_or(Err(Errno(libc::EEXIST)))
}

fn discard(descriptor: &Descriptor) {
    file::remove(&descriptor.path);
    if let Some(open) = descriptor.if_open() {
        open.file.close();
    }
}
