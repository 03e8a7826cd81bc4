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
fn not_even_all_overwrites_another_checkouts_commit_stash_or_setting() {
    with_rig(|rig| {
        add_worktree(rig);
        in_worktree(
            rig,
            "run",
            &format!("{COMMIT}; git stash -qm agent; git gc -q; git branch -qu old"),
        )
        .ok();
        rig.sh("git commit -q --allow-empty -m other; git stash -qum other; git remote add o /o")
            .ok();
        in_worktree(rig, "git commit -q --allow-empty -m later; sandbox undo --yes --all", "").ok();
        assert_eq!(in_worktree(rig, STATE, "").ok(), "first\nMM src/a");
        assert_eq!(
            rig.sh(&format!("{STATE}; git remote; git stash list --format=%s | cut -c-11")).ok(),
            "other\nfirst\no\nOn main: ot\nWIP on main"
        );

        // The same holds for a run in the main checkout.
        let meanwhile = "git -C ~/linked commit -qam linked; git worktree add -q ~/third";
        rig.run_with_host("", meanwhile, "touch x; hosts_turn").ok();
        rig.sh("sandbox undo --yes --all; [ ! -e x ] && git -C ~/third status").ok();
        assert_eq!(in_worktree(rig, STATE, "").ok(), "linked\nfirst");
    });
}

#[test]
fn a_commit_elsewhere_just_after_the_commands_gc_is_not_the_commands() {
    with_rig(|rig| {
        add_worktree(rig);
        let script = r#"main=$OLDPWD; id=$(git commit-tree -m other -p HEAD HEAD^{tree}); run &
            until [ -e done ]; do :; done; git -C $main update-ref refs/heads/main $id; wait; sandbox undo --yes"#;
        in_worktree(rig, script, "git pack-refs --all; touch done; sleep 1").ok();
        assert_eq!(rig.sh("git log --format=%s").ok(), "other\nfirst");
    });
}

#[test]
fn no_branch_is_pulled_away_from_under_a_checkout() {
    with_rig(|rig| {
        add_worktree(rig);
        for (inner, taken) in [("git branch made", "made"), ("git switch -qc fix", "linked")] {
            in_worktree(rig, "run", inner).ok();
            rig.sh(&format!("git switch -q {taken}")).ok();
            let (before, output) = (tree(), in_worktree(rig, "sandbox undo --yes --all", ""));
            assert_has!(
                output.stdout,
                &format!(".git/refs/heads/{taken} (a checkout is using this branch")
            );
            assert_tree(&before, inner);
            rig.sh("git switch -q main").ok();
            in_worktree(rig, "sandbox undo --yes", "").ok();
        }
        assert_eq!(rig.sh("git branch --format='%(refname:short)'").ok(), "linked\nmain\nold");
    });
}

#[test]
fn an_apply_neither_moves_nor_takes_the_branch_of_another_checkout() {
    with_rig(|rig| {
        add_worktree(rig);
        let inner = format!("git switch -q old; {COMMIT}; git update-ref refs/heads/main HEAD");
        in_worktree(rig, "run --copy a", &inner).ok();
        rig.sh("git worktree add -q ~/third old; cd ~/third; git commit -q --allow-empty -m third
            git reset -q --hard HEAD~; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --root")
            .ok();
        let output = in_worktree(rig, "sandbox apply a >&2; git branch --show-current", "");
        assert_eq!(output.ok(), "linked");
        for words in ["go to sandbox/a/main", "go to sandbox/a/old", "uncommitted"] {
            assert_has!(output.stderr, words);
        }
        assert_eq!(
            rig.sh(
                "git -C ~/third rebase --continue >&2 && git log --format=%s && git status --short"
            )
            .ok(),
            "first\n?? untracked"
        );
    });
}

#[test]
fn a_repository_that_is_excluded_stays_and_the_undo_says_so() {
    with_rig(|rig| {
        add_worktree(rig);
        rig.sh("mkdir .git/lfs; head -c 3000000 /dev/urandom > .git/lfs/large").ok();
        let with = |pattern: &str| {
            let policy = format!("[checkpoints]\nmax_size = '2M'\nexclude = ['{pattern}']");
            std::fs::write("/tmp/policy.toml", policy).unwrap();
            in_worktree(
                rig,
                "run --policy /tmp/policy.toml && sandbox undo --yes >&2 && git log --format=%s",
                COMMIT,
            )
        };
        with("large").refused("of .git, only /.git/lfs or the whole can be excluded");
        assert_eq!(with("/.git/lfs").ok(), "first");
        let output = with("/.git/");
        assert_eq!(output.ok(), "agent\nfirst");
        assert_has!(output.stderr, "its commits and its index stay as they are");
    });
}

#[test]
fn the_id_of_another_checkouts_run_leads_there() {
    with_rig(|rig| {
        add_worktree(rig);
        let summary = in_worktree(rig, "run", "touch x").stderr;
        let id = summary.split_whitespace().last().unwrap();
        rig.sh(&format!("sandbox undo {id}")).refused("had another workspace; first change to");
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
