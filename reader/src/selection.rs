//! Which account and time the user means.

use crate::analysis::Totals;
use crate::replay::{Account, Replayed};
use crate::run::Run;
use crate::units;
use anyhow::{Result, anyhow, ensure};
use memhook_format::record::Layer;
use memhook_format::text::printable;

#[derive(Clone, Debug, Default)]
pub struct AccountFilter {
    pub device: Option<String>,
    pub layer: Option<String>,
}

/// `cuda:1`, `1`, `/gpu:1` and TensorFlow's long form are all one device; so are `cpu` and `cpu:0`.
fn canonical(device: &str) -> String {
    let device = device.trim().to_lowercase();
    let last = device.rsplit('/').next().unwrap_or_default();
    let last = last.strip_prefix("device:").unwrap_or(last);
    match last.split_once(':').unwrap_or((last, "0")) {
        ("cuda" | "gpu", index) => format!("gpu:{index}"),
        ("host", index) => format!("cpu:{index}"),
        (index, "0") if index.parse::<u16>().is_ok() => format!("gpu:{index}"),
        (kind, index) => format!("{kind}:{index}"),
    }
}

impl AccountFilter {
    fn matches_device(&self, run: &Run, account: &Account) -> bool {
        let uuid = account.gpu.and_then(|gpu| run.devices[gpu].info.uuid.as_ref());
        self.device.as_ref().is_none_or(|wanted| {
            canonical(wanted) == canonical(&account.device)
                || uuid.is_some_and(|uuid| uuid.eq_ignore_ascii_case(wanted))
        })
    }

    pub fn matches(&self, run: &Run, account: &Account) -> bool {
        self.matches_device(run, account)
            && self
                .layer
                .as_ref()
                .is_none_or(|wanted| wanted.trim().eq_ignore_ascii_case(&account.layer_name))
    }

    /// The fullest GPU's `driver` layer, else the host heap, among those that match.
    pub fn choose(&self, run: &Run, replayed: &Replayed, totals: &Totals) -> Result<usize> {
        let accounts = &replayed.accounts.list;
        let preference = |&id: &usize| {
            let (account, peak_bytes) = (&accounts[id], totals.of(id).peak_bytes);
            (
                account.is_on_gpu() && peak_bytes > 0,
                account.is_headline(),
                peak_bytes,
                std::cmp::Reverse(account.order()),
            )
        };
        (0..accounts.len())
            .filter(|&id| self.matches(run, &accounts[id]))
            .max_by_key(preference)
            .ok_or_else(|| self.refusal(run, accounts))
    }

    /// Says why none of `accounts` matches, and what there is instead.
    pub fn refusal(&self, run: &Run, accounts: &[Account]) -> anyhow::Error {
        let mut accounts: Vec<_> = accounts.iter().collect();
        accounts.sort_by_key(|account| account.order());
        let list = |names: Vec<&String>| {
            let firsts = names.iter().enumerate().filter(|(at, name)| !names[..*at].contains(name));
            firsts.map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(", ")
        };
        let layers: Vec<_> = accounts
            .iter()
            .filter(|account| self.matches_device(run, account))
            .map(|account| &account.layer_name)
            .collect();
        let name = &run.name;
        match (&self.device, &self.layer) {
            _ if accounts.is_empty() => {
                anyhow!("{name}: no allocation was recorded; `memhook summary` may say why")
            }
            (Some(device), _) if layers.is_empty() => {
                anyhow!(
                    "{name}: no device {device} in this log; choose from {}",
                    list(accounts.iter().map(|account| &account.device).collect())
                )
            }
            (device, layer) => {
                let (place, layer) = (
                    device.as_ref().map_or("in this log".into(), |device| format!("on {device}")),
                    layer.as_deref().unwrap_or_default(),
                );
                anyhow!("{name}: no layer {layer} {place}; choose from {}", list(layers))
            }
        }
    }
}

/// Refuses a time that the run never reached.
pub fn check_reached(run: &Run, replayed: &Replayed, time_ns: u64) -> Result<()> {
    let (time, end) = (units::time(time_ns), units::time(replayed.end_ns));
    ensure!(
        time_ns <= replayed.end_ns,
        "{}: {time} is after the end, at {end}; give an earlier time",
        run.name
    );
    Ok(())
}

/// For a view of a heap: a line that points to its host's mappings, if those are clearly larger.
/// Python's small objects are there, and all that a program with its own allocator holds.
pub fn hint_at_mappings(
    run: &Run,
    replayed: &Replayed,
    totals: &Totals,
    shown: usize,
) -> Option<String> {
    const MIN_EXCESS_BYTES: u64 = 16 << 20;
    let accounts = &replayed.accounts.list;
    let heap = Some(&accounts[shown]).filter(|heap| heap.layer == Some(Layer::Heap))?;
    let mapped =
        accounts.iter().position(|it| it.layer == Some(Layer::Mmap) && it.is_on_device_of(heap))?;
    let [heap_bytes, mapped_bytes] = [shown, mapped].map(|id| totals.of(id).peak_bytes);
    let (label, size) = (printable(&accounts[mapped].label(run)), units::bytes(mapped_bytes));
    (mapped_bytes >= heap_bytes + (heap_bytes / 4).max(MIN_EXCESS_BYTES))
        .then(|| format!("  {label} peaked higher, at {size}; --layer mmap covers that."))
}
