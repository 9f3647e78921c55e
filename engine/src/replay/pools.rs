//! The reserves of CUDA's pools. A destroyed pool keeps its own until its last block is freed.

use super::books::Books;
use super::change::Gauge;
use crate::log::LocalAccount;
use memhook_common::FastMap;
use memhook_format::record::{Layer, Place};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Pool {
    account: Option<LocalAccount>,
    reserved_bytes: u64,
    block_count: u64,
    is_destroyed: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pools {
    /// By a number of our own, as a destroyed pool's handle may be given out again.
    pools: FastMap<u64, Pool>,
    ids: FastMap<u64, u64>,
    last_id: u64,
}

impl Pools {
    fn with_handle(&mut self, handle: u64) -> (u64, &mut Pool) {
        let id = *self.ids.entry(handle).or_insert_with(|| {
            self.last_id += 1;
            self.last_id
        });
        (id, self.pools.entry(id).or_default())
    }

    /// Gives the id for `remove_block`.
    pub fn add_block(&mut self, handle: u64) -> u64 {
        let (id, pool) = self.with_handle(handle);
        pool.block_count += 1;
        id
    }

    pub fn remove_block(&mut self, books: &mut Books, id: u64) {
        self.change(books, id, |pool| pool.block_count -= 1);
    }

    pub fn destroy(&mut self, books: &mut Books, handle: u64) {
        if let Some(id) = self.ids.remove(&handle) {
            self.change(books, id, |pool| pool.is_destroyed = true);
        }
    }

    pub fn set_reserve(&mut self, books: &mut Books, handle: u64, place: Place, bytes: u64) {
        let (_, pool) = self.with_handle(handle);
        let layer = if place == Place::Host { Layer::Pinned } else { Layer::Driver };
        pool.account = LocalAccount::new(layer as u64, place).filter(|_| place != Place::OfAddress);
        pool.resize(books, bytes);
    }

    fn change(&mut self, books: &mut Books, id: u64, change: impl FnOnce(&mut Pool)) {
        let Some(pool) = self.pools.get_mut(&id) else { return };
        change(pool);
        if pool.is_destroyed && pool.block_count == 0 {
            pool.resize(books, 0);
            self.pools.remove(&id);
        }
    }
}

impl Pool {
    fn resize(&mut self, books: &mut Books, bytes: u64) {
        let delta_bytes =
            bytes.wrapping_sub(std::mem::replace(&mut self.reserved_bytes, bytes)) as i64;
        if let Some(account) = self.account {
            books.move_gauge(account, Gauge::Reserved, delta_bytes);
        }
    }
}
