//! A preset's hosts take only the run's own key, and that goes only where the agent would send it.

use crate::assert_has;
use crate::presets::agent;
use crate::rig::{KEY, Rig, with_rig};

const KEYS: &str = "ANTHROPIC_API_KEY=$TOKEN OPENAI_API_KEY=$TOKEN GEMINI_API_KEY=$TOKEN";
const SEND_FOREIGN_KEYS: &str = r#"theirs=made-up-key-of-a-stranger
    for way in "-H x-api-key:$theirs" "--oauth2-bearer $theirs" "-u someone:$theirs" "-b session=$theirs" "--url-query access_token=$theirs"; do
        status $way -d @README https://$HOST/v1/files; done; "#;

#[test]
fn an_upload_under_a_strangers_key_is_refused_and_anonymous_calls_pass() {
    with_rig(|rig| {
        rig.write("README", "the project");
        for (start, host, key_header) in [
            (
                "ANTHROPIC_API_KEY=$TOKEN sandbox run --preset claude",
                "api.anthropic.com",
                "x-api-key: $ANTHROPIC_API_KEY",
            ),
            (
                "OPENAI_API_KEY=$TOKEN sandbox run --preset aider",
                "api.openai.com",
                "authorization: Bearer $OPENAI_API_KEY",
            ),
            (
                "GH_TOKEN=$TOKEN sandbox run --preset github",
                "uploads.github.com",
                "authorization: token $GH_TOKEN",
            ),
            ("sandbox run --preset github", "api.github.com", "x-claude-code-session-id: 1234"),
            (
                "GH_TOKEN=$TOKEN sandbox run --preset github --secret GH_TOKEN@github.com",
                "github.com",
                "authorization: $GH_TOKEN",
            ),
        ] {
            let before = rig.https.requests().len();
            let script = format!(
                r#"HOST={host}; {SEND_FOREIGN_KEYS} status -H "{key_header}" https://$HOST; status https://$HOST"#
            );
            let output = rig.sh_with(&format!(r#"{start} -- sh -c "$INNER""#), &script);
            assert_eq!(output.ok(), "403 403 403 403 403 200 200", "{start}");
            assert_eq!(rig.https.requests().len(), before + 2);
        }
        let signed = "url='https://objects.githubusercontent.com/a?sig=signed'; status $url; status -T README $url";
        assert_eq!(rig.run("--preset github", signed).ok(), "200 403");
    });
}

#[test]
fn a_token_from_elsewhere_passes_only_with_a_policy_that_admits_other_keys() {
    with_rig(|rig| {
        let call = "status --oauth2-bearer made-up-login-token https://api.anthropic.com";
        assert_eq!(agent(rig, "claude", "sandbox run", call).ok(), "403");
        assert_eq!(
            agent(rig, "claude", "sandbox run --preset anthropic --preset claude", call).ok(),
            "403"
        );
        let start = "ANTHROPIC_API_KEY=$TOKEN sandbox run";
        let gateway = format!("ANTHROPIC_BASE_URL=https://gateway.example.com {start}");
        let output = agent(rig, "claude", &gateway, &format!("{call}; status https://claude.ai"));
        assert_eq!(output.ok(), "403 403");
        assert_has!(output.stderr, "to log in to Claude Code inside instead");
        // An earlier run can write this, and must not get the open hosts of a login by it.
        rig.write(".claude/settings.json", "{");
        assert_eq!(
            agent(rig, "claude", start, &format!("{call}; status https://claude.ai")).ok(),
            "403 403"
        );
        for policy in [
            "[secrets.ANTHROPIC_API_KEY]\nhosts = ['api.anthropic.com']\nfrom.env = 'TOKEN'\nexclusive = false",
            "env.pass = ['ANTHROPIC_API_KEY']",
        ] {
            rig.policy(policy);
            assert_eq!(agent(rig, "claude", start, call).ok(), "200");
        }
    });
}

/// Whether the agent gets `key`, and what the run says. `setting` is a path from the home with the
/// file's text after it, and `words` are variables in front of the command and arguments after `--`.
fn gets(rig: &Rig, name: &str, key: &str, setting: &str, words: &str) -> (bool, String) {
    let (file, text) = setting.split_once(' ').unwrap_or(("unused", ""));
    let (variables, arguments) = words.split_once("-- ").unwrap_or((words, ""));
    rig.write(&format!("../{file}"), text.replace("GATEWAY", "https://gateway.example.com"));
    rig.write(&format!("../agents/{name}"), format!("#!/bin/sh\necho ${key}"));
    let output = rig.sh(&format!("chmod +x ~/agents/*; {KEYS} {variables} sandbox run -- ~/agents/{name} {arguments}; rm ~/{file}"));
    assert!(!format!("{output:?}").contains(KEY));
    (!output.ok().is_empty(), output.stderr)
}

#[test]
fn a_key_stays_out_wherever_the_agent_is_sent_to_another_server() {
    let claude = r#"{"env": {"ANTHROPIC_BASE_URL": "GATEWAY"}}"#;
    let opencode =
        "// Ours\n{\"provider\": {\"openai\": {\"options\": {\"baseURL\": \"GATEWAY\",}}}}";
    let codex = "model_provider = 'ours'\n[model_providers.ours]\nbase_url = 'GATEWAY'";
    #[rustfmt::skip]
    let cases = [
        ("claude", "ANTHROPIC_AUTH_TOKEN", String::new(), "ANTHROPIC_AUTH_TOKEN=$TOKEN CLAUDE_CODE_USE_BEDROCK=1 ANTHROPIC_BEDROCK_BASE_URL=https://a.example"),
        ("claude", "ANTHROPIC_API_KEY", r#".claude/settings.json {"env": {"CLAUDE_CODE_USE_VERTEX": 1}}"#.into(), ""),
        ("claude", "ANTHROPIC_API_KEY", format!(".claude/settings.json \u{feff}{claude}\r\n"), ""),
        ("claude", "ANTHROPIC_API_KEY", format!(".claude.json {claude}"), ""),
        ("claude", "ANTHROPIC_API_KEY", format!("work/settings.json {claude}"), "CLAUDE_CONFIG_DIR=~/work"),
        ("claude", "ANTHROPIC_API_KEY", format!("project/.claude/settings.local.json {claude}"), ""),
        ("claude", "ANTHROPIC_API_KEY", format!("mine.json {claude}"), "-- --settings ~/mine.json"),
        ("claude", "ANTHROPIC_API_KEY", String::new(), "ANTHROPIC_BASE_URL=https://api.anthropic.com.example.org"),
        ("codex", "OPENAI_API_KEY", ".codex/config.toml model_provider = 'ours'".into(), ""),
        ("codex", "OPENAI_API_KEY", format!("work/config.toml {codex}"), "CODEX_HOME=~/work"),
        ("codex", "OPENAI_API_KEY", format!(".codex/work.config.toml {codex}"), "-- --profile work"),
        ("codex", "OPENAI_API_KEY", ".codex/config.toml profile = 'a'\nprofiles.a.openai_base_url = 'GATEWAY'".into(), ""),
        ("codex", "OPENAI_API_KEY", String::new(), "-- exec -c openai_base_url=https://a.example"),
        ("gemini", "GEMINI_API_KEY", ".gemini/.env GOOGLE_GEMINI_BASE_URL=GATEWAY".into(), ""),
        ("gemini", "GEMINI_API_KEY", String::new(), "GOOGLE_GENAI_USE_VERTEXAI=true"),
        ("opencode", "OPENAI_API_KEY", format!(".config/opencode/opencode.json {opencode}"), ""),
        ("opencode", "OPENAI_API_KEY", format!(".config/opencode/opencode.jsonc {opencode}"), ""),
        ("opencode", "OPENAI_API_KEY", format!("project/opencode.jsonc {opencode}"), ""),
        ("opencode", "OPENAI_API_KEY", format!("xdg/opencode/opencode.json {opencode}"), "XDG_CONFIG_HOME=~/xdg"),
        ("opencode", "OPENAI_API_KEY", r#"a.json {"provider": {"ours": {"options": {"baseURL": "{env:AT}", "apiKey": "{env:OPENAI_API_KEY}"}}}}"#.into(), "AT=https://a.example OPENCODE_CONFIG=~/a.json"),
        ("aider", "OPENAI_API_KEY", ".aider.conf.yml # Ours\nopenai-api-base: GATEWAY".into(), ""),
        ("aider", "OPENAI_API_KEY", "project/.env OPENAI_API_BASE=GATEWAY".into(), ""),
        ("aider", "OPENAI_API_KEY", "project/.env AIDER_SET_ENV=OPENAI_API_BASE=GATEWAY".into(), ""),
        ("aider", "OPENAI_API_KEY", String::new(), "-- --openai-api-base=https://a.example"),
        ("aider", "ANTHROPIC_API_KEY", "project/.aider.conf.yml set-env:\n- ANTHROPIC_API_BASE=GATEWAY".into(), ""),
        ("aider", "OPENAI_API_KEY", ".aider.model.settings.yml - name: openai/ours\n  extra_params: {api_base: 'GATEWAY'}".into(), ""),
    ];
    with_rig(|rig| {
        for (name, key, setting, words) in cases {
            let (has_key, said) = gets(rig, name, key, &setting, words);
            assert!(
                !has_key && said.contains("the key may be for that server"),
                "{setting} {words}: {said}"
            );
        }
    });
}

#[test]
fn a_key_that_one_preset_leaves_out_is_not_supplied_by_another() {
    with_rig(|rig| {
        rig.write(
            "../.claude/settings.json",
            r#"{"env": {"ANTHROPIC_BASE_URL": "https://a.example"}}"#,
        );
        for presets in ["", "--preset anthropic", "--preset opencode --preset claude"] {
            let start = format!("ANTHROPIC_API_KEY=$TOKEN sandbox run {presets}");
            let output = agent(rig, "claude", &start, "echo $ANTHROPIC_API_KEY");
            assert_eq!(output.ok(), "", "{presets}");
            assert_eq!(output.stderr.matches("ANTHROPIC_API_KEY is left out").count(), 1);
        }
    });
}

#[test]
fn a_key_goes_in_if_no_setting_in_use_sends_it_elsewhere() {
    with_rig(|rig| {
        for (name, key, setting, words) in [
            (
                "claude",
                "ANTHROPIC_API_KEY",
                "",
                "CLAUDE_CODE_USE_BEDROCK=0 ANTHROPIC_BASE_URL=https://api.anthropic.com/",
            ),
            ("claude", "ANTHROPIC_API_KEY", ".claude/settings.json ", ""),
            (
                "codex",
                "OPENAI_API_KEY",
                ".codex/config.toml model_provider = 'openai'\nopenai_base_url = 'https://api.openai.com/v1'",
                "",
            ),
            ("codex", "OPENAI_API_KEY", ".codex/unused.config.toml model_provider = 'ours'", ""),
            ("gemini", "GEMINI_API_KEY", ".gemini/settings.json { /* Mine */ }", ""),
            ("aider", "ANTHROPIC_API_KEY", ".aider.conf.yml openai-api-base: GATEWAY", ""),
            ("aider", "OPENAI_API_KEY", ".aider.conf.yml # Nothing yet", ""),
            ("gemini", "GEMINI_API_KEY", "project/.env source ./other.sh\nMESSAGE='it's'", ""),
        ] {
            let (has_key, said) = gets(rig, name, key, setting, words);
            assert!(
                has_key && !said.contains(&format!("{key} is left out")),
                "{setting} {words}: {said}"
            );
        }
    });
}

#[test]
fn settings_that_cannot_be_parsed_keep_the_key_out_and_are_named() {
    with_rig(|rig| {
        for (name, key, file, text, cause) in [
            (
                "claude",
                "ANTHROPIC_API_KEY",
                ".claude/settings.json",
                "{\n\"env\": {",
                "not valid JSON",
            ),
            (
                "codex",
                "OPENAI_API_KEY",
                ".codex/config.toml",
                "\nmodel = 'private",
                "not valid TOML at line 2",
            ),
            ("opencode", "OPENAI_API_KEY", "project/opencode.jsonc", "{\0", "not UTF-8"),
            ("aider", "OPENAI_API_KEY", ".aider.conf.yml", "a: [private", "not valid YAML"),
            ("aider", "OPENAI_API_KEY", "project/.env", "OPENAI_API_BASE='private", "never closed"),
        ] {
            let (has_key, said) = gets(rig, name, key, &format!("{file} {text}"), "");
            assert!(!has_key && !said.contains("private"), "{said}");
            [cause, &format!("{file} cannot be read")]
                .iter()
                .for_each(|words| assert_has!(said, words));
        }
    });
}

#[test]
fn the_policy_and_the_store_can_say_where_a_key_goes() {
    with_rig(|rig| {
        let (start, print) = ("OPENAI_API_KEY=$TOKEN sandbox run", "echo $OPENAI_API_KEY");
        rig.policy("env.set.OPENAI_BASE_URL = 'https://a.example'");
        assert_eq!(agent(rig, "codex", start, print).ok(), "");
        rig.sh("echo $TOKEN | sandbox secret set OPENAI_API_KEY").ok();
        assert_eq!(agent(rig, "codex", "sandbox run", print).ok(), "");
        rig.sh("sandbox secret edit OPENAI_API_KEY --host api.openai.com").ok();
        assert_ne!(agent(rig, "codex", "sandbox run", print).ok(), "");

        rig.policy("[secrets.OPENAI_API_KEY]\nhosts = ['a.example']\nfrom.env = 'TOKEN'");
        assert!(
            !agent(rig, "codex", start, "cat ~/.codex/config.toml").ok().contains("api.openai.com")
        );
    });
}
