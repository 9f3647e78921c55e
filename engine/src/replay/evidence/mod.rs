//! What findings need of a process and no account shows. Only a replay knows addresses and frames,
//! so these are gathered here and not by an observer.

mod attempts;
mod censuses;
mod pinned;
mod pins;
mod thread_stacks;

pub use attempts::{EarlierAttempt, FileLine};
pub use censuses::{Census, CensusRow, Holder};
pub use pins::Pin;
pub(super) use pins::of_segments as segment_pins;

use crate::run::Process;
use memhook_format::record::Place;
use serde::{Deserialize, Serialize};

/// A GPU's context that the process has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Context {
    pub number: u64,
    pub place: Place,
    pub origin: u32,
}

impl Context {
    /// A position in `Run::devices`.
    pub fn gpu(&self, process: &Process) -> Option<usize> {
        let Place::Gpu(ordinal) = self.place else { return None };
        process.device_of(ordinal)
    }
}

/// Ways to save memory that a program is seen to use.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Savings {
    pub has_checkpointing: bool,
    pub has_light_optimizer: bool,
}

impl Savings {
    /// Takes in a Python function that was running when something was allocated.
    pub(super) fn note_function(&mut self, file: &[u8], function: &[u8]) {
        let is_in = |part: &str| file.windows(part.len()).any(|it| it == part.as_bytes());
        if function.ends_with(b"checkpoint") || function.ends_with(b"forward") {
            self.has_checkpointing |= file.ends_with(b"/torch/utils/checkpoint.py")
                || is_in("/activation_checkpointing/");
        } else if function.ends_with(b"step") {
            self.has_light_optimizer |= function.ends_with(b"Adafactor.step")
                || ["/bitsandbytes/", "/torchao/", "adafactor"].into_iter().any(is_in);
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Evidence {
    pub(super) attempts: attempts::Attempts,
    pub censuses: censuses::Censuses,
    pub contexts: Vec<Context>,
    pub pinned: pinned::PinnedTensors,
    pub thread_stacks: thread_stacks::ThreadStacks,
    pub savings: Savings,
    pub heap_pins: pins::HeapPins,
}

impl Evidence {
    /// A forged log must not make the list endless.
    const MAX_CONTEXTS: usize = 256;

    pub(super) fn begin_context(&mut self, context: Context) {
        let is_known = self.contexts.iter().any(|it| it.number == context.number);
        if !is_known && self.contexts.len() < Self::MAX_CONTEXTS {
            self.contexts.push(context);
        }
    }

    pub(super) fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        let Self { censuses, contexts, pinned, thread_stacks, heap_pins, .. } = self;
        (censuses.origins_mut().chain(pinned.origins_mut()).chain(thread_stacks.origins_mut()))
            .chain(contexts.iter_mut().map(|context| &mut context.origin))
            .chain(heap_pins.most.iter_mut().map(|pin| &mut pin.origin))
    }
}
