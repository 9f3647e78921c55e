//! Loads the package `SIMGPU_PYTHON` into the program's Python, if it has one. A variable of Python's
//! own would be lost to a script that sets `PYTHONPATH`, or runs `python -I`.

use std::ffi::{CStr, c_char, c_int, c_void};

const LOAD: &CStr = cr#"exec("""
import importlib.util, os, sys
if "memhook_fit" not in sys.modules:
    spec = importlib.util.spec_from_file_location("memhook_fit", os.environ["SIMGPU_PYTHON"])
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
""", {})"#;

type Pending = extern "C" fn(*mut c_void) -> c_int;

/// `F` must be the type that CPython's headers give the function.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: a C string, and the caller's promise.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

extern "C" fn load(_: *mut c_void) -> c_int {
    // SAFETY: its type. A pending call holds the interpreter's lock.
    let run = unsafe { function::<extern "C" fn(*const c_char) -> c_int>(c"PyRun_SimpleString") };
    run.inspect(|run| _ = run(LOAD.as_ptr()));
    0
}

/// The loader's lock is held now, so the interpreter is asked to do it at its next instruction.
pub fn load_package_soon() {
    // SAFETY: their types. Both may be called without the interpreter's lock.
    let (is_running, add) = unsafe {
        (
            function::<extern "C" fn() -> c_int>(c"Py_IsInitialized"),
            function::<extern "C" fn(Pending, usize) -> c_int>(c"Py_AddPendingCall"),
        )
    };
    if let Some((is_running, add)) = is_running.zip(add)
        && is_running() != 0
    {
        add(load, 0);
    }
}
