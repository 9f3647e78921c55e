//! Python stacks. Each is read whole, but only the frames that differ from the last are looked into.

mod interpreter;
mod layout;

pub use interpreter::{forget_if_unloaded, look_for_interpreter};

use super::MAX_FRAMES;
use super::tree::{Cache, Node, ROOT, Tree};
use crate::recorder::lane::Lane;
use interpreter::{Interpreter, RawFrame};
use memhook_format::record::Record;

/// Where the frames up to some depth have led.
#[derive(Clone, Copy)]
struct Reached {
    node: Node,
    /// The next frame that is shown is the outermost of one native call of the interpreter.
    is_entry_next: bool,
}

#[derive(Default)]
pub struct Walker {
    /// By code identity and position: the code's number in the log and the line, unless the frame is
    /// to be skipped.
    frames: Cache<(u64, u64), Option<(u32, u32)>>,
    codes: Cache<u64, u32>,
    code_count: u32,
    /// Innermost first.
    read: Vec<RawFrame>,
    /// The last stack, outermost first.
    trail: Vec<(RawFrame, Reached)>,
    /// The trail holds only while no code object has died, and given its address to another.
    trail_deaths: u64,
}

impl Walker {
    #[inline(always)]
    pub fn stack(&mut self, lane: &mut Lane, tree: &mut Tree) -> Option<Node> {
        let interpreter = interpreter::current()?;
        let is_whole = interpreter.read_frames(MAX_FRAMES, &mut self.read);
        let deaths = interpreter::death_count();
        if std::mem::replace(&mut self.trail_deaths, deaths) != deaths || !is_whole {
            self.trail.clear();
        }
        let pairs = self.trail.iter().zip(self.read.iter().rev());
        let shared = pairs.take_while(|((old, _), new)| old == *new).count();
        let node = match shared.checked_sub(1) {
            Some(last) if shared == self.read.len() => self.trail[last].1.node,
            _ => self.intern(lane, tree, interpreter, shared, is_whole),
        };
        (node != ROOT).then_some(node)
    }

    #[inline(never)]
    fn intern(
        &mut self,
        lane: &mut Lane,
        tree: &mut Tree,
        interpreter: &Interpreter,
        shared: usize,
        is_whole: bool,
    ) -> Node {
        self.trail.truncate(shared);
        let mut base = || Reached { node: tree.base(lane, is_whole), is_entry_next: false };
        let mut reached = self.trail.last().map_or_else(&mut base, |&(_, reached)| reached);
        for depth in (0..self.read.len() - shared).rev() {
            let frame = self.read[depth];
            reached.is_entry_next |= frame.is_entry();
            if let Some((code, line)) = self.look_into(lane, interpreter, frame) {
                let node = tree.python(lane, reached.node, code, line, reached.is_entry_next);
                reached = Reached { node, is_entry_next: false };
            }
            self.trail.push((frame, reached));
        }
        if !is_whole {
            self.trail.clear();
        }
        reached.node
    }

    fn look_into(
        &mut self,
        lane: &mut Lane,
        interpreter: &Interpreter,
        frame: RawFrame,
    ) -> Option<(u32, u32)> {
        let identity = frame.code_identity()?;
        if let Some(&known) = self.frames.get(&(identity, frame.position)) {
            return known;
        }
        let found = interpreter.line(frame).map(|line| {
            let code = self.codes.get(&identity).copied().unwrap_or_else(|| {
                let [file, function] = interpreter.names(frame);
                lane.define(&Record::PythonCode { file: &file, function: &function });
                self.codes.put(identity, self.code_count);
                self.code_count += 1;
                self.code_count - 1
            });
            (code, line)
        });
        self.frames.put((identity, frame.position), found);
        found
    }
}
