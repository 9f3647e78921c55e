//! Activations that outlive their pass.
//!
//! Kept graphs do harm even if each evaluation lets go of them at its end, so unlike a leak a pile
//! counts once it is gone. One that a backward pass has used up was meant to be there.

use super::history::{Level, Reading};
use super::judge::MIN_READINGS;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeptActivations {
    pub grown_to: Level,
    pub pass_count: u64,
    /// These two are of the passes between its first reading and its last.
    pub gained: Level,
    /// By all lines.
    pub saved_bytes: u64,
    /// No backward pass ran meanwhile.
    pub is_evaluation: bool,
}

impl KeptActivations {
    /// A graph keeps all that its lines have saved. A result that is kept is only a part of that.
    pub(super) fn between(
        first: &Reading,
        last: &Reading,
        pass_count: u64,
        grown_to: Level,
    ) -> Option<Self> {
        let (gained, during) = (last.live.minus(first.live), last.clock.since(first.clock));
        (gained.bytes / 3 >= last.born.minus(first.born).bytes / 4).then_some(Self {
            grown_to,
            pass_count,
            gained,
            saved_bytes: during.saved_bytes,
            is_evaluation: during.backward_passes == 0,
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pile {
    /// The first and the last reading of those that have risen in a row, and the number of rises.
    rising: Option<(Reading, Reading, u64)>,
    pub has_met_backward: bool,
    largest_gone: Option<KeptActivations>,
}

impl Pile {
    pub fn is_empty(&self) -> bool {
        self.largest_gone.is_none() && self.rising.is_none()
    }

    pub fn restart(&mut self) {
        self.rising = None;
    }

    /// `top` is what the line grew to after the previous reading.
    pub fn read(&mut self, reading: Reading, top: Level) {
        match &mut self.rising {
            Some((_, last, count)) if reading.live.bytes > last.live.bytes => {
                (*last, *count) = (reading, *count + 1)
            }
            Some((_, last, 1..)) if reading.live.bytes == last.live.bytes => {}
            _ => {
                self.largest_gone = self.largest(top);
                self.rising = Some((reading, reading, 0));
            }
        }
        self.has_met_backward = false;
    }

    pub fn largest(&self, top: Level) -> Option<KeptActivations> {
        let rising = self.rising.filter(|it| it.2 + 1 >= MIN_READINGS && !self.has_met_backward);
        let open = rising.and_then(|(first, last, count)| {
            KeptActivations::between(&first, &last, count, top.max(last.live))
        });
        open.into_iter().chain(self.largest_gone).max_by_key(|it| it.grown_to)
    }
}
