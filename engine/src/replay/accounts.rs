//! The accounts of a whole run: one for each host, device and layer.

use crate::log::LocalAccount;
use crate::run::{Process, Run};
use memhook_common::{Renumbering, grown};
use memhook_format::note::Note;
use memhook_format::record::{Layer, Place};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// A position in `Run::hosts`.
    pub host: usize,
    /// `cpu` or `cuda:N`; an imported trace has its own names.
    pub device: String,
    pub layer_name: String,
    pub layer: Option<Layer>,
    pub place: Place,
    /// A position in `Run::devices`.
    pub gpu: Option<usize>,
}

impl Account {
    /// As the run as a whole knows it.
    pub fn merged(run: &Run, process: &Process, local: LocalAccount) -> Self {
        let gpu =
            if let Place::Gpu(ordinal) = local.place() { process.device_of(ordinal) } else { None };
        Self::at(
            process,
            local,
            gpu.map_or(local.place(), |gpu| Place::Gpu(run.devices[gpu].ordinal)),
            gpu,
        )
    }

    /// As the process itself knows it.
    pub fn own(run: &Run, process: &Process, local: LocalAccount) -> Self {
        Self::at(process, local, local.place(), Self::merged(run, process, local).gpu)
    }

    /// For a position in `Run::devices`.
    pub fn driver_of(run: &Run, gpu: usize) -> Self {
        let (host, ordinal) = (run.devices[gpu].host, run.devices[gpu].ordinal);
        let (device, layer_name) = (format!("cuda:{ordinal}"), Layer::Driver.name().into());
        Self {
            host,
            device,
            layer_name,
            layer: Some(Layer::Driver),
            place: Place::Gpu(ordinal),
            gpu: Some(gpu),
        }
    }

    fn at(process: &Process, local: LocalAccount, place: Place, gpu: Option<usize>) -> Self {
        let named = process.log.notes.iter().find_map(|note| match note {
            Note::AccountName { layer, place, device, name }
                if (*layer, *place) == (local.layer_code(), local.place().code()) =>
            {
                Some((device.clone(), name.clone()))
            }
            _ => None,
        });
        let (device, layer_name) = named.unwrap_or_else(|| {
            let device = if let Place::Gpu(ordinal) = place {
                format!("cuda:{ordinal}")
            } else {
                "cpu".into()
            };
            (
                device,
                local.layer().map_or_else(
                    || format!("layer{}", local.layer_code()),
                    |layer| layer.name().into(),
                ),
            )
        });
        Self { host: process.host, device, layer_name, layer: local.layer(), place, gpu }
    }

    pub fn is_on_gpu(&self) -> bool {
        matches!(self.place, Place::Gpu(_))
    }

    /// The layer that a device alone stands for.
    pub fn is_headline(&self) -> bool {
        matches!(self.layer, Some(Layer::Driver | Layer::Heap))
    }

    pub fn is_framework(&self) -> bool {
        matches!(self.layer, Some(Layer::Torch | Layer::Tensorflow))
    }

    pub fn is_on_device_of(&self, other: &Self) -> bool {
        (self.host, &self.device) == (other.host, &other.device)
    }

    /// GPUs first.
    pub fn order(&self) -> impl Ord + use<> {
        (self.host, self.place, self.device.clone(), self.layer, self.layer_name.clone())
    }

    /// "cuda:0 driver", with the host if the run has several.
    pub fn label(&self, run: &Run) -> String {
        let host = run.host_prefix(self.host);
        format!("{host}{} {}", self.device, self.layer_name)
    }
}

const UNSEEN: u32 = u32::MAX;

/// Accounts are numbered as they turn up, which is the same in each replay of the same processes.
#[derive(Default, Serialize, Deserialize)]
pub struct Accounts {
    pub list: Vec<Account>,
    pub(super) totals: Vec<u64>,
    /// By process and local account.
    ids: Vec<Vec<u32>>,
}

impl Accounts {
    #[inline(always)]
    pub(super) fn id(&mut self, run: &Run, process: usize, local: LocalAccount) -> usize {
        self.find(process, local).unwrap_or_else(|| self.add(run, process, local))
    }

    #[inline(always)]
    pub fn find(&self, process: usize, local: LocalAccount) -> Option<usize> {
        self.ids.get(process)?.get(local.index()).filter(|&&id| id != UNSEEN).map(|&id| id as usize)
    }

    /// Those that a process has used, or failed to allocate in.
    pub fn of_process(&self, process: usize) -> impl Iterator<Item = usize> {
        let ids = self.ids.get(process).into_iter().flatten();
        ids.filter(|&&id| id != UNSEEN).map(|&id| id as usize)
    }

    pub(super) fn renumber_processes(&mut self, new: &Renumbering) {
        new.retain(&mut self.ids);
    }

    /// A run that is being followed may have numbered its hosts and GPUs anew.
    pub(super) fn rename(&mut self, run: &Run) {
        for (process, ids) in run.processes.iter().zip(&self.ids) {
            for (local, &id) in (0..=u16::MAX).zip(ids).filter(|(_, id)| **id != UNSEEN) {
                self.list[id as usize] = Account::merged(run, process, LocalAccount(local));
            }
        }
    }

    #[cold]
    fn add(&mut self, run: &Run, process: usize, local: LocalAccount) -> usize {
        let account = Account::merged(run, &run.processes[process], local);
        let id = self.list.iter().position(|known| *known == account).unwrap_or_else(|| {
            self.list.push(account);
            self.totals.push(0);
            self.list.len() - 1
        });
        *grown(grown(&mut self.ids, process, Vec::new), local.index(), || UNSEEN) = id as u32;
        id
    }
}
