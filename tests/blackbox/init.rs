//! `sandbox init` and `sandbox policy schema`.

use serde_json::Value;

use crate::assert_has;
use crate::rig::{KEY, Rig, TERMINAL, with_rig};

fn project(rig: &Rig) {
    rig.write("../.npmrc", "registry=https://mirror.example.com");
    rig.write("web/package.json", "{}");
    let hosts = [
        "mirror.example.com",
        "a.example.com",
        &format!("me:{KEY}@b.example.com"),
        "10.0.0.1",
        "localhost:22",
        "*.example.org",
    ];
    let lines = hosts.map(|host| format!("\"resolved\": \"https://{host}/a.tgz\",\r\n\"url\": \"https://funding.example.com\",\r\n"));
    rig.write("web/package-lock.json", format!("\u{feff}{}", lines.concat()));
}

fn reached(rig: &Rig) -> String {
    rig.run("", "for name in mirror a b funding; do status https://$name.example.com; done").ok()
}

#[test]
fn it_writes_a_trusted_policy_that_allows_no_host_of_a_lock_file_unasked() {
    with_rig(|rig| {
        project(rig);
        let output = rig.sh("sandbox init");
        assert_eq!(output.stderr.matches("sandbox allow 'GET ").count(), 2, "{output:#?}");
        let policy = rig.read("sandbox.toml");
        assert!(
            policy.contains("extends = [\"npm\"]")
                && policy.contains("# \"GET b.example.com")
                && !policy.contains(KEY),
            "{policy}"
        );
        assert_eq!(reached(rig), "200 403 403 403");
        rig.sh("sandbox allow 'GET a.example.com'").ok();
        assert_eq!(reached(rig), "200 200 403 403");
        rig.sh("sandbox init").refused("exists already");
        rig.sh("cd; sandbox init").refused("no workspace");
    });
}

#[test]
fn at_a_terminal_it_asks_about_each_host() {
    with_rig(|rig| {
        project(rig);
        let steps = r#"
send(b"sandbox init\n", b"[y/N]")
send(b"\n", b"b.example.com")
send(b"y\n", b"wrote and trusted")"#;
        rig.write("session.py", format!("{TERMINAL}{steps}"));
        rig.sh("python3 session.py").ok();
        assert_eq!(reached(rig), "200 403 200 403");
    });
}

#[test]
fn the_schema_has_the_keys_that_are_read_and_a_validator_takes_the_manuals_example() {
    with_rig(|rig| {
        let schema: Value =
            serde_json::from_str(&rig.sh("sandbox policy schema | tee schema.json").ok()).unwrap();
        let mut tables = vec![(String::new(), &schema)];
        let mut checked = 0;
        while let Some((path, table)) = tables.pop() {
            let Some(keys) = table["properties"].as_object() else {
                tables.extend(table.get("additionalProperties").map(|entry| (path + "A.", entry)));
                continue;
            };
            rig.write("p.toml", format!("{path}zzzzzzzz = 1"));
            let error = rig.sh("sandbox policy check --policy p.toml").stderr;
            let mut read: Vec<_> = error
                .lines()
                .next()
                .unwrap()
                .split("the keys here are ")
                .nth(1)
                .unwrap()
                .split(", ")
                .collect();
            read.sort_unstable();
            assert_eq!(read, Vec::from_iter(keys.keys()), "{path}");
            tables.extend(keys.iter().map(|(key, entry)| (format!("{path}{key}."), entry)));
            checked += 1;
        }
        assert_eq!(checked, 18);

        let example = include_str!("../../docs/policy.md")
            .split("```toml")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap();
        let validate = "python3 -c 'import json, jsonschema, tomllib; jsonschema.validate(tomllib.load(open(\"p.toml\", \"rb\")), json.load(open(\"schema.json\")))'";
        rig.write("p.toml", example);
        rig.sh(validate).ok();
        rig.write("p.toml", "network.alow = []");
        assert_has!(rig.sh(validate).stderr, "'alow' was unexpected");
    });
}
