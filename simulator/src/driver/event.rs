//! Events. They complete at once; during capture they carry dependencies between streams.

use super::Driver;
use super::graph::add_new;
use super::work::Work;
use crate::handles::Handle;
use crate::raw::exports::{Export, exports};
use crate::raw::loader::Opaque;
use crate::raw::pointer::Ptr;
use crate::status::{Error, Result};
use std::time::Instant;

const EXTERNAL: u32 = 1;

#[derive(Default)]
pub struct Event {
    pub owner: Handle,
    recorded: Option<Instant>,
    /// Of the capture that it was last recorded in.
    capture_id: Option<u64>,
    frontier: Vec<Handle>,
}

impl Driver {
    fn create_event(&mut self, out: Ptr<Handle>) -> Result {
        let owner = self.current_context()?;
        out.check()?;
        out.set(self.events.add(Event { owner, ..Event::default() }))
    }

    fn capture_of_event(&mut self, event: Handle) -> Result<Option<Handle>> {
        let id = self.events.find(event, Error::INVALID_HANDLE)?.capture_id;
        Ok(self.captures.handles_where(|capture| Some(capture.id) == id).pop())
    }

    fn record_event(&mut self, event: Handle, stream: Handle, flags: u32) -> Result {
        let owner = self.events.find(event, Error::INVALID_HANDLE)?.owner;
        let stream = self.stream_for_work(stream)?;
        let capture_id = self.streams[stream].capture.map(|capture| self.captures[capture].id);
        if capture_id.is_some() && flags == EXTERNAL {
            return self.capture_work(stream, Work::RecordEvent);
        }
        let frontier = self.streams[stream].frontier.clone();
        self.events[event] = Event { owner, recorded: Some(Instant::now()), capture_id, frontier };
        Ok(())
    }

    fn wait_for_event(&mut self, stream: Handle, event: Handle, flags: u32) -> Result {
        let capture = self.capture_of_event(event)?;
        let stream = self.stream_for_work(stream)?;
        match (self.streams[stream].capture, capture) {
            (Some(_), _) if flags == EXTERNAL => self.capture_work(stream, Work::WaitForEvent),
            (_, None) => Ok(()),
            (_, Some(capture)) if self.is_legacy(stream) => {
                self.violate(capture, Error::STREAM_CAPTURE_IMPLICIT)
            }
            (Some(own), Some(capture)) if own != capture => {
                self.violate(own, Error::STREAM_CAPTURE_MERGE)
            }
            _ => {
                self.streams[stream].capture = capture;
                add_new(&mut self.streams[stream].frontier, &self.events[event].frontier);
                Ok(())
            }
        }
    }

    fn query_event(&mut self, event: Handle) -> Result {
        match self.capture_of_event(event)? {
            Some(capture) => self.violate(capture, Error::CAPTURED_EVENT),
            None => self.forbid_unsafe_call(),
        }
    }

    fn elapsed_time(&mut self, milliseconds: Ptr<f32>, start: Handle, end: Handle) -> Result {
        let time =
            |event| self.events.get(event).and_then(|it| it.recorded).ok_or(Error::INVALID_HANDLE);
        let (start, end) = (time(start)?, time(end)?);
        milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    }
}

pub fn exports() -> Vec<Export> {
    exports! {
        // Every event is complete, so a new one serves for another process's.
        "cuEventCreate" | "cuIpcOpenEventHandle" => Driver::create_event,
        "cuIpcGetEventHandle" => |driver: &mut Driver, out: Ptr<Opaque<64>>, event: Handle| {
            driver.events.find(event, Error::INVALID_HANDLE).and_then(|_| out.set(Opaque([0; _])))
        },
        "cuEventDestroy_v2" => |driver: &mut Driver, event: Handle| {
            driver.events.remove(event).map(drop).ok_or(Error::INVALID_HANDLE)
        },
        "cuEventRecord" => |driver: &mut Driver, event: Handle, stream: Handle| driver.record_event(event, stream, 0),
        "cuEventRecordWithFlags" => Driver::record_event,
        "cuStreamWaitEvent" => Driver::wait_for_event,
        "cuEventQuery" => Driver::query_event,
        "cuEventSynchronize" => |driver: &mut Driver, event: Handle| {
            driver.query_event(event).map(|()| driver.synchronize())
        },
        "cuEventElapsedTime" | "cuEventElapsedTime_v2" => Driver::elapsed_time,
    }
}
