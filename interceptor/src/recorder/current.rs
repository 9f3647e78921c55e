//! Finds this process's recorder, and starts a new one after a fork.
//!
//! The pointer lies in a page that the kernel wipes in a child, which also catches a raw `clone`.
//! Where it cannot, `raw::fork` says when to compare the process id instead.

use super::Recorder;
use crate::config;
use crate::raw::private_stack::PrivateStack;
use crate::raw::static_ref::StaticRef;
use crate::raw::{file, fork};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static WIPED_ON_FORK: StaticRef<StaticRef<Recorder>> = StaticRef::none();
/// The latest recorder of this process or of one that it was forked from.
static LATEST: StaticRef<Recorder> = StaticRef::none();
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// The recorder, on the fast path. `None` if it has yet to start, or if this may be a forked child.
#[inline(always)]
pub fn peek() -> Option<&'static Recorder> {
    WIPED_ON_FORK.get()?.get()
}

/// The most recent recorder. This never starts one, so in a forked child it may be the parent's.
#[inline(always)]
pub fn latest() -> Option<&'static Recorder> {
    LATEST.get()
}

pub fn get() -> Option<&'static Recorder> {
    peek().or_else(|| {
        if HAS_FAILED.load(Relaxed) {
            return None;
        }
        let is_own = |latest: &&Recorder| match WIPED_ON_FORK.get() {
            Some(_) => !is_inherited(latest),
            // A vfork child has another pid, but unlike a forked one it has all our mappings.
            None => {
                fork::is_same_process(|| latest.is_this_process() || latest.log.is_mapped_here())
            }
        };
        let latest = LATEST.get();
        latest.filter(is_own).or_else(|| start(latest))
    })
}

/// The pid alone cannot tell: in a new pid namespace a child may have its parent's.
fn is_inherited(recorder: &Recorder) -> bool {
    !recorder.is_this_process() || !recorder.log.is_mapped_here()
}

/// Opens a forked child's log at once, before the child can drop privileges or enter a sandbox.
pub fn restart_in_child() {
    if let Some(parent) = LATEST.get().filter(|latest| is_inherited(latest)) {
        // Emulators accept the request to wipe the page, and then ignore it.
        WIPED_ON_FORK.get().inspect(|page| page.set(None));
        // A child that was forked inside a hook will return to it.
        if parent.lanes.borrowed_count() > 0 {
            parent.log.defuse_slots();
        }
        start(Some(parent));
    }
}

#[cold]
fn start(parent: Option<&'static Recorder>) -> Option<&'static Recorder> {
    if parent.is_some() {
        file::after_fork_in_child();
    }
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
fn publish(
    recorder: Box<Recorder>,
    parent: Option<&'static Recorder>,
) -> Option<&'static Recorder> {
    let recorder: &Recorder = Box::leak(recorder);
    if !LATEST.replace_if(parent, recorder) {
        recorder.log.discard();
        return LATEST.get();
    }
    if parent.is_none() {
        WIPED_ON_FORK.set(fork::wiped_in_children());
    }
    WIPED_ON_FORK.get().inspect(|page| page.set(Some(recorder)));
    Some(recorder)
}
