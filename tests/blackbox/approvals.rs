//! Calls that wait for a person: `unlisted = "ask"` and `sandbox approve`.

use std::io::{Read, Write};
use std::time::Instant;

use serde_json::Value;

use crate::assert_has;
use crate::rig::mcp::{command, with_sdk};
use crate::rig::{KEY, Output, PYTHON, Rig, TERMINAL, with_rig};

const ASK: &str = "network.unlisted = 'ask'\n";

/// `answer HOW` waits for a question, keeps it in `~/asked`, and answers it.
const ANSWER_FUNCTIONS: &str = r#"
question() { eventually 'sandbox approve --json > ~/waiting; grep -q . ~/waiting'; id=$(head -n 1 ~/waiting | cut -d '"' -f 4); }
answer() { question; head -n 1 ~/waiting >> ~/asked; sandbox approve $id --$1; }
"#;

/// Runs `inner` in a sandbox, and `person` outside it meanwhile.
pub fn attended(rig: &Rig, flags: &str, inner: &str, person: &str) -> Output {
    let run = format!("rm -f ~/asked; sandbox run {flags} -- sh -c \"$INNER\" & run=$!");
    rig.sh_with(&format!("{ANSWER_FUNCTIONS}{run}\n{person}\nwait $run"), inner)
}

/// The questions that `answer` has answered.
pub fn asked(rig: &Rig) -> Vec<Value> {
    rig.read("../asked").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The trail's decisions, as in `deny reach example.org`.
pub fn decisions(rig: &Rig) -> Vec<String> {
    let lines = rig.sh("sandbox trail --json").ok();
    let entries = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let entries = entries.filter(|entry| entry["change"] == "approve" || entry["change"] == "deny");
    let line =
        |entry: Value| ["change", "subject"].map(|key| entry[key].as_str().unwrap()).join(" ");
    entries.map(line).collect()
}

#[test]
fn a_held_call_goes_on_with_no_retry_and_once_means_once() {
    with_rig(|rig| {
        rig.policy(ASK);
        let calls = "curl -s -d body https://new.example.com/keep -o /dev/null --next -s https://new.example.com/b";
        let output = attended(rig, "", calls, "answer once; answer deny");
        assert_has!(
            output.ok(),
            "sandbox: blocked GET https://new.example.com/b (the user has denied it)"
        );
        assert_has!(output.stderr, "sandbox approve --watch");
        assert_eq!(rig.https.lines(), ["POST /keep HTTP/2.0"]);
        assert_eq!(rig.https.received(), ["body"]);
        assert_eq!(
            rig.lens("--kind network", &["action", "path", "rule", "reason"]),
            ["Allowed /keep approved once", "Blocked /b the user has denied it"]
        );
        let first = &asked(rig)[0];
        assert_eq!(first["rule"], "new.example.com");
        assert_eq!(first["call"], "POST https://new.example.com/keep");
        assert_eq!(first["process"], "curl");
        assert_eq!(decisions(rig), ["approve reach new.example.com", "deny reach new.example.com"]);
        assert_eq!(rig.read("sandbox.toml"), ASK);
    });
}

#[test]
fn nothing_leaves_while_a_call_is_held_or_after_it_is_denied() {
    with_rig(|rig| {
        rig.policy(ASK);
        let call = "status https://new.example.com; status http://new.example.com";
        assert_eq!(attended(rig, "", call, "answer deny").ok(), "403 403");
        assert_eq!((rig.https.connections(), rig.http.connections()), (0, 0));
        assert_eq!(rig.dns_queries(), [""; 0]);
        assert_eq!(decisions(rig), ["deny reach new.example.com"]);
    });
}

#[test]
fn always_holds_for_this_run_and_the_next() {
    with_rig(|rig| {
        rig.policy(&format!("# Mine.\n{ASK}"));
        let calls = "status https://new.example.com; status http://new.example.com";
        assert_eq!(attended(rig, "", calls, "answer always").ok(), "200 200");
        assert_has!(rig.read("sandbox.toml"), "# Mine.");
        assert_eq!(rig.run("--unattended", calls).ok(), "200 200");
        assert_eq!(rig.lens("--kind network", &["rule"]), ["new.example.com"; 2]);
    });
}

#[test]
fn always_trusts_no_edit_that_the_command_has_made() {
    with_rig(|rig| {
        rig.policy(ASK);
        let calls = "echo \"network.allow = ['**.example.org']\" >> sandbox.toml
            status https://new.example.com; status https://new.example.com; status https://a.example.org";
        let output = attended(rig, "", calls, "answer always; answer deny");
        assert_eq!(output.ok(), "200 200 403");
        assert_has!(output.stderr, "until it ends; this was not saved for later runs");
        rig.run("", "true").refused("sandbox policy trust");
    });
}

#[test]
fn other_protocols_and_clients_with_their_own_roots_are_held_unopened() {
    with_rig(|rig| {
        let greetings = rig.tcp_server("203.0.113.10:22", |mut peer| _ = peer.write_all(b"hello"));
        let echoes = rig.tcp_server("203.0.113.10:5432", |mut peer| {
            let mut word = [0; 4];
            let _ = peer.read_exact(&mut word).and_then(|()| peer.write_all(&word));
        });
        rig.policy(ASK);
        rig.write("ca.pem", rig.authority.pem());
        let code = "print(ask('git.example.com', 22, b''), ask('db.example.com', 5432, b'\\0\\1\\2\\3'), \
            ask('other.example.com', 22, b''))";
        rig.write("client.py", format!("{PYTHON}{code}"));
        let output =
            attended(rig, "", "python3 -S client.py", "answer once; answer once; answer deny");
        assert_eq!(output.ok(), r"b'hello' b'\x00\x01\x02\x03' b'<reset>'");
        assert_eq!((greetings(), echoes()), (1, 1));
        assert_eq!(asked(rig)[0]["rule"], "git.example.com:22");

        let pinned = "status --cacert ca.pem --capath /none https://new.example.com";
        let inner = format!("{pinned}; touch failed; eventually '[ -e logged ]'; {pinned}");
        let person = "eventually '[ -e failed ] && sandbox lens | grep -q interception'; touch logged; answer once";
        assert_eq!(attended(rig, "", &inner, person).ok(), "000 200");
    });
}

#[test]
fn no_answer_in_time_means_blocked() {
    with_rig(|rig| {
        rig.policy(&format!("{ASK}approvals.timeout = '1s'"));
        assert_eq!(rig.run("", "status https://new.example.com").ok(), "403");
        assert_eq!(rig.reasons(), ["the user gave no answer in 1s"]);
        assert_eq!(decisions(rig), ["deny reach new.example.com"]);
        assert_eq!(
            (rig.sh("sandbox approve --json").ok(), rig.https.connections()),
            ("".into(), 0)
        );
    });
}

#[test]
fn with_nobody_present_nothing_waits() {
    with_rig(|rig| {
        rig.policy(&format!("{ASK}[approvals]\ntimeout = '1h'\nunattended_tools = 'allow'"));
        for start in ["sandbox run --unattended", "CI=true sandbox run"] {
            let script = format!("{start} -- sh -c \"$INNER\"");
            let output = rig.sh_with(&script, "status https://new.example.com");
            assert_eq!(output.ok(), "403");
            assert_has!(output.stderr, "this run is unattended");
            assert_eq!(rig.reasons(), ["it needs approval, and this run is unattended"]);
        }
        assert_eq!(decisions(rig), ["deny reach new.example.com"; 2]);
    });
}

#[test]
fn an_unattended_run_cannot_flood_the_trail() {
    with_sdk(|rig| {
        let server = format!("[mcp.tickets]\n{}tools.search = 'ask'", command("current"));
        rig.policy(&format!("approvals.unattended_tools = 'allow'\n{server}"));
        let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}"#;
        let flood = format!(
            "curl -s -d '{call}' $(yes http://mcp.sandbox.internal/tickets | head -n 200) | grep -o found | wc -l"
        );
        let start = Instant::now();
        assert_eq!(rig.run("--unattended", &flood).ok(), "200");
        let most = 60 * (start.elapsed().as_secs() as usize / 60 + 1);
        assert!((60..=most).contains(&decisions(rig).len()));
        assert_eq!(rig.lens("--kind tool", &["rule"]), ["unattended_tools"; 200]);
    });
}

#[test]
fn nobody_is_asked_about_what_the_policy_has_decided() {
    with_rig(|rig| {
        let rules = "network.deny = ['bad.example.com', 'DELETE new.example.com/**']
            network.allow = ['GET api.example.com/v1/**']";
        rig.policy(&format!("{ASK}{rules}"));
        let calls = "status https://bad.example.com; status -X DELETE https://new.example.com/a
            status -d a https://api.example.com/v1/a; status http://a.sandbox.internal";
        assert_eq!(rig.run("", calls).ok(), "403 403 403 403");
        assert_eq!(decisions(rig), [""; 0]);
        assert_has!(rig.sh("sandbox policy test new.example.com").stdout, "a run would ask you");
        for target in ["bad.example.com", "169.254.169.254", "127.0.0.2:22"] {
            let output = rig.sh(&format!("sandbox policy test {target}"));
            assert!(output.status == 1 && !output.stdout.contains("ask"), "{}", output.stdout);
        }
    });
}

#[test]
fn an_approved_name_is_still_held_to_deny_and_warns_of_its_key() {
    with_rig(|rig| {
        let secret = "secrets.TOKEN = { hosts = ['api.example.com'], from.env = 'TOKEN' }";
        rig.policy(&format!("{ASK}{secret}"));
        let call = "status -H \"authorization: $TOKEN\" https://api.example.com";
        assert_eq!(attended(rig, "", call, "answer once").ok(), "200");
        assert_eq!(asked(rig)[0]["warnings"][0], "The agent could use your key TOKEN there.");
        assert_eq!(rig.https.headers("authorization"), [KEY]);

        rig.policy(&format!("{ASK}network.deny = ['203.0.113.0/24']"));
        assert_eq!(attended(rig, "", call, "answer once").ok(), "403");
        assert_eq!(rig.https.lines().len(), 1);
    });
}

#[test]
fn repeats_are_one_question_and_a_flood_is_cut_short() {
    with_rig(|rig| {
        rig.policy(ASK);
        let calls = "for n in 1 2 3 4 5; do status https://new.example.com/$n & done; wait";
        let person = "eventually 'sandbox approve | grep -q \"asked 5 times\"'; answer once";
        assert_eq!(attended(rig, "", calls, person).ok(), ["200"; 5].join(" "));
        assert_eq!(decisions(rig).len(), 1);

        let flood = "curl -s -Z --parallel-immediate 'http://host[1-40].example.com' > /dev/null";
        let person =
            "eventually '[ $(sandbox lens --json --kind network | grep -c \"too many\") = 30 ]'
            sandbox approve --json | wc -l; for n in $(seq 10); do answer deny; done";
        assert_eq!(attended(rig, "", flood, person).ok(), "10");
        assert_eq!(rig.http.connections(), 0);
    });
}

#[test]
fn a_question_outlasts_an_impatient_client_and_ends_with_a_new_rule_or_its_run() {
    with_rig(|rig| {
        rig.policy(ASK);
        let calls = "curl -s https://new.example.com & eventually '[ -e seen ]'; kill $!
            eventually '[ -e answered ]'; status https://new.example.com";
        let person = "question; touch seen; eventually 'sandbox lens | grep -q \"client left\"'
            answer once; eventually 'sandbox trail | grep -q once'; touch answered";
        assert_eq!(attended(rig, "", calls, person).ok(), "200");

        let call = "status https://more.example.com";
        assert_eq!(attended(rig, "", call, "question; sandbox allow more.example.com").ok(), "200");

        let person = "question; kill -KILL $run; wait $run; sandbox approve $id --once; exit";
        let output = attended(rig, "", "status https://last.example.com > /dev/null", person);
        output.refused("no question");
    });
}

#[test]
fn nothing_inside_can_answer() {
    with_rig(|rig| {
        rig.policy(ASK);
        let inner = "status https://new.example.com & eventually '[ -s id ]'
            PATH=/mnt/bin:$PATH; sandbox approve --json; sandbox approve $(cat id) --always 2> /dev/null && echo answered
            cd ~/.local/state/sandbox/approvals 2> /dev/null && mv *.json $(cat $OLDPWD/id).always && echo moved
            touch ~/project/tried; wait";
        let person = "question; echo $id > id; eventually '[ -e tried ]'; answer deny";
        assert_eq!(attended(rig, "--write ~/.local --read /mnt/bin", inner, person).ok(), "403");
        assert_eq!(rig.reasons(), ["the user has denied it"]);
    });
}

#[test]
fn a_terminal_gets_a_bell_and_no_text_and_the_desktop_a_notification() {
    with_rig(|rig| {
        rig.policy(ASK);
        rig.write("../bin/notify-send", "#!/bin/sh\necho \"$@\" > ~/notified\n");
        rig.sh("chmod +x ~/bin/notify-send").ok();
        let steps = r#"
import subprocess, time
send(b"TERM=xterm DISPLAY=:9 PATH=~/bin:$PATH sandbox run -q -- sh -c 'echo re''ady; read go; curl -s https://new.example.com; echo do''ne'\n", b"ready\r\n")
print(send(b"\n", b"\x07\x07"))
subprocess.run("sandbox approve $(sandbox approve --json | cut -d '\"' -f 4) --deny", shell=True)
send(b"", b"done")
"#;
        rig.write("type.py", format!("{TERMINAL}{steps}"));
        let text = "An agent wants to reach new.example.com. To answer: sandbox approve";
        assert_eq!(rig.sh("python3 type.py").ok(), format!(r"b'\r\n\x1b]9;{text}\x07\x07'"));
        assert_has!(rig.sh("eventually '[ -s ~/notified ]'; cat ~/notified").ok(), text);
    });
}

#[test]
fn a_terminal_is_asked_question_by_question() {
    with_rig(|rig| {
        rig.policy(ASK);
        let steps = r#"
print(send(b"NO_COLOR=1 sandbox approve --watch\n", b"leave it waiting: ").decode())
send(b"yes\n", b"leave it waiting: ")
send(b"o\n", b"b.example.com\r\n  Always")
"#;
        rig.write("type.py", format!("{TERMINAL}{steps}"));
        let calls = "status https://a.example.com; status https://b.example.com";
        assert_eq!(
            attended(rig, "", calls, "python3 type.py > ~/screen; answer deny").ok(),
            "200 403"
        );
        assert_has!(rig.read("../screen"), "Wants to      reach a.example.com");
        assert_has!(rig.read("../screen"), "Once sends    GET https://a.example.com/");
    });
}

#[test]
fn a_wrong_setting_or_answer_names_its_cause() {
    with_rig(|rig| {
        for (toml, words) in [
            ("approvals.timeout = 'soon'", "such as \"30s\""),
            ("approvals.timeout = '0s'", "such as \"30s\""),
            ("approvals.unattended_tools = 'ask'", "\"deny\" or \"allow\""),
        ] {
            rig.write("own.toml", toml);
            rig.run("--policy own.toml", "true").refused(words);
        }
        rig.sh("sandbox approve ../trail --once").refused("no question");
        rig.sh("sandbox approve --watch").refused("needs a terminal");
        assert_has!(rig.sh("sandbox approve").stderr, "no question waits");
    });
}

#[test]
fn the_users_commands_say_so_when_they_are_typed_inside() {
    with_rig(|rig| {
        rig.policy(ASK);
        for command in ["allow a.example.com", "approve", "policy trust", "secret set A", "lens"] {
            rig.run("", &format!("sandbox {command}")).refused("the user must run it outside");
        }
        rig.run("", "sandbox run -- true").refused("inside a sandbox already");
        assert_eq!(rig.read("sandbox.toml"), ASK);
    });
}

#[test]
fn allow_once_sends_the_calls_that_were_listed_and_no_later_one() {
    with_rig(|rig| {
        rig.policy(ASK);
        let calls = "status https://new.example.com/a & eventually '[ -e listed ]'; status -X DELETE https://new.example.com/b?pad=$(seq -s. 999)\\&all=1; wait";
        let person = r#"question; sandbox approve > ~/listing; touch listed
            eventually 'sandbox approve | grep -q DELETE'; sandbox approve $id --once --seen 1
            eventually 'sandbox approve | grep -q "Once sends  *DELETE.*/b?pad=.*…&all=1"'; answer deny"#;
        attended(rig, "", calls, person).ok();
        assert_has!(rig.read("../listing"), "--once --seen 1");
        assert_eq!(rig.https.lines(), ["GET /a HTTP/2.0"]);
    });
}

#[test]
fn an_approval_for_a_call_that_has_left_lets_no_other_through() {
    with_rig(|rig| {
        rig.policy(ASK);
        for other in ["-X DELETE https://new.example.com/a", "https://new.example.com/a?all=1"] {
            rig.sh("rm -rf seen answered ~/.local/state/sandbox/trail").ok();
            let calls = format!(
                "curl -s https://new.example.com/a & eventually '[ -e seen ]'; kill $!; eventually '[ -e answered ]'
                status {other}"
            );
            let person = "question; touch seen; eventually 'sandbox lens --json | grep -q \"client left\"'; answer once
                eventually 'sandbox trail | grep -q once'; touch answered; answer deny";
            assert_eq!(attended(rig, "", &calls, person).ok(), "403");
        }
    });
}
