//! Checkpoints: what is kept, and that an undo brings it back.

mod bounds;
mod branches;
mod copies;
mod edits;
mod random;
mod repositories;
mod review;
mod worktrees;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::assert_has;
use crate::rig::{KEY, PROJECT, Rig, with_rig};

/// Longer than the pause after which a write begins a new step.
const PAUSE: &str = "sleep 1.3";
/// Makes the project a repository with one commit, an edit that is not committed, and an ignored file.
const REPOSITORY: &str = "set -e
    git config --global user.name A; git config --global user.email a@example.test
    git init -q -b main; mkdir src; seq 30 > src/a; echo b > src/b; echo ignored > .gitignore
    git add .; git commit -qm first; echo edit >> src/b; echo new > untracked; echo i > ignored";

/// Each path in the project with its type, its mode and its content.
fn tree() -> BTreeMap<PathBuf, String> {
    let (mut all, mut rest) = (BTreeMap::new(), vec![PathBuf::from(PROJECT)]);
    while let Some(path) = rest.pop() {
        let entry = path.symlink_metadata().unwrap();
        let content = if entry.is_file() {
            let digest = ring::digest::digest(&ring::digest::SHA256, &fs::read(&path).unwrap());
            hex::encode(&digest.as_ref()[..8])
        } else if entry.is_dir() {
            rest.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            String::new()
        } else {
            format!("{:?}", fs::read_link(&path).ok())
        };
        all.insert(path, format!("{:o} {content}", entry.mode()));
    }
    all
}

#[track_caller]
fn assert_tree(expected: &BTreeMap<PathBuf, String>, context: &str) {
    let now = tree();
    let paths = std::collections::BTreeSet::from_iter(now.keys().chain(expected.keys()));
    let differing = paths.into_iter().filter(|path| now.get(*path) != expected.get(*path));
    let lines = differing
        .map(|path| format!("{path:?} is {:?}, not {:?}", now.get(path), expected.get(path)));
    let lines = Vec::from_iter(lines.take(20));
    assert!(lines.is_empty(), "{context}:\n{}", lines.join("\n"));
}

/// Calls `run`, and checks that an undo gives the tree from before, and a redo the tree from after.
#[track_caller]
fn assert_undone_and_redone(rig: &Rig, run: impl FnOnce()) {
    let before = tree();
    run();
    let after = tree();
    assert!(before != after, "the command has changed nothing");
    rig.sh("sandbox undo --yes").ok();
    assert_tree(&before, "after the undo");
    rig.sh("sandbox redo").ok();
    assert_tree(&after, "after the redo");
    rig.sh("sandbox undo --yes").ok();
    assert_tree(&before, "after the second undo");
}

/// `CHECKPOINT_SEEDS=200` tries more sequences.
fn seeds(default: u32) -> std::ops::Range<u32> {
    0..std::env::var("CHECKPOINT_SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// The files that `sandbox diff FLAGS` lists, each as `STATUS PATH`.
fn changed(rig: &Rig, flags: &str) -> Vec<String> {
    let line = |line: &str| {
        let file: serde_json::Value = serde_json::from_str(line).unwrap();
        format!("{} {}", file["status"].as_str().unwrap(), file["path"].as_str().unwrap())
    };
    rig.sh(&format!("sandbox diff --json {flags}")).ok().lines().map(line).collect()
}

#[test]
fn whatever_a_command_destroys_comes_back() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh(r#"set -e; mkdir -p empty deep/er; ln -s src/a link; ln -s nowhere dangling; mkfifo pipe
            head -c 3000000 /dev/urandom > deep/er/large; truncate -s 2M sparse; echo "API_KEY=$TOKEN" > .env
            echo x > "$(printf 'caf\351 \n')"; echo 1 > tool; chmod 750 tool; chmod 500 deep/er
            git init -q nested; git -C nested commit -q --allow-empty -m one; git stash -q; git stash apply -q"#)
            .ok();
        for script in [
            "git reset -q --hard; git clean -qffdx",
            "git stash drop -q; git checkout -qb other; git branch -qD main; git commit -qam more; git gc -q --prune=now",
            "chmod -R u+w .; rm -rf * .[a-z]* 2>/dev/null; true",
            "sed -i.bak s/none/x/ src/a; mv src lib; cp -a lib src",
            "rm link; mkdir link; mv src empty/; echo x > src; chmod 000 tool empty deep",
        ] {
            assert_undone_and_redone(rig, || drop(rig.run("", script)));
        }
        assert_eq!(rig.sh("git fsck && git status --short src").ok(), " M src/b");
        assert_eq!(rig.read(".env"), format!("API_KEY={KEY}\n"));
    });
}

#[test]
fn the_first_call_of_any_kind_waits_for_the_checkpoint() {
    with_rig(|rig| {
        // The file is read last, long after a command that was not held would have changed it.
        rig.sh("mkdir a; cd a; seq 4000 | xargs touch; head -c 30000000 /dev/urandom > large").ok();
        rig.write("z/file", "the only copy");
        let calls = [
            "os.unlink(f)",
            "os.truncate(f, 1)",
            "os.rename('z', 'y')",
            "os.fchmod(os.open(f, os.O_RDONLY), 0o600)",
            "os.write(os.open(f'/proc/self/fd/{os.open(f, os.O_PATH)}', os.O_WRONLY), b'x')",
            "os.write(ctypes.CDLL(None).syscall(437, -100, f.encode(), struct.pack('QQQ', 1, 0, 0), 24), b'x')",
        ];
        for call in calls {
            rig.sh("sandbox clean --yes").ok();
            let (before, code) =
                (tree(), format!("import ctypes, os, struct; f = 'z/file'; {call}"));
            rig.run("", &format!("exec python3 -SBc \"{code}\"")).ok();
            assert!(before != tree(), "{call}");
            rig.sh("sandbox undo --yes").ok();
            assert_tree(&before, call);
        }
    });
}

#[test]
fn a_command_that_writes_nothing_needs_no_checkpoint() {
    with_rig(|rig| {
        // No checkpoint can be made here, so a command that waited for one would be stopped.
        rig.policy("checkpoints.max_size = '1M'");
        rig.sh("head -c 2000000 /dev/urandom > large").ok();
        let output = rig.run("", "sleep 0.3; bash -c 'wc -c < large' 2>/dev/null");
        assert_eq!((&*output.ok(), &*output.stderr), ("2000000", ""));
        assert_has!(rig.sh("sandbox diff").stderr, "has changed nothing");
    });
}

#[test]
fn a_change_that_keeps_the_size_and_the_time_is_found() {
    with_rig(|rig| {
        rig.sh("echo aaaa > same; echo aaaa > mapped; echo aaaa > edited; sleep 0.1").ok();
        rig.run("", "touch first").ok();
        rig.sh("touch -r edited ~/time; echo mine > edited; touch -r ~/time edited").ok();
        let map =
            "import mmap; f = open('mapped', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[1] = m[0] + 1";
        let script = format!(
            "touch -r same /tmp/t; echo bbbb > same; touch -r /tmp/t same; rm edited; python3 -SBc \"{map}\""
        );
        assert_undone_and_redone(rig, || drop(rig.run("", &script).ok()));
        assert_eq!(changed(rig, ""), ["deleted edited", "modified mapped", "modified same"]);
    });
}

#[test]
fn a_file_that_stays_open_is_followed_to_the_end() {
    with_rig(|rig| {
        rig.write("log", "old\n");
        let script = format!(
            "exec 3>>log 4>made; mv made moved; {PAUSE}; echo a >&3; echo b >&4; {PAUSE}; echo c >&3"
        );
        assert_undone_and_redone(rig, || drop(rig.run("", &script).ok()));
    });
}

#[test]
fn hard_links_come_back_and_none_leads_an_undo_outside() {
    with_rig(|rig| {
        rig.sh("echo one > a; ln a b; ln a c; echo shared > ~/outside; ln ~/outside d").ok();
        assert_undone_and_redone(rig, || drop(rig.run("", "echo two >> a").ok()));
        assert_undone_and_redone(rig, || drop(rig.run("", "rm b").ok()));
        rig.sh("[ a -ef b ] && [ a -ef c ]").ok();

        rig.run("", "echo changed > d; chmod 600 d").ok();
        rig.sh("sandbox undo --yes").ok();
        assert_eq!(rig.sh("cat d ~/outside; stat -c %a ~/outside").ok(), "shared\nchanged\n600");
    });
}

#[test]
fn what_can_be_rebuilt_is_left_out_and_never_deleted() {
    with_rig(|rig| {
        let tag = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >";
        rig.sh(&format!(
            "set -e; mkdir -p node_modules/x target venv/lib mixed/lib fake data; {tag} target/CACHEDIR.TAG
            touch node_modules/x/i.js venv/pyvenv.cfg venv/lib/x mixed/pyvenv.cfg mixed/app.py fake/CACHEDIR.TAG data/old"
        ))
        .ok();
        rig.policy("checkpoints.exclude = ['data/']");
        let output = rig.run("", "rm -r venv mixed fake; touch target/new data/new node_modules/new; mkdir -p web/node_modules/y");
        assert_has!(
            output.stderr,
            "the command removed venv, which no undo brings back (it can be rebuilt)"
        );
        assert_has!(
            rig.sh("sandbox steps").ok(),
            "left out of the checkpoints: data, node_modules, target, venv"
        );

        // The run's own exclusions count, and not today's.
        rig.policy("");
        let output = rig.sh("sandbox undo --yes");
        assert_has!(output.stderr, "venv cannot be brought back");
        assert_has!(output.stderr, "web/node_modules stays");
        rig.sh("ls mixed/app.py fake/CACHEDIR.TAG target/new data/old data/new node_modules/new web/node_modules/y").ok();
    });
}

#[test]
fn a_command_cannot_keep_a_directory_out_of_later_checkpoints() {
    with_rig(|rig| {
        rig.write("src/a", "work");
        rig.write("locked/a", "work");
        rig.run("", "echo 'Signature: 8a477f597d28d172789f06886806bc55' > src/CACHEDIR.TAG; chmod 000 locked/a locked").ok();
        rig.write("src/b", "later work");
        rig.sh("sandbox clean --yes").ok();
        assert_undone_and_redone(rig, || {
            drop(rig.run("", "chmod 700 locked; rm -rf src locked").ok())
        });
    });
}

#[test]
fn an_undo_follows_no_planted_link() {
    with_rig(|rig| {
        rig.sh("mkdir src ~/victim; echo mine > src/a; echo mine > file; echo safe > ~/victim/a")
            .ok();
        let script = "rm -r src file; ln -s ~/victim src; ln -s ~/victim/a file";
        assert_undone_and_redone(rig, || drop(rig.run("", script).ok()));

        // Here the link is of a later run, so it stays, and is in the way.
        let first = rig.run("", "rm src/a").stderr;
        rig.run("", "rmdir src; ln -s ~/victim src").ok();
        let output = rig
            .sh(&format!("sandbox undo --all --yes {}", first.split_whitespace().last().unwrap()));
        assert_eq!(output.status, 1);
        assert_has!(output.stdout, "src (something else is in its place");
        assert_eq!(rig.sh("cat ~/victim/*").ok(), "safe");
    });
}

#[test]
fn no_sandbox_can_reach_the_store() {
    with_rig(|rig| {
        rig.write("a", "text");
        rig.run("", "touch b").ok();
        let store = rig.sh("echo ~/.local/state/sandbox/checkpoints/*; stat -c %a ~/.local/state/sandbox/checkpoints/*").ok();
        let store = store.strip_suffix("\n700").unwrap();
        assert!(Path::new(store).join("store.db").exists());
        assert_eq!(
            rig.run("--write ~/.local", &format!("ls {store} || echo hidden")).ok(),
            "hidden"
        );
        rig.run(&format!("--read {store}"), "true").refused("holds sandbox's own state");
        assert_has!(rig.run("", "sandbox undo --yes").stderr, "the user must run it outside");
    });
}

#[test]
fn a_state_directory_in_the_workspace_is_left_out() {
    with_rig(|rig| {
        rig.write("a", "text");
        let script = "export XDG_STATE_HOME=$PWD/state; sandbox run -- rm a; sandbox diff --all --json; sandbox undo -y >&2";
        assert_eq!(rig.sh(script).ok().lines().count(), 1);
        assert_eq!(rig.read("a"), "text");
    });
}

#[test]
fn root_gets_its_files_back_too() {
    with_rig(|rig| {
        let script = "export HOME=/mnt/root; mkdir -p ~/p; cd ~/p; echo text > a
            sandbox run -q -- rm a && sandbox undo -y >&2 && sandbox run -q --copy c -- cp a b && sandbox apply c >&2 && cat a b";
        assert_eq!(rig.sh_as_root(script, "").ok(), "text\ntext");
    });
}

#[test]
fn what_the_command_does_to_excluded_files_is_reported_and_no_undo_makes_it_worse() {
    with_rig(|rig| {
        rig.policy("checkpoints = { max_size = '1M', exclude = ['/data/', '*.ckpt'] }");
        rig.sh("mkdir data node_modules; head -c 2000000 /dev/urandom | tee data/set > a.ckpt; echo x | tee data/small > b.ckpt; sleep 0.1").ok();
        let output = rig.run(
            "",
            "mv data moved; mv a.ckpt a.old; echo y > b.ckpt; touch moved/new; rmdir node_modules",
        );
        assert_has!(output.stderr, "the command changed b.ckpt, which no undo brings back");
        let output = rig.sh("mkdir node_modules; sandbox undo --yes");
        assert_has!(
            output.stdout,
            "are:\n  a.old (the command moved it here from a place that checkpoints leave out"
        );
        assert_eq!(rig.sh("ls a.old moved/*").ok(), "a.old\nmoved/set\nmoved/small");
        assert_eq!(
            rig.sh(
                "sandbox undo --yes --all >&2; sandbox redo >&2; cat moved/small; wc -c < a.old"
            )
            .ok(),
            "x\n2000000"
        );
    });
}

#[test]
fn a_key_file_that_has_been_moved_stays_masked_wherever_an_undo_or_an_apply_puts_it() {
    with_rig(|rig| {
        rig.write("config/database.yml", format!("production:\n  password: {KEY}\n"));
        for (moves, path) in [
            (
                format!(
                    "sandbox run -- sh -c 'mv config a; {PAUSE}; mv a config'; sandbox undo --yes --step 2"
                ),
                "a",
            ),
            (
                "sandbox run -- mv a b; sandbox undo --yes; sandbox run -- true; sandbox redo"
                    .into(),
                "b",
            ),
            ("sandbox run --copy c -- mv b c; sandbox apply c".into(), "c"),
        ] {
            rig.sh(&moves).ok();
            assert_has!(
                rig.run("", &format!("cat {path}/database.yml")).ok(),
                "password: sandbox-masked"
            );
        }
    });
}
