//! Arrays, whose description the driver wants in other terms.

use super::link::remember;
use crate::driver::Shape;
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::loader::Opaque;
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result};

/// `cudaChannelFormatDesc`: the bits of four channels, and their kind.
type Channels = Ptr<[u32; 5]>;

fn shape(channels: Channels, extents: [usize; 3], flags: u32) -> Result<Shape> {
    let [bits, others @ .., kind] = remember(channels.get())?;
    let family = [Shape::SIGNED_FORMATS, Shape::UNSIGNED_FORMATS, Shape::FLOAT_FORMATS]
        .get(kind as usize)
        .copied();
    let format =
        family.zip([8, 16, 32].iter().position(|&it| it == bits)).map(|(formats, at)| formats[at]);
    let format = remember(format.filter(|&it| it != 0).ok_or(Error::INVALID_CHANNEL_DESCRIPTOR))?;
    let channels = 1 + others.iter().filter(|&&bits| bits > 0).count() as u32;
    Ok(Shape { extents, format, channels, flags })
}

fn allocate(out: usize, shape: Shape) -> Result {
    in_context!(cuArray3DCreate 3020, out, &raw const shape)
}

/// `cudaExternalMemoryMipmappedArrayDesc` has the offset, the channels, the extent, flags and levels.
fn map_external(out: usize, memory: Handle, asked: Ptr<usize>) -> Result {
    #[repr(C)]
    struct Restated(usize, Shape, [u32; 18]);
    let (offset, [flags, levels]) = (remember(asked.get())?, asked.field::<[u32; 2]>(56).get()?);
    let mut restated =
        Restated(offset, shape(asked.field(8), asked.field(32).get()?, flags)?, [0; _]);
    restated.2[0] = levels;
    in_context!(cuExternalMemoryGetMappedMipmappedArray 10000, out, memory, &raw const restated)
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cudaCreateChannelDesc" => |x: u32, y: u32, z: u32, w: u32, kind: u32| {
            Opaque::<20>(std::array::from_fn(|index| [x, y, z, w, kind][index / 4].to_ne_bytes()[index % 4]))
        },
        "cudaMallocArray" => |out: usize, channels: Channels, width: usize, height: usize, flags: u32| {
            allocate(out, shape(channels, [width, height, 0], flags)?)
        },
        "cudaMalloc3DArray" => |out: usize, channels: Channels, extent: Opaque<24>, flags: u32| {
            allocate(out, shape(channels, extent.words(), flags)?)
        },
        "cudaMallocMipmappedArray" => |out: usize, channels: Channels, extent: Opaque<24>, levels: u32, flags: u32| {
            let shape = shape(channels, extent.words(), flags)?;
            in_context!(cuMipmappedArrayCreate 5000, out, &raw const shape, levels)
        },
        "cudaFreeArray" => |array: Handle| if array == 0 { Ok(()) } else { in_context!(cuArrayDestroy 2000, array) },
        "cudaFreeMipmappedArray" => |array: Handle| {
            if array == 0 { Ok(()) } else { in_context!(cuMipmappedArrayDestroy 5000, array) }
        },
        "cudaExternalMemoryGetMappedMipmappedArray" => map_external,
    }
}
