//! Virtual memory management. Physical memory lives until it has no references and no mappings.

use super::Driver;
use super::backing::Backing;
use super::blocks::Origin;
use super::books::{Kind, Location, Place, TYPE_PINNED};
use super::sharing::BY_DESCRIPTOR;
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pages::{self, GRANULE_BYTES};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require, valid};

/// `CUmemAllocationProp`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Properties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: Location,
    pub unused: [usize; 2],
}

pub struct Physical {
    pub properties: Properties,
    pub place: Place,
    pub backing: Backing,
    references: usize,
    pub mappings: usize,
    pub is_exported: bool,
}

pub fn is_granular(bytes: usize) -> bool {
    bytes > 0 && bytes.is_multiple_of(GRANULE_BYTES)
}

impl Driver {
    fn reserve_addresses(
        &mut self,
        out: Ptr<usize>,
        bytes: usize,
        alignment: usize,
        _hint: usize,
        flags: usize,
    ) -> Result {
        valid(!out.is_null() && is_granular(bytes) && flags == 0 && alignment.count_ones() <= 1)?;
        let address = pages::new(bytes, alignment, false).ok_or(Error::OUT_OF_MEMORY)?;
        self.reservations.insert(address, bytes);
        out.set(address)
    }

    fn free_addresses(&mut self, address: usize, bytes: usize) -> Result {
        valid(self.reservations.get(&address) == Some(&bytes))?;
        valid(self.block_overlapping(address, bytes).is_none())?;
        pages::delete(address, bytes);
        self.reservations.remove(&address);
        Ok(())
    }

    pub(super) fn add_physical(
        &mut self,
        properties: Properties,
        place: Place,
        backing: Backing,
    ) -> Handle {
        self.physicals.add(Physical {
            properties,
            place,
            backing,
            references: 1,
            mappings: 0,
            is_exported: false,
        })
    }

    pub(super) fn physical(&mut self, handle: Handle) -> Result<&mut Physical> {
        let physical = self.physicals.find(handle, Error::INVALID_VALUE)?;
        valid(physical.references > 0).map(|()| physical)
    }

    fn delete_physical_if_unused(&mut self, handle: Handle) {
        let Physical { place, backing, references: 0, mappings: 0, is_exported, .. } =
            self.physicals[handle]
        else {
            return;
        };
        if place.0 != Kind::Borrowed {
            self.books.give_back(place, backing.bytes);
            // Importers keep the bytes, though this process no longer answers for them.
            if !is_exported {
                self.shared_file.delete(backing);
            }
        }
        self.physicals.remove(handle);
    }

    pub(super) fn unmap_physical(&mut self, handle: Handle) {
        self.physicals[handle].mappings -= 1;
        self.delete_physical_if_unused(handle);
    }

    fn create_physical(
        &mut self,
        out: Ptr<Handle>,
        bytes: usize,
        properties: Ptr<Properties>,
        flags: usize,
    ) -> Result {
        let properties = properties.get()?;
        valid(
            !out.is_null()
                && is_granular(bytes)
                && flags == 0
                && properties.allocation_type == TYPE_PINNED,
        )?;
        require(properties.handle_types & !BY_DESCRIPTOR == 0, Error::NOT_SUPPORTED)?;
        let place = properties.location.place(TYPE_PINNED)?;
        let backing = self.books.take(place, bytes, || self.shared_file.add(bytes))?;
        out.set(self.add_physical(properties, place, backing))
    }

    fn release_physical(&mut self, handle: Handle) -> Result {
        self.physical(handle)?.references -= 1;
        self.delete_physical_if_unused(handle);
        Ok(())
    }

    fn retain_physical(&mut self, out: Ptr<Handle>, address: usize) -> Result {
        let Some(Origin::Mapping(handle)) = self.block_overlapping(address, 1).map(|it| it.origin)
        else {
            return Err(Error::INVALID_VALUE);
        };
        out.set(handle).map(|()| self.physicals[handle].references += 1)
    }

    fn map(
        &mut self,
        address: usize,
        bytes: usize,
        offset: usize,
        handle: Handle,
        flags: usize,
    ) -> Result {
        let Physical { place, backing, .. } = *self.physical(handle)?;
        valid(
            is_granular(address)
                && is_granular(bytes)
                && bytes <= backing.bytes
                && offset == 0
                && flags == 0,
        )?;
        let around = self.reservations.range(..=address).next_back();
        valid(around.is_some_and(|(start, size)| address.saturating_add(bytes) <= start + size))?;
        valid(self.block_overlapping(address, bytes).is_none())?;
        require(backing.map(address, bytes), Error::OUT_OF_MEMORY)?;
        self.physicals[handle].mappings += 1;
        self.add_block(address, bytes, Origin::Mapping(handle), place, 0);
        Ok(())
    }

    /// The range must be exactly a run of whole mappings.
    fn mappings_in(&mut self, mut address: usize, mut bytes: usize) -> Result<Vec<usize>> {
        valid(bytes > 0)?;
        let mut starts = Vec::new();
        while bytes > 0 {
            let block = self.block_at(address)?;
            valid(matches!(block.origin, Origin::Mapping(_)) && block.bytes <= bytes)?;
            starts.push(address);
            (address, bytes) = (address + block.bytes, bytes - block.bytes);
        }
        Ok(starts)
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuMemGetAllocationGranularity" | "cuMulticastGetGranularity" => |out: Ptr<usize>, properties: usize| {
            valid(properties != 0).and_then(|()| out.set(GRANULE_BYTES))
        },
        "cuMemAddressReserve" => Driver::reserve_addresses,
        "cuMemAddressFree" => Driver::free_addresses,
        "cuMemCreate" => Driver::create_physical,
        "cuMemRelease" => Driver::release_physical,
        "cuMemRetainAllocationHandle" => Driver::retain_physical,
        "cuMemGetAllocationPropertiesFromHandle" => |driver: &mut Driver, out: Ptr<Properties>, handle: Handle| {
            out.set(driver.physical(handle)?.properties)
        },
        "cuMemMap" => Driver::map,
        "cuMemUnmap" => |driver: &mut Driver, address: usize, bytes: usize| {
            driver.mappings_in(address, bytes)?.into_iter().for_each(|start| driver.delete_block(start));
            Ok(())
        },
        "cuMemSetAccess" => |driver: &mut Driver, address: usize, bytes: usize, rights: usize, count: usize| {
            valid(rights != 0 && count > 0).and(driver.mappings_in(address, bytes).map(drop))
        },
    }
}
