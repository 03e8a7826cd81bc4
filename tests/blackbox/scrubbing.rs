//! Responses from a secret's hosts lose its value, and are otherwise as they were sent.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::assert_has;
use crate::rig::{ADDRESS, KEY, PLACEHOLDER, Rig, SECRET, with_rig};

/// Files for the origin to serve: `NAME` as it is, and `NAME.CODINGS` for each that it returns.
fn compress(rig: &Rig, name: &str) -> [&'static str; 8] {
    let script = r#"cd ../served; deflate() { python3 -c "import sys, zlib; z = zlib.compressobj(wbits=$1)
sys.stdout.buffer.write(z.compress(sys.stdin.buffer.read()) + z.flush())"; }
        twice() { head -c 20 $f | $1; tail -c +21 $f | $1; }
        gzip < $f > $f.gzip; deflate 15 < $f > $f.deflate; brotli -q 4 < $f > $f.br; zstd < $f > $f.zstd
        twice gzip > $f.x-gzip; deflate -15 < $f > $f.Deflate; twice zstd > $f.ZSTD; brotli -q 4 < $f.gzip > $f.gzip,br"#;
    rig.sh(&format!("set -e; f={name}; {script}")).ok();
    ["gzip", "deflate", "br", "zstd", "x-gzip", "Deflate", "ZSTD", "gzip,br"]
}

#[test]
fn a_value_that_comes_back_is_scrubbed_wherever_it_is() {
    with_rig(|rig| {
        let script = r#"for version in --http1.1 --http2; do
            curl -sSi $version --compressed -H "Authorization: $TOKEN" "https://api.example.com/reflect?$TOKEN"; echo
            curl -sSi $version -H 'TE: trailers' -H "Authorization: $TOKEN" https://api.example.com/drip; echo; done"#;
        let output = rig.run(SECRET, script).ok();
        assert!(!output.contains(KEY) && output.matches(PLACEHOLDER).count() == 10, "{output}");
        assert_eq!(
            rig.events("result")
                .iter()
                .map(|result| result["scrubbed"].as_u64().unwrap())
                .collect::<Vec<_>>(),
            [3, 2, 3, 2]
        );
        let basic =
            r#"curl -sS -u "git:$TOKEN" https://api.example.com/drip | cut -c7- | base64 -d"#;
        assert_eq!(rig.run(SECRET, basic).ok(), format!("git:{PLACEHOLDER}"));
    });
}

#[test]
fn a_status_line_and_a_header_name_are_scrubbed_too() {
    with_rig(|rig| {
        let _server = rig.tcp_server(&format!("{ADDRESS}:8000"), |mut stream| {
            use std::io::{Read, Write};
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            write!(stream, "HTTP/1.1 401 bad key {KEY}\r\nX-{KEY}: 1\r\n\r\n").unwrap();
        });
        let output = rig
            .run(
                "--secret TOKEN@http://api.example.com:8000",
                "curl -si http://api.example.com:8000",
            )
            .ok();
        assert!(
            output.starts_with(&format!("HTTP/1.1 401 bad key {PLACEHOLDER}"))
                && !output.to_lowercase().contains(&KEY.to_lowercase()),
            "{output}"
        );
        assert_eq!(rig.events("result")[0]["scrubbed"], 2);
    });
}

#[test]
fn a_websocket_is_swapped_at_the_handshake_and_scrubbed_after_it() {
    with_rig(|rig| {
        let code = r#"
import os
peer = tls("api.example.com")
peer.sendall(b"GET /socket HTTP/1.1\r\nHost: api.example.com\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Extensions: permessage-deflate\r\nAuthorization: " + os.environb[b"TOKEN"] + b"\r\n\r\n")
stream = peer.makefile("rb")
print(stream.readline().split()[1])
while stream.readline().strip():
    pass
def message():
    first, length = stream.read(2)
    return stream.read(length) + (b"" if first & 0x80 else message())
print(message().decode())
peer.sendall(b"\x81\x84\0\0\0\0ping")
print(message())"#;
        assert_eq!(rig.python(SECRET, code).ok(), format!("b'101'\n{PLACEHOLDER}\nb'ping'"));
        assert_eq!(
            (rig.https.headers("authorization"), rig.https.headers("sec-websocket-extensions")),
            (vec![KEY.into()], vec![String::new()])
        );
    });
}

#[test]
fn a_good_guess_at_the_value_comes_back_in_the_same_pieces_as_a_bad_one() {
    with_rig(|rig| {
        let code = format!(
            r#"
for guess in [b"{}", b"wrong-one"]:
    peer = tls("api.example.com")
    peer.sendall(b"GET /reflect?%s HTTP/1.1\r\nHost: api.example.com\r\nConnection: close\r\n\r\n" % guess)
    print(rest(peer).split(b"\r\n\r\n", 1)[1].replace(guess, b"GUESS"))"#,
            &KEY[..9]
        );
        let output = rig.python(SECRET, &code).ok();
        let (good, bad) = output.split_once('\n').unwrap();
        assert!(good == bad && good.contains("/reflect?GUESS"), "{output}");
    });
}

#[test]
fn a_stream_that_pauses_delivers_all_but_the_start_of_a_value() {
    with_rig(|rig| {
        let (front, back) = KEY.split_at(10);
        let code = format!(
            r#"
peer = tls("api.example.com")
peer.sendall(b"POST /duplex HTTP/1.1\r\nHost: api.example.com\r\nTransfer-Encoding: chunked\r\n\r\n")
for piece, awaited in [(b"one", b"one\r\n"), (b"two {front}", b"two \r\n"), (b"{back}\n", b"{PLACEHOLDER}\n\r\n")]:
    peer.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
    seen = b""
    while not seen.endswith(awaited):
        seen += peer.recv(999)
    print(b"{front}" in seen)"#
        );
        assert_eq!(rig.python(SECRET, &code).ok(), "False\nFalse\nFalse");
    });
}

#[test]
fn a_value_is_found_as_real_encoders_write_it() {
    with_rig(|rig| {
        let encode = r#"
import base64, html, json, os, urllib.parse as url
value = os.environ["ODD"]
raw = value.encode()
print(value, json.dumps(value), json.dumps(value).replace("/", "\\/"), html.escape(value), raw.hex(), raw.hex().upper(),
    url.quote(value), url.quote_plus(value), url.quote(url.quote(value, safe=""), safe=""), sep="\n")
for front in [b"", b"a", b"ab"]:
    for encoded in [base64.b64encode(front + raw), base64.urlsafe_b64encode(front + raw)]:
        print(encoded.decode(), url.quote(encoded, safe=""), sep="\n")"#;
        rig.write("encode.py", encode);
        rig.write("../served/echo", "");
        let script = r#"export ODD='made/up+"<é>&?>~ key\'; python3 encode.py > ../served/echo
            sandbox run --secret ODD@api.example.com -- curl -sS 'https://api.example.com/served/echo?piece=3'"#;
        let output = rig.sh(script).ok();
        let rests = output
            .lines()
            .map(|line| line.replace("%3D", "").replace("sandbox:resolve:env:ODD", ""));
        assert!(rests.map(|rest| rest.len()).all(|left| left <= 6), "{output}");
        assert_eq!(
            (output.lines().count(), &rig.events("result")[0]["scrubbed"]),
            (21, &21.into())
        );
    });
}

#[test]
fn a_match_that_the_command_has_shaped_cannot_use_up_the_start_of_a_value() {
    with_rig(|rig| {
        rig.write("../served/twice", BASE64_STANDARD.encode(format!("uuu:{KEY}{KEY}")));
        let script = r#"curl -sS -u "uuu:${TOKEN}m" https://api.example.com/served/twice"#;
        let output = rig.run(SECRET, script).ok();
        assert!(!output.contains(&BASE64_STANDARD.encode(&KEY[1..19])), "{output}");
        assert_eq!(rig.events("result")[0]["scrubbed"], 2);
    });
}

#[test]
fn a_compressed_response_is_scrubbed_whether_or_not_it_was_asked_for() {
    with_rig(|rig| {
        let text = |key| format!("the key is {key}, {}and again {key}", "and so on, ".repeat(9000));
        rig.write("../served/text", text(KEY));
        rig.write("expected", text(PLACEHOLDER));
        let codings = compress(rig, "text").join(" ");
        let script = format!(
            r#"for coding in {codings}; do for flags in --http1.1 '--http2 --compressed'; do for piece in 1 99999; do
            curl -sS $flags "https://api.example.com/served/text.$coding?content-encoding=$coding&piece=$piece" | cmp - expected >&2 || exit
            done; done; done"#
        );
        rig.run(SECRET, &script).ok();
        let results = rig.events("result");
        assert!(
            results.len() == 32 && results.iter().all(|result| result["scrubbed"] == 2),
            "{results:?}"
        );
    });
}

#[test]
fn a_response_with_no_match_arrives_with_the_same_bytes() {
    with_rig(|rig| {
        rig.write("../served/noise", "");
        let fill = "import random, sys; random.seed(1); sys.stdout.buffer.write(random.randbytes(1500000))";
        rig.sh(&format!("python3 -c '{fill}' | tee noise > ../served/noise")).ok();
        let codings = compress(rig, "noise").join(" ");
        let script = format!(
            r#"set -e; curl -sS 'https://api.example.com/served/noise?content-length=1500000' | cmp - noise
            for coding in {codings}; do
            curl -sS "https://api.example.com/served/noise.$coding?content-encoding=$coding" | cmp - ../served/noise.$coding; done"#
        );
        rig.run(&format!("{SECRET} --read ../served"), &script).ok();
        assert!(
            rig.events("result")
                .iter()
                .all(|result| result.get("scrubbed").or(result.get("error")).is_none())
        );
    });
}

#[test]
fn a_response_that_cannot_be_searched_is_withheld() {
    with_rig(|rig| {
        rig.write("../served/text", KEY);
        let script = r#"for query in 'content-encoding=gzip&status=206' grpc-encoding=gzip \
            content-encoding=gzip,gzip,gzip,gzip; do status "$SCHEME://api.example.com/served/text?$query"; done"#;
        let output = rig.run(SECRET, &format!("SCHEME=https; {script}"));
        assert_eq!(output.ok(), "502 502 502");
        assert_has!(output.stderr, "only a range of something compressed");
        let control = rig.run("--allow api.example.com", &format!("SCHEME=http; {script}"));
        assert_eq!(control.ok(), "206 200 200");
    });
}

#[test]
fn a_body_that_is_cut_short_stays_an_abort_and_shows_no_part_of_a_value() {
    with_rig(|rig| {
        rig.write("../served/text", format!("{}\n{}", "a".repeat(99), &KEY[..20]));
        let codings = compress(rig, "text").join(" ");
        rig.sh("cd ../served; truncate -s -1 text.*").ok();
        let script = format!(
            r#"for version in --http1.1 --http2; do try() {{ curl -s $version "https://api.example.com/$1" && echo whole; }}
            try abort; try 'served/text?content-length=999'
            for coding in {codings}; do try "served/text.$coding?content-encoding=$coding"; done; done; true"#
        );
        let old = "curl -s -0 'http://api.example.com/served/text?content-length=2000000' > /dev/null; echo $?";
        assert_eq!(rig.run("--secret TOKEN@http://api.example.com", old).ok(), "18");
        let output = rig.run(SECRET, &script).ok();
        assert!(
            output.contains("aaa\n") && !output.contains("whole") && !output.contains("made"),
            "{output}"
        );
        assert_eq!(
            rig.events("result").iter().filter(|result| result["error"].is_string()).count(),
            20
        );
    });
}

#[test]
fn lengths_stay_right() {
    with_rig(|rig| {
        rig.write("../served/text", format!("<{KEY}>"));
        let (sent, scrubbed) = (KEY.len() + 2, PLACEHOLDER.len() + 2);
        let masked = format!("<{}> {sent}", "*".repeat(KEY.len()));
        let script = format!(
            r#"get() {{ curl -sS --http1.1 -w ' %header{{content-length}}\n' "$@"; }}; url='https://api.example.com/served/text?content-length={sent}'
            get "$url"; get "$url&status=206"; get "$url&content-type=application/grpc"; get -I -o /dev/null "$url"
            get -I -o /dev/null "$url&content-encoding=gzip""#
        );
        let output = rig.run(SECRET, &script).ok();
        assert_eq!(
            output,
            format!("<{PLACEHOLDER}> {scrubbed}\n{masked}\n{masked}\n {sent}\n {sent}")
        );
    });
}

#[test]
fn a_line_that_trickles_in_is_passed_on_before_it_ends() {
    with_rig(|rig| {
        let _server = rig.tcp_server(&format!("{ADDRESS}:8000"), |mut stream| {
            use std::io::{Read, Write};
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 2000000\r\n\r\n").unwrap();
            // It then aborts, which loses all that is still held.
            for _ in 0..100 {
                stream.write_all(b".").unwrap();
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        let output = rig.run(
            "--secret TOKEN@http://api.example.com:8000",
            "curl -s http://api.example.com:8000",
        );
        assert_eq!((output.status, output.stdout.get(..10)), (18, Some("..........")));
    });
}

#[test]
fn a_compressed_event_arrives_before_the_next_is_sent() {
    with_rig(|rig| {
        let _server = rig.tcp_server(&format!("{ADDRESS}:8000"), |mut stream| {
            use std::io::{Read, Write};
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            let event = format!("data: {KEY}\n\n");
            // A zlib header, and one stored block that is not the last.
            let block = [0x78, 0x01, 0, event.len() as u8, 0, !event.len() as u8, 0xff];
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Encoding: deflate\r\n\r\n").unwrap();
            stream.write_all(&[&block, event.as_bytes()].concat()).unwrap();
            let _ = stream.read(&mut [0]);
        });
        let code = "import urllib.request\nprint(urllib.request.urlopen('http://api.example.com:8000', timeout=20).readline())";
        let output = rig.python("--secret TOKEN@http://api.example.com:8000", code).ok();
        assert_eq!(output, format!(r"b'data: {PLACEHOLDER}\n'"));
    });
}

#[test]
fn a_body_that_unpacks_to_far_more_takes_little_memory() {
    with_rig(|rig| {
        rig.write("../served/bomb", "");
        rig.sh("head -c 120M /dev/zero | zstd > ../served/bomb").ok();
        let inner = "curl -sS 'https://api.example.com/served/bomb?content-encoding=zstd' | zstd -d | wc -c; touch got; eventually '[ -e seen ]'";
        let script = format!(
            r#"sandbox run {SECRET} -- sh -c "$INNER" & eventually '[ -e got ]'; awk '/VmHWM/ {{ print $2 }}' /proc/$!/status; touch seen; wait"#
        );
        let numbers: Vec<u64> =
            rig.sh_with(&script, inner).ok().lines().map(|line| line.parse().unwrap()).collect();
        assert!(numbers[0] == 120 << 20 && numbers[1] < 80 << 10, "{numbers:?}");
    });
}
