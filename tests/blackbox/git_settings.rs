//! The user's git settings, filters and hooks apply inside as outside, and no token goes with them.

use crate::assert_has;
use crate::rig::{KEY, Output, Rig, with_rig};

const IDENTITY: &str = "[user]\nname = Tester\nemail = tester@example.com\n";
/// What the shell tool of Gemini CLI 0.72 does to git's variables.
const GEMINI_SHELL: &str = r#"export GIT_CONFIG_SYSTEM=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_TERMINAL_PROMPT=0 GIT_ASKPASS=
    n=${GIT_CONFIG_COUNT:-0}
    for pair in credential.helper= core.fsmonitor= core.hooksPath= core.sshCommand= core.pager=cat core.editor= sequence.editor=; do
        export GIT_CONFIG_KEY_$n=${pair%=*} GIT_CONFIG_VALUE_$n=${pair#*=}; n=$((n + 1))
    done
    export GIT_CONFIG_COUNT=$n"#;

/// Gives the user an identity and these settings, and makes the project a repository.
fn set_up(rig: &Rig, settings: &str) {
    rig.write("../.gitconfig", format!("{IDENTITY}{settings}\n"));
    rig.sh("git init -qb main").ok();
}

fn write_program(rig: &Rig, path: &str, body: &str) {
    rig.write(path, format!("#!/bin/sh\n{body}\n"));
    rig.sh(&format!("chmod +x {path}")).ok();
}

/// Runs a script inside, with `prefix` before the word `sandbox`.
fn run_with(rig: &Rig, prefix: &str, flags: &str, script: &str) -> Output {
    rig.sh_with(&format!("{prefix} sandbox run {flags} -- sh -c \"$INNER\""), script)
}

#[test]
fn the_users_settings_give_the_same_results_inside_as_outside() {
    with_rig(|rig| {
        set_up(
            rig,
            "[alias]\nlast = log -1 --format='%an %s'\nhi = \"!f() { echo \\\"hi $1\\\"; }; f\"\n\
             [push]\nautoSetupRemote\n[init]\ndefaultBranch = trunk\n[diff]\nnoprefix = true\n\
             [status]\nshort = true\n[rerere]\nenabled = 1\n[commit]\ntemplate = ~/message\n\
             [url \"/tmp/\"]\ninsteadOf = here:\n[includeIf \"gitdir:./project/\"]\npath = work.inc",
        );
        rig.write("../work.inc", "[core]\nabbrev = 17");
        rig.write("../message", "from the template");
        rig.write("../.config/git/config", "[pull]\nrebase = true");
        rig.write("../.config/git/attributes", "*.txt eol=crlf");
        rig.write("../.config/git/ignore", "*.private");
        rig.write("../system", "[merge]\nff = only");
        let script = r#"set -e; git config core.abbrev; cd $(mktemp -d); git init -q; git config core.abbrev || true
            touch a.private; echo 1 >a; git status; git add a; GIT_EDITOR='sed -i s/from/after/' git commit -q
            echo 2 >a; git diff; git last; git hi you; git branch; git check-attr eol a.txt
            git ls-remote --get-url here:x; git config --global user.email; git config --system merge.ff
            git config pull.rebase; git config push.default || git config branch.autoSetupMerge || echo defaults
            HOME=/nowhere git config user.name || echo nobody"#;
        let system = "export GIT_CONFIG_SYSTEM=~/system;";
        let outside = rig.sh_with(&format!("{system} sh -c \"$INNER\""), script).ok();
        assert_has!(outside, "Tester after the template\nhi you\n* trunk\na.txt: eol: crlf");
        let inside = run_with(rig, system, "", script);
        assert_eq!((inside.ok(), inside.stderr), (outside, String::new()));
    });
}

#[test]
fn a_global_setting_that_is_made_inside_stays_until_the_user_changes_it() {
    with_rig(|rig| {
        set_up(rig, "[core]\nabbrev = 9");
        let change = "git config --global user.name Agent; git config --global alias.s status
            git config --global --unset user.email";
        rig.run("", change).ok();
        let show = "for name in user.name alias.s user.email core.abbrev; do git config $name; done | xargs";
        assert_eq!(rig.run("", show).ok(), "Agent status tester@example.com 9");
        assert_eq!(rig.sh(show).ok(), "Tester tester@example.com 9");
        rig.sh("git config --global user.name Renamed; git config --global --unset core.abbrev")
            .ok();
        assert_eq!(rig.run("", show).ok(), "Renamed status tester@example.com");

        rig.write("../notes", "untouched");
        for damage in ["echo '[' >~/.gitconfig", "ln -sf ~/notes ~/.gitconfig"] {
            rig.run("", damage).ok();
            assert_eq!(rig.run("", show).ok(), "Renamed tester@example.com");
        }
        assert_eq!(rig.read("../notes"), "untouched");
        assert_eq!(rig.run("--read ~/.gitconfig", show).ok(), "Renamed tester@example.com");
        assert_eq!(rig.run("", show).ok(), "Renamed tester@example.com");
    });
}

#[test]
fn gc_leaves_worktrees_alone_whatever_the_user_has_set() {
    with_rig(|rig| {
        set_up(rig, "[gc]\nworktreePruneExpire = now");
        let script =
            "git commit -q --allow-empty -m one; git worktree add -q /tmp/side; rm -r /tmp/side
            git gc -q; ls .git/worktrees";
        assert_eq!(rig.run("", script).ok(), "side");
    });
}

#[test]
fn no_token_in_the_users_or_the_systems_config_goes_inside() {
    with_rig(|rig| {
        let settings = format!(
            "[url \"https://me:hunter@example.com/\"]\ninsteadOf = short:\n\
             [http]\nextraHeader = Authorization: hunter\nproxy = me:hunter@proxy\n\
             [credential]\nhelper = !echo hunter\n[sendemail]\nsmtpPass = hunter\n[github]\ntoken = hunter\n\
             [tracker]\npw = hunter\n[user]\npassword = hunter\n[lfs]\nurl = https://me:hunter@example.com\n\
             [alias]\npost = !curl example.com/{KEY}\n[filter \"crypt\"]\nclean = openssl enc -k hunter\n\
             [includeIf \"hasconfig:remote.*.url:https://hunter@example.com/**\"]\npath = other"
        );
        set_up(rig, &settings);
        rig.sh_as_root(
            "mount -t tmpfs -o mode=755 tmpfs /opt; echo \"$INNER\" | tail -n2 >/opt/gitconfig",
            "[http]\nextraHeader = hunter",
        )
        .ok();
        let script = "git config --list | cat - /opt/gitconfig ~/.gitconfig* /.sandbox/git* | grep -e hunter -e made-up
            git ls-remote --get-url short:a; git post || echo no alias
            echo '* filter=crypt' >.gitattributes; git add . || echo no filter";
        let output = run_with(rig, "GIT_CONFIG_SYSTEM=/opt/gitconfig", "", script);
        assert_eq!(output.ok(), "https://example.com/a\nno alias\nno filter");
        assert_has!(output.stderr, "git inside does not get lfs.url from");
        assert_has!(output.stderr, "this command of your git config stays outside");
        assert!(!output.stderr.contains("hunter"), "{output:?}");
    });
}

#[test]
fn a_config_that_a_sandbox_could_write_picks_nothing_to_show() {
    with_rig(|rig| {
        set_up(rig, "[include]\npath = project/shared.inc");
        rig.write("../private/notes", "for my eyes");
        let plant = "printf '[core]\nhooksPath = ~/private\n[commit]\ntemplate = ~/private/notes\n[init]\ntemplateDir = ~/private' >shared.inc";
        rig.run("", plant).ok();
        let output = rig.run("", "grep -rs --exclude-dir=bin 'my eyes' ~/private /.sandbox; true");
        assert_eq!(output.ok(), "");
        assert_eq!(output.stderr.matches("a sandbox could have written that setting").count(), 3);
    });
}

#[test]
fn lfs_stores_a_pointer_installs_its_hooks_and_pushes_the_object() {
    with_rig(|rig| {
        set_up(rig, "");
        // Debian's package also sets the filter up for the whole system.
        let only_user = "export GIT_CONFIG_NOSYSTEM=1;";
        rig.sh(&format!(
            "{only_user} git lfs install --skip-repo; git init -q --bare ~/remote.git
            git remote add origin file://$HOME/remote.git; head -c 3000000 /dev/urandom >large.bin"
        ))
        .ok();
        let script = "set -e; git lfs install >&2; git lfs track '*.bin' >&2; test -x .git/hooks/pre-push
            git add -A; git commit -qm large; git push -qu origin main >&2; git cat-file -p HEAD:large.bin | tail -n1";
        assert_eq!(run_with(rig, only_user, "--write ~/remote.git", script).ok(), "size 3000000");
        let check = "git status --short; git clone -qb main file://$HOME/remote.git ~/copy; cmp large.bin ~/copy/large.bin";
        assert_eq!(rig.sh(check).ok(), "");
    });
}

#[test]
fn a_filter_runs_or_the_command_fails_with_the_reason() {
    with_rig(|rig| {
        set_up(
            rig,
            "[filter \"visible\"]\nclean = tr a-z A-Z\n[filter \"hidden\"]\nclean = upper %f\nrequired = false\n\
             [filter \"script\"]\nclean = sh ~/100%%/upper\n[filter \"missing\"]\nclean = no-such-program",
        );
        write_program(rig, "../100%/upper", "tr a-z A-Z");
        let add = |filter: &str, flags: &str| {
            let script = format!(
                "set -e; echo '{filter} filter={filter}' >.gitattributes; echo raw >{filter}; git add {filter}
                rm {filter}; git checkout -q {filter}; cat {filter}"
            );
            run_with(rig, "PATH=~/100%:$PATH", flags, &script)
        };
        assert_eq!(add("visible", "").ok(), "RAW");
        assert_eq!(add("missing", "").ok(), "raw");
        assert_eq!(add("hidden", "").ok(), "RAW");
        rig.sh("git rm -q --cached hidden").ok();
        rig.policy("filesystem.toolchains = false");
        for (filter, reason) in
            [("hidden", "a git filter needs /mnt/home/100%/upper"), ("script", "100%/upper")]
        {
            let refused = add(filter, "");
            assert_eq!(
                (refused.status, rig.sh(&format!("git ls-files {filter}")).ok()),
                (128, "".into())
            );
            assert_has!(refused.stderr, reason);
            assert_eq!(add(filter, "--read ~/100%").ok(), "RAW");
        }
    });
}

#[test]
fn the_users_global_hooks_run_inside() {
    with_rig(|rig| {
        let commit = "git commit -q --allow-empty -m one 2>&1";
        set_up(rig, "[core]\nhooksPath = tools/hooks");
        write_program(rig, "tools/hooks/pre-commit", "echo relative");
        assert_eq!(rig.run("", commit).ok(), "relative");

        set_up(rig, "[core]\nhooksPath = ~/.hooks");
        write_program(rig, "../dotfiles/hooks/pre-commit", ". \"$(dirname $0)/lib/shared\"");
        rig.write("../dotfiles/hooks/lib/shared", "echo absolute");
        rig.write("../dotfiles/hooks/.git/config", KEY);
        rig.write("../dotfiles/other", KEY);
        write_program(rig, "../dotfiles/check", "echo linked");
        rig.sh("ln -s dotfiles/hooks ~/.hooks; ln -s ~/dotfiles/check ~/.hooks/commit-msg").ok();
        let output = rig.run("", commit);
        assert_eq!((output.ok(), output.messages()), (rig.sh(commit).ok(), ""));
        assert_eq!(output.stdout, "absolute\nlinked\n");
        let pry = "grep -Rs made-up ~/.hooks ~/dotfiles; ! touch ~/.hooks/post-commit";
        assert_eq!(rig.run("", pry).ok(), "");
    });
}

#[test]
fn a_new_repository_gets_the_hooks_of_the_users_template() {
    with_rig(|rig| {
        rig.sh("git init -q ~/seed; mkdir ~/template; cp -r ~/seed/.git/hooks ~/template").ok();
        write_program(rig, "../template/hooks/post-commit", "echo from the template");
        set_up(rig, "[init]\ntemplateDir = ~/template");
        let output =
            rig.run("", "git init -q /tmp/a; git -C /tmp/a commit -q --allow-empty -m one 2>&1");
        assert_eq!((output.ok().as_str(), output.stderr.as_str()), ("from the template", ""));
    });
}

#[test]
fn hooks_that_may_hold_a_token_stay_out_and_the_user_is_told() {
    with_rig(|rig| {
        set_up(rig, "[core]\nhooksPath = ~/hooks");
        write_program(rig, "../hooks/post-commit", &format!("echo ran; : {KEY}"));
        write_program(rig, ".git/hooks/post-commit", "echo the wrong hook");
        let commit = "git commit -q --allow-empty -m one 2>&1; ls ~/hooks 2>/dev/null | cat";
        let output = rig.run("", commit);
        assert_eq!(output.ok(), "");
        assert_has!(
            output.stderr,
            "core.hookspath, as /mnt/home/hooks/post-commit may hold a token"
        );
        assert_has!(output.stderr, "--read /mnt/home/hooks");
        let granted = rig.run("--read ~/hooks", commit);
        assert_eq!((granted.ok().as_str(), granted.messages()), ("ran\npost-commit", ""));

        rig.write("../.ssh/id", "private");
        rig.sh("ln -sf ~/.ssh/id ~/hooks/post-commit").ok();
        let output = rig.run("", "cat ~/.ssh/id ~/hooks/* 2>/dev/null; true");
        assert_eq!(output.ok(), "");
        assert_has!(output.stderr, "is not safe to show unasked");
    });
}

#[test]
fn commit_and_push_work_in_gemini_clis_shell() {
    with_rig(|rig| {
        set_up(rig, "");
        rig.write("../git/config", "[safe]\ndirectory = *");
        rig.sh(
            "git init -q --bare ~/git/a.git; git remote add origin ssh://git@github.com/git/a.git",
        )
        .ok();
        let script = format!(
            "{GEMINI_SHELL}; set -e; git commit -q --allow-empty -m one; git push -q origin main
            unset GH_TOKEN; git push -q origin main:other"
        );
        run_with(rig, "GH_TOKEN=$TOKEN", "--preset github", &script).ok();
        assert_eq!(rig.sh("git -C ~/git/a.git log --format='%an %s' other").ok(), "Tester one");
        let login = rig.sh("printf x-access-token:$TOKEN | base64").ok();
        let mut logins = rig.https.headers("authorization");
        logins.retain(|login| !login.is_empty());
        logins.dedup();
        assert_eq!(logins, [format!("Basic {login}")]);
    });
}

#[test]
fn every_spelling_of_a_github_remote_becomes_https() {
    with_rig(|rig| {
        set_up(rig, "[url \"git@github.com:\"]\ninsteadOf = https://github.com/\ninsteadOf = gh:");
        let starts = "git@github.com: git@github.com:/ ssh://git@github.com/ ssh://git@github.com:22/ \
            git+ssh://git@github.com/ ssh://git@ssh.github.com:443/ https://github.com/ gh:";
        let script =
            format!("for s in {starts}; do git ls-remote --get-url ${{s}}a/b; done | uniq");
        let output = run_with(rig, "GH_TOKEN=$TOKEN", "--preset github", &script);
        assert_eq!(output.ok(), "https://github.com/a/b");
        // With no SSH agent, a rule that turns HTTPS into SSH could only break the URL.
        let script =
            "git ls-remote --get-url https://github.com/a/b; git ls-remote --get-url gh:a/b";
        assert_eq!(rig.run("", script).ok(), "https://github.com/a/b\ngit@github.com:a/b");
    });
}
