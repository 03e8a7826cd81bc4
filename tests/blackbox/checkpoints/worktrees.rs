//! Runs in a linked worktree, whose repository lies outside the workspace and serves other checkouts too.

use super::{PAUSE, REPOSITORY, assert_tree, tree};
use crate::assert_has;
use crate::rig::{Output, Rig, with_rig};

const COMMIT: &str = "echo agent > feature; git add feature; git commit -qm agent";
const STATE: &str = "git fsck --no-dangling; git log --format=%s; git status --short";

/// The project is the main checkout. The worktree has an edit that is only staged.
fn add_worktree(rig: &Rig) {
    rig.sh(REPOSITORY).ok();
    rig.sh("git stash -q; git branch old; git worktree add -q ~/linked; cd ~/linked
        echo staged > src/a; git add src/a; echo mine > src/a")
        .ok();
}

/// Runs `script` in the worktree, where `run` runs `inner` in a sandbox.
fn in_worktree(rig: &Rig, script: &str, inner: &str) -> Output {
    let start = r#"cd ~/linked; run() { sandbox run "$@" -- sh -c "$INNER"; }"#;
    rig.sh_with(&format!("{start}; {script}"), inner)
}

#[test]
fn commits_branches_stashes_and_the_index_are_undone_and_redone() {
    with_rig(|rig| {
        add_worktree(rig);
        for inner in [
            &format!("git reset -q --hard; {COMMIT}"),
            "git stash clear; git branch -qD old; git reset -q --hard; git gc -q --prune=now",
            "git switch -qc other; git stash -q; git tag v1",
            "cd $(git rev-parse --git-common-dir); rm -rf * 2>/dev/null; true",
        ] {
            let before = tree();
            assert_has!(in_worktree(rig, "run", inner).stderr, "git's data");
            let after = tree();
            for (command, expected) in
                [("undo --yes", &before), ("redo", &after), ("undo --yes", &before)]
            {
                in_worktree(rig, &format!("sandbox {command}"), "").ok();
                assert_tree(expected, &format!("after {command} of {inner}"));
            }
            let state = in_worktree(rig, &format!("{STATE}; git show :src/a; cat src/a"), "");
            assert_eq!(state.ok(), "first\nMM src/a\nstaged\nmine");
        }
    });
}

#[test]
fn the_repository_goes_by_the_name_git_in_steps_and_paths() {
    with_rig(|rig| {
        add_worktree(rig);
        in_worktree(rig, "run", &format!("{COMMIT}; {PAUSE}; git tag v1")).ok();
        assert_has!(
            in_worktree(rig, "sandbox diff", "").ok(),
            "# git's data in .git: branch linked, index, tag v1,"
        );
        assert_has!(
            in_worktree(rig, "sandbox diff --stat -- .git/refs/tags", "").ok(),
            " .git/refs/tags/v1 "
        );
        let script = format!("sandbox undo --yes --step 2 >&2; git tag; {STATE}");
        assert_eq!(in_worktree(rig, &script, "").ok(), "agent\nfirst\n M src/a");
    });
}

#[test]
fn no_undo_takes_back_the_work_of_another_checkout() {
    with_rig(|rig| {
        add_worktree(rig);
        let script = "main=$OLDPWD; run & eventually '[ -e feature ]'
            git -C $main add untracked; git -C $main commit -qm other; ln -s x go; wait";
        let output =
            in_worktree(rig, script, &format!("{COMMIT}; until [ -L go ]; do sleep 0.05; done"));
        assert!(!output.stderr.contains(".git"), "{output:?}");
        assert_eq!(
            in_worktree(rig, &format!("sandbox undo --yes --all >&2; {STATE}"), "").ok(),
            "first\nMM src/a"
        );
        assert_eq!(rig.sh(STATE).ok(), "other\nfirst");
    });
}

#[test]
fn a_killed_run_and_a_run_in_a_copy_are_undone_with_their_commits() {
    with_rig(|rig| {
        add_worktree(rig);
        let (before, inner) = (tree(), format!("{COMMIT}; touch done; exec sleep 60"));
        let script = r#"sandbox run -- sh -c "$INNER" & eventually '[ -e done ]'; kill -9 $!; wait; sandbox undo --yes"#;
        in_worktree(rig, script, &inner).ok();
        assert_tree(&before, "after the undo of a killed run");

        in_worktree(rig, "run --copy a; sandbox undo --yes", COMMIT).ok();
        assert_eq!(in_worktree(rig, "run --copy a", STATE).ok(), "first\nMM src/a");
        assert_tree(&before, "after the undo in a copy");
    });
}

#[test]
fn the_files_come_back_when_the_repository_is_gone() {
    with_rig(|rig| {
        add_worktree(rig);
        in_worktree(rig, "run", &format!("git reset -q --hard; {COMMIT}")).ok();
        rig.sh("mv .git ~/moved").ok();
        let output = in_worktree(rig, "sandbox undo --yes; cat src/a", "");
        assert_has!(
            output.ok(),
            ".git (the worktree's repository has been moved or deleted since)"
        );
        assert!(output.ok().ends_with("\nmine"), "{output:?}");
    });
}

#[test]
fn the_stores_of_several_worktrees_share_the_large_files() {
    with_rig(|rig| {
        add_worktree(rig);
        rig.sh("head -c 20000000 /dev/urandom | git hash-object -w --stdin").ok();
        rig.run("", "touch x").ok();
        in_worktree(rig, "run", "touch x").ok();
        let used = rig.sh("du -sm ~/.local/state/sandbox/checkpoints | cut -f1").ok();
        assert!((19..30).contains(&used.parse::<u32>().unwrap()), "{used} MiB");
    });
}
