//! The seccomp filter. It refuses the system calls that would get around the other layers, or that
//! only widen the kernel's attack surface. It also reports the observed calls to the supervisor.
//!
//! The filter is a classic BPF program: a check of the architecture, and then one rule for each
//! system call that is not simply allowed.

use std::os::fd::OwnedFd;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter,
};
use nix::unistd::{Gid, Uid};

use crate::error::{Error, StepContext};
use crate::landlock_rules::SCOPES_ABI;
use crate::observe::ObserveOptions;
use crate::observe::calls::{self, HANDLED_SIGNALS, MIN_INET_ADDRESS_LEN, Shape};
use crate::plan::Plan;
use crate::remedy::Remedy;
use crate::step::Step;
use crate::sys;

/// `AUDIT_ARCH_X86_64`.
#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
/// `AUDIT_ARCH_AARCH64`.
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// Calls of the x32 ABI share x86-64's architecture, and have this bit in their number.
const X32_BIT: u32 = 0x4000_0000;

// The offsets of the fields of `struct seccomp_data`.
const NUMBER_OFFSET: u32 = 0;
const ARCHITECTURE_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

const ALLOW: sock_filter = verdict(libc::SECCOMP_RET_ALLOW);
const KILL: sock_filter = verdict(libc::SECCOMP_RET_KILL_PROCESS);
const NOTIFY: sock_filter = verdict(libc::SECCOMP_RET_USER_NOTIF);
const REFUSE: sock_filter = fail_with(libc::EPERM);

const ALWAYS_REFUSED: &[c_long] = &[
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
/// These are refused unless the plan allows nesting. Without a user namespace of its own, the
/// command has no capability for them anyway.
const MOUNT_CALLS: &[c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
];

/// New in Linux 6.15, with this number on both architectures.
const SYS_OPEN_TREE_ATTR: c_long = 467;

/// The socket families that a network namespace contains. Others, such as vsock, reach past it.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// The calls that take IDs, each with the indexes of its user IDs and of its group IDs.
const ID_CALLS: &[(c_long, &[u32], &[u32])] = &[
    (libc::SYS_fchownat, &[2], &[3]),
    (libc::SYS_fchown, &[1], &[2]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, &[1], &[2]),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, &[1], &[2]),
    (libc::SYS_setuid, &[0], &[]),
    (libc::SYS_setreuid, &[0, 1], &[]),
    (libc::SYS_setresuid, &[0, 1, 2], &[]),
    (libc::SYS_setgid, &[], &[0]),
    (libc::SYS_setregid, &[], &[0, 1]),
    (libc::SYS_setresgid, &[], &[0, 1, 2]),
];

/// What the filter depends on.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    /// Whether Landlock keeps signals within the sandbox already.
    pub signals_are_scoped: bool,
    /// Whether the command may make user namespaces and mounts.
    pub nested: bool,
    /// `None` if no call is to be held.
    pub observe: Option<ObserveOptions>,
    /// The only user ID and group ID that exist in the sandbox.
    pub ids: (u32, u32),
}

/// The descriptor on which the supervisor is notified of observed calls, if any are observed. An
/// error says why a filter that observes nothing had to be loaded instead.
pub(crate) type Listener = Result<Option<OwnedFd>, Error>;

impl Options {
    pub fn new(plan: &Plan, landlock_abi: i32) -> Self {
        let signals_are_scoped = landlock_abi >= SCOPES_ABI;
        let ids = (Uid::effective().as_raw(), Gid::effective().as_raw());
        Self { signals_are_scoped, nested: plan.nested, observe: plan.observe, ids }
    }
}

/// Loads the filter for this process and its future children. If the kernel gives no listener, it
/// loads a filter with the same refusals that observes nothing.
pub(crate) fn enforce(options: Options) -> Result<Listener, Error> {
    let errno = match load(options) {
        Ok(listener) => return Ok(Ok(listener)),
        Err(errno) => errno,
    };
    load(Options { observe: None, ..options }).step(Step::LoadSeccomp).map_err(|error| {
        error.with_remedy_for(&[libc::EINVAL, libc::ENOSYS], Remedy::EnableSeccomp)
    })?;
    let error = Error::new(Step::Observe, errno.into());
    Ok(Err(error.with_remedy_for(&[libc::EBUSY], Remedy::FreeSeccompListener)))
}

fn load(options: Options) -> nix::Result<Option<OwnedFd>> {
    let mut program = compile(options);
    if options.observe.is_some() {
        sys::load_seccomp_with_listener(&mut program).map(Some)
    } else {
        sys::load_seccomp(&mut program).map(|()| None)
    }
}

fn compile(options: Options) -> Vec<sock_filter> {
    let mut program = Program::new();
    // A namespace that the command makes has other IDs.
    for &(call, users, groups) in ID_CALLS.iter().filter(|_| !options.nested) {
        program.add_rule(call, &refuse_other_ids(users, groups, options.ids));
    }
    if let Some(observe) = options.observe {
        for (call, shape) in calls::observed(observe) {
            program.add_rule(call, &notification(shape));
        }
    }

    // Typing into the terminal would run commands in the user's shell.
    let typing = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
    program.add_rule(libc::SYS_ioctl, &if_argument_in(1, &typing, REFUSE, ALLOW));
    let families = SOCKET_FAMILIES.map(|family| family as u32);
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        program.add_rule(call, &if_argument_in(0, &families, ALLOW, fail_with(libc::EAFNOSUPPORT)));
    }
    if !options.nested {
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            program.add_rule(call, &if_argument(0, BPF_JSET, libc::CLONE_NEWUSER as u32, REFUSE));
        }
    }
    // The flags of clone3 lie in memory, which a filter cannot read. C libraries fall back to clone.
    program.add_rule(libc::SYS_clone3, &[fail_with(libc::ENOSYS)]);
    if !options.signals_are_scoped {
        // `kill(0, ...)` signals the caller's process group, which has members outside the sandbox.
        // A program may still test for the group with signal 0, and suspend its own job.
        let mut body = vec![load_argument(0), jump(BPF_JEQ, 0, 1, 0), ALLOW];
        body.extend(if_argument_in(1, &[0, libc::SIGTSTP as u32], ALLOW, REFUSE));
        program.add_rule(libc::SYS_kill, &body);
    }
    for &call in ALWAYS_REFUSED {
        program.add_rule(call, &[REFUSE]);
    }
    if !options.nested {
        for &call in MOUNT_CALLS {
            program.add_rule(call, &[REFUSE]);
        }
    }
    program.allow_the_rest()
}

/// For an ID that the namespace lacks, the kernel gives EINVAL. Outside, the user would get EPERM, which
/// programs such as fakeroot expect. Any other call goes on to the later rules.
fn refuse_other_ids(users: &[u32], groups: &[u32], (user, group): (u32, u32)) -> Vec<sock_filter> {
    let arguments =
        users.iter().map(|index| (index, user)).chain(groups.iter().map(|index| (index, group)));
    let check = |(&index, own)| {
        // An ID of -1 means no change.
        [load_argument(index), jump(BPF_JEQ, own, 2, 0), jump(BPF_JEQ, u32::MAX, 1, 0), REFUSE]
    };
    arguments.flat_map(check).chain([load_word(NUMBER_OFFSET)]).collect()
}

/// The rule for an observed call. It notifies the supervisor only if the arguments are of interest.
fn notification(shape: Shape) -> Vec<sock_filter> {
    match shape {
        Shape::File(shape) => match calls::exempting_flags(shape) {
            Some((index, flags)) => {
                vec![load_argument(index as u32), jump(BPF_JSET, flags as u32, 0, 1), ALLOW, NOTIFY]
            }
            None => vec![NOTIFY],
        },
        Shape::SendTo => if_argument(5, BPF_JGE, MIN_INET_ADDRESS_LEN, NOTIFY),
        Shape::SignalAction => {
            // With a null action, the call only asks for the current handler.
            let mut body = vec![load_argument(1), jump(BPF_JEQ, 0, 0, 1), ALLOW];
            let signals = HANDLED_SIGNALS.map(|signal| signal as u32);
            body.extend(if_argument_in(0, &signals, NOTIFY, ALLOW));
            body
        }
        Shape::Trace => {
            let attaching = [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];
            if_argument_in(0, &attaching.map(|request| request as _), NOTIFY, ALLOW)
        }
        _ => vec![NOTIFY],
    }
}

/// A filter that is being built. Between rules, the accumulator holds the call's number.
struct Program(Vec<sock_filter>);

impl Program {
    /// Starts by killing any process that uses another ABI, in which the numbers mean other calls.
    fn new() -> Self {
        Self(vec![
            load_word(ARCHITECTURE_OFFSET),
            jump(BPF_JEQ, ARCHITECTURE, 1, 0),
            KILL,
            load_word(NUMBER_OFFSET),
            // A tracer skips a call by making its number -1. That is no x32 call.
            jump(BPF_JEQ, u32::MAX, 2, 0),
            jump(BPF_JGE, X32_BIT, 0, 1),
            KILL,
        ])
    }

    /// Runs `body` for one system call. Every path through `body` must end in a verdict, or load
    /// the number again.
    fn add_rule(&mut self, call: c_long, body: &[sock_filter]) {
        self.0.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        self.0.extend(body);
    }

    fn allow_the_rest(mut self) -> Vec<sock_filter> {
        self.0.push(ALLOW);
        self.0
    }
}

/// Gives the verdict `then` if an argument passes the test, and otherwise allows the call.
fn if_argument(index: u32, test: u32, value: u32, then: sock_filter) -> Vec<sock_filter> {
    vec![load_argument(index), jump(test, value, 0, 1), then, ALLOW]
}

/// Gives the verdict `then` if an argument is among `values`.
fn if_argument_in(
    index: u32,
    values: &[u32],
    then: sock_filter,
    otherwise: sock_filter,
) -> Vec<sock_filter> {
    let mut body = vec![load_argument(index)];
    for (position, &value) in values.iter().enumerate() {
        // A match skips the remaining tests, and `otherwise`.
        body.push(jump(BPF_JEQ, value, (values.len() - position) as u8, 0));
    }
    body.extend([otherwise, then]);
    body
}

fn load_word(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Loads the low 32 bits of an argument. No refusal depends on the high bits: the kernel ignores
/// them, or the flag that is tested lies in the low bits.
fn load_argument(index: u32) -> sock_filter {
    load_word(ARGUMENTS_OFFSET + 8 * index)
}

/// Tests the accumulator against `value`, and skips that many instructions.
fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: skip_if_true, jf: skip_if_false, k: value }
}

const fn verdict(action: u32) -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: action }
}

const fn fail_with(errno: i32) -> sock_filter {
    verdict(libc::SECCOMP_RET_ERRNO | errno as u32)
}

#[cfg(test)]
mod tests;
