//! The names in a report, each stored once: labels, frames, a tree of stacks, and groups of blocks.

use crate::analysis::Followed;
use crate::names::{Frame, Key, Label, Namer, Placed, ProcessOrigins};
use crate::query::rows::tensor_labels;
use crate::replay::Interner;
use memhook_common::FastMap;
use std::cmp::Reverse;

const SMALL_STACKS: &str = "(small stacks, summed by line)";
const SMALL_LINES: &str = "(small lines, summed)";

/// Blocks that the page cannot tell apart. All but `stack` are positions in `StackTable::labels`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Group {
    /// A position in `StackTable::nodes`.
    pub stack: u32,
    pub line: u32,
    pub function: u32,
    pub operator: u32,
    pub library: u32,
    /// Under the `TENSOR_KEYS`. Other blocks have 0.
    pub of_tensor: [u32; 4],
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TableFrame {
    Call(Frame),
    /// An operator, or a remark in place of frames: a position in `StackTable::labels`.
    Note(u32),
}

impl Default for TableFrame {
    fn default() -> Self {
        Self::Note(0)
    }
}

pub struct StackTable {
    /// Each with its source text.
    pub labels: Vec<(Label, Option<String>)>,
    /// Each with its source text, if it is own code.
    pub frames: Vec<(TableFrame, Option<String>)>,
    /// The parent and the frame. Node 0 is the root.
    pub nodes: Vec<[u32; 2]>,
    pub groups: Vec<Group>,
}

#[derive(Default)]
pub struct Builder {
    labels: Interner<Label>,
    source_texts: FastMap<u32, Option<String>>,
    frames: Interner<TableFrame>,
    frame_texts: FastMap<u32, Option<String>>,
    /// By the namer's frame.
    frame_ids: FastMap<u32, u32>,
    nodes: Interner<[u32; 2]>,
    groups: Interner<Group>,
}

/// Renumbers a track's groups, and their origins, from the largest down. Those after the first
/// `whole_count` are summed by line.
pub fn rank_origins<'a>(
    followed: &mut Followed,
    of: impl Fn(usize) -> ProcessOrigins<'a>,
    namer: &mut Namer,
    whole_count: usize,
) {
    let (origins, mut largest) =
        (std::mem::take(&mut followed.origins), followed.track.most_by_group());
    largest.sort_unstable_by_key(|&(group, bytes)| (Reverse(bytes), group));
    let (mut ranks, mut ranked, mut by_line) =
        (vec![0; origins.len()], Vec::new(), FastMap::default());
    for (group, _) in largest {
        let ((process, origin), next) = (origins[group as usize], ranked.len());
        let line = (next >= whole_count).then(|| namer.line_identity(of(process as usize), origin));
        let line = line
            .filter(|it| it.0.is_some())
            .map(|it| (it, matches!(it.0, Some(Placed::Serving { .. })).then_some(process)))
            .map(|it| (it, of(process as usize).origins.traits_of(origin).role));
        let rank = line.map_or(next, |line| *by_line.entry(line).or_insert(next));
        ranked.extend((rank == next).then_some((process, origin)));
        ranks[group as usize] = rank as u32;
    }
    followed.track.renumber(|group| ranks[group as usize]);
    followed.origins = ranked;
}

impl Builder {
    /// Turns a track's ranked origins into groups. The largest get their stacks, until those have added
    /// `allowance` nodes and groups; the rest are summed by line, for as many lines again.
    pub fn name<'a>(
        &mut self,
        followed: &mut Followed,
        of: impl Fn(usize) -> ProcessOrigins<'a>,
        namer: &mut Namer,
        allowance: usize,
    ) {
        let largest = std::mem::take(&mut followed.origins);
        let (size_before, mut summed_by_line) = (self.size(), FastMap::default());
        let mut new_groups = vec![0; largest.len()];
        for (rank, (process, origin)) in largest.into_iter().enumerate() {
            let (of, has_room) =
                (of(process as usize), self.size() - size_before < allowance && rank < allowance);
            let label = namer.label(of, origin, Key::Line);
            let role = of.origins.traits_of(origin).role;
            new_groups[rank] = if has_room {
                let group = self.with_stack(namer, of, origin, label);
                self.groups.id(group)
            } else if let Some(&group) = summed_by_line.get(&(label.clone(), role)) {
                group
            } else if summed_by_line.len() < allowance / 4 {
                let group = self.summed(namer, of, origin, label.clone());
                *summed_by_line.entry((label, role)).or_insert(group)
            } else {
                self.summed(namer, of, origin, SMALL_LINES.into())
            };
        }
        followed.track.renumber(|rank| new_groups[rank as usize]);
    }

    pub fn finish(mut self) -> StackTable {
        let labels = (0..).zip(self.labels.into_values());
        StackTable {
            labels: labels
                .map(|(id, label)| (label, self.source_texts.remove(&id).flatten()))
                .collect(),
            frames: (0..)
                .zip(self.frames.into_values())
                .map(|(id, it)| (it, self.frame_texts.remove(&id).flatten()))
                .collect(),
            nodes: self.nodes.into_values(),
            groups: self.groups.into_values(),
        }
    }

    fn size(&self) -> usize {
        self.nodes.values().len() + self.groups.values().len()
    }

    fn line(&mut self, namer: &mut Namer, of: ProcessOrigins, label: Label) -> u32 {
        let id = self.labels.id(label);
        let read = || namer.source_text(of.run, of.process, self.labels.get(id));
        self.source_texts.entry(id).or_insert_with(read);
        id
    }

    fn with_stack(
        &mut self,
        namer: &mut Namer,
        of: ProcessOrigins,
        origin: u32,
        label: Label,
    ) -> Group {
        let (is_inherited, line) = (label.is_inherited, self.line(namer, of, label));
        let [function, operator, library] = [Key::Function, Key::Operator, Key::Library]
            .map(|key| self.labels.id(namer.label(of, origin, key)));
        let has_stack = of.origins.origins.get(origin).stack != 0;
        let frames = if has_stack { namer.stack(of, origin) } else { Vec::new() };
        let mut stack = if is_inherited || !has_stack { self.note(0, line) } else { 0 };
        for &frame in frames.iter().rev() {
            let frame = self.frame(namer, of, frame);
            stack = self.nodes.id([stack, frame]);
        }
        let named = |id: u32| &namer.named_frames()[id as usize];
        let has_operator = !self.labels.get(operator).name.starts_with('(');
        if has_operator && frames.first().is_some_and(|&frame| named(frame).binary.is_some()) {
            stack = self.note(stack, operator);
        }
        Group {
            stack,
            line,
            function,
            operator,
            library,
            of_tensor: self.of_tensor(namer, of, origin),
        }
    }

    /// From the namer's id to ours.
    fn frame(&mut self, namer: &mut Namer, of: ProcessOrigins, named: u32) -> u32 {
        *self.frame_ids.entry(named).or_insert_with(|| {
            let frame = namer.named_frames()[named as usize].clone();
            let line =
                frame.file.clone().zip(frame.line).filter(|_| frame.is_own).map(Label::of_line);
            let id = self.frames.id(TableFrame::Call(frame));
            self.frame_texts
                .insert(id, line.and_then(|it| namer.source_text(of.run, of.process, &it)));
            id
        })
    }

    fn summed(&mut self, namer: &mut Namer, of: ProcessOrigins, origin: u32, label: Label) -> u32 {
        let (line, remark) = (self.line(namer, of, label), self.labels.id(SMALL_STACKS.into()));
        let parent = self.note(0, remark);
        let stack = self.note(parent, line);
        let of_tensor = match self.of_tensor(namer, of, origin) {
            [0, ..] => [0; 4],
            [role, ..] => [role, remark, remark, remark],
        };
        self.groups.id(Group {
            stack,
            line,
            function: remark,
            operator: remark,
            library: remark,
            of_tensor,
        })
    }

    fn of_tensor(&mut self, namer: &mut Namer, of: ProcessOrigins, origin: u32) -> [u32; 4] {
        let labels = tensor_labels(namer, of, origin);
        labels.map_or([0; 4], |labels| labels.map(|it| self.labels.id(it.as_str().into())))
    }

    fn note(&mut self, parent: u32, label: u32) -> u32 {
        self.nodes.id([parent, self.frames.id(TableFrame::Note(label))])
    }
}
