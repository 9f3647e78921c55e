//! A heap profile in pprof's `profile.proto`, with the four sample types of Go's own.

use super::Output;
use crate::views::rows;
use flate2::{Compression, write::GzEncoder};
use memhook_common::FastMap;
use memhook_engine::query::{Frame, Selection, StackProfile, StackSample, TENSOR_KEYS};
use memhook_format::text::printable;
use prost::Message;
use std::io::{self, BufWriter, Write};

const SAMPLE_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];
const MAPPING_ID: u64 = 1;

/// Names are positions in `string_table`. Profiles that follow each other are one profile, so each
/// sample is written as its own.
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
    /// Innermost first, packed. As a list, each of many millions would be measured twice.
    #[prost(bytes = "vec", tag = "1")]
    location_id: Vec<u8>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Clone, Message)]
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

struct Strings(FastMap<String, u32>);

impl Strings {
    fn id(&mut self, text: &str) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(printable(text)).or_insert(next)
    }

    fn into_table(self) -> Vec<String> {
        let mut table = vec![String::new(); self.0.len()];
        self.0.into_iter().for_each(|(text, id)| table[id as usize] = text);
        table
    }
}

pub fn write(out: Output, selection: &Selection, profile: &mut StackProfile) -> io::Result<()> {
    let (run, mut strings) = (selection.run, Strings(FastMap::from_iter([(String::new(), 0)])));
    let mut out = BufWriter::with_capacity(256 << 10, GzEncoder::new(out, Compression::fast()));
    let (mut labels, mut bytes) = (FastMap::default(), Vec::new());
    profile.for_each_sample(|sample| {
        let StackSample {
            process,
            frames,
            allocated_blocks,
            allocated_bytes,
            held_blocks,
            held_bytes,
            tensor_labels,
        } = sample;
        let label: &mut Vec<Label> = labels.entry(process).or_insert_with(|| {
            let numbers = [
                ("pid", Some(run.processes[process].info.pid)),
                ("rank", run.processes[process].rank()),
            ];
            let label = |(key, number): (_, Option<u32>)| {
                Some(Label { text: strings.id(&number?.to_string()), key: strings.id(key) })
            };
            numbers.into_iter().filter_map(label).collect()
        });
        let value = vec![allocated_blocks, allocated_bytes, held_blocks, held_bytes];
        let mut location_id = Vec::with_capacity(3 * frames.len());
        frames
            .into_iter()
            .for_each(|id| prost::encoding::encode_varint(id.into(), &mut location_id));
        let mut label = label.clone();
        for (key, text) in TENSOR_KEYS.into_iter().zip(tensor_labels.into_iter().flatten()) {
            label.push(Label { key: strings.id(key.name()), text: strings.id(&text) });
        }
        let sample = vec![Sample { location_id, value, label }];
        bytes.clear();
        Profile { sample, ..Profile::default() }.encode(&mut bytes)?;
        out.write_all(&bytes)
    })?;
    let first = &run.processes[selection.processes()[0]];
    let filename = strings.id(first.info.command.first().map_or("", String::as_str));
    let sample_type = SAMPLE_TYPES
        .map(|(name, unit)| ValueType { name: strings.id(name), unit: strings.id(unit) });
    let (location, function) = locations(profile.frames(), &mut strings);
    let rest = Profile {
        sample_type: sample_type.into(),
        sample: Vec::new(),
        mapping: vec![Mapping { id: MAPPING_ID, filename, has_functions: true }],
        location,
        function,
        time_nanos: first.info.start_unix_ns,
        comment: [rows::title(run, &profile.at)]
            .into_iter()
            .chain(crate::views::marks(run))
            .map(|text| strings.id(&text))
            .collect(),
        string_table: strings.into_table(),
    };
    out.write_all(&rest.encode_to_vec())?;
    out.into_inner()?.finish().map(drop)
}

/// A location's id is its frame's position. The first frame is blank, and pprof has no id 0.
fn locations(frames: &[Frame], strings: &mut Strings) -> (Vec<Location>, Vec<Function>) {
    let (mut functions, mut function_ids) = (Vec::new(), FastMap::default());
    let location = |(id, frame): (u64, &Frame)| {
        let file = frame.file.as_ref().or(frame.binary.as_ref()).map_or("", String::as_str);
        let [name, filename] = [&frame.function, file].map(|text| strings.id(text));
        let function_id = *function_ids.entry([name, filename]).or_insert_with(|| {
            functions.push(Function { id: functions.len() as u64 + 1, name, filename });
            functions.len() as u64
        });
        Location {
            id,
            mapping_id: MAPPING_ID,
            line: Line { function_id, line: frame.line.unwrap_or(0) },
        }
    };
    ((0..).zip(frames).skip(1).map(location).collect(), functions)
}
