//! Picks, from a stack, the frame that each kind of label is about.

use super::frames::Frames;
use super::label::{Key, Label, NO_STACK};
use super::stack::{Parts, python_frames};
use crate::ownership::libraries;
use crate::replay::{Lineage, RawFrame};

/// What gives an origin its line. Frames are named ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Placed {
    /// A frame of its own stack.
    At(u32),
    /// The frame where its thread was started.
    Inherited(u32),
    /// Its thread is a runtime's, which was started by this stack and works for the call at this frame.
    Serving { started_by: u32, frame: Option<u32> },
}

impl Frames<'_> {
    /// The innermost named frame of own code.
    fn own_frame(&mut self, stack: u32) -> Option<u32> {
        if let Some(&known) = self.known.own_frames.get(&stack) {
            return known;
        }
        let parts = self.known.has_own_binary.then(|| Parts::of(self.origins, stack));
        let Some(parts) = parts.filter(|it| it.native.iter().any(|&frame| self.may_be_own(frame)))
        else {
            let frame = python_frames(self.origins, stack).find(|&frame| self.may_be_own(frame))?;
            return Some(self.named_ids(frame)[0]);
        };
        let found = self.woven(&parts).into_iter().find_map(|frame| {
            let named = self.may_be_own(frame).then(|| self.named_ids(frame).to_vec())?;
            named.into_iter().find(|&id| self.named.get(id).is_own)
        });
        self.known.own_frames.insert(stack, found);
        found
    }

    /// A named frame, and whether it is from where the thread was started.
    pub fn own_or_inherited(&mut self, stack: u32, lineage: u32) -> Option<(u32, bool)> {
        let lineages = &self.origins.lineages;
        let chain = std::iter::successors(Some(lineage), |&id| Some(lineages.get(id).parent))
            .take_while(|&id| id != 0);
        let mut stacks = std::iter::once((stack, false))
            .chain(chain.map(|id| (lineages.get(id).stack, true)).filter(|_| stack != 0));
        stacks.find_map(|(stack, is_inherited)| Some((self.own_frame(stack)?, is_inherited)))
    }

    /// Whether, further in than any own frame, Python is importing a module.
    pub fn is_import(&self, stack: u32) -> bool {
        let origins = self.origins;
        python_frames(origins, stack).take_while(|&frame| !self.may_be_own(frame)).any(|frame| {
            matches!(*origins.frames.get(frame), RawFrame::Python { code, .. } if origins.codes.get(code).is_importlib())
        })
    }

    /// The innermost frame that does more than pass a request on.
    fn asker(&self, native: &[u32]) -> Option<u32> {
        native.iter().copied().find(|&frame| self.is_in(frame, |binary| !binary.is_conduit))
    }

    /// The innermost frame that says something: Python's if there is one, else not the C library's.
    fn library_frame(&mut self, stack: u32) -> Option<u32> {
        let frame = python_frames(self.origins, stack).next().or_else(|| {
            let native = Parts::of(self.origins, stack).native;
            self.asker(&native).or(native.first().copied())
        });
        Some(self.named_ids(frame?)[0])
    }

    /// The own frame that called the innermost one's function, from another line.
    pub fn caller(&mut self, stack: u32) -> Option<Label> {
        let line = self.own_frame(stack).and_then(|frame| self.named.get(frame).location())?;
        let parts = Parts::of(self.origins, stack);
        let has_native = parts.native.iter().any(|&frame| self.may_be_own(frame));
        let frames = if has_native {
            self.woven(&parts)
        } else {
            python_frames(self.origins, stack).collect()
        };
        let own: Vec<_> = frames.into_iter().filter(|&frame| self.may_be_own(frame)).collect();
        own.into_iter().find_map(|frame| {
            let ids = self.named_ids(frame).to_vec();
            let mut named = ids.into_iter().map(|id| self.named.get(id));
            let caller =
                named.find(|it| it.is_own && it.location().is_some_and(|at| at != line))?;
            caller.file.clone().zip(caller.line).map(Label::of_line)
        })
    }

    pub fn line_frame(&mut self, stack: u32, lineage: u32) -> Option<Placed> {
        let Some((frame, is_inherited)) = self.own_or_inherited(stack, lineage) else {
            return self.library_frame(stack).map(Placed::At);
        };
        // A thread that own native code has started is no runtime's.
        let is_python = self.named.get(frame).binary.is_none();
        Some(match *self.origins.lineages.get(lineage) {
            _ if !is_inherited => Placed::At(frame),
            Lineage { stack: started_by, served: Some(served), .. } if is_python => {
                match self.own_frame(served) {
                    Some(now) if now == frame => Placed::Inherited(frame),
                    frame => Placed::Serving { started_by, frame },
                }
            }
            _ => Placed::Inherited(frame),
        })
    }

    pub fn place(&mut self, stack: u32, lineage: u32, key: Key) -> Label {
        let (frame, is_inherited, runtime) = match self.line_frame(stack, lineage) {
            None => return self.operator(stack).as_deref().unwrap_or(NO_STACK).into(),
            Some(Placed::At(frame)) => (Some(frame), false, None),
            Some(Placed::Inherited(frame)) => (Some(frame), true, None),
            Some(Placed::Serving { started_by, frame }) => {
                (frame, false, Some(self.library(started_by)))
            }
        };
        let (name, source) = match (frame.map(|frame| self.named.get(frame)), key) {
            (None, _) => (format!("(threads of {})", runtime.as_deref().unwrap_or_default()), None),
            (Some(frame), Key::Line) => (
                frame.location().unwrap_or_else(|| frame.describe()),
                frame.file.clone().zip(frame.line),
            ),
            (Some(frame), _) => (frame.function_within(frame.file.as_ref()), None),
        };
        Label {
            name,
            is_inherited,
            source,
            runtime: runtime.filter(|_| frame.is_some()),
            allocator: None,
        }
    }

    pub fn library(&self, stack: u32) -> String {
        let native = Parts::of(self.origins, stack).native;
        let asker = self.asker(&native).and_then(|frame| self.binary(frame));
        match asker.map(|(binary, _)| binary.module.file_name()) {
            _ if stack == 0 => NO_STACK,
            None if native.is_empty() => "(no native frames)",
            None => "(start-up and exit)",
            Some("") => "(generated code)",
            Some(file_name) => libraries::product(file_name).unwrap_or(file_name),
        }
        .into()
    }

    pub fn operator(&self, stack: u32) -> Option<String> {
        let Parts { native, operator, .. } = Parts::of(self.origins, stack);
        if let Some(&RawFrame::Operator { name }) = operator.map(|id| self.origins.frames.get(id)) {
            return Some(self.origins.names.get(name).clone());
        }
        let outermost_first = native.iter().rev().filter_map(|&frame| self.binary(frame));
        outermost_first
            .filter(|(binary, _)| binary.module.file_name().starts_with("libtorch"))
            .find_map(|(binary, offset)| binary.module.symbols(offset).last()?.operator.clone())
    }
}
