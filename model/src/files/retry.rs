//! Which answers of the hub are worth another try, and when. The rules are those of
//! `http_backoff` in the hub's own client, huggingface_hub.

use ureq::http::Response;

pub const MAX_RETRIES: u32 = 5;
/// Where the hub names no wait, it starts at a second and doubles up to this.
pub const MAX_BACKOFF_S: u64 = 8;
/// Unlike the hub's client, we give up when asked to wait for longer.
pub const MAX_WAIT_S: u64 = 600;
const PASSING_FAILURES: [u16; 6] = [408, 429, 500, 502, 503, 504];

pub(super) fn header<'a, Body>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// None if this answer is final.
pub fn wait_s<Body>(response: &Response<Body>, retries_made: u32) -> Option<u64> {
    if !PASSING_FAILURES.contains(&response.status().as_u16()) {
        return None;
    }
    let rate_limit = header(response, "ratelimit").filter(|_| response.status() == 429);
    let retry_after_s = || header(response, "retry-after")?.trim().parse().ok();
    Some(match rate_limit.and_then(reset_s).or_else(retry_after_s) {
        // The hub may have rounded down.
        Some(asked_s) => asked_s.saturating_add(1),
        None => (1 << retries_made).min(MAX_BACKOFF_S),
    })
}

/// `"api";r=0;t=55` says that no request remains for 55 seconds. None while some do.
fn reset_s(rate_limit: &str) -> Option<u64> {
    let parameter = |wanted: &str| -> Option<u64> {
        let mut pairs = rate_limit.split([';', ',']).filter_map(|part| part.split_once('='));
        pairs.find(|(name, _)| name.trim() == wanted)?.1.trim().parse().ok()
    };
    parameter("t").filter(|_| parameter("r") == Some(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_header_the_wait_doubles_up_to_its_limit() {
        let response = Response::builder().status(503).body(()).unwrap();
        let waits_s: Vec<_> = (0..MAX_RETRIES).filter_map(|made| wait_s(&response, made)).collect();
        assert_eq!(waits_s, [1, 2, 4, 8, 8]);
    }
}
