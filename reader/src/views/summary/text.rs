//! The summary's one screen.

use super::verdict::verdict;
use super::words::{MAX_ACCOUNT_ROWS, peak_text, remarks, title};
use super::{memory_map, processes};
use crate::views::table::Table;
use crate::views::{Style, rows, sparkline};
use memhook_common::units::{self, bytes, count};
use memhook_engine::query::{AccountSummary, Featured, Summary};
use memhook_engine::run::Run;
use memhook_format::record::Layer;
use memhook_format::text::printable;
use std::cmp::Reverse;
use std::io::{self, Write};

const CHART_WIDTH: usize = 20;
const MAX_SPLIT_GPUS: usize = 2;

pub fn write_text(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    summary: &Summary,
) -> io::Result<()> {
    if let Some((headline, lines)) = verdict(run, summary) {
        writeln!(out, "{}", style.alarm(&headline))?;
        lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
        writeln!(out)?;
    }
    writeln!(out, "{}", style.heading(&title(run, summary)))?;
    write_accounts(out, run, summary)?;
    remarks(run, summary).iter().try_for_each(|remark| writeln!(out, "  {}", printable(remark)))?;
    if let Some(featured) = &summary.featured {
        write_top_lines(out, style, run, featured)?;
        rows::write_hint(out, run, &featured.larger_mappings)?;
    }
    let mut drivers: Vec<_> = summary.accounts.iter().collect();
    drivers.retain(|it| it.account.layer == Some(Layer::Driver));
    drivers.sort_by_key(|it| Reverse(it.figures.peak_bytes));
    for gpu in drivers.iter().take(MAX_SPLIT_GPUS).filter_map(|it| it.account.gpu) {
        memory_map::write_gpu(out, style, run, &run.devices[gpu], &summary.gpus[gpu])?;
    }
    if let Some(fullest) = summary.sampled_hosts.iter().max_by_key(|it| it.fullest.rss_bytes) {
        memory_map::write_host(out, style, run, summary, fullest)?;
    }
    processes::write(out, style, run, summary)
}

fn write_accounts(out: &mut dyn Write, run: &Run, summary: &Summary) -> io::Result<()> {
    if summary.accounts.is_empty() {
        return writeln!(out, "  No allocation was recorded.");
    }
    let mut shown: Vec<_> = summary.accounts.iter().collect();
    shown.sort_by_key(|it| Reverse((it.account.is_headline(), it.figures.peak_bytes)));
    let hidden = shown.split_off(shown.len().min(MAX_ACCOUNT_ROWS));
    shown.sort_by_key(|it| it.account.order());
    let mut table = Table::new("lrrrrrrl");
    table.row(["account", "peak", "at", "mean", "left", "allocs", "frees", "over time"]);
    for row @ AccountSummary { account, figures, mean_bytes, curve, .. } in shown {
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
    Ok(())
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
    }
    table.write(out)
}
