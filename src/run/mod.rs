//! `sandbox run`: prepares a run, and wires the launcher to the proxy.

pub mod cgroup;
pub mod dotenv;
mod environment;
pub mod log;
pub mod nested;
pub mod notices;
pub mod observe;
pub mod plan;
mod publish;
mod reload;
mod serve;
pub mod sources;
mod summary;
mod supervise;
mod terminal;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use launcher::{Plan, Sandbox};
use lens::Run;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use proxy::{Authority, Chain, Config, Journal, Proxy, Roots};

use crate::approvals::Desk;
use crate::cli::{PolicyFlags, RunOptions};
use crate::control::Control;
use crate::files::git::{Repositories, index};
use crate::files::{self, Account, View, Watcher};
use crate::mcp::server::Handover;
use crate::message::{say, shown, warn};
use crate::policy::edit::PolicyFile;
use crate::policy::{Policy, Untrusted};
use crate::project::Project;
use crate::redact::Relay;
use crate::{FAILURE, mcp, paths, presets, retention, state, tools};
use cgroup::Cgroup;
use dotenv::EnvFiles;
use observe::Recorder;
use reload::Reloader;
use serve::{Services, serve};
use supervise::Ending;

pub fn run(options: &RunOptions) -> Result<u8> {
    // First to be made and so last to be dropped: it must be empty by then.
    let cgroup;
    // As early as it can be: no secret has been read, and pid 1 starts up while we go on.
    let sandbox = Sandbox::new()?;
    harden_this_process()?;
    let handover = options.for_mcp.then(Handover::receive).transpose()?;
    // An MCP server has no workspace, but the secrets of the project that has started it.
    let owner = handover.as_ref().map_or_else(Project::find, Handover::owner)?;
    let project = match handover {
        Some(_) => Project::with_workspace(owner.state.clone(), None)?,
        None => owner.clone(),
    };
    let agent = presets::for_command(&options.command);
    let chosen = agent.filter(|_| !options.no_preset);
    let mut flags = PolicyFlags { command: options.command.clone(), ..options.policy.clone() };
    flags.preset.extend(chosen.map(|preset| preset.name.clone()));
    let mut policy = match handover {
        Some(handover) => handover.policy(&owner, &options.command)?,
        None => Policy::load(&project, &flags, Untrusted::Ask)?,
    };
    if policy.presets.iter().any(|own| agent.is_some_and(|agent| agent.name == own.preset.name)) {
        policy.agent = options.command.first().cloned();
    }
    policy.network.learn = options.learn;
    sandbox.connect(&plan::network(&policy.network));
    let chain = Chain::from_environment().map_err(anyhow::Error::msg)?;
    let stored = policy.narrow_to_store(&owner);
    stored.errors.into_iter().try_for_each(Err)?;

    let view = View::new(&project, &policy)?;
    ensure!(
        view.access(&project.directory).is_some() || policy.served.is_some(),
        "{} is never taken as a workspace, as that would open all of it\n\
         change to a project's directory{}",
        shown(&project.directory),
        if project.directory.parent().is_some() {
            ", or grant this one with --read . or --write ."
        } else {
            ""
        },
    );
    state::create_private(&view.private_home)?;
    presets::sweep_home(&project, &policy, &view);
    let mut limits = policy.limits;
    cgroup = Cgroup::enter(sandbox.pid(), &mut limits);
    let mounts = view.mounts().map(|(mount, _)| mount).collect();
    let watch = observe::watch(&sandbox, &policy, options.quiet)?;
    let (relay, streams) = policy.redaction.output.map(Relay::new).transpose()?.unzip();
    let plan = Plan { mounts, nested: policy.nested, limits, watch, ..plan::bare()? };
    sandbox.mount_with_streams(&plan, streams.unwrap_or_default());

    let log_file =
        options.log.as_ref().map(|path| log::locate(&project, &view, path)).transpose()?;
    let repositories = Repositories::find(&view)?;
    let guards = files::guards(&project, &policy, &view, &repositories, log_file.as_deref())?;
    let (id, roots, account) = (log::new_id()?, roots(&owner, &policy, &view)?, Account::current());
    let (vault, missing_keys) = sources::read_all(&owner, &policy, &view, &id)?;
    let withheld = Arc::new(sources::read_withheld(&owner, &policy, &view, &id)?);
    let vault = Arc::new(
        vault.with_withheld(withheld.clone()).with_exclusive_hosts(policy.exclusive_hosts.clone()),
    );
    let authority = Authority::new(&id).context("cannot make the run's CA")?;
    let certificate = authority.certificate_pem();
    let bundle = [roots.pem(), &certificate].concat();
    let (words, unoffered) = presets::offer::with_servers(&policy, &options.command);
    let command =
        environment::command(&project, &policy, &view, &account.name, &words, [&vault, &withheld])?;
    let about_home = presets::prepare_home(&project, &policy, &view, &vault);
    if !options.quiet {
        notices::presets(&policy, chosen);
        notices::approvals(&policy, options.unattended);
        let found = [stored.warnings, about_home, unoffered, missing_keys].concat();
        notices::warnings(&project, &policy, &view, [&vault, &withheld], found);
    }

    let published = publish::listen(&policy)?;
    if let Some((workspace, repository)) = project.workspace.as_ref().zip(view.repository.as_ref())
    {
        project.state.remember_worktree(workspace, repository)?;
    }
    view.writable.iter().try_for_each(|path| project.state.remember_writable(path))?;
    let began = jiff::Timestamp::now();
    let (log, mut record) = log::create(&project.state, &policy, &roots, &id, log_file.as_deref())?;
    let journal = Journal::new(log, vault.clone());
    journal.redact_too(withheld.clone());
    let recorder = Recorder::new(journal.clone(), &view, watch, policy.lens.max_size());

    let mut control = Control::new(&project.state, &id)?;

    let allow_command = allow_command(&project, &policy);
    let network = policy.network.clone();
    let config = Config {
        policy: network,
        vault: vault.clone(),
        journal: journal.clone(),
        callers: recorder.clone(),
        authority,
        roots,
        chain,
        unsent_bytes: launcher::unsent_bytes,
        allow_command: allow_command.clone(),
    };
    let proxy = Proxy::new(config);
    let context = Arc::new(tools::Context {
        project: project.clone(),
        run: id.clone(),
        command: options.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        writable: view.writable.clone(),
        policy_file: PolicyFile::of(&project, &policy, &flags),
        allow_command: allow_command.clone(),
        proxy: Arc::downgrade(&proxy),
        journal: journal.clone(),
        vault: vault.clone(),
        withheld: withheld.clone(),
        covers: Default::default(),
    });
    let desk = Desk::new(context.clone(), &policy, options.unattended);
    proxy.set_asker(Arc::new(desk.clone()));
    let gateway = mcp::gateway(&mcp::Run {
        context: &context,
        policy: &policy,
        view: &view,
        desk: &desk,
        callers: recorder.clone(),
        log: log_file.as_deref(),
        began,
    })?;
    proxy.set_internal(gateway.clone());

    let start = |layers| Run {
        command: context.command.clone(),
        workspace: project.workspace.as_ref().map(|path| path.to_string_lossy().into()),
        policy: policy.file.as_ref().map(|path| path.to_string_lossy().into()),
        pinned: !flags.sha256.is_empty(),
        layers,
        ..Run::default()
    };
    let env_files =
        EnvFiles { policy: &policy, vault: &vault, withheld: &withheld, covers: &context.covers };
    let confined = Watcher::new(&view, guards, &policy.unhide).and_then(|mut watcher| {
        let found = watcher.scan()?;
        if policy.nested {
            nested::check(&view, &repositories, &found)?;
            nested::remember_workspace(&project)?;
        }
        if !options.quiet {
            index::notice(&project, &found).into_iter().for_each(warn);
        }
        recorder.cover(&found);
        let covers: Vec<_> = env_files.fill(found).into_keys().collect();
        sandbox.seal(&covers);
        // While pid 1 is busy with those.
        retention::prune(&project.state);
        let mut added = Roots::default();
        policy.ca_files.iter().for_each(|path| _ = added.add(&policy.files[path]));
        let (hosts, added) = (proxy.hosts_lines(), certificate + added.pem());
        let own_files = files::own_files(&account, &view, &hosts, bundle, &added)?;
        let confined = sandbox.fill(own_files)?;
        if let Err(error) = &confined.observer {
            observe::do_without(&policy, error, options.quiet)?;
        }
        Ok((confined, watcher))
    });
    let mut layers =
        confined.as_ref().map(|(confined, _)| confined.layers.clone()).unwrap_or_default();
    layers.extend(cgroup.iter().flat_map(|cgroup| cgroup.layers.clone()));
    record.begin(&journal, start(layers))?;
    let mut refused_configs = Vec::new();
    let ending = confined.and_then(|(confined, mut watcher)| {
        let services = Services {
            proxy,
            gateway: gateway.clone(),
            published,
            relay,
            journal: &journal,
            recorder: &recorder,
            record: &mut record,
            env_files: &env_files,
            control: &mut control,
            desk: &desk,
            reloader: &Reloader::new(&project, &flags, &policy, &view),
        };
        let ending = serve(sandbox, confined, &command, &mut watcher, services);
        desk.close();
        refused_configs = watcher.refused_configs();
        watcher.close();
        ending
    });
    // Among small processes the kernel may pick pid 1, and all the others go with it.
    let ending = ending.or_else(|error| {
        match error.is::<launcher::Error>()
            && cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory)
        {
            true => Ok(Ending::Exited(128 + Signal::SIGKILL as u8)),
            false => Err(error),
        }
    });
    let ending =
        repositories.set_aside(&view, &id).and_then(|moved| summary::with_moved(ending, &moved));

    let interrupted = matches!(ending, Ok(Ending::Interrupted));
    let (status, error) = match ending {
        Ok(Ending::Interrupted) => (128 + Signal::SIGINT as u8, None),
        Ok(Ending::Exited(status)) => (status, None),
        Ok(Ending::OutOfTime) => {
            (124, Some("the command was ended, as its time under [limits] is up".into()))
        }
        Ok(Ending::Killed) => (
            128 + Signal::SIGKILL as u8,
            Some("the command did not end for `sandbox stop`, and was killed".into()),
        ),
        Ok(Ending::NotStarted(errno)) => {
            summary::not_started(&project, &view, &command.program, errno)
        }
        Err(error) => (FAILURE, Some(format!("{error:#}"))),
    };
    let tally = journal.tally();
    let fails = options.fail_on_blocked && status == 0 && tally.total > 0;
    let (status, error) = if fails {
        (FAILURE, Some("a call was blocked, and --fail-on-blocked is set".into()))
    } else {
        (status, error)
    };
    let findings = recorder.finish();
    let (review, lost) =
        (findings.review.clone(), Some(findings.unreadable).filter(|&count| count > 0));
    let end = Run { exit: Some(status), error: error.clone(), review, lost, ..Run::default() };
    record.close(&project.state, &journal, &id, end);
    if !options.quiet {
        refused_configs.retain(|path| repositories.frozen.contains(path));
        summary::refused_configs(&refused_configs);
        cgroup.iter().flat_map(Cgroup::remarks).for_each(say);
        summary::troubles(&tally);
        mcp::report_missing_tools(&gateway, &policy, &journal);
        summary::learned(&tally, &id);
        summary::blocked(&tally, &id, &allow_command);
        summary::files(&findings, &project.directory, &id);
    }
    if let Some(mut error) = error {
        journal.redact(&mut error);
        say(error);
    }
    drop(cgroup);
    if interrupted {
        // A shell leaves its loop or script only if its child has died of the Ctrl-C too.
        terminal::mirror(Signal::SIGINT)?;
    }
    Ok(status)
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

pub fn host_roots(project: &Project, writable: &[PathBuf]) -> Result<Roots> {
    let mut roots = Roots::default();
    if let Some(path) = files::host_bundle(project, writable)? {
        roots.add(&paths::read(&path, 16).with_context(|| {
            format!("cannot read the CA bundle {} (SSL_CERT_FILE names another)", shown(&path))
        })?);
    }
    Ok(roots)
}

pub fn roots(project: &Project, policy: &Policy, view: &View) -> Result<Roots> {
    let mut roots = host_roots(project, &view.writable)?;
    for path in &policy.ca_files {
        roots.add(&policy.files[path]);
    }
    Ok(roots)
}

/// What to type in front of a rule to add it.
pub fn allow_command(project: &Project, policy: &Policy) -> String {
    if let Some(served) = &policy.served {
        return format!("under [mcp.{}], add to allow:", served.name);
    }
    let named: Option<&PathBuf> = policy.file.as_ref().filter(|_| policy.named);
    let named = named.map(|file| file.strip_prefix(&project.directory).unwrap_or(file));
    allow_command_for(named, project.workspace.is_some())
}

/// The same, from a policy file that was named, if there is one.
pub fn allow_command_for(named: Option<&Path>, has_workspace: bool) -> String {
    match named {
        Some(file) => lens::shell_words(&["sandbox", "allow", "--policy", &file.to_string_lossy()]),
        None if has_workspace => "sandbox allow".into(),
        None => "sandbox run --allow".into(),
    }
}
