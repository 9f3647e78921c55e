//! The lines whose live bytes keep growing.

use super::rows::Row;
use super::table::Table;
use super::{JSON_SCHEMA, Style};
use crate::analysis::{Growth, SiteOfOrigin};
use crate::names::{Key, Label, Namer, Of};
use crate::replay::{Account, Replayed, Request, replay};
use crate::run::Run;
use crate::units;
use memhook_format::record::Layer;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};

pub struct Leak {
    pub account: Account,
    pub row: Row,
    pub bytes_per_second: u64,
}

/// Fastest first, but those of brief processes last. `replayed` comes from the same request, which this replays once more.
pub fn find(run: &Run, request: &Request, replayed: &Replayed, namer: &mut Namer) -> Vec<Leak> {
    let (mut growth, mut site_names) = (Growth::default(), HashMap::new());
    for (&process, outcome) in &replayed.outcomes {
        let of = Of { process, origins: &outcome.origins };
        let (mut lines, mut sites) = (HashMap::<Label, u32>::new(), HashMap::new());
        let accounts: HashSet<_> =
            outcome.origins.origins.values().iter().map(|origin| origin.account).collect();
        let describe = |(id, origin): (u32, &crate::replay::Origin)| {
            let label = namer.label(of, id, Key::Line);
            let (line_count, site_count) = (lines.len() as u32, sites.len() as u32);
            let line = *lines.entry(label.clone()).or_insert(line_count);
            let site = *sites.entry((line, origin.account)).or_insert(site_count);
            site_names.entry((process, site)).or_insert((label, origin.account));
            // With no stacks there is only one line, and all work is the program's.
            let is_own_code = origin.stack == 0 || namer.is_own_code(of, id);
            let is_realloc = matches!(
                of.origins.names.get(origin.api).as_str(),
                "realloc" | "reallocarray" | "mremap"
            );
            // A framework's cache grows on whichever line next needs room. Its tensors tell the truth.
            let is_cache = origin.account.layer() == Some(Layer::Driver)
                && [Layer::Torch, Layer::Tensorflow]
                    .iter()
                    .any(|&layer| accounts.contains(&origin.account.with_layer(layer)))
                && matches!(
                    namer.label(of, id, Key::Library).name.as_str(),
                    "PyTorch" | "TensorFlow"
                );
            SiteOfOrigin {
                site,
                line,
                is_own_code,
                is_exempt: is_cache || namer.is_import(of, id),
                is_realloc,
            }
        };
        growth.follow(process, (0..).zip(outcome.origins.origins.values()).map(describe).collect());
    }
    replay(run, request, &mut growth);

    let mut leaks = BTreeMap::new();
    for rate in growth.growing() {
        let (label, local) = &site_names[&(rate.process, rate.site)];
        let Some(account) = replayed.accounts.find(rate.process, *local) else { continue };
        let leak = leaks.entry((account, label)).or_insert_with(|| Leak {
            account: replayed.accounts.list[account].clone(),
            row: Row { label: label.clone(), bytes: 0, blocks: 0, process: rate.process },
            bytes_per_second: 0,
        });
        leak.row.bytes += rate.bytes;
        leak.row.blocks += rate.blocks;
        leak.bytes_per_second = leak.bytes_per_second.saturating_add(rate.bytes_per_second);
    }
    let mut leaks: Vec<_> = leaks.into_values().collect();
    // A helper that is gone in a moment grows fast, and to no harm.
    let lasted = |process: usize| {
        let life_ns =
            replayed.outcomes[&process].end_ns.saturating_sub(run.processes[process].start_ns);
        life_ns >= replayed.end_ns / 10
    };
    leaks.sort_by_key(|leak| std::cmp::Reverse((lasted(leak.row.process), leak.bytes_per_second)));
    leaks
}

pub fn to_json(run: &Run, leaks: &[Leak]) -> Value {
    let row = |leak: &Leak| {
        let mut value = leak.row.to_json();
        value["host"] = run.hosts[leak.account.host].clone().into();
        value["device"] = leak.account.device.clone().into();
        value["layer"] = leak.account.layer_name.clone().into();
        value["bytes_per_second"] = leak.bytes_per_second.into();
        value
    };
    json!({"schema": JSON_SCHEMA, "rows": leaks.iter().map(row).collect::<Vec<_>>()})
}

pub fn write_text(
    out: &mut dyn Write,
    style: Style,
    run: &Run,
    leaks: &[Leak],
    namer: &mut Namer,
) -> io::Result<()> {
    if leaks.is_empty() {
        return writeln!(
            out,
            "Nothing keeps growing. `memhook top --at end` shows what was never freed."
        );
    }
    writeln!(
        out,
        "{}",
        style.heading(
            "Still growing after warm-up (layers overlap, so one leak may show in several)"
        )
    )?;
    let mut table = Table::new("rrrll");
    table.row(["rate", "grew to", "blocks", "account", "line"]);
    for Leak { account, row, bytes_per_second } in leaks {
        let rate = format!("{}/s", units::bytes(*bytes_per_second));
        table.row([
            rate,
            units::bytes(row.bytes),
            units::count(row.blocks),
            account.label(run),
            row.described(namer),
        ]);
    }
    table.write(out)
}
