//! A lane: one sequence of chunks, written by one thread at a time.

use super::{Recorder, Scope, chunk_writer};
use crate::raw::journal::Slot;
use crate::raw::private_stack::PrivateStack;
use crate::raw::{clock, process, thread};
use memhook_format::chunk::{self, ChunkId, Encoder};
use memhook_format::header::LossCause;
use memhook_format::record::Record;
use memhook_format::settings::StackMode;
use memhook_format::stamp;

pub type Event<'a> = Record<&'a [u8]>;

/// A host block from this size is worth a reading of the clock, and a stack in `large` mode.
pub const LARGE_BYTES: usize = 64 << 10;
/// If other threads took a stamp this many times while one chunk filled, and within the time below,
/// then cores are fighting over the stamp counter.
const CONTENDED_GAPS: u32 = 1000;
const CONTENDED_CHUNK_NS: u64 = 10_000_000;
/// A lane starts with a small slot, to keep the logs of short processes small. After this many
/// chunks it gets one of full size.
const MAX_SMALL_CHUNKS: u32 = 8;
/// A clock stamp shifted by this changes about every 4 ms, as the coarse clock does.
const TICK_SHIFT: u32 = 19;

/// An event's place in the causal order. Write its record before the lane takes another stamp,
/// because the stamps within a lane must never go down.
#[derive(Clone, Copy)]
pub struct Stamp(u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// To a few milliseconds.
    Rough,
    Exact,
}

impl Timing {
    #[inline(always)]
    pub fn of_host_block(bytes: usize) -> Self {
        if bytes >= LARGE_BYTES { Self::Exact } else { Self::Rough }
    }
}

pub struct Lane {
    pub recorder: &'static Recorder,
    pub private_stack: &'static PrivateStack,
    /// Copies of two settings, which every allocation would otherwise fetch from far away.
    pub stack_mode: StackMode,
    pub records_roles: bool,
    slot: Slot,
    encoder: Encoder,
    /// The latest stamp that this lane has taken.
    stamp: u64,
    tick: u64,
    gaps_in_chunk: u32,
    chunk_start_ns: u64,
    backoff: chunk_writer::Backoff,
    thread_name: [u8; 16],
    /// The log refused a chunk, which stays in the slot.
    is_stuck: bool,
}

impl Lane {
    pub(super) fn new(
        recorder: &'static Recorder,
        mut slot: Slot,
        private_stack: &'static PrivateStack,
    ) -> Self {
        let id = ChunkId { lane: recorder.new_lane_number(), sequence: 0 };
        slot.begin(id);
        Self {
            recorder,
            private_stack,
            stack_mode: recorder.config.stacks,
            records_roles: recorder.config.records_roles,
            slot,
            encoder: Encoder::new(id),
            stamp: 0,
            tick: 0,
            gaps_in_chunk: 0,
            chunk_start_ns: 0,
            backoff: chunk_writer::Backoff::new(recorder.config.records_host),
            thread_name: [0; 16],
            is_stuck: false,
        }
    }

    /// Starts a new lane in this one's slot. The records in the slot are lost.
    pub(super) fn start_over(self) -> Self {
        Self::new(self.recorder, self.slot, self.private_stack)
    }

    /// Whether records have been lost, as the log takes no further chunk.
    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    pub(super) fn slot(&mut self) -> &mut Slot {
        &mut self.slot
    }

    /// Says whose events follow.
    pub(super) fn introduce_thread(&mut self) {
        let serial = &thread::state().serial;
        if serial.get() == 0 {
            serial.set(super::new_thread_serial());
        }
        let serial = serial.get();
        self.stamp = self.recorder.stamps.next(self.stamp);
        self.tick = 0;
        self.thread_name = process::thread_name();
        let (name, handle) = (self.thread_name, process::thread_handle() as u64);
        let name = process::until_zero(&name);
        self.define(&Record::Thread { serial, tid: process::tid().into(), handle, name });
    }

    /// Takes a stamp: before the real call for a free, and after it for an allocation.
    #[inline(always)]
    pub fn now(&mut self, timing: Timing) -> Stamp {
        if timing == Timing::Rough
            && self.recorder.stamps.is_current(self.stamp)
            && clock::tick() == self.tick
        {
            return Stamp(self.stamp);
        }
        self.take_stamp(timing)
    }

    #[inline(never)]
    fn take_stamp(&mut self, timing: Timing) -> Stamp {
        let stamp = self.recorder.stamps.next(self.stamp);
        self.gaps_in_chunk += u32::from(stamp != self.stamp);
        self.stamp = stamp;
        let is_counted = stamp::elapsed_ns(stamp).is_none();
        let tick = if is_counted { clock::tick() } else { stamp >> TICK_SHIFT };
        if tick != self.tick || (is_counted && timing == Timing::Exact) {
            self.note_time(tick);
        }
        Stamp(stamp)
    }

    #[inline(always)]
    fn note_time(&mut self, tick: u64) {
        let elapsed_ns = self.recorder.stamps.elapsed_ns();
        if stamp::elapsed_ns(self.stamp).is_none() {
            self.define(&Record::Time { elapsed_ns });
        }
        if std::mem::replace(&mut self.tick, tick) != tick {
            self.do_periodic_work(elapsed_ns);
        }
    }

    #[cold]
    fn do_periodic_work(&mut self, elapsed_ns: u64) {
        // A thread can also be named by `prctl` or through /proc, which no hook sees.
        let name = process::thread_name();
        if std::mem::replace(&mut self.thread_name, name) != name {
            let handle = process::thread_handle() as u64;
            self.define(&Record::ThreadName { handle, name: process::until_zero(&name), tid: 0 });
        }
        if self.recorder.log.claim_periodic_save(elapsed_ns) {
            self.private_stack.run(|| self.recorder.log.save_slots());
        }
    }

    #[inline(always)]
    pub fn write_at(&mut self, stamp: Stamp, record: &Event) {
        match self.encoder.append_if_short(self.slot.room(), stamp.0, record) {
            Some(()) => self.slot.publish(self.encoder.published_word()),
            // Only this copy has its address taken, so the record itself can stay in registers.
            None => self.write_slowly(stamp, &{ *record }),
        }
    }

    #[cold]
    #[inline(never)]
    fn write_slowly(&mut self, stamp: Stamp, record: &Event) {
        let append = |lane: &mut Self| lane.encoder.append_in(lane.slot.room(), stamp.0, record);
        if append(self).is_ok() || (self.ship_chunk(stamp, record) && append(self).is_ok()) {
            self.slot.publish(self.encoder.published_word());
        }
    }

    /// Writes an event that happens now.
    #[inline(always)]
    pub fn write(&mut self, timing: Timing, record: &Event) {
        let stamp = self.now(timing);
        self.write_at(stamp, record);
    }

    /// Writes a record that needs no stamp of its own.
    #[inline(always)]
    pub fn define(&mut self, record: &Event) {
        self.write_at(Stamp(self.stamp), record);
    }

    /// Makes room for `record`. False if the log takes no further chunk.
    #[inline(never)]
    fn ship_chunk(&mut self, stamp: Stamp, record: &Event) -> bool {
        let recorder = self.recorder;
        let now_ns = recorder.stamps.elapsed_ns();
        let chunk_ns = now_ns.saturating_sub(std::mem::replace(&mut self.chunk_start_ns, now_ns));
        let gaps = std::mem::take(&mut self.gaps_in_chunk);
        if stamp::elapsed_ns(stamp.0).is_none()
            && gaps >= CONTENDED_GAPS
            && chunk_ns <= CONTENDED_CHUNK_NS
        {
            recorder.stamps.relieve_contention();
        }
        let ship = |lane: &mut Self| {
            if !lane.slot.is_small() {
                return recorder.chunk_writer.ship(
                    &recorder.log,
                    &mut lane.slot,
                    &mut lane.backoff,
                    chunk_ns,
                );
            }
            let fits = chunk::room_needed(record) <= lane.slot.shared.capacity_bytes();
            chunk_writer::write_chunk(&recorder.log, &mut lane.slot, None)?;
            if fits && lane.slot.id().sequence < MAX_SMALL_CHUNKS {
                return Ok(());
            }
            // If no larger slot can be mapped, go on with the small one as long as the record fits.
            let grown = recorder.log.new_slot().map(|slot| lane.slot = slot);
            grown.or_else(|cause| if fits { Ok(()) } else { Err(cause) })
        };
        self.start_next_chunk(ship)
    }

    /// Writes the chunk as it is.
    #[cold]
    pub(super) fn save_now(&mut self) {
        if self.encoder.length_bytes() > 0 {
            self.start_next_chunk(|lane| {
                chunk_writer::write_chunk(&lane.recorder.log, &mut lane.slot, None)
            });
        }
    }

    fn start_next_chunk(
        &mut self,
        free_slot: impl FnOnce(&mut Self) -> Result<(), LossCause>,
    ) -> bool {
        if std::mem::replace(&mut self.is_stuck, true) {
            return false;
        }
        self.private_stack.run(|| {
            let id = self.slot.id();
            let log = &self.recorder.log;
            if !log.accepts(Scope::Other)
                || free_slot(self).map_err(|cause| log.give_up(cause)).is_err()
            {
                // A shorter record might still fit, and name a stack whose definition did not.
                self.slot.close();
                return false;
            }
            let id = ChunkId { sequence: id.sequence.wrapping_add(1), ..id };
            self.slot.begin(id);
            self.encoder = Encoder::new(id);
            self.is_stuck = false;
            true
        })
    }
}
