//! The one pass that a summary takes. It can pause, be saved, and go on in another process.

use super::assemble::Measured;
use super::data::{Summary, SummaryOptions};
use super::measures::Measures;
use crate::analysis::{Growth, GrowthObserver, GrowthScope, Sampled};
use crate::names::{Key, Namer};
use crate::query::rows::RowOptions;
use crate::query::selection::Selection;
use crate::replay::{Detail, Replay, SavedReplay, Stacks};
use anyhow::{Context, Result, ensure};

pub fn summary(selection: &Selection, options: SummaryOptions) -> Result<Summary> {
    SummaryInProgress::new(selection, options).finish()
}

/// A summary with its `leaks`.
pub fn leaks(selection: &Selection, key: Key, options: RowOptions) -> Result<Summary> {
    crate::query::holders::refuse(key)?;
    summary(selection, SummaryOptions { leaks: Some(options), leak_key: key, ..Default::default() })
}

pub struct SummaryInProgress<'a> {
    selection: Selection<'a>,
    options: SummaryOptions,
    replay: Replay,
    measures: Measures,
    sampled: Sampled,
    growth: Option<Growth>,
    namer: Namer,
}

/// What a saved state depends on: the release, the stretch of time, whether the host and its heap are wanted, the
/// rules for own code, and the processes.
type Identity = (String, [u64; 2], [bool; 2], [Vec<String>; 2], Vec<(usize, u32, u64)>);

fn identity(Selection { run, accounts, request, .. }: &Selection) -> Identity {
    let about =
        |&id: &usize| (id, run.processes[id].info.pid, run.processes[id].info.start_monotonic_ns);
    let own = request.ownership.rules.clone();
    (
        env!("CARGO_PKG_VERSION").into(),
        [request.from_ns, request.to_ns],
        [accounts.may_match_host(), accounts.may_match_heap()],
        [own.include, own.exclude],
        request.processes.iter().map(about).collect(),
    )
}

fn detail(selection: &Selection, options: SummaryOptions) -> Detail {
    let of_key = options.leak_key.detail();
    let has_lines = options.lines.is_some() || options.needs_growth();
    Detail {
        // The host's growth is measured against all the program's work there, of which the heap shows most.
        skips_heap: !match options.needs_growth() {
            true => selection.accounts.may_match_host(),
            false => selection.accounts.may_match_heap(),
        },
        stacks: of_key.stacks.max(Stacks::Lines).min(if has_lines {
            Stacks::Whole
        } else {
            Stacks::None
        }),
        traits: options.has_tensors || options.needs_growth(),
        heap_pins: options.has_findings && !selection.run.samples.is_empty(),
        ..of_key.compacting()
    }
}

impl<'a> SummaryInProgress<'a> {
    pub fn new(selection: &Selection<'a>, options: SummaryOptions) -> Self {
        let sampled = selection.sampled();
        let scope = GrowthScope {
            key: options.leak_key,
            skips_host: !selection.accounts.may_match_host(),
            is_for_findings_only: options.leaks.is_none(),
        };
        let (measures, growth) = (
            Measures::new(selection.run, &sampled),
            options.needs_growth().then(|| Growth::new(scope)),
        );
        Self::of(selection, sampled, (options, SavedReplay::default(), measures, growth))
    }

    fn of(
        selection: &Selection<'a>,
        sampled: Sampled,
        (options, saved, measures, growth): (SummaryOptions, SavedReplay, Measures, Option<Growth>),
    ) -> Self {
        let request = selection.request(detail(selection, options));
        let (replay, namer) = (Replay::restore(selection.run, request, saved), selection.namer());
        Self { selection: selection.clone(), options, replay, measures, sampled, growth, namer }
    }

    /// Replays up to this time of the run.
    pub fn advance_to(&mut self, time_ns: u64) {
        let run = self.selection.run;
        let growth = self.growth.as_mut().map(|growth| GrowthObserver {
            run,
            growth,
            namer: &mut self.namer,
        });
        self.replay.advance(run, &mut (&mut self.measures, growth), time_ns, &mut |_| {});
    }

    /// The replay's state and all answers so far. It needs none of the chunks that were read.
    pub fn save(&self) -> Result<Vec<u8>> {
        let state = (self.options, self.replay.to_save(), &self.measures, &self.growth);
        let mut bytes = postcard::to_stdvec(&(identity(&self.selection), state))?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Ok(bytes)
    }

    pub fn restore(selection: &Selection<'a>, bytes: &[u8]) -> Result<Self> {
        let checked = bytes
            .split_last_chunk()
            .filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
        let (body, _) = checked.context("the saved state is damaged")?;
        let (saved_identity, state) = postcard::take_from_bytes::<Identity>(body)?;
        ensure!(
            saved_identity == identity(selection),
            "the saved state is of another run, other filters or another release"
        );
        Ok(Self::of(selection, selection.sampled(), postcard::from_bytes(state)?))
    }

    pub fn finish(self) -> Result<Summary> {
        let Self { selection, options, replay, mut measures, sampled, mut growth, mut namer } =
            self;
        let observer = growth.as_mut().map(|growth| GrowthObserver {
            run: selection.run,
            growth,
            namer: &mut namer,
        });
        let replayed = selection.finish(replay, &mut (&mut measures, observer));
        let (selection, replayed, measures) = (&selection, &replayed, &measures);
        Measured { selection, replayed, measures, sampled: &sampled, growth: growth.as_ref() }
            .checked(options, &mut namer)
    }
}
