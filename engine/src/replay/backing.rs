//! Which tensors on a GPU have memory behind them.
//!
//! vLLM's sleep mode unmaps and releases the memory under live tensors, and later maps new memory at
//! the same addresses. The framework counts those tensors throughout, but meanwhile they take no room.

use super::books::Books;
use super::change::Gauge;
use crate::log::LocalAccount;
use memhook_common::FastMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Serialize, Deserialize)]
struct Tensor {
    end: u64,
    account: LocalAccount,
    unbacked_bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Backing {
    /// By address.
    tensors: BTreeMap<u64, Tensor>,
    /// Most come and go while no mapping changes, and need never be put in order.
    unsorted: FastMap<u64, Tensor>,
    /// By address: the end of each range that was a framework's, and has been unmapped.
    vacated: FastMap<u64, u64>,
}

impl Backing {
    pub fn add_tensor(&mut self, books: &mut Books, account: LocalAccount, range: Range<u64>) {
        self.remove_tensor(books, range.start);
        self.unsorted.insert(range.start, Tensor { end: range.end, account, unbacked_bytes: 0 });
    }

    pub fn remove_tensor(&mut self, books: &mut Books, address: u64) {
        if let Some(Tensor { account, unbacked_bytes: bytes @ 1.., .. }) =
            self.unsorted.remove(&address).or_else(|| self.tensors.remove(&address))
        {
            books.move_gauge(account, Gauge::Unbacked, -(bytes as i64));
        }
    }

    /// Each tensor in `range`, with how much of it is.
    fn overlapping(&mut self, range: Range<u64>) -> impl Iterator<Item = (&mut Tensor, u64)> {
        self.tensors.extend(std::mem::take(&mut self.unsorted));
        let below = self.tensors.range_mut(..range.end).rev();
        below.take_while(move |(_, tensor)| tensor.end > range.start).map(
            move |(&start, tensor)| {
                let bytes = tensor.end.min(range.end) - start.max(range.start);
                (tensor, bytes)
            },
        )
    }

    /// The framework's memory in `range` has gone.
    pub fn take_away(&mut self, books: &mut Books, range: Range<u64>) {
        self.vacated.insert(range.start, range.end);
        for (tensor, bytes) in self.overlapping(range) {
            tensor.unbacked_bytes = tensor.unbacked_bytes.saturating_add(bytes);
            books.move_gauge(tensor.account, Gauge::Unbacked, bytes as i64);
        }
    }

    /// Whether memory that is being mapped at `range` is the framework's. `is_short` tells if the
    /// framework's own count includes so much that is not mapped.
    pub fn is_waking(&mut self, range: Range<u64>, is_short: bool) -> bool {
        let was_its_cache = self.vacated.remove(&range.start) == Some(range.end) && is_short;
        was_its_cache || self.overlapping(range).any(|(tensor, _)| tensor.unbacked_bytes > 0)
    }

    pub fn give_back(&mut self, books: &mut Books, range: Range<u64>) {
        for (tensor, bytes) in self.overlapping(range).filter(|it| it.0.unbacked_bytes > 0) {
            let bytes = bytes.min(tensor.unbacked_bytes);
            tensor.unbacked_bytes -= bytes;
            books.move_gauge(tensor.account, Gauge::Unbacked, -(bytes as i64));
        }
    }
}
