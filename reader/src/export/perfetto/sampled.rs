//! The sampled figures, each named as such.

use super::tracks::{Holds, Tracks};
use memhook_engine::query::Sampled;
use memhook_engine::run::Run;

pub fn write(tracks: &mut Tracks, run: &Run, sampled: &Sampled) {
    let mut add = |host: usize, name: &str, holds, points: Vec<(u64, Option<u64>)>| {
        let (name, mut track) = (format!("{}{name} (sampled)", run.host_prefix(host)), None);
        for (time_ns, value) in points.into_iter().filter_map(|(at, value)| Some((at, value?))) {
            let track = *track.get_or_insert_with(|| tracks.add(None, &name, holds));
            tracks.set(track, time_ns, value);
        }
    };
    for of in &sampled.hosts {
        let resident = of.readings.iter().map(|it| (it.time_ns, it.rss_bytes));
        add(of.host, "cpu resident", Holds::Bytes, resident.collect());
        let power = of.readings.iter().map(|it| (it.time_ns, it.power_mw));
        add(of.host, "board power", Holds::Milliwatts, power.collect());
    }
    for of in &sampled.gpus {
        let (host, ordinal) = (run.devices[of.gpu].host, run.devices[of.gpu].ordinal);
        let used = of.readings.iter().map(|it| (it.time_ns, it.used_bytes));
        add(host, &format!("cuda:{ordinal} used"), Holds::Bytes, used.collect());
        let power = of.readings.iter().map(|it| (it.time_ns, it.power_mw));
        add(host, &format!("cuda:{ordinal} power"), Holds::Milliwatts, power.collect());
    }
}
