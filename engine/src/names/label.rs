//! The kinds of names.

use super::allocators::Allocator;
use crate::replay::{Detail, Stacks};
use serde::{Deserialize, Serialize};

pub const NO_STACK: &str = "(no stack recorded)";
pub const NO_MODULE: &str = "(no module)";

/// What rows are grouped by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Key {
    #[default]
    Line,
    Function,
    Stack,
    Library,
    Operator,
    Range,
    Thread,
    Api,
    Size,
    Role,
    /// Names are cut to so many parts, of which the root's class is the first. 0 leaves them whole.
    Module {
        depth: usize,
    },
    Phase,
    Shape,
    /// Only a census tells it, and no origin.
    Holder,
}

impl Key {
    pub const ALL: [Self; 14] = [
        Self::Line,
        Self::Function,
        Self::Stack,
        Self::Library,
        Self::Operator,
        Self::Range,
        Self::Thread,
        Self::Api,
        Self::Size,
        Self::Role,
        Self::Module { depth: 0 },
        Self::Phase,
        Self::Shape,
        Self::Holder,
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
            Self::Role => "role",
            Self::Module { .. } => "module",
            Self::Phase => "phase",
            Self::Shape => "shape",
            Self::Holder => "holder",
        }
    }

    /// Only a framework's layer has more than one row under such a key.
    pub fn is_of_tensors(self) -> bool {
        matches!(self, Self::Role | Self::Module { .. } | Self::Phase | Self::Shape | Self::Holder)
    }

    /// The least that a replay must keep.
    pub(crate) fn detail(self) -> Detail {
        let stacks = match self {
            Self::Line | Self::Function => Stacks::Lines,
            Self::Library => Stacks::Libraries,
            Self::Stack | Self::Operator => Stacks::Whole,
            _ => Stacks::None,
        };
        Detail {
            threads: self == Self::Thread,
            ranges: self == Self::Range,
            sizes: self == Self::Size,
            traits: self.is_of_tensors(),
            shapes: self == Self::Shape,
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
    /// Made by this runtime's threads, which are inferred to have worked for the line.
    pub runtime: Option<String>,
    /// The bytes are this allocator's arenas, and belong to no line.
    pub allocator: Option<Allocator>,
}

impl Label {
    pub fn lacks_stack(&self) -> bool {
        self.name == NO_STACK
    }

    pub fn of_line((file, line): (String, u32)) -> Self {
        Self { name: format!("{file}:{line}"), source: Some((file, line)), ..Self::default() }
    }
}

impl From<&str> for Label {
    fn from(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}
