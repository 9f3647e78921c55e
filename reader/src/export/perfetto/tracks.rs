//! Writes tracks and their events as packets of Perfetto's `perfetto_trace.proto`.

use crate::export::Output;
use prost::Message;
use std::io;

const SEQUENCE_ID: u32 = 1;
const UNIT_SIZE_BYTES: u32 = 3;

/// Traces that follow each other are one trace, so each packet is written as its own.
#[derive(Message)]
struct Trace {
    #[prost(message, required, tag = "1")]
    packet: TracePacket,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent_uuid: Option<u64>,
    #[prost(message, optional, tag = "8")]
    counter: Option<CounterDescriptor>,
}

#[derive(Message)]
struct CounterDescriptor {
    #[prost(uint32, tag = "3")]
    unit: u32,
    #[prost(string, tag = "6")]
    unit_name: String,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(uint32, tag = "9")]
    event_type: u32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(uint64, optional, tag = "30")]
    counter_value: Option<u64>,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(uint64, optional, tag = "3")]
    uint_value: Option<u64>,
    #[prost(string, optional, tag = "6")]
    string_value: Option<String>,
    #[prost(string, tag = "10")]
    name: String,
}

enum EventType {
    SliceBegin = 1,
    SliceEnd = 2,
    Instant = 3,
    Counter = 4,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Track(u64);

#[derive(Clone, Copy)]
pub enum Holds {
    /// Slices, instants or other tracks.
    Events,
    Bytes,
    Milliwatts,
}

pub struct Tracks<'a> {
    out: Output<'a>,
    count: u64,
    buffer: Vec<u8>,
    /// After an error, nothing more is written.
    pub status: io::Result<()>,
}

impl<'a> Tracks<'a> {
    pub fn new(out: Output<'a>) -> Self {
        Self { out, count: 0, buffer: Vec::new(), status: Ok(()) }
    }

    fn write(&mut self, packet: TracePacket) {
        if self.status.is_ok() {
            let packet = TracePacket { trusted_packet_sequence_id: SEQUENCE_ID, ..packet };
            self.buffer.clear();
            Trace { packet }.encode(&mut self.buffer).expect("a vector grows");
            self.status = self.out.write_all(&self.buffer);
        }
    }

    pub fn add(&mut self, parent: Option<Track>, name: &str, holds: Holds) -> Track {
        self.count += 1;
        let counter = match holds {
            Holds::Events => None,
            Holds::Bytes => Some(CounterDescriptor { unit: UNIT_SIZE_BYTES, unit_name: "".into() }),
            Holds::Milliwatts => Some(CounterDescriptor { unit: 0, unit_name: "mW".into() }),
        };
        let (uuid, parent_uuid) = (self.count, parent.map(|parent| parent.0));
        let track_descriptor =
            Some(TrackDescriptor { uuid, name: name.into(), parent_uuid, counter });
        self.write(TracePacket { track_descriptor, ..TracePacket::default() });
        Track(uuid)
    }

    fn event(&mut self, track: Track, time_ns: u64, event_type: EventType, event: TrackEvent) {
        let track_event =
            Some(TrackEvent { event_type: event_type as u32, track_uuid: track.0, ..event });
        self.write(TracePacket { timestamp: Some(time_ns), track_event, ..TracePacket::default() });
    }

    pub fn set(&mut self, track: Track, time_ns: u64, value: u64) {
        let event = TrackEvent { counter_value: Some(value), ..TrackEvent::default() };
        self.event(track, time_ns, EventType::Counter, event);
    }

    pub fn begin(&mut self, track: Track, time_ns: u64, name: &str, bytes: Option<u64>) {
        self.event(track, time_ns, EventType::SliceBegin, named(name, bytes));
    }

    /// The slice gets `labels`, which are names and texts, beside those of its beginning.
    pub fn end(&mut self, track: Track, time_ns: u64, labels: &[(&str, String)]) {
        let annotation = |(name, text): &(&str, String)| DebugAnnotation {
            uint_value: None,
            string_value: Some(text.clone()),
            name: (*name).into(),
        };
        let event = TrackEvent {
            debug_annotations: labels.iter().map(annotation).collect(),
            ..TrackEvent::default()
        };
        self.event(track, time_ns, EventType::SliceEnd, event);
    }

    pub fn instant(&mut self, track: Track, time_ns: u64, name: &str, bytes: u64) {
        self.event(track, time_ns, EventType::Instant, named(name, Some(bytes)));
    }
}

fn named(name: &str, bytes: Option<u64>) -> TrackEvent {
    let annotation =
        |_| DebugAnnotation { uint_value: bytes, string_value: None, name: "bytes".into() };
    let debug_annotations = bytes.map(annotation).into_iter().collect();
    TrackEvent { name: name.into(), debug_annotations, ..TrackEvent::default() }
}
