//! Rows, and the accounts that they are of, in words.

use memhook_common::units::{self, shortened};
use memhook_engine::query::{AccountAt, Label, LargerMappings, Row, When};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::io::{self, Write};

const MAX_PLAIN_NAME_BYTES: usize = 100;
const MAX_NAMED_PROCESSES: usize = 8;

/// A label as text shows it, with paths under the working folder made short.
pub fn shown_name(label: &Label) -> String {
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    let name = here.map_or(label.name.clone(), |here| {
        let prefix = format!("{}/", here.display());
        label.name.strip_prefix(&prefix).unwrap_or(&label.name).replace(&format!("({prefix}"), "(")
    });
    match &label.runtime {
        Some(runtime) => format!("in {runtime}'s threads, for {name} (inferred)"),
        None if label.is_inherited => format!("in a thread started at {name}"),
        None => name,
    }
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

pub fn to_json(row: &Row) -> Value {
    let Row { label, bytes, blocks, range, caller, .. } = row;
    let mut value = json!({"name": label.name, "bytes": bytes, "count": blocks, "inherited": label.is_inherited});
    if let Some(runtime) = &label.runtime {
        (value["runtime"], value["inferred"]) = (runtime.clone().into(), true.into());
    }
    if let Some(caller) = caller {
        value["caller"] = json!({"name": caller.label.name, "bytes": caller.bytes});
    }
    if let Some(range) = range {
        value["range_count"] = range.runs.into();
        value["range_peak_bytes"] = range.peak_bytes.into();
        value["range_growth_bytes"] = range.growth_bytes.into();
    }
    value
}

/// The name, and the source text if there is any.
pub fn described(row: &Row) -> String {
    let source = row.source_text.as_ref().map(|text| format!("   {}", shortened(text, 64)));
    let name = shown_name(&row.label);
    let name = if name.len() > MAX_PLAIN_NAME_BYTES { abridged(&name) } else { name };
    format!("{name}{}", source.unwrap_or_default())
}

/// As `described`, for after a verb.
pub fn placed(row: &Row) -> String {
    let has_preposition = row.label.is_inherited || row.label.runtime.is_some();
    format!("{}{}", if has_preposition { "" } else { "at " }, described(row))
}

/// For a line of its own below the row.
pub fn about_caller(row: &Row) -> Option<String> {
    let caller = row.caller.as_ref()?;
    let part = if caller.bytes < row.bytes {
        format!("{} of it ", units::bytes(caller.bytes))
    } else {
        String::new()
    };
    Some(format!("  {part}called from {}", described(caller)))
}

fn sorted(values: impl Iterator<Item = u32>) -> Vec<u32> {
    BTreeSet::from_iter(values).into_iter().collect()
}

pub fn pids(run: &Run, processes: &[usize]) -> Vec<u32> {
    sorted(processes.iter().map(|&it| run.processes[it].info.pid))
}

pub fn ranks(run: &Run, processes: &[usize]) -> Vec<u32> {
    sorted(processes.iter().filter_map(|&it| run.processes[it].rank()))
}

/// "ranks 1, 2" or "pid 4711". Nothing for a run of one process.
pub fn who(run: &Run, processes: &[usize]) -> Option<String> {
    let (noun, ids) = match processes.iter().all(|&it| run.processes[it].rank().is_some()) {
        true => ("rank", ranks(run, processes)),
        false => ("pid", pids(run, processes)),
    };
    let mut shown: Vec<_> = ids.iter().take(MAX_NAMED_PROCESSES).map(u32::to_string).collect();
    shown
        .extend((ids.len() > shown.len()).then(|| format!("and {} more", ids.len() - shown.len())));
    let is_alone = run.processes.iter().all(|it| it.info.pid == run.processes[0].info.pid);
    (!is_alone)
        .then(|| format!("{noun}{} {}", if ids.len() > 1 { "s" } else { "" }, shown.join(", ")))
}

/// Size, share and blocks.
pub fn figures(row: &Row, total_bytes: u64) -> [String; 3] {
    [units::bytes(row.bytes), share(row.bytes, total_bytes), units::count(row.blocks)]
}

/// "cuda:0 driver at its peak (1.20 s)"
pub fn title(run: &Run, at: &AccountAt) -> String {
    let time = units::time(at.time_ns.unwrap_or(0));
    let when = match at.when {
        When::Peak => format!("its peak ({time})"),
        When::End => "the end".into(),
        When::Failure { is_after_loss: true } => {
            format!("the end of its recording, before the failed allocation ({time})")
        }
        When::Failure { .. } => format!("the failed allocation ({time})"),
        When::Kill { process } => {
            format!("the end of {}, which was killed ({time})", run.processes[process].label())
        }
        When::Step { number, phase } => {
            format!("the peak of step {} ({time}, {})", units::count(number), phase.name())
        }
        When::Time => time,
    };
    format!("{} at {when}", at.account.label(run))
}

/// Ends the heading of an answer whose roles or steps were not recorded.
pub fn inferred(is_inferred: bool) -> &'static str {
    if is_inferred { " (inferred from stacks and lifetimes)" } else { "" }
}

pub fn write_hint(
    out: &mut dyn Write,
    run: &Run,
    mappings: &Option<LargerMappings>,
) -> io::Result<()> {
    let Some(LargerMappings { account, peak_bytes }) = mappings else { return Ok(()) };
    let (label, size) = (printable(&account.label(run)), units::bytes(*peak_bytes));
    writeln!(out, "  {label} peaked higher, at {size}; --layer mmap covers that.")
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
