//! Connections that hoard the proxy's memory are cut off, while ordinary calls go on working.

use super::{FLAGS, Harness, with_harness};

/// The proxy's cap of 1 GB, plus half for memory that it does not count or that the allocator keeps.
const MAX_MEMORY_MIB: f64 = 1536.0;

/// Opens `count` connections that hoard memory. `hoarder_code` is Python that defines `hoard()`,
/// which returns one such connection.
fn flood(harness: &Harness, what: &str, count: u64, hoarder_code: &str) {
    let code = format!(
        r#"
{hoarder_code}
stream, idle, held = events(intercepted()), intercepted(), []
assert get(idle)[0] == 200
for _ in range({count}):
    with contextlib.suppress(ConnectionError):
        held.append(hoard())
while not any(map(is_reset, held)): time.sleep(0.05)
assert get(idle)[0] == get(intercepted())[0] == 200
assert len(get(intercepted(), "/down/5000000")[1]) == 5000000
assert not is_reset(stream) and until(stream, b"tick!")
stage("flooded")"#
    );
    let run = harness.start(FLAGS, &code);
    run.await_stage("flooded");
    let peak = run.peak_memory();
    run.stop();
    let cut = harness.counts().blocked_for("hold 1 GB of memory");
    assert!(cut > 0 && peak < MAX_MEMORY_MIB, "{cut} were cut, at {peak} MiB");
    harness.report(format!("{count} connections with {what}: {cut} cut, {peak:.0} MiB"));
}

#[test]
fn partial_heads() {
    with_harness(|harness| {
        let hoarder_code = r#"
part = b"GET / HTTP/1.1\r\nx: " + b"y" * 250000
def hoard() -> socket.socket:
    connection = plain()
    connection.sendall(part)
    return connection"#;
        flood(harness, "250 kB of a head", harness.size(4200, 16_000), hoarder_code);
    });
}

#[test]
fn partial_hellos() {
    with_harness(|harness| {
        let hoarder_code = r#"
hello = b"\1\0\xff\0" + bytes(59996)
part = b"".join(b"\x16\3\1\x3a\x98" + hello[at:at + 15000] for at in range(0, 60000, 15000))
def hoard() -> socket.socket:
    connection = plain(8443)
    connection.sendall(part)
    return connection"#;
        flood(harness, "60 kB of a TLS hello", harness.size(6000, 16_000), hoarder_code);
    });
}

#[test]
fn downloads_that_nobody_reads() {
    with_harness(|harness| {
        let hoarder_code = r#"
def hoard() -> socket.socket:
    connection = streams("/down/1000000000", 20)
    answers(connection, 20)
    return connection"#;
        flood(harness, "20 unread downloads over HTTP/2", harness.size(28, 500), hoarder_code);
    });
}

/// Floods the MCP gateway with calls whose large answers nobody reads. `ask` is Python that sends
/// one tool call over `connection`.
fn flood_gateway(what: &str, ask: &str) {
    with_harness(|harness| {
        let server = r#"
import json, sys
text = "x" * 15000000
for line in sys.stdin:
    asked = json.loads(line)
    if "id" not in asked: continue
    results = {
        "initialize": '"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}',
        "tools/call": '"result":{"content":[{"type":"text","text":"%s"}]}' % text,
    }
    if token := asked.get("params", {}).get("_meta", {}).get("progressToken"):
        for number, size in enumerate([8000000, 1, 1, 1]):
            report = {"progressToken": token, "progress": number, "message": text[:size]}
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/progress", "params": report}))
    answer = results.get(asked["method"], '"error":{"code":-32601,"message":"no"}')
    print('{"jsonrpc":"2.0","id":%s,%s}' % (json.dumps(asked["id"]), answer), flush=True)"#;
        harness.rig.write("../mcp/server.py", server);
        harness.rig.policy(
            "[mcp.big]\ncommand = ['python3', '~/mcp/server.py']\nread = ['~/mcp']\ntools.get = 'allow'",
        );
        let hoarder_code = format!(
            r#"
call = b'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"get"}}}}'
def post(body: bytes, more: bytes = b"") -> bytes:
    return b"POST /big HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (more, len(body), body)
def hoard() -> socket.socket:
    connection = plain(80, "mcp.sandbox.internal")
    {ask}
    until(connection, b"xxx")
    return connection"#
        );
        flood(harness, &format!("15 MB of an MCP answer unread, {what}"), 130, &hoarder_code);
    });
}

#[test]
#[ignore = "gigabytes of JSON take minutes unoptimised, so scripts/stress runs it"]
fn answers_of_the_gateway_that_nobody_reads() {
    flood_gateway("as a body", "connection.sendall(post(call))");
}

#[test]
#[ignore = "gigabytes of JSON take minutes unoptimised, so scripts/stress runs it"]
fn events_of_the_gateway_that_nobody_reads() {
    let ask = r#"asked = call.replace(b'"name"', b'"_meta":{"progressToken":7},"name"')
    connection.sendall(post(asked, b"Accept: text/event-stream\r\n"))"#;
    flood_gateway("as an event behind its progress", ask);
}

#[test]
#[ignore = "gigabytes of JSON take minutes unoptimised, so scripts/stress runs it"]
fn lines_of_the_gateway_that_nobody_reads() {
    let ask = r#"connection.sendall(b"GET /big HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: mcp-stdio\r\n\r\n")
    until(connection, b"\r\n\r\n")
    connection.sendall(call + b"\n")"#;
    flood_gateway("as a line", ask);
}
