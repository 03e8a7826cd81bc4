//! The second step of a run: confine the sandbox, and start the command and the threads that serve it.

use std::fs::File;
use std::io::{self, PipeReader};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use gateway::Gateway;
use launcher::stage::{self, Confined, Mounted};
use launcher::{Handles, Sandbox};
use nix::unistd::{dup2_stdin, dup2_stdout};
use proxy::{Listeners, Proxy};
use workspace::git::index;
use workspace::{Account, MaskRule, Watcher, nested};

use crate::packets::DroppedPackets;
use crate::prepare::{Launch, Run, TrustedCas};
use crate::reload::Reloader;
use crate::request::RunRequest;
use crate::signals::Signals;
use crate::{masks, observe};

/// A sandbox whose command has started.
pub struct Running {
    pub sandbox: Sandbox<stage::Running>,
    pub watcher: Watcher,
    pub signals: Signals,
    /// `None` with `capture = "proxy"`, which has no ruleset to drop packets.
    pub packets: Option<DroppedPackets>,
    pub reloader: Reloader,
    pub proxy: Arc<Proxy>,
    pub proxy_thread: ProxyThread,
}

/// The proxy has a thread to itself, so that no flood of traffic delays a signal or a mask.
pub struct ProxyThread {
    pub handle: JoinHandle<io::Result<()>>,
    /// Becomes readable when the thread has ended.
    pub ended: PipeReader,
}

pub fn start(run: &mut Run, launch: Launch, request: &RunRequest<'_>) -> Result<Running> {
    let Launch { sandbox, command, guards, account, trust, proxy, published, mut relay } = launch;
    let confined = confine(run, sandbox, guards, &account, trust, &proxy, request);
    // A sandbox that could not be confined is logged too.
    let layers = confined
        .as_ref()
        .map(|(_, handles, _)| handles.layers.iter().map(ToString::to_string).collect());
    log_start(run, layers.unwrap_or_default())?;
    let (sandbox, handles, mut watcher) = confined?;
    let Handles { captured, dns_udp, dns_tcp, drops, sockets, observer, .. } = handles;
    let reloader = Reloader::new(run.spec.clone(), run.view.clone());

    let services = &mut run.services;
    if let Some(relay) = &mut relay {
        relay.start(&services.context.vault)?;
    }
    // Before the other threads start, so that they inherit the blocked signals.
    let signals = Signals::new(relay, command.takes_terminal)?;
    watcher.watch_mounts()?;
    masks::follow_changes(&sandbox, &mut watcher, services)?;
    if let Ok(Some(observer)) = observer {
        services.recorder.start(observer)?;
    }
    services.log.start_export()?;

    // Give up the supervisor's copies of standard input and output. If they are pipes, the other
    // end must see them close when the command closes them.
    let null = File::open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null))?;
    let sandbox = sandbox.start(&command)?;

    let inside = Arc::new(move |address| sockets.tcp(address));
    let listeners = Listeners { captured, dns_udp, dns_tcp, published, inside };
    let proxy_thread = spawn_proxy(proxy.clone(), services.gateway.clone(), listeners)?;
    let packets = drops.map(DroppedPackets::new);
    Ok(Running { sandbox, watcher, signals, packets, reloader, proxy, proxy_thread })
}

/// Masks the protected paths, writes the generated files, and waits until every layer is in force.
fn confine(
    Run { spec, view, repositories, services, .. }: &Run,
    sandbox: Sandbox<Mounted>,
    guards: Vec<MaskRule>,
    account: &Account,
    trust: TrustedCas,
    proxy: &Proxy,
    request: &RunRequest<'_>,
) -> Result<(Sandbox<Confined>, Handles, Watcher)> {
    let mut watcher = Watcher::new(spec, view.clone(), guards)?;
    let found = watcher.scan()?;
    if spec.policy().nested {
        nested::check(view, repositories, &found)?;
        nested::remember_workspace(spec.project())?;
    }
    if !request.quiet {
        request.warn(index::hidden_but_tracked(spec.project(), &found));
    }
    services.recorder.note_masks(&found);
    let sandbox = sandbox.mask(&Vec::from_iter(services.context.env_files.fill(found).into_keys()));

    // This work overlaps with pid 1 mounting the masks.
    lens::runs::prune(&spec.project().state);
    let generated_files = workspace::generated_files(
        account,
        view,
        &proxy.hosts_lines(),
        trust.bundle,
        &trust.added,
    )?;

    let (sandbox, handles) = sandbox.confine(generated_files)?;
    if let Err(error) = &handles.observer {
        observe::continue_without(spec.policy(), error, request)?;
    }
    Ok((sandbox, handles, watcher))
}

/// Writes the log's first event, which lists the layers of confinement that are in force.
fn log_start(Run { spec, cgroup, services, .. }: &mut Run, mut layers: Vec<String>) -> Result<()> {
    layers.extend(cgroup.iter().flat_map(|cgroup| cgroup.layers.clone()));
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let event = lens::Run {
        command: services.context.command.clone(),
        workspace: spec.project().workspace.as_deref().map(text),
        policy: spec.policy().file.as_deref().map(text),
        pinned: !spec.flags().sha256.is_empty(),
        layers,
        ..lens::Run::default()
    };
    services.log.begin(&services.context.journal, event)
}

fn spawn_proxy(
    proxy: Arc<Proxy>,
    gateway: Arc<Gateway>,
    listeners: Listeners,
) -> Result<ProxyThread> {
    let (ended, while_serving) = io::pipe()?;
    let serve = move || {
        let _while_serving = while_serving;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let served = proxy.serve(listeners).await;
            gateway.close().await;
            served
        })
    };
    let handle = thread::Builder::new().spawn(serve).context("cannot start the proxy")?;
    Ok(ProxyThread { handle, ended })
}
