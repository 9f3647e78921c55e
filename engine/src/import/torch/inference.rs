//! Infers phases and roles for a snapshot, which has none.
//!
//! A block's Python stack tells its phase, and a row of blocks of one phase is a stretch. Its role
//! follows from the stretch in which it was made and the one in which it was freed. A block from
//! before the history has no stack, and gets a role only where a block of its size calls for one.

use crate::import::trace::{Event, Trace};
use memhook_common::FastMap;
use memhook_format::record::{Phase, Record, Role};
use std::collections::BTreeSet;

/// The allocator gives a large tensor a block with up to this much to spare.
const MAX_SLACK_BYTES: u64 = 1 << 20;

/// What a stack shows. Of its frames' signs, the last in this order holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    /// As on autograd's own threads.
    NoPython,
    Nothing,
    Building,
    Optimizer,
    Forward,
    KvCache,
    Backward,
}

fn sign_of(file: &[u8], function: &[u8]) -> Sign {
    let is_in = |path: &str| file.ends_with(path.as_bytes());
    let is_in_module = file.windows(16).any(|part| part == b"torch/nn/modules");
    match function {
        // Also a `torch.autograd.Function`'s own.
        b"backward" | b"_engine_run_backward" => Sign::Backward,
        b"unpack_hook" if is_in("torch/utils/checkpoint.py") => Sign::Backward,
        _ if is_in("transformers/cache_utils.py") => Sign::KvCache,
        b"_call_impl" if is_in_module => Sign::Forward,
        b"wrapper" if is_in("torch/optim/optimizer.py") => Sign::Optimizer,
        b"_apply" | b"__init__" if is_in_module => Sign::Building,
        _ => Sign::Nothing,
    }
}

struct Block {
    /// Its allocation's position among the events.
    position: usize,
    bytes: u64,
    place: u64,
    sign: Sign,
    /// Positions among the stretches.
    born: usize,
    freed: Option<usize>,
}

/// The phase of each stretch, and the position of its first event.
type Stretches = Vec<(Phase, usize)>;

pub fn add_phases_and_roles(trace: &mut Trace) {
    let signs = trace
        .fold_stacks(Sign::NoPython, |outer, file, function| outer.max(sign_of(file, function)));
    let events = trace.take_events();
    let (mut stretches, blocks) = follow(&events, &signs);
    if blocks.iter().all(|block| block.sign <= Sign::Nothing) {
        return events.into_iter().for_each(|it| trace.event(it.unix_us, it.record));
    }
    let mut roles = roles(&blocks, &stretches);
    name_older_blocks(&blocks, &mut roles);
    // A dump is taken between the phases, unless a failure has brought it on.
    let last_start = stretches[stretches.len() - 1].1;
    let has_failed =
        events[last_start..].iter().any(|it| matches!(it.record, Record::Failure { .. }));
    let end_us = events[events.len() - 1].unix_us;
    let unseen_steps = unseen_steps(&blocks, &roles, &stretches);
    let mut labels = blocks.iter().zip(roles).peekable();
    stretches.push((Phase::Setup, usize::MAX));
    let mut stretch = 0;
    for (position, Event { unix_us, record, .. }) in events.into_iter().enumerate() {
        let mut add = |record| trace.event(unix_us, record);
        if position == stretches[stretch + 1].1 {
            stretch += 1;
            add(Record::PhaseEnd {});
            if unseen_steps.contains(&stretch) {
                add(Record::PhaseBegin { phase: Phase::Optimizer as u64, key: 0 });
                add(Record::PhaseEnd {});
            }
            if stretches[stretch].0 != Phase::Setup {
                add(Record::PhaseBegin { phase: stretches[stretch].0 as u64, key: 0 });
            }
        }
        let is_known = |block: &Block| block.born > 0 || block.sign != Sign::NoPython;
        if let Some((block, role)) = labels.next_if(|(block, _)| block.position == position) {
            let phase = if is_known(block) { stretches[stretch].0 } else { Phase::Other } as u64;
            add(Record::NextTensor { phase, module: 0, shape_slot: 0, role: role as u64 });
        }
        add(record);
    }
    if !has_failed {
        trace.event(end_us, Record::PhaseEnd {});
    }
}

fn follow(events: &[Event], signs: &[Sign]) -> (Stretches, Vec<Block>) {
    let (mut stretches, mut blocks) = (vec![(Phase::Setup, 0)], Vec::<Block>::new());
    let (mut live, mut has_forward) = (FastMap::<_, usize>::default(), false);
    for (position, Event { record, free_stack, .. }) in events.iter().enumerate() {
        let stack = match *record {
            Record::TensorAlloc { stack, .. } | Record::Failure { stack, .. } => stack,
            _ => *free_stack,
        };
        let (sign, running) = (signs[stack as usize], stretches[stretches.len() - 1].0);
        let phase = match sign {
            // A history may have stacks only for its allocations.
            Sign::NoPython if !matches!(record, Record::TensorAlloc { .. }) => running,
            Sign::NoPython if has_forward => Phase::Backward,
            Sign::NoPython | Sign::Nothing | Sign::Building => Phase::Setup,
            Sign::Optimizer => Phase::Optimizer,
            Sign::Forward | Sign::KvCache => Phase::Forward,
            Sign::Backward => Phase::Backward,
        };
        has_forward |= phase == Phase::Forward;
        if phase != running {
            stretches.push((phase, position));
        }
        if let Record::TensorFree { place, address, .. } = *record
            && let Some(block) = live.remove(&(place, address))
        {
            blocks[block].freed = Some(stretches.len() - 1);
        }
        if let Record::TensorAlloc { place, address, bytes, .. } = *record {
            live.insert((place, address), blocks.len());
            blocks.push(Block {
                position,
                bytes,
                place,
                sign,
                born: stretches.len() - 1,
                freed: None,
            });
        }
    }
    (stretches, blocks)
}

fn roles(blocks: &[Block], stretches: &Stretches) -> Vec<Role> {
    let phase = |stretch: usize| stretches[stretch].0;
    let last_backward = stretches.iter().rposition(|it| it.0 == Phase::Backward);
    let outlives = |block: &Block| block.freed != Some(block.born);
    // By stretch: whether any block that outlived it was freed. A library's workspace never is.
    let mut is_renewed = vec![false; stretches.len()];
    blocks
        .iter()
        .filter(|it| outlives(it) && it.freed.is_some())
        .for_each(|it| is_renewed[it.born] = true);
    let role = |block: &Block| match (block.sign, phase(block.born), block.freed.map(phase)) {
        (Sign::Building, _, None) => Role::Weights,
        (Sign::Building, ..) if outlives(block) => Role::Weights,
        (Sign::NoPython, Phase::Setup, _) => Role::Other,
        (_, Phase::Forward | Phase::Setup, Some(Phase::Backward)) => Role::Activations,
        (Sign::KvCache, ..) => Role::KvCache,
        _ if !outlives(block) => Role::Other,
        // The history ends in the forward pass of a job that trains.
        (_, Phase::Forward, None)
            if last_backward.is_some() && block.born + 1 == stretches.len() =>
        {
            Role::Activations
        }
        (_, Phase::Backward, None) if is_renewed[block.born] => Role::Other,
        (_, Phase::Backward, _) => Role::Gradients,
        (_, Phase::Optimizer, _) => Role::Optimizer,
        _ => Role::Other,
    };
    blocks.iter().map(role).collect()
}

/// Each gradient has a weight of its size. An optimizer that makes its state anew frees as much.
fn name_older_blocks(blocks: &[Block], roles: &mut [Role]) {
    for (role, called_for) in [(Role::Gradients, Role::Weights), (Role::Optimizer, Role::Optimizer)]
    {
        let Some(first) = roles.iter().position(|&it| it == role).map(|at| blocks[at].born) else {
            continue;
        };
        let freed = (role == Role::Optimizer).then_some(first);
        let sorted = |is_wanted: &dyn Fn(&Block, Role) -> bool| {
            let mut found: Vec<_> =
                (0..blocks.len()).filter(|&at| is_wanted(&blocks[at], roles[at])).collect();
            found.sort_by_key(|&at| (blocks[at].place, blocks[at].bytes));
            found
        };
        // Weights that have stacks are not looked for again.
        if called_for == Role::Weights && roles.contains(&Role::Weights) {
            continue;
        }
        let mut calling =
            sorted(&|it, its_role| (it.born, its_role) == (first, role)).into_iter().peekable();
        for at in sorted(&|it, _| (it.born, it.sign, it.freed) == (0, Sign::NoPython, freed)) {
            let Block { place, bytes, .. } = blocks[at];
            let slack_bytes = if bytes > MAX_SLACK_BYTES { MAX_SLACK_BYTES } else { 0 };
            let figures = |at: &usize| (blocks[*at].place, blocks[*at].bytes);
            while calling.next_if(|it| figures(it) < (place, bytes - slack_bytes)).is_some() {}
            if calling.next_if(|it| figures(it) <= (place, bytes + slack_bytes)).is_some() {
                roles[at] = called_for;
            }
        }
    }
}

/// The stretches before which an optimizer has stepped without allocating, as a fused one does. That
/// shows in a backward pass whose gradients are gone by the next.
fn unseen_steps(blocks: &[Block], roles: &[Role], stretches: &Stretches) -> BTreeSet<usize> {
    let gradients = blocks.iter().zip(roles).filter(|(_, role)| **role == Role::Gradients);
    let renewed: BTreeSet<_> =
        gradients.filter(|(it, _)| it.freed.is_some()).map(|(it, _)| it.born).collect();
    let after_backward = |&backward: &usize| {
        let next = (backward + 1..stretches.len()).find(|&it| stretches[it].0 != Phase::Setup)?;
        (stretches[next].0 == Phase::Forward).then_some(backward + 1)
    };
    renewed.iter().filter_map(after_backward).collect()
}
