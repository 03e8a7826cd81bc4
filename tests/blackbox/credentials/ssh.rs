//! `[ssh]`, with OpenSSH's own client, agent and server.

use super::with_servers;
use crate::assert_has;
use crate::rig::{Output, Rig, with_rig};

const SSH: &str = "ssh -p 2222 -o BatchMode=yes";

/// The user's agent has the keys `listed` and `other`. Returns the start of a policy with the first.
fn start_agent(rig: &Rig) -> String {
    let fingerprint = rig.sh(
        "mkdir -p ~/.ssh; cd ~/.ssh; ssh-agent -a ~/agent >/dev/null 2>&1
         for key in listed other; do ssh-keygen -qN '' -t ed25519 -C $key -f $key; SSH_AUTH_SOCK=~/agent ssh-add -q $key; done
         ssh-keygen -lf listed.pub | cut -d' ' -f2",
    );
    format!("[ssh]\nkeys = ['{}']\n", fingerprint.ok())
}

/// Starts a server with a host key of its own, which takes both of the user's keys.
fn start_server(rig: &Rig, address: &str) {
    rig.sh(&format!(
        "cd; cat .ssh/*.pub >authorized; ssh-keygen -qN '' -t ed25519 -f host-{address}; libexec=$(dirname $(find conda/ -name sshd-session))
         ~/conda/bin/sshd -f /dev/null -h ~/host-{address} -p 2222 -E ~/sshd.log -o ListenAddress={address} -o PidFile=none -o StrictModes=no -o PerSourcePenalties=no \
             -o AuthorizedKeysFile=~/authorized -o SshdSessionPath=$HOME/$libexec/sshd-session -o SshdAuthPath=$HOME/$libexec/sshd-auth
         eventually 'ssh-keyscan -p 2222 {address} | grep -q ed25519'"
    ))
    .ok();
}

fn run(rig: &Rig, flags: &str, script: &str) -> Output {
    rig.sh_with(&format!("SSH_AUTH_SOCK=~/agent sandbox run {flags} -- sh -c \"$INNER\""), script)
}

fn signatures(rig: &Rig) -> Vec<String> {
    rig.calls().into_iter().filter(|call| call.contains(" ssh-agent ")).collect()
}

#[test]
#[ignore = "it needs sshd, so scripts/test-conda runs it"]
fn a_listed_key_logs_in_only_to_an_allowed_host_that_the_user_knows() {
    with_servers(|rig| {
        let table = start_agent(rig);
        start_server(rig, "203.0.113.10");
        start_server(rig, "203.0.113.20");
        rig.sh("ssh-keyscan -Hp 2222 git.example.com >~/.ssh/known_hosts").ok();
        rig.policy(&format!(
            "network.allow = ['git.example.com:2222', 'second.example.com:2222']\n{table}"
        ));

        let output =
            run(rig, "", &format!("ssh-add -l | cut -d' ' -f3; {SSH} git.example.com echo hello"));
        assert_eq!(output.ok(), "listed\nhello");
        assert_eq!(signatures(rig), ["Allowed ssh-agent git.example.com:2222 login /tester"]);

        let only = "-o IdentitiesOnly=yes -o IdentityFile=/mnt/home/.ssh/listed";
        run(rig, "", &format!("{SSH} {only} git.example.com true && ! cat /mnt/home/.ssh/listed"))
            .ok();

        // The command can accept any host key, but the agent goes by the user's own list.
        let careless = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
        let output = run(rig, "", &format!("{SSH} {careless} second.example.com true"));
        assert_has!(output.stderr, "Permission denied");
        assert_has!(output.stderr, "connect to it once outside");

        // A known host that is not allowed, reached through one that is.
        rig.sh("ssh-keyscan -p 2222 second.example.com >>~/.ssh/known_hosts").ok();
        rig.policy(&format!("network.allow = ['git.example.com:2222']\n{table}"));
        assert_ne!(
            run(rig, "", &format!("{SSH} -J git.example.com:2222 second.example.com true")).status,
            0
        );
        assert_has!(rig.reasons().concat(), "does not give the host key");
        // The same, where the allowed host has that key for its port 22.
        let bare = "ssh-keyscan -p 2222 second.example.com | sed 's/^[^ ]*/git.example.com/'";
        rig.sh(&format!("{bare} >>~/.ssh/known_hosts")).ok();
        let jump = format!("{SSH} -J git.example.com:2222 second.example.com true");
        assert_has!(run(rig, "", &jump).stderr, "Permission denied");
        assert_ne!(
            run(rig, "", &format!("{SSH} -A git.example.com {SSH} git.example.com true")).status,
            0
        );
        assert_has!(rig.reasons().concat(), "a forwarded agent signs nothing");
    });
}

#[test]
fn commits_are_signed_only_if_the_policy_says_so_and_nothing_else_is() {
    with_rig(|rig| {
        let table = start_agent(rig);
        rig.sh("git init -q; git config --global user.name A; git config --global user.email a@example.com
                git config --global gpg.format ssh; git config --global user.signingkey ~/.ssh/listed
                echo \"a@example.com $(cat ~/.ssh/listed.pub)\" >~/signers; cp ~/.ssh/listed.pub ~/.ssh/other.pub .")
            .ok();
        let commit = "git commit -qS --allow-empty -m signed";
        rig.policy(&table);
        let output = run(rig, "", commit);
        assert_ne!(output.status, 0);
        assert_has!(output.stderr, "signing commits needs sign = true under [ssh]");

        rig.policy(&format!("{table}sign = true"));
        run(rig, "", commit).ok();
        assert_eq!(signatures(rig), ["Allowed ssh-agent ssh-agent sign-commit"]);
        rig.sh("git -c gpg.ssh.allowedSignersFile=$HOME/signers verify-commit HEAD").ok();

        let others = "ssh-keygen -Y sign -n file -f listed.pub <listed.pub || ssh-keygen -Y sign -n git -f other.pub <other.pub || ssh-add -T other.pub || ssh-add -D || echo none";
        assert_eq!(run(rig, "", others).ok(), "none");
        let reasons = rig.reasons().concat();
        for reason in [
            "only logins and git's commits are signed",
            "is not in keys under [ssh]",
            "cannot be added, removed or locked",
        ] {
            assert_has!(reasons, reason);
        }
        assert_eq!(
            rig.sh("SSH_AUTH_SOCK=~/agent ssh-add -l | wc -l; ls -A ~/.local/state/sandbox/live")
                .ok(),
            "2"
        );
    });
}

#[test]
fn a_missing_agent_is_a_warning_and_a_way_around_the_filter_is_refused() {
    with_rig(|rig| {
        rig.policy(&start_agent(rig));
        let output = rig.run("", "echo ${SSH_AUTH_SOCK:-none}");
        assert_eq!(output.ok(), "none");
        assert_has!(output.stderr, "start ssh-agent");
        run(rig, "--socket ~/agent", "true").refused("and so every key");
        run(rig, "--write ~/.ssh", "true").refused("cannot trust");
    });
}
