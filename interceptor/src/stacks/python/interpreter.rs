//! Reads the calling thread's frames out of CPython. A thread's own frames stand still while it is
//! in a C call, so this needs neither the GIL nor a tracing hook.

use super::layout::{self, Frames, Layout};
use super::locations::Cursor;
use crate::raw::call::invoke;
use crate::raw::elf::Module;
use crate::raw::memory::{self, read};
use crate::recorder::Recorder;
use crate::stacks::{modules, numbers};
use memhook_format::record::MAX_TEXT_BYTES;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

pub struct Interpreter {
    layout: Layout,
    code_type: usize,
    this_thread_state: usize,
    is_finalizing: usize,
    address_to_line: usize,
}

static INTERPRETER: AtomicPtr<Interpreter> = AtomicPtr::new(std::ptr::null_mut());
static REAL_CODE_DEALLOC: AtomicUsize = AtomicUsize::new(0);
static DEATH_COUNT: AtomicU64 = AtomicU64::new(0);
/// Code objects reuse addresses. Each death is counted here, under a hash of the address.
static DEATHS: [AtomicU32; 1 << 14] = [const { AtomicU32::new(0) }; _];

#[inline(always)]
fn deaths_at(code: usize) -> &'static AtomicU32 {
    &DEATHS[(code >> 4 ^ code >> 18) % DEATHS.len()]
}

unsafe extern "C-unwind" fn code_dealloc(code: usize) {
    deaths_at(code).fetch_add(1, Relaxed);
    DEATH_COUNT.fetch_add(1, Relaxed);
    // SAFETY: the destructor that this one replaced.
    unsafe { invoke(REAL_CODE_DEALLOC.load(Acquire), [code]) };
}

#[inline(always)]
pub fn death_count() -> u64 {
    DEATH_COUNT.load(Relaxed)
}

/// A frame as it stands, cheap to read and to compare.
#[derive(Clone, Copy)]
pub struct RawFrame {
    pub address: usize,
    pub previous: usize,
    code: usize,
    /// Where it is in that code, under the two bytes of `Layout::frame_flags`.
    pub position: u64,
}

const FLAGS_SHIFT: u32 = 48;
/// From 3.14 a frame's reference to its code has tag bits.
const CODE_TAGS: usize = 3;

impl RawFrame {
    #[inline(always)]
    pub fn differs(&self, other: &Self) -> bool {
        (self.previous ^ other.previous | self.code ^ other.code) as u64
            | self.position ^ other.position
            != 0
    }

    fn code_address(&self) -> usize {
        self.code & !CODE_TAGS
    }

    fn instruction(&self) -> usize {
        (self.position & ((1 << FLAGS_SHIFT) - 1)) as usize
    }

    fn owner(&self) -> u8 {
        self.position.to_le_bytes()[7]
    }
}

#[inline(always)]
pub fn current() -> Option<&'static Interpreter> {
    // SAFETY: null, or a leaked box.
    unsafe { INTERPRETER.load(Acquire).as_ref() }
}

/// Looks at a module that has turned up in a stack, and so is fully loaded.
pub fn look_for_interpreter(recorder: &Recorder, module: &Module) {
    static HAS_COMPLAINED: AtomicBool = AtomicBool::new(false);
    if current().is_some() || module.symbol(c"PyGILState_GetThisThreadState").is_none() {
        return;
    }
    match Interpreter::of(module) {
        Some(interpreter) => interpreter.install(),
        None if HAS_COMPLAINED.swap(true, Relaxed) => {}
        None => recorder.notice(
            "stacks have no Python frames: memhook reads the standard builds of CPython 3.9 to 3.14, and this is another".into(),
        ),
    }
}

pub fn forget_if_unloaded() {
    let is_gone = |interpreter: &Interpreter| {
        let slot = interpreter.code_type + layout::TYPE_DEALLOC;
        // SAFETY: checked to be readable.
        !memory::is_readable(slot)
            || unsafe { read::<usize>(slot) } != code_dealloc as *const () as usize
    };
    if current().is_some_and(is_gone) {
        INTERPRETER.store(std::ptr::null_mut(), Release);
    }
}

impl Interpreter {
    fn of(module: &Module) -> Option<Self> {
        let minor = match module.symbol(c"Py_Version") {
            // SAFETY: the version, as 0xMMmm....
            Some(version) => (unsafe { read::<u64>(version) } >> 16) as u8,
            None if module.symbol(c"Py_NewRef").is_some() => 10,
            None => module.symbol(c"PyFrame_GetCode").map(|_| 9)?,
        };
        // A program that names the type has its own copy of it, and the library uses that one.
        let in_program = modules::program().and_then(|program| program.symbol(c"PyCode_Type"));
        let (layout, code_type) =
            (layout::of_version(minor)?, in_program.or(module.symbol(c"PyCode_Type"))?);
        // SAFETY: inside the type object, whatever its layout.
        (unsafe { read::<usize>(code_type + layout::TYPE_BASIC_SIZE) } == layout.code_basic_size)
            .then_some(())?;
        Some(Self {
            layout,
            code_type,
            this_thread_state: module.symbol(c"PyGILState_GetThisThreadState")?,
            is_finalizing: module
                .symbol(c"Py_IsFinalizing")
                .or(module.symbol(c"_Py_IsFinalizing"))?,
            address_to_line: module.symbol(c"PyCode_Addr2Line")?,
        })
    }

    fn install(self) {
        // SAFETY: the destructor's slot in a static type object, which is writable and aligned.
        let slot =
            unsafe { AtomicUsize::from_ptr((self.code_type + layout::TYPE_DEALLOC) as *mut usize) };
        let (real, ours) = (slot.load(Acquire), code_dealloc as *const () as usize);
        if real != ours {
            REAL_CODE_DEALLOC.store(real, Release);
            _ = slot.compare_exchange(real, ours, AcqRel, Acquire);
        }
        INTERPRETER.store(Box::into_raw(Box::new(self)), Release);
    }

    /// The address of this thread's innermost frame, or 0.
    #[inline(always)]
    pub fn newest_frame(&self) -> usize {
        let (first_offset, second_offset) = self.layout.current_frame;
        // SAFETY: the layout is this version's. Only finalisation frees another thread's state.
        unsafe {
            let state = invoke(self.this_thread_state, []);
            if state == 0 || invoke(self.is_finalizing, []) as i32 != 0 {
                return 0;
            }
            match (read(state + first_offset), second_offset) {
                (holder @ 1.., Some(offset)) => read(holder + offset),
                (frame, _) => frame,
            }
        }
    }

    /// # Safety
    /// `address` must be that of a frame on this thread's stack.
    #[inline(always)]
    pub unsafe fn read_frame(&self, address: usize) -> RawFrame {
        let Layout { frame_previous, frame_code, frame_position, frame_flags, .. } = self.layout;
        // SAFETY: the caller's promise, and the layout is this version's.
        unsafe {
            let flags = read::<u16>(address + frame_flags.0) & frame_flags.1;
            let position = read::<u64>(address + frame_position.0) & frame_position.1;
            RawFrame {
                address,
                previous: read(address + frame_previous),
                code: read(address + frame_code),
                position: position | u64::from(flags) << FLAGS_SHIFT,
            }
        }
    }

    /// Whether C entered the interpreter at this frame.
    #[inline(always)]
    pub fn is_entry(&self, frame: &RawFrame) -> bool {
        matches!(self.layout.frames, Frames::Objects { .. })
            || frame.position >> FLAGS_SHIFT & 1 == 1
            || frame.owner() >= layout::OWNED_BY_INTERPRETER
    }

    /// A mix of the code object's address and the count of deaths there. `None` for a marker frame.
    #[inline(always)]
    pub fn code_identity(&self, frame: &RawFrame) -> Option<u64> {
        let code = frame.code_address();
        (code != 0 && frame.owner() < layout::OWNED_BY_INTERPRETER)
            .then(|| code as u64 ^ numbers::extended(0, deaths_at(code).load(Relaxed).into()))
    }

    /// The line that a live frame is on; `None` for a shim, or one half built or torn down.
    pub fn line(&self, frame: &RawFrame, cursor: &mut Cursor) -> Option<u32> {
        let code = frame.code_address();
        // SAFETY: the frame holds a reference to the object, which is checked to be live code.
        unsafe {
            if !memory::is_readable(code)
                || read::<u64>(code) == 0
                || read::<usize>(code + layout::TYPE) != self.code_type
            {
                return None;
            }
            let line = match self.layout.frames {
                Frames::Objects { instruction_bytes } => {
                    let offset = frame.instruction() as i32 * instruction_bytes;
                    invoke(self.address_to_line, [code, offset as usize]) as i32
                }
                Frames::Inline { first_traceable, first_line } => {
                    let offset =
                        frame.instruction().wrapping_sub(code + self.layout.code_basic_size) as i32;
                    let is_complete = frame.owner() == layout::OWNED_BY_GENERATOR
                        || offset >= 2 * read::<i32>(code + first_traceable);
                    let table: usize = is_complete.then(|| read(code + layout::CODE_LOCATIONS))?;
                    let table = std::slice::from_raw_parts(
                        (table + layout::BYTES_DATA) as *const u8,
                        read(table + layout::BYTES_LENGTH),
                    );
                    let lines = u32::try_from(offset).map_or(Some(0), |at| cursor.seek(table, at));
                    lines.map_or(0, |lines| lines.wrapping_add(read(code + first_line)))
                }
            };
            Some(line.max(0) as u32)
        }
    }

    /// The file and the function of a frame that has a `line`.
    pub fn names(&self, frame: &RawFrame) -> [Vec<u8>; 2] {
        // SAFETY: live code holds references to both strings.
        [self.layout.code_file, self.layout.code_name]
            .map(|field| unsafe { self.text(read(frame.code_address() + field)) })
    }

    /// # Safety
    /// `string` must be a live `str`.
    unsafe fn text(&self, string: usize) -> Vec<u8> {
        // SAFETY: the caller's promise. A compact string's characters follow its header; any other
        // has a pointer to them there.
        unsafe {
            let state: u32 = read(string + layout::STRING_STATE);
            let (is_compact, is_ascii) =
                (state & layout::STRING_IS_COMPACT != 0, state & layout::STRING_IS_ASCII != 0);
            let data = match (is_compact, is_ascii) {
                (true, true) => string + self.layout.string_data.0,
                (true, false) => string + self.layout.string_data.1,
                (false, _) => read(string + self.layout.string_data.1),
            };
            let length = if data == 0 { 0 } else { read::<usize>(string + layout::STRING_LENGTH) };
            let mut text = Vec::new();
            for index in 0..length.min(MAX_TEXT_BYTES) {
                let unit = match state >> 2 & 7 {
                    1 => read::<u8>(data + index).into(),
                    2 => read::<u16>(data + 2 * index).into(),
                    _ => read::<u32>(data + 4 * index),
                };
                match char::from_u32(unit) {
                    Some(character) => text.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
                    // Python keeps a path's undecodable byte as a lone surrogate.
                    None => text.push(unit as u8),
                }
            }
            text
        }
    }
}
