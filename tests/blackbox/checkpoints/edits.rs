//! An undo and the user's own edits, during the run and after it.

use super::{PAUSE, assert_tree, changed, tree};
use crate::assert_has;
use crate::rig::{TERMINAL, with_rig};

/// Waits until the run has recorded the command's change to `a`.
const RECORDED: &str = "eventually 'sandbox diff --stat 2>&1 | grep -q \"^ a \"'";

#[test]
fn later_edits_stay_and_conflicts_are_named_and_left() {
    with_rig(|rig| {
        rig.sh("seq 20 | tee merged conflict gone plain > untouched").ok();
        rig.run("", "sed -i s/^3$/agent/ merged conflict gone plain; mkdir made; touch made/x")
            .ok();
        rig.sh("sed -i s/^15$/mine/ merged untouched; sed -i s/agent/mine/ conflict; rm gone; echo mine > made/y").ok();
        let mine = tree();

        let output = rig.sh("sandbox undo --yes");
        assert_eq!(output.status, 1);
        assert_has!(output.stdout, "merged (merged, so the other edits in it stay)");
        assert_has!(
            output.stdout,
            "conflict (it has been edited since)\n  gone (it has been deleted since)"
        );
        assert_eq!(
            rig.sh("grep -r '[a-z]' . | sort; ls made").ok(),
            "./conflict:mine\n./made/y:mine\n./merged:mine\n./untouched:mine\ny"
        );
        rig.sh("sandbox redo").ok();
        assert_tree(&mine, "after the redo");

        assert_has!(rig.sh("sandbox undo --all --yes").ok(), "conflict (overwrites your edits)");
        assert_eq!(rig.sh("seq 20 | cmp - conflict; cmp conflict gone; cmp gone merged; cat made/y; grep mine untouched").ok(), "mine\nmine");
        rig.sh("sandbox redo").ok();
        assert_tree(&mine, "after the second redo");
    });
}

#[test]
fn an_edit_during_the_run_stays_unless_all_is_undone() {
    with_rig(|rig| {
        rig.sh("seq 20 | tee a > b").ok();
        let before = tree();
        let meanwhile = format!("{RECORDED}; sed -i s/^15$/mine/ a b; echo mine > new");
        let output = rig.run_with_host(
            "",
            &meanwhile,
            "sed -i s/^3$/agent/ a; hosts_turn; sed -i s/^8$/agent/ a",
        );
        assert_has!(output.stderr, "changed 1 file (1 modified)");
        assert_has!(output.stderr, "you or another program also changed: a, b, new");
        assert!(!rig.sh("sandbox diff").ok().contains("+mine"));
        assert_eq!(changed(rig, "--all"), ["modified a", "modified b", "added new"]);

        assert_has!(rig.sh("sandbox undo --yes").stderr, "during the run stays: a, b, new");
        assert_eq!(rig.sh("grep '[a-z]' *").ok(), "a:mine\nb:mine\nnew:mine");
        rig.sh("sandbox undo --all --yes").ok();
        assert_tree(&before, "after --all");
        rig.sh("sandbox redo").ok();
        assert_eq!(rig.sh("grep '[a-z]' *").ok(), "a:mine\nb:mine\nnew:mine");
    });
}

#[test]
fn an_edit_that_the_command_then_destroys_is_not_lost() {
    with_rig(|rig| {
        rig.sh("mkdir -p src ~/photos; echo old | tee a b src/c > ~/photos/d").ok();
        let meanwhile = format!("{RECORDED}; echo mine | tee a b src/c > new; mv ~/photos .");
        let script = "echo agent > a; hosts_turn; echo agent > a; rm -r b new photos; mv src gone; rm -r gone";
        rig.run_with_host("", &meanwhile, script).ok();
        let output = rig.sh("sandbox undo --yes");
        assert_has!(output.stdout, "a (you edited it during the run");
        assert_eq!(rig.sh("cat a b src/c new photos/d").ok(), "mine\nmine\nmine\nmine\nold");
    });
}

#[test]
fn edits_after_a_kill_stay() {
    with_rig(|rig| {
        rig.sh("echo old | tee a b > c").ok();
        let script = "sandbox run -- sh -c 'rm a; touch ready; sleep 60' & eventually '[ -e ready ]'; kill -9 $!; wait";
        rig.sh(&format!("{script}; echo mine > b; rm c; echo mine > d")).ok();
        rig.sh("sandbox undo --yes").ok();
        assert_eq!(rig.sh("grep . *").ok(), "a:old\nb:mine\nd:mine");
    });
}

#[test]
fn one_step_or_some_paths_are_undone_alone() {
    with_rig(|rig| {
        rig.sh("mkdir -m 750 src; seq 20 | tee a src/b > src/c").ok();
        let script = format!(
            "sed -i s/^3$/one/ a; {PAUSE}; sed -i s/^9$/two/ a; rm -r src; {PAUSE}; sed -i s/^15$/three/ a"
        );
        rig.run("", &script).ok();
        rig.sh("sandbox undo --yes -- src/b").ok();
        assert_eq!(rig.sh("ls src; stat -c %a src").ok(), "b\n750");
        rig.sh("cd src; sandbox undo --yes --step 2 -- ../a").ok();
        assert_eq!(rig.sh("ls src; grep '[a-z]' a").ok(), "b\none\nthree");
        rig.sh("sandbox undo --step 4").refused("has no step 4");
        rig.sh("sandbox undo -- ../x").refused("../x is not in the workspace");

        // Each redo takes back one more undo.
        assert_eq!(
            rig.sh("sandbox redo >&2; grep -c '[a-z]' a; sandbox redo >&2; ls").ok(),
            "3\na"
        );
        rig.sh("sandbox redo").refused("there is no undo to take back");
    });
}

#[test]
fn a_step_is_undone_while_the_run_goes_on() {
    with_rig(|rig| {
        rig.write("a", "old\n");
        let meanwhile = format!("{RECORDED}; sandbox undo --yes --step 1 >&2");
        assert_eq!(
            rig.run_with_host("", &meanwhile, "rm a; hosts_turn; cat a; touch b").ok(),
            "old"
        );
        rig.sh("sandbox undo --yes").ok();
        assert_eq!(rig.sh("grep . *; ls").ok(), "old\na");
    });
}

#[test]
fn an_undo_never_reaches_past_the_latest_run_by_itself() {
    with_rig(|rig| {
        let first = rig.run("", "touch kept").stderr;
        let first = first.split_whitespace().last().unwrap();
        for script in ["sandbox run -- true", "sandbox run -- touch new; sandbox undo --yes"] {
            let output = rig.sh(&format!("{script}; sandbox undo --yes"));
            assert_has!(output.stderr, "nothing to undo");
            assert_has!(
                output.stderr,
                format!("for the last earlier run that changed files: sandbox undo {first}")
            );
        }
        rig.run("--no-checkpoints", "touch other").ok();
        rig.sh("sandbox undo --yes").refused("has no checkpoints");
        assert_has!(
            rig.run_with_host("--no-checkpoints", "! sandbox diff", "hosts_turn").stderr,
            "has no checkpoints"
        );
        rig.sh(&format!(
            "mkdir ~/elsewhere; cd ~/elsewhere; sandbox run -q -- true; sandbox undo {first}"
        ))
        .refused("had another workspace");
        assert_eq!(rig.sh("ls").ok(), "kept\nother");
    });
}

#[test]
fn an_undo_shows_its_plan_and_asks_first() {
    with_rig(|rig| {
        rig.write("a", "text");
        rig.run("", "rm a; touch b").ok();
        let output = rig.sh("sandbox undo");
        assert_eq!(output.status, 125);
        assert_has!(output.stdout, "will:\n  restore a\n  delete  b\n");
        assert_has!(output.stderr, "add --yes");

        let dialogue = r#"
send(b"sandbox undo\n", b"Undo? [y/N] "); send(b"\n", b"nothing was changed")
assert sorted(os.listdir()) == ["b"]
send(b"sandbox undo\n", b"Undo? [y/N] "); open("b", "w").write("mine"); send(b"y\n", b"b has changed since the list was made")
os.truncate("b", 0)
send(b"sandbox undo\n", b"Undo? [y/N] "); send(b"y\n", b"sandbox redo")
"#;
        rig.sh_with(r#"python3 -c "${INNER#*#PYTHON}""#, &format!("#PYTHON{TERMINAL}{dialogue}"))
            .ok();
        assert_eq!(rig.sh("ls").ok(), "a");
    });
}

#[test]
fn a_run_is_undone_after_one_of_its_steps_was() {
    with_rig(|rig| {
        rig.sh(super::REPOSITORY).ok();
        let step = |word| format!("sed -i 3s/.*/{word}/ src/a; git commit -qm {word} src/a");
        rig.run("", &format!("{}; touch brief; {PAUSE}; {}; rm brief", step("one"), step("two")))
            .ok();
        assert_has!(
            rig.sh("sandbox undo --step 1").stdout,
            "src/a (a later step has changed it too"
        );
        rig.sh("sandbox undo --yes --step 2; sed -i s/^20$/mine/ src/a").ok();
        assert_has!(rig.sh("sandbox steps").ok(), "step 2 (undone)");
        rig.sh("sandbox undo --yes").ok();
        assert_eq!(
            rig.sh("git fsck; git log --format=%s; grep '[a-z]' src/a; ls").ok(),
            "first\nmine\nignored\nsrc\nuntracked"
        );
    });
}

#[test]
fn a_rename_is_undone_whole_by_either_name() {
    with_rig(|rig| {
        rig.write("old", "text");
        rig.run("", "mv old new; touch other").ok();
        assert_eq!(rig.sh("sandbox undo --yes -- new >&2; ls").ok(), "old\nother");
        assert_eq!(
            rig.sh("sandbox run -- true; sandbox redo >&2; sandbox undo --yes >&2; ls").ok(),
            "old"
        );
    });
}

#[test]
fn a_slow_call_is_still_the_commands_and_redirected_output_is_nobodys() {
    with_rig(|rig| {
        // The mediator searches a directory for key files before it lets it be renamed.
        rig.sh("mkdir node_modules; for n in $(seq 2000); do mkdir -p pkg/$n; echo {} > pkg/$n/package.json; done").ok();
        let output =
            rig.sh("sandbox run -- sh -c 'sleep 0.3; mv pkg node_modules; echo text' > output");
        assert_has!(output.stderr, "changed 2000 files (2000 deleted)\n         to review");
    });
}

#[test]
fn calls_from_a_nested_sandbox_take_no_edit_of_the_users_with_them() {
    with_rig(|rig| {
        rig.policy("nested = true");
        rig.sh("echo old | tee a > b").ok();
        let nested = "bwrap --bind / / --dev /dev --tmpfs /tmp --bind . /tmp/elsewhere";
        let script =
            format!("touch began; hosts_turn; {nested} sh -c 'rm /tmp/elsewhere/a > /dev/null'");
        rig.run_with_host("", "echo mine | tee a b > new", &script).ok();
        assert_eq!(rig.sh("sandbox undo --yes >&2; cat a b new").ok(), "mine\nmine\nmine");
    });
}

#[test]
fn an_edit_of_a_large_file_in_the_middle_of_a_step_stays() {
    with_rig(|rig| {
        rig.sh("seq 400000 > a").ok();
        let script = "(until [ -e done ]; do echo > busy; sleep 0.2; done) & echo one >> a; sleep 0.5; echo two >> a; hosts_turn; touch done; wait";
        rig.run_with_host("", "sleep 2; sed -i 1s/.*/mine/ a", script).ok();
        rig.sh("sandbox undo --yes");
        assert_eq!(rig.sh("head -n 1 a").ok(), "mine");
    });
}

#[test]
fn a_large_file_that_gains_and_loses_a_name_stays_the_commands() {
    with_rig(|rig| {
        let write = "head -c 2000000 /dev/urandom > large; sleep 0.35";
        rig.sh(write).ok();
        let script = format!("{write}; {write}; ln large x; sleep 0.3; rm x; {PAUSE}");
        super::assert_undone_and_redone(rig, || drop(rig.run("", &script).ok()));
    });
}
