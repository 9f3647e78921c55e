//! Where device memory should go. PyTorch's allocator breaks ties by address, so a job's reserve is
//! the same in every run only if the addresses are. Those that the kernel picks depend on threads.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Between a program's heap and its libraries. The kernel ignores a wish that it cannot grant.
const TOP: usize = 0x7000_0000_0000;

/// The size of each range in use, by its start.
fn taken() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    static TAKEN: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn highest_gap(bytes: usize, alignment: usize) -> usize {
    let below = |end: usize| end.saturating_sub(bytes) / alignment * alignment;
    let mut wish = below(TOP);
    for (&start, &size) in taken().range(..TOP).rev() {
        if start + size <= wish {
            break;
        }
        wish = below(start);
    }
    wish
}

pub fn take(start: usize, bytes: usize) {
    taken().insert(start, bytes);
}

pub fn give_back(start: usize) {
    taken().remove(&start);
}
