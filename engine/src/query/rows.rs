//! Holdings grouped under their names.

use crate::analysis::{Held, RangeFigures};
use crate::names::{Key, Label, Namer, ProcessOrigins};
use crate::run::Run;
use memhook_common::{FastMap, limited};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// What exports say of each tensor.
pub const TENSOR_KEYS: [Key; 4] = [Key::Role, Key::Module { depth: 0 }, Key::Phase, Key::Shape];

/// The labels of an origin under those keys, if it is a tensor's.
pub(super) fn tensor_labels(
    namer: &mut Namer,
    of: ProcessOrigins,
    origin: u32,
) -> Option<[String; 4]> {
    let is_tensor = of.origins.origins.get(origin).account.is_framework();
    is_tensor.then(|| TENSOR_KEYS.map(|key| namer.label(of, origin, key).name))
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub label: Label,
    pub bytes: u64,
    pub blocks: u64,
    /// If it was asked for, and the file is unchanged.
    pub source_text: Option<String>,
    /// For `Key::Range`.
    pub range: Option<RangeFigures>,
    /// For a line in a helper function: the caller that most of its bytes are for.
    pub caller: Option<Box<Row>>,
    /// One of the processes that hold them.
    pub(super) process: usize,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RowOptions {
    /// 0 is all.
    pub limit: usize,
    pub has_source_text: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Rows {
    /// Largest first.
    pub shown: Vec<Row>,
    pub hidden_count: usize,
    pub hidden_bytes: u64,
    pub total_bytes: u64,
}

impl Row {
    /// Reads its line, and its caller's.
    pub(super) fn add_source_text(&mut self, run: &Run, namer: &mut Namer) {
        self.source_text = namer.source_text(run, self.process, &self.label);
        self.caller.iter_mut().for_each(|caller| caller.add_source_text(run, namer));
    }

    /// Of the callers' shares of this row, takes the largest if that is more than half.
    pub(super) fn choose_caller(&mut self, shares: BTreeMap<Label, u64>) {
        let largest = shares.into_iter().max_by_key(|it| it.1).filter(|it| it.1 > self.bytes / 2);
        let process = self.process;
        self.caller = largest
            .map(|(label, bytes)| Box::new(Self { label, bytes, process, ..Self::default() }));
    }

    /// The line that asked for a block, which it need not have got.
    pub(super) fn of_request(
        namer: &mut Namer,
        of: ProcessOrigins,
        origin: u32,
        bytes: u64,
    ) -> Self {
        let label = namer.label(of, origin, Key::Line);
        let source_text = namer.source_text(of.run, of.process, &label);
        Self { label, bytes, source_text, process: of.process, ..Self::default() }
    }
}

impl Rows {
    pub(super) fn new(
        mut rows: Vec<Row>,
        options: RowOptions,
        run: &Run,
        namer: &mut Namer,
    ) -> Self {
        let sum = |rows: &[Row]| rows.iter().map(|row| row.bytes).fold(0, u64::saturating_add);
        let total_bytes = sum(&rows);
        let hidden = rows.split_off(limited(&rows, options.limit).len());
        for row in rows.iter_mut().filter(|_| options.has_source_text) {
            row.add_source_text(run, namer);
        }
        Self { shown: rows, hidden_count: hidden.len(), hidden_bytes: sum(&hidden), total_bytes }
    }
}

/// Sums what has the same identity, under the first origin that has it.
fn merged<Identity: Eq + std::hash::Hash>(
    held: &[Held],
    mut identity: impl FnMut(&Held) -> Identity,
) -> Vec<Held> {
    let (mut positions, mut sums) = (FastMap::default(), Vec::<Held>::new());
    for one in held {
        let position = *positions.entry(identity(one)).or_insert(sums.len());
        match sums.get_mut(position) {
            Some(sum) => {
                (sum.bytes, sum.blocks) =
                    (sum.bytes.saturating_add(one.bytes), sum.blocks + one.blocks)
            }
            None => sums.push(*one),
        }
    }
    sums
}

/// Largest first, and then by name.
pub(super) fn group<'a>(
    namer: &mut Namer,
    of: impl Fn(usize) -> ProcessOrigins<'a>,
    held: &[Held],
    key: Key,
) -> Vec<Row> {
    let mut by_label: BTreeMap<Label, (u64, u64, usize)> = BTreeMap::new();
    let held = merged(held, |it| (it.process, it.origin));
    for &Held { process, origin, bytes, blocks } in &held {
        let sum = by_label.entry(namer.label(of(process), origin, key)).or_insert((0, 0, process));
        (sum.0, sum.1) = (sum.0.saturating_add(bytes), sum.1 + blocks);
    }
    let row =
        |(label, (bytes, blocks, process))| Row { label, bytes, blocks, process, ..Row::default() };
    let mut rows: Vec<_> = by_label.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.bytes));
    // A line that makes nearly everything, for several callers, says little by itself.
    let total_bytes = rows.iter().map(|row| row.bytes).fold(0, u64::saturating_add);
    if let Some(row) = rows.first_mut().filter(|it| key == Key::Line && it.bytes > total_bytes / 2)
    {
        let mut shares = BTreeMap::<Label, u64>::new();
        for one in &held {
            if namer.label(of(one.process), one.origin, key) == row.label
                && let Some(caller) = namer.caller(of(one.process), one.origin)
            {
                let share = shares.entry(caller).or_default();
                *share = share.saturating_add(one.bytes);
            }
        }
        if shares.len() > 1 {
            row.choose_caller(shares);
        }
    }
    rows
}

/// As `group` by stack, but only the rows that may be shown are ever spelt out.
pub(super) fn largest_stacks<'a>(
    namer: &mut Namer,
    of: impl Fn(usize) -> ProcessOrigins<'a>,
    held: &[Held],
    limit: usize,
) -> Rows {
    let mut sums = merged(held, |one| namer.stack_identity(of(one.process), one.origin));
    sums.sort_by_key(|sum| Reverse(sum.bytes));
    // Equal sizes go by their labels.
    let shown_count = limited(&sums, limit).len();
    let least_bytes = sums[..shown_count].last().map_or(0, |sum| sum.bytes);
    let named = &sums[..sums.partition_point(|sum| sum.bytes >= least_bytes)];
    let mut shown = group(namer, of, named, Key::Stack);
    shown.truncate(shown_count);
    let sum = |held: &[Held]| held.iter().map(|held| held.bytes).fold(0, u64::saturating_add);
    let (hidden, total_bytes) = (&sums[shown_count..], sum(&sums));
    Rows { shown, hidden_count: hidden.len(), hidden_bytes: sum(hidden), total_bytes }
}

/// Leaves of each row what it has more than before, the largest first.
pub(super) fn keep_growth(lines: &mut Vec<Row>, before: Vec<Row>) {
    let before: FastMap<_, _> =
        before.into_iter().map(|row| (row.label, (row.bytes, row.blocks))).collect();
    for row in lines.iter_mut() {
        let (bytes, blocks) = before.get(&row.label).copied().unwrap_or_default();
        (row.bytes, row.blocks) =
            (row.bytes.saturating_sub(bytes), row.blocks.saturating_sub(blocks));
    }
    lines.retain(|row| row.bytes > 0);
    lines.sort_by_key(|row| Reverse(row.bytes));
}
