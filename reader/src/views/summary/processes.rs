//! The process tree, and for a distributed job a row for each rank.

use super::words::{describe_end, describe_peak};
use crate::views::table::Table;
use crate::views::{Style, rows};
use memhook_common::units::{self, bytes, shortened};
use memhook_engine::query::{OUTLIER_PERCENT, ProcessSummary, Ranks, Spread, Summary};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

/// A process is a trivial helper if it stays below this and ends well.
const TRIVIAL_BYTES: u64 = 4 << 20;

/// A job's ranks get twice `max_rows`.
pub fn write(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    summary: &Summary,
    max_rows: usize,
) -> io::Result<()> {
    match (&summary.ranks, &summary.processes[..]) {
        (Some(ranks), processes) => write_ranks(out, style, run, ranks, processes, 2 * max_rows),
        (_, processes @ [_, _, ..]) => write_tree(out, style, run, processes, max_rows),
        _ => Ok(()),
    }
}

pub fn describe_ranks(
    Ranks { by_peak, median_bytes, excess_percent, spread, .. }: &Ranks,
) -> String {
    let usual = if by_peak.len() == 2 { "the other's" } else { "the median of" };
    let (above, fullest) = (format!("above {usual} {}", bytes(*median_bytes)), by_peak[0].0);
    let finding = match spread {
        Spread::Even => format!("no outlier: all are within {OUTLIER_PERCENT}% {above}"),
        Spread::Uneven => format!("rank {fullest} is {excess_percent}% {above}"),
        Spread::Outlier => format!("rank {fullest} is the outlier, {excess_percent}% {above}"),
    };
    format!("{} ranks; {finding}", units::count(by_peak.len() as u64))
}

fn write_ranks(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    ranks: &Ranks,
    processes: &[ProcessSummary],
    max_rows: usize,
) -> io::Result<()> {
    writeln!(out, "\n{}", style.heading(&describe_ranks(ranks)))?;
    for row in &ranks.excess_lines {
        writeln!(out, "  it holds {} more {}", bytes(row.bytes), printable(&rows::placed(row)))?;
    }
    let mut shown = ranks.by_peak.clone();
    shown.sort_by_key(|&(_, main)| !processes[main].is_in_trouble);
    let hidden = shown.split_off(shown.len().min(max_rows));
    shown.sort();
    let mut table = Table::new("rrrll");
    table.row(["rank", "pid", "peak", "account", "end"]);
    for (rank, main) in shown {
        let main = &processes[main];
        let ([peak, account], pid) = (describe_peak(run, main), run.processes[main.id].info.pid);
        table.row([rank.to_string(), pid.to_string(), peak, account, describe_end(run, main)]);
    }
    table.write(out)?;
    let hidden: Vec<_> = hidden.iter().map(|&(_, main)| &processes[main]).collect();
    write_folded(out, run, &hidden, ("more rank", "more ranks"))?;
    let mains: HashSet<_> = ranks.by_peak.iter().map(|&(_, main)| processes[main].id).collect();
    let others: Vec<_> = processes.iter().filter(|process| !mains.contains(&process.id)).collect();
    write_folded(out, run, &others, ("launcher or helper", "launchers and helpers"))
}

fn write_tree(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    processes: &[ProcessSummary],
    max_rows: usize,
) -> io::Result<()> {
    let importance = |it: &ProcessSummary| (run.processes[it.id].parent.is_none(), it.importance());
    let is_trivial =
        |it: &&ProcessSummary| importance(it) < (false, (false, (false, TRIVIAL_BYTES)));
    let mut shown: Vec<_> = processes.iter().collect();
    shown.sort_by_key(|process| Reverse(importance(process)));
    let notable_count = shown.iter().take(max_rows).take_while(|it| !is_trivial(it)).count();
    let folded = shown.split_off(notable_count.max(1));

    // Sorting by the shown ancestors, outermost first, puts each under its parent.
    let lineage = |process: &ProcessSummary| {
        let chain = std::iter::successors(Some(process.id), |&child| run.processes[child].parent);
        let mut chain: Vec<_> = chain.filter(|&id| shown.iter().any(|it| it.id == id)).collect();
        chain.reverse();
        chain
    };
    let by_lineage: BTreeMap<_, _> =
        shown.iter().map(|&process| (lineage(process), process)).collect();
    writeln!(out, "\n{}", style.heading("Processes"))?;
    let mut table = Table::new("lrlll");
    table.row(["pid", "peak", "account", "end", "command"]);
    for (lineage, summary) in by_lineage {
        let branch = lineage.len().checked_sub(2).map(|depth| format!("{}└ ", "  ".repeat(depth)));
        let ([peak, account], process) = (describe_peak(run, summary), &run.processes[summary.id]);
        let pid = format!("{}{}", branch.unwrap_or_default(), process.info.pid);
        table.row([
            pid,
            peak,
            account,
            describe_end(run, summary),
            shortened(&process.short_command(), 50),
        ]);
    }
    table.write(out)?;
    let names = if folded.iter().all(is_trivial) {
        ("small helper", "small helpers")
    } else {
        ("more process", "more processes")
    };
    write_folded(out, run, &folded, names)
}

fn write_folded(
    out: &mut dyn Write,
    run: &Run,
    folded: &[&ProcessSummary],
    (one, many): (&str, &str),
) -> io::Result<()> {
    let Some(highest_bytes) = folded.iter().map(|process| process.fullness().1).max() else {
        return Ok(());
    };
    let mut ends = BTreeMap::<_, usize>::new();
    folded.iter().for_each(|process| *ends.entry(describe_end(run, process)).or_default() += 1);
    let ends: Vec<_> = ends.iter().map(|(end, count)| format!("{count} {end}")).collect();
    let (count, highest) = (units::counted(folded.len(), one, many), bytes(highest_bytes));
    writeln!(out, "  … and {count}, at most {highest} each: {}", ends.join(", "))
}
