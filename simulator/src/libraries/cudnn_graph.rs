//! cuDNN's graph interface, through which PyTorch convolves. A descriptor is a map of attributes.
//!
//! Two engines are offered. The first takes a workspace, whose size is assumed. The second is slow
//! and takes none, so that PyTorch can fall back on it as it does on a real GPU.

use super::cudnn::{BAD_PARAMETER, Cudnn, element_bytes};
use crate::handles::Handle;
use crate::notes;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::Result;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

const HEURISTIC_GRAPH: u32 = 201;
const HEURISTIC_RESULTS: u32 = 202;
const CONFIG_ENGINE: u32 = 300;
const CONFIG_WORKSPACE: u32 = 303;
const CONFIG_SHARED_MEMORY: u32 = 304;
const PLAN_CONFIG: u32 = 401;
const PLAN_WORKSPACE: u32 = 402;
const CONVOLUTION_OPERANDS: RangeInclusive<u32> = 700..=717;
const GRAPH_OPERATIONS: u32 = 801;
const GRAPH_ENGINE_COUNT: u32 = 802;
const TENSOR_TYPE: u32 = 901;
const TENSOR_EXTENTS: u32 = 902;
const TENSOR_STRIDES: u32 = 903;
const ENGINE_GRAPH: u32 = 1300;
const ENGINE_INDEX: u32 = 1301;

const OF_DESCRIPTORS: u32 = 15;
const ENGINE_COUNT: usize = 2;

/// By `cudnnBackendAttributeType_t`. Most are enumerations.
fn item_bytes(item_type: u32) -> usize {
    match item_type {
        2 | 24 => 1,
        0 | 3 | 5 | 6 => 8,
        26 => 16,
        _ => 4,
    }
}

#[derive(Clone)]
enum Attribute {
    Bytes(Vec<u8>),
    /// Copies, since the program may destroy the originals.
    Descriptors(Arc<[Descriptor]>),
}

#[derive(Clone, Default)]
pub struct Descriptor(BTreeMap<u32, Attribute>);

fn number(value: usize) -> Attribute {
    Attribute::Bytes(value.to_ne_bytes().into())
}

impl Descriptor {
    fn parts(&self, name: u32) -> &[Self] {
        if let Some(Attribute::Descriptors(parts)) = self.0.get(&name) { parts } else { &[] }
    }

    fn bytes(&self, name: u32) -> &[u8] {
        if let Some(Attribute::Bytes(bytes)) = self.0.get(&name) { bytes } else { &[] }
    }

    fn numbers(&self, name: u32) -> impl Iterator<Item = usize> {
        self.bytes(name).as_chunks().0.iter().map(|&bytes| usize::from_ne_bytes(bytes))
    }

    /// Tensor cores want channels last, so cuDNN transposes other operands into the workspace.
    fn bytes_to_transpose(&self) -> usize {
        let Some(&data_type) = self.bytes(TENSOR_TYPE).first_chunk() else { return 0 };
        if self.numbers(TENSOR_STRIDES).nth(1) == Some(1) {
            return 0;
        }
        self.numbers(TENSOR_EXTENTS).product::<usize>()
            * element_bytes(u32::from_ne_bytes(data_type))
    }

    /// For a plan or a configuration: what the first engine would take, and what this one takes.
    fn workspace_bytes(&self) -> (usize, usize) {
        let config = self.parts(PLAN_CONFIG).first().unwrap_or(self);
        let Some(engine) = config.parts(CONFIG_ENGINE).first() else { return (0, 0) };
        let operations =
            engine.parts(ENGINE_GRAPH).iter().flat_map(|graph| graph.parts(GRAPH_OPERATIONS));
        let operands =
            operations.flat_map(|it| CONVOLUTION_OPERANDS.flat_map(|name| it.parts(name)));
        let wanted_bytes = operands.map(Self::bytes_to_transpose).sum();
        (
            wanted_bytes,
            if engine.numbers(ENGINE_INDEX).next() == Some(0) { wanted_bytes } else { 0 },
        )
    }

    fn configuration(&self, index: usize) -> Self {
        let graph = Attribute::Descriptors(self.parts(HEURISTIC_GRAPH).into());
        let engine = Self([(ENGINE_GRAPH, graph), (ENGINE_INDEX, number(index))].into());
        Self([(CONFIG_ENGINE, Attribute::Descriptors([engine].into()))].into())
    }

    /// One that was never set is an empty list, as an engine's knobs and notes are.
    fn get(&self, name: u32) -> Attribute {
        match name {
            HEURISTIC_RESULTS => {
                Attribute::Descriptors((0..ENGINE_COUNT).map(|it| self.configuration(it)).collect())
            }
            CONFIG_SHARED_MEMORY => number(0),
            GRAPH_ENGINE_COUNT => number(ENGINE_COUNT),
            CONFIG_WORKSPACE | PLAN_WORKSPACE => number(self.workspace_bytes().1),
            _ => self.0.get(&name).cloned().unwrap_or(Attribute::Bytes(Vec::new())),
        }
    }
}

impl Cudnn {
    fn descriptor(&mut self, handle: Handle) -> Result<&mut Descriptor> {
        self.descriptors.find(handle, BAD_PARAMETER)
    }

    fn set_attribute(
        &mut self,
        handle: Handle,
        name: u32,
        item_type: u32,
        count: usize,
        items: Ptr<u8>,
    ) -> Result {
        let attribute = if item_type == OF_DESCRIPTORS {
            let parts =
                items.field(0).items(count)?.into_iter().map(|part| self.descriptor(part).cloned());
            Attribute::Descriptors(parts.collect::<Result<_>>()?)
        } else {
            Attribute::Bytes(items.items(count * item_bytes(item_type))?)
        };
        self.descriptor(handle).map(|descriptor| _ = descriptor.0.insert(name, attribute))
    }

    /// Descriptors are given by filling those that the program has made.
    fn attribute(
        &mut self,
        handle: Handle,
        name: u32,
        item_type: u32,
        room: usize,
        count: Ptr<usize>,
        items: Ptr<u8>,
    ) -> Result {
        let room = if items.is_null() { 0 } else { room };
        let available = match self.descriptor(handle)?.get(name) {
            Attribute::Descriptors(parts) => {
                for (index, part) in parts.iter().enumerate().take(room) {
                    *self.descriptor(items.field(0).item(index).get()?)? = part.clone();
                }
                parts.len()
            }
            Attribute::Bytes(bytes) => {
                items.set_items(bytes.iter().copied().take(room * item_bytes(item_type)))?;
                bytes.len() / item_bytes(item_type)
            }
        };
        count.offer(if room == 0 { available } else { available.min(room) });
        Ok(())
    }

    fn execute(&mut self, _handle: Handle, plan: Handle) -> Result {
        let (wanted_bytes, taken_bytes) = self.descriptor(plan)?.workspace_bytes();
        if taken_bytes == wanted_bytes {
            self.workspaces_used.insert(taken_bytes);
        } else if self.workspaces_used.contains(&wanted_bytes) {
            // PyTorch is timing the engines, and must find this one slower.
            std::thread::sleep(Duration::from_millis(2));
        } else {
            notes::went_without_workspace("cuDNN");
        }
        Ok(())
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cudnnBackendCreateDescriptor" => |cudnn: &mut Cudnn, _kind: u32, out: Ptr<Handle>| {
            out.set(cudnn.descriptors.add(Descriptor::default()))
        },
        "cudnnBackendDestroyDescriptor" => |cudnn: &mut Cudnn, handle: Handle| {
            cudnn.descriptors.remove(handle).map(drop).ok_or(BAD_PARAMETER)
        },
        "cudnnBackendSetAttribute" => Cudnn::set_attribute,
        "cudnnBackendGetAttribute" => Cudnn::attribute,
        "cudnnBackendExecute" => Cudnn::execute,
    }
}
