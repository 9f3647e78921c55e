//! What the records of tensors do. A GPU job has more of these than of all other kinds outside the
//! heap, so they take a shorter way than the rest.

use super::{State, account};
use crate::log::LocalAccount;
use crate::replay::books::Charge;
use crate::replay::lanes::Caller;
use crate::replay::origins::Origins;
use memhook_format::chunk::Malformed;
use memhook_format::record::{Place, Role};

impl State {
    /// `named` is the account as the record has it, whose place may only be "of the address".
    #[inline(never)]
    pub(super) fn allocate_tensor(
        &mut self,
        lane: usize,
        named: LocalAccount,
        address: u64,
        bytes: u64,
        stack_number: u64,
    ) -> Result<(), Malformed> {
        let Self { books, cuda, tensors, origins, threads, lanes, .. } = self;
        let (detail, api) = (self.detail, Origins::TENSOR_API);
        let mut caller =
            Caller { lane: &mut lanes[lane], threads, origins, detail, stack_number, api };
        let under = (named.place() != Place::Host)
            .then(|| cuda.put_tensor(books, address, bytes))
            .flatten();
        let account = match named.place() {
            Place::OfAddress => {
                account(named.layer_code().into(), under.unwrap_or(Place::Host).code())?
            }
            _ => named,
        };
        self.failures.note_success(caller.lane.call(account, bytes));
        self.evidence.attempts.go_on(lane, &caller.lane.python, bytes, tensors);
        if under.is_some() {
            cuda.backing.add_tensor(books, account, address..address.saturating_add(bytes));
        }
        let mut origin = caller.origin(account, bytes)?;
        let (traits, stretch) = self.phases.take_next(lane, detail.shapes.then_some(&mut *origins));
        if detail.traits {
            origin = origins.with_traits(origin, traits);
        }
        let charge = Charge { account, origin, bytes };
        tensors.allocate(books, (named, address), charge, (traits.role, stretch))
    }

    #[inline(never)]
    pub(super) fn free_tensor(&mut self, named: LocalAccount, address: u64) {
        let Self { tensors, books, origins, phases, detail, cuda, .. } = self;
        tensors.free(books, (named, address), phases, detail.traits.then_some(origins));
        if named.place() != Place::Host {
            cuda.backing.remove_tensor(books, address);
        }
    }

    /// `fields` are the address, the module and the owner.
    #[inline(never)]
    pub(super) fn label_tensor(&mut self, role: Option<Role>, fields: [u64; 3]) {
        let Self { tensors, books, origins, phases, detail, .. } = self;
        phases.note_training(books, false, matches!(role, Some(Role::Activations | Role::Offered)));
        if let Some(role) = role.filter(|_| detail.traits) {
            tensors.label(books, origins, phases, role, fields);
        }
    }
}
