//! The driver, `libcuda`. One lock guards all of its state, and each file adds one topic's methods.

mod array;
mod backing;
mod blocks;
mod books;
mod capture;
mod context;
mod device;
mod event;
mod external;
mod graph;
mod graph_launch;
mod graph_memory;
mod graph_query;
mod lookup;
mod memory;
mod pool;
mod reserve;
mod sharing;
mod stream;
mod virtual_memory;
mod work;

pub use array::Shape;
pub use books::write_ledger;
pub use device::attribute;

use crate::handles::{Handle, Table};
use crate::libraries::{Library, starts_with_any};
use crate::raw::exports::{Export, Locked, exports};
use crate::raw::process;
use crate::status::{Error, Result, require, valid};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};

pub const LIBRARY: Library = Library {
    stem: "libcuda",
    installed_with_driver: Some(("libcuda.so.1", lookup::symbols)),
    exports,
    has_no_effect,
    not_supported: Error::NOT_SUPPORTED.0,
};

/// A device as this process numbers it.
type Ordinal = usize;

#[derive(Default)]
struct Driver {
    books: books::Books,
    blocks: BTreeMap<usize, blocks::Block>,
    shared_file: backing::SharedFile,
    primaries: BTreeMap<Ordinal, Handle>,
    graph_reserves: BTreeMap<Ordinal, reserve::Reserve>,
    /// The size of each reserved range of addresses, by its start.
    reservations: BTreeMap<usize, usize>,
    /// Streams and captures each have a number that is never used again.
    last_id: u64,
    contexts: Table<context::Context, 1>,
    green_contexts: Table<Handle, 2>,
    streams: Table<stream::Stream, 3>,
    events: Table<event::Event, 4>,
    captures: Table<capture::Capture, 5>,
    pools: Table<pool::Pool, 6>,
    physicals: Table<virtual_memory::Physical, 7>,
    images: Table<array::Image, 8>,
    externals: Table<external::External, 9>,
    graphs: Table<graph::Graph, 10>,
    nodes: Table<graph::Node, 11>,
    executables: Table<graph_launch::Executable, 12>,
}

static DRIVER: OnceLock<Mutex<Driver>> = OnceLock::new();
static IS_FORKED: AtomicBool = AtomicBool::new(false);

impl Locked for Driver {
    fn lock() -> Result<MutexGuard<'static, Self>> {
        let driver = DRIVER.get().filter(|_| !IS_FORKED.load(Relaxed));
        driver.and_then(|driver| driver.lock().ok()).ok_or(Error::NOT_INITIALIZED)
    }
}

impl Driver {
    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

fn initialize(flags: u32) -> Result {
    /// CUDA does not survive a fork. This also keeps a child from writing its parent's ledger.
    extern "C" fn disable() {
        IS_FORKED.store(true, Relaxed);
    }
    valid(flags == 0)?;
    require(!device::VISIBLE.is_empty(), Error::NO_DEVICE)?;
    DRIVER.get_or_init(|| {
        process::in_forked_child(disable);
        Mutex::default()
    });
    Driver::lock().map(drop)
}

fn exports() -> Vec<Export> {
    let topics = [
        exports! { "cuInit" => initialize, },
        array::exports(),
        blocks::exports(),
        capture::exports(),
        context::exports(),
        device::exports(),
        event::exports(),
        external::exports(),
        graph::exports(),
        graph_launch::exports(),
        graph_memory::exports(),
        graph_query::exports(),
        lookup::exports(),
        memory::exports(),
        pool::exports(),
        sharing::exports(),
        stream::exports(),
        virtual_memory::exports(),
        work::exports(),
    ];
    topics.concat()
}

/// Code, logging, access rights and hints.
fn has_no_effect(symbol: &str) -> bool {
    let prefixes = [
        "cuCtxDisablePeerAccess",
        "cuCtxEnablePeerAccess",
        "cuFuncSetAttribute",
        "cuFuncSetCacheConfig",
        "cuKernelSetAttribute",
        "cuLibraryUnload",
        "cuLogsRegisterCallback",
        "cuLogsUnregisterCallback",
        "cuMemAdvise",
        "cuMemPoolSetAccess",
        "cuMemPrefetchAsync",
        "cuModuleUnload",
        "cuStreamAttachMemAsync",
        "cuTensorMapEncode",
    ];
    starts_with_any(symbol, &prefixes)
}
