//! Looking into graphs.

use super::books::Location;
use super::graph::{Allocation, Node};
use super::work::Work;
use super::{Driver, pool};
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, valid};

type Nodes = Ptr<Handle>;
/// Each `CUgraphEdgeData` has eight bytes, all zero for the default kind.
type Edges = Ptr<u64>;

/// The convention of every call here that returns an array: with none to fill, it gives the count.
fn give(list: Vec<Handle>, out: Nodes, edges: Edges, count: Ptr<usize>) -> Result {
    if out.is_null() {
        return valid(edges.is_null()).and_then(|()| count.set(list.len()));
    }
    let room = count.get()?;
    count.set(room.min(list.len()))?;
    (0..room.min(list.len())).for_each(|index| edges.item(index).offer(0));
    out.set_items(list.into_iter().chain(std::iter::repeat(0)).take(room))
}

impl Driver {
    fn node(&self, node: Handle) -> Result<&Node> {
        self.nodes.get(node).ok_or(Error::INVALID_VALUE)
    }

    fn nodes_where(&mut self, graph: Handle, test: impl Fn(&Node) -> bool) -> Result<Vec<Handle>> {
        let nodes = self.graph(graph)?.nodes.clone();
        Ok(nodes.into_iter().filter(|&node| test(&self.nodes[node])).collect())
    }

    fn edges(
        &mut self,
        graph: Handle,
        from: Nodes,
        to: Nodes,
        edges: Edges,
        count: Ptr<usize>,
    ) -> Result {
        valid(from.is_null() == to.is_null())?;
        let nodes = self.graph(graph)?.nodes.clone();
        let incoming =
            |node| self.nodes[node].dependencies.iter().map(move |&earlier| (earlier, node));
        let (starts, ends) = nodes.into_iter().flat_map(incoming).unzip();
        let room = count.get()?;
        give(starts, from, edges, count)?;
        count.set(room)?;
        give(ends, to, edges, count)
    }

    fn dependencies(
        &mut self,
        node: Handle,
        out: Nodes,
        edges: Edges,
        count: Ptr<usize>,
    ) -> Result {
        give(self.node(node)?.dependencies.clone(), out, edges, count)
    }

    fn dependents(&mut self, node: Handle, out: Nodes, edges: Edges, count: Ptr<usize>) -> Result {
        give(
            self.nodes_where(self.node(node)?.graph, |it| it.dependencies.contains(&node))?,
            out,
            edges,
            count,
        )
    }

    fn allocation_of(&mut self, node: Handle, out: Ptr<Allocation>) -> Result {
        let Work::Allocate(address) = self.node(node)?.work else {
            return Err(Error::INVALID_VALUE);
        };
        let block = self.block_at(address)?;
        let properties = pool::Properties::pinned_at(Location::on_device(block.place.1 as i32));
        out.set(Allocation { properties, bytes: block.bytes, address, ..Allocation::default() })
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuGraphGetNodes" => |driver: &mut Driver, graph: Handle, out: Nodes, count: Ptr<usize>| {
            give(driver.nodes_where(graph, |_| true)?, out, Ptr::NULL, count)
        },
        "cuGraphGetRootNodes" => |driver: &mut Driver, graph: Handle, out: Nodes, count: Ptr<usize>| {
            give(driver.nodes_where(graph, |node| node.dependencies.is_empty())?, out, Ptr::NULL, count)
        },
        "cuGraphGetEdges" => |driver: &mut Driver, graph: Handle, from: Nodes, to: Nodes, count: Ptr<usize>| {
            driver.edges(graph, from, to, Ptr::NULL, count)
        },
        "cuGraphGetEdges_v2" => Driver::edges,
        "cuGraphNodeGetDependencies" => |driver: &mut Driver, node: Handle, out: Nodes, count: Ptr<usize>| {
            driver.dependencies(node, out, Ptr::NULL, count)
        },
        "cuGraphNodeGetDependencies_v2" => Driver::dependencies,
        "cuGraphNodeGetDependentNodes" => |driver: &mut Driver, node: Handle, out: Nodes, count: Ptr<usize>| {
            driver.dependents(node, out, Ptr::NULL, count)
        },
        "cuGraphNodeGetDependentNodes_v2" => Driver::dependents,
        "cuGraphNodeGetType" => |driver: &mut Driver, node: Handle, out: Ptr<u32>| {
            out.set(driver.node(node)?.work.node_type())
        },
        "cuGraphMemAllocNodeGetParams" => Driver::allocation_of,
        "cuGraphMemFreeNodeGetParams" => |driver: &mut Driver, node: Handle, out: Ptr<usize>| {
            let Work::Free(address) = driver.node(node)?.work else { return Err(Error::INVALID_VALUE) };
            out.set(address)
        },
        "cuGraphChildGraphNodeGetGraph" => |driver: &mut Driver, node: Handle, out: Ptr<Handle>| {
            let Work::Child(child) = driver.node(node)?.work else { return Err(Error::INVALID_VALUE) };
            out.set(child)
        },
    }
}
