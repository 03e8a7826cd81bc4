//! Resolves an allowed name, checks its addresses, and dials those same addresses.
//!
//! The name is resolved only once, so a DNS answer cannot change between the check and the dial.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use netpolicy::{Host, HostName, Policy, Provenance, Target};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::upstream_proxy::{Hop, UpstreamProxy};
use crate::decision::{LivePolicy, Permit};
use crate::error::{Cause, DialRefusal, Failure, UpstreamError};
use crate::limits::descriptors;
use crate::resolve::{Resolver, Search, interface_addresses};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Behind an upstream proxy, DNS often knows no outside name, and may never answer.
const DNS_TIMEOUT_BEHIND_PROXY: Duration = Duration::from_secs(1);
/// The head start that each address gets over the next (Happy Eyeballs, RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const KEEPALIVE_IDLE_SECONDS: u32 = 60;

/// Opens the TCP connections of a sandbox's calls.
pub(crate) struct Dialler {
    policy: LivePolicy,
    upstream_proxy: UpstreamProxy,
    resolver: Arc<Resolver>,
}

impl Dialler {
    pub fn new(policy: LivePolicy, upstream_proxy: UpstreamProxy, resolver: Arc<Resolver>) -> Self {
        Self { policy, upstream_proxy, resolver }
    }

    /// Connects to the permit's target. If a check refuses the target, the permit is revoked.
    pub async fn dial(&self, permit: &Permit) -> Result<TcpStream, Failure> {
        // With no free descriptor, the hosts file could not be read, and would seem to be empty.
        descriptors::check_next().map_err(|error| UpstreamError::Connect(Cause::new(error)))?;
        let policy = self.policy.current();
        match self.hop_to(&policy, permit.target()) {
            Some(hop) => self.dial_through(hop, &policy, permit).await,
            None => self.dial_directly(&policy, permit).await,
        }
    }

    async fn dial_directly(&self, policy: &Policy, permit: &Permit) -> Result<TcpStream, Failure> {
        let addresses = match &permit.target().host {
            Host::Address(address) => {
                check_learned_address(policy, permit, *address)?;
                vec![*address]
            }
            Host::Localhost => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            Host::Name(name) => self.allowed_addresses(policy, permit, name).await?,
        };
        let may_be_local = addresses.iter().copied().any(netpolicy::is_sensitive);
        let connecting = connect_to_any(addresses, permit.target().port);
        let connected = if may_be_local {
            unless_port_is_reserved(permit, connect_in_time(connecting)).await?
        } else {
            connect_in_time(connecting).await
        };
        Ok(connected.map_err(|error| UpstreamError::Connect(Cause::new(error)))?)
    }

    async fn dial_through(
        &self,
        hop: Hop,
        policy: &Policy,
        permit: &Permit,
    ) -> Result<TcpStream, Failure> {
        match &permit.target().host {
            Host::Address(address) => check_learned_address(policy, permit, *address)?,
            Host::Name(name) => self.check_name_behind_proxy(policy, permit, name).await?,
            Host::Localhost => {}
        }
        // The upstream proxy may run on this machine, and may lead any name back to it.
        let connecting = connect_in_time(hop.connect(permit.target()));
        let connected = unless_port_is_reserved(permit, connecting).await?;
        Ok(connected.map_err(|error| UpstreamError::ConnectThroughProxy(Cause::new(error)))?)
    }

    /// The upstream proxy for `target`. Pinned names and local addresses are dialled directly,
    /// because they would mean something else to the upstream proxy.
    fn hop_to(&self, policy: &Policy, target: &Target) -> Option<Hop> {
        self.upstream_proxy.hop_to(target).filter(|_| match &target.host {
            Host::Name(name) => self.pinned_addresses(policy, name).is_empty(),
            Host::Address(address) => !netpolicy::is_sensitive(*address),
            Host::Localhost => false,
        })
    }

    /// The addresses that the user has given to `name`, in the policy or in the hosts file.
    fn pinned_addresses(&self, policy: &Policy, name: &HostName) -> Vec<IpAddr> {
        policy.pins.get(name).cloned().unwrap_or_else(|| self.resolver.in_hosts_file(name))
    }

    /// A name that the user has written means what it means on the host. One that the command has
    /// chosen under a wildcard gets no search domain, which would take it out from under the wildcard.
    /// Nor does a search domain lead to a name that `deny` covers.
    async fn resolve(
        &self,
        policy: &Policy,
        permit: &Permit,
        name: &HostName,
    ) -> Result<Vec<IpAddr>, UpstreamError> {
        if permit.grant().by_wildcard() && name.as_str().contains('.') {
            return self.resolver.addresses(name, Search::Never).await;
        }
        let port = permit.grant().target().port;
        let is_denied = |full: &HostName| {
            full != name && policy.has_deny_rule(&Target { host: Host::Name(full.clone()), port })
        };
        let spellings = self.resolver.spellings(name);
        let Some(denied) = spellings.iter().find(|full| is_denied(full)) else {
            return self.resolver.addresses(name, Search::AsTheHostDoes).await;
        };
        for full in spellings.iter().filter(|full| !is_denied(full)) {
            if let Ok(found) = self.resolver.addresses(full, Search::Never).await {
                return Ok(found);
            }
        }
        Err(UpstreamError::DeniedSpelling(denied.to_string()))
    }

    async fn allowed_addresses(
        &self,
        policy: &Policy,
        permit: &Permit,
        name: &HostName,
    ) -> Result<Vec<IpAddr>, Failure> {
        let pinned = self.pinned_addresses(policy, name);
        if pinned.is_empty() {
            keep_allowed_untrusted(policy, permit, self.resolve(policy, permit, name).await?)
        } else if permit.grant().is_learned() {
            // The hosts file also names the machine itself, which `--learn` must not open.
            keep_allowed_untrusted(policy, permit, pinned)
        } else {
            keep_allowed(policy, permit, pinned, Provenance::Pinned)
        }
    }

    /// The upstream proxy picks the address, so every address that our DNS knows must be allowed.
    async fn check_name_behind_proxy(
        &self,
        policy: &Policy,
        permit: &Permit,
        name: &HostName,
    ) -> Result<(), Failure> {
        let known =
            match timeout(DNS_TIMEOUT_BEHIND_PROXY, self.resolve(policy, permit, name)).await {
                Ok(Ok(addresses)) => addresses,
                _ => Vec::new(),
            };
        if known.is_empty() && permit.grant().is_learned() {
            let suggestion = permit.grant().suggestion();
            return Err(permit.revoke(DialRefusal::UnresolvedLearnedName { suggestion }));
        }
        for address in known {
            keep_allowed_untrusted(policy, permit, vec![address])?;
        }
        Ok(())
    }
}

/// An address that no rule names may be one of this machine's own, which `--learn` must not open.
fn check_learned_address(policy: &Policy, permit: &Permit, address: IpAddr) -> Result<(), Failure> {
    if permit.grant().is_learned() {
        keep_allowed_untrusted(policy, permit, vec![address])?;
    }
    Ok(())
}

/// [`keep_allowed`] for addresses that the user did not choose.
fn keep_allowed_untrusted(
    policy: &Policy,
    permit: &Permit,
    addresses: Vec<IpAddr>,
) -> Result<Vec<IpAddr>, Failure> {
    keep_allowed(
        policy,
        permit,
        addresses,
        Provenance::Dns { own_addresses: &interface_addresses()? },
    )
}

/// The addresses that the policy lets the call reach. If it refuses them all, the permit is
/// revoked.
fn keep_allowed(
    policy: &Policy,
    permit: &Permit,
    mut addresses: Vec<IpAddr>,
    provenance: Provenance<'_>,
) -> Result<Vec<IpAddr>, Failure> {
    let mut first_refusal = None;
    addresses.retain(|&address| {
        let checked = policy.check_address(permit.grant(), address, provenance);
        checked.map_err(|refusal| first_refusal.get_or_insert(refusal)).is_ok()
    });
    match first_refusal {
        Some(refusal) if addresses.is_empty() => Err(permit.revoke(refusal)),
        _ => Ok(addresses),
    }
}

/// Keeps a sandbox from the ports of sandbox's own web pages, where a user approves things. The
/// port is checked again after `connecting`, because a page may have opened in the meantime.
async fn unless_port_is_reserved<T>(
    permit: &Permit,
    connecting: impl Future<Output = T>,
) -> Result<T, Failure> {
    let port = permit.target().port;
    let check = || DialRefusal::check_port(port).map_err(|refusal| permit.revoke(refusal));
    check()?;
    let connected = connecting.await;
    check()?;
    Ok(connected)
}

/// Applies the timeout to `connecting`, and sets the options of the new socket.
async fn connect_in_time(
    connecting: impl Future<Output = io::Result<TcpStream>>,
) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_TIMEOUT, connecting).await??;
    stream.set_nodelay(true)?;
    // A connection may be idle for any time, so only keepalive notices a peer that has vanished.
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &KEEPALIVE_IDLE_SECONDS)?;
    Ok(stream)
}

/// Tries the addresses in order with overlapping attempts, and returns the first that connects.
async fn connect_to_any(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let (mut waiting, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut first_error = None;
    loop {
        if let Some(address) = waiting.next() {
            let address = SocketAddr::new(address.to_canonical(), port);
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
            let socket =
                socket.and_then(|socket| descriptors::check_needed(&socket).map(|()| socket));
            attempts.spawn(async move { socket?.connect(address).await });
        }
        tokio::select! {
            attempt = attempts.join_next() => match attempt.transpose()? {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => drop(first_error.get_or_insert(error)),
                None => return Err(first_error.unwrap_or(io::ErrorKind::AddrNotAvailable.into())),
            },
            () = sleep(ATTEMPT_DELAY), if waiting.len() > 0 => {}
        }
    }
}
