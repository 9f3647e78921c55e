//! Where each CPython version keeps what we read, from its headers.

pub const TYPE: usize = 8;
pub const TYPE_NAME: usize = 24;
pub const TYPE_BASIC_SIZE: usize = 32;
pub const TYPE_DEALLOC: usize = 48;
pub const TYPE_FLAGS: usize = 168;
pub const TYPE_TRAVERSE: usize = 184;
pub const TYPE_MEMBERS: usize = 240;
pub const TYPE_BASE: usize = 256;
pub const TYPE_DICT: usize = 264;
pub const TYPE_DICT_OFFSET: usize = 288;
pub const TYPE_MRO: usize = 344;
pub const TYPE_SUBCLASSES: usize = 360;
pub const HAS_INLINE_VALUES: u64 = 1 << 2;
pub const HAS_MANAGED_DICT: u64 = 1 << 4;
pub const IS_HEAP_TYPE: u64 = 1 << 9;
pub const IS_LIST: u64 = 1 << 25;
pub const IS_TUPLE: u64 = 1 << 26;
pub const IS_STRING: u64 = 1 << 28;
pub const IS_DICT: u64 = 1 << 29;
pub const IS_EXCEPTION: u64 = 1 << 30;
pub const IS_TYPE: u64 = 1 << 31;
pub const SEQUENCE_LENGTH: usize = 16;
pub const LIST_ITEMS: usize = 24;
/// What a cell holds, and what a weak reference refers to.
pub const REFERENT: usize = 16;
/// Of a member's descriptor: its class, and its `PyMemberDef`, which has a kind and an offset.
pub const DESCRIPTOR_CLASS: usize = 16;
pub const DESCRIPTOR_MEMBER: usize = 40;
pub const MEMBER_KIND: usize = 8;
pub const MEMBER_OFFSET: usize = 16;
pub const MEMBER_BYTES: usize = 40;
pub const OBJECT_MEMBER: i32 = 16;
pub const OPTIONAL_OBJECT_MEMBER: i32 = 6;
/// From 3.11 most instances keep their dict before their header.
pub const MANAGED_DICT: isize = -24;
pub const VALUES_ARE_VALID: usize = 3;
/// Of a dict's keys. The entries follow the indices.
pub const KEYS_LOG_INDICES_BYTES: usize = 9;
pub const KEYS_COUNT: usize = 24;
pub const KEYS_INDICES: usize = 32;
/// Of `numpy.ndarray`.
pub const ARRAY_BASE: usize = 48;
/// From 3.11 a frame object only points to its frame.
pub const FRAME_OF_OBJECT: usize = 24;
/// From 3.14 a frame's references have tag bits.
pub const REFERENCE_TAGS: usize = 3;
/// The names of plain variables, of cells and of the closure; and from 3.11 of all together.
pub const CODE_NAMES_BY_KIND: [usize; 3] = [72, 88, 80];
pub const CODE_NAMES: usize = 96;
pub const CODE_LOCATIONS: usize = 136;
pub const BYTES_LENGTH: usize = 16;
pub const BYTES_DATA: usize = 32;
pub const STRING_LENGTH: usize = 16;
pub const STRING_STATE: usize = 32;
pub const STRING_IS_COMPACT: u32 = 0x20;
pub const STRING_IS_ASCII: u32 = 0x40;
pub const OWNED_BY_GENERATOR: u8 = 1;
/// From this value on, a frame only marks where C entered the interpreter.
pub const OWNED_BY_INTERPRETER: u8 = 3;

#[derive(Clone, Copy)]
pub enum FrameKind {
    /// Until 3.10 each frame is an object, with a native call of the interpreter of its own.
    Objects { instruction_bytes: i32 },
    Inline {
        /// In the code object. A frame that has not got this far is still being built.
        first_traceable: usize,
        first_line: usize,
    },
}

/// Where an instance keeps the values of its attributes until it needs a dict.
#[derive(Clone, Copy)]
pub enum InlineValues {
    /// Behind a pointer that comes before the dict's.
    Pointer,
    /// Behind the dict's pointer, which is then odd.
    InPlaceOfDict,
    AfterFields,
}

const ADDRESS_MASK: u64 = (1 << 48) - 1;

#[derive(Clone, Copy)]
pub struct Layout {
    /// From the thread state to its newest frame: one pointer to follow, or two.
    pub current_frame: (usize, Option<usize>),
    pub frame_previous: usize,
    pub frame_code: usize,
    /// The offset and mask of the last instruction: a number until 3.10, then its address.
    pub frame_position: (usize, u64),
    /// The offset and mask of two bytes: the entry flag that 3.11 has in place of marker frames,
    /// and the owner.
    pub frame_flags: (usize, u16),
    pub frame_locals: usize,
    pub frames: FrameKind,
    pub code_local_count: usize,
    pub code_file: usize,
    pub code_name: usize,
    /// Debug and free-threaded builds differ in this, and so are refused. From 3.11 it is also
    /// where the instructions start.
    pub code_basic_size: usize,
    /// Where the characters of an ASCII string start, and those of any other.
    pub string_data: (usize, usize),
    pub tuple_items: usize,
    pub inline_values: Option<InlineValues>,
    /// In a class, the names that go with those values.
    pub shared_keys: usize,
    pub function_code: usize,
    /// From 3.11 a generator has its frame inside it.
    pub generator_frame: Option<usize>,
    /// From the thread state to the first item; in an item, the exception and the next item.
    pub handled_exceptions: (usize, usize, usize),
}

const V3_9: Layout = Layout {
    current_frame: (24, None),
    frame_previous: 24,
    frame_code: 32,
    frame_position: (104, u32::MAX as u64),
    frame_flags: (0, 0),
    frame_locals: 360,
    frames: FrameKind::Objects { instruction_bytes: 1 },
    code_local_count: 28,
    code_file: 104,
    code_name: 112,
    code_basic_size: 176,
    string_data: (48, 72),
    tuple_items: 24,
    inline_values: None,
    shared_keys: 864,
    function_code: 16,
    generator_frame: None,
    handled_exceptions: (144, 8, 24),
};
const V3_10: Layout = Layout {
    frame_position: (96, u32::MAX as u64),
    frame_locals: 352,
    frames: FrameKind::Objects { instruction_bytes: 2 },
    function_code: 48,
    ..V3_9
};
const V3_11: Layout = Layout {
    current_frame: (56, Some(8)),
    frame_previous: 48,
    frame_position: (56, ADDRESS_MASK),
    frame_flags: (68, 0xFFFF),
    frame_locals: 72,
    frames: FrameKind::Inline { first_traceable: 168, first_line: 72 },
    code_local_count: 80,
    code_file: 112,
    code_name: 128,
    code_basic_size: 184,
    inline_values: Some(InlineValues::Pointer),
    shared_keys: 872,
    generator_frame: Some(80),
    handled_exceptions: (120, 0, 8),
    ..V3_10
};
const V3_12: Layout = Layout {
    current_frame: (56, Some(0)),
    frame_previous: 8,
    frame_code: 0,
    frame_flags: (69, 0xFF00),
    frames: FrameKind::Inline { first_traceable: 176, first_line: 68 },
    code_basic_size: 192,
    string_data: (40, 56),
    inline_values: Some(InlineValues::InPlaceOfDict),
    shared_keys: 880,
    generator_frame: Some(72),
    handled_exceptions: (104, 0, 8),
    ..V3_11
};
const V3_13: Layout = Layout {
    current_frame: (72, None),
    frames: FrameKind::Inline { first_traceable: 184, first_line: 68 },
    code_basic_size: 200,
    inline_values: Some(InlineValues::AfterFields),
    handled_exceptions: (120, 0, 8),
    ..V3_12
};
const V3_14: Layout = Layout {
    frame_flags: (73, 0xFF00),
    frame_locals: 80,
    frames: FrameKind::Inline { first_traceable: 192, first_line: 68 },
    code_basic_size: 208,
    tuple_items: 32,
    ..V3_13
};

pub fn of_version(minor: u8) -> Option<Layout> {
    [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14].get(usize::from(minor.checked_sub(9)?)).copied()
}
