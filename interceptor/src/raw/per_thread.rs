//! Values that each belong to one thread, and pass to another once that thread has ended.
//!
//! A thread that needs a value while its own is in use, as in a signal handler, gets a further one.
//! Ended threads are found by asking the kernel, because threads still allocate after their last
//! destructor has run.

use super::registry::Registry;
use super::{process, thread};
use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence};

/// How many entries a new thread checks for an ended owner, among the newest and then in rotation.
const ENTRIES_TO_CHECK: usize = 16;
/// The owner of an entry that is never taken back.
const UNKNOWN_TID: u32 = 0;

struct Entry<T: 'static> {
    owner_tid: AtomicU32,
    is_busy: Cell<bool>,
    /// The owner's next entry.
    nested: Cell<Option<&'static Entry<T>>>,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread in `owner_tid` touches the cells, and it passes on by ending.
unsafe impl<T: Send> Sync for Entry<T> {}

pub struct Pool<T: Send + 'static> {
    pid: u32,
    entries: Registry<Entry<T>>,
    count: AtomicU32,
    rotation: AtomicU32,
}

/// The sole use of a value, until it is dropped. It cannot leave its thread.
pub struct Borrowed<T: 'static>(&'static Entry<T>, PhantomData<*mut T>);

impl<T: Send> Pool<T> {
    pub fn new() -> Self {
        let (count, rotation) = Default::default();
        Self { pid: process::pid(), entries: Registry::new(), count, rotation }
    }

    #[inline(always)]
    fn first_own(&'static self) -> Option<&'static Entry<T>> {
        let (pool, entry) = thread::state().pool_and_entry.get();
        // SAFETY: `claim` stored this pool's address with an entry of it. Neither is ever freed.
        (pool == std::ptr::from_ref(self) as usize).then(|| unsafe { &*(entry as *const Entry<T>) })
    }

    fn own(&'static self) -> impl Iterator<Item = &'static Entry<T>> {
        std::iter::successors(self.first_own(), |entry| entry.nested.get())
    }

    /// This thread's first value, unless it has none or is using it.
    #[inline(always)]
    pub fn borrow_first(&'static self) -> Option<Borrowed<T>> {
        self.first_own().filter(|entry| !entry.is_busy.get()).map(Borrowed::new)
    }

    /// Any of this thread's values that it is not using.
    pub fn borrow_idle(&'static self) -> Option<Borrowed<T>> {
        self.own().find(|entry| !entry.is_busy.get()).map(Borrowed::new)
    }

    /// How many values this thread is using.
    pub fn borrowed_count(&'static self) -> usize {
        self.own().filter(|entry| entry.is_busy.get()).count()
    }

    /// Gives this thread one more value: an ended thread's, or else a new one. Signals must be blocked.
    pub fn claim<E>(&'static self, make: impl FnOnce() -> Result<T, E>) -> Result<Borrowed<T>, E> {
        // A vfork child acts for a thread whose id it does not know.
        let tid = if self.pid == process::pid() { process::tid() } else { UNKNOWN_TID };
        let entry = match self.take_over_any(tid) {
            Some(entry) => entry,
            None => {
                let (value, owner_tid) = (UnsafeCell::new(make()?), AtomicU32::new(tid));
                self.count.fetch_add(1, Relaxed);
                let (is_busy, nested) = Default::default();
                self.entries.add(Entry { owner_tid, is_busy, nested, value })
            }
        };
        match self.own().last() {
            Some(outer) => outer.nested.set(Some(entry)),
            None => thread::state()
                .pool_and_entry
                .set((std::ptr::from_ref(self) as usize, std::ptr::from_ref(entry) as usize)),
        }
        Ok(Borrowed::new(entry))
    }

    fn take_over_any(&self, tid: u32) -> Option<&'static Entry<T>> {
        let skipped = self.rotation.fetch_add(ENTRIES_TO_CHECK as u32, Relaxed)
            % self.count.load(Relaxed).max(1);
        let newest = self.entries.iter().take(ENTRIES_TO_CHECK);
        let in_rotation =
            self.entries.iter().skip(ENTRIES_TO_CHECK.max(skipped as usize)).take(ENTRIES_TO_CHECK);
        newest.chain(in_rotation).find(|entry| tid != UNKNOWN_TID && self.take_over(entry, tid))
    }

    fn take_over(&self, entry: &Entry<T>, tid: u32) -> bool {
        let owner = entry.owner_tid.load(Relaxed);
        let is_taken = owner != UNKNOWN_TID
            && process::thread_has_ended(self.pid, owner)
            && entry.owner_tid.compare_exchange(owner, tid, Acquire, Relaxed).is_ok();
        if is_taken {
            entry.nested.set(None);
        }
        // A thread that was cancelled inside a hook may have left the value half changed.
        is_taken && !entry.is_busy.get()
    }
}

impl<T> Borrowed<T> {
    #[inline(always)]
    fn new(entry: &'static Entry<T>) -> Self {
        entry.is_busy.set(true);
        // A signal handler on this thread must see the flag before any change to the value.
        compiler_fence(SeqCst);
        Self(entry, PhantomData)
    }
}

impl<T> std::ops::Deref for Borrowed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the busy flag admits one `Borrowed` at a time.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> std::ops::DerefMut for Borrowed<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the busy flag admits one `Borrowed` at a time.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Borrowed<T> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.is_busy.set(false);
    }
}
