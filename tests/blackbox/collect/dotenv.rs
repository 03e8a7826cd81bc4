//! Values that go to a `.env` file.

use serde_json::{Value, json};

use super::parties::{Agent, Person, question, with};
use crate::assert_has;
use crate::rig::{KEY, SECRET, with_rig};

const URL: &str = "postgres://app:made-up$pass#1@db.example.com/shop?a=1&b=2";

fn proposal(file: &str) -> Value {
    json!({"names": ["DATABASE_URL"], "dotenv": file})
}

fn draft() -> Value {
    json!({"values": {"DATABASE_URL": URL}})
}

#[test]
fn in_a_masked_file_only_the_given_key_becomes_readable_even_for_a_moment() {
    with_rig(|rig| {
        rig.write(
            ".env",
            "\u{feff}# Ours\r\nexport DATABASE_URL=postgres://app:hidden@db # why\r\nOTHER_KEY=hidden",
        );
        rig.sh("chmod 640 .env").ok();
        let agent = Agent::start(rig, "");
        let reader = "import os\nseen = set()\nprint(flush=True)\nwhile not os.path.exists('go'):\n seen.add(open('.env').read())\nprint(sorted(seen), open('.env').read(), 'end')";
        rig.write("reader.py", reader);
        agent.sh("python3 reader.py > seen 2>&1 & eventually '[ -s seen ]'");
        agent.ask(proposal(".env"));
        assert_has!(question(rig)["warnings"].to_string(), "will be able to read these");
        let person = Person::comes(rig);
        person.cannot_approve(draft(), "to be replaced");
        person.approves(with(draft(), json!({"replace": ["DATABASE_URL"], "keep": true})));
        let answer = agent.answer();
        assert!(
            answer["status"] == "written" && !answer.to_string().contains("made-up"),
            "{answer}"
        );
        let line = format!("DATABASE_URL='{URL}'");
        let masked = format!(
            "\u{feff}# Ours\r\nexport {line} # why\r\nOTHER_KEY=sandbox-masked-OTHER_KEY-bc5ca0ec"
        );
        assert_eq!(agent.sh("cat .env"), masked);
        let seen = agent.sh("touch go; eventually 'grep -q end seen'; cat seen");
        assert!(seen.contains("made-up") && !seen.contains("hidden"), "{seen}");
        assert_eq!(
            rig.read(".env"),
            format!("\u{feff}# Ours\r\nexport {line} # why\r\nOTHER_KEY=hidden")
        );
        assert_eq!(rig.sh("stat -c %a .env; sandbox secret list").ok(), "640");
        assert_eq!(rig.run("", "cat .env").ok(), masked);
    });
}

#[test]
fn a_shell_and_a_loader_read_back_what_was_typed() {
    with_rig(|rig| {
        rig.write("app/.env.test", "FIRST=1");
        rig.sh("chmod 664 app/.env.test").ok();
        let agent = Agent::start(rig, SECRET);
        let values = json!({"A": URL, "B": "it's # a b", "C": "`touch ran` $(touch ran) \"\\n\" é", "D": "one\nE=two"});
        for (file, mode) in [("app/.env.test", "664"), ("./.env.local", "600")] {
            agent.ask(json!({"names": ["A", "B", "C", "D"], "dotenv": file}));
            let person = Person::comes(rig);
            for value in ["it's $HOME", "a${HOME}", KEY] {
                let values = with(values.clone(), json!({"B": value}));
                person.cannot_approve(json!({"values": values}), "Correct the value of B");
            }
            person.approves(json!({"values": values}));
            agent.answer();
            let print =
                "import json, os; print(json.dumps({name: os.environ[name] for name in 'ABCD'}))";
            for read in [
                format!(r#"python3 -c "import dotenv; dotenv.load_dotenv('{file}'); {print}""#),
                format!(r#"set -a; . {file}; python3 -c "{print}""#),
            ] {
                let said = agent.sh(&read);
                assert_eq!(serde_json::from_str::<Value>(&said).expect(&said), values);
            }
            assert_eq!(rig.sh(&format!("[ ! -e ran ] && stat -c %a {file}")).ok(), mode);
        }
        assert!(rig.read("app/.env.test").starts_with("FIRST=1\nA="));
        assert_eq!(rig.sh("ls -A app").ok(), ".env.test");
    });
}

#[test]
fn only_a_dotenv_file_beneath_the_workspace_is_written_whatever_links_appear() {
    with_rig(|rig| {
        rig.write("../outside/.env", "OUTSIDE=1\n");
        rig.sh("mkdir private fixed app other").ok();
        rig.policy("[filesystem]\nhide = ['private']\nread = ['fixed']");
        let agent = Agent::start(rig, SECRET);
        agent.sh("ln -s ../outside link; ln -s ../outside/.env .env.link; mkfifo .env.pipe; touch a; ln a .env.hard");
        for (file, words) in [
            ("../outside/.env", "within the workspace"),
            ("/mnt/home/outside/.env", "within the workspace"),
            (".git/.env", "no .. or .git"),
            (".envrc", "must be called .env"),
            ("sandbox.toml", "must be called .env"),
            ("link/.env", "a symbolic link"),
            (".env.link", "a symbolic link"),
            (".env.pipe", "not a regular file"),
            (".env.hard", "a hard link"),
            ("missing/.env", "does not exist"),
            ("private/.env", "is protected"),
            ("fixed/.env", "is protected"),
        ] {
            assert_has!(agent.refusal(proposal(file)), words);
        }
        assert_has!(agent.refusal(json!({"names": ["TOKEN"], "dotenv": ".env"})), "has TOKEN");
        for (file, swap) in [
            ("app/.env", "rmdir app; ln -s ../outside app"),
            ("other/.env.x", "ln -s ../../outside/.env other/.env.x"),
        ] {
            agent.ask(proposal(file));
            let person = Person::comes(rig);
            assert_eq!(agent.sh(swap), "");
            person.cannot_approve(draft(), "a symbolic link");
            person.post("decline", json!({}));
            agent.answer();
        }
        assert_eq!(rig.sh("ls -A ../outside; cat ../outside/.env").ok(), ".env\nOUTSIDE=1");
    });
}

#[test]
fn a_file_that_git_tracks_needs_a_tick_and_a_broken_one_is_left_alone() {
    with_rig(|rig| {
        let script = "git init -q . && git init -q inner && touch .env.dev inner/.env.dev && git add .env.dev \
            && git -C inner add .env.dev && git -C inner update-index --split-index";
        rig.sh(script).ok();
        rig.write(".env", "A=\"hidden\n");
        let agent = Agent::start(rig, "");
        for file in [".env.dev", "inner/.env.dev"] {
            agent.ask(proposal(file));
            let person = Person::comes(rig);
            person.cannot_approve(draft(), "Git tracks the file");
            person.approves(with(draft(), json!({"tracked": true})));
            assert_eq!(agent.answer()["status"], "written");
        }
        agent.ask(proposal(".env"));
        let person = Person::comes(rig);
        person.cannot_approve(draft(), "the quote that opens on line 1 is never closed");
        assert_eq!(rig.sh("cat .env; echo A=mended > .env").ok(), "A=\"hidden");
        person.approves(draft());
    });
}

#[test]
fn a_short_or_plain_setting_can_be_written() {
    with_rig(|rig| {
        let agent = Agent::start(rig, "");
        agent.ask(json!({"names": ["PLAID_ENV", "STAGE", "DEBUG"], "dotenv": ".env"}));
        Person::comes(rig)
            .approves(json!({"values": {"PLAID_ENV": "sandbox", "STAGE": "dev", "DEBUG": "1"}}));
        assert_eq!(agent.answer()["status"], "written");
        assert_eq!(rig.read(".env"), "PLAID_ENV=sandbox\nSTAGE=dev\nDEBUG=1\n");
    });
}
