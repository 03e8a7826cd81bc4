//! The first step of a run: everything that can fail before there is a log.
//!
//! Pid 1 gets each part of its work as early as possible, and does it while this process goes on.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use common::state;
use common::text::shown;
use launcher::observe::ObserveOptions;
use launcher::stage::{Mounted, Networked};
use launcher::{Command, Limits, Plan, Sandbox};
use netpolicy::CaBundle;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use policy::{Project, RunSpec, offer};
use proxy::{Authority, Proxy, UpstreamProxy};
use workspace::git::Repositories;
use workspace::{Account, Guard, Protections, View, home};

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
    pub guards: Vec<Guard>,
    pub account: Account,
    pub trust: InsideTrust,
    pub proxy: Arc<Proxy>,
    pub published: Vec<TcpListener>,
    pub relay: Option<Relay>,
}

/// The CAs that programs inside trust, as PEM text.
pub struct InsideTrust {
    /// All of them.
    pub bundle: String,
    /// Those that the host does not trust: the run's own CA, and the policy's `ca_files`.
    pub added: String,
}

pub fn prepare(request: &RunRequest<'_>) -> Result<(Run, Launch)> {
    // Declared first, and so dropped last: a cgroup can be removed only when it is empty.
    let cgroup;
    // Before any secret is read, as pid 1 begins as a copy of this process.
    let sandbox = Sandbox::new()?;
    harden_this_process()?;

    let spec = Arc::new(compile(request)?);
    let sandbox = sandbox.set_up_network(&plan::network(&spec.policy().network));
    let chain = UpstreamProxy::from_environment().map_err(anyhow::Error::msg)?;
    spec.require_stored_secrets()?;

    let view = Arc::new(view_of(&spec)?);
    let mut limits = spec.policy().limits;
    cgroup = Cgroup::enter(sandbox.pid(), &mut limits);
    let watch = observe::watch(&sandbox, spec.policy(), request)?;
    let (sandbox, relay) = mount(sandbox, &spec, &view, limits, watch)?;

    let log_file =
        request.log.as_ref().map(|path| log::locate(spec.project(), &view, path)).transpose()?;
    let Protections { repositories, guards } =
        Protections::find(&spec, &view, log_file.as_deref())?;
    let (id, account) = (common::new_id()?, Account::current());
    let ca_bundle = workspace::ca_bundle(&spec, &view)?;
    let (vaults, missing_keys) = Vaults::read(&spec, &view, &id)?;
    let authority = Authority::new(&id).context("cannot make the run's CA")?;
    let trust = InsideTrust::new(&spec, &ca_bundle, &authority);

    let (words, unoffered) = offer::with_servers(spec.policy(), &spec.flags().command);
    let command = environment::command(&spec, &view, &account.name, &words, &vaults)?;
    let about_home = home::prepare(&spec, &view, &vaults.own);
    if !request.quiet {
        announce(request, &spec, &view, &vaults, [about_home, unoffered, missing_keys].concat());
    }
    let published = publish::listen(spec.policy())?;
    remember_grants(spec.project(), &view)?;

    let inputs = services::Inputs { id, vaults, authority, ca_bundle, chain, watch, log_file };
    let (services, proxy) = Services::new(request, &spec, &view, inputs)?;
    let (program, refused_configs) = (command.program.clone(), Vec::new());
    let run = Run { spec, view, repositories, program, refused_configs, cgroup, services };
    Ok((run, Launch { sandbox, command, guards, account, trust, proxy, published, relay }))
}

/// After the clone, so that the command inherits none of this.
fn harden_this_process() -> Result<()> {
    // No core dump holds the secrets, and no other process of the user's can read them here.
    nix::sys::prctl::set_dumpable(false)?;
    // A limit on file size must fail a write to the log, and not kill us.
    SigSet::from(Signal::SIGXFSZ).thread_block()?;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

fn compile(request: &RunRequest<'_>) -> Result<RunSpec> {
    match request.for_mcp {
        true => Handover::receive()?.compile(&request.flags.command),
        false => RunSpec::compile(Project::find()?, request.flags.clone(), request.on_untrusted),
    }
}

/// Works out the mounts, and readies the private home for them.
fn view_of(spec: &RunSpec) -> Result<View> {
    let (view, directory) = (View::new(spec)?, &spec.project().directory);
    ensure!(
        view.access(directory).is_some() || spec.policy().served.is_some(),
        "{} is never taken as a workspace, as that would open all of it\n\
         change to a project's directory{}",
        shown(directory),
        if directory.parent().is_some() {
            ", or grant this one with --read . or --write ."
        } else {
            ""
        },
    );
    state::create_private(&view.private_home)?;
    home::sweep(spec, &view);
    Ok(view)
}

/// Also returns the relay for the command's output, if that is to be redacted.
fn mount(
    sandbox: Sandbox<Networked>,
    spec: &RunSpec,
    view: &View,
    limits: Limits,
    watch: ObserveOptions,
) -> Result<(Sandbox<Mounted>, Option<Relay>)> {
    let (relay, streams) = spec.policy().redaction.output.map(Relay::new).transpose()?.unzip();
    let mounts = view.mounts().map(|(mount, _)| mount).collect();
    let plan = Plan { mounts, nested: spec.policy().nested, limits, watch, ..plan::bare()? };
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
    request.warn(
        policy
            .network
            .learn
            .then(|| "with --learn, the command can send what it reads to any public host".into()),
    );
    request.warn(policy.nested.then(|| "with nested = true, Landlock's file rules are off, and git's config and hooks can be replaced".into()));
}

/// Later runs must not trust what this one could write.
fn remember_grants(Project { state, workspace, .. }: &Project, view: &View) -> Result<()> {
    if let Some((workspace, repository)) = workspace.as_ref().zip(view.repository.as_ref()) {
        state.remember_worktree(workspace, repository)?;
    }
    Ok(view.writable.iter().try_for_each(|path| state.remember_writable(path))?)
}

impl InsideTrust {
    fn new(spec: &RunSpec, ca_bundle: &CaBundle, authority: &Authority) -> Self {
        let (certificate, mut of_policy) = (authority.certificate_pem(), CaBundle::default());
        spec.policy().add_ca_files(&mut of_policy);
        Self {
            bundle: [ca_bundle.pem(), &certificate].concat(),
            added: certificate + of_policy.pem(),
        }
    }
}
