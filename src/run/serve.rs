//! Starts the command with the threads that serve it, and winds them down in order.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gateway::Gateway;
use launcher::{Command, Confined, Sandbox};
use nix::sys::signal::Signal;
use nix::unistd::{dup2_stdin, dup2_stdout};
use proxy::{Journal, Listeners, Proxy};

use super::dotenv::EnvFiles;
use super::log::Record;
use super::observe::Recorder;
use super::reload::Reloader;
use super::supervise::{self, Ending};
use crate::approvals::Desk;
use crate::control::Control;
use crate::files::Watcher;
use crate::redact::Relay;

/// All that stands ready outside when the sandbox is confined.
pub struct Services<'a> {
    pub proxy: Arc<Proxy>,
    pub gateway: Arc<Gateway>,
    pub published: Vec<TcpListener>,
    pub relay: Option<Relay>,
    pub journal: &'a Journal,
    pub recorder: &'a Arc<Recorder>,
    pub record: &'a mut Record,
    pub env_files: &'a EnvFiles<'a>,
    pub control: &'a mut Control,
    pub desk: &'a Desk,
    pub reloader: &'a Reloader<'a>,
}

/// Runs the command to its end. The proxy has its own thread, so that no flood of traffic delays
/// a signal or a cover.
pub fn serve(
    sandbox: Sandbox,
    confined: Confined,
    command: &Command,
    watcher: &mut Watcher<'_>,
    services: Services<'_>,
) -> Result<Ending> {
    let Services {
        proxy,
        gateway,
        published,
        mut relay,
        journal,
        recorder,
        record,
        env_files,
        control,
        desk,
        reloader,
    } = services;
    let Confined { captured, dns_udp, dns_tcp, drops, sockets, observer, .. } = confined;
    relay.iter_mut().try_for_each(|relay| relay.start(env_files.vault))?;
    // Before the thread starts, which inherits the blocked signals.
    let mut supervisor = supervise::Supervisor::new(
        &sandbox,
        drops.as_ref(),
        &proxy,
        (journal, recorder),
        env_files,
        command.takes_terminal,
    )?;
    supervisor.relay = relay.as_ref();
    watcher.watch_mounts()?;
    supervisor.cover_again(watcher)?;
    observer.into_iter().flatten().try_for_each(|observer| recorder.start(observer))?;
    record.start_export()?;
    // The other end of a pipe must see the command close it, as it would without us.
    let null = std::fs::File::open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null))?;
    sandbox.start(command)?;
    let inside = Arc::new(move |address| sockets.tcp(address));
    let serving = proxy.clone().serve(Listeners { captured, dns_udp, dns_tcp, published, inside });
    let serving = async move {
        let served = serving.await;
        gateway.close().await;
        served
    };
    let (proxy_ended, while_serving) = std::io::pipe()?;
    let thread = std::thread::Builder::new()
        .spawn(|| {
            let _while_serving = while_serving;
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serving)
        })
        .context("cannot start the proxy")?;
    let ending = supervisor.wait(watcher, control, reloader, desk);
    let (recorded, terminal, signals) = supervisor.finish();
    // After these, only pid 1 is left. The kernel takes its namespaces apart while we go on.
    let is_empty = matches!(ending, Ok(Ending::Exited(_) | Ending::Interrupted));
    let ending_sandbox = is_empty.then_some(sandbox);
    let was_killed = match ending {
        Ok(Ending::Exited(status)) => status == 128 + Signal::SIGKILL as u8,
        Ok(Ending::Interrupted | Ending::NotStarted(_)) => false,
        Ok(Ending::Killed | Ending::OutOfTime) | Err(_) => true,
    };
    terminal.into_iter().for_each(|terminal| terminal.reclaim(was_killed));
    if !supervise::ended_by_itself(&ending) {
        proxy.stop_waiting();
    }
    proxy.end();
    let counted = drops
        .iter()
        .try_for_each(|drops| supervise::log_last_drops(drops, recorded, &proxy, journal));
    drop(ending_sandbox);
    let relayed = relay.map_or(Ok(()), |relay| supervise::drain(relay, &ending));
    supervise::wait_for_delivery(&proxy, &proxy_ended, &signals);
    match thread.join() {
        Ok(served) => served.context("the proxy failed")?,
        Err(_) => bail!("the proxy crashed"),
    }
    counted.and(relayed).and(ending)
}
