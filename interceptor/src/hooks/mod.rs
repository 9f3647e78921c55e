//! The functions that the program calls in place of its libraries'.
//!
//! A hook calls the real function with the same arguments and returns its result.

mod cuda;
mod dlsym;
mod exec;
mod frameworks;
mod heap;
mod mapping;
mod next;
mod operators;
pub mod process;
mod ranges;
mod routes;
mod threads;

/// Finds the real functions now. Finding one takes the loader's lock, which a later hook, called
/// with some lock of the program's held, had better not wait for.
pub fn resolve() {
    for functions in
        [heap::NEXT, mapping::NEXT, process::NEXT, exec::NEXT, threads::NEXT, dlsym::NEXT]
    {
        functions.iter().for_each(|function| _ = function.find());
    }
    operators::resolve();
    crate::stacks::resolve();
}
