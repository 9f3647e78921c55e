//! The reader's unsafe code, apart from the libraries that `sampler` and `doctor` load.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

/// Ends with a clear message where Rust would abort. A log may hold more live blocks than fit.
pub struct ExitOnExhaustion;

fn or_exit(block: *mut u8) -> *mut u8 {
    const MESSAGE: &str = "memhook: out of memory: the log holds more than fits here; pick fewer processes with --pid or --rank\n";
    if block.is_null() {
        // SAFETY: writes a constant, and ends the process.
        unsafe {
            libc::write(2, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(2);
        }
    }
    block
}

// SAFETY: every method passes its caller's promises on to the system allocator.
unsafe impl GlobalAlloc for ExitOnExhaustion {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: see above.
        or_exit(unsafe { System.realloc(block, layout, bytes) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Whether a recorder still has the file open or mapped. Other readers do not count.
pub fn is_being_written(file: &File) -> bool {
    use std::os::fd::AsRawFd;
    // SAFETY: plain numbers.
    let lock = |how| unsafe { libc::flock(file.as_raw_fd(), how | libc::LOCK_NB) } == 0;
    // A recorder takes its lock before its first write, and must not find ours in the way.
    if file.metadata().is_ok_and(|file| file.len() == 0) {
        return false;
    }
    // Another reader holds the lock for an instant, and a recorder for good.
    (0..3).all(|attempt| {
        std::thread::sleep(Duration::from_micros(attempt * 200));
        let is_free = lock(libc::LOCK_EX);
        let is_held =
            !is_free && std::io::Error::last_os_error().kind() == std::io::ErrorKind::WouldBlock;
        lock(libc::LOCK_UN);
        is_held
    })
}

/// Waits for its turn. Where the file system has no locks, it goes on without one.
pub fn lock_until_closed(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: plain numbers.
    unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) };
}

pub fn map(file: &File) -> std::io::Result<memmap2::Mmap> {
    // SAFETY: binaries are replaced, not changed in place, and we only parse the bytes.
    unsafe { memmap2::Mmap::map(file) }
}

pub fn monotonic_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: fills in one timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub fn send_signal(pid: u32, signal: i32) {
    // SAFETY: plain numbers.
    unsafe { libc::kill(pid as i32, signal) };
}

/// Ends this process as that signal would, but leaves no core file beside the program's.
pub fn die_of(signal: i32) -> ! {
    // SAFETY: plain numbers and structures of ours.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set(&[signal]), std::ptr::null_mut());
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: zeros are an empty set.
    let mut set = unsafe { std::mem::zeroed() };
    // SAFETY: a valid set.
    signals.iter().for_each(|&signal| _ = unsafe { libc::sigaddset(&mut set, signal) });
    set
}

/// Signals that are blocked, to be taken one by one. Threads that start later inherit the block.
pub struct Signals {
    watched: libc::sigset_t,
    original_mask: libc::sigset_t,
    original_child_action: libc::sighandler_t,
}

pub struct Received {
    pub signal: i32,
    /// If not, a terminal sent it, to the whole foreground group.
    pub is_from_process: bool,
}

impl Signals {
    pub fn watch(signals: &[i32]) -> Self {
        let (watched, mut original_mask) = (signal_set(signals), signal_set(&[]));
        // SAFETY: valid sets. While SIGCHLD is ignored, a child's status would be lost.
        let original_child_action = unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &watched, &mut original_mask);
            libc::signal(libc::SIGCHLD, libc::SIG_DFL)
        };
        Self { watched, original_mask, original_child_action }
    }

    /// Makes `command` start with signals as we found them.
    pub fn restore_in(&self, command: &mut Command) {
        let (mask, child_action) = (self.original_mask, self.original_child_action);
        // SAFETY: both calls are allowed between fork and exec.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGCHLD, child_action);
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
                Ok(())
            });
        }
    }

    pub fn wait(&self, timeout: Duration) -> Option<Received> {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: a valid set and timeout; zeros are a valid siginfo.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let signal = libc::sigtimedwait(&self.watched, &mut info, &timeout);
            (signal > 0).then_some(Received { signal, is_from_process: info.si_code <= 0 })
        }
    }

    pub fn stop_watching(self) {
        // SAFETY: a valid set.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.original_mask, std::ptr::null_mut())
        };
    }
}

pub fn signal_name(signal: u8) -> String {
    const NAMES: [&str; 31] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
        "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
    ];
    match NAMES.get(usize::from(signal).wrapping_sub(1)) {
        Some(name) => format!("SIG{name}"),
        None => format!("signal {signal}"),
    }
}

pub fn worker_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(16)
}

/// Lets other programs go first, in this thread and those that it starts.
pub fn lower_priority() {
    // SAFETY: a plain number.
    unsafe { libc::nice(10) };
}

pub fn user_id() -> u32 {
    // SAFETY: cannot fail.
    unsafe { libc::getuid() }
}

pub fn group_id() -> u32 {
    // SAFETY: cannot fail.
    unsafe { libc::getgid() }
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: writes at most the length given, which leaves a final zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    memhook_format::text::from_bytes(name.split(|&byte| byte == 0).next().unwrap_or_default())
}

pub fn is_disk_nearly_full(folder: &std::path::Path) -> bool {
    use std::os::fd::AsRawFd;
    // SAFETY: fills in one statvfs, for which zeros are valid.
    let disk = File::open(folder).ok().and_then(|folder| unsafe {
        let mut disk: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(folder.as_raw_fd(), &mut disk) == 0).then_some(disk)
    });
    disk.is_some_and(|disk| {
        disk.f_bavail * disk.f_frsize
            < memhook_format::settings::disk_floor_bytes(disk.f_blocks * disk.f_frsize)
    })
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
