//! The MCP gateway, between the official SDK's client and its server.

use serde_json::Value;

use crate::assert_has;
use crate::rig::mcp::{ERAS, command, with_sdk};
use crate::rig::{Rig, with_rig};

const TOOLS: &str = "tools = { search = 'allow', count = 'allow', wait = 'allow', history = 'allow', close_ticket = 'ask' }\n";
const AGENT: &str = "--read ~/mcp -- node agent.mjs";

fn agent(rig: &Rig, code: &str) {
    let start = "import assert from 'node:assert/strict';
                 import { call, connect, eventually, everyWay } from '../mcp/client.mjs';\n";
    rig.write("agent.mjs", format!("{start}{code}"));
}

/// Lists, calls, progress and cancellation, from each kind of client.
fn serves_every_client(rig: &Rig, server: &str) {
    rig.policy(&format!("[mcp.tickets]\n{server}{TOOLS}"));
    agent(
        rig,
        "await everyWay('tickets', async (client, label) => {
            assert.equal(client.getInstructions(), 'Search first.');
            assert.deepEqual(client.getServerCapabilities(), { tools: {} });
            const names = (await client.listTools()).tools.map((tool) => tool.name);
            assert.deepEqual(names, ['search', 'close_ticket', 'history', 'count', 'wait']);
            assert.equal(await call(client, 'search', ' naïve\\n'), 'found  naïve\\n');
            await assert.rejects(call(client, 'delete_all'), /not among the tools of .mcp.tickets/);

            const seen = [];
            const onprogress = ({ progress, total }) => seen.push(`${progress}/${total}`);
            const counting = call(client, 'count', `until ${label}`, { onprogress });
            await eventually(() => seen.length === 3);
            await call(client, 'search', `until ${label}`);
            assert.deepEqual([await counting, seen], ['counted', ['1/3', '2/3', '3/3']]);

            const stop = new AbortController();
            const waiting = assert.rejects(call(client, 'wait', label, { signal: stop.signal }));
            await eventually(async () => (await call(client, 'history')).includes(`wait ${label}`));
            stop.abort();
            await waiting;
            await eventually(async () => (await call(client, 'history')).includes(`cancelled ${label}`));
            assert.doesNotMatch(await call(client, 'history'), /delete_all/);
            console.log(label);
        });",
    );
    let output = rig.sh(&format!("sandbox run {AGENT}"));
    assert_eq!(output.ok(), "http-earlier\nhttp-current\nstdio-earlier\nstdio-current");
    assert_has!(output.stderr, "blocked 4 calls");
    let errors = rig
        .events("result")
        .into_iter()
        .filter(|event| event["error"] == "the client cancelled it, or left");
    assert_eq!(errors.count(), 4);
}

#[test]
fn a_url_of_an_earlier_revision_serves_every_client() {
    with_sdk(|rig| {
        serves_every_client(rig, &rig.mcp_server("earlier", 8443));
        assert_eq!(rig.mcp_requests(8443).last().unwrap()["method"], "DELETE");
    });
}

#[test]
fn a_url_of_the_current_revision_serves_every_client() {
    with_sdk(|rig| serves_every_client(rig, &rig.mcp_server("current", 8443)));
}

#[test]
fn a_command_of_an_earlier_revision_serves_every_client() {
    with_sdk(|rig| serves_every_client(rig, &command("earlier")));
}

#[test]
fn a_command_of_the_current_revision_serves_every_client() {
    with_sdk(|rig| serves_every_client(rig, &command("current")));
}

#[test]
fn resources_and_prompts_are_off_unless_picked() {
    with_sdk(|rig| {
        agent(
            rig,
            "await everyWay('closed', async (client) => {
                const list = async (method) => client.request({ method, params: {} });
                assert.deepEqual((await list('resources/list')).resources, []);
                assert.deepEqual((await list('prompts/list')).prompts, []);
                await assert.rejects(client.readResource({ uri: 'note://open/1' }), /not among the resources/);
                await assert.rejects(client.getPrompt({ name: 'triage' }), /not among the prompts/);
            });
            await everyWay('open', async (client) => {
                assert.deepEqual(client.getServerCapabilities(), { tools: {}, prompts: {}, resources: {} });
                assert.deepEqual((await client.listResources()).resources.map((resource) => resource.uri), ['note://open/1']);
                assert.deepEqual((await client.listPrompts()).prompts.map((prompt) => prompt.name), ['triage']);
                assert.equal((await client.readResource({ uri: 'note://open/1' })).contents[0].text, 'text of note://open/1');
                assert.equal((await client.getPrompt({ name: 'triage' })).messages[0].content.text, 'do triage');
                for (const uri of ['note://private/1', 'note://open/../private/1']) {
                    await assert.rejects(client.readResource({ uri }), /not among the resources/);
                }
                await assert.rejects(client.getPrompt({ name: 'purge' }), /not among the prompts/);
            });",
        );
        for (era, port) in ERAS.into_iter().zip(8443..) {
            let url = rig.mcp_server(era, port);
            let picks = "resources = ['note://open/*']\nprompts = ['triage']";
            rig.policy(&format!("[mcp.closed]\n{url}{TOOLS}[mcp.open]\n{url}{picks}"));
            rig.sh(&format!("sandbox run {AGENT}")).ok();
            let seen = Value::from(rig.mcp_requests(port)).to_string();
            assert!(!seen.contains("private") && !seen.contains("purge"), "{seen}");
        }
        let events = rig.lens("--kind tool", &["action", "server", "tool", "arguments", "rule"]);
        assert!(events.contains(
            &r#"Allowed open resources/read {"uri":"note://open/1"} note://open/*"#.into()
        ));
    });
}

#[test]
fn a_tool_marked_ask_waits_for_a_person_and_its_client_is_kept_alive() {
    with_sdk(|rig| {
        rig.write(
            "../team.toml",
            format!("[mcp.tickets]\n{}{TOOLS}", rig.mcp_server("current", 8443)),
        );
        rig.policy("extends = ['../team.toml']");
        agent(
            rig,
            "import { writeFileSync } from 'node:fs';
            const client = await connect('tickets', 'stdio', 'earlier');
            for (const ticket of ['1', '2', '3', '4']) {
                const onprogress = ({ message }) => writeFileSync(`held-${ticket}`, message);
                console.log(await call(client, 'close_ticket', ticket, { onprogress }));
            }
            console.log(await call(client, 'history'));
            await client.close();",
        );
        let output = rig.sh(&format!(
            r#"sandbox run {AGENT} & n=0
            for answer in deny once always; do
                n=$((n + 1)); eventually "test -s held-$n"
                id=$(sandbox approve --json | python3 -c 'import json; print(json.loads(input())["id"])')
                sandbox approve $id --$answer >&2
            done; wait $!"#
        ));
        assert_eq!(
            output.ok(),
            "error: sandbox: blocked close_ticket of tickets (the user has denied it)\n\
             closed 2\nclosed 3\nclosed 4\nclose_ticket 2, close_ticket 3, close_ticket 4"
        );
        assert_eq!(rig.read("held-1"), "waiting for the user");
        // The top file now has that one tool, and the connection is still the other file's.
        let later = rig.run(
            "--unattended",
            r#"tool close_ticket '{"text":"5"}' tickets; tool search {} tickets"#,
        );
        assert!(later.ok().contains("closed 5") && later.ok().contains("found"), "{later:?}");
    });
}

#[test]
fn a_call_whose_client_has_left_cannot_be_approved_any_more() {
    with_sdk(|rig| {
        rig.policy(&format!("[mcp.tickets]\n{}{TOOLS}", rig.mcp_server("current", 8443)));
        let request =
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"close_ticket"}}"#;
        rig.write("request", request);
        for client in [
            "curl -s -d @request http://mcp.sandbox.internal/tickets",
            "sandbox mcp tickets < request",
        ] {
            rig.sh_with(
                r#"rm -f asked gone; sandbox run -- sh -c "$INNER" &
                eventually 'sandbox approve --json | grep -q close_ticket'; touch asked
                eventually '! sandbox approve --json | grep -q close_ticket'; touch gone; wait $!"#,
                &format!(
                    "{client} & eventually 'test -e asked'; kill $!; eventually 'test -e gone'"
                ),
            )
            .ok();
            let events = rig.lens("--kind tool", &["action", "reason"]);
            assert_eq!(events, ["Blocked the client gave up before an answer came"]);
        }
        assert!(rig.mcp_requests(8443).is_empty());
    });
}

#[test]
fn the_built_in_tools_are_served_to_every_client_with_no_network_event() {
    with_sdk(|rig| {
        agent(
            rig,
            "await everyWay('', async (client) => {
                assert.equal(client.getServerVersion().name, 'sandbox');
                const names = (await client.listTools()).tools.map((tool) => tool.name);
                assert.deepEqual(names, ['collect_secret', 'request_host', 'why_blocked']);
                assert.deepEqual((await client.callTool({ name: 'why_blocked' })).structuredContent.blocked.filter((call) => call.host), []);
                await assert.rejects(call(client, 'nothing'), /there is no such tool/);
            });",
        );
        rig.sh(&format!("sandbox run {AGENT}")).ok();
        assert_eq!((rig.calls(), rig.dns_queries()), (vec![], vec![]));
        assert_eq!(
            rig.lens("--kind tool", &["action", "server", "tool"])[..2],
            ["Allowed sandbox why_blocked", "Blocked sandbox nothing"]
        );
    });
}

#[test]
fn the_gateway_is_reached_with_any_path_and_either_capture() {
    with_rig(|rig| {
        let ping = r#"echo '{"jsonrpc":"2.0","id":7,"method":"ping"}' > ping"#;
        for capture in ["transparent", "proxy"] {
            rig.policy(&format!("env.set.PATH = '/usr/bin:/bin'\nnetwork.capture = '{capture}'"));
            let output = rig.run(
                "",
                &format!("{ping}; env -i PATH=$PATH sandbox mcp < ping; curl -s -d @ping http://mcp.sandbox.internal/
                          curl -s -d @ping https://mcp.sandbox.internal/sandbox; sandbox mcp nothing; echo $?"),
            );
            assert_eq!(
                output.ok(),
                r#"{"id":7,"jsonrpc":"2.0","result":{}}|"#.repeat(3).replace('|', "\n") + "125"
            );
            assert_has!(output.stderr, "sandbox: the policy has no [mcp.nothing]");
            assert!(rig.calls().is_empty());
        }
        rig.sh("sandbox mcp").refused("works only inside a sandbox");
        rig.policy("approvals.builtin_tools = false");
        rig.run("", "sandbox mcp").refused("the built-in tools are off");
        assert_has!(rig.run("", "tool why_blocked {}").ok(), "the built-in tools are off");
    });
}

#[test]
fn a_person_who_is_asked_for_a_connections_host_is_told_what_it_would_open() {
    with_rig(|rig| {
        let url = "url = 'https://mcp.example.com/mcp'";
        rig.policy(&format!("network.unlisted = 'ask'\n[mcp.tickets]\n{url}\n{TOOLS}"));
        let output = rig.sh("sandbox run -- curl -s https://mcp.example.com/mcp &
             eventually 'sandbox approve --json | grep mcp.example.com'; kill $!; wait");
        assert_has!(output.ok(), "the MCP server tickets there, past the tools that you picked");
    });
}
