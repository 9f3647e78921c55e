//! Takes one census: searches from each kind of root in turn, and logs the holders that it finds.

use super::graph::{Edge, Graph, Map, Vertex, push};
use super::paths::{Holder, Paths};
use super::schedule::Allowance;
use super::search::{Origin, Root, Search, Turn};
use super::{freed, unreached};
use crate::raw::address_set::AddressSet;
use crate::raw::autograd::{Kind, Native};
use crate::raw::cpython::{Collector, Gil, Object, RunningCall};
use crate::raw::probe::Probe;
use crate::recorder::lane::Timing;
use crate::recorder::{self, Scope};
use memhook_format::record::{CensusOccasion, Record, holder_flags};

/// Building the paths makes small allocations that abort if they fail. So this much memory must be
/// available before that starts.
const ROOM_FOR_PATHS_BYTES: usize = 8 << 20;
/// If at most this many tensors are left that no variable names, they are probably the operands of
/// running expressions. Only a search of all objects could prove that.
const MAX_OPERANDS: usize = 4;

/// A name in `sys.modules`, and its module.
type Module<'g> = (Object<'g>, Object<'g>);

/// `None` if time or memory ran out. Nothing is written then.
pub fn take(
    gil: &Gil,
    collector: Collector,
    probe: Probe,
    occasion: CensusOccasion,
    allowance: Allowance,
) -> Option<()> {
    has_room()?;
    let watch = freed::Watch::start();
    // The log has the census where it began, next to the failure or the high that it is for.
    let Some(mut lane) = recorder::enter(Scope::Other) else { return Some(()) };
    let stamp = lane.now(Timing::Exact);
    let graph = Graph::read(collector, probe, allowance.first_deadline_ns)?;
    let mut search = Search::new(&graph);
    let is_periodic = occasion == CensusOccasion::Periodic;
    let modules = fence_off_modules(gil, &mut search)?;
    let has_searched_own = search_own_roots(gil, &modules, &mut search).is_some();
    let lacks_few = has_searched_own && (1..=MAX_OPERANDS).contains(&search.missing_count());
    let is_enough = lacks_few && allowance.is_tight;
    if has_searched_own {
        graph.move_deadline(allowance.deadline_ns);
    }
    if !has_searched_own || is_enough || search_other_roots(&modules, &mut search).is_none() {
        // A periodic census that explains few of the tensors is dropped, as it would hide a better
        // one.
        (is_enough || graph.is_late() && (lacks_few || !is_periodic)).then_some(())?;
        search.cut_short()?;
    }
    has_room()?;
    let mut paths = Paths::new(&search)?;
    let (mut held, mut freed) = (held_blocks(&search, &mut paths)?, AddressSet::default());
    watch.finish()?.try_for_each(|block| freed.insert(block).map(drop))?;
    held.retain(|it| !freed.contains(it.address));

    lane.write_at(stamp, &Record::CensusBegin { occasion: occasion as u64 });
    for blocks in held.chunk_by(|one, next| one.rank == next.rank) {
        let holder = blocks[0].holder;
        lane.define(&Record::Holder { path: &paths.text(holder), flags: holder.flags });
        blocks.iter().for_each(|it| lane.define(&Record::Held { address: it.address as u64 }));
    }
    lane.define(&Record::CensusEnd {});
    Some(())
}

fn has_room() -> Option<()> {
    let mut room = Vec::<u8>::new();
    room.try_reserve(ROOM_FOR_PATHS_BYTES).ok().map(|()| drop(std::hint::black_box(room)))
}

/// Every function refers to its module's variables, but those read best under the module's name.
fn fence_off_modules<'g>(gil: &'g Gil, search: &mut Search<'_, 'g>) -> Option<Vec<Module<'g>>> {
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
    Some(modules)
}

fn start_at_module<'g>(search: &mut Search<'_, 'g>, (name, module): Module<'g>) -> Option<()> {
    let origin = search.new_root(Root::Module { name })?;
    let id = search.add_visit(Vertex::Python(module.id()), origin)?;
    let variables = Vertex::Python(module.existing_dict()?.id());
    search.add_visit(variables, Origin::From(id, Edge::Plain)).map(drop)
}

fn is_main(module: &Module) -> bool {
    module.0.is_text("__main__")
}

/// The script's variables, those of running calls, and exceptions. They hold most tensors.
fn search_own_roots<'g>(
    gil: &'g Gil,
    modules: &[Module<'g>],
    search: &mut Search<'_, 'g>,
) -> Option<()> {
    let heap = &search.graph.heap;
    modules.iter().copied().filter(is_main).try_for_each(|it| start_at_module(search, it))?;
    search.run(Turn::Own)?;

    let mut calls: Vec<RunningCall> = Vec::new();
    gil.threads().flat_map(|thread| thread.calls()).try_for_each(|call| push(&mut calls, call))?;
    // The outermost first: a model is its caller's `model` rather than each layer's `self`.
    for call in calls.into_iter().rev() {
        for (name, value) in call.locals() {
            if heap.get(value.id()).is_some() || heap.admit_untracked(value).is_some() {
                let root = Root::Local { call: call.scope(), name };
                search.start_at(Vertex::Python(value.id()), root)?;
            }
        }
        search.run(Turn::Own)?;
    }
    for exception in gil.threads().flat_map(|thread| thread.exceptions()) {
        search.start_at(Vertex::Python(exception.id()), Root::Named("exception"))?;
    }
    let of_sys = gil.modules()?.item("sys").and_then(Object::existing_dict);
    if let Some(uncaught) = of_sys.and_then(|variables| variables.item("last_value")) {
        search.start_at(Vertex::Python(uncaught.id()), Root::Named("sys.last_value"))?;
    }
    search.run(Turn::Own)
}

fn search_other_roots<'g>(modules: &[Module<'g>], search: &mut Search<'_, 'g>) -> Option<()> {
    search.run_through_huge()?;
    let mut libraries = modules.iter().copied().filter(|it| !is_main(it));
    libraries.try_for_each(|it| start_at_module(search, it))?;
    search.run(Turn::Direct)?;
    search.run_through_graphs()?;
    if search.missing_count() == 0 { Some(()) } else { unreached::search_rest(search) }
}

struct HeldBlock {
    /// Holders are numbered as the search met them.
    rank: usize,
    address: usize,
    holder: Holder,
}

/// In the order of their holders.
fn held_blocks(search: &Search, paths: &mut Paths) -> Option<Vec<HeldBlock>> {
    let (mut ranks, mut named, mut held) = (Map::default(), AddressSet::default(), Vec::new());
    for (id, visit) in (0..).zip(&search.visits) {
        let Vertex::Native(Native { kind: Kind::Storage, address }) = visit.vertex else {
            continue;
        };
        let Some((address, is_owner)) = search.graph.natives.block(address) else { continue };
        let Some(holder) = paths.holder_of(id)? else { continue };
        // Collecting a storage that only borrows its block would free nothing.
        let is_garbage = holder.flags & holder_flags::GARBAGE != 0;
        if address.is_multiple_of(16) && (is_owner || !is_garbage) && named.insert(address)? {
            let next_rank = ranks.len();
            ranks.try_reserve(1).ok()?;
            let rank = *ranks.entry(holder).or_insert(next_rank);
            push(&mut held, HeldBlock { rank, address, holder })?;
        }
    }
    held.sort_unstable_by_key(|it| (it.rank, it.address));
    Some(held)
}
