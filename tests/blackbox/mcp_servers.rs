//! The servers behind the gateway: their secrets, their sandboxes and their faults.

use serde_json::Value;

use crate::assert_has;
use crate::rig::mcp::{ERAS, command, with_sdk};
use crate::rig::{KEY, PLACEHOLDER, Rig, with_rig};

const TOOLS: &str = "tools = { search = 'allow', whoami = 'allow', shell = 'allow', die = 'allow', freeze = 'allow', wait = 'allow', forget = 'allow', history = 'allow' }\n";
/// Answers each call of `say` with its text, in which `ID` stands for the request's id.
const ECHO_SERVER: &str = r#"
import json, sys
print("a banner", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if message.get("method") == "initialize":
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}
        print(json.dumps({"id": message["id"], "result": result}), flush=True)
    elif message.get("method") == "tools/call":
        waiting, arguments = message["id"], message["params"]["arguments"]
        text = open(arguments["file"]).read() if "file" in arguments else arguments["text"]
        print(text.replace("ID", str(waiting)) * arguments.get("times", 1), flush=True)
    elif "method" not in message:
        print(json.dumps({"id": waiting, "result": {"content": [{"type": "text", "text": line.strip()}]}}), flush=True)
"#;

/// The text of each result that `tool` has printed.
fn texts(output: &str) -> Vec<String> {
    let text = |line| {
        let response: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("{output}"));
        let text = response["result"]["content"][0]["text"].as_str();
        text.unwrap_or_else(|| panic!("{output}")).trim_end().to_owned()
    };
    output.lines().map(text).collect()
}

fn shell(rig: &Rig, script: &str) -> String {
    rig.write("arguments", serde_json::json!({"text": script}).to_string());
    texts(&rig.run("", r#"tool shell "$(cat arguments)" tickets"#).ok()).concat()
}

#[test]
fn a_connections_secret_reaches_its_server_and_never_the_agent_or_the_log() {
    with_sdk(|rig| {
        let url = rig.mcp_server("current", 8443);
        rig.write("key", KEY);
        rig.policy(&format!(
            "secrets.TOKEN.from.file = 'key'\n[mcp.tickets]\n{url}secret = 'TOKEN'\n{TOOLS}"
        ));
        let output = rig.run(
            "",
            &format!(
                r#"tool whoami {{}} tickets; tool search '{{"text":"{PLACEHOLDER}"}}' tickets
                {{ env | grep TOKEN; cat key; status -H 'Authorization: Bearer {PLACEHOLDER}' https://mcp.example.com:8443/mcp; }} > got"#
            ),
        );
        assert_eq!(
            texts(&output.ok()),
            [format!("Bearer {PLACEHOLDER}"), format!("found {PLACEHOLDER}")]
        );
        assert_eq!(rig.read("got"), "403 ");
        let seen = rig.mcp_requests(8443);
        assert!(
            seen.iter()
                .all(|request| request["headers"]["authorization"] == format!("Bearer {KEY}"))
        );
        assert_eq!(seen.last().unwrap()["headers"]["mcp-param-text"], PLACEHOLDER);
        assert_eq!(rig.events("tool")[0]["secrets"][0], "TOKEN");

        // An agent that has come by the value still cannot put it in the log.
        rig.write("copy", KEY);
        rig.run("", r#"tool search "{\"text\":\"$(cat copy)\"}" tickets; /bin/echo $(cat copy)"#)
            .ok();
        assert_eq!(rig.sh("grep -rl $TOKEN ~/.local/state").stdout, "");
        rig.sh("sandbox run -- echo $TOKEN").refused("the command line holds the value of TOKEN");
    });
}

#[test]
fn redacted_output_is_rid_of_a_connections_secret_too() {
    with_rig(|rig| {
        rig.write("copy", format!("a {KEY} b\n"));
        rig.write("quoted", format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"_meta":"{KEY}"}}}}"#));
        for (output, file) in [("true", "copy"), ("'acp'", "quoted")] {
            rig.policy(&format!(
                "redact.output = {output}\nsecrets.TOKEN.from.env = 'TOKEN'\n\
                 [mcp.a]\nurl = 'https://mcp.example.com/'\nsecret = 'TOKEN'\n{TOOLS}"
            ));
            let redacted = rig.read(file).replace(KEY, "[REDACTED]");
            assert_eq!(rig.run("", &format!("cat {file}")).ok(), redacted.trim_end());
        }
    });
}

#[test]
fn a_secret_goes_in_the_chosen_header_and_a_deny_rule_closes_its_host_only_to_the_agent() {
    with_sdk(|rig| {
        let url = rig.mcp_server("earlier", 8443);
        let network = "network = { allow = ['*.example.com:*'], deny = ['mcp.example.com'] }\nsecrets.TOKEN.from.env = 'TOKEN'";
        for (header, name, value) in [
            ("X-Api-Key", "x-api-key", KEY.into()),
            ("Authorization: Token", "authorization", format!("Token {KEY}")),
        ] {
            rig.policy(&format!(
                "{network}\n[mcp.tickets]\n{url}secret = 'TOKEN'\nheader = '{header}'\n{TOOLS}"
            ));
            let output = rig.run("", "tool search {} tickets");
            assert_eq!((texts(&output.ok()).concat(), &*output.stderr), ("found".into(), ""));
            assert_eq!(rig.mcp_requests(8443).last().unwrap()["headers"][name], value);
        }
    });
}

#[test]
fn revoking_a_stored_secret_stops_both_kinds_of_connection_at_once() {
    with_sdk(|rig| {
        let url = rig.mcp_server("earlier", 8443);
        rig.store("--host mcp.example.com:8443 --host api.example.com");
        let local = format!("{}allow = ['api.example.com']", command("earlier"));
        rig.policy(&format!("[mcp.remote]\n{url}secret = 'STORED'\n{TOOLS}[mcp.local]\n{local}\nsecret = 'STORED'\n{TOOLS}"));
        rig.write("arguments", r#"{"text":"curl -s -o /dev/null -w %{http_code} -H \"Authorization: $STORED\" https://api.example.com/"}"#);
        let output = rig.sh_with(
            r#"sandbox run -- sh -c "$INNER" & eventually 'test -e used'; sandbox secret revoke STORED >&2; touch revoked; wait $!"#,
            r#"both() { tool search {} remote; tool shell "$(cat arguments)" local; }
            both; touch used; eventually 'test -e revoked'; both"#,
        );
        let texts = texts(&output.ok());
        assert_eq!([&texts[0], &texts[1], &texts[3]], ["found", "200", "403"]);
        assert_has!(texts[2], "revoked");
        assert_eq!(rig.https.headers("authorization"), [KEY]);
    });
}

#[test]
fn a_url_gets_the_checks_of_any_call_and_no_redirect_is_followed() {
    with_rig(|rig| {
        let redirects = rig.tcp_server("127.0.0.1:8001", |mut stream| {
            use std::io::{Read, Write};
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.1 307 Go\r\nlocation: https://api.example.com/\r\ncontent-length: 0\r\n\r\n");
            let _ = stream.read_to_end(&mut Vec::new());
        });
        let stranger = std::sync::Arc::new(crate::rig::Authority::new("stranger"));
        let untrusted =
            rig.origin("203.0.113.10:8443", Some((stranger, crate::rig::Protocols::Both)));
        for (url, more, words) in [
            ("http://localhost:8001/", "", "no redirect is followed"),
            ("https://mcp.example.com:8443/", "", "unknown CA"),
            ("https://mcp.example.com/", "network.deny = ['203.0.113.0/24']", "which is denied by"),
            ("https://mcp.example.com:8444/", "", "refused"),
        ] {
            rig.policy(&format!("{more}\nsecrets.TOKEN.from.env = 'TOKEN'\n[mcp.a]\nurl = '{url}'\nsecret = 'TOKEN'\n{TOOLS}"));
            assert_has!(texts(&rig.run("", "tool search {} a").ok())[0], words);
        }
        assert_eq!(
            (redirects(), untrusted.requests().len(), rig.https.requests().len()),
            (1, 0, 0)
        );
        rig.policy(&format!("[mcp.a]\nurl = 'https://api.example.com/'\n{TOOLS}"));
        assert_has!(texts(&rig.run("", "tool search {} a").ok())[0], "holds no answer");
    });
}

#[test]
fn a_session_that_the_server_has_forgotten_is_begun_again() {
    with_sdk(|rig| {
        rig.policy(&format!("[mcp.tickets]\n{}{TOOLS}", rig.mcp_server("earlier", 8443)));
        let output =
            rig.run("", "for name in forget search history; do tool $name {} tickets; done");
        assert_eq!(texts(&output.ok()), ["forgotten", "found", "forget, search"]);
        let is_hello =
            |request: &&Value| request["body"].as_str().unwrap().contains("\"initialize\"");
        assert_eq!(rig.mcp_requests(8443).iter().filter(is_hello).count(), 2);

        let rudely = r#"tool forget '{"text": "rudely"}' tickets; tool search {} tickets"#;
        assert_eq!(texts(&rig.run("", rudely).ok()), ["forgotten", "found"]);
    });
}

#[test]
fn a_command_has_a_sandbox_of_its_own_with_its_own_hosts_and_only_a_placeholder() {
    with_sdk(|rig| {
        rig.write("notes", "the agent's");
        rig.policy(&format!(
            "network.allow = ['agent.example.com']\nenv.set.MINE = 'agent'\n\
             secrets.TOKEN = {{ hosts = ['api.example.com'], from.env = 'TOKEN' }}\n\
             [mcp.tickets]\n{}allow = ['api.example.com']\nenv.MODE = 'test'\nsecret = 'TOKEN'\n{TOOLS}",
            command("current")
        ));
        rig.run("", "echo private > ~/agents; test -z \"$TOKEN\"").ok();
        assert_eq!(rig.sh("ls ~/.local/state/sandbox/runs | wc -l").ok(), "1");
        let told = shell(
            rig,
            r#"echo "$TOKEN $MODE $MINE"; cat ~/project/notes ~/agents 2> /dev/null; echo kept > ~/own
            (: < /dev/tty) 2> /dev/null && echo terminal
            for host in api agent; do curl -s -o /dev/null -w '%{http_code} ' -H "Authorization: $TOKEN" https://$host.example.com/; done"#,
        );
        assert_eq!(told, format!("{PLACEHOLDER} test \n200 403"));
        assert_eq!(rig.https.headers("authorization"), [KEY]);
        // Bare `lens` still means the agent's run, and the server's is whole.
        assert_eq!(rig.events("tool").len(), 1);
        let server = rig.sh("sandbox lens runs | grep server.mjs | cut -d' ' -f1").ok();
        assert_eq!(
            rig.lens(&format!("{server} --kind network --blocked"), &["host"]),
            ["agent.example.com"]
        );
        rig.sh(&format!("sandbox lens verify {server}")).ok();

        assert_eq!(shell(rig, "cat ~/own"), "kept");
        assert_eq!(rig.run("", "test -e ~/own || status https://api.example.com/").ok(), "403");
    });
}

#[test]
fn a_command_that_is_granted_the_workspace_sees_nothing_that_the_agent_may_not() {
    with_sdk(|rig| {
        for file in ["notes", "apps/web/.env", "hidden.pem"] {
            rig.write(file, format!("in {file}\n"));
        }
        rig.write("key", KEY);
        rig.policy(&format!(
            "filesystem.hide = ['*.pem']\nsecrets.OTHER = {{ hosts = ['api.example.com'], from.file = 'key' }}\n[mcp.tickets]\n{}{TOOLS}",
            command("earlier").replace("['~/mcp']", "['~/mcp', '.']")
        ));
        let script = "cd project; cat notes apps/web/.env hidden.pem key 2> /dev/null; touch new 2> /dev/null || echo read-only";
        assert_eq!(shell(rig, script), "in notes\nread-only");
    });
}

#[test]
fn an_agent_cannot_choose_what_a_command_runs_or_may_do() {
    with_sdk(|rig| {
        rig.write("server.mjs", "");
        for words in [
            "['node', './server.mjs']",
            "['./server.mjs']",
            "['sh', '-c', 'node ~/project/server.mjs']",
        ] {
            rig.policy(&format!("[mcp.tickets]\ncommand = {words}\nread = ['.']\n{TOOLS}"));
            let output = rig.run("", "tool search {} tickets");
            assert_has!(output.stderr, "the command of tickets is refused");
            assert_has!(texts(&output.ok())[0], "a sandbox can write");
        }
        rig.policy(&format!("[mcp.tickets]\n{}{TOOLS}", command("earlier")));
        let output = rig.run(
            "",
            r#"echo "allow = ['api.example.com']" >> sandbox.toml
            tool shell '{"text":"curl -s https://api.example.com/"}' tickets"#,
        );
        assert_has!(texts(&output.ok())[0], "under [mcp.tickets], add to allow: api.example.com");
    });
}

#[test]
fn a_command_dies_with_the_run_however_that_ends() {
    with_sdk(|rig| {
        let stubborn = r#"['sh', '-c', "trap '' TERM; node ~/mcp/server.mjs earlier; sleep 100"]"#;
        rig.policy(&format!("[mcp.tickets]\ncommand = {stubborn}\nread = ['~/mcp']\n{TOOLS}"));
        let running = "pgrep -f '[s]erver.mjs'";
        assert_eq!(texts(&rig.run("", "tool search {} tickets").ok()), ["found"]);
        rig.sh(&format!(r#"eventually "! {running}""#)).ok();
        rig.sh_with(
            &format!(r#"sandbox run -- sh -c "$INNER" & eventually 'test -e up'; {running} && kill -9 $! && eventually "! {running}""#),
            "tool search {} tickets; touch up; sleep 100",
        )
        .ok();
    });
}

#[test]
fn a_server_that_dies_or_hangs_fails_that_call_and_no_other() {
    with_sdk(|rig| {
        for (era, port) in ERAS.into_iter().zip(8443..) {
            let (local, url) = (command(era), rig.mcp_server(era, port));
            rig.policy(&format!("[mcp.local]\n{local}{TOOLS}[mcp.remote]\n{url}{TOOLS}"));
            let output = rig.run("", "tool die {} local; tool search {} remote; tool die {} remote; tool search {} local");
            let texts = texts(&output.ok());
            assert_has!(
                texts[0],
                "the server local failed: it has ended with status 3; its last words:\nout of tickets"
            );
            assert_has!(texts[2], "the server remote failed");
            assert_eq!([&texts[1], &texts[3]], ["found"; 2]);
        }
        // Shorter than the wait for a ping.
        rig.policy(&format!("[mcp.local]\n{}timeout = '1s'\n{TOOLS}", command("earlier")));
        let output = rig.run(
            "",
            r#"has() { eventually "tool $1 {} local | grep -q '$2'"; }
            has search found; tool wait {} local; has history cancelled
            tool freeze {} local; has search found"#,
        );
        let texts = texts(&output.ok());
        assert_eq!(texts.len(), 2);
        texts.iter().for_each(|text| assert_has!(text, "within its timeout of 1s"));

        rig.policy(&format!("[mcp.local]\ncommand = ['node', '~/mcp/server.mjs']\n{TOOLS}"));
        let output = rig.run("", "tool search {} local").ok();
        assert_has!(output, "Cannot find module");
    });
}

#[test]
fn nonsense_from_a_server_fails_that_call_and_its_requests_never_reach_the_agent() {
    with_rig(|rig| {
        rig.write("../parrot/parrot.py", ECHO_SERVER);
        let escaped: String =
            KEY.chars().map(|letter| format!("\\u{:04x}", letter as u32)).collect();
        rig.write(
            "../parrot/leak",
            format!(
                r#"{{"id":ID,"error":{{"code":1,"message":"{escaped}","data":{{"{escaped}":1}}}}}}"#
            ),
        );
        rig.policy(
            "secrets.TOKEN = { hosts = ['api.example.com'], from.env = 'TOKEN' }\n[mcp.parrot]\n\
             command = ['python3', '~/parrot/parrot.py']\nread = ['~/parrot']\nsecret = 'TOKEN'\ntools.say = 'allow'",
        );
        let say = |text: &str| serde_json::json!({"text": text}).to_string();
        let cases = [
            (say(r#"{"id":ID,"result":"#), "a message that is not JSON"),
            (say(r#"{"id":ID,"result":7}"#), "neither a result nor an error"),
            (say(r#"{"id":ID,"error":"no"}"#), "neither a result nor an error"),
            (r#"{"text":"xxxxxxxxxxxxxxxxx","times":1000000}"#.into(), "a message of over 16 MB"),
            (r#"{"text":"{,","times":500000}"#.into(), "made of over 1000000 values"),
            (say(r#"{"id":"s","method":"sampling/createMessage"}"#), "this is not passed on"),
            (say(r#"{"id":"s","method":"ping"}"#), r#"\"result\":{}"#),
            (
                say(
                    r#"{"id":ID,"result":{"resultType":"input_required","inputRequests":{"a":{}}}}"#,
                ),
                "wants input",
            ),
            (
                r#"{"file":"parrot/leak"}"#.into(),
                &*format!(r#"{{"{PLACEHOLDER}":1}},"message":"{PLACEHOLDER}""#),
            ),
            (
                say(
                    "{\"id\":0,\"result\":{}}\n{\"method\":\"notifications/message\"}\n[{\"id\":ID,\"result\":{\"fine\":1}}]",
                ),
                "fine",
            ),
        ];
        let script = cases.iter().map(|(arguments, _)| format!("tool say '{arguments}' parrot\n"));
        let output = rig.run("", &String::from_iter(script)).ok();
        assert_eq!(output.lines().count(), cases.len());
        output.lines().zip(&cases).for_each(|(line, (_, words))| assert_has!(line, words));
        assert_eq!(
            rig.sh("grep -rl $TOKEN ~/.local/state; ls ~/.local/state/sandbox/runs | wc -l").ok(),
            "2"
        );
    });
}

#[test]
fn a_command_that_prints_without_end_holds_up_no_other_call() {
    with_rig(|rig| {
        rig.policy(
            "network.allow = ['api.example.com']\n\
             [mcp.loud]\ncommand = ['yes']\ntimeout = '1s'\ntools.search = 'allow'",
        );
        let output = rig.run(
            "",
            r#"eventually "tool search {} loud | grep -q 'last words.*y.ny'"
            for n in 1 2 3 4 5; do status https://api.example.com/; done"#,
        );
        assert_eq!(output.ok(), "200 200 200 200 200");
    });
}

#[test]
fn a_stuck_command_is_replaced_once_its_client_gives_up_and_a_failing_one_is_not_started_for_ever()
{
    with_sdk(|rig| {
        let broken = "[mcp.broken]\ncommand = ['false']\ntools.search = 'allow'";
        rig.policy(&format!("[mcp.local]\n{}{TOOLS}{broken}", command("current")));
        rig.write(
            "freeze",
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"freeze"}}"#,
        );
        let output = rig.sh_with(
            r#"sandbox run -- sh -c "$INNER" & has() { eventually "sandbox lens --json | grep -q '$1'"; }
            has freeze.,; touch sent; has 'client cancelled'; touch left; wait $!"#,
            r#"tool search {} local; sandbox mcp local < freeze & eventually 'test -e sent'; kill $!
            eventually 'test -e left'; tool history {} local
            eventually 'tool search {} broken | grep -q "started 10 times in a minute"'"#,
        );
        assert_eq!(texts(&output.ok()), ["found", ""]);
    });
}

#[test]
fn a_command_that_starts_more_slowly_than_a_call_waits_comes_up_all_the_same() {
    with_sdk(|rig| {
        let slow = "['sh', '-c', 'sleep 2; exec node ~/mcp/server.mjs earlier']";
        rig.policy(&format!(
            "[mcp.slow]\ncommand = {slow}\nread = ['~/mcp']\ntimeout = '1s'\n{TOOLS}"
        ));
        let output =
            rig.run("", "tool search {} slow; eventually 'tool search {} slow | grep -q found'");
        assert_has!(output.ok(), "within its timeout of 1s");
        assert_eq!(rig.sh("ls ~/.local/state/sandbox/runs | wc -l").ok(), "2");
    });
}
