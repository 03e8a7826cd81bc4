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

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{Gid, Pid, Uid, execve};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::{Channel, borrow_all};
use crate::doctor_init::Finding;
use crate::drops::DropLog;
use crate::error::{Cause, Error, StepContext};
use crate::file_system::FileSystem;
use crate::layer::Layer;
use crate::observe::{self, Observer};
use crate::plan::{Command, GeneratedFile, MaskMount, Network, Plan};
use crate::protocol::{Confinement, Job, Order, Report};
use crate::sockets::Sockets;
use crate::stage::{Confined, Created, Masked, Mounted, Networked, Running};
use crate::step::Step;
use crate::substitution::{has_threads, map_user};
use crate::{generated, init, streams, sys};

/// The namespaces that pid 1 is created in. [`become_init`] adds the network namespace.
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
    channel: Channel,
}

/// What a sandbox hands out once every layer is in force.
pub struct Handles {
    /// The layers that are in force.
    pub layers: Vec<Layer>,
    /// The sandbox's files, in which the supervisor can place more mounts.
    pub file_system: FileSystem,
    /// The listeners for captured connections: one for each capture port in each IP family.
    pub captured: Vec<TcpListener>,
    /// The DNS stub's UDP socket.
    pub dns_udp: UdpSocket,
    /// The DNS stub's TCP listener.
    pub dns_tcp: TcpListener,
    /// The log of dropped packets, if the network has a ruleset.
    pub drops: Option<DropLog>,
    /// The source of new sockets in the sandbox's network.
    pub sockets: Sockets,
    /// The observer, or `None` if the plan observes nothing. An error says why observing is
    /// impossible; the sandbox is fully confined even then.
    pub observer: Result<Option<Observer>, Error>,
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
        streams::check_inherited()?;
        if has_threads()? {
            return Err(Error::new(Step::CreateNamespaces, Cause::SeveralThreads));
        }
        // Our parent may have left SIGCHLD ignored, and then no exit status could be collected.
        // SAFETY: the default action runs no handler.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.step(Step::CreateNamespaces)?;
        let (channel, init_end) = Channel::pair().step(Step::CreateNamespaces)?;
        let (uid, gid) = (Uid::effective(), Gid::effective());
        // SAFETY: there is one thread, as checked above, and the child executes or exits below.
        let forked = unsafe { sys::fork_into(NAMESPACES) }
            .step(Step::CreateNamespaces)
            .map_err(Error::with_namespace_remedy)?;
        let Some(pid) = forked else {
            let Err(error) = become_init(&init_end, uid, gid);
            let _ = init_end.send(&Err::<(), _>(error.with_namespace_remedy()));
            // SAFETY: this ends the child without running the parent's destructors.
            unsafe { libc::_exit(125) }
        };
        drop(init_end);
        let init = Init { pid, channel };
        // A new process can queue for milliseconds behind its parent. Waiting for its first message
        // lets it run at once, and this process then wakes on an idle core.
        init.answer::<()>()?;
        Ok(Self { init, stage: PhantomData })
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
    /// Fails if the supervisor could not read the arguments of the command's system calls. Call
    /// this before giving a plan that observes anything.
    pub fn check_observable(&self) -> Result<(), Error> {
        observe::check_access(self.init.pid)
    }

    /// Has pid 1 build the root directory from the plan's mounts.
    ///
    /// `streams` is empty, or holds three standard streams for the command to use instead of the
    /// supervisor's. The command then runs in a new session. If one of those streams is a terminal,
    /// it becomes the session's controlling terminal.
    pub fn mount(self, plan: &Plan, streams: Vec<OwnedFd>) -> Sandbox<Mounted> {
        let _ = self.init.channel.send_with_fds(plan, &borrow_all(&streams));
        self.advance()
    }
}

impl Sandbox<Mounted> {
    /// Has pid 1 mount the masks that must be in place before the command starts, and then apply
    /// Landlock and seccomp.
    pub fn mask(self, masks: &[MaskMount]) -> Sandbox<Masked> {
        self.init.tell(&masks);
        self.advance()
    }
}

impl Sandbox<Masked> {
    /// Writes the generated files, and waits until every layer is in force. An error of any earlier
    /// step is reported here.
    pub fn confine(self, files: Vec<GeneratedFile>) -> Result<(Sandbox<Confined>, Handles), Error> {
        // Pid 1 sends the scratch directories that start with one generated file, such as a key store.
        let (seed_names, directories) = self.init.answer::<Vec<String>>()?;
        generated::fill(&seed_names, &directories, &files)?;
        drop(directories);
        let (confinement, fds) = self.init.answer()?;
        let handles = Handles::new(confinement, fds, self.init.pid)?;
        Ok((self.advance(), handles))
    }
}

impl Sandbox<Confined> {
    /// Starts the command.
    pub fn start(self, command: &Command) -> Result<Sandbox<Running>, Error> {
        self.init.channel.send(command).step(Step::StartCommand)?;
        Ok(self.advance())
    }
}

impl Sandbox<Running> {
    /// Passes a signal on to the command, unless the command has already received it as a member of
    /// the same process group.
    pub fn signal(&self, signal: i32) {
        self.init.tell(&Order::Signal(signal));
    }

    /// Signals the foreground job of a command that has [streams of its own](Sandbox::mount).
    pub fn signal_job(&self, signal: i32) {
        self.init.tell(&Order::SignalJob(signal));
    }

    /// Gives the terminal back to a command that [takes it](Command::takes_terminal).
    pub fn hand_over_terminal(&self) {
        self.init.tell(&Order::TakeTerminal);
    }

    /// Starts one more command under the same confinement, in a session of its own. Over `caller`, pid 1 takes
    /// the numbers of signals for it, and sends the [`Report`] of its end.
    pub fn start_guest(&self, command: Command, mut streams: Vec<OwnedFd>, caller: Channel) {
        streams.push(caller.into());
        let _ = self.init.channel.send_with_fds(&Order::StartGuest(command), &borrow_all(&streams));
    }

    /// Waits for the next report. The sandbox's descriptor is readable when one is ready.
    pub fn report(&self) -> Result<Report, Error> {
        self.init.channel.receive().step(Step::HearFromInit)
    }
}

impl AsFd for Sandbox<Running> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.init.channel.as_fd()
    }
}

impl Handles {
    /// Takes the descriptors apart, in the order that [`Confinement`] documents.
    fn new(confinement: Confinement, fds: Vec<OwnedFd>, init: Pid) -> Result<Self, Error> {
        let Confinement { mut layers, observed, nested } = confinement;
        let mut fds = fds.into_iter();
        let mut next_fd = || fds.next().ok_or(Cause::MissingDescriptor).step(Step::HearFromInit);

        let sockets = Sockets::new(next_fd()?.into());
        let file_system =
            FileSystem::from_descriptors([next_fd()?, next_fd()?, next_fd()?, next_fd()?]);
        let listener = match observed {
            Ok(Some(options)) => Ok(Some((next_fd()?, options))),
            Ok(None) => Ok(None),
            Err(error) => Err(error),
        };
        let has_ruleset = layers.contains(&Layer::Nftables);
        let drops = if has_ruleset { Some(DropLog::new(next_fd()?, next_fd()?)) } else { None };
        let dns_udp = UdpSocket::from(next_fd()?);
        let dns_tcp = TcpListener::from(next_fd()?);
        let captured = fds.map(TcpListener::from).collect();

        let observer = match listener {
            Ok(Some((listener, options))) => {
                layers.push(Layer::Observer);
                Ok(Some(Observer::new(
                    listener,
                    init,
                    dns_udp.as_fd(),
                    file_system.root(),
                    options,
                    nested,
                )?))
            }
            Ok(None) => Ok(None),
            Err(error) => Err(error),
        };
        Ok(Self { layers, file_system, captured, dns_udp, dns_tcp, drops, sockets, observer })
    }
}

impl Init {
    /// Waits for pid 1's next message during the set-up, which is its error if a step has failed.
    fn answer<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>), Error> {
        let (answer, fds) =
            self.channel.receive_with_fds::<Result<T, Error>>().step(Step::HearFromInit)?;
        Ok((answer?, fds))
    }

    /// Sends a message and ignores a failure. Sending fails only when pid 1 has failed first, and
    /// the error that pid 1 has sent says more.
    fn tell(&self, message: &impl Serialize) {
        let _ = self.channel.send(message);
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        // The pid cannot be reused until we reap it. Pid 1 can be reaped only once every other
        // process in its namespace is gone.
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, None);
    }
}

/// Runs in the forked copy of the supervisor, and executes the binary again as pid 1. The new
/// process has none of the host's environment variables, which the copy still holds.
fn become_init(channel: &Channel, uid: Uid, gid: Gid) -> Result<Infallible, Error> {
    prctl::set_pdeathsig(Signal::SIGKILL).step(Step::SetParentDeathSignal)?;
    map_user(uid, gid)?;
    let needed = [sys::CAP_DAC_OVERRIDE, sys::CAP_SETPCAP, sys::CAP_NET_ADMIN, sys::CAP_SYS_ADMIN];
    sys::keep_capabilities(&needed).step(Step::KeepCapabilities)?;
    channel.send(&Ok::<_, Error>(())).step(Step::ReachSupervisor)?;
    // The kernel takes longer to make a network namespace than all the others. It is made after the
    // message above, so that the supervisor need not wait for it.
    unshare(CloneFlags::CLONE_NEWNET).step(Step::CreateNamespaces)?;
    sys::inherit_only(channel.as_fd().as_raw_fd()).step(Step::CloseDescriptors)?;
    execve::<_, &CStr>(c"/proc/self/exe", &[init::NAME], &[]).step(Step::ExecuteInit)
}
