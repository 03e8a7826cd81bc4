//! The supervisor's side of a sandbox.
//!
//! A sandbox is set up in steps. Each step consumes it and returns it at the next [stage](crate::stage), so the
//! steps cannot be skipped or reordered. Most only send a message, so that pid 1 works on one step
//! while the caller prepares the next.
//!
//! ```no_run
//! # use launcher::{Command, Error, Network, Plan, Sandbox};
//! # fn run(network: &Network, plan: &Plan, command: &Command) -> Result<(), Error> {
//! let sandbox = Sandbox::new()?.set_up_network(network).mount(plan, Vec::new()).mask(&[]);
//! let (sandbox, handles) = sandbox.confine(Vec::new())?;
//! let report = sandbox.start(command)?.report()?;
//! # Ok(())
//! # }
//! ```
//!
//! A command cannot start in a sandbox that is not confined:
//!
//! ```compile_fail,E0599
//! # use launcher::{Command, Error, Network, Plan, Sandbox};
//! # fn run(network: &Network, plan: &Plan, command: &Command) -> Result<(), Error> {
//! Sandbox::new()?.set_up_network(network).mount(plan, Vec::new()).start(command)?;
//! # Ok(())
//! # }
//! ```

use std::convert::Infallible;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::vec::IntoIter;
use std::{fs, io};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::socket::{AddressFamily, SockaddrLike, SockaddrStorage, getsockname};
use nix::sys::stat::fstat;
use nix::sys::wait::waitpid;
use nix::unistd::{Gid, Pid, Uid, execve};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::{Channel, Job, Order};
use crate::error::Step;
use crate::observe::{self, ObserveOptions, Observer};
use crate::stage::{Confined, Created, Enforcing, Masked, Mounted, Networked, Running};
use crate::{
    Command, DropLog, Error, Finding, GeneratedFile, MaskMount, Network, Plan, Report, Sockets,
    cover, init, root, sys,
};

const HEAR: &str = "hear from the sandbox's first process";
/// The network namespace follows in [`become_init`].
const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// A set of namespaces and their pid 1, at stage `S`. Dropping it ends every process in them.
pub struct Sandbox<S> {
    init: Init,
    stage: PhantomData<S>,
}

/// Pid 1, as the supervisor holds it.
struct Init {
    pid: Pid,
    pidfd: OwnedFd,
    channel: Channel,
}

/// What a sandbox hands out once every layer is in force.
pub struct Handles {
    pub layers: Vec<String>,
    /// Listeners for captured connections, one for each address family.
    pub captured: Vec<TcpListener>,
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    /// Only with a ruleset.
    pub drops: Option<DropLog>,
    pub sockets: Sockets,
    /// If the plan watches anything: what hears of it, or why nothing can.
    pub observer: Result<Option<Observer>, Error>,
}

/// The signals that the supervisor should block and pass to [`Sandbox::signal`].
pub fn forwarded_signals() -> SigSet {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT]
        .into_iter()
        .collect()
}

impl<S> Sandbox<S> {
    /// The process ID of pid 1 on the host.
    pub fn pid(&self) -> Pid {
        self.init.pid
    }

    fn advance<Next>(self) -> Sandbox<Next> {
        Sandbox { init: self.init, stage: PhantomData }
    }
}

impl Sandbox<Created> {
    /// Makes the namespaces. Call it before any thread starts and before any secret is read, since
    /// pid 1 begins as a copy of this process.
    pub fn new() -> Result<Self, Error> {
        check_standard_streams()?;
        let step = "create the namespaces";
        // The directory has two links of its own, and one for each thread.
        if nix::sys::stat::stat("/proc/self/task").step("read /proc")?.st_nlink > 3 {
            return Err(Error::new(step, "this process already has several threads"));
        }
        // SAFETY: the default action runs no handler. Were SIGCHLD ignored, as a caller can leave
        // it, no exit status could be collected.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.step(step)?;
        let (ours, theirs) = UnixStream::pair().step(step)?;
        let (uid, gid) = (Uid::effective(), Gid::effective());
        // SAFETY: there is one thread, as checked above, and the child executes or exits below.
        match unsafe { sys::fork_into(NAMESPACES) }.step(step) {
            Ok(Some((pid, pidfd))) => {
                drop(theirs);
                let sandbox =
                    Self { init: Init { pid, pidfd, channel: Channel(ours) }, stage: PhantomData };
                // A new process can queue for milliseconds behind its parent. Waiting for its first word lets it
                // run at once, and we wake on an idle core.
                sandbox.init.answer::<()>()?;
                Ok(sandbox)
            }
            Ok(None) => {
                let theirs = Channel(theirs);
                let Err(error) = become_init(&theirs, uid, gid);
                let _ = theirs.send(&Err::<(), _>(error.blame_namespace_limits()), &[]);
                // SAFETY: it ends the process without running the parent's destructors.
                unsafe { libc::_exit(125) }
            }
            Err(error) => Err(error.blame_namespace_limits()),
        }
    }

    /// Has pid 1 configure the loopback, load the ruleset and open the proxy's listeners.
    pub fn set_up_network(self, network: &Network) -> Sandbox<Networked> {
        self.init.tell(&Job::<_, ()>::Confine(network));
        self.advance()
    }

    pub(crate) fn probe(self, network: &Network, plan: &Plan) -> Result<Vec<Finding>, Error> {
        self.init.tell(&Job::Probe(network, plan));
        Ok(self.init.answer()?.0)
    }
}

impl Sandbox<Networked> {
    /// Fails if the supervisor could not read the arguments of the command's system calls. Ask this
    /// before giving a plan that watches anything.
    pub fn can_be_watched(&self) -> Result<(), Error> {
        observe::check_access(self.init.pid)
    }

    /// Has pid 1 build the root directory from the plan's mounts.
    ///
    /// `streams` is empty, or holds three standard streams for the command in place of ours. The
    /// command then has a session of its own, whose terminal is the one among those streams.
    pub fn mount(self, plan: &Plan, streams: Vec<OwnedFd>) -> Sandbox<Mounted> {
        let _ = self.init.channel.send(plan, &Vec::from_iter(streams.iter().map(AsFd::as_fd)));
        self.advance()
    }
}

impl Sandbox<Mounted> {
    /// Has pid 1 mount the masks that must be in place before the command starts, and then apply
    /// Landlock and seccomp.
    pub fn mask(self, covers: &[MaskMount]) -> Sandbox<Masked> {
        self.init.tell(&covers);
        self.advance()
    }
}

impl Sandbox<Masked> {
    /// Writes the sandbox's own files, and waits until every layer is in force. An error of any
    /// earlier step is reported here.
    pub fn confine(self, files: Vec<GeneratedFile>) -> Result<(Sandbox<Confined>, Handles), Error> {
        let next = |fds: &mut IntoIter<OwnedFd>| {
            fds.next().ok_or_else(|| Error::new(HEAR, "a descriptor is missing"))
        };
        let (seeds, places) = self.init.answer::<Vec<String>>()?;
        root::fill(&seeds, &Vec::from_iter(places), &files)?;
        let ((mut layers, watched), mut fds) =
            self.init.answer::<(Vec<String>, Result<ObserveOptions, Error>)>()?;
        let mut next = || next(&mut fds);
        let sockets = Sockets(Channel(next()?.into()).into());
        let listener =
            watched.as_ref().is_ok_and(|watch| watch.is_on()).then(&mut next).transpose()?;
        let has_ruleset = layers.iter().any(|layer| layer == "nftables");
        let drops = if has_ruleset { Some(DropLog::new(next()?, next()?)) } else { None };
        let (dns_udp, dns_tcp): (UdpSocket, _) = (next()?.into(), next()?.into());
        let observer = match (watched, listener) {
            (Ok(watch), Some(listener)) => {
                Ok(Some(Observer::new(listener, self.init.pid, dns_udp.as_fd(), watch)?))
            }
            (watched, _) => watched.map(|_| None),
        };
        layers.extend(matches!(observer, Ok(Some(_))).then(|| "observer".into()));
        let handles = Handles {
            layers,
            sockets,
            observer,
            drops,
            dns_udp,
            dns_tcp,
            captured: fds.map(Into::into).collect(),
        };
        Ok((self.advance(), handles))
    }
}

impl<S: Enforcing> Sandbox<S> {
    /// Mounts more masks, and returns those that were not in place already.
    pub fn add_masks(&self, covers: &[MaskMount]) -> Result<Vec<MaskMount>, Error> {
        cover::from_outside(self.init.pidfd.as_fd(), covers)
    }
}

impl Sandbox<Confined> {
    /// Starts the command.
    pub fn start(self, command: &Command) -> Result<Sandbox<Running>, Error> {
        self.init.channel.send(command, &[]).step("start the command")?;
        Ok(self.advance())
    }
}

impl Sandbox<Running> {
    /// Passes a signal on to the command, unless it has had the same one through its group.
    pub fn signal(&self, signal: i32) {
        self.init.tell(&Order::Signal(signal));
    }

    /// Signals the whole job of a command that has [streams of its own](Sandbox::mount).
    pub fn signal_job(&self, signal: i32) {
        self.init.tell(&Order::SignalJob(signal));
    }

    /// Gives the terminal back to a command that [takes it](Command::takes_terminal).
    pub fn hand_over_terminal(&self) {
        self.init.tell(&Order::TakeTerminal);
    }

    /// Waits for the next report. The sandbox's descriptor is readable when one is ready.
    pub fn report(&self) -> Result<Report, Error> {
        Ok(self.init.channel.receive().step(HEAR)?.0)
    }
}

impl AsFd for Sandbox<Running> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.init.channel.0.as_fd()
    }
}

impl Init {
    fn answer<T: DeserializeOwned>(&self) -> Result<(T, IntoIter<OwnedFd>), Error> {
        let (answer, fds) = self.channel.receive::<Result<T, Error>>().step(HEAR)?;
        Ok((answer?, fds.into_iter()))
    }

    /// Sending fails only when pid 1 has failed first, and its own error says more.
    fn tell(&self, message: &impl Serialize) {
        let _ = self.channel.send(message, &[]);
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        // The pid is ours until it is reaped, and pid 1 is reaped only after all the others.
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, None);
    }
}

/// Runs in the copy of the supervisor, and replaces it: the copy has the host's environment.
fn become_init(channel: &Channel, uid: Uid, gid: Gid) -> Result<Infallible, Error> {
    prctl::set_pdeathsig(Signal::SIGKILL).step("tie the sandbox to the supervisor")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
        .step("map the user into the namespace")?;
    let needed = [sys::CAP_DAC_OVERRIDE, sys::CAP_SETPCAP, sys::CAP_NET_ADMIN, sys::CAP_SYS_ADMIN];
    sys::keep_capabilities(&needed).step("keep the namespace's capabilities")?;
    channel.send(&Ok::<_, Error>(()), &[]).step("reach the supervisor")?;
    // It takes the kernel longer than all the others, and the supervisor need not wait for it.
    unshare(CloneFlags::CLONE_NEWNET).step("create the namespaces")?;
    sys::inherit_only(channel.0.as_raw_fd()).step("close inherited descriptors")?;
    execve::<_, &CStr>(c"/proc/self/exe", &[init::NAME], &[]).step("execute the first process")
}

/// Descriptors 0 to 2 go inside as they are, so none may be a way to the host's files or network.
fn check_standard_streams() -> Result<(), Error> {
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    for (name, fd) in
        [("input", stdin.as_fd()), ("output", stdout.as_fd()), ("error", stderr.as_fd())]
    {
        let step = format!("pass standard {name} to the command");
        let family = || getsockname::<SockaddrStorage>(fd.as_raw_fd()).ok()?.family();
        let what = match fstat(fd).step(&step)?.st_mode & libc::S_IFMT {
            libc::S_IFDIR => "it is a directory",
            libc::S_IFSOCK if family() != Some(AddressFamily::Unix) => "it is a network socket",
            _ => continue,
        };
        return Err(Error::new(step, what).remedy("use a terminal, a pipe or a file"));
    }
    Ok(())
}
