//! The location table of CPython 3.11 and later, as its `InternalDocs/code_objects.md` gives it.
//!
//! `PyCode_Addr2Line` reads it from the start each time, which is quadratic in a long module.

const ENTRY_START: u8 = 0x80;
const NO_LOCATION: u8 = 15;

/// The start of some entry.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    table_offset: u32,
    instruction_offset: u32,
    lines_from_first: i32,
}

impl Cursor {
    /// How many lines after the code's first the instruction at that byte offset is, if on any.
    pub fn seek(&mut self, table: &[u8], instruction_offset: u32) -> Option<i32> {
        if instruction_offset < self.instruction_offset {
            *self = Self::default();
        }
        loop {
            let (&head, rest) = table.get(self.table_offset as usize..)?.split_first()?;
            let form = head >> 3 & 15;
            let lines_from_first = self.lines_from_first.wrapping_add(match form {
                10..=12 => i32::from(form - 10),
                13 | 14 => signed_number(rest),
                _ => 0,
            });
            let end = self.instruction_offset + 2 * (u32::from(head & 7) + 1);
            if instruction_offset < end {
                return (form != NO_LOCATION).then_some(lines_from_first);
            }
            let entry_bytes = 1 + rest.iter().take_while(|&&byte| byte < ENTRY_START).count();
            let table_offset = self.table_offset + entry_bytes as u32;
            *self = Self { table_offset, instruction_offset: end, lines_from_first };
        }
    }
}

/// Six bits a byte, lowest first, under a flag that more follow. The lowest bit is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let mut number = 0;
    for (byte, shift) in bytes.iter().zip((0..32).step_by(6)) {
        number |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    let magnitude = (number >> 1) as i32;
    if number & 1 == 1 { -magnitude } else { magnitude }
}
