//! The kinds of names.

use crate::replay::{Detail, Stacks};
use serde::{Deserialize, Serialize};

pub const NO_STACK: &str = "(no stack recorded)";

/// What rows are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Line,
    Function,
    Stack,
    Library,
    Operator,
    Range,
    Thread,
    Api,
    Size,
}

impl Key {
    pub const ALL: [Self; 9] = [
        Self::Line,
        Self::Function,
        Self::Stack,
        Self::Library,
        Self::Operator,
        Self::Range,
        Self::Thread,
        Self::Api,
        Self::Size,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Line => "line",
            Self::Function => "function",
            Self::Stack => "stack",
            Self::Library => "library",
            Self::Operator => "operator",
            Self::Range => "range",
            Self::Thread => "thread",
            Self::Api => "api",
            Self::Size => "size",
        }
    }

    /// The least that a replay must keep.
    pub(crate) fn detail(self) -> Detail {
        let stacks = match self {
            Self::Line | Self::Function => Stacks::Lines,
            Self::Library => Stacks::Libraries,
            Self::Stack | Self::Operator => Stacks::Whole,
            Self::Range | Self::Thread | Self::Api | Self::Size => Stacks::None,
        };
        Detail {
            threads: self == Self::Thread,
            ranges: self == Self::Range,
            sizes: self == Self::Size,
            ..Detail::of(stacks)
        }
    }
}

/// Named frames, as views show them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Without a symbol, `binary+0xoffset`.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The binary's file name; `None` for Python.
    pub binary: Option<String>,
    pub is_own: bool,
}

impl Frame {
    pub fn location(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?, self.line?))
    }

    pub(super) fn function_within(&self, place: Option<&String>) -> String {
        match place.or(self
            .binary
            .as_ref()
            .filter(|binary| !self.function.starts_with(&format!("{binary}+0x"))))
        {
            Some(place) => format!("{} ({place})", self.function),
            None => self.function.clone(),
        }
    }

    /// "function (file:line)"
    pub fn describe(&self) -> String {
        self.function_within(self.location().as_ref())
    }

    pub(super) fn in_stack_label(&self) -> String {
        self.describe().replace(';', ",")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Label {
    pub name: String,
    /// Placed by where its thread was started.
    pub is_inherited: bool,
    /// The file and line, for `Key::Line`.
    pub source: Option<(String, u32)>,
}

impl From<&str> for Label {
    fn from(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}
