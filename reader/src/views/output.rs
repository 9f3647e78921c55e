//! What all views share: JSON, messages, colour and small charts.

use memhook_engine::run::Run;
use std::io::{self, IsTerminal, Write};

pub const JSON_SCHEMA: u32 = 1;

pub fn write_json(out: &mut dyn Write, value: &serde_json::Value) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

pub const SIMULATED: &str = "Simulated: this is a dry run by `memhook fit`, on no real GPU";

/// The first line of a text.
pub fn mark_if_simulated(out: &mut dyn Write, run: &Run) -> io::Result<()> {
    if run.is_simulated() { writeln!(out, "{SIMULATED}\n") } else { Ok(()) }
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
