//! A damaged log gives a warning, a refusal or the same numbers: never others, and never a panic.

mod common;
#[path = "common/forged.rs"]
mod forged;

use forged::with_chunk;
use memhook_format::chunk::MAX_CHUNK_BYTES;
use memhook_format::frame::FrameKind;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Real recordings, with frames and a journal.
fn golden_logs() -> Vec<Vec<u8>> {
    let folders = ["threads", "killed", "cuda"]
        .map(|name| format!("{}/../tests/golden/v1/{name}", env!("CARGO_MANIFEST_DIR")));
    let first_log =
        |folder: &String| memhook_reader::testing::log_files(folder.as_ref()).unwrap().remove(0);
    folders.iter().map(|folder| std::fs::read(first_log(folder)).unwrap()).collect()
}

/// Each of the first bytes, which hold the headers, and then a spread.
fn positions(length: usize) -> impl Iterator<Item = usize> {
    (0..1024).chain(4096..4224).chain((1024..length).step_by(length / 600 + 1))
}

fn assert_no_silent_change(damage: impl Fn(&[u8], usize) -> Vec<u8>) {
    for log in golden_logs() {
        let intact = common::read(&[&log]).unwrap();
        assert!(!intact.has_warning);
        let mut warned_count = 0;
        for position in positions(log.len()) {
            if let Some(reading) = common::read(&[&damage(&log, position)]) {
                assert!(
                    reading.has_warning || reading.figures() == intact.figures(),
                    "at byte {position}"
                );
                warned_count += usize::from(reading.has_warning);
            }
        }
        assert!(warned_count > 0);
    }
}

#[test]
fn a_cut_is_noticed() {
    assert_no_silent_change(|log, position| log[..position].to_vec());
}

#[test]
fn a_flipped_bit_is_noticed_or_harmless() {
    assert_no_silent_change(|log, position| {
        let mut flipped = log.to_vec();
        flipped[position] ^= 1 << (position % 7);
        flipped
    });
}

#[test]
fn a_chunk_that_inflates_beyond_the_limit_is_not_read() {
    let bomb = zstd::bulk::compress(&vec![1; 64 * MAX_CHUNK_BYTES], 1).unwrap();
    assert!(common::read(&[&with_chunk(FrameKind::ZstdChunk, &bomb)]).unwrap().has_warning);
}

/// Well-formed records of any kind, with fields that make no sense.
fn senseless_chunk() -> impl Strategy<Value = Vec<u8>> {
    let number = prop_oneof![12 => 0..4u64, 2 => 0..10u64, 1 => (0..64u32).prop_map(|shift| u64::MAX >> shift)];
    vec((1..40u64, vec(number, 6)), 1..60).prop_map(|records| {
        let numbers = records
            .into_iter()
            .flat_map(|(kind, fields)| [kind << 3 | 3, 6].into_iter().chain(fields));
        numbers.flat_map(|number| [0].into_iter().chain(number.to_le_bytes())).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 4000, ..Default::default()
    })]

    #[test]
    fn senseless_records_keep_the_books_consistent(chunk in senseless_chunk()) {
        for [peak, end, .., held_at_peak] in common::read(&[&with_chunk(FrameKind::PlainChunk, &chunk)]).unwrap().figures().into_values() {
            prop_assert!(end <= peak && held_at_peak == peak);
        }
    }
}
