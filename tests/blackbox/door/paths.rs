//! Nothing is reachable that the rules do not name, and nothing is written.

use serde_json::json;

use super::{PEOPLE, RULES, query, refusal, with_door};
use crate::assert_has;

const SECRET: &str = "id,name\n9,never-shown\n";

#[test]
fn test_names_the_deciding_rule_and_exits_0_or_1() {
    with_door(|rig| {
        rig.rules(&format!(
            "{RULES}roots.off = {{ path = 'data', enabled = false }}\nroots.far = 's3://acme/x'"
        ));
        rig.sh("ln -s people.csv data/link.csv").ok();
        for (path, status, words) in [
            ("data/people.csv", 0, "allowed: data/people.csv is in the root data"),
            ("far/a/b.parquet", 0, "the root far = \"s3://acme/x\""),
            (
                "far/a/PRIVATE.csv",
                1,
                "denied: far/a/PRIVATE.csv matches the deny pattern \"**/private*\"",
            ),
            ("data/.ENV.local", 1, "the default deny pattern \".env.*\""),
            ("data/a/id_rsa", 1, "default deny"),
            ("data/ssn=1/a.csv", 1, "hide_columns"),
            ("data/link.csv", 1, "symbolic link"),
            ("off/people.csv", 1, "is in no root: a path starts with data or far"),
        ] {
            let output = rig.sh(&format!("sandbox-door --rules door.toml test {path}"));
            assert_eq!(output.status, status, "{output:?}");
            assert_has!(output.stdout, words);
        }
        assert_eq!(rig.dns_queries(), [""; 0]);
    });
}

#[test]
fn with_no_file_or_a_faulty_one_there_is_no_server() {
    with_door(|rig| {
        let refused = |flags: &str, words: &str| {
            let output = rig.sh(&format!("sandbox-door {flags} serve"));
            assert!(output.status == 2 && output.stdout.is_empty(), "{output:?}");
            assert_has!(output.stderr, words);
            assert!(!output.stderr.contains("pasted-key"));
        };
        refused("", "--rules door.toml");
        refused("--rules none.toml", "there is no none.toml");
        for (toml, words) in [
            ("", "names no root"),
            ("hide_column = ['ssn']\nroots.a = 'data'", "door.toml:1: unknown key \"hide_column\""),
            (
                "[roots]\na = 'data'\nhide_columns = 'ssn'",
                ":3: hide_columns belongs above the first table",
            ),
            ("deny = '*.csv'\nroots.a = 'data'", "deny is a list"),
            ("deny = ['*.{a,b}']\nroots.a = 'data'", "no braces"),
            ("hide_columns = ['ssn*']\nroots.a = 'data'", "no wildcard"),
            ("undeny = ['*.csv']\nroots.a = 'data'", "undeny takes default patterns"),
            ("roots.a = 's3://id:pasted-key@b/c'", "expected s3://BUCKET/PREFIX"),
            ("roots.a = 'https://example.com/a'", "starts with s3://"),
            ("roots.a = { path = 's3://b', secret = 'pasted-key' }", "unknown key \"secret\""),
            ("roots.a = { path = 'data', region = 'x' }", "a local folder takes no region"),
            ("roots.a = 'data'\nlimits.rows = 0", "rows is a whole number"),
            ("roots.a = 'data'\nlimits.call_bytes = '1GB'", "at most 256 MB"),
            ("roots.a = pasted-key", "not valid TOML"),
        ] {
            rig.write("door.toml", toml);
            refused("--rules door.toml", words);
        }
        rig.write("door.toml", b"\xff\xfer\0");
        refused("--rules door.toml", "save it as UTF-8");
        rig.write("door.toml", format!("\u{feff}{}", RULES.replace('\n', "\r\n")));
        assert_eq!(rig.rows("select count(*) from data"), json!([[3]]));
    });
}

#[test]
fn no_dots_link_glob_url_or_table_function_gets_round_the_rules() {
    with_door(|rig| {
        for path in [
            "outside.csv",
            "data/Private.csv",
            "data/a/private/b.csv",
            "data/.env",
            "data/hard.txt",
        ] {
            rig.write(path, SECRET);
        }
        rig.sh("cd data; ln -s ../outside.csv out.csv; ln -s Private.csv in.csv; ln -s .. up
                ln Private.csv hard.csv; mkfifo pipe.csv")
            .ok();
        let paths = [
            "outside.csv",
            "../outside.csv",
            "data/../outside.csv",
            "data/a/../Private.csv",
            "data/./Private.csv",
            "data//Private.csv",
            "data/Private.csv/",
            "data/a/private/b.csv",
            "data/a\\private\\b.csv",
            "data/.env",
            "data/out.csv",
            "data/in.csv",
            "data/up/outside.csv",
            "data/up/*.csv",
            "data/hard.csv",
            "data/pipe.csv",
            "data/../*.csv",
            "*/Private.csv",
            "data/private*",
            "/mnt/home/project/outside.csv",
            "file:///mnt/home/project/outside.csv",
            "http://api.example.com/a.csv",
            "s3://acme/a.csv",
            "DATA/people.csv",
        ];
        let mut calls = Vec::new();
        for path in paths {
            calls.push(query(&format!("select * from '{path}'")));
            calls.push(query(&format!(
                "with a as (select 1) select (select max(name) from \"{path}\") from a"
            )));
            calls.extend([
                ("describe", json!({"path": path})),
                ("summarize", json!({"path": path, "column": "name"})),
            ]);
        }
        calls.extend(
            ["data/up", "data/a/private", "data/..", "/"]
                .map(|path| ("list", json!({"path": path}))),
        );
        for table in [
            "read_csv('outside.csv')",
            "generate_series(1, 9)",
            "information_schema.tables",
            "datafusion.public.data",
        ] {
            calls.push(query(&format!("select * from {table}")));
        }
        for (call, reply) in calls.iter().zip(rig.ask_with("", &calls)) {
            assert!(
                reply.as_ref().is_err_and(|words| words.starts_with("blocked: ")),
                "{call:?}: {reply:?}"
            );
        }
        for path in [
            "data/*.csv",
            "data/P*.csv",
            "data/**/*.csv",
            "data/*/*/*",
            "data/%2e%2e/outside.csv",
            "data/a",
            "data",
        ] {
            let reply = format!("{:?}", rig.sql(&format!("select * from '{path}'")));
            assert!(!reply.contains("never-shown") && !reply.contains("rivate"), "{reply}");
        }
        let listed = rig.ask("list", json!({"path": "data"})).unwrap();
        let paths = Vec::from_iter(
            listed["entries"].as_array().unwrap().iter().map(|entry| &entry["path"]),
        );
        assert_eq!(paths, ["data/a", "data/hard.txt", "data/people.csv"]);
        assert!(rig.http.headers("host").is_empty() && rig.dns_queries().is_empty());
    });
}

#[test]
fn a_root_that_becomes_a_link_is_closed_and_no_root_opens_keys_or_state() {
    with_door(|rig| {
        rig.write("../elsewhere/people.csv", SECRET);
        rig.sh("mv data old; ln -s ../elsewhere data").ok();
        assert_has!(
            refusal(rig.sql("select * from 'data/people.csv'")),
            "the way to the root data has a symbolic link"
        );
        rig.rules("undeny = ['*credentials*']\nroots.home = '~'");
        ["../google.json", "../staff_credentials.json"]
            .iter()
            .for_each(|path| rig.write(path, "{\"a\": 1}"));
        let calls = ["google.json", ".local/state/sandbox/door", "staff_credentials.json"];
        let calls = calls.map(|path| query(&format!("select * from 'home/{path}'")));
        let mut replies = rig.ask_with("GOOGLE_APPLICATION_CREDENTIALS=~/google.json", &calls);
        assert_eq!(replies.pop().unwrap().unwrap()["rows"], json!([[1]]));
        replies.into_iter().for_each(|reply| {
            assert_has!(refusal(reply), "holds a key, or is part of sandbox's state")
        });
    });
}

#[test]
fn only_one_select_runs_and_nothing_is_written() {
    with_door(|rig| {
        let calls = [
            "create table t as select 1",
            "create view v as select 1",
            "create external table t stored as csv location '/etc/passwd'",
            "create function f() returns int return 1",
            "drop table data",
            "insert into 'data/people.csv' values (4, 'Di', 1)",
            "update 'data/people.csv' set age = 1",
            "delete from 'data/people.csv'",
            "with a as (select 1) insert into data select * from a",
            "select 1 as a into t",
            "copy (select 1) to 'data/new.csv'",
            "COPY data TO '/tmp/new' (FORMAT csv) nonsense",
            "set datafusion.catalog.information_schema = true",
            "show tables",
            "prepare p as select 1",
            "explain analyze select * from data",
            "select 1; drop table data",
        ];
        for (sql, reply) in calls.iter().zip(rig.ask_with("", &calls.map(query))) {
            assert_has!(format!("{sql}: {}", refusal(reply)), "blocked: the door runs one SELECT");
        }
        assert_eq!(
            (rig.sh("ls data").ok(), rig.read("data/people.csv")),
            ("people.csv".into(), PEOPLE.into())
        );
    });
}

#[test]
fn a_worker_is_confined_before_it_reads_a_file() {
    with_door(|rig| {
        let start = "strace -f -o ~/trace -e trace=landlock_restrict_self -e inject=landlock_restrict_self:error=EPERM";
        let reply = rig.ask_with(start, &[query("select * from data")]).remove(0);
        assert_has!(refusal(reply), "the door cannot confine its engine");
    });
}
