//! A progress bar on stderr, for passes that turn out to be long. It shows only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::cell::RefCell;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(400);

thread_local! {
    /// When the present pass began, and its bar once it has one.
    static PASS: RefCell<Option<(Instant, Option<ProgressBar>)>> = const { RefCell::new(None) };
}

pub fn show(done: u64, total: u64) {
    PASS.with_borrow_mut(|pass| {
        let (start, bar) = pass.get_or_insert_with(|| (Instant::now(), None));
        if done == total {
            *pass = None;
        } else if start.elapsed() > PATIENCE {
            bar.get_or_insert_with(|| new_bar(total)).set_position(done);
        }
    });
}

fn new_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("reading {wide_bar} {percent}%, {eta} left");
    ProgressBar::new(total)
        .with_style(style.expect("a valid template"))
        .with_finish(ProgressFinish::AndClear)
}
