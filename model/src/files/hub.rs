//! A client of the Hugging Face hub that reads parts of files.

use super::hub_cache::{home, variable};
use super::opened::MAX_TEXT_BYTES;
use super::retry::{self, MAX_RETRIES, header};
use crate::json;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::sync::Arc;
use std::time::Duration;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::{Origin, Url};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_READ_TIMEOUT_S: u32 = 30;

/// The hub did not give a file, which says nothing about the file itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(pub String);

type Result<T> = std::result::Result<T, Unavailable>;

/// Tells the user why nothing is happening.
pub type Announce = fn(&str);

pub struct Hub {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    is_token_disabled: bool,
    is_offline: bool,
    repository: String,
    revision: String,
    announce: Announce,
}

impl Hub {
    pub fn new(repository: &str, revision: &str, announce: Announce) -> Self {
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
        let is_token_disabled = is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN");
        Self {
            agent: config.build().new_agent(),
            endpoint: endpoint.trim_end_matches('/').into(),
            token: if is_token_disabled { None } else { token() },
            is_token_disabled,
            is_offline: is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
            repository: repository.into(),
            revision: escaped(revision),
            announce,
        }
    }

    pub fn name_of(&self, file: &str) -> String {
        format!("{}/{file}", self.repository)
    }

    pub fn read(&self, file: &str) -> Result<Option<Vec<u8>>> {
        self.read_url(&self.url_of(file))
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
        let remedy = match self.is_token_disabled {
            true => "unset HF_HUB_DISABLE_IMPLICIT_TOKEN",
            false => "set HF_TOKEN",
        };
        self.failure(&format!(
            "no such file or folder, and no such model at {}; check the name, and {remedy} \
             if it is private",
            self.host()
        ))
    }

    pub(super) fn url_of(&self, file: &str) -> String {
        let path = file.split('/').map(escaped).collect::<Vec<_>>().join("/");
        format!("{}/{}/resolve/{}/{path}", self.endpoint, self.repository, self.revision)
    }

    fn read_url(&self, url: &str) -> Result<Option<Vec<u8>>> {
        let Some(mut response) = self.get(url, None)? else { return Ok(None) };
        let bytes = response.body_mut().with_config().limit(MAX_TEXT_BYTES).read_to_vec();
        bytes.map(Some).map_err(|error| self.unreachable(&error))
    }

    /// `range` is a first byte and a count. None if there is no such file.
    pub(super) fn get(
        &self,
        url: &str,
        range: Option<(u64, u64)>,
    ) -> Result<Option<Response<Body>>> {
        if self.is_offline {
            return Err(self.failure(
                "not on this machine, and HF_HUB_OFFLINE is set; unset it, or give the model's \
                 folder",
            ));
        }
        let hub_origin = Url::parse(&self.endpoint).ok().map(|endpoint| endpoint.origin());
        let (Some(hub_origin @ Origin::Tuple(..)), Ok(url)) = (hub_origin, &Url::parse(url)) else {
            return Err(
                self.failure("HF_ENDPOINT is not an address such as https://huggingface.co")
            );
        };
        let mut response = self.follow(url, range, &hub_origin)?;
        for retries_made in 0..MAX_RETRIES {
            let Some(wait_s) = retry::wait_s(&response, retries_made) else { break };
            let answer = format!("{} answered {}", self.host(), response.status());
            if wait_s > retry::MAX_WAIT_S {
                let cause = format!("{answer} and asks for a wait of {wait_s} s; try again then");
                return Err(self.failure(&cause));
            }
            if wait_s > retry::MAX_BACKOFF_S {
                (self.announce)(&format!("{answer}; trying again in {wait_s} s"));
            }
            std::thread::sleep(Duration::from_secs(wait_s));
            response = self.follow(url, range, &hub_origin)?;
        }
        self.judge(response)
    }

    /// The answer at the end of any redirects.
    fn follow(
        &self,
        url: &Url,
        range: Option<(u64, u64)>,
        hub_origin: &Origin,
    ) -> Result<Response<Body>> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent.get(url.as_str());
            if let Some((first, count)) = range {
                request = request.header("Range", format!("bytes={first}-{}", first + count - 1));
            }
            // Weights are served by other hosts, which must not see the token.
            if let Some(token) = &self.token
                && url.origin() == *hub_origin
            {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = request.call().map_err(|error| self.unreachable(&error))?;
            match header(&response, "location") {
                Some(location) if response.status().is_redirection() => {
                    let nowhere =
                        |_| self.failure("it redirects to something that is not an address");
                    url = url.join(location).map_err(nowhere)?
                }
                _ => return Ok(response),
            }
        }
        Err(self.unreachable(&ureq::Error::TooManyRedirects))
    }

    fn judge(&self, response: Response<Body>) -> Result<Option<Response<Body>>> {
        let (status, host) = (response.status(), self.host());
        let remedy = match self.token {
            Some(_) => "check that the token in HF_TOKEN is valid and has access",
            None if self.is_token_disabled => {
                "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps any token from being sent"
            }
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

    pub(super) fn unreachable(&self, error: &ureq::Error) -> Unavailable {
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

fn token() -> Option<String> {
    variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(|| {
        let path =
            variable("HF_TOKEN_PATH").map(Into::into).or_else(|| Some(home()?.join("token")));
        Some(std::fs::read_to_string(path?).ok()?.trim().to_owned())
            .filter(|token| !token.is_empty())
    })
}

/// As one part of a path. A revision such as `refs/pr/1` is one part.
fn escaped(part: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(part, RESERVED).collect()
}
