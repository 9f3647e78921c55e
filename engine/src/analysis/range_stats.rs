//! How often each range ran, and what each account did meanwhile.

use crate::replay::{Change, Event, Kind, Observer, Replayed, Step};
use memhook_common::{FastMap, grown};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default)]
pub struct RangeFigures {
    pub runs: u64,
    /// The highest total of the range's process while it was open.
    pub peak_bytes: u64,
    /// Summed over all its runs.
    pub growth_bytes: i64,
}

struct Open {
    key: u64,
    range: u32,
    /// By account: the total at its start, and the highest since.
    start_and_peak_bytes: Vec<[u64; 2]>,
}

#[derive(Default)]
struct InProcess {
    /// By account.
    totals: Vec<u64>,
    open: Vec<Open>,
    /// By range: its runs, and by account the rest of its figures.
    closed: FastMap<u32, (u64, Vec<RangeFigures>)>,
}

#[derive(Default)]
pub struct RangeStats {
    processes: Vec<InProcess>,
}

impl RangeFigures {
    fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.peak_bytes = self.peak_bytes.max(other.peak_bytes);
        self.growth_bytes = self.growth_bytes.saturating_add(other.growth_bytes);
    }
}

impl RangeStats {
    pub fn by_path(&self, replayed: &Replayed, account: usize) -> BTreeMap<String, RangeFigures> {
        let mut by_path = BTreeMap::<_, RangeFigures>::new();
        for (process, ranges) in self.processes.iter().enumerate() {
            for (&range, (runs, figures)) in &ranges.closed {
                let figures = figures.get(account).copied().unwrap_or_default();
                let path = replayed.origins(process).range_path(range);
                by_path.entry(path).or_default().add(RangeFigures { runs: *runs, ..figures });
            }
        }
        by_path
    }
}

impl Observer for RangeStats {
    fn step(&mut self, &Step { process, account, change, .. }: &Step) {
        if matches!(change.kind, Kind::Gauge(_)) {
            return;
        }
        let InProcess { totals, open, .. } =
            grown(&mut self.processes, process, InProcess::default);
        let total = grown(totals, account, || 0);
        *total = total.wrapping_add_signed(change.delta_bytes);
        for open in open {
            let [_, peak_bytes] = grown(&mut open.start_and_peak_bytes, account, || [0; 2]);
            *peak_bytes = (*peak_bytes).max(*total);
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        let InProcess { totals, open, closed } =
            grown(&mut self.processes, process, InProcess::default);
        if event == Event::RangeOpen {
            let start_and_peak_bytes = totals.iter().map(|&total| [total; 2]).collect();
            open.push(Open { key: change.key, range: change.origin, start_and_peak_bytes });
        }
        let closes = |open: &mut Open| {
            event == Event::End || (event == Event::RangeClose && open.key == change.key)
        };
        for Open { range, start_and_peak_bytes, .. } in open.extract_if(.., closes) {
            let (runs, figures) = closed.entry(range).or_default();
            *runs += 1;
            for (account, [start_bytes, peak_bytes]) in start_and_peak_bytes.into_iter().enumerate()
            {
                let growth_bytes = totals[account] as i64 - start_bytes as i64;
                let of_run = RangeFigures { runs: 0, peak_bytes, growth_bytes };
                grown(figures, account, RangeFigures::default).add(of_run);
            }
        }
    }

    fn open_window(&mut self, _: u64) {
        self.processes.iter_mut().for_each(|process| process.closed.clear());
    }
}
