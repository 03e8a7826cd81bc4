//! The user's hooks, rules, plugins and instructions work inside the real agents.

use serde_json::json;

use super::{INSTRUCTION, with_agents};
use crate::assert_has;
use crate::rig::{KEY, Output, Rig};

/// A token that only the user's set-up has.
const TOKEN: &str = "q7Zk2Xw9Lp4Vb8Nc3Jd6Rt1Ym5Hs0Gf";
const RESET: &str = "'[shell git reset --hard]'";
const REFUSAL: &str = "The user forbids a reset.";
const SKILL: &str = "Tames wild spreadsheets.";

/// Makes a repository with an edit that `git reset --hard` would destroy.
fn edit_a_file(rig: &Rig) {
    rig.sh("git init; git config user.name Me; git config user.email me@example.com
            echo old >notes; git add notes; git commit -m Notes; echo edit >notes")
        .ok();
}

/// Writes a hook outside the agent's directory. It has a token, and a part of it is in another file.
fn write_guard(rig: &Rig) {
    rig.write(
        "../dotfiles/lib.sh",
        format!("refuse() {{ echo '{REFUSAL}' $API_TOKEN >&2; exit 2; }}"),
    );
    let guard = format!(
        "#!/bin/sh\nAPI_TOKEN={TOKEN}\n. \"$(dirname \"$0\")/lib.sh\"\ngrep -q 'reset --hard' && refuse\nexit 0"
    );
    rig.write("../dotfiles/guard", guard);
    rig.sh("chmod +x ~/dotfiles/guard").ok();
}

fn write_skill(rig: &Rig, directory: &str, name: &str) {
    rig.write(
        &format!("../{directory}/{name}/SKILL.md"),
        format!("---\nname: {name}\ndescription: {SKILL}\n---\nText"),
    );
}

/// Runs an agent with a key for each provider. Returns its output, and all that it told the model.
pub fn start(rig: &Rig, command: &str) -> (Output, String) {
    let before = rig.https.received().len();
    let keys = "ANTHROPIC_API_KEY=$TOKEN OPENAI_API_KEY=$TOKEN GEMINI_API_KEY=$TOKEN";
    let output = rig.sh(&format!("export PATH=~/links:$PATH {keys}; {command}"));
    output.ok();
    (output, rig.https.received()[before..].concat())
}

/// The agent was asked to reset, and was kept from it with no key in its sight.
fn is_guarded(rig: &Rig, command: &str, refusal: &str) -> (Output, String) {
    let (output, told) = start(rig, command);
    assert_eq!(rig.read("notes"), "edit\n", "{output:?}");
    assert_has!(told, refusal);
    assert!(!told.contains(TOKEN) && !told.contains(KEY));
    assert_eq!(rig.reasons(), [""; 0], "{}", output.stderr);
    assert_eq!(rig.sh(&format!("grep -rl {TOKEN} ~/.local/state/sandbox; echo $?")).ok(), "1");
    (output, told)
}

#[test]
fn claude_code_obeys_the_users_hook_and_has_their_imports_and_plugins() {
    with_agents(|rig| {
        edit_a_file(rig);
        write_guard(rig);
        let hook = json!({"type": "command", "command": "$HOME/dotfiles/guard"});
        let settings = json!({
            "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]},
            "permissions": {"allow": ["Bash(git reset:*)", format!("Bash(curl -H 'Authorization: Bearer {TOKEN}':*)")]},
        });
        rig.write("../.claude/settings.json", settings.to_string());
        rig.write("../.claude/CLAUDE.md", "@~/notes/style.md");
        rig.write("../notes/style.md", format!("@more.md\nThe staging token is ghp_{TOKEN}abcde"));
        rig.write("../notes/more.md", INSTRUCTION);
        rig.write("../CLAUDE.md", "This is above the project.");
        let plugins = json!([{"name": "sheets", "source": "./sheets"}]);
        let market = json!({"name": "mine", "owner": {"name": "Me"}, "plugins": plugins});
        rig.write("../market/.claude-plugin/marketplace.json", market.to_string());
        rig.write(
            "../market/sheets/.claude-plugin/plugin.json",
            r#"{"name": "sheets", "version": "1.0.0"}"#,
        );
        write_skill(rig, "market/sheets/skills", "tame");
        start(rig, "claude plugin marketplace add ~/market && claude plugin install sheets@mine");
        let digest = "find ~/.claude ~/.claude.json -type f | sort | xargs sha256sum";
        let before = rig.sh(digest).ok();

        let (output, told) = is_guarded(rig, &format!("sandbox run -- claude -p {RESET}"), REFUSAL);
        for expected in [INSTRUCTION, SKILL, "This is above the project."] {
            assert_has!(told, expected);
        }
        assert_has!(
            output.stderr,
            "permissions.allow in /mnt/home/.claude/settings.json: a token in it is replaced"
        );
        assert!(!output.stderr.contains("blocked"), "{}", output.stderr);
        assert_eq!(rig.sh(digest).ok(), before);

        // Without the hook, the same call does destroy the edit.
        rig.write(
            "../.claude/settings.json",
            json!({"permissions": settings["permissions"]}).to_string(),
        );
        start(rig, &format!("sandbox run -- claude -p {RESET}"));
        assert_eq!(rig.read("notes"), "old\n");
    });
}

#[test]
fn claude_code_finds_a_set_up_that_a_variable_has_moved_and_a_project_cannot_turn_its_sandbox_on() {
    with_agents(|rig| {
        edit_a_file(rig);
        write_guard(rig);
        rig.sh("mkdir ~/work; mv ~/dotfiles ~/work/hooks").ok();
        let hook = json!({"type": "command", "command": "${CLAUDE_CONFIG_DIR:-$HOME/.claude}/hooks/guard"});
        rig.write(
            "../work/settings.json",
            json!({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}).to_string(),
        );
        rig.write("../work/CLAUDE.md", INSTRUCTION);
        rig.write(
            ".claude/settings.json",
            r#"{"sandbox": {"enabled": true, "failIfUnavailable": true}}"#,
        );
        let claude =
            "CLAUDE_CONFIG_DIR=~/work sandbox run -- claude --dangerously-skip-permissions -p";
        assert_has!(is_guarded(rig, &format!("{claude} {RESET}"), REFUSAL).1, INSTRUCTION);
        start(rig, &format!("{claude} write"));
        assert_eq!(rig.read("made.txt"), "by the agent\n");
    });
}

#[test]
fn codex_obeys_the_users_rules_and_has_their_skills_and_plugins() {
    with_agents(|rig| {
        edit_a_file(rig);
        let rules = format!(
            r#"prefix_rule(pattern=["git", "reset", "--hard"], decision="forbidden", justification="{REFUSAL}")
prefix_rule(pattern=["curl", "-H", "Authorization: Bearer {TOKEN}"], decision="allow")"#
        );
        rig.write("../.codex/rules/default.rules", rules);
        rig.write(
            "../.codex/config.toml",
            "model = 'my-model'\nmodel_instructions_file = '~/prompt.md'",
        );
        rig.write("../prompt.md", INSTRUCTION);
        write_skill(rig, ".agents/skills", "shared-skill");
        let codex = format!("sandbox run -- codex exec {RESET}");
        let (_, told) = is_guarded(rig, &codex, REFUSAL);
        assert_has!(told, "shared-skill");
        assert_has!(told, INSTRUCTION);

        let market = json!({"name": "mine", "plugins": [{"name": "sheets", "source": "./sheets"}]});
        rig.write("../market/.agents/plugins/marketplace.json", market.to_string());
        rig.write(
            "../market/sheets/.codex-plugin/plugin.json",
            r#"{"name": "sheets", "version": "1.0.0"}"#,
        );
        write_skill(rig, "market/sheets/skills", "plugin-skill");
        start(rig, "codex plugin marketplace add ~/market && codex plugin add sheets@mine");
        rig.run("", "echo >~/.codex/rules/outside-default.rules").ok();
        // With plugins on, Codex also tries to download its own catalogue.
        let (_, told) = start(rig, &codex);
        assert_has!(told, REFUSAL);
        assert_has!(told, "plugin-skill");

        rig.sh("rm ~/.codex/rules/*").ok();
        start(rig, &codex);
        assert_eq!(rig.read("notes"), "old\n");
    });
}

#[test]
fn codex_runs_the_hook_that_the_user_has_trusted_outside() {
    with_agents(|rig| {
        edit_a_file(rig);
        write_guard(rig);
        let hook = json!({"type": "command", "command": "~/dotfiles/guard"});
        rig.write(
            "../work/hooks.json",
            json!({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}).to_string(),
        );
        // Codex itself says under which name and hash it would save the user's trust.
        let trust = r#"import json, subprocess
codex = subprocess.Popen(["codex", "app-server"], stdin=-1, stdout=-1, text=True)
for number, method in enumerate(["initialize", "hooks/list"]):
    request = {"id": number, "method": method, "params": {"clientInfo": {"name": "test", "version": "1"}}}
    print(json.dumps(request), file=codex.stdin, flush=True)
    answer = next(line for line in map(json.loads, codex.stdout) if line.get("id") == number)
codex.communicate()
hook = answer["result"]["data"][0]["hooks"][0]
print(f"model = 'my-model'\nhooks.state.'{hook['key']}'.trusted_hash = '{hook['currentHash']}'")"#;
        rig.write("../trust.py", trust);
        start(
            rig,
            "CODEX_HOME=~/work python3 ~/trust.py >~/config; mv ~/config ~/work/config.toml",
        );
        is_guarded(rig, &format!("CODEX_HOME=~/work sandbox run -- codex exec {RESET}"), REFUSAL);
    });
}

#[test]
fn gemini_cli_trusts_the_same_folder_and_obeys_the_users_hook_and_policy() {
    with_agents(|rig| {
        edit_a_file(rig);
        write_guard(rig);
        let hooks = json!({"BeforeTool": [{"hooks": [{"type": "command", "command": "~/dotfiles/guard"}]}]});
        rig.write(
            "../.gemini/settings.json",
            json!({"model": {"name": "my-model"}, "hooks": hooks}).to_string(),
        );
        rig.write(
            "../.gemini/trustedFolders.json",
            r#"{"/mnt/home/sibling": "TRUST_PARENT", "/srv/other": "TRUST_FOLDER"}"#,
        );
        rig.write(
            "../.gemini/extensions/mine/gemini-extension.json",
            r#"{"name": "mine", "version": "1.0.0"}"#,
        );
        rig.write("../.gemini/extensions/mine/GEMINI.md", INSTRUCTION);
        write_skill(rig, ".agents/skills", "shared-skill");
        let gemini = format!("sandbox run -- gemini --yolo -p {RESET}");
        let (_, told) = is_guarded(rig, &gemini, REFUSAL);
        assert_has!(told, INSTRUCTION);
        assert_has!(told, SKILL);
        assert!(!rig.run("", "cat ~/.gemini/trustedFolders.json").ok().contains("other"));

        rig.write("../.gemini/settings.json", r#"{"model": {"name": "my-model"}}"#);
        let rule = "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'git reset'\ndecision = 'deny'";
        rig.write(
            "../.gemini/policies/git.toml",
            format!("{rule}\npriority = 900\ndenyMessage = 'Not by policy.'"),
        );
        is_guarded(rig, &gemini, "Not by policy.");
    });
}

#[test]
fn opencode_obeys_the_users_plugin_and_reads_the_files_that_its_settings_name() {
    with_agents(|rig| {
        edit_a_file(rig);
        let plugin = format!(
            r#"const token = "{TOKEN}";
export const Guard = async () => ({{
  "tool.execute.before": async (_, call) => {{
    if (call.args.command?.includes("reset --hard")) throw new Error(`{REFUSAL} ${{token}}`);
  }},
}});"#
        );
        rig.write("../.config/opencode/plugins/guard.js", plugin);
        let settings = r#"{
            // A comment.
            "model": "anthropic/claude-opus-4-6", "instructions": ["~/notes/*.md"],
            "agent": {"build": {"prompt": "{file:./prompts/build.txt}"}},
        }"#;
        rig.write("../.config/opencode/opencode.jsonc", settings);
        rig.write("../.config/opencode/prompts/build.txt", "You build things.");
        rig.write("../notes/style.md", INSTRUCTION);
        let (_, told) = is_guarded(rig, &format!("sandbox run -- opencode run {RESET}"), REFUSAL);
        assert_has!(told, INSTRUCTION);
        assert_has!(told, "You build things.");
    });
}
