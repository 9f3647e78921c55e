//! Graphs, whose memory nodes allocate and free at each launch.
//!
//! The nodes are read from the graph when it is instantiated, however they got there: by capture,
//! by an explicit call, in a clone or in a child graph.

use super::driver::{self, Query};
use super::handle_map::HandleMap;
use super::{CudaCall, OUT_OF_MEMORY, SUCCESS};
use crate::hooks::failures::Failure;
use crate::recorder::lane::Timing;
use crate::recorder::{self, Notice, Scope};
use crate::stacks;
use memhook_format::record::{Layer, Place, Record};
use std::sync::atomic::Ordering::Relaxed;

const CHILD_GRAPH_NODE: i32 = 4;
const ALLOCATION_NODE: i32 = 10;
const FREE_NODE: i32 = 11;
/// Beside the bytes that a graph allocates, in `WITH_MEMORY`.
const PLACE_SHIFT: u32 = 48;

/// Executable graphs that have memory nodes. Launches of the others are not worth a record.
static WITH_MEMORY: HandleMap = HandleMap::new();
static GET_NODES: Query = Query::new(c"cuGraphGetNodes");
static GET_EDGES_WITH_DATA: Query = Query::new(c"cuGraphGetEdges_v2");
static GET_EDGES: Query = Query::new(c"cuGraphGetEdges");
static GET_TYPE: Query = Query::new(c"cuGraphNodeGetType");
static GET_CHILD: Query = Query::new(c"cuGraphChildGraphNodeGetGraph");
static GET_ALLOCATION: Query = Query::new(c"cuGraphMemAllocNodeGetParams");
static GET_FREE: Query = Query::new(c"cuGraphMemFreeNodeGetParams");

/// `CUDA_MEM_ALLOC_NODE_PARAMS`
#[repr(C)]
struct AllocationParameters {
    types: [i32; 2],
    location: [i32; 2],
    pool_properties_and_access: [u64; 11],
    bytes: u64,
    address: u64,
}

/// With `bytes` 0, a free.
struct MemoryNode {
    address: u64,
    bytes: u64,
    place: Place,
}

fn list_nodes(graph: usize) -> Option<Vec<usize>> {
    // SAFETY: the documented signature: first the count, then a list of that length.
    unsafe {
        let mut count: usize = GET_NODES.ask(|out| [graph, 0, out])?;
        let mut nodes = vec![0; count];
        if count > 0 {
            GET_NODES.call([graph, nodes.as_mut_ptr() as usize, &raw mut count as usize])?;
        }
        Some(nodes)
    }
}

fn list_edges(graph: usize) -> Option<Vec<(usize, usize)>> {
    // SAFETY: the documented signatures. The older refuses a graph whose edges carry data.
    unsafe {
        let ask = |[from, to, data]: [usize; 3], count: &mut usize| {
            let count = std::ptr::from_mut(count) as usize;
            GET_EDGES_WITH_DATA
                .call([graph, from, to, data, count])
                .or_else(|| GET_EDGES.call([graph, from, to, count]))
        };
        let mut count = 0;
        ask([0; 3], &mut count)?;
        let mut lists = [(); 3].map(|()| vec![0usize; count]);
        if count > 0 {
            ask(lists.each_mut().map(|list| list.as_mut_ptr() as usize), &mut count)?;
        }
        Some(lists[0].iter().copied().zip(lists[1].iter().copied()).collect())
    }
}

/// The positions in `nodes`, in an order that the edges allow and otherwise as they were added.
fn run_order(nodes: &[usize], edges: &[(usize, usize)]) -> Vec<usize> {
    use std::cmp::Reverse;
    use std::collections::{BTreeMap, BinaryHeap};
    let position: BTreeMap<_, _> =
        nodes.iter().enumerate().map(|(position, &node)| (node, position)).collect();
    let (mut waits_for, mut followers) = (vec![0usize; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (&from, &to) in
        edges.iter().filter_map(|(from, to)| position.get(from).zip(position.get(to)))
    {
        waits_for[to] += 1;
        followers[from].push(to);
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&node| waits_for[node] == 0).map(Reverse).collect();
    let next = || {
        let Reverse(node) = ready.pop()?;
        for &follower in &followers[node] {
            waits_for[follower] -= 1;
            ready.extend((waits_for[follower] == 0).then_some(Reverse(follower)));
        }
        Some(node)
    };
    std::iter::from_fn(next).collect()
}

fn memory_nodes(graph: usize) -> Option<Vec<MemoryNode>> {
    let nodes = list_nodes(graph)?;
    // SAFETY: the documented signatures, each for its own type of node.
    let read = |&node: &usize| unsafe {
        Some(match GET_TYPE.ask(|out| [node, out])? {
            CHILD_GRAPH_NODE => memory_nodes(GET_CHILD.ask(|out| [node, out])?)?,
            FREE_NODE => vec![MemoryNode {
                address: GET_FREE.ask(|out| [node, out])?,
                bytes: 0,
                place: Place::Host,
            }],
            ALLOCATION_NODE => {
                let AllocationParameters { location, bytes, address, .. } =
                    GET_ALLOCATION.ask(|out| [node, out])?;
                vec![MemoryNode { address, bytes, place: driver::place_of(location)? }]
            }
            _ => Vec::new(),
        })
    };
    let mut found = nodes.iter().map(read).collect::<Option<Vec<_>>>()?;
    if found.iter().all(Vec::is_empty) {
        return Some(Vec::new());
    }
    let order = run_order(&nodes, &list_edges(graph)?);
    Some(order.into_iter().flat_map(|position| std::mem::take(&mut found[position])).collect())
}

fn define(executable: usize, graph: usize) {
    let Some(nodes) = driver::outside_capture_rules(|| memory_nodes(graph)) else {
        static UNREAD: Notice =
            Notice::new("a CUDA graph's nodes could not be read: what it allocates is not shown");
        return UNREAD.give();
    };
    let Some(largest) = nodes.iter().max_by_key(|node| node.bytes) else { return };
    let total_bytes = nodes.iter().map(|node| node.bytes).sum::<u64>();
    WITH_MEMORY.insert(executable, total_bytes | largest.place.code() << PLACE_SHIFT);
    nodes.iter().for_each(|node| driver::announce(node.place));
    if let Some(mut lane) = recorder::enter(Scope::Other) {
        let graph = executable as u64;
        lane.write(Timing::Exact, &Record::GraphDefine { graph });
        for &MemoryNode { address, bytes, place } in &nodes {
            lane.define(&Record::GraphNode { graph, address, bytes, place: place.code() });
        }
    }
}

/// `(out, graph, ..)`
pub fn instantiate(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    if let Some(executable) = call.output(forwarded) {
        // A graph that ended with its context may have had this handle.
        WITH_MEMORY.remove(executable as usize);
        define(executable as usize, call.argument(1));
    }
    forwarded.status
}

/// `(executable, graph, ..)`
pub fn update(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    if forwarded.should_record() && WITH_MEMORY.get(call.argument(0)).is_some() {
        define(call.argument(0), call.argument(1));
    }
    forwarded.status
}

/// `(executable, stream)`
pub fn launch(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    let summary = WITH_MEMORY.get(call.argument(0)).map(|summary| summary.load(Relaxed));
    let Some(summary) = summary.filter(|_| forwarded.is_ours) else { return forwarded.status };
    if forwarded.status == OUT_OF_MEMORY {
        let place = Place::from_code(summary >> PLACE_SHIFT).unwrap_or(Place::Host);
        let bytes = summary as usize & ((1 << PLACE_SHIFT) - 1);
        Failure::new(Layer::Driver, place, bytes, call.hook.base_name).record();
    } else if forwarded.status == SUCCESS
        && let Some(mut lane) = recorder::enter(Scope::Other)
    {
        let (graph, stack) = (call.argument(0) as u64, stacks::capture(&mut lane));
        lane.write(Timing::Exact, &Record::GraphLaunch { graph, stack });
    }
    forwarded.status
}

/// `(executable)`. Memory that it left allocated stays so.
pub fn destroy(call: &CudaCall) -> usize {
    if WITH_MEMORY.remove(call.argument(0)).is_some() {
        recorder::write(&Record::GraphDestroy { graph: call.argument(0) as u64 });
    }
    call.pass()
}
