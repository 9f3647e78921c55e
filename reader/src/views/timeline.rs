//! Each change of one account, written while the replay goes on.

use super::JSON_SCHEMA;
use super::rows::shown_name;
use crate::FastMap;
use crate::names::{Key, Label, Namer, Of};
use crate::replay::{Change, Event, Kind, Observer, Replayed, Step};
use crate::run::Run;
use crate::units;
use memhook_format::text::printable;
use std::io::{self, Write};

pub struct Options {
    pub account: usize,
    pub min_bytes: u64,
    pub limit: usize,
    pub is_json: bool,
}

/// What an ended process held, gathered into one row.
struct Departure {
    process: usize,
    time_ns: u64,
    delta_bytes: i64,
    total_bytes: u64,
}

pub struct Timeline<'a, 'run> {
    out: &'a mut dyn Write,
    run: &'run Run,
    /// From an earlier replay of the same request, whose origins are complete.
    replayed: &'a Replayed,
    namer: &'a mut Namer<'run>,
    options: Options,
    names: FastMap<(usize, u32), String>,
    departure: Option<Departure>,
    is_in_window: bool,
    row_count: usize,
    status: io::Result<()>,
}

impl<'a, 'run> Timeline<'a, 'run> {
    pub fn start(
        out: &'a mut dyn Write,
        run: &'run Run,
        replayed: &'a Replayed,
        namer: &'a mut Namer<'run>,
        options: Options,
    ) -> io::Result<Self> {
        let account = &replayed.accounts.list[options.account];
        if options.is_json {
            let [host, device, layer] =
                [&run.hosts[account.host], &account.device, &account.layer_name]
                    .map(|text| serde_json::json!(text));
            write!(
                out,
                r#"{{"schema": {JSON_SCHEMA}, "host": {host}, "device": {device}, "layer": {layer}, "rows": ["#
            )?;
        } else {
            writeln!(
                out,
                "{:>14} {:>12} {:>12}  origin in {}",
                "time (s)",
                "total",
                "change",
                printable(&account.label(run))
            )?;
        }
        let (names, departure) = Default::default();
        Ok(Self {
            out,
            run,
            replayed,
            namer,
            options,
            names,
            departure,
            is_in_window: false,
            row_count: 0,
            status: Ok(()),
        })
    }

    pub fn finish(self) -> io::Result<()> {
        self.status?;
        if self.options.is_json { writeln!(self.out, "\n]}}") } else { Ok(()) }
    }

    fn spell(label: &Label, is_json: bool) -> String {
        if is_json {
            serde_json::json!(label.name).to_string()
        } else {
            printable(&shown_name(label))
        }
    }

    fn is_shown(&self, delta_bytes: i64) -> bool {
        self.is_in_window
            && delta_bytes.unsigned_abs() >= self.options.min_bytes
            && !self.has_seen_enough()
    }

    fn write_row(
        &mut self,
        time_ns: u64,
        total_bytes: u64,
        delta_bytes: i64,
        name_key: (usize, u32),
    ) {
        let name = &self.names[&name_key];
        self.status = if self.options.is_json {
            let comma = if self.row_count == 0 { "" } else { "," };
            write!(
                self.out,
                "{comma}\n{{\"time_ns\": {time_ns}, \"total_bytes\": {total_bytes}, \"delta_bytes\": {delta_bytes}, \"name\": {name}}}"
            )
        } else {
            writeln!(
                self.out,
                "{:>14.6} {:>12} {:>12}  {name}",
                time_ns as f64 / 1e9,
                units::bytes(total_bytes),
                units::signed_bytes(delta_bytes)
            )
        };
        self.row_count += 1;
    }

    fn write_departure(&mut self) {
        // What is held when the run ends was never given back, and gets no row.
        let departure = self.departure.take().filter(|departure| {
            departure.time_ns < self.replayed.end_ns && self.is_shown(departure.delta_bytes)
        });
        if let Some(Departure { process, time_ns, delta_bytes, total_bytes }) = departure {
            let label = format!("({} ended)", self.run.processes[process].label());
            self.names.insert(
                (process, u32::MAX),
                Self::spell(&label.as_str().into(), self.options.is_json),
            );
            self.write_row(time_ns, total_bytes, delta_bytes, (process, u32::MAX));
        }
    }
}

impl Observer for Timeline<'_, '_> {
    fn step(&mut self, step: &Step) {
        let (&Change { time_ns, delta_bytes, origin, kind, .. }, process, total_bytes) =
            (step.change, step.process, step.total_bytes);
        match kind {
            _ if step.account != self.options.account => {}
            Kind::Abandon => {
                let earlier_bytes =
                    self.departure.as_ref().map_or(0, |departure| departure.delta_bytes);
                self.departure = Some(Departure {
                    process,
                    time_ns,
                    delta_bytes: earlier_bytes + delta_bytes,
                    total_bytes,
                });
            }
            Kind::Allocate | Kind::Free | Kind::Shrink => {
                self.write_departure();
                if self.is_shown(delta_bytes) {
                    let of = Of { process, origins: self.replayed.origins(process) };
                    let name = || {
                        Self::spell(&self.namer.label(of, origin, Key::Line), self.options.is_json)
                    };
                    self.names.entry((process, origin)).or_insert_with(name);
                    self.write_row(time_ns, total_bytes, delta_bytes, (process, origin));
                }
            }
            _ => {}
        }
    }

    fn event(&mut self, _: usize, _: Event, _: &Change) {
        self.write_departure();
    }

    fn open_window(&mut self, _: u64) {
        self.departure = None;
        self.is_in_window = true;
    }

    fn has_seen_enough(&self) -> bool {
        self.status.is_err() || (self.options.limit > 0 && self.row_count >= self.options.limit)
    }
}
