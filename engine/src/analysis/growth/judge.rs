//! Whether a climb is a leak: it must go on until the work is over, and must not be one act of loading.

use super::clock::Clock;
use super::history::{Climb, Level};

/// The fewest readings that can show a leak, if they are taken at passes or end in a failure. Any
/// other climb needs more.
pub const MIN_READINGS: u64 = 6;
/// A line's heap blocks from this size on are followed apart. A few of them are easily lost among a
/// million small ones, as those of a compiler that runs at the line's first call.
pub const LARGE_BYTES: u64 = 64 << 10;
/// A climb that takes less than this is a single act, such as a load.
pub const MIN_SPAN_NS: u64 = 100_000_000;
/// Small host blocks have rough times, so a shorter span may look like none.
const ROUGH_NS: u64 = 1_000_000;
const SECOND_NS: u64 = 1_000_000_000;
/// A process with fewer allocations than this counts as idle. Even an idle server answers health
/// checks.
const IDLE_ALLOCATIONS_PER_SECOND: u64 = 500;

/// A model of how long it takes just to make and fill blocks. If a climb took longer than that, the
/// program was doing other work meanwhile, so the climb is not a load.
struct Pace {
    least_ns: u64,
    block_ns: u64,
    bytes_per_second: u64,
}

const UNHURRIED: Pace =
    Pace { least_ns: MIN_SPAN_NS, block_ns: 20_000, bytes_per_second: 400 << 20 };
const SLOW: Pace = Pace { least_ns: 250_000_000, block_ns: 1_000_000, bytes_per_second: 200 << 20 };

#[derive(Clone, Copy, Debug)]
pub struct Leaking {
    pub grown_to: Level,
    /// How much it grew in the later half of the climb.
    pub growth_bytes: u64,
    pub bytes_per_second: u64,
    pub bytes_per_pass: Option<u64>,
    /// Nothing suggests that it is a load, so it may become a finding.
    pub is_clear: bool,
    /// It gains blocks. Otherwise one block is made ever larger.
    pub gains_blocks: bool,
}

/// How a process's work ended, by the clock of the line in question.
#[derive(Clone, Copy)]
pub struct Ending {
    pub clock: Clock,
    /// When the own code first allocated.
    pub work_start_ns: u64,
    /// The request that failed at that moment, while the line still had its blocks.
    pub failed_bytes: Option<u64>,
    /// The process went on to allocate more on that device.
    pub goes_on: bool,
    /// The process has ended, and the line's blocks are still there.
    pub is_never_freed: bool,
    /// The program must write these blocks itself, which takes time. That is not so for a GPU's
    /// memory or a mapped file.
    pub fills_blocks: bool,
}

impl Climb {
    fn leaking(&self, is_clear: bool) -> Leaking {
        let (later, growth) =
            (self.end.clock.since(self.middle.clock), self.end.live.minus(self.middle.live));
        let rate = u128::from(growth.bytes) * u128::from(SECOND_NS)
            / u128::from(later.time_ns.max(ROUGH_NS));
        let is_training = later.backward_passes >= later.passes / 2;
        Leaking {
            grown_to: self.top,
            growth_bytes: growth.bytes,
            bytes_per_second: rate.try_into().unwrap_or(u64::MAX),
            bytes_per_pass: growth.bytes.checked_div(if is_training {
                later.backward_passes
            } else {
                later.passes
            }),
            is_clear,
            gains_blocks: growth.blocks >= 2,
        }
    }

    fn is_slower_than(&self, pace: &Pace, ending: Ending) -> bool {
        let (span_ns, gained) = (
            self.last.clock.since(self.start.clock).time_ns,
            self.last.live.minus(self.start.live),
        );
        let filled_bytes = if ending.fills_blocks { gained.bytes } else { 0 };
        let filling_ns =
            u128::from(filled_bytes) * u128::from(SECOND_NS) / u128::from(pace.bytes_per_second);
        let needed_ns = filling_ns + u128::from(gained.blocks) * u128::from(pace.block_ns);
        u128::from(span_ns) >= needed_ns.max(pace.least_ns.into())
    }

    /// Judges a climb whose readings were taken at the job's passes. It must go on until about the
    /// last of them, though an evaluation may follow the training.
    pub fn over_passes(&self, end: Clock) -> Option<Leaking> {
        let (during, after) = (self.last.clock.since(self.start.clock), end.since(self.last.clock));
        let [during, after] = match during.backward_passes {
            // A backward pass has used up what these forward passes made.
            0 if after.backward_passes > 0 => return None,
            0 => [during.passes, after.passes],
            _ => [during.backward_passes, after.backward_passes],
        };
        let goes_on = after <= during / 8 + during / self.reading_count + 1;
        (self.reading_count >= MIN_READINGS && goes_on).then(|| self.leaking(true))
    }

    /// Judges a climb whose readings were taken before each of the line's allocations. There are
    /// three questions:
    ///
    /// 1. Are there enough readings, and did the climb go on to the last of them?
    /// 2. Was the program's work over when the climb ended (`is_over`)? A load is followed by work.
    /// 3. Is it clearly the by-product of a loop, and not a load (`is_clear`)?
    ///
    /// `during` is the work that the process did during the climb, and `after` the work since.
    pub fn over_allocations(&self, ending: Ending) -> Option<Leaking> {
        let (during, after) =
            (self.last.clock.since(self.start.clock), ending.clock.since(self.last.clock));
        let gained_bytes = self.last.live.minus(self.start.live).bytes;
        // A failed request that is large beside the whole climb would have failed without the
        // climb.
        let is_failure = ending.failed_bytes.is_some_and(|bytes| bytes <= gained_bytes / 2);
        let is_slow = self.is_slower_than(&SLOW, ending);
        let least_count = match (is_failure, is_slow) {
            (true, _) => MIN_READINGS,
            (_, true) => MIN_READINGS + 2,
            _ => 2 * MIN_READINGS,
        };
        let is_before_passes = after.backward_passes > 0 || after.passes > 1;
        // The last few readings may cover most of the work, if the line has all but stopped.
        let has_stalled = self.last.clock.since(self.end.clock).allocated_bytes
            > during.allocated_bytes / 3
            && self.last.live.minus(self.end.live).bytes < gained_bytes / 12;
        (self.reading_count >= least_count && !is_before_passes && !has_stalled).then_some(())?;

        let is_unhurried = self.is_slower_than(&UNHURRIED, ending);
        // Other lines take turns with it, and blocks come and go meanwhile.
        let is_in_loop = during.switches >= 2 * MIN_READINGS.min(self.reading_count - 1);
        let has_churn = during.freed_bytes >= gained_bytes / 2;
        let is_by_product = during.freed_bytes / 4 >= gained_bytes;

        let is_prompt = after.time_ns <= during.time_ns / 2 + 20 * ROUGH_NS;
        let is_idle = after.allocated_bytes <= during.allocated_bytes / 16
            && after.allocations / 2
                <= during.allocations
                    + after.time_ns / (2 * SECOND_NS / IDLE_ALLOCATIONS_PER_SECOND);
        let is_report = after.allocations <= during.allocations / 2
            && after.allocated_bytes <= during.allocated_bytes / 2
            && after.time_ns <= during.time_ns.max(SECOND_NS);
        // Loading a model onto a GPU is faster than this, so a server that loads and then waits is
        // not taken for a leak.
        let is_trickle = self.is_slower_than(&SLOW, Ending { fills_blocks: true, ..ending });
        let is_surely_over = (is_prompt
            && (is_idle || after.allocations <= during.allocations / 8 + 4))
            || (is_idle && (is_trickle || is_by_product))
            || (is_report && (is_slow || (is_in_loop && has_churn)));
        // The second case could also be a load, followed by work that allocates nothing. So it is
        // listed by `leaks`, but is never clear.
        let is_over = is_surely_over || (is_idle && is_in_loop && has_churn);
        let may_be_leak = is_unhurried || has_churn || ending.is_never_freed || is_failure;

        // What grows only in the last moments of a long run is probably the program's result.
        let is_lasting = during.allocations >= ending.clock.allocations / 5
            || during.time_ns >= self.last.clock.time_ns.saturating_sub(ending.work_start_ns) / 5;
        // Churn alone proves little for small blocks, since one call of a parser makes many and
        // frees some.
        let is_of_large_blocks =
            gained_bytes / LARGE_BYTES >= self.last.live.minus(self.start.live).blocks;
        let is_repeated = is_slow
            || (is_unhurried && (is_in_loop || ending.is_never_freed))
            || (has_churn && is_of_large_blocks)
            || (is_in_loop && is_by_product && during.time_ns >= MIN_SPAN_NS);
        let is_clear = is_failure || (is_surely_over && is_lasting && is_repeated);
        (is_over && may_be_leak).then(|| Leaking { bytes_per_pass: None, ..self.leaking(is_clear) })
    }
}
