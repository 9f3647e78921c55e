//! PyTorch memory snapshots: the pickle reader, and the allocator that follows their history.
#![no_main]

mod imported;

const PICKLE_SIGNATURE: &[u8] = b"\x80\x04";

// A pickle may state its protocol twice, so whole snapshots serve as seeds.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| imported::check(&[PICKLE_SIGNATURE, bytes].concat()));
