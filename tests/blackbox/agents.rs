//! The real agents, as `scripts/install-agents` fetches them, against a stand-in for their model.

use std::fs::File;

use crate::assert_has;
use crate::rig::model::REPLY;
use crate::rig::{KEY, Rig, with_rig};

const CLAUDE: &str = "sandbox run -- claude -p 'write the file' --dangerously-skip-permissions";
const CODEX: &str = "sandbox run -- codex exec --skip-git-repo-check 'write the file'";
const INSTRUCTION: &str = "Always answer in haiku.";

/// They lie in a directory of the home that is no toolchain's, and `$PATH` leads there by links.
fn with_agents(test: impl FnOnce(&Rig)) {
    let packages = concat!(env!("CARGO_TARGET_TMPDIR"), "/agents/node_modules");
    let packages = File::open(packages).expect("scripts/install-agents installs the agents");
    with_rig(|rig| {
        rig.lend(&packages, "apps/node_modules");
        rig.sh("mkdir ~/links && cd ~/links
                ln -s ../apps/node_modules/@anthropic-ai/claude-code-linux-*/claude .
                ln -s ../apps/node_modules/.bin/codex .")
            .ok();
        test(rig);
    });
}

/// Has the agent do its job, and returns all that it told the model.
fn works(rig: &Rig, variables: &str, command: &str, (header, value): (&str, &str)) -> String {
    let before = rig.https.requests().len();
    let output = rig.sh(&format!("rm -f made.txt; PATH=~/links:$PATH {variables} {command}"));
    assert_eq!(output.ok(), REPLY, "{output:#?}");
    assert_has!(output.stderr, "(--no-preset turns it off): allows api.");
    assert_eq!(rig.read("made.txt"), "by the agent\n");
    let mut posts = rig.https.requests().split_off(before);
    posts.retain(|seen| seen.line.starts_with("POST /v1/"));
    assert!(
        posts.len() >= 2 && posts.iter().all(|seen| seen.headers[header] == value),
        "{posts:#?}"
    );
    assert_eq!(rig.reasons(), [""; 0], "{}", output.stderr);

    assert_has!(rig.read("env.txt"), "TMPDIR=/tmp");
    let search = rig.sh("grep -rl $TOKEN ~/project ~/.local/state/sandbox; echo $?");
    assert_eq!(search.ok(), "1");
    let told = rig.https.received().concat();
    assert!(!told.contains(KEY) && !output.stderr.contains(KEY));
    told
}

#[test]
fn claude_code_edits_a_file_with_an_api_key_and_the_users_instructions_and_settings() {
    with_agents(|rig| {
        rig.write("../.claude/CLAUDE.md", INSTRUCTION);
        rig.write(
            "../.claude/settings.json",
            r#"{"model": "my-model", "sandbox": {"enabled": true}}"#,
        );
        let told = works(rig, "ANTHROPIC_API_KEY=$TOKEN", CLAUDE, ("x-api-key", KEY));
        assert_has!(told, INSTRUCTION);
        assert_has!(told, r#""model":"my-model""#);
    });
}

#[test]
fn claude_code_edits_a_file_with_a_subscription_token_that_is_stored_for_all_projects() {
    with_agents(|rig| {
        let advice = rig.sh("PATH=~/links:$PATH sandbox run -- claude --version").stderr;
        let store = advice.split('`').find(|part| part.starts_with("sandbox secret set")).unwrap();
        rig.sh(&format!("cd; echo $TOKEN | {store}")).ok();
        works(rig, "", CLAUDE, ("authorization", &format!("Bearer {KEY}")));
    });
}

#[test]
fn codex_edits_a_file_with_either_key_and_the_users_instructions_and_settings() {
    with_agents(|rig| {
        rig.write("../.codex/AGENTS.md", INSTRUCTION);
        rig.write("../.codex/config.toml", "model = 'my-model'\nsandbox_mode = 'read-only'");
        for variable in ["OPENAI_API_KEY=$TOKEN", "CODEX_API_KEY=$TOKEN"] {
            let told = works(rig, variable, CODEX, ("authorization", &format!("Bearer {KEY}")));
            assert_has!(told, INSTRUCTION);
            assert_has!(told, r#""model":"my-model""#);
        }
    });
}
