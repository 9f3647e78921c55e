//! The summary's one screen.

use super::verdict::verdict;
use super::words::{MAX_ACCOUNT_ROWS, peak_text, remarks_on, title};
use super::{memory_map, processes, tensors};
use crate::views::findings::{self, Words};
use crate::views::table::Table;
use crate::views::{Style, rows, sparkline};
use memhook_common::units::{self, bytes, count};
use memhook_engine::query::{AccountSummary, Featured, Summary};
use memhook_engine::run::Run;
use memhook_format::record::Layer;
use memhook_format::text::printable;
use std::cmp::Reverse;
use std::io::{self, Write};

pub const DEFAULT_LINE_COUNT: usize = 5;
const CHART_WIDTH: usize = 20;
const MAX_LINES: usize = 50;

/// How much of each part is shown.
struct Room {
    findings: usize,
    modules: usize,
    accounts: usize,
    has_remarks_on_all: bool,
    split_gpus: usize,
    /// 2 is all about the host, and 1 only its real memory.
    host_detail: usize,
    processes: usize,
}

#[rustfmt::skip]
const ROOMS: [Room; 7] = [
    Room { findings: 4, modules: 5, accounts: MAX_ACCOUNT_ROWS, has_remarks_on_all: true, split_gpus: 2, host_detail: 2, processes: 12 },
    Room { findings: 3, modules: 4, accounts: 6, has_remarks_on_all: false, split_gpus: 1, host_detail: 2, processes: 4 },
    Room { findings: 3, modules: 4, accounts: 4, has_remarks_on_all: false, split_gpus: 1, host_detail: 1, processes: 2 },
    Room { findings: 3, modules: 3, accounts: 4, has_remarks_on_all: false, split_gpus: 0, host_detail: 1, processes: 2 },
    Room { findings: 2, modules: 3, accounts: 2, has_remarks_on_all: false, split_gpus: 0, host_detail: 1, processes: 1 },
    Room { findings: 2, modules: 2, accounts: 2, has_remarks_on_all: false, split_gpus: 0, host_detail: 0, processes: 1 },
    Room { findings: 1, modules: 0, accounts: 2, has_remarks_on_all: false, split_gpus: 0, host_detail: 0, processes: 1 },
];

pub fn write_text(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    summary: &Summary,
) -> io::Result<()> {
    // The summary must fit one screen, so findings and roles take their lines from the details.
    // Further top lines that the user has asked for do not count.
    let line_count = summary.featured.as_ref().map_or(0, |featured| featured.lines.shown.len());
    let (max_lines, mut text) =
        (MAX_LINES + line_count.saturating_sub(DEFAULT_LINE_COUNT), Vec::new());
    for room in &ROOMS {
        text.clear();
        write_in(&mut text, style, run, summary, room)?;
        if text.iter().filter(|&&it| it == b'\n').count() <= max_lines {
            break;
        }
    }
    out.write_all(&text)
}

fn write_in(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    summary: &Summary,
    room: &Room,
) -> io::Result<()> {
    crate::views::write_marks(out, run)?;
    if let Some((headline, lines)) = verdict(run, summary) {
        Words { headline, lines }.write(out, style)?;
        writeln!(out)?;
    }
    let findings = findings::folded(run, &summary.findings);
    for (position, finding) in findings.iter().take(room.findings).enumerate() {
        finding.write(out, style)?;
        if position + 1 == room.findings && findings.len() > room.findings {
            let more =
                units::counted(findings.len() - room.findings, "more finding", "more findings");
            writeln!(out, "… and {more}, which --json lists")?;
        }
        writeln!(out)?;
    }
    if let Some(tensors) = summary.tensors.as_ref().filter(|it| it.says_much()) {
        tensors::write(out, style, run, tensors, room.modules)?;
        writeln!(out)?;
    }
    writeln!(out, "{}", style.heading(&title(run, summary)))?;
    let shown = write_accounts(out, run, summary, room.accounts)?;
    let remarked = if room.has_remarks_on_all { summary.accounts.iter().collect() } else { shown };
    for remark in remarks_on(run, summary, &remarked) {
        writeln!(out, "  {}", printable(&remark))?;
    }
    if let Some(featured) = &summary.featured {
        write_top_lines(out, style, run, featured)?;
        rows::write_hint(out, run, &featured.larger_mappings)?;
    }
    if let Some(tensors) = summary.tensors.as_ref().filter(|it| !it.says_much()) {
        writeln!(out)?;
        tensors::write(out, style, run, tensors, 0)?;
    }
    let mut drivers: Vec<_> = summary.accounts.iter().collect();
    drivers.retain(|it| it.account.layer == Some(Layer::Driver));
    drivers.sort_by_key(|it| Reverse(it.figures.peak_bytes));
    for gpu in drivers.iter().take(room.split_gpus).filter_map(|it| it.account.gpu) {
        memory_map::write_gpu(out, style, run, &run.devices[gpu], &summary.gpus[gpu])?;
    }
    let fullest = summary.sampled_hosts.iter().max_by_key(|it| it.fullest.rss_bytes);
    if let Some(fullest) = fullest.filter(|_| room.host_detail > 0) {
        memory_map::write_host(out, style, run, summary, fullest, room.host_detail > 1)?;
    }
    processes::write(out, style, run, summary, room.processes)
}

/// Gives those that it has shown.
fn write_accounts<'a>(
    out: &mut dyn Write,
    run: &Run,
    summary: &'a Summary,
    max_rows: usize,
) -> io::Result<Vec<&'a AccountSummary>> {
    if summary.accounts.is_empty() {
        return writeln!(out, "  No allocation was recorded.").map(|()| Vec::new());
    }
    let mut shown: Vec<_> = summary.accounts.iter().collect();
    let is_led_with =
        |it: &AccountSummary| summary.tensors.as_ref().is_some_and(|of| of.account == it.account);
    shown.sort_by_key(|it| {
        Reverse((is_led_with(it), it.account.is_headline(), it.figures.peak_bytes))
    });
    let hidden = shown.split_off(shown.len().min(max_rows));
    shown.sort_by_key(|it| it.account.order());
    let mut table = Table::new("lrrrrrrl");
    table.row(["account", "peak", "at", "mean", "left", "allocs", "frees", "over time"]);
    for row @ AccountSummary { account, figures, mean_bytes, curve, .. } in &shown {
        let maxima = curve.as_ref().map(|curve| curve.maxima(summary.end_ns, CHART_WIDTH));
        table.row([
            account.label(run),
            peak_text(row),
            units::time(figures.peak_time_ns),
            bytes(*mean_bytes),
            bytes(figures.end_bytes),
            count(figures.allocations),
            count(figures.frees),
            sparkline(&maxima.unwrap_or_default(), figures.peak_bytes),
        ]);
    }
    table.write(out)?;
    if !hidden.is_empty() {
        let more = units::counted(hidden.len(), "more account", "more accounts");
        writeln!(out, "  … and {more}; pick with --device, --layer or --rank")?;
    }
    Ok(shown)
}

fn write_top_lines(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    featured: &Featured,
) -> io::Result<()> {
    if !featured.has_stacks {
        return Ok(());
    }
    let heading = format!("Top lines at the peak of {}", featured.account.label(run));
    writeln!(out, "\n{}", style.heading(&heading))?;
    let mut table = Table::new("rrl");
    for row in &featured.lines.shown {
        let share = rows::share(row.bytes, featured.lines.total_bytes);
        table.row([bytes(row.bytes), share, rows::described(row)]);
        table.note(rows::about_caller(row));
    }
    table.write(out)
}
