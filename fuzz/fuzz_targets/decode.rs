//! `cargo +nightly fuzz run decode`. Each input is tried as a file, and as a chunk inside a valid one,
//! since the fuzzer would never get past the checksums.
#![no_main]

#[path = "../../reader/tests/common/mod.rs"]
mod common;
#[path = "../../reader/tests/common/forged.rs"]
mod forged;

use memhook_format::frame::FrameKind;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for log in [bytes, &forged::with_chunk(FrameKind::PlainChunk, bytes)] {
        let Some(reading) = common::read(&[log]) else { continue };
        for [peak, end, .., held_at_peak] in reading.figures().into_values() {
            assert!(end <= peak && held_at_peak == peak, "warned: {}", reading.has_warning);
        }
    }
});
