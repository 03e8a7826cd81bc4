//! `sandbox trail`.

use serde_json::Value;

use crate::assert_has;
use crate::rig::{KEY, Rig, with_rig};

fn changes(rig: &Rig) -> Vec<String> {
    let line = |line| {
        let entry: Value = serde_json::from_str(line).unwrap();
        ["change", "subject"].map(|key| entry[key].as_str().unwrap().to_owned()).join(" ")
    };
    rig.sh("sandbox trail --json").ok().lines().map(line).collect()
}

#[test]
fn each_administrative_change_is_listed_and_no_value_is() {
    with_rig(|rig| {
        assert_has!(rig.sh("sandbox trail").stderr, "nothing was changed");
        rig.write("keys.env", format!("IMPORTED={KEY}"));
        rig.sh("sandbox init; sandbox allow a.example.com; echo >> sandbox.toml; sandbox policy trust; sandbox policy trust").ok();
        rig.store("--host api.example.com");
        rig.sh("sandbox secret edit STORED --rate 3/min; sandbox secret revoke STORED; sandbox secret rm STORED").ok();
        rig.sh("sandbox secret import keys.env; sandbox secret rm NONE; sandbox allow '*'; sandbox run -- true").ok();
        assert_eq!(
            changes(rig),
            [
                "trust /mnt/home/project/sandbox.toml",
                "allow a.example.com",
                "trust /mnt/home/project/sandbox.toml",
                "secret set STORED",
                "secret edit STORED",
                "secret revoke STORED",
                "secret rm STORED",
                "secret import IMPORTED",
            ]
        );
        let table = rig.sh("sandbox trail").ok();
        assert_has!(table, rig.sh("sha256sum < sandbox.toml | cut -c-64").ok());
        assert_has!(table, "hosts api.example.com");
        assert_eq!(rig.sh(&format!("grep -r {KEY} ~/.local/state/sandbox/trail")).status, 1);
        assert_eq!(rig.run("--write ~", "ls ~/.local/state/sandbox/trail").status, 2);
    });
}

#[test]
fn changes_are_kept_for_30_days_and_a_cut_off_line_costs_no_other() {
    with_rig(|rig| {
        let script = r#"sandbox allow a.example.com; cd ~/.local/state/sandbox/trail; today=$(ls)
            for days in 29 32; do
                sed -e "s/\"time\":\"[^\"]*/\"time\":\"$(date -ud "$days days ago" +%FT%TZ)/" -e "s/a.example/$days.example/" \
                    $today > changes-$(date -ud "$days days ago" +%Y%m%d).jsonl
            done
            printf '\n{"v":1,"ti' >> $today; cd ~/project; sandbox allow b.example.com"#;
        rig.sh(script).ok();
        assert_eq!(
            changes(rig),
            ["allow 29.example.com", "allow a.example.com", "allow b.example.com"]
        );
        assert_has!(rig.sh("sandbox trail").stderr, "is damaged");
        let left = rig.sh("sandbox run -- true; cat ~/.local/state/sandbox/trail/changes-*").ok();
        assert!(left.contains("29.example") && !left.contains("32.example"));
    });
}
