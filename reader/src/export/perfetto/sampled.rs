//! The sampled figures, each named as such.

use super::tracks::{Holds, Tracks};
use crate::export::Subject;
use std::collections::{HashMap, HashSet};

pub fn write(tracks: &mut Tracks, Subject { run, request, .. }: &Subject) {
    let chosen = request.processes.iter().map(|&process| &run.processes[process].info);
    let chosen: HashSet<_> = chosen.map(|info| (&info.host, info.pid)).collect();
    let mut known = HashMap::new();
    for samples in &run.samples {
        let host = &samples.info.host;
        let prefix = if run.hosts.len() > 1 { format!("{host} ") } else { String::new() };
        let in_window = samples.readings.iter();
        for (time_ns, sample) in
            in_window.filter(|r| (request.from_ns..=request.to_ns).contains(&r.0))
        {
            let mut set = |name: &str, holds, value: Option<u64>| {
                let Some(value) = value else { return };
                let entry = known.entry(format!("{prefix}{name} (sampled)"));
                let track = *entry.or_insert_with_key(|name| tracks.add(None, name, holds));
                tracks.set(track, *time_ns, value);
            };
            let processes = sample.processes.iter().filter(|p| chosen.contains(&(host, p.pid)));
            let rss_bytes = processes.filter_map(|process| process.rss_bytes);
            set("cpu resident", Holds::Bytes, rss_bytes.reduce(u64::saturating_add));
            set("board power", Holds::Milliwatts, sample.rails.and_then(|rails| rails.total_mw));
            for gpu in &sample.gpus {
                let mut devices = run.devices.iter();
                if let Some(device) = devices.find(|d| d.info.uuid.as_ref() == Some(&gpu.uuid)) {
                    set(&format!("cuda:{} used", device.ordinal), Holds::Bytes, gpu.used_bytes);
                    set(&format!("cuda:{} power", device.ordinal), Holds::Milliwatts, gpu.power_mw);
                }
            }
        }
    }
}
