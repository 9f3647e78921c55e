//! The foot of the page: failed allocations, growing lines and processes.

use super::answer::line;
use crate::views::summary::{describe_end, describe_peak};
use crate::views::{leaks::TOO_SHORT, rows};
use maud::{Markup, html};
use memhook_common::units::{self, bytes, shortened};
use memhook_common::{FastSet, limited};
use memhook_engine::query::{Leaks, PartReport, Report, Summary};
use memhook_engine::run::Run;

const MAX_PROCESSES: usize = 2048;

pub fn of_part(run: &Run, part: &PartReport) -> Markup {
    html! {
        @if !part.failures.is_empty() { (failures(run, part)) }
        (growing(run, &part.summary))
    }
}

/// The columns are figures, then texts, then a name.
fn table(figures: &[&str], texts: &[&str], name: &str, rows: Markup) -> Markup {
    html! {
        table.lines {
            thead { tr {
                @for heading in figures { td { (heading) } }
                @for heading in texts { td.text { (heading) } }
                th { (name) }
            } }
            tbody { (rows) }
        }
    }
}

/// Says that a table is not whole, if it is not.
fn left_out(count: usize, shown: usize, command: &str) -> Markup {
    html! {
        @if count > shown {
            p.dim {
                "And " (units::count((count - shown) as u64)) " more, which "
                code { "memhook " (command) } " lists."
            }
        }
    }
}

fn growing(run: &Run, summary: &Summary) -> Markup {
    let Leaks { rows: leaks, count: leak_count, is_too_short } = &summary.leaks;
    let rows = html! {
        @for leak in leaks {
            tr {
                td { (bytes(leak.bytes_per_second)) "/s" }
                td { (bytes(leak.row.bytes)) }
                td { (units::count(leak.row.blocks)) }
                td.text { (leak.account.label(run)) @if let Some(who) = rows::who(run, &leak.processes) { ", " (who) } }
                th { (line(&leak.row)) }
            }
        }
    };
    html! {
        section.panel.growing {
            h2 { "Growing lines" }
            @if *is_too_short {
                p.dim { (TOO_SHORT) }
            } @else if leaks.is_empty() {
                p.dim { "Nothing keeps growing after warm-up." }
            } @else {
                p.dim { "These still grow after warm-up. Layers overlap, so one leak may show in several." }
                div.wide { (table(&["rate", "grew to", "blocks"], &["account"], "line", rows)) }
                (left_out(*leak_count, leaks.len(), "leaks --limit 0"))
            }
        }
    }
}

fn failures(run: &Run, PartReport { failures, failure_count, .. }: &PartReport) -> Markup {
    let rows = html! {
        @for (position, shown) in failures.iter().enumerate() {
            @let failure = &shown.about.failure;
            tr {
                td { button.link data-failure=(position) aria-label={ "Show the failure at " (units::time(failure.time_ns)) } { (units::time(failure.time_ns)) } }
                td { (bytes(failure.bytes)) }
                td { (run.processes[shown.process].info.pid) }
                td.text { (shown.about.account.label(run)) }
                td.text { @if failure.is_recovered { "recovered" } @else { "failed" } }
                th { (line(&shown.line)) }
            }
        }
    };
    html! {
        section.panel.failures {
            h2 { "Failed allocations" }
            div.wide { (table(&["at", "asked for", "pid"], &["account", "outcome"], "line", rows)) }
            (left_out(*failure_count, failures.len(), "summary --json"))
        }
    }
}

/// The most important first. Each links to its own part, if the page has that.
pub fn processes(run: &Run, report: &Report) -> Markup {
    let mut all: Vec<_> = report.parts[0].summary.processes.iter().collect();
    // An image that `exec` replaced is part of the process that went on.
    let ids: FastSet<_> = all.iter().map(|process| process.id).collect();
    all.retain(|process| run.processes[process.id].successor.is_none_or(|it| !ids.contains(&it)));
    if all.len() < 2 {
        return Markup::default();
    }
    all.sort_by_key(|process| std::cmp::Reverse(process.importance()));
    let part_of = |id: usize| {
        let is_its_own = |part: &PartReport| {
            let mut images = part.summary.processes.iter();
            images.all(|image| std::ptr::eq(run.last_image(image.id), &run.processes[id]))
        };
        report.parts.iter().position(is_its_own)
    };
    let rows = html! {
        @for summary in limited(&all, MAX_PROCESSES) {
            @let (process, [peak, account]) = (&run.processes[summary.id], describe_peak(run, summary));
            tr {
                td {
                    @if let Some(part) = part_of(summary.id) {
                        button.link data-choose=(part) aria-label={ "Show process " (process.info.pid) } { (process.info.pid) }
                    } @else {
                        (process.info.pid)
                    }
                }
                td { @if let Some(rank) = process.rank() { (rank) } }
                td { (peak) }
                td.text { (account) }
                td.text { (describe_end(run, summary)) }
                th { (shortened(&process.short_command(), 100)) }
            }
        }
    };
    html! {
        section.panel.processes {
            h2 { "Processes" }
            div.long { (table(&["pid", "rank", "peak"], &["account", "end"], "command", rows)) }
            (left_out(all.len(), MAX_PROCESSES, "summary --json"))
            @if all.iter().any(|process| part_of(process.id).is_none()) {
                p.dim {
                    "For a process without a link, write its own page with "
                    code { "memhook report --pid" } " or " code { "--rank" } "."
                }
            }
        }
    }
}
