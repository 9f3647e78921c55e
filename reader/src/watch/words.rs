//! The phrases that the screen and the plain text share.

use crate::views::rows::shown_name;
use memhook_common::units::{self, shortened};
use memhook_engine::query::{BadEnding, FailureAlarm, LiveAccount, RunState, Status};

pub fn peak(account: &LiveAccount) -> String {
    format!("{}{}", if account.is_approximate { "~" } else { "" }, units::bytes(account.peak_bytes))
}

pub fn state(status: &Status) -> String {
    match status.state {
        RunState::Waiting => "waiting for a process that matches".into(),
        RunState::Ended(ended) => ended.describe(),
        RunState::Running { of_count: 1, .. } => "running".into(),
        RunState::Running { count, of_count } => format!("{count} of {of_count} processes running"),
    }
}

pub fn title(status: &Status) -> String {
    format!(
        "{}: {}, {}",
        shortened(&status.command, 70),
        units::time(status.time_ns),
        state(status)
    )
}

pub fn alarms(status: &Status) -> Vec<String> {
    let failed =
        status.failures.as_ref().map(|FailureAlarm { count, account_label, time_ns, line }| {
            let failures = units::counted(*count, "failed allocation", "failed allocations");
            let (time, line) = (units::time(*time_ns), shown_name(line));
            format!("{failures}, the latest in {account_label} at {time}: {line}")
        });
    let ended = status.bad_ending.as_ref().map(
        |BadEnding { process_label, rank, ended, further_count }| {
            let rank = rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
            let others = match further_count {
                0 => String::new(),
                count => format!(", and {count} more ended badly"),
            };
            format!("{process_label}{rank}: {}{others}", ended.describe())
        },
    );
    failed.into_iter().chain(ended).collect()
}

pub fn current_heading(status: &Status) -> &'static str {
    if status.has_all_ended { "left" } else { "now" }
}

/// The heading of the lines, and the total that they are shares of.
pub fn about_lines(status: &Status) -> Option<(String, u64)> {
    let LiveAccount { label, peak_bytes, current_bytes, .. } = &status.accounts[status.chosen?];
    Some(match status.are_lines_at_peak {
        true => (format!("Top lines at the peak of {label}"), *peak_bytes),
        false => (format!("Top lines of {label} now"), *current_bytes),
    })
}
