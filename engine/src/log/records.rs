//! Merges a log's lanes by stamp, with one open chunk for each.

use super::LogIndex;
use super::index::Chunk;
use super::loader::ChunkLoader;
use memhook_format::chunk::{self, Decoder, Malformed};
use memhook_format::record::Record;
use serde::{Deserialize, Serialize};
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

#[derive(Serialize, Deserialize)]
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

/// What follows a record in its chunk. Whoever takes the record may read on in it, but not past a
/// step of the stamp.
pub type Following<'a> = (&'a mut Decoder, &'a [u8]);

impl Cursor {
    /// Reads the open chunk's records up to the stamp `bound`. Unless the chunk ends first, it gives
    /// the stamp at which it has stopped, and whether `take` asked for that.
    #[inline(always)]
    fn read(
        &mut self,
        bound: u64,
        mut take: impl FnMut(u64, Record<Vec<u8>>, Following) -> Result<bool, Malformed>,
    ) -> Result<Option<(u64, bool)>, Malformed> {
        let Self { decoder, bytes, started, .. } = self;
        while let Some(stamp) =
            started.take().map_or_else(|| decoder.next_stamp(bytes), |it| Ok(Some(it)))?
        {
            if stamp > bound {
                *started = Some(stamp);
                return Ok(Some((stamp, false)));
            }
            if !take(stamp, decoder.record(bytes)?, (decoder, bytes))? {
                return Ok(Some((stamp, true)));
            }
        }
        Ok(None)
    }
}

/// How far a stream has got. It holds the open chunks, so it needs none of those that it has passed.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    cursors: Vec<Cursor>,
    /// Each lane that has records left, under a stamp that is not above its next one.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    open_bytes: usize,
    pub chunks_read: u64,
}

impl Position {
    /// By lane, the first chunk that is still needed from the file.
    pub(super) fn first_needed(&self) -> impl Iterator<Item = (u32, u32)> {
        let of = |it: &Cursor| Some((it.lane, it.sequence?.saturating_add((!it.may_grow).into())));
        self.cursors.iter().filter_map(of)
    }
}

pub struct RecordStream {
    index: Arc<LogIndex>,
    pub at: Position,
}

impl RecordStream {
    pub fn new(index: Arc<LogIndex>) -> Self {
        Self::from(index, Position::default())
    }

    pub fn from(index: Arc<LogIndex>, at: Position) -> Self {
        let mut stream = Self { index: index.clone(), at };
        stream.extend(index);
        stream
    }

    /// Goes on with a later index of the same log.
    pub fn extend(&mut self, index: Arc<LogIndex>) {
        let known: std::collections::HashSet<u32> =
            self.at.cursors.iter().map(|cursor| cursor.lane).collect();
        for &lane in index.lanes.keys().filter(|lane| !known.contains(lane)) {
            let (bytes, decoder) = Default::default();
            self.at.cursors.push(Cursor {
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
            self.at.cursors.iter_mut().enumerate().filter(|(_, cursor)| !cursor.is_queued)
        {
            let first_stamp =
                match index.chunks_of(cursor.lane).get(&0).filter(|_| cursor.sequence.is_none()) {
                    Some(Chunk::Framed { frame, .. }) => frame.first_stamp,
                    Some(Chunk::Journaled(bytes)) => chunk::first_stamp(bytes).unwrap_or(0),
                    None => 0,
                };
            cursor.is_queued = true;
            self.at.queue.push(Reverse((first_stamp, position)));
        }
        self.index = index;
    }

    /// Gives `take` each record, with its stamp and its lane's number in this stream, until `take`
    /// answers false.
    #[inline(always)]
    pub fn pump(
        &mut self,
        mut take: impl FnMut(usize, u64, Record<Vec<u8>>, Following) -> Result<bool, Malformed>,
    ) -> Pumped {
        let index = self.index.clone();
        let mut loader = ChunkLoader::new(&index);
        'lanes: while let Some(Reverse((least_stamp, position))) = self.at.queue.peek().copied() {
            if least_stamp > self.index.horizon {
                break;
            }
            self.at.queue.pop();
            let bound =
                self.at.queue.peek().map_or(u64::MAX, |next| next.0.0).min(self.index.horizon);
            let (stamp, is_paused) = loop {
                let cursor = &mut self.at.cursors[position];
                match cursor.read(bound, |stamp, record, rest| take(position, stamp, record, rest))
                {
                    Ok(Some(stop)) => break stop,
                    Ok(None) => match self.refill(position, &mut loader) {
                        Ok(true) => {}
                        Ok(false) => continue 'lanes,
                        Err(reason) => return Pumped::Broken(reason),
                    },
                    Err(Malformed) => return Pumped::Broken("a record makes no sense"),
                }
            };
            self.at.queue.push(Reverse((stamp, position)));
            if is_paused {
                return Pumped::Paused;
            }
        }
        Pumped::Drained
    }

    /// Gives a cursor that has reached the end of its bytes more of them, if there are any.
    #[cold]
    fn refill(&mut self, position: usize, loader: &mut ChunkLoader) -> Result<bool, &'static str> {
        let (cursor, index) = (&mut self.at.cursors[position], &*self.index);
        let chunks = index.chunks_of(cursor.lane);
        self.at.open_bytes -= cursor.bytes.len();
        let read_bytes = cursor.bytes.len();
        let mut has_more = false;
        if let Some(current) =
            cursor.sequence.filter(|_| cursor.may_grow).and_then(|sequence| chunks.get(&sequence))
        {
            cursor.may_grow = loader.load(current, &mut cursor.bytes)?;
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
                    cursor.may_grow = loader.load(chunk, &mut cursor.bytes)?;
                    (cursor.sequence, cursor.decoder, has_more) =
                        (Some(sequence), Decoder::default(), true);
                    self.at.chunks_read += 1;
                }
                Some(_) if !index.is_being_written => {
                    return Err("part of a thread's events is missing");
                }
                _ if cursor.may_grow && index.is_being_written => {}
                _ => (cursor.bytes, cursor.decoder, cursor.may_grow) = Default::default(),
            }
        }
        cursor.is_queued = has_more;
        self.at.open_bytes += cursor.bytes.len();
        if self.at.open_bytes > MAX_OPEN_BYTES {
            Err("its open chunks are beyond the reader's limit of 512 MiB")
        } else {
            Ok(has_more)
        }
    }
}
