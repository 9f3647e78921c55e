//! What kept each tensor alive, whenever the recorder took a census of Python's objects.

use crate::log::LocalAccount;
use crate::replay::books::Charge;
use crate::replay::tensors::Tensors;
use memhook_common::FastMap;
use memhook_format::record::{CensusOccasion, holder_flags};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Beyond this number, the periodic census that is closest in time to its neighbours is dropped.
const MAX_CENSUSES: usize = 64;

/// The blocks of one holder and one origin.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CensusRow {
    pub account: LocalAccount,
    /// A position in `Census::holders`, unless no Python object holds them.
    pub holder: Option<usize>,
    pub origin: u32,
    pub bytes: u64,
    pub blocks: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Holder {
    pub path: String,
    flags: u64,
}

impl Holder {
    pub fn is_garbage(&self) -> bool {
        self.flags & holder_flags::GARBAGE != 0
    }

    pub fn is_through_graph(&self) -> bool {
        self.flags & holder_flags::THROUGH_GRAPH != 0
    }

    pub fn is_through_traceback(&self) -> bool {
        self.flags & holder_flags::THROUGH_TRACEBACK != 0
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Census {
    pub time_ns: u64,
    pub occasion: CensusOccasion,
    pub holders: Vec<Holder>,
    /// Every tensor that was live is in one.
    pub rows: Vec<CensusRow>,
}

impl Census {
    pub fn holder_of(&self, row: &CensusRow) -> Option<&Holder> {
        self.holders.get(row.holder?)
    }

    pub fn garbage(&self) -> impl Iterator<Item = &CensusRow> + Clone {
        self.rows.iter().filter(|row| self.holder_of(row).is_some_and(Holder::is_garbage))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Censuses {
    /// In order of time.
    pub finished: Vec<Census>,
    /// With each named tensor's holder, by its serial number.
    open: Option<(Census, FastMap<u64, usize>)>,
}

impl Censuses {
    pub(in crate::replay) fn begin(&mut self, time_ns: u64, occasion: u64) {
        let occasion = CensusOccasion::from_code(occasion).unwrap_or(CensusOccasion::Periodic);
        let census = Census { time_ns, occasion, holders: Vec::new(), rows: Vec::new() };
        self.open = Some((census, FastMap::default()));
    }

    pub(in crate::replay) fn add_holder(&mut self, path: String, flags: u64) {
        if let Some((census, _)) = &mut self.open {
            census.holders.push(Holder { path, flags });
        }
    }

    pub(in crate::replay) fn add_block(&mut self, tensors: &Tensors, address: u64) {
        if let Some((census, holders)) = &mut self.open
            && let Some(holder) = census.holders.len().checked_sub(1)
            && let Some(serial) = tensors.serial_at(address)
        {
            holders.entry(serial).or_insert(holder);
        }
    }

    pub(in crate::replay) fn end(&mut self, tensors: &Tensors) {
        let Some((mut census, holders)) = self.open.take() else { return };
        let mut sums = BTreeMap::<_, [u64; 2]>::new();
        for tensor in tensors.all() {
            let Charge { account, origin, bytes } = tensor.charge;
            let sum =
                sums.entry((account, holders.get(&tensor.serial).copied(), origin)).or_default();
            *sum = [sum[0] + bytes, sum[1] + 1];
        }
        census.rows.extend(sums.into_iter().map(|((account, holder, origin), [bytes, blocks])| {
            CensusRow { account, holder, origin, bytes, blocks }
        }));
        self.finished.push(census);
        if self.finished.len() > MAX_CENSUSES {
            self.thin();
        }
    }

    /// Drops one census. It is never the fullest, nor the one with the most garbage.
    fn thin(&mut self) {
        let all = &self.finished;
        let most = |bytes: fn(&Census) -> u64| (0..all.len()).max_by_key(|&at| bytes(&all[at]));
        let kept = [
            most(|census| census.rows.iter().map(|row| row.bytes).sum()),
            most(|census| census.garbage().map(|row| row.bytes).sum()),
        ];
        let worth = |&at: &usize| {
            (
                all[at].occasion != CensusOccasion::Periodic,
                all[at + 1].time_ns - all[at - 1].time_ns,
            )
        };
        if let Some(at) =
            (1..all.len() - 1).filter(|&at| !kept.contains(&Some(at))).min_by_key(worth)
        {
            self.finished.remove(at);
        }
    }

    pub fn nearest(&self, time_ns: u64) -> Option<&Census> {
        self.finished.iter().min_by_key(|census| census.time_ns.abs_diff(time_ns))
    }

    pub(super) fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.finished.iter_mut().flat_map(|census| &mut census.rows).map(|row| &mut row.origin)
    }
}
