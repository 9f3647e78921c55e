//! Each device's changes in an imported step, with its allocators added up.

use crate::names::{Key, Namer, Of, OwnCode};
use crate::replay::{Change, Kind, Observer, Request, Step, replay};
use crate::run::Run;
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Each change with its process and account. One traced step is small enough to keep.
#[derive(Default)]
struct Changes(Vec<(usize, usize, Change)>);

impl Observer for Changes {
    fn step(&mut self, step: &Step) {
        if matches!(step.change.kind, Kind::Allocate | Kind::Free) {
            self.0.push((step.process, step.account, *step.change));
        }
    }
}

#[derive(Default, serde::Serialize)]
struct DeviceTimeline {
    peak_bytes: u64,
    end_bytes: u64,
    rows: Vec<Value>,
}

pub fn to_json(run: &Run) -> Value {
    let mut changes = Changes::default();
    let replayed = replay(run, &Request::everything(run), &mut changes);
    let mut namer = Namer::new(run, OwnCode::default());
    let mut devices = BTreeMap::<_, DeviceTimeline>::new();
    for (process, account, change) in changes.0 {
        let account = &replayed.accounts.list[account];
        let task =
            if run.hosts.len() > 1 { format!("/{}", run.hosts[account.host]) } else { "".into() };
        let device = devices.entry(format!("{task}/{}", account.device)).or_default();
        device.end_bytes = device.end_bytes.saturating_add_signed(change.delta_bytes);
        device.peak_bytes = device.peak_bytes.max(device.end_bytes);
        let of = Of { process, origins: replayed.origins(process) };
        device.rows.push(json!({
            "time_ns": change.time_ns,
            "total_bytes": device.end_bytes,
            "delta_bytes": change.delta_bytes,
            "name": printable(&namer.label(of, change.origin, Key::Line).name),
            "allocator": printable(&account.layer_name),
        }));
    }
    json!(devices)
}
