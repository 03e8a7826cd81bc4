//! The entries of `hide` match as the lines of a `.gitignore` do.

use super::Fixture;
use crate::{HideRule, PatternError};

fn parse(fixture: &Fixture, entry: &str) -> Result<Vec<HideRule>, PatternError> {
    HideRule::parse(&fixture.project, &fixture.project.directory, entry)
}

#[test]
fn entries_hide_what_they_match_and_nothing_else() {
    let fixture = Fixture::new();
    for (entry, hidden, visible) in [
        ("*.pem", &["a.pem", "deep/down/a.pem"][..], &["a.pem.txt", "../a.pem"][..]),
        ("secrets", &["secrets/key", "app/secrets"], &["secrets2"]),
        ("config/*.json", &["config/a.json"], &["app/config/a.json", "config/deep/a.json"]),
        ("a/**/key", &["a/key", "a/b/c/key"], &["b/key"]),
        ("./top", &["top"], &["app/top"]),
        ("/data", &["data", "/data/x"], &["app/data"]),
        // As paths of the host, these would hide what programs need.
        ("/lib/**/*.so", &["lib/x/a.so"], &["/lib/x/a.so"]),
        ("/tmp/*", &["tmp/a"], &["/tmp/a"]),
        ("\\#notes", &["#notes"], &["notes"]),
        ("!*.pem", &[], &["a.pem"]),
    ] {
        let rules = parse(&fixture, entry).unwrap();
        let hides = |name: &&str| {
            let path = common::paths::resolve(&fixture.path(name)).unwrap().real;
            let path = if name.starts_with('/') { name.into() } else { path };
            rules.iter().any(|rule| rule.hides(&path))
        };
        assert!(hidden.iter().all(hides), "{entry}");
        assert!(!visible.iter().any(hides), "{entry}");
    }
}

#[test]
fn a_tilde_is_the_home() {
    let fixture = Fixture::new();
    assert!(parse(&fixture, "~/.aws").unwrap()[0].hides(&fixture.project.home.real.join(".aws/x")));
}

#[test]
fn a_final_slash_matches_only_directories() {
    let fixture = Fixture::new();
    fixture.write("a/keys/x", "");
    fixture.write("b/keys", "");
    let rule = &parse(&fixture, "keys/").unwrap()[0];
    assert!(rule.matches(&fixture.path("a/keys")) && !rule.matches(&fixture.path("b/keys")));
}

#[test]
fn what_is_no_pattern_is_refused() {
    let fixture = Fixture::new();
    assert!(matches!(parse(&fixture, "# keys"), Err(PatternError::Comment)));
    assert!(matches!(parse(&fixture, "!/"), Err(PatternError::Empty)));
    assert!(matches!(parse(&fixture, "*/../a"), Err(PatternError::ParentOfWildcard)));
    assert!(matches!(parse(&fixture, "[a"), Err(PatternError::Glob(_))));
}
