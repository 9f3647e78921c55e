//! Peaks beside their limits, and who is responsible for each excess.

use super::rows::{self, Row};
use super::table::Table;
use super::{JSON_SCHEMA, Style};
use crate::names::Namer;
use crate::replay::Account;
use crate::run::Run;
use crate::units::{self, bytes};
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::io::{self, Write};

/// One account against one limit.
pub struct Finding {
    pub account: Account,
    pub peak_bytes: u64,
    pub limit_bytes: u64,
    /// If that is what the limit comes from.
    pub baseline_bytes: Option<u64>,
    /// Only for an excess: what each line held at the peak, or how much more than in the baseline.
    pub lines: Vec<Row>,
}

impl Finding {
    pub fn is_over(&self) -> bool {
        self.peak_bytes > self.limit_bytes
    }
}

pub struct Check<'a> {
    pub run: &'a Run,
    pub findings: Vec<Finding>,
    /// Why a true peak may be higher than the one that was read.
    pub gaps: Vec<String>,
    pub line_count: usize,
}

impl Check<'_> {
    pub fn has_passed(&self) -> bool {
        self.gaps.is_empty() && !self.findings.iter().any(Finding::is_over)
    }

    pub fn to_json(&self) -> Value {
        let finding_json = |finding: &Finding| {
            let rows = rows::limited(&finding.lines, self.line_count).iter().map(Row::to_json);
            json!({
                "host": self.run.hosts[finding.account.host],
                "device": finding.account.device,
                "layer": finding.account.layer_name,
                "passed": !finding.is_over(),
                "peak_bytes": finding.peak_bytes,
                "limit_bytes": finding.limit_bytes,
                "baseline_bytes": finding.baseline_bytes,
                "rows": rows.collect::<Vec<_>>(),
            })
        };
        json!({
            "schema": JSON_SCHEMA,
            "passed": self.has_passed(),
            "incomplete": self.gaps,
            "checks": self.findings.iter().map(finding_json).collect::<Vec<_>>(),
        })
    }

    fn headline(&self, style: Style) -> String {
        let limits = units::counted(self.findings.len(), "limit", "limits");
        match self.findings.iter().filter(|finding| finding.is_over()).count() {
            0 if self.gaps.is_empty() => style.heading(&format!("Passed: within {limits}")),
            0 => style.alarm("Failed: a log is incomplete, so the true peaks may be higher"),
            over => style.alarm(&format!("Failed: over {over} of {limits}")),
        }
    }

    pub fn write_text(
        &self,
        out: &mut dyn Write,
        style: Style,
        namer: &mut Namer,
    ) -> io::Result<()> {
        writeln!(out, "{}", self.headline(style))?;
        for gap in rows::limited(&self.gaps, self.line_count) {
            writeln!(out, "  {}", printable(gap))?;
        }
        let mut table = Table::new("lrrl");
        table.row(["account", "peak", "limit", "result"]);
        for finding @ &Finding { peak_bytes, limit_bytes, .. } in &self.findings {
            let margin = bytes(peak_bytes.abs_diff(limit_bytes));
            let mut result = if finding.is_over() {
                format!("OVER by {margin}")
            } else {
                format!("{margin} to spare")
            };
            result.extend(finding.baseline_bytes.map(|was| format!("; baseline {}", bytes(was))));
            table.row([
                finding.account.label(self.run),
                bytes(peak_bytes),
                bytes(limit_bytes),
                result,
            ]);
        }
        table.write(out)?;
        let mut excesses = self.findings.iter().filter(|finding| !finding.lines.is_empty());
        excesses.try_for_each(|finding| self.write_lines(out, style, namer, finding))
    }

    fn write_lines(
        &self,
        out: &mut dyn Write,
        style: Style,
        namer: &mut Namer,
        finding: &Finding,
    ) -> io::Result<()> {
        let (which, sign) = match finding.baseline_bytes {
            Some(_) => ("Lines that hold more than in the baseline", "+"),
            None => ("Top lines", ""),
        };
        let heading = format!("{which} at the peak of {}", finding.account.label(self.run));
        writeln!(out, "\n{}", style.heading(&heading))?;
        let mut table = Table::new("rl");
        for row in rows::limited(&finding.lines, self.line_count) {
            table.row([format!("{sign}{}", bytes(row.bytes)), row.described(namer)]);
        }
        table.write(out)
    }
}
