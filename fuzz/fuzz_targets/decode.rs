//! The log decoder. Each input is tried as a file, and as a chunk or a note inside a valid one,
//! since the fuzzer would never get past the checksums.
#![no_main]

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../engine/tests/common/mod.rs"]
mod common;
#[path = "../../engine/tests/common/forged.rs"]
mod forged;

use forged::with_chunk;
use memhook_format::frame::FrameKind;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let kind = if bytes.starts_with(b"{\"") { FrameKind::Note } else { FrameKind::PlainChunk };
    for log in [bytes, &with_chunk(kind, bytes)] {
        if let Some(reading) = common::read(&[log]) {
            reading.assert_consistent();
        }
    }
});
