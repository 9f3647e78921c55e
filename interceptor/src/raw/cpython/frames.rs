//! Reads the calling thread's frames. They stand still while the thread is in a C call, so this needs
//! neither the GIL nor a tracing hook.

use super::layout::{self, FrameKind, Layout, REFERENCE_TAGS};
use super::{Gil, Interpreter, Object, deaths_at};
use crate::raw::call::invoke;
use crate::raw::memory::{self, read};
use memhook_format::record::MAX_TEXT_BYTES;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

const FLAGS_SHIFT: u32 = 48;

/// A frame as it stood once, cheap to read and to compare. Nothing is read through it.
#[derive(Clone, Copy)]
pub struct RawFrame {
    pub address: usize,
    previous: usize,
    code: usize,
    /// Where it is in that code, under the two bytes of `Layout::frame_flags`.
    pub position: u64,
}

impl RawFrame {
    pub fn is_outermost(&self) -> bool {
        self.previous == 0
    }

    pub fn code_address(&self) -> usize {
        self.code & !REFERENCE_TAGS
    }

    /// The code object's address, and a count that differs for the next one there. `None` for a
    /// frame that only marks an entry from C.
    #[inline(always)]
    pub fn code_identity(&self) -> Option<(usize, u32)> {
        let code = self.code_address();
        self.runs_code().then(|| (code, deaths_at(code).load(Relaxed)))
    }

    #[inline(always)]
    fn runs_code(&self) -> bool {
        self.code_address() != 0 && self.owner() < layout::OWNED_BY_INTERPRETER
    }

    fn instruction(&self) -> usize {
        (self.position & ((1 << FLAGS_SHIFT) - 1)) as usize
    }

    fn owner(&self) -> u8 {
        self.position.to_le_bytes()[7]
    }
}

/// This thread's frames from one of them outwards. It only ever follows the links of live frames.
#[derive(Clone, Copy)]
pub struct Frames<'a> {
    interpreter: &'a Interpreter,
    /// 0 past the outermost.
    address: usize,
    on_this_thread: PhantomData<*const u8>,
}

/// One of this thread's present frames.
#[derive(Clone, Copy)]
pub struct LiveFrame<'a> {
    pub raw: RawFrame,
    frames: Frames<'a>,
}

pub enum Line<'a> {
    Known(i32),
    /// From 3.11, to be looked up in the code's location table.
    InTable {
        table: &'a [u8],
        instruction_offset: i32,
        first_line: i32,
    },
}

impl Interpreter {
    /// Lends this thread's frames, innermost first. No Python code may run in `look`.
    #[inline(always)]
    pub fn with_frames<T>(&self, look: impl FnOnce(Frames) -> T) -> T {
        look(Frames {
            interpreter: self,
            address: self.newest_frame(),
            on_this_thread: PhantomData,
        })
    }

    #[inline(always)]
    fn newest_frame(&self) -> usize {
        // SAFETY: only finalisation frees another thread's state.
        unsafe {
            let state = invoke(self.this_thread_state, []);
            if state == 0 || invoke(self.is_finalizing, []) as i32 != 0 {
                return 0;
            }
            self.frames_of(state).address
        }
    }

    /// # Safety
    /// `state` must be a thread's state, and its frames stand still while the result lives.
    #[inline(always)]
    pub(super) unsafe fn frames_of(&self, state: usize) -> Frames<'_> {
        let (first_offset, second_offset) = self.layout.current_frame;
        // SAFETY: the caller's promise, in this version's layout.
        let address = unsafe {
            match (read(state + first_offset), second_offset) {
                (holder @ 1.., Some(offset)) => read(holder + offset),
                (frame, _) => frame,
            }
        };
        Frames { interpreter: self, address, on_this_thread: PhantomData }
    }

    /// Whether C entered the interpreter at this frame.
    #[inline(always)]
    pub fn is_entry(&self, frame: &RawFrame) -> bool {
        matches!(self.layout.frames, FrameKind::Objects { .. })
            || frame.position >> FLAGS_SHIFT & 1 == 1
            || frame.owner() >= layout::OWNED_BY_INTERPRETER
    }
}

impl<'a> Frames<'a> {
    /// The next frame's address, if there is one.
    #[inline(always)]
    pub fn address(&self) -> Option<usize> {
        Some(self.address).filter(|&address| address != 0)
    }

    #[inline(always)]
    fn peek(&self) -> Option<RawFrame> {
        self.peek_in(&self.interpreter.layout)
    }

    /// `layout` is the interpreter's. A loop passes its own copy, which can stay in registers.
    #[inline(always)]
    fn peek_in(&self, layout: &Layout) -> Option<RawFrame> {
        let address = self.address()?;
        let &Layout { frame_previous, frame_code, frame_position, frame_flags, .. } = layout;
        // SAFETY: the thread's newest frame or one that a live frame links to, in this version's layout.
        unsafe {
            let flags = read::<u16>(address + frame_flags.0) & frame_flags.1;
            let position = read::<u64>(address + frame_position.0) & frame_position.1;
            Some(RawFrame {
                address,
                previous: read(address + frame_previous),
                code: read(address + frame_code),
                position: position | u64::from(flags) << FLAGS_SHIFT,
            })
        }
    }

    /// Skips the frames that are the same as those at the end of `known`, and returns how many of
    /// `known` were not matched. Each next address is taken from `known` rather than from the frame
    /// before, so the processor need not wait for one load to start the next.
    #[inline(never)]
    pub fn skip_like(&mut self, known: &[RawFrame]) -> usize {
        let (mut rest, mut left, layout) = (*self, known, self.interpreter.layout);
        while let Some((known, outer)) = left.split_last()
            // Otherwise the compiler sees that the two links are equal, and follows the frame's.
            && let next_address = std::hint::black_box(known.previous)
            && let Some(frame) = rest.peek_in(&layout)
            && (frame.previous, frame.code, frame.position)
                == (known.previous, known.code, known.position)
        {
            (rest.address, left) = (next_address, outer);
        }
        self.address = rest.address;
        left.len()
    }

    /// Those that run Python code.
    #[inline(always)]
    pub fn live(mut self) -> impl Iterator<Item = LiveFrame<'a>> + Clone {
        let all = std::iter::from_fn(move || Some(LiveFrame { raw: self.next()?, frames: self }));
        all.filter(|frame| frame.raw.runs_code())
    }

    /// The live frame at the address where `raw` was read.
    pub fn find_again(mut self, raw: &RawFrame) -> Option<LiveFrame<'a>> {
        Some(LiveFrame { raw: self.find(|frame| frame.address == raw.address)?, frames: self })
    }
}

impl Iterator for Frames<'_> {
    type Item = RawFrame;

    #[inline(always)]
    fn next(&mut self) -> Option<RawFrame> {
        self.peek().inspect(|frame| self.address = frame.previous)
    }
}

impl<'a> LiveFrame<'a> {
    /// `None` for a frame that is half built or torn down.
    fn code(&self) -> Option<usize> {
        let code = self.raw.code_address();
        // SAFETY: the frame holds a reference to the object, which is checked to be readable.
        let is_live_code = memory::is_readable(code)
            && unsafe {
                read::<u64>(code) != 0
                    && read::<usize>(code + layout::TYPE) == self.frames.interpreter.code_type
            };
        is_live_code.then_some(code)
    }

    /// The line that it is on; `None` for a shim, or a frame that has not started.
    pub fn line(&self) -> Option<Line<'a>> {
        let (code, interpreter) = (self.code()?, self.frames.interpreter);
        // SAFETY: live code, in this version's layout. It holds a reference to its table.
        unsafe {
            match interpreter.layout.frames {
                FrameKind::Objects { instruction_bytes } => {
                    let offset = self.raw.instruction() as i32 * instruction_bytes;
                    let line = invoke(interpreter.address_to_line, [code, offset as usize]);
                    Some(Line::Known(line as i32))
                }
                FrameKind::Inline { first_traceable, first_line } => {
                    let first_instruction = code + interpreter.layout.code_basic_size;
                    let offset = self.raw.instruction().wrapping_sub(first_instruction) as i32;
                    let is_complete = self.raw.owner() == layout::OWNED_BY_GENERATOR
                        || offset >= 2 * read::<i32>(code + first_traceable);
                    let table: usize = is_complete.then(|| read(code + layout::CODE_LOCATIONS))?;
                    let table = std::slice::from_raw_parts(
                        (table + layout::BYTES_DATA) as *const u8,
                        read(table + layout::BYTES_LENGTH),
                    );
                    let first_line = read(code + first_line);
                    Some(Line::InTable { table, instruction_offset: offset, first_line })
                }
            }
        }
    }

    /// The frames outside this one, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = Self> + Clone + use<'a> {
        self.frames.live()
    }

    /// Those that are set, in order.
    pub fn locals<'g>(&self, gil: &'g Gil) -> impl Iterator<Item = Object<'g>> {
        // SAFETY: the frame owns them.
        self.local_addresses()
            .filter_map(|address| unsafe { Object::at(gil, address) }?.out_of_cell())
    }

    /// Its first variable, which in a method is `self`.
    #[inline(always)]
    pub fn first_local<'g>(&self, gil: &'g Gil) -> Option<Object<'g>> {
        // SAFETY: the frame owns it.
        unsafe { Object::at(gil, self.local_addresses().next()?) }?.out_of_cell()
    }

    /// `id(args[0])`, in a function of `*args`. That needs no GIL, as a tuple never changes.
    pub fn id_of_first_starred_argument(&self) -> Option<usize> {
        let (tuple, items) = (
            self.local_addresses().next().filter(|&it| it != 0)?,
            self.frames.interpreter.layout.tuple_items,
        );
        // SAFETY: the frame owns the object, which is checked to be a tuple.
        unsafe {
            let flags: u64 = read(read::<usize>(tuple + layout::TYPE) + layout::TYPE_FLAGS);
            let has_item =
                flags & layout::IS_TUPLE != 0 && read::<usize>(tuple + layout::SEQUENCE_LENGTH) > 0;
            has_item.then(|| read(tuple + items))
        }
    }

    /// 0 for one that is not set. Only for a hook on one of PyTorch's functions, in which the thread's
    /// frames are whole.
    #[inline(always)]
    fn local_addresses(&self) -> impl Iterator<Item = usize> {
        let (code, interpreter) = (self.raw.code_address(), self.frames.interpreter);
        // SAFETY: a whole frame owns its code, which tells how many variables it has.
        unsafe {
            let is_code =
                self.raw.runs_code() && read::<usize>(code + layout::TYPE) == interpreter.code_type;
            let count =
                if is_code { read::<u32>(code + interpreter.layout.code_local_count) } else { 0 };
            let first = self.raw.address + interpreter.layout.frame_locals;
            (0..count as usize).map(move |index| read::<usize>(first + 8 * index) & !REFERENCE_TAGS)
        }
    }

    /// Its file and its function.
    pub fn names(&self) -> Option<[Vec<u8>; 2]> {
        let (code, interpreter) = (self.code()?, self.frames.interpreter);
        let fields = [interpreter.layout.code_file, interpreter.layout.code_name];
        // SAFETY: live code holds references to both strings.
        Some(fields.map(|field| unsafe { interpreter.text(read(code + field)) }))
    }
}

impl Interpreter {
    /// # Safety
    /// `string` must be a live `str`.
    pub(super) unsafe fn text(&self, string: usize) -> Vec<u8> {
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
