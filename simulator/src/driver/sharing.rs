//! Memory shared between processes. The importer sees the same bytes and is charged nothing.

use super::backing::Backing;
use super::blocks::Origin;
use super::books::{Kind, Location, Place, TYPE_PINNED};
use super::device::VISIBLE;
use super::{Driver, Ordinal, pool, virtual_memory};
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::loader::Opaque;
use crate::raw::pointer::Ptr;
use crate::raw::{pages, process};
use crate::status::{Error, Result, require, valid};
use rustix::fd::IntoRawFd;

pub const BY_DESCRIPTOR: u32 = 1;
const LAZY_PEER_ACCESS: u32 = 1;

/// What an opaque handle says: eight words.
type Ticket = Opaque<64>;

/// A ticket's first word.
#[derive(Clone, Copy)]
enum Subject {
    Block = 0x7570_6701,
    Physical,
    Pool,
}

fn issue(subject: Subject, Place(kind, ordinal): Place, backing: Backing) -> Ticket {
    let Backing { pid, descriptor, offset, bytes } = backing;
    let is_on_host = (kind == Kind::Pinned).into();
    let words = [
        subject as usize,
        is_on_host,
        VISIBLE[ordinal],
        pid as usize,
        descriptor as usize,
        offset,
        bytes,
        0,
    ];
    Opaque(std::array::from_fn(|index| words[index / 8].to_ne_bytes()[index % 8]))
}

fn redeem(ticket: Ticket, subject: Subject) -> Result<(Ordinal, Location, Backing)> {
    let [first, is_on_host, index, pid, descriptor, offset, bytes] = ticket.words();
    valid(first == subject as usize)?;
    let backing = Backing { pid: pid as u32, descriptor: descriptor as i32, offset, bytes };
    if is_on_host == 1 {
        return Ok((0, Location::ON_HOST, backing));
    }
    let ordinal = VISIBLE.iter().position(|&it| it == index).ok_or(Error::INVALID_DEVICE)?;
    Ok((ordinal, Location::on_device(ordinal as i32), backing))
}

/// A shareable descriptor is a small file that holds a ticket.
fn write_descriptor(out: Ptr<i32>, handle_type: u32, allowed_types: u32, ticket: Ticket) -> Result {
    require(handle_type == BY_DESCRIPTOR, Error::NOT_SUPPORTED)?;
    valid(!out.is_null() && allowed_types & handle_type != 0)?;
    let file = rustix::fs::memfd_create("simgpu-ticket", rustix::fs::MemfdFlags::CLOEXEC);
    let written = file.and_then(|file| rustix::io::write(&file, &ticket.0).map(|_| file));
    out.set(written.or(Err(Error::OPERATING_SYSTEM))?.into_raw_fd())
}

fn read_descriptor(descriptor: i32, handle_type: u32) -> Result<Ticket> {
    require(handle_type == BY_DESCRIPTOR, Error::NOT_SUPPORTED)?;
    let mut ticket = [0; _];
    let read = process::with_descriptor(descriptor, |file| rustix::io::pread(file, &mut ticket, 0));
    valid(read == Some(Ok(ticket.len()))).map(|()| Opaque(ticket))
}

impl Driver {
    /// Moves a block's bytes to where another process can map them.
    fn export_block(&mut self, out: Ptr<Ticket>, address: usize) -> Result {
        let block = *self.block_at(address)?;
        let backing = match block.exported {
            Some(backing) => backing,
            None => {
                let copy =
                    pages::with_bytes(address, block.bytes, |it| self.shared_file.add_copy(it));
                let backing = copy.ok_or(Error::OUT_OF_MEMORY)?;
                require(backing.map(address, block.bytes), Error::MAP_FAILED)?;
                *self.block_at(address)?.exported.insert(backing)
            }
        };
        out.set(issue(Subject::Block, block.place, backing))
    }

    pub(super) fn import_block(
        &mut self,
        origin: Origin,
        backing: Backing,
        device: Ordinal,
        owner: Handle,
    ) -> Result<usize> {
        let address = pages::new(backing.bytes, 0, false).ok_or(Error::OUT_OF_MEMORY)?;
        if !backing.map(address, backing.bytes) {
            pages::delete(address, backing.bytes);
            return Err(Error::MAP_FAILED);
        }
        self.add_block(address, backing.bytes, origin, Place(Kind::Borrowed, device), owner);
        Ok(address)
    }

    fn share_plain(&mut self, out: Ptr<Ticket>, address: usize) -> Result {
        let block = self.block_overlapping(address, 1).ok_or(Error::INVALID_VALUE)?;
        valid(block.origin == Origin::Plain && block.place.0 == Kind::Device)?;
        self.export_block(out, block.address)
    }

    fn open_plain(&mut self, out: Ptr<usize>, ticket: Ticket, flags: u32) -> Result {
        let context = self.current_context()?;
        valid(!out.is_null() && flags == LAZY_PEER_ACCESS)?;
        let (device, _, backing) = redeem(ticket, Subject::Block)?;
        require(backing.pid != std::process::id(), Error::INVALID_CONTEXT)?;
        let origin = Origin::Opened(backing);
        let address =
            match self.blocks.values().find(|it| it.origin == origin && it.owner == context) {
                Some(block) => block.address,
                None => self.import_block(origin, backing, device, context)?,
            };
        self.block_at(address)?.references += 1;
        out.set(address)
    }

    fn close_plain(&mut self, address: usize) -> Result {
        valid(matches!(self.block_at(address)?.origin, Origin::Opened(_)))?;
        self.drop_reference(address);
        Ok(())
    }

    fn share_physical(&mut self, out: Ptr<i32>, handle: Handle, handle_type: u32) -> Result {
        let physical = self.physical(handle)?;
        let ticket = issue(Subject::Physical, physical.place, physical.backing);
        write_descriptor(out, handle_type, physical.properties.handle_types, ticket)?;
        physical.is_exported = true;
        Ok(())
    }

    fn import_physical(&mut self, out: Ptr<Handle>, descriptor: i32, handle_type: u32) -> Result {
        out.check()?;
        let (device, location, backing) =
            redeem(read_descriptor(descriptor, handle_type)?, Subject::Physical)?;
        let properties = virtual_memory::Properties {
            allocation_type: TYPE_PINNED,
            location,
            ..Default::default()
        };
        out.set(self.add_physical(properties, Place(Kind::Borrowed, device), backing))
    }

    fn share_pool(&mut self, out: Ptr<i32>, pool: Handle, handle_type: u32) -> Result {
        let pool = self.pool(pool)?;
        let ticket = issue(Subject::Pool, pool.reserve.place, Backing::default());
        write_descriptor(out, handle_type, pool.properties.handle_types, ticket)
    }

    fn import_pool(&mut self, out: Ptr<Handle>, descriptor: i32, handle_type: u32) -> Result {
        out.check()?;
        let (device, location, _) =
            redeem(read_descriptor(descriptor, handle_type)?, Subject::Pool)?;
        out.set(self.add_pool(pool::Properties::pinned_at(location), Place(Kind::Borrowed, device)))
    }

    fn share_pooled(&mut self, out: Ptr<Ticket>, address: usize) -> Result {
        let origin = self.block_at(address)?.origin;
        valid(
            matches!(origin, Origin::Pool(pool) if self.pools[pool].properties.handle_types != 0),
        )?;
        self.export_block(out, address)
    }

    fn import_pooled(&mut self, out: Ptr<usize>, pool: Handle, ticket: Ptr<Ticket>) -> Result {
        valid(!out.is_null() && self.pool(pool)?.reserve.place.0 == Kind::Borrowed)?;
        let (device, _, backing) = redeem(ticket.get()?, Subject::Block)?;
        out.set(self.import_block(Origin::Imported, backing, device, 0)?)
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuIpcGetMemHandle" => Driver::share_plain,
        "cuIpcOpenMemHandle" | "cuIpcOpenMemHandle_v2" => Driver::open_plain,
        "cuIpcCloseMemHandle" => Driver::close_plain,
        "cuMemExportToShareableHandle" => Driver::share_physical,
        "cuMemImportFromShareableHandle" => Driver::import_physical,
        "cuMemPoolExportToShareableHandle" => Driver::share_pool,
        "cuMemPoolImportFromShareableHandle" => Driver::import_pool,
        "cuMemPoolExportPointer" => Driver::share_pooled,
        "cuMemPoolImportPointer" => Driver::import_pooled,
    }
}
