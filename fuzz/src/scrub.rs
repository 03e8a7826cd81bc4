//! The scrubber. Input: an encoding, what a swap has escaped, cuts, flags, two values, how each
//! character is escaped, and the text before and after the first value.

use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use secrets::{Call, Place, Placeholder, RequestInfo, Scrubber, SecretSpec, Vault};

use crate::input::{Cuts, Input};
use crate::rig::{self, contains};

/// Unless a value has this character, it cannot arise anew around a placeholder.
const MARK: char = '=';
const ENTITIES: [(char, &str); 5] =
    [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&apos;")];

#[derive(Clone, Copy)]
enum Encoding {
    Literal,
    /// Whether its alphabet is the one for URLs, and how many bytes come before the value.
    Base64(bool, usize),
    /// Whether it is in upper case, and what stands between two bytes.
    Hex(bool, &'static str),
}

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let (encoding, swap, cuts) = (encoding(input.byte()), input.byte(), input.cuts());
    let ([escapes @ .., _, _, _, _, _], waits) = (input.flags(), input.flags());
    let (value, other) = (rig::value(input.text())?, rig::value(input.text()));
    let (choices, before, after) = (input.field(), input.field(), input.0);
    let values: Vec<_> = [value].into_iter().chain(other).collect();
    let vault = rig::vault(values.iter().enumerate().map(|(at, &value)| (spec(at), value)))?;
    // Short and well-known values are searched for only after a label such as `password=`.
    vault.common_secrets().next().is_none().then_some(())?;

    let (front, hidden, back) = encode(&swapped(value, swap), encoding);
    let hidden = escape(&hidden, choices, escapes);
    let text = [before, front.as_bytes(), hidden.as_bytes(), back.as_bytes(), after].concat();
    let start = before.len() + front.len();
    let planted = start..start + hidden.len();

    let mut whole = scrubber(&vault);
    let (replaced, count) = (whole.scrub_whole(&text), whole.count());
    let mut streaming = scrubber(&vault);
    assert_eq!(stream(&mut streaming, &text, cuts, waits), replaced, "in pieces");
    assert_eq!(streaming.count(), count);

    streaming.keep_length();
    whole.keep_length();
    let masked = whole.scrub_whole(&text);
    assert_eq!(stream(&mut streaming, &text, cuts, [false; 8]), masked, "masked, in pieces");
    check_mask(&text, &masked, planted, &values);

    let rest =
        |bytes: &[u8]| Vec::from_iter(bytes.iter().copied().filter(|byte| !b"*=".contains(byte)));
    assert_eq!(rest(&replaced), rest(&masked), "a placeholder stands where asterisks would");
    for value in values.iter().filter(|value| !value.contains(MARK)) {
        assert!(!contains(&replaced, value));
    }
    if value.chars().count() >= 8 {
        assert!(vault.found_in(&text).is_some(), "the log would have it");
    }
    if let Ok(header) = HeaderValue::from_bytes(&text) {
        let mut headers = HeaderMap::from_iter([(http::header::TE, header)]);
        whole.scrub_headers(&mut headers);
        assert!(headers.values().all(|header| header.as_bytes() == masked));
    }
    Some(())
}

fn check_mask(text: &[u8], masked: &[u8], planted: Range<usize>, values: &[&str]) {
    assert_eq!(masked.len(), text.len());
    assert!(masked.iter().zip(text).all(|(new, old)| new == old || *new == b'*'));
    let literal = values.iter().flat_map(|value| {
        let starts = (0..text.len()).filter(|&at| text[at..].starts_with(value.as_bytes()));
        starts.map(|at| at..at + value.len())
    });
    for range in literal.chain([planted]) {
        let is_hidden = masked[range.clone()].iter().all(|&byte| byte == b'*');
        assert!(
            is_hidden,
            "{values:?} at {range:?} of {}: {}",
            text.escape_ascii(),
            masked.escape_ascii()
        );
    }
}

fn spec(index: usize) -> SecretSpec {
    SecretSpec {
        places: Some(vec![Place::Body]),
        placeholder: Placeholder::Given(MARK.to_string().repeat(8 + index)),
        ..rig::spec(["FIRST", "SECOND"][index])
    }
}

fn scrubber(vault: &Arc<Vault>) -> Scrubber {
    let purpose = RequestInfo { target: None, tls: true, methods: Vec::new(), path: "/".into() };
    Call::new(vault.clone(), purpose).scrubber().expect("the host has secrets")
}

fn stream(scrubber: &mut Scrubber, text: &[u8], cuts: Cuts, waits: [bool; 8]) -> Vec<u8> {
    let mut output = Vec::new();
    for (piece, waits) in cuts.pieces(text).zip(waits.into_iter().cycle()) {
        output.extend(scrubber.push(Bytes::copy_from_slice(piece)));
        if waits {
            output.extend(scrubber.flush_after_pause());
        }
    }
    output.extend(scrubber.finish());
    output
}

fn encoding(byte: u8) -> Encoding {
    let (is_other, third) = (byte & 1 == 1, usize::from(byte >> 3) % 3);
    match byte >> 1 & 3 {
        1 => Encoding::Base64(is_other, third),
        2 => Encoding::Hex(is_other, ["", " ", ":"][third]),
        _ => Encoding::Literal,
    }
}

/// The value as its host may have got it: in a path, a query, JSON, XML or a header.
fn swapped(value: &str, choice: u8) -> String {
    let one = |character: char| match choice % 8 {
        1 | 2 if character.is_ascii_alphanumeric() || "-_.~".contains(character) => {
            character.into()
        }
        1 if ":@=+".contains(character) => character.into(),
        1 | 2 => percent(character).to_ascii_uppercase(),
        3 if "\"\\\n\t".contains(character) => character.escape_default().to_string(),
        4 => entity(character).map_or(character.into(), String::from),
        _ => character.into(),
    };
    value.chars().map(one).collect()
}

/// The part that depends on `text` alone, and what stands on each side of it.
fn encode(text: &str, encoding: Encoding) -> (String, String, String) {
    let alone = |text| (String::new(), text, String::new());
    match encoding {
        Encoding::Literal => alone(text.into()),
        Encoding::Hex(is_upper, gap) => {
            let pairs = Vec::from_iter(text.bytes().map(|byte| hex::encode([byte]))).join(gap);
            alone(if is_upper { pairs.to_ascii_uppercase() } else { pairs })
        }
        Encoding::Base64(is_for_urls, offset) => {
            let engine = if is_for_urls { BASE64_URL_SAFE_NO_PAD } else { BASE64_STANDARD };
            let all = engine.encode([&"u:"[..offset], text, "!"].concat());
            let (start, end) = ((offset * 8).div_ceil(6), (offset + text.len()) * 8 / 6);
            (all[..start].into(), all[start..end].into(), all[end..].into())
        }
    }
}

/// An encoder escapes each of `%`, `\` and `&` always or never, and any other character at will.
fn escape(text: &str, choices: &[u8], always: [bool; 3]) -> String {
    let one = |(character, choice): (char, u8)| {
        let (number, mut units) = (u32::from(character), [0; 2]);
        let units = character.encode_utf16(&mut units).iter();
        let choice = match "%\\&".find(character) {
            Some(index) if always[index] => choice % 8,
            Some(_) => return character.into(),
            None => choice % 16,
        };
        match (choice, character) {
            (0, ' ') => "+".into(),
            (1, _) => percent(character).to_ascii_uppercase(),
            (2, _) => units.map(|unit| format!("\\u{unit:04x}")).collect(),
            (3, _) => units.map(|unit| format!("\\u{unit:04X}")).collect(),
            (4, '"' | '\\' | '/') => format!("\\{character}"),
            (4, '\n' | '\t') => character.escape_default().to_string(),
            (5, _) => format!("&#{number:03};"),
            (6, _) => format!("&#x{number:X};"),
            (7, _) => entity(character).map_or(format!("&#{number};"), String::from),
            (0 | 4, _) => percent(character),
            _ => character.into(),
        }
    };
    let choices = choices.iter().copied().cycle().chain(std::iter::repeat(15));
    text.chars().zip(choices).map(one).collect()
}

fn percent(character: char) -> String {
    character.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect()
}

fn entity(character: char) -> Option<&'static str> {
    ENTITIES.iter().find(|(known, _)| *known == character).map(|(_, name)| *name)
}
