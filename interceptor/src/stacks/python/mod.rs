//! Python stacks. The log gets each change of the thread's frames.

mod last_walk;
mod lines;
mod locations;

use super::MAX_FRAMES;
use super::path::Path;
use crate::raw::cpython::{self, Frames, GilRelease, Interpreter};
use crate::raw::elf::Module;
use crate::recorder::Recorder;
use crate::recorder::lane::Lane;
use last_walk::LastWalk;
use lines::Lines;
use memhook_format::record::{CUT_FRAME, Record};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub fn look_for_interpreter(recorder: &Recorder, module: &Module) {
    static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
    if cpython::look_for_interpreter(module).is_err() && !HAS_COMPLAINED.swap(true, Relaxed) {
        recorder.notice(
            "stacks have no Python frames: memhook reads the standard builds of CPython 3.9 to 3.14, and this is another".into(),
        );
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Frame {
    /// Its number in the log.
    code: u32,
    line: u32,
    is_entry: bool,
}

/// The state after following the raw frames down to some depth, so that the next call can resume
/// there.
#[derive(Clone, Copy, Default)]
struct Reached {
    /// The length of the logged path at that point.
    depth: u32,
    /// The next frame that is shown is the outermost of one native call of the interpreter.
    is_entry_next: bool,
}

#[derive(Default)]
pub struct Walker {
    last_walk: LastWalk,
    /// One for each frame of `last_walk`.
    reached: Vec<Reached>,
    path: Path<Frame>,
    lines: Lines,
    has_room: bool,
    /// The serial of the release of the GIL in which the frames were last followed, or 0.
    followed_in_release: u64,
}

impl Walker {
    /// Whether the log's Python path has no frames.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.path.depth() == 0
    }

    /// Brings the log's Python path up to date.
    #[inline(always)]
    pub fn follow(&mut self, lane: &mut Lane, release: Option<GilRelease>) {
        let serial = release.map_or(0, |release| release.serial);
        if std::mem::replace(&mut self.followed_in_release, serial) == serial && serial != 0 {
            return;
        }
        match cpython::current() {
            Some(interpreter) => self.follow_in(lane, interpreter),
            None if self.is_empty() => {}
            None => self.leave(lane),
        }
    }

    #[inline(never)]
    fn follow_in(&mut self, lane: &mut Lane, interpreter: &Interpreter) {
        if self.has_room || self.make_room() {
            interpreter.with_frames(|frames| self.follow_frames(lane, interpreter, frames));
        }
    }

    #[inline(always)]
    fn follow_frames(&mut self, lane: &mut Lane, interpreter: &Interpreter, frames: Frames) {
        let mut kept = self.last_walk.advance(frames);
        if kept == self.reached.len() && kept == self.last_walk.frames().len() {
            return;
        }
        if self.lines.is_full() {
            self.lines.forget(lane);
            self.path.forget();
            kept = 0;
        }
        self.reached.truncate(kept);
        let mut reached = self.reached.last().copied().unwrap_or_default();
        self.path.truncate(reached.depth as usize);
        if self.last_walk.is_cut() {
            self.path.push(Frame { code: CUT_FRAME as u32, ..Frame::default() });
        }
        for raw in &self.last_walk.frames()[kept..] {
            reached.is_entry_next |= interpreter.is_entry(raw);
            if let Some((code, line)) = self.lines.of(lane, frames, raw) {
                let is_entry = std::mem::take(&mut reached.is_entry_next);
                self.path.push(Frame { code, line, is_entry });
            }
            self.reached.push(Reached { depth: self.path.depth() as u32, ..reached });
        }
        self.log(lane);
    }

    /// Reserves room for the deepest possible stack, so that nothing needs to grow once the program
    /// is out of memory.
    #[cold]
    fn make_room(&mut self) -> bool {
        self.has_room = self.last_walk.make_room()
            && self.reached.try_reserve_exact(MAX_FRAMES).is_ok()
            && self.path.make_room(MAX_FRAMES + 1);
        self.has_room
    }

    /// The interpreter has been unloaded.
    #[cold]
    fn leave(&mut self, lane: &mut Lane) {
        self.path.forget();
        self.log(lane);
        self.lines.forget(lane);
        (self.last_walk, self.reached, self.has_room) = Default::default();
    }

    #[inline(always)]
    fn log(&mut self, lane: &mut Lane) {
        if self.path.is_as_logged() {
            return;
        }
        if self.path.depth() == 0 {
            lane.define(&Record::LeavePython {});
        }
        self.path.log(|dropped, Frame { code, line, is_entry }, _| {
            let (code, line, is_entry) = (code.into(), line.into(), is_entry.into());
            lane.define(&Record::PythonFrame { dropped, code, line, is_entry });
        });
    }
}
