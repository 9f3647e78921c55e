//! Which failed allocation mattered, and why it failed.

use crate::replay::{Account, Failure, Replayed};
use crate::run::Run;

/// Any allocator leaves a little unused. A cache below this part of the device is not to blame.
const SLIGHT_CACHES_PER_DEVICE: u64 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The framework's cache held enough, but in no one piece.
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
}

impl OutOfMemory {
    /// Each process offers its last failure that was not recovered from, one on a GPU if it has any.
    /// A process that then ended badly wins, and among those the first, as the others may follow it.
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
                    Self { process, failure: failure.clone(), account, capacity_bytes }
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

    /// Held by the framework, but in no tensor.
    pub fn cached_bytes(&self) -> Option<u64> {
        Some(self.failure.reserved_bytes?.saturating_sub(self.failure.held_bytes?))
    }

    /// `None` on the host, whose limits the log does not hold, and where lost events leave it open.
    pub fn cause(&self) -> Option<Cause> {
        let (asked, cached) = (self.failure.bytes, self.cached_bytes().unwrap_or(0));
        let is_slight =
            self.capacity_bytes.is_some_and(|all| cached < all / SLIGHT_CACHES_PER_DEVICE);
        if cached >= asked && !is_slight {
            return Some(Cause::Fragmentation);
        }
        let capacity = self.capacity_bytes?;
        if asked > capacity {
            return Some(Cause::LargerThanDevice);
        }
        // After a loss, the framework's own figure is the least that the driver's can be.
        let driver_bytes = self.failure.driver_bytes.or(self.failure.reserved_bytes)?;
        if driver_bytes.saturating_sub(cached).saturating_add(asked) > capacity - capacity / 10 {
            Some(Cause::RealUse)
        } else if driver_bytes.saturating_add(asked) > capacity {
            Some(Cause::Fragmentation)
        } else {
            self.failure.driver_bytes.map(|_| Cause::NotByItsOwnBlocks)
        }
    }
}
