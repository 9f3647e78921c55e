//! Writes logs from inside the reader: imported traces, samples and packs.

use memhook_format::chunk::{self, ChunkId, Encoder};
use memhook_format::frame::{FRAME_HEADER_BYTES, FrameHeader, FrameKind};
use memhook_format::header::{self, Ending, Field, HEADER_BYTES, Header};
use memhook_format::note::Note;
use memhook_format::record::Record;
use std::collections::BTreeMap;
use std::io::{self, Seek, SeekFrom, Write};

const CHUNK_BYTES: usize = 32 << 10;

struct OpenChunk {
    id: ChunkId,
    encoder: Encoder,
    bytes: Vec<u8>,
}

pub struct LogWriter<Output> {
    output: Output,
    pub(super) header: Header,
    end: u64,
    stamp: u64,
    lanes: BTreeMap<u32, OpenChunk>,
}

impl<Output: Write + Seek> LogWriter<Output> {
    pub fn new(mut output: Output, first: &Note) -> io::Result<Self> {
        let header = Header::default();
        output.write_all(&header.encode())?;
        let mut writer =
            Self { output, header, end: HEADER_BYTES as u64, stamp: 0, lanes: BTreeMap::new() };
        writer.note(first)?;
        Ok(writer)
    }

    pub fn note(&mut self, note: &Note) -> io::Result<()> {
        let json = serde_json::to_vec(note)?;
        self.frame(FrameHeader::new(FrameKind::Note, &json), &json).map(drop)
    }

    /// Records are replayed in the order of these calls, whatever their lanes.
    pub fn record(&mut self, lane: u32, record: &Record<&[u8]>) -> io::Result<()> {
        self.record_at(lane, self.stamp + 1, record)
    }

    pub(super) fn record_at(
        &mut self,
        lane: u32,
        stamp: u64,
        record: &Record<impl AsRef<[u8]>>,
    ) -> io::Result<()> {
        self.stamp = stamp;
        let begin = |id| OpenChunk { id, encoder: Encoder::new(id), bytes: vec![0; CHUNK_BYTES] };
        let mut open =
            self.lanes.remove(&lane).unwrap_or_else(|| begin(ChunkId { lane, sequence: 0 }));
        while open.encoder.append(&mut open.bytes, self.stamp, record).is_err() {
            self.seal(&open)?;
            open = begin(ChunkId { lane, sequence: open.id.sequence + 1 });
        }
        self.lanes.insert(lane, open);
        Ok(())
    }

    fn seal(&mut self, open: &OpenChunk) -> io::Result<()> {
        let plain = &open.bytes[..open.encoder.length_bytes()];
        self.chunk(open.id, chunk::first_stamp(plain).unwrap_or(0), plain)
    }

    pub(super) fn chunk(
        &mut self,
        chunk: ChunkId,
        first_stamp: u64,
        plain: &[u8],
    ) -> io::Result<()> {
        let payload = zstd::bulk::compress(plain, 1)?;
        let frame = FrameHeader::new(FrameKind::ZstdChunk, &payload);
        self.frame(FrameHeader { chunk, first_stamp, ..frame }, &payload).map(drop)
    }

    /// Gives the offset of its payload.
    pub(super) fn frame(&mut self, frame: FrameHeader, payload: &[u8]) -> io::Result<u64> {
        let payload_offset = self.end + FRAME_HEADER_BYTES as u64;
        let mut bytes = [&frame.encode(), payload].concat();
        bytes.resize(frame.span_bytes() as usize, 0);
        self.write_at(self.end, &bytes)?;
        self.end += frame.span_bytes();
        self.header.set(Field::CommittedBytes, self.end);
        self.header.set(Field::CommittedFrames, self.header.get(Field::CommittedFrames) + 1);
        self.write_at(0, &self.header.encode()).map(|()| payload_offset)
    }

    pub(super) fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.output.seek(SeekFrom::Start(offset))?;
        self.output.write_all(bytes)
    }

    /// Leaves the output at the end of the last frame.
    pub fn finish(mut self, ending: Ending, elapsed_ns: Option<u64>) -> io::Result<Output> {
        for open in std::mem::take(&mut self.lanes).values() {
            self.seal(open)?;
        }
        self.header.set(Field::Ending, ending.code());
        self.header.set(Field::EndedAt, elapsed_ns.map_or(0, header::time_to_field));
        self.write_at(0, &self.header.encode())?;
        self.output.seek(SeekFrom::Start(self.end))?;
        Ok(self.output)
    }
}
