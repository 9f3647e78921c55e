//! Who allocated: one process's stacks, threads, ranges and calls, by id.

use crate::log::LocalAccount;
use foldhash::fast::RandomState;
use std::hash::{BuildHasher, Hash};

/// Values by id. Id 0 is the default value.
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
    pub fn id(&mut self, value: T) -> u32 {
        let (values, hasher) = (&self.values, &self.hasher);
        let entry = self.ids.entry(
            hasher.hash_one(&value),
            |&id| values[id as usize] == value,
            |&id| hasher.hash_one(&values[id as usize]),
        );
        let id = *entry.or_insert(values.len() as u32).get();
        if id as usize == values.len() {
            self.values.push(value);
        }
        id
    }

    /// Gives a new id without looking: for the millions of values that are known to be new.
    #[inline(always)]
    fn push(&mut self, value: T) -> u32 {
        self.values.push(value);
        self.values.len() as u32 - 1
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> &T {
        &self.values[id as usize]
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

/// What origins tell apart besides stacks. Each costs memory, so only views that need one ask.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    pub threads: bool,
    pub ranges: bool,
    /// Ranges open and close as with `ranges`, but origins keep their ids.
    pub range_events: bool,
    /// Sizes take the place of stacks.
    pub sizes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    pub account: LocalAccount,
    pub api: u32,
    pub stack: u32,
    pub lineage: u32,
    pub thread: u32,
    pub range: u32,
    /// The range is that of the thread that started this one.
    pub is_range_inherited: bool,
    pub block_bytes: u64,
}

/// A node of the stack tree. Each names a lower id, so no chain loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum StackNode {
    #[default]
    Root,
    /// The root of stacks whose outer frames are missing.
    Cut,
    /// `offset` is a return address less the module's bias. Module 0 is unknown code.
    Native {
        parent: u32,
        module: u16,
        offset: u64,
    },
    Python {
        parent: u32,
        code: u32,
        line: u32,
        is_entry: bool,
    },
    Joined {
        native: u32,
        python: u32,
    },
    Operator {
        parent: u32,
        name: u32,
    },
}

const _: () = assert!(size_of::<StackNode>() == 16);

impl StackNode {
    /// The highest id that it names.
    #[inline(always)]
    fn newest_parent(self) -> u32 {
        match self {
            Self::Root | Self::Cut => 0,
            Self::Native { parent, .. }
            | Self::Python { parent, .. }
            | Self::Operator { parent, .. } => parent,
            Self::Joined { native, python } => native.max(python),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Binary {
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PythonCode {
    pub file: String,
    pub function: String,
}

/// Where a thread was started, and where that thread was. Id 0 is a thread of unknown descent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lineage {
    pub stack: u32,
    pub parent: u32,
}

/// Id 0 is no range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Range {
    pub parent: u32,
    pub name: u32,
}

#[derive(Clone, Debug, Default)]
pub struct ThreadName {
    pub tid: u64,
    pub name: String,
}

#[derive(Default)]
pub struct Origins {
    pub origins: Interner<Origin>,
    pub stacks: Interner<StackNode>,
    pub binaries: Interner<Binary>,
    pub codes: Interner<PythonCode>,
    pub lineages: Interner<Lineage>,
    pub ranges: Interner<Range>,
    /// Of calls, ranges and operators.
    pub names: Interner<String>,
    pub threads: Vec<ThreadName>,
    /// By stack: the origin that it last had, or 0.
    last_origins: Vec<u32>,
}

impl Origins {
    /// A new stack is mostly a chain of new nodes. One that directly follows its parent is found
    /// there, which keeps most nodes out of the hash table and its cache misses.
    #[inline(always)]
    pub(super) fn stack(&mut self, node: StackNode) -> u32 {
        let next = node.newest_parent() + 1;
        match self.stacks.values.get(next as usize) {
            None => self.stacks.push(node),
            Some(found) if *found == node => next,
            Some(_) => self.stacks.id(node),
        }
    }

    /// Most stacks only ever have one origin, which then needs no lookup.
    #[inline(always)]
    pub(super) fn origin(&mut self, origin: Origin) -> u32 {
        if self.last_origins.len() <= origin.stack as usize {
            self.last_origins.resize(origin.stack as usize + 1024, 0);
        }
        let last = &mut self.last_origins[origin.stack as usize];
        if *last == 0 {
            *last = self.origins.push(origin);
        } else if *self.origins.get(*last) != origin {
            *last = self.origins.id(origin);
        }
        *last
    }

    /// "outer > inner"
    pub fn range_path(&self, range: u32) -> String {
        let chain = std::iter::successors(Some(range), |&id| Some(self.ranges.get(id).parent))
            .take_while(|&id| id != 0);
        let mut names: Vec<_> =
            chain.map(|id| self.names.get(self.ranges.get(id).name).as_str()).collect();
        names.reverse();
        names.join(" > ")
    }
}
