//! Finds sites whose live bytes keep growing.
//!
//! A site's level is read just before each of its allocations, so transients do not show. It is
//! growing if the floor of that level rises all through the later half of its growth, and if that
//! goes on until the program's own work is nearly over. Weights stop early; a cache levels off.

use crate::replay::{Change, Event, Kind, Observer, Step};

const MAX_POINTS: usize = 64;
/// The later half is cut into so many parts, each of which must rise.
const PARTS: usize = 4;
const MIN_GROWTH_BYTES: u64 = 32 << 10;
/// Small host blocks have rough times, so a shorter span may look like none.
const MIN_SPAN_NS: u64 = 1_000_000;

/// What `Growth` needs to know of an origin.
#[derive(Clone, Copy, Default)]
pub struct SiteOfOrigin {
    /// Counted from 0 in each process. Sites in different accounts differ.
    pub site: u32,
    /// The same for a line in all accounts.
    pub line: u32,
    pub is_own_code: bool,
    /// It is never a leak by its nature, as an import is not.
    pub is_exempt: bool,
    pub is_realloc: bool,
}

#[derive(Clone, Copy, Default)]
struct Point {
    bytes: u64,
    time_ns: u64,
    /// How many allocations the process's own code had made.
    work: u64,
    /// How often the allocating line had changed.
    switches: u64,
}

#[derive(Default)]
struct Series {
    live: [i64; 2],
    /// Each is the lowest of `readings_per_point` readings.
    points: Vec<Point>,
    readings_per_point: u64,
    readings_in_last: u64,
    /// The highest reading, the point that it is in, and what was live after that allocation.
    high: (Point, usize, [i64; 2]),
    /// When most of that was freed.
    released_ns: Option<u64>,
}

#[derive(Default)]
struct InProcess {
    sites: Vec<SiteOfOrigin>,
    series: Vec<Series>,
    now: Point,
    last_line: u32,
    /// The site and size of the last change, if it was a free.
    last_free: Option<(u32, u64)>,
    /// The first sign of life after the own code's last allocation, as when an interpreter shuts down.
    work_end_ns: Option<u64>,
}

pub struct GrowthRate {
    pub process: usize,
    pub site: u32,
    pub bytes: u64,
    pub blocks: u64,
    pub bytes_per_second: u64,
}

#[derive(Default)]
pub struct Growth {
    processes: Vec<InProcess>,
}

impl Growth {
    /// `sites` has an entry for each of the process's origins.
    pub fn follow(&mut self, process: usize, sites: Vec<SiteOfOrigin>) {
        crate::replay::grown(&mut self.processes, process, InProcess::default).sites = sites;
    }

    pub fn growing(&self) -> Vec<GrowthRate> {
        let of_process = |(process, state): (usize, &'_ InProcess)| {
            let rates = (0..).zip(&state.series).filter_map(move |(site, series)| {
                let [bytes, blocks] = series.high.2.map(|figure| figure as u64);
                Some(GrowthRate {
                    process,
                    site,
                    bytes,
                    blocks,
                    bytes_per_second: series.rate(state)?,
                })
            });
            rates.collect::<Vec<_>>()
        };
        self.processes.iter().enumerate().flat_map(of_process).collect()
    }
}

impl Series {
    fn read(&mut self, reading: Point) {
        if self.readings_in_last == self.readings_per_point {
            if self.points.len() == MAX_POINTS {
                let lower =
                    |pair: &[Point]| if pair[1].bytes < pair[0].bytes { pair[1] } else { pair[0] };
                self.points = self.points.chunks(2).map(lower).collect();
                self.readings_per_point *= 2;
                self.high.1 /= 2;
            }
            self.points.push(reading);
            (self.readings_per_point, self.readings_in_last) = (self.readings_per_point.max(1), 0);
        }
        self.readings_in_last += 1;
        if let Some(last) = self.points.last_mut().filter(|last| reading.bytes < last.bytes) {
            *last = reading;
        }
        if reading.bytes > self.high.0.bytes {
            (self.high, self.released_ns) = ((reading, self.points.len() - 1, self.live), None);
        }
    }

    /// Bytes per second, if the site is growing.
    fn rate(&self, process: &InProcess) -> Option<u64> {
        let (high, last, _) = self.high;
        if last < 2 * PARTS - 1 {
            return None;
        }
        // The lowest point from each boundary on.
        let floors: [Point; PARTS + 1] = std::array::from_fn(|part| {
            let from = last / 2 + (last - last / 2) * part / PARTS;
            self.points[from..=last].iter().copied().min_by_key(|point| point.bytes).unwrap_or(high)
        });
        let (first, end) = (floors[0], floors[PARTS]);
        let growth_bytes = end.bytes - first.bytes;
        let is_steady = floors
            .windows(2)
            .all(|pair| pair[1].bytes - pair[0].bytes > growth_bytes / (8 * PARTS as u64));

        let (span_ns, span_work) = (high.time_ns - first.time_ns, high.work - first.work);
        let work_end_ns = process.work_end_ns.unwrap_or(process.now.time_ns);
        let after_ns =
            work_end_ns.min(self.released_ns.unwrap_or(u64::MAX)).saturating_sub(high.time_ns);
        let after_work = process.now.work - high.work;
        // One step of a loop among others may well be followed by an evaluation or a report. A line
        // that grows all by itself is more likely to be loading something.
        let lasts = if high.switches - first.switches >= 2 * PARTS as u64 {
            after_work <= 2 * span_work + 16 && after_ns <= (4 * span_ns).max(1_000_000_000)
        } else {
            after_work <= span_work / 8 + 2 && after_ns <= span_ns / 2 + 20_000_000
        };
        let rate = u128::from(growth_bytes) * 1_000_000_000
            / u128::from((end.time_ns - first.time_ns).max(MIN_SPAN_NS));
        (growth_bytes >= MIN_GROWTH_BYTES && is_steady && lasts)
            .then(|| rate.try_into().unwrap_or(u64::MAX))
    }
}

impl Observer for Growth {
    fn step(&mut self, step: &Step) {
        let change = step.change;
        let Some(process) = self.processes.get_mut(step.process) else { return };
        let Some(&origin) = process.sites.get(change.origin as usize) else { return };
        if !matches!(change.kind, Kind::Allocate | Kind::Free | Kind::Shrink) {
            return;
        }
        let series =
            crate::replay::grown(&mut process.series, origin.site as usize, Series::default);
        let before_bytes = series.live[0] as u64;
        series.live = [series.live[0] + change.delta_bytes, series.live[1] + change.delta_blocks()];
        process.now.time_ns = change.time_ns;
        if change.kind != Kind::Allocate {
            process.last_free = Some((origin.site, change.delta_bytes.unsigned_abs()));
            if (series.live[0] as u64) < series.high.0.bytes / 2 {
                series.released_ns.get_or_insert(change.time_ns);
            }
            return;
        }
        if origin.is_own_code {
            process.now.work += 1;
            process.now.switches +=
                u64::from(std::mem::replace(&mut process.last_line, origin.line) != origin.line);
            process.work_end_ns = None;
        } else if process.now.work > 0 {
            process.work_end_ns.get_or_insert(change.time_ns);
        }
        // The free before a realloc is the same block, which has not gone.
        let moved =
            process.last_free.take().filter(|&(site, _)| origin.is_realloc && site == origin.site);
        if !origin.is_exempt {
            series.read(Point {
                bytes: before_bytes + moved.map_or(0, |(_, bytes)| bytes),
                ..process.now
            });
        }
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        if let (Some(process), Event::End) = (self.processes.get_mut(process), event) {
            process.now.time_ns = change.time_ns;
        }
    }

    fn open_window(&mut self, _: u64) {
        for series in self.processes.iter_mut().flat_map(|process| &mut process.series) {
            *series = Series { live: series.live, ..Series::default() };
        }
    }
}
