//! A list of frames, outermost first, of which the log gets only what has changed.

#[derive(Default)]
pub struct Path<Frame> {
    /// The first `depth` are the current stack. Any further ones are left from a deeper stack, and
    /// are kept since the program often returns to it.
    frames: Vec<Frame>,
    depth: usize,
    /// How many of the first `frames` are the same as in the path that the log has.
    shared_count: usize,
    logged_depth: usize,
}

impl<Frame: Copy + PartialEq> Path<Frame> {
    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn outermost(&self) -> Option<Frame> {
        self.frames[..self.depth].first().copied()
    }

    /// `depth` must not be beyond the present one.
    pub fn truncate(&mut self, depth: usize) {
        self.depth = depth;
    }

    /// Reserves room for `count` more frames. False if memory has run out.
    #[inline(always)]
    pub fn make_room(&mut self, count: usize) -> bool {
        self.frames.try_reserve((self.depth + count).saturating_sub(self.frames.len())).is_ok()
    }

    #[inline(always)]
    pub fn push(&mut self, frame: Frame) {
        if self.frames.get(self.depth) != Some(&frame) {
            self.frames.truncate(self.depth);
            self.frames.push(frame);
            self.shared_count = self.shared_count.min(self.depth);
        }
        self.depth += 1;
    }

    pub fn is_as_logged(&self) -> bool {
        self.depth == self.logged_depth && self.depth == self.shared_count
    }

    /// Calls `write` for each frame that the log lacks, and always for the innermost. Its arguments
    /// are the number of logged frames to drop first, the frame, and whether that is the innermost.
    #[inline(always)]
    pub fn log(&mut self, mut write: impl FnMut(u64, Frame, bool)) {
        let kept = self.shared_count.min(self.depth.saturating_sub(1));
        let mut dropped = (self.logged_depth - kept) as u64;
        for (depth, &frame) in (kept + 1..).zip(&self.frames[kept..self.depth]) {
            write(std::mem::take(&mut dropped), frame, depth == self.depth);
        }
        (self.shared_count, self.logged_depth) = (self.depth, self.depth);
    }

    /// Makes the next `log` write every frame. This is needed once an address or a code number may
    /// have come to mean something else.
    pub fn forget(&mut self) {
        self.frames.clear();
        (self.depth, self.shared_count) = (0, 0);
    }
}
