//! The peak, mean and counts of each account, merged and for each process.

use super::curve::Curve;
use crate::log::LocalAccount;
use crate::replay::{Burst, Change, Gauge, Kind, Observer, Step};
use memhook_common::{Renumbering, grown};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figures {
    pub total_bytes: u64,
    pub peak_bytes: u64,
    /// When the peak was first reached.
    pub peak_time_ns: u64,
    pub end_bytes: u64,
    pub reserved_peak_bytes: Option<u64>,
    reserved_at_peak_bytes: u64,
    /// The part of the peak that is an estimate.
    pub estimated_bytes: u64,
    /// The part of a framework's peak that is tensors with no memory behind them.
    pub unbacked_bytes: u64,
    pub allocations: u64,
    pub frees: u64,
    pub allocated_bytes: u64,
    pub anomalies: u64,
    gauges: [u64; Gauge::ALL.len()],
    byte_ns: u128,
    last_time_ns: u64,
}

impl Figures {
    #[inline(always)]
    fn advance_to(&mut self, time_ns: u64) {
        if time_ns > self.last_time_ns {
            self.byte_ns = self.byte_ns.wrapping_add(
                u128::from(self.total_bytes) * u128::from(time_ns - self.last_time_ns),
            );
            self.last_time_ns = time_ns;
        }
    }

    fn apply_burst(&mut self, burst: &Burst) {
        let (sums, before_bytes) = (burst.sums, self.total_bytes);
        self.advance_to(burst.time_ns());
        self.allocations += sums.allocations;
        self.frees += sums.frees;
        self.allocated_bytes = self.allocated_bytes.saturating_add(sums.allocated_bytes);
        self.total_bytes = before_bytes.wrapping_add(sums.rise_bytes);
        if self.total_bytes > self.peak_bytes {
            self.mark_peak(burst.time_ns());
        }
        self.total_bytes = before_bytes.wrapping_add_signed(sums.delta_bytes);
    }

    #[inline(always)]
    fn apply(&mut self, change: &Change) {
        self.advance_to(change.time_ns);
        let bytes = change.delta_bytes.unsigned_abs();
        match change.kind {
            Kind::Allocate => {
                self.allocations += 1;
                self.allocated_bytes = self.allocated_bytes.saturating_add(bytes);
                self.total_bytes = self.total_bytes.wrapping_add(bytes);
                if self.total_bytes > self.peak_bytes {
                    self.mark_peak(change.time_ns);
                }
            }
            Kind::Free => {
                self.frees += 1;
                self.total_bytes = self.total_bytes.wrapping_sub(bytes);
            }
            _ => self.apply_rare(change),
        }
    }

    fn mark_peak(&mut self, time_ns: u64) {
        (self.peak_bytes, self.peak_time_ns) = (self.total_bytes, time_ns);
        self.reserved_at_peak_bytes = self.gauges[Gauge::Reserved as usize];
        self.estimated_bytes = self.gauges[Gauge::Estimated as usize];
        self.unbacked_bytes = self.gauges[Gauge::Unbacked as usize];
    }

    fn apply_rare(&mut self, change: &Change) {
        match change.kind {
            Kind::Gauge(gauge) => {
                let level = &mut self.gauges[gauge as usize];
                *level = level.wrapping_add_signed(change.delta_bytes);
                if gauge == Gauge::Reserved {
                    self.reserved_peak_bytes = self.reserved_peak_bytes.max(Some(*level));
                    // A reserve is reported just after the allocation that made it grow.
                    if change.time_ns == self.peak_time_ns && change.delta_bytes > 0 {
                        self.reserved_at_peak_bytes = *level;
                    }
                }
                return;
            }
            Kind::Anomaly => self.anomalies += 1,
            Kind::Abandon => {
                self.end_bytes = self.end_bytes.saturating_add(change.delta_bytes.unsigned_abs())
            }
            _ => {}
        }
        self.total_bytes = self.total_bytes.wrapping_add_signed(change.delta_bytes);
    }

    fn restart(&mut self, time_ns: u64) {
        let reserved_peak_bytes =
            self.reserved_peak_bytes.map(|_| self.gauges[Gauge::Reserved as usize]);
        *self = Self {
            total_bytes: self.total_bytes,
            gauges: self.gauges,
            reserved_peak_bytes,
            last_time_ns: time_ns,
            ..Self::default()
        };
        self.mark_peak(time_ns);
    }

    /// For a framework: what its allocator held at the peak, beyond the tensors.
    pub fn cached_at_peak_bytes(&self) -> Option<u64> {
        self.reserved_peak_bytes.and(self.reserved_at_peak_bytes.checked_sub(self.peak_bytes))
    }

    /// Weighted by time, over a stretch that covers all its changes.
    pub fn mean_bytes(&self, from_ns: u64, to_ns: u64) -> u64 {
        let mean = self.byte_ns.checked_div(to_ns.saturating_sub(from_ns).into());
        mean.map_or(self.end_bytes, |mean| mean as u64)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    /// By account. One that only had failures may be missing.
    merged: Vec<(Figures, Curve)>,
    /// By process.
    own: Vec<Vec<(LocalAccount, Figures)>>,
    curve_buckets: usize,
    from_ns: u64,
}

impl Totals {
    pub fn new(curve_buckets: usize) -> Self {
        Self { curve_buckets, ..Self::default() }
    }

    pub fn of(&self, account: usize) -> Figures {
        self.merged.get(account).map(|(figures, _)| figures.clone()).unwrap_or_default()
    }

    /// By account.
    pub fn present_bytes(&self) -> Vec<u64> {
        self.merged.iter().map(|(figures, _)| figures.total_bytes).collect()
    }

    pub fn curve(&self, account: usize) -> Curve {
        self.merged.get(account).map_or(Curve::new(2, self.from_ns, 0), |(_, curve)| curve.clone())
    }

    pub fn renumber_processes(&mut self, new: &Renumbering) {
        new.retain(&mut self.own);
    }

    pub fn of_process(&self, process: usize) -> &[(LocalAccount, Figures)] {
        self.own.get(process).map_or(&[], Vec::as_slice)
    }

    #[inline(always)]
    fn merged(&mut self, account: usize) -> &mut (Figures, Curve) {
        let new = || (Figures::default(), Curve::new(self.curve_buckets.max(2), self.from_ns, 0));
        grown(&mut self.merged, account, new)
    }

    #[inline(always)]
    fn own(&mut self, process: usize, account: LocalAccount) -> &mut Figures {
        let own = grown(&mut self.own, process, Vec::new);
        let position = own.iter().position(|it| it.0 == account).unwrap_or(own.len());
        &mut grown(own, position, || (account, Figures::default())).1
    }
}

impl Observer for Totals {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let (figures, curve) = self.merged(step.account);
        figures.apply(step.change);
        curve.set(step.change.time_ns, step.total_bytes);
        self.own(step.process, step.change.account).apply(step.change);
    }

    fn burst(&mut self, burst: &Burst) {
        let (figures, curve) = self.merged(burst.account);
        figures.apply_burst(burst);
        for step_bytes in [burst.sums.rise_bytes as i64, burst.sums.delta_bytes] {
            curve.set(burst.time_ns(), burst.total_before_bytes.wrapping_add_signed(step_bytes));
        }
        self.own(burst.process, burst.changes[0].account).apply_burst(burst);
    }

    fn open_window(&mut self, time_ns: u64) {
        self.from_ns = time_ns;
        for (figures, curve) in &mut self.merged {
            figures.restart(time_ns);
            *curve = Curve::new(self.curve_buckets.max(2), time_ns, figures.total_bytes);
        }
        self.own.iter_mut().flatten().for_each(|(_, figures)| figures.restart(time_ns));
    }
}
