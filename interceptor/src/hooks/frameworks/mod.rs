//! Tensors inside the frameworks' own allocators.
//!
//! A mangled name spells its signature, so a release with other signatures never reaches these
//! hooks. It only loses the layer, with a notice.

mod tensorflow;
mod torch;

use super::routes::Routes;
use crate::raw::elf;
use crate::recorder::current;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct Framework {
    name: &'static str,
    library_prefix: &'static [u8],
    hooks: &'static [&'static Routes],
    /// How many of the first `hooks` the layer cannot do without.
    required: usize,
    is_checked: AtomicBool,
}

static FRAMEWORKS: [&Framework; 2] = [&torch::FRAMEWORK, &tensorflow::FRAMEWORK];

pub fn is_hooked(symbol: &CStr) -> bool {
    FRAMEWORKS.iter().flat_map(|framework| framework.hooks).any(|hook| hook.symbol == symbol)
}

/// Writes a notice for a framework that is loaded, but lacks what we hook.
pub fn check_versions() {
    for framework in FRAMEWORKS.iter().filter(|framework| !framework.is_checked.load(Relaxed)) {
        let is_known = elf::find_map(|module| {
            let is_library = module.file_name().starts_with(framework.library_prefix);
            is_library.then(|| {
                framework.hooks[..framework.required]
                    .iter()
                    .all(|hook| module.symbol(hook.symbol).is_some())
            })
        });
        if let Some(is_known) = is_known
            && !framework.is_checked.swap(true, Relaxed)
            && !is_known
            && let Some(recorder) = current::get()
        {
            let name = framework.name;
            recorder.notice(format!("this release of {name} is unknown to memhook: its tensors are not shown, but the memory under them is"));
        }
    }
}

/// Exports each symbol, and lists their routes. A handler gets the call and the real function.
macro_rules! framework_hooks {
    ($($symbol:literal => $handler:path,)*) => {
        &[$({
            use $crate::hooks::routes::{Routes, c_string};
            use $crate::raw::call::{Call, Outcome, intercept};
            static ROUTES: Routes = Routes::new(c_string(concat!($symbol, "\0")));

            extern "C-unwind" fn handler(call: Call) -> Outcome {
                let real = ROUTES.for_caller(call.return_address());
                // SAFETY: the real function of this hook's name.
                let forward = |real| move || unsafe { call.forward(real, 0) };
                Outcome::returning(real.map_or(0, |real| $handler(call, forward(real))))
            }
            intercept!($symbol, handler);
            &ROUTES
        }),*]
    };
}
use framework_hooks;
