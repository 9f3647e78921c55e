//! The modules' names, each under the number that the log has for it.

use crate::recorder::lane::{Lane, Timing};
use foldhash::quality::FixedState;
use memhook_format::record::{MAX_MODULES, Record};
use std::hash::BuildHasher;

#[derive(Default)]
pub struct Names {
    /// By a hash of the parent's number and the last part.
    numbers: hashbrown::HashMap<u64, u32, foldhash::fast::FixedState>,
    /// By number, less one.
    parents: Vec<u32>,
}

impl Names {
    #[inline(always)]
    pub fn number(&mut self, lane: &mut Lane, parent: u32, part: &[u8]) -> u32 {
        let hash = FixedState::default().hash_one((parent, part));
        self.numbers.get(&hash).copied().unwrap_or_else(|| self.add(lane, hash, parent, part))
    }

    #[cold]
    fn add(&mut self, lane: &mut Lane, hash: u64, parent: u32, name: &[u8]) -> u32 {
        let has_room = self.numbers.try_reserve(1).is_ok() && self.parents.try_reserve(1).is_ok();
        if !has_room || self.parents.len() == MAX_MODULES {
            return parent;
        }
        self.parents.push(parent);
        let number = self.parents.len() as u32;
        self.numbers.insert(hash, number);
        let record = Record::ModuleName { module: number.into(), parent: parent.into(), name };
        lane.write(Timing::Rough, &record);
        number
    }

    /// The innermost module that holds both. A parent's number is below its children's.
    pub fn around(&self, mut one: u32, mut other: u32) -> u32 {
        while one != other {
            let later = if one > other { &mut one } else { &mut other };
            *later = self.parents[*later as usize - 1];
        }
        one
    }
}
