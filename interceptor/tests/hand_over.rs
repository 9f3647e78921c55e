//! Model-checks the hand-over of chunks with loom. Signals are blocked in the real one, so threads are
//! all that can interleave, and a kill can come between any two steps.

#[path = "../src/recorder/channel.rs"]
mod channel;

use channel::{Channel, Flag, Queue};
use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use loom::sync::{Arc, Mutex};
use std::collections::VecDeque;

const THREADS: usize = 2;
const CHUNKS_PER_THREAD: usize = 2;
const SPARE_SLOTS: usize = 2;
const EMPTY: usize = 0;

/// crossbeam's queue is checked by its own authors. An item here is the number of a slot.
#[derive(Default)]
struct ModelQueue(Mutex<VecDeque<usize>>);

impl Queue<usize> for ModelQueue {
    fn try_send(&self, slot: usize) -> Result<(), usize> {
        let mut queue = self.0.lock().unwrap();
        assert!(queue.len() < SPARE_SLOTS, "a slot was duplicated");
        queue.push_back(slot);
        Ok(())
    }

    fn try_recv(&self) -> Option<usize> {
        self.0.lock().unwrap().pop_front()
    }

    fn length(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

impl Flag for AtomicBool {
    fn try_take(&self) -> bool {
        self.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    fn release(&self) {
        self.store(false, Ordering::Release);
    }
}

struct Log {
    channel: Channel<ModelQueue, AtomicBool>,
    /// Each slot's chunk. Relaxed, so that only the channel orders the accesses.
    journal: Vec<AtomicUsize>,
    frames: std::sync::Mutex<Vec<usize>>,
    refused_chunk: usize,
}

impl Log {
    fn write(&self, slot: usize) -> bool {
        let chunk = self.journal[slot].load(Ordering::Relaxed);
        assert_ne!(chunk, EMPTY, "a slot was written twice, or its chunk was not visible");
        if chunk != self.refused_chunk {
            self.frames.lock().unwrap().push(chunk);
            self.journal[slot].store(EMPTY, Ordering::Relaxed);
        }
        chunk != self.refused_chunk
    }

    /// Gives the chunks that the thread has published.
    fn record(&self, thread: usize) -> Vec<usize> {
        let (mut slot, mut published) = (thread, Vec::new());
        for chunk in (1..=CHUNKS_PER_THREAD).map(|number| thread * CHUNKS_PER_THREAD + number) {
            // A chunk leaves its slot only for a frame, so no kill can lose one unless this fails.
            assert_eq!(
                self.journal[slot].swap(chunk, Ordering::Relaxed),
                EMPTY,
                "an unwritten chunk was overwritten"
            );
            published.push(chunk);
            match self.channel.empty.try_recv() {
                Some(spare) => {
                    self.channel.send(std::mem::replace(&mut slot, spare), |full| self.write(*full))
                }
                None if self.write(slot) => {}
                None => break,
            }
        }
        published
    }
}

fn check(refused_chunk: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(move || {
        let spares = ModelQueue(Mutex::new((THREADS..THREADS + SPARE_SLOTS).collect()));
        let log = Arc::new(Log {
            channel: Channel {
                full: ModelQueue::default(),
                empty: spares,
                is_flushing: AtomicBool::new(false),
            },
            journal: (0..THREADS + SPARE_SLOTS).map(|_| AtomicUsize::new(EMPTY)).collect(),
            frames: Default::default(),
            refused_chunk,
        });
        let shared = log.clone();
        let other = loom::thread::spawn(move || shared.record(1));
        let published = [log.record(0), other.join().unwrap()].concat();

        let mut found = log.frames.lock().unwrap().clone();
        found.extend(
            log.journal
                .iter()
                .map(|slot| slot.load(Ordering::Relaxed))
                .filter(|&chunk| chunk != EMPTY),
        );
        found.sort_unstable();
        assert_eq!(found, published);
        assert!(log.channel.is_flushing.try_take(), "the flag was not released");
    });
}

#[test]
fn each_chunk_ends_up_once_in_a_frame_or_the_journal() {
    check(EMPTY);
}

#[test]
fn a_chunk_that_the_disk_refuses_stays_in_the_journal() {
    check(1);
}
