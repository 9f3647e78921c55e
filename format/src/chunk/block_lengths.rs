//! Passes over frees and mallocs without decoding them.
//!
//! Each number of a record must be read to find the next, so a decoder spends most of its time
//! waiting. Here a length is worked out for every byte, as if a record started there. The processor
//! does that for many bytes at once, and passing a record is then one look in a table.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32};

const LANES: usize = 32;
/// How many positions the table has.
const SPAN: usize = 1024;
/// Each of the three stages looks a little beyond what it fills.
const WINDOW_BYTES: usize = SPAN + 3 * LANES;
/// A malloc with a longer number is rare, and is left to the decoder.
const MAX_SIZE_BYTES: u8 = 3;
const MAX_HEAD_BYTES: u8 = 7;

#[derive(Clone, Default)]
pub(super) struct BlockLengths {
    /// The position in the chunk of the first length.
    start: usize,
    /// Each is that of a free or a malloc that keeps the stamp, or else 0.
    lengths: Vec<u8>,
}

impl BlockLengths {
    /// The end of the frees and mallocs that follow `at`. It may stop earlier.
    #[inline(always)]
    pub fn pass(&mut self, chunk: &[u8], at: usize) -> usize {
        let mut offset = at.wrapping_sub(self.start);
        loop {
            match self.lengths.get(offset).copied() {
                Some(0) => break,
                Some(length) => offset += usize::from(length),
                None if self.move_to(chunk, self.start.wrapping_add(offset)) => offset = 0,
                None => break,
            }
        }
        self.start.wrapping_add(offset)
    }

    /// False near the chunk's end.
    #[inline(never)]
    fn move_to(&mut self, chunk: &[u8], start: usize) -> bool {
        let Some(window) = chunk.get(start..).and_then(<[u8]>::first_chunk) else { return false };
        self.start = start;
        self.lengths.resize(SPAN, 0);
        dispatch!(Level::new(), simd => find_lengths(simd, window, &mut self.lengths[..SPAN]));
        true
    }
}

/// What `table` holds so many `steps` after each position from `at`, or 0 for more than `most`.
#[inline(always)]
fn look_ahead<S: Simd>(table: &[u8], at: usize, steps: u8x32<S>, most: u8) -> u8x32<S> {
    let mut found = u8x32::splat(steps.simd, 0);
    for step in 1..most + 1 {
        let there = u8x32::from_slice(steps.simd, &table[at + usize::from(step)..][..LANES]);
        found = steps.simd_eq(step).select(there, found);
    }
    found
}

#[inline(always)]
fn find_lengths<S: Simd>(simd: S, window: &[u8; WINDOW_BYTES], lengths: &mut [u8]) {
    let zero = u8x32::splat(simd, 0);

    let mut of_number = [0; SPAN + 2 * LANES];
    for at in (0..of_number.len()).step_by(LANES) {
        let first = u8x32::from_slice(simd, &window[at..][..LANES]);
        let trailing_zeros = (!first & (first - 1)).count_ones();
        (trailing_zeros + 1).store_slice(&mut of_number[at..][..LANES]);
    }

    // A malloc's fields are its size and its stack.
    let mut of_fields = [0; SPAN + LANES];
    for at in (0..of_fields.len()).step_by(LANES) {
        let of_size = u8x32::from_slice(simd, &of_number[at..][..LANES]);
        let of_stack = look_ahead(&of_number, at, of_size, MAX_SIZE_BYTES);
        let sum = of_stack.simd_eq(0).select(zero, of_size + of_stack);
        sum.store_slice(&mut of_fields[at..][..LANES]);
    }

    for at in (0..SPAN).step_by(LANES) {
        let first = u8x32::from_slice(simd, &window[at..][..LANES]);
        let second = u8x32::from_slice(simd, &window[at + 1..][..LANES]);
        // The head's lowest bits follow the lowest set bit, and may run on into the second byte.
        // Those are put below it, so that one byte has them all, in a ring.
        let marker = first & (zero - first);
        let ring = (first ^ marker) | (second & (marker - 1));
        let bit_0 = next_in_ring(marker);
        let bit_1 = next_in_ring(bit_0);
        let is_block = (ring & (bit_1 | next_in_ring(bit_1))).simd_eq(0);
        let is_free = (ring & bit_0).simd_eq(0);

        let of_head = u8x32::from_slice(simd, &of_number[at..][..LANES]);
        let fields = look_ahead(&of_fields, at, of_head, MAX_HEAD_BYTES);
        let of_malloc = fields.simd_eq(0).select(zero, of_head + fields);
        let length = is_free.select(of_head, of_malloc);
        (is_block & !first.simd_eq(0))
            .select(length, zero)
            .store_slice(&mut lengths[at..][..LANES]);
    }
}

/// Rotates a single bit to the left.
#[inline(always)]
fn next_in_ring<S: Simd>(bit: u8x32<S>) -> u8x32<S> {
    (bit + bit).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chunk::{FORM_FREE, FORM_MALLOC, HAS_STEP};
    use crate::number;
    use proptest::prelude::*;

    fn decoded_length(bytes: &[u8]) -> u8 {
        let mut at = 0;
        let mut next = || (number::take(bytes, &mut at).unwrap(), at as u8);
        let ((head, of_head), (_, size_end), (_, end)) = (next(), next(), next());
        match head & (HAS_STEP | 3) {
            FORM_FREE if of_head < 9 => of_head,
            FORM_MALLOC if of_head <= MAX_HEAD_BYTES && size_end - of_head <= MAX_SIZE_BYTES => end,
            _ => 0,
        }
    }

    /// The first byte of a number of any length.
    fn byte() -> impl Strategy<Value = u8> {
        (any::<u8>(), 0..8).prop_map(|(bits, shift)| bits << shift)
    }

    proptest! {
        #[test]
        fn each_length_is_that_of_the_numbers(bytes in prop::collection::vec(byte(), WINDOW_BYTES)) {
            let expected: Vec<_> = (0..SPAN).map(|at| decoded_length(&bytes[at..])).collect();
            for level in [Level::baseline(), Level::new()] {
                let (window, mut lengths) = (bytes.first_chunk().unwrap(), [0; SPAN]);
                dispatch!(level, simd => find_lengths(simd, window, &mut lengths));
                prop_assert_eq!(&lengths[..], &expected);
            }
        }
    }
}
