//! An undo in a repository in which the user has gone on working.

use super::{PAUSE, REPOSITORY, changed};
use crate::assert_has;
use crate::rig::with_rig;

const COMMIT: &str = "echo agent > feature; git add feature; git commit -qm agent";

#[test]
fn git_status_is_no_change_and_no_conflict() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("touch -d yesterday src/a").ok();
        assert_eq!(rig.run("", "git status >/dev/null").stderr, "");

        rig.run("", COMMIT).ok();
        rig.sh("touch -d '2 days ago' src/a; git status; sandbox undo --yes").ok();
        assert_eq!(
            rig.sh("git fsck; git log --format=%s; git status --short").ok(),
            "first\n M src/b\n?? untracked"
        );
    });
}

#[test]
fn later_commits_keep_the_history_that_they_build_on() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("", COMMIT).ok();
        rig.sh("git commit -qam mine").ok();
        let output = rig.sh("sandbox undo --yes");
        assert_eq!(output.status, 1);
        assert_has!(output.stdout, ".git (git has been used since");
        assert_eq!(
            rig.sh("git fsck; git log --format=%s; git status --short").ok(),
            "mine\nagent\nfirst\n D feature\n?? untracked"
        );
    });
}

#[test]
fn no_object_is_removed_that_a_later_branch_may_need() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("", COMMIT).ok();
        rig.sh("git branch saved; sandbox undo --yes").ok();
        assert_eq!(
            rig.sh("git fsck; git log --format=%s; git show saved:feature").ok(),
            "first\nagent"
        );

        rig.run("", &format!("git init -q made; cd made; {COMMIT}")).ok();
        assert_eq!(rig.sh("git -C made branch saved; sandbox undo --yes").status, 1);
        assert_eq!(rig.sh("git -C made show saved:feature").ok(), "agent");
    });
}

#[test]
fn a_repository_that_the_command_has_made_goes_whole() {
    with_rig(|rig| {
        rig.sh("git config --global user.name A; git config --global user.email a@example.test")
            .ok();
        super::assert_undone_and_redone(rig, || {
            drop(rig.run("", &format!("git init -q; {COMMIT}; git clone -q . clone")).ok())
        });
    });
}

#[test]
fn the_undo_of_a_step_puts_no_config_of_the_commands_into_a_repository() {
    with_rig(|rig| {
        let script = format!(
            "mkdir -p x/.git/hooks; printf '[core]\nfsmonitor = touch ~/ran\n' > x/.git/config; echo x > x/.git/hooks/pre-commit
            {PAUSE}; rm x/.git/config x/.git/hooks/pre-commit
            {PAUSE}; mkdir x/.git/objects x/.git/refs; echo 'ref: refs/heads/main' > x/.git/HEAD"
        );
        rig.run("", &script).ok();
        assert_has!(
            rig.sh("sandbox undo --yes --all --step 2").stderr,
            "x/.git/config, x/.git/hooks/pre-commit"
        );
        rig.sh("git -C x status; [ ! -e ~/ran ] && [ ! -e x/.git/hooks/pre-commit ]").ok();
    });
}

#[test]
fn a_diff_sums_gits_data_up_unless_it_is_asked_for() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("", &format!("{COMMIT}; git tag v1")).ok();
        assert_has!(
            rig.sh("sandbox diff").ok(),
            "# git's data in .git: branch main, index, tag v1, 3 objects"
        );
        assert_eq!(
            changed(rig, "-- .git/refs"),
            ["modified .git/refs/heads/main", "added .git/refs/tags/v1"]
        );
    });
}

#[test]
fn references_that_git_has_packed_since_are_undone_or_named_and_never_lost() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("", COMMIT).ok();
        assert_eq!(
            rig.sh("git gc -q; sandbox undo --yes >&2; git fsck >&2; git log --format=%s").ok(),
            "first"
        );

        // Here the earlier value was only in packed-refs, which git has rewritten.
        rig.sh("git tag v1; git gc -q").ok();
        rig.run("", COMMIT).ok();
        assert_eq!(rig.sh("git gc -q; sandbox undo --yes >&2; git log --format=%s").ok(), "first");
        let tags = rig.sh("git show-ref --tags").ok();
        rig.run("", "git tag -f v1 $(git commit-tree -m tag HEAD^{tree}); git tag -am two v2").ok();
        assert_eq!(rig.sh("git gc -q; sandbox undo --yes >&2; git show-ref --tags").ok(), tags);

        for packs in ["git pack-refs --all", "true"] {
            rig.sh(&format!(
                "git branch -f side $(git commit-tree -m side HEAD^{{tree}}); {packs}"
            ))
            .ok();
            rig.run("", "git branch -qD side").ok();
            let output = rig.sh("git commit -q --allow-empty -m mine; git gc -q --prune=now; sandbox undo --yes --all");
            assert_eq!(output.status, 1);
            assert_eq!(
                rig.sh("git fsck >&2 && git branch && git log -1 --format=%s").ok(),
                "* main\nmine"
            );
        }
    });
}

/// Takes a seed and a prefix, and changes the branches, tags and stashes whose names have that prefix.
const GIT_OPERATIONS: &str = r#"
import random, subprocess, sys
rng, own = random.Random(sys.argv[1]), sys.argv[2]
def git(*words): return subprocess.run(["git", *words], capture_output=True, text=True).stdout.strip()
def name(): return own + rng.choice("123")
def commit(): return git("commit-tree", "-m", f"{own} {rng.random()}", "HEAD^{tree}")
def stash():
    message = f"{own} {rng.random()}"
    git("stash", "store", "-m", message, git("commit-tree", "-m", message, "-p", "HEAD", "-p", commit(), "HEAD^{tree}"))
def drop():
    mine = [at for at, line in enumerate(git("stash", "list", "--format=%s").splitlines()) if line.startswith(own)]
    mine and git("stash", "drop", str(rng.choice(mine)))
for _ in range(6):
    rng.choice([lambda: git("branch", "-f", name(), commit()), lambda: git("branch", "-f", name(), commit()),
        lambda: git("tag", "-f", "t" + name(), commit()), lambda: git("tag", "-d", "t" + name()),
        lambda: git("branch", "-D", name()), lambda: git("pack-refs", "--all"), stash, drop])()
"#;

#[test]
fn any_changes_to_references_are_undone_among_the_users_own() {
    with_rig(|rig| {
        rig.write("operations.py", GIT_OPERATIONS);
        rig.sh(REPOSITORY).ok();
        let state = |own: &str| {
            let stashes = "for n in $(seq $(git stash list | wc -l)); do git show -s --format=%s stash@{$((n - 1))}; done";
            let output =
                rig.sh(&format!("git for-each-ref 'refs/*/*{own}*'; {stashes} | sed -n /^{own}/p"));
            assert_eq!(output.stderr, "");
            output.ok()
        };
        for seed in super::seeds(10) {
            let before = state("agent");
            let operate = |own: &str, part: &str| {
                format!("python3 -SB operations.py {own}{seed}{part} {own}")
            };
            // Whose a change is can be told only once the command's has settled.
            let script = format!(
                "{}; sleep 0.5; hosts_turn; {}; touch {seed}",
                operate("agent", "a"),
                operate("agent", "b")
            );
            rig.run_with_host("", &operate("user", "a"), &script).ok();
            let after = state("agent");
            for (command, expected) in [("undo --yes", before), ("redo", after)] {
                rig.sh(&operate("user", &command[..4])).ok();
                let users = state("user");
                rig.sh(&format!("sandbox {command} && git fsck --no-dangling")).ok();
                assert_eq!(
                    (state("agent"), &state("user")),
                    (expected, &users),
                    "{command} with the seed {seed}"
                );
            }
        }
    });
}

#[test]
fn a_later_fetch_is_no_conflict_and_a_name_that_is_taken_is_one() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        let fetch =
            "git update-ref refs/remotes/origin/main $(git commit-tree -m $0$$ HEAD^{tree})";
        rig.run("", &format!("{fetch}; {COMMIT}")).ok();
        let fetched = rig.sh(&format!("{fetch}; git rev-parse origin/main")).ok();
        let state =
            rig.sh("sandbox undo --yes >&2 && git log --format=%s && git rev-parse origin/main");
        assert_eq!(state.ok(), format!("first\n{fetched}"));

        rig.sh("git branch feature").ok();
        rig.run("", "git branch -qD feature").ok();
        let output = rig.sh("git branch feature/x; git gc -q; sandbox undo --yes --all; git gc -q");
        assert_has!(output.ok(), ".git/refs/heads/feature (a newer branch or tag is in its way");
    });
}

#[test]
fn a_first_commit_is_undone_but_no_repository_that_a_worktree_needs() {
    with_rig(|rig| {
        rig.sh("git config --global user.name A; git config --global user.email a@example.test")
            .ok();
        let undo = |script| {
            let summary = rig.run("", script).stderr;
            format!("sandbox undo --yes --all {}", summary.split_whitespace().last().unwrap())
        };
        let [init, commit, switch] = ["git init -q", COMMIT, "git switch -qc x"].map(undo);
        rig.sh(&format!("{switch} && {commit} && git worktree add -q --detach ~/w $(git commit-tree -m w $(git mktree </dev/null))")).ok();
        assert_has!(rig.sh(&init).stdout, ".git (a newer worktree uses this repository");
        assert_eq!(rig.sh("git branch; git -C ~/w log --format=%s").ok(), "w");
    });
}

#[test]
fn nothing_that_was_harmless_when_it_was_recorded_comes_back_as_a_hook() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("", "mkdir -p d/hooks; echo x > d/hooks/update").ok();
        rig.run("", &format!("rm -r d; {PAUSE}; git init -q --bare d")).ok();
        assert_has!(rig.sh("sandbox undo --yes --step 1").stderr, "run there: d/hooks/update");

        rig.run("", "mkdir .githooks; echo x > .githooks/pre-commit").ok();
        let output =
            rig.sh("sandbox undo --yes; git config core.hooksPath .githooks; sandbox redo");
        assert_has!(output.stderr, "run there: .githooks/pre-commit");
        rig.sh("[ ! -e d/hooks/update ] && [ ! -e .githooks/pre-commit ]").ok();
    });
}

#[test]
fn the_users_own_config_and_hooks_come_back_with_their_repository() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git init -q sub; for r in . sub; do git -C $r config core.pager mine; echo x > $r/.git/hooks/pre-push; done; git worktree add -q linked").ok();
        for script in ["rm -rf sub linked .git", "mv sub lib"] {
            super::assert_undone_and_redone(rig, || drop(rig.run("", script)));
        }
        rig.run("--copy a", "mv sub lib").ok();
        assert_eq!(
            rig.sh(
                "sandbox apply a >&2; git -C lib config core.pager; cat lib/.git/hooks/pre-push"
            )
            .ok(),
            "mine\nx"
        );
    });
}

#[test]
fn a_bare_repository_in_the_workspace_is_kept_whole_too() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git init -q --bare store; git remote add origin ./store").ok();
        rig.run("", &format!("{COMMIT}; git push -q origin main")).ok();
        assert_has!(
            rig.sh("git commit -qam mine; git push -q origin main; sandbox undo --yes").stdout,
            "store (git has been used since"
        );
        assert_eq!(
            rig.sh("git -C store fsck >&2 && git -C store log --format=%s main").ok(),
            "mine\nagent\nfirst"
        );
    });
}

#[test]
fn the_users_hook_comes_back_and_a_config_that_names_a_later_one_does_not() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.write(".husky/pre-commit", "mine");
        rig.run("", "echo agent > .husky/pre-commit").ok();
        assert_eq!(
            rig.sh(
                "git config core.hooksPath .husky; sandbox undo --yes >&2; cat .husky/pre-commit"
            )
            .ok(),
            "mine"
        );

        rig.sh("git init -q nested; git -C nested config core.hooksPath tools").ok();
        let removal = rig.run("", "rm -rf nested/.git").stderr;
        rig.run("", "mkdir nested/tools; echo agent > nested/tools/pre-commit").ok();
        let output =
            rig.sh(&format!("sandbox undo --yes {}", removal.split_whitespace().last().unwrap()));
        assert_has!(output.stderr, "run there: nested/.git/config");
        assert!(output.status == 1 && !rig.read("nested/.git/config").contains("tools"));
    });
}

#[test]
fn a_moved_submodule_works_outside_after_a_run_an_undo_and_an_apply() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git -c protocol.file.allow=always submodule -q add ./ sub; git commit -qm sub")
            .ok();
        let status = "git status --short >&2 && git submodule -q foreach 'echo $sm_path'";
        rig.run("", "git mv sub one; git commit -qm one").ok();
        assert_eq!(rig.sh(status).ok(), "one");
        assert_eq!(rig.sh(&format!("sandbox undo --yes >&2 && {status}")).ok(), "sub");
        rig.run("--copy a", "git mv sub two; git commit -qm two").ok();
        assert_eq!(rig.sh(&format!("sandbox apply a >&2 && {status}")).ok(), "two");
        assert!(!rig.run("", "git mv two three").stderr.contains("core.worktree"));
        rig.sh("sandbox undo --yes").ok();
        assert_eq!(rig.run("", status).ok(), "two");
    });
}

#[test]
fn no_move_of_a_submodule_makes_git_on_the_host_run_a_hook_of_the_commands() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git -c protocol.file.allow=always submodule -q add ./ sub; git commit -qm sub; git -C sub config core.hooksPath tools").ok();
        let plant = r#"plant() { mkdir -p $1/tools; echo 'touch ~/ran' > $1/tools/pre-commit; chmod +x $1/tools/pre-commit; }"#;
        let commit =
            "for d in sub new; do git -C $d commit -q --allow-empty -m x; done; [ ! -e ~/ran ]";
        for script in [
            "mkdir new; mv sub/.git new; plant sub",
            "plant new; mv sub/.git new; git config -f .git/modules/sub/config core.worktree ../../../new; mv new/.git sub",
        ] {
            rig.sh("cp -a . ~/before").ok();
            rig.run("", &format!("{plant}; {script}"));
            rig.sh(commit).ok();
            rig.sh("find . -mindepth 1 -delete; cp -a ~/before/. .; rm -rf ~/before").ok();
        }

        // An undo does not make a directory a checkout again once a later run has put hooks there.
        let removal = rig.run("", "rm sub/.git").stderr;
        rig.sh("git config -f .git/modules/sub/config --unset core.worktree").ok();
        rig.run("", &format!("{plant}; plant sub")).ok();
        let output =
            rig.sh(&format!("sandbox undo --yes {}", removal.split_whitespace().last().unwrap()));
        assert_has!(output.stderr, "run there: sub/.git");
        rig.sh(commit).ok();
    });
}
