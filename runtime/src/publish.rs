//! Listens on the host's loopback for the ports that the policy publishes.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

use policy::Policy;

/// A port under `publish` cannot be bound on the host.
#[derive(Debug, thiserror::Error)]
#[error("cannot publish port {port}; free it on the host, or choose another from 1024 up: {cause}")]
pub struct PublishError {
    port: u16,
    cause: io::Error,
}

pub fn listen(policy: &Policy) -> Result<Vec<TcpListener>, PublishError> {
    let mut listeners = Vec::new();
    for &port in &policy.network.publish {
        let failed = |cause| PublishError { port, cause };
        listeners.push(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(failed)?);
        match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            // Another server has the port on IPv6. A browser that opens `localhost` would reach
            // that server, and not the sandbox.
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                return Err(failed(error));
            }
            // The host may have no IPv6.
            listener => listeners.extend(listener),
        }
    }
    Ok(listeners)
}
