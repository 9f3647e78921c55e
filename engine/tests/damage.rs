//! A damaged log gives a warning, a refusal or the same numbers: never others, and never a panic.

mod common;
#[path = "common/forged.rs"]
mod forged;
#[path = "common/kinds.rs"]
mod kinds;

use forged::with_chunk;
use kinds::{Kind, NUMBERS_IN_RECORD, Owned};
use memhook_format::chunk::MAX_CHUNK_BYTES;
use memhook_format::frame::FrameKind;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::collections::BTreeSet;

/// Real recordings, with frames and a journal.
fn golden_logs() -> Vec<Vec<u8>> {
    let folders = ["threads", "killed", "cuda"]
        .map(|name| format!("{}/../tests/golden/v1/{name}", env!("CARGO_MANIFEST_DIR")));
    let first_log =
        |folder: &String| memhook_engine::run::log_files(folder.as_ref()).unwrap().remove(0);
    folders.iter().map(|folder| std::fs::read(first_log(folder)).unwrap()).collect()
}

/// Each of the first bytes, which hold the headers, and then a spread.
fn positions(length: usize) -> impl Iterator<Item = usize> {
    (0..1024).chain(4096..4224).chain((1024..length).step_by(length / 600 + 1))
}

/// Returns whether the reader warned.
fn assert_warns_or_agrees(damaged: &[u8], position: usize, intact: &common::Reading) -> bool {
    let Some(run) = common::open(&[damaged]) else { return false };
    let has_warning = common::warns(&run);
    if !has_warning {
        assert_eq!(common::replayed(&run).figures(), intact.figures(), "at byte {position}");
    } else if position.is_multiple_of(16) {
        // What is left must be safe for every kind of question.
        common::replayed(&run).assert_consistent();
    }
    has_warning
}

fn assert_no_silent_change(damage: impl Fn(&[u8], usize) -> Vec<u8> + Sync) {
    const THREAD_COUNT: usize = 3;
    for log in golden_logs() {
        let intact = common::read(&[&log]).unwrap();
        assert!(!intact.has_warning);
        let count_warnings = |first| {
            let share = positions(log.len()).skip(first).step_by(THREAD_COUNT);
            share.filter(|&at| assert_warns_or_agrees(&damage(&log, at), at, &intact)).count()
        };
        let warned_count: usize = std::thread::scope(|scope| {
            let start = |first| scope.spawn(move || count_warnings(first));
            let threads = Vec::from_iter((0..THREAD_COUNT).map(start));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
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

#[test]
fn every_kind_of_record_is_forged() {
    let table = include_str!("../../format/src/record.rs").split("\nrecords! {").nth(1).unwrap();
    let rows = table.lines().take_while(|line| *line != "}").map(str::split_whitespace);
    let listed: Vec<_> = rows
        .filter_map(|mut words| words.next()?.parse::<u64>().ok().and(words.next()))
        .map(String::from)
        .collect();
    let name = |kind: Kind| {
        let shown = format!("{:?}", kind.record(&[]).unwrap());
        shown.split(' ').next().unwrap().to_owned()
    };
    assert!(listed.len() > 40);
    assert_eq!(BTreeSet::from_iter(Kind::all().into_iter().map(name)), BTreeSet::from_iter(listed));
}

#[test]
fn forged_records_reach_the_accounts() {
    let reading = read_records(&[Owned::HeapAlloc { address: 8, bytes: 5, api: 0, stack: 0 }]);
    assert!(!reading.has_warning);
    assert_eq!(reading.figures()["cpu heap"][0], 5);
}

fn read_records(records: &[Owned]) -> common::Reading {
    common::read(&[&with_chunk(FrameKind::PlainChunk, &kinds::encoded(records))]).unwrap()
}

/// Well-formed records of any kind, with fields that make no sense.
fn senseless_records() -> impl Strategy<Value = Vec<Owned>> {
    let huge = (0..64u32).prop_map(|shift| u64::MAX >> shift);
    let number = prop_oneof![6 => Just(0), 8 => 0..4u64, 2 => 0..10u64, 1 => huge];
    let parts = (select(Kind::all()), vec(number, NUMBERS_IN_RECORD));
    vec(parts.prop_filter_map("no text", |(kind, fields)| kind.record(&fields)), 1..60)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 1000, ..Default::default()
    })]

    /// A replay stops at the first record that it refuses, so that one is taken out again: the
    /// later ones then meet all that the earlier ones have built up.
    #[test]
    fn senseless_records_keep_the_books_consistent(records in senseless_records()) {
        let mut accepted = Vec::new();
        for record in records {
            accepted.push(record);
            let reading = read_records(&accepted);
            reading.assert_consistent();
            if reading.has_warning {
                accepted.pop();
            }
        }
    }
}
