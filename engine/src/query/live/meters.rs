//! The figures of a run that is being followed, for a monitoring system.

use super::Live;
use crate::analysis::{Figures, Holdings, SampledSoFar};
use crate::query::findings::Finding;
use crate::replay::Account;
use crate::run::{Ended, Section};
use memhook_format::record::Role;
use std::collections::BTreeMap;
use std::time::SystemTime;

/// A scrape needs none of a series but its last reading and its peak.
const MAX_READINGS: usize = 64;

/// One account, of the whole run or of one rank.
pub struct Meter {
    pub account: Account,
    /// Of a rank's processes, the one that has gone highest in the account stands for it.
    pub rank: Option<u32>,
    pub live_bytes: u64,
    pub peak_bytes: u64,
    /// Since the previous `Live::meters`.
    pub recent_peak_bytes: u64,
    /// For a framework's account: the bytes of each role now, and at the peak of the whole account.
    pub roles: BTreeMap<Role, [u64; 2]>,
}

pub struct Meters {
    /// They have all that was logged until then.
    pub as_of: SystemTime,
    pub meters: Vec<Meter>,
    /// By host: at the last sample, and at the peak.
    pub pss_bytes: Vec<(String, [u64; 2])>,
    /// For each of the run's accounts, how many allocations have failed.
    pub failures: Vec<(Account, u64)>,
    /// By rank, the step that has been reached.
    pub steps: BTreeMap<Option<u32>, u64>,
    pub findings: Vec<Finding>,
    pub running_count: usize,
}

impl Live {
    /// From the next `refresh` on, `meters` has the hosts' PSS.
    pub fn follow_samples(&mut self) {
        let checkpoint = self.follower.run.checkpoint.as_ref();
        let saved = checkpoint.filter(|_| self.so_far.replay.request.from_ns == 0);
        self.so_far.sampled = Some(
            saved
                .map_or_else(|| SampledSoFar::new(MAX_READINGS), |it| it.section(Section::Sampled)),
        );
    }

    pub fn meters(&mut self) -> Meters {
        let findings = self.findings();
        let (run, so_far) = (&self.follower.run, &self.so_far);
        let (accounts, totals) = (&so_far.replay.so_far().accounts, &so_far.observers.0);
        let mut failure_counts = vec![0; accounts.list.len()];
        let (mut mains, mut steps) = (BTreeMap::new(), BTreeMap::new());
        for &process in &so_far.processes {
            let rank = run.processes[process].rank();
            for (local, figures) in totals.of_process(process) {
                let Some(key) = accounts.find(process, *local).zip(rank) else { continue };
                // A rank that was started again takes the place of its earlier process.
                let height = (run.processes[process].ended() == Ended::Running, figures.peak_bytes);
                let main = mains.entry(key).or_insert((height, process, figures));
                if height > main.0 {
                    *main = (height, process, figures);
                }
            }
            let failures =
                so_far.replay.process(process).into_iter().flat_map(|it| it.failure_counts);
            for (local, count) in failures {
                accounts.find(process, *local).inspect(|&id| failure_counts[id] += count);
            }
            if let count @ 1.. = so_far.steps.count(process) {
                steps.entry(rank).and_modify(|it: &mut u64| *it = count.max(*it)).or_insert(count);
            }
        }
        let merged = (0..accounts.list.len()).map(|id| self.meter(id, None, &totals.of(id)));
        let of_ranks = mains.into_iter().map(|((id, rank), (_, process, figures))| {
            self.meter(id, Some((rank, process)), figures)
        });
        let is_chosen = |account: &Account| self.filters.accounts.matches(run, account);
        let pss_bytes = so_far.sampled.iter().flat_map(SampledSoFar::pss_bytes);
        let meters = Meters {
            as_of: self.follower.refreshed_at,
            meters: merged.chain(of_ranks).filter(|it| is_chosen(&it.account)).collect(),
            pss_bytes: pss_bytes.map(|(host, bytes)| (host.into(), bytes)).collect(),
            failures: accounts
                .list
                .iter()
                .cloned()
                .zip(failure_counts)
                .filter(|it| is_chosen(&it.0))
                .collect(),
            steps,
            findings,
            running_count: so_far
                .processes
                .iter()
                .filter(|&&it| run.processes[it].ended() == Ended::Running)
                .count(),
        };
        self.so_far.highs.start_over();
        meters
    }

    fn meter(&self, id: usize, main: Option<(u32, usize)>, figures: &Figures) -> Meter {
        let (replay, (_, (now, at_peak))) = (&self.so_far.replay, &self.so_far.observers);
        let (account, (rank, process)) = (replay.so_far().accounts.list[id].clone(), main.unzip());
        let held = |it: &Holdings| {
            process.map_or_else(|| it.in_account(id), |process| it.of_process(id, process))
        };
        let mut roles = BTreeMap::<_, [u64; 2]>::new();
        for (side, holdings) in
            [now, at_peak].into_iter().enumerate().filter(|_| account.is_framework())
        {
            for held in held(holdings) {
                roles
                    .entry(replay.origins(held.process).traits_of(held.origin).role)
                    .or_default()[side] += held.bytes;
            }
        }
        Meter {
            account,
            rank,
            live_bytes: figures.total_bytes,
            peak_bytes: figures.peak_bytes,
            recent_peak_bytes: self.so_far.highs.of(id, process).max(figures.total_bytes),
            roles,
        }
    }
}
