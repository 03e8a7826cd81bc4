//! Finds the real addresses of a name, in the host's hosts file and in DNS.

use std::io;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use hickory_proto::op::Query;
use hickory_proto::rr::{Name, RecordType};
use hickory_resolver::config::{LookupIpStrategy, ResolveHosts};
use hickory_resolver::{Hosts, TokioResolver};
use netpolicy::HostName;
use tokio::time::timeout;

use crate::error::{BoxError, Cause, UpstreamError};

const DNS_TIMEOUT: Duration = Duration::from_secs(30);

/// The host's name resolution. Its configuration is read on first use.
#[derive(Default)]
pub(super) struct Resolver {
    hosts_file: OnceLock<Hosts>,
    dns: OnceLock<Result<TokioResolver, UpstreamError>>,
}

impl Resolver {
    pub fn in_hosts_file(&self, name: &HostName) -> Vec<IpAddr> {
        let Ok(name) = Name::from_ascii(name.as_str()) else { return Vec::new() };
        let hosts = self.hosts_file.get_or_init(|| Hosts::from_system().unwrap_or_default());
        let found = [RecordType::A, RecordType::AAAA]
            .map(|kind| hosts.lookup_static_host(&Query::query(name.clone(), kind)));
        let records = found.iter().flatten().flat_map(|lookup| lookup.answers());
        records.filter_map(|record| record.data.ip_addr()).collect()
    }

    pub async fn in_dns(&self, name: &HostName) -> Result<Vec<IpAddr>, UpstreamError> {
        let mut query = Name::from_ascii(name.as_str()).map_err(unresolved)?;
        // A dotted name gets no search domain, as that would make it a name that no rule allows.
        query.set_fqdn(name.as_str().contains('.'));
        let dns = self.dns.get_or_init(system_dns).as_ref().map_err(UpstreamError::clone)?;
        match timeout(DNS_TIMEOUT, dns.lookup_ip(query)).await {
            Ok(Ok(found)) => Ok(found.iter().collect()),
            Ok(Err(error)) if error.is_no_records_found() => Err(UpstreamError::NoAddress),
            Ok(Err(error)) => Err(unresolved(error)),
            Err(elapsed) => Err(unresolved(io::Error::from(elapsed))),
        }
    }
}

/// The addresses that this machine's network interfaces have now.
pub(super) fn interface_addresses() -> Result<Vec<IpAddr>, UpstreamError> {
    let addresses = nix::ifaddrs::getifaddrs().map_err(unresolved)?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    Ok(addresses.collect())
}

fn system_dns() -> Result<TokioResolver, UpstreamError> {
    let built = TokioResolver::builder_tokio().and_then(|mut builder| {
        // An address from the hosts file is trusted more, so that file is looked up separately.
        builder.options_mut().use_hosts_file = ResolveHosts::Never;
        builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        builder.build()
    });
    built.map_err(|error| UpstreamError::ResolverConfig(Cause::new(error)))
}

fn unresolved(error: impl Into<BoxError>) -> UpstreamError {
    UpstreamError::Resolve(Cause::new(error))
}
