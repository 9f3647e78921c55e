//! Gathers one process's imported events, in any order, and writes them as a log.

use crate::log::LogWriter;
use memhook_common::FastMap;
use memhook_format::header::Ending;
use memhook_format::note::{Note, ProcessInfo};
use memhook_format::record::Record;
use std::io::{self, Cursor};

pub const LOCAL_HOST: &str = "localhost";

#[derive(Clone, PartialEq, Eq, Hash)]
enum Definition {
    Code { file: Vec<u8>, function: Vec<u8> },
    Frame { parent: u64, code: u64, line: u64 },
    Operator { parent: u64, name: Vec<u8> },
}

impl Definition {
    fn record(&self) -> Record<&[u8]> {
        match *self {
            Self::Code { ref file, ref function } => Record::PythonCode { file, function },
            Self::Frame { parent, code, line } => Record::ImportedFrame { parent, code, line },
            Self::Operator { parent, ref name } => Record::OperatorName { parent, name },
        }
    }
}

pub struct Event {
    pub unix_us: u64,
    pub record: Record<&'static [u8]>,
    /// Where a free came from, which its record has no room for.
    pub free_stack: u64,
}

pub struct Trace {
    kind: &'static str,
    host: String,
    pub notes: Vec<Note>,
    definitions: Vec<Definition>,
    ids: FastMap<Definition, u64>,
    code_count: u64,
    events: Vec<Event>,
}

impl Trace {
    pub fn new(kind: &'static str, host: &str) -> Self {
        let (notes, definitions, ids, code_count, events) = Default::default();
        Self { kind, host: host.into(), notes, definitions, ids, code_count, events }
    }

    pub fn notice(&mut self, text: impl Into<String>) {
        self.notes.push(Note::Notice { text: text.into() });
    }

    /// Events of equal time keep their order.
    pub fn event(&mut self, unix_us: u64, record: Record<&'static [u8]>) {
        self.free(unix_us, record, 0);
    }

    pub fn free(&mut self, unix_us: u64, record: Record<&'static [u8]>, free_stack: u64) {
        self.events.push(Event { unix_us, record, free_stack });
    }

    /// Makes the trace span this moment, though nothing was allocated then.
    pub fn cover(&mut self, unix_us: u64) {
        self.event(unix_us, Record::Time { elapsed_ns: 0 });
    }

    fn define(&mut self, definition: Definition) -> u64 {
        *self.ids.entry(definition).or_insert_with_key(|definition| {
            self.definitions.push(definition.clone());
            // Functions and stacks are counted apart.
            if let Definition::Code { .. } = definition {
                self.code_count += 1;
                self.code_count
            } else {
                self.definitions.len() as u64 - self.code_count
            }
        })
    }

    pub fn python_code(&mut self, file: &[u8], function: &[u8]) -> u64 {
        self.define(Definition::Code { file: file.into(), function: function.into() })
    }

    /// The stack `parent` with one more frame. Stack 0 is empty.
    pub fn python_frame(&mut self, parent: u64, code: u64, line: u64) -> u64 {
        self.define(Definition::Frame { parent, code, line })
    }

    pub fn operator(&mut self, parent: u64, name: &[u8]) -> u64 {
        self.define(Definition::Operator { parent, name: name.into() })
    }

    /// A value for each stack. `inward` makes it of the parent's, and a frame's file and function.
    pub fn fold_stacks<T: Copy>(&self, empty: T, inward: impl Fn(T, &[u8], &[u8]) -> T) -> Vec<T> {
        let (mut codes, mut values) = (Vec::new(), vec![empty]);
        for definition in &self.definitions {
            match definition {
                Definition::Code { file, function } => codes.push((file, function)),
                &Definition::Frame { parent, code, .. } => {
                    let (file, function) = codes[code as usize - 1];
                    values.push(inward(values[parent as usize], file, function));
                }
                &Definition::Operator { parent, .. } => values.push(values[parent as usize]),
            }
        }
        values
    }

    /// In order of time.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.events.sort_by_key(|event| event.unix_us);
        std::mem::take(&mut self.events)
    }

    pub fn into_log(mut self, file_name: &str) -> io::Result<Vec<u8>> {
        let events = self.take_events();
        let start_us = events.first().map_or(0, |first| first.unix_us);
        let info = ProcessInfo {
            host: self.host,
            command: vec![file_name.into()],
            start_unix_ns: start_us.saturating_mul(1000),
            imported_from: Some(self.kind.into()),
            ..ProcessInfo::default()
        };
        let mut log = LogWriter::new(Cursor::new(Vec::new()), &Note::Process(Box::new(info)))?;
        self.notes.iter().try_for_each(|note| log.note(note))?;
        self.definitions.iter().try_for_each(|definition| log.record(0, &definition.record()))?;
        let mut now_us = start_us;
        for Event { unix_us, record, .. } in &events {
            if std::mem::replace(&mut now_us, *unix_us) != *unix_us {
                let elapsed_ns = (unix_us - start_us).saturating_mul(1000);
                log.record(0, &Record::Time { elapsed_ns })?;
            }
            log.record(0, record)?;
        }
        Ok(log.finish(Ending::Exit(0), None)?.into_inner())
    }
}
