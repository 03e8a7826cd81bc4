//! Process and file events, and the process behind each call.

use crate::assert_has;
use crate::rig::{Rig, with_rig};

fn files(rig: &Rig, flags: &str) -> Vec<String> {
    rig.lens(&format!("--kind file {flags}"), &["action", "op", "path", "from", "reason", "needs"])
}

#[test]
fn each_program_is_logged_with_its_arguments_its_parent_and_its_directory() {
    with_rig(|rig| {
        rig.write("sub/script", "#!/bin/sh\n(/bin/echo 'a b' '' > /dev/null; :)");
        rig.write("../bin/tool", "");
        rig.sh("chmod +x sub/script ~/bin/tool").ok();
        let inner = "cd sub; ./script; ~/bin/tool; missing; /etc/passwd; exec env";
        rig.sh(&format!("sandbox run -- sh -c '{inner}'")).ok();
        assert_eq!(
            rig.lens(
                "--kind process",
                &["seq", "action", "process", "pid", "parent", "by", "cwd", "reason"]
            ),
            [
                "2 Allowed sh 2 1 ~/project",
                "3 Allowed script 3 2 2 sub",
                "4 Allowed echo 5 4 3 sub",
                "5 Blocked tool 6 2 2 sub not granted",
                "6 Allowed env 2 1 2 sub",
            ]
        );
        assert_eq!(
            rig.lens("--process echo", &["path", "command"]),
            [r#"/usr/bin/echo ["/bin/echo","a b",""]"#]
        );
        let tree = rig.sh("sandbox lens --tree").ok();
        assert_eq!(
            tree.lines().skip(1).collect::<Vec<_>>(),
            [
                "├─ ./script  pid 3",
                "│  └─ /bin/echo 'a b' ''  pid 5",
                "├─ /mnt/home/bin/tool  pid 6  Blocked (not granted)",
                "└─ env  pid 2",
            ]
        );
        assert_eq!(rig.sh("sandbox lens --tree --process echo").ok().lines().count(), 3);
    });
}

#[test]
fn a_program_in_memory_and_long_arguments_are_logged_too() {
    with_rig(|rig| {
        let code = r#"
import os, subprocess
subprocess.run(["true", "x" * 100_000, "y"])
memory = os.memfd_create("quiet")
os.write(memory, open("/bin/true", "rb").read())
os.execve(memory, ["harmless"], {})"#;
        rig.bare_python("", code).ok();
        let events = rig.events("process");
        let (long, memory) = (&events[events.len() - 2], &events[events.len() - 1]);
        assert!(long["truncated"] == true && long.to_string().len() < 17_000);
        assert_eq!(
            (&memory["path"], &memory["command"][0]),
            (&"/memfd:quiet (deleted)".into(), &"harmless".into())
        );
    });
}

#[test]
fn each_change_to_a_file_is_logged_where_it_really_lands() {
    with_rig(|rig| {
        rig.write("old", "");
        let code = r#"
import contextlib, ctypes, os, threading
def touch(path, **more): os.close(os.open(path, os.O_WRONLY | os.O_CREAT, **more))
touch("new"); touch("./old"); open("old").close(); os.truncate("old", 0)
os.mkdir("a/"); os.symlink("a", "link"); touch("link/../link/through")
os.symlink("target", "dangling"); touch("dangling")
os.rename("new", "a/moved"); os.link("old", "hard"); os.remove("dangling")
os.chdir("a"); touch("here"); os.chdir(".."); touch("here")
held = os.open("old", os.O_RDONLY); touch(f"/proc/self/fd/{held}")
ctypes.CDLL(None).prctl(4, 0)
directory = os.open("a", os.O_RDONLY)
thread = threading.Thread(target=touch, args=["by-descriptor"], kwargs={"dir_fd": directory})
thread.start(); thread.join()
os.rename("a", "b"); os.mkdir("a"); os.rmdir("a"); touch("/tmp/scratch"); touch(b"\xff")
for call, path in [(os.mkdir, "b"), (os.remove, "none"), (os.remove, "b"), (touch, "none/x"), (touch, "/dev/null"), (touch, "")]:
    with contextlib.suppress(OSError): call(path)"#;
        assert_eq!(rig.bare_python("", code).messages(), "");
        let expected = [
            "create new",
            "write old",
            "write old",
            "mkdir a",
            "symlink link a",
            "create a/through",
            "symlink dangling target",
            "create target",
            "rename a/moved new",
            "link hard old",
            "remove dangling",
            "create a/here",
            "create here",
            "write old",
            "create a/by-descriptor",
            "rename b a",
            "mkdir a",
            "remove a",
            "create /tmp/scratch",
            "create \u{fffd}",
        ];
        assert_eq!(
            files(rig, "--action allowed"),
            expected.map(|event| format!("Allowed {event}"))
        );
        let mut doers = rig.lens("--kind file", &["process", "pid", "by"]);
        doers.dedup();
        assert_eq!(doers, ["python3 3 3"]);
    });
}

#[test]
fn a_files_verdict_is_the_kernels() {
    with_rig(|rig| {
        rig.sh("git init -q; mkdir -p ~/ro ~/rw ~/other keys; touch .env keys/k ~/ro/f ~/rw/f ~/other/f f").ok();
        rig.policy("[filesystem]\nread = ['~/ro']\nwrite = ['~/rw']\nhide = ['keys', '.env']");
        let code = r#"
import os
def write(path): os.close(os.open(path, os.O_WRONLY))
def create(path): os.close(os.open(path, os.O_WRONLY | os.O_CREAT))
def away(path): os.rename(path, path + "-moved")
home = os.environ["HOME"]
attempts = [(write, path) for path in [".env", "keys/k", ".git/config", ".git/HEAD", "f", "/etc/hosts", "../ro/f", "../rw/f", "../other/f"]]
attempts += [(create, place + "/new") for place in [".", "keys", ".git/hooks", "/usr", "", "/tmp", "/dev/shm", home, "../ro", "../rw", "../other"]]
attempts += [(os.remove, path) for path in [".env", "../ro/f", "../rw/f", "../other/f"]]
attempts += [(away, path) for path in [".git", "keys", ".env", "../rw", "f"]]
for call, path in attempts:
    try:
        call(path); print("Allowed")
    except OSError:
        print("Blocked")"#;
        let outcomes = rig.bare_python("", code).ok();
        assert_eq!(
            rig.lens("--kind file", &["action"]),
            outcomes.lines().collect::<Vec<_>>(),
            "{:#?}",
            files(rig, "")
        );
        assert_eq!(outcomes.matches("Allowed").count(), 12);
        assert!(
            rig.lens("--kind file", &["path", "rule"])
                .contains(&".git/config a private copy".into())
        );
        let blocked = files(rig, "--blocked");
        for line in [
            "Blocked write .env hidden: the policy's hide unhide",
            "Blocked create /usr/new read-only: system",
            "Blocked write ~/other/f not granted write",
            "Blocked rename .git-moved .git its source is fixed in place: it is git's",
        ] {
            assert!(blocked.contains(&line.into()), "{line} in {blocked:#?}");
        }
    });
}

#[test]
fn a_directory_that_is_made_at_the_second_try_is_not_reported_as_blocked() {
    with_rig(|rig| {
        rig.sh("mkdir ~/docs").ok();
        assert_has!(rig.run("", "mkdir ~/docs/new").stderr, "create /mnt/home/docs/new");
        let again = "mkdir ~/docs/new 2>/dev/null || mkdir ~/docs ~/docs/new";
        assert_eq!(rig.run("", again).stderr, "");
    });
}

#[test]
fn with_all_an_attempt_to_read_shows_and_suggest_proposes_its_grant() {
    with_rig(|rig| {
        rig.sh(
            "mkdir -p ~/.ssh ~/data ~/out ~/.config/autostart; touch .env f ~/.vault-token ~/.ssh/id ~/notes; cd ~/data; touch 1 2 3 4",
        )
        .ok();
        let script = "cat f .env ~/.ssh/id ~/notes ~/nowhere ~/data/1 ~/data/2 ~/data/3 ~/data/4; echo > ~/out/new";
        rig.run("", script);
        assert_eq!(files(rig, ""), ["Blocked create ~/out/new not granted write"]);

        let policy = "lens.files = 'all'\nfilesystem.hide = ['.env']";
        rig.write("../base.toml", policy);
        rig.policy(policy);
        let summary = rig.run("", script).stderr;
        assert_has!(summary, "blocked an attempt to read /mnt/home/.ssh/id (not granted)");
        assert_has!(summary, "sandbox policy suggest");
        assert!(files(rig, "--process cat").contains(&"Allowed read f".into()));
        assert_eq!(
            files(rig, "--blocked")[..3],
            [
                "Blocked read .env hidden: the policy's hide unhide",
                "Blocked read ~/.ssh/id not granted read",
                "Blocked read ~/notes not granted read"
            ]
        );
        assert_eq!(files(rig, "--blocked").len(), 8);
        let proposal = rig.sh("sandbox policy suggest").ok();
        assert_has!(
            proposal,
            "  # \"~/.ssh/id\",  # 1 attempt by cat; left out, as it may hold keys\n"
        );
        assert_has!(proposal, "  \"~/data\",  # 4 attempts by cat\n");

        rig.policy(&format!("extends = ['~/base.toml']\n{proposal}"));
        rig.run("", script).ok();
        assert_eq!(rig.lens("--blocked", &["path"]), [".env", "~/.ssh/id"]);
        rig.run("", "cat /root/none /var/run/none ~/.vault-token; touch ~/.config/autostart/a");
        assert_eq!(rig.lens("--blocked", &["path"]), ["~/.vault-token", "~/.config/autostart/a"]);
        assert_has!(rig.sh("sandbox policy suggest").ok(), "  # \"~/.vault-token\",");
        assert_has!(rig.sh("sandbox policy suggest").ok(), "  # \"~/.config/autostart/a\",");
        rig.run("--fail-on-blocked", "cat ~/.ssh/id; true").ok();
    });
}

#[test]
fn files_and_processes_can_each_be_turned_off() {
    with_rig(|rig| {
        let kinds = |policy| {
            rig.policy(policy);
            rig.sh("sandbox run -- curl -so out http://a.example.org").ok();
            let mut kinds = rig.lens("--kind process,file,network", &["kind", "process"]);
            kinds.sort();
            kinds
        };
        assert_eq!(kinds("lens.files = 'off'"), ["network curl", "process curl"]);
        assert_eq!(kinds("lens.processes = false"), ["file curl", "network"]);
        assert_eq!(kinds("lens = { files = 'off', processes = false }"), ["network"]);
        for (line, cause) in [
            ("files = 'reads'", "p.toml:2:1"),
            ("max_size = '1K'", "1M or more"),
            ("keep = 'always'", "or \"forever\""),
            ("otlp = 'collector:4317'", "OTLP/HTTP"),
        ] {
            rig.write("p.toml", format!("[lens]\n{line}"));
            rig.run("--policy p.toml", "echo ran").refused(cause);
        }
    });
}

#[test]
fn each_kind_of_network_event_names_its_process() {
    with_rig(|rig| {
        rig.policy("[network]\nallow = ['api.example.com']\npublish = [3000]");
        let script = r#"
            for n in 1 2 3 4 5 6; do
                cp /usr/bin/curl curl$n; ./curl$n -s -o /dev/null http://api.example.com/curl$n https://api.example.com &
            done; wait
            getent hosts lookup.example.org
            node -e 'const udp = require("dgram").createSocket("udp4"); udp.send("x", 9, "203.0.113.9", () => udp.close())'
            python3 -c 'import socket; socket.create_connection(("203.0.113.9", 22)).close()'
            python3 -m http.server 3000 & eventually 'curl -s -o /dev/null localhost:3000'
            touch listening; eventually '[ -e visited ]'"#;
        // A connection is logged before it is made, so a server that binds in between is not named.
        let outside = r#"sandbox run -- sh -c "$INNER" & eventually '[ -e listening ]'
            curl -s -o /dev/null localhost:3000; touch visited; wait $!"#;
        rig.sh_with(outside, script).ok();
        let calls = rig.lens("--kind network", &["protocol", "process", "path"]);
        for n in 1..=6 {
            assert!(
                calls.contains(&format!("http curl{n} /curl{n}"))
                    && calls.contains(&format!("tls curl{n}")),
                "{calls:#?}"
            );
        }
        for call in ["dns getent", "udp node", "tcp python3", "inbound python3"] {
            assert!(calls.contains(&call.into()), "{call} in {calls:#?}");
        }
    });
}

#[test]
fn where_the_only_listener_is_taken_a_run_says_so_and_goes_on_unless_its_policy_insists() {
    with_rig(|rig| {
        let code = r#"
import ctypes, os, platform, struct, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
listener = libc.syscall({"x86_64": 317, "aarch64": 277}[platform.machine()], 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
os.set_inheritable(listener, True)
os.execvp("sandbox", ["sandbox", "run", "--", "sh", "-c", "touch f; curl -s a.example.org"])"#;
        rig.write("around.py", code);
        let output = rig.sh("python3 around.py");
        assert_has!(output.ok(), "no rule allows it");
        assert_has!(output.stderr, "has the only seccomp listener");
        assert_eq!(rig.lens("", &["kind"]), ["run", "network", "run"]);
        assert_eq!(rig.sh("sandbox undo --yes >&2; ls").ok(), "around.py");
        rig.policy("lens.files = 'writes'");
        rig.sh("python3 around.py").refused("files = \"off\"");
    });
}
