//! The tensors that each process held on a device at its last failure there. Which failure mattered
//! is known only at the end, and it is nearly always that one.

use super::held_blocks::{Block, HeldBlocks};
use super::holdings::Held;
use crate::replay::{Burst, Change, Event, Kind, Observer, Step};
use memhook_common::{Renumbering, grown};
use memhook_format::record::{Layer, Place};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct OnDevice {
    place: Place,
    /// The id of its `torch` account.
    account: usize,
    tensors: HeldBlocks,
    failure_count: u64,
    last_failure: Option<u64>,
}

/// By process.
#[derive(Default, Serialize, Deserialize)]
pub struct TensorsAtFailure(Vec<Vec<OnDevice>>);

impl TensorsAtFailure {
    pub fn renumber_processes(&mut self, new: &Renumbering) {
        new.retain(&mut self.0);
        self.0.iter_mut().flatten().for_each(|device| device.tensors.renumber_processes(new));
    }

    /// With their account, if the failure of this number was the last on its device.
    pub fn held(&self, process: usize, failure: u64) -> Option<(usize, Vec<Held>)> {
        let device = self.0.get(process)?.iter().find(|it| it.last_failure == Some(failure))?;
        let held = device.tensors.held(device.failure_count);
        Some((device.account, held.into_iter().map(Held::of_tensor).collect()))
    }
}

impl Observer for TensorsAtFailure {
    #[inline(always)]
    fn step(&mut self, &Step { process, account, change, .. }: &Step) {
        if change.account.layer() != Some(Layer::Torch) {
            return;
        }
        let devices = grown(&mut self.0, process, Vec::new);
        let position = devices.iter().position(|it| it.account == account).unwrap_or(devices.len());
        let OnDevice { tensors, failure_count, .. } = grown(devices, position, || {
            let (place, tensors) = (change.account.place(), HeldBlocks::default());
            OnDevice { place, account, tensors, failure_count: 0, last_failure: None }
        });
        let (id, origin, bytes) = ((process, change.key), change.origin, change.delta_bytes as u64);
        match change.kind {
            Kind::Allocate => {
                tensors.allocate(id, Block { origin, bytes, born_epoch: *failure_count })
            }
            Kind::Free => tensors.free(id, Some(origin), *failure_count),
            _ => {}
        }
    }

    fn burst(&mut self, _: &Burst) {}

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        for device in self.0.get_mut(process).into_iter().flatten() {
            match event {
                Event::Relabel => _ = device.tensors.relabel((process, change.key), change.origin),
                Event::Failure if change.account.place() == device.place => {
                    device.failure_count += 1;
                    device.last_failure = Some(change.key);
                }
                Event::End if device.last_failure.is_none() => {
                    device.tensors = HeldBlocks::default()
                }
                _ => {}
            }
        }
    }

    fn renumber_origins(&mut self, process: usize, new_id: &mut dyn FnMut(u32) -> u32) {
        for device in self.0.get_mut(process).into_iter().flatten() {
            device.tensors.origins_mut(process).for_each(|origin| *origin = new_id(*origin));
        }
    }
}
