//! The system calls that would get around the other layers, or that only widen the kernel's
//! attack surface, and those that the supervisor is told of.

use std::os::fd::OwnedFd;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter,
};

use crate::error::Step;
use crate::observe::calls::{self, CHANGING, HANDLED_SIGNALS, SHORTEST_ADDRESS, Shape};
use crate::observe::{FileEvents, ObserveOptions};
use crate::{Error, sys};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// x32 calls share x86-64's architecture, and have this bit in their number.
const X32: u32 = 0x4000_0000;

const REFUSED: &[c_long] = &[
    // Keyrings belong to no namespace, and may hold the user's credentials.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // io_uring makes calls that this filter never sees.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_syslog,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
];
/// Without a user namespace of its own, the command has no capability for these.
const MOUNTING: &[c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
];

/// From Linux 6.15 on, with this number on both architectures.
const OPEN_TREE_ATTR: c_long = 467;

/// The families that a network namespace contains. vsock, for one, reaches past it.
const FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// The supervisor's descriptor for the watched calls, or why the filter in force watches none.
pub(crate) type Listener = Result<Option<OwnedFd>, Error>;

pub(crate) fn enforce(
    signals_are_scoped: bool,
    nested: bool,
    watch: ObserveOptions,
) -> Result<Listener, Error> {
    let load = |watch: ObserveOptions| {
        sys::load_seccomp(&mut program(signals_are_scoped, nested, watch), watch.is_on())
    };
    let error = match load(watch) {
        Ok(listener) => return Ok(Ok(listener)),
        Err(error) => error,
    };
    load(ObserveOptions::default()).step("load the seccomp filter").map_err(|error| {
        error.remedy_for(&[libc::EINVAL, libc::ENOSYS], "the kernel needs CONFIG_SECCOMP_FILTER")
    })?;
    Ok(Err(error).step(crate::observe::STEP).map_err(|error| {
        error.remedy_for(
            &[libc::EBUSY],
            "a container or a sandbox around this one has the only seccomp listener",
        )
    }))
}

fn program(signals_are_scoped: bool, nested: bool, watch: ObserveOptions) -> Vec<sock_filter> {
    let (allow, kill) = (answer(libc::SECCOMP_RET_ALLOW), answer(libc::SECCOMP_RET_KILL_PROCESS));
    let refuse = fail(libc::EPERM);
    let mut program = vec![load(4), jump(BPF_JEQ, ARCHITECTURE, 1, 0), kill, load(0)];
    // A tracer skips a call by making its number -1.
    program.extend([jump(BPF_JEQ, u32::MAX, 2, 0), jump(BPF_JGE, X32, 0, 1), kill]);
    // Each body ends in an answer, so the next test still finds the call's number loaded.
    let mut on = |call: c_long, body: &[sock_filter]| {
        program.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        program.extend(body);
    };
    // `listed` if the argument is one of the values, else `otherwise`.
    let one_of = |index, values: &[u32], listed, otherwise| {
        let tests = values.iter().enumerate();
        let tests = tests.map(|(at, &value)| jump(BPF_JEQ, value, (values.len() - at) as u8, 0));
        [argument(index)].into_iter().chain(tests).chain([otherwise, listed]).collect::<Vec<_>>()
    };

    let notify = answer(libc::SECCOMP_RET_USER_NOTIF);
    for (call, shape) in calls::watched(watch) {
        let body = match shape {
            Shape::Open(name) if watch.files != FileEvents::All => {
                vec![
                    argument(name.path as u32 + 1),
                    jump(BPF_JSET, CHANGING as u32, 0, 1),
                    notify,
                    allow,
                ]
            }
            Shape::SendTo => {
                vec![argument(5), jump(BPF_JGE, SHORTEST_ADDRESS, 0, 1), notify, allow]
            }
            Shape::SignalAction => {
                let mut body = vec![argument(1), jump(BPF_JEQ, 0, 0, 1), allow];
                body.extend(one_of(0, &HANDLED_SIGNALS.map(|signal| signal as u32), notify, allow));
                body
            }
            Shape::Trace => {
                let starts = [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];
                one_of(0, &starts.map(|request| request as _), notify, allow)
            }
            _ => vec![notify],
        };
        on(call, &body);
    }
    // Typing into the terminal would run commands in the user's shell.
    on(libc::SYS_ioctl, &one_of(1, &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32], refuse, allow));
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        on(
            call,
            &one_of(0, &FAMILIES.map(|family| family as u32), allow, fail(libc::EAFNOSUPPORT)),
        );
    }
    for call in [libc::SYS_clone, libc::SYS_unshare].into_iter().filter(|_| !nested) {
        on(call, &[argument(0), jump(BPF_JSET, libc::CLONE_NEWUSER as u32, 0, 1), refuse, allow]);
    }
    // Its flags lie in memory, out of a filter's sight. C libraries fall back to clone.
    on(libc::SYS_clone3, &[fail(libc::ENOSYS)]);
    if !signals_are_scoped {
        // The process group has members outside. A program may still suspend its own job.
        let mut body = vec![argument(0), jump(BPF_JEQ, 0, 1, 0), allow];
        body.extend(one_of(1, &[0, libc::SIGTSTP as u32], allow, refuse));
        on(libc::SYS_kill, &body);
    }
    REFUSED.iter().chain(MOUNTING.iter().filter(|_| !nested)).for_each(|&call| on(call, &[refuse]));
    program.push(allow);
    program
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// The low half of an argument. The kernel ignores the high half of those tested here.
fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: if_true, jf: if_false, k: value }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

fn fail(errno: i32) -> sock_filter {
    answer(libc::SECCOMP_RET_ERRNO | errno as u32)
}
