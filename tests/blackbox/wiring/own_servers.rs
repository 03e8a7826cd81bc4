//! The MCP servers in the user's own settings for an agent are offered through the gateway.

use serde_json::{Value, json};

use super::{Agent, CLAUDE, CODEX, GEMINI, OPENCODE};
use crate::presets::agent;
use crate::rig::mcp::with_sdk;
use crate::rig::{KEY, Output, Rig, TERMINAL};
use crate::{agents, assert_has};

const SERVER: &str = "/mnt/home/mcp/server.mjs";
const URL: &str = "https://mcp.example.com:8443/mcp";
const GITHUB_KEY: &str = "ghp_q7Zk2Xw9Lp4Vb8Nc3Jd6Rt1Ym5Hs0Gfabcde";
const OTHER_KEY: &str = "Vb8Nc3Jd6Rt1Ym5Hs0Gfq7Zk2Xw9Lp4";

fn write_servers(rig: &Rig, servers: &Value) {
    rig.write("../mcp/package.json", "{}");
    rig.write("../.claude.json", json!({"mcpServers": servers}).to_string());
}

fn command_server(variables: &Value) -> Value {
    json!({"command": "node", "args": [SERVER, "earlier"], "env": variables})
}

/// Has the server run a line of shell, in a run of a stand-in for Claude Code.
fn in_server(rig: &Rig, server: &str, line: &str) -> Output {
    rig.write("arguments.json", json!({"text": line}).to_string());
    agent(rig, "claude", "sandbox run", &format!("tool shell \"$(cat arguments.json)\" {server}"))
}

fn offered(rig: &Rig, start: &str) -> Vec<String> {
    let offer: Value =
        serde_json::from_str(&agent(rig, "claude", start, "cat /.sandbox/claude-mcp.json").ok())
            .unwrap();
    offer["mcpServers"]
        .as_object()
        .unwrap()
        .keys()
        .filter(|name| *name != "sandbox")
        .cloned()
        .collect()
}

/// `settings` has the remote server `tickets`, whose key is in `$TOKEN`, and the command `local`.
fn calls_its_own_servers(agent: &Agent, file: &str, settings: &str) {
    let install = agents::installer();
    with_sdk(|rig| {
        install(rig);
        rig.mcp_server("earlier", 8443);
        rig.write("../mcp/package.json", "{}");
        rig.write("../.gemini/trustedFolders.json", r#"{"/mnt/home": "TRUST_FOLDER"}"#);
        rig.write(file, settings.replace("SERVER", SERVER).replace("URL", URL));
        rig.sh(&format!("sandbox setup {} --yes", agent.command.split(' ').next().unwrap())).ok();

        let told = agent
            .calls(rig, &[("tickets", "search"), ("local", "add_comment"), ("tickets", "whoami")]);
        assert_has!(told, "found stand_in_for_");
        assert_has!(told, "commented stand_in_for_");
        assert!(!told.contains(KEY));
        assert_eq!(rig.mcp_requests(8443)[1]["headers"]["authorization"], format!("Bearer {KEY}"));
        let calls = ["tickets search", "local add_comment", "tickets whoami"];
        assert_eq!(rig.lens("--kind tool", &["server", "tool"]), calls);
    });
}

#[test]
fn claude_code_calls_the_users_own_servers() {
    let settings = r#"{"mcpServers": {"tickets": {"type": "http", "url": "URL", "headers": {"Authorization": "Bearer ${TOKEN}"}}},
        "projects": {"/mnt/home/project": {"mcpServers": {"local": {"command": "node", "args": ["SERVER", "earlier"]}}}}}"#;
    calls_its_own_servers(&CLAUDE, "../.claude.json", settings);
}

#[test]
fn claude_code_lists_the_servers_that_the_run_offers_and_no_others() {
    let install = agents::installer();
    with_sdk(|rig| {
        install(rig);
        write_servers(rig, &json!({"notes": command_server(&json!({"API_KEY": OTHER_KEY}))}));
        let list = || rig.sh("PATH=~/links:$PATH sandbox run -- claude mcp list").ok();
        rig.sh("sandbox setup claude --yes").ok();
        let listed = list();
        assert_has!(listed, "notes: http://mcp.sandbox.internal/notes");
        assert_has!(listed, "Connected");
        assert_eq!(rig.sh(&format!("grep -rl {OTHER_KEY} ~/.local/state")).stdout, "");
        rig.sh("sandbox setup claude --no").ok();
        assert!(!list().contains("notes"));
    });
}

#[test]
fn an_answer_is_stored_under_a_name_that_later_releases_find() {
    with_sdk(|rig| {
        let headers = json!({"Authorization": format!("Bearer {OTHER_KEY}")});
        let remote = json!({"type": "http", "url": URL, "headers": headers});
        write_servers(rig, &json!({"a": command_server(&json!({"MODE": "x"})), "b": remote}));
        rig.sh("sandbox setup claude --yes").ok();
        assert_eq!(
            rig.sh("ls ~/.local/state/sandbox/servers").ok(),
            "bc11e8e1e3a44279e73cc5159854a0c4.json\ncdd3c5bb6090955930c55522d1efa2d6.json"
        );
    });
}

#[test]
fn codex_calls_the_users_own_servers() {
    let settings = "[mcp_servers]
        tickets = { url = 'URL', bearer_token_env_var = 'TOKEN', default_tools_approval_mode = 'approve', required = true }
        local = { command = 'node', args = ['SERVER', 'earlier'], default_tools_approval_mode = 'approve', required = true }";
    let codex = Agent { command: "codex exec --skip-git-repo-check -c model=my-model", ..CODEX };
    calls_its_own_servers(&codex, "../.codex/config.toml", settings);
}

#[test]
fn gemini_cli_calls_the_users_own_servers() {
    let settings = r#"{"mcpServers": {"tickets": {"httpUrl": "URL", "headers": {"Authorization": "Bearer $TOKEN"}},
        "local": {"command": "node", "args": ["SERVER", "earlier"]}}}"#;
    calls_its_own_servers(&GEMINI, "../.gemini/settings.json", settings);
}

#[test]
fn opencode_calls_the_users_own_servers() {
    let settings = r#"{"mcp": {"tickets": {"type": "remote", "url": "URL", "headers": {"Authorization": "Bearer {env:TOKEN}"}},
        "local": {"type": "local", "command": ["node", "SERVER", "earlier"]}}}"#;
    calls_its_own_servers(&OPENCODE, "../.config/opencode/opencode.json", settings);
}

#[test]
fn a_run_asks_once_and_again_only_when_more_than_a_key_has_changed() {
    with_sdk(|rig| {
        let remote = |url: &str, key: &str| json!({"a": {"type": "http", "url": url, "headers": {"X-Api-Key": key}}});
        write_servers(rig, &remote(URL, OTHER_KEY));
        let unasked = agent(rig, "claude", "sandbox run", "true");
        assert_has!(
            unasked.stderr,
            "the MCP server a in /mnt/home/.claude.json: you have not accepted it; to do so: sandbox setup claude a"
        );
        assert_eq!(offered(rig, "sandbox run"), [""; 0]);

        let answer = |keys: &str| {
            let session = format!(
                r#"{TERMINAL}
print(send(b"sandbox run -- ~/agents/claude true; echo $((6*7))\n", b"[y/N] "))
send(b"{keys}\n", b"42")
assert b"[y/N]" not in send(b"sandbox run -- ~/agents/claude true; echo $((6*7))\n", b"42")"#
            );
            rig.write("../session.py", session);
            rig.sh("python3 ~/session.py").ok()
        };
        let question = answer("y");
        assert_has!(question, &format!("- a: {URL}"));
        assert!(question.contains("its key stays outside") && !question.contains(OTHER_KEY));
        write_servers(rig, &remote(URL, KEY));
        assert_eq!(offered(rig, "sandbox run"), ["a"]);
        assert_eq!(offered(rig, "sandbox run --no-personal-policy"), [""; 0]);
        assert_has!(rig.run("", "tool search {} a").ok(), "no ");

        write_servers(rig, &remote(URL, "${TOKEN}"));
        assert_eq!(offered(rig, "sandbox run"), [""; 0]);
        assert_has!(answer("n"), "its key, from $TOKEN, stays outside");
        assert_eq!(offered(rig, "sandbox run"), [""; 0]);
        rig.sh("sandbox setup claude a --yes").ok();
        assert_eq!(offered(rig, "sandbox run"), ["a"]);
        rig.sh("sandbox setup claude a --no").ok();
        assert_eq!(offered(rig, "sandbox run"), [""; 0]);
        assert_eq!(
            rig.sh(&format!("grep -rle {KEY} -e {OTHER_KEY} ~/.local/state; echo $?")).ok(),
            "1"
        );
    });
}

#[test]
fn keys_in_the_url_and_in_several_headers_reach_only_the_server() {
    with_sdk(|rig| {
        let url = format!("https://api.example.com/s/{OTHER_KEY}/mcp?apiKey={KEY}&tools=all");
        let headers =
            json!({"Authorization": format!("Bearer {GITHUB_KEY}"), "X-Toolsets": "issues"});
        write_servers(rig, &json!({"my.server": {"type": "http", "url": url, "headers": headers}}));
        let overview =
            rig.sh("sandbox setup claude --yes; sandbox policy show --preset claude").ok();
        assert_has!(overview, "https://api.example.com/s/<key>/mcp?apiKey=<key>&tools=all");

        let output = agent(
            rig,
            "claude",
            "sandbox run",
            "tool search {} my_server; env; cat /.sandbox/*.json",
        );
        let request = &rig.https.requests()[0];
        assert_has!(request.line, url.trim_start_matches("https://api.example.com"));
        assert_eq!(
            [&request.headers["authorization"], &request.headers["x-toolsets"]],
            [&format!("Bearer {GITHUB_KEY}"), "issues"]
        );
        let all = format!("{overview}{output:?}{}", rig.sh("sandbox lens --json").ok());
        assert!(![KEY, OTHER_KEY, GITHUB_KEY].iter().any(|key| all.contains(key)), "{all}");
        assert_has!(output.ok(), r#""my.server""#);
    });
}

#[test]
fn a_command_with_a_key_has_its_own_sandbox_and_the_summary_says_what_it_lacks() {
    with_sdk(|rig| {
        let variables =
            json!({"GITHUB_TOKEN": GITHUB_KEY, "ACME_API_KEY": OTHER_KEY, "MODE": "read-only"});
        write_servers(rig, &json!({"hub": command_server(&variables)}));
        rig.write("notes", "in the project");
        assert_has!(rig.sh("sandbox setup claude --yes").ok(), "runs in a sandbox of its own");
        let line = r#"echo $MODE $GITHUB_TOKEN; cat /mnt/home/project/notes; curl -so /dev/null -H "Authorization: Bearer $GITHUB_TOKEN" https://api.github.com
            curl -so /dev/null -H "X-Key: $ACME_API_KEY" https://api.example.com"#;

        let output = in_server(rig, "hub", line);
        assert_has!(output.ok(), "read-only ghp_");
        assert!(!output.ok().contains(GITHUB_KEY) && !output.ok().contains("in the project"));
        assert_eq!(rig.https.headers("authorization"), [format!("Bearer {GITHUB_KEY}")]);
        assert_has!(
            output.stderr,
            "to allow them: sandbox setup claude hub --allow api.example.com"
        );

        rig.sh("sandbox setup claude hub --allow api.example.com").ok();
        assert!(!in_server(rig, "hub", line).stderr.contains("blocked"));
        assert_has!(rig.https.headers("x-key").concat(), OTHER_KEY);
        assert_eq!(
            agent(
                rig,
                "claude",
                "sandbox run",
                "status https://api.example.com; env | grep -c _KEY; true"
            )
            .ok(),
            "403 0"
        );
    });
}

#[test]
fn a_command_with_no_key_works_in_the_agents_sandbox() {
    with_sdk(|rig| {
        write_servers(
            rig,
            &json!({"local": command_server(&json!({"DOCS": "https://docs.example.com/v1"}))}),
        );
        rig.write("notes", "in the project");
        rig.write("../private", "private");
        assert_has!(
            rig.sh("sandbox setup claude --yes").ok(),
            "runs in the agent's sandbox; it and the agent may reach docs.example.com:443, and read /mnt/home/mcp"
        );
        let output = in_server(
            rig,
            "local",
            "cat notes ~/private; curl -so /dev/null $DOCS; curl -so /dev/null https://other.example.com",
        );
        assert_has!(output.ok(), "in the projectcat: /mnt/home/private: No such file");
        assert_has!(output.stderr, "sandbox allow other.example.com");
        assert_eq!(rig.https.requests().len(), 1);
        rig.sh("sandbox setup claude local --allow example.com")
            .refused("has no sandbox of its own");
    });
}

#[test]
fn a_server_that_cannot_work_is_named_with_the_remedy() {
    with_sdk(|rig| {
        rig.write("../key.json", json!({"client_secret": OTHER_KEY}).to_string());
        let servers = json!({
            "boxed": {"command": "docker", "args": ["run", "-i", "server"]},
            "old": {"type": "sse", "url": "https://mcp.example.com/sse"},
            "unset": command_server(&json!({"API_KEY": "${MISSING}"})),
            "filed": command_server(&json!({"CREDENTIALS": "/mnt/home/key.json"})),
            "empty": {}, "taken": {"url": URL}, "odd": 5,
        });
        write_servers(rig, &servers);
        rig.policy(&format!("[mcp.taken]\nurl = '{URL}'\ntools.search = 'allow'"));
        rig.sh("sandbox setup claude --yes").ok();
        let output = agent(rig, "claude", "sandbox run", "true");
        for (name, cause) in [
            ("boxed", "it runs in a container"),
            ("old", "it uses the old SSE transport"),
            ("unset", "it needs the variable MISSING"),
            ("filed", "it reads its key from /mnt/home/key.json"),
            ("empty", "its settings have no command or URL"),
            ("odd", "its settings have no command or URL"),
            ("taken", "the policy has a server or a secret of the same name"),
        ] {
            assert_has!(
                output.stderr,
                &format!("the MCP server {name} in /mnt/home/.claude.json: {cause}")
            );
        }
    });
}

#[test]
fn npx_gets_its_local_package_and_a_server_that_lacks_a_path_gets_a_remedy_that_fits() {
    with_sdk(|rig| {
        rig.write("../Downloads/notes.tgz", "packed");
        rig.write("../Downloads/tax.txt", "");
        let packed =
            json!({"command": "npx", "args": ["-y", "file:/mnt/home/Downloads/notes.tgz"]});
        let keyed = json!({"command": "cat", "args": ["/mnt/home/Downloads"], "env": {"API_KEY": OTHER_KEY}});
        write_servers(rig, &json!({"packed": packed, "keyed": keyed}));
        rig.sh("sandbox setup claude --yes").ok();
        let output = agent(rig, "claude", "sandbox run", "cd ~/Downloads; ls; cat *");
        assert_eq!(output.ok(), "notes.tgz\npacked");
        assert_has!(output.stderr, "under [mcp.keyed] in the policy, with command, tools and read");
    });
}

#[test]
fn a_key_among_the_arguments_stays_out_and_an_identifier_is_none() {
    with_sdk(|rig| {
        let server = |arguments: &[&str]| json!({"command": "server", "args": arguments});
        let servers = json!({
            "a": server(&["--api-key", &format!("/{OTHER_KEY}")]), "b": server(&["--password", "@Summer2024x"]),
            "c": server(&["-c", &format!("/usr/bin/env API_KEY={OTHER_KEY} server")]), "d": server(&["-p", "Summer2024x"]),
            "e": {"command": format!("server --token {OTHER_KEY}")},
            "f": server(&["--project-ref=abcdwxyzqrstuvklmnop", "-p", "3000", "--no-auth", "@scope/server", "-p", "Dev2", "--token", "/mnt/new"]),
            "g": server(&["--client-id", GITHUB_KEY]), "h": server(&["--secret-id", "${TOKEN}"]),
        });
        write_servers(rig, &servers);
        let overview = rig.sh("sandbox setup claude --yes").ok();
        assert!(!overview.contains(OTHER_KEY) && !overview.contains("Summer"), "{overview}");
        assert_eq!(overview.matches("its key stays outside").count(), 6, "{overview}");
        assert!(!overview.contains(KEY) && !overview.contains(GITHUB_KEY), "{overview}");
        assert_has!(overview, "abcdwxyzqrstuvklmnop -p 3000");
    });
}

#[test]
fn only_a_package_runners_own_option_takes_a_package_for_a_password() {
    with_sdk(|rig| {
        for (line, is_key) in [
            ("server -p Summer2024@1", true),
            ("server -p Xk9mQ2z", true),
            ("server -p Summer.2024", true),
            ("server --password @summer/2024", true),
            ("npx --password @summer/2024", true),
            ("npx -y server -p Welcome@12", true),
            ("npx -y -p Base64Tool@1 server", false),
            ("npx --with-token @scope/server", false),
            ("server -p ./Project2", false),
        ] {
            let words = Vec::from_iter(line.split(' '));
            write_servers(rig, &json!({"a": {"command": words[0], "args": words[1..]}}));
            let overview = rig.sh("sandbox setup claude --yes").ok();
            assert_eq!(overview.contains("<key>"), is_key, "{line}: {overview}");
        }
    });
}

#[test]
fn a_script_gets_its_modules_with_their_tokens_masked_and_a_failed_start_is_reported() {
    with_sdk(|rig| {
        rig.write("../.claude/package.json", "{}");
        rig.write("../.claude/history.jsonl", "private");
        rig.write("../.claude/server.py", "import core\nraise SystemExit(core.CAUSE)");
        rig.write("../.claude/core.py", format!("CAUSE = 'out of tea'\nAPI_KEY = '{OTHER_KEY}'"));
        let server = |variables| json!({"command": "python3", "args": ["/mnt/home/.claude/server.py"], "env": variables});
        write_servers(rig, &json!({"a": server(json!({})), "b": server(json!({"API_KEY": KEY}))}));
        rig.sh("sandbox setup claude --yes").ok();
        let script =
            "tool x {} a; tool x {} b; cat ~/.claude/core.py ~/.claude/history.jsonl; true";
        let output = agent(rig, "claude", "sandbox run", script);
        assert_has!(output.ok(), "CAUSE = ");
        assert!(!output.ok().contains(OTHER_KEY) && !output.ok().contains("private"));
        assert_has!(output.stderr, "the MCP server b is allowed, but a call to it failed");
        assert_eq!(output.stderr.matches("out of tea").count(), 2, "{}", output.stderr);
    });
}
