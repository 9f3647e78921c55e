//! Tells `memhook fit` what its answer rests on: one line of JSON for each fact, in `SIMGPU_NOTES`.

use crate::machine::{self, MAX_DEVICES};
use serde_json::json;
use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The program called a function that is not simulated.
pub fn missing(symbol: &str) {
    trace("unsupported", symbol);
    write_once("missing", symbol);
}

/// A library took, or asked for, an amount of memory that only the real one knows.
pub fn assumed(library: &str) {
    write_once("assumed", library);
}

/// A library that could not have its workspace went on without.
pub fn went_without_workspace(library: &str) {
    write_once("no_workspace", library);
}

/// The program copied to the host what a kernel may have been meant to compute.
pub fn read_back() {
    write_once("read_back", "");
}

pub fn no_room_for_context() {
    write_once("no_room_for_context", "");
}

/// The least that has been free on a device, as far as this process has seen.
pub fn free(index: usize, bytes: usize) {
    static LEAST_BYTES: [AtomicUsize; MAX_DEVICES] = [const { AtomicUsize::new(usize::MAX) }; _];
    if bytes < LEAST_BYTES[index].fetch_min(bytes, Relaxed) {
        write("free", &machine::uuid_text(index), bytes);
    }
}

pub fn not_run(reason: &str) {
    write_once("not_run", reason);
}

pub fn trace(event: &str, name: &str) {
    if machine::is_on("SIMGPU_TRACE") {
        eprintln!("simgpu: {event} {name}");
    }
}

fn write_once(kind: &'static str, name: &str) {
    static WRITTEN: Mutex<BTreeSet<(&str, String)>> = Mutex::new(BTreeSet::new());
    if WRITTEN.lock().is_ok_and(|mut written| written.insert((kind, name.into()))) {
        write(kind, name, 0);
    }
}

fn write(kind: &str, name: &str, number: usize) {
    if let Some(path) = machine::setting("SIMGPU_NOTES") {
        let note = json!({"pid": std::process::id(), "kind": kind, "name": name, "number": number});
        let line = format!("{note}\n");
        let file = std::fs::File::options().append(true).create(true).open(&path);
        if let Err(error) = file.and_then(|mut file| file.write_all(line.as_bytes())) {
            eprintln!("simgpu: cannot write to {}: {error}", path.display());
        }
    }
}
