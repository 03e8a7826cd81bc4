//! Runs the compiled filter over sample system calls, in a small BPF interpreter.

use libc::*;

use super::{ARCHITECTURE, Options, X32_BIT, compile};
use crate::observe::{FileEvents, ObserveOptions};

#[derive(Debug, PartialEq)]
enum Verdict {
    Allow,
    Notify,
    Fail(i32),
    Kill,
}
use Verdict::*;

const PLAIN: Options =
    Options { signals_are_scoped: true, nested: false, observe: None, ids: (0, 0) };

fn observing(processes: bool, files: FileEvents) -> Options {
    Options { observe: Some(ObserveOptions { processes, files }), ..PLAIN }
}

fn run(options: Options, call: c_long, arguments: &[i64]) -> Verdict {
    run_on(ARCHITECTURE, options, call, arguments)
}

fn run_on(architecture: u32, options: Options, call: c_long, arguments: &[i64]) -> Verdict {
    // A `struct seccomp_data`, as little-endian 32-bit words.
    let mut data = vec![call as u32, architecture, 0, 0];
    data.extend(arguments.iter().flat_map(|&argument| [argument as u32, (argument >> 32) as u32]));
    data.resize(16, 0);

    let program = compile(options);
    let (mut next, mut accumulator) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = program[next];
        next += 1;
        let mut branch = |is_true: bool| next += usize::from(if is_true { jt } else { jf });
        match u32::from(code) {
            code if code == BPF_LD | BPF_W | BPF_ABS => accumulator = data[k as usize / 4],
            code if code == BPF_JMP | BPF_JEQ => branch(accumulator == k),
            code if code == BPF_JMP | BPF_JGE => branch(accumulator >= k),
            code if code == BPF_JMP | BPF_JSET => branch(accumulator & k != 0),
            BPF_RET => {
                return match k & SECCOMP_RET_ACTION_FULL {
                    SECCOMP_RET_ALLOW => Allow,
                    SECCOMP_RET_USER_NOTIF => Notify,
                    SECCOMP_RET_ERRNO => Fail((k & SECCOMP_RET_DATA) as i32),
                    SECCOMP_RET_KILL_PROCESS => Kill,
                    action => panic!("unknown action {action:#x}"),
                };
            }
            code => panic!("unknown instruction {code:#x}"),
        }
    }
}

#[test]
fn ordinary_calls_are_allowed() {
    for call in [SYS_read, SYS_mmap, SYS_openat, SYS_execve, SYS_connect, SYS_ptrace] {
        assert_eq!(run(PLAIN, call, &[]), Allow, "call {call}");
    }
}

#[test]
fn another_users_id_is_refused_as_it_is_outside() {
    let options = Options { ids: (1000, 100), ..observing(true, FileEvents::Writes) };
    for (user, group, verdict) in
        [(1000, 100, Notify), (-1, -1, Notify), (0, -1, Fail(EPERM)), (1000, 1000, Fail(EPERM))]
    {
        assert_eq!(run(options, SYS_fchownat, &[0, 0, user, group]), verdict, "{user}:{group}");
    }
    assert_eq!(run(options, SYS_setresuid, &[-1, 1000, 0]), Fail(EPERM));
    assert_eq!(run(options, SYS_setgid, &[100]), Allow);
    assert_eq!(run(Options { nested: true, ..options }, SYS_setuid, &[0]), Allow);
}

#[test]
fn a_call_of_another_abi_kills_the_process() {
    let i386 = 0x4000_0003;
    assert_eq!(run_on(i386, PLAIN, SYS_read, &[]), Kill);
    assert_eq!(run(PLAIN, SYS_read | c_long::from(X32_BIT), &[]), Kill);
    assert_eq!(run(PLAIN, -1, &[]), Allow, "a call that a tracer has skipped");
}

#[test]
fn no_option_lifts_the_fixed_refusals() {
    for options in [PLAIN, Options { nested: true, ..PLAIN }, observing(true, FileEvents::All)] {
        for call in [SYS_keyctl, SYS_io_uring_setup, SYS_bpf, SYS_setns, SYS_open_by_handle_at] {
            assert_eq!(run(options, call, &[]), Fail(EPERM), "call {call}");
        }
        assert_eq!(run(options, SYS_clone3, &[]), Fail(ENOSYS));
    }
}

#[test]
fn typing_into_the_terminal_is_refused_whatever_the_high_bits_are() {
    assert_eq!(run(PLAIN, SYS_ioctl, &[0, TIOCSTI as i64]), Fail(EPERM));
    assert_eq!(run(PLAIN, SYS_ioctl, &[0, TIOCSTI as i64 | 1 << 32]), Fail(EPERM));
    assert_eq!(run(PLAIN, SYS_ioctl, &[0, TIOCLINUX as i64]), Fail(EPERM));
    assert_eq!(run(PLAIN, SYS_ioctl, &[0, TIOCGWINSZ as i64]), Allow);
}

#[test]
fn only_the_socket_families_that_a_namespace_contains_are_allowed() {
    for call in [SYS_socket, SYS_socketpair] {
        for family in [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK] {
            assert_eq!(run(PLAIN, call, &[family.into()]), Allow);
        }
        for family in [AF_VSOCK, AF_PACKET, AF_ALG] {
            assert_eq!(run(PLAIN, call, &[family.into()]), Fail(EAFNOSUPPORT));
        }
    }
}

#[test]
fn user_namespaces_and_mounts_need_nesting() {
    let new_user = [(CLONE_NEWUSER | SIGCHLD).into()];
    for call in [SYS_clone, SYS_unshare, SYS_mount, SYS_pivot_root] {
        assert_eq!(run(PLAIN, call, &new_user), Fail(EPERM), "call {call}");
        assert_eq!(run(Options { nested: true, ..PLAIN }, call, &new_user), Allow, "call {call}");
    }
    assert_eq!(run(PLAIN, SYS_clone, &[SIGCHLD.into()]), Allow);
}

#[test]
fn without_scopes_the_process_group_can_only_be_suspended() {
    let unscoped = Options { signals_are_scoped: false, ..PLAIN };
    assert_eq!(run(unscoped, SYS_kill, &[0, SIGKILL.into()]), Fail(EPERM));
    assert_eq!(run(unscoped, SYS_kill, &[0, SIGTSTP.into()]), Allow);
    assert_eq!(run(unscoped, SYS_kill, &[42, SIGKILL.into()]), Allow);
    assert_eq!(run(PLAIN, SYS_kill, &[0, SIGKILL.into()]), Allow);
}

#[test]
fn every_call_that_names_a_file_is_held_even_if_none_is_logged() {
    let open = |files, flags: i32| run(observing(false, files), SYS_openat, &[0, 0, flags.into()]);
    assert_eq!(open(FileEvents::Off, O_RDONLY | O_CLOEXEC), Notify);
    assert_eq!(open(FileEvents::Off, O_WRONLY), Notify);
    assert_eq!(open(FileEvents::Writes, O_DIRECTORY), Notify);

    let options = observing(false, FileEvents::Off);
    assert_eq!(run(options, SYS_mkdirat, &[]), Notify);
    assert_eq!(run(options, SYS_newfstatat, &[3, 0, 0, AT_SYMLINK_NOFOLLOW.into()]), Notify);
    assert_eq!(run(options, SYS_newfstatat, &[3, 0, 0, AT_EMPTY_PATH.into()]), Allow);
    assert_eq!(run(options, SYS_statx, &[3, 0, AT_EMPTY_PATH.into()]), Allow);
}

#[test]
fn observing_processes_reports_only_the_calls_of_interest() {
    let options = observing(true, FileEvents::Off);
    assert_eq!(run(options, SYS_execve, &[]), Notify);
    assert_eq!(run(options, SYS_sendto, &[3, 0, 0, 0, 0x1000, 16]), Notify);
    assert_eq!(run(options, SYS_sendto, &[3, 0, 0, 0, 0, 0]), Allow);
    assert_eq!(run(options, SYS_rt_sigaction, &[SIGINT.into(), 0x1000]), Notify);
    assert_eq!(run(options, SYS_rt_sigaction, &[SIGINT.into(), 0]), Allow);
    assert_eq!(run(options, SYS_rt_sigaction, &[SIGSEGV.into(), 0x1000]), Allow);
}
