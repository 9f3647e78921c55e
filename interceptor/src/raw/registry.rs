//! A list that any thread may add to or walk, without a lock. Entries live for ever.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

struct Node<T> {
    value: T,
    next: *const Node<T>,
}

pub struct Registry<T: Sync> {
    newest: AtomicPtr<Node<T>>,
}

impl<T: Sync + 'static> Registry<T> {
    pub const fn new() -> Self {
        Self { newest: AtomicPtr::new(std::ptr::null_mut()) }
    }

    pub fn add(&self, value: T) -> &'static T {
        let node = Box::into_raw(Box::new(Node { value, next: std::ptr::null() }));
        // SAFETY: the node is ours alone until the update succeeds, and is never freed.
        unsafe {
            _ = self.newest.fetch_update(Release, Relaxed, |newest| {
                (*node).next = newest;
                Some(node)
            });
            &(*node).value
        }
    }

    /// Newest first.
    pub fn iter(&self) -> impl Iterator<Item = &'static T> + Clone + use<T> {
        // SAFETY: published nodes never change and are never freed.
        let node = |pointer: *const Node<T>| unsafe { pointer.as_ref() };
        std::iter::successors(node(self.newest.load(Acquire)), move |newer| node(newer.next))
            .map(|node| &node.value)
    }
}
