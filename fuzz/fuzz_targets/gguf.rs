//! `memhook model` on a GGUF file: the header's reader, and all that is worked out from it.
#![no_main]

fn succeeds(arguments: &[&str]) -> bool {
    let words = ["memhook", "model"].iter().chain(arguments).map(Into::into);
    memhook_reader::run_words(words, &mut std::io::sink()).is_ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::Builder::new().suffix(".gguf").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let path = file.path().to_str().unwrap();
    if succeeds(&[path, "--fit=24GiB"]) {
        let largest = ["--context=1024g", "--batch=1024g", "--dtype=float64"];
        assert!(succeeds(&[&[path, "--json"][..], &largest].concat()));
    }
});
