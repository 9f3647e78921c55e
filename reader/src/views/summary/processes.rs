//! The process tree, and for a distributed job a row for each rank.

use super::{Entry, Summary};
use crate::units::{self, bytes, shortened};
use crate::views::Style;
use crate::views::table::Table;
use std::collections::BTreeMap;
use std::io::{self, Write};

const MAX_ROWS: usize = 12;
/// A process is a trivial helper if it stays below this and ends well.
const TRIVIAL_BYTES: u64 = 4 << 20;
/// A rank stands out if it is so many percent above the median.
const OUTLIER_PERCENT: u64 = 5;
/// Two ranks do not show what is usual, and one often has extra work, so it takes a wide gap.
const OUTLIER_OF_TWO_PERCENT: u64 = 50;

impl Summary<'_> {
    /// A process's fullest GPU, else its heap or the mappings that dwarf it.
    pub fn headline_of(&self, process: usize) -> Option<Entry> {
        let mut entries = self.entries_of(process);
        entries.sort_by_key(|entry| {
            (entry.account.is_headline(), entry.account.is_on_gpu(), entry.figures.peak_bytes)
        });
        let default = entries.pop()?;
        let outweighs = |entry: &Entry| {
            super::outweighs_heap(
                (&entry.account, &entry.figures),
                (&default.account, &default.figures),
            )
        };
        entries.into_iter().find(outweighs).or(Some(default))
    }

    pub fn describe_peak(&self, entry: Option<&Entry>) -> [String; 2] {
        let account = |entry: &Entry| {
            entry.id.map_or(&entry.account, |id| &self.replayed.accounts.list[id]).label(self.run)
        };
        entry.map(|entry| [bytes(entry.figures.peak_bytes), account(entry)]).unwrap_or_default()
    }

    pub fn describe_end(&self, process: usize) -> String {
        let incomplete =
            if self.replayed.outcomes[&process].is_complete { "" } else { ", incomplete" };
        format!("{}{incomplete}", self.run.processes[process].ended().describe())
    }

    pub(super) fn write_processes(&self, out: &mut dyn Write, style: Style) -> io::Result<()> {
        let headlines: BTreeMap<usize, Option<Entry>> = self
            .replayed
            .outcomes
            .keys()
            .map(|&process| (process, self.headline_of(process)))
            .collect();
        // A rank's helpers inherit its variables; its main process is the fullest.
        let mut ranks: BTreeMap<u32, usize> = BTreeMap::new();
        for &process in headlines.keys() {
            if let Some(rank) = self.run.processes[process].rank() {
                let main = ranks.entry(rank).or_insert(process);
                *main =
                    std::cmp::max_by_key(process, *main, |process| fullness(&headlines[process]));
            }
        }
        match (ranks.len(), headlines.len()) {
            (2.., _) => self.write_ranks(out, style, &ranks, &headlines),
            (_, 2..) => self.write_tree(out, style, &headlines),
            _ => Ok(()),
        }
    }

    fn write_ranks(
        &self,
        out: &mut dyn Write,
        style: Style,
        ranks: &BTreeMap<u32, usize>,
        headlines: &BTreeMap<usize, Option<Entry>>,
    ) -> io::Result<()> {
        let peak = |process: &usize| fullness(&headlines[process]).1;
        let mut by_peak: Vec<_> = ranks.iter().collect();
        by_peak.sort_by_key(|(_, process)| std::cmp::Reverse(peak(process)));
        let ((top_rank, top_process), median_bytes) =
            (by_peak[0], peak(by_peak[by_peak.len() / 2].1));
        let excess_percent = (u128::from(peak(top_process) - median_bytes) * 100
            / u128::from(median_bytes.max(1))) as u64;
        let (usual, outlier_percent) = match ranks.len() {
            2 => ("the other's", OUTLIER_OF_TWO_PERCENT),
            _ => ("the median of", OUTLIER_PERCENT),
        };
        let above = format!("above {usual} {}", bytes(median_bytes));
        let finding = match excess_percent {
            ..OUTLIER_PERCENT => format!("no outlier: all are within {OUTLIER_PERCENT}% {above}"),
            percent if percent < outlier_percent => {
                format!("rank {top_rank} is {percent}% {above}")
            }
            percent => format!("rank {top_rank} is the outlier, {percent}% {above}"),
        };
        writeln!(
            out,
            "\n{}",
            style.heading(&format!("{} ranks; {finding}", units::count(ranks.len() as u64)))
        )?;
        by_peak.sort_by_key(|(_, process)| !self.run.processes[**process].ended().is_bad());
        let hidden = by_peak.split_off(by_peak.len().min(2 * MAX_ROWS));
        by_peak.sort();
        let mut table = Table::new("rrrll");
        table.row(["rank", "pid", "peak", "account", "end"]);
        for (rank, &process) in by_peak {
            let [peak, account] = self.describe_peak(headlines[&process].as_ref());
            table.row([
                rank.to_string(),
                self.run.processes[process].info.pid.to_string(),
                peak,
                account,
                self.describe_end(process),
            ]);
        }
        table.write(out)?;
        self.write_folded(
            out,
            &hidden.iter().map(|(_, process)| **process).collect::<Vec<_>>(),
            ("more rank", "more ranks"),
            headlines,
        )?;
        let mains: std::collections::HashSet<_> = ranks.values().collect();
        let others: Vec<_> =
            headlines.keys().filter(|process| !mains.contains(process)).copied().collect();
        self.write_folded(out, &others, ("launcher or helper", "launchers and helpers"), headlines)
    }

    fn write_tree(
        &self,
        out: &mut dyn Write,
        style: Style,
        headlines: &BTreeMap<usize, Option<Entry>>,
    ) -> io::Result<()> {
        let processes = &self.run.processes;
        let is_troubled = |process: usize| {
            let outcome = &self.replayed.outcomes[&process];
            matches!(processes[process].ended(), crate::run::Ended::CutOff(_))
                || !outcome.is_complete
                || outcome.failures.iter().any(|failure| !failure.is_recovered)
        };
        let importance = |&process: &usize| {
            (
                processes[process].parent.is_none(),
                is_troubled(process),
                fullness(&headlines[&process]),
            )
        };
        let mut shown: Vec<_> = headlines.keys().copied().collect();
        shown.sort_by_key(|process| std::cmp::Reverse(importance(process)));
        let is_trivial =
            |process: &usize| importance(process) < (false, false, (false, TRIVIAL_BYTES));
        let folded = shown.split_off(
            shown.iter().take(MAX_ROWS).take_while(|process| !is_trivial(process)).count().max(1),
        );

        // Sorting by the shown ancestors, outermost first, puts each under its parent.
        let lineage = |&process: &usize| {
            let mut chain: Vec<_> =
                std::iter::successors(Some(process), |&child| processes[child].parent)
                    .filter(|id| shown.contains(id))
                    .collect();
            chain.reverse();
            chain
        };
        let mut lineages: Vec<_> = shown.iter().map(lineage).collect();
        lineages.sort();
        writeln!(out, "\n{}", style.heading("Processes"))?;
        let mut table = Table::new("lrlll");
        table.row(["pid", "peak", "account", "end", "command"]);
        for lineage in lineages {
            let (process, depth) = (lineage[lineage.len() - 1], lineage.len() - 1);
            let branch =
                if depth == 0 { String::new() } else { format!("{}└ ", "  ".repeat(depth - 1)) };
            let [peak, account] = self.describe_peak(headlines[&process].as_ref());
            let command = shortened(&short_command(&processes[process]), 50);
            table.row([
                format!("{branch}{}", processes[process].info.pid),
                peak,
                account,
                self.describe_end(process),
                command,
            ]);
        }
        table.write(out)?;
        let names = if folded.iter().all(is_trivial) {
            ("small helper", "small helpers")
        } else {
            ("more process", "more processes")
        };
        self.write_folded(out, &folded, names, headlines)
    }

    fn write_folded(
        &self,
        out: &mut dyn Write,
        folded: &[usize],
        (one, many): (&str, &str),
        headlines: &BTreeMap<usize, Option<Entry>>,
    ) -> io::Result<()> {
        let Some(highest_bytes) =
            folded.iter().map(|process| fullness(&headlines[process]).1).max()
        else {
            return Ok(());
        };
        let mut ends = BTreeMap::<_, usize>::new();
        folded
            .iter()
            .for_each(|&process| *ends.entry(self.describe_end(process)).or_default() += 1);
        let ends: Vec<_> = ends.iter().map(|(end, count)| format!("{count} {end}")).collect();
        writeln!(
            out,
            "  … and {}, at most {} each: {}",
            units::counted(folded.len(), one, many),
            bytes(highest_bytes),
            ends.join(", ")
        )
    }
}

fn fullness(headline: &Option<Entry>) -> (bool, u64) {
    headline
        .as_ref()
        .map_or((false, 0), |entry| (entry.account.is_on_gpu(), entry.figures.peak_bytes))
}

/// The command line, with the program's folder left out.
pub fn short_command(process: &crate::run::Process) -> String {
    let line = process.command_line();
    let folder_bytes = process
        .info
        .command
        .first()
        .and_then(|program| program.rfind('/'))
        .map_or(0, |slash| slash + 1);
    line[folder_bytes..].into()
}
