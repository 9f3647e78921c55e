//! Holdings grouped under their names.

use crate::FastMap;
use crate::analysis::Held;
use crate::names::{Key, Label, Namer, Of};
use crate::replay::Origins;
use crate::units::{self, shortened};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const MAX_PLAIN_NAME_BYTES: usize = 100;

#[derive(Clone, Debug)]
pub struct Row {
    pub label: Label,
    pub bytes: u64,
    pub blocks: u64,
    /// One of the processes that hold them.
    pub process: usize,
}

/// Largest first.
pub fn group<'a>(
    namer: &mut Namer,
    origins: impl Fn(usize) -> &'a Origins,
    held: &[Held],
    key: Key,
) -> Vec<Row> {
    let mut by_label: BTreeMap<Label, (u64, u64, usize)> = BTreeMap::new();
    for &Held { process, origin, bytes, blocks } in held {
        let sum = by_label
            .entry(namer.label(Of { process, origins: origins(process) }, origin, key))
            .or_insert((0, 0, process));
        (sum.0, sum.1) = (sum.0.saturating_add(bytes), sum.1 + blocks);
    }
    let mut rows: Vec<_> = by_label
        .into_iter()
        .map(|(label, (bytes, blocks, process))| Row { label, bytes, blocks, process })
        .collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.bytes));
    rows
}

/// As `group` by stack, but rows that cannot be among the first `limit` have no label.
pub fn largest_stacks<'a>(
    namer: &mut Namer,
    origins: impl Fn(usize) -> &'a Origins,
    held: &[Held],
    limit: usize,
) -> Vec<Row> {
    let mut by_identity = FastMap::<Vec<u32>, Held>::default();
    for &one in held {
        let of = Of { process: one.process, origins: origins(one.process) };
        let sum = by_identity.entry(namer.stack_identity(of, one.origin)).or_insert(Held {
            bytes: 0,
            blocks: 0,
            ..one
        });
        (sum.bytes, sum.blocks) = (sum.bytes.saturating_add(one.bytes), sum.blocks + one.blocks);
    }
    let mut sums: Vec<_> = by_identity.into_values().collect();
    sums.sort_by_key(|sum| std::cmp::Reverse(sum.bytes));
    // Equal sizes go by their labels.
    let least_bytes = limited(&sums, limit).last().map_or(0, |sum| sum.bytes);
    let (named, others) = sums.split_at(sums.partition_point(|sum| sum.bytes >= least_bytes));
    let unnamed = |&Held { process, bytes, blocks, .. }| Row {
        label: Label::default(),
        bytes,
        blocks,
        process,
    };
    group(namer, origins, named, Key::Stack).into_iter().chain(others.iter().map(unnamed)).collect()
}

/// The first `limit`, or with 0 all.
pub fn limited<T>(rows: &[T], limit: usize) -> &[T] {
    if limit == 0 { rows } else { &rows[..rows.len().min(limit)] }
}

/// A label as text shows it, with paths under the working folder made short.
pub fn shown_name(label: &Label) -> String {
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    let name = here.map_or(label.name.clone(), |here| {
        let prefix = format!("{}/", here.display());
        label.name.strip_prefix(&prefix).unwrap_or(&label.name).replace(&format!("({prefix}"), "(")
    });
    if label.is_inherited { format!("in a thread started at {name}") } else { name }
}

/// Without a C++ name's arguments, and with only the end of a path that is still too long.
fn abridged(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0u32);
    let follows_name = |short: &str| {
        short.ends_with(|last: char| last.is_alphanumeric() || "_>".contains(last))
            && !short.ends_with("operator")
    };
    for character in name.chars() {
        match (character, depth) {
            ('<' | '(', 0) if follows_name(&short) => {
                short.extend([character, '…']);
                depth = 1;
            }
            ('<' | '(', 1..) => depth += 1,
            ('>' | ')', 2..) => depth -= 1,
            ('>' | ')', 1) | (_, 0) => {
                short.push(character);
                depth = 0;
            }
            _ => {}
        }
    }
    let short = if depth == 0 { short } else { name.into() };
    let folders = short.find('/').zip(short.rmatch_indices('/').nth(2));
    match folders.filter(|(first, (kept, _))| short.len() > MAX_PLAIN_NAME_BYTES && first < kept) {
        Some((first, (kept, _))) => format!("{}…{}", &short[..first], &short[kept..]),
        None => short,
    }
}

pub fn share(bytes: u64, total_bytes: u64) -> String {
    format!("{:.0}%", 100.0 * bytes as f64 / total_bytes.max(1) as f64)
}

impl Row {
    pub fn to_json(&self) -> Value {
        json!({"name": self.label.name, "bytes": self.bytes, "count": self.blocks, "inherited": self.label.is_inherited})
    }

    /// The name, and the source text if there is any.
    pub fn described(&self, namer: &mut Namer) -> String {
        let source = namer
            .source_text(self.process, &self.label)
            .map(|text| format!("   {}", shortened(&text, 64)));
        let name = shown_name(&self.label);
        let name = if name.len() > MAX_PLAIN_NAME_BYTES { abridged(&name) } else { name };
        format!("{name}{}", source.unwrap_or_default())
    }

    /// Size, share and blocks.
    pub fn figures(&self, total_bytes: u64) -> [String; 3] {
        [units::bytes(self.bytes), share(self.bytes, total_bytes), units::count(self.blocks)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_what_tells_them_apart() {
        let deep = "/deep".repeat(40);
        for (name, expected) in [
            ("std::map<a<b>, c>::at(key<d>) (lib.so)", "std::map<…>::at(…) (lib.so)"),
            ("Row::operator<(Row) <lambda>", "Row::operator<(Row) <lambda>"),
            ("a<b.py:3", "a<b.py:3"),
            (&format!("load ({deep}/a/b/c.cc)"), "load (…/a/b/c.cc)"),
        ] {
            assert_eq!(abridged(name), expected);
        }
    }
}
