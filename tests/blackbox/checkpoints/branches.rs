//! An undo of changes to branches, after earlier undos and after the user's own work with git.

use super::PAUSE;
use crate::assert_has;
use crate::rig::{Rig, with_rig};

const PRUNE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

/// Replaces the project's content with a repository that has one commit, and runs `more` in it.
fn start(rig: &Rig, more: &str) {
    let script = "set -e; rm -rf .git ./*; git config --global user.name A; git config --global user.email a@example.test
        git init -qb main; echo 1 > f; git add f; git commit -qm first";
    rig.sh(&format!("{script}\n{more}")).ok();
}

/// The references, the stashes and the index, once git has found the repository sound.
fn state(rig: &Rig) -> String {
    rig.sh("set -e; git fsck >&2; git rev-parse --symbolic-full-name HEAD; git for-each-ref; git stash list; git ls-files -s").ok()
}

/// The undo names a conflict, and leaves git's data as it is.
fn assert_git_stays(rig: &Rig, command: &str, reason: &str) {
    let (before, output) = (state(rig), rig.sh(command));
    assert_eq!(output.status, 1);
    assert_has!(output.stdout, reason);
    assert_eq!(state(rig), before);
    rig.sh("git gc -q").ok();
}

#[test]
fn the_undo_of_a_run_also_takes_back_what_the_undo_of_a_step_has_restored() {
    with_rig(|rig| {
        for [first, second] in [
            ["echo 2 > f; git commit -qam agent", "git reset -q --hard HEAD~"],
            ["git branch made", "git branch -qD made"],
            ["echo 2 > f; git stash -q", "git stash drop -q"],
        ] {
            for between in ["true", "git gc -q"] {
                start(rig, "");
                let before = state(rig);
                rig.run("", &format!("{first}; {PAUSE}; {second}")).ok();
                rig.sh(&format!("sandbox undo --yes --step 2 && {between}")).ok();
                assert_ne!(state(rig), before);
                rig.sh("sandbox undo --yes").ok();
                assert_eq!(state(rig), before);
            }
        }
    });
}

#[test]
fn no_branch_comes_back_beside_one_whose_name_clashes_with_it() {
    with_rig(|rig| {
        for [old, new] in [["fix", "fix/login"], ["fix/login", "fix"]] {
            for pack in ["true", "git gc -q"] {
                start(rig, &format!("git branch {old}; {pack}"));
                rig.run("", &format!("git branch -qD {old}; echo 2 > f; git commit -qam agent"))
                    .ok();
                rig.sh(&format!("git branch {new}")).ok();
                assert_git_stays(
                    rig,
                    "sandbox undo --yes --all",
                    "a newer branch or tag is in its way",
                );
            }
        }
        start(rig, "git update-ref refs/remotes/origin/fix HEAD; git gc -q");
        rig.run("", "git update-ref -d refs/remotes/origin/fix; git branch made").ok();
        rig.sh(
            "git update-ref refs/remotes/origin/fix/login HEAD; sandbox undo --yes && git gc -q",
        )
        .ok();
        assert_eq!(
            rig.sh("git branch -a --format='%(refname:short)'").ok(),
            "main\norigin/fix/login"
        );
    });
}

#[test]
fn no_checkout_goes_back_to_a_branch_that_has_changed_since() {
    with_rig(|rig| {
        let commit = "echo mine > h; git add h; git commit -qm mine";
        for mine in
            [&format!("git switch -q main; {commit}; git switch -q w"), "git branch -qD main"]
        {
            start(rig, "");
            rig.run("", "git switch -qc w; echo 2 > f; git commit -qam agent").ok();
            rig.sh(mine).ok();
            assert_git_stays(rig, "sandbox undo --yes", "git has been used since");
        }
        start(rig, "git branch w");
        rig.run("", "git switch -q w").ok();
        rig.sh("sandbox undo --yes && git branch -f w $(git commit-tree -m mine -p w w^{tree})")
            .ok();
        assert_git_stays(rig, "sandbox redo", "git has been used since");

        start(rig, "");
        let before = state(rig);
        rig.run("", "echo 2 > f; git commit -qam agent; git switch -qc w").ok();
        let after = state(rig);
        rig.sh("git gc -q; sandbox undo --yes").ok();
        assert_eq!(state(rig), before);
        rig.sh("sandbox redo").ok();
        assert_eq!(state(rig), after);
    });
}

#[test]
fn nothing_comes_back_that_names_a_pruned_object() {
    with_rig(|rig| {
        let side = "git switch -qc w; echo 2 > f; git commit -qam w; git switch -q main; git gc -q; echo 3 > f; git commit -qam m";
        for [before, inside] in [
            [side, "git branch -qD w; git repack -qd"],
            [
                "git switch -q --detach; git commit -q --allow-empty -m detached",
                "git switch -q main",
            ],
            ["echo staged > g; git add g", "git reset -q --hard"],
        ] {
            start(rig, before);
            rig.run("", inside).ok();
            rig.sh(PRUNE).ok();
            assert_git_stays(
                rig,
                "sandbox undo --yes",
                "git has since deleted a commit or a staged file",
            );
        }
        // What the command itself has pruned comes back, from a pack or as a file.
        for pack in ["true", "git gc -q"] {
            start(rig, &format!("{side}; echo staged > g; git add g; {pack}"));
            let before = state(rig);
            rig.run("", &format!("git branch -qD w; git reset -q --hard; {PRUNE}")).ok();
            rig.sh("git tag mine; sandbox undo --yes && git tag -d mine").ok();
            assert_eq!(state(rig), before);
        }
    });
}

#[test]
fn packing_moves_no_branch_in_a_diff_or_in_the_undo_of_one_file() {
    with_rig(|rig| {
        start(rig, "git branch a; git branch b");
        rig.run("", "git gc -q; git branch -qD b").ok();
        let (before, diff) = (state(rig), rig.sh("sandbox diff").ok());
        assert_has!(diff, "branch b");
        assert!(!diff.contains("branch a"), "{diff}");

        rig.run("", "git branch c; git gc -q").ok();
        rig.sh("sandbox undo --yes -- .git/packed-refs").ok();
        assert_eq!(state(rig), before);
        rig.sh("git branch d").ok();
        let before = state(rig);
        rig.run("", "git gc -q").ok();
        rig.sh("sandbox undo --yes -- .git/packed-refs").ok();
        assert_eq!(state(rig), before);
    });
}

#[test]
fn the_users_move_of_a_branch_to_an_earlier_commit_of_the_run_is_a_conflict() {
    with_rig(|rig| {
        start(rig, "git branch x");
        let commit = "git commit -q --allow-empty -m";
        rig.run(
            "",
            &format!("git switch -q x; {commit} A; {PAUSE}; {commit} B; git switch -q main"),
        )
        .ok();
        rig.sh("git branch -f x x~").ok();
        assert_git_stays(rig, "sandbox undo --yes", "git has been used since");
    });
}

#[test]
fn a_log_that_git_has_rewritten_or_restarted_is_no_conflict() {
    with_rig(|rig| {
        let commit = "echo 2 >> g; git add g; git commit -qm agent";
        for script in [
            format!("rm -rf .git; git init -qb main; {commit}; git switch -qc dev"),
            format!(
                "git switch -q --orphan pages; {commit}; git switch -q main; {commit}; git switch -q pages"
            ),
            format!("git switch -q w; {commit}; git reflog expire --expire=now --all"),
        ] {
            // The repository at the top cannot be removed.
            start(
                rig,
                "git init -qb main sub; cd sub; git commit -q --allow-empty -m 1; git switch -qc w
                git commit -q --allow-empty -m 2; git switch -q main",
            );
            let state = || rig.sh("cd sub; git fsck >&2 && git branch -v && git status -s").ok();
            let before = state();
            rig.run("", &format!("cd sub; {script}")).ok();
            let after = state();
            rig.sh("sandbox undo --yes").ok();
            assert_eq!(state(), before);
            rig.sh("sandbox redo").ok();
            assert_eq!(state(), after);
        }
    });
}

#[test]
fn all_takes_the_branch_back_with_the_index_after_the_undo_of_a_step() {
    with_rig(|rig| {
        start(rig, "");
        let before = state(rig);
        rig.run("", &format!("echo 2 > f; git commit -qam agent; {PAUSE}; echo z > z")).ok();
        rig.sh("sandbox undo --yes --step 1 && touch mine && git add mine && git commit -qm mine")
            .ok();
        rig.sh("sandbox undo --yes --all").ok();
        assert_eq!(state(rig), before);
    });
}

#[test]
fn what_a_partial_clone_has_never_fetched_is_not_missing() {
    with_rig(|rig| {
        start(rig, "git config uploadpack.allowFilter true; mv .git ../source.git; rm f
            git clone -q --filter=blob:none --no-checkout file://$HOME/source.git .; git read-tree HEAD");
        rig.run("", "git read-tree --empty").ok();
        assert_eq!(rig.sh("git gc -q; sandbox undo --yes >&2 && git ls-files").ok(), "f");
    });
}
