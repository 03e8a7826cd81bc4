//! Whatever breaks, no call goes out unlogged, nothing stays behind, and the log and the store open.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use nix::libc::linger;
use nix::sys::socket::{setsockopt, sockopt};

use super::{FLAGS, Trial, with_trial};
use crate::assert_has;
use crate::rig::ADDRESS;

const STORED: &str = "--secret STORED@api.example.com:8443";

/// For `/HOW/N`, sends the first N bytes of a response, and then resets, closes or stalls.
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

fn uses(trial: &Trial) -> u64 {
    let shown = trial.rig.sh("sandbox secret show STORED --json").ok();
    serde_json::from_str::<serde_json::Value>(&shown).unwrap()["uses"].as_u64().unwrap()
}

#[test]
fn an_origin_that_resets_or_stalls_never_seems_to_have_answered_and_nothing_is_kept() {
    with_trial(|trial| {
        let connections = trial.rig.tcp_server(&format!("{ADDRESS}:8000"), break_off);
        let count = trial.size(100, 5000);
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
    # The kernel forgets a closed socket after this many seconds, and not after 60.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
stage("stalled")
for connection in waiting: connection.close()
stage("left")"#
        );
        let run =
            trial.start(&format!("{FLAGS} --secret TOKEN@http://api.example.com:8000"), &code);
        let before = run.at("before", || run.descriptors());
        run.at("stalled", || {
            trial.eventually("all have come", || connections() as u64 == count + 100)
        });
        run.at("left", || run.await_descriptors(before));
        run.finish().ok();
        let counts = trial.counts();
        assert_eq!([counts.allowed, counts.results], [count + 100; 2]);
        assert!(counts.failed_for("") >= count, "{counts:?}");
        trial.note(format!(
            "{count} responses broken off and 100 stalled: each logged, no descriptor kept"
        ));
    });
}

#[test]
fn a_silent_name_server_origin_or_client_is_given_up_on() {
    with_trial(|trial| {
        let _silent = UdpSocket::bind("127.0.0.2:53").unwrap();
        fs::write("/mnt/resolv.conf", "nameserver 127.0.0.2\noptions timeout:30\n").unwrap();
        let _deaf = trial.rig.tcp_server(&format!("{ADDRESS}:8000"), |mut stream| {
            let _ = stream.read_to_end(&mut Vec::new());
        });
        trial.rig.policy(&format!("network.hosts = {{ 'api.example.com' = '{ADDRESS}' }}"));
        let count = trial.size(50, 1000);
        let code = format!(
            r#"
stream = events(opened())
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
assert get(opened())[0] == 200
assert all(rest(connection).startswith(b"HTTP/1.1 502") for connection in waiting)
query.settimeout(100)
for connection in [hello, handshake, query]: rest(connection)
assert not is_reset(stream) and until(stream, b"tick!", 16)
stage("after")"#
        );
        let run = trial.start(&format!("{FLAGS} --secret TOKEN@api.example.com:8000"), &code);
        let before = run.at("before", || run.descriptors());
        run.at("after", || run.await_descriptors(before));
        run.finish().ok();
        let counts = trial.counts();
        let failed = ["cannot resolve", "TLS failed"].map(|words| counts.failed_for(words));
        let blocked = ["malformed TLS", "handshake failed"].map(|words| counts.blocked_for(words));
        assert_eq!(
            (failed, blocked, trial.origin.requests()),
            ([count, 1], [1, 1], 2),
            "{counts:?}"
        );
        trial.note(format!("{count} names with DNS silent: each a logged 502, no descriptor kept"));
    });
}

#[test]
fn on_a_full_disk_calls_stop_until_there_is_room_again() {
    with_trial(|trial| {
        let state = "~/.local/state";
        trial.rig.sh(&format!("mkdir -p {state}")).ok();
        trial.rig.sh_as_root(&format!("mount -t tmpfs -o size=16m tmpfs {state}"), "").ok();
        trial.rig.store("--max-uses 100000");
        let rounds = trial.size(3, 100);
        let code = format!(
            r#"
connection = opened()
for round in range({rounds}):
    assert all(get(connection)[0] == 200 for _ in range(random.randrange(1, 20)))
    stage(f"fill{{round}}")
    # The store's files may have room left within them, and the log's last page too.
    assert any(get(connection)[0] == 403 for _ in range(100))
    assert any(b"fine!" not in ask(API, 8080, b"GET /ok HTTP/1.0\r\n\r\n") for _ in range(100))
    stage(f"free{{round}}")"#
        );
        let run = trial.start_under("", &format!("{STORED} --allow api.example.com:8080"), &code);
        let fill = format!("! cat /dev/zero > {state}/filler");
        for round in 0..rounds {
            run.at(&format!("fill{round}"), || trial.rig.sh(&fill).ok());
            // The last round ends with the disk still full.
            let free = if round + 1 < rounds { format!("rm {state}/filler") } else { "".into() };
            run.at(&format!("free{round}"), || trial.rig.sh(&free).ok());
        }
        let output = run.finish();
        output.ok();
        assert_has!(output.stderr, "the log is incomplete");
        trial.await_no_process();
        assert_eq!(trial.counts_by_lens("").allowed, trial.origin.requests());
        // Whoever closes the store frees its journal.
        trial.rig.sh(&format!("! cat /dev/zero >> {state}/filler")).ok();
        trial.rig.run("", "echo ran").refused("make room there");
        assert_eq!(trial.counts_by_lens("").allowed, trial.origin.requests());
        trial.rig.sh(&format!("rm {state}/filler")).ok();
        assert!(uses(trial) >= trial.origin.keys());
        let again = r#"status -H "Authorization: $STORED" https://api.example.com:8443/ok"#;
        assert_eq!(trial.rig.run(STORED, again).ok(), "200");
        trial.note(format!("The disk fills {rounds} times in a run: no call goes out unlogged"));
    });
}

#[test]
fn when_descriptors_run_out_calls_are_refused_and_the_supervisor_still_works() {
    with_trial(|trial| {
        let code = r#"
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
first, held = opened(), []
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
stage("covered")
assert ask(API, 8080, head("/ok")) == b"<reset>"
stage("none")
for tunnel in held: tunnel.close()
while b"fine!" not in ask(API, 8080, head("/ok", "Connection: close\r\n")): pass
fill()
stage("again")"#;
        let run =
            trial.start_under("prlimit --nofile=400", &format!("--log run/events {FLAGS}"), code);
        let limit =
            |most: u32| trial.rig.sh(&format!("prlimit --pid {} --nofile={most}:", run.pid)).ok();
        run.at("short", || trial.rig.write(".env", "PASSWORD=made-up-password\n"));
        run.at("covered", || limit(200));
        run.at("none", || limit(400));
        run.reach("again");
        assert_has!(run.stop().stderr, "ulimit -Hn");
        assert!(trial.counts().blocked_for("tcp: file descriptors have run out") >= 4);
        trial.await_no_process();
        trial.note(
            "Descriptors run out: logged resets, and covers and `sandbox stop` still work".into(),
        );
    });
}

#[test]
fn a_kill_at_any_moment_leaves_no_process_and_no_call_that_is_not_logged_and_counted() {
    with_trial(|trial| {
        trial.rig.store("--max-uses 100000000");
        let rounds = trial.size(20, 1000);
        // Every fourth is the store's turn. The others fall on a run's start, or amid its calls.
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
        trial.rig.write("killer.py", killer);
        for batch in 0..rounds / 20 {
            trial.rig.sh(&format!("python3 killer.py {}-{batch}", trial.seed)).ok();
            trial.await_no_process();
            trial.rig.sh("sandbox lens runs && sandbox secret list").ok();
        }
        let (logged, seen, spent) =
            (trial.counts_by_lens("--all").allowed, trial.origin.keys(), uses(trial));
        assert!(0 < seen && seen <= logged && logged <= spent, "{seen}, {logged}, {spent}");
        assert_eq!(trial.rig.sh("sandbox ps --json").ok(), "");
        let again = r#"status -H "Authorization: $STORED" https://api.example.com:8443/ok"#;
        assert_eq!(trial.rig.run(STORED, again).ok(), "200");
        trial.note(format!(
            "{rounds} kills: the origin saw {seen} requests, the logs have {logged}, and the store counts {spent}"
        ));
    });
}
