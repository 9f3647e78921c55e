//! A file on the hub, as a stream of bytes.

use super::hub::{Hub, Unavailable};
use super::opened::Opened;
use super::retry::header;
use std::io::{self, Read};
use ureq::http::Response;
use ureq::{Body, BodyReader};

/// Both kinds of weight file begin with this many bytes that say what follows.
const PROBE_BYTES: u64 = 8;

impl Hub {
    pub fn open(&self, file: &str) -> Result<Option<Opened<'_>>, Unavailable> {
        let url = self.url_of(file);
        let Some(response) = self.get(&url, Some((0, PROBE_BYTES)))? else { return Ok(None) };
        let name = self.name_of(file);
        Ok(Some(match response.status().as_u16() {
            206 => {
                let size_bytes = content_range(&response).and_then(|(_, size_bytes)| size_bytes);
                let reader = Ranges::new(self, url, size_bytes, response);
                Opened { name, size_bytes, reader: Box::new(reader) }
            }
            416 => Opened { name, size_bytes: Some(0), reader: Box::new(io::empty()) },
            // This server ignores ranges. Dropping the reader ends the transfer.
            _ => {
                let size_bytes = response.body().content_length();
                Opened { name, size_bytes, reader: Box::new(Transfer::new(self, response)) }
            }
        }))
    }
}

/// The body of one answer. A connection that breaks says nothing about the file, so its errors
/// are told apart from the end of a file that is too short.
pub struct Transfer<'a> {
    hub: &'a Hub,
    body: BodyReader<'static>,
}

impl<'a> Transfer<'a> {
    pub fn new(hub: &'a Hub, response: Response<Body>) -> Self {
        Self { hub, body: response.into_body().into_reader() }
    }

    fn broken(&self, error: io::Error) -> io::Error {
        io::Error::other(self.hub.unreachable(&error.into()))
    }
}

impl Read for Transfer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer).map_err(|error| self.broken(error))
    }
}

/// Asks for just the bytes that each `read` has room for.
pub struct Ranges<'a> {
    hub: &'a Hub,
    url: String,
    position: u64,
    size_bytes: Option<u64>,
    part: Transfer<'a>,
}

impl<'a> Ranges<'a> {
    /// `first` holds the start of the file.
    pub fn new(hub: &'a Hub, url: String, size_bytes: Option<u64>, first: Response<Body>) -> Self {
        Self { hub, url, position: 0, size_bytes, part: Transfer::new(hub, first) }
    }
}

impl Read for Ranges<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.part.read(buffer)?;
        let left_bytes = self.size_bytes.unwrap_or(u64::MAX).saturating_sub(self.position);
        let wanted_bytes = left_bytes.min(buffer.len() as u64);
        if count == 0 && wanted_bytes > 0 {
            let response = self.hub.get(&self.url, Some((self.position, wanted_bytes)));
            self.part = match response.map_err(io::Error::other)? {
                Some(response) if response.status() == 416 => return Ok(0),
                Some(response)
                    if content_range(&response)
                        .is_some_and(|(first, _)| first == self.position) =>
                {
                    Transfer::new(self.hub, response)
                }
                _ => {
                    return Err(io::Error::other(
                        "the server sent other bytes than those asked for",
                    ));
                }
            };
            count = self.part.read(buffer)?;
            if count == 0 {
                // An answer that states no length can break off without an error.
                return Err(self.part.broken(io::ErrorKind::ConnectionAborted.into()));
            }
        }
        self.position += count as u64;
        Ok(count)
    }
}

/// The first byte sent, and the size of the whole file.
pub fn content_range(response: &Response<Body>) -> Option<(u64, Option<u64>)> {
    let (range, size) =
        header(response, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()))
}
