//! The moment at which PyTorch's out-of-memory error reaches Python.

use super::{framework_hooks, is_defined};
use crate::holders;
use crate::hooks::routes::Routes;
use crate::raw::call::Call;
use crate::raw::cpython::Gil;
use crate::recorder::Recorder;

/// The bindings ask this as they turn a C++ exception into Python's. By then the allocator's lock is
/// free and the GIL is held again, and no Python frame has unwound.
pub(super) static HOOKS: &[&Routes] = framework_hooks! { before
    "_ZN5torch27get_cpp_stacktraces_enabledEv" => translate_error,
};

/// For when PyTorch has been loaded into Python.
pub(super) fn start(recorder: &Recorder) {
    holders::start(recorder);
    if !HOOKS.iter().all(is_defined) {
        recorder.notice(
            "this release of PyTorch does not let memhook take a census at an out-of-memory error"
                .into(),
        );
    }
}

fn translate_error(_: Call) {
    // SAFETY: with the GIL, its callers are about to make a Python exception.
    if let Some(gil) = unsafe { Gil::if_held() } {
        holders::before_exception(&gil);
    }
}
