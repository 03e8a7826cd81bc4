//! The hash chain, folding, the size cap and pruning.

use crate::assert_has;
use crate::rig::{Rig, with_rig};

/// Hashes a log anew, by the manual's recipe.
const REHASH: &str = r#"
import hashlib, sys
last = ""
for line in sys.stdin:
    fields = line.rpartition(',"hash":')[0]
    last = hashlib.sha256((last + fields + "}").encode()).hexdigest()
    print(fields + ',"hash":"' + last + '"}')"#;

fn doubt(rig: &Rig, flags: &str) -> String {
    let output = rig.sh(&format!("sandbox lens verify {flags}"));
    assert!(output.status == 1 && output.stdout.starts_with("In doubt"), "{output:#?}");
    output.stdout
}

#[test]
fn verify_finds_an_edited_a_dropped_and_a_cut_off_line() {
    with_rig(|rig| {
        rig.write("rehash.py", REHASH);
        rig.run("--log events", "status https://a.example.org; touch é").ok();
        rig.sh("cp events original").ok();
        assert_has!(
            rig.sh("sandbox lens verify").ok(),
            ": 7 events, and the last hash is that of the trail"
        );
        for harmless in
            ["python3 rehash.py", r"sed -e '1s/^/\xef\xbb\xbf/' -e 's/$/\r/'", "head -c -1"]
        {
            rig.sh(&format!("{harmless} < original > events; sandbox lens verify --log events"))
                .ok();
        }
        for (change, finding) in [
            ("sed s/Blocked/Allowed/", "line 4 was edited"),
            ("sed 4d", "line 4 is event 5, where 4 is due"),
            ("sed 1d", "line 1 is event 2"),
            ("sed 3p", "line 4 is event 3"),
            ("sed '$d'", "it has 6 events, and the run wrote 7"),
            ("head -c -30", "it has 6 events, and the run wrote 7"),
            ("true", "it has 0 events"),
            ("sed '3s/.\\{9\\}$//'", "line 3 is not a sandbox event"),
            ("sed 's/,\"hash\".*/}/'", "line 1 has no hash"),
            ("{ cat; printf '{\"v\"'; }", "a part of a line follows"),
            (
                "{ sed s/Blocked/Allowed/ | python3 rehash.py; }",
                "its last hash is not that of the trail",
            ),
            (
                "{ sed 's/\"run\":\"[^\"]*/\"run\":\"other/' | python3 rehash.py; }",
                "it holds run other",
            ),
        ] {
            rig.sh(&format!("{change} < original > events")).ok();
            assert_has!(doubt(rig, ""), finding);
            doubt(rig, "--log events");
        }
        rig.sh("sandbox run --log another -- true; cp another events").ok();
        assert_has!(doubt(rig, "--log events"), "was written by run");
        rig.sh("sed 's/\"run\":\"[^\"]*/\"run\":\"other/' original | python3 rehash.py > forged")
            .ok();
        assert_eq!(rig.sh("flock forged sandbox lens verify --log forged").status, 1);
        for change in ["rm events", "mkfifo events", "ln -sf another events"] {
            rig.sh(change).ok();
            assert_has!(doubt(rig, "--all"), "is gone or replaced");
            doubt(rig, "--log events");
        }

        let hash = rig
            .sh("sandbox trail --runs | sed -n 2p | grep -o '[0-9a-f]*$'; rm -r ~/.local/state")
            .ok();
        assert_has!(doubt(rig, "--log original"), "give --hash");
        rig.sh(&format!("sandbox lens verify --log original --hash {hash}")).ok();
        doubt(rig, &format!("--log original --hash {}", "0".repeat(64)));
        rig.sh("sandbox lens verify --log original --hash zz").refused("64 digits");
        rig.sh("sandbox run -- true; rm ~/.local/state/sandbox/runs/*").ok();
        assert_has!(doubt(rig, "--all"), "is gone");
    });
}

#[test]
fn the_log_of_a_killed_run_opens_and_verify_says_that_it_has_no_end() {
    with_rig(|rig| {
        let script = r#"sandbox run -- sh -c "$INNER" & eventually 'sandbox lens | grep -q create'
            sandbox lens verify; kill -KILL $!; wait $!; sandbox lens runs; sandbox lens --summary"#;
        let seen = rig.sh_with(script, "while :; do echo > f; rm f; done").ok();
        for part in
            ["the run is still going", " killed ", "Files     create", "no list of files to review"]
        {
            assert_has!(seen, part);
        }
        assert_has!(doubt(rig, ""), "it has no end");
    });
}

#[test]
fn a_flood_of_blocked_repeats_is_folded_and_each_is_counted() {
    with_rig(|rig| {
        let code = r#"
import contextlib, os, time
for _ in range(500):
    ask("a.example.org", 80, b"GET / HTTP/1.0\r\n\r\n")
    with contextlib.suppress(OSError): open("/usr/x", "w")
ask("a.example.org", 80, b"GET /other HTTP/1.0\r\n\r\n")
while not os.path.exists("seen"): time.sleep(0.02)"#;
        rig.write("client.py", format!("{}{code}", crate::rig::PYTHON));
        let script = "sandbox run -- python3 -SB client.py & eventually 'sandbox lens | grep -q times'; touch seen; wait $!";
        assert_has!(rig.sh(script).stderr, "blocked 501 calls to a.example.org:80");
        for (kind, total) in [("network", 501), ("file", 500)] {
            let counts = rig.lens(&format!("--kind {kind} --blocked"), &["count"]);
            assert!(counts.len() < 100, "{counts:?}");
            assert_eq!(counts.iter().map(|count| count.parse().unwrap_or(1)).sum::<u64>(), total);
        }
        assert_eq!(rig.lens("runs", &["blocked"]), ["501"]);
        assert_has!(rig.sh("sandbox policy suggest").ok(), "501 calls blocked");
        rig.sh("sandbox lens verify").ok();
    });
}

#[test]
fn a_full_log_stops_calls_and_then_the_run_and_loses_nothing() {
    with_rig(|rig| {
        rig.policy("lens.max_size = '1M'\nnetwork.allow = ['api.example.com']");
        let code = r#"
import itertools
def get() -> bytes: return ask("api.example.com", 80, b"GET /" + b"x" * 9000 + b" HTTP/1.0\r\n\r\n")
while b" 403 " not in (answer := get()): pass
print(answer.decode(), flush=True)
for number in itertools.count(): open(f"file-{number}", "w")"#;
        let output = rig.bare_python("", code);
        assert_has!(output.stdout, "the log is full: raise max_size");
        assert!(output.status == 125 && !output.stderr.contains("incomplete"), "{output:#?}");
        assert_has!(output.stderr, "its log has no room for more events");
        assert_eq!(
            rig.lens("--kind network --action allowed", &["seq"]).len(),
            rig.http.headers("host").len()
        );
        assert_eq!(rig.events("file").len().to_string(), rig.sh("ls | grep -c ^file-").ok());
        let size: u64 = rig.sh("cat ~/.local/state/sandbox/runs/* | wc -c").ok().parse().unwrap();
        assert!((950_000..=1 << 20).contains(&size), "{size}");
        rig.sh("sandbox lens verify").ok();

        let code = "import os\nos.makedirs(deep := '/'.join(['x' * 200] * 10))\nfor n in range(10**6): open(f'{deep}/{n}', 'w')";
        let output = rig.bare_python("", code);
        assert!(output.status == 125 && !output.stderr.contains("incomplete"), "{output:#?}");
    });
}

#[test]
fn each_run_is_pruned_when_its_own_term_is_up() {
    with_rig(|rig| {
        let start = |flags: &str, name: &str, days: u32| {
            let age = format!(
                "touch -h -d '{days} days ago' $(ls -d ~/.local/state/sandbox/runs/* | tail -1)"
            );
            format!("sandbox run {flags} -- true {name}; echo \"{age}\" >> age;")
        };
        for keep in ["forever", "90d", "1d"] {
            rig.write(&format!("{keep}.toml"), format!("lens.keep = '{keep}'"));
        }
        let runs = [
            ("", "old", 31),
            ("--log own", "own", 31),
            ("--policy forever.toml", "forever", 999),
            ("--policy 90d.toml", "long", 31),
            ("", "young", 29),
            ("--policy 1d.toml", "brief", 2),
        ];
        let live = r#"sandbox run -- sh -c 'touch started; sleep 90' & eventually 'sandbox lens | grep -q sleep.90$'"#;
        let script = format!(
            "{live}; touch -d '40 days ago' ~/.local/state/sandbox/runs/*; {} sh age; sandbox run -- true; kill $!; wait",
            runs.map(|(flags, name, days)| start(flags, name, days)).concat()
        );
        rig.sh(&script).ok();
        let kept = rig.lens("runs", &["command"]).concat();
        assert_eq!(
            kept,
            r#"["sh","-c","touch started; sleep 90"]["true","forever"]["true","long"]["true","young"]["true"]"#
        );
        rig.sh("sandbox lens verify --log own").ok();
    });
}
