//! Lists the encodings in which a host could send a value back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use zeroize::Zeroizing;

use crate::search::{Encoding, Needle};
use crate::syntax::Syntax;

/// In a value of several lines, a line with this many bytes and no space is worth hiding by itself.
const MIN_SECRET_LINE_LEN: usize = 32;

/// Returns the needles that find `value` as text, in base64 and in hex.
pub(super) fn needles_for(value: &str, tag: usize) -> Vec<Needle> {
    // A host encodes what it received, which is the value as a swap has escaped it.
    let mut spellings = vec![Syntax::Text.escape(value)];
    for spelling in Syntax::ESCAPING.map(|syntax| syntax.escape(value)) {
        if !spellings.contains(&spelling) {
            spellings.push(spelling);
        }
    }
    let mut needles = Vec::new();
    let mut add =
        |text: &str, encoding| needles.push(Needle::new(text.to_owned().into(), encoding, tag));
    for text in &spellings {
        add(text, Encoding::Text);
        // Base64 encodes groups of three bytes, so a text has one encoding for each offset in a
        // group. Keep only the characters that do not depend on the bytes around the text.
        for offset in 0..3 {
            let shifted = Zeroizing::new([&[0; 2][..offset], text.as_bytes()].concat());
            let encoded = Zeroizing::new(BASE64_STANDARD.encode(&*shifted));
            add(&encoded[(offset * 8).div_ceil(6)..shifted.len() * 8 / 6], Encoding::Base64);
        }
        // When S3 cannot verify a request, it repeats the request in hex with spaces.
        let hex = Zeroizing::new(hex::encode(text.as_bytes()));
        let pairs: Vec<_> = (0..hex.len()).step_by(2).map(|at| &hex[at..at + 2]).collect();
        for separator in ["", " ", ":"] {
            add(&Zeroizing::new(pairs.join(separator)), Encoding::Hex);
        }
    }
    for line in value.lines().filter(|line| line.len() < value.len()) {
        if line.len() >= MIN_SECRET_LINE_LEN && !line.contains(char::is_whitespace) {
            add(line, Encoding::Text);
        }
    }
    needles
}
