//! The summary names what a run has left for the host to execute.

use crate::assert_has;
use crate::rig::{PROJECT, Rig, with_rig};

fn named(rig: &Rig, flags: &str, script: &str) -> Vec<String> {
    let output = rig.run(flags, &format!("set -e; {script}"));
    output.ok();
    let lines = output.stderr.lines().skip_while(|line| !line.contains("read them first")).skip(1);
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
        let expected = [
            ".claude/settings.json",
            ".envrc",
            ".vscode/tasks.json",
            "sandbox.toml",
            "store/config",
            "vendor/lib/.git/config",
            "vendor/lib/.git/hooks/post-checkout",
        ];
        assert_eq!(named(rig, "", script), expected);
        assert_eq!(rig.events("run")[1]["review"].as_array().unwrap().len(), expected.len());
        assert_has!(rig.sh("sandbox lens --summary").ok(), "\n  .envrc (a shell runs it)");
        assert_eq!(rig.run("", "rm sandbox.toml").status, 125);
    });
}

#[test]
fn a_file_is_named_however_it_came_to_be_there() {
    with_rig(|rig| {
        rig.sh("mkdir -p linked hard prepared ~/granted; touch hard/.envrc prepared/tasks.json")
            .ok();
        let script = "ln -s linked/.envrc way; echo x > way
            ln hard/.envrc other; echo x >> other
            mkdir -p stage/hooks repo; touch stage/config stage/hooks/pre-commit; mv stage repo/.git
            mkdir first; touch first/.envrc; mv first second
            ln -s prepared .vscode
            echo x > /tmp/made; mv /tmp/made .mcp.json
            mkdir module; echo 'gitdir: ../repo/.git' > module/.git
            touch ~/granted/.envrc";
        assert_eq!(
            named(rig, "--write ~/granted", script),
            [
                ".mcp.json",
                ".vscode/tasks.json",
                &format!("{}/granted/.envrc", PROJECT.trim_end_matches("/project")),
                "hard/.envrc",
                "linked/.envrc",
                "module/.git",
                "repo/.git/config",
                "repo/.git/hooks/pre-commit",
                "second/.envrc",
            ]
        );
    });
}
