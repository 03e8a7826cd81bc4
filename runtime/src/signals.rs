//! Passes the supervisor's signals on to the command, and mirrors the command's job control.

use launcher::Sandbox;
use launcher::stage::Running;
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::redact::Relay;
use crate::terminal::{self, Terminal};

/// The supervisor's signals, and the terminal that most of them come from.
pub struct Signals {
    /// Readable when a signal has come.
    pub pending: SignalFd,
    pub terminal: Option<Terminal>,
    /// With a relay, the command is in a session of its own, and gets no signal from the terminal.
    pub relay: Option<Relay>,
    /// Whether the command has its own process group, which gets the terminal instead of the
    /// supervisor's group.
    handed_over: bool,
    saw_ctrl_c: bool,
}

impl Signals {
    /// Blocks the forwarded signals in this thread, and in each thread that it starts from now on.
    pub fn new(relay: Option<Relay>, handed_over: bool) -> nix::Result<Self> {
        let forwarded = launcher::forwarded_signals();
        forwarded.thread_block()?;
        let pending =
            SignalFd::with_flags(&forwarded, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            pending,
            terminal: Terminal::controlling(),
            relay,
            handed_over,
            saw_ctrl_c: false,
        })
    }

    /// Whether a SIGINT that has killed the command came from the keyboard.
    pub fn was_ctrl_c(&self) -> bool {
        self.saw_ctrl_c || self.handed_over || self.relay.as_ref().is_some_and(Relay::saw_ctrl_c)
    }

    /// The command has been stopped by `signal`. This stops the supervisor too, so that the user's
    /// shell notices, and returns when both are continued.
    pub fn stop_with_command(
        &mut self,
        sandbox: &Sandbox<Running>,
        signal: i32,
    ) -> nix::Result<()> {
        match &self.relay {
            _ if self.terminal.is_none() => return Ok(()),
            Some(relay) => terminal::stop_after(|| relay.suspend())?,
            None => self.stop_like(signal)?,
        }
        // No SIGCONT comes if the supervisor was not stopped after all.
        if !self.forward_pending(sandbox)? && (self.handed_over || self.relay.is_some()) {
            self.forward(sandbox, libc::SIGCONT);
        }
        Ok(())
    }

    /// Passes on the signals that have come, and returns whether SIGCONT was among them.
    pub fn forward_pending(&mut self, sandbox: &Sandbox<Running>) -> nix::Result<bool> {
        let mut continued = false;
        while let Some(signal) = self.pending.read_signal()? {
            let number = signal.ssi_signo as i32;
            continued |= number == libc::SIGCONT;
            self.saw_ctrl_c |= number == libc::SIGINT && signal.ssi_code == libc::SI_KERNEL;
            match (&self.relay, number) {
                // The relay sent this signal to the rest of the supervisor's job. The command has
                // already had the same signal from its own terminal.
                (Some(_), _) if signal.ssi_pid == std::process::id() => {}
                (Some(relay), libc::SIGWINCH) if relay.resize() => {}
                (Some(_), libc::SIGINT | libc::SIGQUIT) if signal.ssi_code == libc::SI_KERNEL => {
                    sandbox.signal_job(number)
                }
                _ => self.forward(sandbox, number),
            }
        }
        Ok(continued)
    }

    fn forward(&self, sandbox: &Sandbox<Running>, signal: i32) {
        if signal == libc::SIGCONT && self.holds_the_commands_terminal() {
            sandbox.hand_over_terminal();
        }
        if signal == libc::SIGCONT
            && let Some(relay) = &self.relay
        {
            relay.resume();
        }
        match (&self.relay, signal) {
            (Some(_), libc::SIGCONT | libc::SIGTSTP | libc::SIGWINCH) => sandbox.signal_job(signal),
            _ => sandbox.signal(signal),
        }
    }

    /// Stops the supervisor in the way that `signal` has stopped the command.
    fn stop_like(&self, signal: i32) -> nix::Result<()> {
        match signal {
            // The command wants the terminal, which `fg` gave to the supervisor while the command
            // was running. The caller hands the terminal over, so there is no need to stop.
            libc::SIGTTIN | libc::SIGTTOU if self.holds_the_commands_terminal() => Ok(()),
            libc::SIGTSTP => terminal::mirror(Signal::SIGTSTP),
            _ => terminal::mirror(Signal::SIGSTOP),
        }
    }

    /// Whether the supervisor is in the foreground, although the command should be.
    fn holds_the_commands_terminal(&self) -> bool {
        self.handed_over && self.terminal.as_ref().is_some_and(Terminal::is_foreground)
    }
}
