//! The limits on the store, `sandbox clean`, and what happens when no checkpoint can be made.

use super::{assert_tree, assert_undone_and_redone, tree};
use crate::assert_has;
use crate::rig::{Rig, with_rig};

fn store_kibibytes(rig: &Rig) -> u64 {
    rig.sh("du -sk ~/.local/state/sandbox/checkpoints | cut -f1").ok().parse().unwrap()
}

fn id_of(rig: &Rig, script: &str) -> String {
    rig.run("", script).stderr.split_whitespace().last().unwrap().into()
}

#[test]
fn a_workspace_over_the_cap_is_refused_before_anything_is_changed() {
    with_rig(|rig| {
        rig.policy("checkpoints.max_size = '2M'");
        rig.sh("mkdir data; head -c 3000000 /dev/urandom > data/set; echo text > a").ok();
        let before = tree();
        let output = rig.run("", "rm a; echo went on");
        output.refused("stopped the run before it changed anything, as no checkpoint can be made");
        assert_has!(output.stderr, "the largest parts are data (3.0 MB)");
        assert_has!(output.stderr, "list what needs no undo in exclude, or raise max_size");
        rig.run("--copy c", "true").refused("the largest parts are data");
        assert_tree(&before, "after the refusal");
        assert!(store_kibibytes(rig) < 500);

        rig.run("--no-checkpoints", "touch b").ok();
        rig.policy("checkpoints = { max_size = '2M', exclude = ['/data'] }");
        assert_undone_and_redone(rig, || drop(rig.run("", "rm a").ok()));
        rig.policy("checkpoints = { max_size = '2M', enabled = false }");
        assert_eq!(rig.run("", "rm a").stderr, "");
    });
}

#[test]
fn a_full_disk_is_reported_before_anything_is_changed() {
    with_rig(|rig| {
        rig.sh_as_root("mkdir /mnt/small; mount -t tmpfs -o size=4m,mode=777 none /mnt/small", "")
            .ok();
        rig.sh("echo text > a; for n in $(seq 100); do head -c 60000 /dev/urandom > small$n; done")
            .ok();
        for more in ["true", "cat small* > large; rm small*"] {
            rig.sh(more).ok();
            let output = rig.sh("XDG_STATE_HOME=/mnt/small sandbox run -- rm a");
            output.refused("the disk that holds sandbox's state is full");
            assert_has!(output.stderr, "before it changed anything");
            assert_eq!(rig.sh("cat a; [ $(du -sk /mnt/small | cut -f1) -lt 1000 ]").ok(), "text");
        }
    });
}

/// Each later run would have to read the whole log before its first write.
#[test]
fn a_short_first_run_leaves_no_large_write_ahead_log() {
    with_rig(|rig| {
        rig.sh("head -c 60000000 /dev/urandom | split -b 100000").ok();
        let before = tree();
        rig.run("", "rm xaa").ok();
        assert!(store_kibibytes(rig) > 58_000);
        assert_eq!(rig.sh("find ~/.local/state/sandbox -name '*-wal' -size +16M").ok(), "");
        rig.sh("sandbox undo --yes").ok();
        assert_tree(&before, "after the undo");
    });
}

#[test]
fn output_past_the_cap_is_not_kept_and_the_run_can_still_be_undone() {
    with_rig(|rig| {
        rig.policy("checkpoints.max_size = '2M'");
        rig.write("a", "text");
        let before = tree();
        let output = rig.run("", "truncate -s 1T huge; sleep 0.5; mv huge moved; head -c 5000000 /dev/urandom > a; echo x > small");
        assert_has!(output.stderr, "no room for the new content of a, moved");
        assert!(store_kibibytes(rig) < 2048);
        assert_has!(rig.sh("sandbox diff").ok(), "+x");
        assert_has!(rig.sh("sandbox undo --yes").ok(), "moved (too large to keep");
        assert_tree(&before, "after the undo");
    });
}

#[test]
fn the_oldest_runs_make_room_for_new_ones() {
    with_rig(|rig| {
        rig.policy("checkpoints.max_size = '4M'");
        let script = "head -c 400000 /dev/urandom > large; for n in 1 2 3 4 5; do head -c 60000 /dev/urandom > small$n; done";
        let runs = Vec::from_iter((0..12).map(|_| {
            let run = id_of(rig, script);
            assert!(store_kibibytes(rig) <= 4096 + 100);
            run
        }));
        rig.sh(&format!("sandbox undo --yes {}", runs[0])).refused("they have expired");
        rig.sh(&format!("sandbox undo --yes && sandbox undo --yes {}", runs[10])).ok();
    });
}

#[test]
fn old_runs_and_forgotten_projects_expire() {
    with_rig(|rig| {
        rig.policy("checkpoints.keep = '1s'");
        let old = id_of(rig, "head -c 3000000 /dev/urandom > large; sleep 0.5; rm large; touch a");
        let other = "mkdir ~/other; cp sandbox.toml ~/other; cd ~/other; sandbox policy trust; head -c 3000000 /dev/urandom > x";
        rig.sh(&format!("{other}; sandbox run -- touch y; sleep 1.5")).ok();
        rig.run("", "touch b").ok();
        rig.sh(&format!("sandbox diff {old}")).refused("they have expired");
        assert!(store_kibibytes(rig) < 500);
    });
}

#[test]
fn clean_shows_what_the_state_holds_and_frees_it() {
    with_rig(|rig| {
        rig.store("--host api.example.com");
        rig.sh("head -c 2000000 /dev/urandom > large").ok();
        rig.run("--copy c", "touch made; mkdir -p ~/go/mod; touch ~/go/mod/x; chmod 555 ~/go/mod")
            .ok();
        rig.run("", "head -c 3000000 /dev/urandom > large").ok();
        let listed = rig.sh("sandbox clean");
        for row in [
            "delete  checkpoints   5.",
            "keep    copy c        2.0 MB",
            "keep    private home",
            "delete  logs",
        ] {
            assert_has!(listed.ok(), row);
        }
        assert_has!(listed.stderr, "add --yes");
        assert!(store_kibibytes(rig) > 4800);

        // The copy keeps the checkpoint that it was made from.
        rig.sh("sandbox clean --yes; sandbox run -- true; sandbox lens verify --all").ok();
        assert!(store_kibibytes(rig) < 2500);
        assert_eq!(super::changed(rig, "--copy c"), ["added made"]);
        rig.sh("sandbox clean --yes copies homes checkpoints logs").ok();
        assert_eq!(rig.sh("sandbox clean --json").ok(), "");
        assert_has!(rig.sh("sandbox secret list").ok(), "STORED");
        assert_undone_and_redone(rig, || drop(rig.run("", "rm large").ok()));
    });
}

#[test]
fn clean_spares_a_run_under_way() {
    with_rig(|rig| {
        rig.sh("echo one > a; echo two > b; head -c 300000 /dev/urandom > c").ok();
        let run = || {
            rig.run_with_host(
                "",
                "sandbox clean --yes checkpoints homes logs",
                "rm a; hosts_turn; rm b c",
            )
            .ok()
        };
        assert_undone_and_redone(rig, || drop(run()));
    });
}

#[test]
fn runs_that_start_at_once_share_the_store() {
    with_rig(|rig| {
        rig.sh("for n in $(seq 8); do echo $n > f$n; done").ok();
        let before = tree();
        let runs = rig.sh("for n in $(seq 8); do sandbox run -- rm f$n 2>&1 | sed -n 's/.*sandbox undo //p' & done; wait").ok();
        for (run, left) in runs.lines().zip(1..) {
            assert_eq!(
                rig.sh(&format!("sandbox undo --yes {run} >&2; ls | wc -l")).ok(),
                left.to_string()
            );
        }
        assert_tree(&before, "after all undos");
    });
}

#[test]
fn a_damaged_store_restores_nothing_wrong_and_can_be_replaced() {
    with_rig(|rig| {
        rig.sh("head -c 300000 /dev/urandom > large").ok();
        rig.run("", "echo new > large").ok();
        rig.sh("for object in ~/.local/state/sandbox/checkpoints/*/objects/*; do echo x | dd of=$object conv=notrunc; done").ok();
        assert_has!(rig.sh("sandbox undo --yes").stderr, "the store of checkpoints is damaged");
        assert_eq!(rig.sh("ls; cat large").ok(), "large\nnew");

        rig.sh("for database in ~/.local/state/sandbox/checkpoints/*/store.db; do seq 9000 > $database; done").ok();
        rig.run("", "rm large").refused("sandbox clean checkpoints");
        rig.sh("sandbox clean checkpoints --yes; sandbox run -- rm large").ok();
    });
}

#[test]
fn long_work_shows_progress() {
    with_rig(|rig| {
        // The checkpoint must wait until the holder of this lease gives it up.
        let holder = "import fcntl, os, signal, time
signal.signal(signal.SIGIO, lambda *_: (time.sleep(2), os._exit(0)))
fcntl.fcntl(os.open('a', os.O_RDWR), fcntl.F_SETLEASE, fcntl.F_WRLCK); open('/tmp/held', 'w'); time.sleep(60)";
        rig.write("a", "text");
        rig.write("holder.py", holder);
        let script = "python3 holder.py & eventually '[ -e /tmp/held ]'; sandbox run -- rm a";
        assert_undone_and_redone(rig, || {
            assert_has!(rig.sh(script).stderr, "sandbox: making a checkpoint ...")
        });
    });
}

#[test]
fn a_program_can_handle_ctrl_c_while_it_waits_for_the_checkpoint() {
    with_rig(|rig| {
        let holder = "import fcntl, os, signal, time
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open('a', os.O_RDWR), fcntl.F_SETLEASE, fcntl.F_WRLCK); open('/tmp/held', 'w'); time.sleep(60)";
        rig.write("a", "text");
        rig.write("holder.py", holder);
        rig.write(
            "remove.py",
            "import os, signal; signal.signal(2, lambda *_: os._exit(7)); os.unlink('a')",
        );
        let script = r#"python3 holder.py & holder=$!; eventually '[ -e /tmp/held ]'
            sandbox run -- python3 -SB remove.py 2>/tmp/said & eventually 'grep -q making /tmp/said'
            kill -INT $!; wait $!; echo $?; kill $holder; cat a"#;
        assert_eq!(rig.sh(script).ok(), "7\ntext");
    });
}

#[test]
fn a_bad_setting_is_refused() {
    with_rig(|rig| {
        for (setting, message) in [
            ("exclude = ['{a']", "a line as in .gitignore"),
            ("max_size = '5'", "a size of 1M"),
            ("keep = 'x'", "\"forever\""),
        ] {
            rig.write("bad.toml", format!("[checkpoints]\n{setting}"));
            rig.run("--policy bad.toml", "true").refused(message);
        }
    });
}

#[test]
fn a_run_that_fills_the_disk_can_be_undone() {
    with_rig(|rig| {
        rig.sh_as_root("mkdir /mnt/small; mount -t tmpfs -o size=30m,mode=777 none /mnt/small", "")
            .ok();
        let script = "export XDG_STATE_HOME=/mnt/small; mkdir /mnt/small/p; cd /mnt/small/p; echo text > a
            sandbox run -- sh -c 'rm a; cat /dev/zero > fill; sleep 0.5'; sandbox undo --yes >&2; ls";
        assert_eq!(rig.sh(script).ok(), "a");
    });
}

#[test]
fn nothing_takes_away_the_latest_changes_or_a_killed_runs_checkpoint() {
    with_rig(|rig| {
        rig.policy("checkpoints.max_size = '5M'");
        rig.sh("head -c 3000000 /dev/urandom > a").ok();
        let before = tree();
        let run = id_of(rig, "rm a; head -c 1500000 /dev/urandom > b");
        rig.sh("head -c 2000000 /dev/urandom > c; sandbox run -- touch /tmp/x; rm c").ok();
        rig.sh(&format!("sandbox undo --yes {run}")).ok();

        rig.sh("sandbox run -- sh -c 'rm a; sleep 60' & eventually '[ ! -e a ]'; kill -9 $!; wait")
            .ok();
        let other = "touch -d yesterday ~/.local/state/sandbox/checkpoints/*/workspace; mkdir ~/other; cd ~/other; sandbox run -- touch z";
        rig.sh(&format!("({other}); sandbox clean --yes checkpoints; sandbox undo --yes")).ok();
        assert_tree(&before, "after the undo");
    });
}

#[test]
fn a_large_file_is_saved_at_most_twice_in_a_step() {
    with_rig(|rig| {
        rig.sh("head -c 4000000 /dev/urandom > log").ok();
        rig.run("", "for n in $(seq 8); do echo $n >> log; sleep 0.25; done").ok();
        let steps = rig.sh("sandbox steps --json").ok().lines().count() as u64;
        assert!(store_kibibytes(rig) < 4200 * (1 + 2 * steps));
    });
}
