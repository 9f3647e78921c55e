//! The answer of `memhook fit`.

use super::findings::{self, Words};
use super::table::Table;
use super::{JSON_SCHEMA, Style, summary};
use crate::fit::{Answer, GpuUse, Plan};
use memhook_common::units::{bytes, counted};
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};
use std::ops::RangeInclusive;

const MAX_FINDINGS: usize = 3;

/// What `--largest` found.
pub struct Edge {
    pub range: RangeInclusive<u64>,
    /// The value whose run is the answer.
    pub shown: u64,
    pub largest_fitting: Option<u64>,
    pub run_count: usize,
}

pub struct Report<'a> {
    pub plan: &'a Plan,
    pub answer: &'a Answer,
    pub edge: Option<Edge>,
}

impl Report<'_> {
    /// The doubts come first.
    fn caveats(&self) -> Vec<String> {
        let of_search =
            self.edge.as_ref().and_then(|edge| match (self.answer.fits, edge.largest_fitting) {
                (None, Some(value)) => {
                    Some(format!("the search ended at {}, though {value} fits", edge.shown))
                }
                (Some(true), _) if edge.shown == *edge.range.end() => {
                    Some("the whole range fits, so a larger value may too".into())
                }
                _ => None,
            });
        [&self.answer.doubts[..], of_search.as_slice(), &self.answer.caveats].concat()
    }

    pub fn to_json(&self) -> Value {
        let Answer { fits, gpus, recorded, .. } = self.answer;
        let gpu = |gpu: &GpuUse| {
            json!({
                "device": gpu.device,
                "capacity_bytes": self.plan.card.capacity_bytes,
                "assumed_context_bytes": self.plan.card.context_bytes(),
                "allocated_peak_bytes": gpu.allocated_peak_bytes,
                "reserved_peak_bytes": gpu.reserved_peak_bytes,
                "headroom_bytes": gpu.headroom_bytes,
            })
        };
        let whole =
            recorded.as_ref().map(|(run, it)| summary::to_json(run, it)).unwrap_or_default();
        json!({
            "schema": JSON_SCHEMA,
            "simulated": true,
            "fits": fits,
            "largest": self.edge.as_ref().filter(|_| *fits == Some(true)).map(|edge| edge.shown),
            "caveats": self.caveats(),
            "gpus": Value::from_iter(gpus.iter().map(gpu)),
            "tensors": whole["tensors"],
            "out_of_memory": if *fits == Some(true) { &Value::Null } else { &whole["out_of_memory"] },
            "findings": whole["findings"].as_array().cloned().unwrap_or_default(),
        })
    }

    fn headline(&self) -> String {
        let machine = match (self.plan.gpu_count, self.plan.card.describe()) {
            (1, card) => format!("a simulated {card}"),
            (count, card) => format!("{count} × simulated {card}"),
        };
        let spare = bytes(self.answer.gpus.iter().map(|gpu| gpu.headroom_bytes).min().unwrap_or(0));
        match (self.answer.fits, &self.edge) {
            (Some(true), None) => format!("Fits on {machine}, with {spare} to spare"),
            (Some(false), None) => format!("Does not fit on {machine}"),
            (None, None) => format!("Cannot tell whether it fits on {machine}"),
            (Some(true), Some(edge)) => {
                let runs = counted(edge.run_count, "run", "runs");
                format!(
                    "{} is the largest that fits on {machine}, with {spare} to spare ({runs})",
                    edge.shown
                )
            }
            (Some(false), Some(edge)) => format!("Not even {} fits on {machine}", edge.shown),
            (None, Some(edge)) => format!("Cannot tell whether {} fits on {machine}", edge.shown),
        }
    }

    pub fn write_text(&self, out: &mut dyn Write, style: Style) -> io::Result<()> {
        let Answer { fits, doubts, gpus, recorded, .. } = self.answer;
        let paint = if *fits == Some(true) { Style::heading } else { Style::alarm };
        writeln!(out, "\n{}", paint(style, &self.headline()))?;
        doubts.iter().try_for_each(|doubt| writeln!(out, "  {}", printable(doubt)))?;
        if let Some((run, whole)) = recorded.as_ref().filter(|_| !gpus.is_empty()) {
            self.write_gpus(out)?;
            let verdict = summary::verdict(run, whole).filter(|_| *fits != Some(true));
            let verdict = verdict.map(|(headline, lines)| Words { headline, lines });
            for words in verdict
                .into_iter()
                .chain(findings::folded(run, &whole.findings).into_iter().take(MAX_FINDINGS))
            {
                writeln!(out)?;
                words.write(out, style)?;
            }
            if let Some(tensors) = whole.tensors.as_ref().filter(|it| it.account.is_on_gpu()) {
                writeln!(out)?;
                summary::write_tensors(out, style, run, tensors, 0)?;
            }
        }
        let caveats = self.caveats().split_off(doubts.len());
        if !caveats.is_empty() {
            writeln!(out, "\n{}", style.heading("Caveats"))?;
        }
        caveats.iter().try_for_each(|caveat| writeln!(out, "  - {}", printable(caveat)))
    }

    fn write_gpus(&self, out: &mut dyn Write) -> io::Result<()> {
        let card = &self.plan.card;
        let mut table = Table::new("lrrrrr");
        table.row(["", "allocated", "reserved", "context", "headroom", "capacity"]);
        for gpu in &self.answer.gpus {
            let figures = [
                gpu.allocated_peak_bytes,
                gpu.reserved_peak_bytes,
                card.context_bytes(),
                gpu.headroom_bytes,
                card.capacity_bytes,
            ];
            table.row([gpu.device.clone()].into_iter().chain(figures.map(bytes)));
        }
        table.write(out)
    }
}
