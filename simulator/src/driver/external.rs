//! Memory that CUDA does not own: another API's, for which any mappable file stands in, and
//! multicast objects.

use super::Driver;
use super::array::{Form, Shape};
use super::backing::Backing;
use super::blocks::Origin;
use super::books::{Kind, Place};
use super::virtual_memory::{Properties, is_granular};
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::raw::process;
use crate::status::{Error, Result, require, valid};
use rustix::fd::{AsRawFd, OwnedFd};

const OPAQUE_DESCRIPTOR: u32 = 1;

pub struct External {
    pub owner: Handle,
    file: OwnedFd,
    bytes: usize,
}

/// The start of `CUDA_EXTERNAL_MEMORY_HANDLE_DESC`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Import {
    kind: [u32; 2],
    descriptor: [i32; 4],
    bytes: usize,
}

/// The start of `CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Mipmap {
    offset: usize,
    shape: Shape,
    levels: u32,
}

/// The start of `CUmulticastObjectProp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Multicast {
    device_count: u32,
    bytes: usize,
}

impl Driver {
    fn import_external(&mut self, out: Ptr<Handle>, description: Ptr<Import>) -> Result {
        let owner = self.current_context()?;
        let Import { kind: [kind, _], descriptor: [descriptor, ..], bytes } = description.get()?;
        valid(!out.is_null() && bytes > 0)?;
        require(kind == OPAQUE_DESCRIPTOR, Error::NOT_SUPPORTED)?;
        let file = process::adopt_descriptor(descriptor).ok_or(Error::INVALID_VALUE)?;
        out.set(self.externals.add(External { owner, file, bytes }))
    }

    fn map_buffer(&mut self, out: Ptr<usize>, external: Handle, slice: Ptr<[usize; 2]>) -> Result {
        let (external, [offset, bytes]) =
            (self.externals.find(external, Error::INVALID_HANDLE)?, slice.get()?);
        valid(!out.is_null() && bytes > 0 && offset.saturating_add(bytes) <= external.bytes)?;
        let backing = Backing {
            pid: std::process::id(),
            descriptor: external.file.as_raw_fd(),
            offset,
            bytes,
        };
        let owner = external.owner;
        out.set(self.import_block(Origin::Imported, backing, self.contexts[owner].device, owner)?)
    }

    fn map_mipmap(
        &mut self,
        out: Ptr<Handle>,
        external: Handle,
        description: Ptr<Mipmap>,
    ) -> Result {
        self.externals.find(external, Error::INVALID_HANDLE)?;
        let Mipmap { shape, levels, .. } = description.get()?;
        self.add_image(out, Form::Mipmap, shape, levels, true)
    }

    /// The handle can be mapped and released. Binding memory to it is not simulated.
    fn create_multicast(&mut self, out: Ptr<Handle>, properties: Ptr<Multicast>) -> Result {
        let Multicast { device_count, bytes } = properties.get()?;
        valid(!out.is_null() && device_count > 0 && is_granular(bytes))?;
        let backing = self.shared_file.add(bytes).ok_or(Error::OUT_OF_MEMORY)?;
        out.set(self.add_physical(Properties::default(), Place(Kind::Borrowed, 0), backing))
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuImportExternalMemory" => Driver::import_external,
        "cuDestroyExternalMemory" => |driver: &mut Driver, external: Handle| {
            driver.externals.remove(external).map(drop).ok_or(Error::INVALID_HANDLE)
        },
        "cuExternalMemoryGetMappedBuffer" => Driver::map_buffer,
        "cuExternalMemoryGetMappedMipmappedArray" => Driver::map_mipmap,
        "cuMulticastCreate" => Driver::create_multicast,
    }
}
