//! A fast path for consecutive heap records of one lane, with no other record between them.

use super::books::Books;
use super::heap::{HEAP, Heap};
use super::lanes::Caller;
use super::origins::Origins;
use memhook_format::chunk::{HeapRecords, Malformed};

pub struct HeapKeeper<'a> {
    pub heap: &'a mut Heap,
    pub books: &'a mut Books,
    pub caller: Caller<'a>,
    /// A call, and the origin that it has if the Python path alone names its line.
    pub of_python_line: Option<(u64, u32)>,
}

impl HeapKeeper<'_> {
    #[inline(never)]
    fn origin(&mut self, bytes: u64, api: u64, stack: u64) -> Result<u32, Malformed> {
        (self.caller.api, self.caller.stack_number) = (Origins::heap_api(api), stack);
        if !self.caller.is_named_by_python(stack) {
            return self.caller.origin(HEAP, bytes);
        }
        let origin = self.caller.origin_of_python_line(HEAP, bytes);
        self.of_python_line = Some((api, origin)).filter(|_| !self.caller.detail.sizes);
        Ok(origin)
    }
}

impl HeapRecords for HeapKeeper<'_> {
    #[inline(always)]
    fn free(&mut self, address: u64) {
        self.heap.free(self.books, address);
    }

    #[inline(always)]
    fn allocate(
        &mut self,
        address: u64,
        bytes: u64,
        api: u64,
        stack: u64,
    ) -> Result<(), Malformed> {
        let origin = match self.of_python_line {
            Some((last_api, origin))
                if last_api == api && self.caller.is_named_by_python(stack) =>
            {
                origin
            }
            _ => self.origin(bytes, api, stack)?,
        };
        self.heap.allocate(self.books, address, bytes, origin)
    }

    #[inline(always)]
    fn native_frame(
        &mut self,
        dropped: u64,
        address: u64,
        is_innermost: bool,
    ) -> Result<(), Malformed> {
        let Caller { lane, origins, detail, .. } = &mut self.caller;
        lane.enter_native(dropped, address)?;
        if is_innermost {
            lane.number_native_path(origins, detail.stacks);
        }
        Ok(())
    }
}

/// Keeps only the stacks, which other layers may use too.
pub struct HeapSkipper<'a>(pub HeapKeeper<'a>);

impl HeapRecords for HeapSkipper<'_> {
    const WANTS_BLOCKS: bool = false;

    fn free(&mut self, _: u64) {}

    fn allocate(&mut self, _: u64, _: u64, _: u64, _: u64) -> Result<(), Malformed> {
        Ok(())
    }

    #[inline(always)]
    fn native_frame(
        &mut self,
        dropped: u64,
        address: u64,
        is_innermost: bool,
    ) -> Result<(), Malformed> {
        self.0.native_frame(dropped, address, is_innermost)
    }
}
