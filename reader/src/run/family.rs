//! Which processes form a run, when each started, and who started it.

use super::{Ended, Process};
use crate::log::RecordStream;
use memhook_format::record::Record;
use memhook_format::settings::JOB_VARIABLES;
use memhook_format::stamp;
use std::collections::{BTreeMap, HashMap};

/// Keeps the newest run, or the one of `tree`, and counts the runs.
pub fn choose_run(processes: Vec<Process>, tree: Option<&str>) -> (Vec<Process>, usize) {
    let mut by_id: BTreeMap<String, Vec<Process>> = BTreeMap::new();
    processes
        .into_iter()
        .for_each(|process| by_id.entry(process.info.tree.clone()).or_default().push(process));
    let mut trees: Vec<_> = by_id.into_values().collect();
    trees.sort_by_key(|tree| start_unix_ns(tree));

    // Runs are stretches of `trees`. A shared job id joins all that lies between its trees.
    let jobs: Vec<Vec<_>> = trees.iter().map(|tree| job_ids(tree)).collect();
    let last_of_job: HashMap<_, _> = jobs
        .iter()
        .enumerate()
        .flat_map(|(position, ids)| ids.iter().map(move |id| (id, position)))
        .collect();
    let (mut run_starts, mut joined_until, mut end_ns, mut measured) = (Vec::new(), None, 0, 0);
    for position in 0..trees.len() {
        if joined_until.is_none_or(|last| last < position) {
            // A killed process's end costs a pass over its log, so ends are only taken when needed.
            end_ns =
                trees[measured..position].iter().flatten().map(end_unix_ns).fold(end_ns, u64::max);
            measured = position;
            if position == 0 || start_unix_ns(&trees[position]) > end_ns {
                run_starts.push(position);
            }
        }
        joined_until = joined_until.max(jobs[position].iter().map(|id| last_of_job[id]).max());
    }

    let anchor = match tree {
        Some(id) => trees.iter().position(|tree| tree[0].info.tree == id),
        None => Some(trees.len() - 1),
    };
    let chosen = anchor.map_or(0..0, |anchor| {
        let later = run_starts.partition_point(|&start| start <= anchor);
        run_starts[later - 1]..run_starts.get(later).copied().unwrap_or(trees.len())
    });
    (trees.drain(chosen).flatten().collect(), run_starts.len())
}

fn start_unix_ns(tree: &[Process]) -> u64 {
    tree.iter().map(|process| process.info.start_unix_ns).min().unwrap_or(0)
}

fn job_ids(tree: &[Process]) -> Vec<(&'static str, String)> {
    let ids = tree.iter().flat_map(|process| {
        JOB_VARIABLES
            .iter()
            .filter_map(|&name| Some((name, process.info.environment.get(name)?.clone())))
    });
    // torchrun's default is the same for every job.
    ids.filter(|(_, id)| id != "none").collect()
}

fn end_unix_ns(process: &Process) -> u64 {
    if process.ended() == Ended::Running {
        return u64::MAX;
    }
    let last_event_ns = || {
        let mut last_ns = 0;
        RecordStream::new(process.log.clone()).pump(|_, stamp, record| {
            let elapsed_ns = if let Record::Time { elapsed_ns } = record {
                elapsed_ns
            } else {
                stamp::elapsed_ns(stamp).unwrap_or(0)
            };
            last_ns = elapsed_ns.max(last_ns);
            Ok(true)
        });
        last_ns
    };
    process.info.start_unix_ns.saturating_add(process.marked_end_ns().unwrap_or_else(last_event_ns))
}

/// One machine's processes share its monotonic clock. Machines are lined up by their wall clocks.
pub fn place_in_time(processes: &mut [Process]) {
    let machine = |process: &Process| (process.info.host.clone(), process.info.boot_id.clone());
    let mut firsts: HashMap<_, (u64, u64)> = HashMap::new();
    for process in processes.iter() {
        let start = (process.info.start_monotonic_ns, process.info.start_unix_ns);
        firsts
            .entry(machine(process))
            .and_modify(|first| *first = start.min(*first))
            .or_insert(start);
    }
    let run_unix_ns = firsts.values().map(|first| first.1).min().unwrap_or(0);
    for process in processes.iter_mut() {
        let (monotonic_ns, unix_ns) = firsts[&machine(process)];
        let start_ns =
            (unix_ns - run_unix_ns).saturating_add(process.info.start_monotonic_ns - monotonic_ns);
        process.start_ns = start_ns.min(super::MAX_TIME_NS);
    }
    processes.sort_by_key(|process| (process.start_ns, process.info.pid));
}

/// `processes` are in order of start, so each one's parent has been seen before it.
pub fn link(processes: &mut [Process]) {
    let mut latest_with_pid: HashMap<(String, String, u32), usize> = HashMap::new();
    let mut by_start: HashMap<(u32, u64), usize> = HashMap::new();
    for position in 0..processes.len() {
        let info = processes[position].info.clone();
        let key = |pid| (info.host.clone(), info.tree.clone(), pid);
        let predecessor = latest_with_pid.get(&key(info.pid)).copied().filter(|&earlier| {
            info.forked_from.is_none() && processes[earlier].info.start_ticks == info.start_ticks
        });
        if let Some(earlier) = predecessor {
            processes[earlier].successor = Some(position);
        }
        let forker = info.forked_from.and_then(|forker| by_start.get(&forker).copied());
        processes[position].parent =
            predecessor.or(forker).or(latest_with_pid.get(&key(info.parent_pid)).copied());
        latest_with_pid.insert(key(info.pid), position);
        by_start.insert((info.pid, info.start_monotonic_ns), position);
    }
}
