//! Number types of weights and caches.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dtype {
    pub name: &'static str,
    /// 32 values are a whole number of bytes in every type, with the scales of ggml's blocks.
    bytes_per_32: u16,
}

pub const FLOAT32: Dtype = Dtype { name: "float32", bytes_per_32: 128 };
pub const FLOAT16: Dtype = Dtype { name: "float16", bytes_per_32: 64 };

const SPELLINGS: [(&str, u16); 13] = [
    ("float64 fp64 f64 double", 256),
    ("float32 fp32 f32 float", 128),
    ("float16 fp16 f16 half", 64),
    ("bfloat16 bf16", 64),
    ("float8 fp8 f8 float8_e4m3fn float8_e5m2 fp8_e4m3 fp8_e5m2 f8_e4m3 f8_e5m2", 32),
    ("int8 i8 uint8 8bit", 32),
    ("int4 i4 uint4 4bit nf4", 16),
    ("float4 fp4 f4", 16),
    ("q8_0", 34),
    ("q5_1", 24),
    ("q5_0", 22),
    ("q4_1", 20),
    ("q4_0 iq4_nl", 18),
];

impl Dtype {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let wanted = text.strip_prefix("torch.").unwrap_or(&text);
        let first = |spellings: &'static str| spellings.split(' ').next().unwrap_or_default();
        SPELLINGS
            .iter()
            .find(|(spellings, _)| spellings.split(' ').any(|spelling| spelling == wanted))
            .map(|&(spellings, bytes_per_32)| Self { name: first(spellings), bytes_per_32 })
            .ok_or_else(|| {
                format!("expected one of {}", SPELLINGS.map(|(names, _)| first(names)).join(", "))
            })
    }

    pub fn bytes(self, values: u128) -> u128 {
        values.saturating_mul(self.bytes_per_32.into()).div_ceil(32)
    }

    /// Models compute in 16 bits or more, whatever their weights are stored in.
    pub fn is_quantised(self) -> bool {
        self.bytes_per_32 < FLOAT16.bytes_per_32
    }
}
