//! One census: the roots in their order, and the records.

use super::graph::{Edge, Graph, Map, Vertex, push};
use super::paths::{Holder, Paths};
use super::search::{Origin, Root, Search, Turn};
use super::unreached;
use crate::raw::address_set::AddressSet;
use crate::raw::autograd::{Kind, Native};
use crate::raw::cpython::{Collector, Gil, Object, RunningCall};
use crate::raw::probe::Probe;
use crate::recorder::lane::Timing;
use crate::recorder::{self, Scope};
use memhook_format::record::{CensusOccasion, Record, holder_flags};

/// Paths are small blocks, for which a lack of memory is fatal. So this much must be free first.
const ROOM_FOR_PATHS_BYTES: usize = 8 << 20;

/// `None` if time or memory ran out. Nothing is written then.
pub fn take(
    gil: &Gil,
    collector: Collector,
    occasion: CensusOccasion,
    deadline_ns: u64,
) -> Option<()> {
    has_room()?;
    let graph = Graph::read(collector, Probe::new(is_backward_elsewhere(gil)), deadline_ns)?;
    let mut search = Search::new(&graph);
    search_named_roots(gil, &mut search)?;
    if !search.has_found_all() {
        unreached::search_rest(&mut search, collector)?;
    }
    has_room()?;
    write(&search, occasion)
}

fn has_room() -> Option<()> {
    std::hint::black_box(Vec::<u8>::new()).try_reserve(ROOM_FOR_PATHS_BYTES).ok()
}

/// A backward pass frees saved tensors without the GIL.
fn is_backward_elsewhere(gil: &Gil) -> bool {
    let mut calls = gil.threads().filter(|it| !it.is_current()).flat_map(|it| it.calls());
    calls.any(|call| *call.scope().function_name() == *b"_engine_run_backward")
}

fn search_named_roots<'g>(gil: &'g Gil, search: &mut Search<'_, 'g>) -> Option<()> {
    let heap = &search.graph.heap;
    // Every function refers to its module's variables, but those read best under the module's name.
    let mut modules = Vec::new();
    search.fence_off(gil.modules()?)?;
    for (name, module) in gil.modules()?.items() {
        let is_module = module.class().layout_bases().any(|it| it.name() == b"module");
        if let Some(variables) = module.existing_dict().filter(|_| is_module) {
            search.fence_off(module)?;
            search.fence_off(variables)?;
            push(&mut modules, (name, module))?;
        }
    }
    let start_at_module = |search: &mut Search<'_, 'g>, &(name, module): &(Object<'g>, Object)| {
        let origin = search.new_root(Root::Module { name })?;
        let id = search.add_visit(Vertex::Python(module.id()), origin)?;
        let variables = Vertex::Python(module.existing_dict()?.id());
        search.add_visit(variables, Origin::From(id, Edge::Plain)).map(drop)
    };
    let is_main = |name: Object| name.is_text("__main__");
    modules.iter().filter(|it| is_main(it.0)).try_for_each(|it| start_at_module(search, it))?;
    search.run(Turn::Own)?;

    let mut calls: Vec<RunningCall> = Vec::new();
    gil.threads().flat_map(|thread| thread.calls()).try_for_each(|call| push(&mut calls, call))?;
    // The outermost first: a model is its caller's `model` rather than each layer's `self`.
    for call in calls.into_iter().rev() {
        for (name, value) in call.locals() {
            if heap.get(value.id()).is_some() || heap.admit_untracked(value).is_some() {
                search.start_at(
                    Vertex::Python(value.id()),
                    Root::Local { call: call.scope(), name },
                )?;
            }
        }
        search.run(Turn::Own)?;
    }
    for exception in gil.threads().flat_map(|thread| thread.exceptions()) {
        search.start_at(Vertex::Python(exception.id()), Root::Exception)?;
    }
    search.run(Turn::Own)?;

    modules.iter().filter(|it| !is_main(it.0)).try_for_each(|it| start_at_module(search, it))?;
    search.run(Turn::Direct)?;
    search.run_through_graphs()
}

fn write(search: &Search, occasion: CensusOccasion) -> Option<()> {
    let (mut paths, mut named) = (Paths::new(search), AddressSet::default());
    // Each holder has the rank of its first block, so that the best come first.
    let (mut ranks, mut held) = (Map::<Holder, usize>::default(), Vec::new());
    for (id, visit) in (0..).zip(&search.visits) {
        let Vertex::Native(Native { kind: Kind::Storage, address }) = visit.vertex else {
            continue;
        };
        let Some((block, is_owner)) = search.graph.natives.block(address) else { continue };
        let Some(holder) = paths.holder_of(id)? else { continue };
        let is_garbage = holder.flags & holder_flags::GARBAGE != 0;
        if block.is_multiple_of(16) && (is_owner || !is_garbage) && named.insert(block)? {
            let next_rank = ranks.len();
            ranks.try_reserve(1).ok()?;
            push(&mut held, (*ranks.entry(holder).or_insert(next_rank), block, holder))?;
        }
    }
    held.sort_unstable_by_key(|&(rank, block, _)| (rank, block));

    let Some(mut lane) = recorder::enter(Scope::Other) else { return Some(()) };
    lane.write(Timing::Exact, &Record::CensusBegin { occasion: occasion as u64 });
    for blocks in held.chunk_by(|one, next| one.0 == next.0) {
        let holder = blocks[0].2;
        lane.define(&Record::Holder { path: &paths.text(holder), flags: holder.flags });
        blocks.iter().for_each(|it| lane.define(&Record::Held { address: it.1 as u64 }));
    }
    lane.define(&Record::CensusEnd {});
    Some(())
}
