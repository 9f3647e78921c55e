//! The function and the line that a frame stands for.

use super::interpreter::{Interpreter, RawFrame};
use super::locations::Cursor;
use crate::recorder::lane::Lane;
use crate::stacks::cache::Cache;
use memhook_format::record::Record;

const MAX_CACHED: usize = 1 << 19;

/// A code's number in the log, and a line.
type Line = (u32, u32);

#[derive(Default)]
pub struct Lines {
    /// By code identity and position. `None` is for a frame that is skipped.
    known: Cache<(u64, u64), Option<Line>, MAX_CACHED>,
    /// By identity: its number, and where its last line was found.
    codes: Cache<u64, (u32, Cursor), MAX_CACHED>,
    code_count: u32,
}

impl Lines {
    #[inline(always)]
    pub fn of(&mut self, lane: &mut Lane, python: &Interpreter, frame: &RawFrame) -> Option<Line> {
        let key = (python.code_identity(frame)?, frame.position);
        self.known.get(&key).copied().unwrap_or_else(|| {
            let found = self.learn(lane, python, frame, key.0);
            self.known.put(key, found);
            found
        })
    }

    #[cold]
    fn learn(
        &mut self,
        lane: &mut Lane,
        python: &Interpreter,
        frame: &RawFrame,
        identity: u64,
    ) -> Option<Line> {
        let known = self.codes.get(&identity).copied();
        let mut cursor = known.unwrap_or_default().1;
        let line = python.line(frame, &mut cursor)?;
        let code = known.map(|known| known.0).unwrap_or_else(|| {
            let [file, function] = python.names(frame);
            lane.define(&Record::PythonCode { file: &file, function: &function });
            self.code_count += 1;
            self.code_count
        });
        self.codes.put(identity, (code, cursor));
        Some((code, line))
    }

    pub fn forget(&mut self) {
        self.known.clear();
        self.codes.clear();
    }
}
