//! Recent stacks, by fingerprint, with the numbers under which the log knows them.

use super::cache::Cache;
use crate::recorder::lane::Lane;
use memhook_format::record::Record;

/// Importing PyTorch makes a million stacks. A table of them all would miss the processor's caches
/// at each lookup, which costs far more than logging a stack a second time. This many entries just
/// fill a hash table of 2^14 buckets.
pub const MAX_NUMBERED: usize = 14_336;

pub type StackNumber = u32;
pub const NO_STACK: StackNumber = 0;

/// The fingerprint of a stack with one more frame.
#[inline(always)]
pub fn extended(fingerprint: u64, frame: u64) -> u64 {
    let mixed = (fingerprint ^ frame).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    mixed ^ mixed >> 29
}

#[derive(Default)]
pub struct Numbers {
    known: Cache<u64, StackNumber, { usize::MAX }>,
    count: StackNumber,
}

impl Numbers {
    #[inline(always)]
    pub fn find(&self, fingerprint: u64) -> Option<StackNumber> {
        self.known.get(&fingerprint).copied()
    }

    /// The caller writes the record that takes this number.
    pub fn add(&mut self, fingerprint: u64) -> StackNumber {
        self.count += 1;
        self.known.put(fingerprint, self.count);
        self.count
    }

    /// One allocation may need two numbers: a native stack's and an operator's.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.count as usize + 2 > MAX_NUMBERED
    }

    pub fn forget(&mut self, lane: &mut Lane) {
        self.known.clear();
        self.count = 0;
        lane.define(&Record::ForgetStacks {});
    }
}
