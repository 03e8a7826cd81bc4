//! What the command wrote before it exited is delivered whole, or reset and reported.

use crate::assert_has;
use crate::rig::{ADDRESS, Output, PYTHON, Rig, SECRET, with_rig};

const SIZE: usize = 6_000_000;
/// Pauses part of the way until `~/go` exists, and writes what it got to `~/got`.
const READER: &str = r#"
import os, sys, time
server = socket.socket()
server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
server.bind((sys.argv[1], 9000))
server.listen()
open("../listens", "w").close()
peer = server.accept()[0]
count, end, said = 0, "end", 0
try:
    while True:
        while count > 500000 and not os.path.exists("../go"):
            time.sleep(0.02)
        if count > 500000 and sys.argv[2] == "chatty" and not said:
            said = peer.send(b"ok")
        if count > 500000 and sys.argv[2] == "closing":
            break
        if not (chunk := peer.recv(65536)):
            break
        count += chunk.count(b"\xff")
        if count == 6000000 and sys.argv[2] == "http":
            peer.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            break
except ConnectionResetError:
    end = "reset"
open("../got", "w").write(f"{count} {end}")"#;
/// Exits as soon as the buffers on the way have taken it all.
const WRITER: &str = r#"
import os, sys
peer = dial("api.example.com", 9000)
head = b"" if sys.argv[1] != "http" else b"PUT / HTTP/1.1\r\nHost: api.example.com:9000\r\nContent-Length: 6000000\r\n\r\n"
peer.sendall(head + b"\xff" * 6000000)
os._exit(0)"#;

/// `meanwhile` runs once the run has said that it waits.
fn upload(rig: &Rig, kind: &str, meanwhile: &str) -> Output {
    rig.write("reader.py", format!("{PYTHON}{READER}"));
    rig.write("writer.py", format!("{PYTHON}{WRITER}"));
    rig.policy("network = { allow = ['api.example.com:9000'] }");
    rig.sh(&format!(
        "rm -f ~/go ~/got ~/listens; python3 reader.py {ADDRESS} {kind} & eventually '[ -e ~/listens ]'
        sandbox run -- python3 writer.py {kind} 2> ~/said & run=$!
        eventually 'grep -q \"still delivering\" ~/said'; {meanwhile}; wait $run; echo $?
        touch ~/go; wait; cat ~/got; cat ~/said >&2"
    ))
}

#[test]
fn a_slow_host_gets_all_that_was_written() {
    with_rig(|rig| {
        for kind in ["tcp", "chatty", "http"] {
            let output = upload(rig, kind, "touch ~/go");
            assert_eq!(output.ok(), format!("0\n{SIZE} end"), "{kind}");
            assert!(!output.stderr.contains("reset"), "{output:?}");
        }
    });
}

#[test]
fn a_delivery_that_is_given_up_is_reset_and_reported() {
    with_rig(|rig| {
        for kind in ["tcp", "http"] {
            let output = upload(rig, kind, "kill $run");
            assert!(output.ok().ends_with(" reset"), "{kind}: {output:?}");
            assert_has!(output.stderr, "reset the connection to api.example.com:9000");
        }
    });
}

#[test]
fn a_run_waits_until_packets_that_were_lost_have_been_sent_again() {
    with_rig(|rig| {
        rig.write("reader.py", format!("{PYTHON}{READER}"));
        rig.write("writer.py", format!("{PYTHON}{}", WRITER.replace("6000000)", "4000)")));
        let script = format!(
            r#"export XDG_STATE_HOME=/tmp/state; mkdir /tmp/work; cp *.py /tmp/work; cd /tmp/work
            nft 'add table ip lossy; add chain ip lossy in {{ type filter hook input priority 0; }};
                add rule ip lossy in tcp dport 9000 meta length > 1000 drop'
            python3 reader.py {ADDRESS} tcp & eventually '[ -e ../listens ]'
            sandbox run --allow api.example.com:9000 -- python3 writer.py tcp 2> ../said &
            eventually 'grep -q "still delivering" ../said' || exit
            nft delete table ip lossy; wait; cat ../got ../said"#
        );
        let output = rig.sh_as_root(&script, "").ok();
        assert!(output.starts_with("4000 end") && !output.contains("reset"), "{output}");
    });
}

#[test]
fn a_host_that_closes_early_is_reported() {
    with_rig(|rig| {
        assert_has!(
            upload(rig, "closing", "touch ~/go").stderr,
            "not all that it wrote could be delivered"
        );
    });
}

#[test]
fn an_upload_that_the_command_breaks_off_is_reported_as_that() {
    with_rig(|rig| {
        let script = "{ head -c 100000 /dev/zero; eventually '[ -e never ]'; } | curl -s -T - https://api.example.com/keep &
            eventually '[ -e go ]'; kill $!";
        let outer = format!(
            r#"sandbox run {SECRET} -- sh -c "$INNER" & eventually 'sandbox lens | grep -q PUT'; touch go; wait"#
        );
        let said = rig.sh_with(&outer, script).stderr;
        assert!(!said.contains("internal error"), "{said}");
        assert_has!(said, "the command broke off its request after");
    });
}
