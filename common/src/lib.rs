//! What the engine, the sizer and the command share.

pub mod files;
mod renumbering;
pub mod units;

pub use renumbering::Renumbering;

/// Unlike the standard map, this one is inlined into the replay's loops.
pub type FastMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;
pub type FastSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;

/// The element at `index` of a table that grows to hold it.
#[inline(always)]
pub fn grown<T>(table: &mut Vec<T>, index: usize, filler: impl FnMut() -> T) -> &mut T {
    if table.len() <= index {
        table.resize_with(index + 1, filler);
    }
    &mut table[index]
}

/// The first `limit`, or with 0 all.
pub fn limited<T>(rows: &[T], limit: usize) -> &[T] {
    if limit == 0 { rows } else { &rows[..rows.len().min(limit)] }
}

pub fn worker_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(16)
}
