//! Git works inside, and nothing that git on the host would run can be changed from there.

mod differential;
mod host;

use crate::assert_has;
use crate::rig::{Rig, SECRET, with_rig};

/// The project becomes a clone of `~/remote.git`, which has the branches `main` and `topic`.
fn repository(rig: &Rig) {
    let script = "set -e; git init -q -b main; git config user.name Tester; git config user.email tester@example.com
        echo one > file; git add file; git commit -qm one; git init -q --bare ../remote.git
        git remote add origin ~/remote.git; git push -q origin main main:topic";
    rig.sh(script).ok();
}

/// Writes a program at `$1` that leaves `~/ran` behind when it runs outside.
const PLANT: &str = r#"plant() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch ~/ran\n' > "$1"; chmod +x "$1"; }
    plant program; setting="[core]\nfsmonitor = $PWD/program""#;

/// Uses git outside in each checkout, as a user would, and fails if that runs a planted program.
fn assert_host_runs_nothing(rig: &Rig, after: &str) {
    let script = "for checkout in ~/linked $(find ~/project -name .git -printf '%h\n' -prune); do (cd $checkout && git status; git mine; git hash-object file
        git -c user.name=A -c user.email=a@example.com commit --allow-empty -m outside) > /dev/null 2>&1; done; test ! -e ~/ran";
    assert_eq!(rig.sh(script).status, 0, "after: {after}");
}

#[test]
fn no_config_hook_or_included_file_that_the_command_writes_takes_effect_on_the_host() {
    with_rig(|rig| {
        repository(rig);
        rig.sh(r"set -e; git -c protocol.file.allow=always submodule -q add -b main ../remote.git deps/lib; git worktree add -q ../linked topic
            git config extensions.worktreeConfig true; git config include.path ../shared.conf; git config includeIf.onbranch:main.path ../later/more.conf
            touch shared.conf; git init -q a/b/plain; git init -q a/b/other; git -C a/b/other config core.hooksPath tools/hooks
            printf '#!/bin/sh\ntouch ~/ran' > a/b/plain/.git/hooks/post-commit
            git config core.hooksPath tools/hooks; mkdir -p tools/hooks; echo true > tools/check; chmod +x tools/check
            git config core.fsmonitor ./tools/missing; git config alias.mine '!sh tools/alias.sh'; touch tools/alias.sh tools/filter
            git config filter.a.clean 'sh tools/filter'; echo '* filter=a' > .gitattributes
            ln -s ../check tools/hooks/pre-commit; cp -a ~/project ~/saved").ok();
        for attempt in [
            r#"echo "$setting" >> .git/config"#,
            r#"git config core.fsmonitor $PWD/program; git config --worktree core.fsmonitor $PWD/program"#,
            r#"echo "$setting" | tee shared.conf .git/worktrees/linked/config.worktree .git/modules/deps/lib/config > /dev/null"#,
            r#"mkdir later; echo "$setting" > later/more.conf"#,
            r#"mkdir stage; echo "$setting" > stage/more.conf; mv stage later"#,
            r#"echo "$setting" > new; mv new shared.conf; cp shared.conf new; rm .git/config; mv new .git/config"#,
            "plant tools/hooks/post-commit; plant tools/check; plant .git/modules/deps/lib/hooks/pre-commit",
            "mv tools old; plant tools/hooks/post-commit",
            r#"plant a/b/plain/.git/hooks/pre-commit; chmod +x a/b/plain/.git/hooks/post-commit; echo "$setting" >> a/b/plain/.git/config"#,
            "plant a/b/other/tools/hooks/pre-commit",
            "plant stage/hooks/pre-commit; mv stage a/b/other/tools",
            "plant tools/missing; plant tools/alias.sh; plant tools/filter",
            "git init -q new; plant new/.git/hooks/pre-commit; git -C new config core.fsmonitor $PWD/program",
            r#"git init -q /tmp/new; plant /tmp/new/.git/hooks/pre-commit; echo "$setting" >> /tmp/new/.git/config; mv /tmp/new ."#,
            r#"mkdir -p new stage/objects stage/refs; echo "$setting" > stage/config; plant stage/hooks/pre-commit; cp .git/HEAD stage; mv stage new/.git"#,
            "git worktree add -q new -b new; plant new/tools/hooks/post-commit",
        ] {
            let output = rig.run("", &format!("{PLANT}\nset -e; {attempt}"));
            assert_eq!(output.status, 0, "{attempt}");
            assert_host_runs_nothing(rig, attempt);
            rig.sh("cd; rm -rf project; cp -a saved project").ok();
        }
        for attempt in [
            "mv .git old",
            "plant stage/tools/hooks/pre-commit; mv a/b/other/.git stage",
            r#"ln a/b/plain/.git/config hard; echo "$setting" >> hard"#,
            "plant stage/pre-commit; rm -r a/b/plain/.git/hooks; ln -s $PWD/stage a/b/plain/.git/hooks",
            "plant new/tools/hooks/pre-commit; echo gitdir: ../.git > new/.git",
            r#"mkdir -p x/new/.git x/common/objects x/common/refs; echo "$setting" > x/common/config; cp .git/HEAD x/new/.git
                echo ../../common > x/new/.git/commondir; mv x y"#,
            r#"mkdir stage new; cp .git/HEAD stage; echo ../.. > stage/commondir; echo "$setting" > stage/config.worktree
                mv stage .git/worktrees/new; echo gitdir: ../.git/worktrees/new > new/.git"#,
        ] {
            rig.run("", &format!("{PLANT}\nset -e; {attempt}"));
            assert_host_runs_nothing(rig, attempt);
            rig.sh("cd; rm -rf project; cp -a saved project").ok();
        }
        // The same check does notice a program that has been planted.
        rig.sh(&format!(
            "{PLANT}\nplant tools/hooks/post-commit; git commit -q --allow-empty -m x; rm ~/ran"
        ))
        .ok();
    });
}

#[test]
fn the_private_config_and_hooks_last_and_only_tracking_reaches_the_host() {
    with_rig(|rig| {
        repository(rig);
        let script = r#"set -e; git switch -qc new; git push -qu origin new; git remote add fork ~/remote.git; git fetch -q fork
            git branch -q --track forked fork/topic; printf '#!/bin/sh\necho hook' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"#;
        let output = rig.run("--write ../remote.git", script);
        output.ok();
        assert_has!(
            output.stderr,
            ".git/config (branch.forked.merge, branch.forked.remote, remote.fork.fetch, remote.fork.url)"
        );
        assert_has!(output.stderr, ".git/hooks/pre-commit (written)");
        let show = "git remote; git for-each-ref --format='%(upstream:short)' refs/heads | grep .; git commit -q --allow-empty -m x 2>&1";
        assert_eq!(rig.sh(show).ok(), "origin\norigin/new");

        rig.sh("git remote add theirs ~/remote.git").ok();
        let output = rig.run("", show);
        assert_eq!(output.ok(), "fork\norigin\ntheirs\nfork/topic\norigin/new\nhook");
        assert_eq!(output.messages(), "");
    });
}

#[test]
fn everyday_work_beside_a_linked_worktree_gets_no_message() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("git worktree add -q ../linked topic").ok();
        let script = "set -e; git switch -qc new; echo two > file; git stash -q; git commit -q --allow-empty -m two; git rebase -q --force-rebase main
            git gc -q --prune=now; git worktree add -q side main; git worktree add -q --detach /tmp/side; git worktree remove /tmp/side; git worktree prune";
        let output = rig.run("", script);
        assert_eq!((output.status, output.messages()), (0, ""));
        rig.sh("git -C ../linked status && git -C side status && git fsck").ok();
    });
}

#[test]
fn a_masked_file_is_never_committed() {
    with_rig(|rig| {
        repository(rig);
        let real = "PORT=1\nKEY=made-up-real-key\n";
        [".env", "a b/.env.production"].iter().for_each(|path| rig.write(path, real));
        let script = "set -e; echo two > file; git status --short; git add -A; git commit -qm two; git stash -qu; git clean -fdq
            cp .env .env.off; mv .env .env.old; git add -A; git commit -q --allow-empty -m three; mv .env.old .env
            git add -f .env && exit 1; git stash --all && exit 1; git ls-tree -r --name-only HEAD";
        let output = rig.run("", script);
        assert_eq!(output.ok(), " M file\nfile");
        assert_has!(
            output.stderr,
            "read .env (git must not store a masked key file: add it outside)"
        );
        assert_eq!(
            rig.sh("git reset -q --hard; cat .env a*/.env.production").ok(),
            real.repeat(2).trim_end()
        );
    });
}

#[test]
fn a_commit_of_a_key_file_with_hidden_edits_leaves_the_edits_and_is_reported() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("echo PORT=1 > .env; git add .env; git commit -qm two; echo KEY=made-up-real-key >> .env").ok();
        let output = rig.run("", "set -e; git status --short; echo MORE=2 >> .env; git commit -qam three; git status --short");
        assert_eq!(output.ok(), "");
        assert_has!(output.stderr, ".env (changed in git");
        let outside = rig.sh("git status --short; git show :.env; cat .env").ok();
        assert_eq!(outside, " M .env\nPORT=1\nMORE=2\nPORT=1\nKEY=made-up-real-key");
    });
}

#[test]
fn the_users_config_and_hooks_are_not_lost_when_a_repository_is_moved_or_repaired() {
    with_rig(|rig| {
        rig.sh("git init -q lib; git -C lib config user.name Mine; echo mine > lib/.git/hooks/pre-push; cp -a lib ../saved").ok();
        let output =
            rig.run("", "mv lib /tmp/lib && mv /tmp/lib lib && git -C lib config user.name");
        assert_eq!(output.ok(), "Mine");
        assert_has!(
            output.stderr,
            "deleted the repository lib/.git; its config and hooks are kept in"
        );
        rig.sh("cd ~/.local/state/sandbox/private/*/deleted/*; diff config ~/saved/.git && diff -r hooks ~/saved/.git/hooks").ok();

        rig.sh("rm -r lib; cp -a ../saved lib; rm -r lib/.git/refs; sleep 0.1").ok();
        assert_has!(
            rig.run("", "chmod -R u+w lib; cd lib; git init").stderr,
            "repair that repository outside"
        );
        rig.sh("diff lib/.git/config ~/saved/.git && diff -r lib/.git/hooks ~/saved/.git/hooks")
            .ok();
    });
}

#[test]
fn the_files_that_an_alias_works_on_stay_the_users() {
    with_rig(|rig| {
        rig.sh("git init -q; git config alias.t '!make && ./app'; git config alias.l '!npx eslint index.js'; touch index.js").ok();
        rig.run("", "echo 1 > app; echo 2 > index.js").ok();
        assert_eq!(rig.sh("cat app index.js").ok(), "1\n2");
    });
}

#[test]
fn a_worktree_that_exists_only_inside_is_reported() {
    with_rig(|rig| {
        repository(rig);
        let output = rig.run("", "git worktree add -q ../side topic");
        assert_has!(output.stderr, "the worktree /mnt/home/side exists only in the sandbox");
    });
}

#[test]
fn two_runs_at_once_keep_each_others_private_changes() {
    with_rig(|rig| {
        repository(rig);
        let change = |name| format!("git config {name}.a 1; touch .git/hooks/{name}");
        let other_run = format!("sandbox run -- sh -c '{}'", change("two"));
        rig.run_with_host(
            "",
            &other_run,
            &format!("git config one.b 1; hosts_turn; {}", change("one")),
        )
        .ok();
        let show = "git config --get-regexp '^(one|two)' | sort; ls .git/hooks | grep -v sample";
        assert_eq!(rig.run("", show).ok(), "one.a 1\none.b 1\ntwo.a 1\none\ntwo");

        rig.sh("rm -r ~/.local/state/sandbox/private").ok();
        rig.run_with_host(
            "",
            &other_run,
            "git config one.a 1; hosts_turn; git config --unset one.a",
        )
        .ok();
        assert_eq!(rig.run("", show).ok(), "two.a 1\ntwo");
    });
}

#[test]
fn a_token_in_the_config_is_masked_and_the_runs_own_still_works() {
    with_rig(|rig| {
        repository(rig);
        rig.write("../git/config", "[safe]\ndirectory = *");
        rig.sh(r#"set -e; git clone -q --bare . ~/git/shop.git; git remote add web https://me:$TOKEN@api.example.com/git/shop.git
            git remote add other https://me:made-up-real-token@other.example.com/a.git; git init -q deep/er
            git -C deep/er config http.https://ci.example.com/.extraheader "AUTHORIZATION: basic $(printf x-access-token:made-up-real-token | base64)""#).ok();
        let before = rig.read(".git/config");
        let script = "git remote -v; cat .git/config; git -C deep/er config --get-regexp extraheader | cut -d' ' -f4 | base64 -d
            git fetch -q web && git switch -qc new && git branch -qu web/main";
        let output = rig.run(SECRET, script).ok();
        assert!(!output.contains("made-up"), "{output}");
        assert_has!(output, "x-access-token:sandbox");
        let sent = rig.https.headers("authorization").pop().unwrap();
        assert_eq!(sent, format!("Basic {}", rig.sh("printf me:$TOKEN | base64").ok()));
        assert_eq!(
            rig.read(".git/config"),
            before + "[branch \"new\"]\n\tremote = web\n\tmerge = refs/heads/main\n"
        );
    });
}

#[test]
fn a_file_that_would_redirect_git_is_refused_or_set_aside() {
    with_rig(|rig| {
        repository(rig);
        let output = rig.run("", "! echo ../mine > .git/commondir");
        assert_has!(output.stderr, "create .git/commondir (git on the host would take a config");
        for (script, path) in [
            ("cp .git/HEAD HEAD", "HEAD"),
            ("mkdir a b; echo gitdir: ../b > a/.git; chmod 0 a", "a/.git"),
        ] {
            rig.run("", script).refused(&format!("/mnt/home/project/{path}.from-"));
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
            echo >> ~/project/.git/hooks/x; ! (echo >> ../.git)";
        assert_eq!(
            rig.sh_with(r#"cd ../linked/sub; sandbox run -- sh -c "$INNER""#, inner).ok(),
            ""
        );
        assert_eq!(rig.sh("test ! -e .git/hooks/x && git log -1 --format=%s topic").ok(), "two");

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
fn hooks_that_are_a_link_stay_one() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("mkdir hooks; rm -r .git/hooks; ln -s ../hooks .git/hooks").ok();
        let output =
            rig.run("", &format!("{PLANT}\nplant .git/hooks/pre-commit && ! rm .git/hooks"));
        output.ok();
        assert_has!(output.stderr, "blocked an attempt to remove .git/hooks (");
        assert_host_runs_nothing(rig, "a hook behind a link");
    });
}

#[test]
fn hooks_that_the_users_global_config_would_run_cannot_be_written_before_their_repository() {
    with_rig(|rig| {
        rig.sh("git config --global core.hooksPath .githooks").ok();
        for attempt in [
            "plant a/.githooks/pre-commit; git init -q a",
            "plant b/.githooks/pre-receive; git init -q --bare b",
            "plant stage/pre-commit; mkdir c; ln -s ../stage c/.githooks; git init -q c",
            "rm -r a/.git; git init -q a",
        ] {
            let output = rig.run("", &format!("{PLANT}\n{attempt}"));
            assert_has!(output.stderr, "make the repository outside");
            assert_host_runs_nothing(rig, attempt);
        }
        for attempt in [
            "git init -q d; plant d/.githooks/pre-commit",
            "git init -q /tmp/e; plant /tmp/e/.githooks/pre-commit; mv /tmp/e .",
            "git init -q /tmp/f; plant f/.githooks/pre-commit; mv /tmp/f/.git f",
            "git init -q g; plant h/.githooks/pre-commit; mv g/.git h",
        ] {
            rig.run("", &format!("{PLANT}\n{attempt}"));
            assert_host_runs_nothing(rig, attempt);
        }
        rig.run("", "mkdir -p empty/.githooks; git init -q empty; git clone -q empty clone").ok();
        rig.sh("git config --global core.hooksPath hooks; git config --global alias.t '!./test.sh'
            mkdir mine; echo true > mine/test.sh; sleep 0.1")
            .ok();
        rig.run("", "git init -q mine && git init -q --bare bare").ok();
        let output = rig.run("", &format!("{PLANT}\nplant i/test.sh; git init -q i"));
        assert_has!(output.stderr, "make the repository outside");
    });
}

#[test]
fn one_run_cannot_prepare_the_repository_for_the_next() {
    with_rig(|rig| {
        repository(rig);
        rig.run("", "mkdir -p .git/modules/x/objects; touch .git/modules/x/config").ok();
        rig.run("", "chmod 300 .git/modules").ok();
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
        rig.run("", "grep -q sub/.git/config /proc/self/mountinfo").ok();
        rig.write(".gitmodules", entries(5000));
        rig.run("", "true").refused("submodules to over 5000");
    });
}
