//! Private copies: `run --copy`, `diff --copy`, `apply` and `discard`.

use super::{REPOSITORY, assert_tree, changed, tree};
use crate::assert_has;
use crate::rig::{KEY, PROJECT, with_rig};

const COMMIT: &str = "sed -i s/^3$/agent/ src/a; git commit -qm agent src/a";
const STATE: &str = "git fsck --no-dangling; git log --format=%s; git status --short";

#[test]
fn several_commands_work_at_once_and_the_users_tree_stays_untouched() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("mkdir -p node_modules/x ~/meet; echo dep > node_modules/x/i.js; touch -d 2020-01-01 src/a").ok();
        let before = tree();
        let inner = r#"echo $0 > ../mine; touch ~/meet/$0; eventually '[ -e ~/meet/a ] && [ -e ~/meet/b ]'
            echo $(pwd -P) $(cat ../mine ../node_modules/x/i.js ../ignored) $(date -r a +%Y); git commit -qam $0; rm ../untracked"#;
        let script = r#"cd src; for name in a b; do sandbox run --write ~/meet --copy $name -- sh -c "$INNER" $name & done | sort"#;
        let output = rig.sh_with(script, inner);
        assert_eq!(output.ok(), format!("{PROJECT}/src a dep i 2020\n{PROJECT}/src b dep i 2020"));
        assert_has!(output.stderr, "to finish: sandbox apply b, or sandbox discard b");
        assert_tree(&before, "after the runs");
        assert_eq!(changed(rig, "--copy a"), ["added mine", "deleted untracked", "modified .git"]);
        assert_eq!(rig.run("--copy b", "cat mine; git log --format=%s").ok(), "b\nb\nfirst");

        // One is tried and taken back, and then the other is applied.
        assert_eq!(
            rig.sh(&format!("sandbox apply a >&2; {STATE}")).ok(),
            "a\nfirst\n?? mine\n?? node_modules/"
        );
        rig.sh("sandbox undo --yes").ok();
        assert_eq!(
            rig.sh("sandbox apply b >&2; cat mine; git log --format=%s").ok(),
            "b\nb\nfirst"
        );
        assert_eq!((changed(rig, "--copy a").len(), changed(rig, "--copy b").len()), (3, 0));
        rig.sh("sandbox discard a; sandbox discard b; ! find ~/.local/state/sandbox/copies -name mine | grep .").ok();
        rig.sh("sandbox apply a").refused("this project has no copy called a");
    });
}

#[test]
fn an_apply_merges_with_the_users_edits_and_can_be_repeated() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("--copy a", &format!("git checkout -qb feature; {COMMIT}; git tag v1; git gc -q"))
            .ok();
        rig.sh("sed -i s/^20$/mine/ src/a; git pack-refs --all").ok();
        assert_has!(rig.sh("sandbox apply a").ok(), "src/a (merged, so");
        assert_eq!(
            rig.sh(&format!("git branch --show-current; git describe --tags; {STATE}")).ok(),
            "feature\nv1\nagent\nfirst\n M src/a\n M src/b\n?? untracked"
        );

        rig.run("--copy a", "sed -i s/agent/again/ src/a; git commit -qm again src/a").ok();
        assert_eq!(
            rig.sh("sandbox apply a >&2; grep '[a-z]' src/a; git log -1 --format=%s").ok(),
            "again\nmine\nagain"
        );
        assert_has!(rig.sh("sandbox apply a").stderr, "there is nothing to apply");
    });
}

#[test]
fn commits_go_to_a_branch_of_their_own_if_the_user_has_committed_too() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("--copy a", COMMIT).ok();
        let output = rig.sh("git commit -qam mine; sandbox apply a");
        assert_eq!(output.status, 0);
        assert_has!(output.stderr, "go to sandbox/a/main");
        assert_eq!(
            rig.sh(&format!("{STATE}; git log --format=%s sandbox/a/main")).ok(),
            "mine\nfirst\n M src/a\n?? untracked\nagent\nfirst"
        );
    });
}

#[test]
fn a_conflict_is_reported_and_leaves_the_users_version() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("--copy a", &format!("{COMMIT}; echo new > added")).ok();
        let output = rig.sh("sed -i s/^3$/mine/ src/a; sandbox apply a");
        assert_eq!(output.status, 1);
        assert_has!(output.stdout, "src/a (it has been edited since)");
        assert_eq!(
            rig.sh("grep '[a-z]' src/a; cat added; git log --format=%s").ok(),
            "mine\nnew\nfirst"
        );

        assert_eq!(rig.sh("sandbox apply a --markers").status, 1);
        assert_has!(
            rig.read("src/a"),
            "2\n<<<<<<< yours\nmine\n=======\nagent\n>>>>>>> the copy's\n4\n"
        );
        assert_eq!(rig.sh("sandbox undo --yes >&2; sandbox apply a --overwrite >&2; grep '[a-z]' src/a; git log -1 --format=%s").ok(), "agent\nagent");
    });
}

#[test]
fn an_apply_carries_no_hook_and_no_config() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        let config = rig.read(".git/config");
        let script = format!(
            "{COMMIT}; git config core.fsmonitor 'touch ~/ran'; git config branch.main.remote .; echo x > .git/hooks/pre-commit
            mkdir .git/rebase-merge; echo 'exec touch ~/ran' > .git/rebase-merge/git-rebase-todo; echo /x > .git/objects/info/alternates
            printf '%040d refs/heads/../../../../escaped\n' 1 >> .git/packed-refs
            git init -q new; git -C new config core.fsmonitor 'touch ~/ran'; echo x > new/.git/hooks/pre-commit; git -C new commit -q --allow-empty -m n"
        );
        rig.run("--copy a", &script).ok();
        assert_eq!(rig.run("", "git config core.fsmonitor || echo none").ok(), "none");
        // What a run with no mediator could have left.
        rig.sh(r#"cd ~/.local/state/sandbox/copies/*/a/files; git init -q raw; git -C raw config core.fsmonitor 'touch ~/ran'
            echo x | tee .git/hooks/post-merge > raw/.git/hooks/post-merge; git config core.pager x; mkdir pointer; echo 'gitdir: ../elsewhere' > pointer/.git"#)
            .ok();
        assert_has!(
            rig.sh("sandbox apply a").stderr,
            "pointer/.git, raw/.git/config, raw/.git/hooks/post-merge"
        );
        assert_eq!(rig.read(".git/config"), config);
        let found = "find ~/project ~/ran ~/escaped -name pre-commit -o -name post-merge -o -name alternates -o -name 'rebase-*' -o -name ran -o -name escaped";
        assert_eq!(rig.sh(&format!("for r in . new raw; do git -C $r status >&2; done; {found}; git -C new log --format=%s")).ok(), "n");
    });
}

#[test]
fn a_copy_has_the_users_policy_and_keys_and_protections() {
    with_rig(|rig| {
        rig.write("api/.env", "API_KEY=made-up-old-8Hq2LxP0\n");
        rig.write("notes", "private");
        rig.policy("network.allow = ['api.example.com']\nfilesystem.hide = ['notes']\n[secrets.API_KEY]\nhosts = ['api.example.com']\nfrom.dotenv = 'api/.env'");
        assert_eq!(
            rig.run("--copy a", "cat api/.env notes; echo 'nested = true' > sandbox.toml").ok(),
            "API_KEY=sandbox:resolve:env:API_KEY"
        );

        rig.write("api/.env", format!("API_KEY={KEY}\n"));
        let script = r#"status -H "Authorization: $API_KEY" https://api.example.com; hosts_turn; status https://other.example.com"#;
        assert_eq!(
            rig.run_with_host(
                "--copy a --log run.jsonl",
                "sandbox allow other.example.com >&2",
                script
            )
            .ok(),
            "200 200"
        );
        assert_eq!(rig.https.headers("authorization")[0], KEY);
        assert_has!(rig.read("run.jsonl"), "other.example.com");
    });
}

#[test]
fn a_run_in_a_copy_is_undone_in_that_copy() {
    with_rig(|rig| {
        rig.write("a", "text");
        rig.run("--copy c", "echo changed > a").ok();
        rig.write("a", "mine");
        assert_has!(rig.sh("sandbox undo --yes").ok(), "in the copy c will:");
        assert_eq!((&*rig.read("a"), &*rig.run("--copy c", "cat a").ok()), ("mine", "text"));
    });
}

#[test]
fn what_an_apply_with_conflicts_has_brought_is_not_brought_again() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.run("--copy a", &format!("{COMMIT}; echo x | tee unwanted passing >> src/b")).ok();
        assert_eq!(rig.sh("sed -i s/^3$/mine/ src/a; sandbox apply a").status, 1);
        assert_eq!(changed(rig, "--copy a"), ["modified src/a", "modified .git"]);

        rig.sh("rm unwanted; sed -i /x/d src/b").ok();
        rig.run("--copy a", "rm passing; touch later").ok();
        rig.sh("sandbox apply a --overwrite").ok();
        assert_eq!(
            rig.sh(&format!("{STATE}; cat src/b")).ok(),
            "agent\nfirst\n M src/b\n?? later\n?? untracked\nb\nedit"
        );
        assert_eq!(changed(rig, "--copy a"), [""; 0]);

        rig.sh("sandbox undo --yes").ok();
        assert_eq!(
            changed(rig, "--copy a"),
            ["added later", "deleted passing", "modified src/a", "modified .git"]
        );
    });
}

#[test]
fn a_repository_or_a_reference_that_came_with_conflicts_is_the_users_from_then_on() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        let script = format!(
            "{COMMIT}; git tag v1; git stash -q; git init -q -b main lib; git -C lib commit -q --allow-empty -m one"
        );
        rig.run("--copy a", &script).ok();
        assert_eq!(rig.sh("sed -i s/^3$/mine/ src/a; sandbox apply a").status, 1);
        rig.sh("git tag -d v1 && git stash drop && git -C lib commit -q --allow-empty -m mine")
            .ok();
        rig.run("--copy a", "for r in . lib; do git -C $r commit -q --allow-empty -m two; done")
            .ok();
        assert_has!(
            rig.sh("sandbox apply a").stderr,
            "go to sandbox/a/main\nsandbox: your branch main"
        );
        rig.sh("sandbox apply a --overwrite").ok();
        assert_eq!(
            rig.sh("git tag; git stash list; git log --format=%s; cd lib; git fsck; git log --format=%s main; git log --format=%s sandbox/a/main").ok(),
            "two\nagent\nfirst\nmine\none\ntwo\none"
        );
    });
}

#[test]
fn a_conflict_that_the_user_has_settled_is_over() {
    with_rig(|rig| {
        rig.run("--copy a", "echo copy > x").ok();
        rig.sh("echo mine > x; ! sandbox apply a && echo copy > x && sandbox apply a").ok();
        rig.run("--copy a", "echo again > x").ok();
        assert_eq!(rig.sh("sandbox apply a >&2 && cat x").ok(), "again");
    });
}

#[test]
fn an_apply_that_had_nothing_to_write_brings_its_changes_once_they_are_missing() {
    with_rig(|rig| {
        rig.write("f", "1");
        ["a", "b"]
            .iter()
            .for_each(|name| _ = rig.run(&format!("--copy {name}"), "echo 2 > f").ok());
        rig.sh("sandbox apply a && sandbox apply b && sandbox undo --yes && sandbox apply b").ok();
        assert_eq!(rig.sh("cat f").ok(), "2");
    });
}

#[test]
fn an_apply_that_is_undone_and_redone_counts_as_applied() {
    with_rig(|rig| {
        rig.run("--copy a", "touch x").ok();
        rig.sh("sandbox apply a; sandbox undo --yes").ok();
        let redone = rig.sh("sandbox redo").stderr;
        assert_eq!(changed(rig, "--copy a"), [""; 0]);
        rig.sh(&format!("sandbox undo --yes {}", redone.split_whitespace().last().unwrap())).ok();
        assert_eq!(changed(rig, "--copy a"), ["added x"]);
    });
}

#[test]
fn a_copy_of_a_linked_worktree_has_a_repository_of_its_own() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git worktree add -q ~/linked").ok();
        let before = tree();
        rig.sh_with(r#"cd ~/linked; sandbox run --copy a -- sh -ec "$INNER""#, COMMIT).ok();
        assert_tree(&before, "after the run");
        assert_eq!(
            rig.sh(&format!("cd ~/linked; sandbox apply a >&2; {STATE}; git log --format=%s main"))
                .ok(),
            "agent\nfirst\nfirst"
        );
        assert_eq!(rig.sh(&format!("cd ~/linked; sandbox undo --yes >&2; {STATE}")).ok(), "first");
    });
}

#[test]
fn a_copy_in_use_or_with_a_bad_name_is_refused() {
    with_rig(|rig| {
        let meanwhile = "! sandbox apply a; ! sandbox discard a; sandbox clean --yes copies homes checkpoints logs";
        let output = rig.run_with_host("--copy a", meanwhile, "touch x; hosts_turn; chmod 000 .");
        assert_eq!(output.stderr.matches("a run is using the copy a").count(), 2, "{output:?}");
        assert_eq!(changed(rig, "--copy a"), ["modified ", "added x"]);
        rig.sh("sandbox discard a").ok();
        for name in ["../x", "a.lock", "''"] {
            rig.run(&format!("--copy {name}"), "true").refused("a copy's name has");
        }
        rig.sh("cd; sandbox run --copy a -- true").refused("no workspace");
    });
}

#[test]
fn no_series_of_applies_puts_together_what_git_would_run() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git init -q sub").ok();
        let config = r"printf '[core]\nfsmonitor = x\n' >";
        for script in [
            format!(
                "mkdir -p d .git/modules/objects sub/.githooks; {config} d/config; {config} .git/modules/objects/config; touch sub/.githooks/pre-commit"
            ),
            "echo 'ref: refs/heads/main' > d/HEAD".into(),
            "rm d/config; mkdir d/refs d/objects".into(),
        ] {
            rig.run("--copy a", &script);
            rig.sh(&format!("git -C sub config core.hooksPath .githooks; sandbox apply a; {config} d/config; echo '[user]' >> d/config"));
        }
        assert_eq!(
            rig.sh("ls -d d/HEAD d/refs d/objects .git/modules sub/.githooks/* 2>/dev/null; true")
                .ok(),
            "d/HEAD"
        );
    });
}

#[test]
fn an_apply_brings_again_what_undos_have_taken_back_and_what_git_has_pruned() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git branch side $(git commit-tree -p HEAD -m side HEAD^{tree})").ok();
        let applies = ["git merge -q side; touch one", "touch two"].map(|script| {
            rig.run(
                "--copy a",
                &format!(
                    "{script}; git add one two 2>/dev/null || git add one; git commit -qm more"
                ),
            )
            .ok();
            rig.sh("sandbox apply a 2>&1 | sed -n 's/.*sandbox undo //p'").ok()
        });
        rig.sh(&format!("sandbox undo --yes {} && sandbox undo --yes {}", applies[1], applies[0]))
            .ok();
        rig.sh("git branch -qD side; git reflog expire --expire=now --all; git gc -q --prune=now; sandbox apply a").ok();
        assert_eq!(rig.sh(STATE).ok(), "more\nmore\nside\nfirst\n M src/b\n?? untracked");
    });
}

#[test]
fn an_apply_keeps_the_users_stashes_branches_and_worktrees_usable() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git stash -qm mine; git branch sandbox; git branch feature; git branch other; git pack-refs --all").ok();
        let script = format!(
            "git stash clear; echo x >> src/b; git stash -qm agent; git checkout -q other; {COMMIT}
            git branch -qD feature; git checkout -qb feature/x"
        );
        rig.run("--copy a", &script).ok();
        assert_has!(
            rig.sh("git worktree add -q ~/linked other; sandbox apply a").stderr,
            "go to sandbox-a-other-2"
        );
        let state = "git gc -q && git branch --format='%(refname:short)' && git stash list --format=%s && git -C ~/linked status --short";
        assert_eq!(
            rig.sh(state).ok(),
            "feature\nmain\nother\nsandbox\nsandbox-a-feature-x-2\nsandbox-a-other-2\nOn main: agent\nOn main: mine"
        );
        assert_eq!(rig.sh("git show -s --format=%s stash@{1} 2>&1").ok(), "On main: mine");
    });
}

#[test]
fn an_unfinished_merge_stays_in_the_copy() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        let script = format!(
            "git stash -q; git checkout -qb side; {COMMIT}; git checkout -qb other main; sed -i s/^3$/x/ src/a; git commit -qam x; git rebase side"
        );
        rig.run("--copy a", &script);
        assert_eq!(
            rig.sh("sandbox apply a >&2; git branch --show-current; git status --short src/a").ok(),
            "main\n M src/a"
        );
    });
}

#[test]
fn overwriting_conflicts_spares_the_files_that_merge() {
    with_rig(|rig| {
        rig.sh("seq 20 | tee a > b").ok();
        rig.run("--copy c", "sed -i s/^3$/agent/ a b").ok();
        rig.sh("sed -i s/^15$/mine/ a; sed -i s/^3$/mine/ b; sandbox apply c --overwrite").ok();
        assert_eq!(rig.sh("grep '[a-z]' a b").ok(), "a:agent\na:mine\nb:agent");
    });
}

#[test]
fn an_apply_switches_to_no_branch_that_the_user_has_moved() {
    with_rig(|rig| {
        rig.sh(REPOSITORY).ok();
        rig.sh("git branch other").ok();
        rig.run("--copy a", "git checkout -q other").ok();
        rig.sh("git branch -f other $(git commit-tree -m mine HEAD^{tree}); sandbox apply a").ok();
        assert_eq!(rig.sh("git branch --show-current").ok(), "main");
    });
}
