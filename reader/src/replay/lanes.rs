//! What a lane has defined so far, and the origin that it gives an allocation.

use super::LocalAccount;
use super::mappings::MappingKind;
use super::origins::{Binary, Detail, Origin, Origins, PythonCode, StackNode};
use super::threads::Threads;
use memhook_format::chunk::Malformed;
use memhook_format::text;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
struct Node {
    stack: u32,
    /// The origin that this stack last had, or 0.
    origin: u32,
}

pub struct Lane {
    pub thread: u32,
    /// What the last `RemapFrom` took away.
    pub remapping: Option<MappingKind>,
    nodes: Vec<Node>,
    codes: Vec<u32>,
    /// By start: the end, the bias and the binary.
    modules: BTreeMap<u64, (u64, u64, u16)>,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            thread: 0,
            remapping: None,
            nodes: vec![Node::default()],
            codes: Vec::new(),
            modules: BTreeMap::new(),
        }
    }
}

impl Lane {
    /// The process-wide id of one of this lane's nodes.
    pub fn stack(&self, node: u64) -> Result<u32, Malformed> {
        self.nodes.get(node as usize).map(|node| node.stack).ok_or(Malformed)
    }

    pub fn define(&mut self, origins: &mut Origins, node: StackNode) {
        self.nodes.push(Node { stack: origins.stacks.push(node), origin: 0 });
    }

    pub fn define_module(
        &mut self,
        origins: &mut Origins,
        [start, end, bias]: [u64; 3],
        binary: Binary,
    ) {
        self.modules
            .retain(|&other_start, &mut (other_end, ..)| other_end <= start || end <= other_start);
        self.modules
            .insert(start, (end, bias, origins.binaries.id(binary).try_into().unwrap_or(0)));
    }

    pub fn define_native(
        &mut self,
        origins: &mut Origins,
        parent: u64,
        address: u64,
    ) -> Result<(), Malformed> {
        let (module, offset) = match self.modules.range(..address).next_back() {
            Some((_, &(end, bias, binary))) if address <= end => {
                (binary, address.wrapping_sub(bias))
            }
            _ => (0, address),
        };
        self.define(origins, StackNode::Native { parent: self.stack(parent)?, module, offset });
        Ok(())
    }

    pub fn define_code(&mut self, origins: &mut Origins, file: &[u8], function: &[u8]) {
        self.codes.push(
            origins.codes.id(PythonCode {
                file: text::from_bytes(file),
                function: text::from_bytes(function),
            }),
        );
    }

    pub fn code(&self, code: u64) -> Result<u32, Malformed> {
        self.codes.get(code as usize).copied().ok_or(Malformed)
    }
}

/// Everything that an origin is made from, apart from the allocation itself.
pub struct Site<'a> {
    pub lane: &'a mut Lane,
    pub threads: &'a Threads,
    pub origins: &'a mut Origins,
    pub detail: Detail,
    pub node: u64,
    pub api: u32,
}

impl Site<'_> {
    #[inline(always)]
    pub fn origin(&mut self, account: LocalAccount, block_bytes: u64) -> Result<u32, Malformed> {
        let (thread, detail, origins) = (self.lane.thread, self.detail, &mut self.origins.origins);
        let node = self.lane.nodes.get_mut(self.node as usize).ok_or(Malformed)?;
        if detail.sizes {
            return Ok(origins.id(Origin { account, block_bytes, ..Origin::default() }));
        }
        let (range, is_range_inherited) =
            if detail.ranges { self.threads.range(thread) } else { (0, false) };
        let origin = Origin {
            account,
            api: self.api,
            stack: node.stack,
            lineage: self.threads.lineage(thread),
            thread: if detail.threads { thread } else { 0 },
            range,
            is_range_inherited,
            block_bytes: 0,
        };
        // Most stacks only ever have one origin, which then needs no lookup.
        if node.origin == 0 {
            node.origin = origins.push(origin);
        } else if *origins.get(node.origin) != origin {
            node.origin = origins.id(origin);
        }
        Ok(node.origin)
    }
}
