//! The real agents, as `scripts/install-agents` fetches them, against a stand-in for their model.

mod conversations;
mod images;
mod setup;

use std::fs::File;

use crate::assert_has;
use crate::rig::model::REPLY;
use crate::rig::{KEY, Rig, TERMINAL, with_rig};

const AGENTS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/agents");
const CLAUDE: &str = "sandbox run -- claude -p 'write the file' --dangerously-skip-permissions";
const CODEX: &str = "sandbox run -- codex exec --skip-git-repo-check 'write the file'";
const GEMINI: &str = "sandbox run -- gemini --skip-trust --yolo -p 'write the file'";
const OPENCODE: &str = "sandbox run -- opencode run 'write the file'";
const AIDER: &str = "sandbox run -- aider --yes-always --no-pretty -m 'write the file'";
const INSTRUCTION: &str = "Always answer in haiku.";

/// They lie in a directory of the home that is no toolchain's, and `$PATH` leads there by links.
pub fn installer() -> impl Fn(&Rig) {
    let agents = File::open(AGENTS).expect("scripts/install-agents installs the agents");
    move |rig| {
        rig.mount_from_host(&agents, "apps");
        rig.sh("mkdir ~/links && cd ~/links
                ln -s ../apps/node_modules/@anthropic-ai/claude-code-linux-*/claude .
                ln -s ../apps/node_modules/opencode-linux-*/bin/opencode .
                ln -s ../apps/node_modules/.bin/codex ../apps/node_modules/.bin/gemini .
                ln -s ../apps/aider/bin/aider .")
            .ok();
    }
}

fn with_agents(test: impl FnOnce(&Rig)) {
    let install = installer();
    with_rig(|rig| {
        install(rig);
        test(rig);
    });
}

/// Has the agent write the file, and returns what it printed and all that it told the model.
fn edits(rig: &Rig, variables: &str, command: &str, (place, value): (&str, &str)) -> [String; 2] {
    let (requests, bodies) = (rig.https.requests().len(), rig.https.received().len());
    let output = rig.sh(&format!("rm -f *.txt; PATH=~/links:$PATH {variables} {command}"));
    assert_has!(output.ok(), REPLY);
    assert_has!(output.stderr, "(--no-preset turns it off): allows ");
    assert_eq!(rig.read("made.txt"), "by the agent\n");
    let mut posts = rig.https.requests().split_off(requests);
    posts.retain(|seen| seen.line.starts_with("POST "));
    let has_key = posts.iter().all(|seen| match place {
        "query" => seen.line.contains(value),
        header => seen.headers[header] == value,
    });
    assert!(has_key && !posts.is_empty(), "{posts:#?}");
    assert_eq!(rig.reasons(), [""; 0], "{}", output.stderr);

    let search = rig.sh("grep -rl $TOKEN ~/project ~/.local/state/sandbox; echo $?");
    assert_eq!(search.ok(), "1");
    let told = rig.https.received()[bodies..].concat();
    assert!(!told.contains(KEY) && !format!("{output:?}").contains(KEY));
    [output.ok(), told]
}

/// The same through a tool call, which also saves its environment where the key is searched for.
fn works(rig: &Rig, variables: &str, command: &str, key: (&str, &str)) -> String {
    let [printed, told] = edits(rig, variables, command, key);
    assert_eq!(printed, REPLY);
    assert_has!(rig.read("env.txt"), "TMPDIR=/tmp");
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
        rig.sh("cd; echo $TOKEN | sandbox secret set CLAUDE_CODE_OAUTH_TOKEN --all-projects --host api.anthropic.com").ok();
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

#[test]
fn codex_works_in_its_own_sandbox_when_ours_is_nested() {
    with_agents(|rig| {
        rig.policy("nested = true");
        rig.write("../.codex/config.toml", "model = 'my-model'\nsandbox_mode = 'workspace-write'");
        works(rig, "OPENAI_API_KEY=$TOKEN", CODEX, ("authorization", &format!("Bearer {KEY}")));
        assert_has!(rig.read("env.txt"), "CODEX_SANDBOX_NETWORK_DISABLED=1");
    });
}

#[test]
fn codex_gets_its_preset_through_npx() {
    with_agents(|rig| {
        rig.write("../.codex/config.toml", "model = 'my-model'");
        rig.sh("echo {} >package.json; ln -s ../apps/node_modules .").ok();
        let command = CODEX.replace(
            "-- codex",
            "--read ~/apps -- npx --offline --no-update-notifier @openai/codex",
        );
        works(rig, "OPENAI_API_KEY=$TOKEN", &command, ("authorization", &format!("Bearer {KEY}")));
    });
}

#[test]
fn gemini_cli_edits_a_file_with_the_users_instructions_and_settings() {
    with_agents(|rig| {
        rig.write("../.gemini/GEMINI.md", INSTRUCTION);
        rig.write("../.gemini/settings.json", r#"{"model": {"name": "my-model"}}"#);
        rig.write(".gemini/settings.json", r#"{"tools": {"sandbox": true}}"#);
        let told = works(rig, "GEMINI_API_KEY=$TOKEN", GEMINI, ("x-goog-api-key", KEY));
        assert_has!(told, INSTRUCTION);
        assert_has!(rig.calls().concat(), "/models/my-model:streamGenerateContent");
    });
}

#[test]
fn opencode_edits_a_file_with_the_users_instructions_and_settings() {
    with_agents(|rig| {
        rig.write("../.config/opencode/AGENTS.md", INSTRUCTION);
        rig.write("../.config/opencode/opencode.json", r#"{"model": "anthropic/claude-opus-4-6"}"#);
        let told = works(rig, "ANTHROPIC_API_KEY=$TOKEN", OPENCODE, ("x-api-key", KEY));
        assert_has!(told, INSTRUCTION);
        assert_has!(told, r#""model":"claude-opus-4-6""#);
    });
}

#[test]
fn opencode_picks_the_provider_whose_key_is_at_hand() {
    with_agents(|rig| {
        let bearer = ("authorization", &*format!("Bearer {KEY}"));
        works(rig, "OPENAI_API_KEY=$TOKEN", OPENCODE, bearer);
        works(rig, "DEEPSEEK_API_KEY=$TOKEN", OPENCODE, bearer);
        works(rig, "GEMINI_API_KEY=$TOKEN", OPENCODE, ("x-goog-api-key", KEY));
    });
}

#[test]
fn opencode_reaches_its_own_models_with_a_key_and_the_free_ones_only_when_allowed() {
    with_agents(|rig| {
        let bearer = ("authorization", &*format!("Bearer {KEY}"));
        for (model, key) in [("claude-opus-4-6", ("x-api-key", KEY)), ("big-pickle", bearer)] {
            let settings =
                format!(r#"{{"model": "opencode/{model}", "small_model": "opencode/{model}"}}"#);
            rig.write("../.config/opencode/opencode.json", settings);
            works(rig, "OPENCODE_API_KEY=$TOKEN", OPENCODE, key);
        }

        let output =
            rig.sh("sandbox run --preset opencode -- curl -sf https://opencode.ai/inference/a");
        assert_ne!(output.status, 0);
        let flags = output.stderr.split("free models instead, add: ").nth(1).unwrap();
        let command =
            OPENCODE.replacen("run", &format!("run {}", flags.lines().next().unwrap()), 1);
        works(rig, "", &command, ("authorization", "Bearer public"));
    });
}

#[test]
fn opencode_without_ripgrep_is_told_to_install_it() {
    with_rig(|rig| {
        rig.sh("mkdir ~/links; ln -s /bin/true ~/links/opencode").ok();
        let start = "PATH=~/links $(command -v sandbox) run -- opencode";
        assert_has!(rig.sh(start).stderr, "OpenCode needs rg, and cannot download it inside");
        rig.write("../.cache/opencode/bin/rg", "");
        assert!(!rig.sh(start).stderr.contains("needs rg"));
    });
}

#[test]
fn aider_edits_a_file_and_commits_it() {
    with_agents(|rig| {
        rig.sh("git init; git config user.name Me; git config user.email me@example.com").ok();
        edits(rig, "OPENAI_API_KEY=$TOKEN", AIDER, ("authorization", &format!("Bearer {KEY}")));
        assert_eq!(rig.sh("git log --format=%s -- made.txt").ok(), REPLY);
    });
}

#[test]
fn aider_reads_the_users_settings_and_sends_googles_key_in_the_query() {
    with_agents(|rig| {
        rig.write("../.aider.conf.yml", "git: false\nread: style.md");
        rig.write("style.md", INSTRUCTION);
        let [_, told] = edits(rig, "ANTHROPIC_API_KEY=$TOKEN", AIDER, ("x-api-key", KEY));
        assert_has!(told, INSTRUCTION);

        edits(rig, "GEMINI_API_KEY=$TOKEN", AIDER, ("query", &format!("?key={KEY}&")));
    });
}

/// Starts the agent at a terminal, answers the `dialogues`, and waits for the model's reply.
fn converses(variable: &str, command: &str, dialogues: &str, (header, value): (&str, &str)) {
    with_agents(|rig| {
        let start = format!("stty rows 40 cols 120; {variable}=$TOKEN sandbox run -- {command}");
        let script = format!(
            r#"{TERMINAL}
import time
keys = b"{start}\n"
for shown, answer in [{dialogues}]:
    send(keys, shown)
    time.sleep(1)  # A dialogue ignores keys that come too soon, and gives no sign of when.
    keys = answer
send(keys, b"written.")"#
        );
        rig.write("../session.py", script);
        rig.sh("git init; PATH=~/links:$PATH TERM=xterm-256color python3 ~/session.py").ok();
        assert!(rig.https.headers(header).iter().any(|sent| sent == value));
    });
}

#[test]
fn claude_code_at_a_terminal_asks_about_the_folder_and_for_no_login() {
    let dialogues = r#"(b"Trust", b"\x1b[B"), (b"Yes", b"\r")"#;
    converses("ANTHROPIC_API_KEY", "claude hello --tools ''", dialogues, ("x-api-key", KEY));
}

#[test]
fn codex_at_a_terminal_asks_about_the_folder_and_for_no_login() {
    let key = ("authorization", &*format!("Bearer {KEY}"));
    converses("OPENAI_API_KEY", "codex hello", r#"(b"Trust", b"\r")"#, key);
}
