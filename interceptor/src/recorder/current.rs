//! Finds this process's recorder, and starts a new one after a fork.
//!
//! The pointer lies in a page that the kernel wipes in a child, which also catches a raw `clone`.
//! Where it cannot, each event compares the process id instead.

use super::Recorder;
use crate::config;
use crate::raw::memory::{self, Mapping};
use crate::raw::private_stack::PrivateStack;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

static NO_PAGE: AtomicPtr<Recorder> = AtomicPtr::new(null_mut());
static WIPED_ON_FORK: AtomicPtr<AtomicPtr<Recorder>> =
    AtomicPtr::new((&raw const NO_PAGE).cast_mut());
/// The latest recorder of this process or of one that it was forked from.
static LATEST: AtomicPtr<Recorder> = AtomicPtr::new(null_mut());
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

fn follow(pointer: &AtomicPtr<Recorder>) -> Option<&'static Recorder> {
    // SAFETY: these pointers are null or lead to a recorder that is never freed.
    unsafe { pointer.load(Acquire).as_ref() }
}

#[inline(always)]
fn wiped_on_fork() -> &'static AtomicPtr<Recorder> {
    // SAFETY: `NO_PAGE`, or a page that is never unmapped.
    unsafe { &*WIPED_ON_FORK.load(Acquire) }
}

/// The recorder, if that takes no work to tell.
#[inline(always)]
pub fn peek() -> Option<&'static Recorder> {
    follow(wiped_on_fork())
}

pub fn get() -> Option<&'static Recorder> {
    peek().or_else(|| {
        if HAS_FAILED.load(Relaxed) {
            return None;
        }
        let has_page = !std::ptr::eq(wiped_on_fork(), &NO_PAGE);
        match follow(&LATEST) {
            Some(latest) if has_page && !is_inherited(latest) => Some(latest),
            // A vfork child has another pid, but unlike a forked one it has all our mappings.
            Some(latest)
                if !has_page && (latest.is_this_process() || latest.log.is_mapped_here()) =>
            {
                Some(latest)
            }
            parent => start(parent),
        }
    })
}

/// The pid alone cannot tell: in a new pid namespace a child may have its parent's.
fn is_inherited(recorder: &Recorder) -> bool {
    !recorder.is_this_process() || !recorder.log.is_mapped_here()
}

/// Opens a forked child's log at once, before the child can drop privileges or enter a sandbox.
pub fn restart_in_child() {
    if let Some(parent) = follow(&LATEST).filter(|latest| is_inherited(latest)) {
        // Emulators accept the request to wipe the page, and then ignore it.
        wiped_on_fork().store(null_mut(), Release);
        super::lane_pool::defuse_inherited_lanes();
        start(Some(parent));
    }
}

#[cold]
fn start(parent: Option<&'static Recorder>) -> Option<&'static Recorder> {
    let started = config::get().and_then(|config| {
        let start = || {
            let started = Recorder::start(config, parent).map(Box::new);
            let is_news = match parent {
                Some(parent) => parent.log.leave_to_parent(started.is_ok()),
                None => !config.was_warned,
            };
            match started {
                Ok(recorder) => return publish(recorder, parent),
                Err(message) if is_news => config.stderr.say(&message),
                Err(_) => {}
            }
            None
        };
        PrivateStack::run_once(start).ok()?
    });
    HAS_FAILED.store(started.is_none(), Relaxed);
    started
}

/// Threads that start at once each open a log, so that none waits. All but one then remove theirs.
fn publish(recorder: Box<Recorder>, parent: Option<&Recorder>) -> Option<&'static Recorder> {
    let recorder: &Recorder = Box::leak(recorder);
    let pointer = std::ptr::from_ref(recorder).cast_mut();
    let expected = parent.map_or(null_mut(), |parent| std::ptr::from_ref(parent).cast_mut());
    if LATEST.compare_exchange(expected, pointer, AcqRel, Acquire).is_err() {
        recorder.log.discard();
        return follow(&LATEST);
    }
    if parent.is_none()
        && let Ok(page) = Mapping::anonymous(memory::page_bytes())
        && page.wipe_on_fork().is_ok()
    {
        WIPED_ON_FORK.store(page.range().start as *mut _, Release);
    }
    if !std::ptr::eq(wiped_on_fork(), &NO_PAGE) {
        wiped_on_fork().store(pointer, Release);
    }
    Some(recorder)
}
