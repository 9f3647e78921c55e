//! Replays what the logs have gained, and keeps the figures that the view shows.

use super::status::{AccountStatus, Line, Status};
use crate::FastMap;
use crate::analysis::{Curve, Held, Holdings, Moment, Totals};
use crate::names::{Key, Label, Namer, Of};
use crate::replay::{Account, Interner, Replay, Replayed, Request};
use crate::run::{Ended, Follower, Run};
use crate::selection::AccountFilter;
use crate::units::{self, shortened};
use crate::views::rows::Row;
use crate::views::summary::{featured_account, short_command};
use memhook_format::header::Field;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::UNIX_EPOCH;

const CURVE_BUCKETS: usize = 2048;

/// Which lines the user wants.
#[derive(Clone, Copy)]
pub struct Choice {
    /// `None` follows the account that says most.
    pub account: Option<usize>,
    pub is_at_peak: bool,
    /// 0 is all.
    pub line_count: usize,
}

pub struct Tail {
    pub follower: Follower,
    request: Request,
    filter: AccountFilter,
    replay: Replay,
    processes: BTreeSet<usize>,
    /// Those whose threads' events came in batches, and so perhaps a free before its allocation.
    disordered: BTreeSet<usize>,
    /// How far the run has been followed.
    time_ns: u64,
    /// The holdings are those of now, and those at the peak.
    observers: (Totals, (Holdings, Holdings)),
    labels: Interner<Label>,
    /// By process and origin, so that each stack is named once.
    label_ids: FastMap<(usize, u32), u32>,
}

impl Tail {
    /// `advance` takes further processes.
    pub fn new(follower: Follower, request: Request, filter: AccountFilter) -> Self {
        let holdings = (Holdings::new(Moment::Now), Holdings::new(Moment::Peak));
        Self {
            replay: Replay::new(&follower.run, request.clone()),
            processes: request.processes.iter().copied().collect(),
            disordered: BTreeSet::new(),
            follower,
            request,
            filter,
            time_ns: 0,
            observers: (Totals::new(CURVE_BUCKETS), holdings),
            labels: Interner::default(),
            label_ids: FastMap::default(),
        }
    }

    /// Once buffered logs are whole, reading them again puts the figures right.
    pub fn should_start_over(&self) -> bool {
        self.follower.is_over() && !self.disordered.is_empty()
    }

    pub fn replayed(&self) -> &Replayed {
        self.replay.so_far()
    }

    /// Replays all that the follower has for `processes`, some of which may be new.
    pub fn advance(&mut self, processes: &[usize]) {
        let run = &self.follower.run;
        self.replay.resume(run);
        for &process in processes {
            if self.processes.insert(process) {
                self.replay.add(run, process);
            }
            let log = &run.processes[process].log;
            if log.is_being_written && log.header.get(Field::Buffered) != 0 {
                self.disordered.insert(process);
            }
        }
        self.replay.advance(run, &mut self.observers, |_| {});
        self.time_ns = self.present_ns().max(self.replayed().end_ns).min(self.request.to_ns);
    }

    pub fn status(&mut self, namer: &mut Namer, choice: Choice) -> Status {
        let time_ns = self.time_ns;
        let has_all_ended = self.replayed().outcomes.len() == self.processes.len();
        let is_over = self.follower.is_over() || time_ns == self.request.to_ns;
        let (run, totals) = (&self.follower.run, &self.observers.0);
        let account =
            choice.account.or_else(|| featured_account(run, self.replayed(), totals, &self.filter));
        let (accounts, are_lines_at_peak) =
            (self.accounts(has_all_ended), choice.is_at_peak || has_all_ended);
        let (now, at_peak) = &self.observers.1;
        let holdings = if are_lines_at_peak { at_peak } else { now };
        let held = account.map(|account| holdings.in_account(account)).unwrap_or_default();
        let (lines, alarms) = (self.lines(namer, &held, choice.line_count), self.alarms(namer));

        let run = &self.follower.run;
        let first = self.processes.first().copied().unwrap_or(0);
        let last_image = std::iter::successors(Some(first), |&it| run.processes[it].successor);
        let main = &run.processes[last_image.last().unwrap_or(first)];
        let chosen = || self.processes.iter().map(|&process| &run.processes[process]);
        let running = chosen().filter(|process| process.ended() == Ended::Running).count();
        let state = match self.processes.len() {
            0 => "waiting for a process that matches".into(),
            _ if running == 0 => main.ended().describe(),
            1 => "running".into(),
            count => format!("{running} of {count} processes running"),
        };
        let of_processes = chosen().flat_map(|it| it.losses().into_iter().chain(it.notices()));
        let buffering = self.disordered.first().map(|&process| {
            let label = run.processes[process].label();
            format!("{label} logs in buffered mode: figures lag, and are approximate until the end")
        });
        Status {
            command: shortened(&short_command(main), 70),
            state,
            is_over,
            has_all_ended,
            from_ns: self.request.from_ns.min(time_ns),
            time_ns,
            alarms,
            warnings: run.warnings.iter().cloned().chain(buffering).chain(of_processes).collect(),
            chosen: accounts.iter().position(|status| Some(status.id) == account),
            accounts,
            are_lines_at_peak,
            lines,
        }
    }

    /// An idle program logs nothing, so while it runs the time comes from the wall clock.
    fn present_ns(&self) -> u64 {
        let first = &self.follower.run.processes[0];
        let refreshed = self.follower.refreshed_at.duration_since(UNIX_EPOCH).unwrap_or_default();
        let elapsed_ns = (refreshed.as_nanos() as u64).saturating_sub(first.info.start_unix_ns);
        if self.follower.is_running() { first.start_ns + elapsed_ns } else { 0 }
    }

    fn accounts(&self, has_all_ended: bool) -> Vec<AccountStatus> {
        let (run, totals) = (&self.follower.run, &self.observers.0);
        let accounts = &self.replayed().accounts;
        // By account: `None` until it has a process.
        let mut is_approximate = vec![None; accounts.list.len()];
        for &process in &self.processes {
            let used = totals.of_process(process).iter();
            used.filter_map(|(local, _)| accounts.find(process, *local)).for_each(|id| {
                is_approximate[id] =
                    Some(is_approximate[id].is_some() || self.disordered.contains(&process))
            });
        }
        let mut chosen: Vec<_> = accounts.list.iter().enumerate().collect();
        chosen.retain(|(_, account)| self.filter.matches(run, account));
        chosen.sort_by_key(|(_, account)| account.order());
        let status = |(id, account): (usize, &Account)| {
            let figures = totals.of(id);
            AccountStatus {
                id,
                label: account.label(run),
                host: run.hosts[account.host].clone(),
                device: account.device.clone(),
                layer: account.layer_name.clone(),
                current_bytes: if has_all_ended { figures.end_bytes } else { figures.total_bytes },
                peak_bytes: figures.peak_bytes,
                peak_time_ns: figures.peak_time_ns,
                is_approximate: is_approximate[id] == Some(true),
                allocations: figures.allocations,
                capacity_bytes: account.gpu.and_then(|gpu| run.devices[gpu].info.capacity_bytes),
                // An account that has only had failures has none.
                curve: totals.curve(id).cloned().unwrap_or(Curve::new(2, 0, 0)),
            }
        };
        chosen.into_iter().map(status).collect()
    }

    fn label_id(&mut self, namer: &mut Namer, process: usize, origin: u32) -> u32 {
        *self.label_ids.entry((process, origin)).or_insert_with(|| {
            let origins = self.replay.origins(process).expect("a process with changes has origins");
            self.labels.id(namer.label(Of { process, origins }, origin, Key::Line))
        })
    }

    fn lines(&mut self, namer: &mut Namer, held: &[Held], count: usize) -> Vec<Line> {
        let mut by_label = FastMap::<u32, Held>::default();
        for held in held {
            let label = self.label_id(namer, held.process, held.origin);
            let sum = by_label.entry(label).or_insert(Held { bytes: 0, blocks: 0, ..*held });
            (sum.bytes, sum.blocks) = (sum.bytes + held.bytes, sum.blocks + held.blocks);
        }
        let mut sums: Vec<_> = by_label.into_iter().collect();
        sums.sort_by_key(|&(label, sum)| (Reverse(sum.bytes), self.labels.get(label)));
        let line = |&(label, Held { process, bytes, blocks, .. }): &(u32, Held)| {
            let row = Row { label: self.labels.get(label).clone(), bytes, blocks, process };
            Line { description: row.described(namer), row }
        };
        crate::views::rows::limited(&sums, count).iter().map(line).collect()
    }

    fn alarms(&mut self, namer: &mut Namer) -> Vec<String> {
        let run = &self.follower.run;
        let of_all = self.processes.iter().flat_map(|&process| {
            self.replay.failures(process).iter().map(move |failure| {
                (process, failure, Account::merged(run, &run.processes[process], failure.account))
            })
        });
        let chosen: Vec<_> = of_all
            .filter(|(_, failure, _)| {
                !failure.is_recovered && failure.time_ns >= self.request.from_ns
            })
            .filter(|(.., account)| self.filter.matches(run, account))
            .map(|(process, failure, account)| {
                (failure.time_ns, process, failure.origin, account.label(run))
            })
            .collect();
        let failed = chosen.iter().max().map(|&(time_ns, process, origin, ref account)| {
            let label = self.label_id(namer, process, origin);
            format!(
                "{}, the latest in {account} at {}: {}",
                units::counted(chosen.len(), "failed allocation", "failed allocations"),
                units::time(time_ns),
                crate::views::rows::shown_name(self.labels.get(label)),
            )
        });
        failed.into_iter().chain(bad_ending(&self.follower.run, &self.processes)).collect()
    }
}

/// Helpers exit with all sorts of statuses, so that counts only for a rank.
fn bad_ending(run: &Run, processes: &BTreeSet<usize>) -> Option<String> {
    let mut bad = processes.iter().map(|&process| &run.processes[process]).filter(|process| {
        matches!(process.ended(), Ended::CutOff(_))
            || (process.ended().is_bad() && process.rank().is_some())
    });
    let first = bad.next().filter(|_| processes.len() > 1)?;
    let rank = first.rank().map(|rank| format!(" of rank {rank}")).unwrap_or_default();
    let others = match bad.count() {
        0 => String::new(),
        count => format!(", and {count} more ended badly"),
    };
    Some(format!("{}{rank}: {}{others}", first.label(), first.ended().describe()))
}
