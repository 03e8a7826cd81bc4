//! How long, how often and how fast a secret may be used, and how it is taken back.

use crate::assert_has;
use crate::rig::{ADDRESS, KEY, PLACEHOLDER, PYTHON, with_rig};

const STORED: &str = "--secret STORED@api.example.com";
/// `use` prints the status of one request with the secret.
const USE_FUNCTION: &str =
    r#"use() { status -H "Authorization: ${STORED:-$TOKEN}" "https://api.example.com$1"; }; "#;
/// Sends `$COUNT` requests at once, when the file `go` is there.
const PARALLEL_REQUESTS: &str = r#"touch ready$COUNT; eventually '[ -e go ]'
    curl -s -Z --parallel-immediate --parallel-max 100 -o /dev/null -w '%{http_code}\n' -H "Authorization: ${STORED:-$TOKEN}" "https://api.example.com/[1-$COUNT]""#;

#[test]
fn of_100_racing_requests_with_a_one_use_secret_the_origin_sees_one() {
    with_rig(|rig| {
        rig.secret_policy("max_uses = 1");
        let output = rig.run("", &format!("touch go; COUNT=100; {PARALLEL_REQUESTS}")).ok();
        assert_eq!((output.matches("403").count(), rig.https.lines().len()), (99, 1));
        assert_has!(rig.reasons()[0], "TOKEN is spent");
        // A policy's limits count from the start of each run.
        assert_eq!(rig.run("", &format!("{USE_FUNCTION} use; use")).ok(), "200 403");
    });
}

#[test]
fn a_stored_count_is_exact_across_concurrent_runs() {
    with_rig(|rig| {
        rig.store("--max-uses 3");
        let script = format!(
            r#"for count in 22 24 26 28; do sandbox run {STORED} -- env COUNT=$count sh -c "$INNER" & done
            eventually '[ $(ls ready* | wc -l) = 4 ]' 2> /dev/null; touch go; wait"#
        );
        let output = rig.sh_with(&script, PARALLEL_REQUESTS).ok();
        assert_eq!(output.matches("403").count(), 97);
        assert_eq!(rig.https.headers("authorization"), [KEY; 3]);
        let shown = rig.sh("sandbox secret show STORED").ok();
        assert_eq!((shown.matches("Allowed").count(), shown.matches("Blocked").count()), (3, 97));
        assert_has!(shown, "0 of 3 uses left");
    });
}

#[test]
fn an_attempt_counts_though_the_request_fails_or_the_supervisor_is_killed() {
    with_rig(|rig| {
        rig.store("--max-uses 3");
        let failing = r#"status -H "Authorization: $STORED" https://api.example.com:8443"#;
        assert_eq!(rig.run("--secret STORED@api.example.com:8443", failing).ok(), "502");
        let killed = format!(
            r#"sandbox run {STORED} -- sh -c "$INNER" & eventually '[ -e used ]'; kill -9 $!"#
        );
        assert_eq!(
            rig.sh_with(&killed, &format!("{USE_FUNCTION} use; touch used; sleep 60")).ok(),
            "200"
        );
        assert_eq!(rig.run(STORED, &format!("{USE_FUNCTION} use; use")).ok(), "200 403");
        let output =
            rig.run(STORED, &format!("{USE_FUNCTION} use; status https://api.example.com"));
        assert_eq!(output.ok(), "403 200");
        assert_has!(output.stderr, "warning: --secret STORED@api.example.com: STORED is spent");
        rig.sh("sandbox secret edit STORED --max-uses 1").ok();
        assert_eq!(rig.run(STORED, &format!("{USE_FUNCTION} use; use")).ok(), "200 403");
    });
}

#[test]
fn expiry_and_rate_hold_in_a_policy_and_in_the_store() {
    with_rig(|rig| {
        let until_refused = format!(r#"{USE_FUNCTION} eventually '[ "$(use)" = "403 " ]'; use"#);
        rig.secret_policy("expires = '200ms'");
        assert_eq!(rig.run("", &until_refused).ok(), "403");
        assert_has!(rig.reasons()[0], "TOKEN expired at");
        rig.secret_policy("expires = '1h'\nrate = '2/h'");
        assert_eq!(rig.run("", &format!("{USE_FUNCTION} use; use; use")).ok(), "200 200 403");
        assert_has!(rig.reasons()[0], "TOKEN is over its rate of 2/h: try again in 60 min");

        rig.policy("");
        rig.store("--rate 3/h --expires 1d");
        let runs = [(); 2].map(|()| rig.run(STORED, &format!("{USE_FUNCTION} use; use")).ok());
        assert_eq!(runs, ["200 200", "200 403"]);
        rig.sh("sandbox secret edit STORED --rate none --expires 200ms").ok();
        assert_eq!(rig.run(STORED, &until_refused).ok(), "403");
        assert_has!(rig.sh("sandbox secret list").ok(), "expired");
    });
}

#[test]
fn a_change_in_the_store_meets_the_next_request_on_an_open_connection() {
    with_rig(|rig| {
        let client = r#"
import http.client, os, time
peer = http.client.HTTPSConnection("api.example.com")
for step in range(8):
    while not os.path.exists(f"changed{step}"):
        time.sleep(0.01)
    peer.request("GET", "/drip", headers={"Authorization": os.environ["STORED"]})
    response = peer.getresponse()
    print(response.status, peer.sock.getsockname()[1], response.read().decode().strip())
    open(f"used{step}", "w").close()"#;
        rig.write("client.py", client);
        rig.store("");
        let script = format!(
            r#"sandbox run {STORED} -- python3 client.py & step=0
            after() {{ "$@" > /dev/null; touch changed$step; eventually '[ -e used$step ]'; step=$((step + 1)); }}
            after true; after sandbox secret revoke STORED; echo made-up-second-key > /tmp/second; after sandbox secret set STORED < /tmp/second
            after sandbox secret edit STORED --request 'POST /drip'; after sandbox secret edit STORED --request none --host other.example.com
            after sandbox secret edit STORED --host none --project /tmp; after sandbox secret rm STORED --project /tmp; after rm -r ~/.local/state/sandbox/secrets; wait"#
        );
        let output = rig.sh(&script).ok();
        let port = output.split(' ').nth(1).unwrap();
        let expected = [
            "env:STORED",
            "was revoked",
            "env:STORED",
            "for this request",
            "for this host",
            "for this project",
            "no longer stored",
            "moved or replaced",
        ];
        assert_eq!(output.lines().count(), expected.len());
        for (line, words) in output.lines().zip(expected) {
            assert!(line.contains(words) && line.contains(port), "no {words} in {output}");
        }
        assert_eq!(rig.https.headers("authorization"), [KEY, "made-up-second-key"]);
    });
}

#[test]
fn revoking_closes_a_websocket_that_the_secret_has_opened() {
    with_rig(|rig| {
        let client = r#"
import asyncio, os, websockets
async def main() -> None:
    url = "wss://api.example.com/talk?" + os.environ["STORED"]
    async with websockets.connect(url) as busy, websockets.connect(url) as silent:
        await busy.send("before")
        print(await busy.recv())
        open("open", "w").close()
        while not os.path.exists("revoked"):
            await asyncio.sleep(0.01)
        await asyncio.gather(busy.send("after"), return_exceptions=True)
        await asyncio.gather(busy.wait_closed(), silent.wait_closed())
asyncio.run(main())"#;
        rig.write("client.py", client);
        rig.store("");
        let script = format!(
            "sandbox run {STORED} -- python3 client.py & eventually '[ -e open ]'; sandbox secret revoke STORED >&2; touch revoked; wait $!"
        );
        assert_eq!(
            (rig.sh(&script).ok(), rig.https.received()),
            ("before".into(), vec!["before".into()])
        );
        assert_eq!(rig.reasons().iter().filter(|reason| reason.contains("was revoked")).count(), 2);
    });
}

#[test]
fn revoking_stops_an_upload_that_was_opened_in_advance_and_a_websocket_that_is_stalled() {
    with_rig(|rig| {
        // It accepts a WebSocket, and then sends pings and reads nothing.
        let _deaf = rig.tcp_server(&format!("{ADDRESS}:8000"), |mut stream| {
            use std::io::{Read, Write};
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            write!(stream, "HTTP/1.1 101 Yes\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
                .unwrap();
            while stream.write_all(&[0x89, 0]).is_ok() {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        let client = r#"
import os, time
head = b" HTTP/1.1\r\nHost: api.example.com\r\nAuthorization: " + os.environb[b"STORED"] + b"\r\n"
upload, stalled = tls("api.example.com"), dial("api.example.com", 8000)
upload.sendall(b"POST /keep" + head + b"Content-Length: 4\r\nConnection: close\r\n\r\n")
stalled.sendall(b"GET /" + head + b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n")
stalled.recv(99)
stalled.settimeout(0.5)
try:
    while True:
        stalled.sendall(bytes(1 << 20))
except TimeoutError:
    stalled.settimeout(20)
open("open", "w").close()
while not os.path.exists("revoked"):
    time.sleep(0.01)
upload.sendall(b"late")
print(rest(upload).split()[1])
rest(stalled)"#;
        rig.write("client.py", format!("{PYTHON}{client}"));
        rig.store("");
        let script = format!(
            "sandbox run {STORED} --secret STORED@http://api.example.com:8000 -- python3 client.py &
            eventually '[ -e open ]'; sandbox secret revoke STORED >&2; touch revoked; wait $!"
        );
        assert_eq!((rig.sh(&script).ok().as_str(), rig.https.received().len()), ("b'403'", 0));
    });
}

#[test]
fn a_request_with_a_counted_secret_is_never_sent_again() {
    with_rig(|rig| {
        // It answers one request on each connection, and hangs up on the next.
        let connections = rig.tcp_server(&format!("{ADDRESS}:8000"), |mut stream| {
            use std::io::{Read, Write};
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
            let _ = stream.read(&mut [0; 4096]);
        });
        rig.store("--max-uses 1");
        let script = r#"url=http://api.example.com:8000; status $url; status -H "Authorization: $STORED" $url"#;
        assert_eq!(rig.run("--secret STORED@http://api.example.com:8000", script).ok(), "200 502");
        assert_eq!(connections(), 1);
    });
}

#[test]
fn a_value_that_is_set_during_a_run_is_scrubbed_before_its_first_use() {
    with_rig(|rig| {
        rig.store("");
        rig.write("../served/new", "made-up-second-key");
        let script = format!(
            r#"sandbox run {STORED} -- sh -c "$INNER" & eventually '[ -e started ]'; sandbox secret set STORED < ../served/new >&2; touch set; wait"#
        );
        let inner =
            "touch started; eventually '[ -e set ]'; curl -sS https://api.example.com/served/new";
        assert_eq!(rig.sh_with(&script, inner).ok(), "sandbox:resolve:env:STORED");
    });
}

#[test]
fn show_lists_the_last_100_attempts_refused_ones_too() {
    with_rig(|rig| {
        rig.store("--request 'GET /ok/*'");
        rig.policy("network.deny = ['GET api.example.com/denied']");
        let script = format!(
            r#"{USE_FUNCTION} curl -s -o /dev/null -H "Authorization: $STORED" 'https://api.example.com/ok/[1-101]'; use /other; use /denied
            status -H "Authorization: $STORED" https://echo.sandbox.internal; status https://api.example.com/without"#
        );
        assert_eq!(rig.run(STORED, &script).ok(), "403 403 200 200");
        let shown: serde_json::Value =
            serde_json::from_str(&rig.sh("sandbox secret show STORED --json").ok()).unwrap();
        let attempts = shown["attempts"].as_array().unwrap();
        let line = |at: usize| {
            format!(
                "{} {} {}",
                attempts[at]["action"], attempts[at]["request"], attempts[at]["reason"]
            )
        };
        assert_eq!((attempts.len(), &shown["uses"]), (100, &101.into()));
        assert_eq!(line(0), r#""Allowed" "GET api.example.com:443/ok/4" null"#);
        assert_eq!(
            line(98),
            r#""Blocked" "GET api.example.com:443/other" "STORED is not stored for this request""#
        );
        assert_has!(line(99), r#""Blocked" "GET api.example.com:443/denied" "denied by"#);
        assert_eq!(attempts[0]["run"], rig.events("run")[0]["run"]);
        assert!(attempts[0]["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    });
}

#[test]
fn a_command_is_run_again_once_its_value_is_old_and_a_failure_blocks() {
    with_rig(|rig| {
        let policy = |interval| {
            format!(
                "network.allow = ['api.example.com']\n[secrets.TOKEN]\nhosts = ['api.example.com']\nfrom.command = ['../mint']\nrefresh = '{interval}'\ntimeout = '30s'"
            )
        };
        rig.write("../mint", "#!/bin/sh\necho >> ~/count; n=$(wc -l < ~/count); [ $n != 5 ] || exit 3; [ $n -le 5 ] || sleep 60; echo made-up-token-$n");
        rig.write("../served/old", "made-up-token-2");
        rig.sh("chmod +x ../mint").ok();
        rig.policy(&policy("1h"));
        assert_eq!(rig.run("", &format!("{USE_FUNCTION} use; use")).ok(), "200 200");
        rig.policy(&policy("1ms"));
        // It ends while the command hangs, which must neither delay the end nor outlive it.
        let script = format!(
            r#"{USE_FUNCTION} use; use; curl -sS https://api.example.com/served/old; use; sleep 1; curl -s -m 1 -H "Authorization: $TOKEN" https://api.example.com; true"#
        );
        assert_eq!(rig.run("", &script).ok(), format!("200 200 {PLACEHOLDER}403"));
        let sent = ["1", "1", "3", "4"].map(|number| format!("made-up-token-{number}"));
        assert_eq!(rig.https.headers("authorization")[..4], sent);
        assert_has!(
            rig.reasons()[0],
            "TOKEN could not be refreshed by its command: it ended with exit status: 3"
        );
        assert_has!(rig.reasons()[1], "the client left");
        rig.sh("eventually '! pgrep -x sleep'").ok();
    });
}

#[test]
fn setting_the_clock_back_extends_no_time_limit() {
    with_rig(|rig| {
        rig.secret_policy("expires = '1s'");
        rig.store("--host api.example.com --expires 1s");
        rig.write("../clock", "+0");
        // libfaketime moves the wall clock of the supervisor alone, as the file says.
        let with_clock = "export LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) \
            FAKETIME_TIMESTAMP_FILE=~/clock FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1";
        let script = format!(
            r#"({with_clock}; exec sandbox run --secret STORED -- sh -c "$INNER") &
            eventually '[ -e ready ]'; echo -1h > ~/clock.new; mv ~/clock.new ~/clock; touch go; wait"#
        );
        let inner = r#"touch ready; eventually '[ -e go ]'; sleep 1
            for key in $TOKEN $STORED; do status -H "authorization: $key" https://api.example.com; done"#;
        assert_eq!(rig.sh_with(&script, inner).ok(), "403 403");
        let times = rig.lens("--kind run", &["time"]);
        assert!(times[1] < times[0], "the clock was not set back: {times:?}");
    });
}

#[test]
fn a_refused_use_is_listed_with_its_secret() {
    with_rig(|rig| {
        rig.store("--host api.example.com --request 'GET /v1/**'");
        let inner = r#"for url in api.example.com/v2 other.example.com/v1/; do status -H "authorization: $STORED" https://$url; done
            status https://other.example.com/anonymous"#;
        assert_eq!(rig.run("--secret STORED", inner).ok(), "403 403 403");
        let listed = || rig.lens("--secret STORED", &["action", "host", "path", "refused"]);
        assert_eq!(
            listed(),
            [
                r#"Blocked api.example.com /v2 ["STORED"]"#,
                r#"Blocked other.example.com /v1/ ["STORED"]"#
            ]
        );
        rig.sh("sandbox secret revoke STORED").ok();
        rig.run("--secret STORED", r#"status -u "me:$STORED" https://api.example.com/v1/a"#).ok();
        assert_eq!(listed(), [r#"Blocked api.example.com /v1/a ["STORED"]"#]);
    });
}
