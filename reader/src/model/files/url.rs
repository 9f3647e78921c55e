//! The little that the hub's client needs to know of addresses.

use ureq::http::Uri;

pub fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

/// Where a redirect from `base` leads.
pub fn joined(base: &str, location: &str) -> String {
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

pub fn escaped(part: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    part.bytes().map(escape).collect()
}
