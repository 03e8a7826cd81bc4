//! Each limit holds exactly, and whatever exceeds it is refused and logged.

use super::{FLAGS, with_harness};
use crate::assert_has;

#[test]
fn a_connection_past_the_limit_is_reset_until_another_closes() {
    with_harness(|harness| {
        let code = r#"
held = []
for _ in range(16384):
    held.append(plain())
    held[-1].sendall(b"GET /ok HTTP/1.1\r\n")
    if len(held) % 1024 == 0:
        held[-1].sendall(b"\r\n")
        until(held[-1], b"fine!")
assert ask(API, 8080, head("/ok")) == b"<reset>"
assert ask("127.0.0.53", 53, b"\0") == b"<reset>"
assert not any(map(is_reset, held)) and get(held[-1])[0] == 200
held.pop().close()
while b"fine!" not in ask(API, 8080, head("/ok", "Connection: close\r\n")): pass
stage("full")"#;
        let run = harness.start(FLAGS, code);
        run.await_stage("full");
        let peak = run.peak_memory();
        run.stop();
        let counts = harness.counts();
        assert!(counts.blocked_for("tcp: 16384 connections are open") > 0, "{counts:?}");
        assert_eq!(counts.blocked_for("dns: 16384 connections are open"), 1);
        harness.report(format!("At the limit of 16384 connections: {peak:.0} MiB"));
    });
}

#[test]
fn streams_are_limited_on_each_connection_and_in_all() {
    with_harness(|harness| {
        let code = r#"
held = [streams("/stall", 257)]
assert answers(held[0], 1) == [3]
for number in range(63):
    held.append(streams("/stall", 256))
stage("full")
status, text = get(intercepted())
print(status, text.decode())
held.pop().close()
while get(intercepted())[0] != 200: pass
stage("freed")"#;
        let run = harness.start(FLAGS, code);
        run.at_stage("full", || {
            harness.eventually("all have come", || harness.origin.requests() == 16_384)
        });
        run.await_stage("freed");
        let (peak, upstream) = (run.peak_memory(), harness.origin.connections());
        run.stop();
        assert!(harness.counts().blocked_for("https: 16384 requests are under way") > 0);
        assert_has!(harness.rig.read("run/out"), "403 sandbox: blocked GET");
        harness.report(format!(
            "At the limit of 16384 requests: {peak:.0} MiB, {upstream} connections to the origin"
        ));
    });
}

#[test]
fn a_full_table_of_names_refuses_unlisted_ones_first() {
    with_harness(|harness| {
        let (range, unlisted, all) = match harness.is_full_size() {
            false => ("11.0.0.0/22", 889, 1022),
            true => ("198.18.0.0/15", 114_681, 131_070),
        };
        harness.rig.policy(&format!("network.stand_ins = ['{range}']"));
        let code = r#"
import itertools
connection = plain()
def fill(domain: str) -> int:
    return next(n for n in itertools.count() if not look_up(f"n{n}.{'x' * 50}.{domain}"))
unlisted = 1 + fill("example.org")
print(unlisted, unlisted + fill("example.net"), get(intercepted())[0])
stage("full")"#;
        let run = harness.start(&format!("{FLAGS} --allow '**.example.net'"), code);
        let peak = run.at_stage("full", || run.peak_memory());
        assert_eq!(run.finish().ok(), format!("{unlisted} {all} 200"));
        assert_eq!(harness.counts().blocked_for("dns: too many different names"), 2);
        harness.report(format!("At the limit of {all} names: {peak:.0} MiB"));
    });
}

#[test]
fn a_head_or_a_question_that_is_too_long_is_refused() {
    with_harness(|harness| {
        let code = r#"
def many(count: int) -> str: return "".join(f"x-{n}: y\r\n" for n in range(count))
def long(size: int) -> str: return f"x: {'y' * size}\r\n"
for more in [many(999), long(250000), many(1000), long(270000)]:
    print(ask(API, 8080, head("/ok", more) + head("/ok", "Connection: close\r\n")).count(b"fine!"))
assert get(intercepted(), "/ok", long(270000))[0] in (403, 431)
print(b"\0\1\0\1" in ask("127.0.0.53", 53, b"\x10\x01" + question(API).ljust(4097, b"\0")))"#;
        assert_eq!(harness.start(FLAGS, code).finish().ok(), "2\n2\n0\n0\nFalse");
        let counts = harness.counts();
        assert_eq!(
            [counts.blocked_for("256 kB, 1,000 headers"), counts.blocked_for("malformed DNS")],
            [3, 1]
        );
        assert_eq!(harness.origin.requests(), 4);
    });
}

#[test]
fn decompression_has_a_cap_for_all_responses_together() {
    with_harness(|harness| {
        // Each file asks for the largest window and is cut short, so its decoder stays allocated.
        // The `%` at the end of the brotli file could begin a percent-encoded secret.
        let make = "head -c 9M /dev/zero | zstd --long=23 | head -c -5 > ~/zstd
            head -c 100k /dev/urandom | brotli -w 24 | head -c 2000 > ~/br; printf %% >> ~/br";
        harness.rig.sh(make).ok();
        let mut codings = vec![("br", 1000, 31)];
        if harness.is_full_size() {
            // The file ends within a block, so the proxy can be sure of its first byte only. Each
            // decoder holds 71 blocks of 128 KiB and 512 KiB of its own, so 54 fit into 512 MiB.
            codings.push(("zstd", 1, 54));
        }
        for (coding, length, max) in codings {
            let code = format!(
                r#"
def start() -> http.client.HTTPResponse | None:
    connection = plain()
    connection.sendall(head("/coded/{coding}"))
    response = http.client.HTTPResponse(connection)
    response.begin()
    with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        return response if response.status == 200 and len(response.read({length})) == {length} else None
held = list(filter(None, (start() for _ in range(100))))
print(len(held), get(intercepted())[0])
stage("full")
held.pop().close()
while not start(): time.sleep(0.1)"#
            );
            let run = harness.start(FLAGS, &code);
            let peak = run.at_stage("full", || run.peak_memory());
            assert_eq!(run.finish().ok(), format!("{max} 200"));
            assert!(harness.counts().failed_for("that decompression may have") >= 100 - max);
            assert!(peak < 600.0, "{peak} MiB");
            harness.report(format!(
                "100 stalled {coding} responses, of which {max} are kept: {peak:.0} MiB"
            ));
        }
    });
}
