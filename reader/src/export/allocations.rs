//! Pairs each allocation with its end, for the formats that have a row for each.

use super::Subject;
use crate::FastMap;
use crate::replay::{Change, Event, Kind, Observer, Step, grown, replay};
use std::io;

#[derive(Clone, Copy)]
pub struct Allocation {
    pub process: usize,
    pub origin: u32,
    pub bytes: u64,
    pub start_ns: u64,
    pub end_ns: u64,
    /// Positions in the run's order of changes, which times are too coarse to give.
    pub start_order: u64,
    pub end_order: u64,
    /// If not, it ended with its process.
    pub is_freed: bool,
}

struct Pairing<'a, Sink> {
    is_chosen: &'a [bool],
    /// By process, then account and key.
    live: Vec<FastMap<(usize, u64), Allocation>>,
    order: u64,
    is_in_window: bool,
    sink: Sink,
    status: io::Result<()>,
}

/// In the order in which they end. A mapping that is given back in parts comes once for each part.
pub fn for_each(
    subject: &Subject,
    sink: impl FnMut(Allocation) -> io::Result<()>,
) -> io::Result<()> {
    let (is_chosen, live) = (&subject.is_chosen, Vec::new());
    let mut pairing =
        Pairing { is_chosen, live, order: 0, is_in_window: false, sink, status: Ok(()) };
    replay(subject.run, subject.request, &mut pairing);
    pairing.status
}

impl<Sink: FnMut(Allocation) -> io::Result<()>> Pairing<'_, Sink> {
    fn end(&mut self, allocation: Allocation, end_ns: u64, is_freed: bool) {
        if self.is_in_window && self.status.is_ok() {
            let end_order = self.order;
            self.status = (self.sink)(Allocation { end_ns, end_order, is_freed, ..allocation });
        }
    }
}

impl<Sink: FnMut(Allocation) -> io::Result<()>> Observer for Pairing<'_, Sink> {
    fn step(&mut self, &Step { process, account, change, .. }: &Step) {
        if !self.is_chosen[account] {
            return;
        }
        self.order += 1;
        let live = grown(&mut self.live, process, FastMap::default);
        let (key, bytes) = ((account, change.key), change.delta_bytes.unsigned_abs());
        let ended = match change.kind {
            Kind::Allocate => live.insert(
                key,
                Allocation {
                    process,
                    origin: change.origin,
                    bytes,
                    start_ns: change.time_ns,
                    end_ns: 0,
                    start_order: self.order,
                    end_order: 0,
                    is_freed: false,
                },
            ),
            Kind::Free => live.remove(&key),
            Kind::Shrink => live.get_mut(&key).map(|mapping| {
                mapping.bytes -= bytes;
                Allocation { bytes, ..*mapping }
            }),
            _ => None,
        };
        if let Some(allocation) = ended {
            self.end(allocation, change.time_ns, true);
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        if event == Event::End {
            self.order += 1;
            let live = std::mem::take(grown(&mut self.live, process, FastMap::default));
            let mut left: Vec<_> = live.into_values().collect();
            left.sort_unstable_by_key(|allocation| allocation.start_order);
            left.into_iter().for_each(|allocation| self.end(allocation, change.time_ns, false));
        }
    }

    fn open_window(&mut self, _: u64) {
        self.is_in_window = true;
    }

    fn has_seen_enough(&self) -> bool {
        self.status.is_err()
    }
}
