use super::say;
use crate::follower::{self, Duties, Follower};
use crate::sampler::Sampler;
use anyhow::{Context, Result, ensure};
use memhook_engine::run::{disk_bytes, newest_run_folder};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

pub const DEFAULT_INTERVAL_MS: u64 = 100;
/// How long to wait for a program that was started at the same time as the sampler.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of a running program's logs [default: the newest run under memhook-logs/]
    log: Option<PathBuf>,
    /// Milliseconds between samples
    #[arg(long, value_name = "MS", default_value_t = DEFAULT_INTERVAL_MS, value_parser = clap::value_parser!(u64).range(1..))]
    sample_ms: u64,
    /// Hold the folder to about this size, such as 1GiB, by giving up old events
    #[arg(long, value_name = "SIZE", value_parser = follower::parse_bound)]
    keep: Option<u64>,
}

pub fn run(Arguments { log, sample_ms, keep }: Arguments) -> Result<ExitCode> {
    let path = log.map_or_else(newest_run_folder, Ok)?;
    let folder = if path.is_file() {
        std::path::absolute(&path)?.parent().map_or(path, PathBuf::from)
    } else {
        path
    };
    let follower = Follower::start(Duties {
        folder: folder.clone(),
        tree: None,
        keep_bytes: keep,
        server: None,
    });
    let was_running =
        sample_until_the_end(&folder, Duration::from_millis(sample_ms), follower.is_some())?;
    // A run that has ended can still be cut down to a bound.
    ensure!(
        was_running || (follower.is_some() && disk_bytes(&folder) > 0),
        "{}: no process on this host is logging there; start the program first",
        folder.display()
    );
    follower.into_iter().for_each(Follower::finish);
    Ok(ExitCode::SUCCESS)
}

/// Tells whether any process was running.
fn sample_until_the_end(folder: &Path, interval: Duration, is_keeping: bool) -> Result<bool> {
    let (mut sampler, start) = (Sampler::new(folder, interval), Instant::now());
    let (mut was_running, mut has_failed) = (false, false);
    loop {
        let is_running = match sampler.sample() {
            // Room may come again, and the bound must be kept meanwhile.
            Err(error) if is_keeping => {
                if !std::mem::replace(&mut has_failed, true) {
                    say(&format!("warning: samples are being lost: {}", error.kind()));
                }
                true
            }
            result => {
                result.with_context(|| format!("cannot write samples in {}", folder.display()))?
            }
        };
        was_running |= is_running;
        if !is_running && (was_running || start.elapsed() > PATIENCE) {
            return Ok(was_running);
        }
        std::thread::sleep(if is_running { interval } else { interval.min(PATIENCE / 20) });
    }
}
