//! Python's objects and PyTorch's native ones, as one graph of references.

use crate::raw::autograd::{Native, Natives, Owned, Wrapper, WrapperClass};
use crate::raw::clock;
use crate::raw::cpython::{Class, Collector, Heap, Object};
use crate::raw::probe::Probe;
use foldhash::fast::FixedState;
use std::cell::Cell;

pub type Map<K, V> = hashbrown::HashMap<K, V, FixedState>;

/// The clock is read once for so many objects and references.
const STEPS_PER_CHECK: usize = 2048;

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

struct Deadline {
    end_ns: Cell<u64>,
    step_count: Cell<usize>,
    has_passed: Cell<bool>,
}

impl Deadline {
    #[inline(always)]
    fn allows_step(&self) -> bool {
        self.step_count.update(|count| count + 1);
        if self.step_count.get().is_multiple_of(STEPS_PER_CHECK) {
            self.has_passed.set(clock::monotonic_ns() >= self.end_ns.get());
        }
        !self.has_passed.get()
    }
}

pub struct Graph<'g> {
    pub heap: Heap<'g>,
    pub natives: Natives,
    /// Each under the address of its Python object, and under that of its native one.
    wrappers: Map<usize, Wrapper>,
    modules: Map<usize, ()>,
    /// The Python objects of tensors, storages and nodes that more than PyTorch itself refers to.
    pub wanted: Vec<usize>,
    deadline: Deadline,
}

impl<'g> Graph<'g> {
    /// `None`, here and in all of a census, means that time or memory has run out.
    pub fn read(collector: Collector<'g>, probe: Probe, deadline_ns: u64) -> Option<Self> {
        let natives = Natives::new(probe);
        let (mut classes, mut wrappers, mut modules, mut wanted) =
            (Map::default(), Map::default(), Map::default(), Vec::new());
        let deadline =
            Deadline { end_ns: deadline_ns.into(), step_count: 0.into(), has_passed: false.into() };
        let heap = collector.read_heap(|object| {
            deadline.allows_step().then_some(())?;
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
                    if is_wanted(object, &wrapper) {
                        push(&mut wanted, object.id())?;
                    }
                }
            }
            Some(())
        })?;
        Some(Self { heap, natives, wrappers, modules, wanted, deadline })
    }

    pub fn is_late(&self) -> bool {
        self.deadline.has_passed.get()
    }

    pub fn move_deadline(&self, end_ns: u64) {
        self.deadline.end_ns.set(end_ns);
        self.deadline.has_passed.set(false);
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

    /// Whether it is one of `wanted`.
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
    pub fn references(
        &self,
        from: Vertex,
        is_thorough: bool,
        mut look: impl FnMut(Reference),
    ) -> Option<()> {
        let wrapper = self.wrappers.get(&from.address()).copied();
        if let Vertex::Python(address) = from {
            self.heap.referents(address, |object| {
                let to = object.id();
                if self.heap.get(to).is_some()
                    || is_thorough && self.heap.admit_untracked(object).is_some()
                {
                    // A tensor may tell the collector of the Python object of its node. That is the
                    // node's reference, and is counted there.
                    let is_node =
                        wrapper.is_some() && self.wrappers.get(&to).is_some_and(Wrapper::is_node);
                    let edge = if is_node { Edge::Graph } else { Edge::Plain };
                    look(Reference { to: Vertex::Python(to), edge, is_counted: !is_node });
                } else if is_thorough {
                    self.natives.saved_in_handle(object, &mut |owned| {
                        if let Some(it) = self.reference_to(owned) {
                            look(Reference { edge: Edge::Graph, is_counted: false, ..it });
                        }
                    });
                }
                self.deadline.allows_step()
            });
        }
        if wrapper.is_some() || matches!(from, Vertex::Native(_)) {
            self.native_references(from, wrapper, &mut look);
        }
        self.deadline.allows_step().then_some(())
    }

    fn reference_to(&self, owned: Owned) -> Option<Reference> {
        let (native, edge) = match owned {
            Owned::Plain(native) => (native, Edge::Plain),
            Owned::Gradient(native) => (native, Edge::Gradient),
            Owned::Base(native) => (native, Edge::Base),
            Owned::Graph(native) => (native, Edge::Graph),
            Owned::Packed(address) => {
                let to = Vertex::Python(self.heap.get(address)?.id());
                return Some(Reference { to, edge: Edge::Graph, is_counted: false });
            }
        };
        Some(Reference { to: Vertex::Native(native), edge, is_counted: true })
    }

    fn native_references(
        &self,
        from: Vertex,
        wrapper: Option<Wrapper>,
        look: &mut dyn FnMut(Reference),
    ) {
        match (from, wrapper) {
            (Vertex::Native(native), _) => {
                self.natives.referents(native, &mut |it| _ = self.reference_to(it).map(&mut *look));
                if let Some(wrapper) = wrapper.filter(|it| it.is_owned) {
                    let to = Vertex::Python(wrapper.object);
                    look(Reference { to, edge: Edge::Plain, is_counted: true });
                }
            }
            (Vertex::Python(_), Some(wrapper)) => {
                self.natives.saved_in_context(wrapper, &mut |owned| {
                    if let Some(it) = self.reference_to(owned) {
                        look(Reference { edge: Edge::Graph, ..it });
                    }
                });
                if wrapper.owns_native || !wrapper.is_context() {
                    let edge = if wrapper.is_node() { Edge::Graph } else { Edge::Plain };
                    let to = Vertex::Native(wrapper.native);
                    look(Reference { to, edge, is_counted: wrapper.owns_native });
                }
                // An older tensor hides its attributes from the collector while C++ shares it.
                let dict = self.object(from).and_then(Object::existing_dict);
                if let Some(dict) = dict.and_then(|dict| self.heap.get(dict.id())) {
                    let to = Vertex::Python(dict.id());
                    look(Reference { to, edge: Edge::Plain, is_counted: false });
                }
            }
            (Vertex::Python(_), None) => {}
        }
    }
}

fn is_wanted(object: Object, wrapper: &Wrapper) -> bool {
    object.reference_count() > u32::from(wrapper.is_owned)
}

/// `Vec::push`, for a program that may be out of memory.
#[inline(always)]
pub fn push<T>(list: &mut Vec<T>, item: T) -> Option<()> {
    list.try_reserve(1).ok().map(|()| list.push(item))
}
