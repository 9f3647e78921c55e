//! The stack that the C library makes for a thread, and the thread's end.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// glibc keeps the values of these keys in the thread itself. A higher one would make it allocate.
const KEYS_IN_THREAD: u32 = 32;
const NO_KEY: u32 = u32::MAX;

unsafe extern "C" {
    fn pthread_attr_getdetachstate(attributes: *const libc::pthread_attr_t, state: *mut i32)
    -> i32;
}

#[derive(Clone, Copy)]
pub struct OwnedStack {
    pub bytes: usize,
    pub is_joinable: bool,
}

impl OwnedStack {
    /// `None` if the program supplies the stack.
    ///
    /// # Safety
    /// `attributes` must be null, or what the program passes to `pthread_create`.
    pub unsafe fn of(attributes: *const libc::pthread_attr_t) -> Option<Self> {
        let mut defaults = MaybeUninit::uninit();
        let (mut start, mut bytes, mut state) = (std::ptr::null_mut(), 0, 0);
        // SAFETY: the caller's promise; these only read the attributes. Fresh ones own no memory.
        unsafe {
            libc::pthread_attr_init(defaults.as_mut_ptr());
            let attributes = if attributes.is_null() { defaults.as_ptr() } else { attributes };
            libc::pthread_attr_getstack(attributes, &mut start, &mut bytes);
            // glibc keeps the stack's end, which is null unless the program has supplied one.
            ((start as usize).wrapping_add(bytes) == 0).then_some(())?;
            libc::pthread_attr_getstacksize(attributes, &mut bytes);
            pthread_attr_getdetachstate(attributes, &mut state);
        }
        Some(Self { bytes, is_joinable: state == libc::PTHREAD_CREATE_JOINABLE })
    }
}

/// Has this thread call `on_end` as it ends, and tells whether it will. All must pass one function.
pub fn call_at_end(on_end: extern "C" fn(*mut c_void)) -> bool {
    static KEY: AtomicU32 = AtomicU32::new(NO_KEY);
    let mut key = KEY.load(Acquire);
    // SAFETY: a key of our own, whose value is only there to not be null.
    unsafe {
        if key == NO_KEY
            && libc::pthread_key_create(&mut key, Some(on_end)) == 0
            && let Err(first) = KEY.compare_exchange(NO_KEY, key, AcqRel, Acquire)
        {
            libc::pthread_key_delete(std::mem::replace(&mut key, first));
        }
        key < KEYS_IN_THREAD && libc::pthread_setspecific(key, std::ptr::dangling()) == 0
    }
}
