//! Building graphs.

use super::work::Work;
use super::{Driver, pool};
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require, valid};
use std::collections::BTreeSet;

const MOVE_CHILD: u32 = 1;

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Handle>,
    /// It is owned by a node of another graph.
    pub is_embedded: bool,
}

pub struct Node {
    pub graph: Handle,
    pub dependencies: Vec<Handle>,
    pub work: Work,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Allocation {
    pub properties: pool::Properties,
    pub access_rights: [usize; 2],
    pub bytes: usize,
    pub address: usize,
}

/// Where a new node goes: the arguments with which every call that adds one starts.
struct Site(Ptr<Handle>, Handle, Ptr<Handle>, usize);

/// Appends those of `more` that the list lacks.
pub fn add_new(list: &mut Vec<Handle>, more: &[Handle]) {
    for item in more {
        if !list.contains(item) {
            list.push(*item);
        }
    }
}

impl Driver {
    pub(super) fn graph(&mut self, graph: Handle) -> Result<&mut Graph> {
        self.graphs.find(graph, Error::INVALID_VALUE)
    }

    pub(super) fn add_node(
        &mut self,
        graph: Handle,
        dependencies: Vec<Handle>,
        work: Work,
    ) -> Handle {
        self.hold_block_of(work);
        if let Work::Child(child) = work {
            self.graphs[child].is_embedded = true;
        }
        let node = self.nodes.add(Node { graph, dependencies, work });
        self.graphs[graph].nodes.push(node);
        node
    }

    pub(super) fn delete_graph(&mut self, graph: Handle) {
        for node in self.graphs.remove(graph).unwrap_or_default().nodes {
            match self.nodes.remove(node).map(|node| node.work) {
                Some(Work::Child(child)) => self.delete_graph(child),
                Some(Work::Allocate(address)) => self.drop_reference(address),
                Some(Work::Free(address)) => self.drop_free_node(address),
                _ => {}
            }
        }
        for executable in self.executables.handles_where(|it| it.sole_instance_of == Some(graph)) {
            self.executables[executable].sole_instance_of = None;
        }
    }

    fn destroy_graph(&mut self, graph: Handle) -> Result {
        valid(!self.graph(graph)?.is_embedded)?;
        require(self.captures.iter().all(|(_, it)| it.graph != graph), Error::ILLEGAL_STATE)?;
        self.delete_graph(graph);
        Ok(())
    }

    pub(super) fn has_memory_nodes(&self, graph: Handle) -> bool {
        self.graphs[graph].nodes.iter().any(|&node| match self.nodes[node].work {
            Work::Child(child) => self.has_memory_nodes(child),
            work => work.block().is_some(),
        })
    }

    /// These nodes and all that they depend on, each after its dependencies.
    pub(super) fn after_ancestors(&self, nodes: &[Handle]) -> Vec<Handle> {
        let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pending: Vec<_> = nodes.iter().rev().map(|&node| (node, false)).collect();
        while let Some((node, is_ready)) = pending.pop() {
            if is_ready {
                order.push(node);
            } else if seen.insert(node) {
                pending.push((node, true));
                pending.extend(self.nodes[node].dependencies.iter().rev().map(|&it| (it, false)));
            }
        }
        order
    }

    fn clone_graph(&mut self, graph: Handle) -> Result<Handle> {
        let originals = self.graph(graph)?.nodes.clone();
        require(!self.has_memory_nodes(graph), Error::NOT_SUPPORTED)?;
        let clone = self.graphs.add(Graph::default());
        let mut copies = std::collections::BTreeMap::new();
        for &node in &originals {
            let work = match self.nodes[node].work {
                Work::Child(child) => Work::Child(self.clone_graph(child)?),
                work => work,
            };
            copies.insert(node, self.add_node(clone, Vec::new(), work));
        }
        for (&node, &copy) in &copies {
            self.nodes[copy].dependencies =
                self.nodes[node].dependencies.iter().map(|it| copies[it]).collect();
        }
        Ok(clone)
    }

    fn nodes_of(&mut self, graph: Handle, nodes: Ptr<Handle>, count: usize) -> Result<Vec<Handle>> {
        self.graph(graph)?;
        let nodes = nodes.items(count)?;
        valid(nodes.iter().all(|&node| self.nodes.get(node).is_some_and(|it| it.graph == graph)))?;
        Ok(nodes)
    }

    fn add_at(
        &mut self,
        Site(out, graph, after, count): Site,
        make: impl FnOnce(&mut Self) -> Result<Work>,
    ) -> Result {
        out.check()?;
        let mut dependencies = Vec::new();
        add_new(&mut dependencies, &self.nodes_of(graph, after, count)?);
        let work = make(self)?;
        out.set(self.add_node(graph, dependencies, work))
    }

    fn add_memory_node(
        &mut self,
        site: Site,
        make: impl FnOnce(&mut Self) -> Result<Work>,
    ) -> Result {
        require(!self.graph(site.1)?.is_embedded, Error::NOT_SUPPORTED)?;
        self.add_at(site, make)
    }

    fn add_allocation(&mut self, site: Site, parameters: Ptr<Allocation>) -> Result {
        let asked = parameters.get()?;
        self.add_memory_node(site, |driver| {
            let address = driver.add_graph_block(asked.properties.place()?, asked.bytes)?;
            parameters.set(Allocation { address, ..asked }).map(|()| Work::Allocate(address))
        })
    }

    fn add_free(&mut self, site: Site, address: usize) -> Result {
        self.add_memory_node(site, |driver| {
            driver.claim_free_node(address).map(|()| Work::Free(address))
        })
    }

    fn add_child(&mut self, site: Site, child: Handle, is_moved: bool) -> Result {
        valid(!(self.graph(child)?.is_embedded && is_moved) && child != site.1)?;
        self.add_at(site, |driver| {
            Ok(Work::Child(if is_moved { child } else { driver.clone_graph(child)? }))
        })
    }

    /// `parameters` is a `CUgraphNodeParams`: a type, and from byte 16 that type's own structure.
    fn add_any(&mut self, site: Site, parameters: Ptr<u32>) -> Result {
        let is = |work: Work| parameters.get() == Ok(work.node_type());
        let own = parameters.field::<usize>(16);
        if let Some(work) = [Work::Empty, Work::Kernel].into_iter().find(|&work| is(work)) {
            self.add_at(site, |_| Ok(work))
        } else if is(Work::Allocate(0)) {
            self.add_allocation(site, own.field(0))
        } else if is(Work::Free(0)) {
            self.add_free(site, own.get()?)
        } else if is(Work::Child(0)) {
            self.add_child(site, own.get()?, own.field(8).get() == Ok(MOVE_CHILD))
        } else {
            parameters.check().and(Err(Error::NOT_SUPPORTED))
        }
    }

    fn add_dependencies(
        &mut self,
        graph: Handle,
        from: Ptr<Handle>,
        to: Ptr<Handle>,
        count: usize,
    ) -> Result {
        for (from, to) in
            self.nodes_of(graph, from, count)?.into_iter().zip(self.nodes_of(graph, to, count)?)
        {
            let makes_cycle = self.after_ancestors(&[from]).contains(&to);
            valid(!makes_cycle && !self.nodes[to].dependencies.contains(&from))?;
            self.nodes[to].dependencies.push(from);
        }
        Ok(())
    }
}

pub fn exports() -> Vec<Export> {
    type Nodes = Ptr<Handle>;
    exports! {
        "cuGraphCreate" => |driver: &mut Driver, out: Ptr<Handle>, flags: u32| {
            valid(!out.is_null() && flags == 0)?;
            out.set(driver.graphs.add(Graph::default()))
        },
        "cuGraphDestroy" => Driver::destroy_graph,
        "cuGraphClone" => |driver: &mut Driver, out: Ptr<Handle>, graph: Handle| {
            out.check()?;
            out.set(driver.clone_graph(graph)?)
        },
        "cuGraphAddEmptyNode" => |driver: &mut Driver, out: Nodes, graph: Handle, after: Nodes, count: usize| {
            driver.add_at(Site(out, graph, after, count), |_| Ok(Work::Empty))
        },
        "cuGraphAddKernelNode_v2"
            => |driver: &mut Driver, out: Nodes, graph: Handle, after: Nodes, count: usize, kernel: Ptr<u8>| {
            driver.add_at(Site(out, graph, after, count), |_| kernel.check().map(|()| Work::Kernel))
        },
        "cuGraphAddMemAllocNode"
            => |driver: &mut Driver, out: Nodes, graph: Handle, after: Nodes, count: usize, asked: Ptr<Allocation>| {
            driver.add_allocation(Site(out, graph, after, count), asked)
        },
        "cuGraphAddMemFreeNode"
            => |driver: &mut Driver, out: Nodes, graph: Handle, after: Nodes, count: usize, address: usize| {
            driver.add_free(Site(out, graph, after, count), address)
        },
        "cuGraphAddChildGraphNode"
            => |driver: &mut Driver, out: Nodes, graph: Handle, after: Nodes, count: usize, child: Handle| {
            driver.add_child(Site(out, graph, after, count), child, false)
        },
        "cuGraphAddNode"
            => |driver: &mut Driver, out: Nodes, graph: Handle, after: Nodes, count: usize, asked: Ptr<u32>| {
            driver.add_any(Site(out, graph, after, count), asked)
        },
        "cuGraphAddNode_v2" | "cuGraphAddNode_v3" => |driver: &mut Driver, out: Nodes, graph: Handle, after: Nodes,
            _edges: usize, count: usize, asked: Ptr<u32>| {
            driver.add_any(Site(out, graph, after, count), asked)
        },
        "cuGraphAddDependencies" => Driver::add_dependencies,
        "cuGraphAddDependencies_v2"
            => |driver: &mut Driver, graph: Handle, from: Nodes, to: Nodes, _edges: usize, count: usize| {
            driver.add_dependencies(graph, from, to, count)
        },
    }
}
