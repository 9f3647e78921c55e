//! JSON as Python and editors write it: with a byte-order mark, in UTF-16, with `Infinity`.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value};
use std::borrow::Cow;

pub type Object = Map<String, Value>;

/// Loses nothing, so the result may be written back.
pub fn parse_exact(bytes: &[u8]) -> Result<Object> {
    object_of(&decode(bytes)?)
}

/// `NaN` and `Infinity` become null.
pub fn parse(bytes: &[u8]) -> Result<Object> {
    object_of(&without_non_finite(&decode(bytes)?))
}

fn object_of(text: &str) -> Result<Object> {
    ensure!(!text.trim().is_empty(), "it is empty");
    match serde_json::from_str(text) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => bail!("it is not a JSON object"),
        Err(error) => bail!("it is not valid JSON ({error})"),
    }
}

/// UTF-8, unless a byte-order mark says otherwise.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!has_errors, "it is not valid {} text", encoding.name());
    Ok(text)
}

fn without_non_finite(text: &str) -> String {
    let (mut clean, mut rest) = (String::with_capacity(text.len()), text);
    let (mut is_in_string, mut is_escaped) = (false, false);
    while let Some(character) = rest.chars().next() {
        let words = if is_in_string { &[][..] } else { &["-Infinity", "Infinity", "NaN"] };
        if let Some(tail) = words.iter().find_map(|word| rest.strip_prefix(word)) {
            clean.push_str("null");
            rest = tail;
            continue;
        }
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        clean.push(character);
        rest = &rest[character.len_utf8()..];
    }
    clean
}
