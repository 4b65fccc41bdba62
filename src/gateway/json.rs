//! JSON from parties that are not trusted.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

/// A parsed value takes some fifty times the room of `0,`.
const MOST_VALUES: usize = 1_000_000;

/// An escaped backslash, a surrogate pair, or half of one.
static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})").unwrap()
});

pub(super) fn parse(bytes: &[u8]) -> Result<Value, String> {
    if bytes.len() > MOST_VALUES && memchr::memchr3_iter(b',', b'[', b'{', bytes).nth(MOST_VALUES).is_some() {
        return Err(format!("it has more than {MOST_VALUES} commas and brackets"));
    }
    // JavaScript agents cut tool output through the middle of an emoji, and send the half that is left.
    let mend =
        |escape: &Captures| if escape.get(1).is_some() { br"\ufffd".to_vec() } else { escape[0].to_vec() };
    let parsed =
        serde_json::from_slice(bytes).or_else(|_| serde_json::from_slice(&ESCAPES.replace_all(bytes, mend)));
    parsed.map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_an_emoji_is_mended_and_a_flood_of_values_is_refused() {
        assert_eq!(parse(br#""\ud83d\ude00 \\ud83d \ud83d""#).unwrap(), "😀 \\ud83d \u{fffd}");
        assert!(
            parse(format!("[{}0]", "0,".repeat(MOST_VALUES)).as_bytes()).unwrap_err().contains("more than")
        );
    }
}
