//! Which processes form a run, when each started, and who started it.

use super::job::Job;
use super::{Checkpoint, Ended, Process};
use crate::log::RecordStream;
use memhook_format::note::ProcessInfo;
use memhook_format::record::Record;
use memhook_format::stamp;
use std::collections::{BTreeMap, HashMap};
use std::time::UNIX_EPOCH;

/// The runs among one folder's processes, the newest last. The trees of one checkpoint stay together.
pub fn split_runs(processes: Vec<Process>, checkpoints: &[Checkpoint]) -> Vec<Vec<Process>> {
    let mut runs: Vec<(Job, Vec<Process>)> = Vec::new();
    for processes in overlapping_trees(processes, checkpoints) {
        let job = Job::of(&processes);
        match runs.last_mut() {
            // An idle rank logs nothing, so a killed one only seems to end before the others start.
            Some((earlier, run)) if earlier.has_open_end && earlier.complements(&job) => {
                earlier.add(&processes);
                run.extend(processes);
            }
            _ => runs.push((job, processes)),
        }
    }
    runs.into_iter().map(|(_, run)| run).collect()
}

/// Groups the process trees that overlap in time or share a job id.
fn overlapping_trees(processes: Vec<Process>, checkpoints: &[Checkpoint]) -> Vec<Vec<Process>> {
    let mut by_id: BTreeMap<&str, Vec<Process>> = BTreeMap::new();
    let own_ids: Vec<_> = processes.iter().map(|it| it.info.tree.clone()).collect();
    for (process, id) in processes.into_iter().zip(&own_ids) {
        let together = checkpoints.iter().map(|it| &it.manifest.trees).find(|it| it.contains(id));
        by_id.entry(together.and_then(|it| it.first()).unwrap_or(id)).or_default().push(process);
    }
    let mut trees: Vec<_> = by_id.into_values().collect();
    trees.sort_by_key(|tree| start_unix_ns(tree));

    // Groups are stretches of `trees`. A shared job id joins all that lies between its trees.
    let jobs: Vec<_> = trees.iter().map(Job::of).collect();
    let last_of_job: HashMap<_, _> = jobs
        .iter()
        .enumerate()
        .flat_map(|(position, job)| job.ids().map(move |id| (id, position)))
        .collect();
    let (mut groups, mut joined_until) = (Vec::<Vec<Process>>::new(), None);
    let (mut end_ns, mut measured_count) = (0, 0);
    for (position, tree) in trees.into_iter().enumerate() {
        let joins = |group: &&mut Vec<Process>| {
            joined_until.is_some_and(|last| position <= last) || {
                // A killed process's end costs a pass over its log, so ends are only taken when needed.
                end_ns = group[measured_count..].iter().map(end_unix_ns).fold(end_ns, u64::max);
                measured_count = group.len();
                start_unix_ns(&tree) <= end_ns
            }
        };
        match groups.last_mut().filter(joins) {
            Some(group) => group.extend(tree),
            None => {
                groups.push(tree);
                measured_count = 0;
            }
        }
        joined_until = joined_until.max(jobs[position].ids().map(|id| last_of_job[&id]).max());
    }
    groups
}

pub fn start_unix_ns(tree: &[Process]) -> u64 {
    tree.iter().map(|process| process.info.start_unix_ns).min().unwrap_or(0)
}

pub fn end_unix_ns(process: &Process) -> u64 {
    if process.ended() == Ended::Running {
        return u64::MAX;
    }
    let last_event_ns = || {
        // Where its start is given up, the file's own date must do.
        let file = process.log.storage.own_file().filter(|_| process.log.given_up.bytes() > 0);
        if let Some(date) = file.and_then(|it| it.metadata().and_then(|it| it.modified()).ok()) {
            let unix_ns = date.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
            return unix_ns.saturating_sub(process.info.start_unix_ns);
        }
        let mut last_ns = 0;
        RecordStream::new(process.log.clone()).pump(|_, stamp, record, _| {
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

/// For a process that joins those that are placed: by its machine's monotonic clock if that is known
/// already, else by the wall clock.
pub fn start_ns_beside(placed: &[Process], info: &ProcessInfo) -> u64 {
    let is_neighbour =
        |it: &&Process| (&it.info.host, &it.info.boot_id) == (&info.host, &info.boot_id);
    let (anchor, theirs_ns, its_ns) = match placed.iter().find(is_neighbour) {
        Some(it) => (it, it.info.start_monotonic_ns, info.start_monotonic_ns),
        None => (&placed[0], placed[0].info.start_unix_ns, info.start_unix_ns),
    };
    anchor.start_ns.saturating_add(its_ns).saturating_sub(theirs_ns).min(super::MAX_TIME_NS)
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
