//! Python stacks. Each is walked every time, but only a new one is looked into.

mod interpreter;
mod layout;

pub use interpreter::{forget_if_unloaded, look_for_interpreter};

use super::MAX_FRAMES;
use super::tree::{Cache, Fingerprint, Node, ROOT, Tree};
use crate::recorder::lane::Lane;
use interpreter::{Interpreter, RawFrame, Walked};
use memhook_format::record::Record;

/// In place of a node, for a step that adds none.
const SKIPPED: Node = Node::MAX;

#[derive(Default)]
pub struct Walker {
    known: Cache<u64, Node>,
    /// The code's number in the log and the line, unless the frame is to be skipped.
    frames: Cache<RawFrame, Option<(u32, u32)>>,
    codes: Cache<u64, u32>,
    code_count: u32,
    walked: Vec<Walked>,
    /// The last new stack, outermost first, with the node that each step led to.
    interned: Vec<(Walked, Node)>,
}

impl Walker {
    #[inline(always)]
    pub fn stack(&mut self, lane: &mut Lane, tree: &mut Tree) -> Option<Node> {
        let interpreter = interpreter::current()?;
        let (mut fingerprint, mut depth) = (Fingerprint::default(), 0usize);
        interpreter.walk(MAX_FRAMES, |walked| {
            depth += 1;
            if let Walked::Frame(frame) = walked {
                fingerprint.add(frame.code as usize, frame.position as usize ^ depth << 50);
            }
        });
        if depth == 0 {
            return None;
        }
        let known = self.known.get(&fingerprint.0).copied();
        let node = known.unwrap_or_else(|| self.intern(lane, tree, interpreter, fingerprint));
        (node != ROOT).then_some(node)
    }

    #[inline(never)]
    fn intern(
        &mut self,
        lane: &mut Lane,
        tree: &mut Tree,
        interpreter: &Interpreter,
        fingerprint: Fingerprint,
    ) -> Node {
        let mut walked = std::mem::take(&mut self.walked);
        let is_whole = interpreter.walk(MAX_FRAMES, |frame| walked.push(frame));
        let pairs = self.interned.iter().zip(walked.iter().rev());
        let shared = pairs.take_while(|((old, _), new)| old == *new && is_whole).count();
        self.interned.truncate(shared);
        // An entry mark belongs to the frame after it, so the two are interned together.
        while self.interned.pop_if(|(_, node)| *node == SKIPPED).is_some() {}
        let mut node =
            self.interned.last().map_or_else(|| tree.base(lane, is_whole), |&(_, node)| node);
        let mut is_entry = false;
        for step in walked.drain(..).rev().skip(self.interned.len()) {
            let shown = match step {
                Walked::Entry => None,
                Walked::Frame(frame) => self.look_into(lane, interpreter, frame),
            };
            is_entry |= step == Walked::Entry;
            if let Some((code, line)) = shown {
                node = tree.python(lane, node, code, line, std::mem::take(&mut is_entry));
            }
            self.interned.push((step, shown.map_or(SKIPPED, |_| node)));
        }
        if !is_whole {
            self.interned.clear();
        }
        self.walked = walked;
        self.known.put(fingerprint.0, node);
        node
    }

    fn look_into(
        &mut self,
        lane: &mut Lane,
        interpreter: &Interpreter,
        frame: RawFrame,
    ) -> Option<(u32, u32)> {
        if let Some(&known) = self.frames.get(&frame) {
            return known;
        }
        let found = interpreter.line(frame).map(|line| {
            let code = self.codes.get(&frame.code).copied().unwrap_or_else(|| {
                let [file, function] = interpreter.names(frame);
                lane.define(&Record::PythonCode { file: &file, function: &function });
                self.codes.put(frame.code, self.code_count);
                self.code_count += 1;
                self.code_count - 1
            });
            (code, line)
        });
        self.frames.put(frame, found);
        found
    }
}
