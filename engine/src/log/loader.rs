//! Reads, checks and decompresses a log's chunks.

use super::LogIndex;
use super::index::Chunk;
use super::storage::Opened;
use memhook_format::chunk::MAX_CHUNK_BYTES;
use memhook_format::frame::FrameKind;
use std::cell::RefCell;
use std::io;

/// It opens the file when a chunk first needs it, and keeps it open until it is dropped.
pub(super) struct ChunkLoader<'a> {
    index: &'a LogIndex,
    file: Option<Opened<'a>>,
}

impl<'a> ChunkLoader<'a> {
    pub fn new(index: &'a LogIndex) -> Self {
        Self { index, file: None }
    }

    /// Replaces `bytes` by the chunk, and tells whether that may still grow.
    pub fn load(&mut self, chunk: &Chunk, bytes: &mut Vec<u8>) -> Result<bool, &'static str> {
        thread_local! {
            static SCRATCH: RefCell<(zstd::bulk::Decompressor<'static>, Vec<u8>, Vec<u8>)> = RefCell::default();
        }
        let (offset, frame, copy) = match chunk {
            Chunk::Framed { offset, frame, payload } => (*offset, frame, payload),
            Chunk::Journaled(journaled) => {
                journaled.as_ref().clone_into(bytes);
                return Ok(true);
            }
        };
        SCRATCH.with_borrow_mut(|(decompressor, payload, plain)| {
            let read = match copy {
                Some(copy) => {
                    copy.as_ref().clone_into(payload);
                    Ok(())
                }
                None => self.read(offset, frame.payload_bytes as usize, payload),
            };
            if read.is_err() || !frame.vouches_for(payload) {
                return Err("the file changed while it was read");
            }
            let chunk = if frame.kind == FrameKind::ZstdChunk as u16 {
                plain.clear();
                plain.reserve_exact(MAX_CHUNK_BYTES);
                decompressor
                    .decompress_to_buffer(payload, plain)
                    .map_err(|_| "a chunk cannot be decompressed within 1 MiB")?;
                plain
            } else {
                payload
            };
            if chunk.len() > MAX_CHUNK_BYTES {
                return Err("a chunk is beyond the reader's limit of 1 MiB");
            }
            chunk.clone_into(bytes);
            Ok(false)
        })
    }

    fn read(&mut self, offset: u64, length: usize, payload: &mut Vec<u8>) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(self.index.storage.open()?),
        };
        file.read(offset, length, payload)
    }
}
