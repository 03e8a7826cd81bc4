//! An error says what is wrong and where, and never shows a value that may be a secret.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::{Fixture, schema_keys};

fn message(text: &str) -> String {
    Fixture::with_policy(text).message()
}

#[test]
fn a_wrong_type() {
    assert_eq!(
        message("[network]\nallow = 'a.test'"),
        "sandbox.toml:2:1: allow must be a list of strings, such as [\"a\", \"b\"]\n2 | allow\n  | ^^^^^"
    );
    assert!(message("network.unlisted = 'yes'").contains(r#":1:9: unlisted is "block" or "ask""#));
}

#[test]
fn the_earlier_values_of_an_inline_table_are_not_quoted() {
    for rest in ["N = 1", "'a b' = 'c'"] {
        let message = message(&format!("[env]\nset = {{ TOKEN = 'made-up-value', {rest} }}"));
        assert!(message.contains("\n2 | ") && !message.contains("made-up"), "{message}");
    }
}

#[test]
fn a_word_cannot_be_written_as_a_table_or_a_number() {
    for value in ["{ allow = [] }", "{ allow = {} }", "{ ask = [] }", "{ acp = [] }", "0", "1"] {
        for key in [
            "approvals.unattended_tools",
            "network.unlisted",
            "redact.output",
            "mcp.a.url = 'https://a.test'\nmcp.a.tools.drop",
        ] {
            let message = message(&format!("{key} = {value}"));
            assert!(message.starts_with("sandbox.toml:"), "{message}");
        }
    }
}

/// Copying each key's path would take gigabytes for either file.
#[test]
fn long_and_deep_keys_are_refused_without_being_copied() {
    let lines: String = (0..50_000).map(|number| format!("k{number}=1\n")).collect();
    assert!(message(&format!("[{}]\n{lines}", "a".repeat(400_000))).contains("unknown key"));
    let dotted = ["a"; 70].join(".");
    let nested = format!("{{{dotted}=").repeat(20) + "1" + &"}".repeat(20);
    assert!(message(&format!("[{dotted}]\n{dotted}={nested}")).contains("unknown key"));
}

#[test]
fn patterns_past_a_limit_are_refused_before_they_are_compiled() {
    for pattern in
        [format!("/{}x", "**/".repeat(9)), "?".repeat(500_000), "{".repeat(300) + &"}".repeat(300)]
    {
        for key in ["hide", "unhide"] {
            let message = message(&format!("filesystem.{key} = ['{pattern}']"));
            assert!(message.contains("a pattern has at most") && message.len() < 1000, "{message}");
        }
    }
    let many = |count: usize, item: &str| format!("'{item}',").repeat(count);
    assert!(
        message(&format!("filesystem.hide = [{}]", many(5001, "?/?"))).contains("at most 10000")
    );
    assert!(message(&format!("redact.patterns = [{}]", many(301, "abc"))).contains("at most 300"));
    assert!(message(&format!("{} = 1", "k".repeat(500_000))).len() < 1000);
}

#[test]
fn an_unknown_key() {
    assert_eq!(
        message("[network]\nalow = []"),
        "sandbox.toml:2:1: unknown key \"alow\": did you mean allow?\n2 | alow\n  | ^^^^"
    );
    assert!(message("allow = []").contains("did you mean allow under [network]?"));
    assert!(
        message("env.colour = 1").contains("unknown key \"colour\": the keys here are pass, set")
    );
}

#[test]
fn a_dotted_name() {
    assert_eq!(
        message("[network.hosts]\ndb.test = '192.0.2.7'"),
        "sandbox.toml:2:1: a name with dots needs quotes, as in \"a.b\" = ...\n2 | db\n  | ^^"
    );
}

#[test]
fn a_list_in_place_of_a_table() {
    assert_eq!(
        message("network = [['a.test']]"),
        "sandbox.toml:1:1: network must be a table\n1 | network\n  | ^^^^^^^"
    );
}

#[test]
fn a_byte_order_mark_and_crlf_do_not_move_the_location() {
    assert!(message("\u{feff}nested = 1\r\n").starts_with("sandbox.toml:1:1: "));
    assert!(message("\u{feff}[env]\r\n\r\n  pass = 1\r\n").starts_with("sandbox.toml:3:3: "));
}

#[test]
fn a_secret_pasted_where_a_string_belongs_is_not_shown() {
    for line in [
        "secrets.A = { hosts = ['a.test'], from = { env = 'sk-pasted-key' } }",
        "secrets.A = { hosts = ['a.test'], placeholder = 'sk-pasted-key\u{e9} ' }",
        "mcp.a = { url = 'https://me:sk-pasted-key@a.test/' }",
        "mcp.a.secret = 'sk-pasted-key'",
        "mcp.a.header = 'Authorization: Bearer sk-pasted-key'",
        "redact.patterns = ['sk-pasted-key(']",
        "redact = { patterns = ['sk-pasted-key'], output = 3 }",
        "TOKEN = sk-pasted-key",
    ] {
        let error = Fixture::with_policy(line).error();
        assert!(!format!("{error} {error:?}").contains("pasted"), "{error} {error:?}");
    }
}

/// Values around a secret, each with the type that the schema calls it.
const VALUES: [(&str, &str); 7] = [
    ("'SECRET'", "string"),
    ("'''\nSECRET\n'''", "string"),
    ("['SECRET']", "array"),
    ("[\n  1,\n  'SECRET',\n]", "none"),
    ("[['SECRET']]", "none"),
    ("[{ key = 'SECRET' }]", "none"),
    ("{ key = { key = { key = 'SECRET' } } }", "none"),
];

/// The three ways to write a key in TOML: dotted, under a header, and in inline tables.
fn spellings(path: &[String], value: &str) -> [String; 3] {
    let (name, above) = path.split_last().unwrap();
    let header = if above.is_empty() { String::new() } else { format!("[{}]\n", above.join(".")) };
    let inline = above
        .iter()
        .rfold(format!("{name} = {value}"), |inner, table| format!("{table} = {{ {inner} }}"));
    [format!("{} = {value}", path.join(".")), format!("{header}{name} = {value}"), inline]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_error_quotes_a_wrongly_typed_or_misplaced_value(
        (mut path, schema) in select(schema_keys()),
        (value, kind) in select(&VALUES[..]),
        is_misplaced: bool,
        secret in "[A-Z][a-zA-Z0-9]{23}",
    ) {
        let options = schema["anyOf"].as_array().cloned().unwrap_or(vec![schema]);
        let has_right_type = options.iter().any(|option| option["type"] == kind);
        if is_misplaced || has_right_type {
            // Also under a key that the user chooses, this makes a path that no policy has.
            path.extend(["no", "such", "key"].map(String::from));
        }
        for text in spellings(&path, &value.replace("SECRET", &secret)) {
            let error = Fixture::with_policy(&text).error();
            let printed = format!("{error} {error:?}");
            prop_assert!(!printed.contains(&secret), "{text}\n{printed}");
        }
    }
}
