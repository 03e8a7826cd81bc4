//! The summary names what a run has left for the host to execute.

use crate::assert_has;
use crate::rig::{PROJECT, Rig, with_rig};

fn named(rig: &Rig, flags: &str, script: &str) -> Vec<String> {
    let output = rig.run(flags, &format!("set -e; {script}"));
    output.ok();
    let lines =
        output.messages().lines().skip_while(|line| !line.contains("read them first")).skip(1);
    let mut paths: Vec<_> =
        lines.map(|line| line.trim().split(" (").next().unwrap().to_owned()).collect();
    paths.sort();
    paths
}

#[test]
fn hooks_tasks_and_settings_are_named_and_nothing_else_is() {
    with_rig(|rig| {
        rig.sh("git init -q; mkdir .vscode; touch .vscode/tasks.json .mcp.json").ok();
        let script = "git init -q vendor/lib; echo x > vendor/lib/.git/hooks/post-checkout; git init -q --bare store
            echo x > .envrc; echo x >> .vscode/tasks.json; mkdir -p .claude src/hooks; echo x > .claude/settings.json
            echo x > sandbox.toml; cat .mcp.json; touch src/hooks/use.ts src/config my.envrc ~/.bashrc /tmp/.envrc
            touch src/.envrc; rm src/.envrc";
        // The configs and hooks of the new repositories stay private, so they need no review.
        let expected = [".claude/settings.json", ".envrc", ".vscode/tasks.json", "sandbox.toml"];
        assert_eq!(named(rig, "", script), expected);
        assert_eq!(rig.events("run")[1]["review"].as_array().unwrap().len(), expected.len());
        assert_has!(rig.sh("sandbox lens --summary").ok(), "\n  .envrc (a shell runs it)");
        assert_eq!(rig.run("", "rm sandbox.toml").status, 125);
    });
}

#[test]
fn a_file_is_named_however_it_came_to_be_there() {
    with_rig(|rig| {
        rig.sh("mkdir -p linked hard prepared ~/granted ~/private; touch ~/private/unseen hard/.envrc prepared/tasks.json")
            .ok();
        let script = "ln -s linked/.envrc way; echo x > way
            ln hard/.envrc other; echo x >> other
            mkdir -p stage/hooks repo; touch stage/config stage/hooks/pre-commit; mv stage repo/.git
            mkdir first; touch first/.envrc; mv first second
            ln -s prepared .vscode
            echo x > /tmp/made; mv /tmp/made .mcp.json
            mkdir -p .husky/_ kept a.git; touch .husky/_/pre-commit; ln -s ~/private a.git/hooks
            touch kept/.envrc; chmod a-w kept; ! rm -f kept/.envrc; chmod u+w kept
            touch ~/granted/.envrc";
        assert_eq!(
            named(rig, "--write ~/granted", script),
            [
                ".husky/_/pre-commit",
                ".mcp.json",
                ".vscode",
                &format!("{}/granted/.envrc", PROJECT.trim_end_matches("/project")),
                "a.git/hooks",
                "hard/.envrc",
                "kept/.envrc",
                "linked/.envrc",
                "repo/.git/config",
                "repo/.git/hooks/pre-commit",
                "second/.envrc",
            ]
        );
    });
}

#[test]
fn more_candidates_than_can_be_kept_are_owned_up_to() {
    with_rig(|rig| {
        let code = r#"
import os
os.makedirs("0/hooks")
for number in range(200): open(f"0/hooks/{number}" + "x" * 200, "w")
for number in range(400): os.rename(str(number), str(number + 1))"#;
        assert_has!(rig.bare_python("", code).stderr, "there were too many to list them all");
    });
}
