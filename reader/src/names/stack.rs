//! One stack, with its Python and native frames in call order.

use super::symbols::Module;
use crate::replay::{Origins, StackNode};
use std::rc::Rc;

/// A module, and what is known of it without opening it.
pub struct Placed {
    pub module: Rc<Module>,
    pub is_interpreter: bool,
    pub is_conduit: bool,
    pub may_be_own: bool,
}

#[derive(Clone, Copy)]
pub enum RawFrame<'a> {
    Native { placed: &'a Placed, offset: u64 },
    Python { code: u32, line: u32 },
}

/// What a stack is shown as.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Operator { name: u32 },
    Frame(RawFrame<'a>),
    Cut,
}

/// Tells the parts of one process's stacks apart.
#[derive(PartialEq, Eq, Hash)]
pub enum PartKey {
    Operator(u32),
    Native(*const Module, u64),
    Python(u32, u32),
    Cut,
}

impl Part<'_> {
    pub fn key(self) -> PartKey {
        match self {
            Self::Operator { name } => PartKey::Operator(name),
            Self::Frame(RawFrame::Native { placed, offset }) => {
                PartKey::Native(Rc::as_ptr(&placed.module), offset)
            }
            Self::Frame(RawFrame::Python { code, line }) => PartKey::Python(code, line),
            Self::Cut => PartKey::Cut,
        }
    }
}

#[derive(Default)]
pub struct RawStack<'a> {
    /// Innermost first. Until the stack is `woven`, only the native ones.
    pub frames: Vec<RawFrame<'a>>,
    /// Each native call of the interpreter runs one group.
    python_groups: Vec<Vec<RawFrame<'a>>>,
    pub has_python: bool,
    pub is_cut: bool,
    /// An id in `Origins::names`.
    pub operator: Option<u32>,
}

impl<'a> RawStack<'a> {
    /// `modules` has an entry for each of `origins.binaries`.
    pub fn read(origins: &Origins, modules: &'a [Placed], node: u32) -> Self {
        let (mut stack, mut python_groups) = (Self::default(), vec![Vec::new()]);
        let (mut at, mut python_node) = (node, 0);
        loop {
            at = match *origins.stacks.get(at) {
                StackNode::Native { parent, module, offset } => {
                    stack
                        .frames
                        .push(RawFrame::Native { placed: &modules[module as usize], offset });
                    parent
                }
                StackNode::Python { parent, code, line, is_entry } => {
                    python_groups
                        .last_mut()
                        .into_iter()
                        .for_each(|group| group.push(RawFrame::Python { code, line }));
                    python_groups.extend(is_entry.then(Vec::new));
                    parent
                }
                StackNode::Joined { native, python } => {
                    python_node = python;
                    native
                }
                StackNode::Operator { parent, name } => {
                    stack.operator = Some(name);
                    parent
                }
                end @ (StackNode::Root | StackNode::Cut) => {
                    stack.is_cut |= end == StackNode::Cut;
                    // A recorder's Python nodes lie under no further joint, so this ends.
                    match std::mem::take(&mut python_node) {
                        0 => break,
                        python => python,
                    }
                }
            };
        }
        python_groups.retain(|group| !group.is_empty());
        stack.has_python = !python_groups.is_empty();
        Self { python_groups, ..stack }
    }

    /// Innermost first, without the interpreter's own frames.
    pub fn shown_parts(self) -> Vec<Part<'a>> {
        let Self { frames, has_python, is_cut, operator, .. } = self.woven();
        let is_shown = |frame: &RawFrame| {
            !(has_python
                && matches!(frame, RawFrame::Native { placed, .. } if placed.is_interpreter))
        };
        let frames = frames.into_iter().filter(is_shown).map(Part::Frame);
        let operator = operator.map(|name| Part::Operator { name });
        operator.into_iter().chain(frames).chain(is_cut.then_some(Part::Cut)).collect()
    }

    /// Puts the Python frames among the native ones.
    pub fn woven(mut self) -> Self {
        let groups = std::mem::take(&mut self.python_groups);
        if groups.is_empty() {
            return self;
        }
        let positions = |is_wanted: fn(&RawFrame) -> bool| {
            self.frames
                .iter()
                .enumerate()
                .filter(move |(_, frame)| is_wanted(frame))
                .map(|(at, _)| at)
        };
        let mut places: Vec<usize> = positions(is_evaluation).collect();
        // A greenlet runs on top of its parent's native frames, but has only its own Python frames.
        let is_switch = |frame: &RawFrame| matches!(frame, RawFrame::Native { placed, .. } if placed.module.file_name().starts_with("_greenlet."));
        if let Some(&innermost) = places.first().filter(|_| places.len() > groups.len())
            && let Some(base) = positions(is_switch).find(|&at| at > innermost)
        {
            places.retain(|&place| place < base);
        }
        if places.is_empty() {
            places.push(positions(|frame| matches!(frame, RawFrame::Native { placed, .. } if placed.is_interpreter)).next().unwrap_or(self.frames.len()));
        }
        // The innermost call may have no frame yet, so a whole stack is matched from its outer end.
        let (group_count, last_place) = (groups.len(), places.len() - 1);
        for (index, group) in groups.into_iter().enumerate().rev() {
            let place = if self.is_cut {
                index.min(last_place)
            } else {
                last_place.saturating_sub(group_count - 1 - index)
            };
            self.frames.splice(places[place]..places[place], group);
        }
        self
    }
}

fn is_evaluation(frame: &RawFrame) -> bool {
    let RawFrame::Native { placed, offset } = frame else { return false };
    let is_loop = |function: &str| function == "_PyEval_EvalFrameDefault";
    (placed.is_interpreter || placed.may_be_own)
        && placed
            .module
            .symbols(*offset)
            .last()
            .and_then(|symbol| symbol.function.as_deref())
            .is_some_and(is_loop)
}
