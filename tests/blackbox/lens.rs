//! The log, `sandbox lens`, and the summary of a run.

use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::{PROJECT, with_rig};

const CALLS: &str =
    "status http://api.example.com/items; status https://a-much-longer-name.example.org; exit 3";

#[test]
fn events_have_the_documented_fields() {
    with_rig(|rig| {
        let calls =
            "curl -so out http://api.example.com/items https://a-much-longer-name.example.org";
        rig.sh(&format!("sandbox run --allow api.example.com --log events -- {calls}")).ok();
        let mut events: Vec<Value> =
            rig.read("events").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq
            && event["v"] == 1
            && event["run"] == events[0]["run"]));
        let time = events[1]["time"].as_str().unwrap();
        assert!(time.len() == 24 && time.parse::<jiff::Timestamp>().is_ok(), "{time}");
        for event in events.iter_mut().filter_map(Value::as_object_mut) {
            event.retain(|key, _| {
                !["v", "seq", "time", "run", "duration_ms", "hash"].contains(&key.as_str())
            });
        }
        // These two come in either order.
        let mut take =
            |kind| events.remove(events.iter().position(|event| event["kind"] == kind).unwrap());
        assert_eq!(
            take("result"),
            json!({"kind": "result", "of": 3, "status": 200, "bytes_sent": 0, "bytes_received": 5})
        );
        assert_eq!(
            take("file"),
            json!({"kind": "file", "action": "Allowed", "op": "create", "path": format!("{PROJECT}/out"), "rule": "workspace",
                "pid": 2, "process": "curl", "by": 2})
        );
        assert_eq!(
            events[1..],
            [
                json!({"kind": "process", "action": "Allowed", "path": "/usr/bin/curl", "command": Vec::from_iter(calls.split(' ')),
                "cwd": PROJECT, "parent": 1, "pid": 2, "process": "curl"}),
                json!({"kind": "network", "action": "Allowed", "protocol": "http", "host": "api.example.com", "port": 80,
                "method": "GET", "path": "/items", "rule": "api.example.com", "pid": 2, "process": "curl", "by": 2}),
                json!({"kind": "network", "action": "Blocked", "protocol": "https", "host": "a-much-longer-name.example.org", "port": 443,
                "method": "GET", "path": "/", "reason": "no rule allows it", "suggestion": "a-much-longer-name.example.org",
                "pid": 2, "process": "curl", "by": 2}),
                json!({"kind": "run", "phase": "end", "exit": 0, "changed": 1, "calls": {"allowed": 1, "blocked": 1}}),
            ]
        );
        assert_eq!(rig.sh("sandbox lens --json --log events").stdout, rig.read("events"));
    });
}

#[test]
fn the_table_is_aligned_and_coloured_only_for_a_terminal() {
    with_rig(|rig| {
        rig.run("--allow api.example.com", CALLS);
        let table = rig.sh("sandbox lens --kind run,network").ok();
        let lines: Vec<_> = table.lines().collect();
        assert_eq!(
            [lines[2].find("GET"), lines[3].find("GET")],
            [lines[0].find("DETAIL"); 2],
            "{table}"
        );
        assert_eq!(lines[2].find("200"), lines[0].find("RESULT"));
        assert!(!table.contains('\x1b'));
        let terminal = r#"TERM=xterm python3 -c 'import pty; pty.spawn(["sandbox", "lens"])'"#;
        assert_has!(rig.sh(terminal).ok(), "\x1b[32mAllowed");
        for view in ["", " --summary", " --tree", " runs", " verify"] {
            let terminal = terminal
                .replace(r#"["sandbox", "lens"]"#, &format!(r#""sandbox lens{view}".split()"#));
            assert_has!(rig.sh(&terminal).ok(), "\x1b[");
            assert!(!rig.sh(&format!("NO_COLOR=1 {terminal}")).ok().contains('\x1b'), "{view}");
        }
        let blocked = rig.sh("sandbox lens --blocked").ok();
        assert!(
            blocked.lines().count() == 2 && blocked.contains("a-much-longer-name"),
            "{blocked}"
        );
    });
}

#[test]
fn runs_are_listed_and_found_by_id() {
    with_rig(|rig| {
        rig.sh("sandbox lens").refused("there are no runs yet");
        rig.run("--allow api.example.com", CALLS);
        rig.sh("sandbox run --log events -- echo latest").ok();
        let runs: Vec<Value> = rig
            .sh("sandbox lens runs --json")
            .ok()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(
            runs.iter()
                .map(|run| json!([run["exit"], run["allowed"], run["blocked"]]))
                .collect::<Vec<_>>(),
            [json!([3, 1, 1]), json!([0, 0, 0])]
        );
        let first = runs[0]["run"].as_str().unwrap();
        assert!(rig.sh("sandbox lens runs").ok().lines().nth(1).unwrap().starts_with(first));
        assert_has!(rig.sh("sandbox lens").ok(), "echo latest");
        assert_has!(rig.sh(&format!("sandbox lens {first}")).ok(), "GET /items");
        rig.sh("sandbox lens unknown").refused("no run is called unknown");
    });
}

#[test]
fn follow_shows_calls_as_they_happen_and_ends_with_the_run() {
    with_rig(|rig| {
        let script = r#"sandbox run -q -- sh -c "$INNER" > /dev/null & eventually '[ -e started ]'
            sandbox lens --follow > followed; tail -1 followed"#;
        let inner = "touch started; eventually 'grep -qs start followed'; status https://late.example.org; eventually 'grep -q late.example.org:[4]43 followed'";
        let last = rig.sh_with(script, inner).ok();
        assert!(last.contains(" exit ") && last.ends_with(" 0"), "{last}");
    });
}

#[test]
fn a_log_that_was_cut_off_or_saved_again_still_opens() {
    with_rig(|rig| {
        rig.run("--allow api.example.com --log events", CALLS);
        let (log, table) = (rig.read("events"), rig.sh("sandbox lens").ok());
        for saved in [
            format!("{log}{{\"v\":1,\"seq\":6,\"ti"),
            format!("\u{feff}{}\r\n", log.replace('\n', "\r\n")),
            format!("{log}{{\"v\":1,\0\0\0\0"),
            log.trim_end().into(),
        ] {
            rig.write("saved", saved);
            assert_eq!(rig.sh("sandbox lens --log saved").ok(), table);
        }
        rig.write("saved", log.replacen(r#""kind":"network""#, r#""kind":"future""#, 1));
        assert_has!(rig.sh("sandbox lens --log saved").stderr, "kind of 1 of the events");
        assert_has!(rig.sh("sandbox lens --log saved --json").ok(), "future");
    });
}

#[test]
fn text_from_inside_never_reaches_a_terminal_raw() {
    with_rig(|rig| {
        let code = r#"
for request in [b"GET /\xc2\x9b31m\xe2\x80\xae HTTP/1.0", b"GET / HTTP/1.0\r\nHost: \xc2\x9b2J\tsandbox:"]:
    ask("api.example.com", 80, request + b"\r\n\r\n")
stub = socket.socket(type=socket.SOCK_DGRAM)
stub.sendto(b"\0\1\1\0\0\1\0\0\0\0\0\0\5\x1b[2J\n\0\0\1\0\1", ("127.0.0.53", 53))
stub.recv(99)
open(".env.\x1b]0;title\a.local", "w")"#;
        let summary = rig.python("--allow api.example.com", code).stderr;
        assert_has!(summary, r"\u{9b}2J\tsandbox:");
        let views = rig.sh("export CLICOLOR_FORCE=1; sandbox lens; sandbox lens --summary; sandbox lens --tree; sandbox policy suggest; sandbox lens --json; sandbox lens runs; sandbox policy show").ok();
        assert_has!(views, r".env.\u{1b}]0;title\u{7}.local");
        let ours = ["\x1b[0m", "\x1b[1m", "\x1b[2m", "\x1b[31m", "\x1b[32m", "\n"];
        let rest = ours.iter().fold(summary + &views, |text, style| text.replace(style, ""));
        assert!(!rest.contains(|c: char| c.is_control() || c == '\u{202e}'), "{rest:?}");
    });
}

#[test]
fn the_summary_counts_calls_stays_short_and_can_fail_the_run() {
    with_rig(|rig| {
        let script = "for n in 1 2 3; do status https://cdn.example.org; done; for n in $(seq 12); do status http://$n.example.org; done";
        let summary = rig.run("", script).stderr;
        assert!(
            summary.starts_with(
                "sandbox: blocked 3 calls to cdn.example.org:443 (no rule allows it)\n"
            ),
            "{summary}"
        );
        assert_has!(summary.lines().nth(16).unwrap(), "blocked 5 more");
        let call = "status https://cdn.example.org > /dev/null";
        assert_eq!(rig.run("--quiet", call).stderr, "");
        rig.run("--fail-on-blocked", call).refused("--fail-on-blocked is set");
        assert_eq!(rig.run("--fail-on-blocked", &format!("{call}; exit 4")).status, 4);
        rig.run("--fail-on-blocked --allow cdn.example.org", call).ok();
    });
}

#[test]
fn follow_adds_a_row_when_a_call_ends() {
    with_rig(|rig| {
        let script = r#"sandbox run --allow api.example.com -- sh -c "$INNER" > /dev/null &
            eventually '[ -e started ]'; sandbox lens --follow > followed; grep ended followed"#;
        let inner = "touch started; eventually 'grep -qs P[U]T followed' | status -T - http://api.example.com/count";
        assert_has!(rig.sh_with(script, inner).ok(), "200     PUT /count");
    });
}
