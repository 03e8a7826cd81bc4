//! Opens ports of the host's loopback for servers inside: those of the policy, and those of `sandbox publish`.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

use nix::unistd::Pid;
use proxy::Proxy;
use serde::{Deserialize, Serialize};

use crate::listening;

/// How often another port is tried, when the kernel's choice for IPv4 is taken on IPv6.
const MAX_ATTEMPTS: usize = 8;

/// Why a port is not published.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PublishError {
    #[error("cannot publish port {port}: {cause}")]
    Listen { port: u16, cause: io::Error },
    #[error(
        "cannot publish port {0}, as the run uses it for its proxy or for the rule localhost:{0}\nstart the server on another port"
    )]
    LeadsOut(u16),
}

/// A port inside that has a server, or is published.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Port {
    /// Its number inside.
    pub inside: u16,
    /// The port of the host's loopback that leads to it.
    pub on_host: Option<u16>,
    /// Whether a server listens on it now.
    pub is_listening: bool,
}

/// What a run answers `sandbox publish` with, as JSON.
pub type PortsAnswer = Result<Vec<Port>, String>;

/// A run's published ports.
#[derive(Default)]
pub struct Publisher {
    /// For each port inside, the port on the host.
    host_ports: BTreeMap<u16, u16>,
}

/// The listeners on the host for one port inside.
pub struct BoundPort {
    inside: u16,
    on_host: u16,
    listeners: Vec<TcpListener>,
}

/// Listens for the ports that the policy publishes.
pub fn bind(policy: &netpolicy::Policy) -> Result<Vec<BoundPort>, PublishError> {
    policy.publish.iter().copied().map(BoundPort::new).collect()
}

impl BoundPort {
    /// Listens on the same port of the host. If that is taken or needs root, the kernel picks another:
    /// the next number up may be the usual port of some other server.
    fn new(port: u16) -> Result<Self, PublishError> {
        let is_unavailable = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied)
        };
        let mut bound = listen(port);
        for _ in 0..MAX_ATTEMPTS {
            if bound.as_ref().is_err_and(is_unavailable) {
                bound = listen(0);
            }
        }
        let (on_host, listeners) = bound.map_err(|cause| PublishError::Listen { port, cause })?;
        Ok(Self { inside: port, on_host, listeners })
    }
}

impl Publisher {
    pub fn new(ports: Vec<BoundPort>, proxy: &Proxy) -> Self {
        let mut publisher = Self::default();
        ports.into_iter().for_each(|port| publisher.add(port, proxy));
        publisher
    }

    /// Publishes one more port, unless it is published already.
    pub fn publish(&mut self, port: u16, proxy: &Proxy) -> Result<(), PublishError> {
        if proxy.has_port(port) {
            return Err(PublishError::LeadsOut(port));
        }
        if !self.host_ports.contains_key(&port) {
            self.add(BoundPort::new(port)?, proxy);
        }
        Ok(())
    }

    fn add(&mut self, BoundPort { inside, on_host, listeners }: BoundPort, proxy: &Proxy) {
        self.host_ports.insert(inside, on_host);
        proxy.publish(inside, listeners);
    }

    /// The ports that have another number on the host, each with that number.
    pub fn moved(&self) -> impl Iterator<Item = (u16, u16)> {
        self.host_ports
            .iter()
            .map(|(&inside, &host)| (inside, host))
            .filter(|(inside, host)| inside != host)
    }

    /// True if the port is published, or is where another is published.
    pub fn uses(&self, port: u16) -> bool {
        self.host_ports.iter().any(|(&inside, &host)| port == inside || port == host)
    }

    /// The servers and the published ports of the sandbox whose pid 1 is `init`.
    pub fn ports(&self, init: Pid, proxy: &Proxy) -> io::Result<Vec<Port>> {
        let listening = listening::inside(init)?;
        let mut ports = listening.clone();
        ports.retain(|&port| !proxy.has_port(port));
        ports.extend(self.host_ports.keys());
        let describe = |inside| Port {
            inside,
            on_host: self.host_ports.get(&inside).copied(),
            is_listening: listening.contains(&inside),
        };
        Ok(ports.into_iter().map(describe).collect())
    }
}

/// Listens on both addresses of `localhost`, and returns the port.
fn listen(port: u16) -> io::Result<(u16, Vec<TcpListener>)> {
    let mut listeners = vec![TcpListener::bind((Ipv4Addr::LOCALHOST, port))?];
    let port = listeners[0].local_addr()?.port();
    match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
        // Another server has the port on IPv6. A browser that opens `localhost` would reach
        // that server, and not the sandbox.
        Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
        // The host may have no IPv6.
        listener => listeners.extend(listener),
    }
    Ok((port, listeners))
}
