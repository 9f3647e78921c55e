//! The summary's one screen.

use super::processes::short_command;
use super::{Entry, Summary};
use crate::names::{Key, Namer};
use crate::selection::hint_at_mappings;
use crate::units::{self, bytes, count, shortened};
use crate::views::table::Table;
use crate::views::{Style, rows, sparkline};
use memhook_format::record::Layer;
use memhook_format::text::printable;
use std::io::{self, Write};

const CHART_WIDTH: usize = 20;
const MAX_ACCOUNT_ROWS: usize = 20;
const MAX_SPLIT_GPUS: usize = 2;

impl Summary<'_> {
    /// `line_count` 0 shows all lines.
    pub fn write_text(
        &self,
        out: &mut dyn Write,
        style: Style,
        namer: &mut Namer,
        line_count: usize,
    ) -> io::Result<()> {
        if let Some((headline, lines)) = self.verdict(namer) {
            writeln!(out, "{}", style.alarm(&headline))?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
            writeln!(out)?;
        }
        writeln!(out, "{}", style.heading(&self.title()))?;
        let entries = self.entries();
        self.write_accounts(out, &entries)?;
        self.remarks(&entries)
            .iter()
            .try_for_each(|remark| writeln!(out, "  {}", printable(remark)))?;
        self.write_top_lines(out, style, namer, line_count)?;
        let featured = self.featured_account().filter(|_| self.filter.layer.is_none());
        let hint =
            featured.and_then(|id| hint_at_mappings(self.run, &self.replayed, &self.totals, id));
        hint.iter().try_for_each(|hint| writeln!(out, "{hint}"))?;

        let mut gpus: Vec<_> =
            entries.iter().filter(|entry| entry.account.layer == Some(Layer::Driver)).collect();
        gpus.sort_by_key(|entry| std::cmp::Reverse(entry.figures.peak_bytes));
        gpus.iter()
            .take(MAX_SPLIT_GPUS)
            .filter_map(|entry| entry.account.gpu)
            .try_for_each(|gpu| self.write_gpu_split(out, style, gpu))?;
        let fullest_host =
            self.sampled.hosts.iter().max_by_key(|sampled| sampled.fullest.rss_bytes);
        fullest_host
            .into_iter()
            .try_for_each(|sampled| self.write_host_samples(out, style, sampled))?;
        self.write_processes(out, style)
    }

    /// The first process's command, and how the last image of that pid ended.
    pub fn title(&self) -> String {
        let (processes, chosen) = (&self.run.processes, &self.replayed.outcomes);
        let Some(&first) = chosen.keys().next() else { return self.run.name.clone() };
        let last = std::iter::successors(Some(first), |&image| processes[image].successor)
            .last()
            .unwrap_or(first);
        let command = shortened(&short_command(&processes[last]), 70);
        let others = if chosen.len() > 1 {
            format!(", {} processes", count(chosen.len() as u64))
        } else {
            String::new()
        };
        match &processes[first].info.imported_from {
            Some(kind) => format!("{command}: {kind}, {}", units::time(self.replayed.end_ns)),
            None => format!(
                "{command}: {}{others}, {}",
                units::time(self.replayed.end_ns),
                processes[last].ended().describe()
            ),
        }
    }

    fn write_accounts(&self, out: &mut dyn Write, entries: &[Entry]) -> io::Result<()> {
        if entries.is_empty() {
            return writeln!(out, "  No allocation was recorded.");
        }
        let mut shown: Vec<_> = entries.iter().collect();
        shown.sort_by_key(|entry| {
            std::cmp::Reverse((entry.account.is_headline(), entry.figures.peak_bytes))
        });
        let hidden = shown.split_off(shown.len().min(MAX_ACCOUNT_ROWS));
        shown.sort_by_key(|entry| entry.account.order());
        let mut table = Table::new("lrrrrrrl");
        table.row(["account", "peak", "at", "mean", "left", "allocs", "frees", "over time"]);
        for entry @ Entry { account, figures, mean_bytes, .. } in shown {
            let peak = self.peak_text(entry);
            let (time, mean, left) =
                (units::time(figures.peak_time_ns), bytes(*mean_bytes), bytes(figures.end_bytes));
            table.row([
                account.label(self.run),
                peak,
                time,
                mean,
                left,
                count(figures.allocations),
                count(figures.frees),
                self.chart(entry),
            ]);
        }
        table.write(out)?;
        if !hidden.is_empty() {
            writeln!(
                out,
                "  … and {}; pick with --device, --layer or --rank",
                units::counted(hidden.len(), "more account", "more accounts")
            )?;
        }
        Ok(())
    }

    pub(super) fn peak_text(&self, entry: &Entry) -> String {
        format!(
            "{}{}",
            if self.is_approximate(entry) { "~" } else { "" },
            bytes(entry.figures.peak_bytes)
        )
    }

    /// Host events have rough times, which matters once several processes are merged.
    pub fn is_approximate(&self, entry: &Entry) -> bool {
        let mut users = self.replayed.outcomes.keys().filter(|&&process| {
            self.totals
                .of_process(process)
                .iter()
                .any(|(local, _)| self.replayed.accounts.find(process, *local) == entry.id)
        });
        !entry.account.is_on_gpu() && users.nth(1).is_some()
    }

    fn chart(&self, entry: &Entry) -> String {
        let curve = entry.id.and_then(|id| self.totals.curve(id));
        let maxima = curve.map(|curve| curve.maxima(self.replayed.end_ns, CHART_WIDTH));
        sparkline(&maxima.unwrap_or_default(), entry.figures.peak_bytes)
    }

    pub fn remarks(&self, entries: &[Entry]) -> Vec<String> {
        let mut remarks = Vec::new();
        for Entry { account, figures, .. } in entries.iter().take(MAX_ACCOUNT_ROWS) {
            let label = account.label(self.run);
            let holder = if account.is_framework() { "the framework" } else { "pools" };
            remarks.extend(figures.reserved_peak_bytes.map(|reserved| {
                let unused = figures.cached_at_peak_bytes().filter(|_| account.is_framework());
                let unused = unused.map(|unused| {
                    format!("; at the peak above, {} was cached but unused", bytes(unused))
                });
                format!(
                    "{label}: {holder} reserved at most {}{}",
                    bytes(reserved),
                    unused.unwrap_or_default()
                )
            }));
            if figures.estimated_bytes > 0 {
                remarks.push(format!(
                    "{label}: {} of the peak is arrays, whose size is an estimate",
                    bytes(figures.estimated_bytes)
                ));
            }
            if figures.unbacked_bytes > 0 {
                remarks.push(format!(
                    "{label}: {} of the peak took no room: its memory was unmapped, as in a sleep mode",
                    bytes(figures.unbacked_bytes)
                ));
            }
            if figures.anomalies > 0 {
                let anomalies = units::counted(figures.anomalies as usize, "anomaly", "anomalies");
                remarks.push(format!("{label}: {anomalies} (a free of an unknown block, or an allocation over a live one)"));
            }
        }
        if entries.iter().any(|entry| self.is_approximate(entry)) {
            remarks.push("~ approximate: processes are lined up to a few ms. Each process's own peak is exact.".into());
        }
        if self.run.hosts.len() > 1 {
            remarks.push(
                "Times across hosts are approximate: they rest on the hosts' wall clocks.".into(),
            );
        }
        if let recovered @ 1.. = self.recovered_failures() {
            remarks.push(format!(
                "{} recovered from",
                units::counted(recovered, "failed allocation was", "failed allocations were")
            ));
        }
        remarks
    }

    fn write_top_lines(
        &self,
        out: &mut dyn Write,
        style: Style,
        namer: &mut Namer,
        line_count: usize,
    ) -> io::Result<()> {
        let Some(account) = self.featured_account() else { return Ok(()) };
        let held = self.at_peak.in_account(account);
        if held
            .iter()
            .all(|held| self.replayed.origins(held.process).origins.get(held.origin).stack == 0)
        {
            return Ok(());
        }
        let all = rows::group(namer, |process| self.replayed.origins(process), &held, Key::Line);
        let peak_bytes = self.totals.of(account).peak_bytes;
        writeln!(
            out,
            "\n{}",
            style.heading(&format!(
                "Top lines at the peak of {}",
                self.replayed.accounts.list[account].label(self.run)
            ))
        )?;
        let mut table = Table::new("rrl");
        for row in rows::limited(&all, line_count) {
            table.row([bytes(row.bytes), rows::share(row.bytes, peak_bytes), row.described(namer)]);
        }
        table.write(out)
    }
}
