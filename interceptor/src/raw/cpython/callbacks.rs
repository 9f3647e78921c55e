//! Has the interpreter call us at moments when it holds the GIL and all objects are whole.

use super::Gil;
use crate::raw::call::invoke;
use crate::raw::elf::Module;
use std::ffi::c_char;

const TAKES_NO_ARGUMENTS: usize = 4;

/// Of the C API. Only a census needs these.
pub(super) struct CensusFunctions {
    pub main_interpreter: usize,
    pub this_interpreter: usize,
    pub first_thread: usize,
    pub next_thread: usize,
    add_pending_call: usize,
    new_function: usize,
    call: usize,
    retain: usize,
}

impl CensusFunctions {
    pub fn of(module: &Module) -> Option<Self> {
        Some(Self {
            main_interpreter: module.symbol(c"PyInterpreterState_Main")?,
            this_interpreter: module.symbol(c"PyInterpreterState_Get")?,
            first_thread: module.symbol(c"PyInterpreterState_ThreadHead")?,
            next_thread: module.symbol(c"PyThreadState_Next")?,
            add_pending_call: module.symbol(c"Py_AddPendingCall")?,
            new_function: module.symbol(c"PyCMethod_New")?,
            call: module.symbol(c"PyObject_CallFunctionObjArgs")?,
            retain: module.symbol(c"Py_IncRef")?,
        })
    }
}

pub trait Callback {
    fn run(gil: &Gil);
}

fn run<C: Callback>() {
    // SAFETY: the interpreter calls us where it could run any Python code.
    if let Some(gil) = unsafe { Gil::if_held() } {
        C::run(&gil);
    }
}

/// Has the main thread run `C` between two of its instructions. This never waits for the GIL.
pub fn call_soon<C: Callback>() -> Option<()> {
    extern "C" fn pending<C: Callback>(_: usize) -> i32 {
        run::<C>();
        0
    }
    let functions = super::current()?.census_functions.as_ref()?;
    (!super::is_finalizing()).then_some(())?;
    // SAFETY: any thread may call it, with or without the GIL.
    let status = unsafe { invoke(functions.add_pending_call, [pending::<C> as *const () as _, 0]) };
    (status as i32 == 0).then_some(())
}

/// `PyMethodDef`
#[repr(C)]
struct MethodDefinition {
    name: *const c_char,
    function: extern "C" fn(usize, usize) -> usize,
    flags: usize,
    documentation: usize,
}

impl Gil {
    pub fn is_imported(&self, module: &str) -> bool {
        self.modules().and_then(|modules| modules.item(module)).is_some()
    }

    /// Hands `C` to `atexit.register`, if the program has imported that. Nothing later would do: the
    /// C API's own exit functions run after the modules are gone.
    pub fn call_at_exit<C: Callback>(&self) -> Option<()> {
        /// Gives back its `self`, which is `None`.
        extern "C" fn handler<C: Callback>(none: usize, _: usize) -> usize {
            run::<C>();
            if let Some(functions) = super::current().and_then(|it| it.census_functions.as_ref()) {
                // SAFETY: a live object, under the GIL.
                unsafe { invoke(functions.retain, [none]) };
            }
            none
        }
        let functions = self.interpreter.census_functions.as_ref()?;
        let register = self.modules()?.item("atexit")?.existing_dict()?.item("register")?;
        register.is_a("builtin_function_or_method").then_some(())?;
        let definition = Box::into_raw(Box::new(MethodDefinition {
            name: c"memhook_census".as_ptr(),
            function: handler::<C>,
            flags: TAKES_NO_ARGUMENTS,
            documentation: 0,
        }));
        // SAFETY: the definition is never freed. We own both results, and any error is our own.
        let result = self.without_collection(|| unsafe {
            let none = self.functions.none;
            let function = invoke(functions.new_function, [definition as usize, none, 0, 0]);
            let result = match function {
                0 => 0,
                _ => invoke(functions.call, [register.address, function, 0]),
            };
            if result == 0 {
                invoke(self.functions.clear_error, []);
            }
            invoke(self.functions.release, [function]);
            invoke(self.functions.release, [result]);
            result
        });
        (result != 0).then_some(())
    }
}
