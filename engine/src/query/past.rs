//! Where a question's observers start. For most runs that is from nothing. For a bounded run it is
//! from its checkpoint, and what that has not kept gets a message in place of an answer.

use super::selection::{Pass, Selection};
use super::summary::Measures;
use crate::analysis::{
    Growth, GrowthScope, History, Holdings, HostLevels, KeptMoments, Level, Moment, Outline,
    Recalled, RowsFor, Sampled, StepArchive, StepRow, Steps, Totals,
};
use crate::log::LocalAccount;
use crate::names::Key;
use crate::replay::{Account, Detail, Replay, Request};
use crate::run::{Checkpoint, Section};
use anyhow::{Error, Result, anyhow};
use memhook_common::units::{exact_time, time};

impl<'a> Selection<'a> {
    /// Only for a question about the whole of a bounded run.
    pub(super) fn past(&self) -> Option<&'a Checkpoint> {
        self.run.checkpoint.as_deref().filter(|_| self.request.from_ns == 0)
    }

    /// The part that has every event.
    pub(super) fn recent(&self) -> Self {
        let mut recent = self.clone();
        recent.request = Request {
            from_ns: self.request.from_ns.max(self.run.whole_from_ns()),
            ..recent.request
        };
        recent
    }

    fn kept_measures(&self) -> Option<Measures> {
        self.past().map(|it| it.section(Section::Measures))
    }

    fn kept_moments(&self) -> KeptMoments {
        self.past().map(|it| it.section(Section::Moments)).unwrap_or_default()
    }

    pub(super) fn measures(&self, sampled: &Sampled) -> Measures {
        let new = || Measures::new(self.numbered_steps(RowsFor::None), HostLevels::default());
        let mut measures = self.kept_measures().unwrap_or_else(new);
        measures.watch_for(self.run, sampled, self.run.whole_from_ns());
        measures
    }

    pub(super) fn totals(&self) -> Totals {
        self.kept_measures().map_or_else(|| Totals::new(0), |it| it.totals)
    }

    pub(super) fn growth(&self, scope: GrowthScope) -> Growth {
        self.past().map_or_else(|| Growth::new(scope), |it| it.section(Section::Growth))
    }

    pub(super) fn steps_with_rows(&self, rows_for: RowsFor) -> Steps {
        let kept = self.past().map(|it| it.section::<StepArchive>(Section::StepRows).recent);
        kept.unwrap_or_else(|| self.numbered_steps(rows_for))
    }

    /// With a bounded run's older ones.
    pub(super) fn step_rows(
        &self,
        steps: &Steps,
        process: usize,
        account: usize,
    ) -> Result<Option<(LocalAccount, Vec<StepRow>)>> {
        let Some((local, recent)) = steps.rows(process, account) else { return Ok(None) };
        let archive = self.past().map(|it| it.section::<StepArchive>(Section::StepRows));
        let old = archive.map(|it| it.old_rows(process, steps.has_optimizer(process), account));
        let mut rows = [&old.transpose()?.unwrap_or_default(), recent].concat();
        rows.retain(|row| row.end_ns >= self.request.from_ns);
        Ok(Some((local, rows)))
    }

    /// New ones, which go on counting where the checkpoint's have stopped.
    pub(super) fn numbered_steps(&self, rows_for: RowsFor) -> Steps {
        let kept =
            self.run.checkpoint.as_ref().map(|it| it.section::<Measures>(Section::Measures).steps);
        kept.unwrap_or_default().numbering_as(rows_for)
    }

    /// `time_ns` is that of a failure or a kill.
    pub(super) fn holdings(&self, moment: Moment, time_ns: u64) -> Result<Holdings> {
        let Some(Measures { at_peak, .. }) = self.kept_measures() else {
            return Ok(Holdings::new(moment));
        };
        let mut kept = self.kept_moments().moments.into_iter();
        match (moment, kept.find(|it| it.moment == moment)) {
            (_, Some(kept)) => Ok(kept.holdings),
            (Moment::Peak, _) => Ok(at_peak),
            (Moment::End, _) => Ok(self.kept_moments().until_end(&at_peak)),
            (Moment::Failure { .. }, _) if time_ns < self.run.whole_from_ns() => {
                Err(self.given_up(time_ns, &format!("the failure at {}", time(time_ns))))
            }
            (Moment::EndOf { process }, _) if self.run.processes[process].log.has_no_file => {
                Err(self.given_up(time_ns, &format!("the kill at {}", time(time_ns))))
            }
            _ => Ok(at_peak.for_later(moment)),
        }
    }

    pub(super) fn kept_moment_at(&self, time_ns: u64) -> Option<Moment> {
        self.kept_moments().moments.iter().find(|it| it.time_ns == time_ns).map(|it| it.moment)
    }

    /// Each by its process and number.
    pub(super) fn kept_failures(&self) -> Vec<(usize, u64)> {
        self.kept_moments().moments.iter().filter_map(|it| failure_of(it.moment)).collect()
    }

    /// Each account with its peak and the time of that, if the peak is among what was given up.
    fn kept_peaks(&self) -> Vec<(Account, (u64, u64))> {
        if self.past().is_none() {
            return Vec::new();
        }
        let (mut totals, whole) = (self.totals(), Selection::everything(self.run));
        let replay = Replay::new(self.run, whole.request(Detail::default()));
        let accounts = replay.finish(self.run, &mut totals, &mut |_| {}).accounts.list;
        let figures =
            accounts.into_iter().enumerate().map(|(id, account)| (account, totals.of(id)));
        let old = figures
            .filter(|(_, it)| it.peak_bytes > 0 && it.peak_time_ns < self.run.whole_from_ns());
        old.map(|(account, it)| (account, (it.peak_bytes, it.peak_time_ns))).collect()
    }

    pub(super) fn kept_peak_of(&self, account: &Account) -> Option<(u64, u64)> {
        self.kept_peaks().into_iter().find(|it| it.0 == *account).map(|it| it.1)
    }

    /// Gives a history the past of its accounts, whose ids these are.
    pub(super) fn recall(&self, history: &mut History, accounts: impl Iterator<Item = usize>) {
        let Some((checkpoint, measures)) = self.past().zip(self.kept_measures()) else { return };
        let (outline, kept) =
            (checkpoint.section::<Outline>(Section::Outline), self.kept_moments());
        for (position, id) in accounts.enumerate() {
            let (time_ns, held) =
                (measures.totals.of(id).peak_time_ns, measures.at_peak.in_account(id));
            let peak =
                Some(Recalled { time_ns, held, failure: None }).filter(|it| !it.held.is_empty());
            let others = kept.moments.iter().map(|it| Recalled {
                time_ns: it.time_ns,
                held: it.holdings.in_account(id),
                failure: failure_of(it.moment),
            });
            let moments = peak.into_iter().chain(others).collect();
            history.recall_left(position, kept.left_in(id));
            history.recall(position, &outline.levels(id), moments, self.run.whole_from_ns());
        }
    }

    /// Names the nearest moments that are kept.
    pub(super) fn given_up(&self, time_ns: u64, what: &str) -> Error {
        let whole =
            Selection { accounts: self.accounts.clone(), ..Selection::everything(self.run) };
        let peaks =
            whole.kept_peaks().into_iter().filter(|it| self.accounts.matches(self.run, &it.0));
        let peaks = peaks.map(|(it, (_, time_ns))| {
            let flags = format!("--at peak --device {} --layer {}", it.device, it.layer_name);
            (time_ns, format!("the peak of {} at {} ({flags})", it.label(self.run), time(time_ns)))
        });
        let others = whole.kept_moments().moments.into_iter().map(|it| {
            let kind = if failure_of(it.moment).is_some() { "failure" } else { "kill" };
            (
                it.time_ns,
                format!("the {kind} at {} (--at {})", time(it.time_ns), exact_time(it.time_ns)),
            )
        });
        let (before, after): (Vec<_>, Vec<_>) = peaks.chain(others).partition(|it| it.0 <= time_ns);
        let nearest = before.into_iter().max().into_iter().chain(after.into_iter().min());
        let nearest: String = nearest.map(|it| it.1 + ", ").collect();
        anyhow!(
            "{}: {what} is among the events that this bounded run has given up. The nearest moments that it keeps are {nearest}{}all from {} on",
            self.run.name,
            if nearest.is_empty() { "" } else { "and " },
            exact_time(self.run.whole_from_ns())
        )
    }

    pub(super) fn only_recently(&self, what: &str) -> Error {
        let from = exact_time(self.run.whole_from_ns());
        anyhow!(
            "{}: this bounded run keeps {what} only from {from} on; add --from {from}, or a later time",
            self.run.name
        )
    }

    pub(super) fn check_stretch_is_kept(&self) -> Result<()> {
        let (Request { from_ns, to_ns, .. }, whole_from_ns) =
            (&self.request, self.run.whole_from_ns());
        match (*from_ns, *to_ns) {
            (0, u64::MAX) => Ok(()),
            (from_ns, _) if from_ns >= whole_from_ns => Ok(()),
            (0, to_ns) if to_ns < whole_from_ns => Err(self.given_up(to_ns, &time(to_ns))),
            (0, _) => Err(self.only_recently("the figures of a part of the run")),
            (from_ns, _) => Err(self.given_up(from_ns, &time(from_ns))),
        }
    }

    pub(super) fn check_processes_are_kept(&self) -> Result<()> {
        match self.past() {
            Some(_) if self.processes().len() < self.run.processes.len() => {
                Err(self.only_recently("what --pid and --rank need"))
            }
            _ => Ok(()),
        }
    }

    /// A checkpoint does not say these of its live blocks, so no later moment is known by them either.
    pub(super) fn is_key_kept(&self, key: Key) -> bool {
        self.run.checkpoint.is_none() || !matches!(key, Key::Range | Key::Thread | Key::Size)
    }

    pub(super) fn check_key_is_kept(&self, key: Key) -> Result<()> {
        self.is_key_kept(key).then_some(()).ok_or_else(|| {
            anyhow!("{}: a bounded run does not keep the {} of its older blocks; group by line, stack, role or module", self.run.name, key.name())
        })
    }

    fn has_own_rules(&self) -> bool {
        let rules = &self.request.ownership.rules;
        self.past().is_some() && !(rules.include.is_empty() && rules.exclude.is_empty())
    }

    /// Growth is followed under a name, and the checkpoint has only the default one.
    pub(super) fn check_growth_is_kept(&self, key: Key) -> Result<()> {
        self.check_key_is_kept(key)?;
        if self.has_own_rules() || (self.past().is_some() && key != Key::Line) {
            return Err(self.only_recently("what leaks need for --by, --own and --not-own"));
        }
        Ok(())
    }

    pub(super) fn lack_of_own_names(&self) -> Option<String> {
        self.has_own_rules().then(|| {
            "in a bounded run, --own and --not-own do not change the lines of leaks".into()
        })
    }
}

impl<O> Pass<'_, O> {
    /// For a question about the whole of a bounded run: the levels before its events are whole.
    pub fn outline(&self, account: usize) -> Vec<Level> {
        let outline = self.selection.past().map(|it| it.section::<Outline>(Section::Outline));
        let mut levels = outline.map(|it| it.levels(account)).unwrap_or_default();
        // What is held when the run ends was never given back.
        levels.pop_if(|it| it.time_ns >= self.replayed.end_ns && it.bytes == 0);
        levels
    }
}

fn failure_of(moment: Moment) -> Option<(usize, u64)> {
    if let Moment::Failure { process, number } = moment { Some((process, number)) } else { None }
}
