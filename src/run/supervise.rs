//! The supervisor's loop: signals, job control, covers that came off, and dropped packets.

use std::io::{PipeReader, Write};
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use launcher::{CoverKind, Drops, GRACE, Report, Sandbox};
use lens::{Action, Body, FileEvent, Fill, Network};
use netpolicy::Refusal;
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use proxy::{Journal, Proxy};

use super::dotenv::EnvFiles;
use super::observe::Recorder;
use super::reload::Reloader;
use super::terminal::{self, Terminal};
use crate::approvals::Desk;
use crate::control::{Control, Order};
use crate::files::{FORBIDDEN, Watcher};
use crate::message::{listed, say, shown};
use crate::redact::Relay;

const TICK_IN_MILLISECONDS: u16 = 250;
/// How long the end of a run may take before the user is told why.
const SILENT_WAIT_IN_MILLISECONDS: u16 = 3000;

pub enum Ending {
    Exited(u8),
    /// By Ctrl-C.
    Interrupted,
    /// For `sandbox stop`, as SIGTERM did not end it.
    Killed,
    OutOfTime,
    NotStarted(Errno),
}

pub struct Supervisor<'a> {
    sandbox: &'a Sandbox,
    drops: Option<&'a Drops>,
    proxy: &'a Proxy,
    journal: &'a Journal,
    recorder: &'a Recorder,
    env_files: &'a EnvFiles<'a>,
    signals: SignalFd,
    terminal: Option<Terminal>,
    /// Whether the command has its own process group, which gets the terminal in our place.
    handed_over: bool,
    /// With one, the command is in a session of its own.
    pub relay: Option<&'a Relay>,
    recorded_drops: u64,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        sandbox: &'a Sandbox,
        drops: Option<&'a Drops>,
        proxy: &'a Proxy,
        (journal, recorder): (&'a Journal, &'a Recorder),
        env_files: &'a EnvFiles<'a>,
        handed_over: bool,
    ) -> Result<Self> {
        let forwarded = launcher::forwarded_signals();
        forwarded.thread_block()?;
        let signals =
            SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            sandbox,
            drops,
            proxy,
            journal,
            recorder,
            env_files,
            signals,
            terminal: Terminal::controlling(),
            handed_over,
            relay: None,
            recorded_drops: 0,
        })
    }

    pub fn wait(
        &mut self,
        watcher: &mut Watcher<'_>,
        control: &mut Control,
        reloader: &Reloader<'_>,
        desk: &Desk,
    ) -> Result<Ending> {
        let (mut saw_ctrl_c, mut deadline) = (false, None::<Instant>);
        let settled = std::sync::Once::new();
        loop {
            if deadline.is_some_and(|end| end <= Instant::now()) {
                return Ok(Ending::Killed);
            }
            self.tend_the_log()?;
            desk.tend();
            let sources = [
                self.sandbox.as_fd(),
                watcher.as_fd(),
                self.drops.map_or(self.signals.as_fd(), AsFd::as_fd),
                control.as_fd(),
                self.signals.as_fd(),
            ];
            let mut sources = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut sources, TICK_IN_MILLISECONDS) {
                Err(Errno::EINTR) => continue,
                Ok(0) => settled.call_once(launcher::memory::shed),
                other => _ = other?,
            }
            let [report, changes, packets, caller, _] =
                sources.map(|source| source.any() == Some(true));
            let covered = if changes { self.cover_again(watcher) } else { Ok(()) };
            watcher
                .check_mounts()
                .and(covered)
                .context("stopped the run, as its files can no longer be protected")?;
            self.env_files.refresh(self.sandbox)?;
            if let Some(drops) = self.drops.filter(|_| packets) {
                self.recorded_drops += log_drops(drops, self.proxy)?.unwrap_or(0);
            }
            match caller.then(|| control.order()).flatten() {
                Some(Order::Reload(file, mut caller))
                    if reloader.file().as_ref() == Some(&file) =>
                {
                    let _ = caller.write_all(reloader.reload(self.proxy, self.journal)?.as_bytes());
                }
                Some(Order::Revoke(name, workspace, mut caller))
                    if reloader.workspace() == Some(&workspace)
                        && self.env_files.vault.revoke(&name) =>
                {
                    let _ = write!(caller, "can no longer use the {name} that it was given");
                }
                Some(Order::Stop) if deadline.is_none() => {
                    deadline = Some(Instant::now() + GRACE);
                    [libc::SIGTERM, libc::SIGCONT]
                        .into_iter()
                        .for_each(|signal| self.sandbox.signal(signal));
                }
                _ => {}
            }
            let continued = self.forward_signals(&mut saw_ctrl_c)?;
            match report.then(|| self.sandbox.report()).transpose()? {
                Some(Report::Exited(status)) => return Ok(Ending::Exited(status)),
                Some(Report::Killed(libc::SIGINT))
                    if saw_ctrl_c
                        || self.handed_over
                        || self.relay.is_some_and(Relay::saw_ctrl_c) =>
                {
                    return Ok(Ending::Interrupted);
                }
                Some(Report::Killed(signal)) => return Ok(Ending::Exited(128 + signal as u8)),
                Some(Report::NotStarted(errno)) => {
                    return Ok(Ending::NotStarted(Errno::from_raw(errno)));
                }
                Some(Report::OutOfTime) => return Ok(Ending::OutOfTime),
                Some(Report::Failed(error)) => bail!(error),
                // After a SIGCONT it is old news: the whole group was stopped, and we with it.
                Some(Report::Stopped(signal))
                    if !continued && self.terminal.is_some() && deadline.is_none() =>
                {
                    match self.relay {
                        Some(relay) => terminal::stop_after(|| relay.suspend())?,
                        None => self.stop_like(signal)?,
                    }
                    // No SIGCONT comes if we were not stopped after all.
                    if !self.forward_signals(&mut saw_ctrl_c)?
                        && (self.handed_over || self.relay.is_some())
                    {
                        self.forward(libc::SIGCONT);
                    }
                }
                _ => {}
            }
        }
    }

    fn tend_the_log(&self) -> Result<()> {
        self.journal.settle();
        ensure!(
            self.journal.fill() < Fill::Brimming,
            "stopped the run, as its log has no room for more events: raise max_size under [lens], or log fewer files"
        );
        self.recorder.check()
    }

    /// Tells whether SIGCONT was among them.
    fn forward_signals(&self, saw_ctrl_c: &mut bool) -> Result<bool> {
        let mut continued = false;
        while let Some(signal) = self.signals.read_signal()? {
            let number = signal.ssi_signo as i32;
            continued |= number == libc::SIGCONT;
            *saw_ctrl_c |= number == libc::SIGINT && signal.ssi_code == libc::SI_KERNEL;
            match (self.relay, number) {
                // The relay has sent it to the rest of our job, and the command has had its own.
                (Some(_), _) if signal.ssi_pid == std::process::id() => {}
                (Some(relay), libc::SIGWINCH) if relay.resize() => {}
                (Some(_), libc::SIGINT | libc::SIGQUIT) if signal.ssi_code == libc::SI_KERNEL => {
                    self.sandbox.signal_job(number)
                }
                _ => self.forward(number),
            }
        }
        Ok(continued)
    }

    fn forward(&self, signal: i32) {
        if signal == libc::SIGCONT && self.holds_the_commands_terminal() {
            self.sandbox.hand_over_terminal();
        }
        self.relay.filter(|_| signal == libc::SIGCONT).inspect(|relay| relay.resume());
        match (self.relay, signal) {
            (Some(_), libc::SIGCONT | libc::SIGTSTP | libc::SIGWINCH) => {
                self.sandbox.signal_job(signal)
            }
            _ => self.sandbox.signal(signal),
        }
    }

    fn stop_like(&self, signal: i32) -> Result<()> {
        match signal {
            // It wants the terminal, which `fg` has given to us while it ran.
            libc::SIGTTIN | libc::SIGTTOU if self.holds_the_commands_terminal() => Ok(()),
            libc::SIGTSTP => terminal::mirror(Signal::SIGTSTP),
            _ => terminal::mirror(Signal::SIGSTOP),
        }
    }

    fn holds_the_commands_terminal(&self) -> bool {
        self.handed_over && self.terminal.as_ref().is_some_and(Terminal::has_us_in_front)
    }

    pub fn cover_again(&self, watcher: &mut Watcher<'_>) -> Result<()> {
        let found = self.env_files.fill(watcher.changes()?);
        if let Some((cover, why)) = found.iter().find(|(_, why)| **why == FORBIDDEN) {
            bail!("{} has appeared, and {why}", shown(&cover.path));
        } else if found.is_empty() {
            return Ok(());
        }
        self.recorder.cover(&found);
        for cover in self.sandbox.cover(&found.keys().cloned().collect::<Vec<_>>())? {
            let (op, what) = match cover.kind {
                CoverKind::Hide | CoverKind::Show(_) => ("hide", "hidden"),
                CoverKind::ReadOnly => ("freeze", "made read-only"),
                CoverKind::Replace(_) | CoverKind::Pin => continue,
            };
            let reason = format!(
                "created or replaced during the run, and {what} a moment later: {}",
                found[&cover]
            );
            let path = cover.path.to_string_lossy().into();
            let event = FileEvent {
                action: Action::Blocked,
                op: op.into(),
                path,
                reason: Some(reason),
                ..FileEvent::default()
            };
            self.journal.record(Body::File(event)).context("cannot write the log")?;
        }
        Ok(())
    }

    /// Returns how many dropped packets have been logged, the terminal, and the signals to come.
    pub fn finish(self) -> (u64, Option<Terminal>, SignalFd) {
        (self.recorded_drops, self.terminal, self.signals)
    }
}

/// Waits for the reader of the command's output, but not for long in a run that was told to end.
pub fn drain(relay: Relay, ending: &Result<Ending>) -> Result<()> {
    relay.finish(
        (!ended_by_itself(ending)).then_some(GRACE),
        matches!(ending, Ok(Ending::Interrupted)),
    )
}

pub fn ended_by_itself(ending: &Result<Ending>) -> bool {
    let was_told = [libc::SIGHUP, libc::SIGTERM].map(|signal| 128 + signal as u8);
    matches!(ending, Ok(Ending::Exited(status)) if !was_told.contains(status))
}

/// Waits while the proxy delivers what the command wrote before it ended. A signal ends the wait.
pub fn wait_for_delivery(proxy: &Proxy, proxy_ended: &PipeReader, signals: &SignalFd) {
    let mut timeout = PollTimeout::from(SILENT_WAIT_IN_MILLISECONDS);
    loop {
        let mut sources =
            [proxy_ended.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, timeout) {
            Ok(0) => {
                timeout = PollTimeout::NONE;
                if let hosts @ [_, ..] = &proxy.slow_hosts()[..] {
                    say(format!(
                        "the command has ended; still delivering what it wrote to {} (Ctrl-C gives up)",
                        listed(hosts)
                    ));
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

/// Logs the records that are still waiting, and one event for the packets that left none.
pub fn log_last_drops(
    drops: &Drops,
    mut recorded: u64,
    proxy: &Proxy,
    journal: &Journal,
) -> Result<()> {
    while let Some(count) = log_drops(drops, proxy)? {
        recorded += count;
    }
    if let lost @ 1.. =
        drops.total().context("cannot count dropped packets")?.saturating_sub(recorded)
    {
        let call = Network { protocol: "ip".into(), count: Some(lost), ..Network::default() };
        journal.block(
            call,
            &Refusal::new(
                "only TCP leaves the sandbox; the kernel kept no details of these packets",
            ),
        );
    }
    Ok(())
}

fn log_drops(drops: &Drops, proxy: &Proxy) -> Result<Option<u64>> {
    let packets = drops.next_packets().context("cannot read dropped packets")?;
    Ok(packets.map(|packets| {
        packets.iter().map(|packet| proxy.log_dropped(&packet.bytes, packet.mark)).count() as u64
    }))
}
