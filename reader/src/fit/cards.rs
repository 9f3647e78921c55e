//! The GPUs that `--gpu` knows by name. docs/fit.md gives the source of each figure.

use memhook_common::units;

const MIB: u64 = 1 << 20;
/// For a GPU that is given by its size: the context of an A100, but no large part of a small one.
const CONTEXT_MIB: u64 = 500;
const MAX_CONTEXTS_PER_GPU: u64 = 16;
const LARGEST_BYTES: u64 = 1 << 44;

#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    /// `None` if it was given by its size.
    pub name: Option<&'static str>,
    /// What CUDA can use, which is less than the size on the box.
    pub capacity_bytes: u64,
    /// 86 is 8.6.
    pub compute_capability: u32,
    pub multiprocessors: u32,
    pub context_mib: u64,
}

const fn card(
    name: &'static str,
    capacity_bytes: u64,
    compute_capability: u32,
    multiprocessors: u32,
    context_mib: u64,
) -> Card {
    Card { name: Some(name), capacity_bytes, compute_capability, multiprocessors, context_mib }
}

/// A name without a size means the first that starts so.
const CARDS: [Card; 9] = [
    card("T4", 15_655_829_504, 75, 40, 100),
    card("L4", 23_583_784_960, 89, 58, 236),
    card("A10", 22_517 * MIB, 86, 72, 224),
    card("A100-40GB", 42_298_834_944, 80, 108, 501),
    card("A100-80GB", 81_039 * MIB, 80, 108, 503),
    card("H100-80GB", 80_998 * MIB, 90, 132, 686),
    card("H200", 143_156 * MIB, 90, 132, 686),
    card("RTX-3090", 24_156 * MIB, 86, 82, 304),
    card("RTX-4090", 24_084 * MIB, 89, 128, 450),
];

/// "NVIDIA GeForce RTX 4090" and "4090" are the same.
fn essence(name: &str) -> String {
    let letters = name.to_lowercase().replace([' ', '-', '_'], "");
    ["nvidia", "geforce", "tesla", "rtx"].iter().fold(letters, |rest, word| rest.replace(word, ""))
}

impl Card {
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_named = |card: &Card| {
            let name = card.name.unwrap_or_default();
            let family = name.split('-').next().unwrap_or(name);
            let wanted = essence(text);
            !wanted.is_empty()
                && [name, name.trim_end_matches("GB"), family].map(essence).contains(&wanted)
        };
        if let Some(card) = CARDS.into_iter().find(is_named) {
            return Ok(card);
        }
        let names = CARDS.map(|card| card.name.unwrap_or_default().to_lowercase()).join(", ");
        let size =
            units::parse_size(text).ok().filter(|bytes| (MIB..=LARGEST_BYTES).contains(bytes));
        let capacity_bytes =
            size.ok_or(format!("expected a size such as 24GiB, or one of {names}"))?;
        let context_mib = CONTEXT_MIB.min(capacity_bytes / MAX_CONTEXTS_PER_GPU / MIB);
        Ok(Self {
            name: None,
            capacity_bytes,
            compute_capability: 80,
            multiprocessors: 108,
            context_mib,
        })
    }

    pub fn context_bytes(&self) -> u64 {
        self.context_mib * MIB
    }

    pub fn describe(&self) -> String {
        self.name
            .map_or_else(|| format!("GPU of {}", units::bytes(self.capacity_bytes)), String::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_is_known_by_its_usual_spellings() {
        let name = |text| Card::parse(text).unwrap().name.unwrap();
        assert_eq!(["4090", "RTX 4090", "NVIDIA GeForce RTX 4090"].map(name), ["RTX-4090"; 3]);
        assert_eq!(
            ["a100", "A100-40GB", "a100-80gb", "a100_80"].map(name),
            ["A100-40GB", "A100-40GB", "A100-80GB", "A100-80GB"]
        );
        assert_eq!(["a10", "h100", "Tesla T4"].map(name), ["A10", "H100-80GB", "T4"]);
    }

    #[test]
    fn a_size_is_all_usable_and_a_number_is_no_size() {
        assert_eq!(Card::parse("24GiB").unwrap().capacity_bytes, 24 << 30);
        assert_eq!(Card::parse("1GiB").unwrap().context_mib, 64);
        for text in ["5090", "rtx", "", "24", "v100"] {
            assert!(Card::parse(text).unwrap_err().contains("a100-80gb"), "{text}");
        }
    }
}
