//! What a lane has defined so far, and the origin that it gives an allocation.

use super::compaction::Compaction;
use super::failures::Call;
use super::native_path::NativePath;
use super::origins::{Lineage, Link, Origin, Origins, PYTHON_ARENA_BYTES, RawFrame};
use super::python_path::PythonPath;
use super::request::{Detail, Stacks};
use super::threads::{ThreadIds, Threads};
use crate::log::LocalAccount;
use memhook_format::chunk::Malformed;
use memhook_format::record::Layer;
use serde::{Deserialize, Serialize};

/// In place of the node of a stack that has not been used yet.
const UNBUILT: u32 = u32::MAX;

/// A stack that records refer to by number.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Numbered {
    node: u32,
    /// It has all its frames, and so is joined with all the Python frames.
    is_whole: bool,
    /// Otherwise it has only the frame that returns here.
    asker_address: u64,
    /// What its last use was joined with, and gave. The next one is often the same.
    python: u32,
    joined: u32,
    origin: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Lane {
    pub thread: ThreadIds,
    pub native: NativePath,
    pub python: PythonPath,
    numbered: Vec<Numbered>,
    /// The number whose stack the native path is now, or 0.
    number_of_path: usize,
}

impl Default for Lane {
    fn default() -> Self {
        let (thread, native, python) = Default::default();
        Self { thread, native, python, numbered: vec![Numbered::default()], number_of_path: 0 }
    }
}

impl Lane {
    #[inline(always)]
    pub fn enter_native(&mut self, dropped: u64, address: u64) -> Result<(), Malformed> {
        self.number_of_path = 0;
        self.native.change(dropped, address)
    }

    pub fn number_native_path(&mut self, origins: &mut Origins, stacks: Stacks) {
        let (node, is_whole, asker_address) = match stacks {
            Stacks::None => (0, false, 0),
            Stacks::WhenUsed => (UNBUILT, true, 0),
            Stacks::Lines | Stacks::Libraries if !self.native.may_have_own_frame() => {
                (UNBUILT, false, self.native.asker_address())
            }
            _ => (self.native.whole(origins), true, 0),
        };
        self.number_of_path = self.numbered.len();
        self.numbered.push(Numbered { node, is_whole, asker_address, ..Numbered::default() });
    }

    #[inline(always)]
    fn built(&mut self, origins: &mut Origins, number: u64) -> Result<Numbered, Malformed> {
        let numbered = self.numbered.get_mut(number as usize).ok_or(Malformed)?;
        if numbered.node == UNBUILT && numbered.is_whole {
            // Otherwise its frames are gone, and the query replays again.
            origins.lacks_stacks |= number as usize != self.number_of_path;
            numbered.node = self.native.whole(origins);
        } else if numbered.node == UNBUILT {
            numbered.node = origins.stack_with(0, self.native.frame(numbered.asker_address));
        }
        Ok(*numbered)
    }

    /// The process-wide id of a numbered stack, joined with the present Python path.
    #[inline(always)]
    pub fn stack(&mut self, origins: &mut Origins, number: u64) -> Result<u32, Malformed> {
        let Numbered { node, is_whole, .. } = self.built(origins, number)?;
        if node == 0 || self.python.is_empty() {
            return Ok(node);
        }
        let python =
            if is_whole { self.python.whole(origins) } else { self.python.for_line(origins) };
        let numbered = &mut self.numbered[number as usize];
        if std::mem::replace(&mut numbered.python, python) != python {
            numbered.joined = origins.stack(node, Link::Python(python));
        }
        Ok(numbered.joined)
    }

    #[inline(always)]
    pub fn call(&self, account: LocalAccount, bytes: u64) -> Call {
        Call { thread: self.thread.serial, python_stack: self.python.fingerprint(), account, bytes }
    }

    /// Numbers a stack that is the stack `parent` with one more frame, unless no stacks are kept.
    pub fn number_under(
        &mut self,
        origins: &mut Origins,
        parent: u64,
        frame: Option<RawFrame>,
    ) -> Result<(), Malformed> {
        let Numbered { node, is_whole, .. } = self.built(origins, parent)?;
        let is_whole = is_whole || node == 0;
        let node = frame.map_or(0, |frame| origins.stack_with(node, frame));
        self.numbered.push(Numbered { node, is_whole, ..Numbered::default() });
        Ok(())
    }

    pub fn forget_numbers(&mut self) {
        self.numbered.truncate(1);
        self.number_of_path = 0;
    }

    pub fn compact(&mut self, compaction: &mut Compaction) {
        self.thread.lineage = compaction.lineage(self.thread.lineage);
        self.native.forget_nodes();
        self.python.compact(compaction);
        for numbered in &mut self.numbered {
            if numbered.node != UNBUILT {
                numbered.node = compaction.stack(numbered.node);
            }
            (numbered.python, numbered.joined, numbered.origin) = (0, 0, 0);
        }
    }
}

/// A runtime's threads outlast the call that started them. So a worker's lineage also says where
/// the Python thread that it works for is now.
#[inline(always)]
pub fn follow_client(lanes: &mut [Lane], worker: usize, origins: &mut Origins) {
    let ThreadIds { client: Some((lane, serial)), lineage, .. } = lanes[worker].thread else {
        return;
    };
    let served = lanes[worker].python.is_of_worker().then(|| {
        let client = lanes
            .get_mut(lane)
            .filter(|it| it.thread.serial == serial && it.python.has_own_frame());
        client.map_or(0, |client| client.python.for_line(origins))
    });
    let known = *origins.lineages.get(lineage);
    if known.served != served {
        lanes[worker].thread.lineage = origins.lineages.id(Lineage { served, ..known });
    }
}

/// Everything that an origin is made from, apart from the allocation itself.
pub struct Caller<'a> {
    pub lane: &'a mut Lane,
    pub threads: &'a Threads,
    pub origins: &'a mut Origins,
    pub detail: Detail,
    pub stack_number: u64,
    pub api: u32,
}

impl Caller<'_> {
    /// Under Python, a block's line does not depend on its native frames, unless some are own code.
    #[inline(always)]
    pub fn is_named_by_python(&self, stack_number: u64) -> bool {
        let numbered = self.lane.numbered.get(stack_number as usize);
        numbered.is_some_and(|numbered| !numbered.is_whole && numbered.node != 0)
            && self.detail.stacks == Stacks::Lines
            && !self.lane.python.is_empty()
    }

    pub fn origin_of_python_line(&mut self, account: LocalAccount, block_bytes: u64) -> u32 {
        let stack = self.lane.python.for_line(self.origins);
        self.with_stack(stack, 0, account, block_bytes)
    }

    #[inline(always)]
    pub fn origin(&mut self, account: LocalAccount, block_bytes: u64) -> Result<u32, Malformed> {
        let stack = self.lane.stack(self.origins, self.stack_number)?;
        Ok(self.with_stack(stack, self.stack_number, account, block_bytes))
    }

    /// The result is remembered under the stack's `number`.
    #[inline(always)]
    fn with_stack(
        &mut self,
        stack: u32,
        number: u64,
        account: LocalAccount,
        block_bytes: u64,
    ) -> u32 {
        let (thread, detail) = (self.lane.thread, self.detail);
        let (range, is_range_inherited) =
            if detail.ranges { self.threads.range(thread.serial) } else { (0, false) };
        let may_be_arena = account == LocalAccount::on_host(Layer::Mmap)
            && PYTHON_ARENA_BYTES.contains(&block_bytes);
        let origin = Origin {
            account,
            api: self.api,
            stack,
            lineage: thread.lineage,
            thread: thread.name,
            range,
            is_range_inherited,
            block_bytes: if detail.sizes || may_be_arena { block_bytes } else { 0 },
            traits: 0,
        };
        // Stacks that were not kept are all one, and share one memory of their last origin.
        let last = &mut self.lane.numbered[if stack == 0 { 0 } else { number as usize }].origin;
        if *self.origins.origins.get(*last) != origin {
            *last = match detail.stacks {
                Stacks::Whole => self.origins.of_rare_stack(origin),
                _ => self.origins.origins.id(origin),
            };
        }
        *last
    }
}
