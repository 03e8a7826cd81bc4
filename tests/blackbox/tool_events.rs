//! Tool calls in the log, and in the terminal's views of it.

use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::mcp::with_sdk;
use crate::rig::{KEY, Output, Rig};

/// Calls each tool with its text, in order, from `node`. Then `curl` makes a network call.
fn call(rig: &Rig, flags: &str, calls: Value) -> Output {
    let url = rig.mcp_server("current", 8443);
    rig.policy(&format!(
        "network.allow = ['www.example.com']\nsecrets.TOKEN.from.env = 'TOKEN'\n\
         redact.patterns = ['pin=\"[0-9]+\"', '^ACME-[0-9]+$']\n[mcp.tickets]\n{url}secret = 'TOKEN'\n\
         tools = {{ search = 'allow', whoami = 'allow', shell = 'allow' }}"
    ));
    rig.write("calls.json", calls.to_string());
    rig.write(
        "agent.mjs",
        "import { readFileSync } from 'node:fs';
         import { connect } from '../mcp/client.mjs';
         const client = await connect('tickets', 'http', 'earlier');
         for (const [name, text] of JSON.parse(readFileSync('calls.json'))) {
             const given = typeof text === 'object' ? text : { text };
             await client.callTool({ name, arguments: given }).catch(() => {});
         }
         await client.close();",
    );
    rig.run(&format!("--read ~/mcp {flags}"), "node agent.mjs; status https://www.example.com")
}

#[test]
fn every_view_has_a_tools_calls_with_their_results() {
    with_sdk(|rig| {
        let calls =
            json!([["search", "disk\u{1b}[2J\u{202e}"], ["search", 7], ["delete_all", "x"]]);
        let output = call(rig, "--fail-on-blocked", calls);
        assert_eq!(output.status, 125, "{output:#?}");
        assert_has!(output.stderr, "blocked 1 call of the tool tickets/delete_all (");
        assert!(!output.stderr.contains("sandbox allow"), "{}", output.stderr);

        let words = |flags: &str| {
            let text = rig.sh(&format!("sandbox lens {flags}")).ok();
            assert!(!text.contains(['\u{1b}', '\u{202e}']), "{text}");
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        for (flags, part) in [
            (
                "",
                r#"node Allowed tool tickets/search done {"text":"disk\u001b[2J\u{202e}"} with TOKEN"#,
            ),
            ("--kind tool", r#" ms -> "found disk"#),
            ("--secret TOKEN", r#"tickets/search failed {"text":7}"#),
            ("--blocked", r#"node Blocked tool tickets/delete_all {"text":"x"} ("#),
            ("--summary", "tickets/search 2 0 1 TOKEN node tickets/delete_all 0 1 0 node"),
            ("--summary", "Blocked 1 tool tickets/delete_all ("),
            ("--tree", "2 tool calls 1 Blocked"),
        ] {
            assert_has!(words(flags), part);
        }
        assert!(!words("--summary").contains("To allow"));
        assert_has!(rig.sh("sandbox policy suggest").stderr, "lacked no rule");
        for (flags, kinds) in [
            ("--kind tool", "tool tool tool"),
            ("--kind tool,result", "tool result tool result tool"),
            ("--kind network,result --process curl", "network result"),
            ("--kind result --process curl", "result"),
            ("--kind tool --secret TOKEN", "tool tool"),
            ("--kind tool --secret OTHER", ""),
            ("--kind tool --action allowed --process node", "tool tool"),
            ("--kind tool --process curl", ""),
        ] {
            assert_eq!(rig.lens(flags, &["kind"]).join(" "), kinds, "{flags}");
        }
        let counts = format!("{} 1", rig.events("network").len() + 2);
        assert_eq!(rig.lens("runs", &["allowed", "blocked"]), [&*counts]);
        // Without its last event, a run is counted line by line.
        rig.sh("sed -i '$d' ~/.local/state/sandbox/runs/*.jsonl").ok();
        assert_eq!(rig.lens("runs", &["allowed", "blocked"]), [&*counts]);
    });
}

#[test]
fn arguments_and_results_are_redacted_through_their_escapes_and_then_cut() {
    with_sdk(|rig| {
        let token = format!("ghp_{}", "0MADE1UP".repeat(5));
        let within = json!({"note": format!("pin=\"4711\"\nACME-4711\n{token}")}).to_string();
        let at_the_cut = format!("{} {token} {}", "é".repeat(8178), "y".repeat(9000));
        let calls = json!([
            ["search", {"note": within}],
            ["search", {"note": at_the_cut}],
            ["shell", r#"printf 'pin="%s"\nACME-%s\n' 4711 4711 | tr 1 2; seq 9000"#],
            ["whoami", ""],
        ]);
        call(rig, "", calls).ok();
        let (calls, results) = (rig.events("tool"), rig.events("result"));
        let results =
            Vec::from_iter(results.into_iter().filter(|event| event.get("result").is_some()));
        let text = |event: &Value, key: &str| {
            event[key].as_str().unwrap_or_else(|| panic!("{event}")).to_owned()
        };
        let clean = json!({"note": "[REDACTED]\n[REDACTED]\n[REDACTED]"}).to_string();
        assert_eq!(text(&calls[0], "arguments"), json!({"note": clean}).to_string());
        assert_has!(text(&calls[1], "arguments"), "é [REDACTED] y");
        assert_has!(text(&results[2], "result"), r"[REDACTED]\n[REDACTED]\n1\n2");
        for (event, key) in [(&calls[1], "arguments"), (&results[2], "result")] {
            assert_eq!((text(event, key).len(), &event["truncated"]), (16 << 10, &json!(true)));
        }
        assert!(calls[0].get("truncated").is_none() && results[0].get("truncated").is_none());
        let log = rig.sh("sandbox lens --json").ok();
        assert!(!log.contains(KEY) && !log.contains("ghp_"), "{log}");
        rig.sh("sandbox lens verify").ok();
    });
}

#[test]
fn a_flood_of_one_blocked_tool_is_folded_and_counted_in_full() {
    with_sdk(|rig| {
        let output = call(rig, "", json!(vec![["delete_all", "x"]; 200]));
        assert_has!(output.stderr, "blocked 200 calls of the tool tickets/delete_all");
        let events = rig.events("tool");
        let total: u64 = events.iter().map(|event| event["count"].as_u64().unwrap_or(1)).sum();
        assert!(total == 200 && events.len() < 150, "{total} in {}", events.len());
        assert_eq!(rig.lens("runs", &["blocked"]), ["200"]);
    });
}
