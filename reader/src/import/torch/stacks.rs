//! A snapshot's stacks: their Python frames, and the operator that their C++ frames show.

use super::pickle::{Pickle, Value};
use crate::FastMap;
use crate::import::trace::Trace;
use memhook_format::text;

const NATIVE_EXTENSIONS: [&str; 12] =
    ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "inc", "inl", "S", "so"];

enum Frame {
    Python { code: u64, line: u64 },
    Native { operator: Option<String> },
}

pub struct Stacks<'a> {
    pickle: &'a Pickle<'a>,
    trace: &'a mut Trace,
    frames: FastMap<Value, Frame>,
    stacks: FastMap<Value, u64>,
}

impl<'a> Stacks<'a> {
    pub fn new(pickle: &'a Pickle<'a>, trace: &'a mut Trace) -> Self {
        Self { pickle, trace, frames: FastMap::default(), stacks: FastMap::default() }
    }

    /// The stack of a history entry, a segment or a block.
    pub fn of(&mut self, holder: Value) -> u64 {
        let Self { pickle, trace, frames, stacks } = self;
        // PyTorch 2.0 keeps a block's frames one level down.
        let holder = *pickle.items(pickle.field(holder, "history")).first().unwrap_or(&holder);
        let list = pickle.field(holder, "frames");
        *stacks.entry(list).or_insert_with(|| {
            let (mut stack, mut outermost_operator) = (0, None);
            for &frame in pickle.items(list).iter().rev() {
                match frames.entry(frame).or_insert_with(|| read_frame(pickle, trace, frame)) {
                    Frame::Python { code, line } => stack = trace.python_frame(stack, *code, *line),
                    Frame::Native { operator } => {
                        outermost_operator = outermost_operator.or_else(|| operator.clone())
                    }
                }
            }
            outermost_operator.map_or(stack, |name| trace.operator(stack, name.as_bytes()))
        })
    }
}

fn read_frame(pickle: &Pickle, trace: &mut Trace, frame: Value) -> Frame {
    let [file, function] = ["filename", "name"].map(|key| pickle.text(pickle.field(frame, key)));
    let (path, name) = (text::from_bytes(file), text::from_bytes(function));
    let extension = path.rsplit_once('.').map_or("", |parts| parts.1);
    let line = pickle.number(frame, "line").unwrap_or(0);
    let is_native = matches!(path.as_str(), "" | "??")
        || NATIVE_EXTENSIONS.contains(&extension)
        || name.contains("::")
        || (line == 0 && extension != "py");
    if is_native {
        Frame::Native { operator: operator_of(&name) }
    } else {
        Frame::Python { code: trace.python_code(file, function), line }
    }
}

/// `at::_ops::add_Tensor::call(...)` is `aten::add`. An overload in lower case stays in the name.
fn operator_of(function: &str) -> Option<String> {
    let (joined, _) = function.strip_prefix("at::_ops::")?.split_once("::")?;
    let is_overload = |&at: &usize| joined[at + 1..].starts_with(char::is_uppercase);
    let end = joined.match_indices('_').map(|found| found.0).find(is_overload);
    Some(format!("aten::{}", &joined[..end.unwrap_or(joined.len())]))
}
