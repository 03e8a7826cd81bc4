//! The system's programs: those that work as they do outside, and the hints for those that cannot.

use crate::assert_has;
use crate::rig::with_rig;

#[test]
fn the_package_database_and_fakeroot_work_as_outside() {
    with_rig(|rig| {
        let list = "dpkg -l | wc -l; dpkg -S /usr/bin/curl";
        assert_eq!(rig.run("", list).ok(), rig.sh(list).ok());
        let script = "touch file; chown $(id -u):$(id -g) file; fakeroot sh -c 'chown 0:5 file && stat -c %u:%g file'";
        assert_eq!(rig.run("", script).ok(), "0:5");
        assert_has!(rig.run("", "chown 0 file").stderr, "Operation not permitted");
    });
}

#[test]
fn sudo_and_docker_get_their_reason_when_they_fail_and_only_then() {
    with_rig(|rig| {
        for name in ["sudo", "docker"] {
            rig.write(&format!("../bin/{name}"), "#!/bin/sh\necho \"$1\"; exit $2\n");
        }
        rig.sh("chmod +x ~/bin/*; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"../own.sock\")'").ok();
        let run = |command: &str| rig.sh(&format!("PATH=~/bin:$PATH sandbox run {command}"));
        for (name, hint) in
            [("sudo", "nothing runs as root"), ("docker", "sandbox allow localhost:PORT")]
        {
            let failed = run(&format!("-- {name} 'a b' 3"));
            assert_eq!((failed.status, failed.stdout.as_str()), (3, "a b\n"));
            assert_has!(failed.stderr, hint);
            assert_eq!(run(&format!("-- {name} fine 0")).stderr, "");
        }
        rig.write("bin/docker", "#!/bin/sh\necho the project has its own\n");
        let own = rig.sh("chmod +x bin/docker; PATH=$PWD/bin:~/bin:$PATH sandbox run -- docker");
        assert_eq!(own.ok(), "the project has its own");
        assert_eq!(run("--socket ~/own.sock -- docker a 3").stderr, "");
    });
}

#[test]
fn a_global_install_is_explained() {
    with_rig(|rig| {
        rig.write("package.json", r#"{"name":"gadget","version":"1.0.0","bin":"gadget.js"}"#);
        rig.write("gadget.js", "#!/usr/bin/env node\nconsole.log('ran')");
        let start = "export NPM_CONFIG_PREFIX=~/.npm-global PATH=~/.npm-global/bin:$PATH;";
        rig.sh(&format!("{start} npm pack --silent && npm install -g --offline gadget-1.0.0.tgz"))
            .ok();
        let output = rig.sh_with(
            &format!(r#"{start} sandbox run -- sh -c "$INNER""#),
            "gadget; npm install -g --offline gadget-1.0.0.tgz",
        );
        assert!(output.status != 0 && output.stdout.starts_with("ran\n"), "{output:#?}");
        assert_has!(output.stderr, "read-only: toolchain; install it outside, or in the project");
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_is_named_as_the_cause() {
    with_rig(|rig| {
        rig.write("exit.s", ".globl _start\n_start: mov $1, %eax; xor %ebx, %ebx; int $0x80\n");
        rig.sh("as --32 exit.s -o exit.o && ld -m elf_i386 exit.o -o old").ok();
        let output = rig.run("", "cp old /tmp/old; /tmp/old");
        assert_ne!(output.status, 0);
        assert_has!(
            output.stderr,
            "blocked an attempt to run /tmp/old (32-bit programs cannot run inside"
        );
    });
}
