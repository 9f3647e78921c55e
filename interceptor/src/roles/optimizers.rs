//! Optimizers: their steps, and what they keep.
//!
//! `Optimizer` wraps the `step` of each subclass in a range for PyTorch's profiler. The range is
//! opened without the GIL, but destroyed with it, and the optimizer is then still in the frame.

use super::allocations::NEAR_FRAMES;
use super::functions::Function;
use super::labels::{Owner, holders_of_data, label, label_gradient_of};
use super::with_tables;
use crate::raw::cpython::{Class, Gil, GilCell, Object, WeakReference};
use crate::raw::thread;
use crate::raw::torch::Tensor;
use crate::recorder::lane::{Lane, Timing};
use memhook_format::record::{Phase, Record, Role};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const STEP_RANGE: &[u8] = b"Optimizer.step#";
/// As in `state[parameter]["history"][0]`, with one to spare.
const MAX_NESTING: u8 = 4;
/// An attribute other than the usual two may be a long log of something else.
const MAX_VALUES_IN_OTHER_ATTRIBUTE: usize = 4096;
const MAX_NEW_BLOCKS: usize = 1 << 16;
/// The first steps are read in any case, and later ones now and then.
const EAGER_STEPS: u64 = 4;
const STEPS_BETWEEN_READINGS: u64 = 31;

/// Whether any of autograd's nodes has added to a gradient since an optimizer last stepped.
static HAS_ACCUMULATED: AtomicBool = AtomicBool::new(false);

pub fn note_accumulation() {
    HAS_ACCUMULATED.store(true, Relaxed);
}

/// Most optimizers change their state in place, and it need not be read after each step.
#[derive(Default)]
pub(super) struct Optimizing {
    /// The live blocks that the running step has made.
    new_blocks: hashbrown::HashSet<u64, foldhash::fast::FixedState>,
    has_lost_count: bool,
    step_count: u64,
}

impl Optimizing {
    #[inline(always)]
    pub fn note_block(&mut self, address: u64, is_allocated: bool) {
        if !thread::state().torch.is_in_optimizer.get() {
            return;
        }
        if !is_allocated {
            self.new_blocks.remove(&address);
        } else if self.new_blocks.len() < MAX_NEW_BLOCKS && self.new_blocks.try_reserve(1).is_ok() {
            self.new_blocks.insert(address);
        } else {
            self.has_lost_count = true;
        }
    }

    /// Whether the step that now ends may have something new to label. Without a backward pass, the
    /// program has set the gradients itself.
    fn may_have_news(&mut self, is_outermost: bool) -> bool {
        let is_due =
            self.step_count < EAGER_STEPS || self.step_count.is_multiple_of(STEPS_BETWEEN_READINGS);
        let has_new_blocks = !self.new_blocks.is_empty() || self.has_lost_count;
        if !is_outermost {
            return is_due || has_new_blocks;
        }
        self.new_blocks.clear();
        (self.has_lost_count, self.step_count) = (false, self.step_count + 1);
        !HAS_ACCUMULATED.swap(false, Relaxed) || is_due || has_new_blocks
    }
}

pub fn open_range(name: &[u8]) {
    if !name.starts_with(STEP_RANGE) {
        return;
    }
    with_tables(|lane, tables, frames| {
        let mut frames = frames?.live().take(2 * NEAR_FRAMES);
        let frame = frames.find(|it| tables.functions.of(it) == Function::StepOptimizer)?;
        tables.calls.catch_up(lane, frame.callers());
        let optimizer = frame.id_of_first_starred_argument()?;
        tables.calls.begin(lane, &frame.raw, Phase::Optimizer, 0, optimizer);
        thread::state().torch.is_in_optimizer.set(true);
        Some(())
    });
}

pub fn destroy_range(gil: &Gil) {
    with_tables(|lane, tables, frames| {
        let (calls, frames) = (&mut tables.calls, frames?);
        calls.catch_up(lane, frames.live());
        let frame = frames.live().next()?;
        if let Some(call) =
            calls.innermost().filter(|it| it.phase == Phase::Optimizer && it.is_in(&frame.raw))
        {
            let arguments =
                frame.first_local(gil).filter(|_| tables.optimizing.may_have_news(call.is_logged));
            let optimizer = arguments.and_then(|arguments| arguments.elements().next());
            optimizer.inspect(|&optimizer| label_state(lane, optimizer));
            calls.end_innermost(lane);
        }
        thread::state().torch.is_in_optimizer.set(!calls.is_outside(Phase::Optimizer));
        Some(())
    });
}

fn label_state(lane: &mut Lane, optimizer: Object) {
    let attributes = || optimizer.attributes().into_iter().flat_map(Object::items);
    let groups =
        attributes().filter(|it| it.0.is_text("param_groups")).flat_map(|it| it.1.elements());
    for parameter in groups.filter_map(|group| group.item("params")).flat_map(Object::elements) {
        for tensor in holders_of_data(parameter) {
            label(lane, tensor, Role::Weights, Owner::Unchanged);
            label_gradient_of(lane, tensor);
        }
    }
    for (name, value) in attributes() {
        let is_usual = name.is_text("state") || name.is_text("param_groups");
        let mut budget = if is_usual { usize::MAX } else { MAX_VALUES_IN_OTHER_ATTRIBUTE };
        label_within(lane, value, Owner::Unchanged, MAX_NESTING, &mut budget);
    }
}

/// What is kept under a parameter as the key belongs to that parameter's module.
fn label_within(lane: &mut Lane, value: Object, owner: Owner, nesting: u8, budget: &mut usize) {
    holders_of_data(value).for_each(|tensor| label(lane, tensor, Role::Optimizer, owner));
    let owner_under = |key| holders_of_data(key).find(|it: &Tensor| it.block_address().is_some());
    let of_dict = value.items().filter(|item| !item.0.is_text("params"));
    let of_dict =
        of_dict.map(|(key, value)| (value, owner_under(key).map_or(owner, Owner::parameter)));
    for (inner, owner) in of_dict.chain(value.elements().map(|element| (element, owner))) {
        if nesting == 0 || *budget == 0 {
            return;
        }
        *budget -= 1;
        label_within(lane, inner, owner, nesting - 1, budget);
    }
}

/// A job may run out of memory before its first optimizer step, and its steps still depend on having
/// one. The first instance of a class marks the class's `step` as wrapped.
pub(super) fn note_if_any_is_made(gil: &Gil, lane: &mut Lane) -> bool {
    fn has_instance(class: Class) -> bool {
        let marks = class.attribute("step").and_then(Object::attributes);
        marks.is_some_and(|marks| marks.item("hooked").is_some())
            || class.subclasses().any(has_instance)
    }
    let is_made = base_class(gil).is_some_and(has_instance);
    if is_made {
        lane.write(Timing::Rough, &Record::OptimizerMade {});
    }
    is_made
}

fn base_class(gil: &Gil) -> Option<Class<'_>> {
    static FOUND: GilCell<Option<WeakReference>> = GilCell::new();
    FOUND.with(gil, |found| {
        if found.is_none() {
            let module = gil.modules()?.item("torch.optim.optimizer")?;
            *found = WeakReference::to(module.attributes()?.item("Optimizer")?);
        }
        found.as_ref()?.get(gil)?.as_class()
    })?
}
