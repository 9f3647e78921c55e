//! A total over time, thinned where the viewer could not load all its changes.

use super::tracks::{Holds, Track, Tracks};

pub struct Counter {
    track: Track,
    /// Of each such stretch, the highest and the last total are kept. With 0, all are.
    bucket_ns: u64,
    /// Each is a time and a total.
    highest_and_last: Option<[(u64, u64); 2]>,
}

/// How much room each counter has.
#[derive(Clone, Copy)]
pub struct Budget {
    pub max_points: u64,
    pub span_ns: u64,
}

impl Counter {
    pub fn add(
        tracks: &mut Tracks,
        parent: Option<Track>,
        name: &str,
        change_count: u64,
        budget: Budget,
    ) -> Self {
        let is_thinned = change_count > budget.max_points;
        let bucket_ns = if is_thinned { budget.span_ns / (budget.max_points / 2) + 1 } else { 0 };
        Self { track: tracks.add(parent, name, Holds::Bytes), bucket_ns, highest_and_last: None }
    }

    pub fn set(&mut self, tracks: &mut Tracks, time_ns: u64, total_bytes: u64) {
        let (point, bucket_ns) = ((time_ns, total_bytes), self.bucket_ns);
        match &mut self.highest_and_last {
            Some([highest, last]) if bucket_ns > 0 && last.0 / bucket_ns == time_ns / bucket_ns => {
                *last = point;
                if total_bytes > highest.1 {
                    *highest = point;
                }
            }
            _ => {
                self.flush(tracks);
                self.highest_and_last = Some([point; 2]);
            }
        }
    }

    pub fn flush(&mut self, tracks: &mut Tracks) {
        if let Some([highest, last]) = self.highest_and_last.take() {
            tracks.set(self.track, highest.0, highest.1);
            if last != highest {
                tracks.set(self.track, last.0, last.1);
            }
        }
    }
}
