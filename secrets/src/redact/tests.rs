//! Tests of redaction, in complete texts and in streams.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::detect::MAX_MATCH_BYTES;
use crate::{LoadedSecret, Renewal, SecretSpec, Value, Vault};

pub const VALUE: &str = "made-up-7Qw2xP9zLk";

pub fn vault(values: &[&str], patterns: &[&str]) -> Arc<Vault> {
    let secrets = values.iter().enumerate().map(|(index, value)| LoadedSecret {
        spec: SecretSpec::new(format!("S{index}").parse().unwrap()),
        value: Value::new(value.as_bytes()).unwrap(),
        renewal: Renewal::None,
    });
    let patterns = patterns.iter().map(|text| text.parse().unwrap()).collect();
    let rules = Rules { patterns, replacement: "<>".into() };
    Arc::new(Vault::new(secrets.collect(), None).unwrap().with_rules(rules))
}

pub fn key(prefix: &str, length: usize) -> String {
    prefix.chars().chain("0MADE1UP".chars().cycle().take(length)).collect()
}

fn pem(kind: &str, gap: &str) -> String {
    let edge = |word| format!("-----{word} {kind}-----");
    [edge("BEGIN"), key("", 64), key("+/", 62), key("", 6) + "==", edge("END")].join(gap)
}

fn keys() -> Vec<String> {
    let plain = [
        ("sk-ant-api03-", 95),
        ("sk-proj-", 120),
        ("sk-", 48),
        ("ghp_", 36),
        ("ghs_", 36),
        ("github_pat_", 82),
        ("glpat-", 20),
        ("AKIA", 16),
        ("ASIA", 16),
        ("AIza", 35),
        ("ya29.", 60),
        ("GOCSPX-", 28),
        ("xoxb-", 40),
        ("hooks.slack.com/services/", 44),
        ("sk_live_", 24),
        ("rk_test_", 24),
        ("whsec_", 32),
        ("hf_", 34),
        ("npm_", 36),
        ("pypi-AgEI", 150),
        ("gsk_", 52),
        ("xai-", 80),
        ("ABSK", 128),
        ("bedrock-api-key-", 200),
        ("lin_api_", 40),
        ("ntn_", 46),
        ("secret_", 43),
        ("sntryu_", 64),
        ("sntrys_", 180),
        ("SG.0MADE1UP0MADE1UP0MADE1.", 43),
        ("AQ.", 50),
        ("ghs_12345_eyJ0MADE1UP.eyJ0MADE1UP.", 60),
    ];
    let jwt = [key("eyJ", 17), key("eyJ", 40), key("", 43)].join(".");
    let blocks = [
        pem("PRIVATE KEY", "\n"),
        pem("RSA PRIVATE KEY", "\r\n    "),
        pem("OPENSSH PRIVATE KEY", "\\n"),
        pem("EC PRIVATE KEY", "\nkey.pem:7:-"),
        pem("PGP PRIVATE KEY BLOCK", "\n\n"),
    ];
    plain
        .map(|(prefix, length)| key(prefix, length))
        .into_iter()
        .chain([jwt])
        .chain(blocks)
        .collect()
}

fn stored(vault: &Vault, text: &str) -> String {
    let mut text = text.to_owned();
    vault.redact_all(&mut text);
    text
}

fn pushed(redactor: &mut Redactor, text: &str) -> String {
    String::from_utf8(redactor.push(text.as_bytes())).unwrap()
}

#[test]
fn each_shape_is_found_after_punctuation_and_escapes() {
    let vault = vault(&[], &[]);
    for key in keys() {
        for before in
            ["", "a=", "/", "\"", "a\\n", "\x1b[1;31m", "\\u001b[0m", "\x1b(B", "%3D", "é"]
        {
            assert_eq!(
                stored(&vault, &format!("{before}{key}\" b")),
                format!("{before}<>\" b"),
                "{key}"
            );
        }
    }
    assert_eq!(stored(&vault, &key("wordghp_", 36)), "wordghp<>");
    for label in ["aws_secret_access_key = ", "{\"SecretAccessKey\": \""] {
        assert_eq!(stored(&vault, &key(label, 40)), format!("{label}<>"));
    }
}

#[test]
fn the_password_in_a_url_is_found_and_the_rest_of_the_url_stays() {
    let vault = vault(&[], &[]);
    for (start, password, end) in [
        ("postgres://u:", "made-up", "@db"),
        ("redis://:", "1234", "@cache:6379/0"),
        ("rediss://", "hunter2", "@cache:6379/0"),
        (r"connecting\nredis://", "hunter2", "@cache"),
        ("\x1b[1;32mvalkey://", "hunter2", "@cache"),
        ("URL=REDIS+tls://", "hun@ter2", "@cache"),
        ("DB=mongodb+srv://ada@example.com:", "p@ss:w#rd?%2F", "@db.example.com/a@b"),
        (r#"{"url":"https:\/\/ada:"#, "7made-up", r#"@example.com\/"}"#),
    ] {
        assert_eq!(stored(&vault, &[start, password, end].concat()), [start, "<>", end].concat());
    }
}

#[test]
fn ordinary_text_stays() {
    let vault = vault(&[], &[]);
    for text in [
        key("task-", 32),
        key("/dev/disk-", 40),
        key("network_test_", 24),
        "/home/me/sk-learn-tutorial-for-beginners/task-ant-colony-optimisation-notes.md".into(),
        "ASIA and AKIA, ghp_short, xoxb-your-token, eyJust.a.word".into(),
        "npm_config_cache hf_hub_download secret_key_base xai-sdk SG.one.two AQ.txt".into(),
        "http://localhost:3000/@scope http://a.example:80?to=a@b ssh://git@host:22/a git@host:a@b"
            .into(),
        pem("PUBLIC KEY", "\n"),
        pem("CERTIFICATE", "\n"),
    ] {
        assert_eq!(stored(&vault, &text), text);
    }
}

#[test]
fn a_private_key_that_is_cut_short_takes_nothing_else_with_it() {
    let whole = pem("PRIVATE KEY", "\n");
    let (start, rest) =
        (whole.lines().take(3).collect::<Vec<_>>().join("\n"), "\nsome text".repeat(7) + "\n");
    assert_eq!(pushed(&mut Redactor::new(vault(&[], &[])), &(start + &rest)), format!("<>{rest}"));
}

#[test]
fn matches_that_overlap_leave_no_part_of_either() {
    let vault = vault(&[VALUE], &["abc-def", "def-ghi", "9zLk tail", "aXa"]);
    assert_eq!(stored(&vault, "1 abc-def-ghi aXaXa 2"), "1 <> <> 2");
    assert_eq!(stored(&vault, &format!("{VALUE} tail.")), "sandbox:resolve:env:S0<>.");
    assert_eq!(
        stored(&vault, &format!("{}{VALUE}x.", key("sk-", 20))),
        "<>sandbox:resolve:env:S0<>."
    );
    assert_eq!(vault.redact_output(format!("{VALUE} tail.").as_bytes()).unwrap(), b"<>.");
    let shaped = key("ghp_", 36);
    assert_eq!(stored(&self::vault(&[&shaped], &[]), &shaped), "sandbox:resolve:env:S0");
}

#[test]
fn what_cannot_start_a_match_passes_at_once() {
    let mut redactor = Redactor::new(vault(&[], &[r"id-\d{4}"]));
    for text in ["Password:", " Loading", " tasks", "\n$ "] {
        assert_eq!(pushed(&mut redactor, text), text);
    }
    assert_eq!(pushed(&mut redactor, "id-1234\n"), "<>\n");
    assert_eq!(pushed(&mut redactor, &(pem("PRIVATE KEY", "\n") + "\n")), "<>\n");
    assert_eq!(pushed(&mut redactor, "a sk"), "a ");
    assert_eq!(pushed(&mut redactor, "y"), "sky");
    let mut redactor = Redactor::new(vault(&[VALUE], &[]));
    for text in
        ["Go on? [y/N]", "....", "name: ", "drawn\x1b[0m", "\x1b[?25h", "\x1b(B", "a line\n"]
    {
        assert_eq!(pushed(&mut redactor, text), text);
    }
}

#[test]
fn a_good_guess_at_a_value_is_held_like_a_bad_one() {
    for length in 1..VALUE.len() {
        let guess = format!("is it {}", &VALUE[..length]);
        let [good, bad] = [VALUE, "0ther-value-0f-18c"]
            .map(|value| pushed(&mut Redactor::new(vault(&[value], &[])), &guess));
        assert_eq!(good, bad);
    }
}

#[test]
fn the_rest_of_a_key_whose_start_was_released_is_replaced() {
    for key in [key("ghp_", 36), VALUE.into()] {
        let mut redactor = Redactor::new(vault(&[VALUE], &[]));
        assert_eq!(pushed(&mut redactor, &key[..6]), "");
        assert_eq!(redactor.release(), key.as_bytes()[..6]);
        assert_eq!(pushed(&mut redactor, &format!("{} a\n", &key[6..])), "<> a\n");
    }
}

#[test]
fn no_more_than_the_longest_match_is_held() {
    let filler = "a".repeat(MAX_MATCH_BYTES / 2);
    for (start, passed) in [("<", 1 + MAX_MATCH_BYTES), ("sk-", 2)] {
        let mut redactor = Redactor::new(vault(&[VALUE], &["<a+>"]));
        let chunks = [start, &filler, &filler, &filler, &filler];
        assert_eq!(chunks.map(|chunk| pushed(&mut redactor, chunk)).concat().len(), passed);
        assert!(redactor.held().len() <= MAX_MATCH_BYTES);
    }
}

#[test]
fn a_bad_pattern_is_refused_and_not_repeated() {
    for (text, cause) in [
        ("hunter2(", "unclosed group"),
        ("(hunter2)?", "empty text"),
        (r"hunter2(?=x)", "look-around"),
        (r"hunter2\w{900}{900}", "too large"),
    ] {
        let error = text.parse::<Pattern>().err().unwrap();
        let error = format!("{error} {error:?}");
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

fn pieces() -> impl Strategy<Value = Vec<u8>> {
    let others = [
        VALUE,
        "made%2Dup-7Qw2xP9zLk",
        "id-1234",
        "db://user:pass@word@host",
        "<a>",
        " ",
        "\n",
        "\r\n",
        "\x1b[0m",
        "é",
        "-",
        ".",
        "s",
    ];
    let labelled = vec![key("AWS_SECRET_ACCESS_KEY=", 42)];
    let texts =
        [keys(), labelled, others.map(String::from).into(), others.map(String::from).into()]
            .concat();
    let part = (select(texts), any::<Index>(), any::<bool>()).prop_map(|(text, at, is_whole)| {
        text.as_bytes()[..if is_whole { text.len() } else { at.index(text.len()) }].to_vec()
    });
    vec(prop_oneof![4 => part, 1 => vec(any::<u8>(), 0..4)], 0..12).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_result_is_that_of_the_whole_text_wherever_chunks_end(text in pieces(), sizes in vec(1..40usize, 1..6), with_value: bool) {
        let vault = vault(&[VALUE][..usize::from(with_value)], &[r"\bid-\d+$", "(?s)<.*?>", "UP[ .]s"]);
        let (mut redactor, mut rest, mut passed) = (Redactor::new(vault.clone()), &text[..], Vec::new());
        for size in sizes.iter().cycle() {
            let Some(chunk) = rest.split_off(..rest.len().min(*size)).filter(|chunk| !chunk.is_empty()) else { break };
            passed.extend(redactor.push(chunk));
        }
        passed.extend(redactor.release());
        let whole = vault.redact_output(&text).unwrap_or(text);
        prop_assert_eq!(passed.escape_ascii().to_string(), whole.escape_ascii().to_string());
    }

    #[test]
    fn bytes_with_no_match_pass_unchanged(chunks in vec(vec(any::<u8>(), 0..200), 0..6)) {
        let mut redactor = Redactor::new(vault(&[VALUE], &[]));
        let passed: Vec<_> = chunks.iter().flat_map(|chunk| redactor.push(chunk)).collect();
        prop_assert_eq!([passed, redactor.release()].concat(), chunks.concat());
    }
}
