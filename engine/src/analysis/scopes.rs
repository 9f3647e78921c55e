//! Gives each of several observers a replay of only some of the processes, all in one pass.

use crate::replay::{Burst, Change, Event, Kind, Observer, Step};
use memhook_common::grown;

struct Scope<O> {
    observer: O,
    /// By account, of its processes alone.
    totals: Vec<u64>,
}

pub struct Scopes<O> {
    scopes: Vec<Scope<O>>,
    /// By process, the positions of its scopes.
    of_process: Vec<Vec<usize>>,
}

impl<O> Scopes<O> {
    /// Each observer comes with its processes.
    pub fn new<'a>(observers: impl Iterator<Item = (&'a [usize], O)>) -> Self {
        let (mut scopes, mut of_process) = (Vec::new(), Vec::new());
        for (processes, observer) in observers {
            processes
                .iter()
                .for_each(|&it| grown(&mut of_process, it, Vec::new).push(scopes.len()));
            scopes.push(Scope { observer, totals: Vec::new() });
        }
        Self { scopes, of_process }
    }

    /// For observers that have seen the run's start already: `totals` gives what each one knows.
    pub fn going_on(mut self, totals: impl Fn(&O) -> Vec<u64>) -> Self {
        self.scopes.iter_mut().for_each(|scope| scope.totals = totals(&scope.observer));
        self
    }

    pub fn into_observers(self) -> impl Iterator<Item = O> {
        self.scopes.into_iter().map(|scope| scope.observer)
    }

    #[inline(always)]
    fn each(&mut self, process: usize, mut visit: impl FnMut(&mut Scope<O>)) {
        for &position in self.of_process.get(process).into_iter().flatten() {
            visit(&mut self.scopes[position]);
        }
    }
}

impl<O: Observer> Observer for Scopes<O> {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        self.each(step.process, |Scope { observer, totals }| {
            let total = grown(totals, step.account, || 0);
            if !matches!(step.change.kind, Kind::Gauge(_)) {
                *total = total.wrapping_add_signed(step.change.delta_bytes);
            }
            observer.step(&Step { total_bytes: *total, ..*step });
        });
    }

    fn burst(&mut self, burst: &Burst) {
        self.each(burst.process, |Scope { observer, totals }| {
            let total = grown(totals, burst.account, || 0);
            observer.burst(&Burst { total_before_bytes: *total, ..*burst });
            *total = total.wrapping_add_signed(burst.sums.delta_bytes);
        });
    }

    fn event(&mut self, process: usize, event: Event, change: &Change) {
        self.each(process, |scope| scope.observer.event(process, event, change));
    }

    fn open_window(&mut self, time_ns: u64) {
        self.scopes.iter_mut().for_each(|scope| scope.observer.open_window(time_ns));
    }

    fn renumber_origins(&mut self, process: usize, new_id: &mut dyn FnMut(u32) -> u32) {
        self.each(process, |scope| scope.observer.renumber_origins(process, new_id));
    }
}
