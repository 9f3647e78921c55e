//! The tensors of a call that ran out of memory, if they are still there at a later failure.
//!
//! ```text
//! <module>:15  attempt:10  -> fails         the exception unwinds to <module>, whose line changes
//! <module>:18  attempt:10  -> fails again   so the attempt is all that was made under <module>:15
//! ```
//!
//! Each frame of a lane's Python path knows the last tensor that was made before it reached its line.

use crate::log::LocalAccount;
use crate::replay::failures::Call;
use crate::replay::origins::Origins;
use crate::replay::python_path::PythonPath;
use crate::replay::tensors::Tensors;
use memhook_format::record::Role;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

const MAX_ATTEMPTS: usize = 64;
/// PyTorch rounds a request by up to this.
const ROUNDING_BYTES: u64 = 2 << 20;

pub type FileLine = (String, u32);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EarlierAttempt {
    pub held_bytes: u64,
    pub attempt_count: usize,
    /// The lines of own code that began the latest such attempt, and the one that has failed now.
    pub called_at: Option<FileLine>,
    pub retried_at: Option<FileLine>,
}

#[derive(Serialize, Deserialize)]
struct Unwinding {
    lane: usize,
    account: LocalAccount,
    last_serial: u64,
    asked_bytes: u64,
    tensor_count: usize,
    /// By depth: the last tensor before that frame reached its line, and the own line at or above it.
    frames: Vec<(u64, Option<FileLine>)>,
}

#[derive(Serialize, Deserialize)]
struct Attempt {
    account: LocalAccount,
    serials: RangeInclusive<u64>,
    /// Only tensors of about this size are the attempt's.
    block_bytes: Option<u64>,
    /// Of the frame that caught the error.
    depth: usize,
    called_at: Option<FileLine>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Attempts {
    unwinding: Vec<Unwinding>,
    failed: Vec<Attempt>,
}

impl Attempts {
    /// The lane asks for a tensor, so any error of its has been caught.
    #[inline(always)]
    pub fn go_on(&mut self, lane: usize, path: &PythonPath, bytes: u64, tensors: &Tensors) {
        let Some(position) = self.unwinding.iter().position(|it| it.lane == lane) else { return };
        let Unwinding { account, last_serial, asked_bytes, tensor_count, mut frames, .. } =
            self.unwinding.remove(position);
        // A function that is called again from the same line leaves no trace in the frames. It shows
        // by asking for another size, though nothing was freed to make room.
        let is_called_again = path.kept_depth() >= frames.len()
            && bytes.abs_diff(asked_bytes) > ROUNDING_BYTES
            && tensors.all().len() >= tensor_count;
        let depth =
            if is_called_again { frames.len().saturating_sub(1) } else { path.kept_depth() };
        // Code outside any function keeps its tensors in variables of its own, on purpose.
        if depth < frames.len() && frames.len() > 1 {
            let (before_serial, called_at) = frames.swap_remove(depth);
            let serials = before_serial.saturating_add(1)..=last_serial;
            let block_bytes = is_called_again.then_some(asked_bytes);
            self.failed.push(Attempt { account, serials, block_bytes, depth, called_at });
            self.failed.drain(..self.failed.len().saturating_sub(MAX_ATTEMPTS));
        }
    }

    /// Takes in a framework's failure, and tells what earlier attempts hold at it.
    pub fn fail(
        &mut self,
        (lane, path): (usize, &mut PythonPath),
        Call { account, bytes, .. }: Call,
        tensors: &Tensors,
        origins: &Origins,
    ) -> Option<EarlierAttempt> {
        self.go_on(lane, path, bytes, tensors);
        let frames = path.watch_unwinding(origins);
        let mut held = vec![0u64; self.failed.len()];
        // What a failed step has added to the model is meant to stay.
        for tensor in
            tensors.all().filter(|it| it.charge.account == account && it.role < Role::Optimizer)
        {
            let is_its = |it: &Attempt| {
                it.account == account
                    && it.serials.contains(&tensor.serial)
                    && it
                        .block_bytes
                        .is_none_or(|it| it.abs_diff(tensor.charge.bytes) <= ROUNDING_BYTES)
            };
            if let Some(position) = self.failed.iter().rposition(is_its) {
                held[position] += tensor.charge.bytes;
            }
        }
        let earlier = held.iter().rposition(|&bytes| bytes > 0).map(|latest| {
            let Attempt { depth, called_at, .. } = &self.failed[latest];
            EarlierAttempt {
                held_bytes: held.iter().sum(),
                attempt_count: held.iter().filter(|&&bytes| bytes > 0).count(),
                called_at: called_at.clone(),
                retried_at: frames.get(*depth).or(frames.last()).and_then(|it| it.1.clone()),
            }
        });
        self.unwinding.push(Unwinding {
            lane,
            account,
            last_serial: tensors.last_serial,
            asked_bytes: bytes,
            tensor_count: tensors.all().len(),
            frames,
        });
        self.unwinding.drain(..self.unwinding.len().saturating_sub(MAX_ATTEMPTS));
        earlier
    }
}
