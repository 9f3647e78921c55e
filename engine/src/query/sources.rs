//! What leaks and findings are made from. A summary has it once its replay has ended, and `watch` at
//! any moment.

use super::accounts::AccountFilter;
use super::rows::Row;
use crate::analysis::{Growth, Holdings, HostLevels, OutOfMemory, Sampled, Totals};
use crate::log::LocalAccount;
use crate::names::{Label, Namer, ProcessOrigins};
use crate::replay::{Account, ProcessSoFar, Replayed};
use crate::run::Run;
use std::collections::BTreeMap;

pub struct Sources<'a> {
    pub run: &'a Run,
    pub filter: &'a AccountFilter,
    pub from_ns: u64,
    /// By position in `Run::processes`.
    pub processes: BTreeMap<usize, ProcessSoFar<'a>>,
    pub replayed: &'a Replayed,
    pub totals: &'a Totals,
    pub at_peak: &'a Holdings,
    pub growth: &'a Growth,
    pub samples: Option<(&'a Sampled, &'a HostLevels)>,
    pub out_of_memory: Option<&'a OutOfMemory>,
}

impl<'a> Sources<'a> {
    pub fn of(&self, process: usize) -> ProcessOrigins<'a> {
        ProcessOrigins { run: self.run, process, origins: self.processes[&process].origins }
    }

    pub fn account(&self, process: usize, local: LocalAccount) -> Account {
        Account::merged(self.run, &self.run.processes[process], local)
    }

    /// The process's own.
    pub fn peak_bytes(&self, process: usize, local: LocalAccount) -> u64 {
        let figures = self.totals.of_process(process).iter().find(|it| it.0 == local);
        figures.map_or(0, |(_, figures)| figures.peak_bytes)
    }

    /// With its source text.
    pub fn row(&self, namer: &mut Namer, process: usize, label: Label) -> Row {
        let mut row = Row { label, process, ..Row::default() };
        row.add_source_text(self.run, namer);
        row
    }
}
