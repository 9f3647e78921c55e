//! What the simulator, in each of the job's processes, says that the answer rests on.

use serde::Deserialize;
use std::path::Path;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The job was never started, for this reason.
    NotRun,
    /// A function that is not simulated.
    Missing,
    /// A library whose memory is assumed.
    Assumed,
    /// A library that went on without its workspace.
    NoWorkspace,
    NoRoomForContext,
    /// A new low of the bytes that were free on the GPU of this UUID.
    Free,
    /// The process copied from the GPU to the host.
    ReadBack,
    /// The process follows the values of PyTorch's small tensors.
    Following,
    /// It read a value that no kernel had computed.
    StandIn,
    /// It read one that follows from a choice of ours, as for `argmax`.
    Choice,
    /// It sized a tensor by one of those.
    GuessedShape,
    /// It was ended after this number of steps of this kind.
    Stopped,
    /// By this number of bytes in each step.
    Growing,
}

#[derive(Deserialize)]
pub struct Note {
    pub kind: Kind,
    #[serde(default)]
    pub pid: u32,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub place: String,
    #[serde(default)]
    pub number: u64,
}

pub struct Notes(Vec<Note>);

impl Notes {
    /// A process that was killed may have left half a line.
    pub fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        Self(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Note> {
        self.0.iter().filter(move |note| note.kind == kind)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.of(kind).next().is_some()
    }

    /// Whether a process read from the GPU with nobody to give it sensible values.
    pub fn has_unfollowed_reads(&self) -> bool {
        self.of(Kind::ReadBack).any(|read| self.of(Kind::Following).all(|it| it.pid != read.pid))
    }
}
