//! Finds the real function behind a hook on a library that may be loaded late, locally or twice.
//!
//! `RTLD_NEXT` would miss a local library, and give every caller the same one of two CUDA runtimes.

use crate::config;
use crate::raw::elf::{self, Module};
use crate::raw::loader;
use crate::raw::registry::Registry;
use memhook_format::settings;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

pub const fn c_string(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a symbol's name must end in its only zero"),
    }
}

/// Which real function the calls from one module go to.
struct Route {
    /// With `end`, the callers' addresses. Each is set once, from 0.
    start: AtomicUsize,
    end: AtomicUsize,
    function: AtomicUsize,
    /// `function` holds while this is the loader's count.
    unload_count: AtomicU64,
}

impl Route {
    const fn unused() -> Self {
        let unload_count = AtomicU64::new(u64::MAX);
        Self {
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            function: AtomicUsize::new(0),
            unload_count,
        }
    }

    #[inline(always)]
    fn callers(&self) -> Range<usize> {
        self.start.load(Relaxed)..self.end.load(Relaxed)
    }

    /// False if it is in use already.
    fn claim(&self, callers: &Range<usize>) -> bool {
        let is_won = self.end.compare_exchange(0, callers.end, Relaxed, Relaxed).is_ok();
        if is_won {
            self.start.store(callers.start, Relaxed);
        }
        is_won
    }
}

#[repr(C, align(64))]
pub struct Routes {
    /// Most hooks have no more callers than these, and so read a single cache line.
    first: [Route; 2],
    further: Registry<Route>,
    pub symbol: &'static CStr,
}

impl Routes {
    pub const fn new(symbol: &'static CStr) -> Self {
        Self { first: [const { Route::unused() }; _], further: Registry::new(), symbol }
    }

    #[inline(always)]
    fn all(&self) -> impl Iterator<Item = &Route> {
        self.first.iter().chain(self.further.iter().map(|route| route as &Route))
    }

    /// The definition that the code at `caller` would have been bound to.
    #[inline(always)]
    pub fn for_caller(&self, caller: usize) -> Option<usize> {
        let unload_count = loader::unload_count();
        self.all()
            .find(|route| {
                route.unload_count.load(Acquire) == unload_count
                    && route.callers().contains(&caller)
            })
            .map(|route| route.function.load(Relaxed))
            .or_else(|| self.search(caller, unload_count))
    }

    #[cold]
    fn search(&self, caller: usize, unload_count: u64) -> Option<usize> {
        let (callers, function) = elf::with_all(|modules| {
            let others = || modules.iter().filter(|module| !module.is_own());
            let home = others().find(|module| module.contains(caller));
            // Another interposer that was preloaded after us comes before any library.
            let later = modules.iter().skip_while(|module| !module.is_own()).skip(1);
            let interposers = later.take_while(|module| is_preloaded(module));
            let function = interposers
                .filter(|module| !module.contains(caller))
                .find_map(|module| module.symbol(self.symbol))
                .or_else(|| in_scope_of(modules, home?, self.symbol))
                .or_else(|| others().skip(1).find_map(|module| module.symbol(self.symbol)))?;
            // Generated code has no module; its neighbours are likely to come from the same maker.
            Some((home.map_or(caller & !0xf_ffff..(caller | 0xf_ffff) + 1, Module::span), function))
        })?;
        let known = self.all().find(|route| route.callers() == callers);
        let route = known.or_else(|| self.first.iter().find(|route| route.claim(&callers)));
        let route = route.unwrap_or_else(|| {
            let (start, end) = (callers.start.into(), callers.end.into());
            self.further.add(Route { start, end, ..Route::unused() })
        });
        route.function.store(function, Relaxed);
        route.unload_count.store(unload_count, Release);
        Some(function)
    }
}

fn is_preloaded(module: &Module) -> bool {
    let preloads = config::get().map_or(&[][..], |config| &config.preloads);
    let mut paths = settings::preload_entries(preloads);
    paths.any(|path| path.rsplit(|&byte| byte == b'/').next() == Some(module.file_name()))
}

/// Searches `home` and the libraries that it is linked with, breadth first, as the loader does.
pub fn in_scope_of(modules: &[Module], home: &Module, symbol: &CStr) -> Option<usize> {
    let (mut scope, mut searched) = (vec![home], 0);
    while let Some(&module) = scope.get(searched) {
        if let Some(function) = module.symbol(symbol).filter(|_| !module.is_own()) {
            return Some(function);
        }
        for name in module.needed() {
            let library = modules.iter().find(|library| library.answers_to(name));
            scope.extend(
                library.filter(|library| scope.iter().all(|known| known.bias != library.bias)),
            );
        }
        searched += 1;
    }
    None
}
