//! The services of one run, in the one struct that the protocols and the accept loops share.

use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};

use lens::Journal;
use netpolicy::{CaBundle, Policy, Target};
use secrets::Vault;

use crate::bounded_set::BoundedSet;
use crate::client::CallerLookup;
use crate::decision::{Approvals, LivePolicy};
use crate::delivery::Deliveries;
use crate::dns::DnsStub;
use crate::internal_host::InternalHost;
use crate::key_advisor::KeyAdvisor;
use crate::limits::{BodyMemory, Slots};
use crate::shutdown::Shutdown;
use crate::tls::{CertificateAuthority, TrustRoots};
use crate::upstream::{Connector, Dialler, Pool, UpstreamProxy};

/// What a [`Proxy`](crate::Proxy) is made from.
pub struct Config {
    /// The network policy at the start.
    pub policy: Policy,
    /// The secrets that requests may use, and that responses are scrubbed of.
    pub vault: Arc<Vault>,
    /// Where every call is logged.
    pub journal: Arc<Journal>,
    /// Identifies the process behind a call.
    pub callers: Arc<dyn CallerLookup>,
    /// Signs the certificates for intercepted TLS. The sandbox must trust it.
    pub authority: CertificateAuthority,
    /// The CAs that an origin's certificate may come from.
    pub ca_bundle: CaBundle,
    /// The host's own proxy, if it has one.
    pub upstream_proxy: UpstreamProxy,
    /// Asks the kernel how many bytes of a socket it has not sent yet. That takes `unsafe`, which
    /// this crate forbids.
    pub unsent_bytes: fn(RawFd) -> u64,
    /// The command that adds a rule, such as `sandbox allow`. A 403 shows it with the suggested
    /// rule.
    pub allow_command: String,
}

/// The services. None of them knows this struct: each was given the others that it needs.
pub(crate) struct Context {
    // Deciding and logging.
    pub policy: LivePolicy,
    pub approvals: Approvals,
    pub journal: Arc<Journal>,
    pub vault: Arc<Vault>,
    pub allow_command: String,
    pub key_advisor: OnceLock<Arc<dyn KeyAdvisor>>,

    // The sandbox's side.
    pub callers: Arc<dyn CallerLookup>,
    pub dns: DnsStub,
    pub authority: CertificateAuthority,
    pub internal_host: OnceLock<Arc<dyn InternalHost>>,

    // The origins' side.
    pub dialler: Arc<Dialler>,
    pub pool: Arc<Pool>,
    pub deliveries: Arc<Deliveries>,
    /// The targets whose server has spoken before its client in this run.
    pub server_first_targets: BoundedSet<Target>,
    /// The targets and paths whose compressed response had to be cut off, because a secret's value
    /// turned up after the head had been sent. Their next response is decompressed and scrubbed.
    pub paths_with_late_match: Arc<BoundedSet<(Option<Target>, String)>>,

    // Limits, and the end of the run.
    pub slots: Slots,
    pub body_memory: BodyMemory,
    pub shutdown: Shutdown,
}

impl Context {
    pub fn new(config: Config) -> Arc<Self> {
        let (policy, shutdown) = (LivePolicy::new(config.policy), Shutdown::default());
        let deliveries = Deliveries::new(config.unsent_bytes);
        let dialler = Arc::new(Dialler::new(policy.clone(), config.upstream_proxy));
        let roots = TrustRoots::new(config.ca_bundle);
        let connector = Connector::new(dialler.clone(), roots, deliveries.clone());
        Arc::new(Self {
            approvals: Approvals::new(policy.clone(), shutdown.clone()),
            dns: DnsStub::new(policy.clone(), config.journal.clone()),
            pool: Pool::new(connector, policy.clone()),
            policy,
            journal: config.journal,
            vault: config.vault,
            allow_command: config.allow_command,
            key_advisor: OnceLock::new(),
            callers: config.callers,
            authority: config.authority,
            internal_host: OnceLock::new(),
            dialler,
            deliveries,
            server_first_targets: BoundedSet::default(),
            paths_with_late_match: Arc::default(),
            slots: Slots::new(),
            body_memory: BodyMemory::new(),
            shutdown,
        })
    }
}
