//! The unified address space: which block an address lies in, and how each kind of block ends.

use super::Driver;
use super::backing::Backing;
use super::books::{Kind, Place};
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pages;
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Plain,
    HostAllocated,
    HostRegistered,
    Pool(Handle),
    Graph { is_live: bool, has_free_node: bool },
    Mapping(Handle),
    Opened(Backing),
    Imported,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub address: usize,
    pub bytes: usize,
    pub origin: Origin,
    pub place: Place,
    /// The context that it ends with, or 0.
    pub owner: Handle,
    /// For a graph's block, and for one that was opened from another process.
    pub references: usize,
    pub exported: Option<Backing>,
}

impl Driver {
    pub(super) fn add_block(
        &mut self,
        address: usize,
        bytes: usize,
        origin: Origin,
        place: Place,
        owner: Handle,
    ) {
        let block = Block { address, bytes, origin, place, owner, references: 0, exported: None };
        self.blocks.insert(address, block);
    }

    pub(super) fn block_overlapping(&self, address: usize, bytes: usize) -> Option<Block> {
        let (_, block) = self.blocks.range(..address.saturating_add(bytes)).next_back()?;
        (block.address + block.bytes > address).then_some(*block)
    }

    pub(super) fn block_at(&mut self, address: usize) -> Result<&mut Block> {
        self.blocks.get_mut(&address).ok_or(Error::INVALID_VALUE)
    }

    pub(super) fn delete_block(&mut self, address: usize) {
        let Some(Block { bytes, origin, place, exported, .. }) = self.blocks.remove(&address)
        else {
            return;
        };
        match origin {
            Origin::Plain | Origin::HostAllocated | Origin::HostRegistered => {
                self.books.give_back(place, bytes)
            }
            Origin::Pool(pool) => self.return_to_pool(pool, bytes),
            Origin::Mapping(physical) => self.unmap_physical(physical),
            Origin::Graph { .. } | Origin::Opened(_) | Origin::Imported => {}
        }
        match origin {
            Origin::HostRegistered => {}
            Origin::HostAllocated => pages::delete_pinned(address, bytes),
            Origin::Mapping(_) => pages::replace(address, bytes, false),
            _ => pages::delete(address, bytes),
        }
        exported.inspect(|&backing| self.shared_file.delete(backing));
    }

    pub(super) fn drop_reference(&mut self, address: usize) {
        let block = self.blocks.get_mut(&address).expect("the caller holds a reference");
        block.references -= 1;
        if block.references == 0 {
            self.delete_block(address);
        }
    }

    fn address_range(&mut self, base: Ptr<usize>, bytes: Ptr<usize>, address: usize) -> Result {
        let block = self.block_overlapping(address, 1).ok_or(Error::NOT_FOUND)?;
        base.offer(block.address);
        bytes.offer(block.bytes);
        Ok(())
    }

    fn pointer_attribute(&mut self, out: Ptr<usize>, name: u32, address: usize) -> Result {
        let block = self.block_overlapping(address, 1).ok_or(Error::INVALID_VALUE)?;
        describe(out, name, Some(block), address)
    }

    fn pointer_attributes(
        &mut self,
        count: u32,
        names: Ptr<u32>,
        outs: Ptr<Ptr<usize>>,
        address: usize,
    ) -> Result {
        let block = self.block_overlapping(address, 1);
        let mut asked = names.items(count as usize)?.into_iter().zip(outs.items(count as usize)?);
        asked.try_for_each(|(name, out)| describe(out, name, block, address))
    }
}

/// With no block, this gives the defaults of `cuPointerGetAttributes`.
fn describe(out: Ptr<usize>, name: u32, block: Option<Block>, address: usize) -> Result {
    const CONTEXT: u32 = 1;
    const MEMORY_TYPE: u32 = 2;
    const DEVICE_POINTER: u32 = 3;
    const HOST_POINTER: u32 = 4;
    const IS_MANAGED: u32 = 8;
    const DEVICE_ORDINAL: u32 = 9;
    const RANGE_START: u32 = 11;
    const RANGE_SIZE: u32 = 12;
    const POOL: u32 = 17;
    const IN_HOST_MEMORY: i32 = 1;
    const IN_DEVICE_MEMORY: i32 = 2;
    const NO_DEVICE: i32 = -2;
    let (kind, int) = (block.map(|block| block.place.0), out.field::<i32>(0));
    match (name, block) {
        (MEMORY_TYPE, Some(_)) if kind == Some(Kind::Pinned) => int.set(IN_HOST_MEMORY),
        (MEMORY_TYPE, _) => int.set(block.map_or(0, |_| IN_DEVICE_MEMORY)),
        (IS_MANAGED, _) => int.set((kind == Some(Kind::Managed)).into()),
        (DEVICE_ORDINAL, _) => int.set(block.map_or(NO_DEVICE, |block| block.place.1 as i32)),
        (HOST_POINTER, _) if matches!(kind, None | Some(Kind::Pinned | Kind::Managed)) => {
            out.set(address)
        }
        (DEVICE_POINTER, Some(_)) => out.set(address),
        (CONTEXT, Some(block)) => out.set(block.owner),
        (RANGE_START, Some(block)) => out.set(block.address),
        (RANGE_SIZE, Some(block)) => out.set(block.bytes),
        (POOL, Some(Block { origin: Origin::Pool(pool), .. })) => out.set(pool),
        (HOST_POINTER | DEVICE_POINTER | CONTEXT | RANGE_START | RANGE_SIZE | POOL, _) => {
            out.set(0)
        }
        _ => Err(Error::NOT_SUPPORTED),
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuMemGetAddressRange_v2" => Driver::address_range,
        "cuPointerGetAttribute" => Driver::pointer_attribute,
        "cuPointerGetAttributes" => Driver::pointer_attributes,
    }
}
