//! What one run leaves behind gives the next run nothing more.

use crate::assert_has;
use crate::rig::with_rig;

#[test]
fn a_planted_link_does_not_choose_the_next_workspace() {
    with_rig(|rig| {
        rig.write("../private/diary", "private");
        rig.run("", "mkdir real; ln -s real inner; ln -s ../private web").ok();
        let output = rig.sh("cd web; sandbox run -- cat diary");
        assert_eq!((output.status, &*output.stdout), (125, ""));
        assert_has!(output.stderr, "through the symbolic link /mnt/home/project/web");
        assert_eq!(rig.sh("cd web; cd -P .; sandbox run -- cat diary").ok(), "private");
        assert_eq!(rig.sh("cd inner; sandbox run -- pwd").ok(), "/mnt/home/project/real");
        let own_link = "ln -s project ~/short; cd ~/short; sandbox run -- pwd";
        assert_eq!(rig.sh(own_link).ok(), "/mnt/home/project");
    });
}

#[test]
fn a_hard_link_does_not_open_the_next_log() {
    with_rig(|rig| {
        rig.run("", "touch events; ln events alias").ok();
        let output = rig.run("--log events", "echo started");
        assert_eq!((output.status, &*output.stdout), (125, ""));
        assert_has!(output.stderr, "it has a hard link");
    });
}

#[test]
fn a_path_too_long_to_follow_does_not_get_a_program_run_outside() {
    with_rig(|rig| {
        let plant = r##"
import os
half = "/".join(["d" * 250] * 10)
for link in ["bin", "more"]:
    os.makedirs(half)
    os.symlink(half + "/more" * (link == "bin"), link)
    os.chdir(half)
open("getkey", "w").write("#!/bin/sh\ntouch /tmp/ran; echo made-up-value")
os.chmod("getkey", 0o755)"##;
        rig.python("", plant).ok();
        rig.sh("test -x bin/getkey").ok();
        for command in ["['getkey']", "['bin/getkey']", "['sh', '/mnt/home/project/bin/getkey']"] {
            rig.policy(&format!(
                "secrets.KEY = {{ hosts = ['a.test'], from.command = {command} }}"
            ));
            let output = rig.sh("PATH=$PWD/bin:$PATH sandbox run -- true");
            assert_eq!(output.status, 125, "{command}");
            assert_has!(output.stderr, "a sandbox can write");
        }
        rig.sh("test ! -e /tmp/ran").ok();
    });
}

#[test]
fn the_way_from_a_hidden_link_to_its_target_cannot_be_changed() {
    with_rig(|rig| {
        rig.write("envs/dev/vars", "private");
        rig.sh("ln -s dev envs/current; ln -s envs/current/vars .env").ok();
        rig.policy("filesystem.hide = ['.env']");
        assert_has!(rig.run("", "rm envs/current").stderr, "busy");
        assert_eq!(rig.run("", "cat envs/dev/vars; chmod 400 envs").ok(), "");
        let output = rig.run("", "chmod 700 envs; cat envs/dev/vars");
        assert_eq!((output.status, &*output.stdout), (125, ""));
        assert_has!(output.stderr, "cannot follow the link /mnt/home/project/.env");
    });
}
