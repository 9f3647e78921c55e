//! Picks, from the stacks of one process, the frame that each kind of label is about.

use super::digest::Digest;
use super::stack::{Part, Placed, RawFrame, RawStack};
use super::{CUT, Frame, Key, Label, NO_STACK, OwnCode, libraries};
use crate::FastMap;
use crate::replay::{Origins, StackNode};
use memhook_format::note::Symbol;

pub struct Reader<'a> {
    pub origins: &'a Origins,
    pub own: &'a OwnCode,
    pub modules: &'a [Placed],
    pub installed_prefix: Option<&'a str>,
    pub is_own_code: &'a [bool],
    pub digests: &'a [Digest],
    pub own_frames: &'a mut FastMap<u32, Option<Frame>>,
}

impl<'a> Reader<'a> {
    pub fn raw(&self, stack: u32) -> RawStack<'a> {
        RawStack::read(self.origins, self.modules, stack)
    }

    fn python_frame(&self, node: u32) -> Option<Frame> {
        let StackNode::Python { code, line, .. } = *self.origins.stacks.get(node) else {
            return None;
        };
        self.named(RawFrame::Python { code, line }).pop()
    }

    pub fn frames_of(&self, part: Part) -> Vec<Frame> {
        let function = match part {
            Part::Frame(frame) => return self.named(frame),
            Part::Operator { name } => self.origins.names.get(name).clone(),
            Part::Cut => CUT.into(),
        };
        vec![Frame { function, ..Frame::default() }]
    }

    /// Inlined functions first.
    pub fn named(&self, frame: RawFrame) -> Vec<Frame> {
        match frame {
            RawFrame::Python { code, line } => {
                let (is_own, code) =
                    (self.is_own_code[code as usize], self.origins.codes.get(code));
                vec![Frame {
                    function: code.function.clone(),
                    file: Some(code.file.clone()),
                    line: Some(line),
                    binary: None,
                    is_own,
                }]
            }
            RawFrame::Native { placed, offset } => {
                let (binary, symbols, unknown) =
                    (placed.module.file_name(), placed.module.symbols(offset), [Symbol::default()]);
                let name = |symbol: &Symbol| Frame {
                    function: symbol.function.clone().unwrap_or_else(|| match binary {
                        "" => format!("{offset:#x}"),
                        _ => format!("{binary}+{offset:#x}"),
                    }),
                    file: symbol.file.clone(),
                    line: symbol.line,
                    binary: Some(binary.into()).filter(|_| !binary.is_empty()),
                    is_own: placed.may_be_own
                        && self.own.has_native_frame(
                            &placed.module.path,
                            self.installed_prefix,
                            symbol,
                        ),
                };
                if symbols.is_empty() { &unknown } else { &symbols[..] }.iter().map(name).collect()
            }
        }
    }

    fn own_frame(&mut self, stack: u32) -> Option<Frame> {
        let digest = self.digests[stack as usize];
        if !digest.may_have_own_native {
            return self.python_frame(digest.own_python);
        }
        if let Some(known) = self.own_frames.get(&stack) {
            return known.clone();
        }
        let may_be_own = |frame: &RawFrame| match frame {
            RawFrame::Python { code, .. } => self.is_own_code[*code as usize],
            RawFrame::Native { placed, .. } => placed.may_be_own,
        };
        let found = self
            .raw(stack)
            .woven()
            .frames
            .into_iter()
            .filter(may_be_own)
            .flat_map(|frame| self.named(frame))
            .find(|frame| frame.is_own);
        self.own_frames.insert(stack, found.clone());
        found
    }

    pub fn own_or_inherited(&mut self, stack: u32, lineage: u32) -> Option<(Frame, bool)> {
        let lineages = &self.origins.lineages;
        let chain = std::iter::successors(Some(lineage), |&id| Some(lineages.get(id).parent))
            .take_while(|&id| id != 0);
        let mut stacks = std::iter::once((stack, false))
            .chain(chain.map(|id| (lineages.get(id).stack, true)).filter(|_| stack != 0));
        stacks.find_map(|(stack, is_inherited)| Some((self.own_frame(stack)?, is_inherited)))
    }

    /// The innermost frame that says something: Python's if there is one, else not the C library's.
    fn library_frame(&self, stack: u32) -> Option<Frame> {
        if let Some(python) = self.python_frame(self.digests[stack as usize].python) {
            return Some(python);
        }
        let frames = self.raw(stack).frames;
        let asker = || {
            frames.iter().find(
                |frame| matches!(frame, RawFrame::Native { placed, .. } if !placed.is_conduit),
            )
        };
        self.named(*asker().or(frames.first())?).into_iter().next()
    }

    pub fn place(&mut self, stack: u32, lineage: u32, key: Key) -> Label {
        let found = self
            .own_or_inherited(stack, lineage)
            .or_else(|| Some((self.library_frame(stack)?, false)));
        let Some((frame, is_inherited)) = found else {
            return self.operator(stack).as_deref().unwrap_or(NO_STACK).into();
        };
        match key {
            Key::Line => Label {
                name: frame.location().unwrap_or_else(|| frame.describe()),
                is_inherited,
                source: frame.file.zip(frame.line),
            },
            _ => Label {
                name: frame.function_within(frame.file.as_ref()),
                is_inherited,
                source: None,
            },
        }
    }

    pub fn library(&self, stack: u32) -> String {
        let frames = self.raw(stack).frames;
        let mut modules = frames.iter().filter_map(|frame| {
            if let RawFrame::Native { placed, .. } = frame { Some(placed) } else { None }
        });
        match modules
            .clone()
            .find(|placed| !placed.is_conduit)
            .map(|placed| placed.module.file_name())
        {
            _ if stack == 0 => NO_STACK,
            None if modules.next().is_none() => "(no native frames)",
            None => "(start-up and exit)",
            Some("") => "(generated code)",
            Some(file_name) => libraries::product(file_name).unwrap_or(file_name),
        }
        .into()
    }

    pub fn operator(&self, stack: u32) -> Option<String> {
        let raw = self.raw(stack);
        let outermost_in_torch = || {
            raw.frames.iter().rev().find_map(|frame| match frame {
                RawFrame::Native { placed, offset }
                    if placed.module.file_name().starts_with("libtorch") =>
                {
                    placed.module.symbols(*offset).last()?.operator.clone()
                }
                _ => None,
            })
        };
        raw.operator.map(|name| self.origins.names.get(name).clone()).or_else(outermost_in_torch)
    }
}
