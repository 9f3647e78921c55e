//! How often each range ran, and what one account did meanwhile.

use crate::replay::{Change, Event, Observer, Replayed, Step};
use std::collections::{BTreeMap, HashMap};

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
    start_bytes: u64,
    peak_bytes: u64,
}

#[derive(Default)]
struct InProcess {
    total_bytes: u64,
    open: Vec<Open>,
    closed: HashMap<u32, RangeFigures>,
}

pub struct RangeStats {
    account: usize,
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
    pub fn new(account: usize) -> Self {
        Self { account, processes: Vec::new() }
    }

    pub fn by_path(&self, replayed: &Replayed) -> BTreeMap<String, RangeFigures> {
        let mut by_path = BTreeMap::<_, RangeFigures>::new();
        for (process, ranges) in self.processes.iter().enumerate() {
            for (&range, &figures) in &ranges.closed {
                by_path
                    .entry(replayed.origins(process).range_path(range))
                    .or_default()
                    .add(figures);
            }
        }
        by_path
    }
}

impl Observer for RangeStats {
    fn step(&mut self, step: &Step) {
        if step.account == self.account
            && !matches!(step.change.kind, crate::replay::Kind::Gauge(_))
        {
            let process =
                crate::replay::grown(&mut self.processes, step.process, InProcess::default);
            process.total_bytes = process.total_bytes.wrapping_add_signed(step.change.delta_bytes);
            process
                .open
                .iter_mut()
                .for_each(|open| open.peak_bytes = open.peak_bytes.max(process.total_bytes));
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        let InProcess { total_bytes, open, closed } =
            crate::replay::grown(&mut self.processes, process, InProcess::default);
        if event == Event::RangeOpen {
            open.push(Open {
                key: change.key,
                range: change.origin,
                start_bytes: *total_bytes,
                peak_bytes: *total_bytes,
            });
        }
        let closes = |open: &mut Open| {
            event == Event::End || (event == Event::RangeClose && open.key == change.key)
        };
        for Open { range, start_bytes, peak_bytes, .. } in open.extract_if(.., closes) {
            closed.entry(range).or_default().add(RangeFigures {
                runs: 1,
                peak_bytes,
                growth_bytes: *total_bytes as i64 - start_bytes as i64,
            });
        }
    }

    fn open_window(&mut self, _: u64) {
        self.processes.iter_mut().for_each(|process| process.closed.clear());
    }
}
