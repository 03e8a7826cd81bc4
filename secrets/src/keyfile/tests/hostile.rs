//! Large files that are made to be slow. With quadratic time, this test would take many minutes.

use super::{KEY, Recorder, kind, mask};

const FILE_BYTES: usize = 128 << 10;

/// A path, the start of its file, and the parts that are repeated after that, one part in each file.
#[rustfmt::skip]
const FILES: [(&str, &str, &[&str]); 9] = [
    (".env", "A=", &["${", "$(", "a://b:c'", "token=", "pwd=a;", "=a:", "bearer ", "-----BEGIN PRIVATE KEY-----"]),
    (".env", "A=x://a:", &["?a", ","]),
    (".envrc", "", &["\"$(", "<<a\na\n"]),
    (".npmrc", "a=", &["a\\\n"]),
    (".mcp.json", "", &["[", "{\"a\":"]),
    ("secrets.yml", "a: ", &["[", "\n- "]),
    ("secrets.toml", "a = ", &["["]),
    ("nuget.config", "", &["<a>", "<a "]),
    ("git config", "[a]\nb = ", &["a\\\n"]),
];

fn hides_key(path: &str, start: &str) -> bool {
    let text = format!("{start} ghp_{KEY}\n");
    let masked = mask(kind(path), text.as_bytes(), &Recorder::giving("P"));
    masked.is_some_and(|masked| !String::from_utf8_lossy(&masked).contains(KEY))
}

#[test]
fn repeated_syntax_neither_overflows_the_stack_nor_lets_a_key_through() {
    for (path, start, parts) in FILES {
        for part in parts {
            let repeated = part.repeat(FILE_BYTES / part.len());
            assert!(hides_key(path, &format!("{start}{repeated}")), "{path}: {part}");
        }
    }
}

#[test]
fn a_long_name_is_not_read_again_for_each_of_its_values() {
    let (name, count) = ("(".repeat(FILE_BYTES), FILE_BYTES / 8);
    assert!(hides_key(".npmrc", &format!("{name}=a\n{}", " b\n".repeat(count))));
    assert!(hides_key("secrets.yml", &format!("x: {{\"{name}\": [{}]}}\ny:", "1,".repeat(count))));
}

#[test]
fn a_file_with_very_many_keys_is_empty() {
    let text = "PW=a\n".repeat(20_001);
    assert_eq!(mask(kind(".env"), text.as_bytes(), &Recorder::giving("P")), Some(Vec::new()));
}
