//! Executable graphs: a copy of a graph's work in an order that respects its dependencies. Where
//! those leave a choice, nodes run in the order in which they were added.

use super::Driver;
use super::device::VISIBLE;
use super::work::Work;
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require, valid};
use std::collections::BTreeSet;

const AUTO_FREE_ON_LAUNCH: usize = 1;
const UPLOAD: usize = 2;

pub struct Executable {
    /// A graph with memory nodes may have only one.
    pub sole_instance_of: Option<Handle>,
    steps: Vec<Work>,
    flags: usize,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`
#[derive(Clone, Copy)]
#[repr(C)]
struct Instantiation {
    flags: usize,
    upload_stream: Handle,
    failed_node: Handle,
    has_failed: u32,
}

impl Driver {
    fn steps_of(&self, graph: Handle) -> Vec<Work> {
        let expand = |node| match self.nodes[node].work {
            Work::Child(child) => self.steps_of(child),
            work => vec![work],
        };
        self.after_ancestors(&self.graphs[graph].nodes).into_iter().flat_map(expand).collect()
    }

    fn instantiate(&mut self, out: Ptr<Handle>, graph: Handle, flags: usize) -> Result {
        valid(!out.is_null() && !self.graph(graph)?.is_embedded)?;
        let is_first = self.executables.iter().all(|(_, it)| it.sole_instance_of != Some(graph));
        require(is_first, Error::NOT_SUPPORTED)?;
        let steps = self.steps_of(graph);
        steps.iter().for_each(|&step| self.hold_block_of(step));
        let sole_instance_of = self.has_memory_nodes(graph).then_some(graph);
        out.set(self.executables.add(Executable { sole_instance_of, steps, flags }))
    }

    fn instantiate_as_asked(
        &mut self,
        out: Ptr<Handle>,
        graph: Handle,
        parameters: Ptr<Instantiation>,
    ) -> Result {
        let asked = parameters.get()?;
        let result = self.instantiate(out, graph, asked.flags);
        parameters.set(Instantiation {
            failed_node: 0,
            has_failed: result.is_err().into(),
            ..asked
        })?;
        result
    }

    fn destroy_executable(&mut self, executable: Handle) -> Result {
        let steps = self.executables.remove(executable).ok_or(Error::INVALID_VALUE)?.steps;
        steps.into_iter().filter_map(Work::block).for_each(|address| self.drop_reference(address));
        Ok(())
    }

    fn check_submission(&mut self, executable: Handle, stream: Handle) -> Result {
        self.executables.find(executable, Error::INVALID_VALUE)?;
        let stream = self.stream_for_work(stream)?;
        self.forbid_capture_of(stream)
    }

    /// Checks a launch and reserves its peak, so that it either runs whole or changes no book.
    fn prepare_launch(&mut self, steps: &[Work]) -> Result {
        let mut allocated = BTreeSet::new();
        let mut growth_and_peak_bytes = vec![(0, 0); VISIBLE.len()];
        for &step in steps {
            let Some(address) = step.block() else { continue };
            let block = self.blocks[&address];
            let (growth_bytes, peak_bytes) = &mut growth_and_peak_bytes[block.place.1];
            if let Work::Free(_) = step {
                valid(self.is_live(address) || allocated.contains(&address))?;
                *growth_bytes -= block.bytes as isize;
            } else {
                allocated.insert(address);
                *growth_bytes += block.bytes as isize;
            }
            *peak_bytes = *growth_bytes.max(peak_bytes);
        }
        let mut needs = growth_and_peak_bytes.into_iter().enumerate();
        needs.try_for_each(|(device, (_, peak_bytes))| {
            self.make_graph_room(device, peak_bytes as usize)
        })
    }

    fn launch_graph(&mut self, executable: Handle, stream: Handle) -> Result {
        self.check_submission(executable, stream)?;
        let Executable { steps, flags, .. } = &self.executables[executable];
        let free_if_live = |step: &Work| match *step {
            Work::Allocate(address) if self.is_live(address) => Some(Work::Free(address)),
            _ => None,
        };
        let mut all: Vec<_> = steps.iter().filter_map(free_if_live).collect();
        valid(all.is_empty() || flags & AUTO_FREE_ON_LAUNCH != 0)?;
        all.extend(steps);
        self.prepare_launch(&all)?;
        for step in all {
            match step {
                Work::Allocate(address) => self.allocate_graph_block(address),
                Work::Free(address) => self.free_graph_block(address),
                work => work.run(),
            }
        }
        Ok(())
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuGraphInstantiateWithFlags" => Driver::instantiate,
        "cuGraphInstantiateWithParams" => Driver::instantiate_as_asked,
        "cuGraphInstantiate" | "cuGraphInstantiate_v2" => |driver: &mut Driver, out: Ptr<Handle>, graph: Handle,
            failed_node: Ptr<Handle>, log: Ptr<u8>, log_bytes: usize| {
            failed_node.offer(0);
            _ = log.set_text("", log_bytes);
            driver.instantiate(out, graph, 0)
        },
        "cuGraphExecGetFlags" => |driver: &mut Driver, executable: Handle, out: Ptr<usize>| {
            out.set(driver.executables.find(executable, Error::INVALID_VALUE)?.flags & !UPLOAD)
        },
        "cuGraphExecDestroy" => Driver::destroy_executable,
        "cuGraphUpload" => Driver::check_submission,
        "cuGraphLaunch" => Driver::launch_graph,
    }
}
