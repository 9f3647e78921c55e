//! The thread that follows a run from outside the program: it bounds the folder, and feeds the metrics.

use crate::metrics::Server;
use crate::views::say;
use anyhow::Result;
use memhook_common::units;
use memhook_engine::query::{Filters, Keeper, Live, Overrun, Worked};
use memhook_engine::run::{self, Run};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const METRICS_INTERVAL: Duration = Duration::from_millis(250);
const FIRST_PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const LONGEST_PAUSE_AFTER_ERROR: Duration = Duration::from_secs(30);
/// Once the program has ended. A daemon that it has left may write for ever.
const MAX_LAST_ROUNDS: usize = 200;

pub fn parse_bound(text: &str) -> Result<u64, String> {
    use memhook_format::settings::{LOG_CAP_HINT, parse_log_cap};
    parse_log_cap(text).ok_or(format!("expected {LOG_CAP_HINT}"))
}

pub struct Duties {
    pub folder: PathBuf,
    /// Of the run to follow. Without one, that is the folder's newest.
    pub tree: Option<String>,
    pub keep_bytes: Option<u64>,
    pub server: Option<Server>,
}

pub struct Follower {
    stop: mpsc::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl Follower {
    /// `None` if there is nothing to do.
    pub fn start(duties: Duties) -> Option<Self> {
        (duties.keep_bytes.is_some() || duties.server.is_some()).then(|| {
            let (stop, stopped) = mpsc::channel();
            Self { stop, thread: std::thread::spawn(move || follow(&duties, &stopped)) }
        })
    }

    /// Waits until the folder is within its bound. A fault of the follower's does not end the caller.
    pub fn finish(self) {
        drop(self.stop);
        _ = self.thread.join();
    }
}

/// Tries a task that has failed again, ever more rarely. One failure is common while a run begins.
struct Retries {
    what: &'static str,
    failure_count: u32,
    next: Instant,
}

impl Retries {
    fn new(what: &'static str) -> Self {
        Self { what, failure_count: 0, next: Instant::now() }
    }

    fn attempt<T>(&mut self, is_last: bool, task: impl FnOnce() -> Result<T>) -> Option<T> {
        let result = (is_last || Instant::now() >= self.next).then(task)?;
        self.failure_count = if result.is_ok() { 0 } else { self.failure_count + 1 };
        if let Err(error) = &result {
            let pause = FIRST_PAUSE_AFTER_ERROR * 2u32.pow(self.failure_count.min(16) - 1);
            self.next = Instant::now() + pause.min(LONGEST_PAUSE_AFTER_ERROR);
            if self.failure_count == 3 || (is_last && self.failure_count < 3) {
                say(&format!("warning: {}: {error:#}", self.what));
            }
        }
        result.ok()
    }
}

fn follow(duties: &Duties, stopped: &mpsc::Receiver<()>) {
    let mut keeper =
        duties.keep_bytes.map(|bytes| Keeper::new(&duties.folder, duties.tree.as_deref(), bytes));
    let interval = keeper.as_ref().map_or(METRICS_INTERVAL, Keeper::interval);
    let (mut keeping, mut measuring) = (
        Retries::new("the logs are growing past --keep"),
        Retries::new("the metrics are not being updated"),
    );
    let (mut live, mut next_update, mut said) = (None, Instant::now(), BTreeSet::new());
    let (mut pause, mut last_rounds) = (Duration::ZERO, 0..MAX_LAST_ROUNDS);
    loop {
        let is_last = stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
        // It may hold the readers' lock.
        live.take_if(|_| is_last);
        let due = keeper.as_mut().and_then(|it| it.is_due(is_last).then_some(it));
        // The metrics read each event before it can be given up.
        if let Some(server) = duties
            .server
            .as_ref()
            .filter(|_| !is_last && (due.is_some() || Instant::now() >= next_update))
        {
            next_update = Instant::now() + METRICS_INTERVAL;
            measuring.attempt(false, || update_metrics(duties, server, &mut live));
        }
        let Worked { overrun, has_more } =
            due.and_then(|it| keeping.attempt(is_last, || it.work())).unwrap_or_default();
        if let Some((overrun, keep_bytes)) =
            overrun.zip(duties.keep_bytes).filter(|it| said.insert(it.0))
        {
            say(&format!(
                "warning: {} has grown past its bound of {}: {}",
                duties.folder.display(),
                units::bytes(keep_bytes),
                reason(overrun)
            ));
        }
        if is_last && !(has_more && last_rounds.next().is_some()) {
            return;
        }
        pause = if has_more { Duration::ZERO } else { interval };
    }
}

fn reason(overrun: Overrun) -> &'static str {
    match overrun {
        Overrun::LiveSet => {
            "the live blocks alone need more. Nothing is lost; raise --keep, or record less with --stacks large"
        }
        Overrun::Behind => {
            "the follower has fallen behind the program. Nothing is lost, and it shrinks again once that catches up"
        }
        Overrun::Reader => "another memhook command is still reading its older events",
    }
}

fn update_metrics(duties: &Duties, server: &Server, live: &mut Option<Live>) -> Result<()> {
    let mut present = match (live.take(), &duties.tree) {
        (Some(mut live), _) => live.refresh().map(|_| live)?,
        (None, Some(tree)) if run::disk_bytes(&duties.folder) > 0 => {
            let mut live = Live::new(
                run::Follower::new(Run::open_tree(&duties.folder, tree)?),
                Filters::default(),
            );
            live.follow_samples();
            live
        }
        (None, _) => return Ok(()),
    };
    server.publish(&mut present);
    *live = Some(present);
    Ok(())
}
