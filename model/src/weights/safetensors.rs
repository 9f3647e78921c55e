//! The header of a safetensors file: a length, then JSON that describes each tensor.

use super::{Header, Tensor, value_count};
use crate::files::MAX_TEXT_BYTES;
use crate::json::Object;
use anyhow::{Result, anyhow, ensure};
use std::io::Read;

#[derive(serde::Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

pub fn read(first_bytes: [u8; 8], reader: &mut dyn Read) -> Result<Header> {
    let header_bytes = u64::from_le_bytes(first_bytes);
    ensure!(header_bytes <= MAX_TEXT_BYTES, "it does not begin as a safetensors file does");
    let mut text = vec![0; header_bytes as usize];
    reader.read_exact(&mut text)?;
    let entries: Object =
        serde_json::from_slice(&text).map_err(|error| anyhow!("it is not valid JSON ({error})"))?;
    let (mut tensors, mut data_bytes) = (Vec::new(), 0);
    for (name, entry) in entries.into_iter().filter(|(name, _)| name != "__metadata__") {
        let Entry { dtype, shape, data_offsets: (start, end) } =
            serde_json::from_value(entry).map_err(|error| anyhow!("tensor {name}: {error}"))?;
        let values = value_count(&name, &shape)?;
        let bytes = u128::from(end.wrapping_sub(start));
        ensure!(
            start <= end && bits_of(&dtype).is_none_or(|bits| (values * bits).div_ceil(8) == bytes),
            "the offsets of tensor {name} do not fit its shape and type"
        );
        data_bytes = data_bytes.max(end);
        tensors.push(Tensor { name, dtype, shape, values, bytes });
    }
    let file_bytes = data_bytes.saturating_add(8 + header_bytes);
    Ok(Header { tensors, file_bytes, metadata: Object::new() })
}

/// Each type's name holds its width: `BF16`, `F8_E4M3`, `U32`.
pub fn bits_of(dtype: &str) -> Option<u128> {
    let digits = dtype.split('_').next()?.trim_start_matches(char::is_alphabetic);
    digits.parse::<u8>().ok().map(u128::from)
}
