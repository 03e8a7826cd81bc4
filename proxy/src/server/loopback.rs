//! Leads ports of the sandbox's loopback to the host's, as the user allows them during a run.
//!
//! The proxy listens on such a port inside, like any server. So it never takes a port from a server
//! that is running there, and it needs no change to the ruleset.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, OnceLock};

use common::lock;
use netpolicy::{Capture, Host, Policy, Target};
use nix::sys::socket::{self, Backlog, Shutdown, SockaddrStorage, sockopt};
use tokio::sync::{mpsc, oneshot};

use super::inbound::InsideSockets;
use crate::context::Context;
use crate::decision::network_event;
use crate::error::{DialRefusal, Refusal};

/// A listener that needs an accept loop.
pub(super) enum NewListener {
    /// It is inside, and is served until the receiver wakes.
    ToHost(TcpListener, oneshot::Receiver<()>),
    /// It is on the host, and leads to this port inside.
    Published(TcpListener, u16),
}

/// Why an allowed port does not lead to the host.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PortConflict {
    #[error("localhost:{0} is published, so it leads to the server inside")]
    Published(u16),
    #[error("localhost:{0} leads to a server inside until that ends")]
    InUse(u16),
    #[error("localhost:{port} cannot be opened: {cause}")]
    Failed { port: u16, cause: io::Error },
}

pub(super) struct Loopback {
    /// The ports that have led to the proxy since the start.
    captured: BTreeSet<u16>,
    pub inside: OnceLock<InsideSockets>,
    pub new_listeners: mpsc::UnboundedSender<NewListener>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<u16, Vec<OpenListener>>,
    /// A port is waiting for a server to end, or is open only for an approved call.
    is_unsettled: bool,
}

/// Dropping it frees the port at once, and ends its accept loop.
struct OpenListener {
    socket: OwnedFd,
    _stop: oneshot::Sender<()>,
}

impl Loopback {
    pub fn new(policy: &Policy, new_listeners: mpsc::UnboundedSender<NewListener>) -> Self {
        let mut captured = policy.localhost_ports();
        captured.insert(if policy.explicit_proxy { Capture::EXPLICIT_PORT } else { Capture::PORT });
        Self { captured, inside: OnceLock::new(), new_listeners, state: Mutex::default() }
    }

    /// True if a connection to this port inside comes to the proxy.
    pub fn has(&self, port: u16) -> bool {
        self.captured.contains(&port) || lock(&self.state).open.contains_key(&port)
    }

    /// True if [`Loopback::update`] may have work to do although no rule has changed.
    pub fn is_unsettled(&self) -> bool {
        lock(&self.state).is_unsettled
    }

    /// Opens the ports that a rule or an approval allows, and closes the others.
    pub fn update(&self, context: &Context) -> Vec<PortConflict> {
        let Some(inside) = self.inside.get().filter(|_| !context.shutdown.has_begun()) else {
            return Vec::new();
        };
        let mut state = lock(&self.state);
        let (policy, approved) = (context.policy.current(), context.approvals.localhost_ports());
        let mut wanted = policy.localhost_ports();
        wanted.extend(&approved);
        state.open.retain(|port, _| wanted.contains(port));
        let mut conflicts = Vec::new();
        for &port in wanted.difference(&self.captured) {
            if policy.publish.contains(&port) {
                conflicts.push(PortConflict::Published(port));
            } else if let Entry::Vacant(entry) = state.open.entry(port) {
                match self.open(inside, port) {
                    Ok(listeners) => _ = entry.insert(listeners),
                    Err(cause) if cause.kind() == ErrorKind::AddrInUse => {
                        conflicts.push(PortConflict::InUse(port))
                    }
                    Err(cause) => conflicts.push(PortConflict::Failed { port, cause }),
                }
            }
        }
        state.is_unsettled = !(conflicts.is_empty() && approved.is_empty());
        conflicts
    }

    fn open(&self, inside: &InsideSockets, port: u16) -> io::Result<Vec<OpenListener>> {
        let mut sockets = vec![listen(inside, Ipv4Addr::LOCALHOST.into(), port)?];
        match listen(inside, Ipv6Addr::LOCALHOST.into(), port) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            // The sandbox may have no IPv6.
            socket => sockets.extend(socket),
        }
        let serve = |socket: OwnedFd| {
            let (_stop, stopped) = oneshot::channel();
            let _ =
                self.new_listeners.send(NewListener::ToHost(socket.try_clone()?.into(), stopped));
            Ok(OpenListener { socket, _stop })
        };
        sockets.into_iter().map(serve).collect()
    }
}

impl Drop for OpenListener {
    fn drop(&mut self) {
        let _ = socket::shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}

fn listen(inside: &InsideSockets, address: IpAddr, port: u16) -> io::Result<OwnedFd> {
    let socket = OwnedFd::from(inside(address)?);
    socket::setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    socket::bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(address, port)))?;
    socket::listen(&socket, Backlog::MAXCONN)?;
    Ok(socket)
}

/// Logs a connection that the sandbox's kernel has refused while the host has a server on its port, and
/// asks the user about it if the policy says so.
pub(super) fn log_missed_server(context: &Context, port: u16, mark: u32) {
    let target = Target { host: Host::Localhost, port };
    let event = network_event("tcp", &target, &context.callers.of_mark(mark));
    if let Err(refusal) = DialRefusal::check_port(port) {
        context.journal.block(event, &Refusal::OfHostServer(Box::new(refusal.into())));
    } else if let Err(refusal) = context.policy.current().decide_connection(&target) {
        context.journal.block(event.clone(), &Refusal::OfHostServer(Box::new(refusal.into())));
        context.approvals.ask_for_retry(&target, &event);
    }
}
