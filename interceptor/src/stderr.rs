//! The few lines that the library prints.

use crate::raw::file::{self, Fd, FileIdentity};
use crate::raw::{Errno, signals};
use memhook_format::text;

/// Standard error as it was at start-up. Programs close it and open their data in its place.
#[derive(Clone, Copy)]
pub struct Stderr(Option<FileIdentity>);

fn current_identity() -> Option<FileIdentity> {
    Some(Fd::STDERR.status().ok()?.identity)
}

impl Stderr {
    pub fn capture() -> Self {
        Self(current_identity())
    }

    pub fn say(self, message: &str) {
        let (_blocked, _held) = (signals::Blocked::new(), file::hold_numbers());
        if self.0.is_some() && self.0 == current_identity() {
            let line = format!("memhook: {}\n", text::printable(message));
            _ = Fd::STDERR.write(line.as_bytes()).map_err(signals::withdraw);
        }
    }
}

/// `strerror` may load translations, which allocates.
pub fn describe(error: Errno) -> String {
    match error.0 {
        libc::EMFILE | libc::ENFILE => "too many open files".into(),
        libc::ELOOP => "too many symbolic links".into(),
        code => std::io::Error::from_raw_os_error(code).kind().to_string(),
    }
}
