//! The top of the page: the verdict, the findings, each device's peak and the top lines. It needs no script.

use crate::views::summary::{describe_tensors, peak_text, remarks, title, verdict};
use crate::views::{findings, rows};
use maud::{Markup, html};
use memhook_common::units::{self, bytes, shortened};
use memhook_engine::query::{
    AccountSummary, DeviceLayers, Featured, Finding, GpuSummary, PartReport, Row, Summary,
    TensorSummary,
};
use memhook_engine::run::Run;
use memhook_format::record::{Layer, Role};

const MAX_NAME_CHARACTERS: usize = 300;
/// With more devices, each keeps its layers folded, so that all fit on one screen.
const MAX_UNFOLDED_DEVICES: usize = 3;
const MAX_REMARKS: usize = 6;

pub fn answer(run: &Run, PartReport { summary, devices, .. }: &PartReport) -> Markup {
    let (drawn, others): (Vec<_>, Vec<_>) = devices.iter().partition(|device| device.is_drawn);
    let (is_folded, remarks) = (drawn.len() > MAX_UNFOLDED_DEVICES, remarks(run, summary));
    html! {
        h1 {
            (title(run, summary))
            @if summary.is_stretch {
                " "
                span.dim {
                    "shown from " (units::time(summary.from_ns)) " to " (units::time(summary.end_ns))
                }
            }
        }
        @if let Some((headline, lines)) = verdict(run, summary) {
            div.verdict role="alert" { h2 { (headline) } (list("", &lines)) }
        }
        @for (finding, words) in findings::folded_with_first(run, &summary.findings) {
            div.verdict.finding role="alert" {
                h2 { (words.headline) }
                (list("", &words.lines))
                (link_to_moment(summary, finding))
            }
        }
        @if let Some(ranks) = &summary.ranks { (super::ranks::panel(run, summary, ranks)) }
        div.answer {
            div.cards.many[is_folded] {
                @for device in &drawn { (card(run, summary, device, is_folded)) }
                @if drawn.is_empty() { p.panel { "No allocation was recorded." } }
                @if !others.is_empty() { (other_devices(run, summary, &others)) }
            }
            @if let Some(featured) = &summary.featured { (top_lines(run, featured)) }
        }
        @if let Some(tensors) = summary.tensors.as_ref().filter(|it| it.says_much()) { (roles(run, tensors)) }
        @if remarks.len() <= MAX_REMARKS {
            (list("remarks", &remarks))
        } @else {
            details { summary { (remarks.len()) " remarks" } (list("remarks", &remarks)) }
        }
    }
}

/// The page picks the moment at which the line holds most.
fn link_to_moment(summary: &Summary, finding: &Finding) -> Markup {
    let account =
        summary.accounts.iter().find(|it| it.account == finding.account).and_then(|it| it.id);
    let line = finding.line.as_ref().filter(|row| !row.label.lacks_stack());
    let line = line.map(|row| rows::shown_name(&row.label.name.as_str().into()));
    html! {
        @if let Some(account) = account {
            p.scripted { button.link data-account=(account) data-finding=(line.as_deref().unwrap_or_default()) {
                @if line.is_some() { "Show its line in the timeline" } @else { "Show it in the timeline" }
            } }
        }
    }
}

fn roles(run: &Run, tensors: &TensorSummary) -> Markup {
    let class = |role: Role| format!("role-{}", role.name().replace(' ', "-"));
    html! {
        article.panel.roles {
            h2 { (describe_tensors(run, tensors)) }
            div.split {
                @for &(role, size) in &tensors.roles { i class=(class(role)) style=(width(size, tensors.total_bytes)) {} }
            }
            p.keys {
                @for &(role, size) in &tensors.roles { span { i class=(class(role)) {} (bytes(size)) " " (role.name()) } }
            }
        }
    }
}

pub fn list(class: &str, items: &[String]) -> Markup {
    html! {
        @if !items.is_empty() {
            ul class=(class) { @for item in items { li { (with_code(item)) } } }
        }
    }
}

/// Messages put our commands between backticks. Others may be the program's own text.
fn with_code(message: &str) -> Markup {
    let parts = message
        .split_once("`memhook ")
        .and_then(|(before, rest)| Some((before, rest.split_once('`')?)));
    match parts {
        Some((before, (command, after))) => {
            html! { (before) code { "memhook " (command) } (with_code(after)) }
        }
        None => html! { (message) },
    }
}

pub fn device_name(run: &Run, of: &AccountSummary) -> String {
    run.host_prefix(of.account.host) + &of.account.device
}

fn peak(of: &AccountSummary) -> Markup {
    html! { span title={ (units::count(of.figures.peak_bytes)) " bytes" } { (peak_text(of)) } }
}

fn card(run: &Run, summary: &Summary, device: &DeviceLayers, is_folded: bool) -> Markup {
    let main = &summary.accounts[device.main];
    let info = main.account.gpu.map(|gpu| &run.devices[gpu].info);
    let capacity_bytes = info.and_then(|info| info.capacity_bytes);
    let gpu = main.account.gpu.filter(|_| main.account.layer == Some(Layer::Driver));
    let layers = layers(&summary.accounts[device.layers.clone()]);
    html! {
        article.card.panel {
            header {
                h2 { (device_name(run, main)) }
                span.dim { (info.and_then(|info| info.name.as_deref()).unwrap_or_default()) }
            }
            p {
                strong.peak { (peak(main)) }
                " "
                span.dim {
                    (main.account.layer_name) " peak"
                    @if let Some(capacity) = capacity_bytes {
                        ", " (rows::share(main.figures.peak_bytes, capacity)) " of " (bytes(capacity))
                    }
                }
            }
            @if let Some(gpu) = gpu { (split(&summary.gpus[gpu], capacity_bytes)) }
            @if is_folded { details { summary { "layers" } (layers) } } @else { (layers) }
        }
    }
}

fn layers(layers: &[AccountSummary]) -> Markup {
    html! {
        div.wide { table.layers {
            tr {
                th { "layer" }
                @for heading in ["peak", "at", "mean", "left", "allocations"] { td { (heading) } }
            }
            @for layer in layers {
                tr {
                    th {
                        @if let Some(id) = layer.id {
                            button.link data-account=(id) { (layer.account.layer_name) }
                        } @else {
                            (layer.account.layer_name)
                        }
                    }
                    td { (peak(layer)) }
                    td { (units::time(layer.figures.peak_time_ns)) }
                    td { (bytes(layer.mean_bytes)) }
                    td { (bytes(layer.figures.end_bytes)) }
                    td { (units::count(layer.figures.allocations)) }
                }
            }
        } }
    }
}

/// What a GPU's peak is made of, as a bar.
fn split(gpu: &GpuSummary, capacity_bytes: Option<u64>) -> Markup {
    let GpuSummary { split: Some(split), unseen, .. } = gpu else { return Markup::default() };
    let has_tensors = split.other_bytes() < split.driver_bytes;
    let mut parts = vec![
        ("tensors", "tensors", split.tensor_bytes()),
        ("cache", "cached, unused", split.cached_bytes()),
        ("cuda", if has_tensors { "other CUDA" } else { "CUDA allocations" }, split.other_bytes()),
        ("slack", "pools' reserve, unused", split.pool_slack_bytes()),
        ("unseen", "context and modules (sampled)", unseen.unhooked_bytes.unwrap_or(0)),
        ("foreign", "other processes (sampled)", unseen.other_processes_bytes.unwrap_or(0)),
    ];
    parts.retain(|part| part.2 > 0);
    let whole_bytes = parts
        .iter()
        .map(|part| part.2)
        .fold(0, u64::saturating_add)
        .max(capacity_bytes.unwrap_or(0));
    html! {
        div.split {
            @for &(class, _, size) in &parts { i class=(class) style=(width(size, whole_bytes)) {} }
        }
        p.keys {
            @for &(class, name, size) in &parts { span { i class=(class) {} (bytes(size)) " " (name) } }
        }
    }
}

pub fn width(part: u64, whole: u64) -> String {
    format!("width:{:.2}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn other_devices(run: &Run, summary: &Summary, devices: &[&DeviceLayers]) -> Markup {
    html! {
        details.panel {
            summary { (units::counted(devices.len(), "more device", "more devices")) ", none fuller" }
            div.long { table {
                @for main in devices.iter().map(|device| &summary.accounts[device.main]) {
                    tr { th { (main.account.label(run)) } td { (bytes(main.figures.peak_bytes)) } }
                }
            } }
        }
    }
}

/// A line's name, above its source text.
pub fn line(row: &Row) -> Markup {
    html! {
        span.name { (shortened(&rows::shown_name(&row.label), MAX_NAME_CHARACTERS)) }
        code { (row.source_text.as_deref().unwrap_or_default()) }
    }
}

fn top_lines(run: &Run, Featured { id, account, lines, .. }: &Featured) -> Markup {
    html! {
        article.panel.top-lines {
            h2 { "Top lines at the peak of " (account.label(run)) }
            table.lines {
                @for row in &lines.shown {
                    tr {
                        td { (bytes(row.bytes)) }
                        td.share {
                            i style=(width(row.bytes, lines.total_bytes)) {}
                            span { (rows::share(row.bytes, lines.total_bytes)) }
                        }
                        th { (line(row)) }
                    }
                }
            }
            @if lines.hidden_count > 0 {
                p { button.link data-account=(id) {
                    "and " (bytes(lines.hidden_bytes)) " in "
                    (units::counted(lines.hidden_count, "more line", "more lines"))
                } }
            }
        }
    }
}
