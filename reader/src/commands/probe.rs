//! What the Python package asks of the reader. Probes speak in lines of JSON, and end when
//! their input does, so none outlives its caller.

use super::reading::{self, Source};
use crate::sampler::{Sources, Tally, Watched};
use crate::views;
use anyhow::{Context, Result};
use crossbeam_channel::RecvTimeoutError;
use memhook_common::units;
use memhook_engine::query::{self, At, DeviceTimeline, Overview, Regions, Selection, Window};
use memhook_engine::run::Run;
use memhook_format::text::printable;
use serde_json::{Value, json};
use std::io::{BufRead, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// How long `tegrastats` may take to print its first line.
const POWER_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    probe: Probe,
}

#[derive(clap::Subcommand)]
enum Probe {
    /// Answer each line of input with the figures of the ranges that it names
    Regions {
        /// The log of one running process
        log: PathBuf,
    },
    /// Print a first sample, and when a line of input comes, a tally of all
    Samples(Sampling),
    /// Print each device's changes in a TensorFlow RunMetadata, with its allocators added up
    Devices { trace: PathBuf },
    /// Print a summary, the top rows and a timeline as one JSON object
    Load(Box<Loading>),
}

#[derive(clap::Args)]
struct Loading {
    #[command(flatten)]
    by: reading::GroupKey,
    #[arg(long, value_name = "WHEN")]
    at: At,
    /// Hide smaller changes [default: none, unless the timeline is long]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    min_bytes: Option<u64>,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
struct Sampling {
    /// The process whose resident memory and GPUs to look for
    #[arg(long)]
    pid: u32,
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..))]
    sample_ms: u64,
    /// Keep a second tally of power, which leaves out this much of the start
    #[arg(long, value_name = "MS", default_value_t = 0)]
    warmup_ms: u64,
    /// Wait for a Jetson's first reading
    #[arg(long)]
    power: bool,
}

#[derive(serde::Deserialize)]
struct Question {
    now_ns: u64,
    windows: Vec<Window>,
}

pub fn run(Arguments { probe }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    match probe {
        Probe::Regions { log } => answer_regions(&log, out)?,
        Probe::Samples(sampling) => tally_samples(sampling, out)?,
        Probe::Devices { trace } => write_devices(&trace, out)?,
        Probe::Load(loading) => load(*loading, out)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn write_line(out: &mut dyn Write, value: &Value) -> Result<()> {
    writeln!(out, "{value}")?;
    Ok(out.flush()?)
}

fn load(Loading { by, at, min_bytes, source }: Loading, out: &mut dyn Write) -> Result<()> {
    let run = source.open()?;
    let Overview { summary, details } =
        query::overview(&source.select(&run)?, by.key()?, at, min_bytes)?;
    reading::warn(&summary.warnings);
    write!(out, r#"{{"summary": {}"#, views::summary::to_json(&run, &summary))?;
    if let Some((top, mut timeline)) = details {
        let (top, min_bytes) = (views::top::to_json(&run, &top), timeline.min_bytes);
        write!(out, r#", "top": {top}, "min_bytes": {min_bytes}, "timeline": "#)?;
        views::timeline::write_json(out, &run, &mut timeline, 0)?;
    }
    Ok(writeln!(out, "}}")?)
}

fn write_devices(trace: &Path, out: &mut dyn Write) -> Result<()> {
    let devices = query::device_timelines(&Selection::everything(&Run::open(Some(trace))?))?;
    let to_json = |(name, DeviceTimeline { peak_bytes, end_bytes, rows })| {
        let rows = rows.into_iter().map(|row| {
            json!({
                "time_ns": row.time_ns,
                "total_bytes": row.total_bytes,
                "delta_bytes": row.delta_bytes,
                "name": printable(&row.name),
                "allocator": printable(&row.allocator),
            })
        });
        (
            name,
            json!({"peak_bytes": peak_bytes, "end_bytes": end_bytes, "rows": Value::from_iter(rows)}),
        )
    };
    write_line(out, &Value::Object(devices.into_iter().map(to_json).collect()))
}

fn answer_regions(log: &Path, out: &mut dyn Write) -> Result<()> {
    let mut regions = Regions::new(Run::open(Some(log))?);
    for line in std::io::stdin().lock().lines() {
        // A line with `null` ends the session.
        let question = serde_json::from_str(&line?).context("the question makes no sense")?;
        let Some(Question { now_ns, windows }) = question else { break };
        regions.catch_up(&windows, now_ns).with_context(|| log.display().to_string())?;
        let answer = |&window| {
            let figures = regions.figures(window)?.into_iter();
            let rows = figures.map(|(account, figures)| {
                json!({"device": account.device, "layer": account.layer_name, "figures": figures})
            });
            Some(rows.collect::<Vec<_>>())
        };
        let answers: Vec<_> = windows.iter().map(answer).collect();
        write_line(out, &json!({"regions": answers, "losses": regions.losses()}))?;
    }
    Ok(())
}

fn tally_samples(sampling: Sampling, out: &mut dyn Write) -> Result<()> {
    let Sampling { pid, sample_ms, warmup_ms, power } = sampling;
    let (interval, watched) = (Duration::from_millis(sample_ms), [Watched::new(pid)]);
    let (mut sources, opened) = (Sources::open(interval), Instant::now());
    let mut sample = sources.read(&watched);
    while power && sample.rails.is_none() && opened.elapsed() < POWER_PATIENCE {
        std::thread::sleep(Duration::from_millis(5));
        sample = sources.read(&watched);
    }
    write_line(out, &json!(sample))?;

    let (stop, stopped) = crossbeam_channel::bounded(1);
    std::thread::spawn(move || stop.send(std::io::stdin().read_line(&mut String::new())));
    let warm_ns = sample.monotonic_ns.saturating_add(warmup_ms.saturating_mul(1_000_000));
    let [mut host, mut gpus, mut own_gpus, mut rails, mut warm_rails] = <[Tally; 5]>::default();
    let mut is_last = false;
    loop {
        host.add("rss_bytes", sample.processes.first().and_then(|process| process.rss_bytes));
        for gpu in &sample.gpus {
            gpus.add(&gpu.uuid, gpu.used_bytes);
            own_gpus.add(&gpu.uuid, gpu.processes.first().map(|&(_, bytes)| bytes));
        }
        rails.add_power(&sample);
        if sample.monotonic_ns >= warm_ns {
            warm_rails.add_power(&sample);
        }
        if is_last {
            break;
        }
        is_last = !matches!(stopped.recv_timeout(interval), Err(RecvTimeoutError::Timeout));
        sample = sources.read(&watched);
    }
    let tallies = json!({
        "host": host.to_json(),
        "gpus": gpus.to_json(),
        "own_gpus": own_gpus.to_json(),
        "power": rails.to_json(),
        "warm_power": warm_rails.to_json(),
    });
    write_line(out, &tallies)
}
