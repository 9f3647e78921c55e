//! Every account's start, peak and end in single ranges of a running process.
//!
//! The process names a range by the clock readings that it took around the push. A replay's times
//! cannot be matched with those, as other threads move them on. So a first pass finds each push's
//! own time, and the replay is told which ranges to follow by their number.

use super::selection::Selection;
use crate::log::RecordStream;
use crate::replay::{Account, Change, Detail, Event, Gauge, Kind, Observer, Replay, Step};
use crate::run::Run;
use anyhow::Result;
use memhook_common::grown;
use memhook_format::header::Field;
use memhook_format::record::{Layer, OWN_DOMAIN, Record};
use memhook_format::stamp;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

/// Two readings of the monotonic clock, in nanoseconds, with one push between them.
pub type Window = (u64, u64);

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct RegionFigures {
    pub start_bytes: u64,
    pub peak_bytes: u64,
    pub end_bytes: u64,
    pub reserved_peak_bytes: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Level {
    total_bytes: u64,
    reserved_bytes: Option<u64>,
}

struct Followed {
    push_ns: u64,
    /// By account.
    figures: Vec<RegionFigures>,
}

#[derive(Default)]
struct Follower {
    levels: Vec<Level>,
    opened_count: u64,
    /// The number and push time of each range to follow, in order.
    coming: VecDeque<(u64, u64)>,
    open: HashMap<u64, Followed>,
    /// By push time and key, each with the time of its end.
    closed: BTreeMap<(u64, u64), (u64, Vec<RegionFigures>)>,
}

/// Reads each part of a growing log once, however often it is asked.
pub struct Regions {
    run: Run,
    records: RecordStream,
    lane_times_ns: Vec<u64>,
    scanned_count: u64,
    replay: Replay,
    follower: Follower,
}

impl Regions {
    /// `run` holds one process.
    pub fn new(run: Run) -> Self {
        let request =
            Selection::everything(&run).request(Detail { range_events: true, ..Detail::default() });
        Self {
            records: RecordStream::new(run.processes[0].log.clone()),
            lane_times_ns: Vec::new(),
            scanned_count: 0,
            replay: Replay::new(&run, request),
            follower: Follower::default(),
            run,
        }
    }

    /// Reads on. `windows` are in order, and are all that may be asked for of those before `now_ns`.
    pub fn catch_up(&mut self, windows: &[Window], now_ns: u64) -> Result<()> {
        let is_wanted = |push_ns: u64| {
            let next = windows.get(windows.partition_point(|window| window.1 < push_ns));
            push_ns >= now_ns || next.is_some_and(|window| window.0 <= push_ns)
        };
        self.follower.open.retain(|_, followed| is_wanted(followed.push_ns));
        self.follower.closed.retain(|&(push_ns, _), _| is_wanted(push_ns));

        let process = &mut self.run.processes[0];
        Arc::make_mut(&mut process.log).refresh()?;
        self.records.extend(process.log.clone());
        self.records.pump(|lane, stamp, record, _| {
            match record {
                Record::Time { elapsed_ns } => {
                    *grown(&mut self.lane_times_ns, lane, || 0) = elapsed_ns
                }
                Record::RangePush { domain: OWN_DOMAIN, .. } => {
                    self.scanned_count += 1;
                    let noted_ns = *grown(&mut self.lane_times_ns, lane, || 0);
                    let elapsed_ns = stamp::elapsed_ns(stamp).unwrap_or(noted_ns);
                    let push_ns = process.info.start_monotonic_ns.saturating_add(elapsed_ns);
                    if is_wanted(push_ns) {
                        self.follower.coming.push_back((self.scanned_count, push_ns));
                    }
                }
                Record::RangePush { .. } | Record::RangeStart { .. } => self.scanned_count += 1,
                _ => {}
            }
            Ok(true)
        });
        self.replay.advance(&self.run, &mut self.follower, u64::MAX, &mut |_| {});
        Ok(())
    }

    /// `None` unless the log holds exactly one such range, with its end.
    pub fn figures(&self, (from_ns, to_ns): Window) -> Option<Vec<(&Account, RegionFigures)>> {
        let mut found = self.follower.closed.range((from_ns, 0)..=(to_ns.max(from_ns), u64::MAX));
        let (_, (end_ns, figures)) = found.next().filter(|_| found.next().is_none())?;
        let host_lost_ns = self.run.processes[0].log.header.time_ns(Field::HostLostAt);
        let is_whole = |(account, _): &(&Account, _)| {
            !matches!(account.layer, Some(Layer::Heap | Layer::Mmap | Layer::File))
                || host_lost_ns.is_none_or(|lost_ns| lost_ns > *end_ns)
        };
        let accounts = self.replay.so_far().accounts.list.iter();
        Some(accounts.zip(figures.iter().copied()).filter(is_whole).collect())
    }

    /// Why events are missing, if they are.
    pub fn losses(&self) -> Vec<String> {
        self.run.processes[0].losses()
    }
}

impl Observer for Follower {
    fn step(&mut self, step: &Step) {
        let level = grown(&mut self.levels, step.account, Level::default);
        level.total_bytes = step.total_bytes;
        if step.change.kind == Kind::Gauge(Gauge::Reserved) {
            let old_bytes = level.reserved_bytes.unwrap_or(0);
            level.reserved_bytes = Some(old_bytes.wrapping_add_signed(step.change.delta_bytes));
        }
        for followed in self.open.values_mut() {
            let figures = grown(&mut followed.figures, step.account, RegionFigures::default);
            figures.end_bytes = level.total_bytes;
            figures.peak_bytes = figures.peak_bytes.max(level.total_bytes);
            figures.reserved_peak_bytes = figures.reserved_peak_bytes.max(level.reserved_bytes);
        }
    }

    fn event(&mut self, _: usize, event: Event, change: &Change) {
        if event == Event::RangeOpen {
            self.opened_count += 1;
            if let Some(&(number, push_ns)) = self.coming.front()
                && number == self.opened_count
            {
                self.coming.pop_front();
                let start = |level: &Level| RegionFigures {
                    start_bytes: level.total_bytes,
                    peak_bytes: level.total_bytes,
                    end_bytes: level.total_bytes,
                    reserved_peak_bytes: level.reserved_bytes,
                };
                let figures = self.levels.iter().map(start).collect();
                self.open.insert(change.key, Followed { push_ns, figures });
            }
        } else if event == Event::RangeClose
            && let Some(Followed { push_ns, figures }) = self.open.remove(&change.key)
        {
            self.closed.insert((push_ns, change.key), (change.time_ns, figures));
        }
    }
}
