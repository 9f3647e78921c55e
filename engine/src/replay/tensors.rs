//! The frameworks' live tensors.

use super::books::{Books, Charge};
use super::change::{Gauge, Kind};
use crate::log::LocalAccount;
use memhook_common::FastMap;
use memhook_format::chunk::Malformed;
use memhook_format::record::{Layer, Place};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Tensors {
    /// By the account that the record names, which may only say "where the address is", and the
    /// address. Each has its serial number.
    live: FastMap<(LocalAccount, u64), (u64, Charge)>,
    last_serial: u64,
    /// Stands in for that in an event that has no known address.
    last_account: Option<LocalAccount>,
    /// What the framework has last said that an account's tensors take.
    last_reported: Option<(LocalAccount, u64)>,
    /// Our sum and the framework's, the first time that they differed.
    pub disagreement: Option<(u64, u64)>,
}

impl Tensors {
    pub fn allocate(
        &mut self,
        books: &mut Books,
        named: LocalAccount,
        address: u64,
        charge: Charge,
    ) -> Result<(), Malformed> {
        if let Some((serial, old)) = self.live.remove(&(named, address)) {
            books.anomaly(charge.account);
            books.release(Kind::Free, serial, old);
        }
        self.last_serial += 1;
        books.allocate(self.last_serial, charge)?;
        self.live.insert((named, address), (self.last_serial, charge));
        self.last_account = Some(charge.account);
        Ok(())
    }

    pub fn free(&mut self, books: &mut Books, named: LocalAccount, address: u64) {
        match self.live.remove(&(named, address)) {
            Some((serial, charge)) => books.release(Kind::Free, serial, charge),
            // TensorFlow frees tensors and other things through one function.
            None if named == LocalAccount::on_host(Layer::Tensorflow) => {}
            None => books.unknown_free(self.likely_account(named, None)),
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
        self.live.values_mut().map(|(_, charge)| &mut charge.origin)
    }

    pub fn live(&self) -> impl Iterator<Item = Charge> {
        self.live.values().map(|&(_, charge)| charge)
    }
}
