//! The replay of a bounded run's follower, and the answers that its checkpoints carry.

use super::saving::PendingRelease;
use crate::analysis::{
    Growth, GrowthObserver, HostLevels, KeptMoments, MomentKeeper, Outline, SampledSoFar,
    StepArchive, Steps,
};
use crate::names::Namer;
use crate::query::selection::Selection;
use crate::query::summary::Measures;
use crate::replay::{Detail, Observer, Replay, Stacks};
use crate::run::{Checkpoint, Follower, Run, Section};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Each series of the older timeline gets one point for so many bytes of the bound.
const BYTES_PER_POINT: u64 = 16 << 10;

pub(super) struct Answers {
    pub measures: Measures,
    pub growth: Growth,
    pub sampled: SampledSoFar,
    pub moments: KeptMoments,
    pub outline: Outline,
    pub step_rows: StepArchive,
}

impl Answers {
    fn new(keep_bytes: u64) -> Self {
        let point_count = (keep_bytes / BYTES_PER_POINT).clamp(64, 2048) as usize;
        Self {
            measures: Measures::new(Steps::default(), HostLevels::expecting_more()),
            growth: Growth::default(),
            sampled: SampledSoFar::new(point_count),
            moments: KeptMoments::default(),
            outline: Outline::new(point_count),
            step_rows: StepArchive::default(),
        }
    }

    fn of(checkpoint: &Checkpoint) -> Self {
        Self {
            measures: checkpoint.section(Section::Measures),
            growth: checkpoint.section(Section::Growth),
            sampled: checkpoint.section(Section::Sampled),
            moments: checkpoint.section(Section::Moments),
            outline: checkpoint.section(Section::Outline),
            step_rows: checkpoint.section(Section::StepRows),
        }
    }

    /// Those that follow `Section::Replay`.
    pub fn sections(&self) -> Result<[Vec<u8>; 6]> {
        Ok([
            Checkpoint::pack_section(&self.measures)?,
            Checkpoint::pack_section(&self.growth)?,
            Checkpoint::pack_section(&self.sampled)?,
            Checkpoint::pack_section(&self.moments)?,
            Checkpoint::pack_section(&self.outline)?,
            Checkpoint::pack_section(&self.step_rows)?,
        ])
    }

    pub fn observer<'a>(&'a mut self, run: &'a Run, namer: &'a mut Namer) -> impl Observer {
        let Self { measures, growth, moments, outline, step_rows, .. } = self;
        let measuring =
            MomentKeeper { run, kept: moments, others: measures, live: |it| &it.at_peak };
        ((measuring, GrowthObserver { run, growth, namer }), (outline, &mut step_rows.recent))
    }
}

pub struct Keeping {
    pub(super) follower: Follower,
    pub(super) replay: Replay,
    pub(super) answers: Answers,
    pub(super) namer: Namer,
    pub(super) checkpoint_path: PathBuf,
    /// All changes before this time are replayed.
    pub(super) reached_ns: u64,
    pub(super) folded_count: u64,
    pub(super) pending: PendingRelease,
}

impl Keeping {
    /// Goes on from the run's checkpoint, if it has one. The caller must be the folder's only follower.
    pub fn open(folder: &Path, tree: Option<&str>, keep_bytes: u64) -> Result<Self> {
        let mut run = Run::open_to_keep(folder, tree)?;
        ensure!(run.logs().all(|log| log.storage.own_file().is_some()), "a pack cannot be bounded");
        let whole = Selection::everything(&run);
        let detail =
            Detail { traits: true, shapes: true, heap_pins: true, ..Detail::of(Stacks::Whole) };
        let (replay, namer) =
            (Replay::new(&run, whole.request(detail.compacting())), whole.namer());
        let answers =
            run.checkpoint.as_deref().map_or_else(|| Answers::new(keep_bytes), Answers::of);
        let checkpoint_path = Checkpoint::path_for(&run).context("the run is in no folder")?;
        let (reached_ns, folded_count, pending) =
            (run.whole_from_ns(), run.folded_count(), PendingRelease::left_in(&run));
        run.checkpoint = None;
        let mut follower = Follower::new(run);
        pending.spent_files().for_each(|file| follower.pass_over(file));
        let mut keeping = Self {
            follower,
            replay,
            answers,
            namer,
            checkpoint_path,
            reached_ns,
            folded_count,
            pending,
        };
        keeping.refresh().map(|()| keeping)
    }

    pub fn run(&self) -> &Run {
        &self.follower.run
    }

    /// Takes in what has been written since, and replays none of it.
    pub(super) fn refresh(&mut self) -> Result<()> {
        self.follower.refresh_with_samples()?;
        let (run, replay) = (&mut self.follower.run, &mut self.replay);
        for process in &mut run.processes {
            process.may_go_on = process.log.is_being_written;
            if process.may_go_on {
                Arc::make_mut(&mut process.log).stop_before_unsaved_events();
            }
        }
        for process in replay.request.processes.len()..run.processes.len() {
            replay.request.processes.push(process);
            replay.add(run, process);
        }
        self.answers.sampled.catch_up(run, &replay.request);
        let sampled = self.answers.sampled.clone().finish(run);
        self.answers.measures.watch_for(run, &sampled, self.reached_ns);
        Ok(())
    }

    /// Replays the changes before this time.
    pub fn advance_to(&mut self, time_ns: u64) {
        self.reached_ns = time_ns.max(self.reached_ns).max(1);
        let run = &mut self.follower.run;
        self.replay.advance(
            run,
            &mut self.answers.observer(run, &mut self.namer),
            self.reached_ns - 1,
            &mut |_| {},
        );
        for (process, position) in self.replay.positions() {
            Arc::make_mut(&mut run.processes[process].log).give_up_passed(position);
        }
        self.give_up_samples();
    }
}
