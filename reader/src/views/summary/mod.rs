//! How high each device went, when, because of what, and how the run ended.

mod json;
mod memory_map;
mod processes;
mod text;
mod verdict;

pub use processes::short_command;

use crate::analysis::{Figures, Holdings, Moment, OutOfMemory, Sampled, Splits, Totals};
use crate::log::LocalAccount;
use crate::replay::{Account, Replayed, Request, replay};
use crate::run::Run;
use crate::selection::AccountFilter;
use memhook_format::record::Layer;

const CURVE_BUCKETS: usize = 512;

pub struct Summary<'a> {
    pub run: &'a Run,
    pub request: Request,
    pub filter: AccountFilter,
    pub replayed: Replayed,
    pub totals: Totals,
    pub at_peak: Holdings,
    pub splits: Splits,
    pub sampled: Sampled,
}

/// An account with its figures.
pub struct Entry {
    /// A position in the replay's accounts, unless it saw no event.
    pub id: Option<usize>,
    pub account: Account,
    pub figures: Figures,
    pub mean_bytes: u64,
}

impl<'a> Summary<'a> {
    pub fn of(run: &'a Run, request: Request, filter: AccountFilter) -> Self {
        let mut observers =
            (Totals::new(CURVE_BUCKETS), (Holdings::new(Moment::Peak), Splits::new(run)));
        let replayed = replay(run, &request, &mut observers);
        let (totals, (at_peak, splits)) = observers;
        Self {
            run,
            sampled: Sampled::of(run, &request),
            request,
            filter,
            replayed,
            totals,
            at_peak,
            splits,
        }
    }

    /// The chosen merged accounts, GPUs first.
    pub fn entries(&self) -> Vec<Entry> {
        let known = self
            .replayed
            .accounts
            .list
            .iter()
            .enumerate()
            .map(|(id, account)| (Some(id), account.clone(), self.totals.of(id)));
        let empty_heaps =
            self.replayed.outcomes.keys().filter_map(|&process| self.heap_of(process));
        self.arrange(known.collect(), empty_heaps, self.request.from_ns, self.replayed.end_ns)
    }

    /// One process's chosen accounts, under its own ordinals.
    pub fn entries_of(&self, process: usize) -> Vec<Entry> {
        let (about, accounts) = (&self.run.processes[process], &self.replayed.accounts);
        let own = self.totals.of_process(process).iter();
        let known = own.map(|(local, figures)| {
            (accounts.find(process, *local), Account::own(self.run, about, *local), figures.clone())
        });
        let (from_ns, to_ns) =
            (about.start_ns.max(self.request.from_ns), self.replayed.outcomes[&process].end_ns);
        self.arrange(known.collect(), self.heap_of(process).into_iter(), from_ns, to_ns)
    }

    /// A process that could see its heap has that account, even if it allocated nothing.
    fn heap_of(&self, process: usize) -> Option<Account> {
        let process = &self.run.processes[process];
        let sees_heap = process.info.records_host
            && process.info.heap_hidden.is_none()
            && process.losses().is_empty();
        sees_heap.then(|| Account::merged(self.run, process, LocalAccount::on_host(Layer::Heap)))
    }

    fn arrange(
        &self,
        mut known: Vec<(Option<usize>, Account, Figures)>,
        heaps: impl Iterator<Item = Account>,
        from_ns: u64,
        to_ns: u64,
    ) -> Vec<Entry> {
        for heap in heaps {
            if known.iter().all(|(_, account, _)| *account != heap) {
                known.push((None, heap, Figures::default()));
            }
        }
        known.retain(|(id, account, _)| {
            self.filter.matches(self.run, id.map_or(account, |id| &self.replayed.accounts.list[id]))
        });
        known.sort_by_key(|(_, account, _)| account.order());
        known
            .into_iter()
            .map(|(id, account, figures)| Entry {
                id,
                account,
                mean_bytes: figures.mean_bytes(from_ns, to_ns),
                figures,
            })
            .collect()
    }

    pub fn out_of_memory(&self) -> Option<OutOfMemory<'_>> {
        OutOfMemory::find(self.run, &self.replayed, |account, failure| {
            self.filter.matches(self.run, account) && failure.time_ns >= self.request.from_ns
        })
    }

    pub fn featured_account(&self) -> Option<usize> {
        featured_account(self.run, &self.replayed, &self.totals, &self.filter)
    }
}

/// The account whose lines say most: the default one, on a GPU the tensors inside it, or on the host
/// mappings that dwarf the heap.
pub fn featured_account(
    run: &Run,
    replayed: &Replayed,
    totals: &Totals,
    filter: &AccountFilter,
) -> Option<usize> {
    let list = &replayed.accounts.list;
    let default = filter.choose(run, replayed, totals).ok()?;
    let is_inside = |&id: &usize| {
        let is_large = totals.of(id).peak_bytes >= totals.of(default).peak_bytes / 4;
        list[id].is_framework()
            && list[id].is_on_gpu()
            && list[id].is_on_device_of(&list[default])
            && is_large
            && filter.matches(run, &list[id])
    };
    let outweighs = |&id: &usize| {
        let [figures, default_figures] = [id, default].map(|id| totals.of(id));
        outweighs_heap((&list[id], &figures), (&list[default], &default_figures))
            && filter.matches(run, &list[id])
    };
    (0..list.len()).find(|id| is_inside(id) || outweighs(id)).or(Some(default))
}

/// A program with an allocator of its own, as redis or a compiler, keeps its data in mappings.
fn outweighs_heap(mapped: (&Account, &Figures), heap: (&Account, &Figures)) -> bool {
    const MIN_BYTES: u64 = 16 << 20;
    (mapped.0.layer, heap.0.layer) == (Some(Layer::Mmap), Some(Layer::Heap))
        && mapped.0.is_on_device_of(heap.0)
        && mapped.1.peak_bytes >= heap.1.peak_bytes.saturating_mul(8).max(MIN_BYTES)
}
