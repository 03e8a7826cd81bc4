//! A secret belongs to a project.

use crate::assert_has;
use crate::rig::{Rig, with_rig};

/// What a run in each of the projects `a`, `b` and `c` sends, or `-` if it sends nothing.
fn sent(rig: &Rig) -> String {
    let sent_from = |project| {
        let before = rig.https.requests().len();
        let run =
            format!(r#"cd ~/{project}; sandbox run --secret SHOP_KEY -- sh -c "$INNER"; true"#);
        rig.sh_with(&run, r#"status -H "authorization: $SHOP_KEY" https://api.example.com"#).ok();
        rig.https
            .headers("authorization")
            .get(before)
            .map_or("-".into(), |value| value.replace("made-up-", ""))
    };
    ["a", "b", "c"].map(sent_from).join(" ")
}

fn set(project: &str, value: &str, flags: &str) -> String {
    format!(
        "cd ~/{project}; echo made-up-{value} | sandbox secret set SHOP_KEY --host api.example.com {flags}"
    )
}

#[test]
fn no_command_in_one_project_changes_the_secret_of_another() {
    with_rig(|rig| {
        rig.sh("mkdir ~/a ~/b ~/c").ok();
        rig.write("../keys", "SHOP_KEY=made-up-imported");
        for (script, expected) in [
            (set("a", "first", ""), "first - -"),
            (set("b", "second", ""), "first second -"),
            (set("c", "all", "--all-projects"), "first second all"),
            (set("a", "new", ""), "new second all"),
            ("cd ~/b; sandbox secret revoke SHOP_KEY".into(), "new - all"),
            ("cd ~/c; sandbox secret revoke SHOP_KEY".into(), "new - -"),
            ("cd ~/b; sandbox secret rm SHOP_KEY".into(), "new all -"),
            ("cd ~/b; sandbox secret import ../keys".into(), "new imported -"),
            ("cd ~/a; sandbox secret edit SHOP_KEY --request 'POST /'".into(), "- imported -"),
            ("cd ~/c; sandbox secret rm SHOP_KEY".into(), "- imported all"),
            ("sandbox secret rm SHOP_KEY --all-projects".into(), "- imported -"),
        ] {
            rig.sh(&script).ok();
            assert_eq!(sent(rig), expected, "after {script}");
        }
    });
}

#[test]
fn edit_takes_a_secret_from_another_project_only_when_that_is_all_it_is_asked() {
    with_rig(|rig| {
        rig.sh("mkdir ~/a ~/b ~/c").ok();
        rig.sh(&set("a", "shared", "--add-project ../b")).ok();
        for flags in ["--project .", "--project ../b --rate 9/s"] {
            rig.sh(&format!("cd ~/c; sandbox secret edit SHOP_KEY {flags}"))
                .refused("would take SHOP_KEY from /mnt/home/a");
        }
        rig.sh("cd ~/a; sandbox secret show SHOP_KEY --project ../c").refused("not stored for");
        assert_eq!(sent(rig), "shared shared -");
        let narrowed = rig.sh("cd ~/a; sandbox secret edit SHOP_KEY --project .").ok();
        assert_has!(narrowed, "SHOP_KEY is taken from /mnt/home/b");
        assert_eq!(sent(rig), "shared - -");
        rig.sh(
            "rmdir ~/c; mv ~/a ~/c; cd ~/c; sandbox secret edit SHOP_KEY --project .; mkdir ~/a",
        )
        .ok();
        assert_eq!(sent(rig), "- - shared");
    });
}

#[test]
fn a_project_leaves_a_shared_secret_without_taking_it_from_the_others() {
    with_rig(|rig| {
        rig.sh("mkdir ~/a ~/b ~/c").ok();
        rig.sh(&set("a", "shared", "--add-project ../b --add-project ../c")).ok();
        let revoked = rig.sh("cd ~/a; sandbox secret revoke SHOP_KEY").ok();
        assert_has!(revoked, "SHOP_KEY is unchanged for /mnt/home/b, /mnt/home/c");
        assert_eq!(sent(rig), "- shared shared");
        rig.sh(&set("b", "own", "")).ok();
        assert_eq!(sent(rig), "- own shared");
        rig.sh("cd ~/c; sandbox secret edit SHOP_KEY --add-project ../b").refused("would be lost");
        assert_eq!(rig.sh("sandbox secret list --json").ok().lines().count(), 3);
    });
}
