//! The page as a whole.

use super::{answer, data, foot};
use crate::views::summary::title;
use anyhow::Result;
use base64::Engine;
use flate2::{Compression, write::GzEncoder};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use memhook_common::units::{self, shortened};
use memhook_engine::query::{self, Filters, Part, PartReport, Report, Selection};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use std::io::Write;

const MAX_PAGE_BYTES: usize = 5_000_000;
/// If the page is too large, as with names that hardly compress, it is made again with its room for
/// detail divided by each of these in turn.
const SHRINKINGS: [usize; 4] = [1, 3, 9, 27];
const MAX_WARNINGS: usize = 8;
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";

const STYLES: [&str; 2] = [include_str!("vendor/uPlot.min.css"), include_str!("page/style.css")];
const SCRIPTS: [&str; 14] = [
    "/*!",
    include_str!("vendor/uPlot.LICENSE"),
    "*/",
    include_str!("vendor/uPlot.iife.min.js"),
    include_str!("page/common.js"),
    include_str!("page/model.js"),
    include_str!("page/drawing.js"),
    include_str!("page/timeline.js"),
    include_str!("page/steps.js"),
    include_str!("page/address.js"),
    include_str!("page/command.js"),
    include_str!("page/flame.js"),
    include_str!("page/table.js"),
    include_str!("page/main.js"),
];

/// The page, and its warnings.
pub fn render(selection: &Selection, filters: &Filters) -> Result<(String, Vec<String>)> {
    let mut rendered = Default::default();
    for shrinking in SHRINKINGS {
        let report = query::report(selection, shrinking)?;
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(&serde_json::to_vec(&data::of(selection.run, filters, &report))?)?;
        let data = base64::engine::general_purpose::STANDARD.encode(packed.finish()?);
        rendered = (page(selection.run, &report, &data).into_string(), report.warnings);
        if rendered.0.len() <= MAX_PAGE_BYTES {
            break;
        }
    }
    Ok(rendered)
}

/// Spells out control characters, such as those that turn the text's direction.
fn visible(markup: Markup) -> Markup {
    PreEscaped(printable(&markup.into_string()))
}

fn page(run: &Run, report: &Report, data: &str) -> Markup {
    let for_each_part = |content: fn(&Run, &PartReport) -> Markup| {
        html! {
            @for (scope, part) in report.parts.iter().enumerate() {
                div data-scope=(scope) hidden[scope > 0] { (content(run, part)) }
            }
        }
    };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (printable(&title(run, &report.parts[0].summary))) " · memhook" }
                style { (PreEscaped(STYLES.join("\n"))) }
            }
            body {
                (visible(navigation(run, report)))
                main {
                    @for mark in crate::views::marks(run) { p.mark { (mark) } }
                    (visible(warnings(&report.warnings)))
                    (visible(for_each_part(answer::answer)))
                    (PreEscaped(include_str!("page/explorer.html")))
                    (visible(for_each_part(foot::of_part)))
                    (visible(foot::processes(run, report)))
                }
                footer.dim {
                    "Written by memhook " (env!("CARGO_PKG_VERSION"))
                    ". Figures are exact unless marked as sampled or with ~."
                }
                div #tip hidden {}
                script #data type="application/octet-stream" { (data) }
                script { (PreEscaped(SCRIPTS.join("\n"))) }
            }
        }
    }
}

fn navigation(run: &Run, report: &Report) -> Markup {
    let name = |part: &PartReport| match part.part {
        Part::Whole => {
            format!("all {} processes", units::count(part.summary.processes.len() as u64))
        }
        Part::Rank(rank) => format!("rank {rank}"),
        Part::Process(id) => {
            let process = &run.processes[id];
            format!("process {}: {}", process.info.pid, shortened(&process.short_command(), 50))
        }
    };
    html! {
        nav {
            strong { "memhook" }
            select #scope aria-label="Process or rank" autocomplete="off" hidden {
                @for (scope, part) in report.parts.iter().enumerate() {
                    @let rank = if let Part::Rank(rank) = part.part { Some(rank) } else { None };
                    option value=(scope) data-rank=[rank] { (name(part)) }
                }
            }
            button #theme hidden { "Light or dark" }
        }
    }
}

fn warnings(all: &[String]) -> Markup {
    let (shown, hidden) = all.split_at(all.len().min(MAX_WARNINGS));
    let more = (!hidden.is_empty())
        .then(|| format!("and {} more, which `memhook summary --json` lists", hidden.len()));
    answer::list("warnings", &Vec::from_iter(shown.iter().cloned().chain(more)))
}
