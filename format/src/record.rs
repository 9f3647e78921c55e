//! The events and definitions that a chunk holds.
//!
//! Kinds and fields are only ever added. A reader skips kinds and trailing fields that it does not
//! know, and reads missing ones as zero or empty.

use serde::{Deserialize, Serialize};

/// Longer text is cut, so that any record fits an empty chunk.
pub const MAX_TEXT_BYTES: usize = 4096;

/// The domain of `memhook_range_push`. NVTX's default domain is 0, and its others are odd.
pub const OWN_DOMAIN: u64 = 2;

/// As the `address` or `code` of a path's first frame: the outer frames could not be read.
pub const CUT_FRAME: u64 = 0;

/// After a failure, this many of the thread's allocations are checked for a sign that it has
/// recovered.
pub const ALLOCATIONS_TO_RECOVER: u8 = 64;

pub const SHAPE_SLOTS: usize = 1024;
/// A server may keep adding adapters under new names. Beyond this they count as their parents.
pub const MAX_MODULES: usize = 1 << 18;

pub(crate) trait FieldWriter {
    fn number(&mut self, value: u64);
    fn text(&mut self, text: &[u8]);
}

pub(crate) trait FieldReader {
    fn number(&mut self) -> Option<u64>;
    fn text(&mut self) -> Option<Vec<u8>>;
}

macro_rules! records {
    (@write u64 $writer:ident $field:ident) => { $writer.number(*$field) };
    (@write Text $writer:ident $field:ident) => { $writer.text($field.as_ref()) };
    (@read u64 $reader:ident) => { $reader.number()? };
    (@read Text $reader:ident) => { $reader.text()? };
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($field:ident: $type:ident),* })*) => {
        /// One record. `Text` is borrowed bytes when writing and owned bytes when reading.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Record<Text> {
            $($(#[$doc])* $name { $($field: $type),* },)*
            /// A kind from a later release.
            Unknown,
        }

        impl<Text: AsRef<[u8]>> Record<Text> {
            pub(crate) fn kind(&self) -> u64 {
                match self {
                    $(Self::$name { .. } => $kind,)*
                    Self::Unknown => 0,
                }
            }

            pub(crate) fn write_fields(&self, writer: &mut impl FieldWriter) {
                match self {
                    $(Self::$name { $($field),* } => {
                        $(records!(@write $type writer $field);)*
                    })*
                    Self::Unknown => {}
                }
            }
        }

        impl Record<Vec<u8>> {
            pub(crate) fn read_fields(kind: u64, reader: &mut impl FieldReader) -> Option<Self> {
                Some(match kind {
                    $($kind => Self::$name { $($field: records!(@read $type reader)),* },)*
                    _ => Self::Unknown,
                })
            }
        }
    };
}

// A lane has a native and a Python path: lists of frames, outermost first, that records change at
// their inner end. `stack` is 0, or one of the lane's numbered stacks together with the Python path
// as it is then. `place` is `Place::code`.
records! {
    /// The time of this lane's next events, from the start of the process image.
    1 Time { elapsed_ns: u64 }
    /// The lane now belongs to this thread. `serial` is unique in the image; `tid` is not.
    2 Thread { serial: u64, tid: u64, handle: u64, name: Text }
    /// A `tid` other than 0 tells the thread from an ended one that had the same handle.
    3 ThreadName { handle: u64, name: Text, tid: u64 }
    4 ThreadCreated { serial: u64, stack: u64 }

    5 HeapAlloc { address: u64, bytes: u64, api: u64, stack: u64 }
    6 HeapFree { address: u64 }

    /// Replaces whatever was mapped there. `flags` holds the `map_flags`.
    7 Map { address: u64, bytes: u64, flags: u64, stack: u64 }
    8 Unmap { address: u64, bytes: u64 }
    9 MadeAccessible { address: u64, bytes: u64, stack: u64 }
    /// The first half of `mremap`: `bytes` leave. The lane's next `RemapTo` is of the same kind.
    10 RemapFrom { address: u64, bytes: u64 }
    11 RemapTo { address: u64, bytes: u64, stack: u64 }

    /// `memory` is a `CudaMemory`. The block ends with `context`, unless that is 0.
    12 CudaAlloc {
        key: u64, bytes: u64, memory: u64, place: u64, context: u64,
        stack: u64, api: Text, pool: u64
    }
    /// `space` is a `KeySpace`. For a handle or an import this drops one reference.
    13 CudaFree { key: u64, space: u64 }
    14 HandleRetain { handle: u64 }
    15 HandleMap { address: u64, bytes: u64, handle: u64 }
    16 HandleUnmap { address: u64, bytes: u64 }
    /// Backs one region of a sparse array by `handle`, or with `handle` 0 by nothing.
    17 ArrayMap { array: u64, region: u64, handle: u64 }
    /// `is_at_exit`: the call came from an exit handler.
    18 ContextEnd { context: u64, is_at_exit: u64 }
    19 PoolReserve { pool: u64, place: u64, bytes: u64 }
    /// Starts the list of an executable graph's memory nodes, in an order in which they can run.
    20 GraphDefine { graph: u64 }
    /// An allocation node, or with `bytes` 0 a free node.
    21 GraphNode { graph: u64, address: u64, bytes: u64, place: u64 }
    22 GraphLaunch { graph: u64, stack: u64 }
    23 GraphDestroy { graph: u64 }

    24 TensorAlloc { layer: u64, place: u64, address: u64, bytes: u64, stack: u64 }
    25 TensorFree { layer: u64, place: u64, address: u64 }
    /// The framework's own totals, after the tensor event before it.
    26 TensorTotals { layer: u64, place: u64, allocated_bytes: u64, reserved_bytes: u64 }
    /// `flags` holds the `failure_flags`.
    27 Failure { layer: u64, place: u64, bytes: u64, stack: u64, api: Text, flags: u64 }

    /// A binary, for the lane's later native frames.
    28 Module { start: u64, end: u64, bias: u64, build_id: Text, path: Text }
    /// Takes `dropped` frames off the native path, and adds one. If that is the innermost, the path
    /// becomes the lane's next stack, counted from 1.
    29 NativeFrame { dropped: u64, address: u64, is_innermost: u64 }
    /// The same for the Python path. `is_entry` marks the outermost frame of one native call of
    /// the interpreter.
    30 PythonFrame { dropped: u64, code: u64, line: u64, is_entry: u64 }
    /// Empties the Python path.
    31 LeavePython {}
    /// The lane's next stack is `parent`, inside an operator.
    32 OperatorName { parent: u64, name: Text }
    /// The lane's stacks are counted from 1 again.
    33 ForgetStacks {}
    /// Defines the lane's next Python function, counted from 1.
    34 PythonCode { file: Text, function: Text }

    35 RangePush { domain: u64, name: Text }
    36 RangePop { domain: u64 }
    /// A range that any thread may end.
    37 RangeStart { id: u64, name: Text }
    38 RangeEnd { id: u64 }

    /// `handle` now means this thread, and no earlier one. Only older logs have it.
    39 ThreadHandle { serial: u64, handle: u64 }
    /// The pool's reserve ends with its last block.
    40 PoolDestroy { pool: u64 }
    /// The lane's next stack is `parent`, with one more Python frame from an imported trace.
    41 ImportedFrame { parent: u64, code: u64, line: u64 }
    /// An allocation soon after a failure, in a layer that is no longer recorded. It only shows
    /// whether the thread recovered.
    42 Granted { layer: u64, place: u64, bytes: u64 }
    /// The lane's Python functions are counted from 1 again. The Python path stays.
    43 ForgetCodes {}

    /// Names one of a model's modules: an attribute of `parent`, or with `parent` 0 a root's class.
    /// The image's modules are counted from 1.
    44 ModuleName { module: u64, parent: u64, name: Text }
    /// Fills one of the lane's `SHAPE_SLOTS`, which are counted from 1.
    45 Shape { slot: u64, name: Text }
    /// What is known of the lane's next tensor as it is allocated. Each field may be 0, for unknown.
    46 NextTensor { phase: u64, module: u64, shape_slot: u64, role: u64 }
    /// What the live tensor block at `address` is for. It belongs to `module`, or to that of the
    /// parameter whose block is at `owner`; with neither, it keeps the module that it has.
    47 TensorRole { address: u64, role: u64, module: u64, owner: u64 }
    /// An outermost forward call, backward pass or optimizer step. `key` tells optimizers apart.
    48 PhaseBegin { phase: u64, key: u64 }
    /// Ends the lane's innermost phase, or with none the stretch between two.
    49 PhaseEnd {}
    /// The program has an optimizer, which need not have taken a step yet.
    50 OptimizerMade {}

    /// Starts a census of Python's objects. `occasion` is a `CensusOccasion`.
    51 CensusBegin { occasion: u64 }
    /// What keeps the lane's next `Held` blocks alive. `flags` holds the `holder_flags`.
    52 Holder { path: Text, flags: u64 }
    /// The live tensor block at `address` belongs to the last `Holder`, unless an earlier one has it.
    53 Held { address: u64 }
    54 CensusEnd {}

    /// A GPU's context is made, or a primary one retained, under the number that `ContextEnd` and `CudaAlloc` use.
    55 ContextBegin { context: u64, place: u64, stack: u64 }
    /// The lane's thread has begun, on a stack of the C library's. That stays until the thread has
    /// both ended and been released.
    56 ThreadBegin { handle: u64, stack_bytes: u64, is_joinable: u64 }
    57 ThreadEnd { handle: u64 }
    /// A thread is being joined or detached. It may not have begun yet.
    58 ThreadRelease { handle: u64 }
    /// A tensor may lie at the start of this pinned block, until the heap block `storage` is freed.
    59 PinnedUse { address: u64, bytes: u64, storage: u64 }
}

pub mod holder_flags {
    /// Only dead cycles refer to it. The path then starts at an object of one of them.
    pub const GARBAGE: u64 = 1;
    /// The path ends at a tensor whose autograd graph has saved the block.
    pub const THROUGH_GRAPH: u64 = 2;
    /// The path leads through an exception's traceback.
    pub const THROUGH_TRACEBACK: u64 = 4;
}

pub mod failure_flags {
    /// The caller has said that it can do without the block.
    pub const OPTIONAL: u64 = 1;
    /// The layer was no longer recorded, so the log does not tell what was held.
    pub const AFTER_LOSS: u64 = 2;
}

pub mod map_flags {
    pub const FILE: u64 = 1;
    /// Mapped with `PROT_NONE`.
    pub const RESERVED: u64 = 2;
}

/// Defines an enum whose codes are stored in logs, with the name that users see for each.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($(#[$item:meta])* $code:literal $variant:ident $label:literal)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$item])* $variant = $code),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn from_code(code: u64) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $label),* }
            }
        }
    };
}
pub(crate) use coded;

coded! {
    HeapApi {
        0 Malloc "malloc"
        1 Calloc "calloc"
        2 Realloc "realloc"
        3 Reallocarray "reallocarray"
        4 PosixMemalign "posix_memalign"
        5 AlignedAlloc "aligned_alloc"
        6 Memalign "memalign"
        7 Valloc "valloc"
        8 Pvalloc "pvalloc"
        9 New "operator new"
    }
}

coded! {
    Layer {
        0 Driver "driver"
        1 Managed "managed"
        2 Heap "heap"
        3 Mmap "mmap"
        4 File "file"
        5 Pinned "pinned"
        6 Torch "torch"
        7 Tensorflow "tensorflow"
    }
}

coded! {
    /// What a tensor is for. Where several apply, the one with the highest code holds.
    Role {
        0 Other "other"
        1 Temporary "temporary"
        2 KvCache "kv cache"
        /// Autograd gave it to a hook to save. If that let it go at once, it was a temporary.
        3 Offered "activations"
        4 Activations "activations"
        5 Optimizer "optimizer"
        6 Gradients "gradients"
        7 Weights "weights"
    }
}

coded! {
    Phase {
        0 Other "other"
        /// In a record: between the others. That is `Other` once the first step has begun.
        1 Setup "setup"
        2 Forward "forward"
        3 Backward "backward"
        4 Optimizer "optimizer"
    }
}

coded! {
    CensusOccasion {
        0 Periodic "periodic"
        1 OutOfMemory "oom"
        2 Exit "exit"
    }
}

coded! {
    /// What a `CudaAlloc` holds. Pointers and handles on `Place::Host` are pinned memory.
    CudaMemory {
        0 Pointer "pointer"
        1 Managed "managed"
        2 Registered "registered"
        /// Its size is an estimate.
        3 Array "array"
        4 Handle "handle"
        /// Another owner's memory: tracked so that its end matches, but not charged.
        5 ImportedPointer "imported pointer"
        6 ImportedHandle "imported handle"
        7 ImportedArray "imported array"
    }
}

coded! {
    /// Keys of different spaces may be equal and still name different things.
    KeySpace {
        0 Pointer "pointer"
        1 Registered "registered"
        2 Array "array"
        3 Handle "handle"
    }
}

impl CudaMemory {
    pub fn space(self) -> KeySpace {
        match self {
            Self::Pointer | Self::Managed | Self::ImportedPointer => KeySpace::Pointer,
            Self::Registered => KeySpace::Registered,
            Self::Array | Self::ImportedArray => KeySpace::Array,
            Self::Handle | Self::ImportedHandle => KeySpace::Handle,
        }
    }
}

/// Where memory lies. GPUs have the process's own ordinals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    Gpu(u16),
    Host,
    /// A tensor that lies wherever the block around its address does.
    OfAddress,
}

impl Place {
    pub fn code(self) -> u64 {
        match self {
            Self::Host => 0,
            Self::OfAddress => 1,
            Self::Gpu(ordinal) => 2 + u64::from(ordinal),
        }
    }

    pub fn from_code(code: u64) -> Option<Self> {
        match code {
            0 => Some(Self::Host),
            1 => Some(Self::OfAddress),
            _ => u16::try_from(code - 2).ok().map(Self::Gpu),
        }
    }
}

/// What a `Module` record holds in place of a build id, for a binary that has none. `code` is its
/// first executable segment.
pub fn code_fingerprint(code: &[u8]) -> Vec<u8> {
    const SAMPLE_BYTES: usize = 1 << 20;
    let head = crc32fast::hash(&code[..code.len().min(SAMPLE_BYTES)]);
    let tail = crc32fast::hash(&code[code.len().saturating_sub(SAMPLE_BYTES)..]);
    [&b"code"[..], &head.to_le_bytes(), &tail.to_le_bytes(), &(code.len() as u64).to_le_bytes()]
        .concat()
}
