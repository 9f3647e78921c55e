//! One stack, with its Python and native frames in call order.

use super::frames::Frames;
use crate::replay::{Link, Origins, RawFrame};

/// A stack's raw frames by kind, each list innermost first.
pub struct Parts {
    pub native: Vec<u32>,
    python: Vec<u32>,
    pub operator: Option<u32>,
    cut: Option<u32>,
}

impl Parts {
    pub fn of(origins: &Origins, stack: u32) -> Self {
        let [native, python] = [(); 2].map(|()| Vec::with_capacity(128));
        let mut parts = Self { native, python, operator: None, cut: None };
        parts.add(origins, stack);
        parts
    }

    fn add(&mut self, origins: &Origins, stack: u32) {
        for (_, link) in origins.links(stack) {
            match link {
                Link::Python(python) => self.add(origins, python),
                Link::Frame(frame) => match origins.frames.get(frame) {
                    RawFrame::Native { .. } => self.native.push(frame),
                    RawFrame::Python { .. } => self.python.push(frame),
                    RawFrame::Operator { .. } => self.operator = Some(frame),
                    RawFrame::Cut => self.cut = Some(frame),
                },
            }
        }
    }
}

/// Innermost first, without a walk of the native frames that they are joined with.
pub fn python_frames(origins: &Origins, stack: u32) -> impl Iterator<Item = u32> {
    let start = match origins.links(stack).next() {
        Some((_, Link::Python(python))) => python,
        _ => stack,
    };
    origins.links(start).filter_map(|(_, link)| match link {
        Link::Frame(id) if matches!(origins.frames.get(id), RawFrame::Python { .. }) => Some(id),
        _ => None,
    })
}

impl Frames<'_> {
    /// The named frames that a stack is shown as: innermost first, without the interpreter's own.
    pub fn shown(&mut self, stack: u32) -> Vec<u32> {
        self.shown_like_last(stack)
            .unwrap_or_else(|| self.shown_parts(Parts::of(self.origins, stack)))
    }

    /// Consecutive stacks mostly differ only inside the interpreter's innermost call. So the frames
    /// outside that call are reused from the last stack.
    fn shown_like_last(&mut self, stack: u32) -> Option<Vec<u32>> {
        let (origins, mut shown) = (self.origins, Vec::with_capacity(256));
        let mut links = origins.links(stack);
        let (_, Link::Python(python)) = links.next()? else { return None };
        let outer = loop {
            let (node, Link::Frame(frame)) = links.next()? else { return None };
            if self.is_evaluation(frame) {
                break [node, python];
            } else if !self.is_in(frame, |binary| binary.is_interpreter) {
                shown.extend(self.named_ids(frame));
            }
        };
        if self.known.last_outer.0 != outer {
            let mut parts = Parts::of(origins, outer[0]);
            parts.add(origins, python);
            self.known.last_outer = (outer, self.shown_parts(parts));
        }
        shown.extend(&self.known.last_outer.1);
        Some(shown)
    }

    fn shown_parts(&mut self, parts: Parts) -> Vec<u32> {
        let (woven, has_python) = (self.woven(&parts), !parts.python.is_empty());
        let mut shown = Vec::with_capacity(woven.len() + 8);
        for frame in parts.operator.into_iter().chain(woven).chain(parts.cut) {
            if !(has_python && self.is_in(frame, |binary| binary.is_interpreter)) {
                self.named_ids(frame).iter().for_each(|&named| shown.push(named));
            }
        }
        shown
    }

    /// The native frames with the Python ones among them, innermost first. Each native call of the
    /// interpreter runs one group of Python frames.
    ///
    /// ```text
    /// native   malloc  at::empty  _PyEval_EvalFrame  THPFunction_apply  _PyEval_EvalFrame  main
    /// Python                      [forward]                             [step, train]
    /// result   malloc  at::empty  forward            THPFunction_apply  step  train        main
    /// ```
    pub fn woven(&mut self, Parts { native, python, cut, .. }: &Parts) -> Vec<u32> {
        let origins = self.origins;
        let is_entry = |frame: &u32| {
            matches!(origins.frames.get(*frame), RawFrame::Python { is_entry: true, .. })
        };
        let group_count = python.split_inclusive(is_entry).count();
        let places = if group_count == 0 { Vec::new() } else { self.places(native, group_count) };
        let (mut woven, mut taken) = (Vec::with_capacity(native.len() + python.len()), 0);
        for (index, group) in python.split_inclusive(is_entry).enumerate() {
            // The innermost call may have no frame yet, so a whole stack is matched from its outer end.
            let place = match cut {
                Some(_) => places[index.min(places.len() - 1)],
                None => places[(places.len() - 1).saturating_sub(group_count - 1 - index)],
            };
            woven.extend_from_slice(&native[std::mem::replace(&mut taken, place)..place]);
            woven.extend_from_slice(group);
        }
        woven.extend_from_slice(&native[taken..]);
        woven
    }

    /// The positions in `native` before which Python frames go. There is at least one.
    fn places(&mut self, native: &[u32], group_count: usize) -> Vec<usize> {
        let mut places = Vec::with_capacity(group_count + 1);
        places.extend((0..native.len()).filter(|&at| self.is_evaluation(native[at])));
        // A greenlet runs on top of its parent's native frames, but has only its own Python frames.
        if let Some(&innermost) = places.first().filter(|_| places.len() > group_count)
            && let Some(base) = (innermost + 1..native.len())
                .find(|&at| self.is_in(native[at], |binary| binary.is_greenlet))
        {
            places.retain(|&place| place < base);
        }
        if places.is_empty() {
            let is_interpreter = |&frame: &u32| self.is_in(frame, |binary| binary.is_interpreter);
            places.push(native.iter().position(is_interpreter).unwrap_or(native.len()));
        }
        places
    }
}
