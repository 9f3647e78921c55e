//! One process's running totals. Every change is written through here.

use super::change::{Change, Event, Gauge, Kind};
use crate::log::LocalAccount;
use memhook_common::{FastMap, grown};
use memhook_format::chunk::Malformed;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// No machine has more, and sums of such totals cannot overflow.
const MAX_TOTAL_BYTES: u64 = 1 << 50;

/// A live block, as far as accounts care.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Charge {
    pub account: LocalAccount,
    pub origin: u32,
    pub bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Books {
    pub time_ns: u64,
    pub changes: Vec<Change>,
    /// A forked child may free what its parent allocated.
    pub has_inherited_blocks: bool,
    pub failure_counts: BTreeMap<LocalAccount, u64>,
    totals: Vec<u64>,
    gauges: FastMap<(LocalAccount, usize), u64>,
}

impl Books {
    #[inline(always)]
    fn push(&mut self, kind: Kind, account: LocalAccount, origin: u32, key: u64, delta_bytes: i64) {
        self.changes.push(Change {
            time_ns: self.time_ns,
            delta_bytes,
            key,
            origin,
            account,
            kind,
        });
    }

    pub fn total(&self, account: LocalAccount) -> u64 {
        self.totals.get(account.index()).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn allocate(
        &mut self,
        key: u64,
        Charge { account, origin, bytes }: Charge,
    ) -> Result<(), Malformed> {
        let total = grown(&mut self.totals, account.index(), || 0);
        *total = total.checked_add(bytes).filter(|&sum| sum <= MAX_TOTAL_BYTES).ok_or(Malformed)?;
        self.push(Kind::Allocate, account, origin, key, bytes as i64);
        Ok(())
    }

    /// `kind` is `Free`, `Shrink` or `Abandon`.
    #[inline(always)]
    pub fn release(&mut self, kind: Kind, key: u64, Charge { account, origin, bytes }: Charge) {
        self.totals[account.index()] -= bytes;
        self.push(kind, account, origin, key, -(bytes as i64));
    }

    #[cold]
    pub fn anomaly(&mut self, account: LocalAccount) {
        self.push(Kind::Anomaly, account, 0, 0, 0);
    }

    #[cold]
    pub fn unknown_free(&mut self, account: LocalAccount) {
        if !self.has_inherited_blocks {
            self.anomaly(account);
        }
    }

    pub fn event(&mut self, event: Event, origin: u32, key: u64) {
        self.push(Kind::Event(event), LocalAccount::default(), origin, key, 0);
    }

    pub fn failure(&mut self, account: LocalAccount, origin: u32, number: u64) {
        *self.failure_counts.entry(account).or_default() += 1;
        self.push(Kind::Event(Event::Failure), account, origin, number, 0);
    }

    pub fn gauge(&self, account: LocalAccount, gauge: Gauge) -> Option<u64> {
        self.gauges.get(&(account, gauge as usize)).copied()
    }

    pub fn gauges(&self) -> impl Iterator<Item = (LocalAccount, Gauge, u64)> {
        self.gauges.iter().map(|(&(account, gauge), &bytes)| (account, Gauge::ALL[gauge], bytes))
    }

    pub fn set_gauge(&mut self, account: LocalAccount, gauge: Gauge, bytes: u64) {
        let bytes = bytes.min(MAX_TOTAL_BYTES);
        let old = self.gauge(account, gauge);
        if old != Some(bytes) {
            self.gauges.insert((account, gauge as usize), bytes);
            self.push(Kind::Gauge(gauge), account, 0, 0, bytes as i64 - old.unwrap_or(0) as i64);
        }
    }

    pub fn move_gauge(&mut self, account: LocalAccount, gauge: Gauge, delta_bytes: i64) {
        self.set_gauge(
            account,
            gauge,
            self.gauge(account, gauge).unwrap_or(0).saturating_add_signed(delta_bytes),
        );
    }

    /// Ends the process, and takes what it holds out of the accounts.
    pub fn end(&mut self, live: impl Iterator<Item = Charge>) {
        self.event(Event::End, 0, 0);
        let mut by_origin: FastMap<u32, (Charge, u64)> = FastMap::default();
        for charge in live {
            let (sum, blocks) =
                by_origin.entry(charge.origin).or_insert((Charge { bytes: 0, ..charge }, 0));
            sum.bytes += charge.bytes;
            *blocks += 1;
        }
        let mut sums: Vec<_> = by_origin.into_values().collect();
        sums.sort_by_key(|(sum, _)| sum.origin);
        sums.into_iter().for_each(|(sum, blocks)| self.release(Kind::Abandon, blocks, sum));
        let mut gauges: Vec<_> = self.gauges.keys().copied().collect();
        gauges.sort();
        gauges
            .into_iter()
            .for_each(|(account, gauge)| self.set_gauge(account, Gauge::ALL[gauge], 0));
    }
}
