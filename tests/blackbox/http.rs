//! Plain HTTP and opened TLS, driven by real clients.

use std::sync::Arc;

use crate::assert_has;
use crate::rig::{Authority, Protocols, Rig, with_rig};

/// Opens TLS for `*.example.com`, where `second` has only HTTP/1.1.
fn inspected(rig: &Rig) -> crate::rig::Origin {
    rig.policy("[network]\nallow = ['*.example.com']\ninspect = ['*.example.com']");
    rig.origin("203.0.113.20:443", Some((rig.authority.clone(), Protocols::Http1Only)))
}

#[test]
fn each_side_picks_its_own_version() {
    with_rig(|rig| {
        let old = inspected(rig);
        let script = "for name in api second; do for version in --http1.1 --http2; do
            curl -sS $version -H 'Cookie: a=1' -H 'Cookie: b=2' -w ' %{http_version} ' https://$name.example.com/a%2fb?c=%20; done; done
            curl -sS --http2-prior-knowledge -w ' %{http_version}' http://api.example.com";
        assert_eq!(rig.run("", script).ok(), "hello 1.1 hello 2 hello 1.1 hello 2 hello 2");
        assert_eq!(rig.https.lines(), ["GET /a%2fb?c=%20 HTTP/2.0"; 2]);
        assert_eq!(old.lines(), ["GET /a%2fb?c=%20 HTTP/1.1"; 2]);
        assert_eq!(old.headers("cookie"), ["a=1; b=2"; 2]);
        assert_eq!(rig.http.lines(), ["GET / HTTP/2.0"]);
    });
}

#[test]
fn upstream_connections_outlive_their_clients() {
    with_rig(|rig| {
        let old = inspected(rig);
        rig.run("", "for n in 1 2 3; do status https://api.example.com; status https://second.example.com; status http://api.example.com; done").ok();
        assert_eq!(
            [&rig.https, &old, &rig.http]
                .map(|origin| (origin.connections(), origin.requests().len())),
            [(1, 3); 3]
        );
        assert_eq!(rig.events("result").iter().filter(|result| result["status"] == 200).count(), 9);
    });
}

#[test]
fn python_with_strict_checks_node_and_git_trust_the_proxy() {
    with_rig(|rig| {
        inspected(rig);
        let code = "import urllib.request\nprint(urllib.request.urlopen('https://api.example.com/python', context=strict()).read())";
        assert_eq!(rig.python("", code).ok(), "b'hello'");
        assert_eq!(rig.calls(), ["Allowed https api.example.com:443 GET /python"]);
        let node = r#"node -e 'fetch("https://api.example.com/node").then(r => r.text()).then(console.log)'"#;
        assert_eq!(rig.run("", node).ok(), "hello");
        assert_eq!(rig.calls(), ["Allowed https api.example.com:443 GET /node"]);
        assert_eq!(rig.run("", "env -i curl -sS https://api.example.com").ok(), "hello");

        rig.sh("git init -q /tmp/source && cd /tmp/source && echo cloned > file && git add file &&
            git -c user.name=test -c user.email=test@example.com commit -qm first &&
            git clone -q --bare . ~/files/repo.git && git -C ~/files/repo.git update-server-info")
            .ok();
        let clone =
            "git clone -q https://git.example.com/files/repo.git && cat repo/file && rm -rf repo";
        assert_eq!(rig.run("", clone).ok(), "cloned");
        assert_eq!(
            rig.calls()[0],
            "Allowed https git.example.com:443 GET /files/repo.git/info/refs"
        );
    });
}

#[test]
fn bodies_stream_both_ways_with_trailers() {
    with_rig(|rig| {
        inspected(rig);
        // Each side waits for the other's piece, so any buffering would hang this.
        rig.write("duplex.js", r#"
            const host = process.argv[2], session = require("http2").connect(`https://${host}`);
            const headers = { ":method": "POST", ":path": "/duplex", te: "trailers", trailer: "x-last" };
            const stream = session.request(headers, { waitForTrailers: true });
            stream.on("wantTrailers", () => stream.sendTrailers({ "x-last": "bye" }));
            stream.on("data", (data) => { console.log(`${data}`); `${data}` == "one" ? stream.write("two") : stream.end(); });
            stream.on("trailers", (trailers) => console.log(trailers["x-last"]));
            stream.on("close", () => session.close());
            stream.write("one");"#);
        for host in ["api", "second"] {
            assert_eq!(
                rig.run("", &format!("node duplex.js {host}.example.com")).ok(),
                "one\ntwo\nbye",
                "{host}"
            );
        }
        let code = r#"
peer = tls("api.example.com")
peer.sendall(b"POST /duplex HTTP/1.1\r\nHost: api.example.com\r\nConnection: close\r\nTE: trailers\r\n"
    b"Trailer: x-last\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n")
seen = b""
while b"one" not in seen:
    seen += peer.recv(999)
peer.sendall(b"0\r\nx-last: bye\r\n\r\n")
print(rest(peer).lower())"#;
        assert_has!(rig.python("", code).ok(), r"0\r\nx-last: bye\r\n\r\n");
    });
}

#[test]
fn large_bodies_are_not_cut() {
    with_rig(|rig| {
        let script = "curl -sS https://api.example.com/megabytes/128 | wc -c
            head -c 134217728 /dev/zero | curl -sS --http1.1 -T - https://api.example.com/count";
        assert_eq!(rig.run("--secret TOKEN@api.example.com", script).ok(), "134217728\n134217728");
        let results = rig.events("result");
        assert_eq!(
            (&results[0]["bytes_received"], &results[1]["bytes_sent"]),
            (&134217728.into(), &134217728.into())
        );
    });
}

#[test]
fn a_client_that_is_still_sending_gets_its_refusal() {
    with_rig(|rig| {
        let script = "head -c 4000000 /dev/zero > body; for version in --http1.1 --http2; do for host in api.example.com example.org; do
            status $version -H Expect: --data-binary @body https://$host; status $version -d x https://$host; done; done";
        assert_eq!(rig.run("--allow 'GET api.example.com'", script).ok(), ["403"; 8].join(" "));
    });
}

#[test]
fn an_abort_stays_an_abort() {
    with_rig(|rig| {
        inspected(rig);
        let script = "for name in api second; do for version in --http1.1 --http2; do
            curl -s $version https://$name.example.com/abort -o /dev/null && echo complete || echo cut; done; done";
        assert_eq!(rig.run("", script).ok(), ["cut"; 4].join("\n"));
        assert!(rig.events("result").iter().all(|result| result["error"].is_string()));
    });
}

#[test]
fn a_reused_connection_cannot_name_another_host() {
    with_rig(|rig| {
        inspected(rig);
        let code = r#"
import re
requests = [b"GET /1 HTTP/1.1\r\nHost: api.example.com", b"GET /2 HTTP/1.1\r\nHost: www.example.com",
    b"GET http://www.example.com/3 HTTP/1.1\r\nHost: api.example.com", b"GET /4 HTTP/1.1\r\nHost: api.example.com:81",
    b"GET /5 HTTP/1.1\r\nHost: api.example.com\r\nHost: www.example.com", b"CONNECT api.example.com:443 HTTP/1.1",
    b"GET /6 HTTP/1.1\r\nHost: API.example.com.\r\nConnection: close"]
for peer in [tls("api.example.com"), dial("api.example.com", 80)]:
    peer.sendall(b"".join(request + b"\r\n\r\n" for request in requests))
    print(b" ".join(re.findall(rb"HTTP/1.1 (\d+)", rest(peer))).decode())"#;
        assert_eq!(rig.python("", code).ok(), ["200 403 403 403 403 403 200"; 2].join("\n"));
        assert_eq!(rig.https.lines(), ["GET /1 HTTP/2.0", "GET /6 HTTP/2.0"]);
        assert_eq!(rig.http.lines(), ["GET /1 HTTP/1.1", "GET /6 HTTP/1.1"]);
        assert_eq!(
            rig.run("", "status --http2 -H 'Host: www.example.com' https://api.example.com").ok(),
            "403"
        );
    });
}

#[test]
fn a_request_rule_holds_against_dot_segments_and_encoded_slashes() {
    with_rig(|rig| {
        let flags = "--allow 'GET api.example.com/repos/acme/**' --allow 'POST api.example.com/users/*/star'";
        let refused = [
            "/repos/other/x",
            "/repos/acme/../other",
            "/repos/acme/%2e%2E/other",
            "/repos/acme/..%2fother",
            "/repos/acme/..;/other",
            "/repos/acme%2f..%2fother",
            "/repos/acmex",
        ];
        let gets: String = refused
            .map(|path| format!("status --path-as-is 'https://api.example.com{path}'; "))
            .concat();
        let script = format!(
            "{gets} status -d x https://api.example.com/users/a%2Fb/star; status -d x https://api.example.com/repos/acme/x"
        );
        assert_eq!(rig.run(flags, &script).ok(), ["403"; 9].join(" "));
        assert_eq!(rig.https.connections(), 0);
        let script = "status 'https://api.example.com/repos/acme/@a%2fb?q=../x'; status -d x https://api.example.com/users/a/star";
        assert_eq!(rig.run(flags, script).ok(), "200 200");
        assert_eq!(rig.https.lines()[0], "GET /repos/acme/@a%2fb?q=../x HTTP/2.0");
        assert_eq!(rig.events("network")[1]["rule"], "POST api.example.com/users/*/star");
    });
}

#[test]
fn a_second_request_cannot_ride_in_the_first_ones_framing() {
    with_rig(|rig| {
        let code = r#"
hidden = b"GET /admin HTTP/1.1\r\nHost: api.example.com\r\n\r\n"
head = b"POST /count HTTP/1.1\r\nHost: api.example.com\r\nConnection: close, content-length\r\n"
print(ask("api.example.com", 80, head + b"Content-Length: %d\r\n\r\n" % len(hidden) + hidden)[:12])
chunked = b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(hidden), hidden)
ask("api.example.com", 80, head + chunked)"#;
        assert_eq!(
            rig.python("--allow 'POST api.example.com/count'", code).ok(),
            "b'HTTP/1.1 200'"
        );
        assert!(rig.http.lines().iter().all(|line| line == "POST /count HTTP/1.1"));
        assert!(rig.http.headers("content-length").iter().all(String::is_empty));
    });
}

#[test]
fn an_origin_with_an_unknown_ca_gets_nothing_until_the_ca_is_listed() {
    with_rig(|rig| {
        let stranger = Arc::new(Authority::new("stranger"));
        let origin = rig.origin("203.0.113.20:443", Some((stranger.clone(), Protocols::Both)));
        let (flags, script) = (
            "--secret TOKEN@second.example.com",
            r#"curl -sk -H "Authorization: $TOKEN" -w %{http_code} https://second.example.com"#,
        );
        assert_has!(rig.run(flags, script).ok(), "list it in network.ca_files)\n502");
        assert_eq!(origin.requests().len(), 0);
        rig.write(
            "corp.pem",
            format!(
                "-----BEGIN PRIVATE KEY-----\nbWFkZS11cA==\n-----END PRIVATE KEY-----\n{}",
                stranger.pem()
            ),
        );
        rig.policy("[network]\nca_files = ['corp.pem']");
        assert_eq!(rig.run(flags, script).ok(), "hello200");
        let tunnelled = "curl -sS https://second.example.com; ! grep PRIVATE $SSL_CERT_FILE";
        assert_eq!(rig.run("--allow second.example.com", tunnelled).ok(), "hello");
    });
}

#[test]
fn malformed_traffic_is_logged_and_harms_no_other_connection() {
    with_rig(|rig| {
        inspected(rig);
        let code = r#"
healthy = tls("api.example.com")
socket.socket(type=socket.SOCK_DGRAM).sendto(b"\xff" * 40, ("127.0.0.53", 53))
ask("127.0.0.53", 53, b"\0\3abc")
ask("api.example.com", 443, b"\x16\3\1\0\5\1\0\0\1\xff")
ask("api.example.com", 80, b"\0 not http\r\n\r\n")
ask("api.example.com", 80, b"GET / HTTP/1.1\r\nBad Header\r\n\r\n")
ask("api.example.com", 80, b"GET / HTTP/1.1\r\nLong: " + b"a" * 300000)
ask("api.example.com", 80, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\1\4\0\0\0\0\0x")
healthy.sendall(b"GET / HTTP/1.0\r\n\r\n")
print(rest(healthy)[-5:], socket.gethostbyname("www.example.com")[:7])"#;
        assert_eq!(rig.python("", code).ok(), "b'hello' 198.18.");
        let kinds: Vec<_> = rig
            .reasons()
            .iter()
            .map(|reason| reason.split(':').next().unwrap().to_owned())
            .collect();
        assert_eq!(
            kinds,
            [&["malformed DNS message"; 2][..], &["malformed TLS"], &["malformed HTTP"; 4]]
                .concat()
        );
        assert_eq!(rig.http.connections(), 0);
    });
}

#[test]
fn a_head_request_gets_its_refusal_or_its_failure_with_no_body() {
    with_rig(|rig| {
        let script = "for version in --http1.1 --http2; do
            status -I $version https://example.org; status -I $version https://api.example.com:444; done";
        let output = rig.run("--secret TOKEN@api.example.com:444", script);
        assert_has!(
            output.stderr,
            "api.example.com:444 is allowed, but a call to it failed (cannot connect"
        );
        assert_eq!(output.ok(), "403 502 403 502");
    });
}

#[test]
fn clients_that_stop_reading_hold_up_no_other() {
    with_rig(|rig| {
        inspected(rig);
        let code = r#"
def get(path):
    peer = tls("api.example.com")
    peer.sendall(b"GET %s HTTP/1.1\r\nHost: api.example.com\r\nConnection: close\r\n\r\n" % path)
    peer.recv(1)
    return peer
paused = [get(b"/megabytes/40") for _ in range(4)]
print(len(rest(get(b"/megabytes/40"))) >> 20)"#;
        assert_eq!(rig.python("", code).ok(), "40");
        assert_eq!(rig.https.connections(), 1);
    });
}

#[test]
fn a_connection_that_fails_is_in_the_summary_whatever_its_protocol() {
    with_rig(|rig| {
        // The server speaks first on port 22, and the client on port 5432.
        for (port, first) in [(22, ":"), (5432, "printf '\\0\\0' >&3")] {
            let script = format!("exec 3<>/dev/tcp/a.example.com/{port}; {first}; cat <&3");
            rig.write("client", script);
            let output = rig.run(&format!("--allow a.example.com:{port}"), "bash client");
            assert_has!(
                output.stderr,
                &format!(
                    "a.example.com:{port} is allowed, but a call to it failed (cannot connect"
                )
            );
        }
    });
}

#[test]
fn a_response_that_is_broken_off_is_in_the_summary() {
    with_rig(|rig| {
        let _origin = rig.tcp_server("203.0.113.10:8000", |mut stream| {
            assert!(std::io::Read::read(&mut stream, &mut [0; 1000]).unwrap() > 0);
            let start = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf";
            std::io::Write::write_all(&mut stream, start).unwrap();
        });
        let output = rig.run("--allow a.example.com:8000", "curl -s a.example.com:8000");
        assert_eq!((output.status, &*output.stdout), (18, "half"));
        assert_has!(output.stderr, "a.example.com:8000 is allowed, but a call to it failed (");
    });
}
