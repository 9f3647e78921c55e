//! Gets records from hooks into the log, so that each is safe once its hook returns.
//!
//! ```text
//! thread ─▶ Lane ─▶ journal slot ──full──▶ ChunkWriter ─▶ Channel ─▶ frame at the file's end
//!                   (a shared mapping      (compresses)
//!                    of the log file)
//! ```
//!
//! A *lane* is one thread's sequence of records. It gathers them into a *chunk*, which lies in a
//! *journal slot*: a part of the log file that is mapped into memory. The kernel writes that
//! mapping out even if the process is killed. A full chunk is appended to the file as a *frame*,
//! and only then is its slot used again.

mod channel;
mod chunk_writer;
pub mod current;
mod descriptor;
pub mod lane;
mod lane_pool;
mod limits;
mod live_header;
mod log_file;
mod process_info;
mod reserve;
mod stamps;

pub use lane_pool::{Entered, LaneState, enter};
pub use log_file::Scope;

use crate::config::Config;
use crate::raw::per_thread::Pool;
use crate::raw::private_stack::PrivateStack;
use crate::raw::{clock, process, signals};
use chunk_writer::ChunkWriter;
use log_file::LogFile;
use memhook_format::header::{Ending, LossCause};
use memhook_format::note::Note;
use reserve::Reserve;
use stamps::Stamps;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// The recording of one process image.
pub struct Recorder {
    pub config: &'static Config,
    pid: u32,
    log: LogFile,
    stamps: Stamps,
    chunk_writer: ChunkWriter,
    lanes: Pool<LaneState>,
    lane_count: AtomicU32,
    reserve: Reserve,
}

impl Recorder {
    /// The error is a line for the user.
    fn start(config: &'static Config, parent: Option<&Recorder>) -> Result<Self, String> {
        let start_ns = clock::monotonic_ns();
        let forked_from = parent.map(|parent| (parent.pid, parent.log.start_ns));
        let info = process_info::describe(config, start_ns, forked_from);
        Ok(Self {
            config,
            pid: info.pid,
            log: LogFile::create(config, info)?,
            stamps: Stamps::new(start_ns),
            chunk_writer: ChunkWriter::new(),
            lanes: Pool::new(),
            lane_count: AtomicU32::new(0),
            reserve: Reserve::default(),
        })
    }

    /// False in a `vfork` child, which shares our memory, but whose exit or exec is not ours.
    pub fn is_this_process(&self) -> bool {
        self.pid == process::pid()
    }

    /// Tells a forked child's recording from its parent's.
    pub fn id(&self) -> u64 {
        self.log.start_ns
    }

    fn new_lane_number(&self) -> u32 {
        self.lane_count.fetch_add(1, Relaxed)
    }

    pub fn accepts(&self, scope: Scope) -> bool {
        self.log.accepts(scope)
    }

    /// The number under which the log was last open.
    pub fn descriptor_number(&self) -> i32 {
        self.log.descriptor_number()
    }

    pub fn write_note(&self, note: &Note) {
        let written = PrivateStack::run_once(|| self.log.append_note(note));
        _ = written.unwrap_or(Err(LossCause::NoMemory)).map_err(|cause| self.log.give_up(cause));
    }

    pub fn notice(&self, text: String) {
        self.write_note(&Note::Notice { text });
    }

    /// Notes how the image is about to end; `Unknown` takes that back. Events may still follow.
    pub fn set_ending(&self, ending: Ending) {
        if self.is_this_process() {
            let _blocked = signals::Blocked::new();
            self.log.set_ending(ending);
        }
    }
}

/// Something for the reader to tell the user, however often it happens.
pub struct Notice {
    text: &'static str,
    /// The `Recorder::id` of the last log that got it.
    given_to: AtomicU64,
}

impl Notice {
    pub const fn new(text: &'static str) -> Self {
        Self { text, given_to: AtomicU64::new(0) }
    }

    pub fn give(&self) {
        if let Some(recorder) = current::get().filter(|it| self.claim(it)) {
            recorder.notice(self.text.into());
        }
    }

    /// As `give`, but on the stack of this thread's lane. Failing to map another would end the log.
    pub fn give_without_memory(&self) {
        if let Some(lane) = enter(Scope::Other).filter(|lane| self.claim(lane.recorder)) {
            let (log, note) = (&lane.recorder.log, Note::Notice { text: self.text.into() });
            _ = lane
                .private_stack
                .run(|| log.append_note(&note))
                .map_err(|cause| log.give_up(cause));
        }
    }

    /// True only the first time for each log.
    fn claim(&self, recorder: &Recorder) -> bool {
        self.given_to.load(Relaxed) != recorder.id()
            && self.given_to.swap(recorder.id(), Relaxed) != recorder.id()
    }
}

/// A number that no other thread of this process has had.
pub fn new_thread_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Writes an event that happens now, and has no stack.
pub fn write(event: &lane::Event) {
    if let Some(mut lane) = enter(Scope::Other) {
        lane.write(lane::Timing::Exact, event);
    }
}

/// Writes a failure, even if all other recording has stopped. `write` may be called again, and is
/// told whether there is room for a stack.
pub fn write_failure(write: impl Fn(&mut LaneState, bool)) {
    let is_written = enter(Scope::Other).is_some_and(|mut lane| {
        write(&mut lane, true);
        !lane.is_stuck()
    });
    if !is_written && let Some(recorder) = current::get() {
        recorder.reserve.write_failure(recorder, write);
    }
}

/// Writes what follows a failure, wherever that went.
pub fn write_follow_up(event: &lane::Event) {
    let write = |lane: &mut LaneState| lane.write(lane::Timing::Rough, event);
    match (enter(Scope::Other), current::get()) {
        (Some(mut lane), _) => write(&mut lane),
        (None, Some(recorder)) => _ = recorder.reserve.write_follow_up(recorder, write),
        (None, None) => {}
    }
}
