//! `hide` reads its patterns as git reads `.gitignore`, and a protection that is lost stops the run.

use crate::assert_has;
use crate::rig::{TERMINAL, with_rig};

const FILES: &str = "a.asm keep.asm config/a.asm config/b.txt config/deep/a.asm ci/c.asm lib/a.txt \
                     src/config/a.asm src/lib src/.hidden.asm src/build/out build '#notes'";

#[test]
fn hide_matches_what_gitignore_matches() {
    with_rig(|rig| {
        rig.sh(&format!(
            "git init -q; for f in {FILES}; do mkdir -p $(dirname $f); echo $f > $f; done"
        ))
        .ok();
        rig.write("ci/extends.toml", "extends = ['sandbox.toml']");
        for lines in [
            "*.asm",
            "**/*.asm",
            "a.asm",
            "/a.asm",
            "/config/a.asm",
            "config/a.asm",
            "config/*.asm",
            "config/**",
            "config/**/a.asm",
            "**/config/a.asm",
            "config",
            "/lib",
            "lib/",
            "build/",
            "/*.asm",
            "[ab].*",
            "a**m",
            "\\#notes",
            "a.asm  ",
            "*.asm\n!keep.asm",
            "*.asm\n!config/*.asm\nconfig/a.*",
            "config\n!config/b.txt",
            "config/**\n!config/b.txt\n!config/deep",
        ] {
            rig.write(".git/info/exclude", lines);
            let by_git = rig
                .sh(&format!("for f in {FILES}; do git check-ignore -q $f || echo $f; done"))
                .ok();
            assert!(by_git.lines().count() < 13, "{lines} matches nothing");
            rig.write(
                "ci/sandbox.toml",
                format!("filesystem.hide = {:?}", Vec::from_iter(lines.lines())),
            );
            let inside =
                rig.run("--policy ci/extends.toml", &format!("cat {FILES} 2> /dev/null; true"));
            assert_eq!(inside.ok(), by_git, "{lines}");
        }
    });
}

#[test]
fn a_pattern_still_hides_by_an_absolute_path_and_a_file_that_comes_later() {
    with_rig(|rig| {
        rig.write("../data/key", "private");
        rig.policy("filesystem = { read = ['~/data'], hide = ['/mnt/home/data/key', '*.asm'] }");
        let script = r#"sandbox run -- sh -c "$INNER" & eventually '[ -e ready ]'
            mkdir -p new/deep; echo private > new/deep/a.asm
            eventually 'sandbox lens --json | grep -q "hide.*a.asm"'; touch go; wait"#;
        assert_eq!(
            rig.sh_with(
                script,
                "touch ready; eventually '[ -e go ]'; cat ~/data/key new/deep/a.asm"
            )
            .ok(),
            ""
        );
        assert_has!(rig.sh("sandbox policy test ./any/where.asm").stdout, "Blocked");
    });
}

#[test]
fn a_pattern_from_the_top_reaches_the_grants_and_spares_the_system_and_the_workspace() {
    with_rig(|rig| {
        rig.write("../data/deep/project/k.asm", "private");
        rig.write("main.c", "public");
        let script = "cat ~/data/deep/project/k.asm main.c; ls /usr/bin/sh";
        for pattern in ["/**/k.asm", "/*/*/data/deep/*", "/**/project/", "/mnt/home/*"] {
            let spared = "'/[Bb]in/', '/[Ll]ib/', '/*/bin', '/lib/**/*.so*', '/usr/*'";
            rig.policy(&format!(
                "filesystem = {{ read = ['~/data'], hide = ['{pattern}', {spared}] }}"
            ));
            assert_eq!(rig.run("", script).ok(), "public/usr/bin/sh");
        }
        rig.sh("mkdir /tmp/out").ok();
        rig.policy(
            "filesystem = { read = ['~/data'], write = ['/tmp/out'], hide = ['/tmp/*', '/mnt/'] }",
        );
        let script = "cp ~/data/deep/project/k.asm /tmp/out && cat /tmp/out/k.asm";
        assert_eq!(rig.run("", script).ok(), "private");
    });
}

#[test]
fn a_run_stops_when_another_removes_what_its_read_grant_is_mounted_on() {
    with_rig(|rig| {
        rig.write("../data/notes", "");
        rig.sh("ln -s data ~/link").ok();
        for grant in ["data", "link"] {
            let script = format!(
                "rm -f ready; sandbox run --read ~/{grant} -- sh -c 'touch ready; exec sleep 60' & eventually '[ -e ready ]'
                sandbox run -- sh -c 'rmdir ~/{grant}'; wait $!"
            );
            rig.sh(&script).refused(&format!("{grant} in the private home"));
        }
    });
}

#[test]
fn a_second_agent_does_not_stop_the_first_when_a_skill_has_gone() {
    with_rig(|rig| {
        ["old", "kept"]
            .iter()
            .for_each(|name| rig.write(&format!("../.codex/skills/{name}/SKILL.md"), "text"));
        let script = r#"sandbox run --preset codex -- sh -c "$INNER" & eventually '[ -e ready ]'
            mv ~/.codex/skills/old ~/old; sandbox run --preset codex -- true; touch go; wait $!"#;
        assert_eq!(
            rig.sh_with(script, "touch ready; eventually '[ -e go ]'; echo done").ok(),
            "done"
        );
        rig.write("../.codex/skills/old", "now a file");
        assert_eq!(rig.run("--preset codex", "cat ~/.codex/skills/old").ok(), "now a file");
    });
}

#[test]
fn removing_the_private_home_stops_the_run_and_restores_the_terminal() {
    with_rig(|rig| {
        let steps = r#"
import glob, shutil, termios
start = b"sh -c \"sandbox run -- sh -c 'stty raw -echo; echo \\$((6*7)); exec sleep 60'; echo status \\$?; stty -a; echo \\$((7*7))\"\n"
for remove in [shutil.rmtree, lambda home: os.rename(home + "/project", home + "/moved")]:
    send(start, b"42")
    remove(*glob.glob(os.path.expanduser("~/.local/state/sandbox/homes/*")))
    screen = send(b"", b"49\r")
    for words in [b"stopped the run", b"the private home", b"status 125", b" icanon", b" echo ", b"\x1b[?1049l"]:
        assert words in screen, screen
print("done")"#;
        rig.write("session.py", format!("{TERMINAL}{steps}"));
        assert_eq!(rig.sh("python3 session.py").ok(), "done");
    });
}
