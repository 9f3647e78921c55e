//! Stream capture, and the calls that it forbids.

use super::Driver;
use super::graph::Graph;
use super::stream::NON_BLOCKING;
use super::work::Work;
use crate::handles::Handle;
use crate::raw::exports::{Export, current_symbol, exports};
use crate::raw::pointer::Ptr;
use crate::raw::process;
use crate::status::{Error, Result, require, valid};
use std::cell::Cell;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;
const NOT_CAPTURING: u32 = 0;
const ACTIVE: u32 = 1;
const INVALIDATED: u32 = 2;

thread_local! {
    static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

#[derive(Clone, Copy)]
pub struct Capture {
    pub graph: Handle,
    pub origin: Handle,
    pub id: u64,
    pub is_invalidated: bool,
    mode: u32,
    thread: usize,
}

impl Capture {
    /// The rule is the one in the documentation of `cuThreadExchangeStreamCaptureMode`.
    fn restricts_this_thread(&self) -> bool {
        match THREAD_MODE.get() {
            RELAXED => false,
            _ if self.thread == process::thread_id() => self.mode != RELAXED,
            mode => mode == GLOBAL && self.mode == GLOBAL,
        }
    }
}

impl Driver {
    pub(super) fn violate(&mut self, capture: Handle, error: Error) -> Result {
        let name = error.names().map_or(c"", |[name, _]| name).to_string_lossy();
        eprintln!("simgpu: {} is illegal during stream capture: {name}", current_symbol());
        self.books.capture_violations += 1;
        self.captures[capture].is_invalidated = true;
        Err(error)
    }

    fn violate_all(&mut self, captures: Vec<Handle>) -> Result {
        let mut result = Ok(());
        for capture in captures {
            result = self.violate(capture, Error::STREAM_CAPTURE_UNSUPPORTED);
        }
        result
    }

    pub(super) fn forbid_unsafe_call(&mut self) -> Result {
        self.violate_all(self.captures.handles_where(Capture::restricts_this_thread))
    }

    pub(super) fn forbid_capture_in(&mut self, context: Handle) -> Result {
        self.violate_all(
            self.captures.handles_where(|it| self.streams[it.origin].context == context),
        )
    }

    /// The legacy stream waits for its context's blocking streams, which it cannot while one captures.
    pub(super) fn capture_blocking(&self, stream: Handle) -> Option<Handle> {
        self.captures.iter().next().filter(|_| self.is_legacy(stream))?;
        let context = self.streams[stream].context;
        let mut awaited =
            self.streams.iter().filter(|(_, it)| it.context == context && it.flags != NON_BLOCKING);
        awaited.find_map(|(_, stream)| stream.capture)
    }

    pub(super) fn capture_work(&mut self, stream: Handle, work: Work) -> Result {
        let capture = self.streams[stream].capture.ok_or(Error::ILLEGAL_STATE)?;
        let dependencies = std::mem::take(&mut self.streams[stream].frontier);
        self.streams[stream].frontier =
            vec![self.add_node(self.captures[capture].graph, dependencies, work)];
        Ok(())
    }

    /// Frees the streams of a capture, and gives its graph.
    pub(super) fn finish_capture(&mut self, capture: Handle) -> Handle {
        for stream in self.streams.handles_where(|stream| stream.capture == Some(capture)) {
            self.streams[stream].capture = None;
            self.streams[stream].frontier.clear();
        }
        self.captures.remove(capture).map_or(0, |capture| capture.graph)
    }

    fn begin_capture(&mut self, stream: Handle, mode: u32) -> Result {
        valid(mode <= RELAXED)?;
        let origin = self.resolve_stream(stream)?;
        require(!self.is_legacy(origin), Error::STREAM_CAPTURE_UNSUPPORTED)?;
        require(self.streams[origin].capture.is_none(), Error::ILLEGAL_STATE)?;
        let (graph, id, thread) =
            (self.graphs.add(Graph::default()), self.new_id(), process::thread_id());
        let capture = Capture { graph, origin, id, is_invalidated: false, mode, thread };
        self.streams[origin].capture = Some(self.captures.add(capture));
        Ok(())
    }

    /// Whether the origin has waited for all the work of the other streams in its capture.
    fn is_joined(&self, capture: Handle) -> bool {
        let awaited = self.after_ancestors(&self.streams[self.captures[capture].origin].frontier);
        let mut members = self.streams.iter().filter(|(_, stream)| stream.capture == Some(capture));
        members.all(|(_, stream)| stream.frontier.iter().all(|node| awaited.contains(node)))
    }

    fn end_capture(&mut self, stream: Handle, out: Ptr<Handle>) -> Result {
        let stream = self.resolve_stream(stream)?;
        let capture = self.streams[stream].capture.ok_or(Error::ILLEGAL_STATE)?;
        let Capture { origin, mode, thread, is_invalidated, .. } = self.captures[capture];
        let result = if origin != stream {
            return self.violate(capture, Error::STREAM_CAPTURE_UNMATCHED);
        } else if mode != RELAXED && thread != process::thread_id() {
            return self.violate(capture, Error::STREAM_CAPTURE_WRONG_THREAD);
        } else if is_invalidated {
            Err(Error::STREAM_CAPTURE_INVALIDATED)
        } else if !self.is_joined(capture) {
            self.violate(capture, Error::STREAM_CAPTURE_UNJOINED)
        } else {
            Ok(())
        };
        let graph = self.finish_capture(capture);
        out.offer(result.map_or(0, |()| graph));
        if result.is_err() || out.is_null() {
            self.delete_graph(graph);
        }
        result
    }

    fn capture_info(
        &mut self,
        stream: Handle,
        status: Ptr<u32>,
        id: Ptr<u64>,
        graph: Ptr<Handle>,
        frontier: Ptr<usize>,
        count: Ptr<usize>,
    ) -> Result {
        let stream = self.resolve_stream(stream)?;
        // This leaves the capture unharmed.
        require(self.capture_blocking(stream).is_none(), Error::STREAM_CAPTURE_IMPLICIT)?;
        let stream = &self.streams[stream];
        let Some(capture) = stream.capture.map(|it| self.captures[it]) else {
            return status.set(NOT_CAPTURING);
        };
        id.offer(capture.id);
        graph.offer(capture.graph);
        frontier.offer(stream.frontier.as_ptr() as usize);
        count.offer(stream.frontier.len());
        status.set(if capture.is_invalidated { INVALIDATED } else { ACTIVE })
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuThreadExchangeStreamCaptureMode" => |mode: Ptr<u32>| {
            valid(mode.get()? <= RELAXED)?;
            mode.set(THREAD_MODE.replace(mode.get()?))
        },
        "cuStreamBeginCapture" => |driver: &mut Driver, stream: Handle| driver.begin_capture(stream, GLOBAL),
        "cuStreamBeginCapture_v2" => Driver::begin_capture,
        "cuStreamEndCapture" => Driver::end_capture,
        "cuStreamIsCapturing" => |driver: &mut Driver, stream: Handle, status: Ptr<u32>| {
            driver.capture_info(stream, status, Ptr::NULL, Ptr::NULL, Ptr::NULL, Ptr::NULL)
        },
        "cuStreamGetCaptureInfo" => |driver: &mut Driver, stream: Handle, status: Ptr<u32>, id: Ptr<u64>| {
            driver.capture_info(stream, status, id, Ptr::NULL, Ptr::NULL, Ptr::NULL)
        },
        "cuStreamGetCaptureInfo_v2" => Driver::capture_info,
        "cuStreamGetCaptureInfo_v3" => |driver: &mut Driver, stream: Handle, status: Ptr<u32>, id: Ptr<u64>,
            graph: Ptr<Handle>, frontier: Ptr<usize>, edges: Ptr<usize>, count: Ptr<usize>| {
            edges.offer(0); // All edges are of the default kind.
            driver.capture_info(stream, status, id, graph, frontier, count)
        },
    }
}
