//! The names of one process's frames, each looked up once and only when it is needed.

use super::label::Frame;
use super::symbols::{Module, Symbols};
use crate::ownership::{self, ProcessOwnership, libraries};
use crate::replay::{Interner, Origins, RawFrame};
use memhook_common::FastMap;
use memhook_format::note::Symbol;
use std::ops::Range;
use std::rc::Rc;

const CUT: &str = "(outer frames missing)";

/// A binary, and what is known of it without opening it.
pub struct KnownBinary {
    pub module: Rc<Module>,
    pub is_interpreter: bool,
    pub is_conduit: bool,
    /// It switches between greenlets.
    pub is_greenlet: bool,
    pub may_be_own: bool,
}

#[derive(Clone, Default)]
struct LookedUp {
    /// Positions in `Known::named`. Empty until it is asked for.
    named: Range<u32>,
    is_evaluation: Option<bool>,
}

/// What has been worked out for one generation of a process's `Origins`.
pub struct Known {
    pub generation: u64,
    ownership: ProcessOwnership,
    binaries: Vec<KnownBinary>,
    pub has_own_binary: bool,
    installed_prefix: Option<String>,
    is_own_code: Vec<bool>,
    /// By raw frame.
    looked_up: Vec<LookedUp>,
    named: Vec<u32>,
    /// By stack, for those that may have own native frames.
    pub own_frames: FastMap<u32, Option<u32>>,
    /// A native and a Python stack, and the named frames that they are shown as.
    pub last_outer: ([u32; 2], Vec<u32>),
}

impl Known {
    pub fn new(generation: u64, ownership: ProcessOwnership) -> Self {
        let (binaries, installed_prefix, is_own_code, looked_up, named, own_frames) =
            Default::default();
        Self {
            generation,
            ownership,
            binaries,
            has_own_binary: false,
            installed_prefix,
            is_own_code,
            looked_up,
            named,
            own_frames,
            last_outer: Default::default(),
        }
    }

    /// Takes in what `origins` has gained.
    pub fn catch_up(&mut self, origins: &Origins, symbols: &mut Symbols) {
        for binary in &origins.binaries.values()[self.binaries.len()..] {
            let module = symbols.module(binary);
            if let Some(prefix) = ownership::installed_prefix(&module.path) {
                self.installed_prefix = Some(prefix.into());
            }
            let may_be_own = self.ownership.may_have_binary(&module.path);
            self.has_own_binary |= may_be_own;
            self.binaries.push(KnownBinary {
                is_interpreter: libraries::is_interpreter(module.file_name()),
                is_conduit: libraries::is_conduit(module.file_name()),
                is_greenlet: module.file_name().starts_with("_greenlet."),
                may_be_own,
                module,
            });
        }
        for code in &origins.codes.values()[self.is_own_code.len()..] {
            self.is_own_code.push(self.ownership.has_python_file(&code.file));
        }
        self.looked_up.resize(origins.frames.values().len(), LookedUp::default());
    }
}

/// Frames are raw ones, by their id in `origins`, unless they are called named.
pub struct Frames<'a> {
    pub origins: &'a Origins,
    pub known: &'a mut Known,
    /// Those of all processes.
    pub named: &'a mut Interner<Frame>,
}

impl Frames<'_> {
    /// With the offset in it, for a native frame.
    #[inline(always)]
    pub fn binary(&self, frame: u32) -> Option<(&KnownBinary, u64)> {
        let RawFrame::Native { binary, offset } = *self.origins.frames.get(frame) else {
            return None;
        };
        Some((&self.known.binaries[binary as usize], offset))
    }

    #[inline(always)]
    pub fn is_in(&self, frame: u32, is_wanted: impl Fn(&KnownBinary) -> bool) -> bool {
        self.binary(frame).is_some_and(|(binary, _)| is_wanted(binary))
    }

    /// For a Python frame the answer is sure.
    #[inline(always)]
    pub fn may_be_own(&self, frame: u32) -> bool {
        match *self.origins.frames.get(frame) {
            RawFrame::Python { code, .. } => self.known.is_own_code[code as usize],
            _ => self.is_in(frame, |binary| binary.may_be_own),
        }
    }

    /// Whether it is the interpreter's loop, which runs Python frames.
    #[inline(always)]
    pub fn is_evaluation(&mut self, frame: u32) -> bool {
        if let Some(known) = self.known.looked_up[frame as usize].is_evaluation {
            return known;
        }
        let is_loop =
            |symbol: &Symbol| symbol.function.as_deref() == Some("_PyEval_EvalFrameDefault");
        let found = self.binary(frame).is_some_and(|(binary, offset)| {
            (binary.is_interpreter || binary.may_be_own)
                && binary.module.symbols(offset).last().is_some_and(is_loop)
        });
        *self.known.looked_up[frame as usize].is_evaluation.insert(found)
    }

    /// The named frames that it stands for, inlined functions first. There is at least one.
    #[inline(always)]
    pub fn named_ids(&mut self, frame: u32) -> &[u32] {
        if self.known.looked_up[frame as usize].named.is_empty() {
            let (start, found) = (self.known.named.len() as u32, self.look_up(frame));
            self.known.named.extend(found.into_iter().map(|found| self.named.id(found)));
            self.known.looked_up[frame as usize].named = start..self.known.named.len() as u32;
        }
        let Range { start, end } = self.known.looked_up[frame as usize].named;
        &self.known.named[start as usize..end as usize]
    }

    #[cold]
    fn look_up(&self, frame: u32) -> Vec<Frame> {
        let remark = |text: &str| vec![Frame { function: text.into(), ..Frame::default() }];
        match *self.origins.frames.get(frame) {
            RawFrame::Cut => remark(CUT),
            RawFrame::Operator { name } => remark(self.origins.names.get(name)),
            RawFrame::Python { code, line, .. } => {
                let code = self.origins.codes.get(code);
                vec![Frame {
                    function: code.function.clone(),
                    file: Some(code.file.clone()),
                    line: Some(line),
                    binary: None,
                    is_own: self.may_be_own(frame),
                }]
            }
            RawFrame::Native { binary, offset } => self.look_up_native(binary, offset),
        }
    }

    fn look_up_native(&self, binary: u32, offset: u64) -> Vec<Frame> {
        let KnownBinary { module, may_be_own, .. } = &self.known.binaries[binary as usize];
        let (rules, prefix) = (&self.known.ownership.of_run.rules, &self.known.installed_prefix);
        let (file_name, symbols) = (module.file_name(), module.symbols(offset));
        let name = |symbol: &Symbol| Frame {
            function: symbol.function.clone().unwrap_or_else(|| match file_name {
                "" => format!("{offset:#x}"),
                _ => format!("{file_name}+{offset:#x}"),
            }),
            file: symbol.file.clone(),
            line: symbol.line,
            binary: Some(file_name.into()).filter(|_| !file_name.is_empty()),
            is_own: *may_be_own && rules.has_native_frame(&module.path, prefix.as_deref(), symbol),
        };
        if symbols.is_empty() {
            vec![name(&Symbol::default())]
        } else {
            symbols.iter().map(name).collect()
        }
    }
}
