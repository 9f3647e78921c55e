//! The unwind rule for each return address, read from its binary the first time that it is needed.

use super::cache::{Cache, Recent};
use super::python;
use super::rules::{Rule, RuleReader};
use crate::config;
use crate::raw::elf::Module;
use crate::raw::running::{RunningCode, Sighting};
use crate::raw::stack::StackReader;
use crate::recorder::lane::Lane;
use memhook_format::record::{Record, code_fingerprint};

const GNU_BUILD_ID: u32 = 3;

#[derive(Default)]
pub struct RuleTable {
    /// A small cache in front of `all`, which is too large for the processor's caches.
    recent: Recent<Rule, 2048>,
    all: Cache<usize, Rule, { 1 << 19 }>,
    reader: RuleReader,
    /// The modules that the lane's log knows.
    announced: Vec<Sighting>,
}

impl RuleTable {
    /// `pc` is a return address that was read from `stack`.
    #[inline(always)]
    pub fn at(&mut self, lane: &mut Lane, stack: &StackReader, pc: usize) -> Rule {
        self.recent.get(pc).unwrap_or_else(|| self.recall(lane, RunningCode::before(pc, stack), pc))
    }

    #[inline(never)]
    fn recall(&mut self, lane: &mut Lane, code: RunningCode, pc: usize) -> Rule {
        let rule = self.all.get(&pc).copied().unwrap_or_else(|| self.learn(lane, code, pc));
        self.recent.put(pc, rule);
        rule
    }

    #[cold]
    fn learn(&mut self, lane: &mut Lane, code: RunningCode, pc: usize) -> Rule {
        let (recalled, private_stack) = (self.reader.recall(pc), lane.private_stack);
        let read = || {
            let known = self.announced.iter().find_map(|sighting| code.module_of(sighting));
            let module = known.or_else(|| {
                let (module, path, sighting) = code.find_module()?;
                announce(lane, &module, &path);
                python::look_for_interpreter(lane.recorder, &module);
                self.announced.push(sighting);
                Some(module)
            });
            self.reader.read(&module?, pc)
        };
        let rule = recalled.or_else(|| private_stack.run(read)).unwrap_or(Rule::Unknown);
        self.all.put(pc, rule);
        rule
    }

    pub fn forget_addresses(&mut self) {
        self.recent.clear();
        self.all.clear();
        self.reader.forget_addresses();
        self.announced.clear();
    }
}

fn announce(lane: &mut Lane, module: &Module, path: &[u8]) {
    let build_id = match module.note(b"GNU\0", GNU_BUILD_ID) {
        Some(build_id) => build_id.to_vec(),
        None => module.code().map(code_fingerprint).unwrap_or_default(),
    };
    let (start, end, bias) =
        (module.span().start as u64, module.span().end as u64, module.bias as u64);
    let is_relative = path.first().is_some_and(|&first| first != b'/');
    let path = if is_relative { &config::absolute(path) } else { path };
    lane.define(&Record::Module { start, end, bias, build_id: &build_id, path });
}
