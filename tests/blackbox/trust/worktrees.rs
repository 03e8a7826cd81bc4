//! Trust carries to a repository's other worktrees, and to nothing else.

use super::{ALLOW_API, CALL};
use crate::assert_has;
use crate::rig::{Output, Rig, with_rig};

const COMMIT: &str = "git add -A; git -c user.name=A -c user.email=a@example.com commit -qm policy";

/// Trusts and commits `policy` in the project.
fn commit(rig: &Rig, policy: &str) {
    rig.policy(policy);
    rig.sh(&format!("git init -q -b main; {COMMIT}")).ok();
}

fn call_in(rig: &Rig, directory: &str) -> Output {
    rig.sh_with(&format!("cd {directory}; sandbox run -- sh -c \"$INNER\""), CALL)
}

#[test]
fn the_same_policy_needs_no_second_trust() {
    with_rig(|rig| {
        rig.write("ci/base.toml", ALLOW_API);
        rig.write("../shared/file", "");
        commit(
            rig,
            "extends = ['ci/base.toml']\nfilesystem = { read = ['ci', '../shared'], hide = ['*.txt'] }",
        );
        rig.run("", "true").ok();
        rig.sh("git worktree add -q ../feat").ok();
        assert_eq!(rig.sh("cd ../feat; sandbox policy check").stderr, "");
        assert_eq!(call_in(rig, "../feat").ok(), "200");
        assert_has!(rig.sh("sandbox trail").ok(), "as in the worktree /mnt/home/project");

        rig.write("sandbox.toml", "");
        rig.sh(&format!("{COMMIT}; git -C ../feat merge -q main")).ok();
        call_in(rig, "../feat").refused("has changed since you trusted it");
        // A sandbox there could have made this change, so the first worktree's trust does not cover it.
        rig.sh("sandbox policy trust").ok();
        call_in(rig, "../feat").refused("has changed since you trusted it");
        rig.sh("cd ../feat; sandbox policy trust").ok();
        assert_eq!(call_in(rig, "../feat").ok(), "403");
    });
}

#[test]
fn it_carries_into_a_worktree_within_the_checkout_and_from_a_linked_one() {
    with_rig(|rig| {
        rig.write("sandbox.toml", ALLOW_API);
        rig.sh(&format!(
            "git init -q; {COMMIT}; git worktree add -q ../feat; cd ../feat; sandbox policy trust"
        ))
        .ok();
        assert_eq!(rig.run("", &format!("git worktree add -q .trees/fix; {CALL}")).ok(), "200");
        assert_eq!(call_in(rig, ".trees/fix").ok(), "200");
    });
}

#[test]
fn a_policy_whose_paths_mean_something_else_there_needs_trust() {
    with_rig(|rig| {
        rig.sh("mkdir -p data ~/out ~/trees/out; touch data/file").ok();
        let policies = [
            "filesystem.write = ['../out']",
            "filesystem.hide = ['~/project/data']",
            "filesystem = { read = ['~'], hide = ['secret'] }",
            "filesystem.read = ['~/project/data']",
        ];
        for (index, policy) in policies.iter().enumerate() {
            commit(rig, policy);
            rig.sh(&format!("git worktree add -q ~/trees/{index}")).ok();
            call_in(rig, &format!("~/trees/{index}")).refused("is not trusted yet");
        }
        commit(rig, "filesystem.write = ['data']");
        rig.sh("git worktree add -q ../linked; cd ../linked; rm -r data; ln -s ~/out data").ok();
        call_in(rig, "../linked").refused("is not trusted yet");
    });
}

#[test]
fn a_sandbox_gains_nothing_by_copying_another_worktrees_policy() {
    with_rig(|rig| {
        commit(rig, ALLOW_API);
        let copy = "sandbox run -- sh -c 'git show main:sandbox.toml > sandbox.toml'";
        rig.sh(&format!("git worktree add -q ../none; cd ../none; rm sandbox.toml; {copy}")).ok();
        call_in(rig, "../none").refused("is not trusted yet");
        rig.sh(&format!("git worktree add -q ../strict; cd ../strict; echo > sandbox.toml; sandbox policy trust; {copy}")).ok();
        call_in(rig, "../strict").refused("has changed since you trusted it");
    });
}

#[test]
fn a_sandbox_gains_nothing_by_copying_the_policy_of_a_worktree_within_its_checkout() {
    with_rig(|rig| {
        rig.write("README", "");
        rig.sh(&format!("git init -q; {COMMIT}; git worktree add -q inner")).ok();
        rig.write("inner/sandbox.toml", ALLOW_API);
        rig.sh("cd inner; sandbox policy trust").ok();
        rig.run("", "cp inner/sandbox.toml .").ok();
        call_in(rig, ".").refused("is not trusted yet");
    });
}

#[test]
fn no_directory_can_pose_as_a_worktree() {
    with_rig(|rig| {
        commit(rig, ALLOW_API);
        let forgeries = [
            // A copy of a real worktree, which the repository does not name.
            "git worktree add -q ../real; cp -r ../real ../forged",
            "mkdir ../forged; ln -s ~/project/.git ../forged/.git",
            // A repository that names the trusted checkout as its own worktree.
            "git init -q ../forged; mkdir -p ../forged/.git/worktrees/a; echo ~/project/.git > ../forged/.git/worktrees/a/gitdir",
            "git clone -q . ../forged",
        ];
        for forgery in forgeries {
            rig.sh(&format!("rm -rf ../forged; {forgery}; cp sandbox.toml ../forged")).ok();
            call_in(rig, "../forged").refused("is not trusted yet");
        }
    });
}
