//! What a facade holds, besides its symbols.
//!
//!     stubs (code)                                table (data)
//!     ┌─────────────────────────────────────┐     ┌───────────────────┐
//!     │  0  jump to this stub's target ─────┼──┐  │ count             │
//!     │  8  call `missing` with the name ───┼─┐│  │ distance to stubs │
//!     │ 32  the symbol's name               │ └┼─▶│ missing           │
//!     ├─────────────────────────────────────┤  └─▶│ target of stub 0  │
//!     │     the next stub …                 │     │ …                 │
//!
//! The library behind the facade fills in the table. A stub that it does not serve gets its own
//! second half as its target.

use std::ffi::CStr;

pub const TABLE_SYMBOL: &CStr = c"memhook_facade_table";

/// Words of the table.
pub const COUNT: usize = 0;
pub const DISTANCE_TO_STUBS: usize = 1;
pub const MISSING: usize = 2;
pub const FIRST_TARGET: usize = 3;

pub const STUB_BYTES: usize = 128;
pub const REFUSAL_OFFSET: usize = 8;
pub const NAME_OFFSET: usize = 32;
pub const MAX_NAME_BYTES: usize = STUB_BYTES - NAME_OFFSET - 1;

/// `target` and `missing` are the distances of those words from the stub's start.
pub fn stub(name: &str, target: u32, missing: u32) -> Vec<u8> {
    let mut stub = instructions(target, missing);
    stub.resize(NAME_OFFSET, 0);
    stub.extend(name.bytes());
    stub.resize(STUB_BYTES, 0);
    stub
}

/// A distance counts from the end of its instruction.
#[cfg(target_arch = "x86_64")]
fn instructions(target: u32, missing: u32) -> Vec<u8> {
    let with = |opcode: &[u8], distance: u32| [opcode, &distance.to_le_bytes()].concat();
    [
        with(&[0xff, 0x25], target - 6), // jmp *target(%rip)
        vec![0xcc, 0xcc],                // int3, as padding
        with(&[0x48, 0x8d, 0x3d], NAME_OFFSET as u32 - 15), // lea name(%rip), %rdi
        with(&[0xff, 0x25], missing - 21), // jmp *missing(%rip)
    ]
    .concat()
}

/// A distance counts from the start of its instruction, and reaches 1 MiB.
#[cfg(target_arch = "aarch64")]
fn instructions(target: u32, missing: u32) -> Vec<u8> {
    assert!(target < 1 << 20, "too many functions for one facade");
    let with = |opcode: u32, distance: u32| opcode | (distance / 4) << 5;
    let words = [
        with(0x5800_0010, target),                 // ldr x16, target
        0xd61f_0200,                               // br x16
        with(0x1000_0000, NAME_OFFSET as u32 - 8), // adr x0, name
        with(0x5800_0010, missing - 12),           // ldr x16, missing
        0xd61f_0200,                               // br x16
    ];
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}
