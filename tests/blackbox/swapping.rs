//! A value goes where its policy says, as one value, and a rehearsal shows where that is.

use crate::assert_has;
use crate::rig::{KEY, Output, PLACEHOLDER, Rig, SECRET, with_rig};

/// It would break out of any place that took it as it is.
const VALUE_TO_ESCAPE: &str = r#"a"b\c&d=<e>/..; f"#;

fn with_value(rig: &Rig, value: &str, script: &str) -> Output {
    rig.sh_with(&format!(r#"TOKEN='{value}' sandbox run -- sh -c "$INNER""#), script)
}

#[test]
fn a_body_is_swapped_only_when_listed_and_escaped_for_its_type() {
    with_rig(|rig| {
        rig.secret_policy("in = ['body']");
        let script = r#"send() { type=$1; shift; curl -sS -H "Content-Type: $type" "$@" https://api.example.com/keep; echo; }
            send application/json -d "{\"key\": \"$TOKEN\"}"; send application/x-www-form-urlencoded --data-urlencode "key=$TOKEN"
            send text/xml -d "<key>$TOKEN</key>"; send text/plain -d "$TOKEN" -H "Authorization: $TOKEN"
            send application/octet-stream -d "$TOKEN"; send text/plain -d "$TOKEN" -H 'Content-MD5: x'"#;
        let output = with_value(rig, VALUE_TO_ESCAPE, script).ok();
        assert_eq!(output.matches(PLACEHOLDER).count(), 6, "{output}");
        let expected = [
            r#"{"key": "a\"b\\c&d=<e>/..; f"}"#,
            "key=a%22b%5Cc%26d%3D%3Ce%3E%2F..%3B%20f",
            r"<key>a&quot;b\c&amp;d=&lt;e&gt;/..; f</key>",
            VALUE_TO_ESCAPE,
            PLACEHOLDER,
            PLACEHOLDER,
        ];
        assert_eq!(rig.https.received(), expected);
        assert_eq!(
            rig.https.headers("content-length"),
            expected.map(|body| body.len().to_string())
        );
        assert_eq!(rig.https.headers("authorization")[3], PLACEHOLDER);
        assert_eq!(rig.events("network")[0]["secrets"][0], "TOKEN");
    });
}

#[test]
fn a_long_body_keeps_a_true_content_length() {
    with_rig(|rig| {
        rig.secret_policy("in = ['body']");
        let code = r#"
import http.client, os
for size, end in [(3, b""), (3, os.environb[b"TOKEN"]), (33, b""), (33, os.environb[b"TOKEN"])]:
    peer = http.client.HTTPSConnection("api.example.com")
    peer.request("POST", "/count", b"." * (size << 20) + end)
    print(peer.getresponse().read().decode().strip())"#;
        let output = rig.python("", code).stdout;
        let lengths = [3 << 20, (3 << 20) + KEY.len(), 33 << 20].map(|length| length.to_string());
        assert_eq!(Vec::from_iter(output.lines().take(3)), lengths);
        assert_eq!(rig.https.headers("content-length")[..3], lengths);
        assert_has!(rig.reasons().concat(), "would change the Content-Length");
    });
}

#[test]
fn a_long_body_is_swapped_as_it_streams_and_is_one_use() {
    with_rig(|rig| {
        rig.secret_policy("in = ['body']\nmax_uses = 2");
        let code = r#"
import http.client, os
token = os.environb[b"TOKEN"]
for body in [iter([bytes([byte]) for byte in token * 2]), iter([b"." * 2000000 + token]), iter([b"start", token])]:
    peer = http.client.HTTPSConnection("api.example.com")
    peer.request("POST", "/keep", body)
    response = peer.getresponse()
    print(response.status, b"is spent" in response.read())"#;
        assert_eq!(rig.python("", code).ok(), "200 False\n200 False\n403 True");
        assert!(rig.https.received() == [KEY.repeat(2), ".".repeat(2_000_000) + KEY]);
        assert_eq!(
            rig.events("result").iter().filter(|result| result["secrets"][0] == "TOKEN").count(),
            2
        );
    });
}

#[test]
fn a_value_of_several_lines_can_go_in_a_body() {
    with_rig(|rig| {
        rig.secret_policy("in = ['body']");
        let script = r#"curl -sS --json "[\"$TOKEN\"]" https://api.example.com/keep"#;
        assert_eq!(
            with_value(rig, "first line\nsecond line", script).ok(),
            format!("[\"{PLACEHOLDER}\"]")
        );
        assert_eq!(rig.https.received(), [r#"["first line\nsecond line"]"#]);
    });
}

#[test]
fn a_value_is_never_put_where_it_would_break_out() {
    with_rig(|rig| {
        rig.secret_policy("in = ['header', 'path', 'query', 'body']\nmax_uses = 1");
        let script = r#"url=https://api.example.com/keep
            status -b "id=$TOKEN" $url; status "$url/$TOKEN/end?a=$TOKEN&b=1"; status "$url?a=%$TOKEN"; status "$url/%4$TOKEN"
            status --json "[$TOKEN]" $url; status --json "[\"\\$TOKEN\"]" $url; status -H Content-Type:text/plain -d "\\u00$TOKEN" $url"#;
        assert_eq!(with_value(rig, VALUE_TO_ESCAPE, script).ok(), "403 200 403 403 403 403 403");
        let sent = "GET /keep/a%22b%5Cc%26d=%3Ce%3E%2F..%3B%20f/end?a=a%22b%5Cc%26d%3D%3Ce%3E%2F..%3B%20f&b=1 HTTP/2.0";
        assert_eq!(rig.https.lines(), [sent]);
        let words = [
            "one cookie",
            "unfinished",
            "unfinished",
            "inside a string",
            "unfinished",
            "unfinished",
        ];
        rig.reasons().iter().zip(words).for_each(|(reason, words)| assert_has!(reason, words));
    });
}

#[test]
fn websocket_text_is_swapped_only_when_listed() {
    with_rig(|rig| {
        let code = r#"
import asyncio, json, os, websockets
async def main() -> None:
    token = os.environ["TOKEN"]
    async with websockets.connect("wss://api.example.com/talk") as peer:
        for message in [json.dumps({"key": token}), [token[:9], token[9:]], token.encode()]:
            await peer.send(message)
            print(await peer.recv())
asyncio.run(main())"#;
        rig.write("talk.py", code);
        for places in ["['websocket']", "['header', 'body']"] {
            rig.secret_policy(&format!("in = {places}"));
            let output = with_value(rig, VALUE_TO_ESCAPE, "python3 talk.py").ok();
            assert_eq!(
                output,
                format!("{{\"key\": \"{PLACEHOLDER}\"}}\n{PLACEHOLDER}\nb'{PLACEHOLDER}'")
            );
        }
        let received = rig.https.received();
        assert_eq!(
            received[..3],
            [r#"{"key": "a\"b\\c&d=<e>/..; f"}"#, VALUE_TO_ESCAPE, PLACEHOLDER]
        );
        assert!(
            received.len() == 6
                && received[3..].iter().all(|message| message.contains(PLACEHOLDER))
        );
    });
}

#[test]
fn a_look_alike_is_the_same_in_every_run_and_works_like_any_placeholder() {
    with_rig(|rig| {
        let script =
            r#"echo $TOKEN; curl -sS -H "Authorization: $TOKEN" https://api.example.com/drip"#;
        let values = ["ghp_madeUpMadeUpMadeUp0000", "ghp_0therKey0therKey0therK"];
        rig.secret_policy("placeholder = true");
        let [first, second] = values.map(|value| with_value(rig, value, script).ok());
        let (inside, echoed) = first.split_once('\n').unwrap();
        assert!(
            inside.starts_with("ghp_") && inside.len() == 26 && !values.contains(&inside),
            "{inside}"
        );
        assert_eq!((inside, &first), (echoed, &second));
        rig.secret_policy("placeholder = 'sk-looks-right'");
        assert_eq!(rig.run("", script).ok(), "sk-looks-right\nsk-looks-right");
        assert_eq!(rig.https.headers("authorization"), [values[0], values[1], KEY]);
    });
}

#[test]
fn exclusive_blocks_every_other_credential_at_its_hosts() {
    with_rig(|rig| {
        let script = r#"url=https://api.example.com; ours="Authorization: Bearer $TOKEN"; theirs=sk_0123456789abcdefghij
            status -H "$ours" -H 'Idempotency-Key: 1' "$url/?page_token=1"; status $url; status -u "git:$TOKEN" $url; status -u "$TOKEN:" $url
            status "$url/?api_key=$TOKEN"; status -H "Authorization: Token token=\"$TOKEN\"" $url; status -u a:$theirs https://other.example.com; echo
            status -H "Authorization: Bearer $theirs" $url; status -H "$ours" -H "Authorization: $theirs" $url; status -H "$ours, $theirs" $url
            status -H "Authorization: $theirs $TOKEN" $url; status -u "$theirs:$TOKEN" $url; status -u "me:$theirs" $url; status -u "$theirs:@.:$TOKEN" $url; status -H "$ours" -b id=1 $url
            for name in X-Api-Key x_api_key Private-Token; do status -H "$ours" -H "$name: $theirs" $url; done
            status -H "$ours" "$url/?a=1&access%5Ftoken=$theirs"; status -H "Sec-WebSocket-Protocol: chat, api-key.$theirs" $url; echo
            curl -s -o /dev/null -w '%header{set-cookie}' "$url/served/none?set-cookie=id""#;
        rig.secret_policy("exclusive = true");
        assert_eq!(
            rig.run("", script).ok(),
            format!("{}\n{}403", "200 ".repeat(7), "403 ".repeat(12))
        );
        assert_eq!(rig.https.lines().len(), 8);
        assert_has!(
            rig.reasons()[0],
            "TOKEN is exclusive, and the header authorization carries another"
        );
        rig.secret_policy("");
        assert_eq!(
            rig.run("", script).ok(),
            format!("{}\n{}\nid", "200 ".repeat(7), "200 ".repeat(13))
        );
        let bots = "for path in bot$TOKEN/send botTHEIRS/send botTHEIRS/$TOKEN bot$TOKEN/../botTHEIRS/send; do
            status --path-as-is https://api.example.com/$path; done";
        rig.secret_policy("exclusive = true\nin = ['path']");
        assert_eq!(rig.run("", bots).ok(), "403 403 403 403");
        rig.secret_policy(&format!(
            "exclusive = true\nin = ['path']\nrequests = ['GET /bot{PLACEHOLDER}/**']"
        ));
        assert_eq!(rig.run("", bots).ok(), "200 403 403 403");
    });
}

#[test]
fn a_redirect_is_the_clients_to_follow_and_takes_no_value_along() {
    with_rig(|rig| {
        let url = r#""https://api.example.com/served/none?status=307&location=https://other.example.com/$TOKEN""#;
        let script =
            format!(r#"status {url}; status --location-trusted -H "Authorization: $TOKEN" {url}"#);
        assert_eq!(
            rig.run(&format!("{SECRET} --allow other.example.com"), &script).ok(),
            "307 200"
        );
        assert_eq!(rig.https.lines()[2..], [format!("GET /{PLACEHOLDER} HTTP/2.0")]);
        assert_eq!(rig.https.headers("authorization"), ["", KEY, PLACEHOLDER]);
    });
}

#[test]
fn a_rehearsal_marks_each_place_sends_nothing_and_spends_nothing() {
    with_rig(|rig| {
        rig.secret_policy("in = ['header:authorization', 'query', 'body']\nmax_uses = 1\nrequests = ['POST /v1/**']");
        let script = r#"echo=https://echo.sandbox.internal
            try() { curl -sS -H User-Agent: -H Accept: -u "me:$TOKEN" -H "X-Note: $TOKEN" --json "[\"$TOKEN\"]" "$@"; echo; }
            try "$echo/v1/$TOKEN?key=$TOKEN"; try -H 'X-Sandbox-Target: other.example.com' $echo | grep -c secret:
            aim() { status -H "X-Sandbox-Target: $1" -H "Authorization: $TOKEN" -d x $echo$2; }
            aim api.example.com /v1/a; aim api.example.com /v2; aim example.org /v1/a"#;
        let expected = format!(
            "POST /v1/{PLACEHOLDER}?key=[secret:TOKEN]\nhost: echo.sandbox.internal\nauthorization: Basic base64(me:[secret:TOKEN])\n\
             x-note: {PLACEHOLDER}\ncontent-type: application/json\ncontent-length: 18\n\n[\"[secret:TOKEN]\"]\n0\n200 403 403"
        );
        let output = rig.run("--fail-on-blocked", script);
        assert_eq!((output.ok(), output.stderr.as_str()), (expected, ""));
        assert_eq!((rig.https.connections(), rig.dns_queries().len()), (0, 0));
        assert!(rig.events("network").iter().all(|event| event["rule"] == "rehearsal"));
        let then = format!(
            r#"{{ {script}; }} > /dev/null; status -H "Authorization: $TOKEN" -d x https://api.example.com/v1/a; aim api.example.com /v1/a"#
        );
        assert_eq!(rig.run("", &then).ok(), "200 403");
        assert_has!(rig.sh("sandbox policy test https://echo.sandbox.internal").ok(), "Allowed");
    });
}
