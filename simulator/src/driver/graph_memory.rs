//! Memory owned by graphs. An allocation's address is fixed with its node, and launches bring it to
//! life. Nodes, executable graphs and a live allocation each hold a reference to the address, so an
//! allocation outlives the graph that made it.

use super::blocks::{Block, Origin};
use super::books::{Books, Kind, Place};
use super::device::ordinal;
use super::reserve::Reserve;
use super::work::Work;
use super::{Driver, Ordinal};
use crate::raw::exports::{Export, exports};
use crate::raw::pages;
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require, valid};

const USED: u32 = 0;
const USED_HIGH: u32 = 1;
const RESERVED: u32 = 2;
const RESERVED_HIGH: u32 = 3;

impl Driver {
    fn graph_reserve(&mut self, device: Ordinal) -> (&mut Reserve, &mut Books) {
        let new = || Reserve::new(Place(Kind::Device, device), false);
        (self.graph_reserves.entry(device).or_insert_with(new), &mut self.books)
    }

    pub(super) fn make_graph_room(&mut self, device: Ordinal, bytes: usize) -> Result {
        let (reserve, books) = self.graph_reserve(device);
        reserve.make_room(books, bytes)
    }

    pub(super) fn add_graph_block(&mut self, place: Place, bytes: usize) -> Result<usize> {
        valid(bytes > 0)?;
        require(place.0 == Kind::Device, Error::NOT_SUPPORTED)?;
        let address = pages::new(bytes, 0, false).ok_or_else(|| self.books.out_of_memory(place))?;
        self.add_block(
            address,
            bytes,
            Origin::Graph { is_live: false, has_free_node: false },
            place,
            0,
        );
        Ok(address)
    }

    pub(super) fn is_live(&self, address: usize) -> bool {
        matches!(self.blocks[&address].origin, Origin::Graph { is_live: true, .. })
    }

    pub(super) fn claim_free_node(&mut self, address: usize) -> Result {
        match &mut self.block_at(address)?.origin {
            Origin::Graph { has_free_node, .. } => valid(!std::mem::replace(has_free_node, true)),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    pub(super) fn drop_free_node(&mut self, address: usize) {
        if let Ok(Block { origin: Origin::Graph { has_free_node, .. }, .. }) =
            self.block_at(address)
        {
            *has_free_node = false;
        }
        self.drop_reference(address);
    }

    pub(super) fn hold_block_of(&mut self, work: Work) {
        if let Some(block) = work.block().and_then(|address| self.blocks.get_mut(&address)) {
            block.references += 1;
        }
    }

    fn set_live(&mut self, address: usize, new_state: bool) -> Block {
        let block = self.blocks.get_mut(&address).expect("the caller holds a reference");
        if let Origin::Graph { is_live, .. } = &mut block.origin {
            *is_live = new_state;
        }
        pages::replace(address, block.bytes, new_state);
        *block
    }

    pub(super) fn allocate_graph_block(&mut self, address: usize) {
        let block = self.set_live(address, true);
        let (reserve, books) = self.graph_reserve(block.place.1);
        reserve.lend(books, block.bytes);
        self.hold_block_of(Work::Allocate(address));
    }

    pub(super) fn free_graph_block(&mut self, address: usize) {
        let block = self.set_live(address, false);
        let (reserve, books) = self.graph_reserve(block.place.1);
        reserve.take_back(books, block.bytes);
        self.drop_reference(address);
    }

    fn graph_memory_attribute(&mut self, device: i32, name: u32, out: Ptr<usize>) -> Result {
        let (reserve, _) = self.graph_reserve(ordinal(device)?);
        match name {
            USED => out.set(reserve.used.bytes),
            USED_HIGH => out.set(reserve.used.high_bytes),
            RESERVED => out.set(reserve.reserved.bytes),
            RESERVED_HIGH => out.set(reserve.reserved.high_bytes),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    fn set_graph_memory_attribute(&mut self, device: i32, name: u32, value: Ptr<usize>) -> Result {
        let (reserve, _) = self.graph_reserve(ordinal(device)?);
        match name {
            USED_HIGH => reserve.used.reset_high(value.get()?),
            RESERVED_HIGH => reserve.reserved.reset_high(value.get()?),
            _ => Err(Error::INVALID_VALUE),
        }
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuDeviceGraphMemTrim" => |driver: &mut Driver, device: i32| {
            let (reserve, books) = driver.graph_reserve(ordinal(device)?);
            reserve.trim(books, 0);
            Ok(())
        },
        "cuDeviceGetGraphMemAttribute" => Driver::graph_memory_attribute,
        "cuDeviceSetGraphMemAttribute" => Driver::set_graph_memory_attribute,
    }
}
