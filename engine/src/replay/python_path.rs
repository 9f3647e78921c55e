//! A lane's present Python frames. They become nodes of the stack tree only when they are asked for.

use super::compaction::Compaction;
use super::evidence::FileLine;
use super::native_path::kept_count;
use super::origins::{Origins, PythonCode, RawFrame};
use crate::ownership::ProcessOwnership;
use memhook_format::chunk::Malformed;
use memhook_format::record::CUT_FRAME;
use memhook_format::text;
use serde::{Deserialize, Serialize};
use std::hash::BuildHasher;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Code {
    /// In `Origins::codes`.
    id: u32,
    /// Of its names.
    hash: u32,
    is_own: bool,
    is_importlib: bool,
    is_pool: bool,
}

/// A frame, with facts about the path from the outermost frame down to it. Depths count from 1, and
/// 0 means that there is no such frame.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Level {
    frame: RawFrame,
    fingerprint: u64,
    /// Of the innermost frame of own code.
    own_depth: u16,
    /// Of the own frame that called that one from another line.
    caller_depth: u16,
    /// Of the first frame after the innermost own one which imports a module.
    import_depth: u16,
    /// It is a thread of one of Python's pools, or starts one.
    is_in_pool: bool,
    /// The serial number of the last tensor from before the frame reached this line.
    tensor_before: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PythonPath {
    /// By their numbers in the lane, less one.
    codes: Vec<Code>,
    /// Outermost first.
    levels: Vec<Level>,
    /// The stack nodes that have been made so far, for the outermost frames.
    nodes: Vec<u32>,
    /// What `for_line` last kept, and gave.
    last_for_line: ([Option<RawFrame>; 3], u32),
    is_last_for_line_current: bool,
    /// How many frames have stayed as they were since `watch_unwinding`.
    kept_depth: usize,
}

impl PythonPath {
    /// Without `tables`, its names are not kept.
    pub fn define_code(
        &mut self,
        tables: Option<(&mut Origins, &ProcessOwnership)>,
        file: &[u8],
        function: &[u8],
    ) {
        let hash = foldhash::quality::FixedState::default().hash_one((file, function)) as u32;
        let named = tables.map(|(origins, ownership)| {
            let code =
                PythonCode { file: text::from_bytes(file), function: text::from_bytes(function) };
            let (is_own, is_importlib) =
                (ownership.has_python_file(&code.file), code.is_importlib());
            let is_pool = code.is_of_thread_pool();
            Code { id: origins.codes.id(code), hash, is_own, is_importlib, is_pool }
        });
        self.codes.push(named.unwrap_or(Code { hash, ..Code::default() }));
    }

    pub fn forget_codes(&mut self) {
        self.codes.clear();
    }

    #[inline(always)]
    fn code(&self, number: u64) -> Result<Code, Malformed> {
        self.codes.get((number as usize).wrapping_sub(1)).copied().ok_or(Malformed)
    }

    pub fn frame(&self, code: u64, line: u64) -> Result<RawFrame, Malformed> {
        Ok(RawFrame::Python { code: self.code(code)?.id, line: line as u32, is_entry: false })
    }

    #[inline(always)]
    pub fn change(
        &mut self,
        dropped: u64,
        [code, line]: [u64; 2],
        is_entry: bool,
        tensor_before: u64,
    ) -> Result<(), Malformed> {
        self.truncate(kept_count(self.levels.len(), dropped)?);
        if code == CUT_FRAME {
            self.levels.push(Level { fingerprint: 1, tensor_before, ..Level::default() });
            return Ok(());
        }
        let (code, outer) = (self.code(code)?, self.levels.last().copied().unwrap_or_default());
        let depth = self.levels.len() as u16 + 1;
        let (own_depth, import_depth) = match code {
            Code { is_own: true, .. } => (depth, 0),
            Code { is_importlib: true, .. } if outer.import_depth == 0 => (outer.own_depth, depth),
            _ => (outer.own_depth, outer.import_depth),
        };
        // A comprehension has a frame of its own, on the line of its caller.
        let caller_depth = match self.frame_at(outer.own_depth) {
            _ if !code.is_own => outer.caller_depth,
            Some(RawFrame::Python { line: at, .. }) if at == line as u32 => outer.caller_depth,
            _ => outer.own_depth,
        };
        let mixed = outer.fingerprint.rotate_left(29) ^ u64::from(code.hash) << 32 ^ line;
        self.levels.push(Level {
            frame: RawFrame::Python { code: code.id, line: line as u32, is_entry },
            fingerprint: mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1,
            own_depth,
            caller_depth,
            import_depth,
            is_in_pool: outer.is_in_pool || code.is_pool,
            tensor_before,
        });
        Ok(())
    }

    #[inline(always)]
    pub fn truncate(&mut self, depth: usize) {
        self.levels.truncate(depth);
        self.nodes.truncate(depth);
        self.is_last_for_line_current = false;
        self.kept_depth = self.kept_depth.min(depth);
    }

    #[inline(always)]
    fn frame_at(&self, depth: u16) -> Option<RawFrame> {
        Some(self.levels.get(usize::from(depth).checked_sub(1)?)?.frame)
    }

    pub fn kept_depth(&self) -> usize {
        self.kept_depth
    }

    /// Gives, for each frame, its `tensor_before` and the innermost own line up to it.
    pub fn watch_unwinding(&mut self, origins: &Origins) -> Vec<(u64, Option<FileLine>)> {
        self.kept_depth = self.levels.len();
        let own_line = |level: &Level| match self.frame_at(level.own_depth)? {
            RawFrame::Python { code, line, .. } => {
                Some((origins.codes.get(code).file.clone(), line))
            }
            _ => None,
        };
        self.levels.iter().map(|level| (level.tensor_before, own_line(level))).collect()
    }

    pub fn has_own_frame(&self) -> bool {
        self.levels.last().is_some_and(|level| level.own_depth != 0)
    }

    /// Whether the thread does what others ask of it: it runs no Python, or is in a pool.
    #[inline(always)]
    pub fn is_of_worker(&self) -> bool {
        self.levels.last().is_none_or(|level| level.is_in_pool && level.own_depth == 0)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.levels.is_empty()
    }

    /// The same for the same frames, and 0 for none.
    #[inline(always)]
    pub fn fingerprint(&self) -> u64 {
        self.levels.last().map_or(0, |level| level.fingerprint)
    }

    #[inline(always)]
    pub fn whole(&mut self, origins: &mut Origins) -> u32 {
        let mut node = self.nodes.last().copied().unwrap_or(0);
        for level in &self.levels[self.nodes.len()..] {
            node = origins.stack_with(node, level.frame);
            self.nodes.push(node);
        }
        node
    }

    /// A stack of just the frames that name the line and its caller, and that tell whether it is an import.
    #[inline(always)]
    pub fn for_line(&mut self, origins: &mut Origins) -> u32 {
        if !std::mem::replace(&mut self.is_last_for_line_current, true) {
            let innermost = self.levels.last().copied().unwrap_or_default();
            let Level { caller_depth, own_depth, import_depth, .. } = innermost;
            let kept = match [caller_depth, own_depth, import_depth].map(|it| self.frame_at(it)) {
                [_, None, import] => [None, import, Some(innermost.frame)],
                // An import's caller is left out. It is never shown, and would multiply the number
                // of stacks.
                [_, own, import @ Some(_)] => [None, own, import],
                kept => kept,
            };
            if kept != self.last_for_line.0 {
                let under = |parent, frame| origins.stack_with(parent, frame);
                self.last_for_line = (kept, kept.into_iter().flatten().fold(0, under));
            }
        }
        self.last_for_line.1
    }

    pub fn compact(&mut self, compaction: &mut Compaction) {
        self.codes.iter_mut().for_each(|code| code.id = compaction.code(code.id));
        for level in &mut self.levels {
            if let RawFrame::Python { code, .. } = &mut level.frame {
                *code = compaction.code(*code);
            }
        }
        (self.nodes, self.last_for_line, self.is_last_for_line_current) = Default::default();
    }
}
