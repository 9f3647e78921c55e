//! Stream-ordered memory, which is charged to its pool's device, and the pools' reserves.

use super::driver::{self, Query};
use super::handle_map::HandleMap;
use super::memory::{self, Block};
use super::{CudaCall, SUCCESS};
use crate::raw::process;
use crate::recorder;
use memhook_format::record::{CudaMemory, KeySpace, Place, Record};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

const MANAGED_ALLOCATION: i32 = 2;
const RESERVED_NOW: usize = 5;
/// Beside a pool's `Place::code`.
const IS_MANAGED: u64 = 1 << 32;
const WAS_USED: u64 = 1 << 33;

static POOLS: HandleMap = HandleMap::new();
/// How many threads are asking the driver about pools other than their own.
static ASKING: AtomicUsize = AtomicUsize::new(0);
static GET_DEVICE_POOL: Query = Query::new(c"cuDeviceGetMemPool");
static GET_ATTRIBUTE: Query = Query::new(c"cuMemPoolGetAttribute");

fn remember(pool: usize, place: Place, allocation_type: i32) {
    if POOLS.get(pool).is_none() {
        POOLS.insert(
            pool,
            place.code() | (u64::from(allocation_type == MANAGED_ALLOCATION) * IS_MANAGED),
        );
    }
}

/// For a call that stores a pool through its first argument.
fn learn(call: &CudaCall, kind: impl FnOnce() -> (i32, [i32; 2])) -> usize {
    let status = call.pass();
    if status == SUCCESS {
        let (allocation_type, location) = kind();
        // SAFETY: the call has stored a pool there.
        let pool = unsafe { call.behind(0, 0) };
        let place = driver::place_of(location)
            .filter(|&place| allocation_type != MANAGED_ALLOCATION || place != Place::Host);
        remember(pool, place.unwrap_or(Place::OfAddress), allocation_type);
    }
    status
}

/// `(out, {allocation type, handle types, location, ..})`
pub fn create(call: &CudaCall) -> usize {
    // SAFETY: the call has accepted the properties.
    learn(call, || unsafe { (call.behind(1, 0), call.behind(1, 8)) })
}

/// `(out, device)`
pub fn get_for_device(call: &CudaCall) -> usize {
    learn(call, || (1, [1, call.argument(1) as i32]))
}

/// `(out, location, allocation type)`
pub fn get_for_location(call: &CudaCall) -> usize {
    // SAFETY: the call has accepted the location.
    learn(call, || (call.argument(2) as i32, unsafe { call.behind(1, 0) }))
}

/// `(pool)`
pub fn destroy(call: &CudaCall) -> usize {
    // The pool cannot be asked for its reserve after this.
    record_reserves_around(call.argument(0));
    let (pool, known) = (call.argument(0), POOLS.remove(call.argument(0)));
    // A thread that has found the pool in the map must finish with it first. The wait has a bound,
    // since in a forked child that thread is gone.
    std::sync::atomic::fence(SeqCst);
    (0..1_000_000)
        .take_while(|_| ASKING.load(SeqCst) != 0)
        .for_each(|_| process::yield_processor());
    let status = call.pass();
    match known {
        Some(kind) if status != SUCCESS => POOLS.insert(pool, kind),
        Some(kind) if kind & WAS_USED != 0 => {
            recorder::write(&Record::PoolDestroy { pool: pool as u64 });
        }
        _ => {}
    }
    status
}

/// `(pool, bytes to keep)`
pub fn trim(call: &CudaCall) -> usize {
    let status = call.pass();
    record_reserves_around(call.argument(0));
    status
}

fn record_reserves_around(pool: usize) {
    if let Some(kind) = POOLS.get(pool) {
        record_reserves(place_code(kind.load(Relaxed)), pool);
    }
}

fn place_code(kind: u64) -> u64 {
    kind & (IS_MANAGED - 1)
}

/// A pool's reserve can shrink at any synchronisation, with no call that we hook. So whenever one
/// may have grown, all the pools of its device are read again, and that one last. Otherwise their
/// sum would show a peak that never was.
fn record_reserves(place: u64, grown_pool: usize) {
    ASKING.fetch_add(1, SeqCst);
    driver::outside_capture_rules(|| {
        let pools = || {
            POOLS
                .iter()
                .filter(|(_, kind)| kind.load(Relaxed) == place | WAS_USED)
                .map(|(pool, _)| pool)
        };
        for pool in pools()
            .filter(|&pool| pool != grown_pool)
            .chain(pools().find(|&pool| pool == grown_pool))
        {
            // SAFETY: the documented signature, and a pool that `destroy` keeps alive meanwhile.
            if let Some(bytes) = unsafe { GET_ATTRIBUTE.ask(|out| [pool, RESERVED_NOW, out]) } {
                recorder::write(&Record::PoolReserve { pool: pool as u64, place, bytes });
            }
        }
        Some(())
    });
    ASKING.fetch_sub(1, SeqCst);
}

fn allocate(call: &CudaCall, stream: usize, pool: impl FnOnce(u16) -> Option<usize>) -> usize {
    let forwarded = call.forward();
    let (key, mut used_pool) = (call.output(forwarded), None);
    // In a capture this only fixes an address. The memory comes with each launch of the graph.
    if key.is_some() && driver::is_capturing(stream) {
        return forwarded.status;
    }
    memory::record(call, forwarded, key, || {
        let ordinal = driver::stream_device(call, stream)?;
        let known = pool(ordinal)
            .and_then(|pool| Some((pool, POOLS.get(pool)?.fetch_or(WAS_USED, Relaxed))));
        let kind = known.map_or(Place::OfAddress.code(), |(_, kind)| kind);
        used_pool = known.map(|(pool, _)| pool).zip(Some(place_code(kind)));
        let place = Place::from_code(place_code(kind)).filter(|&place| place != Place::OfAddress);
        let memory = if kind & IS_MANAGED != 0 { CudaMemory::Managed } else { CudaMemory::Pointer };
        Some(Block {
            pool: used_pool.map_or(0, |(pool, _)| pool as u64),
            ..Block::new(memory, call.argument(1), place.unwrap_or(Place::Gpu(ordinal)))
        })
    });
    if let Some((pool, place)) = used_pool {
        record_reserves(place, pool);
    }
    forwarded.status
}

/// `(out, bytes, stream)`
pub fn allocate_on_stream(call: &CudaCall) -> usize {
    allocate(call, call.stream(2), |ordinal| {
        // SAFETY: the documented signature.
        let pool = driver::outside_capture_rules(|| unsafe {
            GET_DEVICE_POOL.ask(|out| [out, ordinal.into()])
        })?;
        remember(pool, Place::Gpu(ordinal), 1);
        Some(pool)
    })
}

/// `(out, bytes, pool, stream)`
pub fn allocate_from_pool(call: &CudaCall) -> usize {
    allocate(call, call.stream(3), |_| Some(call.argument(2)))
}

/// `(address, stream)`
pub fn free_on_stream(call: &CudaCall) -> usize {
    let (key, space) = (call.argument(0) as u64, KeySpace::Pointer as u64);
    call.forward_ending(|| {
        (key != 0 && !driver::is_capturing(call.stream(1)))
            .then_some(Record::CudaFree { key, space })
    })
}
