//! Files that the command writes beside the project, where it has no grant.

use crate::assert_has;
use crate::rig::{Output, Rig, with_rig};

/// The rest of the summary's line that has `label`.
fn after(output: &Output, label: &str) -> String {
    assert_has!(output.stderr, label);
    output.stderr.split(label).nth(1).unwrap().lines().next().unwrap().into()
}

/// The summary of a run in a project that is not directly in the home.
fn summary_in_src(rig: &Rig, script: &str) -> String {
    let command =
        r#"mkdir -p ~/src/app; cd ~/src/app; PATH=$PATH:~/tools sandbox run -- sh -c "$INNER""#;
    rig.sh_with(command, script).stderr
}

#[test]
fn a_stray_file_is_named_with_commands_that_work() {
    with_rig(|rig| {
        let output = rig.run("", r#"echo one > "../it's out.txt""#);
        assert_has!(output.stderr, "/mnt/home/it's out.txt was written in the sandbox's private");
        rig.sh(&after(&output, "to get it: ")).ok();
        assert_eq!(rig.read("../it's out.txt"), "one\n");

        let output = rig.run(&after(&output, "create it, and add: "), "echo two | tee ../it*");
        assert_eq!(rig.read("../it's out.txt"), "two\n");
        assert!(!output.stderr.contains("out.txt"), "{}", output.stderr);
    });
}

#[test]
fn a_stray_directory_is_named_once_and_only_by_the_runs_that_change_it() {
    with_rig(|rig| {
        let run = |script| summary_in_src(rig, script);
        let first = run("mkdir -p ../out/a/b; touch ../out/1 ../out/a/b/2");
        assert_eq!(first.matches(" was written ").count(), 1, "{first}");
        assert_has!(first, "/mnt/home/src/out was written");
        assert_eq!(run("cat ../out/1"), "");
        assert_has!(run("echo more >> ../out/a/b/2"), "/mnt/home/src/out was written");
        assert_has!(run("mv ../out ../moved"), "/mnt/home/src/moved was written");
    });
}

#[test]
fn caches_dotfiles_and_temporary_files_are_no_strays() {
    with_rig(|rig| {
        let script = "cd; mkdir -p .cache/x go/pkg/mod node_modules empty
            touch .history .cache/x/1 go/pkg/mod/1 node_modules/1 /tmp/notes gone; rm gone";
        let output = rig.run("", script);
        assert_eq!((output.ok(), output.stderr.as_str()), (String::new(), ""));
    });
}

#[test]
fn a_stray_with_the_name_of_a_file_of_the_users_is_compared_and_not_copied() {
    with_rig(|rig| {
        rig.write("../notes", "mine\n");
        let output = rig.run("", "echo theirs >> ../notes");
        assert_has!(output.stderr, "yours is unchanged");
        assert!(!output.stderr.contains("cp "), "{}", output.stderr);
        assert_has!(rig.sh(&after(&output, "to compare: ")).stdout, "-mine\n+theirs");
    });
}

#[test]
fn a_stray_beside_a_project_in_tmp_is_reported_as_gone() {
    with_rig(|rig| {
        for (project, stray) in [("/tmp/app", "/tmp/out"), ("/tmp/work/app", "/tmp/work/out")] {
            let command =
                format!(r#"mkdir -p {project}; cd {project}; sandbox run -- sh -c "$INNER""#);
            let output = rig.sh_with(&command, "echo 1 > ../out; mktemp");
            assert_has!(output.stderr, &format!("{stray} was written in a temporary directory"));
            assert_eq!(output.stderr.matches("is gone").count(), 1, "{}", output.stderr);
        }
    });
}

#[test]
fn a_stray_worktree_is_named_with_its_files_and_can_be_checked_out() {
    with_rig(|rig| {
        rig.sh("git init -q; git config user.name Me; git config user.email me@example.com
                echo 1 > file; git add file; git commit -qm one")
            .ok();
        let script = "git worktree add -q ../feat; cd ../feat
            echo 2 > file; git commit -qam two; echo 3 > draft";
        let output = rig.run("", script);
        assert!(!output.stderr.contains(" was written "), "{}", output.stderr);
        let files = after(&output, "its files are at ");
        assert_eq!(rig.sh(&format!("cat {files}/draft")).ok(), "3");
        rig.sh(&after(&output, "to free its branch: ")).ok();
        rig.sh(&after(&output, "to check it out then: ").replace("BRANCH", "feat")).ok();
        assert_eq!(rig.read("../feat/file"), "2\n");
    });
}

#[test]
fn strays_stay_text_lead_nowhere_and_are_counted_when_many() {
    with_rig(|rig| {
        let script = r#"cd; ln -s project a-link; git init -q b-clone; touch "$(printf 'c\033[2J\nx')"
            for n in $(seq 20); do touch many$n; done"#;
        let output = rig.run("", script);
        assert_has!(output.stderr, "/mnt/home/a-link was written");
        assert_has!(output.stderr, "git would run the command's config and hooks there");
        assert_has!(output.stderr, r"/mnt/home/c\u{1b}[2J\nx was written");
        assert_has!(output.stderr, "and 13 more");
        assert!(!output.stderr.contains('\x1b'));
    });
}

#[test]
fn no_command_is_offered_that_would_run_a_stray_or_grant_more_than_it() {
    with_rig(|rig| {
        rig.write("../src/other/.git/hooks/sample", "");
        rig.write("../tools/mine", "");
        for (script, warning) in [
            ("git init -q ..", "config and hooks"),
            ("git init -q ../deps/lib", "config and hooks"),
            ("git init -q --bare ../bare", "config and hooks"),
            (
                "cd ..; mkdir -p other/.git/hooks; touch other/.git/hooks/pre-push",
                "config and hooks",
            ),
            ("touch ../.envrc", "settings and hooks"),
            ("ln -s ../Documents ../report", "report is a link to ../Documents"),
            ("mkdir -p ../a/b; ln -s ../../x ../a/b/c", "a/b/c is a link to ../../x"),
            ("mkdir -p ../d/e; ln -s .. ../d/e/up; ln -s e/up/.. ../d/f", "is a link to e/up/.."),
            ("mkdir ~/bin; touch ~/bin/ls", "PATH"),
            ("mkdir ~/tools; touch ~/tools/ls", "PATH"),
            ("mkdir -p ../g/shut; touch ../g/1; chmod 0 ../g/shut", "was not searched in full"),
        ] {
            let summary = summary_in_src(rig, script);
            assert_has!(summary, warning);
            assert!(!summary.contains("cp -") && !summary.contains("--write"), "{summary}");
        }
        let script = "chmod 700 ../g/shut; mkdir -p ../h/i; ln -s ../1 ../h/i/inner";
        assert_has!(summary_in_src(rig, script), "to get it: cp");
    });
}

#[test]
fn a_stray_in_a_directory_that_the_user_has_too_is_named_itself() {
    with_rig(|rig| {
        rig.write("../Downloads/old.pdf", "old");
        let output = rig.run("", "mkdir ~/Downloads; echo new > ~/Downloads/report.pdf");
        assert_has!(output.stderr, "/mnt/home/Downloads/report.pdf was written");
        rig.sh(&after(&output, "to get it: ")).ok();
        assert_eq!(rig.read("../Downloads/report.pdf"), "new\n");
    });
}

#[test]
fn a_stray_whose_name_cannot_be_typed_is_given_by_its_directory() {
    with_rig(|rig| {
        let output = rig.run("", r#"cd; touch "$(printf 'a\nb')" "$(printf 'caf\351')""#);
        assert!(!output.stderr.contains("cp -") && !output.stderr.contains("--write"));
        assert_has!(rig.sh(&format!("ls -b {}", after(&output, "it is in "))).ok(), r"caf\351");
    });
}

#[test]
fn a_huge_old_directory_hides_no_stray_and_is_named() {
    with_rig(|rig| {
        let first = summary_in_src(rig, "mkdir ../data; cd ../data; seq 10100 | xargs touch");
        assert!(!first.contains("cp -"), "{first}");
        let second = summary_in_src(rig, "touch ../out");
        assert_has!(second, "/mnt/home/src/out was written");
        assert_has!(second, "may have missed files that this run wrote in /mnt/home/src/data");
    });
}
