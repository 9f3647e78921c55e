//! Arrays and mipmapped arrays. Each is charged its elements with no padding, and stores nothing.

use super::Driver;
use super::books::{Kind, Place};
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result, require, valid};

const LARGEST_EXTENT: usize = 1 << 17;
const TILE_BYTES: usize = 1 << 16;
const LAYERED: u32 = 0x01;
const CUBEMAP: u32 = 0x04;
const SPARSE: u32 = 0x40;
const DEFERRED_MAPPING: u32 = 0x80;
const MAP: u32 = 1;
const UNMAP: u32 = 2;

/// `CUDA_ARRAY3D_DESCRIPTOR`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shape {
    pub extents: [usize; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

impl Shape {
    pub const UNSIGNED_FORMATS: [u32; 3] = [1, 2, 3];
    pub const SIGNED_FORMATS: [u32; 3] = [8, 9, 10];
    /// Of 8, 16 and 32 bits, as the others are. There is no float of 8.
    pub const FLOAT_FORMATS: [u32; 3] = [0, 16, 32];

    fn channel_bytes(self) -> Option<usize> {
        let families = [Self::UNSIGNED_FORMATS, Self::SIGNED_FORMATS, Self::FLOAT_FORMATS];
        let index = families.as_flattened().iter().position(|&it| it == self.format && it != 0)?;
        Some(1 << (index % 3))
    }

    /// The depth of a layered array or a cubemap counts layers, which every level has all of.
    fn halving_extents(self) -> usize {
        if self.flags & (LAYERED | CUBEMAP) == 0 { 3 } else { 2 }
    }

    /// A request for more levels than halving allows is clamped.
    fn levels(self, wanted: u32) -> impl Iterator<Item = Self> {
        let longest = self.extents[..self.halving_extents()].iter().fold(1, |a, &b| b.max(a));
        (0..wanted.clamp(1, longest.ilog2() + 1)).map(move |level| {
            let mut shape = self;
            for extent in &mut shape.extents[..self.halving_extents()] {
                *extent = (*extent >> level).max(1).min(*extent);
            }
            shape
        })
    }

    fn bytes(self) -> usize {
        let elements: usize = self.extents.iter().map(|&extent| extent.max(1)).product();
        elements * self.channels as usize * self.channel_bytes().unwrap_or(0)
    }

    fn check(self) -> Result {
        let [width, height, depth] = self.extents;
        valid(width > 0 && self.extents.iter().all(|&extent| extent <= LARGEST_EXTENT))?;
        valid(height > 0 || depth == 0 || self.halving_extents() == 2)?;
        valid([1, 2, 4].contains(&self.channels))?;
        require(self.channel_bytes().is_some(), Error::NOT_SUPPORTED)
    }
}

/// `CUarrayMapInfo`
#[derive(Clone, Copy)]
#[repr(C)]
struct Binding {
    is_mipmap: u32,
    image: Handle,
    region_type: u32,
    region: [u64; 4],
    operation: u32,
    physical: Handle,
    unused: [u64; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Array,
    Mipmap,
    /// A view of one level of a mipmapped array.
    Level,
}

pub struct Image {
    pub owner: Handle,
    form: Form,
    shape: Shape,
    place: Place,
    bytes: usize,
    levels: Vec<Handle>,
    /// The physical memory that is mapped into it.
    bindings: Vec<Binding>,
}

impl Driver {
    pub(super) fn add_image(
        &mut self,
        out: Ptr<Handle>,
        form: Form,
        shape: Shape,
        levels: u32,
        is_borrowed: bool,
    ) -> Result {
        out.check().and(shape.check())?;
        self.forbid_unsafe_call()?;
        let owner = self.current_context()?;
        let owns_memory = !is_borrowed && shape.flags & (SPARSE | DEFERRED_MAPPING) == 0;
        let place = Place(
            if owns_memory { Kind::Device } else { Kind::Borrowed },
            self.contexts[owner].device,
        );
        let bytes = shape.levels(levels).map(Shape::bytes).sum();
        self.books.take(place, bytes, || Some(()))?;
        let image = |owner, form, shape, levels| Image {
            owner,
            form,
            shape,
            place,
            bytes,
            levels,
            bindings: Vec::new(),
        };
        let views = shape.levels(levels).filter(|_| form == Form::Mipmap);
        let levels =
            views.map(|shape| self.images.add(image(0, Form::Level, shape, Vec::new()))).collect();
        out.set(self.images.add(image(owner, form, shape, levels)))
    }

    pub(super) fn delete_image(&mut self, image: Handle) {
        let Some(image) = self.images.remove(image) else { return };
        image.levels.into_iter().for_each(|level| drop(self.images.remove(level)));
        self.books.give_back(image.place, image.bytes);
        image.bindings.into_iter().for_each(|binding| self.unmap_physical(binding.physical));
    }

    fn image(&self, image: Handle, form: Form, otherwise: Error) -> Result<&Image> {
        self.images.get(image).filter(|image| image.form == form).ok_or(otherwise)
    }

    fn destroy_image(&mut self, image: Handle, form: Form) -> Result {
        self.image(image, form, Error::INVALID_HANDLE)?;
        self.forbid_unsafe_call().map(|()| self.delete_image(image))
    }

    /// `out` takes a size and an alignment, and has two words in reserve.
    fn requirements(&self, out: Ptr<[usize; 4]>, image: Handle, form: Form) -> Result {
        let image = self.image(image, form, Error::INVALID_VALUE)?;
        valid(image.shape.flags & DEFERRED_MAPPING != 0)?;
        out.set([image.bytes.next_multiple_of(TILE_BYTES), TILE_BYTES, 0, 0])
    }

    /// A deferred array is mapped whole. Regions of a sparse one match only if they are identical.
    fn bind(&mut self, request: Binding) {
        let image = &mut self.images[request.image];
        let is_whole = image.shape.flags & DEFERRED_MAPPING != 0;
        let is_replaced = |it: &mut Binding| {
            is_whole || (it.region_type, it.region) == (request.region_type, request.region)
        };
        let replaced: Vec<_> = image.bindings.extract_if(.., is_replaced).collect();
        if request.operation == MAP {
            image.bindings.push(request);
            self.physicals[request.physical].mappings += 1;
        }
        replaced.into_iter().for_each(|binding| self.unmap_physical(binding.physical));
    }

    fn bind_all(&mut self, requests: Ptr<Binding>, count: u32, stream: Handle) -> Result {
        let requests = requests.items(count as usize)?;
        let stream = self.stream_for_work(stream)?;
        self.forbid_capture_of(stream)?;
        for request in &requests {
            let form = if request.is_mipmap == 0 { Form::Array } else { Form::Mipmap };
            let image = self.image(request.image, form, Error::INVALID_VALUE)?;
            valid(image.shape.flags & (SPARSE | DEFERRED_MAPPING) != 0)?;
            valid(
                request.operation == UNMAP
                    || (request.operation == MAP && self.physical(request.physical).is_ok()),
            )?;
        }
        requests.into_iter().for_each(|request| self.bind(request));
        Ok(())
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuArray3DCreate_v2" => |driver: &mut Driver, out: Ptr<Handle>, shape: Ptr<Shape>| {
            driver.add_image(out, Form::Array, shape.get()?, 1, false)
        },
        "cuArrayCreate_v2" => |driver: &mut Driver, out: Ptr<Handle>, flat: Ptr<[usize; 2]>| {
            let ([width, height], [format, channels]) = (flat.get()?, flat.field::<[u32; 2]>(16).get()?);
            let shape = Shape { extents: [width, height, 0], format, channels, flags: 0 };
            driver.add_image(out, Form::Array, shape, 1, false)
        },
        "cuMipmappedArrayCreate" => |driver: &mut Driver, out: Ptr<Handle>, shape: Ptr<Shape>, levels: u32| {
            driver.add_image(out, Form::Mipmap, shape.get()?, levels, false)
        },
        "cuArrayDestroy" => |driver: &mut Driver, image: Handle| driver.destroy_image(image, Form::Array),
        "cuMipmappedArrayDestroy" => |driver: &mut Driver, image: Handle| driver.destroy_image(image, Form::Mipmap),
        "cuArray3DGetDescriptor_v2" => |driver: &mut Driver, out: Ptr<Shape>, image: Handle| {
            let array = driver.images.get(image).filter(|image| image.form != Form::Mipmap);
            out.set(array.ok_or(Error::INVALID_HANDLE)?.shape)
        },
        "cuMipmappedArrayGetLevel" => |driver: &mut Driver, out: Ptr<Handle>, image: Handle, level: u32| {
            let levels = &driver.image(image, Form::Mipmap, Error::INVALID_HANDLE)?.levels;
            out.set(*levels.get(level as usize).ok_or(Error::INVALID_VALUE)?)
        },
        "cuArrayGetMemoryRequirements" => |driver: &mut Driver, out: Ptr<[usize; 4]>, image: Handle| {
            driver.requirements(out, image, Form::Array)
        },
        "cuMipmappedArrayGetMemoryRequirements" => |driver: &mut Driver, out: Ptr<[usize; 4]>, image: Handle| {
            driver.requirements(out, image, Form::Mipmap)
        },
        "cuMemMapArrayAsync" => Driver::bind_all,
    }
}
