//! Failed allocations, and whether the program got over each.
//!
//! Many failures are part of a healthy run: an allocator asks for less until it fits, a server tries
//! huge pages first, a library halves its workspace. So a thread's failures in a row form an
//! *episode*, which the thread's next allocation settles:
//!
//! ```text
//! 1200 fails, 1080 fails, 972 is given    a stand-in for the last request: all are recovered
//! 4096 fails, 32 is given                 it went on with far less: recovered if it exits normally
//! 4096 fails, nothing more                out of memory
//! ```
//!
//! A framework reports a failure only once it has given up. The attempts that it made in the layer
//! below are part of that one failure, and are not listed.

use super::books::Books;
use super::change::Gauge;
use super::evidence::{EarlierAttempt, Pin};
use crate::log::LocalAccount;
use memhook_format::record::{ALLOCATIONS_TO_RECOVER, Layer, Place, failure_flags};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// This many of the first failures are listed, and as many of the latest. Any in between are only
/// counted.
const KEPT_AT_EACH_END: usize = 5_000;
const MAX_EPISODES: usize = 64;
const MAX_ATTEMPTS: usize = 1024;
/// A smaller block counts as a successful retry if the failed request was at most this many times
/// its size.
const MAX_SHRINKING: u64 = 4;
/// On the host, a block below this size is no sign of recovery, since printing an error allocates
/// such blocks too.
const INCIDENTAL_BYTES: u64 = 256 << 10;
/// Nor is a mapping up to this size, which Python makes for its small objects at any time.
const MAX_ARENA_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Identifies the failure within its process. Numbers rise, but have gaps.
    pub number: u64,
    pub time_ns: u64,
    pub account: LocalAccount,
    pub bytes: u64,
    pub origin: u32,
    /// The program went on: after a retry, with a smaller block, or without the block.
    pub is_recovered: bool,
    /// The thread went on to get a far smaller block of the same account.
    went_on: bool,
    /// Its account was no longer recorded.
    pub is_after_loss: bool,
    /// The account's total at that moment, if it is known.
    pub held_bytes: Option<u64>,
    /// What a framework's allocator held in all, if the failure is its own.
    pub reserved_bytes: Option<u64>,
    /// The `driver` total of the same device, if it is known.
    pub driver_bytes: Option<u64>,
    /// This field and the next two are set only for a framework's failure.
    pub earlier: Option<EarlierAttempt>,
    pub pins: Vec<Pin>,
    pub has_expandable_segments: bool,
}

impl Failure {
    pub(super) fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.pins.iter_mut().map(|pin| &mut pin.origin).chain([&mut self.origin])
    }
}

/// A call that allocates, or fails to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Call {
    /// The serial number of the calling thread.
    pub thread: u64,
    /// The fingerprint of the Python stack that it was made from, or 0.
    pub python_stack: u64,
    pub account: LocalAccount,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Episode {
    last: Call,
    numbers: Vec<u64>,
    /// How many allocations the thread has made on that device since, without recovering by them.
    passed_count: u8,
    /// The thread has since got a far smaller block, which may be enough for the tensor that it wanted.
    got_less: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Failures {
    pub kept: Vec<Failure>,
    /// How many there were beyond those.
    pub unlisted_count: u64,
    next_number: u64,
    episodes: VecDeque<Episode>,
    /// The failures since their thread's last tensor, which may turn out to be a framework's attempts.
    attempts: VecDeque<(u64, Call)>,
}

/// Whether this call could be a program's fallback for a failure in the account `failed`, as plain
/// memory is for pinned memory.
fn is_substitute(failed: LocalAccount, Call { account, bytes, .. }: Call) -> bool {
    match failed.place() {
        Place::Host => account.place() == Place::Host && bytes > MAX_ARENA_BYTES,
        _ => matches!(account.layer(), Some(Layer::Managed | Layer::Pinned)),
    }
}

impl Failures {
    /// The place of the thread's last failure since it had a tensor.
    pub fn place_of_attempts(&self, thread: u64) -> Option<Place> {
        let last = self.attempts.iter().rfind(|(_, call)| call.thread == thread);
        last.map(|(_, call)| call.account.place())
    }

    /// `reported_bytes` is what a framework has last said that its tensors take.
    pub fn add(
        &mut self,
        books: &mut Books,
        call: Call,
        origin: u32,
        flags: u64,
        reported_bytes: Option<u64>,
    ) {
        let (Call { account, bytes, .. }, number) = (call, self.next_number);
        self.next_number += 1;
        if account.is_framework() {
            self.drop_attempts_of(call);
        } else {
            self.extend_episode(call, number);
        }
        if self.kept.len() == 3 * KEPT_AT_EACH_END {
            self.kept.drain(KEPT_AT_EACH_END..2 * KEPT_AT_EACH_END);
            self.unlisted_count += KEPT_AT_EACH_END as u64;
        }
        let is_after_loss = flags & failure_flags::AFTER_LOSS != 0;
        let (held_bytes, reserved_bytes) = match is_after_loss {
            true => (reported_bytes, reported_bytes.and(books.gauge(account, Gauge::Reserved))),
            false => holdings(books, account),
        };
        self.kept.push(Failure {
            number,
            time_ns: books.time_ns,
            account,
            bytes,
            origin,
            is_recovered: flags & failure_flags::OPTIONAL != 0,
            went_on: false,
            is_after_loss,
            held_bytes,
            reserved_bytes,
            driver_bytes: (!is_after_loss).then(|| books.total(account.with_layer(Layer::Driver))),
            earlier: None,
            pins: Vec::new(),
            has_expandable_segments: false,
        });
        books.failure(account, origin, number);
    }

    fn extend_episode(&mut self, call: Call, number: u64) {
        let goes_on = |episode: &Episode| {
            let Call { thread, account, .. } = episode.last;
            thread == call.thread && account.place() == call.account.place() && !episode.got_less
        };
        let earlier =
            self.episodes.iter().position(goes_on).and_then(|at| self.episodes.remove(at));
        let mut numbers = earlier.map(|episode| episode.numbers).unwrap_or_default();
        if numbers.len() == 4 * KEPT_AT_EACH_END {
            numbers.retain(|&number| self.position(number).is_some());
        }
        numbers.push(number);
        self.episodes.push_back(Episode { last: call, numbers, passed_count: 0, got_less: false });
        self.episodes.drain(..self.episodes.len().saturating_sub(MAX_EPISODES));
        self.attempts.push_back((number, call));
        self.attempts.drain(..self.attempts.len().saturating_sub(MAX_ATTEMPTS));
    }

    fn drop_attempts_of(&mut self, given_up: Call) {
        for (number, call) in
            self.attempts.iter().filter(|(_, call)| call.thread == given_up.thread)
        {
            let is_part = call.python_stack == given_up.python_stack
                && call.account.place() == given_up.account.place();
            if let Some(position) = self.position(*number).filter(|_| is_part) {
                self.kept.remove(position);
            }
        }
        self.attempts.retain(|(_, call)| call.thread != given_up.thread);
        self.episodes.retain(|episode| episode.last.thread != given_up.thread);
    }

    fn position(&self, number: u64) -> Option<usize> {
        self.kept.binary_search_by_key(&number, |failure| failure.number).ok()
    }

    /// Whether some failure waits to be settled by the next allocations.
    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        !self.episodes.is_empty()
    }

    #[inline(always)]
    pub fn note_success(&mut self, call: Call) {
        if self.is_watching() || (call.account.is_framework() && !self.attempts.is_empty()) {
            self.settle(call);
        }
    }

    #[cold]
    fn settle(&mut self, given: Call) {
        if given.account.is_framework() {
            self.attempts.retain(|(_, call)| call.thread != given.thread);
        }
        let mut episodes = std::mem::take(&mut self.episodes);
        episodes.retain_mut(|episode| {
            let (got_less, is_own) = (episode.got_less, episode.last.thread == given.thread);
            let is_recovered = is_own && episode.is_ended_by(given);
            if is_recovered || episode.got_less != got_less {
                for &number in &episode.numbers {
                    if let Some(failure) = self.position(number).map(|at| &mut self.kept[at]) {
                        (failure.is_recovered, failure.went_on) = (is_recovered, true);
                    }
                }
            }
            !is_recovered && episode.passed_count < ALLOCATIONS_TO_RECOVER
        });
        self.episodes = episodes;
    }

    /// Called for a process that has exited normally: a failure counts as recovered if its thread
    /// went on with a far smaller block. But a request that could never fit the device is more
    /// likely a wrong size than an optional workspace, and stays a failure.
    pub fn recover_where_it_went_on(&mut self, could_ever_fit: impl Fn(&Failure) -> bool) {
        for failure in &mut self.kept {
            failure.is_recovered |= failure.went_on && could_ever_fit(failure);
        }
    }
}

impl Episode {
    /// Takes in an allocation of the same thread, and tells whether it has recovered by that.
    fn is_ended_by(&mut self, given: Call) -> bool {
        let Call { account: failed, bytes: asked_bytes, python_stack, .. } = self.last;
        let is_on_same_device = given.account.place() == failed.place();
        let is_on_host = failed.place() == Place::Host;
        let is_retry =
            given.account == failed && given.bytes >= asked_bytes && self.passed_count == 0;
        let is_incidental = is_on_host && given.bytes < INCIDENTAL_BYTES;
        let stands_in = !is_incidental && given.bytes >= asked_bytes / MAX_SHRINKING;
        self.passed_count += u8::from(is_on_same_device);
        if given.account.is_framework() {
            // The tensor that the attempts were for, from a smaller block or from the cache.
            let is_same_line = python_stack != 0 && python_stack == given.python_stack;
            return is_on_same_device && !is_on_host && (self.got_less || is_same_line);
        }
        let may_stand_in = given.account == failed || is_substitute(failed, given);
        let is_recovered = is_retry || (may_stand_in && stands_in && !self.got_less);
        self.got_less |= given.account == failed && !is_incidental;
        is_recovered
    }
}

/// An account's total, and a framework's reserve. Tensors with no memory behind them are left out.
fn holdings(books: &Books, account: LocalAccount) -> (Option<u64>, Option<u64>) {
    let under_tensors = books.gauge(account.with_layer(Layer::Driver), Gauge::UnderTensors);
    let unbacked_bytes = books.gauge(account, Gauge::Unbacked).unwrap_or(0);
    let reserved = books.gauge(account, Gauge::Reserved).filter(|_| unbacked_bytes == 0);
    let held_bytes = books.total(account).saturating_sub(unbacked_bytes);
    (Some(held_bytes), reserved.or(under_tensors).filter(|_| account.is_framework()))
}
