//! What a lane has defined so far, and the origin that it gives an allocation.

use super::failures::Call;
use super::mappings::MappingKind;
use super::origins::{Binary, Detail, Origin, Origins, PythonCode, StackNode};
use super::threads::Threads;
use crate::log::LocalAccount;
use memhook_format::chunk::Malformed;
use memhook_format::record::CUT_FRAME;
use memhook_format::text;
use std::collections::BTreeMap;

/// Twice what the recorder can reach. Naming a stack takes time for each frame.
const MAX_PATH_FRAMES: usize = 4096;

/// The stack node at each depth, outermost first.
#[derive(Default)]
struct Path {
    nodes: Vec<u32>,
    innermost: u32,
}

impl Path {
    #[inline(always)]
    fn change(&mut self, dropped: u64, node_under: impl FnOnce(u32) -> u32) -> Option<u32> {
        let kept = self.nodes.len().checked_sub(dropped as usize);
        self.nodes.truncate(kept.filter(|&kept| kept < MAX_PATH_FRAMES)?);
        self.innermost = node_under(self.nodes.last().copied().unwrap_or(0));
        self.nodes.push(self.innermost);
        Some(self.innermost)
    }
}

/// A stack that records refer to by number, and what it stood for at its last use.
#[derive(Clone, Copy, Default)]
struct Numbered {
    node: u32,
    python: u32,
    joined: u32,
}

#[derive(Clone, Copy, Default)]
struct Module {
    start: u64,
    end: u64,
    bias: u64,
    binary: u16,
}

impl Module {
    fn returns_to(&self, address: u64) -> bool {
        self.start < address && address <= self.end
    }
}

pub struct Lane {
    pub thread: u32,
    /// What the last `RemapFrom` took away.
    pub remapping: Option<MappingKind>,
    native: Path,
    python: Path,
    numbered: Vec<Numbered>,
    codes: Vec<u32>,
    /// By start.
    modules: BTreeMap<u64, Module>,
    last_module: Module,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            thread: 0,
            remapping: None,
            native: Path::default(),
            python: Path::default(),
            numbered: vec![Numbered::default()],
            codes: Vec::new(),
            modules: BTreeMap::new(),
            last_module: Module::default(),
        }
    }
}

impl Lane {
    /// The process-wide id of a numbered stack, joined with the present Python path.
    #[inline(always)]
    pub fn stack(&mut self, origins: &mut Origins, number: u64) -> Result<u32, Malformed> {
        let numbered = self.numbered.get_mut(number as usize).ok_or(Malformed)?;
        let python = self.python.innermost;
        if python == 0 || number == 0 {
            return Ok(numbered.node);
        }
        if std::mem::replace(&mut numbered.python, python) != python {
            numbered.joined = origins.stack(StackNode::Joined { native: numbered.node, python });
        }
        Ok(numbered.joined)
    }

    pub fn call(&self, account: LocalAccount, bytes: u64) -> Call {
        Call { thread: self.thread, python_stack: self.python.innermost, account, bytes }
    }

    fn number(&mut self, node: u32) {
        self.numbered.push(Numbered { node, ..Numbered::default() });
    }

    /// Numbers a stack that is the stack `parent` with one more node.
    pub fn number_under(
        &mut self,
        origins: &mut Origins,
        parent: u64,
        node_under: impl FnOnce(u32) -> StackNode,
    ) -> Result<(), Malformed> {
        let parent = self.numbered.get(parent as usize).ok_or(Malformed)?.node;
        self.number(origins.stack(node_under(parent)));
        Ok(())
    }

    pub fn forget_numbers(&mut self) {
        self.numbered.truncate(1);
    }

    pub fn define_module(
        &mut self,
        origins: &mut Origins,
        [start, end, bias]: [u64; 3],
        binary: Binary,
    ) {
        self.modules.retain(|_, other| other.end <= start || end <= other.start);
        let binary = origins.binaries.id(binary).try_into().unwrap_or(0);
        self.last_module = Module { start, end, bias, binary };
        self.modules.insert(start, self.last_module);
    }

    #[inline(always)]
    pub fn enter_native(
        &mut self,
        origins: &mut Origins,
        dropped: u64,
        address: u64,
        is_innermost: bool,
    ) -> Result<(), Malformed> {
        if !self.last_module.returns_to(address) {
            let below = self.modules.range(..address).next_back().map(|(_, &module)| module);
            self.last_module =
                below.filter(|module| module.returns_to(address)).unwrap_or_default();
        }
        let (module, offset) =
            (self.last_module.binary, address.wrapping_sub(self.last_module.bias));
        let node = self.native.change(dropped, |parent| match address {
            CUT_FRAME => origins.stack(StackNode::Cut),
            _ => origins.stack(StackNode::Native { parent, module, offset }),
        });
        let node = node.ok_or(Malformed)?;
        if is_innermost {
            self.number(node);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn enter_python(
        &mut self,
        origins: &mut Origins,
        dropped: u64,
        [code, line]: [u64; 2],
        is_entry: bool,
    ) -> Result<(), Malformed> {
        let code = (code != CUT_FRAME).then(|| self.code(code)).transpose()?;
        let node = self.python.change(dropped, |parent| {
            let frame = |code| StackNode::Python { parent, code, line: line as u32, is_entry };
            origins.stack(code.map_or(StackNode::Cut, frame))
        });
        node.map(drop).ok_or(Malformed)
    }

    pub fn leave_python(&mut self) {
        self.python.nodes.clear();
        self.python.innermost = 0;
    }

    pub fn define_code(&mut self, origins: &mut Origins, file: &[u8], function: &[u8]) {
        self.codes.push(
            origins.codes.id(PythonCode {
                file: text::from_bytes(file),
                function: text::from_bytes(function),
            }),
        );
    }

    #[inline(always)]
    pub fn code(&self, number: u64) -> Result<u32, Malformed> {
        self.codes.get((number as usize).wrapping_sub(1)).copied().ok_or(Malformed)
    }
}

/// Everything that an origin is made from, apart from the allocation itself.
pub struct Site<'a> {
    pub lane: &'a mut Lane,
    pub threads: &'a Threads,
    pub origins: &'a mut Origins,
    pub detail: Detail,
    pub stack_number: u64,
    pub api: u32,
}

impl Site<'_> {
    #[inline(always)]
    pub fn origin(&mut self, account: LocalAccount, block_bytes: u64) -> Result<u32, Malformed> {
        let (thread, detail) = (self.lane.thread, self.detail);
        let stack = self.lane.stack(self.origins, self.stack_number)?;
        if detail.sizes {
            let origin = Origin { account, block_bytes, ..Origin::default() };
            return Ok(self.origins.origins.id(origin));
        }
        let (range, is_range_inherited) =
            if detail.ranges { self.threads.range(thread) } else { (0, false) };
        Ok(self.origins.origin(Origin {
            account,
            api: self.api,
            stack,
            lineage: self.threads.lineage(thread),
            thread: if detail.threads { thread } else { 0 },
            range,
            is_range_inherited,
            block_bytes: 0,
        }))
    }
}
