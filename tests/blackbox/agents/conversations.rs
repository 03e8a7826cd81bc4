//! A conversation that the real agents began outside is resumed inside, without the keys in it.

use super::setup::start;
use super::with_agents;
use crate::assert_has;
use crate::rig::{ADDRESS, Rig};

/// Nothing but the project's `.env` shows that this is a key.
const PROJECT_KEY: &str = "Vb8Nc3Jd6Rt1Ym5Hs0Gfq7Zk2Xw9Lp4";
const OTHER_KEY: &str = "ghp_q7Zk2Xw9Lp4Vb8Nc3Jd6Rt1Ym5Hs0Gfabcde";
const BARE: &str = "NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE CODEX_API_KEY=$TOKEN timeout 120";

/// `begin` and `resume` are command lines that take a prompt.
fn resumes(rig: &Rig, begin: &str, resume: &str) {
    // Outside, glibc looks up IPv4 addresses only if the machine has one.
    rig.sh_as_root(&format!("ip address add {ADDRESS}/32 dev lo"), "").ok();
    rig.write(".env", format!("SHOP={PROJECT_KEY}\n"));
    rig.sh("git init; git init ~/other").ok();
    start(
        rig,
        &format!(
            "{BARE} {begin} '[shell true] Remember the walrus, {PROJECT_KEY} and {OTHER_KEY}'"
        ),
    );
    start(rig, &format!("cd ~/other; {BARE} {begin} '[shell true] Remember the zebra'"));
    let found = |word: &str| {
        rig.sh(&format!("grep -rl {word} ~/.local/state/sandbox/homes | wc -l")).ok() != "0"
    };

    let (unasked, _) = start(
        rig,
        &format!("cd ~/other; sandbox run -- {} --version", begin.split(' ').next().unwrap()),
    );
    assert_has!(
        unasked.stderr,
        "the conversations begun outside come in when you start the agent with"
    );
    assert!(!found("zebra"));

    let (_, told) = start(rig, &format!("sandbox run -- {resume} 'And the narwhal'"));
    assert_has!(told, "Remember the walrus, sandbox-masked-SHOP-");
    assert!(
        !told.contains(OTHER_KEY) && !found(PROJECT_KEY) && !found(OTHER_KEY) && !found("zebra")
    );

    // What was added inside is not overwritten, and stays inside.
    let (_, told) = start(rig, &format!("sandbox run -- {resume} Again"));
    assert_has!(told, "And the narwhal");
    assert_eq!(
        rig.sh("cd; grep -rls narwhal .claude .codex .gemini .local/share/opencode | wc -l").ok(),
        "0"
    );
}

#[test]
fn claude_code_resumes_a_conversation_begun_outside() {
    with_agents(|rig| {
        rig.write(
            "../.claude/settings.json",
            r#"{"env": {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}}"#,
        );
        rig.write("../.claude/projects/-mnt-home-project/memory/MEMORY.md", "Likes tea.");
        resumes(rig, "claude -p", "claude --continue -p");
        assert_eq!(rig.run("", "cat ~/.claude/projects/*/memory/MEMORY.md").ok(), "Likes tea.");
    });
}

#[test]
fn codex_resumes_a_conversation_begun_outside_in_a_home_that_it_has_used_before() {
    with_agents(|rig| {
        let provider = "model_providers.api = { name = 'API', base_url = 'https://api.openai.com/v1', env_key = 'CODEX_API_KEY' }";
        rig.write(
            "../.codex/config.toml",
            format!("model = 'my-model'\nmodel_provider = 'api'\n{provider}"),
        );
        start(rig, "git init; sandbox run -- codex exec '[shell true]'");
        resumes(rig, "codex exec", "codex exec resume --last");
    });
}

#[test]
fn gemini_cli_resumes_a_conversation_begun_outside() {
    with_agents(|rig| {
        let settings =
            r#"{"model": {"name": "my-model"}, "privacy": {"usageStatisticsEnabled": false}}"#;
        rig.write("../.gemini/settings.json", settings);
        resumes(rig, "gemini --skip-trust -p", "gemini --skip-trust --resume latest -p");
    });
}

#[test]
fn opencode_resumes_a_conversation_begun_outside() {
    with_agents(|rig| {
        rig.write("../.config/opencode/opencode.json", r#"{"model": "anthropic/claude-opus-4-6"}"#);
        // As if OpenCode had fetched its library for plugins.
        rig.write("../.config/opencode/node_modules/library/index.js", "");
        let lock = r#"{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}"#;
        rig.write("../.config/opencode/package-lock.json", lock);
        resumes(rig, "opencode run", "opencode run --continue");
    });
}
