//! Picks the source for each lookup: the hosts file, the name servers or the C library.

use std::io;
use std::net::IpAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::Query;
use hickory_proto::rr::{Name, RecordType};
use hickory_resolver::Hosts;
use hickory_resolver::net::NetError;
use netpolicy::{Host, HostName};
use tokio::time::timeout;

use super::name_servers::{NameServers, Records, Search};
use super::nss::{Nss, Sources};
use super::settings_file::SettingsFile;
use crate::decision::Permit;
use crate::error::{BoxError, Cause, UpstreamError};

const DNS_TIMEOUT: Duration = Duration::from_secs(30);

/// The host's name resolution.
pub(crate) struct Resolver {
    hosts_file: SettingsFile<Hosts>,
    sources: SettingsFile<Sources>,
    name_servers: SettingsFile<Result<Arc<NameServers>, NetError>>,
    nss: Nss,
}

impl Resolver {
    pub fn new(helper: fn() -> Command) -> Self {
        let parse_hosts = |bytes: &[u8]| {
            let mut hosts = Hosts::default();
            let _ = hosts.read_hosts_conf(String::from_utf8_lossy(bytes).as_bytes());
            hosts
        };
        Self {
            hosts_file: SettingsFile::new("/etc/hosts", parse_hosts),
            sources: SettingsFile::new("/etc/nsswitch.conf", Sources::parse),
            name_servers: SettingsFile::new("/etc/resolv.conf", |bytes| {
                NameServers::parse(bytes).map(Arc::new)
            }),
            nss: Nss::new(helper),
        }
    }

    /// The addresses in the hosts file, if the host looks there before it asks DNS.
    pub fn in_hosts_file(&self, name: &HostName) -> Vec<IpAddr> {
        let is_preferred = self.sources.current().is_ok_and(|sources| sources.prefers_hosts_file);
        let (true, Ok(name), Ok(hosts)) =
            (is_preferred, Name::from_ascii(name.as_str()), self.hosts_file.current())
        else {
            return Vec::new();
        };
        let found = [RecordType::A, RecordType::AAAA]
            .map(|kind| hosts.lookup_static_host(&Query::query(name.clone(), kind)));
        let records = found.iter().flatten().flat_map(|lookup| lookup.answers());
        records.filter_map(|record| record.data.ip_addr()).collect()
    }

    /// The addresses from the host's other sources. There is at least one.
    pub async fn addresses(
        &self,
        name: &HostName,
        search: Search,
    ) -> Result<Vec<IpAddr>, UpstreamError> {
        let addresses = if self.sources.current().map_err(unresolved)?.needs_library {
            let dot = if search == Search::Never { "." } else { "" };
            in_time(self.nss.addresses(&format!("{name}{dot}"))).await?
        } else {
            let name = Name::from_ascii(name.as_str()).map_err(unresolved)?;
            in_time(self.name_servers()?.addresses(name, search)).await?
        };
        if addresses.is_empty() { Err(UpstreamError::NoAddress) } else { Ok(addresses) }
    }

    /// The names that the host's search domains make of `name`, in the order in which they are tried. `name` is one of them.
    pub fn spellings(&self, name: &HostName) -> Vec<HostName> {
        let (Ok(servers), Ok(name)) = (self.name_servers(), Name::from_ascii(name.as_str())) else {
            return Vec::new();
        };
        let parse = |name: Name| match name.to_ascii().parse() {
            Ok(Host::Name(name)) => Some(name),
            _ => None,
        };
        servers.spellings(name, Search::AsTheHostDoes).into_iter().filter_map(parse).collect()
    }

    /// The records of `name`, whose lookup `permit` has logged. Programs on the host ask the name servers for these
    /// directly, whatever `nsswitch.conf` says.
    pub async fn records(
        &self,
        permit: &Permit,
        name: &HostName,
        kind: RecordType,
    ) -> Result<Records, UpstreamError> {
        let asking = async {
            let name = Name::from_ascii(name.as_str()).map_err(unresolved)?;
            in_time(self.name_servers()?.records(name, kind)).await
        };
        asking.await.inspect_err(|error| permit.fail(error))
    }

    fn name_servers(&self) -> Result<Arc<NameServers>, UpstreamError> {
        let unusable = |error: BoxError| UpstreamError::ResolverConfig(Cause::new(error));
        let parsed = self.name_servers.current().map_err(|error| unusable(error.into()))?;
        Result::clone(&parsed).map_err(|error| unusable(error.into()))
    }
}

/// The addresses that this machine's network interfaces have now.
pub(crate) fn interface_addresses() -> Result<Vec<IpAddr>, UpstreamError> {
    let addresses = nix::ifaddrs::getifaddrs().map_err(unresolved)?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    Ok(addresses.collect())
}

async fn in_time<T>(
    lookup: impl Future<Output = Result<T, impl Into<BoxError>>>,
) -> Result<T, UpstreamError> {
    let answer = timeout(DNS_TIMEOUT, lookup).await;
    answer.map_err(|elapsed| unresolved(io::Error::from(elapsed)))?.map_err(unresolved)
}

fn unresolved(error: impl Into<BoxError>) -> UpstreamError {
    UpstreamError::Resolve(Cause::new(error))
}
