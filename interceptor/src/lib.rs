//! `libmemhook.so`: hooks turn a program's calls into records, and the recorder writes them to a log.
//!
//! Dependencies run one way: `hooks` -> `roles`, `holders` -> `stacks` -> `recorder` -> `config` ->
//! `raw`. Nothing here may call the C library's allocator, take a lock that a hook can wait for, change
//! `errno` or panic.

#[forbid(unsafe_code)]
mod config;
#[forbid(unsafe_code)]
mod holders;
mod hooks;
mod raw;
#[forbid(unsafe_code)]
mod recorder;
#[forbid(unsafe_code)]
mod roles;
#[forbid(unsafe_code)]
mod stacks;
#[forbid(unsafe_code)]
mod stderr;

#[global_allocator]
static ALLOCATOR: raw::heap::PrivateHeap = raw::heap::PrivateHeap;

/// Hooks may fire long before this, and start the recorder themselves. This does what they cannot.
#[ctor::ctor(unsafe)]
fn start() {
    hooks::resolve();
    let Some(config) = config::get() else { return };
    hooks::withdraw_unused_hooks(config);
    let is_recording = recorder::current::get().is_some();
    config.export_to_children(is_recording);
    hooks::process::watch_forks();
}
