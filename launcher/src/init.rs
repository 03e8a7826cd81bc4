//! Pid 1: it confines itself step by step, and then starts the command, which inherits every layer.
//!
//! [`confine`] is the whole confinement, in order.

use std::ffi::CStr;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl;
use nix::sys::stat::{Mode, umask};
use nix::unistd;

use crate::channel::{Channel, borrow_all};
use crate::error::{Error, StepContext};
use crate::layer::Layer;
use crate::plan::{Limits, MaskMount, Network, Plan};
use crate::protocol::{Confinement, Job, Report};
use crate::step::Step;
use crate::{
    command, doctor_init, file_system, generated, landlock_rules, limits, mask, network, root,
    seccomp, streams, sys,
};

/// The `argv[0]` that makes the binary act as pid 1.
pub(crate) const NAME: &CStr = c"sandbox-init";

/// The binary was started under pid 1's program name, in a process that is not a pid 1.
#[derive(Debug, thiserror::Error)]
#[error("this program name is reserved for the sandbox's first process")]
pub struct ReservedName;

/// What pid 1 holds once every layer is in force.
struct Confined {
    layers: Vec<Layer>,
    file_system: [OwnedFd; 4],
    listener: seccomp::Listener,
    network_sockets: Vec<OwnedFd>,
    plan: Plan,
}

/// Does all of pid 1's work, and exits. It returns only if this process is not a pid 1.
pub(crate) fn main() -> ReservedName {
    if process::id() != 1 {
        return ReservedName;
    }
    // SAFETY: the supervisor leaves the channel as this descriptor, and nothing here has opened one.
    let channel = Channel::from(unsafe { OwnedFd::from_raw_fd(sys::INHERITED_FD) });
    if let Err(error) = do_job(&channel) {
        let _ = channel.send(&Err::<(), _>(error));
    }
    // When pid 1 ends, the kernel kills whatever is left in its namespace.
    process::exit(0)
}

fn do_job(channel: &Channel) -> Result<(), Error> {
    // This is the first use of a capability. It comes first because a refusal has a known remedy.
    unistd::sethostname("sandbox").step(Step::SetHostName).map_err(Error::with_namespace_remedy)?;
    // Mount points get exactly the modes that we ask for.
    let inherited_umask = umask(Mode::empty());
    let root = root::new()?;

    match channel.receive::<Job>().step(Step::ReceiveNetworkPlan)? {
        Job::Confine(network) => {
            let confined = confine(channel, root, &network)?;
            umask(inherited_umask);
            let (socket_requests, limits) = hand_over(channel, confined)?;
            let report = command::run(channel, &socket_requests, limits);
            let _ = channel.send(&report.unwrap_or_else(Report::Failed));
        }
        Job::Probe(network, plan) => {
            let _ = channel.send(&Ok::<_, Error>(doctor_init::try_layers(&root, &network, &plan)));
        }
    }
    Ok(())
}

/// Puts every layer in force on this process.
fn confine(channel: &Channel, root: OwnedFd, network: &Network) -> Result<Confined, Error> {
    // The network comes before the new root: it writes to /proc/sys, and the new /proc is read-only
    // when the user is root.
    let network = network::set_up(network)?;

    // Build the view of the files. The streams come first, because they get entries in /dev
    // and rules in Landlock.
    let (plan, streams) = channel.receive_with_fds::<Plan>().step(Step::ReceivePlan)?;
    streams::adopt(streams)?;
    let abi = landlock_rules::usable_abi(plan.max_landlock_abi)?;
    root::enter(&root, &plan.mounts)?;
    generated::request(channel, &plan.mounts)?;
    let masks: Vec<MaskMount> = channel.receive().step(Step::ReceiveMasks)?;
    generated::reserve(&masks)?;
    root::seal(root)?;
    mask::apply(&masks)?;
    let file_system = file_system::descriptors()?;

    // Every step from here on only takes something away.
    sys::drop_capabilities().step(Step::DropCapabilities)?;
    prctl::set_no_new_privs().step(Step::SetNoNewPrivs)?;
    // Landlock comes after the mounts: its rules name the new root's directories, and forbid mounting.
    let landlock_layer = landlock_rules::enforce(&plan, abi)?;
    let limit_layers = limits::check(&plan.limits)?;
    // From here until the supervisor has the listener, an observed system call would wait for ever.
    let listener = seccomp::enforce(seccomp::Options::new(&plan, abi))?;
    // The command will have our uid. These keep it out of our memory and away from the channel.
    prctl::set_dumpable(false).step(Step::ProtectInit)?;
    fcntl(channel, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).step(Step::ProtectChannel)?;

    let mut layers = Layer::ALWAYS.to_vec();
    layers.extend(network.layers);
    layers.extend(landlock_layer);
    layers.extend(limit_layers);
    Ok(Confined { layers, file_system, listener, network_sockets: network.sockets, plan })
}

/// Sends the [`Confinement`] message, and closes our copies of its descriptors. Returns what pid 1
/// still needs: its end of the channel on which the proxy asks for sockets, and the limits.
fn hand_over(channel: &Channel, confined: Confined) -> Result<(Channel, Limits), Error> {
    let Confined { layers, file_system, listener, network_sockets, plan } = confined;
    let (socket_requests, proxy_end) = Channel::pair().step(Step::MakeSocketChannel)?;
    let mut fds = vec![proxy_end.into()];
    fds.extend(file_system);
    let observed = match listener {
        Ok(listener) => {
            fds.extend(listener);
            Ok(plan.observe)
        }
        Err(error) => Err(error),
    };
    fds.extend(network_sockets);
    let message = Ok::<_, Error>(Confinement { layers, observed, nested: plan.nested });
    channel.send_with_fds(&message, &borrow_all(&fds)).step(Step::ReachSupervisor)?;
    Ok((socket_requests, plan.limits))
}
