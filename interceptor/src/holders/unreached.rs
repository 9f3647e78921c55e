//! What no named root reaches. It is held from outside, or it is garbage.
//!
//! This is the method of CPython's collector. Take from each vertex's reference count the references
//! that come from other unreached vertices. Where some are left, something that we cannot see holds
//! it, and all that it leads to is alive. The rest is garbage. PyTorch's native objects take part with
//! their own counts, so a storage that any C++ code shares is never garbage.

use super::graph::{Edge, Graph, Map, Vertex, push};
use super::search::{Origin, PREFETCH_DISTANCE, Root, Search, Turn};
use crate::raw::arch;

/// So many references of a cycle are enough to show the first that has a name.
const SHOWN_REFERENCES: usize = 3;

struct Member {
    vertex: Vertex,
    /// Its references that no member accounts for.
    outside_count: i64,
    /// A member that refers to it.
    referrer: Option<usize>,
    is_on_trail: bool,
}

#[derive(Default)]
struct Unreached {
    members: Vec<Member>,
    /// By address.
    indices: Map<usize, usize>,
}

/// Gives a root to all that `search` has not seen.
pub fn search_rest(search: &mut Search) -> Option<()> {
    let graph = search.graph;
    let mut unreached = Unreached::default();
    let addresses = graph.heap.addresses_except(search.seen())?;
    unreached.indices.try_reserve(addresses.len()).ok()?;
    for (index, &address) in addresses.iter().enumerate() {
        arch::prefetch(*addresses.get(index + PREFETCH_DISTANCE).unwrap_or(&address));
        unreached.index_of(graph, Vertex::Python(address))?;
    }
    unreached.subtract_inner_references(search)?;

    let held = || unreached.members.iter().filter(|it| it.outside_count != 0).map(|it| it.vertex);
    // A context that only its node holds is no root.
    let is_named = |it: &Vertex| !graph.is_pytorchs(*it) || graph.is_wanted(*it);
    held().filter(is_named).try_for_each(|vertex| search.start_at(vertex, Root::Outside))?;
    search.run(Turn::Direct)?;
    search.run_through_graphs()?;
    held().try_for_each(|vertex| search.start_at(vertex, Root::Unnamed))?;
    search.run(Turn::ThroughGraphs)?;

    for index in 0..unreached.members.len() {
        let vertex = unreached.members[index].vertex;
        if graph.is_wanted(vertex) && !search.seen().contains(vertex.address()) {
            unreached.start_at_cycle_over(index, search)?;
            search.run(Turn::Direct)?;
        }
    }
    search.run_through_graphs()
}

impl Unreached {
    fn index_of(&mut self, graph: &Graph, vertex: Vertex) -> Option<usize> {
        if let Some(&index) = self.indices.get(&vertex.address()) {
            return Some(index);
        }
        let outside_count = graph.reference_count(vertex).map_or(i64::MAX, i64::from);
        push(
            &mut self.members,
            Member { vertex, outside_count, referrer: None, is_on_trail: false },
        )?;
        self.indices.try_reserve(1).ok()?;
        self.indices.insert(vertex.address(), self.members.len() - 1);
        Some(self.members.len() - 1)
    }

    /// Native objects join as they are met.
    fn subtract_inner_references(&mut self, search: &Search) -> Option<()> {
        let (graph, mut index) = (search.graph, 0);
        while let Some(&Member { vertex, .. }) = self.members.get(index) {
            let mut has_room = true;
            graph.references(vertex, false, |reference| {
                if search.seen().contains(reference.to.address()) {
                    return;
                }
                let Some(target) = self.index_of(graph, reference.to) else {
                    return has_room = false;
                };
                let target = &mut self.members[target];
                if reference.is_counted {
                    target.outside_count -= 1;
                    // A tensor and its Python object own each other, which is no cycle to show.
                    let is_other_half = graph.are_halves(vertex, reference.to);
                    if !is_other_half || target.referrer.is_none() {
                        target.referrer = Some(index);
                    }
                }
            })?;
            has_room.then_some(())?;
            index += 1;
        }
        Some(())
    }

    /// Only garbage refers to garbage, so going from referrer to referrer must end in a cycle.
    /// The result is empty if an earlier trail has led to that one.
    fn cycle_over(&mut self, mut index: usize) -> Option<Vec<Vertex>> {
        let mut trail = Vec::new();
        while !std::mem::replace(&mut self.members[index].is_on_trail, true) {
            push(&mut trail, self.members[index].vertex)?;
            index = self.members[index].referrer.unwrap_or(index);
        }
        let closing = self.members[index].vertex.address();
        trail.drain(..trail.iter().position(|it| it.address() == closing).unwrap_or(trail.len()));
        Some(trail)
    }

    fn start_at_cycle_over(&mut self, index: usize, search: &mut Search) -> Option<()> {
        let (graph, backwards) = (search.graph, self.cycle_over(index)?);
        // An instance of one of the program's classes says more than a dict or a bound method.
        let rank = |&(_, &vertex): &(usize, &Vertex)| match graph.object(vertex) {
            Some(object) if object.is_exception() => 0,
            Some(object) if !object.class().is_built_in() => 1,
            Some(object) if object.is_a("function") => 2,
            Some(_) => 3,
            None => 4,
        };
        let Some((position, &start)) = backwards.iter().enumerate().min_by_key(rank) else {
            return Some(());
        };
        let forwards = backwards.iter().rev().cycle().skip(backwards.len() - position);
        let origin = search.new_root(Root::Outside)?;
        let mut last = search.add_visit(start, origin)?;
        for &vertex in forwards.take(SHOWN_REFERENCES.min(backwards.len())) {
            last = search.add_visit(vertex, Origin::From(last, Edge::Plain))?;
        }
        search.skip_waiting();
        search.start_at(start, Root::Cycle(last))
    }
}
