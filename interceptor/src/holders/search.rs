//! A breadth-first search that remembers how it first came to each vertex.
//!
//! Roots are added in turns, and each turn runs to its end. So a block goes to the earliest kind of
//! root that reaches it, and within that to the shortest path.

use super::graph::{Edge, Graph, Vertex, push};
use crate::raw::address_set::AddressSet;
use crate::raw::arch;
use crate::raw::cpython::{Object, Scope};
use std::collections::VecDeque;

/// An object is fetched into the processor's cache so many visits before its turn.
pub const PREFETCH_DISTANCE: usize = 8;

/// A larger container is likely to be a data set, which the search may never need to enter.
const MAX_PROMPT_LENGTH: usize = 100_000;

/// An index into `Search::visits`.
pub type VisitId = u32;

#[derive(Clone, Copy)]
pub enum Origin {
    /// An index into `Search::roots`.
    Root(u32),
    From(VisitId, Edge),
}

#[derive(Clone, Copy)]
pub struct Visit {
    pub vertex: Vertex,
    pub origin: Origin,
}

#[derive(Clone, Copy)]
pub enum Root<'g> {
    Module {
        name: Object<'g>,
    },
    Local {
        call: Scope<'g>,
        name: Object<'g>,
    },
    Named(&'static str),
    /// A Python object that the search did not get to.
    Untraced,
    /// A Python object with a reference that we cannot see.
    Outside,
    /// A native object with such a reference. What it holds gets no holder.
    Unnamed,
    /// An object of a dead cycle, whose first references end at this visit.
    Cycle(VisitId),
}

pub struct Search<'a, 'g> {
    pub graph: &'a Graph<'g>,
    pub visits: Vec<Visit>,
    pub roots: Vec<Root<'g>>,
    seen: AddressSet,
    /// The visits before this one have had their references followed.
    expanded_count: usize,
    /// The references into autograd graphs, which wait until direct holders have had their turn.
    graph_entries: VecDeque<(VisitId, Vertex)>,
    /// The containers that wait for `run_through_huge`, with their lengths.
    huge: Vec<(usize, Visit)>,
    /// How many of the graph's wanted objects are yet to be reached.
    missing_count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// From the program's own variables.
    Own,
    /// From the huge containers among those.
    Huge,
    /// From anything else. That is most objects, so it passes over the untracked ones.
    Direct,
    ThroughGraphs,
}

impl<'a, 'g> Search<'a, 'g> {
    pub fn new(graph: &'a Graph<'g>) -> Self {
        Self {
            graph,
            visits: Vec::new(),
            roots: Vec::new(),
            seen: AddressSet::default(),
            expanded_count: 0,
            graph_entries: VecDeque::new(),
            huge: Vec::new(),
            missing_count: graph.wanted.len(),
        }
    }

    pub fn seen(&self) -> &AddressSet {
        &self.seen
    }

    pub fn missing_count(&self) -> usize {
        self.missing_count
    }

    /// No path leads through `object`, unless it starts there.
    pub fn fence_off(&mut self, object: Object) -> Option<()> {
        self.seen.insert(object.id()).map(drop)
    }

    pub fn new_root(&mut self, root: Root<'g>) -> Option<Origin> {
        push(&mut self.roots, root)?;
        Some(Origin::Root(u32::try_from(self.roots.len() - 1).ok()?))
    }

    pub fn start_at(&mut self, vertex: Vertex, root: Root<'g>) -> Option<()> {
        if self.seen.contains(vertex.address()) {
            return Some(());
        }
        let origin = self.new_root(root)?;
        self.reach(vertex, origin)
    }

    /// Adds a visit whether or not the vertex has had one.
    #[inline(always)]
    pub fn add_visit(&mut self, vertex: Vertex, origin: Origin) -> Option<VisitId> {
        let id = VisitId::try_from(self.visits.len()).ok()?;
        push(&mut self.visits, Visit { vertex, origin }).map(|()| id)
    }

    /// The visits so far are only there to be named.
    pub fn skip_waiting(&mut self) {
        self.expanded_count = self.visits.len();
    }

    #[inline(always)]
    fn reach(&mut self, vertex: Vertex, origin: Origin) -> Option<()> {
        if self.seen.insert(vertex.address())? {
            let id = self.add_visit(vertex, origin)?;
            if self.graph.is_module(vertex) {
                self.reach_module_tree(id)?;
            }
        }
        Some(())
    }

    /// A model takes all its weights at once. Otherwise the deep ones would go to the optimizer,
    /// whose path to them is shorter.
    fn reach_module_tree(&mut self, top: VisitId) -> Option<()> {
        let (graph, mut id) = (self.graph, top);
        while let Some(visit) = self.visits.get(id as usize) {
            let module = graph.object(visit.vertex).filter(|_| graph.is_module(visit.vertex));
            let tables = [
                ("_modules", Origin::From(id, Edge::Submodule)),
                ("_parameters", Origin::From(top, Edge::Parameter)),
                ("_buffers", Origin::From(top, Edge::Buffer)),
            ];
            for (name, origin) in tables {
                let table = module.and_then(|module| module.own_attribute(name));
                for (_, member) in table.into_iter().flat_map(Object::items) {
                    if graph.heap.get(member.id()).is_some() && self.seen.insert(member.id())? {
                        self.add_visit(Vertex::Python(member.id()), origin)?;
                    }
                }
            }
            id += 1;
        }
        Some(())
    }

    /// Follows all references from the roots that have been added.
    pub fn run(&mut self, turn: Turn) -> Option<()> {
        let graph = self.graph;
        while let Some(&visit @ Visit { vertex, .. }) = self.visits.get(self.expanded_count) {
            let id = self.expanded_count as VisitId;
            self.expanded_count += 1;
            if let Some(later) = self.visits.get(self.expanded_count + PREFETCH_DISTANCE) {
                arch::prefetch(later.vertex.address());
            }
            // Once all are found, only what they hold is left to see.
            if graph.is_pytorchs(vertex) {
                self.missing_count =
                    self.missing_count.saturating_sub(graph.is_wanted(vertex).into());
            } else if self.missing_count == 0 && turn != Turn::ThroughGraphs {
                continue;
            } else if turn == Turn::Own
                && let Some(length @ MAX_PROMPT_LENGTH..) =
                    graph.object(vertex).and_then(Object::length)
            {
                push(&mut self.huge, (length, visit))?;
                continue;
            }
            let mut has_room = true;
            graph.references(vertex, turn != Turn::Direct, |reference| {
                let kept = match reference.edge {
                    Edge::Graph if turn != Turn::ThroughGraphs => {
                        let entries = &mut self.graph_entries;
                        entries.try_reserve(1).ok().map(|()| entries.push_back((id, reference.to)))
                    }
                    edge => self.reach(reference.to, Origin::From(id, edge)),
                };
                has_room &= kept.is_some();
            })?;
            has_room.then_some(())?;
        }
        Some(())
    }

    /// The smallest first.
    pub fn run_through_huge(&mut self) -> Option<()> {
        self.huge.sort_unstable_by_key(|it| it.0);
        for (_, visit) in std::mem::take(&mut self.huge) {
            self.add_visit(visit.vertex, visit.origin)?;
            self.run(Turn::Huge)?;
        }
        Some(())
    }

    /// Gives each autograd graph, whole, to the first tensor that was found to keep it.
    pub fn run_through_graphs(&mut self) -> Option<()> {
        while let Some((id, entry)) = self.graph_entries.pop_front() {
            self.reach(entry, Origin::From(id, Edge::Graph))?;
            self.run(Turn::ThroughGraphs)?;
        }
        Some(())
    }

    /// Follows only PyTorch's own references from here on, and leaves the other tensors untraced.
    pub fn cut_short(&mut self) -> Option<()> {
        let graph = self.graph;
        graph.move_deadline(u64::MAX);
        self.missing_count = 0;
        self.run(Turn::Direct)?;
        self.run_through_graphs()?;
        graph
            .wanted
            .iter()
            .try_for_each(|&it| self.start_at(Vertex::Python(it), Root::Untraced))?;
        self.run(Turn::Direct)?;
        self.run_through_graphs()
    }
}
