//! The functions that the program calls in place of its libraries'.
//!
//! A hook calls the real function with the same arguments and returns its result.

mod cuda;
mod descriptors;
mod dlsym;
mod exec;
mod failures;
mod frameworks;
mod heap;
mod mapping;
mod next;
mod operators;
pub mod process;
mod ranges;
mod routes;
mod sanitizers;
mod threads;
mod unloading;

pub use frameworks::withdraw_unused_hooks;

/// Finds the real functions now. Finding one takes the loader's lock, which a later hook, called
/// with some lock of the program's held, had better not wait for.
pub fn resolve() {
    let of_memory = [heap::NEXT, mapping::NEXT];
    let of_process = [process::NEXT, exec::NEXT, threads::NEXT, descriptors::NEXT];
    for functions in [&of_memory[..], &of_process, &[dlsym::NEXT, unloading::NEXT]].concat() {
        functions.iter().for_each(|function| _ = function.find());
    }
    operators::resolve();
    process::resolve();
    crate::raw::running::program();
}
