//! Where each CPython version keeps what we read, from its headers.

pub const TYPE: usize = 8;
pub const TYPE_BASIC_SIZE: usize = 32;
pub const TYPE_DEALLOC: usize = 48;
pub const STRING_LENGTH: usize = 16;
pub const STRING_STATE: usize = 32;
pub const STRING_IS_COMPACT: u32 = 0x20;
pub const STRING_IS_ASCII: u32 = 0x40;
pub const OWNED_BY_GENERATOR: u8 = 1;
/// From this value on, a frame only marks where C entered the interpreter.
pub const OWNED_BY_INTERPRETER: u8 = 3;

#[derive(Clone, Copy)]
pub enum Frames {
    /// Until 3.10 each frame is an object, with a native call of the interpreter of its own.
    Objects { last_instruction: usize, instruction_bytes: i32 },
    Inline {
        owner: usize,
        instruction: usize,
        /// In the code object. A frame that has not got this far is still being built.
        first_traceable: usize,
        /// Only 3.11 has this flag in place of marker frames.
        is_entry: Option<usize>,
    },
}

#[derive(Clone, Copy)]
pub struct Layout {
    /// From the thread state to its newest frame: one pointer to follow, or two.
    pub current_frame: (usize, Option<usize>),
    pub frame_previous: usize,
    pub frame_code: usize,
    pub frames: Frames,
    pub code_file: usize,
    pub code_name: usize,
    /// Debug and free-threaded builds differ in this, and so are refused. From 3.11 it is also
    /// where the instructions start.
    pub code_basic_size: usize,
    /// Where the characters of an ASCII string start, and those of any other.
    pub string_data: (usize, usize),
}

const V3_9: Layout = Layout {
    current_frame: (24, None),
    frame_previous: 24,
    frame_code: 32,
    frames: Frames::Objects { last_instruction: 104, instruction_bytes: 1 },
    code_file: 104,
    code_name: 112,
    code_basic_size: 176,
    string_data: (48, 72),
};
const V3_10: Layout =
    Layout { frames: Frames::Objects { last_instruction: 96, instruction_bytes: 2 }, ..V3_9 };
const V3_11: Layout = Layout {
    current_frame: (56, Some(8)),
    frame_previous: 48,
    frames: Frames::Inline { owner: 69, instruction: 56, first_traceable: 168, is_entry: Some(68) },
    code_file: 112,
    code_name: 128,
    code_basic_size: 184,
    ..V3_10
};
const V3_12: Layout = Layout {
    current_frame: (56, Some(0)),
    frame_previous: 8,
    frame_code: 0,
    frames: Frames::Inline { owner: 70, instruction: 56, first_traceable: 176, is_entry: None },
    code_basic_size: 192,
    string_data: (40, 56),
    ..V3_11
};
const V3_13: Layout = Layout {
    current_frame: (72, None),
    frames: Frames::Inline { owner: 70, instruction: 56, first_traceable: 184, is_entry: None },
    code_basic_size: 200,
    ..V3_12
};
const V3_14: Layout = Layout {
    frames: Frames::Inline { owner: 74, instruction: 56, first_traceable: 192, is_entry: None },
    code_basic_size: 208,
    ..V3_13
};

pub fn of_version(minor: u8) -> Option<Layout> {
    [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14].get(usize::from(minor.checked_sub(9)?)).copied()
}
