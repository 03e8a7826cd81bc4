//! Being watched changes nothing for a program that takes signals.

use crate::assert_has;
use crate::rig::with_rig;

/// Its handler has no SA_RESTART, and it tries nothing twice.
const SIGNAL_STORM_C: &str = r#"
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static volatile int signals;
static void count(int signal) { signals++; }
int main(int arguments, char **words) {
    struct sigaction action = {.sa_handler = count, .sa_flags = arguments > 1 ? SA_RESTART : 0};
    struct itimerval often = {{0, 400}, {0, 400}};
    struct sockaddr_in peer = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}};
    int failures = 0, rounds = 0;
    sigaction(SIGALRM, &action, 0);
    setitimer(ITIMER_REAL, &often, 0);
    for (; rounds < 300 || signals < 300; rounds++) {
        failures += mkdir("d", 0700) != 0;
        failures += close(open("d/a", O_WRONLY | O_CREAT | O_EXCL, 0600)) != 0;
        failures += rename("d/a", "d/b") != 0;
        failures += unlink("d/b") != 0;
        failures += rmdir("d") != 0;
        int client = socket(AF_INET, SOCK_DGRAM, 0);
        failures += connect(client, (struct sockaddr *)&peer, sizeof peer) != 0;
        close(client);
    }
    printf("%d %d", failures, 5 * rounds);
}"#;

#[test]
fn a_storm_of_signals_fails_no_call_and_each_is_logged_once() {
    with_rig(|rig| {
        rig.write("storm.c", SIGNAL_STORM_C);
        rig.sh("cc storm.c -o storm").ok();
        let commands = ["./storm restarting", "./storm"];
        for command in &commands[..if cfg!(target_arch = "x86_64") { 2 } else { 1 }] {
            let counts = rig.run("", command).ok();
            assert_eq!(counts, format!("0 {}", rig.events("file").len()), "{command}");
        }
    });
}

#[test]
fn a_call_that_waits_in_its_own_right_is_still_interrupted() {
    with_rig(|rig| {
        let code = r#"
import os, signal
def give_up(*_): raise TimeoutError
signal.signal(signal.SIGALRM, give_up)
os.mkfifo("pipe")
reader, writer = socket.socketpair()
server = socket.create_server(("127.0.0.1", 0), backlog=0)
def connect() -> None:
    for client in [socket.socket() for _ in range(9)]: client.connect(server.getsockname())
queue = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
queue.bind("q")
def fill() -> None:
    sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    while True: sender.sendto(b"!", "q")
waits = [connect, fill, lambda: open("pipe", "w"), lambda: open("pipe"), lambda: reader.recv(1), lambda: writer.sendall(bytes(1 << 24))]
for wait in waits:
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        wait()
    except TimeoutError:
        print("interrupted")"#;
        assert_eq!(rig.python("", code).ok(), ["interrupted"; 6].join("\n"));
    });
}

#[test]
fn a_program_with_such_a_handler_can_be_stopped_continued_killed_and_debugged() {
    with_rig(|rig| {
        let script = r#"
            sh -c 'touch ready; while :; do sleep 0.02; done' & eventually '[ -e ready ]'
            pause $!
            kill -CONT $!; eventually "grep -q '^State:.S' /proc/$!/status"
            kill -TERM $!; wait $!; echo $?
            strace -f -e trace=mkdir,mkdirat -o traced sh -c 'mkdir made; :'"#;
        assert_eq!(rig.run("", script).ok(), "143");
        assert_has!(rig.read("traced"), "\"made\"");
        let code = r#"
import ctypes, os, signal
ready, told = os.pipe()
if not (child := os.fork()):
    signal.signal(signal.SIGUSR1, print)
    os.write(told, b"!")
    signal.pause()
os.read(ready, 1)
print(ctypes.CDLL(None).ptrace(0x4206, child, 0, 0))"#;
        assert_eq!(rig.python("", code).ok(), "0");
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_handler_for_a_graceful_end_fails_no_call_either() {
    with_rig(|rig| {
        let code = r#"
import os, signal, time
seen = []
for number in (numbers := [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGRTMIN]):
    if not (worker := os.fork()):
        signal.signal(number, lambda *_: seen.append(1))
        if not os.fork():
            parent = os.getppid()
            while os.getppid() == parent: os.kill(parent, number); time.sleep(0.001)
            os._exit(0)
        while len(seen) < 50: os.mkdir("d"); os.rmdir("d")
        os._exit(0)
    print(os.waitpid(worker, 0)[1])"#;
        let output = rig.bare_python("", code);
        assert_eq!(output.ok(), "0\n0\n0\n0", "{output:#?}");
    });
}
