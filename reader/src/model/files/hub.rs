//! A client of the Hugging Face hub that reads parts of files.

use super::hub_cache::{home, variable};
use super::{MAX_TEXT_BYTES, Opened};
use crate::model::json;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_READ_TIMEOUT_S: u32 = 30;
/// Both kinds of weight file begin with this many bytes that say what follows.
const PROBE_BYTES: u64 = 8;

/// The hub did not give a file, which says nothing about the file itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

type Result<T> = std::result::Result<T, Unavailable>;

pub struct Hub {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    is_offline: bool,
    repository: String,
    revision: String,
}

impl Hub {
    pub fn new(repository: &str, revision: &str) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(provider);
        let timeout_s = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        let timeout = Duration::from_secs(timeout_s.unwrap_or(DEFAULT_READ_TIMEOUT_S).into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("memhook/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(timeout));
        let endpoint = variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into());
        let is_on = |name| {
            variable(name)
                .is_some_and(|text| ["1", "on", "yes", "true"].contains(&&*text.to_lowercase()))
        };
        Self {
            agent: config.build().new_agent(),
            endpoint: endpoint.trim_end_matches('/').into(),
            token: token(),
            is_offline: is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
            repository: repository.into(),
            revision: escaped(revision),
        }
    }

    pub fn name_of(&self, file: &str) -> String {
        format!("{}/{file}", self.repository)
    }

    pub fn read(&self, file: &str) -> Result<Option<Vec<u8>>> {
        self.read_url(&self.url_of(file))
    }

    pub fn open(&self, file: &str) -> Result<Option<Opened<'_>>> {
        let url = self.url_of(file);
        let Some(response) = self.get(&url, Some((0, PROBE_BYTES)))? else { return Ok(None) };
        let name = self.name_of(file);
        Ok(Some(match response.status().as_u16() {
            206 => {
                let size_bytes = content_range(&response).and_then(|(_, size_bytes)| size_bytes);
                let part = Box::new(response.into_body().into_reader());
                let reader = Ranges { hub: self, url, position: 0, size_bytes, part };
                Opened { name, size_bytes, reader: Box::new(reader) }
            }
            416 => Opened { name, size_bytes: Some(0), reader: Box::new(io::empty()) },
            // This server ignores ranges. Dropping the reader ends the transfer.
            _ => {
                let body = response.into_body();
                Opened {
                    name,
                    size_bytes: body.content_length(),
                    reader: Box::new(body.into_reader()),
                }
            }
        }))
    }

    /// Empty where a mirror serves no listings.
    pub fn list(&self) -> Result<Vec<String>> {
        let mut url = format!("{}/api/models/{}", self.endpoint, self.repository);
        if self.revision != "main" {
            url = format!("{url}/revision/{}", self.revision);
        }
        let about = self.read_url(&url)?.and_then(|bytes| json::parse(&bytes).ok());
        let files = about.as_ref().and_then(|about| about.get("siblings")?.as_array());
        let names = files.into_iter().flatten().filter_map(|file| file["rfilename"].as_str());
        Ok(names.map(String::from).collect())
    }

    pub fn not_found(&self) -> Unavailable {
        self.failure(&format!(
            "no such file or folder, and no such model at {}; check the name, and set HF_TOKEN \
             if it is private",
            self.host()
        ))
    }

    fn url_of(&self, file: &str) -> String {
        let path = file.split('/').map(escaped).collect::<Vec<_>>().join("/");
        format!("{}/{}/resolve/{}/{path}", self.endpoint, self.repository, self.revision)
    }

    fn read_url(&self, url: &str) -> Result<Option<Vec<u8>>> {
        let Some(mut response) = self.get(url, None)? else { return Ok(None) };
        let bytes = response.body_mut().with_config().limit(MAX_TEXT_BYTES).read_to_vec();
        bytes.map(Some).map_err(|error| self.unreachable(&error))
    }

    /// `range` is a first byte and a count. None if there is no such file.
    fn get(&self, url: &str, range: Option<(u64, u64)>) -> Result<Option<Response<Body>>> {
        if self.is_offline {
            return Err(self.failure(
                "not on this machine, and HF_HUB_OFFLINE is set; unset it, or give the model's \
                 folder",
            ));
        }
        let Some(hub_origin) = origin(&self.endpoint) else {
            return Err(
                self.failure("HF_ENDPOINT is not an address such as https://huggingface.co")
            );
        };
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent.get(&url);
            if let Some((first, count)) = range {
                request = request.header("Range", format!("bytes={first}-{}", first + count - 1));
            }
            // Weights are served by other hosts, which must not see the token.
            if let Some(token) = &self.token
                && origin(&url).as_ref() == Some(&hub_origin)
            {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = request.call().map_err(|error| self.unreachable(&error))?;
            match header(&response, "location") {
                Some(location) if response.status().is_redirection() => {
                    url = joined(&url, location)
                }
                _ => return self.judge(response),
            }
        }
        Err(self.unreachable(&ureq::Error::TooManyRedirects))
    }

    fn judge(&self, response: Response<Body>) -> Result<Option<Response<Body>>> {
        let (status, host) = (response.status(), self.host());
        let remedy = match self.token {
            Some(_) => "check that the token in HF_TOKEN is valid and has access",
            None => "set HF_TOKEN to a token that has access",
        };
        let cause = match (status.as_u16(), header(&response, "x-error-code")) {
            (200 | 206 | 416, _) => return Ok(Some(response)),
            (_, Some("GatedRepo")) => {
                format!("this model is gated; accept its terms on its page at {host}, and {remedy}")
            }
            (_, Some("RepoNotFound")) => return Err(self.not_found()),
            (_, Some("RevisionNotFound")) => {
                format!("no revision {}; check --revision", self.revision)
            }
            (404, _) => return Ok(None),
            (401 | 403, _) => format!(
                "{host} refused access ({status}): the model is gated, private or unknown; check \
                 the name, and {remedy}"
            ),
            _ => format!("{host} answered {status}; try again later"),
        };
        Err(self.failure(&cause))
    }

    fn unreachable(&self, error: &ureq::Error) -> Unavailable {
        let cause = error.to_string();
        self.failure(&format!(
            "cannot reach {} ({}); check the network and HF_ENDPOINT, or give the model's folder",
            self.host(),
            cause.trim_start_matches("io: ")
        ))
    }

    /// Without any password that the endpoint holds.
    fn host(&self) -> &str {
        self.endpoint.rsplit('@').next().unwrap_or_default()
    }

    fn failure(&self, cause: &str) -> Unavailable {
        Unavailable(format!("{}: {cause}", self.repository))
    }
}

/// Asks for just the bytes that each `read` has room for.
struct Ranges<'a> {
    hub: &'a Hub,
    url: String,
    position: u64,
    size_bytes: Option<u64>,
    part: Box<dyn Read>,
}

impl Ranges<'_> {
    /// A connection that breaks says nothing about the file.
    fn read_part(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.part.read(buffer);
        read.map_err(|error| io::Error::other(self.hub.unreachable(&error.into())))
    }
}

impl Read for Ranges<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.read_part(buffer)?;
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
                    Box::new(response.into_body().into_reader())
                }
                _ => {
                    return Err(io::Error::other(
                        "the server sent other bytes than those asked for",
                    ));
                }
            };
            count = self.read_part(buffer)?;
        }
        self.position += count as u64;
        Ok(count)
    }
}

fn token() -> Option<String> {
    variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(|| {
        let path =
            variable("HF_TOKEN_PATH").map(Into::into).or_else(|| Some(home()?.join("token")));
        Some(std::fs::read_to_string(path?).ok()?.trim().to_owned())
            .filter(|token| !token.is_empty())
    })
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The first byte sent, and the size of the whole file.
fn content_range(response: &Response<Body>) -> Option<(u64, Option<u64>)> {
    let (range, size) =
        header(response, "content-range")?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()))
}

fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

fn joined(base: &str, location: &str) -> String {
    if origin(location).is_some() {
        location.into()
    } else if location.starts_with("//") {
        format!("{}:{location}", base.split(':').next().unwrap_or_default())
    } else if location.starts_with('/') {
        origin(base).unwrap_or_default() + location
    } else {
        format!("{}/{location}", base.rsplit_once('/').unwrap_or_default().0)
    }
}

fn escaped(part: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    part.bytes().map(escape).collect()
}
