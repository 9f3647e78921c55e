//! The two locks in a bounded run's folder. One admits a single follower at a time. The other is shared
//! by readers, and the follower takes it alone while it makes holes.

use memhook_common::files;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

const OF_KEEPER: &str = ".follower.lock";
const OF_READERS: &str = ".readers.lock";

pub struct ReadersLock(#[expect(dead_code, reason = "it is held until it is closed")] File);

impl ReadersLock {
    /// `None` in a folder that was never bounded.
    pub fn take(folder: &Path) -> Option<Self> {
        let file = File::open(folder.join(OF_READERS)).ok()?;
        file.lock_shared().ok().map(|()| Self(file))
    }
}

pub fn has_keeper(folder: &Path) -> bool {
    let is_held = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    File::open(folder.join(OF_KEEPER)).is_ok_and(is_held)
}

pub struct KeeperLocks {
    own: File,
    readers: File,
}

impl KeeperLocks {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let open = |name| File::options().create(true).append(true).open(folder.join(name));
        Ok(Self { readers: open(OF_READERS)?, own: open(OF_KEEPER)? })
    }

    /// False while another follower has the folder.
    pub fn take_over(&self) -> io::Result<bool> {
        files::try_lock(&self.own)
    }

    /// `None` while the folder is being read.
    pub fn without_readers<T>(&self, work: impl FnOnce() -> T) -> io::Result<Option<T>> {
        let result = files::try_lock(&self.readers)?.then(work);
        self.readers.unlock().map(|()| result)
    }
}
