//! The log as OTLP, read by OpenTelemetry's own definitions of the protocol.

use std::fs::File;

use crate::assert_has;
use crate::rig::{ADDRESS, Rig, with_rig};

/// Answers as the files in its directory say, and keeps each record's body and facts.
const COLLECTOR: &str = r#"
import http.server, os
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = Parse(self.rfile.read(int(self.headers["content-length"])), ExportLogsServiceRequest())
        is_down = os.path.exists("../down")
        with open("../bodies", "a") as bodies, open("../facts", "a") as facts:
            for resource in [] if is_down else request.resource_logs:
                for record in resource.scope_logs[0].log_records:
                    fields = {pair.key: pair.value for pair in record.attributes}
                    print(record.body.string_value, file=bodies)
                    print(self.path, self.headers["content-type"], self.headers["x-key"], resource.resource.attributes[0].value.string_value,
                          record.event_name, record.severity_text, fields["sandbox.seq"].int_value, record.time_unix_nano > 10**18, file=facts)
        self.send_response(503 if is_down else 200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", 4318), Collector).serve_forever()"#;

fn with_collector(test: impl FnOnce(&Rig)) {
    let packages = File::open(concat!(env!("CARGO_TARGET_TMPDIR"), "/agents/otlp"));
    let packages = packages.expect("scripts/install-agents installs OpenTelemetry's definitions");
    with_rig(|rig| {
        rig.mount_from_host(&packages, "otlp");
        rig.write("../collector.py", COLLECTOR);
        rig.sh("PYTHONPATH=~/otlp python3 ../collector.py >/dev/null 2>&1 & eventually 'curl -so /dev/null localhost:4318'").ok();
        test(rig);
    });
}

#[test]
fn the_collector_gets_each_event_while_the_run_lasts_and_its_copy_verifies() {
    with_collector(|rig| {
        rig.policy("lens.otlp = 'http://localhost:4318'");
        let script = r#"SANDBOX_OTLP_HEADERS=x-key=private sandbox run -- sh -c "$INNER" &
            eventually 'grep -qs "protocol" ../bodies'; touch seen; wait $!"#;
        let output =
            rig.sh_with(script, "status http://a.example.org; eventually '[ -e seen ]'; env");
        assert!(!output.ok().contains("OTLP") && !output.stderr.contains("warning"), "{output:#?}");
        assert_eq!(rig.read("../bodies"), rig.sh("sandbox lens --json").stdout);
        assert_has!(
            rig.read("../facts"),
            "/v1/logs application/json None sandbox sandbox.network WARN 4 True\n"
        );
        rig.sh("sandbox lens verify --log ../bodies").ok();
    });
}

#[test]
fn tool_calls_reach_the_collector_with_their_results() {
    with_collector(|rig| {
        rig.policy("lens.otlp = 'http://localhost:4318'");
        let script = r#"for tool in why_blocked unknown; do
            echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"'$tool'"}}' | sandbox mcp
        done"#;
        rig.run("", script).ok();
        for record in ["sandbox.tool INFO", "sandbox.result INFO", "sandbox.tool WARN"] {
            assert_has!(rig.read("../facts"), record);
        }
        assert_eq!(rig.read("../bodies"), rig.sh("sandbox lens --json").stdout);
    });
}

#[test]
fn a_collector_that_is_down_for_a_while_misses_nothing_and_a_run_can_be_sent_again() {
    with_collector(|rig| {
        let script = r#"touch ../down; SANDBOX_OTLP=http://127.0.0.1:4318/v1/logs sandbox run -- sh -c "$INNER" &
            eventually '[ -e ../bodies ]'; rm ../down; touch up; wait $!"#;
        assert_eq!(rig.sh_with(script, "eventually '[ -e up ]'").stderr, "");
        assert_eq!(rig.read("../bodies"), rig.sh("sandbox lens --json").stdout);

        let output = rig.sh(
            "rm ../bodies; touch ../down; SANDBOX_OTLP=http://localhost:4318 sandbox run -- true",
        );
        assert_has!(
            output.stderr,
            "3 events did not reach http://localhost:4318/v1/logs: it answered 503"
        );
        let again = output.stderr.split_once("again: ").unwrap().1;
        rig.sh(again).refused("it answered 503");
        assert_has!(rig.sh(&format!("rm ../down; {again}")).stderr, "sent 3 events");
        assert_eq!(rig.read("../bodies"), rig.sh("sandbox lens --json").stdout);
    });
}

#[test]
fn a_collector_that_hangs_or_is_dead_stalls_no_call() {
    with_rig(|rig| {
        let callers = rig.tcp_server("127.0.0.1:4318", |stream| {
            drop(std::io::copy(&mut &stream, &mut std::io::sink()))
        });
        for (port, cause) in [(4318, "it is too slow"), (4319, "refused")] {
            rig.policy(&format!(
                "lens.otlp = 'http://127.0.0.1:{port}'\nnetwork.allow = ['api.example.com']"
            ));
            let output = rig.run("", "status 'http://api.example.com/[1-300]' > codes");
            assert_eq!((output.status, rig.read("codes").matches("200 ").count()), (0, 300));
            assert_has!(output.stderr, cause);
        }
        assert_eq!(callers(), 1);
    });
}

#[test]
fn https_is_verified_and_the_variable_wins_over_the_policy() {
    with_rig(|rig| {
        let stranger = std::sync::Arc::new(crate::rig::Authority::new("stranger"));
        let forged =
            rig.origin(&format!("{ADDRESS}:8443"), Some((stranger, crate::rig::Protocols::Both)));
        rig.policy("lens.otlp = 'http://policy.example.com'");
        let run = |url| {
            rig.sh(&format!(
                "SANDBOX_OTLP={url} SANDBOX_OTLP_HEADERS=x-key=made%2Dup sandbox run -- true"
            ))
        };
        assert_eq!(run("https://logs.example.com").stderr, "");
        assert_eq!(rig.https.headers("x-key")[0], "made-up");
        assert_has!(run("https://logs.example.com:8443").stderr, "certificate");
        assert!(forged.headers("x-key").is_empty() && rig.http.headers("x-key").is_empty());
        run("logs.example.com").refused("SANDBOX_OTLP: expected the URL");
        let output = rig.sh("SANDBOX_OTLP=https://logs.example.com SANDBOX_OTLP_HEADERS='Bearer made-up' sandbox run -- true");
        output.refused("NAME=VALUE");
        assert!(!output.stderr.contains("made-up"));
    });
}

#[test]
fn each_answer_of_a_collector_is_taken_as_the_specification_says() {
    with_rig(|rig| {
        // The path gives the first answer. Each request is noted with its time.
        let collector = r#"
import http.server, time
seen = set()
class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body, kind = self.rfile.read(int(self.headers["content-length"])), self.path.split("/")[1]
        print(kind, hash(body), time.monotonic(), file=open("../requests", "a"), flush=True)
        status = int(kind[:3]) if kind not in seen or kind != "429" else 200
        seen.add(kind)
        answer = b'{"partialSuccess": {"rejectedLogRecords": "1", "errorMessage": "too old"}}' if kind == "200" else b"{}"
        self.send_response(status)
        self.send_header("retry-after", "3")
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)
http.server.HTTPServer(("127.0.0.1", 4318), Collector).serve_forever()"#;
        rig.write("../collector.py", collector);
        rig.sh("python3 ../collector.py >/dev/null 2>&1 & eventually 'curl -so /dev/null localhost:4318'").ok();
        let run = |kind: &str, requests: usize| {
            let script = format!(
                r#"rm -f go ../requests; SANDBOX_OTLP=http://localhost:4318/{kind} sandbox run -- sh -c "$INNER" &
                eventually '[ $(cat ../requests 2> /dev/null | wc -l) -ge {requests} ]'; touch go; wait"#
            );
            let said = rig.sh_with(&script, "eventually '[ -e go ]'").stderr;
            let request = |line: &str| {
                (
                    line.split(' ').nth(1).unwrap().to_owned(),
                    line.rsplit(' ').next().unwrap().parse::<f64>().unwrap(),
                )
            };
            (said, Vec::from_iter(rig.read("../requests").lines().map(request)))
        };
        for (kind, words) in
            [("200", "it rejected 1 of"), ("401", "it answered 401"), ("500", "it answered 500")]
        {
            let (said, requests) = run(kind, 1);
            assert_has!(said, words);
            assert!(
                requests[1..].iter().all(|later| later.0 != requests[0].0),
                "{kind} was sent again"
            );
            rig.sh(&format!("sandbox lens --otlp http://localhost:4318/{kind}")).refused(words);
        }
        let (said, requests) = run("429", 2);
        assert!(
            said.is_empty()
                && requests[1].0 == requests[0].0
                && requests[1].1 - requests[0].1 >= 3.0,
            "{said} {requests:?}"
        );
    });
}
