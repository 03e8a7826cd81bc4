//! Git works inside, and nothing that git on the host would run can be changed from there.

mod differential;

use crate::assert_has;
use crate::rig::{Rig, with_rig};

/// The project becomes a clone of `~/remote.git`, which has the branches `main` and `topic`.
fn repository(rig: &Rig) {
    let script = "set -e; git init -q -b main; git config user.name Tester; git config user.email tester@example.com
        echo one > file; git add file; git commit -qm one; git init -q --bare ../remote.git
        git remote add origin ~/remote.git; git push -q origin main main:topic";
    rig.sh(script).ok();
}

#[test]
fn hooks_and_config_are_read_only_and_the_repository_cannot_be_swapped_out() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("set -e; git -c protocol.file.allow=always submodule -q add -b main ../remote.git deps/lib; git worktree add -q ../linked topic
            git clone -qb main ../remote.git embedded; git submodule -q add ../remote.git embedded; mkdir objects; touch HEAD config").ok();
        let prepare = "rm .gitmodules; cd .git/modules/deps; mv lib/HEAD lib/was; mkdir objects; touch config";
        rig.run("", &format!("grep embedded .gitmodules > kept; ({prepare}); mv kept .gitmodules"))
            .ok();
        let state = || {
            rig.sh("cd .git; find . -name 'config*' -o -name commondir -o -path '*/hooks/*' | sort | xargs cksum; cat ../deps/lib/.git").ok()
        };
        let before = state();
        let script = r#"for attempt in 'echo >> .git/config' 'git config core.fsmonitor x' 'rm .git/config' 'touch .git/hooks/pre-commit' \
            'mv .git/hooks .git/old' 'mv .git old' 'echo >> .git/modules/deps/lib/config' 'touch .git/modules/deps/lib/hooks/pre-commit' \
            'mv .git/modules .git/old' 'echo >> .git/worktrees/linked/commondir' 'rm .git/worktrees/linked/index' \
            'echo >> deps/lib/.git' 'mv deps old' 'echo >> embedded/.git/config'; do sh -c "$attempt" 2> /dev/null && echo "$attempt"; done
            git config user.name"#;
        let output = rig.run("", script);
        assert_eq!((output.ok(), state()), ("Tester".into(), before));
        assert_has!(output.stderr, "git could not change /mnt/home/project/.git/config");
    });
}

#[test]
fn a_day_of_git_needs_no_write_to_the_config() {
    with_rig(|rig| {
        repository(rig);
        let first = "set -e; git switch -q topic; git switch -qc new; echo two > file; git commit -qam two; git push -q
            git stash -q; git gc -q; git worktree add -q /tmp/side main; git worktree remove /tmp/side";
        let output = rig.run("--write ../remote.git", first);
        assert_eq!((output.status, output.stderr.as_str()), (0, ""));
        rig.run(
            "--write ../remote.git",
            "git commit -q --allow-empty -m three && git push -q && git push -qu origin new",
        )
        .ok();
        assert_eq!(
            rig.sh("git -C ../remote.git log --format=%s new; git status --short").ok(),
            "three\ntwo\none"
        );
        rig.run("--write ../remote.git", "! touch ../remote.git/hooks/post-receive").ok();
    });
}

#[test]
fn a_file_that_would_redirect_git_stops_the_run_and_is_set_aside() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("rm -r .git/hooks").ok();
        for (script, path) in [
            ("echo ../mine > .git/commondir; sleep 60", ".git/commondir"),
            ("echo ../mine > .git/commondir; chmod 0 .git", ".git/commondir"),
            ("mkdir .git/hooks; sleep 60", ".git/hooks"),
            ("touch .git/config.worktree", ".git/config.worktree"),
            ("cp .git/HEAD HEAD", "HEAD"),
        ] {
            let output = rig.run("", script);
            output.refused(&format!("/mnt/home/project/{path}.from-"));
            rig.sh(&format!("git log && [ ! -e {path} ]")).ok();
        }
        rig.write(".git/commondir", "../mine");
        rig.run("", "echo ran").refused("a sandbox may have left it");
    });
}

#[test]
fn a_linked_worktree_gets_its_repository_only_if_that_points_back() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("git worktree add -q ../linked topic; mkdir ../linked/sub ../forged").ok();
        let inner = "echo two > file; git add file; git commit -qm two; ls ~/project
            for path in ../.git ~/project/.git/config ~/project/.git/hooks/x; do ! (echo >> $path) || exit; done";
        assert_eq!(
            rig.sh_with(r#"cd ../linked/sub; sandbox run -- sh -c "$INNER""#, inner).ok(),
            ""
        );
        assert_eq!(rig.sh("git log -1 --format=%s topic").ok(), "two");

        rig.sh("cd ../linked; sandbox run --read . -- sh -c 'git log && ! git branch other'").ok();
        rig.sh(
            "cd ../linked; sandbox run --read ../project -- sh -c 'git log && ! git branch other'",
        )
        .ok();

        for forgery in [
            "echo gitdir: ~/project/.git > .git",
            "echo gitdir: ~/project/.git/worktrees/linked > .git",
            "mkdir -p worktrees/x; echo gitdir: worktrees/x > .git; echo $PWD/.git > worktrees/x/gitdir; echo ~/project/.git > worktrees/x/commondir",
        ] {
            rig.sh(&format!("cd ../forged; {forgery}; sandbox run -- test ! -e ~/project/.git"))
                .ok();
        }
    });
}

#[test]
fn hooks_that_are_a_link_stay_one_and_the_host_can_still_change_the_config() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("mkdir hooks; rm -r .git/hooks; ln -s ../hooks .git/hooks").ok();
        let script = r#"sandbox run -- sh -c "$INNER" & eventually '[ -e started ]'; git config user.name Other
            eventually 'sandbox lens --json | grep -q freeze'; touch changed; wait $!"#;
        let inner = "touch started; eventually '[ -e changed ]'; git config user.name; ! { rm .git/hooks || (echo >> .git/config); } 2> /dev/null";
        let output = rig.sh_with(script, inner);
        assert_eq!((output.ok().as_str(), output.stderr.lines().count()), ("Other", 3));
        assert_has!(output.stderr, "blocked an attempt to write .git/config (read-only");
        assert_has!(output.stderr, "blocked an attempt to remove .git/hooks (");
        assert_has!(output.stderr, "/.git/config was replaced during the run");
    });
}

#[test]
fn one_run_cannot_prepare_the_repository_for_the_next() {
    with_rig(|rig| {
        repository(rig);
        rig.run("", "mkdir -p .git/modules/x/objects; touch .git/modules/x/config").ok();
        rig.run("", "! mv .git/modules/x .git/y && chmod 300 .git/modules").ok();
        rig.run("", "echo ran").refused("make it readable and searchable");
        rig.sh("chmod 700 .git/modules; chmod 0 .git").ok();
        rig.run("", "echo ran").refused("make it readable and searchable");
    });
}

#[test]
fn a_worktree_gets_no_repository_that_holds_other_checkouts_or_that_it_has_only_claimed() {
    with_rig(|rig| {
        repository(rig);
        let bare = "cd ../remote.git; git worktree add -q main; git worktree add -q topic; cd topic; sandbox run -- test ! -e ../main";
        let claim = "git worktree add -q ../reused topic; cp ../reused/.git claim; rm -r ../reused; mkdir ../reused; cd ../reused
            sandbox run -- sh -c 'cat > .git' < ../project/claim; sandbox run -- test ! -e ../project";
        for script in [bare, claim] {
            let output = rig.sh(script);
            output.ok();
            assert_has!(output.stderr, "git will not work inside");
        }
    });
}

#[test]
fn nothing_is_set_aside_through_a_link() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("mkdir -p .git/modules/m; touch .git/modules/m/config").ok();
        let script = r#"sandbox run -- sh -c "$INNER" & eventually '[ -e started ]'; rm -r .git/modules/m; touch removed; wait; ls ../remote.git"#;
        let inner = "touch started; eventually '[ -e removed ]'; ln -s ~/remote.git .git/modules/m";
        let output = rig.sh_with(script, inner).ok();
        assert!(output.contains("hooks\n") && !output.contains("from-"), "{output}");
    });
}

#[test]
fn a_hidden_file_that_git_tracks_gets_a_notice_in_every_format_of_the_index() {
    with_rig(|rig| {
        let long = "a".repeat(200);
        for (format, version) in [("sha1", 2), ("sha1", 4), ("sha256", 3)] {
            rig.sh(&format!(
                "set -e; rm -rf .git; git init -q --object-format={format}; mkdir -p web; touch .env .env.example {long} web/.env web/new
                 git add .env.example {long} web/.env; git add -N web/new; git update-index --index-version {version}"
            ))
            .ok();
            assert_has!(rig.run("", "true").stderr, "git tracks web/.env, which is hidden");
            assert_eq!(rig.sh("git rm -q --cached web/.env; sandbox run -- true").stderr, "");
        }
    });
}

#[test]
fn the_supervisor_runs_no_git_and_leaves_nothing_in_the_tree() {
    with_rig(|rig| {
        repository(rig);
        rig.write("../tools/git", "#!/bin/sh\ntouch ~/ran");
        rig.write("deep/.env", "A=1");
        let list = "find . -not -path './.git/objects/*' | sort | cksum";
        let script = format!(
            "chmod +x ~/tools/git; {list}; PATH=~/tools:$PATH sandbox run -- sh -c \"$INNER\"; {list}; test ! -e ~/ran"
        );
        let sums = rig.sh_with(&script, list).ok();
        assert_eq!(sums.lines().collect::<Vec<_>>(), [sums.lines().next().unwrap(); 3]);
        rig.sh_with(
            "cd deep; sandbox run -- sh -c \"$INNER\"",
            "git commit -q --allow-empty -m below",
        )
        .ok();
    });
}

#[test]
fn a_submodule_stays_protected_however_often_it_is_named_up_to_the_limit() {
    with_rig(|rig| {
        rig.sh("git init -q; git init -q sub; ln -s sub link").ok();
        let entries =
            |count| format!("[submodule \"a\"]\r\r\n{}path = sub\n", "path = link\n".repeat(count));
        rig.write(".gitmodules", entries(4999));
        assert_eq!(rig.run("", "test -w sub/.git/config || echo protected").ok(), "protected");
        rig.write(".gitmodules", entries(5000));
        rig.run("", "true").refused("submodules to over 5000");
    });
}
