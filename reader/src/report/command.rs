//! The words of a `memhook top` that gives the same bytes as the page. The page adds the moment.

use memhook_common::units::exact_time;
use memhook_engine::query::{Account, Filters, Part, Summary};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use serde_json::{Value, json};

fn quoted(word: &str) -> String {
    let word = printable(word);
    shlex::try_quote(&word).map_or(word.clone(), String::from)
}

fn flag(name: &str, value: &str) -> String {
    format!(" --{name} {}", quoted(value))
}

pub fn of(run: &Run, filters: &Filters, part: Part) -> Value {
    let (mut pids, mut ranks) = (filters.pids.clone(), filters.ranks.clone());
    match part {
        Part::Whole => {}
        Part::Rank(rank) => ranks = vec![rank],
        Part::Process(id) => pids = vec![run.processes[id].info.pid],
    }
    let numbers = [("pid", pids), ("rank", ranks)].into_iter();
    let numbers =
        numbers.flat_map(|(name, all)| all.into_iter().map(move |it| flag(name, &it.to_string())));
    let own = filters.own.include.iter().map(|it| flag("own", it));
    let not_own = filters.own.exclude.iter().map(|it| flag("not-own", it));
    let stretch = [("from", filters.from_ns), ("to", filters.to_ns)].into_iter();
    json!({
        "start": format!("memhook top {}", quoted(&run.name)),
        "filters": numbers.chain(own).chain(not_own).collect::<String>(),
        "stretch": stretch.filter_map(|(name, it)| Some(flag(name, &exact_time(it?)))).collect::<String>(),
    })
}

/// `None` if no flag tells it from another host's.
pub fn account_flags(run: &Run, summary: &Summary, account: &Account) -> Option<String> {
    let has_twin = summary
        .accounts
        .iter()
        .any(|it| it.account.host != account.host && it.account.device == account.device);
    let device =
        if has_twin { run.devices[account.gpu?].info.uuid.as_ref()? } else { &account.device };
    Some(flag("device", device) + &flag("layer", &account.layer_name))
}
