//! Bytes as text.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};

/// How much of a file or an output decides whether it is binary.
pub const SNIFF_BYTES: usize = 4096;

pub fn is_binary(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_none() && bytes[..bytes.len().min(SNIFF_BYTES)].contains(&0)
}

/// The text without its byte-order mark, and the encoding it was read in.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, &'static Encoding) {
    // The detector is hundreds of times slower than this check, and would agree with it.
    let guess = if str::from_utf8(bytes).is_ok() {
        UTF_8
    } else {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        // Not marked as the end, because the bytes may have been cut inside a character.
        detector.feed(bytes, false);
        detector.guess(None, Utf8Detection::Allow)
    };
    let (text, encoding, _) = guess.decode(bytes);
    (text, encoding)
}

/// The first `limit` bytes, or slightly fewer so as not to split a character.
pub fn head(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// The last `limit` bytes, or slightly fewer so as not to split a character.
pub fn tail(text: &str, limit: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(limit))..]
}
