//! Builds the parts of the supervisor that serve a run, and connects them to each other.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use approvals::{ApprovalBroker, RunContext};
use common::control::{Control, ControlError};
use gateway::Gateway;
use launcher::observe::ObserveOptions;
use lens::Journal;
use netpolicy::CaBundle;
use policy::RunSpec;
use proxy::{CertificateAuthority, ClientCertificate, Proxy, UpstreamProxy};
use workspace::View;
use workspace::dotenv::EnvFiles;

use crate::helpers;
use crate::key_hints::KeyHints;
use crate::log::{self, LogError, RunLog};
use crate::mcp::{self, GatewayError};
use crate::observe::Recorder;
use crate::request::RunRequest;
use crate::sources::Vaults;

/// What the services are built from.
pub struct Inputs {
    /// The run's ID.
    pub id: String,
    pub vaults: Vaults,
    pub authority: CertificateAuthority,
    pub ca_bundle: CaBundle,
    pub client_certificates: Vec<ClientCertificate>,
    pub upstream_proxy: UpstreamProxy,
    pub observe_options: ObserveOptions,
    /// The real path of a `--log` file.
    pub log_file: Option<PathBuf>,
}

/// Everything outside the sandbox that serves it, except for the proxy.
pub struct Services {
    /// The run's ID, journal and secrets, as the built-in tools share them.
    pub context: Arc<RunContext>,
    pub log: RunLog,
    pub recorder: Arc<Recorder>,
    pub broker: ApprovalBroker,
    pub gateway: Arc<Gateway>,
    pub key_hints: Arc<KeyHints>,
    pub began: jiff::Timestamp,
    /// The network policy as it was when the proxy ended.
    pub last_policy: OnceLock<Arc<netpolicy::Policy>>,
    /// Dropping it tells `sandbox stop` that the run has ended.
    pub control: Control,
}

/// Why a run's services cannot be built.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ServicesError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Control(#[from] ControlError),
    #[error(transparent)]
    Gateway(#[from] GatewayError),
}

impl Services {
    /// Creates the log file, and starts no thread. The proxy is returned on its own, because it is
    /// dropped as soon as it has finished serving.
    pub fn new(
        request: &RunRequest<'_>,
        spec: &Arc<RunSpec>,
        view: &Arc<View>,
        inputs: Inputs,
    ) -> Result<(Self, Arc<Proxy>), ServicesError> {
        let Inputs {
            id,
            vaults: Vaults { command: vault, withheld },
            authority,
            ca_bundle,
            client_certificates,
            upstream_proxy,
            observe_options,
            log_file,
        } = inputs;
        let (project, policy, began) = (spec.project(), spec.policy(), jiff::Timestamp::now());
        let (events, log) =
            log::create(&project.state, policy, &ca_bundle, &id, log_file.as_deref())?;
        let journal = Journal::new(events, vault.clone());
        let recorder =
            Recorder::new(journal.clone(), view, observe_options, policy.lens.max_size());
        let control = Control::new(&project.state, &id)?;

        let proxy = Proxy::new(proxy::Config {
            policy: policy.network.clone(),
            vault: vault.clone(),
            journal: journal.clone(),
            callers: recorder.clone(),
            authority,
            ca_bundle,
            client_certificates: client_certificates.clone(),
            upstream_proxy,
            unsent_bytes: launcher::unsent_bytes,
            refresh_helper: helpers::refresh,
            resolver_helper: helpers::resolver,
            allow_command: spec.allow_command(),
        });
        let key_hints =
            Arc::new(KeyHints::new(spec.clone(), view.clone(), vault.clone(), withheld.clone()));
        let context = Arc::new(RunContext {
            project: project.clone(),
            run: id,
            command: spec
                .flags()
                .command
                .iter()
                .map(|word| word.to_string_lossy().into())
                .collect(),
            writable: view.writable.clone(),
            policy_file: spec.editable_file(),
            allow_command: spec.allow_command(),
            proxy: Arc::downgrade(&proxy),
            journal,
            env_files: EnvFiles::new(policy, vault.clone(), withheld.clone()).into(),
            vault,
            withheld,
        });
        let broker = ApprovalBroker::new(context.clone(), policy, request.unattended);
        let gateway = mcp::gateway(&mcp::Inputs {
            context: &context,
            spec,
            view,
            broker: &broker,
            callers: recorder.clone(),
            client_certificates: &client_certificates,
            serve_key_form: request.serve_key_form,
            show_login_page: request.show_login_page,
            log: log_file.as_deref(),
            began,
        })?;
        proxy.set_approver(Arc::new(broker.clone()));
        proxy.set_internal_host(gateway.clone());
        proxy.set_key_advisor(key_hints.clone());
        let last_policy = OnceLock::new();
        Ok((
            Self {
                context,
                log,
                recorder,
                broker,
                gateway,
                key_hints,
                began,
                last_policy,
                control,
            },
            proxy,
        ))
    }
}
