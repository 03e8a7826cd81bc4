//! Promise 2: the origin gets the value, and the sandbox never does.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::assert_has;
use crate::rig::{KEY, PLACEHOLDER, SECRET, with_rig};

#[test]
fn the_api_gets_the_key_and_lens_lists_one_allowed_and_one_blocked_call() {
    with_rig(|rig| {
        let output = rig.sh(r#"SERVICE_API_TOKEN=real-key sandbox run --secret SERVICE_API_TOKEN@api.example.com -- \
            sh -c 'echo $SERVICE_API_TOKEN; curl -s -H "Authorization: Bearer $SERVICE_API_TOKEN" https://api.example.com/v1/items; curl -si https://other.example.org'"#);
        assert_eq!(rig.https.headers("authorization"), ["Bearer real-key"]);
        assert!(
            output.ok().starts_with("sandbox:resolve:env:SERVICE_API_TOKEN\nhelloHTTP/2 403"),
            "{output:?}"
        );
        assert_has!(output.stdout, "blocked GET https://other.example.org/ (no rule allows it)");
        assert_has!(output.stdout, "sandbox allow other.example.org");
        assert_eq!(
            output.stderr,
            "sandbox: blocked 1 call to other.example.org:443 (no rule allows it)\n         to allow it: sandbox allow other.example.org\n"
        );
        assert_eq!(
            rig.calls(),
            [
                "Allowed https api.example.com:443 GET /v1/items",
                "Blocked https other.example.org:443 GET /"
            ]
        );
        assert_eq!(rig.events("network")[0]["secrets"], serde_json::json!(["SERVICE_API_TOKEN"]));
        let table = rig.sh("sandbox lens --kind network").ok();
        assert_eq!((table.matches("Allowed").count(), table.matches("Blocked").count()), (1, 1));
    });
}

#[test]
fn a_placeholder_is_swapped_in_headers_basic_path_and_query_but_not_the_body() {
    with_rig(|rig| {
        let inner = r#"status -H "X-Api-Key: $TOKEN,$TOKEN_2" "https://api.example.com/bot$TOKEN/me?key=$TOKEN&again=sandbox%3Aresolve%3Aenv%3ATOKEN"
            status -u "git:$TOKEN" https://api.example.com; status -u "$TOKEN:" https://api.example.com; status "https://$TOKEN@api.example.com"
            curl -sS -d "$TOKEN" https://api.example.com/count"#;
        let script = format!(
            r#"TOKEN='1:a+b/c d&' TOKEN_2=other sandbox run {SECRET} --secret TOKEN_2@api.example.com -- sh -c "$INNER""#
        );
        assert_eq!(
            rig.sh_with(&script, inner).ok(),
            format!("200 200 200 200 {}", PLACEHOLDER.len())
        );
        assert_eq!(
            rig.https.lines()[0],
            "GET /bot1:a+b%2Fc%20d%26/me?key=1%3Aa%2Bb%2Fc%20d%26&again=1%3Aa%2Bb%2Fc%20d%26 HTTP/2.0"
        );
        assert_eq!(rig.https.headers("x-api-key")[0], "1:a+b/c d&,other");
        let basic = ["git:1:a+b/c d&", "1:a+b/c d&:", "1:a+b/c d&"]
            .map(|text| format!("Basic {}", BASE64_STANDARD.encode(text)));
        assert_eq!(rig.https.headers("authorization")[1..4], basic);
        assert_eq!(rig.events("network")[0]["path"], format!("/bot{PLACEHOLDER}/me"));
    });
}

#[test]
fn another_host_gets_only_the_placeholder() {
    with_rig(|rig| {
        rig.policy("[network]\nallow = ['*.example.org']\ninspect = ['opened.example.org']");
        let script = r#"for name in opened tunnelled; do status -H "Authorization: $TOKEN" https://$name.example.org; done"#;
        assert_eq!(rig.run(SECRET, script).ok(), "200 200");
        assert_eq!(rig.https.headers("authorization"), [PLACEHOLDER; 2]);
        let event = &rig.events("network")[0];
        assert_eq!((&event["unswapped"][0], event.get("secrets")), (&"TOKEN".into(), None));
    });
}

#[test]
fn plain_http_gets_a_secret_only_when_the_user_says_so() {
    with_rig(|rig| {
        let script = r#"status -H "Authorization: $TOKEN" http://api.example.com"#;
        assert_eq!(rig.run(SECRET, script).ok(), "403");
        assert_eq!(rig.http.connections(), 0);
        assert_has!(rig.reasons()[0], "TOKEN is not sent over plain HTTP");
        assert_eq!(
            rig.run(&format!("{SECRET} --secret TOKEN@http://other.example.org:80"), script).ok(),
            "403"
        );
        assert_eq!(rig.run("--secret TOKEN@http://api.example.com:80", script).ok(), "200");
        rig.policy(
            "[secrets.TOKEN]\nhosts = ['api.example.com']\nfrom.env = 'TOKEN'\nplaintext = true",
        );
        assert_eq!(rig.run("--allow api.example.com", script).ok(), "200");
        assert_eq!(rig.http.headers("authorization"), [KEY; 2]);
    });
}

#[test]
fn requests_and_in_narrow_a_secret_and_it_opens_no_host() {
    with_rig(|rig| {
        rig.policy(
            r#"[secrets.TOKEN]
            hosts = ["api.example.com"]
            from = { env = "TOKEN" }
            requests = ["POST /v1/orders"]
            in = ["header:authorization"]"#,
        );
        let script = r#"send() { status -H "Authorization: $TOKEN" -H "X-Note: $TOKEN" "$@"; }
            send -d x "https://api.example.com/v1/orders?$TOKEN"; send https://api.example.com/v1/orders; send -d x https://api.example.com/v1/keys
            send -d x -H 'X-Method-Override: DELETE' https://api.example.com/v1/orders; status https://api.example.com/public"#;
        let closed = rig.run("", script);
        assert_eq!(closed.ok(), "403 403 403 403 403");
        assert_has!(closed.stderr, "no rule allows api.example.com, so TOKEN cannot reach it");
        assert_eq!(rig.run("--allow api.example.com", script).ok(), "200 403 403 403 200");
        assert_eq!(
            rig.https.lines(),
            [format!("POST /v1/orders?{PLACEHOLDER} HTTP/2.0"), "GET /public HTTP/2.0".into()]
        );
        assert_eq!(
            (&*rig.https.headers("authorization")[0], &*rig.https.headers("x-note")[0]),
            (KEY, PLACEHOLDER)
        );
    });
}

#[test]
fn the_value_is_in_no_file_no_process_and_no_log() {
    with_rig(|rig| {
        rig.write("token.txt", format!("\u{feff}{KEY}-file\r\n"));
        rig.write("../vault/token", format!("{KEY}-command\n"));
        rig.policy(r#"
            secrets.FILED = { hosts = ["api.example.com"], from = { file = "token.txt" } }
            secrets.ASKED = { hosts = ["api.example.com"], from = { command = ["cat", "/mnt/home/vault/token"] } }"#);
        // The pattern is put together inside, so that it is not found in its own command line.
        rig.write("search", "front=made-up; curl -sS -H \"Authorization: $TOKEN $FILED $ASKED\" https://api.example.com/reflect -o response
            find / \\( -path /usr -o -path /opt -o -path /sys -o -path /proc -o -path /dev \\) -prune -o -type f -print 2>/dev/null > /tmp/files
            find /proc -maxdepth 2 -type f -name '*' ! -name pagemap ! -name 'k*' 2>/dev/null >> /tmp/files
            echo \"$front-key\" > /tmp/pattern; grep -c -e response -e /proc/1/environ -e token.txt /tmp/files
            xargs -d '\\n' grep -lsFf /tmp/pattern < /tmp/files; touch searched");
        let script = format!(
            r#"sandbox run --quiet {SECRET} -- sh -c "$INNER" > /tmp/output 2>&1 & eventually '[ -e searched ]'"#
        );
        rig.sh_with(&script, "sh search; eventually '[ -e seen ]'").ok();
        // With more rights than the command has: the memory of pid 1, of the command, and of a
        // control outside that does hold the value.
        let memory = r#"
import ctypes, os, sys
span = ctypes.c_size_t * 2
for pid in sys.argv[1:]:
    found = False
    for start, end in ((int(x, 16) for x in line.split()[0].split("-")) for line in open(f"/proc/{pid}/maps") if " rw" in line):
        copy = ctypes.create_string_buffer(size := end - start)
        here, there = span(ctypes.addressof(copy), size), span(start, size)
        assert ctypes.CDLL(None).process_vm_readv(int(pid), here, 1, there, 1, ctypes.c_long(0)) == size
        found |= os.environb[b"TOKEN"] in copy.raw
    print(found)"#;
        rig.write("/tmp/memory.py", memory);
        // They stand still meanwhile, as a heap that shrinks cannot be read whole. Pid 1 stops first
        // and goes on last, or it would take the command's stop for a Ctrl-Z.
        let script = "set -e; init=$(pgrep -f ^sandbox-init); command=$(pgrep -P $init)
            pause $init; pause $command
            python3 /tmp/memory.py $init $command $$; kill -CONT $command $init";
        assert_eq!(rig.sh_as_root(script, "").ok(), "False\nFalse\nTrue");
        let script = "touch seen; eventually '! pgrep -x sandbox > /dev/null'; cat /tmp/output; ! grep -rl $TOKEN ~/.local/state response";
        assert_eq!(rig.sh(script).ok(), "3");
        assert_eq!(rig.https.headers("authorization"), [format!("{KEY} {KEY}-file {KEY}-command")]);
    });
}

#[test]
fn a_value_cannot_be_carried_in_by_mistake() {
    with_rig(|rig| {
        let attempts = [
            (
                "",
                "sandbox run --secret TOKEN@api.example.com -- echo \"$TOKEN\"",
                "your shell has expanded $TOKEN",
            ),
            ("", "sandbox run --secret TOKEN=$TOKEN@api.example.com -- echo", "not its value"),
            (
                "env.pass = ['TOKEN']",
                "sandbox run --secret TOKEN@api.example.com -- env",
                "cannot be passed in",
            ),
            (
                "env.pass = ['COPY']",
                "COPY=x$TOKEN sandbox run --secret TOKEN@api.example.com -- env",
                "COPY holds the value",
            ),
        ];
        for (policy, script, words) in attempts {
            rig.policy(policy);
            let output = rig.sh(script);
            output.refused(words);
            assert!(!output.stderr.contains(KEY));
        }
    });
}

#[test]
fn a_command_source_runs_nothing_that_a_sandbox_could_write() {
    with_rig(|rig| {
        let script = "#!/bin/sh\ntouch /tmp/ran; echo value-from-script";
        ["get", "../earlier/get", "../safe/get"].iter().for_each(|path| rig.write(path, script));
        rig.sh("chmod +x get ../*/get; ln -s ~/project/get ../safe/link; sandbox run --write ../earlier -- true").ok();
        let attempt = |command: &str| {
            rig.policy(&format!(
                "[secrets.S]\nhosts = ['api.example.com']\nfrom.command = {command}"
            ));
            rig.sh("PATH=$PWD:.:$PATH sandbox run -- echo ran")
        };
        for command in [
            "['./get']",
            "['sh', '/mnt/home/project/get']",
            "['sh', '-c', 'true; ~/project/get']",
            "['../earlier/get']",
            "['../safe/link']",
        ] {
            attempt(command).refused("a sandbox can write");
        }
        attempt("['get']").refused("not on PATH");
        attempt("['sh', 'get']").refused("it ended with exit status");
        rig.sh("[ ! -e /tmp/ran ]").ok();
        assert_eq!(attempt("['../safe/get']").ok(), "ran");
    });
}
