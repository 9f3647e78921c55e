//! What each origin held at one moment.
//!
//! A peak is known only afterwards, and copying all holdings at each new high would be quadratic.
//! So a high only starts a new epoch, and an origin keeps its figures when it first changes in one.

use crate::replay::{Change, Event, Kind, Observer, Step, grown};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Each account's own.
    Peak,
    /// Each process's own.
    End,
    Time(u64),
    Failure {
        process: usize,
        number: u64,
    },
    EndOf {
        process: usize,
    },
    /// Wherever the replay has got to.
    Now,
}

#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub process: usize,
    pub origin: u32,
    pub bytes: u64,
    pub blocks: u64,
}

#[derive(Clone, Copy, Default)]
struct Site {
    account: usize,
    epoch: u64,
    /// Bytes and blocks.
    live: [i64; 2],
    kept: [i64; 2],
}

#[derive(Clone, Copy, Default)]
struct Mark {
    epoch: u64,
    total_bytes: u64,
}

pub struct Holdings {
    moment: Moment,
    /// By process and origin.
    sites: Vec<Vec<Site>>,
    /// By account, for `Peak`.
    marks: Vec<Mark>,
    totals: Vec<u64>,
    /// For the other moments: 1 once it has come.
    epoch: u64,
}

impl Holdings {
    pub fn new(moment: Moment) -> Self {
        Self { moment, sites: Vec::new(), marks: Vec::new(), totals: Vec::new(), epoch: 0 }
    }

    pub fn in_account(&self, account: usize) -> Vec<Held> {
        let epoch = self.epoch + self.marks.get(account).map_or(0, |mark| mark.epoch);
        let sites = self.sites.iter().enumerate().flat_map(|(process, sites)| {
            (0..).zip(sites).map(move |(origin, site)| (process, origin, site))
        });
        let held =
            sites.filter(|(.., site)| site.account == account).map(|(process, origin, site)| {
                let is_kept = self.moment == Moment::End || (site.epoch == epoch && epoch > 0);
                let [bytes, blocks] = if is_kept { site.kept } else { site.live };
                Held { process, origin, bytes: bytes as u64, blocks: blocks as u64 }
            });
        held.filter(|held| held.blocks > 0).collect()
    }
}

impl Observer for Holdings {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let change = step.change;
        if matches!(change.kind, Kind::Anomaly | Kind::Gauge(_)) {
            return;
        }
        if matches!(self.moment, Moment::Time(time_ns) if change.time_ns > time_ns) {
            self.epoch = 1;
        }
        let mark = grown(&mut self.marks, step.account, Mark::default);
        let site = grown(
            grown(&mut self.sites, step.process, Vec::new),
            change.origin as usize,
            Site::default,
        );
        if site.epoch != self.epoch + mark.epoch {
            (site.epoch, site.kept) = (self.epoch + mark.epoch, site.live);
        }
        site.account = step.account;
        site.live = [site.live[0] + change.delta_bytes, site.live[1] + change.delta_blocks()];
        match self.moment {
            Moment::Peak => {
                *grown(&mut self.totals, step.account, || 0) = step.total_bytes;
                if step.total_bytes > mark.total_bytes {
                    *mark = Mark { epoch: mark.epoch + 1, total_bytes: step.total_bytes };
                }
            }
            Moment::End if change.kind == Kind::Abandon => {
                site.kept = [-change.delta_bytes, -change.delta_blocks()]
            }
            _ => {}
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        let has_come = match (self.moment, event) {
            (Moment::Time(time_ns), Event::End) => change.time_ns >= time_ns,
            (Moment::EndOf { process: wanted }, Event::End) => process == wanted,
            (Moment::Failure { process: wanted, number }, Event::Failure) => {
                (process, change.key) == (wanted, number)
            }
            _ => false,
        };
        self.epoch |= u64::from(has_come);
    }

    fn open_window(&mut self, _: u64) {
        match self.moment {
            Moment::Peak => {
                for (mark, &total_bytes) in self.marks.iter_mut().zip(&self.totals) {
                    *mark = Mark { epoch: mark.epoch + 1, total_bytes };
                }
            }
            Moment::End => self.sites.iter_mut().flatten().for_each(|site| site.kept = [0; 2]),
            _ => {}
        }
    }
}
