//! Memory that belongs to a context: plain, pitched, managed, pinned and registered.

use super::Driver;
use super::blocks::Origin;
use super::books::{Kind, Place};
use crate::machine::MACHINE;
use crate::raw::exports::{Export, exports};
use crate::raw::pages;
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require, valid};

const PITCH_ALIGNMENT_BYTES: usize = 512;
const ATTACH_GLOBAL: u32 = 1;
const ATTACH_HOST: u32 = 2;

impl Driver {
    fn allocate(&mut self, out: Ptr<usize>, bytes: usize, kind: Kind) -> Result {
        let context = self.current_context()?;
        valid(!out.is_null() && bytes > 0)?;
        self.forbid_unsafe_call()?;
        let place = Place(kind, self.contexts[context].device);
        let (origin, address) = match kind {
            Kind::Pinned => {
                (Origin::HostAllocated, self.books.take(place, bytes, || pages::new_pinned(bytes))?)
            }
            _ => (Origin::Plain, self.books.take(place, bytes, || pages::new(bytes, 0, true))?),
        };
        self.add_block(address, bytes, origin, place, context);
        out.set(address)
    }

    fn allocate_pitched(
        &mut self,
        out: Ptr<usize>,
        pitch: Ptr<usize>,
        width_bytes: usize,
        rows: usize,
        element_bytes: u32,
    ) -> Result {
        valid(!pitch.is_null() && [4, 8, 16].contains(&element_bytes))?;
        let row_bytes = width_bytes.checked_next_multiple_of(PITCH_ALIGNMENT_BYTES).unwrap_or(0);
        self.allocate(out, row_bytes.checked_mul(rows).unwrap_or(0), Kind::Device)?;
        pitch.set(row_bytes)
    }

    pub(super) fn free(&mut self, address: usize) -> Result {
        if address == 0 {
            return Ok(());
        }
        self.forbid_unsafe_call()?;
        match self.block_at(address)?.origin {
            Origin::Graph { is_live: true, .. } => self.free_graph_block(address),
            Origin::Plain | Origin::Pool(_) | Origin::Imported => self.delete_block(address),
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }

    fn free_on_host(&mut self, address: usize, origin: Origin, otherwise: Error) -> Result {
        require(self.block_at(address).is_ok_and(|block| block.origin == origin), otherwise)?;
        self.forbid_unsafe_call().map(|()| self.delete_block(address))
    }

    fn register(&mut self, address: usize, bytes: usize) -> Result {
        let context = self.current_context()?;
        valid(address != 0 && bytes > 0)?;
        require(
            self.block_overlapping(address, bytes).is_none(),
            Error::HOST_MEMORY_ALREADY_REGISTERED,
        )?;
        self.forbid_unsafe_call()?;
        let place = Place(Kind::Pinned, self.contexts[context].device);
        self.books.take(place, bytes, || Some(()))?;
        self.add_block(address, bytes, Origin::HostRegistered, place, context);
        Ok(())
    }

    fn memory_info(&mut self, free_bytes: Ptr<usize>, total_bytes: Ptr<usize>) -> Result {
        free_bytes.offer(self.books.free_bytes(self.contexts[self.current_context()?].device));
        total_bytes.offer(MACHINE.capacity_bytes);
        Ok(())
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuMemAlloc_v2" => |driver: &mut Driver, out: Ptr<usize>, bytes: usize| driver.allocate(out, bytes, Kind::Device),
        "cuMemAllocPitch_v2" => Driver::allocate_pitched,
        "cuMemAllocManaged" => |driver: &mut Driver, out: Ptr<usize>, bytes: usize, flags: u32| {
            valid(flags == ATTACH_GLOBAL || flags == ATTACH_HOST)?;
            driver.allocate(out, bytes, Kind::Managed)
        },
        "cuMemHostAlloc" | "cuMemAllocHost_v2" => |driver: &mut Driver, out: Ptr<usize>, bytes: usize| {
            driver.allocate(out, bytes, Kind::Pinned)
        },
        "cuMemFree_v2" => Driver::free,
        "cuMemFreeHost" => |driver: &mut Driver, address: usize| match address {
            0 => Ok(()),
            _ => driver.free_on_host(address, Origin::HostAllocated, Error::INVALID_VALUE),
        },
        "cuMemHostRegister" | "cuMemHostRegister_v2" => Driver::register,
        "cuMemHostUnregister" => |driver: &mut Driver, address: usize| {
            driver.free_on_host(address, Origin::HostRegistered, Error::HOST_MEMORY_NOT_REGISTERED)
        },
        "cuMemHostGetDevicePointer_v2" => |driver: &mut Driver, out: Ptr<usize>, address: usize| {
            valid(driver.block_overlapping(address, 1).is_some_and(|it| it.place.0 == Kind::Pinned))?;
            out.set(address)
        },
        "cuMemGetInfo_v2" => Driver::memory_info,
    }
}
