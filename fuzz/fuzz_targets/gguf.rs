//! `memhook model` on a GGUF file: the header's reader, and all that is worked out from it.
#![no_main]

use memhook_reader as _;

// SAFETY: reader/src/commands/model.rs defines it, with this signature.
unsafe extern "Rust" {
    safe fn memhook_model_command(words: &[&str]) -> bool;
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::Builder::new().suffix(".gguf").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let path = file.path().to_str().unwrap();
    if memhook_model_command(&["model", path, "--fit=24GiB"]) {
        let largest = ["--context=1024g", "--batch=1024g", "--dtype=float64"];
        assert!(memhook_model_command(&[&["model", path, "--json"][..], &largest].concat()));
    }
});
