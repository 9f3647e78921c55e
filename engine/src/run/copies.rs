//! A copy of a log beside its original would be counted twice.

use crate::log::LogIndex;
use memhook_format::note::Note;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

/// The same for a file and its copies, whatever their names.
pub type Identity = (String, String, u32, u64);

/// Imported traces have none.
pub fn identity(log: &LogIndex) -> Option<Identity> {
    match &log.notes[..] {
        [Note::Process(info), ..] if info.imported_from.is_none() => {
            Some((info.host.clone(), info.tree.clone(), info.pid, info.start_monotonic_ns))
        }
        [Note::Sampler(info), ..] => Some((
            info.host.clone(),
            info.boot_id.clone(),
            0,
            log.samples().next()?.ok()?.monotonic_ns,
        )),
        _ => None,
    }
}

/// Keeps the fullest copy of each log, and gives a warning for each of the others.
pub fn drop_copies(logs: &mut Vec<LogIndex>) -> Vec<String> {
    let (mut positions, mut warnings) = (HashMap::new(), Vec::new());
    for mut log in std::mem::take(logs) {
        match identity(&log).map(|identity| positions.entry(identity)) {
            Some(Entry::Occupied(known)) => {
                let kept: &mut LogIndex = &mut logs[*known.get()];
                // Copies usually get longer names.
                let rank =
                    |log: &LogIndex| (log.progress(), std::cmp::Reverse(log.storage.name().len()));
                if rank(&log) > rank(kept) {
                    std::mem::swap(kept, &mut log);
                }
                let (copy, original) = (log.storage.name(), kept.storage.name());
                warnings.push(format!("{copy} is a copy of {original}, and is left out"));
                continue;
            }
            Some(Entry::Vacant(vacant)) => _ = vacant.insert(logs.len()),
            None => {}
        }
        logs.push(log);
    }
    warnings
}
