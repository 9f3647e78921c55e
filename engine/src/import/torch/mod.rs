//! A PyTorch memory snapshot. Its blocks become the `torch` layer, and its segments `driver`.

mod allocator;
mod inference;
mod pickle;
mod rounding;
mod snapshot;
mod stacks;

pub use pickle::is_pickle;

use super::trace::{LOCAL_HOST, Trace};
use allocator::Allocator;
use anyhow::{Result, ensure};
use pickle::Pickle;
use rounding::Rounding;

const HOW_TO_RECORD: &str =
    "call torch.cuda.memory._record_memory_history() before the first tensor";

pub fn read(bytes: &[u8]) -> Result<Vec<Trace>> {
    let (pickle, root) = Pickle::parse(bytes)?;
    let mut trace = Trace::new("PyTorch memory snapshot", LOCAL_HOST);
    let devices = snapshot::devices(&pickle, root, &mut trace)?;
    ensure!(!devices.is_empty(), "this PyTorch snapshot holds no GPU memory; {HOW_TO_RECORD}");
    let rounding = Rounding::read(&pickle, pickle.field(root, "allocator_settings"));
    let entries = || devices.values().flat_map(|device| &device.history);
    let start_unix_us = entries().filter_map(|entry| entry.unix_us).min().unwrap_or(0);
    if entries().any(|entry| entry.unix_us.is_none()) {
        trace.notice("this snapshot's history has no times, so its events are shown 1 µs apart");
    }
    for (&ordinal, device) in &devices {
        let coverage = Allocator::new(&mut trace, &rounding, device, ordinal).replay(start_unix_us);
        if device.history.is_empty() {
            trace.notice(format!(
                "this snapshot has no history of cuda:{ordinal}, so the peak shown is only what \
                 was held at the dump; {HOW_TO_RECORD}"
            ));
        } else if coverage.starts_late {
            trace.notice(format!(
                "the history of cuda:{ordinal} starts after its first allocation, so an earlier \
                 peak is not in it, and older blocks may count up to 1 MiB too little each; \
                 {HOW_TO_RECORD}, with enough max_entries"
            ));
        }
        if !coverage.ends_as_dumped {
            trace.notice(format!(
                "the history of cuda:{ordinal} does not add up to what was held at the dump, so \
                 its figures may be wrong; record without skip_actions"
            ));
        }
    }
    inference::add_phases_and_roles(&mut trace);
    Ok(vec![trace])
}
