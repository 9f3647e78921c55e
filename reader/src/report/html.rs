//! Markup in which text stays text, and the page around it.

use base64::Engine;
use flate2::{Compression, write::GzEncoder};
use memhook_format::text::printable;
use std::fmt;
use std::io::Write;

/// Only `Html::text` makes this from a string that is not ours.
#[derive(Clone, Default)]
pub struct Html(String);

impl Html {
    pub fn text(text: &str) -> Self {
        let mut escaped = String::with_capacity(text.len());
        for character in printable(text).chars() {
            match character {
                '&' => escaped.push_str("&amp;"),
                '<' => escaped.push_str("&lt;"),
                '>' => escaped.push_str("&gt;"),
                '"' => escaped.push_str("&quot;"),
                '\'' => escaped.push_str("&#39;"),
                _ => escaped.push(character),
            }
        }
        Self(escaped)
    }

    /// Fills each `{}` of `markup` with the next of `parts`.
    pub fn fill(markup: &'static str, parts: &[Html]) -> Self {
        let mut parts = parts.iter().map(|part| part.0.as_str());
        Self(markup.split("{}").flat_map(|piece| [piece, parts.next().unwrap_or("")]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: fmt::Display> From<T> for Html {
    fn from(text: T) -> Self {
        Self::text(&text.to_string())
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// Like `format!` with a literal, but each argument that is not `Html` is escaped.
macro_rules! html {
    ($markup:literal $(, $part:expr)* $(,)?) => {
        $crate::report::html::Html::fill($markup, &[$($part.into()),*])
    };
}
pub(super) use html;

const STYLES: [&str; 2] = [include_str!("vendor/uPlot.min.css"), include_str!("page/style.css")];
const SCRIPTS: [&str; 10] = [
    "/*!",
    include_str!("vendor/uPlot.LICENSE"),
    "*/",
    include_str!("vendor/uPlot.iife.min.js"),
    include_str!("page/common.js"),
    include_str!("page/model.js"),
    include_str!("page/timeline.js"),
    include_str!("page/flame.js"),
    include_str!("page/table.js"),
    include_str!("page/main.js"),
];

pub struct Page {
    pub title: String,
    pub choices: Html,
    pub answers: Html,
    pub findings: Html,
    pub data: serde_json::Value,
}

impl Page {
    pub fn render(self) -> std::io::Result<String> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(&serde_json::to_vec(&self.data)?)?;
        let data = base64::engine::general_purpose::STANDARD.encode(packed.finish()?);
        let parts = [
            self.title.into(),
            Html(STYLES.join("\n")),
            self.choices,
            self.answers,
            self.findings,
            env!("CARGO_PKG_VERSION").into(),
            Html(data),
            Html(SCRIPTS.join("\n")),
        ];
        Ok(Html::fill(include_str!("page/page.html"), &parts).0)
    }
}
