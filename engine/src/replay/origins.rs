//! Who allocated: one process's stacks, threads, ranges and calls, by id.

use super::interner::Interner;
use super::traits::{Modules, Traits};
use crate::log::LocalAccount;
use memhook_common::FastMap;
use memhook_format::record::{HeapApi, Role};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub account: LocalAccount,
    pub api: u32,
    pub stack: u32,
    pub lineage: u32,
    pub thread: u32,
    pub range: u32,
    /// The range is that of the thread that started this one.
    pub is_range_inherited: bool,
    /// If origins tell sizes apart, or it is a mapping of the size of one of Python's arenas.
    pub block_bytes: u64,
    pub traits: u32,
}

/// The size of pymalloc's arenas up to Python 3.9, and in later releases.
pub const PYTHON_ARENA_BYTES: [u64; 2] = [256 << 10, 1 << 20];

/// A frame as the log has it, before any name is looked up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RawFrame {
    /// Stands for outer frames that are missing.
    #[default]
    Cut,
    /// `offset` is a return address less the binary's bias. Binary 0 is unknown code.
    Native {
        binary: u32,
        offset: u64,
    },
    /// `is_entry` marks the outermost frame of one native call of the interpreter.
    Python {
        code: u32,
        line: u32,
        is_entry: bool,
    },
    Operator {
        name: u32,
    },
}

/// What a node of the stack tree adds to its parent.
#[derive(Clone, Copy)]
pub enum Link {
    Frame(u32),
    /// The Python frames that ran on the parent's native ones, as a stack of their own.
    Python(u32),
}

/// A `Link` in one word, as there may be tens of millions. Node 0 is the empty stack. Each other
/// names only lower ids, so no chain loops.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct StackNode {
    parent: u32,
    /// Plus one, so that no node equals the empty stack.
    link: u32,
}

const IS_PYTHON_LINK: u32 = 1 << 31;

impl StackNode {
    #[inline(always)]
    fn new(parent: u32, link: Link) -> Self {
        let link = match link {
            Link::Frame(frame) => frame,
            Link::Python(python) => python | IS_PYTHON_LINK,
        };
        Self { parent, link: link.wrapping_add(1) }
    }
}

/// Saves each node with how far back its parent is. That is mostly 1, so equal chains compress well.
mod by_distance {
    use super::{Interner, StackNode};
    use serde::{Deserialize, Deserializer, Serializer};

    fn turned(id: u32, node: &StackNode) -> StackNode {
        StackNode { parent: id.wrapping_sub(node.parent), ..*node }
    }

    pub fn serialize<S: Serializer>(
        stacks: &Interner<StackNode>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        stacks.serialize_as(to, turned)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Interner<StackNode>, D::Error> {
        let (mut nodes, listed) = <(Vec<StackNode>, Vec<bool>)>::deserialize(from)?;
        (0..).zip(&mut nodes).for_each(|(id, node)| *node = turned(id, node));
        Ok(Interner::of_saved(nodes, listed))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binary {
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PythonCode {
    pub file: String,
    pub function: String,
}

impl PythonCode {
    pub fn is_importlib(&self) -> bool {
        self.file.starts_with("<frozen importlib")
    }

    pub fn is_of_thread_pool(&self) -> bool {
        let files = ["/concurrent/futures/thread.py", "/multiprocessing/pool.py"];
        files.iter().any(|file| self.file.ends_with(file))
    }
}

/// Where a thread was started, and where that thread was. Id 0 is a thread of unknown descent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lineage {
    pub stack: u32,
    pub parent: u32,
    /// For a worker: where the Python thread that it works for is now. 0 if that has left Python.
    pub served: Option<u32>,
}

/// Id 0 is no range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    pub parent: u32,
    pub name: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadName {
    pub tid: u64,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct Origins {
    pub origins: Interner<Origin>,
    #[serde(with = "by_distance")]
    stacks: Interner<StackNode>,
    /// After the last compaction, and after the last thorough one.
    pub(super) compacted_stack_counts: [usize; 2],
    newest_used_stack: u32,
    pub frames: Interner<RawFrame>,
    pub binaries: Interner<Binary>,
    pub codes: Interner<PythonCode>,
    pub lineages: Interner<Lineage>,
    pub ranges: Interner<Range>,
    pub traits: Interner<Traits>,
    /// What `with_traits` has given, as each step of a job asks the same again.
    #[serde(skip)]
    ids_with_traits: FastMap<(u32, Traits), u32>,
    pub modules: Modules,
    /// Of calls, ranges, operators and shapes.
    pub names: Interner<String>,
    pub threads: Vec<ThreadName>,
    /// See `Stacks::WhenUsed`.
    pub lacks_stacks: bool,
    /// Ids mean the same for as long as this stays the same.
    #[serde(skip, default = "new_generation")]
    pub generation: u64,
}

fn new_generation() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Default for Origins {
    fn default() -> Self {
        let (origins, stacks, frames, binaries, codes, lineages, ranges) = Default::default();
        let mut names = Interner::default();
        HeapApi::ALL.iter().for_each(|api| _ = names.id(api.name().into()));
        names.id("tensor".into());
        Self {
            origins,
            stacks,
            compacted_stack_counts: [0; 2],
            newest_used_stack: 0,
            ids_with_traits: FastMap::default(),
            frames,
            binaries,
            codes,
            lineages,
            ranges,
            traits: Interner::default(),
            modules: Modules::default(),
            names,
            threads: vec![ThreadName::default()],
            lacks_stacks: false,
            generation: new_generation(),
        }
    }
}

impl Origins {
    /// Its id in `names`.
    pub(super) const TENSOR_API: u32 = HeapApi::ALL.len() as u32 + 1;

    /// The id in `names` of the heap call with this code.
    #[inline(always)]
    pub(super) fn heap_api(code: u64) -> u32 {
        if code < HeapApi::ALL.len() as u64 { code as u32 + 1 } else { 0 }
    }

    /// A new stack is mostly a chain of new nodes, each stored right after its parent. Such a node
    /// is found by looking there, which keeps most nodes out of the hash table and saves its cache
    /// misses.
    #[inline(always)]
    pub(super) fn stack(&mut self, parent: u32, link: Link) -> u32 {
        let node = StackNode::new(parent, link);
        let newest_parent =
            if let Link::Python(python) = link { parent.max(python) } else { parent };
        match self.stacks.values().get(newest_parent as usize + 1) {
            None => self.stacks.push(node),
            Some(found) if *found == node => newest_parent + 1,
            Some(_) => self.stacks.id(node),
        }
    }

    /// A new node in any case.
    pub(super) fn unlisted_stack(&mut self, parent: u32, link: Link) -> u32 {
        self.stacks.push(StackNode::new(parent, link))
    }

    #[inline(always)]
    pub(super) fn stack_with(&mut self, parent: u32, frame: RawFrame) -> u32 {
        let frame = self.frames.id(frame);
        self.stack(parent, Link::Frame(frame))
    }

    /// Each node of a stack with its link, the innermost first.
    #[inline(always)]
    pub fn links(&self, stack: u32) -> impl Iterator<Item = (u32, Link)> {
        let nodes = std::iter::successors(Some(stack), |&id| Some(self.stacks.get(id).parent));
        nodes.take_while(|&id| id != 0).map(|id| match self.stacks.get(id).link.wrapping_sub(1) {
            frame @ ..IS_PYTHON_LINK => (id, Link::Frame(frame)),
            python => (id, Link::Python(python - IS_PYTHON_LINK)),
        })
    }

    /// As `origins.id`, but the first origin of a stack is not entered in the table: most stacks are
    /// used once. So an origin may get two ids.
    pub(super) fn of_rare_stack(&mut self, origin: Origin) -> u32 {
        if origin.stack <= self.newest_used_stack {
            return self.origins.id(origin);
        }
        self.newest_used_stack = origin.stack;
        self.origins.push(origin)
    }

    pub fn traits_of(&self, origin: u32) -> Traits {
        *self.traits.get(self.origins.get(origin).traits)
    }

    /// The same origin with other traits.
    pub(super) fn with_traits(&mut self, origin: u32, mut traits: Traits) -> u32 {
        if traits.role == Role::Offered {
            traits.role = Role::Activations;
        }
        *self.ids_with_traits.entry((origin, traits)).or_insert_with(|| {
            let traits = self.traits.id(traits);
            self.origins.id(Origin { traits, ..*self.origins.get(origin) })
        })
    }

    /// For a process that has ended.
    pub(super) fn close(&mut self) {
        self.ids_with_traits = FastMap::default();
        self.origins.close();
        self.stacks.close();
        self.frames.close();
    }

    pub(super) fn stack_count(&self) -> usize {
        self.stacks.values().len()
    }

    /// "outer > inner"
    pub fn range_path(&self, range: u32) -> String {
        let chain = std::iter::successors(Some(range), |&id| Some(self.ranges.get(id).parent))
            .take_while(|&id| id != 0);
        let mut names: Vec<_> = chain.map(|id| self.range_name(id)).collect();
        names.reverse();
        names.join(" > ")
    }

    pub fn range_name(&self, range: u32) -> &str {
        self.names.get(self.ranges.get(range).name)
    }
}
