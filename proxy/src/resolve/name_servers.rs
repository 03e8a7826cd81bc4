//! Asks the servers of `resolv.conf` in the way that glibc does.
//!
//! The servers are asked one at a time, in order, and the next only if one fails. So a VPN's server
//! decides on its own names, and the public server after it never hears of them.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use hickory_proto::rr::{Name, Record, RecordType};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{
    LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts,
};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::system_conf::parse_resolv_conf;

/// glibc ignores any further `nameserver` lines.
const MAX_SERVERS: usize = 3;
const MAX_ROUNDS: usize = 5;

/// Whether a name may be completed with the host's search domains.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Search {
    AsTheHostDoes,
    Never,
}

/// What DNS says to a question for one type of record.
pub(crate) enum Records {
    /// The name exists. It may have no record of that type.
    Found(Vec<Record>),
    NoSuchName,
}

pub(super) struct NameServers {
    /// A resolver for each server.
    servers: Vec<TokioResolver>,
    rounds: usize,
    search_domains: Vec<Name>,
    ndots: usize,
}

impl NameServers {
    pub fn parse(resolv_conf: &[u8]) -> Result<Self, NetError> {
        // A file that names no server means the one on this machine.
        let with_default =
            || [resolv_conf, format!("\nnameserver {}", Ipv4Addr::LOCALHOST).as_bytes()].concat();
        let (config, options) =
            parse_resolv_conf(resolv_conf).or_else(|_| parse_resolv_conf(with_default()))?;
        let (domain, mut search_domains, servers) = config.into_parts();
        if search_domains.is_empty() {
            search_domains.extend(domain);
        }
        let servers = servers.into_iter().take(MAX_SERVERS);
        Ok(Self {
            servers: servers
                .map(|server| resolver_for(server, &options))
                .collect::<Result<_, _>>()?,
            rounds: options.attempts.clamp(1, MAX_ROUNDS),
            search_domains,
            ndots: options.ndots,
        })
    }

    /// The addresses of the first spelling of `name` that has any.
    pub async fn addresses(&self, name: Name, search: Search) -> Result<Vec<IpAddr>, NetError> {
        let mut failure = None;
        for name in self.spellings(name, search) {
            match self.ask_in_order(|server| server.lookup_ip(name.clone())).await {
                Ok(found) => return Ok(found.iter().collect()),
                Err(error) if error.is_no_records_found() => {}
                Err(error @ NetError::Dns(_)) => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        failure.map_or(Ok(Vec::new()), Err)
    }

    /// The records of exactly this name, at the end of any aliases.
    pub async fn records(&self, mut name: Name, kind: RecordType) -> Result<Records, NetError> {
        name.set_fqdn(true);
        match self.ask_in_order(|server| server.lookup(name.clone(), kind)).await {
            Ok(found) => {
                let records = found.answers().iter().filter(|record| record.record_type() == kind);
                Ok(Records::Found(records.cloned().collect()))
            }
            Err(error) if error.is_nx_domain() => Ok(Records::NoSuchName),
            Err(error) if error.is_no_records_found() => Ok(Records::Found(Vec::new())),
            Err(error) => Err(error),
        }
    }

    /// The full names to try. One with at least `ndots` dots is tried as it is before the others.
    pub fn spellings(&self, mut name: Name, search: Search) -> Vec<Name> {
        let domains = self.search_domains.iter().filter(|_| search == Search::AsTheHostDoes);
        let mut names =
            Vec::from_iter(domains.flat_map(|domain| name.clone().append_domain(domain)));
        let position = if usize::from(name.num_labels()) > self.ndots { 0 } else { names.len() };
        name.set_fqdn(true);
        names.insert(position, name);
        names
    }

    /// The first answer. That a name does not exist is an answer too.
    async fn ask_in_order<'a, T, Asking: Future<Output = Result<T, NetError>>>(
        &'a self,
        ask: impl Fn(&'a TokioResolver) -> Asking,
    ) -> Result<T, NetError> {
        let mut failure = NetError::NoConnections;
        for _ in 0..self.rounds {
            for server in &self.servers {
                match ask(server).await {
                    Err(error) if !error.is_no_records_found() => failure = error,
                    answer => return answer,
                }
            }
        }
        Err(failure)
    }
}

fn resolver_for(
    server: NameServerConfig,
    options: &ResolverOpts,
) -> Result<TokioResolver, NetError> {
    let mut options = options.clone();
    // An address from the hosts file is trusted more, so that file is looked up separately.
    options.use_hosts_file = ResolveHosts::Never;
    options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    // A retry comes only after the other servers have had their turn.
    options.attempts = 0;
    // A name that has just been created works at once, as it does on the host.
    options.negative_max_ttl = Some(Duration::ZERO);
    let config = ResolverConfig::from_name_servers(vec![server]);
    TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        .with_options(options)
        .build()
}
