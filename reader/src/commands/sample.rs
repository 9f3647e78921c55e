use crate::sampler::Sampler;
use anyhow::{Context, Result, ensure};
use memhook_engine::run::newest_run_folder;
use std::path::PathBuf;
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
}

pub fn run(Arguments { log, sample_ms }: Arguments) -> Result<ExitCode> {
    let path = log.map_or_else(newest_run_folder, Ok)?;
    let folder = if path.is_file() {
        std::path::absolute(&path)?.parent().map_or(path, PathBuf::from)
    } else {
        path
    };
    let (interval, start) = (Duration::from_millis(sample_ms), Instant::now());
    let (mut sampler, mut sample_count) = (Sampler::new(&folder, interval), 0);
    loop {
        let is_running = sampler
            .sample()
            .with_context(|| format!("cannot write samples in {}", folder.display()))?;
        sample_count += u64::from(is_running);
        if !is_running && (sample_count > 0 || start.elapsed() > PATIENCE) {
            ensure!(
                sample_count > 0,
                "{}: no process on this host is logging there; start the program first",
                folder.display()
            );
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(if is_running { interval } else { interval.min(PATIENCE / 20) });
    }
}
