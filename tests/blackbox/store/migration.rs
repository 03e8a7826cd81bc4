//! A store that the first release wrote and used, with a killed run's write-ahead log beside it.

use super::STORE;
use crate::rig::{Rig, with_rig};

const FILES: [(&str, &[u8]); 3] = [
    ("key", include_bytes!("../../stores/1-used/key")),
    ("store.db", include_bytes!("../../stores/1-used/store.db")),
    ("store.db-wal", include_bytes!("../../stores/1-used/store.db-wal")),
];
/// What that release printed for [`SHOW`].
const SHOWN: &str = include_str!("../../stores/1-used/shown.jsonl");
const SHOW: &str = "for name in EVERYWHERE EXPIRED OWN REVOKED SHARED SPENT THIRD; do sandbox secret show $name --json; done";

/// What [`SHOW`] prints, without the fields that are newer than that release.
fn shown(rig: &Rig) -> String {
    let without_newer = |line| {
        let mut fields: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        fields.retain(|name, _| name != "account" && name != "last_used");
        format!("{}\n", serde_json::Value::Object(fields))
    };
    rig.sh(SHOW).stdout.lines().map(without_newer).collect()
}

fn restore(rig: &Rig) {
    rig.sh(&format!("rm -rf {STORE}; mkdir -p {STORE} ~/second ~/third; cp ~/old/* {STORE}")).ok();
}

fn with_old_store(test: impl FnOnce(&Rig)) {
    with_rig(|rig| {
        FILES.iter().for_each(|(name, bytes)| rig.write(&format!("../old/{name}"), bytes));
        restore(rig);
        test(rig);
    });
}

#[test]
fn values_scopes_revocations_counts_and_attempts_survive() {
    with_old_store(|rig| {
        assert_eq!(shown(rig), SHOWN);
        for (project, name, expected) in [
            ("project", "OWN", "200"),
            ("second", "SHARED", "200"),
            // That was the last of its three uses.
            ("project", "SHARED", "403"),
            ("third", "EVERYWHERE", "200"),
            ("third", "THIRD", "200"),
            ("project", "THIRD", ""),
            ("project", "REVOKED", "403"),
            ("project", "SPENT", "403"),
            ("project", "EXPIRED", "403"),
        ] {
            let run =
                format!(r#"cd ~/{project}; sandbox run --secret {name} -- sh -c "$INNER"; true"#);
            let call =
                format!(r#"status -H "authorization: ${name}" http://api.example.com/v1/next"#);
            assert_eq!(rig.sh_with(&run, &call).ok(), expected, "{name} in {project}");
        }
        let values =
            ["own", "shared", "everywhere", "third"].map(|name| format!("made-up-{name}-value"));
        assert_eq!(rig.http.headers("authorization"), values);
    });
}

#[test]
fn a_kill_at_any_write_leaves_the_old_store_or_the_new_one() {
    with_old_store(|rig| {
        let version = format!(
            r#"rm -rf /tmp/copy; cp -r {STORE} /tmp/copy
            python3 -Sc "import sqlite3; print(*sqlite3.connect('/tmp/copy/store.db').execute('PRAGMA user_version').fetchone())""#
        );
        let mut versions = Vec::new();
        for write in 1.. {
            restore(rig);
            let killed = format!(
                "strace -o /dev/null -e inject=pwrite64:signal=KILL:when={write} sandbox secret list"
            );
            if rig.sh(&killed).status == 0 {
                break;
            }
            versions.push(rig.sh(&version).ok());
            assert_eq!(shown(rig), SHOWN, "after a kill at write {write}");
        }
        versions.dedup();
        assert_eq!(versions, ["1", "2"]);
    });
}

#[test]
fn many_can_migrate_it_at_once() {
    with_old_store(|rig| {
        let output = rig.sh("for n in $(seq 8); do sandbox secret list --json & done; wait");
        assert_eq!((output.ok().lines().count(), output.stderr.as_str()), (8 * 7, ""));
    });
}
