//! Every stack of one account: what it allocated in all, and what it held at one moment.

use super::moments::At;
use super::rows::tensor_labels;
use super::selection::{Pass, Selection};
use super::snapshot::{AccountAt, Snapshot, Wanted};
use crate::analysis::Held;
use crate::names::{Frame, Namer};
use crate::replay::{Change, Detail, Event, Kind, Observer, Stacks, Step};
use anyhow::Result;
use memhook_common::{FastMap, grown};
use std::io;

pub struct StackProfile<'a> {
    pub at: AccountAt,
    account: usize,
    pass: Pass<'a, ()>,
    allocated: Allocated,
    /// In order of process and origin.
    held: Vec<Held>,
    namer: Namer,
}

/// Several may have the same frames.
pub struct StackSample {
    pub process: usize,
    /// Positions in `StackProfile::frames`, innermost first.
    pub frames: Vec<u32>,
    pub allocated_blocks: u64,
    pub allocated_bytes: u64,
    pub held_blocks: u64,
    pub held_bytes: u64,
    /// Under the `TENSOR_KEYS`, for tensors.
    pub tensor_labels: Option<[String; 4]>,
}

#[derive(Default)]
struct Allocated {
    /// Blocks and bytes, by process and origin.
    sums: Vec<Vec<[u64; 2]>>,
    /// The origin and the bytes of each live tensor, which counts under its last origin.
    tensors: FastMap<(usize, u64), (u32, u64)>,
}

impl Allocated {
    #[inline(always)]
    fn count(&mut self, process: usize, origin: u32, block_bytes: u64) {
        let [blocks, bytes] =
            grown(grown(&mut self.sums, process, Vec::new), origin as usize, || [0; 2]);
        (*blocks, *bytes) = (*blocks + 1, bytes.saturating_add(block_bytes));
    }
}

impl Observer for Allocated {
    #[inline(always)]
    fn step(&mut self, &Step { process, change, .. }: &Step) {
        let (id, bytes) = ((process, change.key), change.delta_bytes.unsigned_abs());
        match (change.kind, change.account.is_framework()) {
            (Kind::Allocate, false) => self.count(process, change.origin, bytes),
            (Kind::Allocate, true) => _ = self.tensors.insert(id, (change.origin, bytes)),
            (Kind::Free, true) if self.tensors.remove(&id).is_some() => {
                self.count(process, change.origin, bytes)
            }
            _ => {}
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        if event == Event::Relabel {
            self.tensors.entry((process, change.key)).and_modify(|it| it.0 = change.origin);
        } else if event == Event::End {
            let left: Vec<_> = self.tensors.extract_if(|id, _| id.0 == process).collect();
            left.into_iter().for_each(|(_, (origin, bytes))| self.count(process, origin, bytes));
        }
    }

    fn open_window(&mut self, _: u64) {
        self.sums.iter_mut().flatten().for_each(|sums| *sums = [0; 2]);
        self.tensors.clear();
    }
}

pub fn stack_profile<'a>(selection: &Selection<'a>, at: At) -> Result<StackProfile<'a>> {
    let detail = Detail { traits: true, shapes: true, ..Detail::of(Stacks::Whole) };
    let snapshot = Snapshot::take(selection, at, detail, Wanted::default(), Allocated::default)?;
    let mut held = snapshot.held(snapshot.account);
    held.sort_by_key(|held| (held.process, held.origin));
    let Snapshot { pass, account, at } = snapshot;
    let (pass, (_, mut allocated)) = pass.split();
    // What is held may all be from before the window.
    for Held { process, origin, .. } in &held {
        grown(grown(&mut allocated.sums, *process, Vec::new), *origin as usize, || [0; 2]);
    }
    Ok(StackProfile { at, account, pass, allocated, held, namer: selection.namer() })
}

impl StackProfile<'_> {
    pub fn for_each_sample(
        &mut self,
        mut sink: impl FnMut(StackSample) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut held = self.held.iter().peekable();
        for (process, allocated) in self.allocated.sums.iter().enumerate() {
            for (origin, &[allocated_blocks, allocated_bytes]) in (0..).zip(allocated) {
                let (mut held_blocks, mut held_bytes) = (0, 0);
                while let Some(held) =
                    held.next_if(|it| (it.process, it.origin) == (process, origin))
                {
                    (held_blocks, held_bytes) =
                        (held_blocks + held.blocks, held_bytes + held.bytes);
                }
                let of = self.pass.of(process);
                let account = self
                    .pass
                    .replayed
                    .accounts
                    .find(process, of.origins.origins.get(origin).account);
                if allocated_blocks + held_blocks > 0 && account == Some(self.account) {
                    let frames = self.namer.stack(of, origin);
                    sink(StackSample {
                        process,
                        frames,
                        allocated_blocks,
                        allocated_bytes,
                        held_blocks,
                        held_bytes,
                        tensor_labels: tensor_labels(&mut self.namer, of, origin),
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Those of the samples so far, after one that is blank.
    pub fn frames(&self) -> &[Frame] {
        self.namer.named_frames()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.pass.warnings(&self.namer)
    }
}
