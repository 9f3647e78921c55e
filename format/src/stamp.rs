//! A stamp is an event's place in its process's order: a count, or a reading of the clock.

/// Fine enough to tell any two readings apart, and coarse enough for a busy thread's steps to take
/// one byte.
pub const CLOCK_UNIT_NS: u64 = 8;
/// Above every count.
const CLOCK_BASE: u64 = 1 << 55;

#[inline(always)]
pub fn from_clock(elapsed_ns: u64) -> u64 {
    CLOCK_BASE + elapsed_ns / CLOCK_UNIT_NS
}

/// The time from the image's start, or `None` for a count.
#[inline(always)]
pub fn elapsed_ns(stamp: u64) -> Option<u64> {
    Some(stamp.checked_sub(CLOCK_BASE)?.saturating_mul(CLOCK_UNIT_NS))
}
