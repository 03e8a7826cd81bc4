//! The gateway logs in to the official SDK's server.

use crate::assert_has;
use crate::rig::mcp::with_sdk;
use crate::rig::{Output, Rig, TERMINAL};

const TABLE: &str =
    "[mcp.guarded]\nurl = 'https://mcp.example.com:8443/mcp'\ntools = { whoami = 'allow' }\n";
const CALL: &str = "tool whoami {} guarded";

fn with_guarded_server(test: impl FnOnce(&Rig)) {
    with_sdk(|rig| {
        rig.write("../mcp/oauth-server.mjs", include_str!("oauth-server.mjs"));
        rig.stand_in(
            "node ~/mcp/oauth-server.mjs",
            "8443",
            &["mcp.example.com", "auth.example.com"],
        );
        rig.policy(TABLE);
        test(rig);
    });
}

fn run(rig: &Rig, flags: &str, script: &str) -> Output {
    rig.sh_with(&format!("BROWSER=~/browser sandbox run {flags} -- sh -c \"$INNER\""), script)
}

/// The tool answers with its token, which must be scrubbed.
#[track_caller]
fn assert_works(rig: &Rig, flags: &str) -> Output {
    let output = run(rig, flags, CALL);
    assert_has!(output.ok(), r#""text":"Bearer "#);
    rig.assert_no_token_in(&[&output.stdout, &output.stderr]);
    output
}

#[test]
fn the_user_logs_in_once_and_the_gateway_refreshes() {
    with_guarded_server(|rig| {
        assert_has!(assert_works(rig, "").stderr, "[mcp.guarded] needs your login");
        rig.sh("eventually 'grep -qs \"You are logged in\" ~/page'").ok();
        assert_has!(rig.read("../opened"), "scope=tools+offline_access");
        assert_has!(rig.calls().join("\n"), "Allowed https auth.example.com:8443 POST /token");
        assert_works(rig, "--unattended");
        for _ in 0..2 {
            rig.sh("touch ~/server/expire").ok();
            assert_works(rig, "--unattended");
        }
        assert_eq!((rig.served("/authorize"), rig.served("/token 200")), (1, 3));
        assert_has!(rig.sh("sandbox secret list").ok(), "mcp:guarded");

        rig.sh("touch ~/server/expire ~/server/forget").ok();
        let expired = run(rig, "--unattended", CALL);
        assert_has!(expired.stdout, "it needs a login, and this run is unattended");
        assert_has!(
            expired.stderr,
            "mcp:guarded has expired; to log in again: sandbox login guarded"
        );
        assert_works(rig, "");
        assert_eq!(rig.served("/authorize"), 2);
    });
}

#[test]
fn with_no_browser_a_full_screen_agent_is_told_of_the_command_that_prints_the_link() {
    with_guarded_server(|rig| {
        let call =
            r#"echo '{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}' | sandbox mcp guarded"#;
        rig.write(
            "agent",
            format!("stty -icanon; {call}; echo waiting; read line; {call}; stty icanon"),
        );
        let steps = r#"
import subprocess
screen = send(b"BROWSER=false sandbox run -- sh agent\n", b"waiting")
assert b"in another terminal: sandbox login guarded" in screen and b"https:" not in screen, screen
login = subprocess.Popen(["sandbox", "login", "guarded"], stderr=subprocess.PIPE, text=True)
link = next(line.strip() for line in login.stderr if "https:" in line)
subprocess.run([os.path.expanduser("~/browser"), link], check=True)
print(login.stderr.read(), login.wait())
send(b"\n", b"whoami")
"#;
        rig.write("session.py", format!("{TERMINAL}{steps}"));
        assert_eq!(
            rig.sh("python3 session.py").ok(),
            "sandbox: this project is logged in to [mcp.guarded]\n 0"
        );
        assert_works(rig, "--unattended");
    });
}

#[test]
fn sandbox_login_needs_no_challenge_and_no_other_secret_and_leaves_undo_alone() {
    with_guarded_server(|rig| {
        rig.sh("touch ~/server/anonymous").ok();
        rig.run("", "touch made").ok();
        rig.policy(&format!("{TABLE}[secrets.UNSET]\nfrom.env = 'UNSET'\nhosts = ['api.example.com']\n[network]\nallow = ['api.example.com']"));
        for message in ["is logged in to [mcp.guarded]", "needs no new login"] {
            let output = rig.sh("CI=true BROWSER=~/browser sandbox login guarded");
            output.ok();
            assert_has!(output.stderr, message);
        }
        assert_eq!(rig.served("/authorize"), 1);
        assert_has!(rig.sh("sandbox diff --stat").ok(), "made");
        for name in ["unknown", "sandbox", "''"] {
            rig.sh(&format!("sandbox login {name}")).refused("there is nothing to log in to");
        }
    });
}

#[test]
fn a_tool_result_that_looks_like_a_token_response_reaches_the_agent_unchanged() {
    with_guarded_server(|rig| {
        rig.policy(&TABLE.replace("whoami", "sample = 'allow', whoami"));
        assert_has!(
            run(rig, "", "tool sample {} guarded").ok(),
            r#""access_token":"example-2YotnFZFEjr1zCsicMWpAA""#
        );
        assert_works(rig, "--unattended");
    });
}

#[test]
fn the_login_is_for_one_server_of_one_project_and_never_for_the_command() {
    with_guarded_server(|rig| {
        let answer = assert_works(rig, "").stdout;
        let lookalike = answer.split("Bearer ").nth(1).unwrap().split('"').next().unwrap();
        let direct = format!(
            "status -X POST -H 'authorization: Bearer {lookalike}' https://mcp.example.com:8443/mcp"
        );
        assert_eq!(run(rig, "--allow mcp.example.com:8443", &direct).ok(), "401");

        let elsewhere = "mkdir ~/other; cp sandbox.toml ~/other; cd ~/other; sandbox run --policy sandbox.toml --unattended -- sh -c \"$INNER\"";
        assert_has!(rig.sh_with(elsewhere, CALL).ok(), "it needs a login");

        rig.policy(&TABLE.replace("mcp.example.com:8443", "api.example.com"));
        run(rig, "", CALL).ok();
        assert!(
            rig.https.headers("authorization").iter().all(String::is_empty)
                && rig.https.connections() > 0
        );
    });
}

#[test]
fn a_revocation_meets_the_running_gateway_and_opens_no_page() {
    with_guarded_server(|rig| {
        assert_works(rig, "");
        let output = rig
            .run_with_host(
                "",
                "sandbox secret revoke mcp:guarded >&2",
                &format!("{CALL}; echo; hosts_turn; {CALL}"),
            )
            .ok();
        let (before, after) = output.split_once('\n').unwrap();
        assert_has!(before, "Bearer ");
        assert_has!(after, "revoked");
        assert_has!(run(rig, "", CALL).ok(), "sandbox secret rm mcp:guarded");
        assert_eq!(rig.served("/authorize"), 1);
        rig.sh("sandbox secret rm mcp:guarded").ok();
        assert_works(rig, "");
    });
}

#[test]
fn a_client_that_the_user_has_registered_is_used_and_a_forged_redirect_is_not() {
    with_guarded_server(|rig| {
        let client = r#"{"redirect_uris": ["http://127.0.0.1:7777/callback"], "token_endpoint_auth_method": "none"}"#;
        let registered = rig.sh(&format!("curl -s -H 'content-type: application/json' -d '{client}' https://auth.example.com:8443/register")).ok();
        let id = &serde_json::from_str::<serde_json::Value>(&registered).unwrap()["client_id"];
        rig.policy(&format!(
            "{TABLE}oauth = {{ client_id = {id}, callback_port = 7777, scopes = ['tools'] }}"
        ));
        let forge = "curl -s 'http://127.0.0.1:7777/callback?code=theirs&state=guess' >~/forged";
        rig.sh(&format!("sed -i \"2i {forge}\" ~/browser")).ok();
        assert_works(rig, "");
        assert_has!(rig.read("../forged"), "This is not the login");
        assert_eq!((rig.served("/register"), rig.served("/token")), (1, 1));
    });
}
