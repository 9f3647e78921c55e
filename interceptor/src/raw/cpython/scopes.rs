//! The variables of any frame: a thread's, a traceback's or a generator's. Other threads' frames
//! stand still while this one has the GIL.

use super::layout::{self, FrameKind};
use super::{Gil, Object};
use crate::raw::call::invoke;
use crate::raw::memory::{self, read};
use std::borrow::Cow;

/// The variables of one call.
#[derive(Clone, Copy)]
pub struct Scope<'g> {
    code: Object<'g>,
    frame: usize,
}

impl<'g> Scope<'g> {
    /// # Safety
    /// `frame` must be the memory of a frame, which may have been cleared.
    unsafe fn at(gil: &'g Gil, frame: usize) -> Option<Self> {
        let interpreter = gil.interpreter;
        (frame != 0).then_some(())?;
        // SAFETY: the caller's promise. The code is checked before it is trusted.
        unsafe {
            let code =
                read::<usize>(frame + interpreter.layout.frame_code) & !layout::REFERENCE_TAGS;
            let is_code = code != 0
                && memory::is_readable(code)
                && read::<u32>(code) != 0
                && read::<usize>(code + layout::TYPE) == interpreter.code_type;
            is_code.then_some(Self { code: Object { gil, address: code }, frame })
        }
    }

    /// Of a frame object, a generator or a coroutine.
    pub fn of(object: Object<'g>) -> Option<Self> {
        let embedded = object.gil.interpreter.layout.generator_frame;
        let is_generator =
            ["generator", "coroutine", "async_generator"].into_iter().any(|it| object.is_a(it));
        // SAFETY: the layouts of those types. Until 3.10 a generator refers to a frame object.
        unsafe {
            let frame = match embedded {
                None if object.is_a("frame") => object.address,
                Some(_) if object.is_a("frame") => read(object.address + layout::FRAME_OF_OBJECT),
                Some(offset) if is_generator => object.address + offset,
                _ => return None,
            };
            Self::at(object.gil, frame)
        }
    }

    pub fn function_name(self) -> Cow<'g, [u8]> {
        // SAFETY: code owns its name.
        let name = unsafe { self.code.field(self.code.gil.interpreter.layout.code_name) };
        name.and_then(Object::text).unwrap_or_default()
    }

    /// Each variable's name and the `id` of its value or its cell, which may be stale.
    pub fn variables(self) -> impl Iterator<Item = (Object<'g>, usize)> {
        let first = self.frame + self.code.gil.interpreter.layout.frame_locals;
        // SAFETY: a frame has a slot for each of its code's variables.
        let slot = move |index: usize| unsafe { read::<usize>(first + 8 * index) };
        let names = variable_names(self.code).enumerate();
        names.map(move |(index, name)| (name, slot(index) & !layout::REFERENCE_TAGS))
    }
}

/// In the order of a frame's slots, where those of the closure come last.
fn variable_names(code: Object<'_>) -> impl Iterator<Item = Object<'_>> {
    let offsets = match code.gil.interpreter.layout.frames {
        FrameKind::Objects { .. } => &layout::CODE_NAMES_BY_KIND[..],
        FrameKind::Inline { .. } => &[layout::CODE_NAMES],
    };
    // SAFETY: code owns these tuples.
    let tuples = offsets.iter().filter_map(move |&offset| unsafe { code.field(offset) });
    tuples.flat_map(Object::elements)
}

impl Object<'_> {
    /// The name of the variable in `cell`, if this is a function with that cell in `closure`.
    pub fn closure_variable(self, closure: Self, cell: Self) -> Option<Self> {
        (self.is_a("function") && cell.is_a("cell")).then_some(())?;
        // SAFETY: a function owns its code.
        let code = unsafe { self.field(self.gil.interpreter.layout.function_code) }?;
        let from_end = closure.elements().skip_while(|it| it.address != cell.address).count();
        variable_names(code).nth(variable_names(code).count().checked_sub(from_end)?)
    }
}

#[derive(Clone, Copy)]
pub struct Thread<'g> {
    gil: &'g Gil,
    state: usize,
}

impl Gil {
    /// `None` in any other interpreter.
    pub(super) fn main_interpreter_state(&self) -> Option<usize> {
        let functions = self.interpreter.census_functions.as_ref()?;
        // SAFETY: they take nothing, and need only the GIL.
        let [main, own] = [functions.main_interpreter, functions.this_interpreter]
            .map(|function| unsafe { invoke(function, []) });
        (main == own).then_some(main)
    }

    /// The newest first.
    pub fn threads(&self) -> impl Iterator<Item = Thread<'_>> {
        let functions = self.interpreter.census_functions.as_ref();
        // SAFETY: a thread's state leaves this list only under the GIL.
        let follow =
            |function, from| Some(unsafe { invoke(function, [from]) }).filter(|&it| it != 0);
        let first = || follow(functions?.first_thread, self.main_interpreter_state()?);
        std::iter::successors(first(), move |&state| follow(functions?.next_thread, state))
            .map(|state| Thread { gil: self, state })
    }
}

impl<'g> Thread<'g> {
    /// Its calls, innermost first.
    pub fn calls(self) -> impl Iterator<Item = RunningCall<'g>> {
        // SAFETY: a live state, whose frames the GIL holds still.
        unsafe {
            let frames = self.gil.interpreter.frames_of(self.state).live();
            frames.filter_map(move |frame| Scope::at(self.gil, frame.raw.address)).map(RunningCall)
        }
    }

    /// The exceptions that it is handling: one for itself, and one for each running generator.
    pub fn exceptions(self) -> impl Iterator<Item = Object<'g>> {
        let (first, value, previous) = self.gil.interpreter.layout.handled_exceptions;
        // SAFETY: the state heads a list of these items, each of which owns its value.
        unsafe {
            let link = |at: usize| Some(read::<usize>(at)).filter(|&it| it != 0);
            std::iter::successors(link(self.state + first), move |item| link(item + previous))
                .filter_map(move |item| Object::at(self.gil, read(item + value)))
                .filter(|object| object.is_exception())
        }
    }
}

/// A frame on a thread's stack, which owns all that its slots hold.
#[derive(Clone, Copy)]
pub struct RunningCall<'g>(Scope<'g>);

impl<'g> RunningCall<'g> {
    pub fn scope(self) -> Scope<'g> {
        self.0
    }

    /// The names and values of the variables that are set.
    pub fn locals(self) -> impl Iterator<Item = (Object<'g>, Object<'g>)> {
        // SAFETY: the frame owns them.
        let value = move |address| unsafe { Object::at(self.0.code.gil, address) };
        self.0.variables().filter_map(move |(name, address)| Some((name, value(address)?)))
    }
}
