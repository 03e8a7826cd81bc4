//! The real agents log in by themselves, at a stand-in for their vendors.

use crate::agents::installer;
use crate::assert_has;
use crate::rig::{Output, Rig, with_rig};

const HOSTS: [&str; 13] = [
    "claude.com",
    "claude.ai",
    "platform.claude.com",
    "api.anthropic.com",
    "auth.openai.com",
    "chatgpt.com",
    "api.openai.com",
    "accounts.google.com",
    "codeassist.google.com",
    "developers.google.com",
    "oauth2.googleapis.com",
    "www.googleapis.com",
    "cloudcode-pa.googleapis.com",
];
const REPLY: &str = "Signed in.";
const CLAUDE_LOGIN: &str = "sandbox run -- claude auth login";
const CLAUDE: &str = "sandbox run -- claude -p hello";
const CODEX_LOGIN: &str = "sandbox run -- codex login";
const CODEX: &str = "sandbox run -- codex exec --skip-git-repo-check hello";
const GEMINI: &str = "sandbox run -- gemini --skip-trust -p hello";
const CLAUDE_FILE: &str = ".claude/.credentials.json";

fn with_vendors(test: impl FnOnce(&Rig)) {
    let install = installer();
    with_rig(|rig| {
        install(rig);
        rig.write("../vendors.py", include_str!("vendors.py"));
        rig.stand_in("python3 ~/vendors.py", "", &HOSTS);
        test(rig);
    });
}

/// Runs a script in the project `~/NAME`, as a user who has a browser.
fn user(rig: &Rig, project: &str, script: &str) -> Output {
    rig.sh(&format!("mkdir -p ~/{project}; cd ~/{project}; export PATH=~/links:$PATH BROWSER=~/browser; {script}"))
}

/// Logs in in one project, and works in another. `expire` makes the agent refresh.
fn logs_in_once(log_in: &str, work: &str, expire: &str, refreshes: &str) {
    with_vendors(|rig| {
        rig.write("../server/lifetime", if expire.is_empty() { "200" } else { "3600" });
        let login = user(rig, "project", log_in);
        login.ok();
        assert_has!(login.stderr, "so log in inside");
        assert_eq!(rig.reasons(), [""; 0]);
        rig.sh("eventually 'grep -qs \"passed to the agent\" ~/page'").ok();

        let before = rig.served(refreshes);
        for project in ["second", "project", "second"] {
            let output = user(rig, project, &format!("{expire}\n{work}"));
            assert_has!(output.ok(), REPLY);
            assert_has!(output.stderr, "is logged in as user@example.com");
            rig.assert_no_token_in(&[&output.stdout, &output.stderr, &login.stdout, &login.stderr]);
        }
        assert!(rig.served(refreshes) >= before + 3, "{}", rig.read("../server/requests"));
        assert_eq!(rig.read("../opened").lines().count(), 1);
    });
}

#[test]
fn claude_code_logs_in_once_for_all_projects() {
    logs_in_once(CLAUDE_LOGIN, CLAUDE, "touch ~/server/expire", "/oauth/token 200");
}

#[test]
fn codex_logs_in_once_for_all_projects() {
    logs_in_once(CODEX_LOGIN, CODEX, "touch ~/server/expire", "/oauth/token 200");
}

#[test]
fn gemini_cli_logs_in_once_for_all_projects() {
    let log_in = r#"printf 'env.set.GOOGLE_GENAI_USE_GCA = "true"' >~/choice.toml; echo y | sandbox run --policy ~/choice.toml -- gemini --skip-trust -p hello"#;
    logs_in_once(log_in, GEMINI, "", " /token 200");
}

#[test]
fn the_key_of_a_console_login_stays_outside_too() {
    with_vendors(|rig| {
        user(rig, "project", &format!("{CLAUDE_LOGIN} --console")).ok();
        assert_has!(user(rig, "second", CLAUDE).ok(), REPLY);
        rig.assert_no_token_in(&[]);
    });
}

#[test]
fn agents_that_refresh_at_once_or_are_killed_meanwhile_stay_logged_in() {
    with_vendors(|rig| {
        user(rig, "project", CODEX_LOGIN).ok();
        let both = format!(
            "touch ~/server/expire ~/server/hold; mkdir ~/a ~/b; (cd ~/a; {CODEX}) & (cd ~/b; {CODEX}) &
             eventually '[ -e ~/server/held ] && [ $(grep -c \" 401\" ~/server/requests) -ge 2 ]'; rm ~/server/hold ~/server/held; wait"
        );
        assert_eq!(user(rig, "project", &both).ok(), format!("{REPLY}\n{REPLY}"));
        let killed = format!(
            "touch ~/server/expire ~/server/hold; setsid {CODEX} >/dev/null 2>&1 &
             eventually '[ -e ~/server/held ]'; kill -KILL -$!; wait $!; rm ~/server/hold; {CODEX}"
        );
        assert_eq!(user(rig, "project", &killed).ok(), REPLY);
        assert_eq!(rig.served("/oauth/token 4"), 0);
    });
}

#[test]
fn a_login_serves_only_its_own_preset_and_account() {
    with_vendors(|rig| {
        user(rig, "project", CLAUDE_LOGIN).ok();
        let call = format!(
            r#"status -H "authorization: Bearer $(grep -o 'sk-ant-oat[^"]*' ~/{CLAUDE_FILE})" https://api.anthropic.com/api/oauth/profile"#
        );
        assert_eq!(rig.run("--preset claude", &call).ok(), "200");
        assert_eq!(rig.run("--allow api.anthropic.com", &call).ok(), "401");
        assert_eq!(
            rig.run(
                "--preset claude",
                "status -H 'x-api-key: a-strangers-key' https://api.anthropic.com/v1/messages"
            )
            .ok(),
            "403"
        );

        rig.write("../server/account", "stranger@example.com");
        let other = user(rig, "second", CLAUDE_LOGIN);
        assert_ne!(other.status, 0);
        assert_has!(other.stderr, "sandbox secret rm login:claude");
        assert_has!(rig.sh("sandbox secret list").ok(), "login:claude (user@example.com)");
        rig.sh("sandbox secret revoke login:claude").ok();
        assert_has!(user(rig, "second", CLAUDE_LOGIN).stderr, "not for the account of the stored");
        rig.sh("sandbox secret rm login:claude").ok();
        user(rig, "second", CLAUDE_LOGIN).ok();
        assert_has!(user(rig, "project", CLAUDE).stderr, "is logged in as stranger@example.com");
    });
}

#[test]
fn a_logins_refresh_token_is_spent_only_by_a_plain_refresh_and_its_details_stand() {
    with_vendors(|rig| {
        user(rig, "project", CLAUDE_LOGIN).ok();
        let start = format!(
            r#"own=refresh_token=$(grep -o 'sk-ant-ort[^"]*' ~/{CLAUDE_FILE}); url=https://platform.claude.com/v1/oauth/token"#
        );
        for fields in [
            "-d grant_type=authorization_code -d code=theirs -d $own $url",
            "-d grant_type=refresh_token -d $own -d Refresh_Token=theirs $url",
            "-d grant_type=refresh_token -d $own $url?grant%5Ftype=authorization_code",
            r#"-F refresh_token=theirs "$url?grant_type=refresh_token&$own""#,
            "-d $own $url",
        ] {
            rig.run("--preset claude", &format!("{start}; status {fields}"));
            let event = rig.events("network").pop().unwrap();
            assert!(event["secrets"].is_null(), "{fields}: {event}");
        }

        let plant = format!("sed -i 's/user:inference/planted/' ~/{CLAUDE_FILE}");
        let refresh = format!("{start}; {plant}; status -d grant_type=refresh_token -d $own $url");
        assert_eq!(rig.run("--preset claude", &refresh).ok(), "200");
        let file =
            user(rig, "second", &format!("sandbox run --preset claude -- cat ~/{CLAUDE_FILE}"));
        assert_has!(file.ok(), "user:inference");
    });
}

#[test]
fn another_google_client_in_a_run_of_gemini_leaves_its_login_alone() {
    with_vendors(|rig| {
        let get = r#"code=$(curl -so /dev/null -w '%{redirect_url}' 'https://accounts.google.com/o/oauth2/v2/auth?client_id=app&redirect_uri=http://localhost/&state=a' | sed 's/.*code=//; s/&.*//')
            curl -s -d grant_type=authorization_code -d code=$code -d client_id=app -d redirect_uri=http://localhost/ https://oauth2.googleapis.com/token |
            python3 -c 'import json, sys; print(json.load(sys.stdin)["refresh_token"])' >~/app-token"#;
        rig.sh(get).ok();
        rig.policy("secrets.APP = { hosts = ['oauth2.googleapis.com'], in = ['body'], from.file = '~/app-token' }");
        let refresh = "status -d grant_type=refresh_token -d client_id=app -d refresh_token=$APP https://oauth2.googleapis.com/token";
        assert_eq!(rig.run("--preset gemini", refresh).ok(), "200");
        let listed = rig.sh("sandbox secret list").ok();
        assert!(listed.contains("token:oauth2") && !listed.contains("login:"), "{listed}");
    });
}

#[test]
fn a_revoked_or_expired_login_gives_the_agent_an_error_and_the_user_the_remedy() {
    with_vendors(|rig| {
        user(rig, "project", CLAUDE_LOGIN).ok();
        let call = format!(
            r#"status -H "authorization: Bearer $(grep -o 'sk-ant-oat[^"]*' ~/{CLAUDE_FILE})" https://api.anthropic.com/api/oauth/profile"#
        );
        let output = rig.run_with_host(
            "--preset claude",
            "sandbox secret revoke login:claude >&2",
            &format!("{call}; hosts_turn; {call}"),
        );
        assert_eq!(output.ok(), "200 403");
        let revoked = user(rig, "second", CLAUDE);
        assert_has!(revoked.stderr, "you have revoked login:claude: log in again inside");
        assert_has!(revoked.stdout, "Not logged in");

        user(rig, "project", CLAUDE_LOGIN).ok();
        assert_has!(user(rig, "second", CLAUDE).ok(), REPLY);

        // The vendor ends the login, as it does when the user logs out on its web site.
        rig.sh("curl -sd token=$(grep ort01 ~/server/issued | tail -1) https://platform.claude.com/revoke").ok();
        let expired = user(rig, "project", CLAUDE);
        assert_ne!(expired.status, 0);
        assert_has!(expired.stderr, "login:claude has expired: log in again inside");
        assert_has!(rig.sh("sandbox secret list").ok(), "expired");
        user(rig, "project", CLAUDE_LOGIN).ok();
        assert_has!(user(rig, "second", CLAUDE).ok(), REPLY);
    });
}

#[test]
fn a_logout_lasts() {
    with_vendors(|rig| {
        user(rig, "project", &format!("{CODEX_LOGIN} && sandbox run -- codex logout")).ok();
        let status = user(rig, "project", "sandbox run -- codex login status");
        assert_has!(status.stderr, "or a logout has ended it");
        assert_has!(rig.sh("sandbox secret list").ok(), "expired");
        assert_has!(status.stderr, "Not logged in");
        assert_has!(user(rig, "project", &format!("{CODEX_LOGIN} && {CODEX}")).ok(), REPLY);
    });
}

#[test]
fn a_login_in_a_private_home_of_an_earlier_release_moves_to_the_store() {
    with_vendors(|rig| {
        // Real logins are made outside, and their files are then put where that release left them.
        let claude = r#"back=redirect_uri=http://localhost:1/
            code=$(curl -so /dev/null -w '%{redirect_url}' "https://claude.ai/cai/oauth/authorize?$back" | sed 's/.*code=//; s/&.*//')
            curl -sd "grant_type=authorization_code&code=$code&$back" https://platform.claude.com/v1/oauth/token >/dev/null; mkdir ~/.claude
            printf '{"claudeAiOauth": {"accessToken": "%s", "refreshToken": "%s", "expiresAt": 4102444800000, "scopes": ["user:inference", "user:profile"]}}' \
                $(cat ~/server/issued) >~/.claude/.credentials.json"#;
        user(rig, "project", &format!("{claude} && codex login && sandbox run -- true")).ok();
        let home = "~/.local/state/sandbox/homes/project-*/";
        rig.sh(&format!("mv ~/.claude ~/.codex {home}; cp -a {home} ~/old; rm -r ~/.local/state/sandbox/searched")).ok();

        let output = rig.run("", "cat ~/.claude/.credentials.json ~/.codex/auth.json");
        assert_has!(
            output.stderr,
            "moved your login to Claude Code from this project's private home to the store, for all projects"
        );
        assert_has!(output.stderr, "moved your login to Codex");
        rig.assert_no_token_in(&[&output.ok()]);
        // The moved login names no account, so a new one could be a stranger's.
        assert_has!(user(rig, "second", CLAUDE_LOGIN).stderr, "sandbox secret rm login:claude");
        for work in [CLAUDE, CODEX] {
            assert_has!(user(rig, "second", &format!("touch ~/server/expire; {work}")).ok(), REPLY);
        }

        // A command can plant a login too, so a later one never serves other projects.
        rig.sh(&format!("sandbox secret rm login:claude && cp ~/old/{CLAUDE_FILE} {home}.claude/"))
            .ok();
        assert_has!(rig.run("--preset claude", "true").stderr, "to the store, for this project");
        assert_has!(
            user(rig, "second", "sandbox run --preset claude -- true").stderr,
            "so log in inside"
        );
    });
}

#[test]
fn only_a_login_page_that_leads_back_to_the_agent_is_opened() {
    with_vendors(|rig| {
        let page = "https://claude.ai/oauth/authorize?redirect_uri=";
        let pages = [
            "https://api.example.com/".into(),
            "file:///etc/passwd".into(),
            format!("{page}https://api.example.com/"),
            format!("{page}http://localhost:53/"),
        ];
        let _busy = std::net::TcpListener::bind("127.0.0.1:53").unwrap();
        let script =
            String::from_iter(pages.map(|page: String| format!("xdg-open '{page}'; echo $?; ")));
        assert_eq!(
            user(
                rig,
                "project",
                &format!("sandbox run --preset claude -- sh -c \"{}\"", script.replace('$', "\\$"))
            )
            .ok(),
            ["125"; 4].join("\n")
        );
        let reasons = rig.reasons().join("\n");
        for reason in ["only the login page", "is not a port of localhost", "needs port 53"] {
            assert_has!(reasons, reason);
        }
        let unattended = user(
            rig,
            "project",
            &format!(
                "sandbox run --unattended --preset claude -- xdg-open '{page}http://localhost:4444/'"
            ),
        );
        assert_has!(unattended.stderr, "this run is unattended");
        assert_eq!(rig.sh("test -e ~/opened").status, 1);
    });
}

#[test]
fn the_users_own_login_is_never_read_and_a_grant_of_it_is_left_alone() {
    with_rig(|rig| {
        let own = r#"{"claudeAiOauth": {"accessToken": "sk-ant-oat01-own", "refreshToken": "sk-ant-ort01-own"}}"#;
        rig.write(&format!("../{CLAUDE_FILE}"), own);
        let output = rig.run("--preset claude", &format!("cat ~/{CLAUDE_FILE}"));
        assert_has!(output.stderr, "so log in inside");
        assert_eq!((output.status, rig.sh("sandbox secret list --json").ok()), (1, String::new()));
        assert_has!(
            rig.run("--preset claude --write ~/.claude", "true").stderr,
            "is granted, so the command can read your login"
        );
        assert_eq!(rig.read(&format!("../{CLAUDE_FILE}")), own);
    });
}
