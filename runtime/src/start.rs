//! The second step of a run: confine the sandbox, and start the command and the threads that serve it.

use std::fs::File;
use std::io::{self, PipeReader};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use common::state::StateError;
use gateway::Gateway;
use launcher::stage::{self, Confined, Mounted};
use launcher::{FileSystem, GeneratedFile, Handles, Sandbox};
use nix::errno::Errno;
use nix::unistd::{dup2_stdin, dup2_stdout};
use proxy::{InsideSockets, Listeners, Proxy};
use workspace::checkpoints::Checkpointer;
use workspace::git::index;
use workspace::nested::{self, NestedError};
use workspace::{Account, KeyFiles, KeyStoreError, Mediator, MediatorError, WatchError, Watcher};

use crate::checkpoints::{self, Stopped};
use crate::closed_ports::ClosedPorts;
use crate::exec;
use crate::export::ExportError;
use crate::log::LogError;
use crate::logins::LoginHost;
use crate::masks::{self, MaskError};
use crate::observe::{self, ObserverError, ObserverRequired};
use crate::packets::DroppedPackets;
use crate::paste::{self, ImagePaste};
use crate::prepare::{Launch, Run, TrustedCas};
use crate::publish::{Port, Publisher};
use crate::redact::RelayError;
use crate::reload::Reloader;
use crate::request::RunRequest;
use crate::signals::Signals;
use crate::strays::StrayFinder;

/// A sandbox whose command has started.
pub struct Running {
    pub sandbox: Sandbox<stage::Running>,
    pub file_system: Arc<FileSystem>,
    pub mediator: Arc<Mediator>,
    pub checkpointer: Option<Arc<Checkpointer>>,
    pub watcher: Watcher,
    pub signals: Signals,
    /// `None` with `capture = "proxy"`, which has no ruleset to drop packets.
    pub packets: Option<DroppedPackets>,
    pub publisher: Publisher,
    pub reloader: Reloader,
    pub exec_host: exec::Host,
    pub proxy: Arc<Proxy>,
    pub proxy_thread: ProxyThread,
}

impl Running {
    /// The servers inside, and the published ports.
    pub fn ports(&self) -> io::Result<Vec<Port>> {
        self.publisher.ports(self.sandbox.pid(), &self.proxy)
    }
}

/// The proxy has a thread to itself, so that no flood of traffic delays a signal or a mask.
pub struct ProxyThread {
    pub handle: JoinHandle<io::Result<()>>,
    /// Becomes readable when the thread has ended.
    pub ended: PipeReader,
}

/// Why a run that has a log could not start its command or its threads.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot start the proxy: {cause}")]
    ProxyThread { cause: io::Error },
    #[error(transparent)]
    Launcher(#[from] launcher::Error),
    #[error(transparent)]
    Watch(#[from] WatchError),
    #[error(transparent)]
    Mask(#[from] MaskError),
    #[error(transparent)]
    Mediator(#[from] MediatorError),
    #[error(transparent)]
    Checkpoint(#[from] Stopped),
    #[error(transparent)]
    Nested(#[from] NestedError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    KeyStore(#[from] KeyStoreError),
    #[error(transparent)]
    ObserverRequired(#[from] ObserverRequired),
    #[error(transparent)]
    Observer(#[from] ObserverError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Relay(#[from] RelayError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Errno(#[from] Errno),
}

impl StartError {
    /// Whether the launcher has failed, as it does when pid 1 is killed.
    pub fn is_from_launcher(&self) -> bool {
        matches!(self, Self::Launcher(_) | Self::Mask(MaskError::Launcher(_)))
    }
}

pub fn start(
    run: &mut Run,
    launch: Launch,
    request: &RunRequest<'_>,
) -> Result<Running, StartError> {
    let Launch {
        sandbox,
        command,
        account,
        trusted_cas,
        certificate_files,
        ssh_socket,
        proxy,
        publisher,
        mut relay,
    } = launch;
    let confined = confine(run, sandbox, &account, trusted_cas, certificate_files, &proxy, request);
    let ssh_agent = ssh_socket.map(|socket| socket.into_agent());
    // A sandbox that could not be confined is logged too.
    let layers = confined
        .as_ref()
        .map(|(_, handles, _)| handles.layers.iter().map(ToString::to_string).collect());
    log_start(run, layers.unwrap_or_default())?;
    let (sandbox, handles, mut watcher) = confined?;
    let Handles { captured, dns_udp, dns_tcp, drops, sockets, observer, file_system, .. } = handles;
    let (file_system, env_files) = (Arc::new(file_system), run.services.context.env_files.clone());
    let mediator = Mediator::new(
        &run.spec,
        run.view.clone(),
        &run.protections,
        file_system.clone(),
        env_files,
    )?;
    run.mediator = Some(mediator.clone());
    let checkpointer = checkpoints::checkpointer(
        &run.spec,
        &run.view,
        &run.services.context,
        &file_system,
        request,
    );
    run.checkpointer = checkpointer.clone();
    run.stray_finder = Some(StrayFinder::new(file_system.clone())?);
    let reloader = Reloader::new(run.spec.clone(), run.view.clone());

    let services = &mut run.services;
    if let Some(relay) = &mut relay {
        if paste::is_wanted(&run.spec) {
            let context = services.context.clone();
            relay.take_images(ImagePaste::new(context, run.view.clone(), file_system.clone()));
        }
        relay.start(run.spec.policy().redaction.output.map(|_| &services.context.vault))?;
    }
    // Before the other threads start, so that they inherit the blocked signals.
    let signals = Signals::new(relay, command.takes_terminal)?;
    watcher.watch_mounts()?;
    masks::follow_changes(&file_system, &mut watcher, services)?;
    let observer = observer.ok().flatten();
    // A mount namespace that the command makes gets no later mount, and its paths are not ours.
    if observer.is_none() || run.spec.policy().nested {
        mediator.index_everything()?;
    }
    match (observer, &checkpointer) {
        (Some(observer), _) => {
            services.recorder.start(observer, mediator.clone(), checkpointer.clone())?
        }
        (None, Some(checkpointer)) => {
            checkpointer.prepare_unobserved().map_err(|cause| Stopped::by(checkpointer, cause))?
        }
        (None, None) => {}
    }
    services.log.start_export()?;

    // Give up the supervisor's copies of standard input and output. If they are pipes, the other
    // end must see them close when the command closes them.
    let null = File::open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null))?;
    let sandbox = sandbox.start(&command)?;
    mediator.start_index()?;
    checkpointer.iter().try_for_each(Checkpointer::start)?;

    let inside: InsideSockets = Arc::new(move |address| sockets.tcp(address));
    proxy.set_login_host(LoginHost::new(
        run.spec.clone(),
        services.context.clone(),
        inside.clone(),
        services.broker.is_unattended(),
    ));
    let listeners = Listeners { captured, dns_udp, dns_tcp, ssh_agent };
    proxy.set_inside_sockets(inside);
    let proxy_thread = spawn_proxy(proxy.clone(), services.gateway.clone(), listeners)?;
    let closed_ports = ClosedPorts::new(sandbox.pid(), services.recorder.clone());
    let packets = drops.map(|drops| DroppedPackets::new(drops, closed_ports));
    let exec_host =
        exec::Host { spec: run.spec.clone(), command, file_system: file_system.clone() };
    Ok(Running {
        exec_host,
        sandbox,
        file_system,
        mediator,
        checkpointer,
        watcher,
        signals,
        packets,
        publisher,
        reloader,
        proxy,
        proxy_thread,
    })
}

/// Masks the protected paths, writes the generated files, and waits until every layer is in force.
fn confine(
    Run { spec, view, protections, services, .. }: &Run,
    sandbox: Sandbox<Mounted>,
    account: &Account,
    trusted_cas: TrustedCas,
    certificate_files: Vec<GeneratedFile>,
    proxy: &Proxy,
    request: &RunRequest<'_>,
) -> Result<(Sandbox<Confined>, Handles, Watcher), StartError> {
    let mut watcher = Watcher::new(spec, view.clone(), protections.rules.clone())?;
    let found = watcher.scan()?;
    if spec.policy().nested {
        nested::check(view, &protections.repositories, &found)?;
        nested::check_key_files(
            view,
            &KeyFiles::new(spec, view.clone(), &protections.rules)?.all(),
        )?;
        nested::remember_workspace(spec.project())?;
    }
    if !request.quiet {
        request.warn(index::hidden_but_tracked(spec.project(), &found));
    }
    services.recorder.note_masks(&found);
    // Each hidden `.env` file shows its names with placeholders, in place of being empty.
    let masks = services.context.env_files.fill(found);
    let sandbox = sandbox.mask(&Vec::from_iter(masks.into_keys()));

    // This work overlaps with pid 1 mounting the masks.
    lens::runs::prune(&spec.project().state);
    let mut generated_files = workspace::generated_files(
        account,
        view,
        &proxy.hosts_lines(),
        trusted_cas.bundle,
        &trusted_cas.added,
    )?;
    generated_files.extend(certificate_files);

    let (sandbox, mut handles) = sandbox.confine(generated_files)?;
    if let Err(error) = handles.observer {
        observe::continue_without(spec.policy(), error, request)?;
        handles.observer = Ok(None);
    }
    Ok((sandbox, handles, watcher))
}

/// Writes the log's first event, which lists the layers of confinement that are in force.
fn log_start(
    Run { spec, view, cgroup, services, .. }: &mut Run,
    mut layers: Vec<String>,
) -> Result<(), LogError> {
    layers.extend(cgroup.iter().flat_map(|cgroup| cgroup.layers.clone()));
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let event = lens::Run {
        command: services.context.command.clone(),
        workspace: spec.project().workspace.as_deref().map(text),
        policy: spec.policy().file.as_deref().map(text),
        personal_policy: spec.policy().personal.as_ref().map(|personal| text(&personal.file)),
        login: spec.flags().login.clone(),
        server: spec.policy().mcp_server_run.as_ref().map(|server| server.name.clone()),
        pinned: !spec.flags().sha256.is_empty(),
        checkpoints: checkpoints::covered_workspace(spec, view).is_some(),
        layers,
        ..lens::Run::default()
    };
    services.log.begin(&services.context.journal, event)
}

fn spawn_proxy(
    proxy: Arc<Proxy>,
    gateway: Arc<Gateway>,
    listeners: Listeners,
) -> Result<ProxyThread, StartError> {
    let (ended, while_serving) = io::pipe()?;
    let serve = move || {
        let _while_serving = while_serving;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let served = proxy.serve(listeners).await;
            gateway.close().await;
            served
        })
    };
    let handle =
        thread::Builder::new().spawn(serve).map_err(|cause| StartError::ProxyThread { cause })?;
    Ok(ProxyThread { handle, ended })
}
