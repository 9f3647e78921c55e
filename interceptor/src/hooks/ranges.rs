//! Named ranges: our own C API, and NVTX, whose clients load us as their tool.

use crate::raw::call::invoke;
use crate::raw::memory;
use crate::recorder::{self, write};
use memhook_format::record::{MAX_TEXT_BYTES, OWN_DOMAIN, Record};
use std::ffi::{CStr, CString, c_char};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// What NVTX's push and pop return with no tool.
const NO_TRACKING: i32 = -2;
const CALLBACK_TABLE: usize = 1;
const CORE_MODULE: usize = 1;
const DOMAIN_MODULE: usize = 5;
const MESSAGE_TYPE_OFFSET: usize = 32;
const MESSAGE_OFFSET: usize = 40;

/// TensorFlow and JAX skip their own annotations if they get this domain, which changes what their
/// profiler shows. With no tool, NVTX answers 0.
const DECLINED_DOMAIN: &[u8] = b"TSL";
const PAYLOAD_MODULE: u16 = 2;
/// Such a range has its name in a payload, whose schema we do not read.
const PAYLOAD_RANGE: &CStr = c"(NVTX payload)";

/// NVTX has chosen this library as its tool.
static IS_THE_TOOL: AtomicBool = AtomicBool::new(false);

/// One of NVTX's three ways to pass a name.
trait Message {
    /// # Safety
    /// `address` must be null or lead to a name of this kind.
    unsafe fn read(address: usize) -> Vec<u8> {
        // SAFETY: the caller's promise.
        if address == 0 { Vec::new() } else { unsafe { Self::read_non_null(address) } }
    }

    /// # Safety
    /// As for `read`.
    unsafe fn read_non_null(address: usize) -> Vec<u8>;
}

struct Narrow;
struct Wide;
struct Attributes;

impl Message for Narrow {
    unsafe fn read_non_null(address: usize) -> Vec<u8> {
        // SAFETY: the caller's promise.
        let name = unsafe { CStr::from_ptr(address as *const c_char) }.to_bytes();
        name[..name.len().min(MAX_TEXT_BYTES)].to_vec()
    }
}

impl Message for Wide {
    unsafe fn read_non_null(address: usize) -> Vec<u8> {
        // SAFETY: the caller's promise; the reading stops at the zero.
        let units =
            (0..MAX_TEXT_BYTES).map(|index| unsafe { memory::read::<u32>(address + 4 * index) });
        let characters =
            units.take_while(|&unit| unit != 0).map(|unit| char::from_u32(unit).unwrap_or('?'));
        characters.collect::<String>().into_bytes()
    }
}

impl Message for Attributes {
    unsafe fn read_non_null(address: usize) -> Vec<u8> {
        // SAFETY: the caller's promise. A registered string is a C string that `register` made.
        unsafe {
            let message = memory::read(address + MESSAGE_OFFSET);
            match memory::read::<i32>(address + MESSAGE_TYPE_OFFSET) {
                1 | 3 => Narrow::read(message),
                2 => Wide::read(message),
                _ => Vec::new(),
            }
        }
    }
}

// SAFETY, for the callbacks below: NVTX passes the kind of name that each slot documents.

unsafe extern "C" fn push_in<M: Message>(domain: u64, name: usize) -> i32 {
    // SAFETY: see above.
    write(&Record::RangePush { domain, name: &unsafe { M::read(name) } });
    NO_TRACKING
}

unsafe extern "C" fn push<M: Message>(name: usize) -> i32 {
    // SAFETY: see above.
    unsafe { push_in::<M>(0, name) }
}

extern "C" fn pop_in(domain: u64) -> i32 {
    write(&Record::RangePop { domain });
    NO_TRACKING
}

extern "C" fn pop() -> i32 {
    pop_in(0)
}

unsafe extern "C" fn start<M: Message>(name: usize) -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let id = NEXT_ID.fetch_add(1, Relaxed);
    // SAFETY: see above.
    write(&Record::RangeStart { id, name: &unsafe { M::read(name) } });
    id
}

unsafe extern "C" fn start_in(_domain: u64, attributes: usize) -> u64 {
    // SAFETY: see above.
    unsafe { start::<Attributes>(attributes) }
}

extern "C" fn end(id: u64) {
    write(&Record::RangeEnd { id });
}

extern "C" fn end_in(_domain: u64, id: u64) {
    end(id);
}

unsafe extern "C" fn register<M: Message>(_domain: u64, name: usize) -> *mut c_char {
    // SAFETY: see above.
    CString::new(unsafe { M::read(name) }).unwrap_or_default().into_raw()
}

unsafe extern "C" fn create_domain<M: Message>(name: usize) -> u64 {
    // SAFETY: see above.
    match unsafe { M::read(name) } {
        name if name == DECLINED_DOMAIN => 0,
        name => foldhash::fast::FixedState::default().hash_one(name) >> 16 | 1,
    }
}

/// Each copy of NVTX in the process calls this once.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(get_export_table: usize) -> i32 {
    let callbacks: [(usize, usize, *const ()); 16] = [
        (CORE_MODULE, 4, start::<Attributes> as _),
        (CORE_MODULE, 5, start::<Narrow> as _),
        (CORE_MODULE, 6, start::<Wide> as _),
        (CORE_MODULE, 7, end as _),
        (CORE_MODULE, 8, push::<Attributes> as _),
        (CORE_MODULE, 9, push::<Narrow> as _),
        (CORE_MODULE, 10, push::<Wide> as _),
        (CORE_MODULE, 11, pop as _),
        (DOMAIN_MODULE, 2, start_in as _),
        (DOMAIN_MODULE, 3, end_in as _),
        (DOMAIN_MODULE, 4, push_in::<Attributes> as _),
        (DOMAIN_MODULE, 5, pop_in as _),
        (DOMAIN_MODULE, 10, register::<Narrow> as _),
        (DOMAIN_MODULE, 11, register::<Wide> as _),
        (DOMAIN_MODULE, 12, create_domain::<Narrow> as _),
        (DOMAIN_MODULE, 13, create_domain::<Wide> as _),
    ];
    // SAFETY: NVTX's protocol: a table's second word gives a module's list of slot addresses.
    unsafe {
        let table = invoke(get_export_table, [CALLBACK_TABLE]);
        if table == 0 || recorder::current::get().is_none() {
            return 0;
        }
        IS_THE_TOOL.store(true, Relaxed);
        for (module, slot, callback) in callbacks {
            let (mut slots, mut last_slot) = (std::ptr::null::<*mut *const ()>(), 0u32);
            let arguments = [module, &raw mut slots as usize, &raw mut last_slot as usize];
            if invoke(memory::read(table + 8), arguments) as i32 != 0 && slot <= last_slot as usize
            {
                slots.add(slot).read().write(callback);
            }
        }
    }
    1
}

/// The start of `nvtxExtModuleInfo_t`.
#[repr(C)]
struct Extension {
    version_and_size: [u16; 2],
    module: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut *const (),
}

extern "C" fn push_payload(domain: u64) -> i32 {
    write(&Record::RangePush { domain, name: PAYLOAD_RANGE.to_bytes() });
    NO_TRACKING
}

extern "C" fn start_payload() -> u64 {
    // SAFETY: a C string.
    unsafe { start::<Narrow>(PAYLOAD_RANGE.as_ptr() as usize) }
}

/// The payload extension has calls of its own that open and close ranges. NCCL closes with one what
/// it has opened with a plain call.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: &Extension) -> i32 {
    let callbacks: [(usize, *const ()); 4] =
        [(3, push_payload as _), (4, pop_in as _), (5, start_payload as _), (6, end_in as _)];
    if extension.module != PAYLOAD_MODULE
        || extension.segment_count == 0
        || !IS_THE_TOOL.load(Relaxed)
    {
        return 0;
    }
    // SAFETY: NVTX's protocol: the one segment lists so many slots.
    unsafe {
        let Segment { slot_count, slots, .. } = *extension.segments;
        for (slot, callback) in callbacks.into_iter().filter(|&(slot, _)| slot < slot_count) {
            slots.add(slot).write(callback);
        }
    }
    1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memhook_range_push(name: *const c_char) {
    // SAFETY: the API takes a C string, or null.
    unsafe { push_in::<Narrow>(OWN_DOMAIN, name as usize) };
}

#[unsafe(no_mangle)]
extern "C" fn memhook_range_pop() {
    pop_in(OWN_DOMAIN);
}
