//! Tensors inside the frameworks' own allocators.
//!
//! A mangled name spells its signature, so a release with other signatures never reaches these
//! hooks. It only loses the layer, with a notice.

pub mod pinned;
mod tensorflow;
mod torch;
mod torch_holders;
mod torch_roles;

use super::routes::Routes;
use crate::config::Config;
use crate::raw::{cpython, elf};
use crate::recorder::current;
use crate::stacks;
use memhook_format::settings::StackMode;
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
    let of_layers = FRAMEWORKS.iter().flat_map(|framework| framework.hooks);
    of_layers.chain(role_hooks()).chain(torch_holders::HOOKS).any(|hook| hook.symbol == symbol)
}

fn role_hooks() -> impl Iterator<Item = &'static &'static Routes> {
    torch_roles::SIGNALS.iter().flat_map(|signal| signal.hooks)
}

/// PyTorch is then bound to its own functions, as if we had no such hooks.
pub fn withdraw_unused_hooks(config: &Config) {
    let of_roles = role_hooks().filter(|_| !config.records_roles);
    let of_holders = torch_holders::HOOKS.iter().filter(|_| !config.records_holders);
    let names: Vec<_> = of_roles.chain(of_holders).map(|hook| hook.symbol).collect();
    elf::find_map(|module| module.is_own().then(|| module.retract(&names)));
}

/// Whether a loaded library has the function that this hook is for.
fn is_defined(hook: &&Routes) -> bool {
    elf::find_map(|module| module.symbol(hook.symbol).filter(|_| !module.is_own())).is_some()
}

/// Writes a notice for a framework that is loaded, but lacks what we hook.
pub fn check_versions() {
    static HAS_CHECKED_SIGNALS: AtomicBool = AtomicBool::new(false);
    let is_binding = |module: elf::Module| module.file_name() == b"libtorch_python.so";
    if !HAS_CHECKED_SIGNALS.load(Relaxed)
        && let Some(recorder) = current::get()
        && elf::find_map(|module| is_binding(module).then_some(())).is_some()
        && !HAS_CHECKED_SIGNALS.swap(true, Relaxed)
    {
        // Otherwise only a stack would lead to the interpreter, and there may be none.
        elf::find_map(|module| {
            stacks::look_for_interpreter(recorder, &module);
            cpython::current()
        });
        if recorder.config.records_host && recorder.config.stacks == StackMode::All {
            elf::find_map(|module| {
                is_binding(module).then(|| cpython::watch_gil_releases(&module))
            });
        }
        if recorder.config.records_roles {
            torch_roles::check_signals(recorder);
        }
        if recorder.config.records_holders {
            torch_holders::start(recorder);
        }
    }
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

/// Exports each symbol, and lists their routes. A handler gets the call and the real function. After
/// `before` it gets only the call, which then goes on as it came, whatever its signature.
macro_rules! framework_hooks {
    (before $($symbol:literal => $handler:path,)*) => {
        &[$(framework_hooks!(@one $symbol, |call, real| {
            $handler(call);
            // SAFETY: the real function of this hook's name.
            unsafe { $crate::raw::call::Outcome::passing_on_to(real) }
        })),*]
    };
    ($($symbol:literal => $handler:path,)*) => {
        &[$(framework_hooks!(@one $symbol, |call, real| {
            // SAFETY: the real function of this hook's name.
            let forward = move || unsafe { call.forward(real, 0) };
            $crate::raw::call::Outcome::returning($handler(call, forward))
        })),*]
    };
    (@one $symbol:literal, |$call:ident, $real:ident| $outcome:block) => {{
        use $crate::hooks::routes::{Routes, c_string};
        use $crate::raw::call::{Call, Outcome, intercept};
        static ROUTES: Routes = Routes::new(c_string(concat!($symbol, "\0")));

        extern "C-unwind" fn handler($call: Call) -> Outcome {
            match ROUTES.for_caller($call.return_address()) {
                Some($real) => $outcome,
                None => Outcome::returning(0),
            }
        }
        intercept!($symbol, handler);
        &ROUTES
    }};
}
use framework_hooks;
