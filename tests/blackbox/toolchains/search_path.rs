//! What runs by name outside runs the same program inside, or the user is told why not.

use crate::assert_has;
use crate::rig::{KEY, Output, Rig, with_rig};

/// Writes a shell script at a path in the home.
pub fn script(rig: &Rig, path: &str, body: &str) {
    rig.write(&format!("../{path}"), format!("#!/bin/sh\n{body}\n"));
    rig.sh(&format!("chmod +x ~/'{path}'")).ok();
}

/// Runs `inner` in a sandbox, with `directories` in front of the `PATH`.
pub fn run(rig: &Rig, directories: &str, flags: &str, inner: &str) -> Output {
    rig.sh_with(
        &format!(r#"PATH={directories}:$PATH sandbox run {flags} -- sh -c "$INNER""#),
        inner,
    )
}

/// Asserts that `inner` prints `expected` outside and inside, and that sandbox has nothing to say.
#[track_caller]
pub fn assert_same(rig: &Rig, directories: &str, inner: &str, expected: &str) {
    assert_eq!(
        rig.sh_with(&format!(r#"PATH={directories}:$PATH sh -c "$INNER""#), inner).ok(),
        expected
    );
    let output = run(rig, directories, "", inner);
    assert_eq!((output.ok().as_str(), output.messages()), (expected, ""));
}

#[test]
fn programs_are_followed_through_links_interpreters_and_wrappers() {
    with_rig(|rig| {
        script(
            rig,
            "apps/one/1.0/bin/one",
            r#"cat "$(dirname "$(readlink -f "$0")")/../share/name""#,
        );
        rig.write("../apps/one/1.0/share/name", "one ");
        script(rig, "apps/two/libexec/run", "printf 'two '");
        script(rig, "bin/two", "top=$HOME/apps/two\nexec \"$top/libexec/run\" \"$@\"");
        rig.sh(
            r#"cd; mkdir apps/one/1.0/lib; ln -s 1.0 apps/one/current; ln -s ../apps/one/current/bin/one bin/one
            python3 -m venv --without-pip apps/venv; echo 'print("three")' > $(echo apps/venv/lib/*/site-packages)/three.py
            printf '#!%s\nimport three\n' ~/apps/venv/bin/python > bin/three; chmod +x bin/three"#,
        )
        .ok();
        assert_same(rig, "~/bin", "one; two; three", "one two three");
        assert_eq!(
            run(rig, "~/bin", "", "touch ~/bin/new || touch ~/apps/one/current/new").status,
            1
        );
    });
}

#[test]
fn a_prefix_like_homebrews_is_shown_without_its_servers_data() {
    with_rig(|rig| {
        let outside = "/mnt/brew/prefix";
        rig.sh_as_root(
            &format!(
                r#"mkdir -p {outside}; cd {outside}; mkdir -p bin lib opt etc var/postgres Cellar/say/1/bin Cellar/word/2/lib
                echo 'int word(void) {{ return 42; }}' | cc -shared -xc - -o Cellar/word/2/lib/libword.so
                ln -s ../Cellar/word/2 opt/word; ln -s ../Cellar/say/1/bin/say bin/say
                echo 'int word(void); int main(void) {{ __builtin_printf("%d", word()); }}' |
                    cc -xc - -o Cellar/say/1/bin/say -Lopt/word/lib -lword -Wl,-rpath,$PWD/opt/word/lib
                echo {KEY} > var/postgres/rows; echo //r.test/:_authToken={KEY} > etc/npmrc"#
            ),
            "",
        )
        .ok();
        assert_same(rig, &format!("{outside}/bin"), "say", "42");
        assert_eq!(
            run(rig, &format!("{outside}/bin"), "", "grep -rl made-up /mnt/brew").stdout,
            ""
        );
    });
}

#[test]
fn a_shim_finds_its_versions_and_the_users_choice() {
    with_rig(|rig| {
        let choose = r#"exec ~/.manager/installs/git/$(cut -d' ' -f2 ~/.tool-versions)/bin/$1"#;
        script(rig, "tools/manager", choose);
        script(rig, ".manager/shims/git", r#"exec manager git "$@""#);
        script(rig, ".manager/installs/git/9/bin/git", "echo nine");
        rig.write("../.manager/installs/git/9/etc/npmrc", KEY);
        rig.write("../.tool-versions", "git 9\n");
        assert_same(rig, "~/.manager/shims:~/tools", "git", "nine");
        assert_eq!(run(rig, "~/.manager/shims", "", "grep -rl made-up ~").stdout, "");

        // Volta's shims are links to one program in its `bin`.
        script(
            rig,
            ".volta/bin/volta-shim",
            r#"exec "$VOLTA_HOME/tools/image/node/22.1.0/bin/${0##*/}""#,
        );
        script(rig, ".volta/tools/image/node/22.1.0/bin/node", "echo from volta");
        rig.sh("ln -s volta-shim ~/.volta/bin/node").ok();
        assert_eq!(
            rig.sh("VOLTA_HOME=~/.volta PATH=~/.volta/bin:$PATH sandbox run -- node").ok(),
            "from volta"
        );
    });
}

#[test]
fn the_systems_program_never_runs_in_place_of_one_that_cannot_be_shown() {
    with_rig(|rig| {
        script(rig, "other/bin/git", "echo mine");
        rig.sh(r#"cp ~/other/bin/git ~/other/bin/"it's \$(odd)""#).ok();
        rig.sh("cd ~/other; sandbox run -- true").ok();
        let output = run(rig, "~/other/bin", "", r#"git --version; echo $?; "it's \$(odd)""#);
        assert_eq!(output.stdout, "127\n");
        assert_has!(output.stderr, "warning: git in /mnt/home/other/bin will not run inside");
        assert_has!(
            output.stderr,
            "git is not available inside, as a sandbox could have written /mnt/home/other/bin"
        );
        assert_has!(output.stderr, "it's $(odd) is not available inside");
        assert_has!(output.stderr, "run again with: --read /mnt/home/other/bin");
        assert_has!(output.stderr, "it stands in for a program in /mnt/home/other/bin");
        assert_has!(
            rig.sh("PATH=~/other/bin:$PATH sandbox policy suggest").ok(),
            "read = [\n  \"~/other/bin\","
        );
        let granted = run(rig, "~/other/bin", "--read ~/other/bin", "git");
        assert_eq!((granted.ok().as_str(), granted.messages()), ("mine", ""));
    });
}

#[test]
fn a_link_that_a_sandbox_could_have_made_is_explained_and_not_followed() {
    with_rig(|rig| {
        script(rig, "private/bin/python3", "echo private");
        rig.sh("mkdir -p ~/private/lib ~/bin; ln -s ~/project/gadget ~/bin/gadget").ok();
        rig.run("", "mkdir -p .venv/bin; ln -s ~/private/bin/python3 .venv/bin; ln -s ~/private/bin planted; ln -s ~/private/bin/python3 gadget").ok();
        for path in ["~/project/planted", "~/bin", "~/project/.venv/bin"] {
            assert_eq!(run(rig, path, "", "ls ~/private").stdout, "", "{path}");
        }
        for path in ["~/project/planted", "~/project/.venv/bin"] {
            assert_has!(run(rig, path, "", "true").stderr, "--read /mnt/home/private");
        }
        assert_eq!(run(rig, "~/project/.venv/bin", "", "python3 -V").status, 127);
        assert_eq!(run(rig, "~/project/.venv/bin", "--read ~/private", "python3").ok(), "private");
        // The stub gives way once the command has mended the link.
        let mend = "ln -sf /usr/bin/python3 .venv/bin; python3 -c 'print(1)'";
        assert_eq!(run(rig, "~/project/.venv/bin", "", mend).ok(), "1");
    });
}

#[test]
fn a_second_run_scans_nothing_and_still_sees_each_change() {
    with_rig(|rig| {
        for version in ["1", "2", "3"] {
            script(rig, &format!("apps/{version}/gadget"), &format!("echo {version}"));
        }
        script(rig, "mixed/gadget", r#"exec ~/apps/current/gadget "$@""#);
        rig.sh("ln -s 1 ~/apps/current; touch ~/mixed/notes").ok();
        let is_cached = "strace -o ~/calls -e openat -E PATH=$HOME/mixed:$PATH sandbox policy test . >/dev/null && ! grep -q home/mixed ~/calls";
        let changes = [
            (":", "1"),
            ("ln -sfn 2 ~/apps/current", "2"),
            (r#"echo '#!/bin/sh\nexec ~/apps/3/gadget "$@"' > ~/mixed/gadget"#, "3"),
            // The private home has the last run's mount point, which is of another type.
            ("ln -sf ~/apps/1/gadget ~/mixed/gadget", "1"),
            ("rm ~/mixed/gadget; cp ~/apps/2/gadget ~/mixed", "2"),
        ];
        for (change, expected) in changes {
            rig.sh(change).ok();
            assert_same(rig, "~/mixed", "gadget", expected);
            rig.sh(&format!("eventually '{is_cached}'")).ok();
        }
        rig.sh("echo damaged > ~/.local/state/sandbox/programs").ok();
        assert_same(rig, "~/mixed", "gadget", "2");
    });
}

#[test]
fn downloaded_browsers_and_go_releases_are_shown_and_more_can_be_added() {
    with_rig(|rig| {
        rig.write("../.cache/ms-playwright/chromium-1200/INSTALLATION_COMPLETE", "browser ");
        rig.write("../.cache/ms-playwright/mcp-chrome-1234/Cookies", KEY);
        rig.write("../sdk/go1.25.0/.unpacked-success", "go");
        rig.write("../sdk/notes", KEY);
        let inner =
            "cd; mkdir .cache/ms-playwright/firefox-1; find .cache sdk -type f | sort | xargs cat";
        assert_eq!(rig.run("", inner).ok(), "browser go");
    });
}

#[test]
fn variables_come_in_if_they_name_a_shown_tool_or_its_version() {
    with_rig(|rig| {
        script(rig, "jdk/bin/java", "");
        rig.sh("mkdir ~/jdk/lib ~/data").ok();
        let set = "JDK_HOME=~/jdk DATA_DIR=~/data API_HOME=$TOKEN PYENV_VERSION=3.13.1 APP_VERSION=1 EDITOR='vim -n'";
        let inner = "echo $JDK_HOME $DATA_DIR $API_HOME $PYENV_VERSION $APP_VERSION $EDITOR";
        let output = rig.sh_with(
            &format!(r#"{set} PATH=~/jdk/bin:$PATH sandbox run -- sh -c "$INNER""#),
            inner,
        );
        assert_eq!(output.ok(), "/mnt/home/jdk 3.13.1 vim -n");
    });
}

#[test]
fn an_entry_works_however_it_is_spelt() {
    with_rig(|rig| {
        script(rig, ".local/bin/date", "echo mine");
        rig.sh("mkdir ~/.local/unseen").ok();
        for entry in [
            "~/.local/unseen/../bin",
            "'~/.local/bin'",
            "../.local/bin",
            "/proc/self/fd:~/.local/bin",
        ] {
            assert_same(rig, entry, "bash -c date", "mine");
        }
    });
}

#[test]
fn a_script_with_no_first_line_and_a_leftover_do_not_silently_change_what_runs() {
    with_rig(|rig| {
        rig.write("../scripts/date", "echo mine");
        rig.sh("chmod +x ~/scripts/date").ok();
        let output = run(rig, "~/scripts", "", "date");
        assert_eq!(output.status, 127);
        assert_has!(output.stderr, "does not begin with #!");

        rig.run("", "mkdir ~/bin; cp /bin/true ~/bin/date; echo kept > ~/tools").ok();
        assert_has!(
            run(rig, "~/bin", "", "date").stderr,
            "an earlier run has installed its own date"
        );
        script(rig, "tools/bin/date", "echo mine");
        rig.sh("ln -s tools/bin ~/bin").ok();
        assert_same(rig, "~/bin", "date", "mine");
        assert_eq!(rig.run("", "cat ~/tools.*.moved").ok(), "kept");
    });
}

#[test]
fn a_program_that_fails_for_want_of_its_other_files_gets_the_grant() {
    with_rig(|rig| {
        script(rig, "kit/bin/kit", "cat ~/kit/templates/first");
        rig.write("../kit/templates/first", "found");
        assert_has!(
            run(rig, "~/kit/bin", "", "kit").stderr,
            "if it needs the rest: --read /mnt/home/kit"
        );
        assert_eq!(run(rig, "~/kit/bin", "--read ~/kit", "kit").ok(), "found");
        script(rig, "src/alone/main", "cat ~/src/alone/helper");
        rig.sh("touch ~/src/alone/helper; ln -s ~/src/alone/main ~/kit/bin/linked").ok();
        assert_has!(run(rig, "~/kit/bin", "", "linked").stderr, "--read /mnt/home/src/alone");
        assert_eq!(run(rig, "~/kit/bin", "", "false").messages(), "");
    });
}
