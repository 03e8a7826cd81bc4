//! The supervisor's side of a sandbox.

use std::convert::Infallible;
use std::ffi::CStr;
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
use crate::observe::{self, Observer, Watch};
use crate::{
    Command, Cover, Drops, Error, Finding, Network, OwnFile, Plan, Report, Sockets, cover, init,
    root, sys,
};

const HEAR: &str = "hear from the sandbox's first process";
/// The network namespace follows in [`become_init`].
const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

/// A set of namespaces and their pid 1. Dropping it ends every process in them.
pub struct Sandbox {
    pid: Pid,
    pidfd: OwnedFd,
    channel: Channel,
}

/// What a sandbox hands out once every layer is in force.
pub struct Confined {
    pub layers: Vec<String>,
    /// Listeners for captured connections, one for each address family.
    pub captured: Vec<TcpListener>,
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    /// Only with a ruleset.
    pub drops: Option<Drops>,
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

impl Sandbox {
    /// Makes the namespaces. Call it before any thread starts and before any secret is read.
    ///
    /// Pid 1 is told what to do in three parts, in [`Sandbox::connect`], [`Sandbox::mount`] and
    /// [`Sandbox::seal`], so that it works on one while the caller prepares the next.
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
                let sandbox = Self { pid, pidfd, channel: Channel(ours) };
                // A new process can queue for milliseconds behind its parent. Waiting for its first word lets it
                // run at once, and we wake on an idle core.
                sandbox.answer::<()>()?;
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

    /// As the host knows pid 1.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn connect(&self, network: &Network) {
        self.tell(&Job::<_, ()>::Confine(network));
    }

    pub(crate) fn probe(self, network: &Network, plan: &Plan) -> Result<Vec<Finding>, Error> {
        self.tell(&Job::Probe(network, plan));
        Ok(self.answer()?.0)
    }

    /// Ask this before a plan that watches anything.
    pub fn can_be_watched(&self) -> Result<(), Error> {
        observe::check_access(self.pid)
    }

    pub fn mount(&self, plan: &Plan) {
        self.mount_with_streams(plan, Vec::new());
    }

    /// The same, with three standard streams for the command in place of ours. It then has a
    /// session of its own, whose terminal is the one among them.
    pub fn mount_with_streams(&self, plan: &Plan, streams: Vec<OwnedFd>) {
        let _ = self.channel.send(plan, &Vec::from_iter(streams.iter().map(AsFd::as_fd)));
    }

    /// [`Sandbox::seal`] and [`Sandbox::fill`], for a caller with nothing to do between them.
    pub fn confine(&self, files: Vec<OwnFile>, covers: &[Cover]) -> Result<Confined, Error> {
        self.seal(covers);
        self.fill(files)
    }

    /// The covers that must be in place before the command starts.
    pub fn seal(&self, covers: &[Cover]) {
        self.tell(&covers);
    }

    /// Writes the sandbox's own files, and waits until every layer is in force.
    pub fn fill(&self, files: Vec<OwnFile>) -> Result<Confined, Error> {
        let next = |fds: &mut IntoIter<OwnedFd>| {
            fds.next().ok_or_else(|| Error::new(HEAR, "a descriptor is missing"))
        };
        let (seeds, places) = self.answer::<Vec<String>>()?;
        root::fill(&seeds, &Vec::from_iter(places), &files)?;
        let ((mut layers, watched), mut fds) =
            self.answer::<(Vec<String>, Result<Watch, Error>)>()?;
        let mut next = || next(&mut fds);
        let sockets = Sockets(Channel(next()?.into()).into());
        let listener =
            watched.as_ref().is_ok_and(|watch| watch.is_on()).then(&mut next).transpose()?;
        let has_ruleset = layers.iter().any(|layer| layer == "nftables");
        let drops = if has_ruleset { Some(Drops::new(next()?, next()?)) } else { None };
        let (dns_udp, dns_tcp): (UdpSocket, _) = (next()?.into(), next()?.into());
        let observer = match (watched, listener) {
            (Ok(watch), Some(listener)) => {
                Ok(Some(Observer::new(listener, self.pid, dns_udp.as_fd(), watch)?))
            }
            (watched, _) => watched.map(|_| None),
        };
        layers.extend(matches!(observer, Ok(Some(_))).then(|| "observer".into()));
        Ok(Confined {
            layers,
            sockets,
            observer,
            drops,
            dns_udp,
            dns_tcp,
            captured: fds.map(Into::into).collect(),
        })
    }

    pub fn start(&self, command: &Command) -> Result<(), Error> {
        self.channel.send(command, &[]).step("start the command")
    }

    /// Passes a signal on to the command, unless it has had the same one through its group.
    pub fn signal(&self, signal: i32) {
        self.tell(&Order::Signal(signal));
    }

    /// For a command with [streams of its own](Sandbox::mount_with_streams): signals its whole job.
    pub fn signal_job(&self, signal: i32) {
        self.tell(&Order::SignalJob(signal));
    }

    /// Gives the terminal back to a command that [takes it](Command::takes_terminal).
    pub fn hand_over_terminal(&self) {
        self.tell(&Order::TakeTerminal);
    }

    /// Waits for the next report. The sandbox's descriptor is readable when one is ready.
    pub fn report(&self) -> Result<Report, Error> {
        Ok(self.channel.receive().step(HEAR)?.0)
    }

    /// Adds covers to a running sandbox, and returns those that were not in place.
    pub fn cover(&self, covers: &[Cover]) -> Result<Vec<Cover>, Error> {
        cover::from_outside(self.pidfd.as_fd(), covers)
    }

    fn answer<T: DeserializeOwned>(&self) -> Result<(T, IntoIter<OwnedFd>), Error> {
        let (answer, fds) = self.channel.receive::<Result<T, Error>>().step(HEAR)?;
        Ok((answer?, fds.into_iter()))
    }

    /// This fails only when pid 1 has failed first, and its own account is the better one.
    fn tell(&self, message: &impl Serialize) {
        let _ = self.channel.send(message, &[]);
    }
}

impl AsFd for Sandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.0.as_fd()
    }
}

impl Drop for Sandbox {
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
