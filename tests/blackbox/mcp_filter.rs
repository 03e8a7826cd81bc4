//! What the gateway does with messages that no SDK would send.

use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::mcp::with_sdk;
use crate::rig::{Rig, with_rig};

const URL: &str = "http://mcp.sandbox.internal/tickets";
const TOO_MANY_REQUESTS: &str = "sandbox: too many requests are under way: try again later";

fn with_tickets(keys: &str, test: impl FnOnce(&Rig)) {
    with_sdk(|rig| {
        let url = rig.mcp_server("current", 8443);
        rig.policy(&format!("{keys}\n[mcp.tickets]\n{url}tools = {{ search = 'allow', wait = 'allow', history = 'allow', close_ticket = 'ask' }}"));
        test(rig);
    });
}

fn call(id: u32, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)
}

fn parsed(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The `params` of each `tools/call` that the server got, without `_meta`.
fn calls(rig: &Rig) -> Vec<String> {
    let bodies = rig
        .mcp_requests(8443)
        .into_iter()
        .flat_map(|request| parsed(request["body"].as_str().unwrap()));
    let params = |mut body: Value| {
        body["params"].as_object_mut().unwrap().remove("_meta");
        body["params"].to_string()
    };
    bodies.filter(|body| body["method"] == "tools/call").map(params).collect()
}

#[test]
fn a_tool_that_is_not_picked_cannot_be_called_in_any_form() {
    with_tickets("", |rig| {
        let (picked, other) =
            (call(1, r#"{"name":"search"}"#), call(2, r#"{"name":"delete_all"}"#));
        let messages = [
            format!("[{picked},{other}]"),
            format!("[[{other}]]"),
            call(3, r#"{"name":"search","name":"delete_all"}"#),
            call(4, r#"{"name":"delete_all","name":"search"}"#),
            call(5, r#"{"name":"search","Name":"delete_all","task":{},"_meta":{"name":"delete_all"}}"#),
            call(6, r#"{"name":"delete\u005fall"}"#),
            call(7, r#"{"name":"Search"}"#),
            call(8, r#"{"name":["search"]}"#),
            call(9, r#"["delete_all"]"#),
            r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"delete_all"}}"#.into(),
            r#"{"jsonrpc":"2.0","id":10,"method":"Tools/Call","params":{"name":"delete_all"}}"#.into(),
            r#"{"jsonrpc":"2.0","id":11,"method":"ping","Method":"tools/call","params":{"name":"delete_all"}}"#.into(),
            r#"{"jsonrpc":"2.0","id":12,"method":"tasks/get","params":{"taskId":"delete_all"}}"#.into(),
        ];
        rig.write("messages", messages.join("\n") + "\n");
        let each = format!(
            r#"while read -r line; do printf %s "$line" | curl -s -d @- {URL}; done < messages"#
        );
        for client in [&*each, "sandbox mcp tickets < messages"] {
            let responses = parsed(&rig.run("", client).ok());
            let batch = |response: Value| response.as_array().cloned().unwrap_or(vec![response]);
            let served = responses
                .into_iter()
                .flat_map(batch)
                .filter(|response| response["error"].is_null());
            let mut served: Vec<_> =
                served.map(|response| response["id"].as_u64().unwrap()).collect();
            served.sort_unstable();
            assert_eq!(served, [1, 4, 5, 11]);
            let blocked = rig.lens("--kind tool --blocked", &["tool", "reason"]);
            assert!(blocked.contains(&"delete_all a request needs an id".into()), "{blocked:?}");
        }
        assert_eq!(calls(rig), [r#"{"arguments":{},"name":"search"}"#; 6]);
        assert!(!Value::from(rig.mcp_requests(8443)).to_string().contains("delete"));
    });
}

#[test]
fn a_server_gets_no_header_of_the_agents_and_one_that_disagrees_is_refused() {
    with_tickets("", |rig| {
        rig.write(
            "call",
            call(1, r#"{"name":"search","arguments":{"text":"a","n":1.2345678901234567e-301}}"#),
        );
        let headers = [
            "Mcp-Name: delete_all",
            "Mcp-Method: tools/list",
            "Origin: https://example.org",
            "Mcp-Param-Text: mine",
            "Cookie: mine",
            "Mcp-Name: =?base64?c2VhcmNo?=",
        ];
        let script = headers.map(|header| format!("status -H '{header}' -d @call {URL}")).join(";");
        assert_eq!(rig.run("", &script).ok(), "400 400 403 200 200 200");
        let blocked = rig.lens("--kind tool --blocked", &["tool", "reason"]);
        assert_eq!(blocked[2..], ["search web pages may not call tools"]);
        let seen = rig.mcp_requests(8443);
        assert!(!Value::from(seen.clone()).to_string().contains("mine"));
        assert_eq!(seen.last().unwrap()["headers"]["mcp-param-text"], "a");
        assert_eq!(
            calls(rig),
            [r#"{"arguments":{"n":1.2345678901234567e-301,"text":"a"},"name":"search"}"#; 3]
        );
    });
}

#[test]
fn clients_with_the_same_ids_neither_hear_nor_cancel_each_other() {
    with_tickets("", |rig| {
        for name in ["a", "b"] {
            rig.write(
                name,
                call(1, &format!(r#"{{"name":"wait","arguments":{{"text":"{name}"}}}}"#)) + "\n",
            );
        }
        rig.write(
            "cancel",
            r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#,
        );
        let output = rig.run(
            "",
            &format!(
                r#"has() {{ eventually "tool history {{}} tickets | grep -q '$1'"; }}
                curl -s -H 'Mcp-Session-Id: a' -d @a {URL} & has 'wait a'
                curl -s -H 'Mcp-Session-Id: b' -d @b {URL} & has 'wait b'
                curl -s -H 'Mcp-Session-Id: b' -d @b {URL}
                curl -s -d @cancel {URL}; sandbox mcp tickets < cancel
                curl -s -H 'Mcp-Session-Id: b' -d @cancel {URL}; has 'cancelled b'
                tool history {{}} tickets"#
            ),
        );
        let responses = parsed(&output.ok());
        assert_eq!(responses[0]["error"]["message"], "sandbox: this id is in use");
        assert_eq!(responses[1]["result"]["content"][0]["text"], "wait a, wait b, cancelled b");
    });
}

#[test]
fn input_past_a_limit_or_malformed_is_refused_and_the_next_message_is_served() {
    with_tickets("", |rig| {
        let long = call(
            1,
            &format!(r#"{{"name":"search","arguments":{{"text":"{}"}}}}"#, "x".repeat(4 << 20)),
        );
        let ping = r#"{"jsonrpc":"2.0","id":"p","method":"ping"}"#;
        let future = r#"{"_meta":{"io.modelcontextprotocol/protocolVersion":"2099-01-01"}}"#;
        let lines = [
            &*long,
            "{",
            &"[".repeat(9999),
            "[]",
            "7",
            &call(2, future),
            "",
            &format!("\u{feff}{ping}"),
        ];
        rig.write("lines", lines.join("\r\n"));
        let responses = parsed(&rig.run("", "sandbox mcp tickets < lines").ok());
        let codes: Vec<_> = responses
            .iter()
            .map(|response| response["error"]["code"].as_i64().unwrap_or(0))
            .collect();
        assert_eq!(codes, [-32600, -32700, -32700, -32600, -32600, -32022, 0]);
        assert_eq!(responses[5]["error"]["data"]["supported"][0], "2026-07-28");

        rig.write("long", &long);
        let script = format!(
            "status -d @long {URL}; status -d '{{' {URL}; status {URL}; status -d @long {URL}s"
        );
        assert_eq!(rig.run("", &script).ok(), "413 400 405 404");

        rig.write(
            "many",
            Vec::from_iter((0..65).map(|id| call(id, r#"{"name":"wait"}"#))).join("\n"),
        );
        let output =
            rig.run("", "sandbox mcp tickets < many > out & eventually 'test -s out'; cat out");
        let refusal = json!({"code": -32603, "message": TOO_MANY_REQUESTS});
        assert_eq!(parsed(&output.ok()), [json!({"jsonrpc": "2.0", "id": 64, "error": refusal})]);
    });
}

#[test]
fn a_message_of_many_values_is_refused_or_takes_the_room_of_many_requests() {
    with_tickets("", |rig| {
        let wait = |id, count| {
            let list = vec!["0"; count].join(",");
            call(id, &format!(r#"{{"name":"wait","arguments":{{"list":[{list}]}}}}"#)) + "\n"
        };
        rig.write("many", wait(1, 100_000) + &wait(2, 99_000) + &wait(3, 99_000));
        let script =
            "sandbox mcp tickets < many > out & eventually 'test $(wc -l < out) = 2'; cat out";
        let responses = parsed(&rig.run("", script).ok());
        assert_has!(responses[0].to_string(), "made of over 100000 values");
        assert_eq!(responses[1]["id"], 3);
        assert_eq!(responses[1]["error"]["message"], TOO_MANY_REQUESTS);
    });
}

#[test]
fn a_list_passes_on_no_more_than_a_cursor_that_is_text() {
    with_tickets("", |rig| {
        let params = r#"{"cursor":{"name":"mine"},"more":"mine"}"#;
        rig.write("list", call(1, params).replace("tools/call", "tools/list"));
        assert_has!(rig.run("", &format!("curl -s -d @list {URL}")).ok(), "close_ticket");
        assert!(!Value::from(rig.mcp_requests(8443)).to_string().contains("mine"));
    });
}

#[test]
fn with_nobody_present_a_tool_marked_ask_is_blocked_at_once() {
    with_tickets("", |rig| {
        let output = rig.run("--unattended --fail-on-blocked", "tool close_ticket {} tickets");
        assert_eq!(
            (output.status, &parsed(&output.stdout)[0]["result"]["isError"]),
            (125, &json!(true))
        );
        assert!(rig.mcp_requests(8443).is_empty());
    });
}

#[test]
fn each_call_is_logged_before_it_goes_and_none_goes_once_the_log_is_full() {
    with_tickets("lens = { max_size = '1M', files = 'off', processes = false }", |rig| {
        rig.run("", r#"tool search '{"text":"x"}' tickets"#).ok();
        let (event, requests) = (&rig.events("tool")[0], rig.events("network"));
        assert_eq!(
            rig.lens("--kind tool", &["action", "server", "tool", "arguments", "rule"])[0],
            r#"Allowed tickets search {"text":"x"} mcp.tickets.tools.search"#
        );
        assert!(requests.iter().all(|other| other["seq"].as_u64() > event["seq"].as_u64()));
        let result = rig.events("result").into_iter().find(|other| other["of"] == event["seq"]);
        assert_has!(result.unwrap()["result"].to_string(), "found x");

        let fill = r#"text=$(head -c 30000 /dev/zero | tr '\0' x)
            for n in $(seq 400); do tool search "{\"text\":\"$n$text\"}" tickets | grep 'blocked search.*log is full' && break; done
            tool search '{"text":"last"}' tickets"#;
        assert_eq!(rig.run("", fill).ok().matches("the log is full").count(), 2);
        assert!(!calls(rig).iter().any(|call| call.contains("last")));
    });
}

#[test]
fn a_wrong_connection_is_shown_at_its_line_and_no_key_is_quoted() {
    with_rig(|rig| {
        const URL: &str = "[mcp.a]\nurl = 'https://a.example.com/mcp'\n";
        const COMMAND: &str = "[mcp.a]\ncommand = ['true']\n";
        const KEY: &str = "k3yk3yk3yk3yk3yk3y";
        for (start, rest, words) in [
            ("", "[mcp.sandbox]", "1:6: this name is taken"),
            ("", "[mcp.'a/b']", "1:6: a connection's name has"),
            ("", "[mcpServers.a]", "did you mean [mcp.NAME]?"),
            ("", "[mcp.a]\ntools.x = 'allow'", "1:6: a needs url"),
            ("", "mcp.a.url = 'https://u:KEY@a.example.com'", "with no password"),
            ("", "mcp.a.url = 'http://mcp.sandbox.internal/a'", "expected a server's URL"),
            ("", "mcp.a.command = []", "name a program"),
            (
                "",
                "mcp.a = { url = 'http://a.example.com', secret = 'S' }",
                "not sent over plain HTTP",
            ),
            (URL, "command = ['x']", "3:1: a connection has a url or a command, not both"),
            (URL, "tools = ['x']", "3:1: tools is a table"),
            (URL, "tools.x = 'yes'", "a tool is \"allow\" or \"ask\""),
            (URL, "tools.'*' = 'allow'", "there is no wildcard"),
            (URL, "tools.a.b = 'allow'", "needs quotes"),
            (URL, "resources = ['a://*/b']", "only at the end"),
            (URL, "timeout = '2d'", "at most a day"),
            (URL, "secret = 'KEY'", "and not a value"),
            (URL, "secret = ['A', 'B']", "takes one secret"),
            (URL, "secret = 'S'\nheader = 'Authorization: Bearer KEY'", "without its value"),
            (URL, "header = 'X-Key'", "needs a secret"),
            (URL, "allow = ['b.example.com']", "only for a connection with a command"),
            (
                URL,
                "secret = 'S'\n[secrets.S]\nhosts = ['b.example.com']",
                "not among the hosts of S",
            ),
            (
                URL,
                "secret = 'S'\n[secrets.S]\nin = ['query']",
                "not swapped in header:authorization",
            ),
            (URL, "secret = 'S'\n[env]\npass = ['S']", "stays outside"),
            (COMMAND, "header = 'X-Key'", "only for a url"),
            (COMMAND, "secret = 'S'\n[secrets.S]\nfrom.env = 'TOKEN'", "needs the hosts"),
            (COMMAND, "secret = 'S'\n[secrets.S]\nmax_uses = 1", "would begin again"),
        ] {
            rig.write("p.toml", format!("{start}{}", rest.replace("KEY", KEY)));
            let output = rig.sh("sandbox run --policy p.toml -- echo ran");
            output.refused(words);
            assert!(!output.stderr.contains(KEY), "{output:?}");
        }
    });
}

#[test]
fn show_lists_the_manuals_connections_and_check_warns_of_a_way_round() {
    with_rig(|rig| {
        let page = include_str!("../../docs/mcp.md");
        let examples =
            page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        rig.sh("mkdir -p ~/mcp-servers/warehouse; echo $TOKEN | sandbox secret set TICKETS_TOKEN")
            .ok();
        rig.policy(&String::from_iter(examples));
        assert_eq!(rig.sh("sandbox policy check").stderr, "");
        let shown = rig.sh("sandbox policy show | sed -E 's|,? +/mnt/home/project/sandbox.toml:.*||' | tr -s ' '").ok();
        for words in [
            "name tickets http://mcp.sandbox.internal/tickets\n url https://mcp.example.com/mcp\n secret TICKETS_TOKEN in authorization\n tool close_ticket ask\n",
            "command node /mnt/home/mcp-servers/warehouse/index.js",
            "name TICKETS_TOKEN only for MCP",
        ] {
            assert_has!(shown, words);
        }
        let warned = rig.sh("sandbox policy check --allow '*.example.com'").stderr;
        assert_has!(warned, "the command can reach mcp.example.com:443 itself");
        rig.sh("sandbox run --secret TICKETS_TOKEN@api.example.com -- true")
            .refused("an MCP connection's secret");
    });
}
