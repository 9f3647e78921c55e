//! Every stack of one account: what it allocated in all, and what it held at one moment.

use super::selection::{Pass, Selection};
use super::snapshot::{AccountAt, At, Snapshot, Wanted};
use crate::analysis::Held;
use crate::names::{Frame, Namer};
use crate::replay::{Detail, Kind, Observer, Stacks, Step};
use anyhow::Result;
use memhook_common::grown;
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
}

/// Blocks and bytes, by process and origin.
#[derive(Default)]
struct Allocated(Vec<Vec<[u64; 2]>>);

impl Observer for Allocated {
    #[inline(always)]
    fn step(&mut self, &Step { process, change, .. }: &Step) {
        if change.kind == Kind::Allocate {
            let of_process = grown(&mut self.0, process, Vec::new);
            let [blocks, bytes] = grown(of_process, change.origin as usize, || [0; 2]);
            (*blocks, *bytes) = (*blocks + 1, bytes.saturating_add_signed(change.delta_bytes));
        }
    }

    fn open_window(&mut self, _: u64) {
        self.0.iter_mut().flatten().for_each(|sums| *sums = [0; 2]);
    }
}

pub fn stack_profile<'a>(selection: &Selection<'a>, at: At) -> Result<StackProfile<'a>> {
    let detail = Detail::of(Stacks::Whole);
    let snapshot = Snapshot::take(selection, at, detail, Wanted::Default, Allocated::default)?;
    let mut held = snapshot.held(snapshot.account);
    held.sort_by_key(|held| (held.process, held.origin));
    let Snapshot { pass, account, at } = snapshot;
    let (pass, (_, allocated)) = pass.split();
    Ok(StackProfile { at, account, pass, allocated, held, namer: selection.namer() })
}

impl StackProfile<'_> {
    pub fn for_each_sample(
        &mut self,
        mut sink: impl FnMut(StackSample) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut held = self.held.iter().peekable();
        for (process, allocated) in self.allocated.0.iter().enumerate() {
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
