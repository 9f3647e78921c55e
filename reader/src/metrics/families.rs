//! The metrics' names, their help and their labels.

use memhook_engine::query::{Account, Meters};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use std::collections::BTreeMap;

/// Of each metric. The largest stay, and `memhook_dropped_series` counts the others.
const MAX_SERIES: usize = 512;
const MAX_FINDINGS: usize = 32;
const MAX_LABEL_CHARACTERS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
}

const OF_ACCOUNT: &[&str] = &["host", "device", "layer"];
const OF_RANK: &[&str] = &["host", "device", "layer", "rank"];
const OF_ROLE: &[&str] = &["host", "device", "layer", "role"];
const OF_RANKS_ROLE: &[&str] = &["host", "device", "layer", "rank", "role"];

macro_rules! families {
    ($($constant:ident $name:literal $labels:expr, $help:literal;)*) => {
        $(pub const $constant: Family = Family { name: concat!("memhook_", $name), labels: $labels, help: $help };)*
    };
}

families! {
    LIVE "live_bytes" OF_ACCOUNT, "Bytes that are allocated now.";
    PEAK "peak_bytes" OF_ACCOUNT, "The most bytes since the run began.";
    SCRAPE_PEAK "scrape_peak_bytes" OF_ACCOUNT, "The most bytes since this client's previous scrape.";
    RANK_LIVE "rank_live_bytes" OF_RANK, "Bytes that a rank's main process has allocated now.";
    RANK_PEAK "rank_peak_bytes" OF_RANK, "The most bytes of a rank's main process.";
    RANK_SCRAPE_PEAK "rank_scrape_peak_bytes" OF_RANK, "The most bytes of a rank's main process since this client's previous scrape.";
    ROLE_LIVE "role_live_bytes" OF_ROLE, "Bytes of tensors now, by what they are for.";
    ROLE_PEAK "role_peak_bytes" OF_ROLE, "Bytes of tensors at their peak, by what they are for.";
    RANK_ROLE_LIVE "rank_role_live_bytes" OF_RANKS_ROLE, "Bytes of a rank's tensors now, by what they are for.";
    CAPACITY "capacity_bytes" &["host", "device"], "The memory that a GPU has.";
    PSS "pss_bytes" &["host"], "The job's real host memory at the last sample: the sum of its processes' PSS.";
    PSS_PEAK "pss_peak_bytes" &["host"], "The job's real host memory at its highest sample.";
    FAILURES "allocation_failures_total" OF_ACCOUNT, "Allocations that have failed, with those that the program got over.";
    STEP "step" &["rank"], "The step that the job has reached.";
    FINDING "finding_bytes" &["host", "device", "layer", "kind", "line"], "The bytes of something that is wrong, such as a leak.";
    RUNNING "running_processes" &[], "Recorded processes that are running.";
    INCOMPLETE "incomplete_processes" &[], "Processes that have lost events, so that the figures may be wrong.";
    SIMULATED "simulated" &[], "1 for a dry run on the simulated GPU.";
    LAG "follower_lag_seconds" &[], "How old the events are that these figures end with.";
    FOLDER "folder_bytes" &[], "The disk space of the logs.";
    DROPPED "dropped_series" &[], "Series that are left out to bound their number.";
}

/// Each series, by its family and the values of its labels.
pub type Sheet = BTreeMap<(Family, Vec<String>), f64>;

/// For a peak between two scrapes: its present level, and its peak in the whole run.
pub fn level_and_peak_of(family: Family) -> Option<[Family; 2]> {
    match family {
        SCRAPE_PEAK => Some([LIVE, PEAK]),
        RANK_SCRAPE_PEAK => Some([RANK_LIVE, RANK_PEAK]),
        _ => None,
    }
}

/// A path's end says most.
fn label(text: &str) -> String {
    let text = printable(text);
    text.chars().skip(text.chars().count().saturating_sub(MAX_LABEL_CHARACTERS)).collect()
}

pub fn sheet(run: &Run, meters: &Meters) -> Sheet {
    let mut sheet = Sheet::new();
    let mut add = |family, labels: &[&str], value: u64| {
        *sheet.entry((family, labels.iter().map(|it| label(it)).collect())).or_default() +=
            value as f64;
    };
    fn names<'a>(run: &'a Run, account: &'a Account) -> Vec<&'a str> {
        vec![&run.hosts[account.host], &account.device, &account.layer_name]
    }
    for meter in &meters.meters {
        let rank = meter.rank.map(|rank| rank.to_string());
        let labels = [&names(run, &meter.account)[..], rank.as_deref().as_slice()].concat();
        let families = if rank.is_some() {
            [RANK_LIVE, RANK_PEAK, RANK_SCRAPE_PEAK]
        } else {
            [LIVE, PEAK, SCRAPE_PEAK]
        };
        let figures = [meter.live_bytes, meter.peak_bytes, meter.recent_peak_bytes];
        families.into_iter().zip(figures).for_each(|(family, bytes)| add(family, &labels, bytes));
        for (role, figures) in &meter.roles {
            let families: &[_] =
                if rank.is_some() { &[RANK_ROLE_LIVE] } else { &[ROLE_LIVE, ROLE_PEAK] };
            let labels = [&labels[..], &[role.name()]].concat();
            families.iter().zip(figures).for_each(|(&family, &bytes)| add(family, &labels, bytes));
        }
    }
    for (gpu, device) in run.devices.iter().enumerate() {
        device.info.capacity_bytes.inspect(|&bytes| {
            add(CAPACITY, &names(run, &Account::driver_of(run, gpu))[..2], bytes)
        });
    }
    for (host, [last_bytes, peak_bytes]) in &meters.pss_bytes {
        add(PSS, &[host], *last_bytes);
        add(PSS_PEAK, &[host], *peak_bytes);
    }
    meters.failures.iter().for_each(|(account, count)| add(FAILURES, &names(run, account), *count));
    for (rank, &step) in &meters.steps {
        add(STEP, &[&rank.map(|it| it.to_string()).unwrap_or_default()], step);
    }
    for finding in meters.findings.iter().take(MAX_FINDINGS) {
        let line = finding.line.as_ref().map_or("", |row| &row.label.name);
        let labels = [&names(run, &finding.account)[..], &[finding.problem.kind(), line]].concat();
        add(FINDING, &labels, finding.bytes.unwrap_or(0));
    }
    add(RUNNING, &[], meters.running_count as u64);
    add(INCOMPLETE, &[], run.processes.iter().filter(|it| !it.losses().is_empty()).count() as u64);
    add(SIMULATED, &[], run.is_simulated().into());
    add(DROPPED, &[], meters.findings.len().saturating_sub(MAX_FINDINGS) as u64);
    run.folder().inspect(|folder| add(FOLDER, &[], memhook_engine::run::disk_bytes(folder)));
    sheet
}

/// In Prometheus's text format.
pub fn encode(sheet: &Sheet) -> prometheus::Result<String> {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for ((family, labels), &value) in sheet {
        families.entry(*family).or_default().push((labels, value));
    }
    let dropped_count: usize =
        families.values().map(|it| it.len().saturating_sub(MAX_SERIES)).sum();
    families.get_mut(&DROPPED).into_iter().flatten().for_each(|it| it.1 += dropped_count as f64);
    let registry = Registry::new();
    for (Family { name, labels, help }, mut series) in families {
        series.sort_by(|a, b| b.1.total_cmp(&a.1));
        series.truncate(MAX_SERIES);
        if name.ends_with("_total") {
            let counters = CounterVec::new(Opts::new(name, help), labels)?;
            series
                .into_iter()
                .for_each(|(labels, value)| counters.with_label_values(labels).inc_by(value));
            registry.register(Box::new(counters))?;
        } else {
            let gauges = GaugeVec::new(Opts::new(name, help), labels)?;
            series
                .into_iter()
                .for_each(|(labels, value)| gauges.with_label_values(labels).set(value));
            registry.register(Box::new(gauges))?;
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
