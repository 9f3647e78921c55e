//! A heap profile in pprof's `profile.proto`, with the four sample types of Go's own.

use super::{Output, Subject};
use crate::FastMap;
use crate::analysis::Held;
use crate::names::{Frame, Key, Namer, Of};
use crate::replay::{Interner, Kind, Observer, Step, replay};
use flate2::{Compression, write::GzEncoder};
use memhook_format::text::printable;
use prost::Message;
use std::collections::BTreeMap;
use std::io::{self, Write};

const SAMPLE_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];
const MAPPING_ID: u64 = 1;

/// Names are positions in `string_table`.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint32, repeated, tag = "13")]
    comment: Vec<u32>,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint32, tag = "1")]
    name: u32,
    #[prost(uint32, tag = "2")]
    unit: u32,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint32, tag = "1")]
    key: u32,
    #[prost(uint32, tag = "2")]
    text: u32,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint32, tag = "5")]
    filename: u32,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, required, tag = "4")]
    line: Line,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

/// It has no `system_name`, with which pprof would take Python's `<module>` for a C++ template.
#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint32, tag = "2")]
    name: u32,
    #[prost(uint32, tag = "4")]
    filename: u32,
}

/// The values of `SAMPLE_TYPES`, by process and origin.
struct Values {
    account: usize,
    sums: FastMap<(usize, u32), [u64; 4]>,
}

impl Observer for Values {
    fn step(&mut self, &Step { process, account, change, .. }: &Step) {
        if account == self.account && change.kind == Kind::Allocate {
            let [blocks, bytes, ..] = self.sums.entry((process, change.origin)).or_default();
            (*blocks, *bytes) = (*blocks + 1, bytes.saturating_add_signed(change.delta_bytes));
        }
    }

    fn open_window(&mut self, _: u64) {
        self.sums.clear();
    }
}

#[derive(Default)]
struct Builder {
    profile: Profile,
    strings: Interner<String>,
    functions: FastMap<[u32; 2], u64>,
    locations: FastMap<Frame, u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u32 {
        self.strings.id(printable(text))
    }

    fn location(&mut self, frame: Frame) -> u64 {
        if let Some(&id) = self.locations.get(&frame) {
            return id;
        }
        let file = frame.file.as_ref().or(frame.binary.as_ref()).map_or("", String::as_str);
        let [name, filename] = [&frame.function, file].map(|text| self.string(text));
        let Profile { function: functions, location: locations, .. } = &mut self.profile;
        let function_id = *self.functions.entry([name, filename]).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, filename });
            functions.len() as u64
        });
        let (id, line) = (locations.len() as u64 + 1, frame.line.unwrap_or(0));
        locations.push(Location { id, mapping_id: MAPPING_ID, line: Line { function_id, line } });
        self.locations.insert(frame, id);
        id
    }
}

/// `held` is what was in use in `account` at the moment that `title` names.
pub fn write(
    out: Output,
    subject: &Subject,
    namer: &mut Namer,
    (account, held): (usize, &[Held]),
    title: &str,
) -> io::Result<()> {
    let mut values = Values { account, sums: FastMap::default() };
    replay(subject.run, subject.request, &mut values);
    for held in held {
        let [.., blocks, bytes] = values.sums.entry((held.process, held.origin)).or_default();
        (*blocks, *bytes) = (held.blocks, held.bytes);
    }
    let mut builder = Builder::default();
    for ((process, origin), value) in values.sums.into_iter().collect::<BTreeMap<_, _>>() {
        let of = Of { process, origins: subject.replayed.origins(process) };
        let mut frames = namer.frames(of, of.origins.origins.get(origin).stack);
        if frames.is_empty() {
            let function = namer.label(of, origin, Key::Stack).name;
            frames.push(Frame { function, ..Frame::default() });
        }
        let location_id = frames.into_iter().rev().map(|frame| builder.location(frame)).collect();
        let about = &subject.run.processes[process];
        let labels = [("pid", Some(about.info.pid)), ("rank", about.rank())];
        let label = labels.into_iter().filter_map(|(key, number)| {
            Some(Label { text: builder.string(&number?.to_string()), key: builder.string(key) })
        });
        let sample = Sample { location_id, value: value.into(), label: label.collect() };
        builder.profile.sample.push(sample);
    }
    let first = &subject.run.processes[subject.request.processes[0]];
    let filename = builder.string(first.info.command.first().map_or("", String::as_str));
    let sample_type = SAMPLE_TYPES
        .map(|(name, unit)| ValueType { name: builder.string(name), unit: builder.string(unit) });
    let profile = Profile {
        sample_type: sample_type.into(),
        mapping: vec![Mapping { id: MAPPING_ID, filename, has_functions: true }],
        time_nanos: first.info.start_unix_ns,
        comment: vec![builder.string(title)],
        string_table: builder.strings.values().into(),
        ..builder.profile
    };
    let mut compressed = GzEncoder::new(out, Compression::fast());
    compressed.write_all(&profile.encode_to_vec())?;
    compressed.finish().map(drop)
}
