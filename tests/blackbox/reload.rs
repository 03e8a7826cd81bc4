//! Changes of the network rules while a run lasts.

use std::io::Write;
use std::time::Duration;

use crate::assert_has;
use crate::rig::{Output, PYTHON, Rig, with_rig};

/// Says that the command has done its first part, and waits for the change.
const PAUSE: &str = "touch started; eventually '[ -e changed ]'";

/// Runs `change` outside while `inner` pauses.
fn across(rig: &Rig, flags: &str, inner: &str, change: &str) -> Output {
    let script = format!(
        "rm -f started changed; sandbox run {flags} -- sh -c \"$INNER\" & eventually '[ -e started ]'
         {change}
         touch changed; wait $!"
    );
    rig.sh_with(&script, inner)
}

fn twice(script: &str) -> String {
    format!("{script}; {PAUSE}; {script}")
}

#[test]
fn allow_reaches_the_runs_of_its_file_and_no_others() {
    with_rig(|rig| {
        let calls = twice("status https://new.example.com; status https://flag.example.com");
        let flags = "--allow flag.example.com";
        let elsewhere = "mkdir ../other; (cd ../other; sandbox allow new.example.com)";
        assert_eq!(across(rig, flags, &calls, elsewhere).ok(), "403 200 403 200");

        let output = across(rig, flags, &calls, "sandbox allow new.example.com localhost:5432");
        assert_eq!(output.ok(), "403 200 200 200");
        assert_has!(output.stderr, "has the new network rules\n");
        let phases: Vec<_> = rig.events("run").iter().map(|event| event["phase"].clone()).collect();
        assert_eq!(phases, ["start", "reload", "end"]);
        assert_has!(rig.sh("sandbox lens runs | tail -n 1").ok(), "sh -c");

        rig.write("ci.toml", "");
        let change = "sandbox allow --policy ci.toml flag.example.com";
        assert_eq!(across(rig, "--policy ci.toml", &calls, change).ok(), "403 403 403 200");
    });
}

#[test]
fn an_edit_that_is_bad_or_the_commands_own_changes_nothing() {
    with_rig(|rig| {
        let calls = twice("status https://old.example.com; status https://new.example.com");
        rig.policy("network.allow = ['old.example.com']");
        let edit_inside =
            format!("echo \"network.allow = ['new.example.com']\" > sandbox.toml; {calls}");
        assert_eq!(
            across(rig, "", &edit_inside, "sandbox allow a.example.com").ok(),
            "200 403 200 403"
        );

        rig.policy("network.allow = ['old.example.com']");
        let change = "echo 'network.alow = []' > sandbox.toml; sandbox policy trust";
        assert_eq!(across(rig, "", &calls, change).ok(), "200 403 200 403");

        rig.write("ci.toml", "network.allow = ['old.example.com']");
        let pinned = "--policy ci.toml --policy-sha256 $(sha256sum ci.toml | cut -c -64)";
        let output = across(rig, pinned, &calls, "sandbox allow --policy ci.toml new.example.com");
        assert_eq!(output.ok(), "200 403 200 403");
        assert_has!(output.stderr, "keeps its old rules");
    });
}

/// Opens a connection of each kind to a host, and says of each whether it outlives the change.
const CONNECTIONS: &str = r#"
import os, sys, time
def ask(peer, path, more=b""):
    peer.sendall(b"GET " + path + b" HTTP/1.1\r\nHost: " + host.encode() + b"\r\n" + more + b"\r\n")
    peer.recv(1)
    return peer
host = "a.example.com"
upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n"
peers = [ask(tls(host), b"/"), ask(dial(host, 80), b"/"), ask(dial(host, 80), b"/talk", upgrade), dial(host, 22)]
peers[3].recv(1)
open("started", "w")
while not os.path.exists("changed"):
    time.sleep(0.02)
for peer in peers:
    peer.settimeout(float(sys.argv[1]))
    try:
        while peer.recv(4096):
            pass
        print("closed")
    except TimeoutError:
        print("open")
    except OSError:
        print("closed")
"#;

#[test]
fn a_change_closes_the_connections_that_it_may_forbid_and_no_others() {
    with_rig(|rig| {
        let _greeter = rig.tcp_server("203.0.113.10:22", |mut stream| {
            stream.write_all(b"hello").unwrap();
            std::thread::sleep(Duration::from_secs(60));
        });
        rig.write("client.py", format!("{PYTHON}{CONNECTIONS}"));
        for (new, patience, fate) in [
            ("allow = ['a.example.com:*']\ndeny = ['b.example.com']", 0.2, "open"),
            ("allow = ['b.example.com']", 20.0, "closed"),
            ("allow = ['a.example.com:*']\ndeny = ['*.example.com']", 20.0, "closed"),
            ("allow = ['a.example.com:*']\ndeny = ['203.0.113.0/24']", 20.0, "closed"),
        ] {
            rig.policy("network.allow = ['a.example.com:*', 'b.example.com']");
            rig.write("new.toml", format!("[network]\n{new}"));
            let change = "cp new.toml sandbox.toml; sandbox policy trust >&2";
            let output = across(rig, "", &format!("python3 client.py {patience}"), change);
            assert_eq!(output.ok(), [fate; 4].join("\n"), "{new}");
            let closed = if fate == "open" { 0 } else { 4 };
            assert_eq!(rig.reasons(), vec!["closed, as the policy has changed"; closed], "{new}");
        }
    });
}

#[test]
fn a_kept_connection_to_an_address_that_is_denied_by_now_is_not_used() {
    with_rig(|rig| {
        rig.policy("[network]\nallow = ['a.example.com']");
        let change =
            "printf \"\\ndeny = ['203.0.113.10']\" >> sandbox.toml; sandbox policy trust >&2";
        assert_eq!(across(rig, "", &twice("status http://a.example.com"), change).ok(), "200 403");
        assert_eq!(rig.http.lines().len(), 1);
    });
}

#[test]
fn a_named_policy_that_the_command_could_have_written_is_not_read_again() {
    with_rig(|rig| {
        rig.write("p.toml", "network.allow = []\n");
        let start = r#"sandbox run --policy p.toml -- sh -c "$INNER" & eventually 'test -e started'
            inode=$(stat -c %i p.toml); sandbox allow --policy p.toml a.example.com; test $inode = $(stat -c %i p.toml) || exit 9
            echo 'network.allow = ["b.example.com"]' >new; mv new p.toml; sandbox allow --policy p.toml c.example.com; touch done; wait"#;
        let script = "touch started; eventually 'test -e done'; for name in a b c; do status https://$name.example.com; done";
        let output = rig.sh_with(start, script);
        assert_eq!(output.ok(), "200 403 403");
        assert_has!(output.stderr, "p.toml is not the file that the run began with");
    });
}
