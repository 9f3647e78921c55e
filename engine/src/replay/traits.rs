//! What a tensor is, in its model's terms.

use memhook_common::grown;
use memhook_format::chunk::Malformed;
use memhook_format::record::{MAX_MODULES, Phase, Role};
use serde::{Deserialize, Serialize};

/// Deeper modules lose their outer names.
const MAX_MODULE_DEPTH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traits {
    pub role: Role,
    /// In which it was allocated.
    pub phase: Phase,
    /// A number in `Modules`.
    pub module: u32,
    /// An id in `Origins::names`.
    pub shape: u32,
}

/// Those of any block that is no tensor.
impl Default for Traits {
    fn default() -> Self {
        Self { role: Role::Other, phase: Phase::Other, module: 0, shape: 0 }
    }
}

/// By number, each one's parent and its name in that. Number 0 is no module. A parent's number is
/// below its children's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Modules(Vec<(u32, String)>);

impl Modules {
    pub(super) fn define(
        &mut self,
        module: u64,
        parent: u64,
        name: String,
    ) -> Result<(), Malformed> {
        (parent < module && module <= MAX_MODULES as u64).then_some(()).ok_or(Malformed)?;
        *grown(&mut self.0, module as usize, Default::default) = (parent as u32, name);
        Ok(())
    }

    /// A module whose name is not in the log is none.
    pub(super) fn known(&self, module: u64) -> u32 {
        if module < self.0.len() as u64 { module as u32 } else { 0 }
    }

    fn outwards(&self, module: u32) -> impl Iterator<Item = u32> {
        let chain = std::iter::successors(Some(module), |&it| Some(self.0.get(it as usize)?.0));
        chain.take_while(|&it| it != 0).take(MAX_MODULE_DEPTH)
    }

    /// The innermost module that holds both.
    pub(super) fn around(&self, one: u32, other: u32) -> Option<u32> {
        self.outwards(one).find(|&outer| self.outwards(other).any(|it| it == outer))
    }

    /// The parts of its name, from the root's class.
    pub fn path(&self, module: u32) -> Vec<&str> {
        let mut parts: Vec<_> =
            self.outwards(module).map(|it| self.0[it as usize].1.as_str()).collect();
        parts.reverse();
        parts
    }
}
