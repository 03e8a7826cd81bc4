//! A server inside is reached from the host's loopback, on the published ports and no others.

use crate::assert_has;
use crate::rig::{ADDRESS, TERMINAL, with_rig};

#[test]
fn a_dev_server_is_reached_on_its_published_port_only() {
    with_rig(|rig| {
        rig.policy("network.publish = [3000, 3001, 3002]");
        let inner = r#"head -c 3000000 /dev/urandom > big; for place in '3000 -b 0.0.0.0' '3001 -b ::1' 4000; do python3 -m http.server $place > /dev/null 2>&1 & done
            eventually '[ "$(status localhost:3000; status "[::1]:3001"; status localhost:4000)" = "200 200 200 " ]'; touch started; eventually '[ -e done ]'"#;
        let script = format!(
            r#"sandbox run -- sh -c "$INNER" & eventually '[ -e started ]'; curl -sS 127.0.0.1:3000/big | cmp - big
            for place in '[::1]:3000' 127.0.0.1:3001 127.0.0.1:3002 127.0.0.1:4000 {ADDRESS}:3000; do status $place; done
            touch done; wait"#
        );
        assert_eq!(rig.sh_with(&script, inner).ok(), "200 200 000 000 000");
        assert_eq!(
            rig.calls(),
            [3000, 3000, 3001, 3002].map(|port| format!("Allowed inbound localhost:{port}"))
        );
        let mut results = rig.events("result");
        results.sort_by_key(|result| result["of"].as_u64());
        assert!(results[0]["bytes_sent"].as_u64() > Some(3_000_000));
        assert_has!(results[3]["error"].as_str().unwrap(), "no server inside");
        rig.run("--allow localhost:3000", "echo ran").refused("port 3000 is published too");
        // The ports are free again at once.
        assert_eq!(rig.run("", "echo ran").ok(), "ran");
    });
}

/// Serves a page with the text `$1` on port 5173, until the file `done` appears.
const SERVER: &str = r#"mkdir /tmp/site; echo $1 > /tmp/site/index.html; python3 -m http.server -d /tmp/site 5173 > /dev/null 2>&1 &
    eventually 'curl -so /dev/null localhost:5173'; touch started-$1; eventually '[ -e done ]'"#;

#[test]
fn a_second_run_gets_another_port_and_is_told_which() {
    with_rig(|rig| {
        rig.policy("network.publish = [5173]");
        let script = r#"for name in one two; do sandbox run --quiet -- sh -c "$INNER" sh $name 2> ~/$name & eventually "[ -e started-$name ]"; done
            curl -sS localhost:5173 $(grep -o 'localhost:[0-9]*' ~/two); touch done; wait"#;
        assert_eq!(rig.sh_with(script, SERVER).ok(), "one\ntwo");
        assert_has!(
            rig.read("../two"),
            "port 5173 is not available on this machine, so it is published at"
        );
        assert_eq!(rig.calls(), ["Allowed inbound localhost:5173"]);
    });
}

#[test]
fn a_server_is_listed_and_published_during_the_run_and_stays_so_after_a_reload() {
    with_rig(|rig| {
        rig.policy("");
        rig.sh("sandbox publish 5173").refused("no sandbox is running");
        let script = r#"start() { sandbox run --allow localhost:9 -- sh -c "$INNER" sh $1 & eventually "[ -e started-$1 ]"; }
            start one; sandbox publish > ~/before; status localhost:5173; sandbox publish 5173; sandbox publish 5173
            sandbox allow localhost:5173 2> ~/allow; curl -sS localhost:5173
            for port in 1 9; do sandbox publish $port 2>> ~/refused; done
            echo > sandbox.toml; sandbox policy trust > /dev/null; start two; sandbox publish 5173 2>> ~/refused
            curl -sS $(sandbox publish | grep -o 'sandbox publish.*' | sh); sandbox publish > ~/after; touch done; wait"#;
        assert_eq!(
            rig.sh_with(script, SERVER).ok(),
            "000 localhost:5173\nlocalhost:5173\none\ntwo"
        );
        assert_eq!(rig.read("../before").lines().count(), 2);
        assert_has!(rig.read("../before"), "5173  listening  not published");
        assert_has!(
            rig.read("../allow"),
            "localhost:5173 is published, so it leads to the server inside"
        );
        assert_eq!(
            rig.read("../refused")
                .matches("as the run uses it for its proxy or for the rule")
                .count(),
            2
        );
        assert_has!(rig.read("../refused"), "several sandboxes are running");
        assert_eq!(rig.read("../after").matches("listening  localhost:").count(), 2);
    });
}

#[test]
fn nothing_inside_can_publish() {
    with_rig(|rig| {
        let script = "sandbox publish 5173; env -i HOME=$HOME /.sandbox/bin/sandbox publish 5173; hosts_turn";
        let output = rig.run_with_host("--write ~", "sandbox publish", script);
        assert_has!(output.stderr, "the user must run it outside");
        assert_has!(output.stderr, "no running sandbox has a server");
    });
}

#[test]
fn a_user_at_a_terminal_is_told_how_to_reach_a_new_server() {
    with_rig(|rig| {
        let steps = r#"
import re, subprocess
seen = send(b"sandbox run -- python3 -m http.server 5173\n", b"sandbox publish 5173 ")
while not (command := re.search(rb"sandbox publish 5173 \w+(?=\r)", seen)):
    seen += send(b"", b"\n")
print(subprocess.getoutput(f"curl -so /dev/null -w %{{http_code}} $({command[0].decode()} 2> /dev/null)"))
send(b"\x03", b"outside> ")"#;
        rig.write("../terminal.py", format!("{TERMINAL}{steps}"));
        assert_eq!(rig.sh("python3 ~/terminal.py").ok(), "200");
    });
}
