use super::reading::{self, Source};
use crate::metrics::{self, Server};
use crate::system;
use crate::views::Style;
use crate::watch::terminal::{self, Left, Session};
use crate::watch::{Update, plain};
use anyhow::{Result, anyhow, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use memhook_common::{limited, units};
use memhook_engine::query::{Filters, LineChoice, Live};
use memhook_engine::run::{Ended, Follower, Run, holding_logs};
use memhook_format::settings::DEFAULT_PARENT_FOLDER;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

/// A job that was started a moment ago may have no log yet.
const START_UP: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(100);
const MIN_INTERVAL_NS: u64 = 10_000_000;
/// As many as a tall terminal has room for.
const LINES_ON_SCREEN: usize = 60;

#[derive(clap::Args)]
pub struct Arguments {
    /// The time between updates, such as 250ms
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::parse_time)]
    interval: u64,
    /// Print the present state, and exit
    #[arg(long)]
    once: bool,
    /// Wait for as long as it takes until a run is going on, passing over any that has ended
    #[arg(long)]
    wait: bool,
    /// How many top lines to show; 0 is all [default: 5, or what the screen holds]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print a line of JSON for each update
    #[arg(long)]
    json: bool,
    /// Also serve Prometheus metrics here; a bare port means loopback
    #[arg(long, value_name = "ADDRESS", value_parser = metrics::parse_address, conflicts_with = "once")]
    metrics: Option<metrics::Address>,
    #[command(flatten)]
    source: Source,
}

pub fn run(arguments: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    let Arguments { interval, once, wait, limit, json, metrics, source: Source { log, filters } } =
        arguments;
    ensure!(interval >= MIN_INTERVAL_NS, "--interval is too short; give 10ms or more");
    ensure!(
        filters.from.zip(filters.to).is_none_or(|(from, to)| from <= to),
        "--from is later than --to"
    );
    system::lower_priority();
    let server = metrics.map(Server::start).transpose()?;
    let run = open(log.as_deref(), wait)?;
    let follower = Follower::new(run);
    let is_on_screen = terminal::is_usable() && !(once || json || follower.is_over());
    let line_count = limit.unwrap_or(super::summary::DEFAULT_LINE_COUNT);
    let choice = LineChoice { account: None, is_at_peak: false, line_count };
    let watch = Watch {
        follower,
        filters: filters.for_query(),
        interval: Duration::from_nanos(interval),
        once,
        server,
    };
    let style = Style::of(&std::io::stdout());
    let warnings = if is_on_screen {
        let session = Session::prepare();
        let choice = LineChoice { line_count: limit.unwrap_or(LINES_ON_SCREEN), ..choice };
        let name = watch.follower.run.name.clone();
        let (status_sender, statuses) = crossbeam_channel::unbounded();
        let (choice_sender, choices) = crossbeam_channel::unbounded();
        let reader = std::thread::spawn(move || {
            watch.follow(choice, &choices, |status| {
                // The screen may have been left already.
                _ = status_sender.send(status);
                Ok(())
            })
        });
        let Left::AtTheEnd(last) = session.show(&name, choice, &statuses, &choice_sender)? else {
            return Ok(ExitCode::SUCCESS);
        };
        let warnings = reader.join().map_err(|_| anyhow!("{name}: reading failed"))??;
        if let Some(mut last) = last {
            last.status.lines.truncate(limited(&last.status.lines, line_count).len());
            plain::write_text(out, style, &last)?;
        }
        warnings
    } else {
        let mut printed = None;
        watch.follow(choice, &crossbeam_channel::never(), |update| {
            let (value, status) = (plain::to_json(&update), &update.status);
            let mut figures = value.clone();
            figures["time_ns"].take();
            match printed.replace(figures.clone()) {
                Some(earlier) if earlier == figures => return Ok(()),
                _ if json => writeln!(out, "{value}")?,
                // The last update is worth waiting for, and the one just before would repeat it.
                _ if status.has_all_ended && !status.is_over && !once => return Ok(()),
                earlier => {
                    earlier.iter().try_for_each(|_| writeln!(out))?;
                    plain::write_text(out, style, &update)?
                }
            }
            Ok(out.flush()?)
        })?
    };
    out.flush()?;
    reading::warn(&warnings);
    Ok(ExitCode::SUCCESS)
}

fn open(log: Option<&Path>, is_patient: bool) -> Result<Run> {
    if log.is_some_and(Path::is_file) {
        return Run::open(log);
    }
    let (start, mut has_said) = (Instant::now(), false);
    let start_unix_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let is_current = |run: &Run| {
        run.processes.iter().any(|process| {
            let end_unix_ns =
                process.info.start_unix_ns.saturating_add(process.marked_end_ns().unwrap_or(0));
            process.ended() == Ended::Running || end_unix_ns >= start_unix_ns
        })
    };
    let list = || holding_logs(log.unwrap_or(Path::new(DEFAULT_PARENT_FOLDER)));
    let (mut listed, mut changed_at, mut opened) = (list(), start, Run::open(log));
    loop {
        let reason = match opened {
            Ok(run) if !is_patient || is_current(&run) => return Ok(run),
            Ok(run) => anyhow!("the run in {} has ended; leave out --wait to see it", run.name),
            Err(error) => error,
        };
        if start.elapsed() > START_UP && !has_said {
            ensure!(is_patient, reason);
            super::say(&format!("waiting: {reason:#}"));
            has_said = true;
        }
        std::thread::sleep(RETRY);
        // An old run may be large, so it is read again only while a new log may be starting.
        let now_listed = list();
        if now_listed != listed {
            (listed, changed_at) = (now_listed, Instant::now());
        }
        opened = if changed_at.elapsed() > START_UP { Err(reason) } else { Run::open(log) };
    }
}

struct Watch {
    follower: Follower,
    filters: Filters,
    interval: Duration,
    once: bool,
    server: Option<Server>,
}

impl Watch {
    /// Calls `show` after each update and each choice until the run is over, and gives the warnings.
    fn follow(
        self,
        mut choice: LineChoice,
        choices: &Receiver<LineChoice>,
        mut show: impl FnMut(Update) -> Result<()>,
    ) -> Result<Vec<String>> {
        let Self { follower, filters, interval, once, server } = self;
        let mut live = Live::new(follower, filters);
        server.is_some().then(|| live.follow_samples());
        loop {
            server.iter().for_each(|server| server.publish(&mut live));
            let (status, due) = (live.status(choice), Instant::now() + interval);
            if status.is_over || once {
                let warnings = live.conclude(&status)?;
                return show(Update::new(status, live.run())).map(|()| warnings);
            }
            show(Update::new(status, live.run()))?;
            loop {
                match choices.recv_deadline(due) {
                    Ok(newer) => choice = newer,
                    Err(RecvTimeoutError::Timeout) => break,
                    Err(RecvTimeoutError::Disconnected) => return Ok(Vec::new()),
                }
                show(Update::new(live.status(choice), live.run()))?;
            }
            let has_started_over = live.refresh()?;
            choice.account.take_if(|_| has_started_over);
        }
    }
}
