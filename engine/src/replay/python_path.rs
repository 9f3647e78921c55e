//! A lane's present Python frames. They become nodes of the stack tree only when they are asked for.

use super::compaction::Compaction;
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
}

/// A frame, with what holds of the path up to it. Depths count from 1, and 0 is none.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Level {
    frame: RawFrame,
    fingerprint: u64,
    /// Of the innermost frame of own code.
    own_depth: u16,
    /// Of the first frame after that one which imports a module.
    import_depth: u16,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PythonPath {
    /// By their numbers in the lane, less one.
    codes: Vec<Code>,
    /// Outermost first.
    levels: Vec<Level>,
    /// The stack nodes of the first so many.
    nodes: Vec<u32>,
    /// What `for_line` last kept, and gave.
    last_for_line: ([Option<RawFrame>; 2], u32),
    is_last_for_line_current: bool,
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
            Code { id: origins.codes.id(code), hash, is_own, is_importlib }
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
    ) -> Result<(), Malformed> {
        self.truncate(kept_count(self.levels.len(), dropped)?);
        if code == CUT_FRAME {
            self.levels.push(Level { fingerprint: 1, ..Level::default() });
            return Ok(());
        }
        let (code, outer) = (self.code(code)?, self.levels.last().copied().unwrap_or_default());
        let depth = self.levels.len() as u16 + 1;
        let (own_depth, import_depth) = match code {
            Code { is_own: true, .. } => (depth, 0),
            Code { is_importlib: true, .. } if outer.import_depth == 0 => (outer.own_depth, depth),
            _ => (outer.own_depth, outer.import_depth),
        };
        let mixed = outer.fingerprint.rotate_left(29) ^ u64::from(code.hash) << 32 ^ line;
        self.levels.push(Level {
            frame: RawFrame::Python { code: code.id, line: line as u32, is_entry },
            fingerprint: mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1,
            own_depth,
            import_depth,
        });
        Ok(())
    }

    #[inline(always)]
    pub fn truncate(&mut self, depth: usize) {
        self.levels.truncate(depth);
        self.nodes.truncate(depth);
        self.is_last_for_line_current = false;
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

    /// A stack of just the frames that name the line, and that tell whether it is an import.
    #[inline(always)]
    pub fn for_line(&mut self, origins: &mut Origins) -> u32 {
        if !std::mem::replace(&mut self.is_last_for_line_current, true) {
            let innermost = self.levels.last().copied().unwrap_or_default();
            let at = |depth: u16| Some(self.levels.get(usize::from(depth).checked_sub(1)?)?.frame);
            let kept = match (at(innermost.own_depth), at(innermost.import_depth)) {
                (None, import) => [import, Some(innermost.frame)],
                (own, import) => [own, import],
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
