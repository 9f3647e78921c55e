//! Heap changes come by the million, and most share their time with their neighbours. Observers that
//! need only their sum get it at once.

use super::accounts::Accounts;
use super::change::{Change, Kind};
use super::heap::HEAP;

/// Consecutive heap allocations and frees of one process, which all have the same time.
#[derive(Clone, Copy)]
pub struct Burst<'a> {
    pub process: usize,
    /// A position in `accounts.list`.
    pub account: usize,
    pub total_before_bytes: u64,
    /// Never empty.
    pub changes: &'a [Change],
    pub sums: &'a BurstSums,
    pub accounts: &'a Accounts,
}

#[derive(Default)]
pub struct BurstSums {
    pub allocations: u64,
    pub frees: u64,
    pub allocated_bytes: u64,
    pub delta_bytes: i64,
    /// How far the total got above where it started.
    pub rise_bytes: u64,
}

impl BurstSums {
    /// Of the burst that `changes` starts with, and its length, which may be 0.
    #[inline(always)]
    pub(super) fn of_first(changes: &[Change]) -> (Self, usize) {
        let is_in_burst = |change: &&Change| {
            (change.account, change.time_ns) == (HEAP, changes[0].time_ns)
                && matches!(change.kind, Kind::Allocate | Kind::Free)
        };
        let (mut sums, mut length, mut rise_bytes) = (Self::default(), 0, 0);
        for change in changes.iter().take_while(is_in_burst) {
            length += 1;
            sums.allocations += u64::from(change.kind == Kind::Allocate);
            sums.allocated_bytes =
                sums.allocated_bytes.saturating_add(change.delta_bytes.max(0) as u64);
            sums.delta_bytes += change.delta_bytes;
            rise_bytes = sums.delta_bytes.max(rise_bytes);
        }
        (sums.frees, sums.rise_bytes) = (length as u64 - sums.allocations, rise_bytes as u64);
        (sums, length)
    }
}

impl Burst<'_> {
    pub fn time_ns(&self) -> u64 {
        self.changes[0].time_ns
    }
}
