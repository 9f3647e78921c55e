//! The thread's Python frames, as they were last read.
//!
//! Following their links is slow, because each load depends on the one before. But once the walk
//! meets a frame that it saw last time, the outer frames can be checked at their known addresses,
//! and the processor does many of those loads at once.

use crate::raw::cpython::{self, Frames, RawFrame};
use crate::stacks::MAX_FRAMES;

const HINT_COUNT: usize = 256;

pub struct LastWalk {
    /// Outermost first. Each is the `previous` of the next.
    frames: Vec<RawFrame>,
    /// By a hash of a frame's address: where in `frames` it may be.
    hints: [u16; HINT_COUNT],
    /// Innermost first.
    changed: Vec<RawFrame>,
    /// How many code objects had been freed at the last walk. If that changes, a frame that looks
    /// the same may be running new code at a reused address.
    death_count: u64,
}

impl Default for LastWalk {
    fn default() -> Self {
        Self { frames: Vec::new(), hints: [0; HINT_COUNT], changed: Vec::new(), death_count: 0 }
    }
}

#[inline(always)]
fn hint_of(address: usize) -> usize {
    (address >> 6) % HINT_COUNT
}

impl LastWalk {
    pub fn frames(&self) -> &[RawFrame] {
        &self.frames
    }

    pub fn make_room(&mut self) -> bool {
        [&mut self.frames, &mut self.changed]
            .iter_mut()
            .all(|list| list.try_reserve_exact(MAX_FRAMES).is_ok())
    }

    pub fn is_cut(&self) -> bool {
        self.frames.first().is_some_and(|outermost| !outermost.is_outermost())
    }

    /// Reads the frames anew, and tells how many of the outer ones are as they were.
    #[inline(always)]
    pub fn advance(&mut self, live: Frames) -> usize {
        let deaths = cpython::death_count();
        if std::mem::replace(&mut self.death_count, deaths) != deaths || self.is_cut() {
            self.frames.clear();
        }
        let kept = loop {
            match self.read_changed(live) {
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
    fn read_changed(&mut self, mut live: Frames) -> usize {
        self.changed.clear();
        while let Some(address) = live.address()
            && self.changed.len() < MAX_FRAMES
        {
            let known = self.frames.get(..=self.hints[hint_of(address)].into()).unwrap_or_default();
            if known.last().is_some_and(|frame| frame.address == address) {
                let unlike_count = live.skip_like(known);
                if unlike_count == 0 {
                    return known.len();
                }
                let same = known[unlike_count..].iter().rev();
                self.changed.extend(same.take(MAX_FRAMES - self.changed.len()));
            }
            if self.changed.len() < MAX_FRAMES {
                self.changed.extend(live.next());
            }
        }
        0
    }
}
