//! A snapshot's stacks: their Python frames, and the operator that their C++ frames show.

use super::pickle::{Pickle, Value};
use crate::import::trace::Trace;
use memhook_common::FastMap;
use memhook_format::text;

const NATIVE_EXTENSIONS: [&str; 12] =
    ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "inc", "inl", "S", "so"];
/// The common ones. Any other stays in its operator's name.
const LOWER_CASE_OVERLOADS: [&str; 7] =
    ["_memory_format", "_dtype_layout", "_dtype", "_device", "_dim", "_int", "_self"];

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
    let line = pickle.number(frame, "line").unwrap_or(0);
    if is_native(&path, &name, line) {
        Frame::Native { operator: operator_of(&name) }
    } else {
        Frame::Python { code: trace.python_code(file, function), line }
    }
}

/// Frames do not say what they are. A native one names its source, or its binary and an offset,
/// and a Python script may have any name.
fn is_native(path: &str, function: &str, line: u64) -> bool {
    let file_name = path.rsplit('/').next().unwrap_or_default();
    let mut extensions = file_name.split('.').skip(1);
    !file_name.ends_with(".py")
        && (line == 0
            || matches!(path, "" | "??")
            || matches!(function, "??" | "_start")
            || function.contains("::")
            || file_name.starts_with("python")
            || extensions.any(|extension| NATIVE_EXTENSIONS.contains(&extension)))
}

/// `at::_ops::add_Tensor::call(...)` is `aten::add`: the struct's name ends in the overload's.
fn operator_of(function: &str) -> Option<String> {
    let (joined, _) = function.strip_prefix("at::_ops::")?.split_once("::")?;
    let is_overload = |&at: &usize| joined[at + 1..].starts_with(char::is_uppercase);
    let end = joined.match_indices('_').map(|found| found.0).find(is_overload);
    let name = &joined[..end.unwrap_or(joined.len())];
    let bare = LOWER_CASE_OVERLOADS.iter().find_map(|overload| name.strip_suffix(overload));
    Some(format!("aten::{}", bare.unwrap_or(name)))
}
