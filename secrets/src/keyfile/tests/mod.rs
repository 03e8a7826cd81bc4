//! Tests of [`mask`] as a whole. Most run over `samples.txt`.

mod code;
mod files;
mod hostile;
mod keys;

use std::cell::RefCell;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

const KEY: &str = "q7Zk2Xw9Lp4Vb8Nc3Jd6Rt1Ym5Hs0Gf";

/// Gives one placeholder for all keys, and notes what it is asked for.
#[derive(Default)]
struct Recorder {
    placeholder: &'static str,
    treatment: Option<fn(&str, &str) -> Treatment>,
    keys: RefCell<Vec<String>>,
}

impl Placeholders for Recorder {
    fn treatment(&self, name: &str, value: &str) -> Treatment {
        self.treatment.map_or(Treatment::ByLooks, |treatment| treatment(name, value))
    }

    fn placeholder(&self, name: &str, value: &str) -> String {
        self.keys.borrow_mut().push(format!("{name}={value}"));
        self.placeholder.into()
    }
}

impl Recorder {
    fn giving(placeholder: &'static str) -> Self {
        Self { placeholder, ..Self::default() }
    }

    /// What the sandbox would see.
    fn shown(&self, path: &str, text: &str) -> String {
        mask(kind(path), text.as_bytes(), self)
            .map_or(text.into(), |b| String::from_utf8(b).unwrap())
    }
}

fn kind(path: &str) -> Kind {
    if path == "git config" { Kind::GIT_CONFIG } else { kind_of(path.as_ref()).expect(path) }
}

fn shown(path: &str, text: &str) -> String {
    Recorder::giving("P").shown(path, text)
}

fn samples() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("samples.txt")
        .split("\n=== ")
        .skip(1)
        .map(|sample| sample.split_once('\n').unwrap())
}

fn real(sample: &str, key: &str) -> String {
    sample.trim_end().replace(['«', '»'], "").replace('§', key) + "\n"
}

fn expected(sample: &str) -> String {
    let kept = sample.trim_end().split(['«', '»']).step_by(2);
    Vec::from_iter(kept).join("P") + "\n"
}

/// Compares line by line, so that a failure shows only the lines that differ.
fn differences(path: &str, actual: &str, expected: &str) -> Vec<String> {
    let lines = actual.split('\n').chain(std::iter::repeat("")).zip(expected.split('\n'));
    let different = lines.filter(|(actual, expected)| actual != expected).take(12);
    let mut found = Vec::from_iter(different.map(|(a, e)| format!("{path}: {a:?} is not {e:?}")));
    found.extend((found.is_empty() && actual != expected).then(|| format!("{path} is too long")));
    found
}

#[test]
fn only_the_keys_are_replaced_however_a_file_was_saved() {
    let saves: [fn(&str) -> String; 3] = [
        str::to_owned,
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| text.trim_end().into(),
    ];
    for save in saves {
        let faults = samples().flat_map(|(path, sample)| {
            // A bare word at the very end could be the start of a key.
            let sample = sample.replace("LAST=word", "LAST=true");
            differences(path, &shown(path, &save(&real(&sample, KEY))), &save(&expected(&sample)))
        });
        assert_eq!(Vec::from_iter(faults).join("\n"), "");
    }
}

#[test]
fn a_file_with_no_key_is_left_alone_and_so_is_a_masked_one() {
    let recorder = Recorder::giving("sandbox:resolve:env:NAME");
    for (path, sample) in samples() {
        let masked = mask(kind(path), real(sample, KEY).as_bytes(), &recorder);
        assert_eq!(masked.is_some(), sample.contains('«'), "{path}");
        let once = recorder.shown(path, &real(sample, KEY));
        assert_eq!(differences(path, &recorder.shown(path, &once), &once), [""; 0]);
        assert_eq!(mask(kind(path), b" \n", &recorder), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Three characters can be a word, a number or a port, so the test looks for four.
    #[test]
    fn no_prefix_of_a_file_shows_a_part_of_a_key(key in "[A-Z][0-9][a-zA-Z0-9]{30}|[a-f][0-9][a-f0-9]{30}") {
        for (path, sample) in samples() {
            let text = real(sample, &key);
            // The file is cut at each byte in and after a key, and at some others.
            let is_near_key = |cut: &usize| text.as_bytes()[cut.saturating_sub(48)..*cut].windows(4).any(|part| part == &key.as_bytes()[..4]);
            for cut in (0..=text.len()).filter(|cut| cut % 16 == 0 || is_near_key(cut)) {
                let prefix = &text.as_bytes()[..cut];
                let masked = mask(kind(path), prefix, &Recorder::giving("P"));
                let seen = String::from_utf8_lossy(masked.as_deref().unwrap_or(prefix));
                let line = seen.lines().find(|line| line.contains(&key[..4]) || line.contains(&key[20..28]));
                prop_assert_eq!(line, None, "in {}", path);
            }
        }
    }
}

#[test]
fn nearly_every_random_key_is_told_from_words_by_its_looks_alone() {
    let mut runner = TestRunner::deterministic();
    let alphanumeric = String::from_iter(('0'..='9').chain('a'..='z').chain('A'..='Z'));
    for (alphabet, len, max_missed_of_1000) in [
        (alphanumeric.clone(), 16, 10),
        (alphanumeric.clone(), 32, 0),
        (format!("{alphanumeric}+/"), 40, 0),
        (format!("{alphanumeric}-_"), 22, 3),
        (alphanumeric[..16].into(), 32, 0),
        (alphanumeric[..36].into(), 24, 1),
        (alphanumeric[36..].to_owned() + "234567", 32, 1),
    ] {
        let keys =
            prop::collection::vec(prop::sample::select(Vec::from_iter(alphabet.chars())), len);
        let keys =
            (0..1000).map(|_| String::from_iter(keys.new_tree(&mut runner).unwrap().current()));
        // This name lets more values stay than any other does.
        let is_missed = |key: &String| shown(".env", &format!("NAME={key}\n")) != "NAME=P\n";
        let missed = Vec::from_iter(keys.filter(is_missed));
        assert!(missed.len() <= max_missed_of_1000, "{missed:?}");
    }
}

#[test]
fn the_caller_gets_each_key_as_a_program_would_read_it() {
    let recorder = Recorder::giving("a:b");
    let text = "A_KEY=\"x\\ny\"\nURL=redis://:p%40ss@cache/0\n# A_KEY=old\n";
    let masked = "A_KEY=\"a:b\"\nURL=redis://:a%3Ab@cache/0\n# A_KEY=a:b\n";
    assert_eq!(recorder.shown(".env", text), masked);
    assert_eq!(recorder.shown(".pgpass", "*:*:*:ada:pw\n"), "*:*:*:ada:a\\:b\n");
    assert_eq!(recorder.shown("secrets.json", r#"{"my pin": 1234}"#), r#"{"my pin": "a:b"}"#);
    assert_eq!(
        recorder.keys.take(),
        ["A_KEY=x\ny", "URL=p@ss", "COMMENT=old", "password=pw", "my_pin=1234"]
    );
}

#[test]
fn the_callers_treatment_wins() {
    let treatment = |name: &str, value: &str| match name {
        "SHOWN_TOKEN" => Treatment::Keep,
        "EMPTY" | "DATABASE_URL" => Treatment::Replace,
        _ if value.contains("known") => Treatment::Replace,
        _ => Treatment::ByLooks,
    };
    let recorder = Recorder { treatment: Some(treatment), ..Recorder::giving("P") };
    let text =
        "SHOWN_TOKEN=a\nEMPTY= # none\nDATABASE_URL=x://a:b@c/\nHOST=known\n# it is known here\n";
    let masked = "SHOWN_TOKEN=a\nEMPTY=P # none\nDATABASE_URL=P\nHOST=P\n# it is P here\n";
    assert_eq!(recorder.shown(".env", text), masked);
    let remote = |password| format!("[remote \"a\"]\nurl = https://ada:{password}@example.com/a\n");
    assert_eq!(recorder.shown("git config", &remote("known")), remote("P"));
}

#[test]
fn a_login_in_base64_stays_in_base64() {
    for (path, template) in [
        ("git config", "[http \"https://example.com/\"]\n\textraheader = AUTHORIZATION: basic @\n"),
        (".docker/config.json", r#"{"auths": {"example.com": {"auth": "@"}}}"#),
        (".npmrc", "_auth=@\n"),
    ] {
        let with = |login: &str| template.replace('@', &BASE64_STANDARD.encode(login));
        assert_eq!(shown(path, &with("x-access-token:hunter2")), with("x-access-token:P"));
        assert_eq!(shown(path, &with(&format!("{KEY}:"))), with("P:"));
    }
    let kubeconfig = |key: &str| {
        let certificate = BASE64_STANDARD.encode(keys::block("CERTIFICATE"));
        let key = BASE64_STANDARD.encode(key);
        format!("client-certificate-data: {certificate}\nclient-key-data: {key}\n")
    };
    assert_eq!(shown("kubeconfig", &kubeconfig(&keys::block("PRIVATE KEY"))), kubeconfig("P"));
}

#[test]
fn git_reads_a_masked_value_that_had_escapes_or_several_lines() {
    let text = "[a]\n\thelper = \"!echo \\\"password=hun\\\nter2\\\" # x\" ; y\n";
    assert_eq!(shown("git config", text), "[a]\n\thelper = \"!echo \\\"password=P\\\" # x\" ; y\n");
}

#[test]
fn a_token_that_git_matches_in_two_urls_gets_one_placeholder() {
    let recorder = Recorder::giving("P");
    let text = "[remote \"a\"]\nurl = https://u:pw@a.test/x\n[url \"b\"]\ninsteadOf = https://u:pw@a.test/\n";
    recorder.shown("git config", text);
    assert_eq!(recorder.keys.take(), ["remote.a.url=pw"]);
}

#[test]
fn a_file_that_cannot_be_parsed_is_empty() {
    for (path, text) in [
        (".env", "A=-----BEGIN PRIVATE KEY-----\nAb3=\n"),
        (".env.swp", "b0VIM 9.0\0\0PORT=1"),
        (".envrc", "export A='open\n"),
        (".netrc", "machine a password two words\n"),
        ("secrets.yml", "hunter2\n"),
        ("secrets.toml", "a = hunter2\n"),
        ("a.tfstate", "{\"a\": "),
        ("a.json", "{\"client_secret\": \"a"),
        ("git config", "[url \"https://ada:hunter2@example.com\n"),
    ] {
        assert_eq!(shown(path, text), "", "{path}: {text}");
    }
    // Most files of these names hold no key, and a broken one is the project's own affair.
    for (path, text) in [("a.json", "{\"token\": oops\n"), ("git config", "[core\n")] {
        assert_eq!(shown(path, text), text);
    }
}

#[test]
fn a_file_keeps_its_encoding() {
    let utf16 = |text: &str| {
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
    };
    let latin1 = |text: &str| text.chars().map(|c| c as u8).collect();
    for encode in [utf16, latin1] as [fn(&str) -> Vec<u8>; 2] {
        let masked = mask(kind(".env"), &encode("# Café\nPASSWORD=é\n"), &Recorder::giving("P"));
        assert_eq!(masked, Some(encode("# Café\nPASSWORD=P\n")));
    }
}
