//! The header of a GGUF file: typed metadata, then a description of each tensor.

use super::{Header, Tensor, value_count};
use crate::json::Object;
use anyhow::{Result, bail, ensure};
use serde_json::Value;
use std::io::{self, BufReader, Read};

/// Each refill is one request to the hub, and a vocabulary takes some megabytes.
const BUFFER_BYTES: usize = 1 << 20;
/// Longer arrays and strings are the tokenizer's, and are passed over.
const MAX_KEPT_LENGTH: u64 = 4096;
const MAX_LENGTH: u64 = 1 << 28;
const MAX_ENTRIES: u64 = 1 << 20;
const DEFAULT_ALIGNMENT: u64 = 32;

/// ggml's types: code, name, values in a block, bytes of a block.
#[rustfmt::skip]
const TYPES: [(u64, &str, u128, u128); 33] = [
    (0, "F32", 1, 4), (1, "F16", 1, 2), (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22), (7, "Q5_1", 32, 24), (8, "Q8_0", 32, 34),
    (10, "Q2_K", 256, 84), (11, "Q3_K", 256, 110), (12, "Q4_K", 256, 144), (13, "Q5_K", 256, 176),
    (14, "Q6_K", 256, 210), (15, "Q8_K", 256, 292), (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74), (18, "IQ3_XXS", 256, 98), (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18), (21, "IQ3_S", 256, 110), (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136), (24, "I8", 1, 1), (25, "I16", 1, 2), (26, "I32", 1, 4),
    (27, "I64", 1, 8), (28, "F64", 1, 8), (29, "IQ1_M", 256, 56), (30, "BF16", 1, 2),
    (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66), (39, "MXFP4", 32, 17), (40, "NVFP4", 64, 36),
    (41, "Q1_0", 128, 18),
];

pub fn read(
    first_bytes: [u8; 8],
    reader: &mut dyn Read,
    size_bytes: Option<u64>,
) -> Result<Header> {
    let is_big_endian = match first_bytes {
        [b'G', b'G', b'U', b'F', 2 | 3, 0, 0, 0] => false,
        [b'G', b'G', b'U', b'F', 0, 0, 0, 2 | 3] => true,
        [b'G', b'G', b'U', b'F', ..] => bail!("its GGUF version is neither 2 nor 3"),
        _ => bail!("it does not begin as a GGUF file does"),
    };
    let reader = BufReader::with_capacity(BUFFER_BYTES, reader);
    let mut input = Input { reader, is_big_endian, position: 8 };
    let (tensor_count, entry_count) = (input.length(MAX_ENTRIES)?, input.length(MAX_ENTRIES)?);
    let mut metadata = Object::new();
    for _ in 0..entry_count {
        let (key, kind) = (input.string()?, input.unsigned(4)?);
        metadata.insert(key, input.value(kind, 0)?);
    }
    let mut described = Vec::new();
    for _ in 0..tensor_count {
        let (name, rank) = (input.string()?, input.unsigned(4)?);
        ensure!(rank <= 8, "tensor {name} claims {rank} dimensions");
        let shape = (0..rank).map(|_| input.unsigned(8)).collect::<Result<Vec<_>>>()?;
        described.push((name, shape, input.unsigned(4)?, input.unsigned(8)?));
    }
    let alignment = metadata.get("general.alignment").and_then(Value::as_u64);
    let Some(data_start) =
        input.position.checked_next_multiple_of(alignment.unwrap_or(DEFAULT_ALIGNMENT))
    else {
        bail!("its alignment is not valid")
    };

    described.sort_by_key(|&(.., offset)| std::cmp::Reverse(offset));
    let mut next_offset = size_bytes.map(|size_bytes| size_bytes.saturating_sub(data_start));
    let (mut tensors, mut data_bytes) = (Vec::new(), 0);
    for (name, shape, code, offset) in described {
        let values = value_count(&name, &shape)?;
        let (dtype, bytes) = match (TYPES.iter().find(|known| known.0 == code), next_offset) {
            (Some(&(_, dtype, block_values, block_bytes)), _) => {
                (dtype.into(), values.div_ceil(block_values) * block_bytes)
            }
            // A tensor of a newer type reaches to the next one.
            (None, Some(next)) if next > offset => {
                (format!("type {code}"), u128::from(next - offset))
            }
            (None, _) => bail!("tensor {name} has the unknown type {code}"),
        };
        next_offset = Some(offset);
        data_bytes = data_bytes.max(u128::from(offset) + bytes);
        tensors.push(Tensor { name, dtype, shape, values, bytes });
    }
    let file_bytes = match data_bytes {
        0 => input.position,
        _ => u64::try_from(data_bytes + u128::from(data_start)).unwrap_or(u64::MAX),
    };
    Ok(Header { tensors, file_bytes, metadata })
}

struct Input<'a> {
    reader: BufReader<&'a mut dyn Read>,
    is_big_endian: bool,
    position: u64,
}

impl Input<'_> {
    fn unsigned(&mut self, width_bytes: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.reader.read_exact(&mut bytes[..width_bytes])?;
        self.position += width_bytes as u64;
        if self.is_big_endian {
            bytes[..width_bytes].reverse();
        }
        Ok(u64::from_le_bytes(bytes))
    }

    fn signed(&mut self, width_bytes: usize) -> Result<i64> {
        let unused_bits = 64 - 8 * width_bytes;
        Ok((self.unsigned(width_bytes)? << unused_bits) as i64 >> unused_bits)
    }

    fn length(&mut self, max: u64) -> Result<u64> {
        let (position, length) = (self.position, self.unsigned(8)?);
        ensure!(length <= max, "the length at byte {position} is impossibly large");
        Ok(length)
    }

    fn string(&mut self) -> Result<String> {
        let length = self.length(MAX_LENGTH)?;
        let mut kept = vec![0; length.min(MAX_KEPT_LENGTH) as usize];
        self.reader.read_exact(&mut kept)?;
        let rest_bytes = length - kept.len() as u64;
        if rest_bytes > 0
            && io::copy(&mut (&mut self.reader).take(rest_bytes), &mut io::sink())? < rest_bytes
        {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        self.position += length;
        Ok(memhook_format::text::from_bytes(&kept))
    }

    fn value(&mut self, kind: u64, depth: u32) -> Result<Value> {
        Ok(match kind {
            0 | 2 | 4 => self.unsigned(1 << (kind / 2))?.into(),
            1 | 3 | 5 => self.signed(1 << (kind / 2))?.into(),
            6 => f32::from_bits(self.unsigned(4)? as u32).into(),
            7 => (self.unsigned(1)? != 0).into(),
            8 => self.string()?.into(),
            9 if depth < 8 => {
                let (kind, length) = (self.unsigned(4)?, self.length(MAX_LENGTH)?);
                let mut items = (0..length).map(|_| self.value(kind, depth + 1));
                match length <= MAX_KEPT_LENGTH {
                    true => items.collect::<Result<_>>()?,
                    false => items.try_fold(Value::Null, |none, item| item.map(|_| none))?,
                }
            }
            10 => self.unsigned(8)?.into(),
            11 => self.signed(8)?.into(),
            12 => f64::from_bits(self.unsigned(8)?).into(),
            _ => bail!("the value at byte {} has the unknown type {kind}", self.position),
        })
    }
}
