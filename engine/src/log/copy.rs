//! Copies a log as its index saw it.

use super::LogIndex;
use memhook_format::header::Field;
use memhook_format::note::Note;
use std::io::{self, Write};

const BLOCK_BYTES: usize = 1 << 20;

impl LogIndex {
    /// A finished log is copied byte for byte, with any damage. One that is still being written
    /// would change under the copy, so the records that are safe to read are written anew.
    pub fn copy_to(&self, output: &mut impl Write) -> io::Result<()> {
        if self.is_being_written {
            return output.write_all(&self.rewritten()?);
        }
        let (log, mut block) = (self.storage.open()?, Vec::new());
        (0..self.length_bytes()).step_by(BLOCK_BYTES).try_for_each(|offset| {
            log.read(offset, BLOCK_BYTES.min((self.length_bytes() - offset) as usize), &mut block)?;
            output.write_all(&block)
        })
    }

    fn rewritten(&self) -> io::Result<Vec<u8>> {
        let Some((first, others)) = self.notes.split_first() else { return Ok(Vec::new()) };
        if let Note::Sampler(info) = first {
            let mut copy = io::Cursor::new(Vec::new());
            let mut writer = super::SamplesWriter::new(&mut copy, info.clone())?;
            self.samples().try_for_each(|sample| writer.add(&sample.map_err(io::Error::other)?))?;
            return Ok(copy.into_inner());
        }
        let mut writer = super::LogWriter::new(io::Cursor::new(Vec::new()), first)?;
        others.iter().try_for_each(|note| writer.note(note))?;
        for field in
            [Field::HostLostAt, Field::AllLostAt, Field::LossCause, Field::UnrecordedChildren]
        {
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
