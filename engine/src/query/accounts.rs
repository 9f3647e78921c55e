//! Which account the user means. Every rule for a default account is here.

use crate::analysis::Totals;
use crate::replay::Account;
use crate::run::Run;
use anyhow::anyhow;
use memhook_format::record::Layer;
use std::cmp::Reverse;

/// Mappings are worth pointing to only from this size.
const MIN_MAPPED_BYTES: u64 = 16 << 20;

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

    pub(super) fn is_empty(&self) -> bool {
        self.device.is_none() && self.layer.is_none()
    }

    pub(super) fn may_match_host(&self) -> bool {
        self.device.as_ref().is_none_or(|wanted| canonical(wanted) == canonical("cpu"))
    }

    pub(super) fn may_match_heap(&self) -> bool {
        self.may_match_host()
            && self
                .layer
                .as_ref()
                .is_none_or(|it| it.trim().eq_ignore_ascii_case(Layer::Heap.name()))
    }

    /// Says why none of `accounts` matches, and what there is instead.
    pub(super) fn refusal(&self, run: &Run, accounts: &[Account]) -> anyhow::Error {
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

/// An account to choose, under whatever id its chooser knows it by.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub id: usize,
    pub account: &'a Account,
    pub peak_bytes: u64,
}

pub fn candidates<'a>(
    run: &Run,
    accounts: &'a [Account],
    totals: &Totals,
    filter: &AccountFilter,
) -> Vec<Candidate<'a>> {
    let matching = accounts.iter().enumerate().filter(|(_, account)| filter.matches(run, account));
    matching
        .map(|(id, account)| Candidate { id, account, peak_bytes: totals.of(id).peak_bytes })
        .collect()
}

/// What a command is about unless it is told: the fullest GPU's `driver` layer, else the host heap.
pub fn default<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    candidates.iter().copied().max_by_key(|&Candidate { account, peak_bytes, .. }| {
        let is_used_gpu = account.is_on_gpu() && peak_bytes > 0;
        (is_used_gpu, account.is_headline(), peak_bytes, Reverse(account.order()))
    })
}

/// What a question about tensors is about: a framework's layer on the fullest GPU, else on the host.
pub fn of_tensors<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    default(&candidates.iter().copied().filter(|it| it.account.is_framework()).collect::<Vec<_>>())
}

/// What stands for a process or a device: the default, or mappings that dwarf the heap. A program
/// with an allocator of its own, as redis or a compiler, keeps its data there.
pub fn main<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let default = default(candidates)?;
    let least_bytes = default.peak_bytes.saturating_mul(8).max(MIN_MAPPED_BYTES);
    mappings_beside(candidates, default).filter(|it| it.peak_bytes >= least_bytes).or(Some(default))
}

/// The account whose lines say most: the main one, or on a GPU the tensors inside it.
pub fn featured<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let main = main(candidates)?;
    let is_inside = |&Candidate { account, peak_bytes, .. }: &Candidate| {
        account.is_framework()
            && account.is_on_gpu()
            && account.is_on_device_of(main.account)
            && peak_bytes >= main.peak_bytes / 4
    };
    candidates.iter().copied().find(is_inside).or(Some(main))
}

fn mappings_beside<'a>(candidates: &[Candidate<'a>], heap: Candidate) -> Option<Candidate<'a>> {
    let is_beside = |it: &Candidate| {
        (heap.account.layer, it.account.layer) == (Some(Layer::Heap), Some(Layer::Mmap))
            && it.account.is_on_device_of(heap.account)
    };
    candidates.iter().copied().find(is_beside)
}

/// Beside a heap that is shown: its host's mappings, which are clearly larger. Python's small objects
/// are there, and all that a program with its own allocator holds.
#[derive(Clone, Debug)]
pub struct LargerMappings {
    pub account: Account,
    pub peak_bytes: u64,
}

pub fn larger_mappings(candidates: &[Candidate], shown_id: usize) -> Option<LargerMappings> {
    let heap = candidates.iter().copied().find(|it| it.id == shown_id)?;
    let Candidate { account, peak_bytes, .. } = mappings_beside(candidates, heap)?;
    (peak_bytes >= heap.peak_bytes + (heap.peak_bytes / 4).max(MIN_MAPPED_BYTES))
        .then(|| LargerMappings { account: account.clone(), peak_bytes })
}
