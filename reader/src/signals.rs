//! Takes signals one by one, for the commands that must clean up or pass them on. rustix leaves signal
//! masks to the C library.

use rustix::process::{Pid, Signal, kill_process};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

pub fn send(pid: u32, signal: i32) {
    if let Some((pid, signal)) = Pid::from_raw(pid as i32).zip(Signal::from_named_raw(signal)) {
        _ = kill_process(pid, signal);
    }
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
