//! The page's server: its links, its checks, and `sandbox secret set --web`.

use serde_json::{Value, json};

use super::parties::{Agent, Person, question, with};
use super::{VALUE, draft, proposal};
use crate::assert_has;
use crate::rig::{Rig, with_rig};

/// Starts `sandbox secret set --web`, and gives its link.
fn set_on_a_page(rig: &Rig, words: &str) -> String {
    let set = format!("sandbox secret set {words} --web > ~/out 2> ~/err; echo $? > ~/status");
    rig.sh(&format!(
        "rm -f ~/out ~/status; ({set}) > /dev/null 2>&1 & eventually '[ -s ~/out ]'; cat ~/out"
    ))
    .ok()
}

fn its_end(rig: &Rig) -> String {
    rig.sh("eventually '[ -s ~/status ]'; cat ~/status ~/out ~/err").ok()
}

#[test]
fn a_link_opens_only_from_its_own_page_and_shows_nobody_what_another_has_typed() {
    with_rig(|rig| {
        let agent = Agent::start(rig, "");
        agent.ask(proposal());
        let link = question(rig)["link"].as_str().unwrap().to_owned();
        Person::holding(rig, &link).cannot_approve(draft(), "401");
        let person = Person::opens(rig, &link);
        person.post("check", draft());
        for (token, has_value) in [(&person.token, true), (&Person::opens(rig, &link).token, false)]
        {
            let form = rig
                .sh(&format!(
                    "curl -s -H 'authorization: Bearer {token}' {}/api/form",
                    person.origin()
                ))
                .ok();
            assert!(form.contains(r#""draft":{"#) && form.contains(VALUE) == has_value, "{form}");
        }

        let (origin, key) =
            (person.origin(), format!("-H 'authorization: Bearer {}'", person.token));
        let calls = [
            format!("{key} {origin}/api/form"),
            format!("{origin}/api/form"),
            format!("{origin}/api/ending"),
            format!("-H 'origin: {origin}' --json {{}} {origin}/api/decline"),
            format!("{key} -H 'host: rebound.example.com' {origin}/api/form"),
            format!("{key} -H 'origin: http://127.0.0.1:3000' --json {{}} {origin}/api/decline"),
            format!("{key} --json {{}} {origin}/api/decline"),
        ];
        let script = calls.map(|call| format!("status {call}; ")).concat();
        assert_eq!(rig.sh(&script).ok(), "200 401 401 401 403 403 403");
        let page = rig.sh(&format!("curl -si {origin}")).ok();
        assert!(
            page.contains("default-src 'none'; script-src 'sha256-") && !page.contains("SHOP_KEY")
        );
        assert_has!(page, "frame-ancestors 'none'");

        let allow = format!("--allow {origin}");
        assert_has!(
            rig.run(&allow, &format!("curl -s {key} {origin}/api/form")).ok(),
            "sandbox's own page"
        );
        person.approves(draft());
        agent.answer();
        assert_eq!(rig.sh(&format!("status {key} {origin}/api/form; true")).ok(), "000");
    });
}

#[test]
fn a_desktop_gets_a_few_tabs_whose_links_work_once() {
    with_rig(|rig| {
        rig.write("../bin/xdg-open", "#!/bin/sh\necho \"$1\" >> ~/tabs\n");
        rig.sh("chmod +x ~/bin/xdg-open; touch ~/tabs").ok();
        let agent = Agent::start_with(rig, "DISPLAY=:99 PATH=~/bin:$PATH", "");
        for round in 1..=5 {
            agent.ask(proposal());
            let link = question(rig)["link"].as_str().unwrap().to_owned();
            if round <= 3 {
                let wait =
                    format!("eventually '[ $(wc -l < ~/tabs) = {round} ]'; tail -n 1 ~/tabs");
                let tab = rig.sh(&wait).ok();
                assert_eq!(Person::opens(rig, &tab).post("check", draft())["missing"], Value::Null);
                assert_has!(Person::holding(rig, &tab).post("open", json!({})).to_string(), "401");
            }
            Person::opens(rig, &link).post("decline", json!({}));
            assert_eq!(agent.answer()["status"], "declined");
        }
        assert_eq!(rig.read("../tabs").lines().count(), 3);
    });
}

#[test]
fn secret_set_takes_a_value_and_its_scope_on_the_page() {
    with_rig(|rig| {
        let link = set_on_a_page(rig, "SHOP_KEY --host old.example.com --rate 5/min --in header");
        Person::opens(rig, &link).approves(with(draft(), json!({"once": true})));
        let said = its_end(rig);
        assert!(said.starts_with("0\n") && !said.contains(VALUE), "{said}");
        for part in
            ["stored SHOP_KEY ", "api.example.com", "GET /reflect/**", "1 of 1 uses left, 5/min"]
        {
            assert_has!(said, part);
        }
        let script = r#"status -H "authorization: $SHOP_KEY" https://api.example.com/reflect"#;
        rig.run("--secret SHOP_KEY", script).ok();
        assert_eq!(rig.https.headers("authorization"), [VALUE]);

        let person = Person::opens(rig, &set_on_a_page(rig, "SHOP_KEY"));
        person.cannot_approve(draft(), "to be replaced");
        person.post("decline", json!({}));
        its_end(rig);
        let person =
            Person::opens(rig, &set_on_a_page(rig, "SHOP_KEY --all-projects --host a.example.com"));
        person.cannot_approve(with(draft(), json!({"hosts": []})), "at least one host");
        person.post("decline", json!({}));
        assert!(its_end(rig).starts_with("125\n"));
        assert_has!(
            rig.sh("sandbox secret list").ok(),
            "spent  api.example.com  /mnt/home/project"
        );

        rig.sh("sandbox secret edit SHOP_KEY --expires 2020-01-01").ok();
        let person = Person::opens(rig, &set_on_a_page(rig, "SHOP_KEY"));
        let replacing = with(draft(), json!({"replace": ["SHOP_KEY"]}));
        person.cannot_approve(replacing.clone(), "The time limit that is set has passed");
        person.approves(with(replacing, json!({"expires": "none"})));
        assert_eq!(rig.run("--secret SHOP_KEY", script).ok(), "200");
    });
}

#[test]
fn a_value_is_checked_against_its_provider_and_its_hosts() {
    with_rig(|rig| {
        let person = Person::opens(rig, &set_on_a_page(rig, "GITHUB_TOKEN"));
        let (github, anthropic) =
            (format!("ghp_{}", "a1".repeat(18)), format!("sk-ant-{}", "b2".repeat(30)));
        for (value, host, level, words) in [
            (&*github, "api.github.com", "fine", "40 characters, in the format of GitHub"),
            (&github, "api.github.com.example.com", "danger", "is not a host of GitHub"),
            (&anthropic, "api.github.com", "danger", "is not a host of Anthropic"),
            (&github[..20], "api.github.com", "warning", "cut short"),
            (VALUE, "api.github.com", "warning", "usually start with"),
            (&format!("GITHUB_TOKEN={github}"), "api.github.com", "error", "NAME=value"),
            (&format!("“{github}”"), "api.github.com", "error", "a curly quote"),
            ("sandbox:resolve:env:A", "api.github.com", "error", "a placeholder"),
        ] {
            let review =
                person.post("check", json!({"values": {"GITHUB_TOKEN": value}, "hosts": [host]}));
            let remark = &review["keys"][0]["remarks"][0];
            assert!(
                remark["level"] == level && remark["text"].to_string().contains(words),
                "{review}"
            );
            assert!(!review.to_string().contains(value));
        }
    });
}

#[test]
fn a_file_is_imported_however_it_was_saved_or_refused_with_the_cause() {
    with_rig(|rig| {
        let person = Person::opens(rig, &set_on_a_page(rig, "SHOP_KEY"));
        let import =
            |file: &str| person.send("import/SHOP_KEY", file.replace('%', VALUE).as_bytes());
        for file in [
            "%",
            "\u{feff}%\r\n\r\n",
            "SHOP_KEY=%",
            "\u{feff}export SHOP_KEY = \"%\" # live\r\nOTHER=unwanted\r\n",
            "# Keys\rSHOP_KEY=old\rSHOP_KEY='%'",
            r#"{"OTHER": "unwanted", "SHOP_KEY": "%"}"#,
            "\u{feff}{\r\n  // Ours\r\n  \"env\": {\"shop_key\": \"%\"},\r\n}",
            "other: unwanted\nsecrets:\n  SHOP_KEY: %\n",
            "[keys]\nother = 'unwanted'\nSHOP_KEY = '%'\n",
        ] {
            assert_eq!(import(file), json!({"SHOP_KEY": VALUE}), "{file:?}");
        }
        assert_eq!(
            import("-----BEGIN A-----\r\nQUJD\r\nAB==\r\n-----END A-----\r\n")["SHOP_KEY"],
            "-----BEGIN A-----\nQUJD\nAB==\n-----END A-----"
        );
        let login = r#"{"type": "authorized_user", "refresh_token": "made-up"}"#;
        assert_eq!(import(login)["SHOP_KEY"], login);
        for (file, words) in [
            ("", "it is empty"),
            ("# Keys\nOTHER=%", "no value for SHOP_KEY"),
            ("# SHOP_KEY=%\n", "no value for SHOP_KEY"),
            (r#"{"token": "%", "OTHER": "unwanted"}"#, "no value for SHOP_KEY"),
            (r#"{"token": "%""#, "not valid JSON"),
            ("- OTHER: %", "give the value alone"),
            ("-----BEGIN A-----\nQUJD\n-----END A-----\nOTHER: %", "other text beside"),
            ("token: %", "no value for SHOP_KEY"),
            ("a:\n  SHOP_KEY: %\nb:\n  SHOP_KEY: another", "2 different values"),
            ("[default]\nsecret = %\nother = unwanted", "give the value alone"),
            ("SHOP_KEY=\n", "no value for SHOP_KEY"),
            ("A=1\nSHOP_KEY=\"%", "line 2 is never closed"),
            ("SHOP_KEY=${OTHER}", "refers to another variable"),
            ("S\0H\0O\0P\0", "UTF-16"),
            (&"a".repeat(20_000), "longer than 16 kB"),
        ] {
            let refusal = import(file).to_string();
            assert!(refusal.contains(words) && !refusal.contains(VALUE), "{file:.40}: {refusal}");
        }
    });
}
