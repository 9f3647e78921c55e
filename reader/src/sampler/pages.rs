//! The figures that cost too much to read at every sample, above all each process's PSS.
//!
//! For PSS the kernel walks the page tables, at up to 25 ms for each GiB. So the sampler earns a
//! credit of CPU time as the job runs, and spends it on the readings that tell most: when the job
//! has changed, and preferably when it has just settled. Forked workers copy pages with no change
//! of RSS, so their page faults count as change too.

use super::mappings::{arena_bytes, stack_bytes};
use super::procfs::{bytes_in, read_text};
use crate::system;
use memhook_format::note::{PageSample, ProcessSample};
use std::collections::BTreeMap;

/// The shares of one core, in thousandths, that page tables and lists of mappings may take.
const PAGES_PER_MILLE: u64 = 9;
const MAPPINGS_PER_MILLE: u64 = 2;
const MAX_NS_PER_MIB: u64 = 25_000;
/// How far the credit may be overdrawn. A short run may not have earned the one reading that
/// matters.
const OVERDRAFT_NS: i64 = 10_000_000;
/// The same once workers seem to have copied `COPIED_PERCENT` of RSS. Nothing but a reading shows
/// that memory, and it is gone when they end.
const OVERDRAFT_FOR_COPIES_NS: i64 = 100_000_000;
const COPIED_PERCENT: u64 = 10;
/// Credit is saved up for so many readings. With all of it, one is made though nothing has changed.
const SAVED_READINGS: i64 = 8;
/// Both are in percent of RSS. A change of the first size is worth a new reading. A job that
/// changes by less than the second in one interval has settled.
const STALE_PERCENT: u64 = 3;
const SETTLED_PERCENT: u64 = 1;

#[derive(Default)]
pub struct PageReader {
    last_ns: Option<u64>,
    credit_ns: i64,
    /// The CPU time of the last reading, and the RSS that it was of.
    last_cost: (u64, u64),
    /// By pid: RSS, and the bytes of its page faults.
    levels: BTreeMap<u32, [u64; 2]>,
    unread_change_bytes: u64,
    /// Page faults since the last reading that did not raise RSS, as copying a page does not.
    unread_copy_bytes: u64,
    next_mappings_ns: u64,
}

impl PageReader {
    pub fn add_to(&mut self, processes: &mut [ProcessSample]) {
        let now_ns = system::monotonic_ns();
        let elapsed_ns = now_ns - self.last_ns.replace(now_ns).unwrap_or(now_ns);
        self.credit_ns += (elapsed_ns * PAGES_PER_MILLE / 1000) as i64;
        if now_ns >= self.next_mappings_ns {
            let cost_ns = cpu_ns_of(|| processes.iter_mut().for_each(read_arenas));
            self.next_mappings_ns = now_ns + cost_ns * 1000 / MAPPINGS_PER_MILLE;
        }

        let rss_bytes: u64 = processes.iter().filter_map(|it| it.rss_bytes).sum();
        let change_bytes = self.follow_changes(processes);
        let cost_ns = self.expected_cost_ns(rss_bytes);
        let is_stale = self.unread_change_bytes >= rss_bytes / 100 * STALE_PERCENT;
        // A process that is alone shares little, and its RSS tells the rest.
        let has_settled = change_bytes <= rss_bytes / 100 * SETTLED_PERCENT && processes.len() > 1;
        let has_copied = self.unread_copy_bytes >= rss_bytes / 100 * COPIED_PERCENT;
        let needed_ns = match (is_stale, has_settled) {
            (true, true) if has_copied => cost_ns - OVERDRAFT_FOR_COPIES_NS,
            (true, true) => cost_ns - OVERDRAFT_NS,
            (true, false) => 2 * cost_ns,
            (false, _) => SAVED_READINGS * cost_ns,
        };
        if self.credit_ns >= needed_ns {
            let has_stacks = self.credit_ns >= SAVED_READINGS / 2 * cost_ns;
            self.credit_ns = self.credit_ns.min(SAVED_READINGS * cost_ns.max(OVERDRAFT_NS));
            self.read(processes, rss_bytes, has_stacks);
        }
    }

    /// A reading of a process that had barely started is nearly all overhead, and must not be scaled.
    fn expected_cost_ns(&self, rss_bytes: u64) -> i64 {
        let (last_ns, of_bytes) = self.last_cost;
        let scaled_ns = u128::from(last_ns) * u128::from(rss_bytes) / u128::from(of_bytes.max(1));
        let most_ns = last_ns + (rss_bytes.saturating_sub(of_bytes) >> 20) * MAX_NS_PER_MIB;
        scaled_ns.min(most_ns.into()) as i64
    }

    /// Adds to what is unread, and returns the change since the last sample.
    fn follow_changes(&mut self, processes: &[ProcessSample]) -> u64 {
        let level = |it: &ProcessSample| {
            let faulted_bytes = (processes.len() > 1).then(|| faulted_bytes(it.pid)).flatten();
            (it.pid, [it.rss_bytes, faulted_bytes].map(|bytes| bytes.unwrap_or(0)))
        };
        let mut old = std::mem::replace(&mut self.levels, processes.iter().map(level).collect());
        let mut change_bytes = 0;
        for (pid, new) in &self.levels {
            let old = old.remove(pid).unwrap_or_default();
            let rss_change_bytes = new[0].abs_diff(old[0]);
            let faulted_bytes = new[1].saturating_sub(old[1]);
            change_bytes += rss_change_bytes.max(faulted_bytes);
            // Faults are not read while a process is alone, so its first count covers its whole life.
            if old[1] > 0 {
                self.unread_copy_bytes += faulted_bytes.saturating_sub(rss_change_bytes);
            }
        }
        change_bytes += old.values().map(|ended| ended[0]).sum::<u64>();
        self.unread_change_bytes += change_bytes;
        change_bytes
    }

    fn read(&mut self, processes: &mut [ProcessSample], rss_bytes: u64, has_stacks: bool) {
        let cost_ns =
            cpu_ns_of(|| processes.iter_mut().for_each(|it| it.pages = read_pages(it.pid)));
        // The shares add up only if all were read together. What an ended one shared may count twice.
        if processes.iter().any(|it| it.pages.is_some() && !has_memory(it.pid)) {
            processes.iter_mut().for_each(|it| it.pages = None);
        }
        let stacks_ns =
            cpu_ns_of(|| processes.iter_mut().filter(|_| has_stacks).for_each(read_stacks));
        self.last_cost = (cost_ns, rss_bytes);
        (self.unread_change_bytes, self.unread_copy_bytes) = (0, 0);
        self.credit_ns -= (cost_ns + stacks_ns) as i64;
    }
}

fn cpu_ns_of(work: impl FnOnce()) -> u64 {
    let start_ns = system::thread_cpu_ns();
    work();
    system::thread_cpu_ns() - start_ns
}

fn has_memory(pid: u32) -> bool {
    read_text(format!("/proc/{pid}/statm")).is_some_and(|sizes| !sizes.starts_with("0 "))
}

/// From field 10 of `stat`. Field 2 is a name in brackets, which may hold anything.
fn faulted_bytes(pid: u32) -> Option<u64> {
    let stat = read_text(format!("/proc/{pid}/stat"))?;
    let count: u64 = stat.rsplit(')').next()?.split_whitespace().nth(7)?.parse().ok()?;
    Some(count * rustix::param::page_size() as u64)
}

fn read_pages(pid: u32) -> Option<PageSample> {
    let sums = read_text(format!("/proc/{pid}/smaps_rollup"))?;
    Some(PageSample {
        pss_bytes: bytes_in(&sums, "Pss")?,
        file_share_bytes: bytes_in(&sums, "Pss_File"),
        shared_memory_share_bytes: bytes_in(&sums, "Pss_Shmem"),
        private_dirty_bytes: bytes_in(&sums, "Private_Dirty"),
        stack_bytes: None,
    })
}

fn read_stacks(ProcessSample { pid, pages, .. }: &mut ProcessSample) {
    if let Some(pages) = pages {
        pages.stack_bytes = read_text(format!("/proc/{pid}/smaps")).map(|it| stack_bytes(&it));
    }
}

fn read_arenas(process: &mut ProcessSample) {
    let maps = read_text(format!("/proc/{}/maps", process.pid));
    process.malloc_arena_bytes = maps.map(|maps| arena_bytes(&maps));
}
