//! The log folder.

use crate::raw::{Errno, clock, file};
use memhook_format::settings;
use std::ffi::CString;

pub fn absolute(path: &[u8]) -> Vec<u8> {
    match file::working_folder() {
        Some(working) if !path.starts_with(b"/") => [&working, &b"/"[..], path].concat(),
        _ => path.to_vec(),
    }
}

/// Claims a folder that no other run has. If that fails, so will the log, which says why.
pub fn new_default_folder(program: &[u8]) -> Vec<u8> {
    let mut candidates = settings::run_folders(clock::unix_ns() / 1_000_000_000, program)
        .map(|folder| absolute(folder.as_bytes()))
        .peekable();
    let first = candidates.peek().cloned().unwrap_or_default();
    candidates.find(|folder| make_folders(folder) != Err(Errno(libc::EEXIST))).unwrap_or(first)
}

/// Makes a folder and its missing parents.
pub fn make_folders(path: &[u8]) -> Result<(), Errno> {
    let make = |path: &[u8]| file::make_folder(&CString::new(path).unwrap_or_default());
    if let result @ (Ok(()) | Err(Errno(libc::EEXIST))) = make(path) {
        return result;
    }
    for end in (1..path.len()).filter(|&end| path[end] == b'/') {
        match make(&path[..end]) {
            Ok(()) | Err(Errno(libc::EEXIST)) => {}
            refusal => return refusal,
        }
    }
    make(path)
}
