//! The filters of `sandbox lens`, and its summary.

use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::{SECRET, with_rig};

const WORKLOAD: &str = r#"
    status -H "Authorization: $TOKEN" https://api.example.com/one
    status -d 12345 http://www.example.com/two
    python3 -SBc 'import socket; socket.create_connection(("cdn.example.org", 22)).close()'
    touch made"#;

#[test]
fn filters_combine_within_a_run_and_across_runs() {
    with_rig(|rig| {
        rig.run("--allow www.example.com", "status http://www.example.com/earlier").ok();
        let between = rig.sh("sleep 0.01; date -u +%FT%T.%NZ").ok();
        rig.run(&format!("{SECRET} --allow www.example.com"), WORKLOAD).ok();
        for (flags, expected) in [
            (
                "--kind network",
                &["api.example.com /one", "www.example.com /two", "cdn.example.org"][..],
            ),
            ("--kind file,network --action ALLOWED --process touch", &["made"]),
            ("--action blocked", &["cdn.example.org"]),
            ("--host WWW.example.com", &["www.example.com /two"]),
            (
                "--host '*.example.com' --host cdn.example.org:23",
                &["api.example.com /one", "www.example.com /two"],
            ),
            ("--host '*:22'", &["cdn.example.org"]),
            ("--host example.com", &[]),
            ("--secret TOKEN", &["api.example.com /one"]),
            ("--process python3", &["/usr/bin/python3", "cdn.example.org"]),
            ("--all --host www.example.com", &["www.example.com /earlier", "www.example.com /two"]),
            (
                "--all --host www.example.com --since 1h",
                &["www.example.com /earlier", "www.example.com /two"],
            ),
            (&format!("--all --host www.example.com --since {between}"), &["www.example.com /two"]),
            (
                &format!("--all --host www.example.com --until {between}"),
                &["www.example.com /earlier"],
            ),
            ("--all --until 2020-01-05", &[]),
        ] {
            let found = rig.lens(flags, &["host", "path"]);
            let is_same = found.len() == expected.len()
                && found.iter().zip(expected).all(|(a, b)| a.starts_with(b));
            assert!(is_same, "{flags}: {found:?}");
            let table = rig.sh(&format!("sandbox lens {flags}")).ok();
            assert_eq!(table.lines().skip(1).count(), expected.len(), "{flags}: {table}");
        }
        rig.sh(r"sandbox lens --json | sed 's/www/\\u0077ww/g' > escaped").ok();
        assert_eq!(rig.lens("--log escaped --host www.example.com", &["path"]), ["/two"]);
        assert_eq!(rig.lens("--kind result", &["kind"]).len(), 2);
        assert_eq!(rig.lens("--process 2", &["process"]), ["sh"]);
        assert_eq!(rig.lens("--host www.example.com --kind result", &["bytes_sent"]), ["5"]);
        assert_has!(rig.sh("sandbox lens --secret TOKEN").ok(), "200     GET /one  with TOKEN");
        assert_eq!(rig.lens("runs --secret TOKEN", &["allowed", "blocked"]), ["2 1"]);
        assert_eq!(rig.lens("runs --host www.example.com", &["allowed"]), ["1", "2"]);
        assert_has!(rig.sh("sandbox lens --host none.example").stderr, "no event matches");
        rig.sh("sandbox lens --since soon").refused("such as 10m");
        rig.sh("sandbox lens --kind files").refused("possible values");
        rig.sh("sandbox lens --host https://a.example/").refused("--host takes HOST");
    });
}

#[test]
fn a_span_of_time_keeps_its_edges_and_later_results_however_the_lines_are_spelt() {
    with_rig(|rig| {
        let call = r#""kind":"network","action":"Allowed","protocol":"https","host":"a.example""#;
        let result = r#""kind":"result","of":4,"status":201"#;
        let line = |(seq, fields)| {
            format!(
                r#"{{"v":1,"seq":{seq},"time":"2026-01-05T10:00:0{seq}.000Z","run":"r",{fields}}}"#
            )
        };
        let lines = Vec::from_iter((1..).zip([call, call, call, call, call, result]).map(line));
        let log = lines.join("\n");
        let span = "--log events --since 2026-01-05T10:00:03Z --until 2026-01-05T10:00:04Z";
        let in_paris = log.replace("T10", "T11").replace('Z', "+01:00");
        for text in [in_paris, log.replace("\":", "\": "), log.replace('Z', r"\u005a"), log] {
            rig.write("events", text);
            assert_eq!(rig.lens(span, &["seq"]), ["3", "4"]);
            assert_has!(rig.sh(&format!("sandbox lens {span}")).ok(), " 201 ");
        }
    });
}

#[test]
fn the_summary_has_each_hosts_calls_bytes_and_secrets_and_what_to_change() {
    with_rig(|rig| {
        let flags = format!("{SECRET} --allow www.example.com");
        rig.run(&flags, WORKLOAD).ok();
        let text = rig.sh("sandbox lens --summary").ok();
        let row = text.lines().find(|line| line.starts_with("api.example.com")).unwrap();
        assert_eq!(
            row.split_whitespace().collect::<Vec<_>>().join(" "),
            "api.example.com 1 0 0 B 5 B TOKEN curl"
        );
        assert_has!(text, "1  tcp cdn.example.org:22 (no rule allows it)");
        assert_has!(text, "  sandbox allow cdn.example.org:22");
        assert_has!(text, "curl 2, ");
        rig.write("named.toml", "");
        rig.run(&format!("{flags} --policy named.toml"), WORKLOAD).ok();
        let command = "sandbox allow --policy /mnt/home/project/named.toml cdn.example.org:22";
        assert_has!(rig.sh("sandbox lens --summary").ok(), command);
        assert_has!(rig.sh("sandbox policy suggest").stderr, command);
        let host = rig.sh("sandbox lens --all --summary --json --host www.example.com").ok();
        assert_eq!(
            serde_json::from_str::<Value>(&host).unwrap(),
            json!({"host": "www.example.com", "allowed": 2, "blocked": 0, "bytes_sent": 10, "bytes_received": 10,
                "secrets": [], "processes": ["curl"]})
        );
    });
}

#[test]
fn a_secret_that_only_a_streamed_body_carried_is_found_too() {
    with_rig(|rig| {
        rig.secret_policy("in = ['body']");
        let stream = "{ head -c 2000000 /dev/zero | tr '\\0' ' '; echo $TOKEN; } | status -H 'Content-Type: text/plain' -T - https://api.example.com/count";
        rig.run("", &format!("status https://api.example.com/plain; {stream}")).ok();
        assert_eq!(rig.lens("--kind network", &["secrets"]), ["", ""]);
        assert_eq!(rig.lens("--secret TOKEN --kind network", &["path"]), ["/count"]);
        assert_has!(rig.sh("sandbox lens --secret TOKEN").ok(), "PUT /count  with TOKEN");
    });
}

#[test]
fn a_long_log_is_read_in_bounded_memory_from_a_pipe_and_head_ends_it_quietly() {
    with_rig(|rig| {
        let events = r#"
import sys
for seq in range(1, int(sys.argv[1])):
    print('{"v":1,"seq":%d,"time":"2026-01-05T10:00:00.123Z","run":"k3f9x2","kind":"network","action":"Allowed",'
          '"protocol":"tls","host":"h%d.example.com","port":443,"rule":"%s"}' % (seq, seq % 10, "x" * 500))"#;
        rig.write("events.py", events);
        // The events alone would take twice as much.
        let limited = "python3 events.py 80000 | (ulimit -d 24000; sandbox lens --log /dev/stdin $INNER) | wc -l";
        for (flags, lines) in
            [("", "80000"), ("--json --host h3.example.com", "8000"), ("--summary --json", "10")]
        {
            let output = rig.sh(&limited.replace("$INNER", flags));
            assert_eq!((output.ok().as_str(), output.stderr.as_str()), (lines, ""));
        }
        rig.sh("python3 events.py 9000 > events").ok();
        for flags in ["", "--json"] {
            let output = rig.sh(&format!("sandbox lens --log events {flags} | head -1"));
            assert_eq!((output.ok().lines().count(), output.stderr.as_str()), (1, ""));
        }
    });
}

#[test]
fn follow_takes_a_filter_from_the_start_of_a_run_to_its_end() {
    with_rig(|rig| {
        let script = r#"sandbox run -q -- sh -c "$INNER" & eventually '[ -e first ]'
            sandbox lens --follow --json --kind file > ../followed & eventually 'grep -qs first ../followed'
            touch seen; wait; grep -o 'project/[a-z]*' ../followed"#;
        let inner = "touch first; eventually '[ -e seen ]'; touch last";
        assert_eq!(rig.sh_with(script, inner).ok(), "project/first\nproject/last");
    });
}
