//! The first step of a run: everything that can fail before there is a log.
//!
//! Pid 1 gets each part of its work as early as possible, and does it while this process goes on.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, mem};

use common::state::{self, StateError};
use common::text::escape_path;
use launcher::observe::ObserveOptions;
use launcher::stage::{Mounted, Networked};
use launcher::{Command, GeneratedFile, Limits, Plan, Sandbox};
use netpolicy::CaBundle;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use policy::{
    ErrorAt, Origin, OutputFormat, Project, ProjectError, RunSpec, SpecError, StoreError,
    StoredSecretError, mcp_offer,
};
use proxy::{CertificateAuthority, InvalidProxyVariable, Proxy, UpstreamProxy};
use workspace::checkpoints::{Checkpointer, CopyInUse};
use workspace::{
    Account, CaBundleError, Mediator, ProtectionError, Protections, View, ViewError, home,
};

use crate::cgroup::Cgroup;
use crate::checkpoints::{self, CopyError};
use crate::client_certificates::{self, CertificateError};
use crate::environment::{self, CommandError};
use crate::inspect;
use crate::log::{self, LogError};
use crate::logins::{self, LoginState};
use crate::mcp::server::{Handover, HandoverError};
use crate::observe::{self, ObserverRequired};
use crate::paste;
use crate::plan::{self, InvalidLandlockAbi};
use crate::publish::{self, PublishError, Publisher};
use crate::redact::{Relay, RelayError};
use crate::request::{Notice, RunRequest};
use crate::services::{self, Services, ServicesError};
use crate::sources::{SecretsError, Vaults};
use crate::ssh_agent::{SshAgentError, SshSocket};
use crate::strays::StrayFinder;
use crate::warning::Warning;

/// The state that lasts from the preparation to the end of a run.
pub struct Run {
    pub spec: Arc<RunSpec>,
    pub view: Arc<View>,
    pub protections: Protections,
    /// Set once the sandbox is confined.
    pub mediator: Option<Arc<Mediator>>,
    /// Set once the sandbox is confined, if the run has checkpoints.
    pub checkpointer: Option<Arc<Checkpointer>>,
    /// Set once the sandbox is confined.
    pub stray_finder: Option<StrayFinder>,
    /// The private copy that stands in the workspace's place.
    pub copy: Option<CopyInUse>,
    /// The program that the command starts, for the error message if it cannot be executed.
    pub program: OsString,
    pub cgroup: Option<Cgroup>,
    pub services: Services,
}

/// The state that only [`start`](crate::start) needs.
pub struct Launch {
    pub sandbox: Sandbox<Mounted>,
    pub command: Command,
    pub account: Account,
    pub trusted_cas: TrustedCas,
    /// The files that stand in for those of the client certificates.
    pub certificate_files: Vec<GeneratedFile>,
    pub ssh_socket: Option<SshSocket>,
    pub proxy: Arc<Proxy>,
    pub publisher: Publisher,
    pub relay: Option<Relay>,
}

/// The CAs that programs inside trust, as PEM text.
pub struct TrustedCas {
    /// Every trusted CA.
    pub bundle: String,
    /// The CAs that the host does not trust: the run's own CA, and the policy's `ca_files`.
    pub added: String,
}

/// Why a run has failed before it had a log.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PrepareError {
    #[error(
        "{} cannot be a workspace, because the command could then write to all of it\n\
         change to a project's directory{}",
        escape_path(.0),
        grant_hint(.0)
    )]
    NotAWorkspace(PathBuf),
    #[error("cannot make the run's CA: {cause}")]
    Authority { cause: io::Error },

    // The policy.
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    Spec(#[from] SpecError),
    #[error(transparent)]
    Handover(#[from] HandoverError),

    // The sandbox and its files.
    #[error(transparent)]
    Launcher(#[from] launcher::Error),
    #[error(transparent)]
    LandlockAbi(#[from] InvalidLandlockAbi),
    #[error(transparent)]
    Observer(#[from] ObserverRequired),
    #[error(transparent)]
    View(#[from] ViewError),
    #[error(transparent)]
    Protection(#[from] ProtectionError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Copy(#[from] CopyError),

    // The command and its secrets.
    #[error(transparent)]
    NotStored(#[from] ErrorAt<StoredSecretError>),
    #[error(transparent)]
    Secrets(#[from] SecretsError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Certificate(#[from] ErrorAt<CertificateError>),
    #[error(transparent)]
    SshAgent(#[from] SshAgentError),
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error(transparent)]
    Relay(#[from] RelayError),

    // The supervisor and its services.
    #[error(transparent)]
    UpstreamProxy(#[from] InvalidProxyVariable),
    #[error(transparent)]
    CaBundle(#[from] CaBundleError),
    #[error(transparent)]
    Publish(#[from] PublishError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Services(#[from] ServicesError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Errno(#[from] Errno),
}

/// Compiles the policy, reads the secrets, and builds the services. The command does not start yet.
pub fn prepare(request: &RunRequest<'_>) -> Result<(Run, Launch), PrepareError> {
    // Declared first, so that it is dropped last: a cgroup can be removed only when it is empty.
    let cgroup;
    let copy = checkpoints::enter_copy(request)?;
    // Pid 1 begins as a copy of this process, so it is cloned before any secret is read.
    let sandbox = Sandbox::new()?;
    harden_this_process()?;

    let spec = Arc::new(compile(request)?);
    let sandbox = sandbox.set_up_network(&plan::network(&spec.policy().network));
    let upstream_proxy = UpstreamProxy::from_environment()?;
    spec.require_stored_secrets()?;

    let mut view = view_of(&spec)?;
    let (view_warnings, view) = (mem::take(&mut view.warnings), Arc::new(view));
    let mut limits = spec.policy().limits;
    cgroup = Cgroup::enter(sandbox.pid(), &mut limits);
    let observe_options = observe::options(&sandbox, spec.policy(), request)?;
    let ssh_socket = SshSocket::bind(&spec, &view)?;
    let (sandbox, relay) = mount(sandbox, &spec, &view, limits, observe_options)?;

    let log_file =
        request.log.as_ref().map(|path| log::locate(spec.project(), &view, path)).transpose()?;
    let protections = Protections::find(&spec, &view, log_file.as_deref())?;
    let (id, account) = (common::new_id()?, Account::current());
    let ca_bundle = workspace::ca_bundle(&spec, &view)?;
    let (logins, login_warnings) = logins::give(&spec, &view)?;
    let (vaults, missing_keys) = Vaults::read(&spec, &view, &ca_bundle, &id)?;
    let authority =
        CertificateAuthority::new(&id).map_err(|cause| PrepareError::Authority { cause })?;
    let trusted_cas = TrustedCas::new(&spec, &ca_bundle, &authority);
    let (client_certificates, certificate_files) =
        client_certificates::load(&spec, &view, &authority)?;

    let (command_line, offer_warnings) =
        mcp_offer::add_to_command(spec.policy(), &spec.flags().command);
    let mut command = environment::command(&spec, &view, &account.name, &command_line, &vaults)?;
    let logged_in = Vec::from_iter(
        logins.iter().filter(|login| login.is_given()).map(|login| login.preset.name),
    );
    // Behind a relay, the command has a terminal of its own.
    command.takes_terminal &= relay.is_none();
    let for_home = home::Inputs {
        vault: &vaults.command,
        withheld: &vaults.withheld,
        logged_in: &logged_in,
        has_audience: !request.quiet,
    };
    let home::Filled { warnings: home_warnings, prelude } = home::fill(&spec, &view, &for_home);
    let program = command.program.clone();
    if let Some(prelude) = prelude {
        environment::run_first(&mut command, &command_line, &prelude);
    }
    if !request.quiet {
        let mut warnings = Vec::from_iter(home_warnings.into_iter().map(Warning::from));
        warnings.extend(offer_warnings.into_iter().map(Warning::from));
        warnings.extend(missing_keys.into_iter().map(Warning::from));
        warnings.extend(inspect::warnings(&spec, &view, view_warnings));
        warnings.extend(vaults.warnings().into_iter().map(Warning::from));
        warnings.extend(login_warnings.into_iter().map(Warning::from));
        warnings.extend(ca_bundle.pem().is_empty().then_some(Warning::NoCaCertificates));
        announce(request, &spec, &vaults, &logins, warnings);
    }
    let bound_ports = publish::bind(&spec.policy().network)?;
    remember_grants(spec.project(), &view)?;

    let inputs = services::Inputs {
        id,
        vaults,
        authority,
        ca_bundle,
        client_certificates,
        upstream_proxy,
        observe_options: observe_options.unwrap_or_default(),
        log_file,
    };
    let (services, proxy) = Services::new(request, &spec, &view, inputs)?;
    let publisher = Publisher::new(bound_ports, &proxy);
    // Even a quiet run says this, or its user would talk to the other server on that port.
    for (inside, on_host) in publisher.moved() {
        (request.notify)(Notice::PortMoved { inside, on_host });
    }
    let run = Run {
        spec,
        view,
        protections,
        mediator: None,
        checkpointer: None,
        stray_finder: None,
        copy,
        program,
        cgroup,
        services,
    };
    Ok((
        run,
        Launch {
            sandbox,
            command,
            account,
            trusted_cas,
            certificate_files,
            ssh_socket,
            proxy,
            publisher,
            relay,
        },
    ))
}

/// Protects the supervisor, and raises its limit on open files. Call it after pid 1 is cloned, so
/// that the command inherits none of these settings.
fn harden_this_process() -> nix::Result<()> {
    // No core dump holds the secrets, and no other process of the user's can read them here.
    nix::sys::prctl::set_dumpable(false)?;
    // Under a limit on file size, a write to the log must fail, and not kill the supervisor.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)
}

fn compile(request: &RunRequest<'_>) -> Result<RunSpec, PrepareError> {
    match request.for_mcp {
        true => Ok(Handover::receive()?.compile(&request.flags.command)?),
        false => {
            let project = Project::find()?;
            let compile =
                || RunSpec::compile(project.clone(), request.flags.clone(), request.on_untrusted);
            let spec = compile()?;
            match request
                .ask_about_servers
                .filter(|_| !approvals::is_unattended(request.unattended))
            {
                Some(ask) if ask(&spec)? => Ok(compile()?),
                _ => Ok(spec),
            }
        }
    }
}

/// Works out the mounts, and readies the private home for them.
fn view_of(spec: &RunSpec) -> Result<View, PrepareError> {
    let (view, directory) = (View::new(spec)?, &spec.project().directory);
    if view.access(directory).is_none() && spec.policy().mcp_server_run.is_none() {
        return Err(PrepareError::NotAWorkspace(directory.clone()));
    }
    state::create_private(&view.private_home)?;
    home::remove_stale_mount_points(spec, &view);
    Ok(view)
}

/// Offers a grant of `directory`, unless it is `/`, which cannot be granted.
fn grant_hint(directory: &Path) -> &'static str {
    if directory.parent().is_some() { ", or grant this one with --read . or --write ." } else { "" }
}

/// Sends pid 1 the mounts. Also returns the relay for the command's output, if the policy redacts
/// that output, or the user may paste images.
fn mount(
    sandbox: Sandbox<Networked>,
    spec: &RunSpec,
    view: &View,
    limits: Limits,
    observe_options: Option<ObserveOptions>,
) -> Result<(Sandbox<Mounted>, Option<Relay>), PrepareError> {
    let for_images = paste::is_wanted(spec).then_some(OutputFormat::Text);
    let (relay, streams) =
        spec.policy().redaction.output.or(for_images).map(Relay::new).transpose()?.unzip();
    let mounts = view.mounts().map(|(mount, _)| mount).collect();
    let plan = Plan {
        mounts,
        nested: spec.policy().nested,
        limits,
        observe: observe_options,
        ..plan::from_environment()?
    };
    Ok((sandbox.mount(&plan, streams.unwrap_or_default()), relay))
}

/// Tells the user about the run now, because a full-screen agent hides what is printed later.
fn announce(
    request: &RunRequest<'_>,
    spec: &RunSpec,
    vaults: &Vaults,
    logins: &[LoginState],
    warnings: Vec<Warning>,
) {
    let (policy, notify) = (spec.policy(), request.notify);
    for applied in &policy.presets {
        let by_command =
            spec.command_preset().is_some_and(|preset| preset.name == applied.preset.name);
        notify(Notice::Preset { applied, by_command });
    }
    for (name, source) in policy.dotenv_secrets() {
        let (project, file) = (spec.project(), &source.path);
        if matches!(policy.secrets[name].source.origin, Origin::Flag(_))
            && *file != project.directory.join(".env")
        {
            let passed_over = project.dotenv_files_with(name).find(|other| other != file);
            notify(Notice::SecretFromDotenv { name, file, passed_over: passed_over.as_deref() });
        }
    }
    logins.iter().for_each(|login| notify(Notice::Login(login)));
    vaults
        .command
        .databases()
        .for_each(|(name, database)| notify(Notice::Database { name, database }));
    if policy.network.ask {
        let is_unattended = approvals::is_unattended(request.unattended);
        notify(if is_unattended {
            Notice::UnlistedHostsBlocked
        } else {
            Notice::UnlistedHostsWait
        });
    }
    request.warn(warnings);
    request.warn(policy.network.learn.then_some(Warning::Learning));
    request.warn(policy.nested.then_some(Warning::Nested));
}

/// Records which paths this run can write, so that later runs do not trust their contents.
fn remember_grants(
    Project { state, workspace, .. }: &Project,
    view: &View,
) -> Result<(), StateError> {
    if let Some((workspace, repository)) = workspace.as_ref().zip(view.repository.as_ref()) {
        state.remember_worktree(workspace, repository)?;
    }
    view.writable.iter().try_for_each(|path| state.remember_writable(path))
}

impl TrustedCas {
    fn new(spec: &RunSpec, ca_bundle: &CaBundle, authority: &CertificateAuthority) -> Self {
        let (certificate, mut policy_cas) = (authority.certificate_pem(), CaBundle::default());
        spec.policy().add_ca_files(&mut policy_cas);
        Self {
            bundle: [ca_bundle.pem(), &certificate].concat(),
            added: certificate + policy_cas.pem(),
        }
    }
}
