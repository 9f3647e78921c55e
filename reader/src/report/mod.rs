//! The HTML report. The answer is plain markup; the scripts in `page/` draw the rest from data
//! that is packed into the same file.

mod answer;
mod findings;
mod history;
mod html;
mod scopes;
mod sites;
mod timeline;
mod track;

use crate::names::Namer;
use crate::replay::Request;
use crate::units;
use crate::views::summary::Summary;
use html::{Html, Page, html};
use serde_json::Value;
use sites::Sites;

const MAX_PAGE_BYTES: usize = 9_000_000;
const MAX_ATTEMPTS: u32 = 4;
const MAX_WARNINGS: usize = 8;

/// How much detail a page, or a part of it, may hold.
#[derive(Clone, Copy)]
struct Budget {
    moments: usize,
    deltas: usize,
    stack_nodes: usize,
    ranges: usize,
}

impl Budget {
    const PAGE: Self =
        Self { moments: 200_000, deltas: 600_000, stack_nodes: 150_000, ranges: 20_000 };

    fn divided(self, count: usize) -> Self {
        let Self { moments, deltas, stack_nodes, ranges } = self;
        let [moments, deltas, stack_nodes, ranges] =
            [moments, deltas, stack_nodes, ranges].map(|amount| amount.div_ceil(count.max(1)));
        Self { moments, deltas, stack_nodes, ranges }
    }
}

/// A page that lacks only its warnings, some of which come from making it.
#[derive(Default)]
struct Draft {
    choices: Vec<Html>,
    answers: Vec<Html>,
    findings: Vec<Html>,
    timelines: Vec<Value>,
    sites: Sites,
}

impl Draft {
    fn add(&mut self, name: &str, summary: &Summary, namer: &mut Namer, budget: Budget) {
        let (scope, devices) = (self.timelines.len(), scopes::devices(summary));
        let hidden = if scope == 0 { "" } else { "hidden" };
        let scoped =
            |content: Html| html!(r#"<div data-scope="{}" {}>{}</div>"#, scope, hidden, content);
        self.choices.push(html!(r#"<option value="{}">{}</option>"#, scope, name));
        self.answers.push(scoped(answer::answer(summary, &devices, namer)));
        let findings = [findings::failures(summary, namer), findings::growing(summary, namer)];
        self.findings.push(scoped(findings.into_iter().collect()));
        self.timelines.push(timeline::to_json(summary, &devices, namer, &mut self.sites, budget));
    }
}

/// `warnings` is asked once all names have been looked up.
pub fn render(
    whole: &Summary,
    namer: &mut Namer,
    warnings: impl Fn(&Namer) -> Vec<String>,
) -> std::io::Result<String> {
    let (parts, mut page) = (scopes::parts(whole), String::new());
    // Names that hardly compress can break the budget's estimate.
    for attempt in 0..MAX_ATTEMPTS {
        let budget =
            Budget::PAGE.divided(3usize.pow(attempt) * if parts.is_empty() { 1 } else { 2 });
        let mut draft = Draft::default();
        let everything =
            format!("all {} processes", units::count(whole.replayed.outcomes.len() as u64));
        draft.add(&everything, whole, namer, budget);
        for part in &parts {
            let request = Request { processes: part.processes.clone(), ..whole.request.clone() };
            let summary = Summary::of(whole.run, request, whole.filter.clone());
            draft.add(&part.name, &summary, namer, budget.divided(parts.len()));
        }
        draft.answers.insert(0, warnings_html(warnings(namer)));
        draft.findings.push(findings::processes(whole, &parts));
        let (mut data, timelines) = (draft.sites.to_json(), draft.timelines);
        data["scopes"] = Value::Array(timelines);
        page = Page {
            title: whole.title(),
            choices: draft.choices.into_iter().collect(),
            answers: draft.answers.into_iter().collect(),
            findings: draft.findings.into_iter().collect(),
            data,
        }
        .render()?;
        if page.len() <= MAX_PAGE_BYTES {
            break;
        }
    }
    Ok(page)
}

fn warnings_html(mut warnings: Vec<String>) -> Html {
    if warnings.len() > MAX_WARNINGS {
        let hidden = warnings.split_off(MAX_WARNINGS).len();
        warnings.push(format!("and {hidden} more, which `memhook summary --json` lists"));
    }
    answer::list("warnings", &warnings)
}
