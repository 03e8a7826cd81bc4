//! How pid 1 sends signals to the command.
//!
//! Failures are ignored throughout: they mean that the receiver has just ended.

use std::os::fd::OwnedFd;

use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{self, Pid};

use crate::sys;

/// The signals that the supervisor should block, and pass to
/// [`Sandbox::signal`](crate::Sandbox::signal).
pub fn forwarded_signals() -> SigSet {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT]
        .into_iter()
        .collect()
}

/// Passes on a signal that the supervisor has received, unless the command has received it too.
///
/// `terminal` is given if the command leads a job of its own on a terminal. Otherwise the command
/// may share a process group with the supervisor and pid 1. A signal to that group, such as Ctrl-C,
/// reaches all three, and so is pending in pid 1. A signal to the supervisor alone is not.
pub(crate) fn forward(signal: Signal, command: Pid, terminal: Option<&OwnedFd>) {
    let came_to_group = sys::take_pending(signal) == Some(0);
    let shares_group = || unistd::getpgid(Some(command)) == unistd::getpgid(None);
    if terminal.is_some() && matches!(signal, Signal::SIGCONT | Signal::SIGTSTP) {
        let _ = killpg(command, signal);
    } else if !(came_to_group && shares_group()) {
        let _ = kill(command, signal);
    }
}

/// Signals the terminal's foreground process group, as a key press would. Without a terminal, it
/// signals the command's group. SIGCONT always reaches the command's group too.
pub(crate) fn signal_job(signal: i32, command: Pid, terminal: Option<&OwnedFd>) {
    let foreground = terminal.and_then(|terminal| unistd::tcgetpgrp(terminal).ok());
    let group = foreground.filter(|group| group.as_raw() > 1).unwrap_or(command);
    let _ = killpg(group, Signal::try_from(signal).ok());
    if signal == libc::SIGCONT && group != command {
        let _ = killpg(command, Signal::SIGCONT);
    }
}

/// Asks the command to end, and wakes it in case it is suspended.
pub(crate) fn terminate(command: Pid) {
    let _ = kill(command, Signal::SIGTERM);
    let _ = kill(command, Signal::SIGCONT);
}

/// Kills every other process in the PID namespace. Only pid 1 may call this.
pub(crate) fn kill_all() {
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
}
