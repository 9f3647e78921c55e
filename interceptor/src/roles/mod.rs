//! What each of PyTorch's tensors is for, and in which module and phase it was made.
//!
//! No Python code runs for this, and no hook is put on a module. PyTorch's own C++ calls tell when
//! something happens, and the thread's Python frames tell on whose behalf.
//!
//! | Question | Answered by |
//! |---|---|
//! | Which module or phase is running? | `calls`, and `nodes` in the backward pass |
//! | What is a module called, and what are its weights? | `modules`, with `setup` before it runs |
//! | What does an optimizer keep? | `optimizers` |
//! | What shape has a new block? | `shapes` |
//! | What has autograd saved or accumulated? | `autograd` |

pub mod allocations;
pub mod autograd;
mod calls;
pub mod forward;
mod functions;
mod labels;
mod modules;
mod names;
mod nodes;
pub mod optimizers;
pub mod setup;
mod shapes;

pub use shapes::Request;

use crate::raw::cpython::{self, Frames};
use crate::recorder::lane::Lane;
use crate::recorder::{self, LaneState, Scope};

/// What is kept for each lane.
#[derive(Default)]
struct Tables {
    calls: calls::Calls,
    functions: functions::Functions,
    shapes: shapes::Shapes,
    optimizing: optimizers::Optimizing,
}

impl Tables {
    #[inline(always)]
    fn of(LaneState { lane, role_tables, .. }: &mut LaneState) -> (&mut Lane, &mut Self) {
        (lane, role_tables.get_or_make(Box::default))
    }
}

/// Lends this thread's lane and tables, and its Python frames if there is an interpreter.
#[inline(always)]
fn with_tables<T>(work: impl FnOnce(&mut Lane, &mut Tables, Option<Frames>) -> T) -> Option<T> {
    let mut state = recorder::enter(Scope::Other)?;
    let (lane, tables) = Tables::of(&mut state);
    Some(with_frames(|frames| work(lane, tables, frames)))
}

#[inline(always)]
fn with_frames<T>(work: impl FnOnce(Option<Frames>) -> T) -> T {
    match cpython::current() {
        Some(interpreter) => interpreter.with_frames(|frames| work(Some(frames))),
        None => work(None),
    }
}
