//! `collect_secret` and `sandbox secret set --web`. The page itself is tested in `web/browser.rs`.

mod dotenv;
mod page;
mod parties;

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::{KEY, SECRET, with_rig};
use parties::{Agent, Person, question, with};

const VALUE: &str = "made-up-value-5Rt8yU3iOp";
const HEADER: &str = "-H 'authorization: sandbox:resolve:env:SHOP_KEY'";

fn proposal() -> Value {
    json!({"names": ["SHOP_KEY"], "hosts": ["api.example.com"], "requests": ["GET /reflect/**"]})
}

fn draft() -> Value {
    json!({"values": {"SHOP_KEY": VALUE}, "hosts": ["api.example.com"], "requests": ["GET /reflect/**"]})
}

fn use_key(agent: &Agent, targets: &[&str]) -> String {
    agent.sh(&String::from_iter(targets.iter().map(|target| format!("status {HEADER} {target}; "))))
}

#[test]
fn a_collected_key_works_at_once_and_only_for_what_was_approved() {
    with_rig(|rig| {
        rig.write(".env", "PORT=3000\n");
        rig.policy("network.deny = ['GET api.example.com/reflect/a/admin']\nredact.output = true");
        let agent = Agent::start(rig, "");
        let hosts = ["api.example.com", "other.example.com"];
        agent.ask(with(proposal(), json!({"hosts": hosts, "requests": ["* /reflect/**"]})));
        assert_has!(question(rig)["warnings"].to_string(), "can change and delete");
        let person = Person::comes(rig);
        let ending = person.approves(with(draft(), json!({"requests": ["GET /reflect/a/*"]})));
        let emoji = ending["keys"][0]["fingerprint"].as_array().unwrap().iter();
        let emoji: String = emoji.map(|pair| pair[0].as_str().unwrap()).collect();
        let key = json!({"name": "SHOP_KEY", "placeholder": "sandbox:resolve:env:SHOP_KEY", "fingerprint": emoji});
        let scope = json!({
            "hosts": ["api.example.com"], "requests": ["GET /reflect/a/*"], "in": ["header", "path", "query"],
            "expires": null, "max_uses": null, "kept": false,
        });
        assert_eq!(agent.answer(), json!({"status": "stored", "secrets": [key], "scope": scope}));

        assert_eq!(
            agent
                .sh(&format!("curl -s {HEADER} https://api.example.com/reflect/a/1"))
                .split('h')
                .next(),
            Some("sandbox:resolve:env:SHOP_KEY")
        );
        let others = [
            "-X DELETE https://api.example.com/reflect/a/1",
            "https://api.example.com/reflect/b",
            "https://api.example.com/reflect/a/admin",
            "http://api.example.com/reflect/a/1",
            "https://other.example.com/reflect/a/1",
        ];
        assert_eq!(use_key(&agent, &others), "403 403 403 403 403");
        assert_eq!(rig.https.headers("authorization"), [VALUE]);
        assert_eq!(agent.sh("cat .env"), "PORT=3000\nSHOP_KEY=sandbox:resolve:env:SHOP_KEY");

        // Should it learn the value in some other way, the log and the output still do not.
        agent.sh(&format!("status https://other.example.com/{VALUE}; echo said {VALUE} >&3"));
        rig.sh("eventually 'grep -q REDACTED ~/transcript'").ok();
        assert_has!(
            rig.calls().join("\n"),
            "other.example.com:443 GET /sandbox:resolve:env:SHOP_KEY"
        );
        let link = person.link.split_once('#').unwrap().1;
        assert_eq!(rig.sh(&format!("grep -rl -e {VALUE} -e {link} ~; true")).ok(), "");
        assert_has!(rig.sh("sandbox trail").ok(), "approved on the key page");
        assert!(!rig.read("sandbox.toml").contains("SHOP_KEY"));
    });
}

#[test]
fn nothing_wider_than_what_was_shown_can_be_approved() {
    with_rig(|rig| {
        let agent = Agent::start(rig, "--secret TOKEN@api.example.com");
        agent.ask(with(proposal(), json!({"hosts": ["*.example.com"]})));
        let person = Person::comes(rig);
        assert_has!(
            person.post("check", draft())["remarks"].to_string(),
            "use your key TOKEN there"
        );
        for (change, words) in [
            (json!({"hosts": ["**.example.com"]}), "marked host"),
            (json!({"hosts": ["api.example.com", "example.org"]}), "marked host"),
            (json!({"hosts": ["api.example.com:*"]}), "marked host"),
            (json!({"hosts": ["http://api.example.com"]}), "marked host"),
            (json!({"hosts": [""]}), "at least one host"),
            (json!({"requests": ["* /reflect/**"]}), "marked host or request"),
            (json!({"requests": ["GET /reflect/../**"]}), "marked host or request"),
            (json!({"requests": []}), "at least one request"),
            (json!({"in": ["body"]}), "unknown field"),
            (json!({"expires": "soon"}), "a length of time"),
            (json!({"values": {"OTHER": VALUE}}), "Enter the value of SHOP_KEY"),
            (json!({"values": {"SHOP_KEY": "short"}}), "Correct the value"),
            (json!({"values": {"SHOP_KEY": "first-line\nsecond-line"}}), "Correct the value"),
        ] {
            person.cannot_approve(with(draft(), change), words);
        }
        assert_eq!(rig.sh("sandbox secret list").ok(), "");
        person.approves(draft());
        assert_eq!(agent.answer()["status"], "stored");
        assert_eq!(use_key(&agent, &["https://other.example.com/reflect"]), "403");
    });
}

#[test]
fn limits_hold_and_a_tick_keeps_the_approval_for_later_runs() {
    with_rig(|rig| {
        rig.policy("# Ours\n[network]\nallow = ['example.org']\n");
        let agent = Agent::start(rig, "");
        agent.ask(proposal());
        Person::comes(rig)
            .approves(with(draft(), json!({"once": true, "expires": "1h", "keep": true})));
        agent.answer();
        assert_eq!(use_key(&agent, &["https://api.example.com/reflect"; 2]), "200 403");
        assert_has!(
            rig.sh("sandbox secret list").ok(),
            "SHOP_KEY  spent  api.example.com  /mnt/home/project  20"
        );
        assert_eq!(
            rig.read("sandbox.toml"),
            "# Ours\n[network]\nallow = ['example.org', \"GET api.example.com/reflect/**\"]\n\n[secrets.SHOP_KEY]\n"
        );
        rig.sh("sandbox secret edit SHOP_KEY --max-uses none").ok();
        let later =
            rig.run("", r#"status -H "authorization: $SHOP_KEY" https://api.example.com/reflect"#);
        assert_eq!(
            (later.ok(), rig.https.headers("authorization")),
            ("200".into(), vec![VALUE.into(); 2])
        );
    });
}

#[test]
fn a_key_that_is_not_kept_ends_with_its_run_and_leaves_the_store_alone() {
    with_rig(|rig| {
        rig.sh("echo $TOKEN | sandbox secret set SHOP_KEY --host api.example.com").ok();
        let before = rig.sh("sandbox secret list --json").ok();
        let agent = Agent::start(rig, "");
        agent.ask(proposal());
        assert_has!(
            Person::comes(rig).approves(draft()).to_string(),
            "forgotten when this run ends"
        );
        agent.answer();
        assert_eq!(use_key(&agent, &["https://api.example.com/reflect"]), "200");
        assert_eq!(rig.sh("sandbox secret list --json").ok(), before);
        rig.run("--secret SHOP_KEY", &format!("status {HEADER} https://api.example.com")).ok();
        assert_eq!(rig.https.headers("authorization"), [VALUE, KEY]);
        assert_has!(
            rig.sh("sandbox secret revoke SHOP_KEY").ok(),
            "can no longer use the SHOP_KEY"
        );
        assert_eq!(use_key(&agent, &["https://api.example.com/reflect"]), "403");
    });
}

#[test]
fn a_new_value_for_a_spent_key_works_or_says_why_not() {
    with_rig(|rig| {
        rig.sh("echo $TOKEN | sandbox secret set SHOP_KEY --host api.example.com --max-uses 1")
            .ok();
        rig.policy("network.allow = ['api.example.com']\n[secrets.SHOP_KEY]\nmax_uses = 2");
        let agent = Agent::start(rig, "");
        let replacing = with(draft(), json!({"keep": true, "replace": ["SHOP_KEY"]}));
        for words in ["It works now", "by its policy, SHOP_KEY is spent"] {
            assert_eq!(use_key(&agent, &["https://api.example.com/reflect"; 2]), "200 403");
            agent.ask(proposal());
            assert_has!(Person::comes(rig).approves(replacing.clone()).to_string(), words);
            assert_eq!(
                agent.answer()["secrets"][0]["unusable"].is_string(),
                words != "It works now"
            );
        }
    });
}

#[test]
fn a_stored_key_is_replaced_only_with_a_tick_and_a_new_value() {
    with_rig(|rig| {
        rig.sh("echo $TOKEN | sandbox secret set SHOP_KEY --host old.example.com").ok();
        let agent = Agent::start(rig, "--secret SHOP_KEY");
        agent.ask(proposal());
        let person = Person::comes(rig);
        let kept = with(draft(), json!({"keep": true}));
        assert_has!(
            person.post("check", kept.clone())["keys"][0]["existing"].to_string(),
            "old.example.com"
        );
        person.cannot_approve(kept.clone(), "Tick that SHOP_KEY is to be replaced");
        let replacing = with(kept, json!({"replace": ["SHOP_KEY"]}));
        person.cannot_approve(with(replacing.clone(), json!({"values": {}})), "Enter the value");
        assert_eq!(
            use_key(&agent, &["https://api.example.com/reflect", "https://old.example.com"]),
            "403 200"
        );
        person.approves(replacing);
        agent.answer();
        assert_eq!(
            use_key(&agent, &["https://api.example.com/reflect", "https://old.example.com"]),
            "200 200"
        );
        assert_eq!(
            rig.https.headers("authorization"),
            [KEY, VALUE, "sandbox:resolve:env:SHOP_KEY"]
        );
        rig.write("../files/old", KEY);
        assert_eq!(
            agent.sh("curl -s https://old.example.com/files/old"),
            "sandbox:resolve:env:SHOP_KEY"
        );
    });
}

#[test]
fn connections_that_nothing_scrubs_end_when_a_key_for_their_host_comes() {
    with_rig(|rig| {
        rig.policy(
            "network.allow = ['*.example.com']\nnetwork.inspect = ['inspected.example.com']",
        );
        let agent = Agent::start(rig, "");
        let client = r#"
import os, time
names = ["api.example.com", "inspected.example.com", "other.example.com"]
def answers(connection: ssl.SSLSocket) -> bool:
    try:
        connection.sendall(f"HEAD / HTTP/1.1\r\nhost: {connection.server_hostname}\r\n\r\n".encode())
        return b"200" in connection.recv(4096)
    except OSError:
        return False
connections = [tls(name) for name in names]
print(*map(answers, connections), flush=True)
while not os.path.exists("go"):
    time.sleep(0.02)
# Ask the surviving connection first. In Python 3.13, one connection's TLS error can fail the next.
results = [answers(connection) for connection in reversed(connections)]
print(*reversed(results), "end", flush=True)"#;
        rig.write("client.py", format!("{}{client}", crate::rig::PYTHON));
        agent.sh("python3 client.py > seen 2>&1 & eventually '[ -s seen ]'");
        let hosts = json!({"hosts": ["api.example.com", "inspected.example.com"]});
        agent.ask(with(proposal(), hosts.clone()));
        Person::comes(rig).approves(with(draft(), hosts));
        agent.answer();
        let seen = agent.sh("touch go; eventually 'grep -q end seen'; cat seen");
        assert_eq!(seen, "True True True\nFalse False True end");
    });
}

#[test]
fn a_connection_that_was_allowed_once_ends_too_when_a_key_for_its_host_comes() {
    with_rig(|rig| {
        let _greetings = rig.tcp_server("203.0.113.10:22", |mut peer| {
            _ = peer.write_all(b"hello").and_then(|()| peer.read(&mut [0]))
        });
        rig.policy("network.unlisted = 'ask'");
        let agent = Agent::start(rig, "");
        let client = "connection = socket.create_connection(('api.example.com', 22))
print(connection.recv(5), flush=True)
print(rest(connection), 'end')";
        rig.write("client.py", format!("{}{client}", crate::rig::PYTHON));
        agent.sh("python3 client.py > seen 2>&1 &");
        rig.sh(&format!("sandbox approve {} --once", question(rig)["id"])).ok();
        agent.sh("eventually 'grep -q hello seen'");
        let hosts = json!({"hosts": ["api.example.com:22"]});
        agent.ask(with(proposal(), hosts.clone()));
        Person::comes(rig).approves(with(draft(), hosts));
        agent.answer();
        rig.sh("eventually 'grep -q end seen'").ok();
        assert_has!(rig.sh("sandbox lens --json").ok(), "closed, as the policy has changed");
    });
}

#[test]
fn a_declined_or_denied_request_grants_nothing() {
    with_rig(|rig| {
        let agent = Agent::start(rig, "");
        agent.ask(proposal());
        let person = Person::comes(rig);
        let telling = with(draft(), json!({"reason": format!("use {VALUE}")}));
        assert_has!(person.post("decline", telling).to_string(), "holds a key");
        person.post("decline", with(draft(), json!({"reason": "Use the fixtures."})));
        assert_eq!(agent.answer(), json!({"status": "declined", "reason": "Use the fixtures."}));

        agent.ask(proposal());
        let (person, id) = (Person::comes(rig), question(rig)["id"].as_str().unwrap().to_owned());
        rig.sh(&format!("sandbox approve {id} --once")).refused("on its own page");
        // As a file, and with no word to the run, which may meet the approval first.
        rig.sh(&format!("cd ~/.local/state/sandbox/approvals; mv {id}.json {id}.deny-1")).ok();
        assert_ne!(person.post("approve", draft())["status"], "saved");
        assert_has!(agent.answer().to_string(), "the user has denied it");
        assert_eq!(rig.sh("sandbox secret list; sandbox approve --json").ok(), "");
        assert_eq!(use_key(&agent, &["https://api.example.com/reflect"]), "403");
    });
}

#[test]
fn a_question_outlasts_a_client_that_gives_up() {
    with_rig(|rig| {
        let agent = Agent::start(rig, "");
        agent.ask(proposal());
        let person = Person::comes(rig);
        let other = with(proposal(), json!({"names": ["OTHER_KEY"]}));
        assert_has!(agent.refusal(other), "one set of keys at a time");
        agent.sh("kill $(cat /tmp/caller)");
        rig.sh("eventually '[ $(sandbox lens --json | grep -c \"kind.:.result\") = 2 ]'").ok();
        person.approves(draft());
        agent.ask(with(proposal(), json!({"reason": "in other words"})));
        assert_eq!(agent.answer()["status"], "stored");
    });
}

#[test]
fn a_bad_proposal_is_refused_with_its_remedy_and_nobody_is_asked() {
    with_rig(|rig| {
        let connection = "[mcp.desk]\nurl = 'https://mcp.example.com'\nsecret = 'DESK_KEY'\ntools = { search = 'allow' }";
        rig.policy(&format!("network.deny = ['admin.example.com']\n{connection}"));
        rig.sh("echo made-up-desk-key | sandbox secret set DESK_KEY").ok();
        rig.store("--host api.example.com");
        let agent = Agent::start(rig, &format!("{SECRET} --unattended"));
        for (change, words) in [
            (json!({}), "this run is unattended"),
            // It is not told that this one is stored.
            (json!({"names": ["STORED"]}), "this run is unattended"),
            (json!({"names": ["TOKEN"]}), "this run has TOKEN from its policy"),
            (json!({"names": ["DESK_KEY"]}), "belongs to an MCP connection"),
            (json!({"names": []}), "names: give 1 to 8"),
            (json!({"names": ["A", "A"]}), "A is there twice"),
            (json!({"names": ["shop key"]}), "words in upper case"),
            (json!({"names": "SHOP_KEY"}), "expected a sequence"),
            (json!({"reason": " "}), "tell the user why"),
            (json!({"reason": "a".repeat(1001)}), "at most 1000"),
            (json!({"value": "mine"}), "unknown field"),
            (json!({"hosts": []}), "hosts: name those"),
            (json!({"hosts": ["localhost:8080"]}), "stored only by the user"),
            (json!({"hosts": ["127.0.0.1:8080"]}), "stored only by the user"),
            (json!({"hosts": ["10.0.0.0/24"]}), "stored only by the user"),
            (json!({"hosts": ["**.com"]}), "a whole top-level domain"),
            (json!({"hosts": ["echo.sandbox.internal"]}), "lead to no host"),
            (json!({"hosts": ["http://api.example.com"]}), "plain HTTP"),
            (json!({"hosts": ["admin.example.com"]}), "denied by"),
            (json!({"hosts": vec!["a.example.com"; 21]}), "at most 20"),
            (json!({"requests": ["/v1"]}), "requests[0]: expected a method"),
            (json!({"requests": ["GET /é"]}), "all of them ASCII"),
            (json!({"in": ["cookie"]}), "in[0]: the places are"),
            (json!({"dotenv": ".env"}), "dotenv goes without hosts"),
        ] {
            assert_has!(agent.refusal(with(proposal(), change)), words);
        }
        assert_eq!(rig.sh("sandbox approve --json").ok(), "");
    });
}
