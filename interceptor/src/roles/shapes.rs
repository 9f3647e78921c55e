//! A block's shape. The allocator is told only a size, so the request for a tensor is kept until
//! its block turns up.

use crate::recorder::lane::Lane;
use memhook_format::record::{Place, Record, SHAPE_SLOTS};
use std::hash::BuildHasher;

/// Names and sizes in bytes, by the codes of `c10::ScalarType`.
#[rustfmt::skip]
const DTYPES: [(&str, u64); 30] = [
    ("uint8", 1), ("int8", 1), ("int16", 2), ("int32", 4), ("int64", 8), ("float16", 2),
    ("float32", 4), ("float64", 8), ("complex32", 4), ("complex64", 8), ("complex128", 16),
    ("bool", 1), ("qint8", 1), ("quint8", 1), ("qint32", 4), ("bfloat16", 2), ("quint4x2", 1),
    ("quint2x4", 1), ("bits1x8", 1), ("bits2x4", 1), ("bits4x2", 1), ("bits8", 1), ("bits16", 2),
    ("float8_e5m2", 1), ("float8_e4m3fn", 1), ("float8_e5m2fnuz", 1), ("float8_e4m3fnuz", 1),
    ("uint16", 2), ("uint32", 4), ("uint64", 8),
];

fn dtype(code: u8) -> Option<(&'static str, u64)> {
    match code {
        44 => Some(("float8_e8m0fnu", 1)),
        45 => Some(("float4_e2m1fn_x2", 1)),
        _ => DTYPES.get(usize::from(code)).copied(),
    }
}

pub struct Request<'a> {
    pub sizes: &'a [i64],
    /// `None` for a dense tensor.
    pub strides: Option<&'a [i64]>,
    pub dtype: u8,
    pub is_on_gpu: bool,
}

impl Request<'_> {
    #[inline(always)]
    fn bytes(&self) -> Option<u64> {
        let mut sizes = self.sizes.iter().map(|&size| u64::try_from(size).ok());
        let elements = match self.strides {
            None => sizes.try_fold(1u64, |count, size| count.checked_mul(size?)),
            Some(strides) => sizes.zip(strides).try_fold(1u64, |count, (size, &stride)| {
                count.checked_add(size?.checked_sub(1)?.checked_mul(stride as u64)?)
            }),
        };
        elements?.checked_mul(dtype(self.dtype)?.1).filter(|&bytes| bytes > 0)
    }

    #[cold]
    fn name(&self) -> String {
        format!("{:?} {}", self.sizes, dtype(self.dtype).unwrap_or_default().0)
    }
}

#[derive(Clone, Copy)]
pub struct Awaited {
    pub slot: usize,
    pub dimension_count: usize,
    bytes: u64,
    is_on_gpu: bool,
}

pub struct Shapes {
    /// The hash of the shape that the log has in each slot.
    slots: [u64; SHAPE_SLOTS],
    awaited: Option<Awaited>,
}

impl Default for Shapes {
    fn default() -> Self {
        Self { slots: [0; _], awaited: None }
    }
}

impl Shapes {
    #[inline(always)]
    pub fn expect(&mut self, lane: &mut Lane, request: Option<Request>) {
        self.awaited = request.and_then(|request| {
            let (bytes, Request { sizes, dtype, is_on_gpu, .. }) = (request.bytes()?, &request);
            let hash = foldhash::quality::FixedState::default().hash_one((sizes, dtype));
            let position = hash as usize % SHAPE_SLOTS;
            if std::mem::replace(&mut self.slots[position], hash) != hash {
                let (slot, name) = (position as u64 + 1, request.name());
                lane.define(&Record::Shape { slot, name: name.as_bytes() });
            }
            let (slot, dimension_count) = (position + 1, sizes.len());
            Some(Awaited { slot, dimension_count, bytes, is_on_gpu: *is_on_gpu })
        });
    }

    /// Some requests go to an allocator that we do not see, as for pinned memory. So the block must fit.
    #[inline(always)]
    pub fn take(&mut self, place: Place, bytes: u64) -> Option<Awaited> {
        self.awaited.take().filter(|awaited| match place {
            Place::Host => !awaited.is_on_gpu && bytes == awaited.bytes,
            _ => awaited.is_on_gpu && bytes >= awaited.bytes,
        })
    }
}
