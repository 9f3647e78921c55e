//! The log's descriptor, which the program may close or reuse at any time.
//!
//! So it is checked before each use, and the program's calls that could replace it wait until that
//! use is over. Signals must be blocked throughout.

use crate::raw::file::{self, Fd, FileIdentity, HeldNumbers};
use crate::raw::{Errno, process};
use memhook_format::header::LossCause;
use std::ffi::CString;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// Higher numbers would make the kernel grow a table that each fork copies.
const HIGHEST_NUMBER: u64 = 1023;

pub struct Descriptor {
    number: AtomicI32,
    identity: FileIdentity,
    pub path: CString,
}

/// A descriptor that leads to the log for as long as this lives.
pub struct Checked {
    pub file: Fd,
    _held: HeldNumbers,
}

impl Descriptor {
    pub fn create(path: CString) -> Result<Self, Errno> {
        let _held = file::hold_numbers();
        let file = moved_high(file::open(&path, libc::O_RDWR | libc::O_CREAT | libc::O_EXCL)?);
        // Readers tell a running process from a killed one by this lock.
        file.lock_shared();
        Ok(Self { number: AtomicI32::new(file.0), identity: file.status()?.identity, path })
    }

    fn is_ours(&self, file: Fd) -> bool {
        file.status().is_ok_and(|status| status.identity == self.identity)
    }

    /// Where the descriptor was last seen.
    pub fn number(&self) -> i32 {
        self.number.load(Relaxed)
    }

    /// Opens the log again if the program has closed it.
    pub fn checked(&self) -> Result<Checked, LossCause> {
        let (_held, file) = (file::hold_numbers(), Fd(self.number()));
        let file = match file.status() {
            Ok(status) if status.identity != self.identity => self.reopen(file)?,
            Ok(status) if status.is_deleted => return Err(LossCause::Deleted),
            Ok(_) => file,
            Err(_) => self.reopen(file)?,
        };
        Ok(Checked { file, _held })
    }

    fn reopen(&self, lost: Fd) -> Result<Fd, LossCause> {
        let file = file::open(&self.path, libc::O_RDWR).map_err(|_| LossCause::Unreachable)?;
        if !self.is_ours(file) {
            file.close();
            return Err(LossCause::Deleted);
        }
        let file = moved_high(file);
        file.lock_shared();
        match self.number.compare_exchange(lost.0, file.0, Relaxed, Relaxed) {
            Err(winner) if winner != file.0 => {
                file.close();
                Ok(Fd(winner))
            }
            _ => Ok(file),
        }
    }

    /// The descriptor, if it is still open.
    pub fn if_open(&self) -> Option<Checked> {
        let (_held, file) = (file::hold_numbers(), Fd(self.number()));
        self.is_ours(file).then_some(Checked { file, _held })
    }
}

/// Programs count on getting the lowest free number.
fn moved_high(file: Fd) -> Fd {
    let highest = process::soft_limit(libc::RLIMIT_NOFILE).saturating_sub(1).min(HIGHEST_NUMBER);
    let floors = [highest, highest * 7 / 8, highest / 2, 3];
    let mut higher = floors.into_iter().filter(|&floor| floor > file.0 as u64);
    match higher.find_map(|floor| file.duplicate_from(floor).ok()) {
        Some(high) => {
            file.close();
            high
        }
        None => file,
    }
}
