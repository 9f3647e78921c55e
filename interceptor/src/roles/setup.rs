//! Weights before their model has run. A job may run out of memory while it loads.

use super::allocations::NEAR_FRAMES;
use super::functions::{Function, Functions};
use super::labels::{Owner, label};
use super::modules::{is_module, with_trees};
use super::with_tables;
use crate::raw::cpython::{Frames, Gil, Object};
use crate::raw::thread;
use crate::raw::torch::Tensor;
use memhook_format::record::Role;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Some tree of modules has changed since its census.
static HAS_CHANGES: AtomicBool = AtomicBool::new(false);

/// The outermost module that the thread is building, copying or moving; else one that it works on.
fn module_at_work<'g>(
    gil: &'g Gil,
    functions: &mut Functions,
    frames: Frames,
) -> Option<Object<'g>> {
    let of_modules = frames.live().filter_map(|frame| {
        let module = frame.first_local(gil).filter(|&object| is_module(object))?;
        Some(match functions.of(&frame) {
            Function::Copy => (true, frame.locals(gil).filter(|&it| is_module(it)).last()?),
            function => (matches!(function, Function::Construct | Function::MoveModule), module),
        })
    });
    of_modules.max_by_key(|&(is_building, _)| is_building).map(|(_, module)| module)
}

/// A tensor is told whether it needs a gradient, as every new parameter is.
pub fn set_requires_grad(gil: &Gil, tensor: Tensor) {
    with_tables(|lane, tables, frames| {
        let frames = frames?;
        if tables.functions.of(&frames.live().next()?) == Function::NewParameter {
            label(lane, tensor, Role::Weights, Owner::Unchanged);
        }
        tables.calls.catch_up(lane, frames.live());
        tables.calls.context().0.is_none().then_some(())?;
        let module = module_at_work(gil, &mut tables.functions, frames)?;
        HAS_CHANGES.store(true, Relaxed);
        with_trees(gil, lane, |trees| trees.note_change(module))
    });
}

#[inline(always)]
pub fn wants_results() -> bool {
    HAS_CHANGES.load(Relaxed) || thread::state().torch.awaits_result.get()
}

/// An operator's result is on its way to Python.
pub fn take_result(gil: &Gil, result: Tensor) {
    let is_awaited = thread::state().torch.awaits_result.take();
    with_tables(|lane, tables, frames| {
        let (frames, functions) = (frames?, &mut tables.functions);
        let at_work = module_at_work(gil, functions, frames);
        let mut near = frames.live().take(NEAR_FRAMES).filter(|_| is_awaited);
        let asker = near.find_map(|frame| match functions.of(&frame) {
            Function::MoveModule => Some(Some(frame.first_local(gil)?)),
            Function::LoadOptimizerState => {
                let owner = Owner::parameter(Tensor::of(frame.first_local(gil)?)?);
                label(lane, result, Role::Optimizer, owner);
                Some(None)
            }
            _ => None,
        });
        let moved = asker.flatten();
        let name = with_trees(gil, lane, |trees| {
            at_work.filter(|_| moved.is_some()).inspect(|&root| trees.note_change(root));
            let is_unnamed = moved.is_some_and(|module| trees.name(module).is_none());
            HAS_CHANGES.store(!trees.follow_changes(at_work.is_some() && !is_unnamed), Relaxed);
            HAS_CHANGES.fetch_or(moved.is_some(), Relaxed);
            trees.name(moved?)
        });
        // Gradients move along with their parameters, and only the next census can tell them apart.
        moved.filter(|&module| !has_gradients(module))?;
        label(lane, result, Role::Weights, name.flatten().map_or(Owner::Unchanged, Owner::Module));
        Some(())
    });
}

fn has_gradients(module: Object) -> bool {
    let parameters = module.attributes().and_then(|attributes| attributes.item("_parameters"));
    let mut tensors =
        parameters.into_iter().flat_map(Object::items).filter_map(|it| Tensor::of(it.1));
    tensors.any(|parameter| parameter.gradient().and_then(Tensor::block_address).is_some())
}
