//! The ways in which a command can end.

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal;

use crate::terminal;

/// The exit status for a failure of sandbox itself, as `env` and `timeout` use it.
pub const FAILURE: u8 = 125;
/// The exit status of a process that SIGKILL has ended.
pub const KILLED: u8 = 128 + Signal::SIGKILL as u8;

/// How the command ended.
pub enum Ending {
    /// It exited with this status. For a command that signal n killed, the status is 128 + n.
    Exited(u8),
    /// Ctrl-C killed it.
    Interrupted,
    /// `sandbox stop` killed it, because SIGTERM did not end it in time.
    Killed,
    /// It reached the time limit.
    OutOfTime,
    /// It could not be executed.
    NotStarted(Errno),
}

/// Whether the command exited without being told to.
pub fn ended_by_itself<E>(ending: &Result<Ending, E>) -> bool {
    let was_told = [libc::SIGHUP, libc::SIGTERM].map(|signal| 128 + signal as u8);
    matches!(ending, Ok(Ending::Exited(status)) if !was_told.contains(status))
}

/// Ends this process by SIGINT. A shell leaves its loop or script after Ctrl-C only if its child has
/// died of that signal, so call this last if the report says that the command was interrupted.
pub fn die_of_ctrl_c() -> nix::Result<()> {
    terminal::mirror(Signal::SIGINT)
}
