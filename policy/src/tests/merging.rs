//! How files, flags and presets add up.

use std::fs;

use jiff::Timestamp;

use super::{Fixture, texts};
use crate::{FlagError, Flags, McpServerInputs, RunSpec, SpecError, Warning, edit};

/// With this, the preset takes the policy's key, whatever the test's own environment holds.
const CLAUDE_KEY: &str =
    "[secrets.ANTHROPIC_API_KEY]\nhosts = ['api.anthropic.com']\nfrom.env = 'KEY'\n";

#[test]
fn extended_files_come_first_and_are_applied_once() {
    let fixture = Fixture::with_policy(
        "extends = ['team/a.toml', 'team/b.toml']\nnetwork.allow = ['main.test']\nenv.set.X = 'main'",
    );
    let extending_base = |name| {
        format!(
            "extends = ['base.toml']\nnetwork.allow = ['{name}.test']\nenv.set = {{ X = '{name}', Y = '{name}' }}"
        )
    };
    fixture.write("team/a.toml", &extending_base("a"));
    fixture.write("team/b.toml", &extending_base("b"));
    fixture.write("team/base.toml", "network.allow = ['base.test']\nfilesystem.read = ['docs']");

    let spec = fixture.spec();
    assert_eq!(texts(&spec.policy().network.allow), ["base.test", "a.test", "b.test", "main.test"]);
    assert_eq!(texts(spec.policy().set.values().map(|text| &text.value)), ["main", "b"]);
    assert_eq!(spec.policy().read[0].value, fixture.path("team/docs"));
}

#[test]
fn files_that_extend_each_other_are_refused() {
    let fixture = Fixture::with_policy("extends = ['a.toml']");
    fixture.write("a.toml", "extends = ['sandbox.toml']");
    assert!(fixture.message().starts_with("a.toml:1:12: these files extend each other in a cycle"));
}

#[test]
fn flags_and_the_commands_preset_add_to_the_file() {
    let fixture = Fixture::with_policy(&format!("network.allow = ['file.test']\n{CLAUDE_KEY}"));
    let flags = Flags {
        allow: vec!["flag.test".into()],
        secret: vec!["POLICY_TEST_TOKEN@secret.test".into()],
        read: vec!["docs".into()],
        learn: true,
        command: vec!["claude".into()],
        ..Flags::default()
    };
    let spec = fixture.compile(flags).unwrap();
    let policy = spec.policy();
    let allowed = ["file.test", "flag.test", "secret.test", "api.anthropic.com"];
    assert_eq!(texts(&policy.network.allow), allowed);
    assert_eq!(texts(&policy.exclusive_hosts), ["api.anthropic.com"]);
    assert_eq!(texts(policy.secrets.keys()), ["ANTHROPIC_API_KEY", "POLICY_TEST_TOKEN"]);
    assert_eq!(policy.read[0].value, fixture.path("docs"));
    assert_eq!(policy.read[0].origin.to_string(), "--read docs");
    assert!(policy.network.learn && policy.agent.is_some());
    assert_eq!(
        policy.presets[0].summary.to_string(),
        "allows api.anthropic.com; a placeholder in ANTHROPIC_API_KEY; \
         Claude Code's built-in sandbox is disabled, because this one replaces it"
    );
    // The policy is valid, but a run would lack the secret that is neither set nor stored.
    assert!(spec.require_stored_secrets().is_err());
}

#[test]
fn the_policy_has_the_last_word_over_a_preset() {
    let text = format!(
        "extends = ['claude']\nenv.set.DISABLE_AUTOUPDATER = '0'\n{CLAUDE_KEY}exclusive = false"
    );
    let flags = Flags { preset: vec!["claude".into()], ..Flags::default() };
    let spec = Fixture::with_policy(&text).compile(flags).unwrap();
    assert_eq!(spec.policy().presets.len(), 1);
    assert_eq!(spec.policy().set[&"DISABLE_AUTOUPDATER".parse().unwrap()].value, "0");
    assert!(spec.policy().exclusive_hosts.is_empty());
}

#[test]
fn no_preset_ignores_the_commands_name() {
    let flags = Flags { command: vec!["claude".into()], no_preset: true, ..Flags::default() };
    let spec = Fixture::new().compile(flags).unwrap();
    assert!(spec.policy().presets.is_empty() && spec.policy().network.allow.is_empty());
}

#[test]
fn a_secret_that_is_not_stored_needs_a_host() {
    let error =
        Fixture::new().compile(Flags { secret: vec!["API_TOKEN".into()], ..Flags::default() });
    assert!(matches!(error, Err(SpecError::Flag(FlagError::SecretNotStored(_)))));
}

#[test]
fn a_value_in_the_secret_flag_is_not_repeated() {
    for argument in ["TOKEN=hunter2hunter2", "hunter2hunter2", "hunter2hunter2@api.test"] {
        let error =
            Fixture::new().compile(Flags { secret: vec![argument.into()], ..Flags::default() });
        assert!(matches!(error, Err(SpecError::Flag(FlagError::MalformedSecret))), "{argument}");
    }
}

#[test]
fn a_pin_must_cover_every_file() {
    let (fixture, main) = (Fixture::new(), "extends = ['base.toml']");
    fixture.write("ci.toml", main);
    fixture.write("base.toml", "");
    let compile = |texts: &[&str]| {
        let digest =
            |text: &&str| hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()));
        let sha256 = texts.iter().map(digest).collect();
        fixture.compile(Flags { sha256, ..Flags::with_file(Some("ci.toml".into())) })
    };
    assert!(matches!(compile(&[main]), Err(SpecError::Flag(FlagError::DigestMismatch { .. }))));
    assert!(compile(&[main, ""]).unwrap().editable_file().is_none());
}

#[test]
fn an_mcp_servers_sandbox_keeps_the_restrictions_and_no_grant() {
    let fixture = Fixture::with_policy(&format!(
        "network = {{ allow = ['agent.test'], deny = ['bad.test'] }}\nfilesystem.write = ['out']\n\
         mcp.files = {{ command = ['server'], allow = ['server.test'] }}\n{CLAUDE_KEY}"
    ));
    let inputs = McpServerInputs {
        from_agent: None,
        name: "files".into(),
        command: vec!["server".into()],
        file: Some(fixture.path("sandbox.toml")),
        personal: None,
        files: fixture.spec().policy().files.clone(),
        hidden: Vec::new(),
        log_time: Timestamp::UNIX_EPOCH,
    };
    let spec = RunSpec::compile_for_mcp_server(fixture.project.clone(), inputs).unwrap();
    assert_eq!(texts(&spec.policy().network.allow), ["server.test"]);
    assert_eq!(texts(&spec.policy().network.deny), ["bad.test"]);
    assert!(spec.policy().write.is_empty() && spec.policy().secrets.is_empty());
    assert!(spec.project().workspace.is_none());
}

#[test]
fn rules_that_do_nothing_are_warned_of() {
    let fixture = Fixture::with_policy(
        "[network]\nallow = ['a.test', 'a.test', 'b.test', 'npm']\ndeny = ['b.test']",
    );
    let spec = fixture.spec();
    let ineffective = spec.ineffective_rules();
    assert!(matches!(ineffective[..], [Warning::RuleRedundant { .. }, Warning::RuleDenied { .. }]));
    assert!(matches!(spec.warnings()[..], [Warning::MistakenRule { .. }]));
}

#[test]
fn a_byte_order_mark_and_crlf_are_read_and_survive_an_edit() {
    let fixture = Fixture::new();
    fixture.write("ci.toml", "\u{feff}[network]\r\nallow = [\r\n  \"a.test\", # why\r\n]\r\n");
    edit::add_rules(&fixture.project, Some("ci.toml".into()), &["b.test".into()]).unwrap();
    assert_eq!(
        fs::read_to_string(fixture.path("ci.toml")).unwrap(),
        "\u{feff}[network]\r\nallow = [\r\n  \"a.test\", # why\r\n  \"b.test\",\r\n]\r\n"
    );
    let spec = fixture.compile(Flags::with_file(Some("ci.toml".into()))).unwrap();
    assert_eq!(texts(&spec.policy().network.allow), ["a.test", "b.test"]);
}

#[test]
fn every_file_of_presets_is_in_the_catalog() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../presets")).unwrap();
    let mut stems =
        Vec::from_iter(files.map(|file| file.unwrap().path().file_stem().unwrap().to_owned()));
    stems.sort();
    assert_eq!(stems, crate::presets::names());
}
