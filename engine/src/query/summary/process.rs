//! What a summary holds of one process, and of one account.

use crate::analysis::{Curve, Figures};
use crate::query::accounts::Candidate;
use crate::replay::{Account, Failure};

#[derive(Debug)]
pub struct AccountSummary {
    /// Of the merged account, unless it saw no event.
    pub id: Option<usize>,
    /// As the run as a whole knows it.
    pub account: Account,
    /// The name of its device. That of a process's account has the process's own ordinal.
    pub device: String,
    pub figures: Figures,
    pub mean_bytes: u64,
    /// Host events have rough times, which matters once several processes are merged.
    pub is_approximate: bool,
    /// For a merged account.
    pub curve: Option<Curve>,
}

#[derive(Debug)]
pub struct ProcessSummary {
    /// A position in `Run::processes`.
    pub id: usize,
    pub end_ns: u64,
    pub is_complete: bool,
    /// It ran out of memory, ended badly, or lost events.
    pub is_in_trouble: bool,
    pub accounts: Vec<AccountSummary>,
    /// The position in `accounts` of the one that stands for it.
    pub(super) main: Option<usize>,
    /// Those of the chosen accounts.
    pub failures: Vec<FailureSummary>,
}

#[derive(Clone, Debug)]
pub struct FailureSummary {
    pub failure: Failure,
    pub account_id: Option<usize>,
    pub account: Account,
    /// With the process's own ordinal.
    pub device: String,
}

impl AccountSummary {
    pub(super) fn new(
        id: Option<usize>,
        account: Account,
        figures: Figures,
        [from_ns, to_ns]: [u64; 2],
    ) -> Self {
        let (device, mean_bytes) = (account.device.clone(), figures.mean_bytes(from_ns, to_ns));
        Self { id, account, device, figures, mean_bytes, is_approximate: false, curve: None }
    }

    /// Their ids are their positions.
    pub(in crate::query) fn candidates(all: &[Self]) -> Vec<Candidate<'_>> {
        let all = all.iter().enumerate();
        all.map(|(id, it)| Candidate {
            id,
            account: &it.account,
            peak_bytes: it.figures.peak_bytes,
        })
        .collect()
    }
}

impl ProcessSummary {
    pub fn main_account(&self) -> Option<&AccountSummary> {
        Some(&self.accounts[self.main?])
    }

    /// Whether it used a GPU, and its peak there or else on the host.
    pub fn fullness(&self) -> (bool, u64) {
        self.main_account().map_or((false, 0), |it| (it.account.is_on_gpu(), it.figures.peak_bytes))
    }

    /// Higher for the processes that a view should show first.
    pub fn importance(&self) -> (bool, (bool, u64)) {
        (self.is_in_trouble, self.fullness())
    }
}
