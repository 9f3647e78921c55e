//! A progress bar on stderr, for reads that turn out to be long. It shows only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(400);

pub struct Progress {
    total: u64,
    done: u64,
    start: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(total: u64) -> Self {
        Self { total, done: 0, start: Instant::now(), bar: None }
    }

    pub fn advance(&mut self, amount: u64) {
        self.done += amount;
        if amount > 0 && self.start.elapsed() > PATIENCE {
            let style = || {
                ProgressStyle::with_template("reading {wide_bar} {percent}%, {eta} left")
                    .expect("a valid template")
            };
            let new_bar = || {
                ProgressBar::new(self.total)
                    .with_style(style())
                    .with_finish(ProgressFinish::AndClear)
            };
            self.bar.get_or_insert_with(new_bar).set_position(self.done);
        }
    }
}
