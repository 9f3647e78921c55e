//! The top of the page: the verdict, each device's peak and the top lines. It needs no script.

use super::html::{Html, html};
use super::scopes::Device;
use crate::names::{Key, Namer};
use crate::units::{self, bytes, shortened};
use crate::views::rows::{self, Row};
use crate::views::summary::{Entry, Summary};
use memhook_format::record::Layer;

const TOP_LINE_COUNT: usize = 6;
const MAX_NAME_CHARACTERS: usize = 300;
/// With more devices, each keeps its layers folded, so that all fit on one screen.
const MAX_UNFOLDED_DEVICES: usize = 3;
const MAX_REMARKS: usize = 6;

pub fn answer(summary: &Summary, devices: &[Device], namer: &mut Namer) -> Html {
    let (drawn, others): (Vec<_>, Vec<_>) = devices.iter().partition(|device| device.is_drawn);
    let is_folded = drawn.len() > MAX_UNFOLDED_DEVICES;
    let cards: Html = drawn.iter().map(|device| card(summary, device, is_folded)).collect();
    let remarks = summary.remarks(&summary.entries());
    html!(
        r#"<h1>{}{}</h1>{}<div class="answer"><div class="cards {}">{}{}</div>{}</div>{}"#,
        summary.title(),
        stretch(summary),
        verdict(summary, namer),
        if is_folded { "many" } else { "" },
        if cards.is_empty() {
            html!(r#"<p class="panel">No allocation was recorded.</p>"#)
        } else {
            cards
        },
        other_devices(&others),
        top_lines(summary, namer),
        match remarks.len() {
            0..=MAX_REMARKS => list("remarks", &remarks),
            count => html!(
                "<details><summary>{} remarks</summary>{}</details>",
                count,
                list("remarks", &remarks)
            ),
        },
    )
}

/// Says so if the figures are not those of the whole run.
fn stretch(summary: &Summary) -> Html {
    match (summary.request.from_ns, summary.request.to_ns) {
        (0, u64::MAX) => Html::default(),
        (from_ns, _) => html!(
            r#" <span class="dim">shown from {} to {}</span>"#,
            units::time(from_ns),
            units::time(summary.replayed.end_ns)
        ),
    }
}

pub fn list(class: &str, items: &[String]) -> Html {
    let items: Html = items.iter().map(|item| html!("<li>{}</li>", with_code(item))).collect();
    if items.is_empty() { items } else { html!(r#"<ul class="{}">{}</ul>"#, class, items) }
}

/// Messages put our commands between backticks.
fn with_code(message: &str) -> Html {
    let parts = message
        .split_once("`memhook ")
        .and_then(|(before, rest)| Some((before, rest.split_once('`')?)));
    match parts {
        Some((before, (command, after))) => {
            html!("{}<code>memhook {}</code>{}", before, command, after)
        }
        None => message.into(),
    }
}

fn verdict(summary: &Summary, namer: &mut Namer) -> Html {
    let Some((headline, lines)) = summary.verdict(namer) else { return Html::default() };
    html!(r#"<div class="verdict" role="alert"><h2>{}</h2>{}</div>"#, headline, list("", &lines))
}

fn peak(summary: &Summary, entry: &Entry) -> Html {
    html!(
        r#"<span title="{} bytes">{}{}</span>"#,
        units::count(entry.figures.peak_bytes),
        if summary.is_approximate(entry) { "~" } else { "" },
        bytes(entry.figures.peak_bytes),
    )
}

fn card(summary: &Summary, device: &Device, is_folded: bool) -> Html {
    let headline = device.headline();
    let info = headline.account.gpu.map(|gpu| &summary.run.devices[gpu].info);
    let capacity_bytes = info.and_then(|info| info.capacity_bytes);
    let of_capacity = capacity_bytes.map(|capacity| {
        format!(", {} of {}", rows::share(headline.figures.peak_bytes, capacity), bytes(capacity))
    });
    let row = |entry: &Entry| {
        let Entry { id, account, figures, mean_bytes } = entry;
        let name = match id {
            Some(id) => html!(
                r#"<button class="link" data-account="{}">{}</button>"#,
                id,
                &account.layer_name
            ),
            None => account.layer_name.as_str().into(),
        };
        html!(
            "<tr><th>{}</th><td>{}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>",
            name,
            peak(summary, entry),
            units::time(figures.peak_time_ns),
            bytes(*mean_bytes),
            bytes(figures.end_bytes),
            units::count(figures.allocations),
        )
    };
    let layers = html!(
        r#"<div class="wide"><table class="layers"><tr><th>layer</th><td>peak</td><td>at</td><td>mean</td><td>left</td><td>allocations</td></tr>{}</table></div>"#,
        device.layers.iter().map(row).collect::<Html>(),
    );
    html!(
        r#"<article class="card panel"><header><h2>{}</h2><span class="dim">{}</span></header><p><strong class="peak">{}</strong> <span class="dim">{} peak{}</span></p>{}{}</article>"#,
        &device.name,
        info.and_then(|info| info.name.as_deref()).unwrap_or_default(),
        peak(summary, headline),
        &headline.account.layer_name,
        of_capacity.unwrap_or_default(),
        split(summary, headline, capacity_bytes),
        if is_folded {
            html!("<details><summary>layers</summary>{}</details>", layers)
        } else {
            layers
        },
    )
}

/// What a GPU's peak is made of, as a bar.
fn split(summary: &Summary, headline: &Entry, capacity_bytes: Option<u64>) -> Html {
    let gpu = headline.account.gpu.filter(|_| headline.account.layer == Some(Layer::Driver));
    let Some((gpu, split)) = gpu.and_then(|gpu| Some((gpu, summary.splits.of(gpu)?))) else {
        return Html::default();
    };
    let (unseen, has_tensors) =
        (summary.unseen(gpu, &split), split.other_bytes() < split.driver_bytes);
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
    let bars = parts.iter().map(|&(class, _, part_bytes)| {
        html!(r#"<i class="{}" style="width:{}"></i>"#, class, percent(part_bytes, whole_bytes))
    });
    let keys = parts.iter().map(|&(class, name, part_bytes)| {
        html!(r#"<span><i class="{}"></i>{} {}</span>"#, class, bytes(part_bytes), name)
    });
    html!(
        r#"<div class="split">{}</div><p class="keys">{}</p>"#,
        bars.collect::<Html>(),
        keys.collect::<Html>()
    )
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn other_devices(devices: &[&Device]) -> Html {
    if devices.is_empty() {
        return Html::default();
    }
    let row = |device: &&Device| {
        let Entry { account, figures, .. } = device.headline();
        let (layer, peak) = (&account.layer_name, bytes(figures.peak_bytes));
        html!("<tr><th>{} {}</th><td>{}</td></tr>", &device.name, layer, peak)
    };
    html!(
        r#"<details class="panel"><summary>{}, none fuller</summary><div class="long"><table>{}</table></div></details>"#,
        units::counted(devices.len(), "more device", "more devices"),
        devices.iter().map(row).collect::<Html>(),
    )
}

/// A line's name, above its source text.
pub fn line(row: &Row, namer: &mut Namer) -> Html {
    html!(
        r#"<span class="name">{}</span><code>{}</code>"#,
        shortened(&rows::shown_name(&row.label), MAX_NAME_CHARACTERS),
        namer.source_text(row.process, &row.label).unwrap_or_default(),
    )
}

fn top_lines(summary: &Summary, namer: &mut Namer) -> Html {
    let Some(account) = summary.featured_account() else { return Html::default() };
    let (held, replayed) = (summary.at_peak.in_account(account), &summary.replayed);
    let all = rows::group(namer, |process| replayed.origins(process), &held, Key::Line);
    let peak_bytes = summary.totals.of(account).peak_bytes;
    let (shown, hidden) = all.split_at(all.len().min(TOP_LINE_COUNT));
    let shown = shown.iter().map(|row| {
        html!(
            r#"<tr><td>{}</td><td class="share"><i style="width:{}"></i><span>{}</span></td><th>{}</th></tr>"#,
            bytes(row.bytes),
            percent(row.bytes, peak_bytes),
            rows::share(row.bytes, peak_bytes),
            line(row, namer),
        )
    });
    let rest = (!hidden.is_empty()).then(|| {
        html!(
            r#"<p><button class="link" data-account="{}">and {} in {}</button></p>"#,
            account,
            bytes(hidden.iter().map(|row| row.bytes).sum()),
            units::counted(hidden.len(), "more line", "more lines"),
        )
    });
    html!(
        r#"<article class="panel top-lines"><h2>Top lines at the peak of {}</h2><table class="lines">{}</table>{}</article>"#,
        replayed.accounts.list[account].label(summary.run),
        shown.collect::<Html>(),
        rest.unwrap_or_default(),
    )
}
