//! Calls of modules. Each starts by asking whether TorchScript is tracing, with the GIL held.

use super::functions::Function;
use super::modules::{self, is_module};
use super::{Tables, with_tables};
use crate::raw::cpython::{Gil, LiveFrame, Object};
use crate::recorder::lane::Lane;
use memhook_format::record::Phase;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// How far out a `forward` that was called directly is looked for.
const MAX_FRAMES_TO_FORWARD: usize = 32;

/// The address to which that question returns when a module asks it. Most operators ask it too, but
/// from other addresses.
static ASKER: AtomicUsize = AtomicUsize::new(0);
static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// This release of PyTorch lets us see its forward calls.
pub fn start_watching() {
    IS_WATCHED.store(true, Relaxed);
}

pub(super) fn is_watched() -> bool {
    IS_WATCHED.load(Relaxed)
}

#[inline(always)]
pub fn may_be_call(return_address: usize) -> bool {
    [0, return_address].contains(&ASKER.load(Relaxed))
}

pub fn enter_module(gil: &Gil, return_address: usize) {
    with_tables(|lane, tables, frames| {
        let mut frames = frames?.live();
        // Before Python 3.11 `self` is hard to find in the first, and its caller has it too.
        let mut with_self = frames.clone().take(2).filter_map(|frame| frame.first_local(gil));
        let frame = frames.next().filter(|it| tables.functions.of(it) == Function::CallModule)?;
        ASKER.store(return_address, Relaxed);
        tables.calls.catch_up(lane, frames.clone());
        let module = with_self.find(|&object| is_module(object))?;
        enter_direct_forward(gil, lane, tables, frames, module);
        let is_outermost = tables.calls.is_outside(Phase::Forward);
        let name = modules::with_trees(gil, lane, |trees| trees.name_call(module, is_outermost));
        // A module that is in no tree, as one made on the spot, is part of the one that calls it.
        let name = name.flatten().unwrap_or(tables.calls.context().1);
        tables.calls.begin(lane, &frame.raw, Phase::Forward, name, 0);
        Some(())
    });
}

/// `model.forward(x)` shows only through the modules that it calls. Nothing tells one such call from
/// the next, except that the first of those comes again.
fn enter_direct_forward<'a>(
    gil: &Gil,
    lane: &mut Lane,
    Tables { calls, functions, .. }: &mut Tables,
    frames: impl Iterator<Item = LiveFrame<'a>>,
    called: Object,
) -> Option<()> {
    if calls.innermost().is_some_and(|call| call.key == called.id()) {
        calls.end_innermost(lane);
    }
    calls.is_outside(Phase::Forward).then_some(())?;
    let forwards =
        frames.take(MAX_FRAMES_TO_FORWARD).filter(|it| functions.of(it) == Function::Forward);
    let of_modules = forwards.filter_map(|frame| Some((frame, frame.first_local(gil)?)));
    let (frame, module) = of_modules.filter(|&(_, object)| is_module(object)).last()?;
    let name = modules::with_trees(gil, lane, |trees| trees.name_call(module, true));
    calls.begin(lane, &frame.raw, Phase::Forward, name.flatten().unwrap_or(0), called.id());
    Some(())
}
