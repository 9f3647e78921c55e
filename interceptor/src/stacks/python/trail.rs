//! The thread's Python frames, as last read.
//!
//! Following their links is a chain of dependent loads. Once that meets a frame of the last time,
//! the outer ones are checked at their known addresses, which the processor does many at a time.

use super::interpreter::{self, Interpreter, RawFrame};
use crate::stacks::MAX_FRAMES;

const HINT_COUNT: usize = 256;

pub struct Trail {
    /// Outermost first. Each is the `previous` of the next.
    frames: Vec<RawFrame>,
    /// By a hash of a frame's address: where in `frames` it may be.
    hints: [u16; HINT_COUNT],
    /// Innermost first.
    changed: Vec<RawFrame>,
    /// Frames that look the same are so only while no code object has given its address to another.
    death_count: u64,
}

impl Default for Trail {
    fn default() -> Self {
        Self { frames: Vec::new(), hints: [0; HINT_COUNT], changed: Vec::new(), death_count: 0 }
    }
}

#[inline(always)]
fn hint_of(address: usize) -> usize {
    (address >> 6) % HINT_COUNT
}

impl Trail {
    pub fn frames(&self) -> &[RawFrame] {
        &self.frames
    }

    pub fn make_room(&mut self) -> bool {
        [&mut self.frames, &mut self.changed]
            .iter_mut()
            .all(|list| list.try_reserve_exact(MAX_FRAMES).is_ok())
    }

    pub fn is_cut(&self) -> bool {
        self.frames.first().is_some_and(|outermost| outermost.previous != 0)
    }

    /// Reads the frames anew, and tells how many of the outer ones are as they were.
    #[inline(always)]
    pub fn advance(&mut self, interpreter: &Interpreter) -> usize {
        let deaths = interpreter::death_count();
        if std::mem::replace(&mut self.death_count, deaths) != deaths || self.is_cut() {
            self.frames.clear();
        }
        let newest = interpreter.newest_frame();
        let kept = loop {
            match self.read_changed(interpreter, newest) {
                kept if kept + self.changed.len() <= MAX_FRAMES => break kept,
                _ => self.frames.clear(),
            }
        };
        self.frames.truncate(kept);
        for &frame in self.changed.iter().rev() {
            self.hints[hint_of(frame.address)] = self.frames.len() as u16;
            self.frames.push(frame);
        }
        kept
    }

    #[inline(always)]
    fn read_changed(&mut self, interpreter: &Interpreter, mut address: usize) -> usize {
        // SAFETY: only called for the thread's newest frame, and for one that a live frame links to.
        let read = |address| unsafe { interpreter.read_frame(address) };
        self.changed.clear();
        while address != 0 && self.changed.len() < MAX_FRAMES {
            let known = self.frames.get(..=self.hints[hint_of(address)].into()).unwrap_or_default();
            if known.last().is_some_and(|frame| frame.address == address) {
                let Some(changed) =
                    known.iter().rposition(|frame| read(frame.address).differs(frame))
                else {
                    return known.len();
                };
                let same = known[changed + 1..].iter().rev();
                self.changed.extend(same.take(MAX_FRAMES - 1 - self.changed.len()));
                address = self.changed.last().map_or(address, |frame| frame.previous);
            }
            let frame = read(address);
            self.changed.push(frame);
            address = frame.previous;
        }
        0
    }
}
