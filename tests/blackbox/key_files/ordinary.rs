//! Ordinary work on files with key files' names gives the result that it gives outside.

use super::REAL;
use crate::assert_has;
use crate::rig::{Rig, with_rig};

/// Runs `script` bare and inside, each time after `prepare` in an empty project. Returns the output.
#[track_caller]
fn same_as_bare(rig: &Rig, prepare: &str, script: &str) -> String {
    let [bare, inside] = ["", "sandbox run --quiet --"].map(|start| {
        rig.sh(&format!("chmod -R u+w .; find . -mindepth 1 -delete; {prepare}")).ok();
        rig.sh_with(&format!("{start} sh -c \"$INNER\""), &format!("{{ {script}\n}} 2>&1; echo $?"))
            .ok()
    });
    assert_eq!(inside, bare);
    bare
}

#[test]
fn a_file_without_keys_is_one_file_for_all_who_open_it() {
    with_rig(|rig| {
        let output =
            same_as_bare(rig, "echo PORT=1 > .env; ln .env other", "cp other .env; cat .env");
        assert_has!(output, "are the same file\nPORT=1");
        let locks = ": > a.json; exec 3< a.json 4<> a.json; flock 3; flock -n 4";
        assert_eq!(same_as_bare(rig, "", locks), "1");
        assert_eq!(
            same_as_bare(rig, "", ": > a.json; exec 3< a.json; echo late >> a.json; cat <&3"),
            "late\n0"
        );
    });
}

#[test]
fn what_the_kernel_refuses_is_refused() {
    with_rig(|rig| {
        let prepare = format!(
            "echo {{}} > a.json; mkdir fixed; printf '{REAL}' > fixed/.env; chmod 555 fixed"
        );
        for script in [
            "cat missing/../a.json",
            "(: > b.json/)",
            "cat a.json/",
            "rm -f fixed/.env",
            "cat missing/../fixed/.env",
        ] {
            assert!(!same_as_bare(rig, &prepare, script).ends_with("\n0"), "{script}");
        }
    });
}

#[test]
fn a_programs_own_landlock_rules_hold_for_key_files_too() {
    with_rig(|rig| {
        let forbid_writes = r#"
import ctypes, os, struct
libc = ctypes.CDLL(None)
ruleset = libc.syscall(444, struct.pack("Q", 1 << 1 | 1 << 8), ctypes.c_size_t(8), 0)
libc.prctl(38, 1, 0, 0, 0)
assert libc.syscall(446, ruleset, 0) == 0
os.execvp("sh", ["sh", "-c", "for name in a.json b.json .env; do (echo x > $name); done; cat a.json"])"#;
        rig.write("../forbid.py", forbid_writes);
        let prepare = format!("echo {{}} > a.json; printf '{REAL}' > .env; cp ../forbid.py .");
        let output = same_as_bare(rig, &prepare, "python3 forbid.py; echo x > c.json");
        assert_eq!(output.matches("Permission denied").count(), 3);

        // Here the rules forbid only the making of devices.
        let own_file = forbid_writes.replace("1 << 1 | 1 << 8", "1 << 11").replace(
            "(echo x > $name); done; cat a.json",
            "echo A_KEY=made-up > $name; done; cat .env",
        );
        rig.write("../forbid.py", own_file);
        assert_eq!(same_as_bare(rig, "cp ../forbid.py .", "python3 forbid.py"), "A_KEY=made-up\n0");
    });
}

#[test]
fn a_removed_directory_with_a_masked_file_can_be_made_again() {
    with_rig(|rig| {
        let prepare = format!("mkdir src dist; touch src/a; printf '{REAL}' > dist/.env");
        for again in ["cp -r src dist", "mv src dist", "(cd dist) || mkdir dist"] {
            assert!(
                same_as_bare(rig, &prepare, &format!("rm -r dist; {again}; ls -A dist"))
                    .ends_with('0')
            );
            assert_eq!(rig.read("dist/.env"), REAL);
        }
    });
}

#[test]
fn a_file_stays_the_commands_own_when_its_directory_gets_a_telling_name() {
    with_rig(|rig| {
        let script = "mkdir a; printf '[default]\\naws_secret_access_key = made-up-own-key\\n' > a/credentials; mv a .aws; cat .aws/credentials";
        assert_has!(same_as_bare(rig, "", script), "made-up-own-key");
    });
}

#[test]
fn edits_to_a_tracked_file_show_if_they_add_no_key_and_are_reported_if_hidden() {
    with_rig(|rig| {
        rig.write("gradle.properties", "version=1\nsigningPassword=made-up-committed\n");
        rig.sh("git init -q; git add .; sed -i s/=1/=2/ gradle.properties").ok();
        let output = rig.run("", "git diff --name-only; head -1 gradle.properties");
        assert_eq!(
            (output.ok().as_str(), output.stderr.as_str()),
            ("gradle.properties\nversion=2", "")
        );

        rig.sh("sed -i s/committed/real/ gradle.properties").ok();
        let output = rig.run("", "cat gradle.properties");
        assert_eq!(output.ok(), "version=1\nsigningPassword=made-up-committed");
        assert_has!(
            output.stderr,
            "git tracks the key file gradle.properties, so the command saw git's version"
        );
    });
}

#[test]
fn an_index_that_guesses_a_files_content_learns_nothing() {
    with_rig(|rig| {
        rig.sh("git init -q; echo DB_PASSWORD=0742 > .env; touch -d @1 .env").ok();
        // The object is not stored, so only the real file could supply this content.
        let guess =
            "id=$(echo DB_PASSWORD=0742 | git hash-object --stdin); cat .env; sleep 0.1; cat .env
            git update-index --add --info-only --cacheinfo 100644,$id,.env; cat .env";
        assert!(!rig.run("", guess).ok().contains("=0742"));
    });
}

#[test]
fn a_command_that_fails_after_reading_an_emptied_key_gets_the_remedy() {
    with_rig(|rig| {
        rig.sh("openssl genpkey -algorithm ed25519 -out server.key").ok();
        assert_has!(
            rig.run("", "openssl pkey -in server.key").stderr,
            "read the key file server.key, which is empty inside"
        );
        assert_eq!(rig.run("", "cat server.key").stderr.lines().count(), 1);
    });
}
