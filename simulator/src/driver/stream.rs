//! Streams. Work runs as it is submitted, so a stream is always idle.

use super::Driver;
use crate::handles::Handle;
use crate::raw::exports::{Export, exports, is_per_thread_call};
use crate::raw::pointer::Ptr;
use crate::raw::process;
use crate::status::{Error, Result, require, valid};

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
pub const NON_BLOCKING: u32 = 1;

pub struct Stream {
    pub context: Handle,
    pub flags: u32,
    priority: i32,
    id: u64,
    /// The thread whose default stream it is.
    thread: Option<usize>,
    pub capture: Option<Handle>,
    /// During capture, the nodes that the next one depends on.
    pub frontier: Vec<Handle>,
}

impl Driver {
    pub(super) fn add_stream(&mut self, context: Handle, flags: u32, priority: i32) -> Handle {
        let (id, frontier) = (self.new_id(), Vec::new());
        self.streams.add(Stream {
            context,
            flags,
            priority,
            id,
            thread: None,
            capture: None,
            frontier,
        })
    }

    pub(super) fn delete_stream(&mut self, stream: Handle) {
        if let Some(capture) = self.streams.remove(stream).and_then(|stream| stream.capture)
            && self.captures[capture].origin == stream
        {
            let graph = self.finish_capture(capture);
            self.delete_graph(graph);
        }
    }

    /// Also turns the handles of default streams into streams.
    pub(super) fn resolve_stream(&mut self, stream: Handle) -> Result<Handle> {
        if stream > PER_THREAD {
            return self.streams.find(stream, Error::INVALID_HANDLE).map(|_| stream);
        }
        let context = self.current_context()?;
        if stream == LEGACY || (stream == 0 && !is_per_thread_call()) {
            return Ok(self.contexts[context].legacy_stream);
        }
        let thread = Some(process::thread_id());
        let known =
            self.streams.handles_where(|it| it.context == context && it.thread == thread).pop();
        let stream = known.unwrap_or_else(|| self.add_stream(context, 0, 0));
        self.streams[stream].thread = thread;
        Ok(stream)
    }

    /// Also applies the rules of capture.
    pub(super) fn stream_for_work(&mut self, stream: Handle) -> Result<Handle> {
        let stream = self.resolve_stream(stream)?;
        if let Some(capture) = self.capture_blocking(stream) {
            return self.violate(capture, Error::STREAM_CAPTURE_IMPLICIT).map(|()| stream);
        }
        let is_broken =
            self.streams[stream].capture.is_some_and(|it| self.captures[it].is_invalidated);
        require(!is_broken, Error::STREAM_CAPTURE_INVALIDATED).map(|()| stream)
    }

    /// For a call that no graph can hold.
    pub(super) fn forbid_capture_of(&mut self, stream: Handle) -> Result {
        let capture = self.streams[stream].capture;
        capture.map_or(Ok(()), |capture| self.violate(capture, Error::STREAM_CAPTURE_UNSUPPORTED))
    }

    pub(super) fn is_legacy(&self, stream: Handle) -> bool {
        self.contexts[self.streams[stream].context].legacy_stream == stream
    }

    pub(super) fn synchronize(&mut self) {
        self.books.synchronizes += 1;
        self.release_excess_of_pools();
    }

    fn create_stream(&mut self, out: Ptr<Handle>, flags: u32, priority: i32) -> Result {
        let context = self.current_context()?;
        valid(!out.is_null() && flags <= NON_BLOCKING)?;
        out.set(self.add_stream(context, flags, priority))
    }

    fn stream_fact<T: Copy>(
        &mut self,
        stream: Handle,
        out: Ptr<T>,
        fact: fn(&Stream) -> T,
    ) -> Result {
        let stream = self.resolve_stream(stream)?;
        out.set(fact(&self.streams[stream]))
    }

    fn stream_device(&mut self, stream: Handle, out: Ptr<i32>) -> Result {
        let stream = self.resolve_stream(stream)?;
        self.forbid_capture_of(stream)?;
        out.set(self.contexts[self.streams[stream].context].device as i32)
    }

    fn query_stream(&mut self, stream: Handle) -> Result {
        let stream = self.stream_for_work(stream)?;
        self.forbid_capture_of(stream)?;
        self.forbid_unsafe_call()
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        "cuStreamCreate" => |driver: &mut Driver, out: Ptr<Handle>, flags: u32| driver.create_stream(out, flags, 0),
        "cuStreamCreateWithPriority" => Driver::create_stream,
        "cuStreamDestroy_v2" => |driver: &mut Driver, stream: Handle| {
            driver.streams.find(stream, Error::INVALID_HANDLE)?;
            driver.delete_stream(stream);
            Ok(())
        },
        "cuStreamGetCtx" => |driver: &mut Driver, stream: Handle, out: Ptr<Handle>| {
            driver.stream_fact(stream, out, |it| it.context)
        },
        "cuStreamGetCtx_v2" => |driver: &mut Driver, stream: Handle, out: Ptr<Handle>, green: Ptr<Handle>| {
            green.offer(0);
            driver.stream_fact(stream, out, |it| it.context)
        },
        "cuStreamGetPriority" => |driver: &mut Driver, stream: Handle, out: Ptr<i32>| {
            driver.stream_fact(stream, out, |it| it.priority)
        },
        "cuStreamGetFlags" => |driver: &mut Driver, stream: Handle, out: Ptr<u32>| {
            driver.stream_fact(stream, out, |it| it.flags)
        },
        "cuStreamGetId" => |driver: &mut Driver, stream: Handle, out: Ptr<u64>| {
            driver.stream_fact(stream, out, |it| it.id)
        },
        "cuStreamGetDevice" => Driver::stream_device,
        "cuStreamQuery" => Driver::query_stream,
        "cuStreamSynchronize" => |driver: &mut Driver, stream: Handle| {
            driver.query_stream(stream).map(|()| driver.synchronize())
        },
    }
}
