//! Drops the origins, stacks and names that nothing refers to any more.
//!
//! A server may keep making new code and new stacks for weeks. So, as a copying garbage collector
//! does, whatever is still in use is copied to new tables, and its holders take the new ids.
//!
//! Most of the work would be entering each copy in a hash table, though a large program's live stacks
//! are mostly from its start, and never come again. So large tables are copied without that. A stack
//! that does come again then gets a second chain of nodes, and once there are many, a thorough copy
//! joins them.

use super::origins::{Lineage, Link, Origin, Origins, RawFrame};
use super::traits::Traits;
use memhook_common::FastMap;

/// Smaller tables are not worth the work.
const MIN_SIZE: usize = 100_000;
/// With fewer stack nodes, every copy is thorough.
const MIN_QUICK_STACKS: usize = 300_000;
/// A function's names take about as much room as so many stack nodes.
const NODES_PER_CODE: usize = 16;

pub fn size(origins: &Origins) -> usize {
    let named = origins.codes.values().len() + origins.names.values().len();
    origins.stack_count() + origins.origins.values().len() + NODES_PER_CODE * named
}

/// The size at which to compact next, so that the work stays in proportion to the growth.
pub fn next_size(origins: &Origins, live_block_count: usize) -> usize {
    (3 * size(origins) + live_block_count) / 2 + MIN_SIZE
}

impl Origins {
    /// Drops all other origins and the ranges, and gives these their new ids.
    pub fn keep_only<'a>(&mut self, origins: impl Iterator<Item = &'a mut u32>) {
        let mut compaction = Compaction::thorough(self);
        origins.for_each(|origin| *origin = compaction.origin(*origin));
        *self = compaction.new;
    }

    /// Copies some origins of another process that has ended, and gives them their ids here. Equal
    /// ones get the same. None of them may be of a module.
    pub fn adopt<'a>(&mut self, other: &Self, origins: impl Iterator<Item = &'a mut u32>) {
        let mut compaction = Compaction::between(other, std::mem::take(self));
        for origin in origins {
            let copy = compaction.copy_of(*origin);
            *origin = compaction.new.origins.id(copy);
        }
        *self = compaction.new;
    }
}

pub struct Compaction<'a> {
    old: &'a Origins,
    new: Origins,
    is_thorough: bool,
    /// By old id. 0 is not yet copied.
    origin_ids: Vec<u32>,
    stack_ids: Vec<u32>,
    frame_ids: Vec<u32>,
    name_ids: Vec<u32>,
    lineage_ids: FastMap<u32, u32>,
}

impl<'a> Compaction<'a> {
    pub fn of(old: &'a Origins) -> Self {
        let [after_last, after_thorough] = old.compacted_stack_counts;
        let is_thorough =
            old.stack_count() < MIN_QUICK_STACKS || after_last > after_thorough / 2 * 3;
        Self { is_thorough, ..Self::thorough(old) }
    }

    pub fn thorough(old: &'a Origins) -> Self {
        let mut new = Origins::default();
        (new.binaries, new.threads) = (old.binaries.clone(), old.threads.clone());
        (new.lacks_stacks, new.modules) = (old.lacks_stacks, old.modules.clone());
        Self::between(old, new)
    }

    fn between(old: &'a Origins, new: Origins) -> Self {
        Self {
            old,
            new,
            is_thorough: true,
            origin_ids: vec![0; old.origins.values().len()],
            stack_ids: vec![0; old.stack_count()],
            frame_ids: vec![0; old.frames.values().len()],
            name_ids: vec![0; old.names.values().len()],
            lineage_ids: FastMap::from_iter([(0, 0)]),
        }
    }

    pub fn origin(&mut self, id: u32) -> u32 {
        if id != 0 && self.origin_ids[id as usize] == 0 {
            let copy = self.copy_of(id);
            // Two ids must not become one, as observers have figures under each.
            self.origin_ids[id as usize] = match self.is_thorough {
                true => self.new.origins.unshared_id(copy),
                false => self.new.origins.push(copy),
            };
        }
        self.origin_ids[id as usize]
    }

    fn copy_of(&mut self, id: u32) -> Origin {
        let old = *self.old.origins.get(id);
        let (api, stack, lineage) =
            (self.name(old.api), self.stack(old.stack), self.lineage(old.lineage));
        let traits = *self.old.traits.get(old.traits);
        let traits = Traits { shape: self.name(traits.shape), ..traits };
        Origin { api, stack, lineage, traits: self.new.traits.id(traits), ..old }
    }

    /// With the new ids by the old. 0 is an origin that was dropped.
    pub fn finish(mut self) -> (Origins, Vec<u32>) {
        let (count, [_, after_thorough]) =
            (self.new.stack_count(), self.old.compacted_stack_counts);
        let has_no_twins = self.is_thorough || self.old.compacted_stack_counts == [0; 2];
        self.new.compacted_stack_counts =
            [count, if has_no_twins { count } else { after_thorough }];
        (self.new, self.origin_ids)
    }

    pub fn stack(&mut self, id: u32) -> u32 {
        let (mut copied, mut waiting) = (0, Vec::new());
        for (node, link) in self.old.links(id) {
            copied = self.stack_ids[node as usize];
            if copied != 0 {
                break;
            }
            waiting.push((node, link));
        }
        for (node, link) in waiting.into_iter().rev() {
            let link = match link {
                Link::Frame(frame) => Link::Frame(self.frame(frame)),
                Link::Python(python) => Link::Python(self.stack(python)),
            };
            copied = match self.is_thorough {
                true => self.new.stack(copied, link),
                false => self.new.unlisted_stack(copied, link),
            };
            self.stack_ids[node as usize] = copied;
        }
        copied
    }

    pub fn lineage(&mut self, id: u32) -> u32 {
        let lineages = &self.old.lineages;
        let chain = std::iter::successors(Some(id), |&id| Some(lineages.get(id).parent));
        let waiting: Vec<_> = chain.take_while(|id| !self.lineage_ids.contains_key(id)).collect();
        for id in waiting.into_iter().rev() {
            let Lineage { stack, parent, served } = *lineages.get(id);
            let (stack, served) = (self.stack(stack), served.map(|it| self.stack(it)));
            let lineage = Lineage { stack, parent: self.lineage_ids[&parent], served };
            self.lineage_ids.insert(id, self.new.lineages.id(lineage));
        }
        self.lineage_ids[&id]
    }

    pub fn code(&mut self, id: u32) -> u32 {
        self.new.codes.id(self.old.codes.get(id).clone())
    }

    fn frame(&mut self, id: u32) -> u32 {
        if let known @ 1.. = self.frame_ids[id as usize] {
            return known;
        }
        let frame = match *self.old.frames.get(id) {
            RawFrame::Native { binary, offset } => {
                let binary = self.new.binaries.id(self.old.binaries.get(binary).clone());
                RawFrame::Native { binary, offset }
            }
            RawFrame::Python { code, line, is_entry } => {
                RawFrame::Python { code: self.code(code), line, is_entry }
            }
            RawFrame::Operator { name } => RawFrame::Operator { name: self.name(name) },
            RawFrame::Cut => RawFrame::Cut,
        };
        self.frame_ids[id as usize] = self.new.frames.id(frame);
        self.frame_ids[id as usize]
    }

    fn name(&mut self, id: u32) -> u32 {
        if id != 0 && self.name_ids[id as usize] == 0 {
            self.name_ids[id as usize] = self.new.names.id(self.old.names.get(id).clone());
        }
        self.name_ids[id as usize]
    }
}
