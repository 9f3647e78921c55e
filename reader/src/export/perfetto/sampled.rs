//! The sampled figures, each named as such.

use super::tracks::{Holds, Tracks};
use crate::analysis::Sampled;
use crate::export::Subject;
use crate::replay::Account;

pub fn write(tracks: &mut Tracks, subject: &Subject) {
    let (run, sampled) = (subject.run, Sampled::of(subject.run, subject.request));
    // A device that no account lies on is shown unless the filters have left some out.
    let is_shown = |is_on_device: &dyn Fn(&Account) -> bool| {
        let mut accounts = subject.replayed.accounts.list.iter().zip(&subject.is_chosen);
        !subject.is_chosen.contains(&false)
            || accounts.any(|(account, &is_chosen)| is_chosen && is_on_device(account))
    };
    let mut add = |host: usize, name: &str, holds, points: Vec<(u64, Option<u64>)>| {
        let (name, mut track) = (format!("{}{name} (sampled)", run.host_prefix(host)), None);
        for (time_ns, value) in points.into_iter().filter_map(|(at, value)| Some((at, value?))) {
            let track = *track.get_or_insert_with(|| tracks.add(None, &name, holds));
            tracks.set(track, time_ns, value);
        }
    };
    for of in
        sampled.hosts.iter().filter(|of| is_shown(&|it| !it.is_on_gpu() && it.host == of.host))
    {
        let resident = of.readings.iter().map(|it| (it.time_ns, it.rss_bytes));
        add(of.host, "cpu resident", Holds::Bytes, resident.collect());
        let power = of.readings.iter().map(|it| (it.time_ns, it.power_mw));
        add(of.host, "board power", Holds::Milliwatts, power.collect());
    }
    for of in sampled.gpus.iter().filter(|of| is_shown(&|it| it.gpu == Some(of.gpu))) {
        let (host, ordinal) = (run.devices[of.gpu].host, run.devices[of.gpu].ordinal);
        let used = of.readings.iter().map(|it| (it.time_ns, it.used_bytes));
        add(host, &format!("cuda:{ordinal} used"), Holds::Bytes, used.collect());
        let power = of.readings.iter().map(|it| (it.time_ns, it.power_mw));
        add(host, &format!("cuda:{ordinal} power"), Holds::Milliwatts, power.collect());
    }
}
