//! `memhook run`

use super::program::{find_program, has_own_sanitizer_defaults, obstacle_in};
use super::{library, sample, say, summary};
use crate::follower::{self, Duties, Follower};
use crate::metrics::{self, Server};
use crate::sampler::{Sampler, pid_of_log};
use crate::signals::{self, Signals};
use crate::views::Style;
use crate::{progress, system};
use anyhow::{Context, Result};
use memhook_engine::log;
use memhook_engine::query::Selection;
use memhook_engine::run::{Run, log_files};
use memhook_format::header::{self, Ending, Field};
use memhook_format::note::Note;
use memhook_format::settings::{self, StackMode};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

pub const PASSED_ON: [i32; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
];
/// The exit statuses that a shell gives for a command that it cannot find, or cannot start.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

#[derive(clap::Args)]
pub struct Arguments {
    /// The log folder [default: MEMHOOK_OUT, or a new one under memhook-logs/]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Whether to record the heap and mappings (MEMHOOK_HOST)
    #[arg(long, value_name = "0|1", value_parser = |text: &str| settings::parse_switch(text).ok_or("expected 0 or 1"))]
    host: Option<bool>,
    /// The same as --host 0
    #[arg(long, conflicts_with = "host")]
    no_host: bool,
    /// Which allocations get a stack (MEMHOOK_STACKS)
    #[arg(long, value_name = "all|large|none", value_parser = |text: &str| StackMode::parse(text).ok_or("expected all, large or none"))]
    stacks: Option<StackMode>,
    /// A size cap for each process's log, such as 2GiB (MEMHOOK_MAX_LOG)
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| settings::parse_log_cap(text).ok_or(format!("expected {}", settings::LOG_CAP_HINT)))]
    max_log: Option<u64>,
    /// Use plain writes in place of the mapped journal (MEMHOOK_BUFFERED)
    #[arg(long)]
    buffered: bool,
    /// Find out what keeps each tensor alive, for `top --by holder` (MEMHOOK_HOLDERS)
    #[arg(long)]
    holders: bool,
    /// Milliseconds between samples of RSS, NVML and power; 0 takes none
    #[arg(long, value_name = "MS", default_value_t = sample::DEFAULT_INTERVAL_MS)]
    sample_ms: u64,
    /// Hold the log folder to about this size, such as 1GiB, by giving up old events
    #[arg(long, value_name = "SIZE", value_parser = follower::parse_bound)]
    keep: Option<u64>,
    /// Serve Prometheus metrics here; a bare port means loopback
    #[arg(long, value_name = "ADDRESS", value_parser = metrics::parse_address)]
    metrics: Option<metrics::Address>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// A command, set up to be recorded as a process tree of its own.
pub struct Recording {
    pub command: Command,
    pub tree: String,
}

impl Recording {
    pub fn new(program: &OsStr, folder: &Path) -> Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let tree = settings::tree_id(now.as_nanos() as u64, std::process::id());
        let mut command = Command::new(program);
        command
            .env("LD_PRELOAD", preloads(library::path()?))
            .env(settings::OUT, folder)
            .env(settings::TREE, &tree)
            .env_remove(settings::WARNED);
        Ok(Self { command, tree })
    }
}

/// Ours goes first, so that it sees what the user's allocator would hide. A sanitizer insists on that place.
fn preloads(ours: PathBuf) -> OsString {
    let theirs = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let entries = settings::preload_entries(theirs.as_bytes())
        .filter(|entry| !entry.ends_with(b"libmemhook.so"));
    let (sanitizers, others): (Vec<_>, Vec<_>) =
        entries.partition(|entry| entry.windows(7).any(|part| part == b"libasan"));
    OsStr::from_bytes(&[sanitizers, vec![ours.as_os_str().as_bytes()], others].concat().join(&b':'))
        .into()
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let program = &arguments.command[0];
    let chosen_folder = arguments
        .output
        .clone()
        .or(std::env::var_os(settings::OUT).filter(|folder| !folder.is_empty()).map(PathBuf::from));
    let folder = chosen_folder.clone().unwrap_or_else(|| new_default_folder(program));
    let Recording { mut command, tree } = Recording::new(program, &std::path::absolute(&folder)?)?;
    let switch = |is_on: bool| u8::from(is_on).to_string();
    let variables = [
        (settings::HOST, arguments.host.or(arguments.no_host.then_some(false)).map(switch)),
        (settings::STACKS, arguments.stacks.map(|mode| mode.name().into())),
        (settings::MAX_LOG, arguments.max_log.map(|bytes| bytes.to_string())),
        (settings::BUFFERED, arguments.buffered.then(|| switch(true))),
        (settings::HOLDERS, arguments.holders.then(|| switch(true))),
    ];
    command
        .args(&arguments.command[1..])
        .envs(variables.into_iter().filter_map(|(name, value)| Some((name, value?))));

    let path = find_program(program);
    if path.as_deref().is_some_and(has_own_sanitizer_defaults) {
        let theirs = std::env::var_os("ASAN_OPTIONS").unwrap_or_default();
        let options = [OsStr::new(settings::ASAN_AFTER_US), &theirs].join(OsStr::new(":"));
        command.env("ASAN_OPTIONS", options);
    }
    let obstacle =
        path.and_then(|path| Some(format!("{} {}", path.display(), obstacle_in(&path)?)));
    obstacle
        .iter()
        .for_each(|obstacle| say(&format!("warning: {obstacle}, so it cannot be recorded")));
    let signals = Signals::watch(&[&PASSED_ON[..], &[libc::SIGCHLD]].concat());
    signals.restore_in(&mut command);
    let discard_folder = || _ = chosen_folder.is_none().then(|| std::fs::remove_dir(&folder));
    let server =
        arguments.metrics.map(Server::start).transpose().inspect_err(|_| discard_folder())?;
    let spawned = command.spawn();
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) => {
            discard_folder();
            say(&format!("cannot run {}: {}", program.display(), error.kind()));
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
                NOT_FOUND
            } else {
                NOT_EXECUTABLE
            }));
        }
    };
    let duties = Duties {
        folder: folder.clone(),
        tree: Some(tree.clone()),
        keep_bytes: arguments.keep,
        server,
    };
    let follower = Follower::start(duties);
    let (stop_sampling, stopped) = mpsc::channel();
    let (status, end_ns) = std::thread::scope(|scope| {
        if arguments.sample_ms > 0 {
            scope.spawn(|| {
                keep_sampling(&folder, Duration::from_millis(arguments.sample_ms), stopped)
            });
        }
        let status = wait_passing_on_signals(&mut child, &signals);
        let end_ns = system::monotonic_ns();
        drop(stop_sampling);
        (status, end_ns)
    });
    let status = status.context("lost track of the program")?;
    signals.stop_watching();

    if log_files(&folder).is_ok_and(|files| !files.is_empty()) {
        _ = mark_end(&folder, child.id(), &tree, status, end_ns);
        follower.into_iter().for_each(Follower::finish);
        if !arguments.quiet {
            _ = write_summary(&folder, &tree).map_err(|error| say(&format!("{error:#}")));
        }
    } else if obstacle.is_none()
        && folder.metadata().is_ok_and(|folder| folder.is_dir())
        && tempfile::tempfile_in(&folder).is_ok()
    {
        say(
            "warning: nothing was recorded; the program may have refused LD_PRELOAD, or be built for another processor",
        );
    }
    match status.signal() {
        Some(signal) => signals::die_of(signal),
        None => Ok(ExitCode::from(status.code().unwrap_or(0) as u8)),
    }
}

/// If the folder cannot be made, the library says why.
pub fn new_default_folder(program: &OsStr) -> PathBuf {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    _ = std::fs::create_dir_all(settings::DEFAULT_PARENT_FOLDER);
    let mut candidates =
        settings::run_folders(now.as_secs(), program.as_bytes()).map(PathBuf::from);
    let is_taken = |folder: &PathBuf| {
        std::fs::create_dir(folder).is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
    };
    candidates.find(|folder| !is_taken(folder)).unwrap_or_default()
}

fn keep_sampling(folder: &Path, interval: Duration, stopped: mpsc::Receiver<()>) {
    let mut sampler = Sampler::new(folder, interval);
    // The first comes early, so that a short run has one too.
    let mut pause = interval.min(Duration::from_millis(20));
    while stopped.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
        if let Err(error) = sampler.sample() {
            return say(&format!("warning: sampling has stopped: {}", error.kind()));
        }
        pause = interval;
    }
}

pub fn wait_passing_on_signals(child: &mut Child, signals: &Signals) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Some(received) = signals.wait(Duration::from_secs(1))
            && received.signal != libc::SIGCHLD
            && received.is_from_process
        {
            signals::send(child.id(), received.signal);
        }
    }
}

/// Only the parent learns when a process was killed, and by what; or how it exited, if that was by
/// a system call of its own, as a sanitizer's is.
pub fn mark_end(
    folder: &Path,
    pid: u32,
    tree: &str,
    status: ExitStatus,
    end_ns: u64,
) -> Result<()> {
    let exit = || Ending::Exit(status.code().unwrap_or(0) as u8);
    let ending = status.signal().map_or_else(exit, |signal| Ending::Signal(signal as u8));
    let host = system::host_name();
    let images = log_files(folder)?
        .into_iter()
        .filter(|path| pid_of_log(path, &host) == Some(pid))
        .filter_map(|path| {
            let log = log::LogIndex::open_head(log::Storage::File(path.clone())).ok()?;
            let Note::Process(info) = log.notes.first()? else { return None };
            (info.tree == tree).then(|| (info.start_monotonic_ns, log.ending(), path))
        });
    if let Some((start_ns, marked, path)) = images.max_by_key(|image| image.0)
        && ![ending, Ending::Exec].contains(&marked)
    {
        let file = std::fs::File::options().write(true).open(path)?;
        let fields = [
            (Field::EndedAt, header::time_to_field(end_ns.saturating_sub(start_ns))),
            (Field::Ending, ending.code()),
        ];
        fields.into_iter().try_for_each(|(field, value)| {
            file.write_all_at(&header::seal(value).to_le_bytes(), field.offset() as u64)
        })?;
    }
    Ok(())
}

fn write_summary(folder: &Path, tree: &str) -> Result<()> {
    let run = Run::open_tree(folder, tree)?;
    // Under a launcher each rank has a `memhook run` of its own, and reports only on itself.
    let selection = Selection::everything(&run).of_tree(tree).with_progress(progress::show);
    let out = &mut io::BufWriter::new(io::stderr());
    io::Write::write_all(out, b"\n")?;
    summary::write_text(&selection, out, Style::of(&io::stderr()), summary::DEFAULT_LINE_COUNT)?;
    say(&format!("the logs are in {}", folder.display()));
    Ok(())
}
