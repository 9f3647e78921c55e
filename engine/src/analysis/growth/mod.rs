//! Finds the lines, or the rows under another key, whose blocks keep piling up.
//!
//! A leak's survivors were born all through the work, and a load's were born together. So a line is
//! followed against the work that its process has done, and not against time:
//!
//! ```text
//! bytes   a leak                  a load              a cache
//!   |        |      _-------        ____________          _______
//!   |        |  _--'               |                   _-'
//!   |     _--|-'                   |                _-'
//!   |  _-'   a spike    idle       |             _-'
//!   +-------------------- work
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `clock` | Measures work, and tells which moments of a job's steps are alike |
//! | `process` | Hands each change to its series |
//! | `series` | The blocks of one line, and when their level is read |
//! | `history` | A bounded record of those readings, and the climb in it |
//! | `judge` | Whether a climb is a leak |
//! | `pile` | Activations that outlive their pass |

mod clock;
mod history;
mod judge;
mod pile;
mod process;
mod series;

pub use history::SLIGHT_BYTES;
pub use judge::Leaking;
pub use pile::KeptActivations;
pub use process::{Line, ProcessGrowth, Scope};
pub use series::Class;

use crate::names::{Key, Namer, ProcessOrigins};
use crate::replay::{Burst, Change, Event, Observer, Origins, Step};
use crate::run::Run;
use memhook_common::{Renumbering, grown};
use serde::{Deserialize, Serialize};
use std::borrow::BorrowMut;

#[derive(Default, Serialize, Deserialize)]
pub struct Growth {
    scope: Scope,
    processes: Vec<ProcessGrowth>,
}

impl Growth {
    pub fn new(scope: Scope) -> Self {
        Self { scope, processes: Vec::new() }
    }

    pub fn renumber_processes(&mut self, new: &Renumbering) {
        new.retain(&mut self.processes);
    }

    pub fn key(&self) -> Key {
        self.scope.key
    }

    pub fn of(&self, process: usize) -> Option<&ProcessGrowth> {
        self.processes.get(process)
    }
}

/// Follows a replay that keeps what the key needs, tensors' traits, and at least `Stacks::Lines`. It
/// may own the growth and the namer, or borrow them.
pub struct GrowthObserver<'a, G, N> {
    pub run: &'a Run,
    pub growth: G,
    pub namer: N,
}

impl<G: BorrowMut<Growth>, N> GrowthObserver<'_, G, N> {
    fn process(&mut self, process: usize) -> &mut ProcessGrowth {
        grown(&mut self.growth.borrow_mut().processes, process, Default::default)
    }
}

impl<G: BorrowMut<Growth>, N: BorrowMut<Namer>> Observer for GrowthObserver<'_, G, N> {
    fn meet_origins(&mut self, process: usize, origins: &Origins) {
        let Growth { scope, processes } = self.growth.borrow_mut();
        let of = ProcessOrigins { run: self.run, process, origins };
        grown(processes, process, Default::default).name_origins(
            self.namer.borrow_mut(),
            of,
            *scope,
        );
    }

    fn learn_new_ids(&mut self, process: usize, new_ids: &[u32]) {
        self.process(process).renumber_origins(new_ids);
    }

    fn step(&mut self, step: &Step) {
        self.process(step.process).change(step.change);
    }

    fn burst(&mut self, burst: &Burst) {
        self.process(burst.process).burst(burst);
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        self.process(process).event(event, change);
    }

    fn open_window(&mut self, _: u64) {
        self.growth.borrow_mut().processes.iter_mut().for_each(ProcessGrowth::start_over);
    }
}
