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

/// A list that is written as it is made.
struct Streamed<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// It is saved as its values, and for each one whether `id` finds it.
impl<T> Interner<T> {
    pub(super) fn serialize_as<'a, S: Serializer, Saved: Serialize>(
        &'a self,
        serializer: S,
        saved: impl Fn(u32, &'a T) -> Saved + Clone,
    ) -> Result<S::Ok, S::Error> {
        let mut listed = vec![false; self.values.len()];
        self.ids.iter().for_each(|&id| listed[id as usize] = true);
        let values = self.values.iter().enumerate().map(move |(id, value)| saved(id as u32, value));
        (Streamed(values), listed).serialize(serializer)
    }

    pub(super) fn of_saved(values: Vec<T>, listed: Vec<bool>) -> Self
    where
        T: Hash,
    {
        let listed_count = listed.iter().filter(|&&it| it).count();
        let (mut ids, hasher) =
            (hashbrown::HashTable::with_capacity(listed_count), RandomState::default());
        let hash = |&id: &u32| hasher.hash_one(&values[id as usize]);
        for (id, _) in (0..values.len() as u32).zip(listed).filter(|it| it.1) {
            ids.insert_unique(hash(&id), id, hash);
        }
        Self { values, ids, hasher }
    }
}

impl<T: Serialize> Serialize for Interner<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.serialize_as(serializer, |_, value| value)
    }
}

impl<'de, T: Deserialize<'de> + Hash> Deserialize<'de> for Interner<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer)
            .map(|(values, listed)| Self::of_saved(values, listed))
    }
}
