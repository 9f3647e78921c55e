//! Proof that this thread holds the GIL, and what that guards. We never take the GIL ourselves.

use super::objects::Object;
use super::{Interpreter, layout};
use crate::raw::call::invoke;
use crate::raw::elf::Module;
use crate::raw::memory::read;
use crate::raw::running;
use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;

/// Of the C API. None of them runs Python code while the collector is off.
pub(super) struct Functions {
    pub next_in_dict: usize,
    pub dict_slot: usize,
    running_thread_state: usize,
    modules: usize,
    new_weak_reference: usize,
    pub release: usize,
    pub clear_error: usize,
    pub none: usize,
    /// To turn it off and on, from 3.10.
    collector: Option<(usize, usize)>,
}

impl Functions {
    pub fn of(module: &Module) -> Option<Self> {
        Some(Self {
            next_in_dict: module.symbol(c"PyDict_Next")?,
            dict_slot: module.symbol(c"_PyObject_GetDictPtr")?,
            running_thread_state: module
                .symbol(c"PyThreadState_GetUnchecked")
                .or(module.symbol(c"_PyThreadState_UncheckedGet"))?,
            modules: module.symbol(c"PyImport_GetModuleDict")?,
            new_weak_reference: module.symbol(c"PyWeakref_NewRef")?,
            release: module.symbol(c"Py_DecRef")?,
            clear_error: module.symbol(c"PyErr_Clear")?,
            // A program that names it has its own copy, and the library uses that one.
            none: (running::program().and_then(|program| program.symbol(c"_Py_NoneStruct")))
                .or(module.symbol(c"_Py_NoneStruct"))?,
            collector: module.symbol(c"PyGC_Disable").zip(module.symbol(c"PyGC_Enable")),
        })
    }
}

/// While this lives no Python code runs, so no object changes or goes.
pub struct Gil {
    pub(super) interpreter: &'static Interpreter,
    pub(super) functions: &'static Functions,
    on_this_thread: PhantomData<*const u8>,
}

impl Gil {
    /// # Safety
    /// The caller must be a hook on a function that may itself use Python objects, unlike malloc,
    /// and must drop the result before it calls the real one.
    #[inline(always)]
    pub unsafe fn if_held() -> Option<Self> {
        let interpreter = super::current()?;
        let functions = interpreter.object_functions.as_ref()?;
        // SAFETY: these may be called at any time.
        let is_held = unsafe {
            let state = invoke(functions.running_thread_state, []);
            state != 0
                && state == invoke(interpreter.this_thread_state, [])
                && invoke(interpreter.is_finalizing, []) as i32 == 0
        };
        is_held.then_some(Self { interpreter, functions, on_this_thread: PhantomData })
    }

    /// For a call that may make an object. A collection would run the program's finalizers.
    pub(super) fn without_collection(&self, call: impl FnOnce() -> usize) -> usize {
        // SAFETY: they only set a flag, which the GIL guards.
        unsafe {
            let was_on = self.functions.collector.filter(|&(off, _)| invoke(off, []) as i32 != 0);
            let result = call();
            was_on.inspect(|&(_, on)| _ = invoke(on, []));
            result
        }
    }

    /// `sys.modules`
    pub fn modules(&self) -> Option<Object<'_>> {
        // SAFETY: the interpreter, which is not finalizing, owns it.
        unsafe { Object::at(self, invoke(self.functions.modules, [])) }
    }
}

/// It leaves the object's life as it was. Without `release` its few bytes stay.
pub struct WeakReference(usize);

impl WeakReference {
    /// In Python 3.9 this may collect garbage, so only objects that a frame owns may be in use.
    pub fn to(object: Object) -> Option<Self> {
        let (gil, functions) = (object.gil, object.gil.functions);
        // SAFETY: a live object, under the GIL. The error is our own.
        unsafe {
            match gil
                .without_collection(|| invoke(functions.new_weak_reference, [object.address, 0]))
            {
                0 => Some(invoke(functions.clear_error, [])).and(None),
                reference => Some(Self(reference)),
            }
        }
    }

    pub fn get<'g>(&self, gil: &'g Gil) -> Option<Object<'g>> {
        // SAFETY: we own a reference to it.
        unsafe { Object::at(gil, self.0)?.referent() }
    }

    pub fn release(self, gil: &Gil) {
        // SAFETY: we own this reference, and a weak one with no callback holds nothing else.
        unsafe { invoke(gil.functions.release, [self.0]) };
    }
}

impl Object<'_> {
    /// # Safety
    /// It must be a weak reference.
    pub(super) unsafe fn referent(self) -> Option<Self> {
        // SAFETY: the field holds `None` or the object, which has no references while it is dying.
        unsafe {
            let object = Object::at(self.gil, read(self.address + layout::REFERENT))?;
            let is_dead =
                read::<u32>(object.address) == 0 || object.address == self.gil.functions.none;
            (!is_dead).then_some(object)
        }
    }
}

/// A value that the GIL guards.
pub struct GilCell<T> {
    is_busy: Cell<bool>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: only the holder of the GIL touches the cells.
unsafe impl<T: Send> Sync for GilCell<T> {}

impl<T: Default> GilCell<T> {
    pub const fn new() -> Self {
        Self { is_busy: Cell::new(false), value: UnsafeCell::new(None) }
    }

    /// `None` if it is in use already.
    #[inline(always)]
    pub fn with<R>(&self, _: &Gil, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        if self.is_busy.replace(true) {
            return None;
        }
        // SAFETY: the flag admits one user at a time.
        let result = work(unsafe { &mut *self.value.get() }.get_or_insert_default());
        self.is_busy.set(false);
        Some(result)
    }
}
