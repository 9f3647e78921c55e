//! Interning: each distinct path of frames is defined in the log once, and then named by number.

use crate::recorder::lane::{Event, Lane};
use foldhash::fast::FixedState;
use memhook_format::record::Record;
use std::hash::{BuildHasher, Hash};

/// A full cache starts again, which costs only repeated definitions.
const MAX_CACHE_ENTRIES: usize = 1 << 19;

/// A map that is bounded, and that forgets rather than fails when memory runs out.
pub struct Cache<K, V>(hashbrown::HashMap<K, V, FixedState>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(hashbrown::HashMap::default())
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(key)
    }

    pub fn put(&mut self, key: K, value: V) {
        if self.0.len() >= MAX_CACHE_ENTRIES {
            self.clear();
        }
        if self.0.try_reserve(1).is_ok() {
            self.0.insert(key, value);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

pub type Node = u32;
pub const ROOT: Node = 0;

const NATIVE: u32 = 0;
const PYTHON: u32 = 1;
const JOINED: u32 = 2;
const OPERATOR: u32 = 3;
const CUT: u32 = 4;

const MAX_LATEST: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
struct Link {
    parent: Node,
    address: u64,
}

const NO_LINK: Link = Link { parent: Node::MAX, address: 0 };

#[derive(Default)]
pub struct Tree {
    /// By kind, parent and what tells siblings apart.
    nodes: Cache<(u64, u64), Node>,
    node_count: Node,
    /// The parent and address of each of the latest nodes that is a native frame. A new stack's
    /// frames are numbered in a row, so most are found here, next to their parent, and need no entry
    /// in `nodes`. Importing PyTorch makes millions.
    latest: Vec<Link>,
}

impl Tree {
    #[inline(always)]
    fn intern(&mut self, lane: &mut Lane, key: (u32, Node, u64), definition: &Event) -> Node {
        let key = table_key(key);
        self.nodes.get(&key).copied().unwrap_or_else(|| self.add(lane, key, definition))
    }

    #[inline(never)]
    fn add(&mut self, lane: &mut Lane, key: (u64, u64), definition: &Event) -> Node {
        let Some(node) = self.node_count.checked_add(1) else { return ROOT };
        lane.define(definition);
        self.node_count = node;
        let link = match *definition {
            Record::NativeFrame { parent, address } if parent + 1 == u64::from(node) => {
                Link { parent: node - 1, address }
            }
            _ => NO_LINK,
        };
        if self.latest.len() < MAX_LATEST && self.latest.try_reserve(1).is_ok() {
            self.latest.push(link);
        } else {
            self.latest.clear();
        }
        if link == NO_LINK {
            self.nodes.put(key, node);
        }
        node
    }

    /// Where a stack starts: at the root if it is whole.
    pub fn base(&mut self, lane: &mut Lane, is_whole: bool) -> Node {
        if is_whole { ROOT } else { self.intern(lane, (CUT, ROOT, 0), &Record::StackCut {}) }
    }

    #[inline(always)]
    pub fn native(&mut self, lane: &mut Lane, parent: Node, address: u64) -> Node {
        let (key, definition) =
            ((NATIVE, parent, address), Record::NativeFrame { parent: parent.into(), address });
        let newer_count = (self.node_count - parent) as usize;
        match self.latest.len().checked_sub(newer_count).and_then(|next| self.latest.get(next)) {
            Some(&link) if link == (Link { parent, address }) => parent + 1,
            // The newest node has no children yet.
            _ if newer_count == 0 => self.add(lane, table_key(key), &definition),
            _ => self.intern(lane, key, &definition),
        }
    }

    pub fn python(
        &mut self,
        lane: &mut Lane,
        parent: Node,
        code: u32,
        line: u32,
        is_entry: bool,
    ) -> Node {
        let (code, line, is_entry) = (code.into(), line.into(), is_entry.into());
        let definition = Record::PythonFrame { parent: parent.into(), code, line, is_entry };
        self.intern(lane, (PYTHON, parent, code << 32 | line << 1 | is_entry), &definition)
    }

    #[inline(always)]
    pub fn joined(&mut self, lane: &mut Lane, native: Node, python: Node) -> Node {
        let definition = Record::JoinedStack { native: native.into(), python: python.into() };
        self.intern(lane, (JOINED, native, python.into()), &definition)
    }

    pub fn operator(&mut self, lane: &mut Lane, parent: Node, name: &[u8]) -> Node {
        let key = foldhash::quality::FixedState::default().hash_one(name);
        self.intern(
            lane,
            (OPERATOR, parent, key),
            &Record::OperatorName { parent: parent.into(), name },
        )
    }

    pub fn forget_addresses(&mut self) {
        self.nodes.clear();
        self.latest.clear();
    }
}

#[inline(always)]
fn table_key((kind, parent, distinction): (u32, Node, u64)) -> (u64, u64) {
    (u64::from(kind) << 32 | u64::from(parent), distinction)
}
