//! What a preset adds and leaves out, seen by a script under an agent's name.

mod setup;

use crate::assert_has;
use crate::rig::{KEY, Output, Rig, with_rig};

const CALL: &str = r#"status -H "x-api-key: $ANTHROPIC_API_KEY" -H "x-other: $ANTHROPIC_API_KEY" https://api.anthropic.com"#;

/// Runs `script` as the agent `name`. `start` is the command line up to the `--`.
pub fn agent(rig: &Rig, name: &str, start: &str, script: &str) -> Output {
    rig.write(&format!("../agents/{name}"), "#!/bin/sh\nfor last; do :; done; eval \"$last\"");
    rig.sh_with(
        &format!("chmod +x ~/agents/*; PATH=~/agents:$PATH {start} -- {name} \"$INNER\""),
        script,
    )
}

#[test]
fn every_preset_is_valid_and_its_keys_reach_their_hosts() {
    with_rig(|rig| {
        let error = rig.sh("sandbox run --preset clod -- true");
        error.refused("--preset clod: no preset has this name");
        let names: Vec<_> =
            error.stderr.trim().split_once("there are ").unwrap().1.split(", ").collect();
        assert!(names.contains(&"claude") && names.contains(&"xai"), "{names:?}");
        let keys =
            "ANTHROPIC DEEPSEEK GEMINI GROQ MISTRAL OPENAI OPENCODE OPENROUTER XAI".split(' ');
        let keys: String = keys.map(|name| format!("{name}_API_KEY=$TOKEN ")).collect();
        for name in names
            .into_iter()
            .filter(|name| !["aws", "cargo", "gcloud", "npm", "pip"].contains(name))
        {
            let check =
                rig.sh(&format!("{keys} GH_TOKEN=$TOKEN sandbox policy check --preset {name}"));
            assert!(check.ok().ends_with("is valid"), "{check:#?}");
            assert_has!(rig.run(&format!("--preset {name}"), "true").stderr, ": no ");
        }
    });
}

#[test]
fn the_commands_name_picks_the_preset_and_the_key_goes_into_one_header_of_one_host() {
    with_rig(|rig| {
        let other = CALL.replace("api.anthropic.com", "other.example.com");
        let script = format!("{CALL}; {other}; status https://claude.ai");
        let start = "ANTHROPIC_API_KEY=$TOKEN sandbox run --allow other.example.com";
        let output = agent(rig, "claude", start, &script);
        assert_eq!(output.ok(), "200 200 403");
        assert_eq!(
            output.stderr.lines().next().unwrap(),
            "sandbox: preset claude (--no-preset turns it off): allows api.anthropic.com; \
             a placeholder in ANTHROPIC_API_KEY; Claude Code's built-in sandbox is disabled, because this one replaces it"
        );
        let [swapped, elsewhere] = &rig.https.headers("x-api-key")[..] else { panic!() };
        assert!(swapped == KEY && elsewhere != KEY && !elsewhere.is_empty());
        assert_eq!(rig.https.headers("x-other"), [elsewhere.as_str(); 2]);
    });
}

#[test]
fn a_preset_can_be_turned_off_denied_or_named_by_the_policy() {
    with_rig(|rig| {
        let start = "ANTHROPIC_API_KEY=$TOKEN sandbox run";
        let off = format!("{start} --no-preset --read ~/agents");
        assert_eq!(
            agent(rig, "claude", &off, &format!("{CALL}; echo $ANTHROPIC_API_KEY")).ok(),
            "403"
        );
        rig.policy("network.deny = ['**.anthropic.com']");
        assert_eq!(agent(rig, "claude", start, CALL).ok(), "403");
        assert_eq!(rig.https.connections(), 0);

        rig.policy("extends = ['anthropic']");
        assert_eq!(rig.sh_with(&format!("{start} -- sh -c \"$INNER\""), CALL).ok(), "200");
        rig.policy("[secrets.ANTHROPIC_API_KEY]\nhosts = ['api.anthropic.com']\nfrom.env = 'TOKEN'\nmax_uses = 1");
        assert_eq!(agent(rig, "claude", start, &format!("{CALL}; {CALL}")).ok(), "200 403");
        assert_eq!(rig.https.headers("x-api-key"), [KEY; 2]);
    });
}

#[test]
fn with_no_key_for_the_provider_the_login_hosts_are_allowed() {
    with_rig(|rig| {
        rig.sh("mkdir ~/other; cd ~/other; echo $TOKEN | sandbox secret set ANTHROPIC_API_KEY")
            .ok();
        let script = "status https://claude.ai; echo $ANTHROPIC_API_KEY";
        let output = agent(rig, "claude", "ANTHROPIC_API_KEY= sandbox run", script);
        assert_eq!(output.ok(), "200");
        for part in ["stored for other projects only", "log in inside; the tokens stay outside"] {
            assert_has!(output.stderr, part);
        }
    });
}

#[test]
fn an_agent_of_many_providers_reaches_those_whose_key_is_at_hand() {
    with_rig(|rig| {
        let script = r#"status -H "authorization: Bearer $GROQ_API_KEY" https://api.groq.com; status https://api.x.ai"#;
        assert_eq!(agent(rig, "aider", "GROQ_API_KEY=$TOKEN sandbox run", script).ok(), "200 403");
        assert_eq!(rig.https.headers("authorization"), [format!("Bearer {KEY}")]);
    });
}

#[test]
fn instructions_and_settings_carry_in_and_logins_and_tokens_do_not() {
    with_rig(|rig| {
        rig.write("../.claude/.credentials.json", "private-login");
        rig.write("../.claude.json", r#"{"theme": "light", "primaryApiKey": "private-key"}"#);
        let settings = "\u{feff}{\"model\": \"mine\",\r\n\"env\": {\"A\": \"private-Xw9Lp4Vb8Nc3\", \"MODE\": \"fast\"},
            \"permissions\": {\"allow\": [\"Bash(curl -u me:private-pw)\"], \"deny\": [\"WebFetch\"]}}";
        rig.write("../.claude/settings.json", settings);
        rig.write("../checkout/SKILL.md", "a skill\n");
        rig.sh("mkdir ~/.claude/skills; ln -s ../../checkout ~/.claude/skills/mine; ln -s ~ ~/.claude/skills/all").ok();
        let first = "cd; cat .claude/skills/mine/SKILL.md; grep -rl private- .; touch .claude/skills/mine/new 2>/dev/null || echo frozen
            sed 's/\"model\"/\"saved\": 1, &/' .claude/settings.json >.claude/new; mv .claude/new .claude/settings.json";
        assert_eq!(agent(rig, "claude", "sandbox run", first).ok(), "a skill\nfrozen");
        assert_eq!(rig.read("../.claude/settings.json"), settings);

        rig.write("../.claude/settings.json", settings.replace("mine", "changed"));
        let inside = agent(rig, "claude", "sandbox run", "cat ~/.claude/settings.json").ok();
        let inside: serde_json::Value = serde_json::from_str(&inside).unwrap();
        assert_eq!([&inside["model"], &inside["env"]["MODE"]], ["changed", "fast"]);
        assert_eq!(
            [&inside["saved"], &inside["sandbox"]["enabled"]].map(ToString::to_string),
            ["1", "false"]
        );
        assert_has!(inside["permissions"].to_string(), "Bash(curl -u me:sandbox-masked-");
        assert_eq!(rig.run("", "tr -d ' \\n' <~/.claude.json").ok(), r#"{"theme":"light"}"#);
    });
}

#[test]
fn settings_that_are_broken_stay_out_and_a_key_in_them_is_masked_with_a_warning() {
    with_rig(|rig| {
        for (text, cause, has_key) in [
            (format!("model = '{KEY}"), "it is not valid TOML at line 1", false),
            (format!("model = '{KEY}'"), "config.toml: a token in it is replaced", true),
        ] {
            rig.write("../.codex/config.toml", text);
            let output = agent(
                rig,
                "codex",
                "OPENAI_API_KEY=$TOKEN sandbox run",
                "cat ~/.codex/config.toml",
            );
            assert_eq!(output.ok().contains(r#"env_key = "OPENAI_API_KEY""#), has_key);
            assert_has!(output.stderr, cause);
            assert!(!format!("{output:?}").contains(KEY));
        }
        rig.write("../.codex/config.toml", "");
        let for_login = agent(rig, "codex", "sandbox run", "cat ~/.codex/config.toml").ok();
        assert!(for_login.contains("sandbox_mode") && !for_login.contains("model_provider ="));
    });
}

#[test]
fn a_link_in_the_private_home_leads_no_settings_to_the_host() {
    with_rig(|rig| {
        rig.write("../victim/config.toml", "");
        for plant in
            ["ln -s ~/victim ~/.codex", "mkdir ~/.codex; ln -s ~/victim/config.toml ~/.codex"]
        {
            rig.run("", &format!("rm -rf ~/.codex; {plant}")).ok();
            assert_has!(agent(rig, "codex", "sandbox run", "true").stderr, "cannot update");
            assert_eq!(rig.sh("ls -A ~/victim; cat ~/victim/*").ok(), "config.toml");
        }
    });
}

#[test]
fn git_gets_the_token_that_gh_has_as_a_placeholder() {
    with_rig(|rig| {
        rig.write("../tools/gh", "#!/bin/sh\n[ \"$1 $2\" = 'auth token' ] && echo $TOKEN");
        let script = r#"password=$(printf 'url=https://github.com\n' | git credential fill | sed -n s/password=//p)
            echo $password; status -u "x:$password" https://github.com; git ls-remote --get-url git@github.com:a/b"#;
        let start = "chmod +x ~/tools/gh; PATH=~/tools:$PATH sandbox run --preset github -- sh -c \"$INNER\"";
        let output = rig.sh_with(start, script).ok();
        assert!(
            output.ends_with("\n200 https://github.com/a/b") && !output.contains(KEY),
            "{output}"
        );
        let expected = rig.sh("printf x:$TOKEN | base64").ok();
        assert_eq!(rig.https.headers("authorization"), [format!("Basic {expected}")]);
    });
}

#[test]
fn a_token_for_another_github_or_none_at_all_means_no_key() {
    with_rig(|rig| {
        rig.write("../tools/gh", "#!/bin/sh\n[ -n \"$GH_TOKEN\" ] && echo $GH_TOKEN");
        rig.sh("chmod +x ~/tools/gh; echo $TOKEN | sandbox secret set GITHUB_TOKEN --host git.example.com").ok();
        for (variables, warning) in [
            ("", "no GH_TOKEN after all"),
            ("GH_HOST=git.example.com GH_TOKEN=$TOKEN", "as GH_HOST is set"),
        ] {
            let start = format!(
                "{variables} PATH=~/tools:$PATH sandbox run --preset github -- sh -c \"$INNER\""
            );
            let output = rig.sh_with(&start, "echo $GH_TOKEN $GITHUB_TOKEN");
            assert_eq!(output.ok(), "");
            assert_has!(output.stderr, warning);
            assert_has!(output.stderr, "it is stored for git.example.com only");
        }
    });
}

#[test]
fn a_link_among_the_skills_shows_only_a_skill_and_not_its_env_file() {
    with_rig(|rig| {
        for path in
            [".ssh/id", "checkout/scripts/.env", "checkout/.git/config", ".claude/agents/a/.env"]
        {
            rig.write(&format!("../{path}"), "private");
        }
        rig.write("../checkout/SKILL.md", "a skill");
        rig.sh("cd ~/.claude; mkdir skills; ln -s ~/checkout skills; ln -s ~/.ssh skills/keys; ln -s ~/.ssh rules; ln -s ~/.ssh/id CLAUDE.md").ok();
        let output = agent(
            rig,
            "claude",
            "sandbox run",
            "grep -R -e private -e 'a skill' ~/.claude ~/.ssh ~/checkout -h; true",
        );
        assert_eq!(output.ok(), "a skill\na skill");
        assert_has!(output.stderr, "skills/keys is left out, as it is a link to neither");
    });
}

#[test]
fn dotfiles_may_become_links_and_go_away_between_runs() {
    with_rig(|rig| {
        rig.write("../.codex/AGENTS.override.md", "mine\n");
        rig.write("../.codex/config.toml", "approval_policy = 'never'");
        rig.write("../.cargo/bin/tool", "tool\n");
        let script = "cd; cat .codex/*.md .cargo/bin/tool; grep -c never .codex/config.toml; touch .cargo/cache .codex/state";
        for change in [
            "true",
            "mkdir dotfiles; mv .codex .cargo dotfiles; ln -s dotfiles/.codex dotfiles/.cargo .",
            "mv .codex/AGENTS.override.md dotfiles/all.md; ln -s ../all.md .codex/AGENTS.override.md",
        ] {
            rig.sh(&format!("cd; {change}")).ok();
            assert_eq!(
                agent(rig, "codex", "sandbox run", script).ok(),
                "mine\ntool\n1",
                "{change}"
            );
        }
        rig.policy("filesystem.hide = ['~/dotfiles/.cargo/bin/tool', '~/dotfiles/*.md']");
        assert_eq!(agent(rig, "codex", "sandbox run", script).ok(), "1");
        rig.sh("rm ~/.codex/*").ok();
        assert_eq!(
            agent(
                rig,
                "codex",
                "sandbox run",
                "grep -c never ~/.codex/config.toml; ls ~/.codex | grep -c AGENTS; true"
            )
            .ok(),
            "0\n0"
        );
    });
}

#[test]
fn a_settings_file_that_is_granted_stays_as_it_is() {
    with_rig(|rig| {
        rig.write("../.codex/config.toml", "model = 'mine'");
        let output = agent(
            rig,
            "codex",
            "sandbox run --read ~/.codex/config.toml",
            "cat ~/.codex/config.toml",
        );
        assert_eq!(output.ok(), "model = 'mine'");
        assert_has!(output.stderr, "is granted, so the preset's settings for it do not apply");
    });
}

#[test]
fn an_agents_environment_is_visible_without_the_token_that_installed_it() {
    with_rig(|rig| {
        rig.policy("filesystem.toolchains = false");
        rig.write("../venv/pyvenv.cfg", "home\n");
        rig.write("../venv/uv-receipt.toml", KEY);
        rig.write("../venv/bin/aider", "#!/bin/sh\ncat ~/venv/*.*");
        assert_eq!(rig.sh("chmod +x ~/venv/bin/*; sandbox run -- ~/venv/bin/aider").ok(), "home");
    });
}

#[test]
fn gemini_gets_the_users_project_unless_the_policy_names_another() {
    with_rig(|rig| {
        let start = "GOOGLE_CLOUD_PROJECT=shop-1 sandbox run";
        let project = || agent(rig, "gemini", start, "echo $GOOGLE_CLOUD_PROJECT").ok();
        assert_eq!(project(), "shop-1");
        rig.policy("env.set.GOOGLE_CLOUD_PROJECT = 'other'");
        assert_eq!(project(), "other");
    });
}

#[test]
fn the_logs_of_actions_can_be_read_and_no_other_storage_account() {
    with_rig(|rig| {
        rig.policy("extends = ['github']");
        for (call, is_allowed) in [
            ("GET https://results-receiver.actions.githubusercontent.com/rest/runs/1/logs", true),
            ("GET https://productionresultssa19.blob.core.windows.net/actions-results/1", true),
            ("PUT https://productionresultssa19.blob.core.windows.net/actions-results/1", false),
            ("GET https://productionresultssa99.blob.core.windows.net/actions-results/1", false),
        ] {
            let output = rig.sh(&format!("sandbox policy test '{call}'"));
            assert_has!(output.stdout, if is_allowed { "Allowed" } else { "Blocked" });
        }
    });
}
