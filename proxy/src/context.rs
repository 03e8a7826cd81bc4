//! The services of one run, in the one struct that the protocols and the accept loops share.

use std::os::fd::RawFd;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use lens::Journal;
use netpolicy::{CaBundle, Policy, Target};
use secrets::{Kept, Vault};
use tokio::sync::watch;

use crate::bounded_set::BoundedSet;
use crate::client::CallerLookup;
use crate::decision::{Approvals, LivePolicy, Permit};
use crate::delivery::Deliveries;
use crate::dns::DnsStub;
use crate::error::{Cause, Refusal, UpstreamError};
use crate::internal_host::InternalHost;
use crate::key_advisor::KeyAdvisor;
use crate::limits::{BodyMemory, Slots};
use crate::resolve::Resolver;
use crate::shutdown::Shutdown;
use crate::tls::{CertificateAuthority, ClientCertificate, TrustRoots};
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
    /// The certificates that the proxy shows to origins.
    pub client_certificates: Vec<ClientCertificate>,
    /// The host's own proxy, if it has one.
    pub upstream_proxy: UpstreamProxy,
    /// Asks the kernel how many bytes of a socket it has not sent yet. That takes `unsafe`, which
    /// this crate forbids.
    pub unsent_bytes: fn(RawFd) -> u64,
    /// Makes the command of a process with a session of its own, which calls
    /// [`serve_as_refresh_helper`](crate::serve_as_refresh_helper).
    pub refresh_helper: fn() -> Command,
    /// The same for [`serve_as_resolver_helper`](crate::serve_as_resolver_helper).
    pub resolver_helper: fn() -> Command,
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
    /// Tells the tunnels that the vault has read new tokens, which may be for their hosts.
    pub token_changes: watch::Sender<()>,
    pub refresh_helper: fn() -> Command,
    pub allow_command: String,
    pub key_advisor: OnceLock<Arc<dyn KeyAdvisor>>,

    // The sandbox's side.
    pub callers: Arc<dyn CallerLookup>,
    pub dns: DnsStub,
    pub authority: CertificateAuthority,
    pub internal_host: OnceLock<Arc<dyn InternalHost>>,
    pub login_host: OnceLock<Arc<dyn InternalHost>>,

    // The origins' side.
    pub dialler: Arc<Dialler>,
    pub roots: Arc<TrustRoots>,
    pub pool: Arc<Pool>,
    pub deliveries: Arc<Deliveries>,
    /// The targets whose server has spoken before its client in this run.
    pub server_first_targets: BoundedSet<Target>,
    /// The targets that the sandbox has spoken SSH to.
    pub ssh_targets: BoundedSet<Target>,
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
        let resolver = Arc::new(Resolver::new(config.resolver_helper));
        let dialler =
            Arc::new(Dialler::new(policy.clone(), config.upstream_proxy, resolver.clone()));
        let roots = Arc::new(TrustRoots::new(config.ca_bundle, config.client_certificates));
        let connector = Connector::new(dialler.clone(), roots.clone(), deliveries.clone());
        Arc::new(Self {
            approvals: Approvals::new(policy.clone(), shutdown.clone()),
            dns: DnsStub::new(policy.clone(), config.journal.clone(), resolver),
            pool: Pool::new(connector, policy.clone()),
            policy,
            journal: config.journal,
            vault: config.vault,
            allow_command: config.allow_command,
            key_advisor: OnceLock::new(),
            callers: config.callers,
            authority: config.authority,
            internal_host: OnceLock::new(),
            login_host: OnceLock::new(),
            token_changes: watch::Sender::new(()),
            refresh_helper: config.refresh_helper,
            ssh_targets: BoundedSet::default(),
            dialler,
            roots,
            deliveries,
            server_first_targets: BoundedSet::default(),
            paths_with_late_match: Arc::default(),
            slots: Slots::new(),
            body_memory: BodyMemory::new(),
            shutdown,
        })
    }

    /// Makes the vault agree with the store's issued tokens.
    pub async fn read_tokens(&self) -> Result<(), Refusal> {
        let vault = self.vault.clone();
        let read = tokio::task::spawn_blocking(move || vault.read_tokens()).await;
        read.or(Err(Refusal::SecretTaskFailed))?.map_err(secrets::Refusal::from)?;
        self.token_changes.send_replace(());
        Ok(())
    }

    /// Makes the look-alikes in a response work, before its client gets them.
    pub async fn note_issued(&self, permit: &Permit, kept: &Kept) -> Result<(), UpstreamError> {
        self.read_tokens()
            .await
            .map_err(|refusal| UpstreamError::TokenNotKept(Cause::new(refusal)))?;
        permit.outcome().issued = Some(kept.name.to_string());
        self.journal.count_issued(kept.name.as_str(), &kept.hosts);
        Ok(())
    }
}
