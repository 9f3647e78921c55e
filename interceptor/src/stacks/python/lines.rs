//! The function and the line that a frame stands for.

use super::locations::Cursor;
use crate::raw::cpython::{self, Frames, LiveFrame, RawFrame};
use crate::recorder::lane::Lane;
use crate::stacks::cache::{Cache, Recent};
use crate::stacks::numbers;
use memhook_format::record::Record;

/// A server may keep making new code for weeks. Importing PyTorch and transformers runs a third as
/// many functions as this.
const MAX_CODES: u32 = 13_000;
/// This fills 2^16 buckets.
const MAX_LINES: usize = 57_344;

/// A code's number in the log, and a line.
type Line = (u32, u32);
/// A code identity, and a position in that code.
type Key = (u64, u64);

#[derive(Default)]
pub struct Lines {
    /// A small cache in front of `known`, which is too large for the processor's caches. A thread
    /// that runs no Python never makes it.
    recent: Option<Recent<(Key, Option<Line>), 1024>>,
    /// `None` is for a frame that is skipped.
    known: Cache<Key, Option<Line>, MAX_LINES>,
    /// By identity: its number, and where its last line was found.
    codes: Cache<u64, (u32, Cursor), { usize::MAX }>,
    code_count: u32,
}

impl Lines {
    #[inline(always)]
    pub fn of(&mut self, lane: &mut Lane, live: Frames, frame: &RawFrame) -> Option<Line> {
        let (code, deaths) = frame.code_identity()?;
        let key = (code as u64 ^ numbers::extended(0, deaths.into()), frame.position);
        let hash = numbers::extended(key.0.rotate_left(32), key.1) as usize;
        match self.recent.get_or_insert_default().get(hash) {
            Some((recent_key, line)) if recent_key == key => line,
            _ => {
                let line = self.look_up(lane, live, frame, key);
                self.recent.get_or_insert_default().put(hash, (key, line));
                line
            }
        }
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        lane: &mut Lane,
        live: Frames,
        frame: &RawFrame,
        key: Key,
    ) -> Option<Line> {
        self.known.get(&key).copied().unwrap_or_else(|| {
            let found = live.find_again(frame).and_then(|frame| self.learn(lane, frame, key.0));
            self.known.put(key, found);
            found
        })
    }

    #[cold]
    fn learn(&mut self, lane: &mut Lane, frame: LiveFrame, identity: u64) -> Option<Line> {
        let known = self.codes.get(&identity).copied();
        let mut cursor = known.unwrap_or_default().1;
        let line = match frame.line()? {
            cpython::Line::Known(line) => line,
            cpython::Line::InTable { table, instruction_offset, first_line } => {
                let offset = u32::try_from(instruction_offset);
                let lines = offset.map_or(Some(0), |offset| cursor.seek(table, offset));
                lines.map_or(0, |lines| lines.wrapping_add(first_line))
            }
        };
        let code = known.map(|known| known.0).or_else(|| {
            let [file, function] = frame.names()?;
            lane.define(&Record::PythonCode { file: &file, function: &function });
            self.code_count += 1;
            Some(self.code_count)
        })?;
        self.codes.put(identity, (code, cursor));
        Some((code, line.max(0) as u32))
    }

    pub fn is_full(&self) -> bool {
        self.code_count >= MAX_CODES
    }

    #[cold]
    pub fn forget(&mut self, lane: &mut Lane) {
        self.recent.iter_mut().for_each(Recent::clear);
        self.known.clear();
        self.codes.clear();
        self.code_count = 0;
        lane.define(&Record::ForgetCodes {});
    }
}
