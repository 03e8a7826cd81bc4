//! Whatever breaks, no call goes out unlogged, no process or descriptor is left behind, and the log
//! and the secret store can still be read.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use nix::libc::linger;
use nix::sys::socket::{setsockopt, sockopt};

use super::{FLAGS, Harness, with_harness};
use crate::assert_has;
use crate::rig::ADDRESS;

const STORED_FLAG: &str = "--secret STORED@api.example.com:8443";

/// Answers `/HOW/N` with the first N bytes of a response. HOW is `reset`, `close` or `stall`.
fn break_off(mut stream: TcpStream) {
    let mut request = [0; 4096];
    let length = stream.read(&mut request).unwrap();
    let text = String::from_utf8_lossy(&request[..length]);
    let words: Vec<_> = text.split([' ', '/']).collect();
    let response = format!(
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n64\r\n{}\r\n0\r\n",
        "x".repeat(100)
    );
    stream.write_all(&response.as_bytes()[..words[3].parse().unwrap()]).unwrap();
    match words[2] {
        "reset" => {
            setsockopt(&stream, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 }).unwrap()
        }
        "stall" => drop(stream.read(&mut request)),
        _ => {}
    }
}

/// How many uses of the stored secret have been spent.
fn uses(harness: &Harness) -> u64 {
    let shown = harness.rig.sh("sandbox secret show STORED --json").ok();
    serde_json::from_str::<serde_json::Value>(&shown).unwrap()["uses"].as_u64().unwrap()
}

#[test]
fn an_origin_that_resets_or_stalls_never_seems_to_have_answered_and_nothing_is_kept() {
    with_harness(|harness| {
        let connections = harness.rig.tcp_server(&format!("{ADDRESS}:8000"), break_off);
        let count = harness.size(100, 5000);
        let code = format!(
            r#"
stage("before")
for _ in range({count}):
    with plain(8000) as connection, contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        status, text = get(connection, f"/{{random.choice(['reset', 'close'])}}/{{random.randrange(150)}}")
        assert status == 502, text
waiting = [plain(8000) for _ in range(100)]
for connection in waiting:
    connection.sendall(head(f"/stall/{{random.randrange(150)}}"))
    # Have the kernel forget this socket 1 s after it is closed. The default is 60 s.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
stage("stalled")
for connection in waiting: connection.close()
stage("left")"#
        );
        let run =
            harness.start(&format!("{FLAGS} --secret TOKEN@http://api.example.com:8000"), &code);
        let before = run.at_stage("before", || run.descriptors());
        run.at_stage("stalled", || {
            harness.eventually("all have come", || connections() as u64 == count + 100)
        });
        run.at_stage("left", || run.await_descriptors(before));
        run.finish().ok();
        let counts = harness.counts();
        assert_eq!([counts.allowed, counts.results], [count + 100; 2]);
        assert!(counts.failed_for("") >= count, "{counts:?}");
        harness.report(format!(
            "{count} responses broken off and 100 stalled: each logged, no descriptor kept"
        ));
    });
}

#[test]
fn a_silent_name_server_origin_or_client_is_given_up_on() {
    with_harness(|harness| {
        let _silent = UdpSocket::bind("127.0.0.2:53").unwrap();
        fs::write("/mnt/resolv.conf", "nameserver 127.0.0.2\noptions timeout:30\n").unwrap();
        let _deaf = harness.rig.tcp_server(&format!("{ADDRESS}:8000"), |mut stream| {
            let _ = stream.read_to_end(&mut Vec::new());
        });
        harness.rig.policy(&format!("network.hosts = {{ 'api.example.com' = '{ADDRESS}' }}"));
        let count = harness.size(50, 1000);
        let code = format!(
            r#"
stream = events(intercepted())
stage("before")
hello, handshake, query = plain(8443), plain(8443), dial("127.0.0.53", 53)
hello.sendall(b"\x16\3\1\1\0\1")
out = ssl.MemoryBIO()
with contextlib.suppress(ssl.SSLWantReadError):
    CONTEXT.wrap_bio(ssl.MemoryBIO(), out, server_hostname=API).do_handshake()
handshake.sendall(out.read())
def asking(connection: socket.socket) -> socket.socket:
    connection.sendall(head("/ok", "Connection: close\r\n"))
    return connection
# On port 80 the proxy waits a second for a request, before it dials for a greeting.
waiting = [asking(plain(80, f"n{{number}}.example.com")) for number in range({count})]
waiting.append(asking(CONTEXT.wrap_socket(plain(8000), server_hostname=API)))
assert get(intercepted())[0] == 200
assert all(rest(connection).startswith(b"HTTP/1.1 502") for connection in waiting)
query.settimeout(100)
for connection in [hello, handshake, query]: rest(connection)
assert not is_reset(stream) and until(stream, b"tick!", 16)
stage("after")"#
        );
        let run = harness.start(&format!("{FLAGS} --secret TOKEN@api.example.com:8000"), &code);
        let before = run.at_stage("before", || run.descriptors());
        run.at_stage("after", || run.await_descriptors(before));
        run.finish().ok();
        let counts = harness.counts();
        let failed = ["cannot resolve", "TLS failed"].map(|message| counts.failed_for(message));
        let blocked =
            ["malformed TLS", "handshake failed"].map(|message| counts.blocked_for(message));
        assert_eq!(
            (failed, blocked, harness.origin.requests()),
            ([count, 1], [1, 1], 2),
            "{counts:?}"
        );
        harness.report(format!(
            "{count} names with DNS silent: each a logged 502, no descriptor kept"
        ));
    });
}

#[test]
fn on_a_full_disk_calls_stop_until_there_is_room_again() {
    with_harness(|harness| {
        let state = "~/.local/state";
        harness.rig.sh(&format!("mkdir -p {state}")).ok();
        harness.rig.sh_as_root(&format!("mount -t tmpfs -o size=16m tmpfs {state}"), "").ok();
        harness.rig.store("--max-uses 100000");
        let rounds = harness.size(3, 100);
        let code = format!(
            r#"
connection = intercepted()
for round in range({rounds}):
    assert all(get(connection)[0] == 200 for _ in range(random.randrange(1, 20)))
    stage(f"fill{{round}}")
    # The store's files may have room left within them, and the log's last page too.
    assert any(get(connection)[0] == 403 for _ in range(100))
    assert any(b"fine!" not in ask(API, 8080, b"GET /ok HTTP/1.0\r\n\r\n") for _ in range(100))
    stage(f"free{{round}}")"#
        );
        // A checkpoint that fell due while the disk is full would stop the run.
        let flags = format!("{STORED_FLAG} --allow api.example.com:8080 --no-checkpoints");
        let run = harness.start_under("", &flags, &code);
        let fill = format!("! cat /dev/zero > {state}/filler");
        for round in 0..rounds {
            run.at_stage(&format!("fill{round}"), || harness.rig.sh(&fill).ok());
            // The last round ends with the disk still full.
            let free = if round + 1 < rounds { format!("rm {state}/filler") } else { "".into() };
            run.at_stage(&format!("free{round}"), || harness.rig.sh(&free).ok());
        }
        let output = run.finish();
        output.ok();
        assert_has!(output.stderr, "the log is incomplete");
        harness.await_no_process();
        assert_eq!(harness.counts_by_lens("").allowed, harness.origin.requests());
        // Closing the store has freed the space of its journal, so fill the disk again.
        harness.rig.sh(&format!("! cat /dev/zero >> {state}/filler")).ok();
        harness.rig.run("", "echo ran").refused("make room there");
        assert_eq!(harness.counts_by_lens("").allowed, harness.origin.requests());
        harness.rig.sh(&format!("rm {state}/filler")).ok();
        assert!(uses(harness) >= harness.origin.keys());
        let again = r#"status -H "Authorization: $STORED" https://api.example.com:8443/ok"#;
        assert_eq!(harness.rig.run(STORED_FLAG, again).ok(), "200");
        harness
            .report(format!("The disk fills {rounds} times in a run: no call goes out unlogged"));
    });
}

#[test]
fn when_descriptors_run_out_calls_are_refused_and_the_supervisor_still_works() {
    with_harness(|harness| {
        let code = r#"
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
first, held = intercepted(), []
def fill() -> None:
    while True:
        try:
            held.append(plain(7000, "echo.example.com"))
            held[-1].sendall(b"\0first")
            until(held[-1], b"first")
        except ConnectionError:
            return
fill()
for tunnel in held[:-1]:
    tunnel.sendall(bytes(40000) + b"last")
    until(tunnel, b"last")
assert ask(API, 8080, head("/ok")) == b"<reset>" and get(first)[0] == 200
stage("short")
while open(".env").read().count("made-up"): time.sleep(0.01)
stage("masked")
assert ask(API, 8080, head("/ok")) == b"<reset>"
stage("none")
for tunnel in held: tunnel.close()
while b"fine!" not in ask(API, 8080, head("/ok", "Connection: close\r\n")): pass
fill()
stage("again")"#;
        let run =
            harness.start_under("prlimit --nofile=400", &format!("--log run/events {FLAGS}"), code);
        let limit =
            |max: u32| harness.rig.sh(&format!("prlimit --pid {} --nofile={max}:", run.pid)).ok();
        run.at_stage("short", || harness.rig.write(".env", "PASSWORD=made-up-password\n"));
        run.at_stage("masked", || limit(200));
        run.at_stage("none", || limit(400));
        run.await_stage("again");
        assert_has!(run.stop().stderr, "ulimit -Hn");
        assert!(harness.counts().blocked_for("tcp: file descriptors have run out") >= 4);
        harness.await_no_process();
        harness.report(
            "Descriptors run out: logged resets, and masks and `sandbox stop` still work".into(),
        );
    });
}

#[test]
fn a_kill_at_any_moment_leaves_no_process_and_no_call_that_is_not_logged_and_counted() {
    with_harness(|harness| {
        harness.rig.store("--max-uses 100000000");
        let rounds = harness.size(20, 1000);
        // Every fourth kill hits `sandbox secret set`. The others hit a run, as it starts or makes calls.
        let killer = r#"
import os, random, subprocess, sys, time
random.seed(sys.argv[1])
client = "sleep 99 & curl -sZ -H \"Authorization: $STORED\" 'https://api.example.com:8443/ok/[1-99999]'"
for round in range(20):
    words = ["run", "--secret", "STORED@api.example.com:8443", "--", "sh", "-c", client]
    words = words if round % 4 else ["secret", "set", "OTHER"]
    victim = subprocess.Popen(["sandbox", *words], stdin=-1, stdout=-1, stderr=subprocess.DEVNULL)
    victim.stdin.write(b"made-up-other-key")
    victim.stdin.close()
    if round % 2:
        assert victim.stdout.read(1)
    time.sleep(random.uniform(0, 0.3) ** 2)
    victim.kill()
    assert victim.wait() == -9 or round % 4 == 0"#;
        harness.rig.write("killer.py", killer);
        for batch in 0..rounds / 20 {
            harness.rig.sh(&format!("python3 killer.py {}-{batch}", harness.seed)).ok();
            harness.await_no_process();
            harness.rig.sh("sandbox lens runs && sandbox secret list").ok();
        }
        let (logged, seen, spent) =
            (harness.counts_by_lens("--all").allowed, harness.origin.keys(), uses(harness));
        assert!(0 < seen && seen <= logged && logged <= spent, "{seen}, {logged}, {spent}");
        assert_eq!(harness.rig.sh("sandbox ps --json").ok(), "");
        let again = r#"status -H "Authorization: $STORED" https://api.example.com:8443/ok"#;
        assert_eq!(harness.rig.run(STORED_FLAG, again).ok(), "200");
        harness.report(format!(
            "{rounds} kills: the origin saw {seen} requests, the logs have {logged}, and the store counts {spent}"
        ));
    });
}
