//! Slices that may overlap in any way. On one track they must nest, so each open slice has a track
//! to itself; the viewer stacks tracks of one name into one.

use super::tracks::{Holds, Track, Tracks};
use std::collections::{BTreeMap, BTreeSet};

pub struct Slices {
    parent: Track,
    name: String,
    open: BTreeMap<u64, Track>,
    idle: BTreeSet<Track>,
}

impl Slices {
    pub fn new(parent: Track, name: String) -> Self {
        Self { parent, name, open: BTreeMap::new(), idle: BTreeSet::new() }
    }

    /// The track for a new slice, which is known by `key` until it ends.
    pub fn open(&mut self, tracks: &mut Tracks, key: u64) -> Track {
        let add = || tracks.add(Some(self.parent), &self.name, Holds::Events);
        let track = self.idle.pop_first().unwrap_or_else(add);
        self.open.insert(key, track);
        track
    }

    pub fn end(&mut self, tracks: &mut Tracks, key: u64, time_ns: u64, labels: &[(&str, String)]) {
        if let Some(track) = self.open.remove(&key) {
            tracks.end(track, time_ns, labels);
            self.idle.insert(track);
        }
    }

    pub fn end_all(&mut self, tracks: &mut Tracks, time_ns: u64) {
        std::mem::take(&mut self.open)
            .into_values()
            .for_each(|track| tracks.end(track, time_ns, &[]));
    }
}
