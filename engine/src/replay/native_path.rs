//! A lane's present native frames. They become nodes of the stack tree only when they are asked for.

use super::origins::{Binary, Origins, RawFrame};
use crate::ownership::{ProcessOwnership, libraries};
use memhook_format::chunk::Malformed;
use memhook_format::record::CUT_FRAME;
use memhook_format::text;
use serde::{Deserialize, Serialize};

/// Twice what the recorder can reach. Naming a stack takes time for each frame.
const MAX_PATH_FRAMES: usize = 4096;

/// How many of a path's frames stay.
#[inline(always)]
pub fn kept_count(depth: usize, dropped: u64) -> Result<usize, Malformed> {
    depth.checked_sub(dropped as usize).filter(|&kept| kept < MAX_PATH_FRAMES).ok_or(Malformed)
}

/// A binary where it is loaded.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Module {
    start: u64,
    end: u64,
    bias: u64,
    binary: u32,
    may_be_own: bool,
    is_conduit: bool,
}

impl Module {
    #[inline(always)]
    fn returns_to(&self, address: u64) -> bool {
        self.start < address && address <= self.end
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct NativePath {
    /// Return addresses, outermost first.
    addresses: Vec<u64>,
    /// The stack nodes that have been made so far, for the outermost frames.
    nodes: Vec<u32>,
    /// This many of the outermost frames are known not to be the user's own code.
    foreign_count: usize,
    /// By start.
    modules: Vec<Module>,
    /// The start and the end of those that only pass requests on. They are mostly loaded first, and so
    /// lie above the others.
    conduits: Vec<(u64, u64)>,
    last_module: Module,
    has_own_module: bool,
}

impl NativePath {
    pub fn define_module(
        &mut self,
        origins: &mut Origins,
        ownership: &ProcessOwnership,
        [start, end, bias]: [u64; 3],
        binary: Binary,
    ) {
        self.modules.retain(|other| other.end <= start || end <= other.start);
        let path = text::from_bytes(&binary.path);
        let may_be_own = ownership.may_have_binary(&path);
        let is_conduit = libraries::is_conduit(path.rsplit('/').next().unwrap_or_default());
        let binary = origins.binaries.id(binary);
        self.last_module = Module { start, end, bias, binary, may_be_own, is_conduit };
        self.modules
            .insert(self.modules.partition_point(|other| other.start < start), self.last_module);
        self.conduits =
            self.modules.iter().filter(|it| it.is_conduit).map(|it| (it.start, it.end)).collect();
        self.has_own_module |= may_be_own;
    }

    #[inline(always)]
    pub fn change(&mut self, dropped: u64, address: u64) -> Result<(), Malformed> {
        if dropped != 0 || self.addresses.len() == MAX_PATH_FRAMES {
            let kept = kept_count(self.addresses.len(), dropped)?;
            self.addresses.truncate(kept);
            self.nodes.truncate(kept);
            self.foreign_count = self.foreign_count.min(kept);
        }
        self.addresses.push(address);
        Ok(())
    }

    #[inline(always)]
    fn module_at(&mut self, address: u64) -> Module {
        if !self.last_module.returns_to(address) {
            let below = &self.modules[..self.modules.partition_point(|it| it.start < address)];
            self.last_module = below
                .last()
                .copied()
                .filter(|module| module.returns_to(address))
                .unwrap_or_default();
        }
        self.last_module
    }

    #[inline(always)]
    pub fn frame(&mut self, address: u64) -> RawFrame {
        let Module { binary, bias, .. } = self.module_at(address);
        match address {
            CUT_FRAME => RawFrame::Cut,
            _ => RawFrame::Native { binary, offset: address.wrapping_sub(bias) },
        }
    }

    pub fn whole(&mut self, origins: &mut Origins) -> u32 {
        let mut node = self.nodes.last().copied().unwrap_or(0);
        for depth in self.nodes.len()..self.addresses.len() {
            node = origins.stack_with(node, self.frame(self.addresses[depth]));
            self.nodes.push(node);
        }
        node
    }

    pub fn may_have_own_frame(&mut self) -> bool {
        while self.has_own_module && self.foreign_count < self.addresses.len() {
            if self.module_at(self.addresses[self.foreign_count]).may_be_own {
                return true;
            }
            self.foreign_count += 1;
        }
        false
    }

    /// Of the innermost frame that does more than pass a request on.
    #[inline(always)]
    pub fn asker_address(&self) -> u64 {
        let asks = |&&address: &&u64| {
            let above = self.conduits.iter().find(|&&(_, end)| address <= end);
            address != CUT_FRAME && above.is_none_or(|&(start, _)| address <= start)
        };
        self.addresses.iter().rfind(asks).or(self.addresses.last()).copied().unwrap_or(CUT_FRAME)
    }

    pub fn forget_nodes(&mut self) {
        self.nodes.clear();
    }
}
