//! git with a remote over HTTPS and SSH, the user's identity, and signing.

use crate::assert_has;
use crate::rig::{KEY, Rig, with_rig};

const IDENTITY: &str = "[user]\nname = Tester\nemail = tester@example.com\n";
const CLONE_AND_PUSH: &str = r#"set -e; git clone -q $URL work 2>/dev/null; cd work; git switch -qc topic
    git commit -q --allow-empty -m inside; git push -qu origin topic"#;
/// Runs the rest with an agent that holds `~/.ssh/key`.
const WITH_AGENT: &str =
    "export SSH_AUTH_SOCK=/tmp/agent; eval $(ssh-agent -a $SSH_AUTH_SOCK) >/dev/null
    trap 'ssh-agent -k >/dev/null' EXIT; ssh-add -q ~/.ssh/key";

fn remote(rig: &Rig) {
    rig.write("../.gitconfig", IDENTITY);
    rig.write("../git/config", "[safe]\ndirectory = *");
    rig.sh(
        "git init -q --bare ~/git/a.git; mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/key",
    )
    .ok();
}

#[test]
fn git_clones_and_pushes_over_https_with_a_placeholder() {
    with_rig(|rig| {
        remote(rig);
        rig.run(
            "--secret TOKEN@git.example.com",
            &format!("URL=https://me:$TOKEN@git.example.com/git/a.git; {CLONE_AND_PUSH}"),
        )
        .ok();
        assert_eq!(rig.sh("git -C ~/git/a.git log topic --format='%an %s'").ok(), "Tester inside");
        let login = rig.sh("printf me:$TOKEN | base64").ok();
        assert_eq!(rig.https.headers("authorization").pop().unwrap(), format!("Basic {login}"));
    });
}

#[test]
fn ssh_takes_its_config_knows_the_users_hosts_and_logs_in_through_a_granted_agent() {
    with_rig(|rig| {
        remote(rig);
        let system = "set -e; echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start; mount -t tmpfs -o mode=755 tmpfs /etc/ssh; cd /etc/ssh
            mkdir conf.d; echo 'Include conf.d/*.conf' >ssh_config; echo 'Include /etc/ssh/more' >conf.d/a.conf
            printf 'Host forge\nHostName git.example.com\nBatchMode yes\n' >more";
        rig.sh_as_root(system, "").ok();
        rig.sh("cd ~/.ssh; cp key.pub authorized_keys; echo git.example.com $(dropbearkey -t ed25519 -f host | grep ^ssh-) >known_hosts
            dropbear -r ~/.ssh/host -P /tmp/pid -p 203.0.113.10:22 >/dev/null 2>&1; eventually 'test -s /tmp/pid'").ok();
        let start = format!("{WITH_AGENT}; sandbox run -- sh -c \"$INNER\"");
        let work = format!("URL=forge:git/a.git; ls ~/.ssh; {CLONE_AND_PUSH}");
        rig.policy("network.allow = ['git.example.com:22']");
        assert_has!(rig.sh_with(&start, "ssh forge true").stderr, "Permission denied");
        rig.policy(
            "network.allow = ['git.example.com:22']\nfilesystem.sockets = ['$SSH_AUTH_SOCK']",
        );
        assert_eq!(rig.sh_with(&start, &work).ok(), "known_hosts");
        assert_eq!(rig.sh("git -C ~/git/a.git log topic --format=%s").ok(), "inside");
        assert_eq!(rig.run("", "echo $SSH_AUTH_SOCK").ok(), "");
    });
}

#[test]
fn the_users_identity_and_ignore_file_carry_over_and_no_token_does() {
    with_rig(|rig| {
        let config = format!(
            "\u{feff}[User] Name = \"Te\\\"ster\" ; me\r\n\temail = home@example.com\r\n[includeIf \"hasconfig:remote.*.url:git@example.com:acme/**\"]\r\npath = work.inc\r\n\
             [url \"https://{KEY}@example.com/\"]\r\ninsteadOf = a\r\n[http]\r\nextraHeader = \"a\\\r\nb {KEY}\"\r\n[include]\r\npath = .gitconfig"
        );
        rig.sh("git init -q; git remote add origin git@example.com:acme/a; touch notes.private")
            .ok();
        rig.write("../.gitconfig", config.replace("\r\n[include]\r\npath = .gitconfig", ""));
        rig.write("../work.inc", "[user]\nemail = work@example.com");
        rig.write("../.config/git/ignore", "*.private");
        let script = "git config user.name; git config user.email; git -C / config user.email; git status --short; grep -rls --exclude-dir=bin made-up /.sandbox; grep -rls made-up ~; true";
        assert_eq!(rig.run("", script).ok(), "Te\"ster\nwork@example.com\nhome@example.com");
        rig.run("--write ~/work.inc", "printf '[core]\nexcludesFile = ~/.gitconfig\n[user]\nemail = new@example.com' >~/work.inc").ok();
        let output = rig.run("", script);
        assert_eq!(output.ok(), "Te\"ster\nnew@example.com\nhome@example.com\n?? notes.private");
        assert_has!(output.stderr, "without your core.excludesfile, as a sandbox could have");
        rig.write("../.gitconfig", config);
        assert_eq!(rig.run("", "echo started").ok(), "started");
    });
}

#[test]
fn commits_are_signed_through_a_granted_agent_and_unsigned_with_a_notice_without() {
    with_rig(|rig| {
        remote(rig);
        rig.write(
            "../.gitconfig",
            format!("{IDENTITY}signingKey = ~/.ssh/key\n[gpg]\nformat = ssh"),
        );
        rig.sh("git init -q; git config commit.gpgSign true").ok();
        let commit = "git commit -q --allow-empty -m one && git cat-file commit HEAD | grep -c 'BEGIN SSH SIGNATURE' | cat";
        let start = |flags| format!("{WITH_AGENT}; sandbox run {flags} -- sh -c \"$INNER\"");
        let without = rig.sh_with(&start(""), commit);
        assert_eq!(without.ok(), "0");
        assert_has!(without.stderr, "commits inside are not signed: to sign them, set keys");
        for setup in ["true", "git config user.signingKey ~/.ssh/key.pub"] {
            rig.sh(setup).ok();
            let with = rig.sh_with(&start("--socket $SSH_AUTH_SOCK"), commit);
            assert_eq!((with.ok().as_str(), with.messages()), ("1", ""));
        }
    });
}
