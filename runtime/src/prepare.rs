//! The first step of a run: everything that can fail before there is a log.
//!
//! Pid 1 gets each part of its work as early as possible, and does it while this process goes on.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use common::state;
use common::text::escape_path;
use launcher::observe::ObserveOptions;
use launcher::stage::{Mounted, Networked};
use launcher::{Command, Limits, Plan, Sandbox};
use netpolicy::CaBundle;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use policy::{Project, RunSpec, offer};
use proxy::{CertificateAuthority, Proxy, UpstreamProxy};
use workspace::git::Repositories;
use workspace::{Account, MaskRule, Protections, View, home};

use crate::cgroup::Cgroup;
use crate::mcp::server::Handover;
use crate::redact::Relay;
use crate::request::{Notice, RunRequest};
use crate::services::{self, Services};
use crate::sources::Vaults;
use crate::{environment, inspect, log, observe, plan, publish};

/// What lasts from the preparation to the end of a run.
pub struct Run {
    pub spec: Arc<RunSpec>,
    pub view: Arc<View>,
    pub repositories: Repositories,
    /// The program that the command starts, for the message if it cannot.
    pub program: OsString,
    /// The git configs that the command tried to change, once it has ended.
    pub refused_configs: Vec<PathBuf>,
    pub cgroup: Option<Cgroup>,
    pub services: Services,
}

/// What only the start needs.
pub struct Launch {
    pub sandbox: Sandbox<Mounted>,
    pub command: Command,
    pub guards: Vec<MaskRule>,
    pub account: Account,
    pub trust: TrustedCas,
    pub proxy: Arc<Proxy>,
    pub published: Vec<TcpListener>,
    pub relay: Option<Relay>,
}

/// The CAs that programs inside trust, as PEM text.
pub struct TrustedCas {
    /// All of them.
    pub bundle: String,
    /// Those that the host does not trust: the run's own CA, and the policy's `ca_files`.
    pub added: String,
}

/// Compiles the policy, reads the secrets, and builds the services. The command does not start yet.
pub fn prepare(request: &RunRequest<'_>) -> Result<(Run, Launch)> {
    // Declared first, so that it is dropped last: a cgroup can be removed only when it is empty.
    let cgroup;
    // Pid 1 begins as a copy of this process, so it is cloned before any secret is read.
    let sandbox = Sandbox::new()?;
    harden_this_process()?;

    let spec = Arc::new(compile(request)?);
    let sandbox = sandbox.set_up_network(&plan::network(&spec.policy().network));
    let upstream_proxy = UpstreamProxy::from_environment().map_err(anyhow::Error::msg)?;
    spec.require_stored_secrets()?;

    let view = Arc::new(view_of(&spec)?);
    let mut limits = spec.policy().limits;
    cgroup = Cgroup::enter(sandbox.pid(), &mut limits);
    let watch = observe::options(&sandbox, spec.policy(), request)?;
    let (sandbox, relay) = mount(sandbox, &spec, &view, limits, watch)?;

    let log_file =
        request.log.as_ref().map(|path| log::locate(spec.project(), &view, path)).transpose()?;
    let Protections { repositories, rules: guards } =
        Protections::find(&spec, &view, log_file.as_deref())?;
    let (id, account) = (common::new_id()?, Account::current());
    let ca_bundle = workspace::ca_bundle(&spec, &view)?;
    let (vaults, missing_keys) = Vaults::read(&spec, &view, &id)?;
    let authority = CertificateAuthority::new(&id).context("cannot make the run's CA")?;
    let trust = TrustedCas::new(&spec, &ca_bundle, &authority);

    let (command_line, offer_warnings) = offer::with_servers(spec.policy(), &spec.flags().command);
    let command = environment::command(&spec, &view, &account.name, &command_line, &vaults)?;
    let home_warnings = home::write_settings(&spec, &view, &vaults.command);
    if !request.quiet {
        let mut more = Vec::from_iter(home_warnings.iter().map(ToString::to_string));
        more.extend(offer_warnings.iter().map(ToString::to_string).chain(missing_keys));
        announce(request, &spec, &view, &vaults, more);
    }
    let published = publish::listen(spec.policy())?;
    remember_grants(spec.project(), &view)?;

    let inputs =
        services::Inputs { id, vaults, authority, ca_bundle, upstream_proxy, watch, log_file };
    let (services, proxy) = Services::new(request, &spec, &view, inputs)?;
    let (program, refused_configs) = (command.program.clone(), Vec::new());
    let run = Run { spec, view, repositories, program, refused_configs, cgroup, services };
    Ok((run, Launch { sandbox, command, guards, account, trust, proxy, published, relay }))
}

/// Protects the supervisor, and raises its limit on open files. Call it after pid 1 is cloned, so
/// that the command inherits none of these settings.
fn harden_this_process() -> Result<()> {
    // No core dump holds the secrets, and no other process of the user's can read them here.
    nix::sys::prctl::set_dumpable(false)?;
    // Under a limit on file size, a write to the log must fail, and not kill the supervisor.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?)
}

fn compile(request: &RunRequest<'_>) -> Result<RunSpec> {
    match request.for_mcp {
        true => Handover::receive()?.compile(&request.flags.command),
        false => {
            Ok(RunSpec::compile(Project::find()?, request.flags.clone(), request.on_untrusted)?)
        }
    }
}

/// Works out the mounts, and readies the private home for them.
fn view_of(spec: &RunSpec) -> Result<View> {
    let (view, directory) = (View::new(spec)?, &spec.project().directory);
    ensure!(
        view.access(directory).is_some() || spec.policy().mcp_server_run.is_some(),
        "{} is never taken as a workspace, as that would open all of it\n\
         change to a project's directory{}",
        escape_path(directory),
        if directory.parent().is_some() {
            ", or grant this one with --read . or --write ."
        } else {
            ""
        },
    );
    state::create_private(&view.private_home)?;
    home::remove_stale_mount_points(spec, &view);
    Ok(view)
}

/// Sends pid 1 the mounts. Also returns the relay for the command's output, if the policy redacts
/// that output.
fn mount(
    sandbox: Sandbox<Networked>,
    spec: &RunSpec,
    view: &View,
    limits: Limits,
    watch: ObserveOptions,
) -> Result<(Sandbox<Mounted>, Option<Relay>)> {
    let (relay, streams) = spec.policy().redaction.output.map(Relay::new).transpose()?.unzip();
    let mounts = view.mounts().map(|(mount, _)| mount).collect();
    let plan =
        Plan { mounts, nested: spec.policy().nested, limits, observe: watch, ..plan::bare()? };
    Ok((sandbox.mount(&plan, streams.unwrap_or_default()), relay))
}

/// Tells the user about the run now, as a full-screen agent will cover all that is printed later.
fn announce(
    request: &RunRequest<'_>,
    spec: &RunSpec,
    view: &View,
    vaults: &Vaults,
    warnings: Vec<String>,
) {
    let (policy, notify) = (spec.policy(), request.notify);
    for applied in &policy.presets {
        let by_command =
            spec.command_preset().is_some_and(|preset| preset.name == applied.preset.name);
        notify(Notice::Preset { applied, by_command });
    }
    if policy.network.ask {
        let is_unattended = approvals::is_unattended(request.unattended);
        notify(if is_unattended {
            Notice::UnlistedHostsBlocked
        } else {
            Notice::UnlistedHostsWait
        });
    }
    request.warn([warnings, inspect::warnings(spec, view), vaults.warnings()].concat());
    if policy.network.learn {
        request.warn(["with --learn, the command can send what it reads to any public host"]);
    }
    if policy.nested {
        let warning = "with nested = true, Landlock's file rules are off, and git's config and hooks can be replaced";
        request.warn([warning]);
    }
}

/// Records which paths this run can write, so that later runs do not trust their contents.
fn remember_grants(Project { state, workspace, .. }: &Project, view: &View) -> Result<()> {
    if let Some((workspace, repository)) = workspace.as_ref().zip(view.repository.as_ref()) {
        state.remember_worktree(workspace, repository)?;
    }
    Ok(view.writable.iter().try_for_each(|path| state.remember_writable(path))?)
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
