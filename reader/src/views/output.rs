//! What all views share: JSON, messages, colour and small charts.

use memhook_common::units;
use memhook_engine::run::Run;
use std::io::{self, IsTerminal, Write};

pub const JSON_SCHEMA: u32 = 1;

pub fn write_json(out: &mut dyn Write, value: &serde_json::Value) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// What sets a run apart from an ordinary recording, for every output to say.
pub fn marks(run: &Run) -> Vec<String> {
    let simulated = run
        .is_simulated()
        .then(|| "Simulated: this is a dry run by `memhook fit`, on no real GPU".into());
    let bounded = run.checkpoint.is_some().then(|| {
        let from = units::exact_time(run.whole_from_ns());
        format!("Bounded: every event is kept from {from} on. Peaks, totals and findings cover the whole run.")
    });
    simulated.into_iter().chain(bounded).collect()
}

/// The first lines of a text.
pub fn write_marks(out: &mut dyn Write, run: &Run) -> io::Result<()> {
    marks(run).iter().try_for_each(|mark| writeln!(out, "{mark}\n"))
}

/// One line on stderr.
pub fn say(message: &str) {
    _ = writeln!(io::stderr(), "memhook: {}", memhook_format::text::printable(message));
}

#[derive(Clone, Copy)]
pub struct Style {
    has_colour: bool,
}

impl Style {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { has_colour: stream.is_terminal() && !is_refused }
    }

    fn paint(self, code: &str, text: &str) -> String {
        let text = memhook_format::text::printable(text);
        if self.has_colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text }
    }

    pub fn heading(self, text: &str) -> String {
        self.paint("1", text)
    }

    pub fn alarm(self, text: &str) -> String {
        self.paint("1;31", text)
    }
}

pub fn sparkline(levels: &[u64], highest: u64) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bar =
        |&level| BARS[(u128::from(level) * 8).div_ceil(highest.max(1).into()).min(8) as usize];
    levels.iter().map(bar).collect()
}
