//! The command line. Each command has a module, with its arguments and a `run`.

mod check;
mod destination;
mod diff;
mod doctor;
mod export;
mod fit;
mod leaks;
pub mod library;
mod model;
mod pack;
mod probe;
mod program;
pub mod reading;
pub mod record;
mod report;
mod sample;
mod steps;
mod summary;
mod timeline;
mod top;
mod watch;

use crate::views::say;
use clap::{CommandFactory, Parser, Subcommand};
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

const BAD_INPUT: u8 = 2;

/// Tells where a program's GPU and host memory went.
#[derive(Parser)]
#[command(name = "memhook", version, max_term_width = 100)]
#[command(
    after_help = "Example:\n  memhook run -- python infer.py\n  memhook top --by line --device cuda:0"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a command, then summarise it on stderr
    #[command(after_help = "Example:\n  memhook run -o logs -- python infer.py")]
    Run(record::Arguments),
    /// Show how high each device went, when, because of what, and how the run ended
    #[command(after_help = "Example:\n  memhook summary logs --rank 3")]
    Summary(summary::Arguments),
    /// Show whose bytes they were at one moment
    #[command(
        after_help = "Example:\n  memhook top --by role --at oom\n  memhook top --by module --depth 4"
    )]
    Top(top::Arguments),
    /// Show each step of a PyTorch job: its peak, and what is left at its end
    #[command(after_help = "Example:\n  memhook steps\n  memhook top --by role --at step:2")]
    Steps(steps::Arguments),
    /// List each change of an account, with the running total
    #[command(after_help = "Example:\n  memhook timeline --device cuda:0 --min-bytes 10MiB")]
    Timeline(timeline::Arguments),
    /// Find the lines whose live bytes keep growing
    #[command(after_help = "Example:\n  memhook leaks --from 30s")]
    Leaks(leaks::Arguments),
    /// Compare two runs, or two moments of one
    #[command(
        after_help = "Example:\n  memhook diff before after\n  memhook diff logs@10s logs@60s"
    )]
    Diff(diff::Arguments),
    /// Fail if a peak is above its budget
    #[command(
        after_help = "Example:\n  memhook check --max cuda:0=20GiB --max cpu=8GB\n  memhook check --baseline last-week --tolerance 5%"
    )]
    Check(check::Arguments),
    /// Write one HTML page that works offline
    #[command(after_help = "Example:\n  memhook report -o report.html")]
    Report(report::Arguments),
    /// Follow a running job in the terminal
    #[command(after_help = "Example:\n  memhook watch logs")]
    Watch(watch::Arguments),
    /// Write a run in another tool's format
    #[command(after_help = "Example:\n  memhook export --format perfetto -o run.pftrace")]
    Export(export::Arguments),
    /// Size a model's weights and KV cache before it runs
    #[command(after_help = "Example:\n  memhook model Qwen/Qwen3-8B --context 32768 --fit 24GiB")]
    Model(model::Arguments),
    /// Tell whether a job will fit on a GPU, by running it on a simulated one
    #[command(
        after_help = "Example:\n  memhook fit --gpu 24GiB -- python train.py --batch 16\n  memhook fit --gpu a100-80gb --largest 1..256 -- python train.py --batch {}"
    )]
    Fit(fit::Arguments),
    /// Check that interception works on this machine and its GPU
    #[command(after_help = "Example:\n  memhook doctor")]
    Doctor(doctor::Arguments),
    /// Add sampled figures (RSS, NVML, power) to a run that is being recorded
    #[command(after_help = "Example:\n  memhook sample logs &")]
    Sample(sample::Arguments),
    /// Write a run as one portable file, with its symbols resolved
    #[command(after_help = "Example:\n  memhook pack logs -o job.memhook")]
    Pack(pack::Arguments),
    /// Print the path of libmemhook.so
    #[command(after_help = "Example:\n  LD_PRELOAD=$(memhook lib) python infer.py")]
    Lib,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(memhook completions bash)")]
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Probe(probe::Arguments),
    #[command(hide = true)]
    Overlay(crate::fit::OverlayArguments),
}

/// Runs a command line, which starts with the program's name, and writes its result to `out`.
pub fn run_words(
    words: impl IntoIterator<Item = OsString>,
    out: &mut dyn Write,
) -> anyhow::Result<ExitCode> {
    match Cli::parse_from(words).command {
        Command::Run(arguments) => record::run(arguments),
        Command::Summary(arguments) => summary::run(arguments, out),
        Command::Top(arguments) => top::run(arguments, out),
        Command::Steps(arguments) => steps::run(arguments, out),
        Command::Timeline(arguments) => timeline::run(arguments, out),
        Command::Leaks(arguments) => leaks::run(arguments, out),
        Command::Diff(arguments) => diff::run(arguments, out),
        Command::Check(arguments) => check::run(arguments, out),
        Command::Report(arguments) => report::run(arguments, out),
        Command::Watch(arguments) => watch::run(arguments, out),
        Command::Export(arguments) => export::run(arguments),
        Command::Model(arguments) => model::run(arguments, out),
        Command::Fit(arguments) => fit::run(arguments, out),
        Command::Overlay(arguments) => crate::fit::run_behind_overlay(arguments),
        Command::Doctor(arguments) => doctor::run(arguments, out),
        Command::Sample(arguments) => sample::run(arguments),
        Command::Pack(arguments) => pack::run(arguments),
        Command::Lib => library::run(out),
        Command::Completions { shell } => write_completions(shell, out),
        Command::Probe(arguments) => probe::run(arguments, out),
    }
}

pub fn main() -> ExitCode {
    let out = &mut io::BufWriter::with_capacity(64 << 10, io::stdout());
    let outcome = run_words(std::env::args_os(), out);
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    let flushed = outcome.and_then(|status| match out.flush() {
        Err(error) if !is_closed_pipe(&error) => Err(error.into()),
        _ => Ok(status),
    });
    match flushed {
        Ok(status) => status,
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            say(&format!("{error:#}"));
            ExitCode::from(BAD_INPUT)
        }
    }
}

fn write_completions(shell: clap_complete::Shell, out: &mut dyn Write) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "memhook", &mut script);
    out.write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
