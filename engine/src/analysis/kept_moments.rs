//! Who held the bytes at those moments of a bounded run that no peak marks: at failures, at kills, and
//! at the end of each process.

use super::holdings::{Held, Holdings, Moment};
use crate::replay::{Burst, Change, Event, Kind, Observer, Step};
use crate::run::{Ended, Run};
use memhook_common::Renumbering;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Between two checkpoints. Beyond this, a moment replaces the one before it if they are alike.
const MAX_MOMENTS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct KeptMoment {
    /// `Failure` or `EndOf`.
    pub moment: Moment,
    pub time_ns: u64,
    pub holdings: Holdings,
}

#[derive(Default, Serialize, Deserialize)]
pub struct KeptMoments {
    /// In order of time.
    pub moments: Vec<KeptMoment>,
    /// The last moment, while its holdings still follow every change. A program may fail a million
    /// times, and so they are copied only when they must be.
    #[serde(skip)]
    latest: Option<KeptMoment>,
    /// What the processes that have ended left, with its account. By process.
    left: BTreeMap<usize, Vec<(usize, Held)>>,
}

fn process_of(moment: Moment) -> Option<usize> {
    if let Moment::Failure { process, .. } = moment { Some(process) } else { None }
}

impl KeptMoments {
    /// For `Moment::End`, from the holdings that were kept for another moment.
    pub fn until_end(self, live: &Holdings) -> Holdings {
        let mut holdings = live.for_later(Moment::End);
        holdings.recalled = self.left.into_values().flatten().collect();
        holdings
    }

    /// Keeps the first and the last failure, and those that matter.
    pub fn settle(&mut self, matters: impl Fn(Moment) -> bool) {
        self.moments.extend(
            self.latest.take().map(|it| KeptMoment { holdings: it.holdings.frozen(), ..it }),
        );
        let mut failures =
            self.moments.iter().map(|it| it.moment).filter(|&it| process_of(it).is_some());
        let ends = [failures.next(), failures.next_back()];
        self.moments.retain(|it| ends.contains(&Some(it.moment)) || matters(it.moment));
    }

    /// Those that a moment is of, or that held anything then.
    pub fn processes(&self) -> impl Iterator<Item = usize> {
        self.moments.iter().flat_map(|it| {
            let own = match it.moment {
                Moment::Failure { process, .. } | Moment::EndOf { process } => Some(process),
                _ => None,
            };
            it.holdings.processes().chain(own)
        })
    }

    pub fn left_in(&self, account: usize) -> impl Iterator<Item = Held> {
        self.left.values().flatten().filter(move |it| it.0 == account).map(|it| it.1)
    }

    pub fn left_by(&self, process: usize) -> &[(usize, Held)] {
        self.left.get(&process).map_or(&[], Vec::as_slice)
    }

    /// What one process left becomes another's. `renumber` gives it that one's origins.
    pub fn hand_down(
        &mut self,
        from: usize,
        to: usize,
        renumber: impl FnOnce(&mut [(usize, Held)]),
    ) {
        let mut given = self.left.remove(&from).unwrap_or_default();
        renumber(&mut given);
        let all = self.left.entry(to).or_default();
        all.extend(
            given.into_iter().map(|(account, held)| (account, Held { process: to, ..held })),
        );
        all.sort_by_key(|(account, held)| (*account, held.origin));
        all.dedup_by(|(account, held), (kept_account, kept)| {
            let is_same = (*account, held.origin) == (*kept_account, kept.origin);
            if is_same {
                (kept.bytes, kept.blocks) = (kept.bytes + held.bytes, kept.blocks + held.blocks);
            }
            is_same
        });
    }

    /// After `settle`.
    pub fn renumber_processes(&mut self, new: &Renumbering) {
        new.rekey(&mut self.left);
        self.left.values_mut().flatten().for_each(|(_, held)| new.apply(&mut held.process));
        for kept in &mut self.moments {
            kept.holdings.renumber_processes(new);
            if let Moment::Failure { process, .. } | Moment::EndOf { process } = &mut kept.moment {
                new.apply(process);
            }
        }
    }

    fn keep(&mut self, moment: Moment, time_ns: u64, live: &Holdings) {
        let mut holdings = match self.latest.take() {
            None => live.for_later(Moment::Now),
            Some(last) => {
                let is_first_failure = process_of(last.moment).is_some()
                    && self.moments.iter().all(|it| process_of(it.moment).is_none());
                let is_alike = process_of(last.moment) == process_of(moment);
                if self.moments.len() < MAX_MOMENTS || is_first_failure || !is_alike {
                    self.make_room(last.moment);
                    self.moments.push(KeptMoment { holdings: last.holdings.frozen(), ..last });
                }
                last.holdings
            }
        };
        holdings.hold_present();
        self.latest = Some(KeptMoment { moment, time_ns, holdings });
    }

    /// Among the newest, one that is like the coming one goes, or else the oldest.
    fn make_room(&mut self, coming: Moment) {
        let first_failure = self.moments.iter().position(|it| process_of(it.moment).is_some());
        let newest = (MAX_MOMENTS..self.moments.len()).filter(|&at| Some(at) != first_failure);
        let alike =
            newest.clone().find(|&at| process_of(self.moments[at].moment) == process_of(coming));
        if let Some(at) = alike.or(newest.min().filter(|_| self.moments.len() > 2 * MAX_MOMENTS)) {
            self.moments.remove(at);
        }
    }

    #[inline(always)]
    fn holdings(&mut self) -> impl Iterator<Item = &mut Holdings> {
        self.moments.iter_mut().chain(&mut self.latest).map(|it| &mut it.holdings)
    }
}

/// `live` are any holdings that follow the same replay. It passes each call on to them too.
pub struct MomentKeeper<'a, O> {
    pub run: &'a Run,
    pub kept: &'a mut KeptMoments,
    pub others: O,
    pub live: fn(&O) -> &Holdings,
}

impl<O: Observer> Observer for MomentKeeper<'_, O> {
    fn step(&mut self, step @ &Step { process, account, change, .. }: &Step) {
        self.others.step(step);
        self.kept.holdings().for_each(|it| it.step(step));
        if change.kind == Kind::Abandon {
            let (origin, bytes) = (change.origin, change.delta_bytes.unsigned_abs());
            let held = Held { process, origin, bytes, blocks: change.key };
            self.kept.left.entry(process).or_default().push((account, held));
        }
    }

    fn burst(&mut self, burst: &Burst) {
        self.others.burst(burst);
        self.kept.latest.iter_mut().for_each(|it| it.holdings.burst(burst));
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        let moment = match (event, self.run.processes[process].ended()) {
            (Event::Failure, _) => Some(Moment::Failure { process, number: change.key }),
            (Event::End, Ended::CutOff(_)) => Some(Moment::EndOf { process }),
            _ => None,
        };
        moment
            .into_iter()
            .for_each(|it| self.kept.keep(it, change.time_ns, (self.live)(&self.others)));
        self.others.event(process, event, change);
        self.kept.holdings().for_each(|it| it.event(process, event, change));
    }

    fn open_window(&mut self, time_ns: u64) {
        self.others.open_window(time_ns);
    }

    fn renumber_origins(&mut self, process: usize, new_id: &mut dyn FnMut(u32) -> u32) {
        self.others.renumber_origins(process, new_id);
        self.kept.holdings().for_each(|it| it.renumber_origins(process, new_id));
        let left = self.kept.left.get_mut(&process).into_iter().flatten();
        left.for_each(|(_, held)| held.origin = new_id(held.origin));
    }
}
