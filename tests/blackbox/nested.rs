//! `nested = true`: another sandbox starts inside ours.

use crate::assert_has;
use crate::rig::with_rig;

const BUBBLEWRAP: &str = "bwrap --unshare-user --unshare-pid --ro-bind / / --proc /proc --dev /dev";

#[test]
fn bubblewrap_starts_only_with_nested_and_gets_no_more_than_we_give() {
    with_rig(|rig| {
        rig.write("../data/public", "public\n");
        rig.write("../data/.env", "private");
        assert_ne!(rig.run("", &format!("{BUBBLEWRAP} true")).status, 0);
        rig.policy(
            "nested = true\nfilesystem.read = ['~/data']\nnetwork.allow = ['api.example.com']",
        );
        let script = format!(
            "{BUBBLEWRAP} cat ~/data/public; unshare -Urm sh -c 'cd ~/data; umount .env; mount -o remount,rw,bind .; cat .env; touch new' 2>/dev/null
             status https://api.example.com; status https://other.example.com"
        );
        let output = rig.run("", &script);
        assert_eq!(output.ok(), "public\n200 403");
        assert_has!(output.stderr, "Landlock's file rules are off");
        assert!(!rig.events("run")[0]["layers"].to_string().contains("landlock ABI"));
        rig.sh("test ! -e ~/data/new").ok();
    });
}

#[test]
fn what_the_command_could_uncover_stops_the_run() {
    with_rig(|rig| {
        rig.policy("nested = true");
        rig.sh("git init -q; sandbox run -- true").ok();
        rig.write("named.toml", "nested = true");
        for (flags, path) in [
            ("--log run.jsonl", "run.jsonl"),
            ("--policy named.toml", "named.toml"),
            ("--read .git", ".git"),
            ("--write ~/.local", "sandbox"),
        ] {
            rig.run(flags, "echo ran").refused(&format!("/{path} ("));
        }
        rig.write("../data/a.pem", "private");
        rig.write(
            "../linked.toml",
            "nested = true\nfilesystem = { read = ['data'], hide = ['project/data/*.pem'] }",
        );
        rig.sh("ln -s ../data data; sandbox run --policy ../linked.toml -- echo ran")
            .refused("project/data (it leads to");
        rig.write(".env", "KEY=made-up-real-key");
        assert_has!(rig.sh("sandbox policy check").stderr, "a run would be refused");
        rig.run("", "echo ran").refused("the command could uncover /mnt/home/project/.env");
    });
}

#[test]
fn an_agent_keeps_its_own_sandbox_as_the_user_has_set_it() {
    with_rig(|rig| {
        rig.write("codex", "#!/bin/sh\ngrep sandbox_mode ~/.codex/config.toml");
        rig.write("../.codex/config.toml", "sandbox_mode = 'read-only'");
        assert_has!(rig.sh("chmod +x codex; sandbox run -- ./codex").ok(), "danger-full-access");
        rig.policy("nested = true");
        let output = rig.sh("sandbox run -- ./codex");
        assert!(
            output.ok().contains("read-only")
                && !output.stderr.contains("built-in sandbox is disabled")
        );
    });
}

#[test]
fn a_workspace_stays_one_without_its_repository() {
    with_rig(|rig| {
        rig.write("../nested.toml", "nested = true");
        let script = "git init -q; git init -q inner; cd inner; sandbox run --policy ~/nested.toml -- true; rm -rf .git; sandbox policy show";
        assert_has!(rig.sh(script).ok(), "workspace  /mnt/home/project/inner\n");
    });
}

#[test]
fn a_key_file_deep_in_a_grant_is_masked_in_the_commands_own_mounts() {
    with_rig(|rig| {
        rig.write("../data/z/y/x/.env", "API_KEY=made-up-real-key\n");
        rig.sh("cd ~/data; mkdir $(seq 5000)").ok();
        rig.policy("nested = true\nfilesystem.read = ['~/data']");
        let script =
            "unshare -Urm sh -c 'mkdir /tmp/m; mount --rbind ~/data /tmp/m; cat /tmp/m/z/y/x/.env'";
        assert_has!(rig.run("", script).ok(), "API_KEY=sandbox-masked-");
    });
}
