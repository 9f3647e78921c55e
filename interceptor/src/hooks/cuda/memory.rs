//! Plain, pitched, managed, pinned and imported memory, and how any block is recorded.

use super::{CudaCall, Forwarded, OUT_OF_MEMORY, contexts, driver};
use crate::hooks::failures::{self, Failure};
use crate::hooks::frameworks;
use crate::raw::memory;
use crate::recorder::lane::Timing;
use crate::recorder::{self, Notice, Scope};
use crate::stacks;
use memhook_format::record::{CudaMemory, KeySpace, Layer, Place, Record};

const IPC_HANDLE_WORDS: usize = 8;
pub const EXTENT_WORDS: usize = 3;

pub struct Block {
    pub memory: CudaMemory,
    pub bytes: usize,
    pub place: Place,
    /// The context that it ends with, or 0.
    pub context: u64,
    /// The pool that it is from, or 0.
    pub pool: u64,
}

impl Block {
    /// One that belongs to no context and no pool.
    pub fn new(memory: CudaMemory, bytes: usize, place: Place) -> Self {
        Self { memory, bytes, place, context: 0, pool: 0 }
    }

    /// It counts for nothing, but is tracked as `imported` memory is, so that its free matches.
    pub fn on_unknown_device(imported: CudaMemory) -> Self {
        static UNKNOWN: Notice = Notice::new(
            "CUDA did not say which device some memory is on: that memory is not shown",
        );
        UNKNOWN.give();
        Self::new(imported, 0, Place::Host)
    }
}

/// Records the outcome of a call that allocates. `describe` runs only if there is one to record.
pub fn record(
    call: &CudaCall,
    forwarded: Forwarded,
    key: Option<u64>,
    describe: impl FnOnce() -> Option<Block>,
) -> usize {
    // A runtime that has failed may not be asked for its device.
    let has_failed =
        forwarded.is_ours && forwarded.status == OUT_OF_MEMORY && !call.hook.is_runtime();
    if key.is_none() && !has_failed {
        return forwarded.status;
    }
    let unknown = || key.map(|_| Block::on_unknown_device(CudaMemory::ImportedPointer));
    let Some(Block { memory, bytes, place, context, pool }) = describe().or_else(unknown) else {
        return forwarded.status;
    };
    driver::announce(place);
    let layer = match (memory, place) {
        (CudaMemory::Managed, _) => Layer::Managed,
        (_, Place::Host) => Layer::Pinned,
        _ => Layer::Driver,
    };
    let Some(key) = key else {
        Failure::new(layer, place, bytes, call.hook.base_name).record();
        return forwarded.status;
    };
    if let Some(mut lane) = recorder::enter(Scope::Other) {
        let (bytes, place, api) = (bytes as u64, place.code(), call.hook.base_name.as_bytes());
        let (memory, stack) = (memory as u64, stacks::capture(&mut lane));
        let event = Record::CudaAlloc { key, bytes, memory, place, context, stack, api, pool };
        lane.write(Timing::Exact, &event);
    } else if bytes > 0 {
        failures::note_unrecorded(layer, place, bytes);
    }
    forwarded.status
}

/// A block on the current device that ends with the current context.
pub fn in_context(call: &CudaCall, memory: CudaMemory, bytes: usize) -> Option<Block> {
    let ordinal = driver::current_device(call)?;
    Some(Block {
        context: contexts::current(ordinal),
        ..Block::new(memory, bytes, Place::Gpu(ordinal))
    })
}

fn pinned(call: &CudaCall, memory: CudaMemory) -> Option<Block> {
    let context = driver::current_device(call).map_or(0, contexts::current);
    Some(Block { context, ..Block::new(memory, call.argument(1), Place::Host) })
}

/// `(out, bytes)`
pub fn allocate(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    record(call, forwarded, call.output(forwarded), || {
        in_context(call, CudaMemory::Pointer, call.argument(1))
    })
}

/// `(out, bytes, flags)`
pub fn allocate_managed(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    record(call, forwarded, call.output(forwarded), || {
        in_context(call, CudaMemory::Managed, call.argument(1))
    })
}

/// `(out, bytes, ..)`
pub fn allocate_pinned(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    let address = call.output(forwarded).inspect(|&it| frameworks::pinned::note_block(it));
    record(call, forwarded, address, || pinned(call, CudaMemory::Pointer))
}

/// `(out, out pitch, width, height, ..)`
pub fn allocate_pitched(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    // SAFETY: a successful call has stored the pitch.
    let stored_pitch = || unsafe { call.behind(1, 0) };
    let pitch = if forwarded.should_record() { stored_pitch() } else { call.argument(2) };
    let bytes = pitch.saturating_mul(call.argument(3));
    record(call, forwarded, call.output(forwarded), || in_context(call, CudaMemory::Pointer, bytes))
}

/// `(out {address, pitch, ..}, extent)`
pub fn allocate_3d(call: &CudaCall) -> usize {
    // SAFETY: the extent is passed by value. The callee may change its copy, so it is read first.
    let [_, height, depth]: [usize; 3] = unsafe { memory::read(call.call.large_argument(1).0) };
    let forwarded = call.forward_with_structure(EXTENT_WORDS);
    record(call, forwarded, call.output(forwarded), || {
        // SAFETY: a successful call has stored the pitch.
        let pitch: usize = unsafe { call.behind(0, 8) };
        in_context(call, CudaMemory::Pointer, pitch.saturating_mul(height).saturating_mul(depth))
    })
}

/// `(address, bytes, flags)`
pub fn register(call: &CudaCall) -> usize {
    let forwarded = call.forward();
    let key = forwarded.should_record().then_some(call.argument(0) as u64);
    record(call, forwarded, key, || pinned(call, CudaMemory::Registered))
}

/// `(out, handle by value, flags)`
pub fn open_ipc(call: &CudaCall) -> usize {
    let forwarded = call.forward_with_structure(IPC_HANDLE_WORDS);
    record(call, forwarded, call.output(forwarded), || {
        in_context(call, CudaMemory::ImportedPointer, 0)
    })
}

/// `(out, ..)`
pub fn import(call: &CudaCall) -> usize {
    import_as(call, CudaMemory::ImportedPointer)
}

pub fn import_as(call: &CudaCall, memory: CudaMemory) -> usize {
    let forwarded = call.forward();
    let key = call.output(forwarded);
    record(call, forwarded, key, || key.map(|_| Block::new(memory, 0, Place::Host)))
}

/// Ends what the first argument names.
pub fn end(call: &CudaCall, space: KeySpace) -> usize {
    let key = call.argument(0) as u64;
    call.forward_ending(|| (key != 0).then_some(Record::CudaFree { key, space: space as u64 }))
}

pub fn free(call: &CudaCall) -> usize {
    end(call, KeySpace::Pointer)
}

pub fn unregister(call: &CudaCall) -> usize {
    end(call, KeySpace::Registered)
}
