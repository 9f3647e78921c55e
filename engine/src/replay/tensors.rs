//! The frameworks' live tensors, and what becomes known of them.

use super::books::{Books, Charge};
use super::change::{Event, Gauge, Kind};
use super::origins::Origins;
use super::phases::Phases;
use super::traits::Traits;
use crate::log::LocalAccount;
use memhook_common::FastMap;
use memhook_format::chunk::Malformed;
use memhook_format::record::{Layer, Phase, Place, Role};
use serde::{Deserialize, Serialize};

/// At this size, `outside_weights` is emptied. That loses little, because the recorder labels all
/// live weights again each time it reads a tree of modules.
const MAX_OUTSIDE_WEIGHTS: usize = 1 << 18;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tensor {
    pub serial: u64,
    pub charge: Charge,
    pub role: Role,
    /// The run of a phase in which it was allocated. If it is freed in the same one, it is a
    /// temporary. See `Phases`.
    stretch: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tensors {
    /// Keyed by the account as the record names it, and the address. That account may have no
    /// device, and only mean "wherever this address lies".
    live: FastMap<(LocalAccount, u64), Tensor>,
    /// The accounts in which PyTorch has made tensors. A label gives only an address, so each of
    /// these is tried.
    torch_accounts: Vec<LocalAccount>,
    /// The modules of weights that lie outside PyTorch's allocator, as in a mapped file, by their
    /// address.
    outside_weights: FastMap<u64, u32>,
    pub last_serial: u64,
    /// The account of the last tensor. It is the best guess for an event whose address is unknown.
    last_account: Option<LocalAccount>,
    /// What the framework has last said that an account's tensors take.
    last_reported: Option<(LocalAccount, u64)>,
    /// Our sum and the framework's, the first time that they differed.
    pub disagreement: Option<(u64, u64)>,
}

impl Tensors {
    /// `charge` has an origin with its traits, among which is `role`.
    pub fn allocate(
        &mut self,
        books: &mut Books,
        key: (LocalAccount, u64),
        charge: Charge,
        (role, stretch): (Role, u64),
    ) -> Result<(), Malformed> {
        if let Some(old) = self.live.remove(&key) {
            books.anomaly(charge.account);
            books.release(Kind::Free, old.serial, old.charge);
        }
        self.last_serial += 1;
        books.allocate(self.last_serial, charge)?;
        self.live.insert(key, Tensor { serial: self.last_serial, charge, role, stretch });
        self.last_account = Some(charge.account);
        if key.0.layer() == Some(Layer::Torch) && !self.torch_accounts.contains(&key.0) {
            self.torch_accounts.insert(0, key.0);
        }
        Ok(())
    }

    /// If `origins` is given and the tensor was a temporary, its free gets an origin with that
    /// role.
    pub fn free(
        &mut self,
        books: &mut Books,
        (named, address): (LocalAccount, u64),
        phases: &Phases,
        origins: Option<&mut Origins>,
    ) {
        match self.live.remove(&(named, address)) {
            Some(Tensor { serial, mut charge, role, stretch }) => {
                let may_be_temporary = matches!(role, Role::Other | Role::Offered);
                if let Some(origins) =
                    origins.filter(|_| may_be_temporary && phases.is_running(stretch))
                {
                    let traits =
                        Traits { role: Role::Temporary, ..origins.traits_of(charge.origin) };
                    charge.origin = origins.with_traits(charge.origin, traits);
                }
                books.release(Kind::Free, serial, charge)
            }
            // TensorFlow frees tensors and other things through one function.
            None if named == LocalAccount::on_host(Layer::Tensorflow) => {}
            None => books.unknown_free(self.likely_account(named, None)),
        }
    }

    fn key_at(&self, address: u64) -> Option<(LocalAccount, u64)> {
        self.torch_accounts.iter().map(|&it| (it, address)).find(|key| self.live.contains_key(key))
    }

    pub fn serial_at(&self, address: u64) -> Option<u64> {
        self.key_at(address).map(|key| self.live[&key].serial)
    }

    /// `None` unless there are weights at this address.
    fn module_of_weights(&self, origins: &Origins, address: u64) -> Option<u32> {
        match self.key_at(address).map(|key| &self.live[&key]) {
            Some(it) => {
                (it.role == Role::Weights).then(|| origins.traits_of(it.charge.origin).module)
            }
            None => self.outside_weights.get(&address).copied(),
        }
    }

    /// Applies a `TensorRole`.
    pub fn label(
        &mut self,
        books: &mut Books,
        origins: &mut Origins,
        phases: &Phases,
        role: Role,
        [address, module, owner]: [u64; 3],
    ) {
        let owners = (owner != 0).then(|| self.module_of_weights(origins, owner)).flatten();
        // An input with `requires_grad` gets a gradient too, but only a parameter's has this role.
        if role == Role::Gradients && owner != 0 && owners.is_none() {
            return;
        }
        let module = owners.unwrap_or(origins.modules.known(module));
        let Some(tensor) = self.key_at(address).and_then(|key| self.live.get_mut(&key)) else {
            return self.note_outside(address, role, module);
        };
        let old = origins.traits_of(tensor.charge.origin);
        // While it recomputes, checkpointing saves older tensors too, such as a mask. The forward
        // pass did not save those, so they are no activations.
        let is_older = old.phase != Phase::Backward && !phases.is_running(tensor.stretch);
        let is_number = tensor.role == Role::Temporary;
        if role == Role::Activations && (is_number || (is_older && phases.is_in_backward())) {
            return;
        }
        // A bucket of DDP holds the gradients of many modules, and belongs to the module around
        // them all.
        let is_shared = owners.is_some() && role == tensor.role;
        let shared = is_shared.then(|| origins.modules.around(old.module, module)).flatten();
        let module = if module == 0 { old.module } else { shared.unwrap_or(module) };
        if role > tensor.role || (role == tensor.role && module != old.module) {
            tensor.role = role;
            tensor.charge.origin =
                origins.with_traits(tensor.charge.origin, Traits { role, module, ..old });
            books.event(Event::Relabel, tensor.charge.origin, tensor.serial);
        }
    }

    fn note_outside(&mut self, address: u64, role: Role, module: u32) {
        if role == Role::Weights {
            if self.outside_weights.len() == MAX_OUTSIDE_WEIGHTS {
                self.outside_weights.clear();
            }
            let known = self.outside_weights.entry(address).or_default();
            *known = if module == 0 { *known } else { module };
        }
    }

    pub fn likely_account(&self, named: LocalAccount, hint: Option<Place>) -> LocalAccount {
        let place = hint.or(self.last_account.map(LocalAccount::place)).unwrap_or(Place::Host);
        LocalAccount::new(named.layer_code().into(), place)
            .filter(|_| named.place() == Place::OfAddress)
            .unwrap_or(named)
    }

    pub fn take_totals(
        &mut self,
        books: &mut Books,
        account: LocalAccount,
        allocated_bytes: u64,
        reserved_bytes: u64,
    ) {
        books.set_gauge(account, Gauge::Reserved, reserved_bytes);
        self.last_reported = Some((account, allocated_bytes));
        if books.total(account) != allocated_bytes && !books.has_inherited_blocks {
            self.disagreement.get_or_insert((books.total(account), allocated_bytes));
        }
    }

    pub fn reported_bytes(&self, account: LocalAccount) -> Option<u64> {
        self.last_reported.filter(|last| last.0 == account).map(|(_, bytes)| bytes)
    }

    pub fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.live.values_mut().map(|tensor| &mut tensor.charge.origin)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        self.live.values()
    }

    pub fn by_address(&self) -> impl Iterator<Item = (u64, Charge)> {
        self.live.iter().map(|(&(_, address), tensor)| (address, tensor.charge))
    }

    pub fn live(&self) -> impl Iterator<Item = (u64, Charge)> {
        self.live.values().map(|tensor| (tensor.serial, tensor.charge))
    }
}
