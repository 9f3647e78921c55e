//! What most labels need to know of a stack, worked out once for each node from its parent's.
//! A Python program has a million stacks of a hundred frames, which would take seconds to walk.

use super::stack::Placed;
use crate::replay::{Origins, StackNode};

#[derive(Clone, Copy, Default)]
pub struct Digest {
    /// The node of the innermost Python frame, or 0.
    pub python: u32,
    /// The node of the innermost Python frame that is own code, or 0.
    pub own_python: u32,
    /// Some native frame is in a binary that may be own code.
    pub may_have_own_native: bool,
    /// Further in than any own frame, Python is importing a module.
    pub is_import: bool,
}

/// Extends `digests` to all of `origins.stacks`.
pub fn extend(
    digests: &mut Vec<Digest>,
    origins: &Origins,
    modules: &[Placed],
    is_own_code: &[bool],
) {
    for node in &origins.stacks.values()[digests.len()..] {
        let (id, of) = (digests.len() as u32, |node: u32| digests[node as usize]);
        digests.push(match *node {
            StackNode::Root | StackNode::Cut => Digest::default(),
            StackNode::Operator { parent, .. } => of(parent),
            StackNode::Joined { native, python } => {
                Digest { may_have_own_native: of(native).may_have_own_native, ..of(python) }
            }
            StackNode::Native { parent, module, .. } => Digest {
                may_have_own_native: of(parent).may_have_own_native
                    || modules[module as usize].may_be_own,
                ..of(parent)
            },
            StackNode::Python { code, .. } if is_own_code[code as usize] => {
                Digest { python: id, own_python: id, ..Digest::default() }
            }
            StackNode::Python { parent, code, .. } => {
                let is_import = of(parent).is_import
                    || origins.codes.get(code).file.starts_with("<frozen importlib");
                Digest { python: id, is_import, ..of(parent) }
            }
        });
    }
}
