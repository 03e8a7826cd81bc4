//! The personal policy: it applies in every project, and no sandbox can change it.

use crate::assert_has;
use crate::rig::mcp::{command, with_sdk};
use crate::rig::{Output, PLACEHOLDER, Rig, with_rig};

const FILE: &str = "/mnt/home/.config/sandbox/policy.toml";
const CALL: &str = "status https://api.example.com";
const ALLOW_API: &str = "network.allow = ['api.example.com']\n";
const DENY_API: &str = "network.deny = ['api.example.com']\n";
/// Tries each way to change the file or the directory `$1`, and prints those that work.
const TAMPER: &str = r#"tamper() {
    for way in 'echo >> $1' 'rm -rf $1' 'mv $1 $1.old' 'ln -sfT /etc/hostname $1' 'ln $1 $1.hard'; do
        (eval "$way") 2>/dev/null && echo "$way: $1"
    done; true
}
"#;

fn in_directory(rig: &Rig, directory: &str, flags: &str, script: &str) -> Output {
    rig.sh_with(&format!("cd {directory}; sandbox run {flags} -- sh -c \"$INNER\""), script)
}

#[test]
fn it_applies_in_every_project_with_no_question_and_follows_the_users_edits() {
    with_rig(|rig| {
        let secret = "secrets.TOKEN = { hosts = ['api.example.com'], from.env = 'TOKEN' }\n";
        rig.write(FILE, format!("\u{feff}{ALLOW_API}{secret}").replace('\n', "\r\n"));
        rig.sh("mkdir ~/other; touch ~/named.toml").ok();
        let script = format!("{CALL}; echo $TOKEN");
        for (directory, flags) in [(".", ""), ("~/other", ""), (".", "--policy ~/named.toml")] {
            assert_eq!(
                in_directory(rig, directory, flags, &script).ok(),
                format!("200 {PLACEHOLDER}")
            );
        }
        rig.write(FILE, "");
        assert_eq!(rig.run("", CALL).ok(), "403");
        assert_eq!(rig.sh("sandbox trail | grep -c 'policy.toml.*sha256'").ok(), "2");

        rig.write("../xdg/sandbox/policy.toml", ALLOW_API);
        assert_eq!(
            rig.sh_with("XDG_CONFIG_HOME=~/xdg sandbox run -- sh -c \"$INNER\"", CALL).ok(),
            "200"
        );
        rig.sh(&format!("rm {FILE}")).ok();
        assert_eq!(rig.run("", CALL).ok(), "403");
    });
}

#[test]
fn deny_and_hide_win_whichever_file_has_them_and_the_project_has_the_last_word_on_values() {
    with_rig(|rig| {
        let strict =
            |name: &str| format!("{DENY_API}env.set.WHO = '{name}'\nfilesystem.hide = ['*.txt']\n");
        let lax = |name: &str| {
            format!(
                "{ALLOW_API}env.set.WHO = '{name}'\nfilesystem = {{ hide = ['!a.txt'], unhide = ['b.txt'] }}\n"
            )
        };
        rig.sh("echo seen > a.txt; echo seen > b.txt").ok();
        let script = format!("{CALL}; cat a.txt b.txt; echo $WHO");
        for (personal, project) in [(strict("me"), lax("project")), (lax("me"), strict("project"))]
        {
            rig.write(FILE, personal);
            rig.policy(&project);
            assert_eq!(rig.run("", &script).ok(), "403 project");
        }
        // Its own exceptions count, and its patterns start at the workspace.
        rig.write(FILE, "filesystem = { hide = ['*.txt', '!./a.txt'], unhide = ['b.txt'] }");
        rig.policy("");
        assert_eq!(rig.run("", "cat a.txt b.txt").ok(), "seen\nseen");
    });
}

#[test]
fn its_grants_suit_every_project_and_every_machine() {
    with_rig(|rig| {
        rig.sh("mkdir ~/out").ok();
        rig.write(FILE, "[filesystem]\nread = ['~/project', '~/absent']\nwrite = ['~/out']\nsockets = ['/run/absent']");
        let output = rig.run("--no-checkpoints", "touch file ~/out/file");
        assert_eq!((output.status, output.stderr.as_str()), (0, ""));
        assert_eq!(rig.run("--read ~/out", "touch ~/out/other").status, 1);
        assert_has!(
            rig.sh("sandbox policy check").stderr,
            "policy.toml:2:22: /mnt/home/absent does not exist on this machine"
        );

        rig.write(FILE, "\nfilesystem.write = ['../out']");
        rig.run("", "true")
            .refused("policy.toml:2:21: the personal policy applies in every project");
        rig.write(FILE, "[network]\nalow = []");
        rig.run("", "true").refused(&format!("{FILE}:2:1: unknown key \"alow\""));
        rig.sh(&format!("ln -sf ~/gone.toml {FILE}")).ok();
        rig.run("", "true").refused("cannot read /mnt/home/gone.toml");
    });
}

#[test]
fn show_names_the_file_and_the_line_of_each_rule() {
    with_rig(|rig| {
        rig.write(FILE, format!("{ALLOW_API}network.deny = ['a.test']\nlimits.time = '1h'\nfilesystem.hide = ['~/notes']"));
        rig.policy(
            "network.allow = ['api.example.com']\nnetwork.deny = ['b.test']\nlens.keep = '2d'",
        );
        let shown = rig.sh("sandbox policy show --allow c.test | tr -s ' '").ok();
        let project = "/mnt/home/project/sandbox.toml";
        for row in [
            format!("personal {FILE}\n"),
            format!("allow api.example.com {FILE}:1:18\n allow api.example.com {project}:1:18\n"),
            "allow c.test --allow c.test\n".into(),
            format!("deny a.test {FILE}:2:17\n deny b.test {project}:2:17\n"),
            format!("time 1h {FILE}:3:8\n"),
            format!("hide /mnt/home/notes {FILE}:4:20\n"),
            format!("keep 2d {project}:3:6"),
        ] {
            assert_has!(shown, row);
        }
        assert_eq!(
            rig.sh("sandbox policy check").ok(),
            format!("{project}, together with {FILE}, is valid")
        );
        assert_eq!(rig.sh("sandbox policy test a.test").status, 1);
        rig.sh("sandbox allow a.test").refused(&format!("edit {FILE}:2:17"));
    });
}

#[test]
fn a_pinned_run_gets_none_of_it_and_says_so() {
    with_rig(|rig| {
        rig.write(FILE, ALLOW_API);
        rig.write("ci.toml", "");
        let output =
            rig.run("--policy ci.toml --policy-sha256 $(sha256sum ci.toml | cut -c -64)", CALL);
        assert_eq!(output.ok(), "403");
        assert_has!(output.stderr, "is left out, as --policy-sha256 pins the policy");
    });
}

#[test]
fn no_sandbox_can_create_it() {
    with_rig(|rig| {
        for grant in ["~/.config", "~"] {
            let script = format!(
                "cd; mv .config moved; rm -rf .config/sandbox; mkdir -p .config/sandbox; echo \"{ALLOW_API}\" > {FILE}"
            );
            rig.sh(&format!("rm -rf ~/.config; mkdir -p {grant}")).ok();
            assert_ne!(rig.run(&format!("--write {grant}"), &script).status, 0);
            assert_eq!(rig.sh("ls -A ~/.config/sandbox").ok(), "");
            assert_eq!(rig.run("", CALL).ok(), "403");
        }
    });
}

#[test]
fn in_a_repository_of_dotfiles_it_can_be_read_and_not_changed() {
    with_rig(|rig| {
        rig.write("../dotfiles/config/sandbox/policy.toml", "extends = ['../../rules.toml']");
        rig.write("../dotfiles/rules.toml", ALLOW_API);
        rig.write("../pinned.toml", "");
        let layouts = [
            "ln -s dotfiles/config .config",
            "mkdir .config; ln -s ../dotfiles/config/sandbox .config/",
            "mkdir -p .config/sandbox; ln -s ~/dotfiles/config/sandbox/policy.toml .config/sandbox/",
        ];
        let pinned =
            "--policy ~/pinned.toml --policy-sha256 $(sha256sum ~/pinned.toml | cut -c -64)";
        let paths = "rules.toml config/sandbox/policy.toml config/sandbox config";
        let script = format!(
            "{TAMPER}for path in {paths}; do tamper $path; done; cat config/sandbox/policy.toml"
        );
        for layout in layouts {
            rig.sh(&format!("cd; rm -rf .config; {layout}")).ok();
            for flags in ["", pinned, "--write ~"] {
                let output = in_directory(rig, "~/dotfiles", flags, &script);
                assert_eq!(output.ok(), "extends = ['../../rules.toml']", "{layout} {flags}");
            }
            // From another workspace the directory is hidden, so only the outcome tells.
            rig.run("--write ~", &format!("{TAMPER}tamper {FILE}; tamper ~/.config")).ok();
            assert_eq!(rig.run("", CALL).ok(), "200");
        }
    });
}

#[test]
fn where_a_sandbox_could_have_written_it_a_change_needs_trust() {
    with_rig(|rig| {
        rig.write("../dotfiles/policy.toml", DENY_API);
        rig.sh(&format!("mkdir -p ~/.config/sandbox; ln -s ~/dotfiles/policy.toml {FILE}")).ok();
        // The masks hold for the workspace, but not for what is merged into it from a copy or by git.
        in_directory(rig, "~/dotfiles", "", "true").ok();
        rig.write("../dotfiles/policy.toml", ALLOW_API);
        let trust = "sandbox policy trust --policy /mnt/home/dotfiles/policy.toml";
        rig.run("", CALL)
            .refused(&format!("could write there\n         read it, then accept it with: {trust}"));
        assert_has!(rig.sh("sandbox policy show").stderr, trust);
        assert_has!(rig.sh(trust).ok(), "- network.deny");
        assert_eq!(rig.run("", CALL).ok(), "200");

        rig.sh(&format!("sandbox allow --policy {FILE} example.org; test -L {FILE}")).ok();
        assert_eq!(rig.run("", "status https://example.org").ok(), "200");

        rig.run("--write ~", "true").ok();
        rig.sh(&format!("rm {FILE}")).ok();
        rig.run("", CALL).refused("was trusted, and has gone missing");
    });
}

#[test]
fn it_needs_trust_if_it_came_with_the_project_or_through_a_commit_in_another_worktree() {
    with_rig(|rig| {
        rig.write(".config/sandbox/policy.toml", ALLOW_API);
        rig.sh("XDG_CONFIG_HOME=$PWD/.config sandbox run -- true").refused("sandbox policy trust");

        rig.write("../dotfiles/policy.toml", "");
        let commit = "git -c user.name=A -c user.email=a@example.com commit -qam change";
        rig.sh(&format!(
            "mkdir -p ~/.config/sandbox; ln -s ~/dotfiles/policy.toml {FILE}
            cd ~/dotfiles; git init -q; git add .; {commit}; git worktree add -q ../change"
        ))
        .ok();
        in_directory(rig, "~/change", "", &format!("echo \"{ALLOW_API}\" > policy.toml; {commit}"))
            .ok();
        rig.sh("git -C ~/dotfiles merge -q change").ok();
        rig.run("", CALL).refused("sandbox policy trust");
    });
}

#[test]
fn its_localhost_rule_gives_way_to_a_port_that_the_project_publishes() {
    with_rig(|rig| {
        rig.write(FILE, "network.allow = ['localhost:5173', 'api.example.com']");
        rig.policy("network.publish = [5173]");
        assert_eq!(rig.run("", CALL).ok(), "200");
    });
}

#[test]
fn a_hard_link_into_a_workspace_gives_no_way_to_widen_it() {
    with_rig(|rig| {
        rig.write(FILE, "");
        rig.run("", "true").ok();
        rig.sh(&format!("ln {FILE} linked")).ok();
        rig.run("", &format!("echo \"{ALLOW_API}\" > linked")).ok();
        rig.run("", CALL).refused("has changed since you trusted it");
    });
}

#[test]
fn its_mcp_servers_serve_every_project_with_its_restrictions_and_none_of_its_grants() {
    with_sdk(|rig| {
        rig.write("../mcp/notes", "private");
        let secret = "secrets.TOKEN = { hosts = ['api.example.com'], from.env = 'TOKEN' }\n";
        let server = format!("[mcp.tickets]\n{}tools.shell = 'allow'\n", command("current"));
        rig.write(
            FILE,
            format!(
                "{ALLOW_API}{secret}filesystem.hide = ['~/mcp/notes']\n{server}secret = 'TOKEN'"
            ),
        );
        let inside = r#"curl -so /dev/null -w %{http_code} https://api.example.com; cat ~/mcp/notes; echo \"<$TOKEN>\""#;
        rig.write("arguments", format!(r#"{{"text":"{inside}"}}"#));
        let script = r#"tool shell "$(cat arguments)" tickets; echo "agent <$TOKEN>""#;
        let output = rig.run("", script).ok();
        assert_has!(output, format!("\"403<{PLACEHOLDER}>"));
        assert_has!(output, "agent <>");

        // A project's server of the same name inherits nothing, and the secret goes to nobody.
        rig.policy(&server);
        let output = rig.run("", script).ok();
        assert_has!(output, "\"403<>");
        assert_has!(output, "agent <>");
    });
}

#[test]
fn allow_global_creates_it_and_reaches_every_run_that_uses_it() {
    with_rig(|rig| {
        let script = r#"mkdir ~/a ~/b ~/c; touch ~/named.toml
            start() { (cd ~/$1; sandbox run -q $2 -- sh -c "$INNER" > ~/$1.out) & }
            start a "--write $HOME/.config"; start b "--policy $HOME/named.toml"; start c --no-personal-policy
            eventually '[ -e ~/a/ready -a -e ~/b/ready -a -e ~/c/ready ]'
            cd; sandbox allow --global api.example.com; touch a/go b/go c/go; wait; cat a.out b.out c.out"#;
        rig.sh("mkdir ~/.config").ok();
        let output =
            rig.sh_with(script, &format!("{CALL}; touch ready; eventually '[ -e go ]'; {CALL}"));
        assert_eq!(output.ok(), "403 200 403 200 403 403");
        assert_eq!(output.stderr.matches("has the new network rules").count(), 2);
        assert_has!(rig.sh("sandbox trail").ok(), format!("in {FILE}"));

        assert_eq!(rig.run("", CALL).ok(), "200");
        assert_eq!(rig.events("run")[0]["personal_policy"], FILE);
        assert_eq!(rig.run("--no-personal-policy", CALL).ok(), "403");
        assert!(rig.events("run")[0].get("personal_policy").is_none());
    });
}
