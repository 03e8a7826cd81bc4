//! Unix sockets and devices, one at a time.

mod strays;

use crate::assert_has;
use crate::rig::with_rig;

#[test]
fn a_granted_socket_answers_and_its_neighbour_does_not() {
    with_rig(|rig| {
        let server = "
import os, socket, subprocess
servers = [socket.socket(socket.AF_UNIX) for _ in range(2)]
for server, name in zip(servers, ['granted', 'other']):
    server.bind('/tmp/' + name)
    server.listen()
subprocess.run(['sandbox', 'run', '--socket', '/tmp/granted', '--', 'sh', '-c', os.environ['INNER']])
servers[0].settimeout(20)
print(servers[0].accept()[0].recv(9).decode())";
        rig.write("server.py", server);
        let script = r#"python3 -c 'import socket; client = socket.socket(socket.AF_UNIX); client.connect("/tmp/granted"); client.send(b"inside")'
            ls /tmp; chmod 777 /tmp/granted || rm /tmp/granted || echo frozen"#;
        assert_eq!(rig.sh_with("python3 server.py", script).ok(), "granted\nfrozen\ninside");
        rig.run("--socket server.py", "true").refused("there is no Unix socket at");
        let grant_state = "sandbox run -- sleep 60 & eventually 'ls ~/.local/state/sandbox/live/* >/dev/null 2>&1'
            sandbox run --socket ~/.local/state/sandbox/live/* -- true; status=$?; kill $!; exit $status";
        rig.sh(grant_state).refused("sandbox's own state");
    });
}

#[test]
fn a_granted_device_can_be_used_and_a_terminal_cannot_be_granted() {
    with_rig(|rig| {
        // No test machine has a GPU, so /dev/zero stands where one would be.
        let devices = "set -e; mkdir /mnt/dev; mount -t tmpfs -o mode=755 tmpfs /mnt/dev; cd /mnt/dev; mkdir dri
            for name in null zero full random urandom tty; do touch $name; mount --bind /dev/$name $name; done
            for name in dri/renderD128 other; do touch $name; mount --bind /dev/zero $name; done; mount --rbind /mnt/dev /dev";
        rig.sh_as_root(devices, "").ok();
        let script = "head -c 3 /dev/dri/renderD128 | wc -c; echo >/dev/dri/renderD128 && ls -d /dev/other /sys/class; true";
        assert_eq!(rig.run("", script).stdout, "0\n");
        rig.policy("filesystem.devices = ['/dev/dri']");
        assert_eq!(rig.run("", script).ok(), "3\n/sys/class");
        assert_has!(rig.sh("sandbox policy test /dev/dri/renderD128").ok(), "read and write");
        for (path, cause) in [
            ("/dev/tty", "no terminal"),
            ("/dev", "under /dev"),
            ("/etc", "under /dev"),
            ("/dev/missing", "does not exist"),
        ] {
            rig.run(&format!("--device {path}"), "true").refused(cause);
        }
    });
}
