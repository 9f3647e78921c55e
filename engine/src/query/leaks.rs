//! The lines, or the rows under another key, whose live bytes keep growing.

use super::rows::{Row, RowOptions};
use super::sources::Sources;
use crate::analysis::{Class, Leaking, Line, SLIGHT_BYTES};
use crate::log::LocalAccount;
use crate::names::{Label, Namer};
use crate::replay::Account;
use memhook_common::limited;
use memhook_format::record::Layer;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Rows below this, and below a fiftieth of the largest, are noise by themselves.
const SMALL_BYTES: u64 = 2 << 20;
const SPREAD: &str = "(spread over many lines)";

#[derive(Clone, Debug)]
pub struct Leak {
    pub account: Account,
    /// What it has grown to.
    pub row: Row,
    /// Those that leak, as positions in `Run::processes`.
    pub processes: Vec<usize>,
    pub bytes_per_second: u64,
    /// For a job with steps.
    pub bytes_per_step: Option<u64>,
    /// As the first of its processes knows it.
    pub(super) local: LocalAccount,
    /// The part that is clearly not a load, nor the KV cache of a running generation.
    pub(super) clear_bytes: u64,
    /// The part of that which is ever more blocks, and not one that is made ever larger.
    pub(super) piled_bytes: u64,
    pub(super) activation_bytes: u64,
    pub(super) is_own_code: bool,
    /// Over the later half.
    growth_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Leaks {
    /// Fastest first, but those of brief processes last.
    pub rows: Vec<Leak>,
    /// With those beyond the limit.
    pub count: usize,
    /// There are none, and no process did enough for one to show.
    pub is_too_short: bool,
}

impl Leak {
    fn of(account: Account, process: usize, line: &Line, leaking: Leaking) -> Self {
        let Leaking { grown_to, growth_bytes, bytes_per_second, gains_blocks, .. } = leaking;
        let (bytes, blocks) = (grown_to.bytes, grown_to.blocks);
        // One generation's cache grows in a fixed number of blocks. More blocks mean more caches.
        let is_one_cache = line.class == Class::KvCache && !gains_blocks;
        let clear_bytes = if leaking.is_clear && !is_one_cache { bytes } else { 0 };
        Self {
            account,
            row: Row { label: line.label.clone(), bytes, blocks, process, ..Row::default() },
            processes: vec![process],
            bytes_per_second,
            bytes_per_step: leaking.bytes_per_pass,
            local: line.account,
            clear_bytes,
            activation_bytes: if line.class == Class::Activations { bytes } else { 0 },
            piled_bytes: if gains_blocks { clear_bytes } else { 0 },
            is_own_code: line.is_own_code(),
            growth_bytes,
        }
    }

    fn add(&mut self, other: &Self) {
        self.row.bytes = self.row.bytes.saturating_add(other.row.bytes);
        self.row.blocks += other.row.blocks;
        self.processes.extend(&other.processes);
        self.processes.sort_unstable();
        self.processes.dedup();
        self.bytes_per_second = self.bytes_per_second.saturating_add(other.bytes_per_second);
        self.bytes_per_step = [self.bytes_per_step, other.bytes_per_step]
            .into_iter()
            .flatten()
            .reduce(u64::saturating_add);
        self.clear_bytes = self.clear_bytes.saturating_add(other.clear_bytes);
        self.activation_bytes = self.activation_bytes.saturating_add(other.activation_bytes);
        self.piled_bytes = self.piled_bytes.saturating_add(other.piled_bytes);
        self.growth_bytes = self.growth_bytes.saturating_add(other.growth_bytes);
    }
}

/// Without a stack, a driver block cannot be told from a framework's cache, whose growth is no leak.
fn may_be_cache(sources: &Sources, process: usize, line: &Line) -> bool {
    let has_layer =
        |layer| sources.replayed.accounts.find(process, line.account.with_layer(layer)).is_some();
    line.account.layer() == Some(Layer::Driver)
        && line.label.lacks_stack()
        && (has_layer(Layer::Torch) || has_layer(Layer::Tensorflow))
}

/// Each account and label once, however small, and whatever the filters.
pub(super) fn all(sources: &Sources) -> Vec<Leak> {
    let mut leaks = BTreeMap::<_, (Leak, BTreeMap<Label, u64>)>::new();
    for (&process, so_far) in &sources.processes {
        let Some(growth) = sources.growth.of(process) else { continue };
        for (line, leaking) in growth.leaking(so_far.failures) {
            if may_be_cache(sources, process, line) {
                continue;
            }
            let Some(id) = sources.replayed.accounts.find(process, line.account) else { continue };
            let leak = Leak::of(sources.replayed.accounts.list[id].clone(), process, line, leaking);
            let known = leaks.entry((id, &line.label)).and_modify(|known| known.0.add(&leak));
            let (_, callers) = known.or_insert((leak, BTreeMap::new()));
            if let Some(caller) = &line.caller {
                let share = callers.entry(caller.clone()).or_default();
                *share = share.saturating_add(leaking.grown_to.bytes);
            }
        }
    }
    let with_caller = |(mut leak, callers): (Leak, _)| {
        leak.row.choose_caller(callers);
        leak
    };
    leaks.into_values().map(with_caller).collect()
}

/// The small rows of an account stay as one, if together they are not small.
fn without_noise(leaks: Vec<Leak>) -> Vec<Leak> {
    let least_bytes = leaks.iter().map(|it| it.row.bytes / 50).max().unwrap_or(0).min(SMALL_BYTES);
    let is_notable =
        |leak: &Leak| leak.row.bytes >= least_bytes && leak.growth_bytes >= SLIGHT_BYTES;
    let (mut kept, small): (Vec<_>, Vec<_>) = leaks.into_iter().partition(is_notable);
    for of_account in small.chunk_by(|a, b| a.account == b.account) {
        let mut sum = of_account[0].clone();
        of_account[1..].iter().for_each(|leak| sum.add(leak));
        (sum.row.label, sum.row.caller) = (SPREAD.into(), None);
        kept.extend(Some(sum).filter(|it| it.row.bytes >= SMALL_BYTES && is_notable(it)));
    }
    kept
}

pub(super) fn find(sources: &Sources, options: RowOptions, namer: &mut Namer) -> Leaks {
    let (&Sources { run, filter, growth, .. }, mut rows) = (sources, all(sources));
    let is_any_layer = !growth.key().is_of_tensors() || filter.layer.is_some();
    rows.retain(|it| {
        filter.matches(run, &it.account) && (is_any_layer || it.account.is_framework())
    });
    rows = without_noise(rows);
    // A helper that is gone in a moment grows fast, and to no harm.
    let has_lasted = |&process: &usize| {
        let life_ns =
            sources.processes[&process].time_ns.saturating_sub(run.processes[process].start_ns);
        life_ns >= sources.replayed.end_ns / 10
    };
    rows.sort_by_key(|leak| {
        Reverse((leak.processes.iter().any(has_lasted), leak.bytes_per_second))
    });
    let count = rows.len();
    rows.truncate(limited(&rows, options.limit).len());
    for leak in rows.iter_mut().filter(|_| options.has_source_text) {
        leak.row.add_source_text(run, namer);
    }
    // A launcher only waits, so the process that holds most decides.
    let fullest = sources.processes.keys().max_by_key(|&&process| {
        sources.totals.of_process(process).iter().map(|(_, figures)| figures.peak_bytes).max()
    });
    let is_too_short =
        count == 0 && fullest.and_then(|&it| growth.of(it)).is_none_or(|it| it.is_too_short());
    Leaks { rows, count, is_too_short }
}
