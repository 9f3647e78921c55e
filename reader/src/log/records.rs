//! Merges a log's lanes by stamp, with one open chunk for each.

use super::LogIndex;
use super::index::Chunk;
use memhook_format::chunk::{self, Decoder, MAX_CHUNK_BYTES, Malformed};
use memhook_format::frame::FrameKind;
use memhook_format::record::Record;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

/// A recorder's chunks are 32 or 64 KiB, so this allows over 8,000 threads at once.
const MAX_OPEN_BYTES: usize = 512 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Pumped {
    /// The consumer asked for a pause.
    Paused,
    /// Nothing is left, or nothing yet.
    Drained,
    /// What follows cannot be trusted, for this reason.
    Broken(&'static str),
}

struct Cursor {
    lane: u32,
    /// Of the chunk in `bytes`; `None` before the first.
    sequence: Option<u32>,
    may_grow: bool,
    bytes: Vec<u8>,
    decoder: Decoder,
    /// The stamp of the record that the decoder has started.
    started: Option<u64>,
    is_queued: bool,
}

pub struct RecordStream {
    index: Arc<LogIndex>,
    cursors: Vec<Cursor>,
    /// Each lane that has records left, under a stamp that is not above its next one.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    open_bytes: usize,
    pub chunks_read: u64,
}

impl RecordStream {
    pub fn new(index: Arc<LogIndex>) -> Self {
        let mut stream = Self {
            index: index.clone(),
            cursors: Vec::new(),
            queue: BinaryHeap::new(),
            open_bytes: 0,
            chunks_read: 0,
        };
        stream.extend(index);
        stream
    }

    /// Goes on with a later index of the same log.
    pub fn extend(&mut self, index: Arc<LogIndex>) {
        let known: std::collections::HashSet<u32> =
            self.cursors.iter().map(|cursor| cursor.lane).collect();
        for &lane in index.lanes.keys().filter(|lane| !known.contains(lane)) {
            let (bytes, decoder) = Default::default();
            self.cursors.push(Cursor {
                lane,
                sequence: None,
                may_grow: false,
                bytes,
                decoder,
                started: None,
                is_queued: false,
            });
        }
        for (position, cursor) in
            self.cursors.iter_mut().enumerate().filter(|(_, cursor)| !cursor.is_queued)
        {
            let first_stamp =
                match index.lanes[&cursor.lane].get(&0).filter(|_| cursor.sequence.is_none()) {
                    Some(Chunk::Framed { frame, .. }) => frame.first_stamp,
                    Some(Chunk::Journaled(bytes)) => chunk::first_stamp(bytes).unwrap_or(0),
                    None => 0,
                };
            cursor.is_queued = true;
            self.queue.push(Reverse((first_stamp, position)));
        }
        self.index = index;
    }

    /// Gives `take` each record, with its stamp and its lane's number in this stream, until `take`
    /// answers false.
    #[inline(always)]
    pub fn pump(
        &mut self,
        mut take: impl FnMut(usize, u64, Record<Vec<u8>>) -> Result<bool, Malformed>,
    ) -> Pumped {
        const MALFORMED: Pumped = Pumped::Broken("a record makes no sense");
        while let Some(Reverse((least_stamp, position))) = self.queue.peek().copied() {
            if least_stamp > self.index.horizon {
                break;
            }
            self.queue.pop();
            let bound = self.queue.peek().map_or(u64::MAX, |next| next.0.0).min(self.index.horizon);
            loop {
                let cursor = &mut self.cursors[position];
                let stamp = match cursor.started.take().map_or_else(
                    || cursor.decoder.next_stamp(&cursor.bytes),
                    |stamp| Ok(Some(stamp)),
                ) {
                    Ok(Some(stamp)) => stamp,
                    Ok(None) => match self.refill(position) {
                        Ok(true) => continue,
                        Ok(false) => break,
                        Err(reason) => return Pumped::Broken(reason),
                    },
                    Err(Malformed) => return MALFORMED,
                };
                if stamp > bound {
                    cursor.started = Some(stamp);
                    self.queue.push(Reverse((stamp, position)));
                    break;
                }
                match cursor
                    .decoder
                    .record(&cursor.bytes)
                    .and_then(|record| take(position, stamp, record))
                {
                    Ok(true) => {}
                    Ok(false) => {
                        self.queue.push(Reverse((stamp, position)));
                        return Pumped::Paused;
                    }
                    Err(Malformed) => return MALFORMED,
                }
            }
        }
        Pumped::Drained
    }

    /// Gives a cursor that has reached the end of its bytes more of them, if there are any.
    #[cold]
    fn refill(&mut self, position: usize) -> Result<bool, &'static str> {
        let (cursor, index) = (&mut self.cursors[position], &*self.index);
        let chunks = &index.lanes[&cursor.lane];
        self.open_bytes -= cursor.bytes.len();
        let read_bytes = cursor.bytes.len();
        let mut has_more = false;
        if let Some(current) =
            cursor.sequence.filter(|_| cursor.may_grow).and_then(|sequence| chunks.get(&sequence))
        {
            cursor.may_grow = load(index, current, &mut cursor.bytes)?;
            has_more = cursor.bytes.len() > read_bytes;
        }
        if !has_more {
            let wanted = cursor.sequence.map_or(0, |sequence| u64::from(sequence) + 1);
            let next = u32::try_from(wanted).ok().and_then(|wanted| chunks.range(wanted..).next());
            // Our copy of a live slot, or a buffered log's, may be short of the whole chunk.
            let may_be_short =
                cursor.may_grow && (index.is_being_written || index.was_killed_while_buffering());
            match next {
                Some((&sequence, chunk)) if u64::from(sequence) == wanted && !may_be_short => {
                    cursor.may_grow = load(index, chunk, &mut cursor.bytes)?;
                    (cursor.sequence, cursor.decoder, has_more) =
                        (Some(sequence), Decoder::default(), true);
                    self.chunks_read += 1;
                }
                Some(_) if !index.is_being_written => {
                    return Err("part of a thread's events is missing");
                }
                _ if cursor.may_grow && index.is_being_written => {}
                _ => (cursor.bytes, cursor.decoder, cursor.may_grow) = Default::default(),
            }
        }
        cursor.is_queued = has_more;
        self.open_bytes += cursor.bytes.len();
        if self.open_bytes > MAX_OPEN_BYTES {
            Err("its open chunks are beyond the reader's limit of 512 MiB")
        } else {
            Ok(has_more)
        }
    }
}

/// Tells whether the chunk may still grow.
fn load(index: &LogIndex, chunk: &Chunk, bytes: &mut Vec<u8>) -> Result<bool, &'static str> {
    thread_local! {
        static SCRATCH: RefCell<(zstd::bulk::Decompressor<'static>, Vec<u8>, Vec<u8>)> = RefCell::default();
    }
    let (offset, frame) = match chunk {
        Chunk::Framed { offset, frame } => (*offset, frame),
        Chunk::Journaled(journaled) => {
            journaled.as_ref().clone_into(bytes);
            return Ok(true);
        }
    };
    SCRATCH.with_borrow_mut(|(decompressor, payload, plain)| {
        let read = index
            .storage
            .open()
            .and_then(|log| log.read(offset, frame.payload_bytes as usize, payload));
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
