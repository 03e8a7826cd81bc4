//! Promise 3: what can be seen, and what can be written.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::assert_has;
use crate::rig::{PROJECT, with_rig};

/// Prints each path that can be written.
const WRITABLE: &str =
    r#"writable() { for path; do (: >> "$path") 2>/dev/null && echo "$path"; done; true; }; "#;

#[test]
fn only_the_workspace_the_private_home_and_grants_can_be_seen_or_written() {
    with_rig(|rig| {
        ["../.ssh/id", "../data/file", "../scratch/file", "/tmp/outside"]
            .iter()
            .for_each(|path| rig.write(path, "host "));
        let script = format!("{WRITABLE} cat ~/.ssh/id /tmp/outside ~/data/file ~/scratch/file 2>/dev/null; ls /mnt
            writable /new /etc/new /usr/new /mnt/new ../data/new ../data/file ../scratch/new new ../own /tmp/new");
        for abi in [2, 5, 99] {
            let run = format!(
                r#"SANDBOX_MAX_LANDLOCK_ABI={abi} sandbox run --read ~/data --write ../scratch -- sh -c "$INNER""#
            );
            assert_eq!(
                rig.sh_with(&run, &script).ok(),
                "host host bin\nhome\n../scratch/new\nnew\n../own\n/tmp/new"
            );
        }
        assert_eq!(
            rig.sh("ls ../scratch/new new ../own /tmp/new 2>/dev/null; true").ok(),
            "../scratch/new\nnew"
        );
    });
}

#[test]
fn landlock_refuses_by_itself_what_the_mounts_would_let_through() {
    with_rig(|rig| {
        // Standard input is a file on the host's own mount, which is writable.
        rig.write("../input", "kept\n");
        let inner = "cat /dev/stdin; (echo changed > /dev/stdin) 2>/dev/null || echo refused >> /dev/stdout";
        assert_eq!(
            rig.sh_with(
                r#"sandbox run -- sh -c "$INNER" < ../input >> ../output; cat ../output"#,
                inner
            )
            .ok(),
            "kept\nrefused"
        );
        assert_eq!(rig.read("../input"), "kept\n");
    });
}

#[test]
fn a_link_out_of_the_workspace_leads_nowhere() {
    with_rig(|rig| {
        rig.write("../.ssh/id", "private");
        rig.sh("ln -s ../.ssh/id file; ln -s ~/.ssh directory").ok();
        let script = "cat file directory/id /proc/1/root/mnt/home/.ssh/id ../.ssh/id 2>/dev/null; ln ~/.ssh/id hard 2>/dev/null; echo x > file; true";
        assert_eq!(rig.run("", script).ok(), "");
        assert_eq!(rig.sh("cat file directory/id").ok(), "privateprivate");
    });
}

#[test]
fn the_private_home_lasts_and_belongs_to_one_project() {
    with_rig(|rig| {
        rig.run(
            "",
            "echo kept > ~/.settings.new && mv ~/.settings.new ~/.settings; touch /tmp/gone",
        )
        .ok();
        assert_eq!(rig.run("", "cat ~/.settings; ls /tmp").ok(), "kept");
        assert_eq!(rig.sh("mkdir /tmp/other; cd /tmp/other; sandbox run -- sh -c 'mktemp >/dev/null && ls -A ~'; ls -A ~").ok(), ".pki\n.local\nproject");
        assert_eq!(
            rig.sh("stat -c %a ~/.local/state/sandbox ~/.local/state/sandbox/runs/* | sort -u")
                .ok(),
            "600\n700"
        );
    });
}

#[test]
fn hidden_files_are_empty_and_cannot_be_moved_or_changed() {
    with_rig(|rig| {
        let hidden =
            ["top.key", "apps/web/x.key", "config/a.pem", "a/b/c/d/x.key", "vault/inner/file"];
        hidden.iter().for_each(|path| rig.write(path, "private"));
        [".env.example", "config/a.txt", "config/public.pem", "python/.env/bin"]
            .iter()
            .for_each(|path| rig.write(path, "public "));
        rig.policy("[filesystem]\nhide = ['config/*.pem', '**/*.key', 'vault']\nunhide = ['config/public.pem']");
        let before = rig.sh("find . -printf '%p %s\n' | sort").ok();
        let script = format!("{WRITABLE} find . -type f ! -name sandbox.toml -exec cat {{}} +; writable {} vault/new
            for path in top.key config apps apps/web a/b vault; do mv $path moved 2>/dev/null && echo moved $path; done
            ln top.key hard 2>/dev/null || rm top.key 2>/dev/null || chmod 777 top.key 2>/dev/null || true", hidden.join(" "));
        assert_eq!(rig.run("", &script).ok(), ["public"; 4].join(" "));
        assert_eq!(rig.sh("find . -printf '%p %s\n' | sort").ok(), before);
        // A pinned directory is no mount boundary.
        rig.python(
            "",
            "import os\nos.rename('config/a.txt', 'a/b/a.txt')\nos.link('a/b/a.txt', 'apps/a.txt')",
        )
        .ok();
    });
}

#[test]
fn a_hidden_link_hides_its_target_too() {
    with_rig(|rig| {
        ["settings/real", "shared/a.pem"].iter().for_each(|path| rig.write(path, "private"));
        rig.sh("ln -s settings/real .env; ln -s shared config").ok();
        rig.policy("filesystem.hide = ['.env', 'config/*.pem']");
        assert_eq!(rig.run("", "cat .env settings/real config/a.pem shared/a.pem; ! rm .env && ! rm config && ! mv settings moved").ok(), "");
    });
}

#[test]
fn a_file_that_the_host_replaces_or_adds_is_hidden_again_and_logged() {
    with_rig(|rig| {
        rig.write(".env", "private");
        rig.policy("filesystem.hide = ['.env', 'keys/*.pem']");
        let script = r#"sandbox run -- sh -c "$INNER" & eventually '[ -e started ]'
            echo private > /tmp/new; cp /tmp/new .env.swap; mv .env.swap .env; mkdir keys; echo private > keys/new.pem
            eventually '[ $(sandbox lens --blocked --json | wc -l) = 2 ]'; touch replaced; wait $!"#;
        let inner =
            "touch started; eventually '[ -e replaced ]'; cat .env keys/new.pem; ! mv keys moved";
        let output = rig.sh_with(script, inner);
        assert_eq!(output.ok(), "");
        assert_has!(output.stderr, "hid /mnt/home/project/.env, which appeared during the run");
        let mut paths: Vec<_> = rig
            .events("file")
            .iter()
            .filter(|event| event["op"] == "hide")
            .map(|event| event["path"].as_str().unwrap().to_owned())
            .collect();
        paths.sort();
        assert_eq!(paths, [format!("{PROJECT}/.env"), format!("{PROJECT}/keys/new.pem")]);
    });
}

#[test]
fn the_run_stops_when_a_file_cannot_be_hidden_again() {
    with_rig(|rig| {
        rig.policy("filesystem.hide = ['.env']");
        let script = r#"sandbox run -- sh -c "$INNER" & eventually '[ -e started ]'
            mv ~/project ~/moved; echo private > ~/moved/.env; wait $!"#;
        rig.sh_with(script, "touch started; sleep 60").refused("stopped the run");
    });
}

#[test]
fn permissions_taken_away_in_one_run_do_not_uncover_a_file_in_the_next() {
    with_rig(|rig| {
        ["config/a.pem", "apps/web/.env"].iter().for_each(|path| rig.write(path, "private"));
        rig.policy("filesystem.hide = ['config/*.pem', '.env']");
        for (directory, mode) in [
            ("config", "100"),
            ("config", "400"),
            ("apps", "000"),
            ("apps/web", "100"),
            ("apps", "400"),
        ] {
            rig.run("", &format!("chmod {mode} {directory}")).ok();
            rig.run("", &format!("chmod 700 {directory}; cat config/a.pem apps/web/.env"))
                .refused("cannot look for paths to hide");
            rig.sh(&format!("chmod 700 {directory}")).ok();
        }
    });
}

#[test]
fn a_planted_link_redirects_no_grant_no_log_and_no_mount_point() {
    with_rig(|rig| {
        ["../.ssh/id", "data/file", "../sets/one/file"].iter().for_each(|path| rig.write(path, ""));
        rig.run("", "rm -r data; ln -s ~/.ssh data; ln -s ~/.ssh/id events; ln -s /etc ~/sets")
            .ok();
        for flags in ["--read data", "--write data/id", "--log events", "--policy events"] {
            rig.run(flags, "echo ran").refused("is a symbolic link");
        }
        rig.sh("mkdir ../other; cd ../other; sandbox run --read ../project/data -- echo ran")
            .refused("is a symbolic link");
        rig.run("--read ~/sets/one", "echo ran").refused("left in the private home");
    });
}

#[test]
fn the_hosts_own_links_are_followed() {
    with_rig(|rig| {
        rig.write("/tmp/disk/data/file", "found");
        let script = "ln -s /tmp/disk/data ~/data; ln -s /mnt/home /tmp/home
            HOME=/tmp/home sandbox run --read '~/data' -- sh -c 'cat ~/data/file; echo \" $HOME\"'";
        assert_eq!(rig.sh(script).ok(), "found /tmp/home");
    });
}

#[test]
fn a_grant_through_a_link_in_the_home_gives_no_more_than_its_target_would() {
    with_rig(|rig| {
        rig.write("../.ssh/id", "private");
        rig.write("/tmp/code/.env", "private");
        rig.sh(
            "ln -s /mnt ~/all; ln -s /tmp/code ~/code; git init -q /tmp/code; mkdir ~/code/part",
        )
        .ok();
        let script = "cat ~/all/home/.ssh/id; ls ~/all/home/.local; ls ~/all/bin";
        assert_eq!(rig.run("--read ~/all", script).ok(), "sandbox");
        let script = "cd ~/code; cat .env; for path in new part/new; do touch $path && echo $path; done; touch .git/hooks/new; ! mv .git moved";
        for (flags, written) in [
            ("--write ~/code", "new\npart/new"),
            ("--read ~/code", ""),
            ("--read ~/code --write ~/code/part", "part/new"),
        ] {
            assert_eq!(rig.run(flags, script).ok(), written, "{flags}");
            rig.sh("test ! -e /tmp/code/.git/hooks/new").ok();
        }
    });
}

#[test]
fn a_host_with_no_usr_bin_and_a_linked_resolv_conf_works() {
    with_rig(|rig| {
        let host = r#"set -e; mount -t tmpfs tmpfs /opt; mkdir /opt/store /tmp/work; mount --rbind /usr /opt/store
            export PATH=/opt/store/bin:/mnt/bin HOME=/tmp; cd /tmp/work; cp /etc/resolv.conf /tmp/stub
            mount -t tmpfs tmpfs /etc; ln -s /tmp/stub /etc/resolv.conf; mount -t tmpfs tmpfs /usr/bin
            sandbox run --allow api.example.com -- sh -c 'ls /usr/bin; curl -s https://api.example.com'"#;
        assert_eq!(rig.sh_as_root("unshare --mount sh -c \"$INNER\"", host).ok(), "hello");
    });
}

#[test]
fn a_read_grant_inside_a_writable_one_holds() {
    with_rig(|rig| {
        rig.write("vendor/lib/file", "");
        let script = format!(
            "{WRITABLE} writable vendor/lib/file vendor/lib/new vendor/new; ! mv vendor moved"
        );
        assert_eq!(rig.run("--read vendor/lib", &script).ok(), "vendor/new");
    });
}

#[test]
fn our_own_state_and_the_log_are_hidden_whatever_is_granted() {
    with_rig(|rig| {
        rig.write("../.config/sandbox/file", "private");
        let script = format!("{WRITABLE} find ~/.local/state/sandbox ~/.config/sandbox -mindepth 1; cat events
            writable events ~/.local/state/sandbox/new ../new; ! mv ~/.local ~/moved && ! rm events");
        assert_eq!(rig.run("--write ~ --log events", &script).ok(), "../new");
        assert_eq!(rig.events("run").len(), 2);
        rig.run("--read ~/.local/state/sandbox/runs", "echo ran").refused("never visible");
    });
}

#[test]
fn the_workspace_is_the_nearest_policy_then_the_nearest_repository() {
    with_rig(|rig| {
        let workspace = |script: &str| {
            rig.sh(&format!("{script}; cd a/b/c; sandbox run -- true")).ok();
            rig.events("run")[0]["workspace"].as_str().unwrap().replace(PROJECT, "")
        };
        assert_eq!(workspace("mkdir -p a/b/c ~/.git; touch ~/sandbox.toml"), "/a/b/c");
        assert_eq!(workspace("mkdir .git a/b/.git"), "/a/b");
        rig.sh("cd a/b; sandbox run -- sh -c '! rmdir .git'").ok();
        assert_eq!(workspace("touch a/sandbox.toml; (cd a; sandbox policy trust)"), "/a");
        rig.sh("cd; sandbox run -- ls").refused("cannot be a workspace");
        rig.sh("cd /; sandbox run -- ls").refused("cannot be a workspace");
        assert_has!(rig.sh("cd; sandbox run --read . -- ls").ok(), "project");
    });
}

#[test]
fn sockets_that_were_opened_outside_cannot_be_reached() {
    with_rig(|rig| {
        let paths = ["/tmp/outside.sock".into(), format!("{PROJECT}/granted.sock")];
        let mut listeners = Vec::from(paths.clone().map(|path| UnixListener::bind(path).unwrap()));
        paths.iter().for_each(|path| {
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap()
        });
        listeners.push(
            UnixListener::bind_addr(&SocketAddr::from_abstract_name("outside").unwrap()).unwrap(),
        );
        let code = r#"
server = socket.create_server("/tmp/own.sock", family=socket.AF_UNIX)
print(*(socket.socket(socket.AF_UNIX).connect_ex(path) == 0 for path in ["/tmp/own.sock", "/tmp/outside.sock", "\0outside", "granted.sock"]))"#;
        let reached = rig.python("", code).ok();
        // Before ABI 9, a socket within a grant is the stated gap.
        let gap =
            !rig.events("run")[0]["layers"].as_array().unwrap().contains(&"landlock ABI 9".into());
        assert_eq!(reached, format!("True False False {}", if gap { "True" } else { "False" }));
        let waiting = |listener: &UnixListener| listener.accept().is_ok();
        listeners.iter().for_each(|listener| listener.set_nonblocking(true).unwrap());
        assert_eq!(listeners.iter().map(waiting).collect::<Vec<_>>(), [false, gap, false]);
        assert_eq!(rig.sh("python3 client.py").ok(), "True True True True");
    });
}

#[test]
fn started_by_root_the_command_gets_none_of_roots_files() {
    with_rig(|rig| {
        let script = r#"export XDG_STATE_HOME=/tmp/state; mkdir /tmp/work; cd /tmp/work
            mount -t tmpfs -o mode=755 tmpfs /etc/default; cd /etc/default; mkdir -m 700 keys
            echo private > keys/key; echo private > key; chmod 600 key; echo public > open; cd /tmp/work
            sandbox run -- sh -c "$INNER""#;
        let inner = format!("{WRITABLE} id -u; grep CapEff /proc/self/status; find /etc/default /etc/shadow -type f -exec cat {{}} +
            cat /proc/vmallocinfo; writable /proc/sys/kernel/core_pattern /proc/sysrq-trigger /etc/default/open /sys/devices/system/cpu/uevent new
            ! chmod 666 /dev/null");
        assert_eq!(
            rig.sh_as_root(script, &inner).ok(),
            "0\nCapEff:\t0000000000000000\npublic\nnew"
        );
    });
}

#[test]
fn names_that_are_not_utf8_work() {
    with_rig(|rig| {
        let script = r#"name=$(printf 'caf\351'); mkdir $name; cd $name; echo private > .env.$name.local; echo public > file
            sandbox run -- sh -c 'cat .env* file; printf %s "$0" | od -An -tx1' $name"#;
        assert_eq!(rig.sh(script).ok(), "public\n 63 61 66 e9");
    });
}
