//! `door = "door.toml"`.

use serde_json::json;

use super::stores::{AWS, S3, with_minio};
use super::{HIDDEN, RULES, with_door};
use crate::assert_has;
use crate::rig::{KEY, Rig};

const POLICY: &str =
    "door = 'door.toml'\nfilesystem.read = ['~/mcp']\nfilesystem.hide = ['data']\n";

/// A line of a script inside.
fn call(sql: &str) -> String {
    let arguments = json!({"sql": sql}).to_string();
    format!("tool query {} door\n", common::text::shell_words(&[arguments]))
}

fn verdicts(rig: &Rig) -> Vec<String> {
    rig.lens("--kind tool", &["action", "tool", "rule", "reason"])
}

#[test]
#[ignore = "it needs MinIO, so scripts/test-conda runs it"]
fn a_client_in_a_sandbox_with_no_network_gets_rows_from_s3_and_never_the_key() {
    with_minio(|rig| {
        rig.rules(&RULES.replace("data = 'data'", &format!("reference = {{ {S3} }}")));
        rig.policy(POLICY);
        rig.write("agent.mjs", r#"
            import { everyWay } from "/mnt/home/mcp/client.mjs";
            await everyWay("door", async (client) => {
              console.log((await client.listTools()).tools.map((tool) => tool.name).join(" "));
              for (const file of ["people.parquet", "Private.csv"]) {
                const sql = `select * from 'reference/${file}' where age > 40`;
                const { content, _meta } = await client.callTool({ name: "query", arguments: { sql } });
                console.log(content[0].text, JSON.stringify(_meta ?? ""));
              }
            });"#);
        let inner = "node agent.mjs; curl -s http://127.0.0.1:9000/acme || echo no way; env; cat /proc/*/environ; ls ~/.aws data; true";
        let output = rig.sh_with(&format!("{AWS} sandbox run -- sh -c \"$INNER\""), inner).ok();
        for words in [
            "roots list describe summarize query",
            r#""rows":[[3,"Cy",52]]"#,
            "matches the deny pattern",
        ] {
            assert_eq!(output.matches(words).count(), 4, "{output}");
        }
        assert_has!(output, "no way");
        let log = rig.sh("sandbox lens --json").ok();
        for text in HIDDEN.into_iter().chain([KEY, "made-up-id", "sandbox/record"]) {
            assert!(!output.contains(text) && !log.contains(text), "{text}");
        }

        let blocked =
            "Blocked query reference/Private.csv matches the deny pattern \"**/private*\"";
        assert_eq!(verdicts(rig)[..2], ["Allowed query mcp.door.tools.query", blocked]);
        let result = &rig.events("result")[0];
        assert_eq!(
            [&result["objects"], &result["rows"], &result["result"]],
            [&json!(["reference/people.parquet"]), &json!(1), &json!(null)]
        );
        let answer = output.lines().nth(1).unwrap().rsplit_once(' ').unwrap().0;
        assert_eq!(result["bytes_received"], answer.len());
        assert_has!(
            rig.sh("sandbox lens").ok(),
            format!("read reference/people.parquet  returned 1 row, {} B", answer.len())
        );
    });
}

#[test]
fn the_rules_are_trusted_with_the_policy_and_a_run_keeps_the_trusted_ones() {
    with_door(|rig| {
        rig.policy(POLICY);
        let script =
            format!("echo \"roots.data = 'data'\" > door.toml\n{}", call("select * from data"));
        let output = rig.run("", &script).ok();
        assert!(output.contains("Ada") && !output.contains(HIDDEN[0]), "{output}");
        rig.run("", "true").refused("names a file that has changed since you trusted it");
        assert_has!(rig.sh("sandbox policy trust").ok(), "- hide_columns = ['ssn']");
        assert_has!(rig.run("", &call("select * from data")).ok(), HIDDEN[0]);

        assert_has!(rig.run("--policy sandbox.toml", "echo >> door.toml").stderr, "Read-only");
        rig.sh("rm door.toml").ok();
        rig.run("", "true").refused("cannot read");
    });
}

#[test]
fn a_call_that_is_stopped_on_its_way_is_shown_and_counted_as_blocked() {
    with_door(|rig| {
        rig.policy(POLICY);
        let output = rig.run(
            "--fail-on-blocked",
            &[call("select ssn from data"), call("select none from data")].concat(),
        );
        assert_eq!((output.status, output.stdout.matches("No field named").count()), (125, 2));
        let events = rig.events("tool");
        assert_eq!(
            [&events[1]["of"], &events[1]["reason"]],
            [&events[0]["seq"], &json!("ssn is among hide_columns; it had read data/people.csv")]
        );
        assert_eq!(rig.events("run")[1]["calls"], json!({"allowed": 1, "blocked": 1}));
        let table = rig.sh("sandbox lens --kind tool").ok();
        assert_eq!(
            [table.matches("Allowed").count(), table.matches("Blocked").count()],
            [1, 1],
            "{table}"
        );
        let summary = rig.sh("sandbox lens --summary | grep ^door/query | tr -s ' '").ok();
        assert!(summary.starts_with("door/query 1 1 1"), "{summary}");
    });
}

#[test]
fn a_whole_answer_passes_the_gateway_and_a_new_door_gives_the_run_no_new_bytes() {
    with_door(|rig| {
        rig.rules(&format!("{RULES}limits.run_bytes = '30MB'"));
        rig.policy(POLICY);
        let large = call("select repeat('x', 20000000) as a");
        let inner = format!(
            "{} | wc -c; touch first; eventually 'test -e second'\n{}{large}",
            large.trim_end(),
            call("select 1")
        );
        let script = "sandbox run -- sh -c \"$INNER\" & run=$!
            eventually 'test -e first'; door=$(pgrep -P $run sandbox-door); kill -9 $door
            eventually \"! test -e /proc/$door\"; touch second; wait $run";
        let output = rig.sh_with(script, &inner).ok();
        assert!(output.lines().next().unwrap().parse::<u64>().unwrap() > 20_000_000);
        assert_has!(output, "30 MB a run");
        assert_eq!(rig.sh("pgrep sandbox-door").stdout, "");
    });
}

#[test]
fn only_the_columns_of_a_query_are_fetched() {
    with_door(|rig| {
        rig.duckdb("copy (select i % 7 as a, md5(i::varchar) as ssn, i % 5 as b, sha1(i::varchar) as c from range(50000) t(i))
            to 'data/w.parquet' (row_group_size 10000)");
        rig.policy(POLICY);
        rig.run("", &call("select a, sum(b) from 'data/w.parquet' group by a")).ok();
        let expected = "select sum(total_compressed_size) + (select footer_size + 8 from parquet_file_metadata('data/w.parquet'))
            from parquet_metadata('data/w.parquet') where path_in_schema in ('a', 'b')";
        rig.duckdb(&format!("copy ({expected}) to 'expected' (header false)"));
        assert_eq!(rig.events("result")[0]["bytes_read"].to_string(), rig.read("expected").trim());
    });
}

#[test]
fn the_policy_can_narrow_the_tools_and_cannot_hand_the_sign_in_over() {
    with_door(|rig| {
        rig.policy(&format!("{POLICY}[mcp.door]\ntools = {{ roots = 'allow', query = 'ask' }}"));
        rig.run(
            "--unattended",
            &format!("tool roots {{}} door; tool list {{}} door; {}", call("select 1")),
        )
        .ok();
        assert_eq!(
            rig.lens("--kind tool", &["action", "tool"]),
            ["Allowed roots", "Blocked list", "Blocked query"]
        );
        rig.policy(&format!("{POLICY}mcp.door.tools = {{}}"));
        assert_has!(rig.run("", "tool roots {} door").ok(), "not among the tools");
        for (toml, words) in [
            ("env.pass = ['AWS_SECRET_ACCESS_KEY']", "part of the door's sign-in"),
            ("mcp.door.url = 'https://example.com'", "takes only tools and timeout"),
            ("mcp.door.tools.select = 'allow'", "the door's tools are"),
        ] {
            rig.write("other.toml", format!("{POLICY}{toml}"));
            rig.run("--policy other.toml", "true").refused(words);
        }
    });
}

#[test]
fn a_run_warns_of_a_root_in_plain_sight_and_starts_no_door_that_a_sandbox_could_have_written() {
    with_door(|rig| {
        rig.policy(POLICY);
        assert_eq!(rig.sh("sandbox policy check").stderr, "");
        rig.policy("door = 'door.toml'");
        assert_has!(
            rig.sh("sandbox policy check").stderr,
            "the command can read the root data itself"
        );
        assert_eq!(rig.run("--quiet", "true").status, 0);

        rig.sh_as_root("rm /mnt/bin/sandbox-door", "").ok();
        rig.write("sandbox-door", "#!/bin/sh\ntouch ~/ran\n");
        let output = rig.sh_with("chmod +x sandbox-door; PATH=$PWD:$PATH sandbox run -- sh -c \"$INNER\"; test ! -e ~/ran", &call("select 1"));
        assert_has!(output.ok(), "the door needs sandbox-door");
        assert_has!(output.stderr, "the door needs sandbox-door");
        assert!(verdicts(rig)[0].starts_with("Blocked"));
    });
}

#[test]
fn no_root_opens_a_key_file_a_secrets_source_or_the_log() {
    with_door(|rig| {
        rig.rules("roots.w = '.'");
        rig.policy(
            "door = 'door.toml'\nsecrets.A = { hosts = ['api.example.com'], from.file = 'a.json' }",
        );
        ["google.json", "a.json"]
            .iter()
            .for_each(|name| rig.write(name, json!({"key": KEY}).to_string()));
        let calls = ["google.json", "a.json", "log.jsonl", "*.json"]
            .map(|name| call(&format!("select * from 'w/{name}'")));
        for path in ["$PWD/google.json", "google.json"] {
            let script = format!(
                "GOOGLE_APPLICATION_CREDENTIALS={path} sandbox run --log log.jsonl -- sh -c \"$INNER\""
            );
            let output = rig.sh_with(&script, &format!("cat google.json\n{}", calls.concat()));
            assert!(
                !output.ok().contains(KEY) && output.stdout.matches("holds a key").count() == 3,
                "{output:?}"
            );
            assert_has!(output.stderr, "the door does not sign in with");
        }
    });
}

#[test]
fn the_door_takes_no_library_and_no_key_file_from_a_sandbox() {
    with_door(|rig| {
        rig.rules("roots.data = 'data'\nroots.g = { path = 'gs://acme', endpoint = 'http://127.0.0.1:9' }");
        rig.policy("door = 'door.toml'\nfilesystem.write = ['~/.config/gcloud']");
        let plant = "mkdir lib; touch lib/libgcc_s.so.1; echo {} > ~/.config/gcloud/application_default_credentials.json\n";
        let inner = [plant.into(), call("select name from data"), call("select * from g")].concat();
        let script = "mkdir -p ~/.config/gcloud; LD_LIBRARY_PATH=/usr/lib/none:$PWD/lib sandbox run -- sh -c \"$INNER\"";
        let output = rig.sh_with(script, &inner).ok();
        assert_has!(output, "Ada");
        assert_has!(output, "the door has no sign-in");
        rig.sh("test -e lib/libgcc_s.so.1 && test -s ~/.config/gcloud/*.json").ok();
    });
}
