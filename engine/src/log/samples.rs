//! Writes a sampler's file, and reads one as a stream.

use super::index::Chunk;
use super::loader::ChunkLoader;
use super::{LogIndex, LogWriter};
use memhook_format::chunk::ChunkId;
use memhook_format::frame::{FRAME_HEADER_BYTES, FrameHeader};
use memhook_format::journal::{CHUNK_OFFSET, ID_OFFSET, PUBLISHED_OFFSET};
use memhook_format::note::{Note, Sample, SamplerInfo};
use memhook_format::samples::{SampleDecoder, SampleEncoder};
use std::io::{self, Seek, Write};
use std::ops::Range;

const CHUNK_BYTES: usize = 32 << 10;

/// Each sample is safe in a journal slot once it is added. Full chunks are compressed.
pub struct SamplesWriter<Output> {
    log: LogWriter<Output>,
    slot_offset: u64,
    id: ChunkId,
    encoder: SampleEncoder,
}

impl<Output: Write + Seek> SamplesWriter<Output> {
    pub fn new(output: Output, info: SamplerInfo) -> io::Result<Self> {
        let (mut log, id) = (LogWriter::new(output, &Note::Sampler(info))?, ChunkId::default());
        let zeros = vec![0; CHUNK_OFFSET + CHUNK_BYTES];
        let slot_offset = log.frame(FrameHeader::journal(zeros.len()), &zeros)?;
        Ok(Self { log, slot_offset, id, encoder: SampleEncoder::new(id) })
    }

    pub fn add(&mut self, sample: &Sample) -> io::Result<()> {
        let written_bytes = self.encoder.chunk().len();
        self.encoder.append(sample);
        let (chunk, published) = (self.encoder.chunk(), self.encoder.published_word());
        if chunk.len() > CHUNK_BYTES {
            self.log.chunk(self.id, 0, chunk)?;
            self.id.sequence += 1;
            self.encoder = SampleEncoder::new(self.id);
            return Ok(());
        }
        let mut write =
            |at: usize, bytes: &[u8]| self.log.write_at(self.slot_offset + at as u64, bytes);
        if written_bytes == 0 {
            write(PUBLISHED_OFFSET, &[0; 8])?;
            write(ID_OFFSET, &self.id.to_word().to_le_bytes())?;
        }
        write(CHUNK_OFFSET + written_bytes, &chunk[written_bytes..])?;
        write(PUBLISHED_OFFSET, &published.to_le_bytes())
    }
}

/// Why some samples cannot be read, though their frames were whole when the file was opened.
pub type Unreadable = &'static str;
const NONSENSE: Unreadable = "a sample makes no sense";

impl LogIndex {
    /// Of a sampler's file, in order.
    pub fn samples(&self) -> impl Iterator<Item = Result<Sample, Unreadable>> {
        self.samples_from(0)
    }

    /// Passes over the chunks that end before this time.
    pub fn samples_from(
        &self,
        monotonic_ns: u64,
    ) -> impl Iterator<Item = Result<Sample, Unreadable>> {
        let mut newest_first = self.chunks_of(0).iter().rev().filter(|_| monotonic_ns > 0);
        let first =
            newest_first.find(|it| self.first_sample_ns(it.1).is_some_and(|it| it <= monotonic_ns));
        let chunks = self.chunks_of(0).range(first.map_or(0, |it| *it.0)..);
        let in_notes = self.sample_notes.iter().flat_map(|range| self.in_notes(range.clone()));
        in_notes.chain(chunks.flat_map(|(_, chunk)| self.in_chunk(chunk)))
    }

    fn first_sample_ns(&self, chunk: &Chunk) -> Option<u64> {
        Some(self.in_chunk(chunk).next()?.ok()?.monotonic_ns)
    }

    /// Gives up the chunks that `is_needed` declines. It gets the monotonic times that each may hold.
    pub fn give_up_samples(&mut self, is_needed: impl Fn(Range<u64>) -> bool) {
        let first_ns = |(&sequence, chunk)| Some((sequence, self.first_sample_ns(chunk)?));
        let starts: Vec<_> = self.chunks_of(0).iter().filter_map(first_ns).collect();
        let spent = starts.windows(2).filter(|pair| !is_needed(pair[0].1..pair[1].1));
        spent.for_each(|pair| self.give_up(0, pair[0].0..pair[1].0));
    }

    fn in_chunk(&self, chunk: &Chunk) -> impl Iterator<Item = Result<Sample, Unreadable>> {
        let (mut bytes, mut decoder) = (Vec::new(), SampleDecoder::default());
        let failure = ChunkLoader::new(self).load(chunk, &mut bytes).err();
        let samples = std::iter::from_fn(move || {
            let sample = decoder.next(&bytes)?;
            Some(sample.map_err(|_| NONSENSE).inspect_err(|_| bytes.clear()))
        });
        failure.map(Err).into_iter().chain(samples)
    }

    fn in_notes(&self, mut range: Range<u64>) -> impl Iterator<Item = Result<Sample, Unreadable>> {
        let (log, mut bytes) = (self.storage.open().ok(), Vec::new());
        let mut read = move |offset: u64| {
            log.as_ref()?.read(offset, FRAME_HEADER_BYTES, &mut bytes).ok()?;
            let frame = FrameHeader::decode(bytes.first_chunk()?)?;
            let payload_offset = offset + FRAME_HEADER_BYTES as u64;
            log.as_ref()?.read(payload_offset, frame.payload_bytes as usize, &mut bytes).ok()?;
            frame.vouches_for(&bytes).then(|| (serde_json::from_slice(&bytes), frame.span_bytes()))
        };
        std::iter::from_fn(move || {
            let found = read(Some(range.start).filter(|_| !range.is_empty())?);
            range.start =
                found.as_ref().map_or(range.end, |(_, span_bytes)| range.start + span_bytes);
            Some(
                found
                    .ok_or("the file changed while it was read")
                    .and_then(|it| it.0.map_err(|_| NONSENSE)),
            )
        })
    }
}
