//! The phrases that the text and the page share.

use memhook_common::units::{self, bytes, count, shortened};
use memhook_engine::query::{AccountSummary, ProcessSummary, Summary};
use memhook_engine::run::Run;

pub const MAX_ACCOUNT_ROWS: usize = 20;

/// The first process's command, and how the last image of that pid ended.
pub fn title(run: &Run, summary: &Summary) -> String {
    let Some(first) = summary.processes.first() else { return run.name.clone() };
    let (last, duration) = (run.last_image(first.id), units::time(summary.end_ns));
    let command = shortened(&last.short_command(), 70);
    let others = match summary.processes.len() as u64 + run.folded_count() {
        1 => String::new(),
        number => format!(", {} processes", count(number)),
    };
    match &run.processes[first.id].info.imported_from {
        Some(kind) => format!("{command}: {kind}, {duration}"),
        None if run.is_simulated() => format!("{command}: simulated, {duration}{others}"),
        None => format!("{command}: {duration}{others}, {}", last.ended().describe()),
    }
}

pub fn peak_text(account: &AccountSummary) -> String {
    format!(
        "{}{}",
        if account.is_approximate { "~" } else { "" },
        bytes(account.figures.peak_bytes)
    )
}

/// The peak of its main account, and that account.
pub fn describe_peak(run: &Run, process: &ProcessSummary) -> [String; 2] {
    process
        .main_account()
        .map(|main| [peak_text(main), main.account.label(run)])
        .unwrap_or_default()
}

pub fn describe_end(run: &Run, process: &ProcessSummary) -> String {
    let incomplete = if process.is_complete { "" } else { ", incomplete" };
    format!("{}{incomplete}", run.processes[process.id].ended().describe())
}

pub fn remarks(run: &Run, summary: &Summary) -> Vec<String> {
    remarks_on(run, summary, &summary.accounts.iter().collect::<Vec<_>>())
}

pub fn remarks_on(run: &Run, summary: &Summary, accounts: &[&AccountSummary]) -> Vec<String> {
    let mut remarks = Vec::new();
    for AccountSummary { account, figures, .. } in accounts.iter().take(MAX_ACCOUNT_ROWS) {
        let label = account.label(run);
        let holder = if account.is_framework() { "the framework" } else { "pools" };
        remarks.extend(figures.reserved_peak_bytes.map(|reserved| {
            let unused = figures.cached_at_peak_bytes().filter(|_| account.is_framework());
            let unused = unused.map(|unused| {
                format!("; at the peak above, {} was cached but unused", bytes(unused))
            });
            format!(
                "{label}: {holder} reserved at most {}{}",
                bytes(reserved),
                unused.unwrap_or_default()
            )
        }));
        if figures.estimated_bytes > 0 {
            remarks.push(format!(
                "{label}: {} of the peak is arrays, whose size is an estimate",
                bytes(figures.estimated_bytes)
            ));
        }
        if figures.unbacked_bytes > 0 {
            remarks.push(format!(
                "{label}: {} of the peak took no room: its memory was unmapped, as in a sleep mode",
                bytes(figures.unbacked_bytes)
            ));
        }
        if figures.anomalies > 0 {
            let anomalies = units::counted(figures.anomalies as usize, "anomaly", "anomalies");
            remarks.push(format!("{label}: {anomalies} (a free of an unknown block, or an allocation over a live one)"));
        }
    }
    if accounts.iter().any(|account| account.is_approximate) {
        remarks.push(
            "~ approximate: processes are lined up to a few ms. Each process's own peak is exact."
                .into(),
        );
    }
    if run.hosts.len() > 1 {
        remarks.push(
            "Times across hosts are approximate: they rest on the hosts' wall clocks.".into(),
        );
    }
    if let recovered @ 1.. = summary.recovered_failure_count() {
        remarks.push(format!(
            "{} recovered from",
            units::counted(recovered, "failed allocation was", "failed allocations were")
        ));
    }
    remarks
}
