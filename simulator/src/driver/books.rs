//! Two accounts. The ledger counts requested bytes, and is written to `SIMGPU_LEDGER` at exit.
//! Occupancy is what really fills a device, reserves and contexts included.

use super::device::{self, VISIBLE};
use super::{Driver, Ordinal};
use crate::machine::{self, MACHINE};
use crate::raw::exports::Locked;
use crate::status::{Error, Result, valid};
use crate::{notes, shared_state};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Host and managed memory is not limited by a device, but an absurd request must still fail.
const LARGEST_HOST_BLOCK_BYTES: usize = 1 << 40;
pub const TYPE_PINNED: u32 = 1;
const TYPE_MANAGED: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Device,
    Managed,
    Pinned,
    /// Another process or API answers for it.
    Borrowed,
}

/// Where memory lies, and so which book it counts in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub Kind, pub Ordinal);

/// `CUmemLocation`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    const NOWHERE: u32 = 0;
    const DEVICE: u32 = 1;
    const HOST: u32 = 2;
    const CURRENT_NUMA_NODE: u32 = 4;
    const PART_OF_DEVICE: u32 = 6;
    pub const ON_HOST: Self = Self { kind: Self::HOST, id: 0 };

    pub fn on_device(id: i32) -> Self {
        Self { kind: Self::DEVICE, id }
    }

    pub fn place(self, allocation_type: u32) -> Result<Place> {
        let is_managed = allocation_type == TYPE_MANAGED;
        valid(is_managed || allocation_type == TYPE_PINNED)?;
        let (kind, ordinal) = match self.kind {
            Self::DEVICE => (Kind::Device, device::ordinal(self.id)?),
            Self::PART_OF_DEVICE => (Kind::Device, device::ordinal(self.id & 0xff)?),
            Self::HOST..=Self::CURRENT_NUMA_NODE => (Kind::Pinned, 0),
            Self::NOWHERE if is_managed => (Kind::Managed, 0),
            _ => return Err(Error::INVALID_VALUE),
        };
        Ok(Place(if is_managed { Kind::Managed } else { kind }, ordinal))
    }
}

#[derive(Default)]
struct Book {
    live_bytes: usize,
    peak_bytes: usize,
    allocations: usize,
    frees: usize,
    failures: usize,
    pool_reserved_bytes: usize,
    pool_reserved_peak_bytes: usize,
    /// The frees by which the process ended: releases of primary contexts that nothing followed.
    teardown_bytes: usize,
    teardown_frees: usize,
}

pub struct Books {
    books: BTreeMap<Place, Book>,
    occupancy: shared_state::Entry,
    /// Set during the last release of a primary context.
    pub is_releasing: bool,
    pub capture_violations: usize,
    pub synchronizes: usize,
    contexts_created: usize,
}

impl Default for Books {
    fn default() -> Self {
        Self {
            books: BTreeMap::new(),
            occupancy: shared_state::join(),
            is_releasing: false,
            capture_violations: 0,
            synchronizes: 0,
            contexts_created: 0,
        }
    }
}

impl Books {
    fn book(&mut self, Place(kind, ordinal): Place) -> &mut Book {
        self.books.entry(Place(kind, if kind == Kind::Pinned { 0 } else { ordinal })).or_default()
    }

    /// The process goes on using the driver, so the releases so far were not its teardown.
    fn forget_teardown(&mut self) {
        self.books
            .values_mut()
            .for_each(|book| (book.teardown_bytes, book.teardown_frees) = (0, 0));
    }

    pub fn charge(&mut self, place: Place, bytes: usize) {
        self.forget_teardown();
        let book = self.book(place);
        book.allocations += 1;
        book.live_bytes += bytes;
        book.peak_bytes = book.peak_bytes.max(book.live_bytes);
    }

    pub fn credit(&mut self, place: Place, bytes: usize) {
        let book = self.book(place);
        book.frees += 1;
        book.live_bytes -= bytes;
        book.teardown_frees += 1;
        book.teardown_bytes += bytes;
        if !self.is_releasing {
            self.forget_teardown();
        }
    }

    pub fn out_of_memory(&mut self, place: Place) -> Error {
        self.book(place).failures += 1;
        Error::OUT_OF_MEMORY
    }

    pub fn move_pool_reserve(&mut self, place: Place, from_bytes: usize, to_bytes: usize) {
        let book = self.book(place);
        book.pool_reserved_bytes = book.pool_reserved_bytes + to_bytes - from_bytes;
        book.pool_reserved_peak_bytes = book.pool_reserved_peak_bytes.max(book.pool_reserved_bytes);
    }

    pub fn free_bytes(&self, ordinal: Ordinal) -> usize {
        let index = VISIBLE[ordinal];
        let used_bytes = self.occupancy.bytes(index) + shared_state::bytes_of_others(index);
        MACHINE.capacity_bytes.saturating_sub(used_bytes)
    }

    pub fn occupy(&mut self, Place(kind, ordinal): Place, bytes: usize) -> bool {
        if kind != Kind::Device {
            return kind == Kind::Borrowed || bytes <= LARGEST_HOST_BLOCK_BYTES;
        }
        let has_room = bytes <= self.free_bytes(ordinal);
        if has_room {
            self.occupancy.add_bytes(VISIBLE[ordinal], bytes as isize);
            notes::free(VISIBLE[ordinal], self.free_bytes(ordinal));
        }
        has_room
    }

    pub fn vacate(&mut self, Place(kind, ordinal): Place, bytes: usize) {
        if kind == Kind::Device {
            self.occupancy.add_bytes(VISIBLE[ordinal], -(bytes as isize));
        }
    }

    /// Occupies and charges the bytes, if there is room and `make` succeeds.
    pub fn take<T>(
        &mut self,
        place: Place,
        bytes: usize,
        make: impl FnOnce() -> Option<T>,
    ) -> Result<T> {
        if self.occupy(place, bytes) {
            if let Some(made) = make() {
                self.charge(place, bytes);
                return Ok(made);
            }
            self.vacate(place, bytes);
        }
        Err(self.out_of_memory(place))
    }

    pub fn give_back(&mut self, place: Place, bytes: usize) {
        self.vacate(place, bytes);
        self.credit(place, bytes);
    }

    pub fn add_context(&mut self, ordinal: Ordinal) -> Result {
        if !self.occupy(Place(Kind::Device, ordinal), MACHINE.context_bytes) {
            notes::no_room_for_context();
            return Err(Error::OUT_OF_MEMORY);
        }
        self.occupancy.add_contexts(VISIBLE[ordinal], 1);
        self.contexts_created += 1;
        self.forget_teardown();
        Ok(())
    }

    pub fn remove_context(&mut self, ordinal: Ordinal) {
        self.vacate(Place(Kind::Device, ordinal), MACHINE.context_bytes);
        self.occupancy.add_contexts(VISIBLE[ordinal], -1);
    }

    fn page(&mut self, place: Place) -> Value {
        let book = self.book(place);
        let mut page = json!({
            "live": book.live_bytes, "peak": book.peak_bytes,
            "allocs": book.allocations, "frees": book.frees, "ooms": book.failures,
            "teardown_bytes": book.teardown_bytes, "teardown_frees": book.teardown_frees,
        });
        if place.0 == Kind::Device {
            page["pool_reserved_peak"] = book.pool_reserved_peak_bytes.into();
        }
        page
    }

    fn ledger(&mut self) -> Value {
        let mut pages =
            |kind| Value::from_iter((0..VISIBLE.len()).map(|it| self.page(Place(kind, it))));
        let (devices, managed) = (pages(Kind::Device), pages(Kind::Managed));
        json!({
            "devices": devices, "managed": managed, "pinned": self.page(Place(Kind::Pinned, 0)),
            "capture_violations": self.capture_violations,
            "contexts_created": self.contexts_created, "synchronizes": self.synchronizes,
        })
    }
}

pub extern "C" fn write_ledger() {
    if let Ok(mut driver) = Driver::lock()
        && let Some(pattern) = machine::setting("SIMGPU_LEDGER")
    {
        let path = pattern.to_string_lossy().replace("%p", &std::process::id().to_string());
        if let Err(error) = std::fs::write(&path, format!("{}\n", driver.books.ledger())) {
            eprintln!("simgpu: cannot write the ledger {path}: {error}");
        }
    }
}
