//! Prefix varints, of which every chunk is made.
//!
//! The first byte's trailing zeros count the bytes that follow, so that neither side loops:
//!
//! ```text
//! xxxxxxx1                      7 bits
//! xxxxxx10 xxxxxxxx             14 bits, and so on to 56
//! 00000000 + 8 bytes            64 bits
//! ```

pub const MAX_NUMBER_BYTES: usize = 9;

/// Writes `value` at `at` and returns the next position. May overwrite `MAX_NUMBER_BYTES`.
#[inline(always)]
pub fn put(buffer: &mut [u8], at: usize, value: u64) -> usize {
    let out = &mut buffer[at..at + MAX_NUMBER_BYTES];
    if value >> 56 != 0 {
        out[0] = 0;
        out[1..].copy_from_slice(&value.to_le_bytes());
        return at + MAX_NUMBER_BYTES;
    }
    // Divides by 7, exactly for values below 64.
    let extra_bytes = ((value | 1).ilog2() * 37) >> 8;
    out[..8].copy_from_slice(&((value << 1 | 1) << extra_bytes).to_le_bytes());
    at + 1 + extra_bytes as usize
}

/// Reads the number at `*at` and moves past it; `None` if the buffer ends inside it.
#[inline(always)]
pub fn take(buffer: &[u8], at: &mut usize) -> Option<u64> {
    let number;
    (number, *at) = match take_short(buffer, *at) {
        None => take_slowly(buffer, *at)?,
        Some(found) => found,
    };
    Some(number)
}

/// A number of up to 56 bits and where it ends, if the buffer has 8 bytes from `at`.
#[inline(always)]
pub fn take_short(buffer: &[u8], at: usize) -> Option<(u64, usize)> {
    const MASKS: [u64; 8] = [
        (1 << 7) - 1,
        (1 << 14) - 1,
        (1 << 21) - 1,
        (1 << 28) - 1,
        (1 << 35) - 1,
        (1 << 42) - 1,
        (1 << 49) - 1,
        (1 << 56) - 1,
    ];
    let word = u64::from_le_bytes(*buffer.get(at..)?.first_chunk()?);
    let extra_bytes = std::num::NonZero::new(word as u8)?.trailing_zeros() as usize;
    Some((word >> 1 >> extra_bytes & MASKS[extra_bytes], at + 1 + extra_bytes))
}

/// As `take_short`, for a number of any size, or one near the buffer's end.
#[cold]
fn take_slowly(buffer: &[u8], at: usize) -> Option<(u64, usize)> {
    let length = buffer.get(at)?.trailing_zeros() as usize + 1;
    let mut padded = [0; 16];
    padded[..length].copy_from_slice(buffer.get(at..at + length)?);
    Some(((u128::from_le_bytes(padded) >> length.min(8)) as u64, at + length))
}

/// Keeps small steps small, whichever their sign.
#[inline(always)]
pub fn zigzag(step: i64) -> u64 {
    (step << 1 ^ step >> 63) as u64
}

/// The step, in two's complement.
#[inline(always)]
pub fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}

/// A running checksum over numbers. A CRC over their bytes would cost more than encoding them.
#[derive(Clone, Copy)]
pub struct Checksum(pub u64);

impl Checksum {
    #[inline(always)]
    pub fn add(&mut self, number: u64) {
        self.0 = (self.0.rotate_left(29) ^ number).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }
}
