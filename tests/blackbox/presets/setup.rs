//! What of the user's set-up for an agent goes inside, what stays out, and what the user is told.

use serde_json::json;

use super::agent;
use crate::assert_has;
use crate::rig::{Output, Rig, with_rig};

const TOKEN: &str = "q7Zk2Xw9Lp4Vb8Nc3Jd6Rt1Ym5Hs0Gf";

fn claude(rig: &Rig, script: &str) -> Output {
    agent(rig, "claude", "sandbox run", script)
}

fn write_hook(rig: &Rig, file: &str, command: &str) {
    let hooks = json!({"Stop": [{"hooks": [{"type": "command", "command": command}]}]});
    rig.write(file, json!({"hooks": hooks}).to_string());
}

#[test]
fn what_is_left_out_is_listed_once_and_again_on_request() {
    with_rig(|rig| {
        let mut settings = json!({
            "apiKeyHelper": "pass anthropic", "newSwitch": true, "newMode": "quiet", "newLogin": {"id": TOKEN},
            "env": {"ANTHROPIC_API_KEY": TOKEN, "HTTPS_PROXY": "http://proxy.example.com"},
            "permissions": {"additionalDirectories": ["~/other", "/tmp", "~/gone"]},
            "statusLine": {"type": "command", "command": "cat ~/.token; ~/status.sh >>~/.log"},
        });
        for file in ["other/a", ".token", ".log", "status.sh"] {
            rig.write(&format!("../{file}"), "text\n");
        }
        rig.write("../.claude/settings.json", settings.to_string());
        agent(rig, "claude", "sandbox run --quiet", "true").ok();

        let first = claude(rig, "cat ~/status.sh ~/.token ~/.claude/settings.json | tr -d ' \\n'");
        assert!(
            first.ok().starts_with("text{")
                && !first.ok().contains(TOKEN)
                && !first.ok().contains("pass")
        );
        for carried in
            [r#""newMode":"quiet""#, r#""newSwitch":true"#, r#""additionalDirectories":["/tmp"]"#]
        {
            assert_has!(first.ok(), carried);
        }
        let overview = rig.sh("sandbox setup claude").ok();
        for line in [
            "apiKeyHelper in /mnt/home/.claude/settings.json: its key would be inside",
            "env.ANTHROPIC_API_KEY in /mnt/home/.claude/settings.json: it is the agent's key",
            "env.HTTPS_PROXY in /mnt/home/.claude/settings.json: sandbox sets this variable itself",
            "newLogin in /mnt/home/.claude/settings.json: sandbox does not know this setting",
            "/mnt/home/other: no grant shows it; to work there: --write /mnt/home/other",
            "/mnt/home/.token: it is neither a script nor an instruction",
        ] {
            assert_has!(first.stderr, line);
            assert_has!(overview, line);
        }
        assert_has!(overview, "/mnt/home/status.sh");
        assert!(
            !format!("{overview}{}", first.stderr).contains(TOKEN) && !overview.contains(".log")
        );
        assert!(!claude(rig, "true").stderr.contains("set-up"));

        settings["awsAuthRefresh"] = "aws sso login".into();
        rig.write("../.claude/settings.json", settings.to_string());
        assert_has!(claude(rig, "true").stderr, "awsAuthRefresh in");
        rig.sh("sandbox setup npm").refused("aider, claude, codex, gemini, opencode");
    });
}

#[test]
fn a_setting_that_the_user_removes_goes_whole_and_one_that_the_agent_breaks_is_restored() {
    with_rig(|rig| {
        let settings = r#"{"statusLine": {"type": "command", "command": "date"}, "enabledPlugins": {"a.b@c": true}}"#;
        rig.write("../.claude/settings.json", settings);
        let show = "tr -d ' \\n' <~/.claude/settings.json";
        claude(
            rig,
            r#"echo '{"statusLine": 1, "enabledPlugins": {"own": true}}' >~/.claude/settings.json"#,
        )
        .ok();
        assert_eq!(
            claude(rig, show).ok(),
            r#"{"enabledPlugins":{"a.b@c":true,"own":true},"sandbox":{"enabled":false},"statusLine":{"command":"date","type":"command"}}"#
        );
        rig.write("../.claude/settings.json", "");
        assert_eq!(
            claude(rig, show).ok(),
            r#"{"enabledPlugins":{"own":true},"sandbox":{"enabled":false}}"#
        );
    });
}

#[test]
fn a_file_of_the_set_up_that_is_renamed_during_a_run_stays_masked_in_later_runs() {
    with_rig(|rig| {
        rig.write("../.claude/hooks/guard.sh", "true\n");
        for text in [format!("TOKEN={TOKEN}\n"), format!("set -e\nTOKEN={TOKEN}\n")] {
            rig.write("../.claude/hooks/draft", text);
            let (save, show) =
                ("cd ~/.claude/hooks; mv draft guard.sh", "cat ~/.claude/hooks/guard.sh");
            let script = format!("cat ~/.claude/hooks/draft >/dev/null; hosts_turn; {show}");
            let first = rig.run_with_host("--preset claude", save, &script).ok();
            for seen in [first, rig.run("--preset claude", show).ok()] {
                assert_has!(seen, "TOKEN=sandbox-masked-");
            }
        }
    });
}

#[test]
fn no_other_name_brings_a_token_of_the_set_up_to_light() {
    with_rig(|rig| {
        let (bare, script) =
            ("0f3a9c1e7b5d2468ace013579bdf2468", format!("echo hi\nTOKEN={TOKEN}\n"));
        let mut renames = String::from("cd ~/.claude/hooks");
        for (before, after, text) in [
            (".chat-token", ".chat-token.bak", bare),
            ("key.txt", "key.unused", bare),
            ("secrets/db_password", "secrets/db.old", bare),
            ("draft", "rotate-key", &script),
            ("notes.md", "keys.txt", &script),
        ] {
            rig.write(&format!("../.claude/hooks/{before}"), text);
            renames += &format!("; mv {before} {after}");
        }
        let show = "find ~/.claude/hooks -type f -exec cat {} +";
        let first = rig.run_with_host(
            "--preset claude",
            &renames,
            &format!("{show}; hosts_turn; sleep 0.5; {show}"),
        );
        for seen in [first.ok(), rig.run("--preset claude", show).ok()] {
            assert!(
                seen.contains("echo hi") && !seen.contains(bare) && !seen.contains(TOKEN),
                "{seen}"
            );
        }
    });
}

#[test]
fn a_token_in_any_file_of_the_set_up_is_masked_also_when_it_is_saved_during_the_run() {
    with_rig(|rig| {
        for file in [
            "CLAUDE.md",
            "hooks/notify",
            "skills/a/scripts/run.py",
            "commands/deploy.md",
            "hooks/a.json",
        ] {
            rig.write(&format!("../.claude/{file}"), format!("{{\"token\": \"{TOKEN}\"}}\n"));
        }
        rig.write("../.claude/hooks/later.sh", "true\n");
        let save = format!(
            "cd ~/.claude/hooks; echo TOKEN={TOKEN} >draft; mv draft later.sh; echo TOKEN={TOKEN} >>notify"
        );
        let script = "cd ~/.claude; cat CLAUDE.md hooks/* commands/*; cd skills/a/scripts; cat run.py; hosts_turn; cat ~/.claude/hooks/*";
        let output = rig.run_with_host("--preset claude", &save, script).ok();
        assert!(!output.contains(TOKEN), "{output}");
        assert_eq!(output.matches("sandbox-masked-").count(), 9, "{output}");
        // The next run knows these files from its list.
        assert!(
            !rig.run("--preset claude", "cat ~/.claude/*.md ~/.claude/hooks/*")
                .ok()
                .contains(TOKEN)
        );
    });
}

#[test]
fn a_file_that_a_sandbox_could_have_written_shows_nothing_more() {
    with_rig(|rig| {
        for file in ["diary.md", "deploy.sh", ".ssh/id"] {
            rig.write(&format!("../{file}"), "private\n");
        }
        let read = "cat ~/diary.md ~/deploy.sh ~/.ssh/id 2>/dev/null; true";
        rig.write("CLAUDE.md", "@~/diary.md @~/.ssh/id");
        let output = claude(rig, read);
        assert_eq!(output.ok(), "");
        assert_has!(
            output.stderr,
            "could be from a sandbox or a download; if you wrote it: --read /mnt/home/diary.md"
        );
        assert!(!output.stderr.contains("- /mnt/home/.ssh"));

        write_hook(rig, "../dotfiles/settings.json", "~/deploy.sh");
        rig.write("../dotfiles/CLAUDE.md", "@~/diary.md");
        rig.sh("rm CLAUDE.md; mkdir ~/.claude; ln -s ~/dotfiles/* ~/.claude").ok();
        assert_eq!(claude(rig, read).ok(), "private\nprivate");
        rig.sh("cd ~/dotfiles; sandbox run -- true").ok();
        assert_eq!(claude(rig, read).ok(), "");
    });
}

#[test]
fn a_hook_gets_the_modules_beside_it_and_no_other_file() {
    with_rig(|rig| {
        write_hook(
            rig,
            "../.claude/settings.json",
            "python3 '/mnt/home/my tools/guard.py' --keys ~/secrets.sh",
        );
        rig.write("../my tools/guard.py", "from rules.git import REASON\nprint(REASON)");
        rig.write("../my tools/rules/git.py", "REASON = 'no'");
        rig.write("../my tools/other.py", "");
        rig.write("../secrets.sh", "A=b");
        let output =
            claude(rig, "cd ~/my*; python3 guard.py; ls; ls ~/secrets.sh 2>/dev/null; true");
        assert_eq!(output.ok(), "no\nguard.py\nrules");
    });
}

#[test]
fn no_download_skill_or_merged_commit_brings_in_a_file() {
    with_rig(|rig| {
        let read = "cat ~/diary.md 2>/dev/null; true";
        rig.write("../diary.md", "private");
        rig.write("../.claude/skills/a/SKILL.md", "@~/diary.md");
        rig.write("CLAUDE.md", "@~/.claude/skills/a/SKILL.md");
        assert_eq!(claude(rig, read).ok(), "");

        rig.write("../package/CLAUDE.md", "@style.md @~/diary.md");
        rig.write("../package/style.md", "tabs");
        rig.sh("mkdir ~/package/app").ok();
        let script = format!("cat ../style.md; {read}");
        assert_eq!(
            rig.sh_with("cd ~/package/app; sandbox run -- ~/agents/claude \"$INNER\"", &script)
                .ok(),
            "tabs"
        );

        rig.write("../dotfiles/CLAUDE.md", "@~/diary.md");
        rig.sh("ln -s ~/dotfiles/CLAUDE.md ~/.claude; cd ~/dotfiles; git init -q; git add .
            git -c user.name=A -c user.email=a@example.com commit -qm a; git worktree add -q ../change").ok();
        assert_eq!(claude(rig, read).ok(), "private");
        rig.sh("cd ~/change; sandbox run -- true").ok();
        assert_eq!(claude(rig, read).ok(), "");
    });
}

#[test]
fn a_run_cannot_keep_the_users_hooks_from_the_next() {
    with_rig(|rig| {
        write_hook(rig, "../.claude/settings.json", "guard");
        for harm in [
            r#"echo '{"disableAllHooks": true}' > settings.json; chmod 500 ."#,
            "echo { > settings.json",
            "chmod 0 settings.json .",
            "rm settings.json; mkdir settings.json",
            "cd; mv .claude old; ln -s /etc .claude",
        ] {
            claude(rig, &format!("cd ~/.claude; {harm}")).ok();
            let settings = claude(rig, "cat ~/.claude/settings.json").ok();
            assert!(
                settings.contains("guard") && !settings.contains("disableAllHooks"),
                "{harm}: {settings}"
            );
        }
    });
}

#[test]
fn a_broken_record_of_the_copied_settings_costs_no_settings() {
    with_rig(|rig| {
        write_hook(rig, "../.claude/settings.json", "guard");
        let script = r#"cd ~/.claude; echo '{"saved": 1}' > settings.json
            rm *.set-by-sandbox; mkdir settings.json.set-by-sandbox"#;
        claude(rig, script).ok();
        let settings = claude(rig, "cat ~/.claude/settings.json").ok();
        assert!(settings.contains("guard") && settings.contains("saved"), "{settings}");
    });
}

#[test]
fn a_key_file_of_one_line_beside_a_hook_keeps_its_form() {
    with_rig(|rig| {
        rig.write("../.claude/hooks/.env", format!("CHAT_TOKEN={TOKEN}\n"));
        for name in ["secret", ".secret", "secrets", "credentials", "token", ".password", "a.key"] {
            rig.write(&format!("../.claude/hooks/random/{name}"), TOKEN);
        }
        for name in ["secret", ".secret", "token", ".password", ".vault-token"] {
            rig.write(&format!("../.claude/hooks/word/{name}"), "sunshine");
        }
        let seen = claude(rig, "grep -r . ~/.claude/hooks; true").ok();
        assert_has!(seen, ".env:CHAT_TOKEN=");
        assert!(!seen.contains(TOKEN) && !seen.contains("sunshine"), "{seen}");
    });
}

#[test]
fn no_key_comes_in_beside_a_hook_in_a_note_or_in_an_odd_conversation() {
    with_rig(|rig| {
        let notes = "../.claude/projects/-mnt-home-project";
        rig.write(
            ".env",
            "DB_PASSWORD=open-sesame\nDATABASE_URL=postgres://app:pale%2Dhorse@db/app\n",
        );
        for name in [".chat-token", "api_key", "pager"] {
            rig.write(&format!("../.claude/hooks/{name}"), format!("{TOKEN}\n"));
        }
        rig.write(
            &format!("{notes}/memory/db.md"),
            "Log in with open-sesame, pale-horse or pale%2Dhorse.",
        );
        rig.write(&format!("{notes}/memory/own.md"), "private");
        let lines = format!(
            r#"{{"text": "cut \ud83d\nghp_{TOKEN}abcde"}}
{{"use ghp_{TOKEN}abcde ?": "answer"}}
{{"text": "a\nghp_{TOKEN}abcde"#
        );
        rig.write(&format!("{notes}/0b8e5a52-7c1d-4f3e-9a6b-2d4c8e1f7a90.jsonl"), lines);
        let script = "cat ~/.claude/hooks/.chat-token ~/.claude/hooks/* ~/.claude/projects/*/*.jsonl ~/.claude/projects/*/memory/*";
        assert_has!(
            claude(rig, script.replace(" ~/.claude/projects/*/*.jsonl", "").as_str()).ok(),
            "private"
        );
        rig.policy("filesystem.hide = ['~/.claude/projects/*/memory/own.md']");
        let seen = rig.sh_with("sandbox run -- ~/agents/claude --continue \"$INNER\"", script).ok();
        for part in ["Log in with", "cut", "answer"] {
            assert_has!(seen, part);
        }
        for key in [TOKEN, "open-sesame", "pale-horse", "pale%2Dhorse", "private"] {
            assert!(!seen.contains(key), "{seen}");
        }
        rig.policy("filesystem.hide = ['~/.claude/projects/*/*.jsonl']");
        assert_eq!(claude(rig, "cat ~/.claude/projects/*/*.jsonl 2>/dev/null; true").ok(), "");
    });
}
