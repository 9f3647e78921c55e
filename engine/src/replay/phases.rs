//! Which phases are running, and what each lane has said of its next tensor.
//!
//! A stretch is one run of a phase, or the time between two. A block that is made and freed in one
//! stretch is a temporary.

use super::books::Books;
use super::change::Event;
use super::origins::Origins;
use super::traits::Traits;
use memhook_common::grown;
use memhook_format::chunk::Malformed;
use memhook_format::record::{Phase, Role, SHAPE_SLOTS};
use serde::{Deserialize, Serialize};

/// Each thread has at most one of each kind open, so more are ones whose ends were lost.
const MAX_OPEN: usize = 1024;
/// The stretch of a block whose phase is unknown.
const NO_STRETCH: u64 = u64::MAX;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Open {
    lane: usize,
    phase: Phase,
    stretch: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct InLane {
    /// By slot.
    shapes: Vec<String>,
    next: Option<Traits>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Phases {
    lanes: Vec<InLane>,
    /// In order of beginning.
    open: Vec<Open>,
    /// The stretch between phases. Each beginning and end starts another.
    between: u64,
    has_begun: bool,
    has_optimizer: bool,
    has_saved: bool,
    /// The log says something of its tensors.
    pub has_traits: bool,
}

impl Phases {
    pub fn begin(&mut self, books: &mut Books, lane: usize, phase: Phase, key: u64) {
        if self.open.len() == MAX_OPEN {
            books.event(Event::PhaseEnd(self.open.remove(0).phase), 0, 0);
        }
        self.open.push(Open { lane, phase, stretch: self.between + 1 });
        (self.between, self.has_begun) = (self.between + 2, true);
        books.event(Event::PhaseBegin(phase), 0, key);
    }

    pub fn end(&mut self, books: &mut Books, lane: usize) {
        self.between += 1;
        if let Some(position) = self.open.iter().rposition(|open| open.lane == lane) {
            books.event(Event::PhaseEnd(self.open.remove(position).phase), 0, 0);
        }
    }

    /// A script that only evaluates may make an optimizer too, so that counts once autograd has saved
    /// something.
    pub fn note_training(&mut self, books: &mut Books, has_optimizer: bool, has_saved: bool) {
        let was_training = self.is_training();
        self.has_optimizer |= has_optimizer;
        self.has_saved |= has_saved;
        if self.is_training() && !was_training {
            books.event(Event::Training, 0, 0);
        }
    }

    pub fn is_training(&self) -> bool {
        self.has_optimizer && self.has_saved
    }

    pub fn is_running(&self, stretch: u64) -> bool {
        stretch == self.between || self.open.iter().any(|open| open.stretch == stretch)
    }

    pub fn is_in_backward(&self) -> bool {
        self.open.iter().any(|open| open.phase == Phase::Backward)
    }

    pub fn define_shape(&mut self, lane: usize, slot: u64, name: String) -> Result<(), Malformed> {
        (1..=SHAPE_SLOTS as u64).contains(&slot).then_some(()).ok_or(Malformed)?;
        *grown(&mut self.lane(lane).shapes, slot as usize, String::new) = name;
        Ok(())
    }

    fn lane(&mut self, lane: usize) -> &mut InLane {
        grown(&mut self.lanes, lane, InLane::default)
    }

    /// A code from a later release is taken for unknown. `shape` holds the slot until `take_next`.
    pub fn announce(
        &mut self,
        origins: &Origins,
        lane: usize,
        [phase, module, slot, role]: [u64; 4],
    ) {
        self.has_traits = true;
        self.lane(lane).next = Some(Traits {
            role: Role::from_code(role).unwrap_or(Role::Other),
            phase: Phase::from_code(phase).unwrap_or(Phase::Other),
            module: origins.modules.known(module),
            shape: slot.try_into().unwrap_or(0),
        });
    }

    /// The traits and the stretch of the tensor that the lane allocates now. With `origins`, it has
    /// its shape.
    pub fn take_next(&mut self, lane: usize, origins: Option<&mut Origins>) -> (Traits, u64) {
        let InLane { shapes, next } = self.lane(lane);
        let mut traits = next.take().unwrap_or_default();
        let shape = origins.zip(shapes.get(traits.shape as usize));
        traits.shape = shape.map_or(0, |(origins, name)| origins.names.id(name.clone()));
        // Autograd's threads work for the one that began the backward pass.
        let is_its = |open: &&Open| {
            open.phase == traits.phase && (open.lane == lane || open.phase == Phase::Backward)
        };
        let stretch = match traits.phase {
            Phase::Setup => self.between,
            _ => self.open.iter().rfind(is_its).map_or(NO_STRETCH, |open| open.stretch),
        };
        if traits.phase == Phase::Setup && self.has_begun {
            traits.phase = Phase::Other;
        }
        (traits, stretch)
    }
}
