//! Listens on the host's loopback for the ports that the policy publishes.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

use anyhow::{Context, Result};
use policy::Policy;

pub fn listen(policy: &Policy) -> Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for &port in &policy.network.publish {
        let context = || {
            format!(
                "cannot publish port {port}; free it on the host, or choose another from 1024 up"
            )
        };
        listeners.push(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(context)?);
        match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            // Another server has the port on IPv6. A browser that opens `localhost` would reach
            // that server, and not the sandbox.
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                return Err(error).with_context(context);
            }
            // The host may have no IPv6.
            listener => listeners.extend(listener),
        }
    }
    Ok(listeners)
}
