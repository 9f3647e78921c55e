//! Sanitizers that bring an allocator: those for addresses, leaks, memory and threads.

use crate::raw::elf;

#[derive(Clone, Copy)]
pub struct Sanitizer {
    /// The function that registers callbacks for each allocation and free, if we can use them.
    pub install_hooks: Option<usize>,
    /// ThreadSanitizer calls none for `posix_memalign` and its kin.
    pub misses_aligned_blocks: bool,
}

/// The one whose malloc the program would get without us. This allocates nothing.
pub fn find() -> Option<Sanitizer> {
    let mut is_after_us = false;
    elf::find_map(|module| {
        is_after_us |= module.is_own();
        module.symbol(c"malloc").filter(|_| !module.is_own())?;
        let install_hooks = module.symbol(c"__sanitizer_install_malloc_and_free_hooks");
        let misses_aligned_blocks = module.symbol(c"__tsan_init").is_some();
        // Our own hooks see the blocks that it misses, but only if they come first.
        let sees_aligned_blocks = is_after_us || !misses_aligned_blocks;
        let checks_addresses = module.symbol(c"__asan_init").is_some();
        // LeakSanitizer on its own reports no `realloc`, and a hook around that call would take the
        // caller's place in its reports.
        let misses_realloc = !checks_addresses && module.symbol(c"__lsan_do_leak_check").is_some();
        // A runtime that gcc has linked into the program exports little but its interceptors.
        let is_sanitizer = install_hooks.is_some() || checks_addresses || misses_aligned_blocks;
        let install_hooks = install_hooks.filter(|_| sees_aligned_blocks && !misses_realloc);
        Some(is_sanitizer.then_some(Sanitizer { install_hooks, misses_aligned_blocks }))
    })?
}
