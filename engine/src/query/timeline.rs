//! Each change of one account. A first pass chooses the account, and a second hands out the rows.

use super::selection::{Pass, Selection};
use crate::analysis::Level;
use crate::names::{Key, Label, Namer};
use crate::replay::{Account, Change, Detail, Event, Interner, Kind, Observer, Stacks, Step};
use anyhow::Result;
use memhook_common::FastMap;
use std::io;

const THINNED: &str = "(events given up; a high or low of its stretch)";

pub struct Timeline<'a> {
    pub account: Account,
    /// Smaller changes get no row. The running total still has them.
    pub min_bytes: u64,
    id: usize,
    pass: Pass<'a, ()>,
    namer: Namer,
}

pub struct TimelineRow<'a> {
    pub time_ns: u64,
    pub total_bytes: u64,
    pub delta_bytes: i64,
    pub label: &'a Label,
    /// A small number that is the same for equal labels.
    pub label_id: usize,
}

pub fn timeline<'a>(selection: &Selection<'a>, min_bytes: u64) -> Result<Timeline<'a>> {
    let pass = selection.pass_for_default(Detail::of(Stacks::Lines), || ())?;
    let id = pass.default_account()?;
    Ok(Timeline::of(pass, id, min_bytes))
}

impl<'a> Timeline<'a> {
    /// The pass has kept lines, and has not compacted.
    pub(super) fn of(pass: Pass<'a, ()>, id: usize, min_bytes: u64) -> Self {
        let (account, namer) = (pass.replayed.accounts.list[id].clone(), pass.selection.namer());
        Self { account, min_bytes, id, pass, namer }
    }

    /// A `limit` of 0 is all.
    pub fn for_each_row(
        &mut self,
        limit: usize,
        sink: &mut dyn FnMut(TimelineRow) -> io::Result<()>,
    ) -> io::Result<()> {
        let (labels, label_ids, departure) = Default::default();
        let mut rows = RowMaker {
            pass: &self.pass,
            namer: &mut self.namer,
            account: self.id,
            min_bytes: self.min_bytes,
            rows_left: if limit == 0 { usize::MAX } else { limit },
            labels,
            label_ids,
            departure,
            is_in_window: false,
            sink,
            status: Ok(()),
        };
        rows.give_outline();
        self.pass.again(&mut rows);
        rows.status
    }

    pub fn warnings(&self) -> Vec<String> {
        self.pass.warnings(&self.namer)
    }
}

/// What an ended process held, gathered into one row.
struct Departure {
    process: usize,
    time_ns: u64,
    delta_bytes: i64,
    total_bytes: u64,
}

struct RowMaker<'a> {
    pass: &'a Pass<'a, ()>,
    namer: &'a mut Namer,
    account: usize,
    min_bytes: u64,
    rows_left: usize,
    labels: Interner<Label>,
    /// By process and origin.
    label_ids: FastMap<(usize, u32), u32>,
    departure: Option<Departure>,
    is_in_window: bool,
    sink: &'a mut dyn FnMut(TimelineRow) -> io::Result<()>,
    status: io::Result<()>,
}

impl RowMaker<'_> {
    fn is_shown(&self, delta_bytes: i64) -> bool {
        self.is_in_window && delta_bytes.unsigned_abs() >= self.min_bytes && !self.has_seen_enough()
    }

    fn give(&mut self, time_ns: u64, total_bytes: u64, delta_bytes: i64, label_id: u32) {
        let (label, label_id) = (self.labels.get(label_id), label_id as usize);
        self.status =
            (self.sink)(TimelineRow { time_ns, total_bytes, delta_bytes, label, label_id });
        self.rows_left -= 1;
    }

    /// The highs and lows that a bounded run has kept of its older events.
    fn give_outline(&mut self) {
        let (label_id, mut before_bytes) = (self.labels.id(THINNED.into()), 0);
        for Level { time_ns, bytes } in self.pass.outline(self.account) {
            if !self.has_seen_enough() {
                self.give(time_ns, bytes, bytes.wrapping_sub(before_bytes) as i64, label_id);
            }
            before_bytes = bytes;
        }
    }

    fn give_departure(&mut self) {
        // What is held when the run ends was never given back, and gets no row.
        let departure = self.departure.take().filter(|departure| {
            departure.time_ns < self.pass.replayed.end_ns && self.is_shown(departure.delta_bytes)
        });
        if let Some(Departure { process, time_ns, delta_bytes, total_bytes }) = departure {
            let name = format!("({} ended)", self.pass.selection.run.processes[process].label());
            let label_id = self.labels.id(name.as_str().into());
            self.give(time_ns, total_bytes, delta_bytes, label_id);
        }
    }
}

impl Observer for RowMaker<'_> {
    fn step(&mut self, &Step { process, account, total_bytes, change, .. }: &Step) {
        let Change { time_ns, delta_bytes, origin, kind, .. } = *change;
        match kind {
            _ if account != self.account => {}
            Kind::Abandon => {
                let delta_bytes =
                    delta_bytes + self.departure.as_ref().map_or(0, |it| it.delta_bytes);
                self.departure = Some(Departure { process, time_ns, delta_bytes, total_bytes });
            }
            Kind::Allocate | Kind::Free | Kind::Shrink => {
                self.give_departure();
                if self.is_shown(delta_bytes) {
                    let name = || {
                        self.labels.id(self.namer.label(self.pass.of(process), origin, Key::Line))
                    };
                    let label_id = *self.label_ids.entry((process, origin)).or_insert_with(name);
                    self.give(time_ns, total_bytes, delta_bytes, label_id);
                }
            }
            _ => {}
        }
    }

    fn event(&mut self, _: usize, _: Event, _: &Change) {
        self.give_departure();
    }

    fn open_window(&mut self, _: u64) {
        self.departure = None;
        self.is_in_window = true;
    }

    fn has_seen_enough(&self) -> bool {
        self.status.is_err() || self.rows_left == 0
    }
}
