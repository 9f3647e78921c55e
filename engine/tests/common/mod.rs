//! Reads logs from memory, as `summary` does. The fuzzer uses this too.

use memhook_engine::log::{LogIndex, Storage};
use memhook_engine::query::{
    self, AccountFilter, At, Filters, Key, RowOptions, Selection, SummaryOptions,
};
use memhook_engine::run::Run;
use std::collections::BTreeMap;

pub struct Reading {
    /// Each account's peak, its end, its counts, and what its origins held at the peak.
    figures: BTreeMap<String, [u64; 6]>,
    pub has_warning: bool,
}

/// `None` if the logs are refused.
pub fn open(logs: &[&[u8]]) -> Option<Run> {
    let open = |bytes: &&[u8]| {
        LogIndex::open(Storage::Memory { name: "test".into(), bytes: (*bytes).into() }).ok()
    };
    Run::from_logs("test".into(), logs.iter().map(open).collect::<Option<_>>()?, None).ok()
}

pub fn read(logs: &[&[u8]]) -> Option<Reading> {
    open(logs).map(|run| replayed(&run))
}

/// Whether a summary would warn. It takes one quick pass, where `read` takes many.
#[allow(dead_code, reason = "not every test that shares this module needs it")]
pub fn warns(run: &Run) -> bool {
    let summary = query::summary(&Selection::everything(run), SummaryOptions::default()).unwrap();
    !run.warnings.is_empty() || summary.processes.iter().any(|process| !process.is_complete)
}

pub fn replayed(run: &Run) -> Reading {
    // Each account is asked about with another key, and so in a replay of another kind.
    const KEYS: [Key; 6] =
        [Key::Stack, Key::Shape, Key::Range, Key::Line, Key::Module { depth: 0 }, Key::Thread];
    let rows = RowOptions { limit: 1, has_source_text: false };
    let options = SummaryOptions { lines: Some(rows), leaks: Some(rows), ..SummaryOptions::WHOLE };
    let summary = query::summary(&Selection::everything(run), options).unwrap();
    _ = query::steps(&Selection::everything(run));
    let used = summary.accounts.iter().filter(|it| it.id.is_some());
    let figures = used.zip(KEYS.iter().cycle()).map(|(it, &key)| {
        let (device, layer, all) = (it.device.clone(), it.account.layer_name.clone(), &it.figures);
        let name = format!("{device} {layer}");
        let accounts = AccountFilter { device: Some(device), layer: Some(layer) };
        let selection = Selection::new(run, &Filters { accounts, ..Filters::default() }).unwrap();
        let top = query::top(&selection, key, At::Peak, rows).unwrap();
        // Forged names may make two accounts look alike.
        let held_bytes =
            if top.at.account == it.account { top.rows.total_bytes } else { all.peak_bytes };
        (
            name,
            [all.peak_bytes, all.end_bytes, all.allocations, all.frees, all.anomalies, held_bytes],
        )
    });
    let is_whole = summary.processes.iter().all(|process| process.is_complete);
    Reading { figures: figures.collect(), has_warning: !run.warnings.is_empty() || !is_whole }
}

impl Reading {
    /// What holds of any log, however senseless.
    #[allow(dead_code, reason = "not every test that shares this module needs it")]
    pub fn assert_consistent(&self) {
        for (name, [peak, end, .., held_at_peak]) in &self.figures {
            assert!(end <= peak, "{name} ends at {end}, above its peak of {peak}");
            assert_eq!(held_at_peak, peak, "the origins of {name} do not add up to its peak");
        }
    }

    pub fn figures(&self) -> &BTreeMap<String, [u64; 6]> {
        &self.figures
    }
}
