//! Resolves an allowed name, checks its addresses, and dials those same addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::OnceLock;
use std::time::Duration;

use hickory_proto::op::Query;
use hickory_proto::rr::{Name, RecordType};
use hickory_resolver::config::{LookupIpStrategy, ResolveHosts};
use hickory_resolver::{Hosts, Resolver, TokioResolver};
use netpolicy::{Host, HostName, Policy, Provenance, Refusal};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::failure::Failure;
use crate::permit::Permit;
use crate::{UpstreamProxy, descriptors, reserved};

const PATIENCE: Duration = Duration::from_secs(30);
/// Behind a proxy, DNS often knows no outside name, and may not say so.
const PATIENCE_BEHIND_PROXY: Duration = Duration::from_secs(1);
/// The head start of each address over the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);

/// The host's configuration is read on first use.
#[derive(Default)]
pub(crate) struct Dialler {
    chain: UpstreamProxy,
    hosts_file: OnceLock<Hosts>,
    resolver: OnceLock<Result<TokioResolver, Failure>>,
}

impl Dialler {
    pub fn new(chain: UpstreamProxy) -> Self {
        Self { chain, ..Self::default() }
    }

    pub async fn dial(&self, policy: &Policy, permit: &Permit) -> Result<TcpStream, Failure> {
        // Without one, the host's configuration would seem to be missing for the rest of the run.
        descriptors::check_next().map_err(|error| Failure::upstream("cannot connect", &error))?;
        let target = permit.grant().target();
        let hop = self.chain.hop(target).filter(|_| match &target.host {
            Host::Name(name) => self.pinned(policy, name).is_empty(),
            Host::Address(address) => !netpolicy::is_sensitive(*address),
            Host::Localhost => false,
        });
        let addresses = match &target.host {
            Host::Address(address) if permit.grant().is_learned() => {
                checked(policy, permit, vec![*address], false)?
            }
            Host::Address(address) => vec![*address],
            Host::Localhost => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            Host::Name(name) if hop.is_some() => {
                // The proxy picks the address, so each that we know of must pass.
                let known = timeout(PATIENCE_BEHIND_PROXY, self.in_dns(name)).await;
                let known: Vec<_> = known.into_iter().flatten().flatten().collect();
                if known.is_empty() && permit.grant().is_learned() {
                    let refusal = Refusal {
                        suggestion: permit.grant().suggestion(),
                        ..Refusal::new(
                            "only the host's proxy can resolve it, so it may be private, which --learn does not open",
                        )
                    };
                    permit.revoke(&refusal);
                    return Err(Failure::Blocked(refusal));
                }
                for address in known {
                    checked(policy, permit, vec![address], false)?;
                }
                Vec::new()
            }
            Host::Name(name) => match self.pinned(policy, name) {
                pinned if pinned.is_empty() => {
                    checked(policy, permit, self.in_dns(name).await?, false)?
                }
                // The hosts file names the machine itself, which nobody has asked to have learned.
                pinned => checked(policy, permit, pinned, !permit.grant().is_learned())?,
            },
        };
        // The host's proxy may run on this machine, and lead any name to it.
        let may_be_here = hop.is_some() || addresses.iter().copied().any(netpolicy::is_sensitive);
        let check_port = || match may_be_here.then(|| reserved::check(target.port)) {
            Some(Err(refusal)) => {
                permit.revoke(&refusal);
                Err(Failure::Blocked(refusal))
            }
            _ => Ok(()),
        };
        check_port()?;
        let (connected, step) = match hop {
            Some(hop) => (
                timeout(PATIENCE, hop.connect(target)).await,
                "cannot connect through the host's proxy",
            ),
            None => {
                (timeout(PATIENCE, connect_any(addresses, target.port)).await, "cannot connect")
            }
        };
        // The page may have been opened in the meantime.
        check_port()?;
        let stream = connected.unwrap_or(Err(io::ErrorKind::TimedOut.into())).and_then(|stream| {
            stream.set_nodelay(true)?;
            // No idle limit applies, so this is what notices a peer that has vanished.
            setsockopt(&stream, sockopt::KeepAlive, &true)?;
            setsockopt(&stream, sockopt::TcpKeepIdle, &60)?;
            Ok(stream)
        });
        stream.map_err(|error| Failure::upstream(step, &error))
    }

    fn pinned(&self, policy: &Policy, name: &HostName) -> Vec<IpAddr> {
        let in_file = || Name::from_ascii(name.as_str()).ok().map(|name| self.in_hosts_file(&name));
        policy.pins.get(name).cloned().or_else(in_file).unwrap_or_default()
    }

    fn in_hosts_file(&self, name: &Name) -> Vec<IpAddr> {
        let hosts = self.hosts_file.get_or_init(|| Hosts::from_system().unwrap_or_default());
        let found = [RecordType::A, RecordType::AAAA]
            .map(|kind| hosts.lookup_static_host(&Query::query(name.clone(), kind)));
        let records = found.iter().flatten().flat_map(|lookup| lookup.answers());
        records.filter_map(|record| record.data.ip_addr()).collect()
    }

    async fn in_dns(&self, name: &HostName) -> Result<Vec<IpAddr>, Failure> {
        let mut query = Name::from_ascii(name.as_str()).map_err(|error| unresolved(&error))?;
        // With a search domain appended, a dotted name would be one that no rule allows.
        query.set_fqdn(name.as_str().contains('.'));
        let resolver = self.resolver.get_or_init(|| {
            let built = Resolver::builder_tokio().and_then(|mut builder| {
                builder.options_mut().use_hosts_file = ResolveHosts::Never;
                builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
                builder.build()
            });
            built.map_err(|error| {
                Failure::upstream("cannot use the host's /etc/resolv.conf", &error)
            })
        });
        let lookup = timeout(PATIENCE, resolver.as_ref().map_err(Failure::clone)?.lookup_ip(query));
        match lookup.await.map_err(|late| unresolved(&io::Error::from(late)))? {
            Ok(found) => Ok(found.iter().collect()),
            Err(error) if error.is_no_records_found() => {
                Err(Failure::Upstream("cannot resolve the name: DNS has no address for it".into()))
            }
            Err(error) => Err(unresolved(&error)),
        }
    }
}

/// Those that the policy lets a call reach. If it refuses them all, that is logged.
fn checked(
    policy: &Policy,
    permit: &Permit,
    mut addresses: Vec<IpAddr>,
    is_users_word: bool,
) -> Result<Vec<IpAddr>, Failure> {
    let own =
        (!is_users_word).then(own_addresses_now).transpose().map_err(|error| unresolved(&error))?;
    let provenance = own
        .as_deref()
        .map_or(Provenance::Pinned, |own_addresses| Provenance::Dns { own_addresses });
    let mut refusal = None;
    addresses.retain(|&address| {
        let checked = policy.check_address(permit.grant(), address, provenance);
        checked.map_err(|refused| refusal.get_or_insert(refused)).is_ok()
    });
    match refusal {
        Some(refusal) if addresses.is_empty() => {
            permit.revoke(&refusal);
            Err(Failure::Blocked(refusal))
        }
        _ => Ok(addresses),
    }
}

fn unresolved(error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure::upstream("cannot resolve the name", error)
}

fn own_addresses_now() -> nix::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    Ok(addresses.collect())
}

async fn connect_any(addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let (mut waiting, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut first_error = None;
    loop {
        if let Some(address) = waiting.next() {
            let address = SocketAddr::new(address.to_canonical(), port);
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
            let socket = socket.and_then(|socket| descriptors::check(&socket).map(|()| socket));
            attempts.spawn(async move { socket?.connect(address).await });
        }
        tokio::select! {
            attempt = attempts.join_next() => match attempt.transpose()? {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => drop(first_error.get_or_insert(error)),
                None => return Err(first_error.unwrap_or(io::ErrorKind::AddrNotAvailable.into())),
            },
            () = sleep(STAGGER), if waiting.len() > 0 => {}
        }
    }
}
