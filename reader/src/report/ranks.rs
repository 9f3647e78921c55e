//! A job's ranks side by side, on one scale.

use super::answer::{list, width};
use crate::views::rows;
use crate::views::summary::{describe_end, describe_peak, describe_ranks};
use maud::{Markup, html};
use memhook_common::limited;
use memhook_common::units::bytes;
use memhook_engine::query::{Ranks, Spread, Summary};
use memhook_engine::run::Run;

const MAX_RANKS: usize = 256;

/// The fullest first.
pub fn panel(run: &Run, summary: &Summary, ranks: &Ranks) -> Markup {
    let highest_bytes = summary.processes[ranks.by_peak[0].1].fullness().1;
    let excess = ranks
        .excess_lines
        .iter()
        .map(|row| format!("It holds {} more {}", bytes(row.bytes), rows::placed(row)));
    html! {
        article.panel.ranks.outlier[ranks.spread == Spread::Outlier] {
            h2 { (describe_ranks(ranks)) }
            (list("", &Vec::from_iter(excess)))
            div.long { table.lines {
                @for &(rank, main) in limited(&ranks.by_peak, MAX_RANKS) {
                    @let process = &summary.processes[main];
                    @let [peak, account] = describe_peak(run, process);
                    tr {
                        td.text { button.link data-rank=(rank) { "rank " (rank) } }
                        td { (peak) }
                        th.share { i style=(width(process.fullness().1, highest_bytes)) {} span { (account) } }
                        td.text { (describe_end(run, process)) }
                    }
                }
            } }
        }
    }
}
