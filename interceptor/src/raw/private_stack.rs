//! A stack of our own, for work that the caller's stack may be too small for.

use super::memory::{self, Mapping};
use super::{Errno, arch, signals};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

const STACK_BYTES: usize = 128 << 10;

pub struct PrivateStack {
    mapping: Mapping,
    is_in_use: AtomicBool,
}

impl PrivateStack {
    pub fn new() -> Result<Self, Errno> {
        // No guard page: it would double our share of the process's limit on mappings.
        let mapping = Mapping::anonymous(STACK_BYTES.max(memory::page_bytes()))?;
        Ok(Self { mapping, is_in_use: AtomicBool::new(false) })
    }

    /// Runs `work` once on a stack made for it.
    pub fn run_once<T>(work: impl FnOnce() -> T) -> Result<T, Errno> {
        let stack = Self::new()?;
        let result = stack.run(work);
        stack.mapping.unmap();
        Ok(result)
    }

    /// Runs `work` here, with signals blocked: handlers, collectors and runtimes expect to find a
    /// thread on a stack that they know.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        extern "C" fn call(work: usize) {
            // SAFETY: `run` passes the address of this closure.
            unsafe { (*(work as *mut &mut dyn FnMut()))() }
        }
        if self.is_in_use.load(Acquire) {
            return work();
        }
        let _blocked = signals::Blocked::new();
        if self.is_in_use.swap(true, Acquire) {
            return work();
        }
        let (mut work, mut result) = (Some(work), None);
        let mut run: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
        // SAFETY: the stack is ours and unused, and ends on a page boundary.
        unsafe { arch::call_on_stack(&raw mut run as usize, call, self.mapping.range().end) };
        self.is_in_use.store(false, Release);
        result.expect("the closure ran")
    }
}
