//! What the HTTP and WebSocket RFCs ask of an intermediary, at the level of bytes.

use crate::assert_has;
use crate::rig::{PYTHON, Rig, SECRET, with_rig};

/// A server of HTTP/1.1 alone. It prints each request, and sends `answers[path]` as it is.
const ORIGIN: &str = r#"
import os, socket, ssl, subprocess, sys, threading
def serve() -> None:
    while True:
        with context.wrap_socket(server.accept()[0], server_side=True) as peer:
            request = b""
            while not request.endswith(b"\r\n0\r\n" if b"chunked" in request else b"\r\n\r\n"):
                request += peer.recv(1)
            while not request.endswith(b"\r\n\r\n"):
                request += peer.recv(1)
            print(request.decode().lower(), file=sys.stderr, flush=True)
            peer.sendall(answers[request.split()[1].decode()].replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("../origin.pem")
server = socket.create_server(("203.0.113.20", 8443))
threading.Thread(target=serve, daemon=True).start()
sys.exit(subprocess.call(["sandbox", "run", "--secret", "TOKEN@second.example.com:8443", "--", "sh", "-c", os.environ["INNER"]]))
"#;
const URL: &str = "https://second.example.com:8443";

/// Sends one HTTP/2 request with exactly these fields, and waits for its response to begin.
const HTTP2: &str = r#"
def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload
def request(host: str, port: int, method: bytes, *fields: tuple[bytes, bytes]) -> None:
    context = strict()
    context.set_alpn_protocols(["h2"])
    peer = context.wrap_socket(dial(host, port), server_hostname=host)
    start = [(b":method", method), (b":scheme", b"https"), (b":authority", host.encode()), (b":path", b"/")]
    block = b"".join(bytes([0, len(name)]) + name + bytes([len(value)]) + value for name, value in [*start, *fields])
    peer.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"") + frame(1, 5, 1, block))
    frames = peer.makefile("rb")
    while (head := frames.read(9))[3] != 1:
        frames.read(int.from_bytes(head[:3], "big"))
"#;

/// What the script prints, and what the origin was sent. `answers` is a Python dictionary.
fn against(rig: &Rig, answers: &str, script: &str) -> (String, String) {
    rig.write("../origin.pem", rig.authority.issue("second.example.com"));
    rig.write("../origin.py", format!("import gzip\nanswers = {answers}{ORIGIN}"));
    let output = rig.sh_with("python3 ../origin.py", script);
    (output.ok(), output.stderr)
}

#[test]
fn a_length_that_is_said_twice_goes_on_once_and_none_goes_with_204() {
    with_rig(|rig| {
        let answers = r#"{"/list": b"HTTP/1.1 206 Part\r\nContent-Length: 2, 2\r\n\r\nok",
            "/none": b"HTTP/1.1 204 None\r\nContent-Length: 2\r\n\r\n",
            "/unlike": b"HTTP/1.1 200 OK\r\nContent-Length: 2, 3\r\n\r\nok"}"#;
        let script = format!(
            "for version in --http1.1 --http2; do
                curl -sS $version -w '[%header{{content-length}}] ' {URL}/list {URL}/none; status $version {URL}/unlike; done"
        );
        assert_eq!(against(rig, answers, &script).0, ["ok[2] [] 502"; 2].join(" "));
    });
}

#[test]
fn an_http2_request_becomes_sound_http1() {
    with_rig(|rig| {
        let code = r#"
request("second.example.com", 8443, b"POST")
request("second.example.com", 8443, b"DELETE", (b"content-length", b"0"), (b"content-length", b"0"))"#;
        rig.write("client.py", format!("{}{HTTP2}{code}", PYTHON));
        let (_, sent) = against(rig, r#"{"/": b"HTTP/1.1 204 None\r\n\r\n"}"#, "python3 client.py");
        let lengths = |start: &str| {
            let head = sent.split("\r\n\r\n").find(|head| head.contains(start)).unwrap();
            head.matches("content-length: 0").count()
        };
        assert_eq!((lengths("post / http/1.1"), lengths("delete / http/1.1")), (1, 1), "{sent}");
    });
}

#[test]
fn white_space_around_a_value_is_not_sent_on() {
    with_rig(|rig| {
        let code = r#"request("api.example.com", 443, b"GET", (b"x-padded", b" a b\t"))"#;
        rig.python(SECRET, &format!("{HTTP2}{code}")).ok();
        assert_eq!(rig.https.headers("x-padded"), ["a b"]);
    });
}

#[test]
fn each_form_of_target_is_taken_only_where_it_belongs() {
    with_rig(|rig| {
        let code = r#"
import re
lines = [b"GET https://api.example.com?a", b"OPTIONS *", b"GET *", b"GET api.example.com"]
for peer in [tls("api.example.com"), dial("api.example.com", 80)]:
    peer.sendall(b"".join(line + b" HTTP/1.1\r\nHost: api.example.com\r\n\r\n" for line in lines) + b"GET / HTTP/1.0\r\n\r\n")
    print(b" ".join(re.findall(rb"HTTP/1.. (\d+)", rest(peer))).decode())"#;
        assert_eq!(rig.python(SECRET, code).ok(), "200 200 403 403 200\n403 200 403 403 200");
        assert_eq!(rig.https.lines(), ["GET /?a HTTP/2.0", "OPTIONS * HTTP/2.0", "GET / HTTP/2.0"]);
        assert_eq!(rig.http.lines(), ["OPTIONS * HTTP/1.1", "GET / HTTP/1.1"]);
    });
}

#[test]
fn a_secrets_host_is_not_asked_to_repeat_a_request() {
    with_rig(|rig| {
        rig.secret_policy("");
        let script = r#"for how in '-X TRACE' '-X trace' '-d x -H X-HTTP-Method-Override:TRACE'; do
            status $how -H "Authorization: $TOKEN" https://api.example.com; done; status -X TRACE http://www.example.com"#;
        assert_eq!(rig.run("", script).ok(), "403 403 403 200");
        assert_eq!((rig.https.connections(), rig.http.connections()), (0, 1));
    });
}

#[test]
fn a_trailer_carries_nothing_past_the_checks_of_the_head() {
    with_rig(|rig| {
        let names = "authorization cookie host keep-alive x-http-method-override x-api-key";
        let code = format!(
            r#"
names = b"{names}".split()
peer = strict().wrap_socket(dial("second.example.com", 8443), server_hostname="second.example.com")
peer.sendall(b"POST / HTTP/1.1\r\nHost: second.example.com\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n"
    + b"Trailer: " + b", ".join(names) + b"\r\n\r\n1\r\na\r\n0\r\n" + b"".join(name + b": theirs\r\n" for name in names) + b"\r\n")
print(rest(peer)[:12].decode())"#
        );
        rig.write("client.py", format!("{}{code}", PYTHON));
        let answers = r#"{"/": b"HTTP/1.1 204 None\r\n\r\n"}"#;
        let (status, sent) = against(rig, answers, "python3 client.py");
        assert_eq!(status, "HTTP/1.1 204");
        assert_has!(sent, "\r\na\r\n0\r\nx-api-key: theirs\r\n\r\n");
        rig.policy("[secrets.OTHER]\nhosts = ['second.example.com:8443']\nfrom.env = 'TOKEN'\nexclusive = true");
        assert_has!(against(rig, answers, "python3 client.py").1, "\r\na\r\n0\r\n\r\n");
    });
}

#[test]
fn a_response_keeps_only_the_trailers_that_still_hold() {
    with_rig(|rig| {
        let answers = r#"{"/": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Encoding: gzip\r\n\r\n"
            + b"%x\r\n%s\r\n" % (len(body := gzip.compress(b"hello")), body)
            + b"0\r\nKeep-Alive: timeout=5\r\nContent-Digest: sha-256=:AA==:\r\nX-Last: bye\r\n\r\n"}"#;
        let script = format!(
            r#"node -e 'const session = require("http2").connect("{URL}"), stream = session.request();
                stream.on("trailers", (trailers) => console.log(...Object.keys(trailers)));
                stream.on("close", () => session.close()).resume()'"#
        );
        assert_eq!(against(rig, answers, &script).0, "x-last content-digest");
    });
}

#[test]
fn interim_responses_are_passed_over_and_a_head_keeps_its_length() {
    with_rig(|rig| {
        let answers = r#"{"/hints": b"HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
            "/head": b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n",
            "/folded": b"HTTP/1.1 200 OK\r\nX-Long: a\r\n b\r\nContent-Length: 0\r\n\r\n"}"#;
        let script = format!(
            "for version in --http1.1 --http2; do curl -sS $version {URL}/hints
                curl -sSI $version -o /dev/null -w '[%header{{content-length}}] ' {URL}/head; status $version {URL}/folded; done"
        );
        assert_eq!(against(rig, answers, &script).0, ["ok[7] 502"; 2].join(" "));
    });
}

#[test]
fn a_websocket_extension_that_was_not_offered_fails_the_handshake() {
    with_rig(|rig| {
        let answers = r#"{"/": b"HTTP/1.1 101 Yes\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"}"#;
        let script = format!(
            "curl -s --http1.1 -H 'Connection: upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Extensions: permessage-deflate' {URL}; true"
        );
        let (answer, sent) = against(rig, answers, &script);
        assert_has!(answer, "a WebSocket extension that was not offered");
        assert!(sent.contains("upgrade: websocket") && !sent.contains("permessage"), "{sent}");
    });
}

#[test]
fn a_client_inside_gets_a_quick_key_exchange_if_it_has_one() {
    with_rig(|rig| {
        for (groups, chosen, hellos) in [
            ("X25519:P-384", "X25519", 1),
            ("P-256:P-384", "prime256v1", 1),
            ("P-384:X25519", "X25519", 2),
            ("P-384", "secp384r1", 1),
        ] {
            let script =
                format!("openssl s_client -msg -groups {groups} api.example.com:443 < /dev/null");
            let told = rig.run(SECRET, &script).ok();
            assert_eq!(told.matches("ClientHello").count(), hellos, "{told}");
            assert_has!(told.lines().find(|line| line.contains("Temp Key")).unwrap(), chosen);
        }
    });
}
