//! Python's objects and PyTorch's native ones, as one graph of references.

use crate::raw::autograd::{Native, Natives, Owned, Wrapper, WrapperClass};
use crate::raw::clock;
use crate::raw::cpython::{Class, Collector, Heap, Object};
use crate::raw::probe::Probe;
use foldhash::fast::FixedState;

pub type Map<K, V> = hashbrown::HashMap<K, V, FixedState>;

/// The clock is read once for so many objects.
const OBJECTS_PER_CHECK: usize = 1024;

#[derive(Clone, Copy)]
pub enum Vertex {
    Python(usize),
    Native(Native),
}

impl Vertex {
    #[inline(always)]
    pub fn address(self) -> usize {
        match self {
            Self::Python(address) | Self::Native(Native { address, .. }) => address,
        }
    }
}

/// How one vertex holds the next, as far as that shows in a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    /// Its name is looked up only if a path needs it.
    Plain,
    Gradient,
    Base,
    /// Into an autograd graph.
    Graph,
    /// From a module, past the dicts in between.
    Submodule,
    /// From the top of a tree of modules, to those of any module in it.
    Parameter,
    Buffer,
}

#[derive(Clone, Copy)]
pub struct Reference {
    pub to: Vertex,
    pub edge: Edge,
    /// It is certain to be one of the target's count, and to be shown only once.
    pub is_counted: bool,
}

#[derive(Clone, Copy)]
enum Special {
    Module,
    Wrapper(WrapperClass),
}

impl Special {
    fn of(class: Class) -> Option<Self> {
        let is_module = |it: Class| it.name() == b"Module" && it.attribute("_call_impl").is_some();
        let wrapper = WrapperClass::of(class).map(Self::Wrapper);
        wrapper.or_else(|| class.lineage().any(is_module).then_some(Self::Module))
    }
}

pub struct Graph<'g> {
    pub heap: Heap<'g>,
    pub natives: Natives,
    /// Each under the address of its Python object, and under that of its native one.
    wrappers: Map<usize, Wrapper>,
    modules: Map<usize, ()>,
    /// The Python objects of tensors, storages and nodes that more than PyTorch itself refers to.
    pub wanted_count: usize,
    deadline_ns: u64,
}

impl<'g> Graph<'g> {
    /// `None`, here and in all of a census, means that time or memory has run out.
    pub fn read(collector: Collector<'g>, probe: Probe, deadline_ns: u64) -> Option<Self> {
        let natives = Natives::new(probe);
        let (mut classes, mut wrappers, mut modules) =
            (Map::default(), Map::default(), Map::default());
        let (mut count, mut wanted_count) = (0, 0);
        let heap = collector.read_heap(|object| {
            count += 1;
            has_time(count, deadline_ns)?;
            classes.try_reserve(1).ok()?;
            match *classes.entry(object.class().id()).or_insert_with(|| Special::of(object.class()))
            {
                None => {}
                Some(Special::Module) => {
                    modules.try_reserve(1).ok()?;
                    modules.insert(object.id(), ());
                }
                Some(Special::Wrapper(class)) => {
                    let Some(wrapper) = natives.wrapper(object, class) else { return Some(()) };
                    wrappers.try_reserve(2).ok()?;
                    wrappers.extend([(wrapper.object, wrapper), (wrapper.native.address, wrapper)]);
                    wanted_count += usize::from(is_wanted(object, &wrapper));
                }
            }
            Some(())
        })?;
        Some(Self { heap, natives, wrappers, modules, wanted_count, deadline_ns })
    }

    /// For the `count`th turn of a loop.
    #[inline(always)]
    pub fn has_time(&self, count: usize) -> Option<()> {
        has_time(count, self.deadline_ns)
    }

    pub fn object(&self, vertex: Vertex) -> Option<Object<'g>> {
        match vertex {
            Vertex::Python(address) => self.heap.get(address),
            Vertex::Native(_) => None,
        }
    }

    #[inline(always)]
    pub fn is_module(&self, vertex: Vertex) -> bool {
        self.modules.contains_key(&vertex.address())
    }

    /// Whether it is one of `wanted_count`.
    #[inline(always)]
    pub fn is_wanted(&self, vertex: Vertex) -> bool {
        let wrapper = self.wrappers.get(&vertex.address());
        wrapper.is_some_and(|wrapper| self.object(vertex).is_some_and(|it| is_wanted(it, wrapper)))
    }

    /// Whether it is a native object, or stands for one.
    #[inline(always)]
    pub fn is_pytorchs(&self, vertex: Vertex) -> bool {
        matches!(vertex, Vertex::Native(_)) || self.wrappers.contains_key(&vertex.address())
    }

    /// Whether one is a native object, and the other its Python object.
    pub fn are_halves(&self, one: Vertex, other: Vertex) -> bool {
        let wrapper = self.wrappers.get(&one.address());
        wrapper.is_some_and(|it| [it.object, it.native.address].contains(&other.address()))
    }

    pub fn reference_count(&self, vertex: Vertex) -> Option<u32> {
        match vertex {
            Vertex::Python(address) => self.heap.get(address).map(Object::reference_count),
            Vertex::Native(native) => self.natives.reference_count(native),
        }
    }

    /// Shows what `from` refers to. With `is_thorough` that includes what the collector does not
    /// track, which means a look at every string and number.
    #[inline(always)]
    pub fn references(&self, from: Vertex, is_thorough: bool, mut look: impl FnMut(Reference)) {
        if let Vertex::Python(address) = from {
            self.heap.referents(address, |object| {
                if self.heap.get(object.id()).is_some()
                    || is_thorough && self.heap.admit_untracked(object).is_some()
                {
                    look(Reference {
                        to: Vertex::Python(object.id()),
                        edge: Edge::Plain,
                        is_counted: true,
                    });
                }
            });
        }
        let wrapper = self.wrappers.get(&from.address()).copied();
        if wrapper.is_some() || matches!(from, Vertex::Native(_)) {
            self.native_references(from, wrapper, &mut look);
        }
    }

    fn native_references(
        &self,
        from: Vertex,
        wrapper: Option<Wrapper>,
        look: &mut dyn FnMut(Reference),
    ) {
        let mut show = |to, edge, is_counted| look(Reference { to, edge, is_counted });
        let mut show_owned = |owned| match owned {
            Owned::Plain(native) => show(Vertex::Native(native), Edge::Plain, true),
            Owned::Gradient(native) => show(Vertex::Native(native), Edge::Gradient, true),
            Owned::Base(native) => show(Vertex::Native(native), Edge::Base, true),
            Owned::Graph(native) => show(Vertex::Native(native), Edge::Graph, true),
            Owned::Packed(address) if self.heap.get(address).is_some() => {
                show(Vertex::Python(address), Edge::Graph, false)
            }
            Owned::Packed(_) => {}
        };
        match (from, wrapper) {
            (Vertex::Native(native), _) => {
                self.natives.referents(native, &mut show_owned);
                if let Some(wrapper) = wrapper.filter(|it| it.is_owned || it.is_context()) {
                    show(Vertex::Python(wrapper.object), Edge::Plain, wrapper.is_owned);
                }
            }
            (Vertex::Python(_), Some(wrapper)) => {
                self.natives.saved_in_context(wrapper, &mut |owned| match owned {
                    Owned::Plain(tensor) => show_owned(Owned::Graph(tensor)),
                    other => show_owned(other),
                });
                if wrapper.owns_native || !wrapper.is_context() {
                    let edge = if wrapper.is_node() { Edge::Graph } else { Edge::Plain };
                    show(Vertex::Native(wrapper.native), edge, wrapper.owns_native);
                }
            }
            (Vertex::Python(_), None) => {}
        }
    }
}

fn is_wanted(object: Object, wrapper: &Wrapper) -> bool {
    object.reference_count() > u32::from(wrapper.is_owned || !wrapper.owns_native)
}

#[inline(always)]
fn has_time(count: usize, deadline_ns: u64) -> Option<()> {
    (!count.is_multiple_of(OBJECTS_PER_CHECK) || clock::monotonic_ns() < deadline_ns).then_some(())
}

/// `Vec::push`, for a program that may be out of memory.
#[inline(always)]
pub fn push<T>(list: &mut Vec<T>, item: T) -> Option<()> {
    list.try_reserve(1).ok().map(|()| list.push(item))
}
