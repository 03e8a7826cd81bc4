//! The supervisor's loop: signals, job control, covers that came off, and dropped packets.

use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use launcher::{CoverKind, Drops, Report, Sandbox};
use lens::{Action, Body, FileEvent, Network};
use netpolicy::Refusal;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{getpgrp, tcgetpgrp, tcsetpgrp};
use proxy::{Journal, Proxy};

use crate::files::Watcher;

pub enum Ending {
    Exited(u8),
    NotStarted(Errno),
}

pub struct Supervisor<'a> {
    sandbox: &'a Sandbox,
    drops: &'a Drops,
    proxy: &'a Proxy,
    journal: &'a Journal,
    signals: SignalFd,
    terminal: Option<File>,
    recorded_drops: u64,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        sandbox: &'a Sandbox,
        drops: &'a Drops,
        proxy: &'a Proxy,
        journal: &'a Journal,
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
            signals,
            terminal: File::open("/dev/tty").ok(),
            recorded_drops: 0,
        })
    }

    pub fn wait(&mut self, watcher: &mut Watcher<'_>) -> Result<Ending> {
        loop {
            let sources =
                [self.sandbox.as_fd(), watcher.as_fd(), self.drops.as_fd(), self.signals.as_fd()];
            let mut sources = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            match poll(&mut sources, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                other => other?,
            };
            let [report, changes, packets, _] = sources.map(|source| source.any() == Some(true));
            if changes {
                self.cover_again(watcher)
                    .context("stopped the run, as a hidden path could not be kept hidden")?;
            }
            if packets {
                self.recorded_drops += log_drops(self.drops, self.proxy)?.unwrap_or(0);
            }
            let mut continued = false;
            while let Some(signal) = self.signals.read_signal()? {
                continued |= signal.ssi_signo == Signal::SIGCONT as u32;
                self.sandbox.signal(signal.ssi_signo as i32);
            }
            match report.then(|| self.sandbox.report()).transpose()? {
                Some(Report::Exited(status)) => return Ok(Ending::Exited(status)),
                Some(Report::NotStarted(errno)) => {
                    return Ok(Ending::NotStarted(Errno::from_raw(errno)));
                }
                Some(Report::Failed(error)) => bail!(error),
                // After a SIGCONT it is old news: the whole group was stopped, and we with it.
                Some(Report::Stopped(signal)) if !continued && self.terminal.is_some() => {
                    stop_like(signal)?
                }
                _ => {}
            }
        }
    }

    pub fn cover_again(&self, watcher: &mut Watcher<'_>) -> Result<()> {
        let found = watcher.changes()?;
        if found.is_empty() {
            return Ok(());
        }
        for cover in self.sandbox.cover(&found.keys().cloned().collect::<Vec<_>>())? {
            let (op, what) = match cover.kind {
                CoverKind::Hide => ("hide", "hidden"),
                CoverKind::ReadOnly => ("freeze", "made read-only"),
                CoverKind::Replace(_) | CoverKind::Pin => continue,
            };
            let reason = format!(
                "created or replaced during the run, and {what} a moment later: {}",
                found[&cover]
            );
            let path = cover.path.to_string_lossy().into();
            let event =
                FileEvent { action: Action::Blocked, op: op.into(), path, reason: Some(reason) };
            self.journal.record(Body::File(event)).context("cannot write the log")?;
        }
        Ok(())
    }

    /// Takes the terminal back from a shell inside that has died with it. Returns how many dropped
    /// packets have been logged.
    pub fn finish(self) -> u64 {
        if let Some(terminal) = &self.terminal
            && tcgetpgrp(terminal).is_ok_and(|group| killpg(group, None) == Err(Errno::ESRCH))
            && SigSet::from(Signal::SIGTTOU).thread_block().is_ok()
        {
            let _ = tcsetpgrp(terminal, getpgrp());
        }
        self.recorded_drops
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
    Ok(packets.map(|packets| packets.iter().map(|packet| proxy.log_dropped(packet)).count() as u64))
}

/// The user's shell watches us, not the command. So we stop when it does.
fn stop_like(signal: i32) -> Result<()> {
    if signal == Signal::SIGTSTP as i32 {
        let suspend = SigSet::from(Signal::SIGTSTP);
        raise(Signal::SIGTSTP).and(suspend.thread_unblock()).and(suspend.thread_block())?;
    } else {
        raise(Signal::SIGSTOP)?;
    }
    Ok(())
}
