//! Copies a log as its index saw it.

use super::loader::ChunkLoader;
use super::{LogIndex, LogWriter};
use memhook_format::chunk::{self, ChunkId};
use memhook_format::header::Field;
use memhook_format::note::Note;
use std::io::{self, Write};

const BLOCK_BYTES: usize = 1 << 20;
const LOSSES: [Field; 4] =
    [Field::HostLostAt, Field::AllLostAt, Field::LossCause, Field::UnrecordedChildren];

impl LogIndex {
    /// A finished log is copied byte for byte, with any damage. One that is still being written
    /// would change under the copy, so the records that are safe to read are written anew. A
    /// bounded run's chunks stay as they are, since its checkpoint names places in them.
    pub fn copy_to(&self, output: &mut impl Write, is_bounded: bool) -> io::Result<()> {
        let has_holes = self.header.get(Field::GivenUpBytes) > 0 || self.given_up.bytes() > 0;
        if has_holes || (self.is_being_written && is_bounded) {
            return output.write_all(&self.without_holes()?);
        }
        if self.is_being_written {
            return output.write_all(&self.rewritten()?);
        }
        let (log, mut block) = (self.storage.open()?, Vec::new());
        (0..self.length_bytes()).step_by(BLOCK_BYTES).try_for_each(|offset| {
            log.read(offset, BLOCK_BYTES.min((self.length_bytes() - offset) as usize), &mut block)?;
            output.write_all(&block)
        })
    }

    fn without_holes(&self) -> io::Result<Vec<u8>> {
        let Some((first, others)) = self.notes.split_first() else { return Ok(Vec::new()) };
        if let Some(damage) = self.damage() {
            return Err(io::Error::other(format!("{} {damage}", self.storage.name())));
        }
        let (mut writer, mut bytes) =
            (LogWriter::new(io::Cursor::new(Vec::new()), first)?, Vec::new());
        let horizon = self.is_being_written.then_some(Note::Horizon { stamp: self.horizon });
        others.iter().chain(&horizon).try_for_each(|note| writer.note(note))?;
        let mut loader = ChunkLoader::new(self);
        for (&lane, chunks) in &self.lanes {
            for (&sequence, chunk) in chunks {
                loader.load(chunk, &mut bytes).map_err(io::Error::other)?;
                let first_stamp = chunk::first_stamp(&bytes).unwrap_or(0);
                writer.chunk(ChunkId { lane, sequence }, first_stamp, &bytes)?;
            }
        }
        for field in LOSSES.into_iter().chain([Field::OverwrittenFailures, Field::GivenUpBytes]) {
            writer.header.set(field, self.header.get(field));
        }
        writer.header.set(Field::Buffered, self.was_killed_while_buffering().into());
        Ok(writer.finish(self.ending(), self.header.time_ns(Field::EndedAt))?.into_inner())
    }

    fn rewritten(&self) -> io::Result<Vec<u8>> {
        let Some((first, others)) = self.notes.split_first() else { return Ok(Vec::new()) };
        if let Note::Sampler(info) = first {
            let mut copy = io::Cursor::new(Vec::new());
            let mut writer = super::SamplesWriter::new(&mut copy, info.clone())?;
            self.samples().try_for_each(|sample| writer.add(&sample.map_err(io::Error::other)?))?;
            return Ok(copy.into_inner());
        }
        let mut writer = LogWriter::new(io::Cursor::new(Vec::new()), first)?;
        others.iter().try_for_each(|note| writer.note(note))?;
        for field in LOSSES {
            writer.header.set(field, self.header.get(field));
        }
        let mut status = Ok(());
        super::RecordStream::new(self.clone().into()).pump(|lane, stamp, record, _| {
            status = writer.record_at(lane as u32, stamp, &record);
            Ok(status.is_ok())
        });
        status?;
        Ok(writer.finish(self.ending(), self.header.time_ns(Field::EndedAt))?.into_inner())
    }
}
