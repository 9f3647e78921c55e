//! Which failed allocation mattered, and why it failed.

use crate::replay::{Account, Failure, Replayed};
use crate::run::Run;

/// Any allocator leaves a little unused. A cache of less than the device's size divided by this is
/// not to blame.
const SLIGHT_CACHES_PER_DEVICE: u64 = 50;
/// The divisor in a first pass, where the bar is higher: that pass would have gone on to ask for an
/// unknown amount.
const SLIGHT_CACHES_IN_FIRST_PASS: u64 = 5;
/// Without samples, the device's size divided by this is allowed for the context.
const CONTEXTS_PER_DEVICE: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The framework's cache held enough to go on, but in no one piece.
    Fragmentation,
    /// The request alone is more than the device has.
    LargerThanDevice,
    /// The process's own blocks leave too little, whatever their layout.
    RealUse,
    /// By the process's own blocks it would fit. Something that no hook sees, or a limit, is the cause.
    NotByItsOwnBlocks,
}

impl Cause {
    pub fn json_name(self) -> &'static str {
        match self {
            Self::Fragmentation => "fragmentation",
            Self::LargerThanDevice | Self::RealUse => "real_use",
            Self::NotByItsOwnBlocks => "unseen",
        }
    }
}

#[derive(Debug)]
pub struct OutOfMemory {
    pub process: usize,
    pub failure: Failure,
    pub account: Account,
    pub capacity_bytes: Option<u64>,
    /// If it came in a forward or backward pass: how much more the previous one had at its highest.
    /// The inner `None` is for a first pass, or an optimizer's first step.
    pub further_bytes: Option<Option<u64>>,
    pub beside: Beside,
    /// A leak has taken more than the cache holds. With no fragmentation at all, the job would have
    /// failed a little later.
    pub is_filled_by_leak: bool,
}

/// What samples tell of the rest of the device at a failure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Beside {
    /// The process's own context and modules.
    pub unhooked_bytes: Option<u64>,
    pub others_bytes: u64,
    /// The pid of the other process that held most, if that one was recorded too.
    pub largest_other: Option<u32>,
}

impl OutOfMemory {
    /// Finds the failure to report. Each process offers its last failure that was not recovered
    /// from, on a GPU if it has one there. A process that then ended badly is preferred. Of
    /// several, the earliest is taken, because one rank's failure often brings down the others.
    pub(crate) fn find(
        run: &Run,
        replayed: &Replayed,
        processes: &[usize],
        is_wanted: impl Fn(&Account, &Failure) -> bool,
    ) -> Option<Self> {
        let offers = processes.iter().filter_map(|&process| {
            let outcome = &replayed.outcomes[&process];
            let failures =
                outcome.failures.iter().filter(|failure| !failure.is_recovered).map(|failure| {
                    let account = Account::merged(run, &run.processes[process], failure.account);
                    let capacity_bytes =
                        account.gpu.and_then(|gpu| run.devices[gpu].info.capacity_bytes);
                    Self {
                        process,
                        failure: failure.clone(),
                        account,
                        capacity_bytes,
                        further_bytes: None,
                        beside: Beside::default(),
                        is_filled_by_leak: false,
                    }
                });
            failures
                .filter(|offer| is_wanted(&offer.account, &offer.failure))
                .max_by_key(|offer| offer.account.is_on_gpu())
        });
        offers.min_by_key(|offer| {
            (
                !run.processes[offer.process].ended().is_bad(),
                !offer.account.is_on_gpu(),
                offer.failure.time_ns,
            )
        })
    }

    /// Whether all of a leak of this size can have been live at the failure. A leak's size is an
    /// estimate, which may be one round of its loop too high.
    pub(crate) fn may_have_held(&self, leak_bytes: u64) -> bool {
        self.failure.held_bytes.is_none_or(|held_bytes| held_bytes >= leak_bytes / 4 * 3)
    }

    /// Held by the framework, but in no tensor.
    pub fn cached_bytes(&self) -> Option<u64> {
        Some(self.failure.reserved_bytes?.saturating_sub(self.failure.held_bytes?))
    }

    /// `None` on the host, whose limits the log does not hold, and where lost events leave it open.
    pub fn cause(&self) -> Option<Cause> {
        match self.cause_at_that_moment()? {
            Cause::Fragmentation if self.is_filled_by_leak => Some(Cause::RealUse),
            cause => Some(cause),
        }
    }

    fn cause_at_that_moment(&self) -> Option<Cause> {
        let (asked, cached) = (self.failure.bytes, self.cached_bytes().unwrap_or(0));
        let needed = asked.max(self.further_bytes.flatten().unwrap_or(0));
        let part = if self.further_bytes == Some(None) {
            SLIGHT_CACHES_IN_FIRST_PASS
        } else {
            SLIGHT_CACHES_PER_DEVICE
        };
        let is_worth_undoing = self.capacity_bytes.is_none_or(|all| cached >= all / part);
        if cached >= needed && is_worth_undoing {
            return Some(Cause::Fragmentation);
        }
        let capacity = self.capacity_bytes?;
        if asked > capacity {
            return Some(Cause::LargerThanDevice);
        }
        // After a loss, the framework's own figure is the least that the driver's can be.
        let driver_bytes = self.failure.driver_bytes.or(self.failure.reserved_bytes)?;
        let Beside { unhooked_bytes, others_bytes, .. } = self.beside;
        let packed_bytes = (driver_bytes.saturating_sub(cached).saturating_add(needed))
            .saturating_add(unhooked_bytes.unwrap_or(capacity / CONTEXTS_PER_DEVICE));
        let known_bytes =
            driver_bytes.saturating_add(asked).saturating_add(unhooked_bytes.unwrap_or(0));
        let left_bytes = capacity.saturating_sub(others_bytes);
        if packed_bytes > capacity {
            Some(Cause::RealUse)
        } else if known_bytes > left_bytes && packed_bytes <= left_bytes {
            Some(if is_worth_undoing { Cause::Fragmentation } else { Cause::RealUse })
        } else {
            self.failure.driver_bytes.map(|_| Cause::NotByItsOwnBlocks)
        }
    }
}
