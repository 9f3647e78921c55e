//! CUDA's blocks, and the rules by which each kind ends.

use super::backing::Backing;
use super::books::{Books, Charge};
use super::change::{Gauge, Kind};
use super::lanes::Caller;
use super::pools::Pools;
use crate::log::LocalAccount;
use memhook_common::FastMap;
use memhook_format::chunk::Malformed;
use memhook_format::record::{CudaMemory, KeySpace, Layer, Place};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const SEGMENT_SHIFT: u32 = 21;

#[derive(Serialize, Deserialize)]
pub struct Allocation {
    pub key: u64,
    pub bytes: u64,
    pub memory: CudaMemory,
    pub place: Place,
    pub context: u64,
    /// The executable graph whose launch made it, or 0.
    pub graph: u64,
    /// The pool that it is from, or 0.
    pub pool: u64,
}

impl Allocation {
    /// `None` for memory that another owner is charged for.
    pub fn account(&self) -> Result<Option<LocalAccount>, Malformed> {
        let layer = match (self.memory, self.place) {
            (
                CudaMemory::ImportedPointer
                | CudaMemory::ImportedHandle
                | CudaMemory::ImportedArray,
                _,
            ) => return Ok(None),
            (_, Place::OfAddress) => return Err(Malformed),
            (CudaMemory::Managed, _) => Layer::Managed,
            (_, Place::Host) => Layer::Pinned,
            _ => Layer::Driver,
        };
        LocalAccount::new(layer as u64, self.place).map(Some).ok_or(Malformed)
    }
}

#[derive(Serialize, Deserialize)]
struct Block {
    allocation: Allocation,
    charge: Option<Charge>,
    pool_id: Option<u64>,
    references: u64,
    mappings: u64,
    is_under_tensors: bool,
}

impl Block {
    fn set_under_tensors(&mut self, books: &mut Books, is_under_tensors: bool) {
        let was = std::mem::replace(&mut self.is_under_tensors, is_under_tensors);
        if let Some(Charge { account, bytes, .. }) = self.charge.filter(|_| was != is_under_tensors)
        {
            let delta_bytes = if is_under_tensors { bytes as i64 } else { -(bytes as i64) };
            books.move_gauge(account, Gauge::UnderTensors, delta_bytes);
        }
    }

    fn gauges(&self) -> impl Iterator<Item = Gauge> + use<> {
        let gauges = [
            (self.allocation.memory == CudaMemory::Array).then_some(Gauge::Estimated),
            self.pool_id.map(|_| Gauge::FromPools),
            self.is_under_tensors.then_some(Gauge::UnderTensors),
        ];
        gauges.into_iter().flatten()
    }
}

/// An allocation node, or with `bytes` 0 a free node.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GraphNode {
    pub address: u64,
    pub bytes: u64,
    pub place: Place,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Cuda {
    /// By a number of our own: a handle's value may be given out again while its memory is mapped.
    blocks: BTreeMap<u64, Block>,
    last_id: u64,
    ids: BTreeMap<(KeySpace, u64), u64>,
    /// By address: the end and the block.
    mappings: BTreeMap<u64, (u64, u64)>,
    /// By array and region.
    array_mappings: BTreeMap<(u64, u64), u64>,
    pub graphs: FastMap<u64, Vec<GraphNode>>,
    pub pools: Pools,
    pub backing: Backing,
    /// What `put_tensor` has found since a block last came or went. By the 2 MiB that a tensor starts in:
    /// the end and the place of the block around it.
    under_tensors: FastMap<u64, (u64, Place)>,
    /// Contexts that exit handlers have ended. Their blocks count as left.
    ended_at_exit: Vec<u64>,
    /// Is shown the frees of unknown blocks, which name no device.
    last_account: Option<LocalAccount>,
}

impl Cuda {
    pub fn allocate(
        &mut self,
        books: &mut Books,
        caller: &mut Caller,
        allocation: Allocation,
    ) -> Result<(), Malformed> {
        // An exit handler that allocates anew must not raise the peak by memory that is gone.
        std::mem::take(&mut self.ended_at_exit)
            .into_iter()
            .for_each(|it| self.end_context(books, it));
        let (account, key) = (allocation.account()?, (allocation.memory.space(), allocation.key));
        if let Some(&id) = self.ids.get(&key)
            && let Some(old) = self.blocks.get_mut(&id)
        {
            // Importing the same memory again gives the same pointer or handle.
            let Some(account) = account else {
                old.references += 1;
                return Ok(());
            };
            if old.references > 0 {
                // An import can end unseen, with its context or its exporter.
                if old.charge.is_some() {
                    books.anomaly(account);
                }
                self.remove(books, id);
            }
        }
        let bytes = allocation.bytes;
        let charge = account
            .map(|account| Ok(Charge { account, origin: caller.origin(account, bytes)?, bytes }))
            .transpose()?;
        let pool_id = (allocation.pool != 0).then(|| self.pools.add_block(allocation.pool));
        let block = Block {
            allocation,
            charge,
            pool_id,
            references: 1,
            mappings: 0,
            is_under_tensors: false,
        };
        self.last_id += 1;
        if let Some(charge) = charge {
            block.gauges().for_each(|gauge| books.move_gauge(charge.account, gauge, bytes as i64));
            books.allocate(self.last_id, charge)?;
            self.last_account = account;
        }
        self.under_tensors = FastMap::default();
        self.blocks.insert(self.last_id, block);
        self.ids.insert(key, self.last_id);
        Ok(())
    }

    fn find(&mut self, space: KeySpace, key: u64) -> Option<(u64, &mut Block)> {
        let id = *self.ids.get(&(space, key))?;
        Some((id, self.blocks.get_mut(&id)?))
    }

    pub fn free(&mut self, books: &mut Books, space: KeySpace, key: u64) {
        match self.find(space, key).filter(|(_, block)| block.references > 0) {
            Some((id, block)) => {
                block.references -= 1;
                self.remove_if_unused(books, id);
            }
            None => books
                .unknown_free(self.last_account.unwrap_or(LocalAccount::on_host(Layer::Pinned))),
        }
    }

    fn remove_if_unused(&mut self, books: &mut Books, id: u64) {
        if self.blocks.get(&id).is_some_and(|block| block.references == 0 && block.mappings == 0) {
            self.remove(books, id);
        }
    }

    fn remove(&mut self, books: &mut Books, id: u64) {
        let Some(block) = self.blocks.remove(&id) else { return };
        self.under_tensors = FastMap::default();
        let (space, key) = (block.allocation.memory.space(), block.allocation.key);
        if self.ids.get(&(space, key)) == Some(&id) {
            self.ids.remove(&(space, key));
        }
        if let Some(charge) = block.charge {
            books.release(Kind::Free, id, charge);
            block
                .gauges()
                .for_each(|gauge| books.move_gauge(charge.account, gauge, -(charge.bytes as i64)));
        }
        if block.is_under_tensors && space == KeySpace::Pointer {
            self.backing.take_away(books, key..key.saturating_add(block.allocation.bytes));
        }
        if let Some(pool_id) = block.pool_id {
            self.pools.remove_block(books, pool_id);
        }
        if space == KeySpace::Array {
            let regions: Vec<_> = self
                .array_mappings
                .range((key, 0)..=(key, u64::MAX))
                .map(|(place, _)| place.1)
                .collect();
            regions.into_iter().for_each(|region| self.map_array(books, key, region, 0));
        }
    }

    pub fn retain(&mut self, handle: u64) {
        if let Some((_, block)) = self.find(KeySpace::Handle, handle) {
            block.references += 1;
        }
    }

    fn add_mapping(&mut self, handle: u64) -> Option<u64> {
        let (id, block) = self.find(KeySpace::Handle, handle)?;
        block.mappings += 1;
        Some(id)
    }

    fn drop_mapping(&mut self, books: &mut Books, id: u64) {
        if let Some(block) = self.blocks.get_mut(&id) {
            block.mappings -= 1;
            block.set_under_tensors(books, block.is_under_tensors && block.mappings > 0);
            self.remove_if_unused(books, id);
        }
    }

    pub fn map(&mut self, books: &mut Books, address: u64, bytes: u64, handle: u64) {
        let Some(id) = self.add_mapping(handle) else { return };
        let end = address.saturating_add(bytes);
        self.unmap(books, address, 1);
        self.mappings.insert(address, (end, id));
        if let Some(block) = self.blocks.get_mut(&id)
            && let Some(Charge { account, .. }) = block.charge
        {
            let reserved = books.gauge(account.with_layer(Layer::Torch), Gauge::Reserved);
            let mapped = books.gauge(account, Gauge::UnderTensors).unwrap_or(0);
            if self.backing.is_waking(address..end, reserved >= Some(mapped.saturating_add(bytes)))
            {
                block.set_under_tensors(books, true);
            }
        }
        self.backing.give_back(books, address..end);
    }

    pub fn unmap(&mut self, books: &mut Books, address: u64, bytes: u64) {
        while let Some((&start, &(end, id))) =
            self.mappings.range(address..address.saturating_add(bytes)).next()
        {
            self.mappings.remove(&start);
            if self.blocks.get(&id).is_some_and(|block| block.is_under_tensors) {
                self.backing.take_away(books, start..end);
            }
            self.drop_mapping(books, id);
        }
    }

    pub fn map_array(&mut self, books: &mut Books, array: u64, region: u64, handle: u64) {
        let replaced = match self.add_mapping(handle) {
            Some(id) => self.array_mappings.insert((array, region), id),
            None => self.array_mappings.remove(&(array, region)),
        };
        if let Some(id) = replaced {
            self.drop_mapping(books, id);
        }
    }

    pub fn end_context(&mut self, books: &mut Books, context: u64) {
        let owned = self.blocks.iter().filter(|(_, block)| block.allocation.context == context);
        owned
            .map(|(&id, _)| id)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.remove(books, id));
    }

    pub fn end_context_at_exit(&mut self, context: u64) {
        self.ended_at_exit.push(context);
    }

    pub fn launch(
        &mut self,
        books: &mut Books,
        caller: &mut Caller,
        graph: u64,
    ) -> Result<(), Malformed> {
        let nodes = self.graphs.get(&graph).cloned().unwrap_or_default();
        // The launch has succeeded, so what the last one left was freed by the auto-free flag.
        for node in nodes.iter().filter(|node| node.bytes > 0) {
            if let Some((id, _)) = self
                .find(KeySpace::Pointer, node.address)
                .filter(|(_, block)| block.allocation.graph == graph)
            {
                self.remove(books, id);
            }
        }
        for GraphNode { address, bytes, place } in nodes {
            match bytes {
                0 => self.free(books, KeySpace::Pointer, address),
                _ => self.allocate(
                    books,
                    caller,
                    Allocation {
                        key: address,
                        bytes,
                        memory: CudaMemory::Pointer,
                        place,
                        context: 0,
                        pool: 0,
                        graph,
                    },
                )?,
            }
        }
        Ok(())
    }

    /// Notes that a tensor lies here, and gives the place of the memory under it.
    pub fn put_tensor(&mut self, books: &mut Books, address: u64, bytes: u64) -> Option<Place> {
        let last = address.saturating_add(bytes.max(1) - 1);
        let page = address >> SEGMENT_SHIFT;
        if let Some(&(end, place)) = self.under_tensors.get(&page)
            && last < end
            && self.mappings.is_empty()
        {
            return Some(place);
        }
        // Pointers are the first of the key spaces.
        let around = self.ids.range(..=(KeySpace::Pointer, address)).next_back();
        let around = around.filter(|&(&(_, start), id)| {
            self.blocks.get(id).is_some_and(|block| address - start < block.allocation.bytes)
        });
        if let Some((&(_, start), id)) = around
            && start <= page << SEGMENT_SHIFT
            && let Some(Block { allocation, .. }) = self.blocks.get(id)
        {
            self.under_tensors
                .insert(page, (start.saturating_add(allocation.bytes), allocation.place));
        }
        let mapped = self.mappings.range(..=last).rev().take_while(|(_, (end, _))| *end > address);
        let mut place = None;
        for id in around.map(|(_, id)| id).into_iter().chain(mapped.map(|(_, (_, id))| id)) {
            let Some(block) = self.blocks.get_mut(id) else { continue };
            place = Some(block.allocation.place);
            block.set_under_tensors(books, true);
        }
        place
    }

    /// The start and the size of the plain block that holds this address.
    pub fn block_around(&self, address: u64) -> Option<(u64, u64)> {
        let (&(_, start), id) = self.ids.range(..=(KeySpace::Pointer, address)).next_back()?;
        Some((start, self.blocks.get(id)?.allocation.bytes)).filter(|it| address - start < it.1)
    }

    /// Whether tensors lie in memory that is mapped piece by piece, as in expandable segments.
    pub fn has_mapped_tensors(&self) -> bool {
        let is_under = |id| self.blocks.get(id).is_some_and(|block: &Block| block.is_under_tensors);
        self.mappings.values().any(|(_, id)| is_under(id))
    }

    pub fn origins_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.blocks.values_mut().filter_map(|block| Some(&mut block.charge.as_mut()?.origin))
    }

    pub fn live(&self) -> impl Iterator<Item = (u64, Charge)> {
        self.blocks.iter().filter_map(|(&key, block)| Some((key, block.charge?)))
    }
}
