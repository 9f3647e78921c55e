//! Values by id.

use foldhash::fast::RandomState;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::hash::{BuildHasher, Hash};

/// Id 0 is the default value.
#[derive(Clone)]
pub struct Interner<T> {
    values: Vec<T>,
    /// Of the values that came through `id`.
    ids: hashbrown::HashTable<u32>,
    hasher: RandomState,
}

impl<T: Default + Eq + Hash> Default for Interner<T> {
    fn default() -> Self {
        let mut interner =
            Self { values: Vec::new(), ids: Default::default(), hasher: Default::default() };
        interner.id(T::default());
        interner
    }
}

impl<T: Eq + Hash> Interner<T> {
    /// Gives equal values one id.
    #[inline]
    pub fn id(&mut self, value: T) -> u32 {
        let (values, hasher) = (&self.values, &self.hasher);
        let hash = hasher.hash_one(&value);
        if let Some(&id) = self.ids.find(hash, |&id| values[id as usize] == value) {
            return id;
        }
        let id = values.len() as u32;
        self.ids.insert_unique(hash, id, |&id| hasher.hash_one(&values[id as usize]));
        self.push(value)
    }

    /// A new id in any case. `id` gives the first that a value has got.
    pub(super) fn unshared_id(&mut self, value: T) -> u32
    where
        T: Copy,
    {
        let next = self.values.len() as u32;
        if self.id(value) == next { next } else { self.push(value) }
    }

    /// Gives a new id without looking: for the millions of values that are known to be new.
    #[inline(always)]
    pub(super) fn push(&mut self, value: T) -> u32 {
        self.values.push(value);
        self.values.len() as u32 - 1
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> &T {
        &self.values[id as usize]
    }

    /// Gives back the memory that `id` needs, which from now on may repeat a value.
    pub(super) fn close(&mut self) {
        self.ids = hashbrown::HashTable::new();
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

impl<T: Serialize> Serialize for Interner<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.values, Vec::from_iter(&self.ids)).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de> + Hash> Deserialize<'de> for Interner<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (values, listed) = <(Vec<T>, Vec<u32>)>::deserialize(deserializer)?;
        let (mut ids, hasher) = (hashbrown::HashTable::new(), RandomState::default());
        let hash = |&id: &u32| values.get(id as usize).map_or(0, |value| hasher.hash_one(value));
        listed.into_iter().for_each(|id| _ = ids.insert_unique(hash(&id), id, hash));
        Ok(Self { values, ids, hasher })
    }
}
