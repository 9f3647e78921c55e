//! The names that the page shows, each stored once: texts, frames, a tree of stacks, and sites.

use super::history::Followed;
use crate::FastMap;
use crate::names::{Frame, Key, Label, Namer, Of};
use crate::replay::{Interner, Replayed};
use crate::units::shortened;
use crate::views::rows;
use memhook_format::text::printable;
use serde_json::{Value, json};

const MAX_TEXT_CHARACTERS: usize = 300;
const SMALL_STACKS: &str = "(small stacks, summed by line)";
const SMALL_LINES: &str = "(small lines, summed)";

/// The page knows these by their numbers.
#[derive(Clone, Copy)]
enum FrameKind {
    Native,
    Python,
    OwnPython,
    OwnNative,
    /// An operator, or a remark in place of frames.
    Note,
}

/// All that the page can tell apart.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize)]
struct Site {
    stack: u32,
    line: u32,
    source: u32,
    function: u32,
    operator: u32,
    library: u32,
}

#[derive(Default)]
pub struct Sites {
    texts: Interner<String>,
    /// The function, the place and the kind.
    frames: Interner<[u32; 3]>,
    /// The parent and the frame. Id 0 is the root.
    stacks: Interner<[u32; 2]>,
    sites: Interner<Site>,
    /// The name and the source text of each line that has been shown.
    lines: FastMap<Label, (u32, u32)>,
}

impl Sites {
    pub fn text(&mut self, text: &str) -> u32 {
        self.texts.id(printable(&shortened(text, MAX_TEXT_CHARACTERS)))
    }

    /// Turns a track's origins into sites. The largest get their stacks, until those have added
    /// `allowance` nodes and sites; the rest are summed by line, for as many lines again.
    pub fn name(
        &mut self,
        followed: &mut Followed,
        replayed: &Replayed,
        namer: &mut Namer,
        allowance: usize,
    ) {
        let mut largest = followed.track.most_by_site();
        largest.sort_unstable_by_key(|&(origin, bytes)| (std::cmp::Reverse(bytes), origin));
        let (size_before, mut summed_by_line) = (self.size(), FastMap::default());
        let mut new_sites = vec![0; followed.origins.len()];
        for (rank, (position, _)) in largest.into_iter().enumerate() {
            let (process, origin) = followed.origins[position as usize];
            let of = Of { process, origins: replayed.origins(process) };
            let label = namer.label(of, origin, Key::Line);
            new_sites[position as usize] =
                if self.size() - size_before < allowance && rank < allowance {
                    let site = self.with_stack(namer, of, origin, &label);
                    self.sites.id(site)
                } else if let Some(&site) = summed_by_line.get(&label) {
                    site
                } else if summed_by_line.len() < allowance / 4 {
                    let site = self.summed(namer, process, &label);
                    *summed_by_line.entry(label).or_insert(site)
                } else {
                    self.summed(namer, process, &SMALL_LINES.into())
                };
        }
        followed.track.renumber(|position| new_sites[position as usize]);
    }

    fn size(&self) -> usize {
        self.stacks.values().len() + self.sites.values().len()
    }

    fn line(&mut self, namer: &mut Namer, process: usize, label: &Label) -> (u32, u32) {
        if let Some(&known) = self.lines.get(label) {
            return known;
        }
        let source = namer.source_text(process, label).unwrap_or_default();
        let line = (self.text(&rows::shown_name(label)), self.text(&source));
        *self.lines.entry(label.clone()).or_insert(line)
    }

    fn with_stack(&mut self, namer: &mut Namer, of: Of, origin: u32, label: &Label) -> Site {
        let (line, source) = self.line(namer, of.process, label);
        let [function, operator, library] = [Key::Function, Key::Operator, Key::Library]
            .map(|key| self.text(&rows::shown_name(&namer.label(of, origin, key))));
        let frames = namer.frames(of, of.origins.origins.get(origin).stack);
        let mut stack =
            if label.is_inherited || frames.is_empty() { self.note(0, line) } else { 0 };
        for frame in &frames {
            let frame = self.frame(frame);
            stack = self.stacks.id([stack, frame]);
        }
        let has_operator = !self.texts.get(operator).starts_with('(');
        if has_operator && frames.last().is_some_and(|frame| frame.binary.is_some()) {
            stack = self.note(stack, operator);
        }
        Site { stack, line, source, function, operator, library }
    }

    fn summed(&mut self, namer: &mut Namer, process: usize, label: &Label) -> u32 {
        let ((line, source), remark) = (self.line(namer, process, label), self.text(SMALL_STACKS));
        let parent = self.note(0, remark);
        let stack = self.note(parent, line);
        let (function, operator, library) = (remark, remark, remark);
        self.sites.id(Site { stack, line, source, function, operator, library })
    }

    fn note(&mut self, parent: u32, text: u32) -> u32 {
        self.stacks.id([parent, self.frames.id([text, 0, FrameKind::Note as u32])])
    }

    fn frame(&mut self, frame: &Frame) -> u32 {
        let kind = match frame {
            Frame { is_own: true, binary: None, .. } => FrameKind::OwnPython,
            Frame { is_own: true, .. } => FrameKind::OwnNative,
            Frame { binary: None, file: Some(_), .. } => FrameKind::Python,
            Frame { binary: None, .. } if !frame.function.starts_with("0x") => FrameKind::Note,
            _ => FrameKind::Native,
        };
        let place = frame.location().or(frame.binary.clone()).unwrap_or_default();
        let place = self.text(&rows::shown_name(&place.as_str().into()));
        let function = self.text(&frame.function);
        self.frames.id([function, place, kind as u32])
    }

    pub fn to_json(&self) -> Value {
        json!({
            "texts": self.texts.values(),
            "frames": self.frames.values(),
            "stacks": self.stacks.values(),
            "sites": self.sites.values(),
        })
    }
}
