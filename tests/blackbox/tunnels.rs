//! Connections that are carried without being read.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::assert_has;
use crate::rig::{ADDRESS, with_rig};

/// Answers only after the client's end, with all that it got.
fn echo_at_the_end(mut stream: TcpStream) {
    let mut all = Vec::new();
    stream.read_to_end(&mut all).unwrap();
    stream.write_all(&all).unwrap();
}

fn greet_then_echo(mut stream: TcpStream) {
    stream.write_all(b"220 ready").unwrap();
    let _ = std::io::copy(&mut &stream, &mut &stream);
}

#[test]
fn a_tunnel_keeps_the_origins_own_certificate() {
    with_rig(|rig| {
        let script =
            "curl -sS --cacert /mnt/ca.pem https://api.example.com/a https://api.example.com/b";
        assert_eq!(
            rig.run("--allow api.example.com --read /mnt/ca.pem", script).ok(),
            "hellohello"
        );
        assert_eq!(rig.calls(), ["Allowed tls api.example.com:443"]);
        let result = &rig.events("result")[0];
        assert!(
            result["bytes_sent"].as_u64() > Some(0)
                && result["bytes_received"].as_u64() > Some(0)
                && result["error"].is_null(),
            "{result}"
        );
    });
}

#[test]
fn a_server_may_speak_first_on_any_port() {
    with_rig(|rig| {
        let _servers =
            [25, 2525].map(|port| rig.tcp_server(&format!("{ADDRESS}:{port}"), greet_then_echo));
        let code = r#"
for port in [25, 2525, 2525]:
    mail = dial("mail.example.com", port)
    print(mail.recv(9), mail.sendall(b"EHLO me\r\n") or mail.recv(9))"#;
        assert_eq!(
            rig.python("--allow 'mail.example.com:*'", code).ok(),
            ["b'220 ready' b'EHLO me\\r\\n'"; 3].join("\n")
        );
        assert_eq!(rig.calls().len(), 3);
    });
}

#[test]
fn half_close_is_passed_on_and_bulk_arrives_whole() {
    with_rig(|rig| {
        let _server = rig.tcp_server(&format!("{ADDRESS}:7000"), echo_at_the_end);
        let code = r#"
import random
for data in [b"", b"x", b"\0" + random.Random(1).randbytes(8 << 20)]:
    peer = dial("db.example.com", 7000)
    peer.sendall(data)
    peer.shutdown(socket.SHUT_WR)
    print(rest(peer) == data)"#;
        assert_eq!(rig.python("--allow db.example.com:7000", code).ok(), "True\nTrue\nTrue");
    });
}

#[test]
fn what_a_command_sends_as_it_ends_still_arrives() {
    with_rig(|rig| {
        let _server = rig.tcp_server(&format!("{ADDRESS}:7000"), |mut stream| {
            std::io::copy(&mut stream, &mut std::fs::File::create("/tmp/arrived").unwrap())
                .unwrap();
        });
        let code = "import os\npeer = dial('db.example.com', 7000)\npeer.sendall(b'last words')\nos._exit(0)";
        rig.python("--allow db.example.com:7000", code).ok();
        rig.sh("eventually 'grep -qs words /tmp/arrived'").ok();
    });
}

#[test]
fn other_blocked_tcp_is_reset() {
    with_rig(|rig| {
        let count = rig.tcp_server(&format!("{ADDRESS}:22"), |mut stream| {
            stream.write_all(b"SSH-2.0-test").unwrap()
        });
        let code =
            "print(ask('git.example.com', 22, b''), ask('git.example.com', 5432, b'\\0\\0'))";
        assert_eq!(rig.python("--allow git.example.com", code).ok(), "b'<reset>' b'<reset>'");
        assert_eq!(count(), 0);
        // If the reset comes before connect() has returned, the client tries its other address too.
        let mut calls = rig.calls();
        calls.dedup();
        assert_eq!(calls, ["Blocked tcp git.example.com:22", "Blocked tcp git.example.com:5432"]);
        assert_eq!(
            rig.python("--allow git.example.com:22", code).ok(),
            "b'SSH-2.0-test' b'<reset>'"
        );
    });
}

#[test]
fn the_sni_must_be_the_name_that_was_dialled() {
    with_rig(|rig| {
        let flags = "--allow api.example.com --allow other.example.org";
        let script = "curl -s --connect-to other.example.org:443:api.example.com:443 https://other.example.org
            status -k --connect-to 203.0.113.10:443:api.example.com:443 https://203.0.113.10";
        let output = rig.run(flags, script).ok();
        assert_has!(
            output,
            "the TLS server name other.example.org is not the host that was dialled"
        );
        assert!(output.ends_with("403"));
        assert_eq!(rig.https.connections(), 0);
        assert_eq!(rig.sh(script).ok(), "hello200");
    });
}

#[test]
fn a_hello_that_comes_late_or_in_pieces_is_checked_too() {
    with_rig(|rig| {
        let received = rig.tcp_server(&format!("{ADDRESS}:8443"), |mut stream| {
            let _ = std::io::copy(&mut stream, &mut std::fs::File::create("/tmp/arrived").unwrap());
        });
        let code = r#"
import time
out = ssl.MemoryBIO()
try:
    strict().wrap_bio(ssl.MemoryBIO(), out, server_hostname="other.example.org").do_handshake()
except ssl.SSLWantReadError:
    hello = out.read()
peer = dial("api.example.com", 8443)
while "Allowed" not in open("../logs/seen").read():
    time.sleep(0.02)
for piece in [hello[:1], hello[1:40], hello[40:]]:
    peer.sendall(piece)
    time.sleep(0.4)
peer.recv(1)"#;
        rig.write("../logs/seen", "");
        rig.sh("(eventually 'grep -qs protocol /tmp/events'; echo Allowed > ../logs/seen) >/dev/null 2>&1 &").ok();
        rig.python("--allow api.example.com:8443 --log /tmp/events --read ../logs", code).ok();
        assert_eq!((received(), rig.read("/tmp/arrived")), (1, String::new()));
        assert_has!(rig.reasons()[0], "other.example.org is not the host");
    });
}

#[test]
fn a_host_with_request_rules_takes_no_other_protocol() {
    with_rig(|rig| {
        let count = rig.tcp_server(&format!("{ADDRESS}:7000"), |stream| {
            drop(std::io::copy(&mut (&stream).take(1), &mut &stream))
        });
        let code = "print(ask('db.example.com', 7000, b'x'))";
        assert_eq!(rig.python("--allow 'GET db.example.com:7000/a'", code).ok(), "b'<reset>'");
        assert_eq!(rig.python("--secret TOKEN@db.example.com:7000", code).ok(), "b'<reset>'");
        assert_eq!(count(), 0);
        assert_eq!(rig.python("--allow db.example.com:7000", code).ok(), "b'x'");
    });
}

#[test]
fn the_next_address_is_tried_and_a_failure_says_why() {
    with_rig(|rig| {
        let script = "for name in fallback missing second; do curl -s -w ' %{http_code}\n' https://$name.example.com | tr -d '\n'; echo; done";
        let output = rig.run("--allow '*.example.com'", script).ok();
        let lines: Vec<_> = output.lines().collect();
        assert_eq!(lines[0], "hello 200");
        assert_has!(lines[1], "DNS has no address for it) 502");
        assert_has!(lines[2], "Connection refused (os error 111)) 502");
        assert_eq!(
            rig.events("result").iter().filter(|result| result["error"].is_string()).count(),
            2
        );
    });
}

#[test]
fn an_odd_record_version_does_not_get_a_hello_past_the_check() {
    with_rig(|rig| {
        let code = r#"print(ask("api.example.com", 443, b"\x16\4\1\0\5hello"))"#;
        assert_eq!(rig.python("--allow api.example.com", code).ok(), "b'<reset>'");
        assert_eq!((rig.https.connections(), rig.reasons()), (0, vec!["malformed TLS".into()]));
    });
}

#[test]
fn what_follows_urgent_data_is_not_held_back() {
    with_rig(|rig| {
        let _server = rig.tcp_server("127.0.0.1:7001", |mut stream| {
            let (mut all, mut buffer) = (Vec::new(), [0; 100]);
            while let Ok(length @ 1..) = stream.read(&mut buffer) {
                all.extend(&buffer[..length]);
                if all.ends_with(b"ABOR") {
                    stream.write_all(b"done").unwrap();
                }
            }
        });
        let code = r#"
connection = dial("localhost", 7001)
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
connection.sendall(b"\0ABOR")
assert connection.recv(4) == b"done"
for _ in range(200):
    connection.sendall(b"first")
    connection.sendall(b"!", socket.MSG_OOB)
    connection.sendall(b"ABOR")
    assert connection.recv(4) == b"done"
"#;
        rig.python("--allow localhost:7001", code).ok();
    });
}
