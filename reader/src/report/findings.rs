//! The foot of the page: growing lines, failed allocations and processes.

use super::answer::line;
use super::html::{Html, html};
use super::scopes::{Part, importance};
use super::timeline::{failed_account, shown_failures};
use crate::names::{Key, Namer, Of};
use crate::units::{self, bytes, shortened};
use crate::views::leaks::{self, Leak};
use crate::views::rows::{self, Row};
use crate::views::summary::{Summary, short_command};

const MAX_GROWING_LINES: usize = 20;
const MAX_PROCESSES: usize = 2048;

/// Says that a table is not whole, if it is not.
fn left_out(count: usize, shown: usize, command: &str) -> Html {
    match count.saturating_sub(shown) {
        0 => Html::default(),
        hidden => html!(
            r#"<p class="dim">And {} more, which <code>memhook {}</code> lists.</p>"#,
            units::count(hidden as u64),
            command
        ),
    }
}

pub fn growing(summary: &Summary, namer: &mut Namer) -> Html {
    let run = summary.run;
    let mut found = leaks::find(run, &summary.request, &summary.replayed, namer);
    found.retain(|leak| summary.filter.matches(run, &leak.account));
    let rows = rows::limited(&found, MAX_GROWING_LINES).iter().map(|leak| {
        let Leak { account, row, bytes_per_second } = leak;
        html!(
            r#"<tr><td>{}/s</td><td>{}</td><td>{}</td><td class="text">{}</td><th>{}</th></tr>"#,
            bytes(*bytes_per_second),
            bytes(row.bytes),
            units::count(row.blocks),
            account.label(run),
            line(row, namer),
        )
    });
    let body = match rows.collect::<Html>() {
        rows if rows.is_empty() => {
            html!(r#"<p class="dim">Nothing keeps growing after warm-up.</p>"#)
        }
        rows => html!(
            r#"<p class="dim">These still grow after warm-up. Layers overlap, so one leak may show in several.</p><div class="wide"><table class="lines"><thead><tr><td>rate</td><td>grew to</td><td>blocks</td><td class="text">account</td><th>line</th></tr></thead><tbody>{}</tbody></table></div>{}"#,
            rows,
            left_out(found.len(), MAX_GROWING_LINES, "leaks --limit 0"),
        ),
    };
    html!(r#"<section class="panel growing"><h2>Growing lines</h2>{}</section>"#, body)
}

pub fn failures(summary: &Summary, namer: &mut Namer) -> Html {
    let (shown, count) = shown_failures(summary);
    if shown.is_empty() {
        return Html::default();
    }
    let rows = shown.iter().enumerate().map(|(position, &(process, failure))| {
        let of = Of { process, origins: summary.replayed.origins(process) };
        let label = namer.label(of, failure.origin, Key::Line);
        html!(
            r#"<tr><td><button class="link" data-failure="{}">{}</button></td><td>{}</td><td>{}</td><td class="text">{}</td><td class="text">{}</td><th>{}</th></tr>"#,
            position,
            units::time(failure.time_ns),
            bytes(failure.bytes),
            summary.run.processes[process].info.pid,
            failed_account(summary, (process, failure)).label(summary.run),
            if failure.is_recovered { "recovered" } else { "failed" },
            line(&Row { label, bytes: 0, blocks: 0, process }, namer),
        )
    });
    html!(
        r#"<section class="panel failures"><h2>Failed allocations</h2><div class="wide"><table class="lines"><thead><tr><td>at</td><td>asked for</td><td>pid</td><td class="text">account</td><td class="text">outcome</td><th>line</th></tr></thead><tbody>{}</tbody></table></div>{}</section>"#,
        rows.collect::<Html>(),
        left_out(count, shown.len(), "summary --json"),
    )
}

/// The most important first. Each links to its own scope, if the page has that.
pub fn processes(whole: &Summary, parts: &[Part]) -> Html {
    let mut ids: Vec<_> = whole.replayed.outcomes.keys().copied().collect();
    if ids.len() < 2 {
        return Html::default();
    }
    ids.sort_by_cached_key(|&process| std::cmp::Reverse(importance(whole, process)));
    let scope_of = |id: usize| parts.iter().position(|part| part.processes == [id]);
    let rows = rows::limited(&ids, MAX_PROCESSES).iter().map(|&id| {
        let process = &whole.run.processes[id];
        let [peak, account] = whole.describe_peak(whole.headline_of(id).as_ref());
        html!(
            r#"<tr><td>{}</td><td>{}</td><td>{}</td><td class="text">{}</td><td class="text">{}</td><th>{}</th></tr>"#,
            scope_of(id).map_or(process.info.pid.into(), |part| html!(
                r#"<button class="link" data-choose="{}">{}</button>"#,
                part + 1,
                process.info.pid
            )),
            process.rank().map(|rank| rank.to_string()).unwrap_or_default(),
            peak,
            account,
            whole.describe_end(id),
            shortened(&short_command(process), 100),
        )
    });
    let advice = ids.iter().any(|&id| scope_of(id).is_none()).then(|| {
        html!(r#"<p class="dim">For a process without a link, write its own page with <code>memhook report --pid</code> or <code>--rank</code>.</p>"#)
    });
    html!(
        r#"<section class="panel processes"><h2>Processes</h2><div class="long"><table class="lines"><thead><tr><td>pid</td><td>rank</td><td>peak</td><td class="text">account</td><td class="text">end</td><th>command</th></tr></thead><tbody>{}</tbody></table></div>{}{}</section>"#,
        rows.collect::<Html>(),
        left_out(ids.len(), MAX_PROCESSES, "summary --json"),
        advice.unwrap_or_default(),
    )
}
