//! New positions for the entries of a list that loses some, and for all that refers to them.

use std::collections::BTreeMap;

/// By old position. Those that stay keep their order.
pub struct Renumbering(Vec<Option<usize>>);

impl Renumbering {
    pub fn new(stays: impl Iterator<Item = bool>) -> Self {
        let mut positions = 0..;
        Self(stays.map(|stays| stays.then(|| positions.next()).flatten()).collect())
    }

    pub fn get(&self, old: usize) -> Option<usize> {
        self.0[old]
    }

    /// For a position that is known to stay.
    pub fn apply(&self, position: &mut usize) {
        *position = self.get(*position).expect("nothing refers to an entry that goes");
    }

    /// For a list by position, which may be shorter.
    pub fn retain<T>(&self, list: &mut Vec<T>) {
        let mut new = self.0.iter();
        list.retain(|_| new.next().is_some_and(Option::is_some));
    }

    pub fn rekey<T>(&self, map: &mut BTreeMap<usize, T>) {
        let entries = std::mem::take(map).into_iter();
        *map = entries.filter_map(|(old, value)| Some((self.get(old)?, value))).collect();
    }
}
