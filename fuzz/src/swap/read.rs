//! Reads a part of a request as its server would, with none of the code that wrote it.

use std::collections::BTreeSet;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde_json::Value;

use super::{FOREIGN, MARKER};
use crate::rig::contains;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Text,
    Basic,
    Cookie,
    Path,
    Form,
    Json,
    /// Text in which strings are as in JSON.
    Quoted,
    Xml,
}

/// `real` must have the fields that `marked` has, with the value in each place of the marker.
pub fn agree(syntax: Syntax, before: &[u8], marked: &[u8], real: &[u8], value: &str) {
    let show = || format!("{syntax:?}: {} and {}", marked.escape_ascii(), real.escape_ascii());
    let [plain_before, plain] = [before, marked].map(|bytes| match syntax {
        Syntax::Basic => credentials(bytes).expect("they stay credentials"),
        _ => bytes.to_vec(),
    });
    assert!(!contains(&plain, FOREIGN), "{}", show());
    if !contains(&plain, MARKER) {
        assert_eq!([marked, real], [before; 2]);
        let count = |part| String::from_utf8_lossy(&plain).matches(part).count();
        // A placeholder that is followed by an escape may be the other secret's.
        let others = ["K2", "K%", "K\\", "K&"].map(|end| format!("sandbox:resolve:env:{end}"));
        let others: usize = others.iter().map(|other| count(other.as_str())).sum();
        assert_eq!(count("sandbox:resolve:env:K"), others, "it was not swapped: {}", show());
        return;
    }
    // A percent-encoded placeholder is replaced by a percent-encoded value.
    let kept = const { &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~') };
    let encoded = utf8_percent_encode(value, kept).to_string();
    let may_be_encoded =
        plain_before.contains(&b'%') && !matches!(syntax, Syntax::Path | Syntax::Form);
    let values = &[value, &encoded][..1 + usize::from(may_be_encoded)];

    let Some(expected) = fields(syntax, marked) else { return };
    let found = fields(syntax, real).unwrap_or_else(|| panic!("it no longer parses: {}", show()));
    let agrees = expected.len() == found.len()
        && expected.iter().zip(&found).all(|(expected, found)| {
            fits(expected, found, values)
                // Credentials with no colon get one.
                || syntax == Syntax::Basic && fits(expected, &format!("{found}:"), values)
        });
    assert!(agrees, "{}", show());
}

pub fn credentials(header: &[u8]) -> Option<Vec<u8>> {
    let config =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let (scheme, encoded) = header.split_at_checked(6)?;
    scheme.eq_ignore_ascii_case(b"basic ").then_some(())?;
    GeneralPurpose::new(&STANDARD, config).decode(encoded.trim_ascii()).ok()
}

fn fits(expected: &str, found: &str, values: &[&str]) -> bool {
    let mut parts = expected.split(MARKER);
    let mut rests = BTreeSet::from_iter(parts.next().and_then(|first| found.strip_prefix(first)));
    for part in parts {
        let after = |rest| values.iter().filter_map(move |value| str::strip_prefix(rest, value));
        rests =
            rests.into_iter().flat_map(after).filter_map(|rest| rest.strip_prefix(part)).collect();
    }
    rests.contains("")
}

/// The fields that a server would read from a part, or `None` if it could not parse the part.
fn fields(syntax: Syntax, bytes: &[u8]) -> Option<Vec<String>> {
    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let text = lossy(bytes);
    Some(match syntax {
        Syntax::Text => vec![text],
        Syntax::Basic => vec![lossy(&credentials(bytes)?)],
        Syntax::Cookie => text.split(';').map(String::from).collect(),
        Syntax::Path => {
            let segments = bytes.split(|byte| b"/\\;?#".contains(byte));
            segments.map(|segment| percent_decode(segment).decode_utf8_lossy().into()).collect()
        }
        Syntax::Form => {
            let pairs = url::form_urlencoded::parse(bytes).into_owned();
            pairs.flat_map(<[String; 2]>::from).collect()
        }
        Syntax::Json => {
            let mut all = serde_json::Deserializer::from_slice(bytes).into_iter::<Value>();
            all.all(|parsed| parsed.is_ok()).then(|| strings(&text))??
        }
        // Outside its strings a value goes as it is, and nothing is promised for it.
        Syntax::Quoted => strings(&text).filter(|all| {
            all.iter()
                .step_by(2)
                .all(|between| !between.contains('\\') && !between.contains(MARKER))
        })?,
        Syntax::Xml => text.split(['<', '>', '"', '\'']).map(entities).collect::<Option<_>>()?,
    })
}

/// What lies between the strings, and the strings decoded, in turn.
fn strings(mut text: &str) -> Option<Vec<String>> {
    let mut all = Vec::new();
    while let Some(start) = text.find('"') {
        let mut reader = serde_json::Deserializer::from_str(&text[start..]).into_iter();
        all.extend([text[..start].into(), reader.next()?.ok()?]);
        text = &text[start + reader.byte_offset()..];
    }
    all.push(text.into());
    Some(all)
}

fn entities(text: &str) -> Option<String> {
    let mut parts = text.split('&');
    let mut decoded = parts.next()?.to_owned();
    for part in parts {
        let (name, rest) = part.split_once(';')?;
        decoded.push(match name {
            "amp" => '&',
            "lt" => '<',
            "gt" => '>',
            "quot" => '"',
            "apos" => '\'',
            _ => char::from_u32(name.strip_prefix('#')?.parse().ok()?)?,
        });
        decoded.push_str(rest);
    }
    Some(decoded)
}
