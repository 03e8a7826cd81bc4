//! Tests of scrubbing, in whole texts and in streams.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::Scrubber;
use crate::Value;
use crate::tests::{PLACEHOLDER, call, scrubber};

/// Sends `text` in pieces, with a silence after some.
fn streamed(scrubber: &mut Scrubber, text: &[u8], cuts: &[(Index, bool)]) -> Vec<u8> {
    let mut cuts: Vec<_> =
        cuts.iter().map(|(at, silence)| (at.index(text.len() + 1), *silence)).collect();
    cuts.sort();
    let (mut output, mut done) = (Vec::new(), 0);
    for (at, silence) in cuts.into_iter().chain([(text.len(), false)]) {
        output.extend(
            scrubber.push(Bytes::copy_from_slice(&text[std::mem::replace(&mut done, at)..at])),
        );
        if silence {
            output.extend(scrubber.flush_after_pause());
        }
    }
    [output, scrubber.finish().into()].concat()
}

/// Encodes as some server might. `escape_all` says which characters it escapes besides those it
/// must.
fn escape(text: &str, style: u8, escape_all: &[bool]) -> String {
    let spell = |(character, &optional): (char, &bool)| {
        let bytes = || character.to_string().into_bytes().into_iter();
        let units = || character.encode_utf16(&mut [0; 2]).to_vec().into_iter();
        match (style, character) {
            (1, ' ') => "+".into(),
            (1, _) if optional || character == '%' => {
                bytes().map(|byte| format!("%{byte:02X}")).collect()
            }
            (2, _) if optional || character == '%' => {
                bytes().map(|byte| format!("%{byte:02x}")).collect()
            }
            (3, '"' | '\\' | '/') => format!("\\{character}"),
            (3, '\n') => "\\n".into(),
            (3, _) if optional => units().map(|unit| format!("\\u{unit:04x}")).collect(),
            (4, _) if optional || character == '\\' => {
                units().map(|unit| format!("\\u{unit:04X}")).collect()
            }
            (5, '&') => "&amp;".into(),
            (5, _) if optional => format!("&#{};", u32::from(character)),
            (6, _) if optional || character == '&' => format!("&#x{:X};", u32::from(character)),
            _ => character.to_string(),
        }
    };
    text.chars().zip(escape_all.iter().cycle()).map(spell).collect()
}

#[test]
fn a_line_passes_at_once_and_an_unfinished_one_after_a_silence() {
    let mut scrubber = scrubber(&["hidden"]);
    assert_eq!(scrubber.push("data: 1\n\n".into()), "data: 1\n\n");
    assert_eq!(scrubber.push("a hid".into()), "");
    assert_eq!(scrubber.flush_after_pause(), "a ");
    assert_eq!(scrubber.push("den hid".into()), "");
    assert_eq!(scrubber.finish(), format!("{PLACEHOLDER} hid"));
    assert_eq!(scrubber.count(), 1);
}

#[test]
fn a_value_of_several_lines_delays_no_event_and_loses_each_long_line() {
    let line = "bWFkZS11cC1saW5lLW9mLWEtcHJpdmF0ZS1rZXk=";
    let mut scrubber = scrubber(&[format!("BEGIN\n{line}\nEND")]);
    let event = scrubber.push(format!("data: BEGIN\ndata: {line}\n\n").into());
    assert_eq!(event, format!("data: BEGIN\ndata: {PLACEHOLDER}\n\n"));
}

#[test]
fn after_one_good_guess_no_silence_tells_anything() {
    let call = call(&["hidden"]);
    let guess = |text: &'static str| {
        let mut scrubber = call.scrubber().unwrap();
        (scrubber.push(text.into()), scrubber.flush_after_pause().len()).1
    };
    assert_eq!(["hidx", "hidd", "hiddx", "hidde"].map(guess), [4, 0, 0, 0]);
}

#[test]
fn a_stream_that_is_open_learns_of_a_new_value_and_keeps_the_old() {
    let call = call(&["first-value"]);
    let mut scrubber = call.scrubber().unwrap();
    call.vault.set_value(&call.vault.secrets[0], Value::new(b"second-value").unwrap()).unwrap();
    assert_eq!(
        scrubber.push("first-value second-value\n".into()),
        format!("{PLACEHOLDER} {PLACEHOLDER}\n")
    );
}

#[test]
fn what_a_swap_has_escaped_is_found_when_the_host_escapes_it_again() {
    for echo in ["a%252Bb%2522cd", r#"a+b\\\"cd"#, "a+b&amp;quot;cd", "61 2B 62 22 63 64"] {
        assert_eq!(scrubber(&["a+b\"cd"]).scrub_whole(echo.as_bytes()), PLACEHOLDER, "{echo}");
    }
}

#[test]
fn a_well_known_password_is_taken_out_only_after_a_label() {
    let kept = [
        "image: %:16",
        "POSTGRES_PASSWORD=%",
        "postgres://postgres:%@db",
        "token: %ql",
        "primary key: %",
        "bypass=%",
        r#"{"cacheKey":"%"}"#,
        "existingSecret: %-credentials",
        "cache_key: %_v2",
        "auth = %.connect()",
        "cG9zdGdyZXM=",
    ];
    let credentials = [
        "Bearer %",
        "?api_key=%&a",
        "?key=%",
        r#"{"X-Api-Key": "%"}"#,
        r#"{\"password\":\"%\"}"#,
        r#""dbPassword" : "%""#,
        "DB_PASSWORD=%",
        "API_TOKEN: %",
        r#"password = "%""#,
        "'pwd' => '%'",
        "pass=%",
        "DB_PASSWORD=%:DB_USER=app",
        "smtp://me+tag:%@mail",
        "smtp://ada@example.com:%@mail",
        "Bearer+%",
        "&quot;password&quot;:&quot;%&quot;",
        r"\u0026key\u003d%",
        r"A=1\npass=%\nB=2",
        r#"{"secretKey":"%"}"#,
        r"mysql:\/\/app:%@db",
        "<password>%</password>",
        "mysql://app:%@db/x",
    ];
    let cases = kept.map(|text| (text, "postgres")).into_iter();
    for (text, expected) in cases.chain(credentials.map(|text| (text, PLACEHOLDER))) {
        let (sent, expected) = (text.replace('%', "postgres"), text.replace('%', expected));
        assert_eq!(scrubber(&["postgres"]).scrub_whole(sent.as_bytes()), expected);
        let sent = Bytes::from(sent);
        for cut in 0..sent.len() {
            let mut scrubber = scrubber(&["postgres"]);
            let first = scrubber.push(sent.slice(..cut));
            let parts = [first, scrubber.push(sent.slice(cut..)), scrubber.finish()];
            assert_eq!(parts.concat(), expected.as_bytes());
        }
    }
}

#[test]
fn a_label_may_be_percent_encoded() {
    let scrubbed = scrubber(&["postgres"]).scrub_whole(b"%22password%22%3A%22postgres%22");
    assert_eq!(scrubbed, format!("%22password%22%3A%22{PLACEHOLDER}%22"));
}

#[test]
fn a_label_counts_although_it_has_passed_before_its_value_came() {
    let mut scrubber = scrubber(&["postgres"]);
    let label = [scrubber.push("DB_PASSWORD=".into()), scrubber.flush_after_pause()].concat();
    assert_eq!(label, b"DB_PASSWORD=");
    assert_eq!(scrubber.push("postgres\n".into()), format!("{PLACEHOLDER}\n"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 600, ..ProptestConfig::default()
    })]

    #[test]
    fn a_value_is_found_in_every_encoding_and_at_every_split(
        value in "[!-~é😀]([ -~\né😀]|%25|&amp;){6,24}[!-~]",
        (before, after) in ("[a-z]{0,5}", "[a-z]{0,5}"),
        (encoding, style) in (0..5u8, 0..7u8),
        optional in vec(any::<bool>(), 1..9),
        cuts in vec(any::<(Index, bool)>(), 0..12),
    ) {
        let plain = format!("{before}{value}{after}");
        // What may be left on each side: the text around, and in base64 the characters that it
        // shares.
        let (encoded, front, back) = match encoding {
            0 => (plain.clone(), before.len(), after.len()),
            1 => (hex::encode(&plain), 2 * before.len(), 2 * after.len()),
            2 => (hex::encode_upper(&plain), 2 * before.len(), 2 * after.len()),
            _ => {
                let text = [BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD][usize::from(encoding - 3)].encode(&plain);
                let back = text.len() - (before.len() + value.len()) * 8 / 6;
                (text, (before.len() * 8).div_ceil(6), back)
            }
        };
        let (front, rest) = encoded.split_at(front);
        let (hidden, back) = rest.split_at(rest.len() - back);
        let text = format!("<{front}{}{back}>", escape(hidden, style, &optional));
        let mut scrubber = scrubber(&[&value]);
        let output = String::from_utf8(streamed(&mut scrubber, text.as_bytes(), &cuts)).unwrap();
        prop_assert_eq!((output, scrubber.count()), (format!("<{front}{PLACEHOLDER}{back}>"), 1));
    }

    #[test]
    fn text_with_no_match_passes_unchanged(
        pieces in vec("made|-up|-ke|%|%2|\\\\u00|&#|bWFk|6d61|\n|(?s:.)", 0..30),
        cuts in vec(any::<(Index, bool)>(), 0..12),
    ) {
        let text = pieces.concat();
        prop_assert_eq!(streamed(&mut scrubber(&["made-up-key!"]), text.as_bytes(), &cuts), text.as_bytes());
    }

    #[test]
    fn where_the_cuts_fall_says_nothing_of_the_value(chunks in vec("[ab]{0,90}\n?", 0..8)) {
        let pieces = |value| {
            let mut scrubber = scrubber(&[value]);
            chunks.iter().map(|chunk| scrubber.push(chunk.clone().into())).collect::<Vec<_>>()
        };
        prop_assert_eq!(pieces("ababq1"), pieces("xyzwq1"));
    }

    #[test]
    fn no_byte_of_values_that_overlap_is_left_in_any_pieces(
        values in vec("[-_]{6,7}", 1..4),
        text in "([-_]{1,19}\n?){0,20}",
        cuts in vec(any::<(Index, bool)>(), 0..12),
    ) {
        let output = streamed(&mut scrubber(&values), text.as_bytes(), &cuts);
        prop_assert_eq!(&output, &scrubber(&values).scrub_whole(text.as_bytes()));
        let mut expected = text.clone().into_bytes();
        for (at, value) in (0..text.len()).flat_map(|at| values.iter().map(move |value| (at, value))) {
            if text[at..].starts_with(value) {
                expected[at..at + value.len()].fill(b'*');
            }
        }
        let mut masking = scrubber(&values);
        masking.keep_length();
        prop_assert_eq!(streamed(&mut masking, text.as_bytes(), &cuts), expected);
    }
}
