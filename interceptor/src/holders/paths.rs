//! Spells out how the search came to a block. Paths that read the same are one holder.

use super::graph::{Edge, Map, push};
use super::search::{Origin, Root, Search, VisitId};
use super::steps;
use memhook_format::record::{MAX_TEXT_BYTES, holder_flags};

const MAX_STEPS: u32 = 24;
/// Once there are this many parts, a new path is cut off where it leaves the known ones.
const MAX_PARTS: usize = 20_000;
/// It stands for steps that are left out. The next step's own dot makes it three.
const GAP: &[u8] = b"..";
const OUTSIDE: &str = " (held by a running expression or native code)";
const UNTRACED: &str = " (not traced, to save time)";

/// An index into `Paths::parts`.
type PathId = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Holder {
    path: PathId,
    /// For garbage, the path along its cycle.
    cycle: Option<PathId>,
    /// What follows the path, if its root is unknown.
    remark: &'static str,
    pub flags: u64,
}

/// A path's last step.
struct Part {
    before: Option<PathId>,
    text: Vec<u8>,
    /// The `id` of the class of the object that the step leaves.
    class: usize,
    step_count: u32,
}

pub struct Paths<'a, 'g> {
    search: &'a Search<'a, 'g>,
    parts: Vec<Part>,
    ids: Map<(Option<PathId>, Vec<u8>), PathId>,
    /// Each is `None` under an unnamed root.
    holders: Vec<Option<Holder>>,
    /// For each visit, an index into `holders`, once it has been worked out.
    known: Vec<u32>,
}

impl<'a, 'g> Paths<'a, 'g> {
    pub fn new(search: &'a Search<'a, 'g>) -> Option<Self> {
        let mut known = Vec::new();
        known.try_reserve_exact(search.visits.len()).ok()?;
        known.resize(search.visits.len(), u32::MAX);
        Some(Self { search, parts: Vec::new(), ids: Map::default(), holders: Vec::new(), known })
    }

    pub fn holder_of(&mut self, mut id: VisitId) -> Option<Option<Holder>> {
        let mut unnamed = Vec::new();
        let mut holder = loop {
            let known = self.holders.get(self.known[id as usize] as usize);
            match (known, self.search.visits[id as usize].origin) {
                (Some(&known), _) => break known,
                (None, Origin::Root(root)) => {
                    let holder = self.holder_at_root(id, self.search.roots[root as usize])?;
                    break self.remember(id, holder)?;
                }
                (None, Origin::From(parent, edge)) => {
                    push(&mut unnamed, (parent, edge, std::mem::replace(&mut id, parent)))?;
                }
            }
        };
        for (parent, edge, id) in unnamed.into_iter().rev() {
            holder = holder.map(|holder| self.follow(holder, parent, edge, id));
            self.remember(id, holder)?;
        }
        Some(holder)
    }

    fn remember(&mut self, id: VisitId, holder: Option<Holder>) -> Option<Option<Holder>> {
        if self.holders.last() != Some(&holder) {
            push(&mut self.holders, holder)?;
        }
        self.known[id as usize] = self.holders.len() as u32 - 1;
        Some(holder)
    }

    fn holder_at_root(&mut self, id: VisitId, root: Root) -> Option<Option<Holder>> {
        let object = self.search.graph.object(self.search.visits[id as usize].vertex);
        let (text, cycle) = match root {
            Root::Unnamed => return Some(None),
            Root::Module { name } => (name.text().unwrap_or_default().into_owned(), None),
            Root::Local { call, name } => (steps::local(call, name), None),
            Root::Named(name) => (name.into(), None),
            Root::Outside | Root::Untraced => (steps::class_name(object), None),
            Root::Cycle(last) => (steps::class_name(object), self.holder_of(last)?),
        };
        Some(Some(Holder {
            path: self.part(None, text, 0),
            cycle: cycle.map(|it| self.first_step(it.path)),
            remark: match root {
                Root::Outside => OUTSIDE,
                Root::Untraced => UNTRACED,
                _ => "",
            },
            flags: if cycle.is_some() { holder_flags::GARBAGE } else { 0 },
        }))
    }

    fn follow(&mut self, mut holder: Holder, parent: VisitId, edge: Edge, id: VisitId) -> Holder {
        if edge == Edge::Graph || holder.flags & holder_flags::THROUGH_GRAPH != 0 {
            holder.flags |= holder_flags::THROUGH_GRAPH;
            return holder;
        }
        let step = steps::between(self.search, parent, edge, id);
        if step.leaves_traceback {
            holder.flags |= holder_flags::THROUGH_TRACEBACK;
        }
        if !step.text.is_empty() {
            holder.path = self.extend(holder.path, step.text, step.class);
        }
        holder
    }

    /// If a named step is taken a second time from the same class, this is a linked structure such
    /// as `node.next.next`. The path then goes back to the first such step, so that a chain of any
    /// length is one holder.
    fn extend(&mut self, path: PathId, text: Vec<u8>, class: usize) -> PathId {
        let is_same = |part: &Part| part.class == class && part.text == text && text != steps::ANY;
        let first_time = self.lineage(path).find(|&id| is_same(&self.parts[id as usize]));
        let last = &self.parts[path as usize];
        match first_time {
            Some(first) => self.part(Some(first), GAP.to_vec(), 0),
            None if last.step_count < MAX_STEPS => self.part(Some(path), text, class),
            None if last.text == b"..." => path,
            None => self.part(Some(path), b"...".to_vec(), 0),
        }
    }

    fn part(&mut self, before: Option<PathId>, text: Vec<u8>, class: usize) -> PathId {
        let key = (before, text);
        if let Some(&id) = self.ids.get(&key) {
            return id;
        }
        if let Some(before) = before.filter(|_| self.parts.len() >= MAX_PARTS) {
            return before;
        }
        let step_count = before.map_or(0, |it| self.parts[it as usize].step_count + 1);
        self.parts.push(Part { before, text: key.1.clone(), class, step_count });
        self.ids.insert(key, self.parts.len() as PathId - 1);
        self.parts.len() as PathId - 1
    }

    /// The path and each shorter one that it starts with.
    fn lineage(&self, path: PathId) -> impl Iterator<Item = PathId> {
        std::iter::successors(Some(path), |&id| self.parts[id as usize].before)
    }

    fn first_step(&self, path: PathId) -> PathId {
        self.lineage(path).find(|&id| self.parts[id as usize].step_count <= 1).unwrap_or(path)
    }

    fn spell(&self, path: PathId) -> Vec<u8> {
        let ids: Vec<_> = self.lineage(path).collect();
        ids.into_iter().rev().flat_map(|id| &self.parts[id as usize].text).copied().collect()
    }

    pub fn text(&self, holder: Holder) -> Vec<u8> {
        let mut text = self.spell(holder.path);
        if let Some(cycle) = holder.cycle {
            text.extend([b" (cycle: ", &self.spell(cycle)[..], b")"].concat());
        }
        text.extend(holder.remark.bytes());
        text.truncate(MAX_TEXT_BYTES);
        text
    }
}
