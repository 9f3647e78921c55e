//! Pools, and allocation in stream order: from a pool, or as a graph's node during capture.

use super::Driver;
use super::blocks::Origin;
use super::books::{Kind, Location, Place, TYPE_PINNED};
use super::reserve::Reserve;
use super::work::Work;
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pages;
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, valid};

const FIRST_REUSE_POLICY: u32 = 1;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_HIGH: u32 = 6;
const USED: u32 = 7;
const USED_HIGH: u32 = 8;

/// `CUmemPoolProps`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Properties {
    pub allocation_type: u32,
    pub handle_types: u32,
    pub location: Location,
    for_windows: usize,
    limit_bytes: usize,
    reserved: [u64; 7],
}

impl Properties {
    pub fn pinned_at(location: Location) -> Self {
        Self { allocation_type: TYPE_PINNED, location, ..Self::default() }
    }

    pub fn place(&self) -> Result<Place> {
        self.location.place(self.allocation_type)
    }
}

pub struct Pool {
    pub properties: Properties,
    pub reserve: Reserve,
    release_threshold_bytes: usize,
    reuse_policies: [i32; 3],
    is_default: bool,
    is_current: bool,
    /// A destroyed pool lasts as long as its allocations.
    is_destroyed: bool,
}

impl Driver {
    pub(super) fn add_pool(&mut self, properties: Properties, place: Place) -> Handle {
        self.pools.add(Pool {
            properties,
            reserve: Reserve::new(place, true),
            release_threshold_bytes: 0,
            reuse_policies: [1; _],
            is_default: false,
            is_current: false,
            is_destroyed: false,
        })
    }

    pub(super) fn pool(&mut self, pool: Handle) -> Result<&mut Pool> {
        let pool = self.pools.find(pool, Error::INVALID_VALUE)?;
        valid(!pool.is_destroyed).map(|()| pool)
    }

    fn default_pool(&mut self, location: Location, allocation_type: u32) -> Result<Handle> {
        let place = location.place(allocation_type)?;
        let known = self.pools.handles_where(|it| it.is_default && it.reserve.place == place).pop();
        let properties = Properties { allocation_type, location, ..Properties::default() };
        let pool = known.unwrap_or_else(|| self.add_pool(properties, place));
        self.pools[pool].is_default = true;
        Ok(pool)
    }

    fn current_pool(&mut self, location: Location, allocation_type: u32) -> Result<Handle> {
        let place = location.place(allocation_type)?;
        let chosen =
            self.pools.handles_where(|it| it.is_current && it.reserve.place == place).pop();
        chosen.map_or_else(|| self.default_pool(location, allocation_type), Ok)
    }

    fn choose_pool(&mut self, location: Location, allocation_type: u32, chosen: Handle) -> Result {
        let place = self.pool(chosen)?.reserve.place;
        valid(location.place(allocation_type)? == place)?;
        for pool in self.pools.handles_where(|pool| pool.reserve.place == place) {
            self.pools[pool].is_current = pool == chosen;
        }
        Ok(())
    }

    fn delete_pool_if_finished(&mut self, handle: Handle) {
        let pool = &mut self.pools[handle];
        if pool.is_destroyed && pool.reserve.used.bytes == 0 {
            pool.reserve.trim(&mut self.books, 0);
            self.pools.remove(handle);
        }
    }

    fn destroy_pool(&mut self, handle: Handle) -> Result {
        let pool = self.pool(handle)?;
        valid(!pool.is_default)?;
        (pool.is_destroyed, pool.is_current) = (true, false);
        self.delete_pool_if_finished(handle);
        Ok(())
    }

    pub(super) fn return_to_pool(&mut self, pool: Handle, bytes: usize) {
        self.pools[pool].reserve.take_back(&mut self.books, bytes);
        self.delete_pool_if_finished(pool);
    }

    fn take_from_pool(&mut self, handle: Handle, bytes: usize) -> Result<usize> {
        let Pool { properties, reserve, .. } = &mut self.pools[handle];
        let place = reserve.place;
        if properties.limit_bytes > 0 && bytes > properties.limit_bytes - reserve.used.bytes {
            return Err(self.books.out_of_memory(place));
        }
        reserve.make_room(&mut self.books, bytes)?;
        let address = pages::new(bytes, 0, true).ok_or_else(|| self.books.out_of_memory(place))?;
        reserve.lend(&mut self.books, bytes);
        self.add_block(address, bytes, Origin::Pool(handle), place, 0);
        Ok(address)
    }

    pub(super) fn release_excess_of_pools(&mut self) {
        for pool in self.pools.handles_where(|_| true) {
            let pool = &mut self.pools[pool];
            pool.reserve.trim(&mut self.books, pool.release_threshold_bytes);
        }
    }

    fn allocate_from_pool(
        &mut self,
        out: Ptr<usize>,
        bytes: usize,
        pool: Handle,
        stream: Handle,
    ) -> Result {
        let place = self.pool(pool)?.reserve.place;
        let stream = self.stream_for_work(stream)?;
        valid(!out.is_null() && place.0 != Kind::Borrowed)?;
        if bytes == 0 {
            out.set(0)
        } else if self.streams[stream].capture.is_some() {
            let address = self.add_graph_block(place, bytes)?;
            out.set(address)?;
            self.capture_work(stream, Work::Allocate(address))
        } else {
            self.forbid_unsafe_call()?;
            out.set(self.take_from_pool(pool, bytes)?)
        }
    }

    fn allocate_in_stream(&mut self, out: Ptr<usize>, bytes: usize, stream: Handle) -> Result {
        let stream = self.resolve_stream(stream)?;
        let device = self.contexts[self.streams[stream].context].device;
        let pool = self.current_pool(Location::on_device(device as i32), TYPE_PINNED)?;
        self.allocate_from_pool(out, bytes, pool, stream)
    }

    fn free_in_stream(&mut self, address: usize, stream: Handle) -> Result {
        let stream = self.stream_for_work(stream)?;
        if address == 0 || self.streams[stream].capture.is_none() {
            return self.free(address);
        }
        self.claim_free_node(address)?;
        self.capture_work(stream, Work::Free(address))
    }

    fn pool_outside_capture(&mut self, pool: Handle) -> Result<&mut Pool> {
        self.pool(pool)?;
        self.forbid_unsafe_call()?;
        self.pool(pool)
    }

    fn trim_pool(&mut self, pool: Handle, keep_bytes: usize) -> Result {
        self.pool_outside_capture(pool)?;
        self.pools[pool].reserve.trim(&mut self.books, keep_bytes);
        Ok(())
    }

    fn pool_attribute(&mut self, pool: Handle, name: u32, out: Ptr<usize>) -> Result {
        let pool = self.pool_outside_capture(pool)?;
        match name {
            FIRST_REUSE_POLICY..RELEASE_THRESHOLD => {
                out.field(0).set(pool.reuse_policies[name as usize - 1])
            }
            RELEASE_THRESHOLD => out.set(pool.release_threshold_bytes),
            RESERVED => out.set(pool.reserve.reserved.bytes),
            RESERVED_HIGH => out.set(pool.reserve.reserved.high_bytes),
            USED => out.set(pool.reserve.used.bytes),
            USED_HIGH => out.set(pool.reserve.used.high_bytes),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    fn set_pool_attribute(&mut self, pool: Handle, name: u32, value: Ptr<usize>) -> Result {
        let pool = self.pool_outside_capture(pool)?;
        match name {
            FIRST_REUSE_POLICY..RELEASE_THRESHOLD => {
                value.field(0).get().map(|policy| pool.reuse_policies[name as usize - 1] = policy)
            }
            RELEASE_THRESHOLD => value.get().map(|bytes| pool.release_threshold_bytes = bytes),
            RESERVED_HIGH => pool.reserve.reserved.reset_high(value.get()?),
            USED_HIGH => pool.reserve.used.reset_high(value.get()?),
            _ => Err(Error::INVALID_VALUE),
        }
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuDeviceGetDefaultMemPool" => |driver: &mut Driver, out: Ptr<Handle>, device: i32| {
            out.set(driver.default_pool(Location::on_device(device), TYPE_PINNED)?)
        },
        "cuDeviceGetMemPool" => |driver: &mut Driver, out: Ptr<Handle>, device: i32| {
            out.set(driver.current_pool(Location::on_device(device), TYPE_PINNED)?)
        },
        "cuDeviceSetMemPool" => |driver: &mut Driver, device: i32, pool: Handle| {
            driver.choose_pool(Location::on_device(device), TYPE_PINNED, pool)
        },
        "cuMemGetDefaultMemPool" => |driver: &mut Driver, out: Ptr<Handle>, at: Ptr<Location>, kind: u32| {
            out.set(driver.default_pool(at.get()?, kind)?)
        },
        "cuMemGetMemPool" => |driver: &mut Driver, out: Ptr<Handle>, at: Ptr<Location>, kind: u32| {
            out.set(driver.current_pool(at.get()?, kind)?)
        },
        "cuMemSetMemPool" => |driver: &mut Driver, at: Ptr<Location>, kind: u32, pool: Handle| {
            driver.choose_pool(at.get()?, kind, pool)
        },
        "cuMemPoolCreate" => |driver: &mut Driver, out: Ptr<Handle>, properties: Ptr<Properties>| {
            out.check()?;
            out.set(driver.add_pool(properties.get()?, properties.get()?.place()?))
        },
        "cuMemPoolDestroy" => Driver::destroy_pool,
        "cuMemPoolTrimTo" => Driver::trim_pool,
        "cuMemPoolGetAttribute" => Driver::pool_attribute,
        "cuMemPoolSetAttribute" => Driver::set_pool_attribute,
        "cuMemAllocAsync" => Driver::allocate_in_stream,
        "cuMemAllocFromPoolAsync" => Driver::allocate_from_pool,
        "cuMemFreeAsync" => Driver::free_in_stream,
    }
}
