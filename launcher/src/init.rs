//! Pid 1: it confines itself, starts the command, reaps, and passes signals on.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Pid};

use crate::channel::{Channel, Job, Order};
use crate::error::Step;
use crate::limits::Clock;
use crate::observe::ObserveOptions;
use crate::{
    Command, Error, Limits, MaskMount, Plan, Report, file_rules, forwarded_signals, memory,
    network, probe, root, seccomp, sockets, streams, sys,
};

pub(crate) const NAME: &CStr = c"sandbox-init";
/// In milliseconds: a command that ends sooner need not wait for memory to be given back.
const SETTLING: u16 = 250;

pub(crate) fn main() -> ! {
    if process::id() != 1 {
        eprintln!("sandbox: this program name is reserved for the sandbox's first process");
        process::exit(125);
    }
    // SAFETY: the supervisor leaves the channel as descriptor 3, and nothing here has opened one.
    let channel = Channel(unsafe { UnixStream::from_raw_fd(3) });
    match confine(&channel) {
        Ok(Confinement { layers, watched, sockets, requests, limits }) => {
            let fds: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
            if channel.send(&Ok::<_, Error>((layers, watched)), &fds).is_ok() {
                drop(sockets);
                let _ = channel
                    .send(&run(&channel, &requests, limits).unwrap_or_else(Report::Failed), &[]);
            }
        }
        Err(error) => drop(channel.send(&Err::<(), _>(error), &[])),
    }
    // When pid 1 ends, the kernel kills whatever is left in its namespace.
    process::exit(0)
}

struct Confinement {
    layers: Vec<String>,
    watched: Result<ObserveOptions, Error>,
    /// For the supervisor.
    sockets: Vec<OwnedFd>,
    /// Where it asks for more.
    requests: Channel,
    limits: Limits,
}

/// The whole confinement.
fn confine(channel: &Channel) -> Result<Confinement, Error> {
    // First, as it is the first use of a capability: a refusal here has a known remedy.
    unistd::sethostname("sandbox")
        .step("set the host name")
        .map_err(Error::blame_namespace_limits)?;

    let inherited_umask = umask(Mode::empty());
    let root = root::new()?;
    // Before the root changes: root's own /proc will be read-only, and this writes to /proc/sys.
    let network = match channel.receive().step("receive the network's plan")?.0 {
        Job::Confine(network) => network::set_up(&network)?,
        Job::Probe(network, plan) => {
            let _ = channel.send(&Ok::<_, Error>(probe::layers(&root, &network, &plan)), &[]);
            process::exit(0)
        }
    };
    let (plan, own_streams) = channel.receive::<Plan>().step("receive the plan")?;
    streams::adopt(own_streams)?;
    let abi = file_rules::usable_abi(plan.max_landlock_abi)?;
    root::enter(&root, &plan.mounts)?;
    // The supervisor fills them meanwhile, and has done so when it sends the command.
    let (seeds, places) = root::places_to_fill(&plan.mounts)?;
    channel
        .send(&Ok::<_, Error>(seeds), &Vec::from_iter(places.iter().map(AsFd::as_fd)))
        .step("ask for the sandbox's own files")?;
    drop(places);
    root::seal(root, &channel.receive::<Vec<MaskMount>>().step("receive the covers")?.0)?;
    umask(inherited_umask);
    // Everything from here on only takes away.
    sys::drop_capabilities().step("drop the capabilities")?;
    prctl::set_no_new_privs().step("give up new privileges")?;
    // After the mounts: Landlock's rules name the new root's directories, and forbid mounting.
    file_rules::enforce(&plan, abi)?;
    let limited = plan.limits.check()?;
    // From here until the supervisor has the listener, a watched call would wait for ever.
    let listener = seccomp::enforce(abi >= file_rules::SCOPES_ABI, plan.nested, plan.watch)?;
    // The command has our uid. This keeps it out of our memory and away from the channel.
    prctl::set_dumpable(false).step("protect the first process")?;
    nix::fcntl::fcntl(&channel.0, nix::fcntl::F_SETFD(nix::fcntl::FdFlag::FD_CLOEXEC))
        .step("protect the channel")?;

    let namespaces = ["user", "mount", "pid", "net", "ipc", "uts", "cgroup"];
    let mut layers: Vec<_> = namespaces.map(|name| format!("{name} namespace")).into();
    layers.extend(["no capabilities", "seccomp"].map(String::from));
    layers.extend(network.layers);
    layers.extend(match (plan.nested, abi >= file_rules::SCOPES_ABI) {
        (false, _) => Some(format!("landlock ABI {abi}")),
        (true, has_scopes) => has_scopes.then(|| "landlock scopes only".into()),
    });
    layers.extend(limited);
    let (ours, theirs) = UnixStream::pair().step("make a second channel")?;
    let mut sockets = vec![theirs.into()];
    let watched = listener.map(|listener| sockets.extend(listener)).map(|()| plan.watch);
    sockets.extend(network.sockets);
    Ok(Confinement { layers, watched, sockets, requests: Channel(ours), limits: plan.limits })
}

fn run(channel: &Channel, requests: &Channel, limits: Limits) -> Result<Report, Error> {
    let (command, _) = channel.receive::<Command>().step("receive the command")?;
    unistd::chdir(&command.directory)
        .step(format_args!("enter {}", command.directory.display()))?;
    let inherited_mask = SigSet::thread_get_mask().step("read the signal mask")?;
    let child_ended = SigSet::from(Signal::SIGCHLD);
    child_ended.thread_block().step("block SIGCHLD")?;
    // Or a process in the background could not choose the foreground.
    SigSet::from(Signal::SIGTTOU).thread_block().step("block SIGTTOU")?;
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let children = SignalFd::with_flags(&child_ended, flags).step("watch for children")?;

    let mut starter = process::Command::new(&command.program);
    starter.arg0(&command.name).args(&command.arguments).env_clear().envs(command.environment);
    let has_own_streams = streams::are_adopted();
    let terminal = (command.takes_terminal || has_own_streams).then(streams::terminal).flatten();
    let terminal = terminal.transpose().step("keep the terminal")?;
    let prepare = move || {
        if command.takes_terminal || has_own_streams {
            streams::lead_job()?;
        }
        limits.impose()?;
        Ok(inherited_mask.thread_set_mask()?)
    };
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { starter.pre_exec(prepare) };
    let child = match starter.spawn() {
        Ok(child) => Pid::from_raw(child.id() as i32),
        Err(error) => return Ok(Report::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL))),
    };
    // Only now: one that stayed pending from before the command existed would count as delivered.
    forwarded_signals().thread_block().step("block signals")?;
    // A reader sees the end of a pipe when the command closes it, as it would without us.
    let null = File::open("/dev/null").step("open /dev/null")?;
    unistd::dup2_stdin(&null)
        .and(unistd::dup2_stdout(&null))
        .and(unistd::dup2_stderr(&null))
        .step("let go of the standard streams")?;

    let mut clock = Clock::start(&limits);
    let ending = wait_for(child, channel, requests, &children, terminal, &mut clock)?;
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    while sys::reap(0).is_some() {}
    Ok(if clock.has_run_out { Report::OutOfTime } else { ending })
}

fn wait_for(
    child: Pid,
    channel: &Channel,
    requests: &Channel,
    children: &SignalFd,
    terminal: Option<OwnedFd>,
    clock: &mut Clock,
) -> Result<Report, Error> {
    let mut is_settled = false;
    loop {
        let mut ready = [channel.0.as_fd(), requests.0.as_fd(), children.as_fd()]
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let patience = match clock.tick(child) {
            left if is_settled || left.is_some() && left < SETTLING.into() => left,
            _ => SETTLING.into(),
        };
        if poll(&mut ready, patience).step("wait for the command")? == 0 && !is_settled {
            is_settled = true;
            memory::trim();
        }
        if ready[0].any() == Some(true) {
            match (channel.receive().step("hear from the supervisor")?.0, &terminal) {
                (Order::Signal(signal), _) => {
                    forward(signal.try_into().step("pass on a signal")?, child, terminal.is_some())
                }
                (Order::SignalJob(signal), own) => streams::signal_job(child, signal, own.as_ref()),
                (Order::TakeTerminal, Some(terminal)) => drop(unistd::tcsetpgrp(terminal, child)),
                (Order::TakeTerminal, None) => {}
            }
        }
        if ready[1].any() == Some(true) {
            sockets::serve(requests).step("hear from the proxy")?;
        }
        children.read_signal().step("wait for the command")?;
        while let Some((pid, status)) = sys::reap(libc::WNOHANG | libc::WUNTRACED) {
            if pid as i32 != child.as_raw() {
                continue;
            } else if libc::WIFSTOPPED(status) {
                channel
                    .send(&Report::Stopped(libc::WSTOPSIG(status)), &[])
                    .step("report a stop")?;
            } else if libc::WIFSIGNALED(status) {
                return Ok(Report::Killed(libc::WTERMSIG(status)));
            } else {
                return Ok(Report::Exited(libc::WEXITSTATUS(status) as u8));
            }
        }
    }
}

/// Unless the command leads the job, it shares a process group with the supervisor and pid 1. A
/// signal to that group, such as Ctrl-C, reaches all three, and is pending here. One to the
/// supervisor alone is not.
fn forward(signal: Signal, child: Pid, leads_the_job: bool) {
    let came_to_the_group = sys::take_pending(signal) == Some(0);
    if leads_the_job && matches!(signal, Signal::SIGCONT | Signal::SIGTSTP) {
        let _ = killpg(child, signal);
    } else if !(came_to_the_group && unistd::getpgid(Some(child)) == unistd::getpgid(None)) {
        let _ = kill(child, signal);
    }
}
