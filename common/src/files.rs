//! Locks, mappings and safe replacement of files.

use rustix::fs::{FallocateFlags, FlockOperation, fallocate, flock};
use rustix::io::Errno;
use std::fs::File;
use std::time::Duration;

pub use memmap2::Mmap;

/// Whether a recorder still has the file open or mapped. Other readers do not count.
pub fn is_being_written(file: &File) -> bool {
    // A recorder takes its lock before its first write, and must not find ours in the way.
    if file.metadata().is_ok_and(|file| file.len() == 0) {
        return false;
    }
    // Another reader holds the lock for an instant, and a recorder for good.
    (0..3).all(|attempt| {
        std::thread::sleep(Duration::from_micros(attempt * 200));
        let is_held = flock(file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::AGAIN);
        _ = flock(file, FlockOperation::NonBlockingUnlock);
        is_held
    })
}

/// Waits for its turn. Where the file system has no locks, it goes on without one.
pub fn lock_until_closed(file: &File) {
    _ = flock(file, FlockOperation::LockExclusive);
}

/// False if another has the lock.
pub fn try_lock(file: &File) -> std::io::Result<bool> {
    match flock(file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::AGAIN) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

/// What its blocks take, which for a file with holes is less than its length.
pub fn disk_bytes(path: &std::path::Path) -> u64 {
    path.metadata().map_or(0, |about| std::os::unix::fs::MetadataExt::blocks(&about) * 512)
}

/// Frees the blocks of a part of a file, which then reads as zeros.
pub fn punch_hole(file: &File, range: std::ops::Range<u64>) -> std::io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fallocate(file, flags, range.start, range.end - range.start)?)
}

pub fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: binaries are replaced, not changed in place, and we only parse the bytes.
    unsafe { Mmap::map(file) }
}

/// Gives back the memory that reading a mapped file has taken. It is read again when needed.
pub fn drop_pages(file: &Mmap) {
    // SAFETY: a read-only mapping of a file has no contents of its own to lose.
    _ = unsafe { file.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
}

/// Replaces a file only once `write` has filled its successor, which its owner alone can read.
/// A pipe or a device, such as /dev/stdout, gets a copy of that.
pub fn write_whole(
    path: &std::path::Path,
    write: impl FnOnce(&mut File) -> std::io::Result<()>,
) -> std::io::Result<()> {
    use std::io::Seek;
    if path.symlink_metadata().is_ok_and(|about| !about.is_file()) {
        let mut draft = tempfile::tempfile()?;
        write(&mut draft)?;
        draft.rewind()?;
        return std::io::copy(&mut draft, &mut File::create(path)?).map(drop);
    }
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    // The library's own errors name the draft, which would only confuse.
    let mut draft = tempfile::NamedTempFile::new_in(folder).map_err(|error| error.kind())?;
    write(draft.as_file_mut())?;
    draft.persist(path).map(drop).map_err(|error| error.error)
}

/// False on a file system that is mounted `noexec`.
pub fn can_run_code_from(path: &std::path::Path) -> bool {
    // SAFETY: the mapping is dropped unread.
    File::open(path)
        .is_ok_and(|file| unsafe { memmap2::MmapOptions::new().map_exec(&file) }.is_ok())
}
