//! TensorFlow's `RunMetadata`. The seeds decide between the text format and the binary one.
#![no_main]

mod imported;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| imported::check(bytes));
