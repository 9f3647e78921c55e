//! How to get from one frame to its caller's, boiled down from a binary's `.eh_frame`.

use crate::raw::arch::{self, DWARF_FRAME_POINTER, DWARF_RETURN_ADDRESS, DWARF_STACK_POINTER};
use crate::raw::elf::Module;
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow,
};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
}

/// What the canonical frame address, the caller's stack pointer, is an offset from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    StackPointer,
    FramePointer,
    /// It is stored at that offset from the frame pointer: GCC's way to realign a stack.
    Stored,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SavedFramePointer {
    Unchanged,
    AtFrameAddress(i32),
    AtFramePointer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Step {
        base: Base,
        offset: i32,
        return_address_offset: i32,
        frame_pointer: SavedFramePointer,
    },
    /// The thread's first frame.
    Outermost,
    Unknown,
}

/// Where one step led, and what it read on the way.
pub struct Step {
    pub caller: Registers,
    /// Its slot, and what that held.
    pub return_address: (usize, usize),
    pub frame_address_slot: Option<usize>,
    pub frame_pointer_slot: Option<usize>,
    pub used_frame_pointer: bool,
}

impl Rule {
    #[inline(always)]
    pub fn apply(
        self,
        from: Registers,
        mut read: impl FnMut(usize) -> Option<usize>,
    ) -> Option<Step> {
        let Self::Step { base, offset, return_address_offset, frame_pointer } = self else {
            return None;
        };
        let register = if base == Base::StackPointer { from.sp } else { from.fp };
        let sum = register.wrapping_add_signed(offset as isize);
        let frame_address_slot = (base == Base::Stored).then_some(sum);
        let sp = frame_address_slot.map_or(Some(sum), &mut read).filter(|&sp| sp > from.sp)?;
        let frame_pointer_slot = match frame_pointer {
            SavedFramePointer::Unchanged => None,
            SavedFramePointer::AtFrameAddress(offset) => {
                Some(sp.wrapping_add_signed(offset as isize))
            }
            SavedFramePointer::AtFramePointer => Some(from.fp),
        };
        let fp = frame_pointer_slot.map_or(Some(from.fp), &mut read)?;
        let return_address_slot = sp.wrapping_add_signed(return_address_offset as isize);
        let return_address = (return_address_slot, read(return_address_slot)?);
        let pc = arch::plain_return_address(return_address.1);
        Some(Step {
            caller: Registers { pc, sp, fp },
            return_address,
            frame_address_slot,
            frame_pointer_slot,
            used_frame_pointer: base != Base::StackPointer
                || frame_pointer == SavedFramePointer::AtFramePointer,
        })
    }
}

/// Reading a rule means running a function's whole table up to it. Static initialisers have
/// thousands of calls, so the whole table of a function this long is kept.
const LONG_FUNCTION_BYTES: u64 = 4096;

#[derive(Default)]
pub struct RuleReader {
    /// It is large, and slow to make.
    context: Option<Box<UnwindContext<usize>>>,
    /// By start address: the end, and the rule.
    rows: BTreeMap<u64, (u64, Rule)>,
}

impl RuleReader {
    /// The rule at the call that returns to `return_address`, if its row was kept.
    pub fn recall(&self, return_address: usize) -> Option<Rule> {
        let address = return_address as u64 - 1;
        self.rows
            .range(..=address)
            .next_back()
            .filter(|(_, (end, _))| address < *end)
            .map(|(_, (_, rule))| *rule)
    }

    pub fn forget_addresses(&mut self) {
        self.rows.clear();
    }

    pub fn read(&mut self, module: &Module, return_address: usize) -> Option<Rule> {
        let address = return_address as u64 - 1;
        let header_address = module.eh_frame_header_address()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header_address as u64);
        let header = EhFrameHdr::new(module.bytes_from(header_address)?, NativeEndian)
            .parse(&bases, 8)
            .ok()?;
        let section_address = header.eh_frame_ptr().direct().ok()?;
        let mut section = EhFrame::new(module.bytes_from(section_address as usize)?, NativeEndian);
        if cfg!(target_arch = "aarch64") {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        let bases = bases.set_eh_frame(section_address);
        let entry = header
            .table()?
            .fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
            .ok()?;
        let (context, encoding) = (self.context.get_or_insert_default(), entry.cie().encoding());
        let mut keep = |row: &UnwindTableRow<usize>| {
            let rule = boil_down(row, &section, encoding).unwrap_or(Rule::Unknown);
            self.rows.insert(row.start_address(), (row.end_address(), rule));
        };
        if entry.len() < LONG_FUNCTION_BYTES {
            keep(entry.unwind_info_for_address(&section, &bases, context, address).ok()?);
        } else {
            let mut table = entry.rows(&section, &bases, context).ok()?;
            while let Ok(Some(row)) = table.next_row() {
                keep(row);
            }
        }
        self.recall(return_address)
    }
}

fn boil_down(
    row: &UnwindTableRow<usize>,
    section: &EhFrame<EndianSlice<NativeEndian>>,
    encoding: gimli::Encoding,
) -> Option<Rule> {
    // The offset in an expression "frame pointer + offset", and whether it then reads memory.
    let from_frame_pointer = |expression: &UnwindExpression<usize>| {
        let mut operations = expression.get(section).ok()?.operations(encoding);
        match [(); 3].map(|()| operations.next().ok()) {
            [
                Some(Some(Operation::RegisterOffset {
                    register: Register(DWARF_FRAME_POINTER),
                    offset,
                    ..
                })),
                Some(then),
                Some(None),
            ] => matches!(then, None | Some(Operation::Deref { .. }))
                .then_some((offset, then.is_some())),
            _ => None,
        }
    };
    let return_address_offset = match row.register(Register(DWARF_RETURN_ADDRESS)) {
        Some(RegisterRule::Offset(offset)) => offset.try_into().ok()?,
        None | Some(RegisterRule::Undefined) => return Some(Rule::Outermost),
        _ => return None,
    };
    let (base, offset) = match row.cfa() {
        CfaRule::RegisterAndOffset { register: Register(DWARF_STACK_POINTER), offset } => {
            (Base::StackPointer, *offset)
        }
        CfaRule::RegisterAndOffset { register: Register(DWARF_FRAME_POINTER), offset } => {
            (Base::FramePointer, *offset)
        }
        CfaRule::Expression(expression) => {
            (Base::Stored, from_frame_pointer(expression).filter(|&(_, reads)| reads)?.0)
        }
        CfaRule::RegisterAndOffset { .. } => return None,
    };
    let frame_pointer = match row.register(Register(DWARF_FRAME_POINTER)) {
        None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => {
            SavedFramePointer::Unchanged
        }
        Some(RegisterRule::Offset(offset)) => {
            SavedFramePointer::AtFrameAddress(offset.try_into().ok()?)
        }
        Some(RegisterRule::Expression(expression))
            if from_frame_pointer(&expression) == Some((0, false)) =>
        {
            SavedFramePointer::AtFramePointer
        }
        _ => return None,
    };
    Some(Rule::Step { base, offset: offset.try_into().ok()?, return_address_offset, frame_pointer })
}
