//! The third step of a run: the supervisor's loop, and the orderly shutdown after it.

use std::io::{self, PipeReader, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Once};
use std::time::Instant;

use common::control::Order;
use launcher::{Report, STOP_GRACE_PERIOD};
use lens::FillLevel;
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signalfd::SignalFd;
use proxy::Proxy;

use crate::checkpoints::Stopped;
use crate::ending::{Ending, KILLED, ended_by_itself};
use crate::masks::{self, MaskError};
use crate::new_servers::{self, NewServers};
use crate::observe::ObserverError;
use crate::packets::PacketLogError;
use crate::prepare::Run;
use crate::publish::PortsAnswer;
use crate::redact::{CommandEnd, Relay, RelayError};
use crate::request::{Notice, RunRequest};
use crate::services::Services;
use crate::signals::Signals;
use crate::start::Running;

const TICK_IN_MILLISECONDS: u16 = 250;

/// How long the end of a run may take before the user is told why.
const SILENT_WAIT_IN_MILLISECONDS: u16 = 3000;

/// Why a run was stopped, or did not shut down in order.
#[derive(Debug, thiserror::Error)]
pub enum SuperviseError {
    #[error(
        "stopped the run, as its log has no room for more events: raise max_size under [lens], or log fewer files"
    )]
    LogFull,
    #[error("cannot write the log: {cause}")]
    Log { cause: io::Error },
    #[error("stopped the run, as its files can no longer be protected: {cause}")]
    Unprotected { cause: MaskError },
    #[error("the proxy failed: {cause}")]
    ProxyFailed { cause: io::Error },
    #[error("the proxy crashed")]
    ProxyCrashed,
    #[error(transparent)]
    Launcher(#[from] launcher::Error),
    #[error(transparent)]
    Observer(#[from] ObserverError),
    #[error(transparent)]
    Checkpoint(#[from] Stopped),
    #[error(transparent)]
    Packets(#[from] PacketLogError),
    #[error(transparent)]
    Relay(#[from] RelayError),
    #[error(transparent)]
    Errno(#[from] Errno),
}

impl SuperviseError {
    /// Whether the launcher has failed, as it does when pid 1 is killed.
    pub fn is_from_launcher(&self) -> bool {
        matches!(self, Self::Launcher(_) | Self::Unprotected { cause: MaskError::Launcher(_) })
    }
}

/// What has woken the loop.
#[derive(Default)]
struct Ready {
    report: bool,
    files: bool,
    packets: bool,
    control: bool,
    /// Nothing has happened for a whole tick.
    is_idle: bool,
}

pub fn supervise(
    run: &mut Run,
    mut running: Running,
    request: &RunRequest<'_>,
) -> Result<Ending, SuperviseError> {
    let ending = wait(&mut run.services, &mut running, request).and_then(|ending| {
        // When the listener fails, the command's calls fail too, and it may end before the next tick.
        run.services.recorder.check()?;
        let checked = running.mediator.check();
        checked
            .map(|()| ending)
            .map_err(|cause| SuperviseError::Unprotected { cause: cause.into() })
    });
    shut_down(run, running, ending, request)
}

/// Returns when the command has ended. An error stops the run.
fn wait(
    services: &mut Services,
    running: &mut Running,
    request: &RunRequest<'_>,
) -> Result<Ending, SuperviseError> {
    // Set by `sandbox stop`: when the command is killed if SIGTERM has not ended it.
    let mut deadline = None::<Instant>;
    let first_idle = Once::new();
    let mut new_servers = NewServers::default();
    loop {
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Ok(Ending::Killed);
        }
        check_log(services)?;
        if let Some(checkpointer) = &running.checkpointer {
            checkpointer.check().map_err(|cause| Stopped::by(checkpointer, cause))?;
        }
        services.broker.poll();

        let ready = wait_for_event(services, running)?;
        if ready.is_idle {
            first_idle.call_once(launcher::allocator::trim);
        }
        keep_files_protected(services, running, ready.files)
            .map_err(|cause| SuperviseError::Unprotected { cause })?;
        if let Some(packets) = running.packets.as_mut().filter(|_| ready.packets) {
            packets.log_next(&running.proxy, &running.publisher)?;
        }
        if let Some(order) = ready.control.then(|| services.control.order()).flatten() {
            obey(order, services, running, &mut deadline)?;
        }
        let bound = services.recorder.take_bound_ports(new_servers::MIN_AGE);
        if !request.quiet {
            for port in new_servers.pick(bound, || running.ports().unwrap_or_default()) {
                (request.notify)(Notice::NewServer { port, run: &services.context.run });
            }
        }

        let Running { sandbox, signals, .. } = running;
        let continued = signals.forward_pending(sandbox)?;
        match ready.report.then(|| sandbox.report()).transpose()? {
            Some(Report::Exited(status)) => return Ok(Ending::Exited(status)),
            Some(Report::Killed(libc::SIGINT)) if signals.was_ctrl_c() => {
                return Ok(Ending::Interrupted);
            }
            Some(Report::Killed(signal)) => return Ok(Ending::Exited(128 + signal as u8)),
            Some(Report::NotStarted(errno)) => {
                return Ok(Ending::NotStarted(Errno::from_raw(errno)));
            }
            Some(Report::OutOfTime) => return Ok(Ending::OutOfTime),
            Some(Report::Failed(error)) => return Err(error.into()),
            // After a SIGCONT the report is out of date: the whole process group was stopped, the
            // supervisor included, and has been continued since.
            Some(Report::Stopped(signal)) if !continued && deadline.is_none() => {
                let _no_transaction = workspace::checkpoints::hold_writes();
                signals.stop_with_command(sandbox, signal)?
            }
            _ => {}
        }
    }
}

/// Sleeps until something happens, or for one tick.
fn wait_for_event(services: &Services, running: &Running) -> nix::Result<Ready> {
    let signals = running.signals.pending.as_fd();
    let sources = [
        running.sandbox.as_fd(),
        running.watcher.as_fd(),
        running.packets.as_ref().map_or(signals, AsFd::as_fd),
        services.control.as_fd(),
        signals,
    ];
    let mut sources = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let count = match poll(&mut sources, TICK_IN_MILLISECONDS) {
        Err(Errno::EINTR) => return Ok(Ready::default()),
        count => count?,
    };
    let [report, files, packets, control, _] = sources.map(|source| source.any() == Some(true));
    Ok(Ready { report, files, packets, control, is_idle: count == 0 })
}

fn check_log(Services { context, recorder, .. }: &Services) -> Result<(), SuperviseError> {
    context.journal.write_due_repeats();
    if context.journal.fill() >= FillLevel::Critical {
        return Err(SuperviseError::LogFull);
    }
    Ok(recorder.check()?)
}

fn keep_files_protected(
    services: &Services,
    Running { file_system, mediator, watcher, .. }: &mut Running,
    has_changes: bool,
) -> Result<(), MaskError> {
    let masked =
        if has_changes { masks::follow_changes(file_system, watcher, services) } else { Ok(()) };
    // A lost mount explains a mask that has failed, so it is reported first.
    watcher.check_mounts()?;
    masked?;
    mediator.check()?;
    services.context.env_files.refresh_on_request(|masks| {
        file_system.add_masks(masks)?;
        Ok(mediator.refresh().map_err(Arc::new)?)
    })
}

/// Carries out an order from another `sandbox` command, if it is meant for this run.
fn obey(
    order: Order,
    Services { context, .. }: &Services,
    running: &mut Running,
    deadline: &mut Option<Instant>,
) -> Result<(), SuperviseError> {
    match order {
        Order::Reload(file, mut caller) if running.reloader.reads(&file) => {
            let outcome = running
                .reloader
                .reload(&running.proxy, &context.journal)
                .map_err(|cause| SuperviseError::Log { cause })?;
            let _ = caller.write_all(outcome.to_string().as_bytes());
        }
        Order::Revoke(name, workspace, mut caller)
            if context.project.workspace.as_ref() == Some(&workspace)
                && name.parse().is_ok_and(|name| context.vault.revoke(&name)) =>
        {
            let _ = write!(caller, "can no longer use the {name} that it was given");
        }
        Order::Ports { publish, caller } => {
            let published =
                publish.map_or(Ok(()), |port| running.publisher.publish(port, &running.proxy));
            let answer: PortsAnswer = published.map_err(|error| error.to_string()).and_then(|()| {
                running.ports().map_err(|cause| format!("cannot list its ports: {cause}"))
            });
            let _ = serde_json::to_writer(io::BufWriter::new(caller), &answer);
        }
        Order::Exec(caller) => running
            .exec_host
            .serve(caller, &running.sandbox, context)
            .map_err(|cause| SuperviseError::Log { cause })?,
        Order::Stop if deadline.is_none() => {
            *deadline = Some(Instant::now() + STOP_GRACE_PERIOD);
            running.sandbox.signal(libc::SIGTERM);
            running.sandbox.signal(libc::SIGCONT);
        }
        _ => {}
    }
    Ok(())
}

/// Ends the sandbox, and lets the proxy and the relay deliver what the command has written.
fn shut_down(
    run: &mut Run,
    running: Running,
    ending: Result<Ending, SuperviseError>,
    request: &RunRequest<'_>,
) -> Result<Ending, SuperviseError> {
    let Running { sandbox, watcher, signals, mut packets, publisher, proxy, proxy_thread, .. } =
        running;
    let Signals { pending: signals, terminal, relay, .. } = signals;
    // After these endings only pid 1 is left, and the kernel can take the namespaces apart while
    // the supervisor shuts down. After any other ending, the sandbox is dropped here and so killed.
    let is_empty = matches!(ending, Ok(Ending::Exited(_) | Ending::Interrupted));
    let empty_sandbox = is_empty.then_some(sandbox);
    let was_killed =
        matches!(ending, Ok(Ending::Exited(KILLED) | Ending::Killed | Ending::OutOfTime) | Err(_));
    if let Some(terminal) = terminal {
        terminal.reclaim();
        if was_killed {
            terminal.reset();
        }
    }

    if !ended_by_itself(&ending) {
        proxy.stop_waiting();
    }
    proxy.end();
    let logged = packets.iter_mut().try_for_each(|packets| packets.log_rest(&proxy, &publisher));
    drop(empty_sandbox);
    let relayed = relay.map_or(Ok(()), |relay| drain(relay, &ending));
    wait_for_delivery(&proxy, &proxy_thread.ended, &signals, request);
    let served = match proxy_thread.handle.join() {
        Ok(served) => served.map_err(|cause| SuperviseError::ProxyFailed { cause }),
        Err(_) => Err(SuperviseError::ProxyCrashed),
    };
    run.services.last_policy.get_or_init(|| proxy.policy());
    drop(proxy);

    run.services.broker.close();
    watcher.close();
    served?;
    logged?;
    relayed?;
    ending
}

/// Waits for the reader of the command's output, but not for long in a run that was told to end.
fn drain(relay: Relay, ending: &Result<Ending, SuperviseError>) -> Result<(), RelayError> {
    relay.finish(match ending {
        Ok(Ending::Interrupted) => CommandEnd::CtrlC,
        _ if ended_by_itself(ending) => CommandEnd::ByItself,
        _ => CommandEnd::Forced,
    })
}

/// Waits while the proxy delivers what the command wrote before it ended. A signal ends the wait.
fn wait_for_delivery(
    proxy: &Proxy,
    proxy_ended: &PipeReader,
    signals: &SignalFd,
    request: &RunRequest<'_>,
) {
    let mut timeout = PollTimeout::from(SILENT_WAIT_IN_MILLISECONDS);
    loop {
        let mut sources =
            [proxy_ended.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, timeout) {
            Ok(0) => {
                timeout = PollTimeout::NONE;
                if let hosts @ [_, ..] = &proxy.slow_hosts()[..] {
                    (request.notify)(Notice::StillDelivering(hosts.into()));
                }
            }
            _ if sources[0].any() != Some(false) => return,
            _ => {}
        }
        while let Ok(Some(signal)) = signals.read_signal() {
            if [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]
                .contains(&(signal.ssi_signo as i32))
            {
                proxy.stop_waiting();
            }
        }
    }
}
