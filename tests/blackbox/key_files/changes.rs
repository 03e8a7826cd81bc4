//! What the command may do to key files: make its own, and change the user's in its private view.

use super::{MASKED, REAL, plain};
use crate::assert_has;
use crate::rig::{SHELL, with_rig};

#[test]
fn a_file_that_the_command_makes_is_its_own_until_the_host_writes_to_it() {
    with_rig(|rig| {
        rig.write(".env.example", REAL);
        let make = "set -e; cp .env.example .env; cat .env.example > .env.local; echo A=made-up-more >> .env.local
            cp .env.example draft; mv draft .env.test; sed -i s/3000/3001/ .env.test; mkdir /tmp/a; cp .env /tmp/a; mv /tmp/a a
            cp .env .env.gone; rm .env.gone";
        let read = "cat .env .env.local .env.test a/.env; ls -A | wc -l";
        let made = rig.run("", &format!("{make}; {read}"));
        assert_eq!((made.ok(), made.messages()), (rig.sh(read).ok(), ""));
        assert_eq!(rig.run("", read).ok(), made.ok());

        let output =
            rig.run_with_host("", "sed s/4Xq9/5Yr0/ .env.example > .env", "hosts_turn; cat .env");
        assert_eq!(plain(output.ok()), MASKED.trim_end());
        rig.sh("echo B_KEY=made-up-real-key-2 >> .env.local").ok();
        assert!(!rig.run("", "cat .env.local").ok().contains("made-up-real-key-2"));
    });
}

#[test]
fn a_change_to_a_masked_file_stays_private_and_is_merged_with_the_hosts() {
    with_rig(|rig| {
        rig.write(".env", REAL);
        let output = rig.run("", "echo A=1 >> .env; sed -i s/3000/4000/ .env; cat .env");
        let changed = MASKED.replace("3000", "4000") + "A=1";
        assert_eq!((plain(output.ok()), rig.read(".env")), (changed.clone(), REAL.into()));
        assert_has!(output.stderr, "have not reached your files:\n           .env (written)");

        rig.write(".env", REAL.replace("4Xq9", "5Yr0") + "B=2\n");
        let output = rig.run("--secret API_KEY@api.example.com", "cat .env");
        assert_eq!(output.ok(), "PORT=4000\nAPI_KEY=sandbox:resolve:env:API_KEY\nA=1\nB=2");
        assert_eq!(plain(rig.run("", "cat .env").ok()), changed + "\nB=2");

        rig.write(".env", REAL.replace("3000", "5000"));
        let output = rig.run("", "cat .env");
        assert_eq!(plain(output.ok()), MASKED.replace("3000", "5000") + "A=1");
        assert_has!(output.stderr, "your change to .env has replaced a change");
    });
}

#[test]
fn removing_a_masked_file_works_inside_and_loses_nothing() {
    with_rig(|rig| {
        [".env", "a/b/.env", "c/.env"].iter().for_each(|path| rig.write(path, REAL));
        let script =
            "set -e; rm .env; rm -r a; mv c/.env c/old; test ! -e .env -a ! -e a; ls -A . c
            mkdir -p a/b; ls -A a/b; echo A=1 > .env; cat .env";
        let output = rig.run("", script);
        assert_eq!(output.ok(), ".:\nc\n\nc:\nold\nA=1");
        assert_has!(output.stderr, "a/b/.env (removed)");
        assert_eq!(rig.sh("cat .env a/b/.env c/.env").ok(), REAL.repeat(3).trim_end());
    });
}

#[test]
fn nothing_that_the_command_does_changes_the_real_file_even_if_the_run_is_killed() {
    with_rig(|rig| {
        rig.write("a/.env", REAL);
        let state = "stat -c '%i %a %s %y %z %h' a/.env; cat a/.env";
        let before = rig.sh(state).ok();
        let inner = "cd a; while :; do : > .env; truncate -s 3 .env; chmod 0 .env; chmod 600 .env; touch .env; echo x > new
            mv new .env; rm .env; ln -s x .env; mkdir .env; echo y > .env; mv .env other; cp other .env; touch ../round; done 2> /dev/null";
        let script = r#"for attempt in 1 2 3; do rm -f round; sandbox run -- sh -c "$INNER" & eventually '[ -e round ]'
            kill -KILL $!; wait; eventually '! pgrep -f "[c]d a; while"' > /dev/null; done"#;
        rig.sh_with(script, inner).ok();
        assert_eq!(rig.sh(state).ok(), before);
        assert!(!rig.run("", "cat a/.env").ok().contains("made-up"));
    });
}

#[test]
fn calls_that_name_a_key_file_without_opening_it_leave_the_real_one_alone() {
    with_rig(|rig| {
        // The directory cannot be listed, so no search finds the files before the calls do.
        rig.sh("mkdir deep; chmod 300 deep").ok();
        (0..4).for_each(|number| rig.write(&format!("deep/.env.{number}"), REAL));
        let state = "stat -c '%a %s %y %z' deep/.env.0 deep/.env.1 deep/.env.2 deep/.env.3";
        let before = rig.sh(state).ok();
        let code = r#"
import os
os.chmod("deep/.env.0", 0o666)
os.truncate("deep/.env.2", 1)
os.unlink("deep/.env.3")
open("new", "w"); os.rename("new", "deep/.env.1")"#;
        rig.python("", code).ok();
        assert_eq!(rig.sh(state).ok(), before);
    });
}

#[test]
fn a_key_that_the_host_adds_is_not_taken_for_the_commands_own() {
    with_rig(|rig| {
        let add_key = "echo API_KEY=made-up-real-key-4Xq9 >> .env";
        rig.write(".env", "PORT=3000\n");
        rig.run_with_host("", add_key, "exec 3>> .env; sleep 1.1; hosts_turn").ok();
        assert_eq!(plain(rig.run("", "cat .env").ok()), MASKED.trim_end());

        // The same when the search for key files has used up the user's inotify watches.
        rig.sh("rm .env; mkdir $(seq 80)").ok();
        let outside = format!(
            r#"echo 40 > /proc/sys/user/max_inotify_watches; unshare --map-user 1 --map-group 1 sandbox run -- sh -c "$INNER" &
            eventually '[ -e made ]'; {add_key}; touch added; wait $!"#
        );
        rig.write("../outside", format!("{SHELL}{outside}"));
        let inner =
            "sleep 0.2; echo PORT=3000 > .env; touch made; eventually '[ -e added ]'; cat .env";
        assert_eq!(
            plain(rig.sh_with("unshare --map-root-user sh ../outside", inner).ok()),
            MASKED.trim_end()
        );
    });
}

#[test]
fn a_file_stays_the_commands_own_however_long_it_is_open() {
    with_rig(|rig| {
        let script = "echo A_KEY=made-up-own-key > .env; exec 3>> .env 4<> .env; sleep 1.1; echo B=1 >&3; exec 3>&- 4>&-; cat .env";
        assert_eq!(rig.run("", script).ok(), "A_KEY=made-up-own-key\nB=1");
    });
}
