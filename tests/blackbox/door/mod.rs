//! The data door, as `scripts/test` builds it, with the stores that `scripts/install-stores` fetches.

mod columns;
mod formats;
mod gateway;
mod limits;
mod paths;
mod serving;
pub mod stores;

use std::fs::File;

use serde_json::{Value, json};

use crate::rig::Rig;
use crate::rig::mcp::with_sdk;

const PEOPLE: &str =
    "id,name,ssn,age\n1,Ada,111-22-3333,36\n2,Bo,444-55-6666,\n3,Cy,777-88-9999,52\n";
/// A part of each value of `ssn`.
const HIDDEN: [&str; 3] = ["111-22", "444-55", "777-88"];
const RULES: &str = "deny = ['**/private*']\nhide_columns = ['ssn']\nroots.data = 'data'\n";
const SERVE: &str = "sandbox-door --rules door.toml serve";

/// An answer, or the words of an error.
type Reply = Result<Value, String>;

/// With `sandbox-door` and `duckdb` on the path, [`RULES`] in `door.toml`, and `data/people.csv`.
pub fn with_door(test: impl FnOnce(&Rig)) {
    let open = |path: &str| File::open(format!("{}/{path}", env!("CARGO_TARGET_TMPDIR")));
    let built = open("../door/debug").expect("scripts/test builds the door");
    let stores = open("stores").expect("scripts/install-stores installs the stores");
    with_sdk(|rig| {
        rig.mount_from_host(&built, "built");
        rig.mount_from_host(&stores, "stores");
        rig.sh_as_root("ln -s ~/built/sandbox-door ~/stores/duckdb_cli/duckdb /mnt/bin", "").ok();
        rig.write("data/people.csv", PEOPLE);
        rig.rules(RULES);
        test(rig);
    });
}

fn query(sql: &str) -> (&'static str, Value) {
    ("query", json!({"sql": sql}))
}

#[track_caller]
fn refusal(reply: Reply) -> String {
    reply.expect_err("it was answered")
}

impl Rig {
    /// With room for a test's calls, unless they have limits of their own.
    fn rules(&self, toml: &str) {
        let room = if toml.contains("limits") { "" } else { "limits.calls_per_minute = 9999\n" };
        self.write("door.toml", format!("{room}{toml}"));
    }

    fn duckdb(&self, sql: &str) {
        self.sh_with("duckdb -bail -c \"${INNER##*@@}\"", &format!("@@{sql}")).ok();
    }

    /// Makes the calls one after the other, of one door. `start` stands in front of its command.
    fn ask_with(&self, start: &str, calls: &[(&str, Value)]) -> Vec<Reply> {
        let request = |(name, arguments): &(&str, Value)| {
            let params = json!({"name": name, "arguments": arguments});
            format!(
                "{}\n",
                json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
            )
        };
        self.write("../requests", String::from_iter(calls.iter().map(request)));
        self.write("../ask.py", include_str!("ask.py"));
        let output = self.sh(&format!("{start} python3 -S ~/ask.py {SERVE} < ~/requests")).ok();
        let replies = Vec::from_iter(output.lines().map(|line| {
            let result = &serde_json::from_str::<Value>(line).unwrap()["result"];
            let text = result["content"][0]["text"].as_str().expect(line);
            match result["isError"] == true {
                true => Err(text.into()),
                false => Ok(serde_json::from_str(text).unwrap()),
            }
        }));
        assert_eq!(replies.len(), calls.len());
        replies
    }

    fn ask(&self, tool: &str, arguments: Value) -> Reply {
        self.ask_with("", &[(tool, arguments)]).remove(0)
    }

    fn sql(&self, sql: &str) -> Reply {
        self.ask_with("", &[query(sql)]).remove(0)
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Value {
        self.sql(sql).expect(sql)["rows"].take()
    }
}
