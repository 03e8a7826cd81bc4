//! Job control for the user's terminal.
//!
//! The user's shell sees only the supervisor. So when a signal stops or kills the command, the
//! supervisor must stop or die in the same way.

use std::fs::File;
use std::io::{IsTerminal, Write, stderr, stdin, stdout};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, getpid, tcgetpgrp, tcsetpgrp};

/// Whether the supervisor is a whole job in the foreground, and not part of a pipeline or a script.
///
/// If so, the command can get its own process group and the terminal. Otherwise it shares the
/// supervisor's process group. That group has no ID in the sandbox's PID namespace, which upsets
/// some interactive shells.
pub fn is_whole_foreground_job() -> bool {
    stdout().is_terminal() && getpgrp() == getpid() && tcgetpgrp(stdin()) == Ok(getpid())
}

/// Whether standard error is a terminal that a program has put in raw mode, as full-screen agents do.
pub fn is_raw() -> bool {
    tcgetattr(stderr()).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON))
}

/// Escape codes that undo what a full-screen program turns on: mouse and focus reports, bracketed
/// paste, extended key codes, the alternate screen, the hidden cursor and colours.
///
/// Leaving the alternate screen moves the cursor to its saved position. So the position is saved
/// first, in case the terminal is not on that screen.
const RESET_SCREEN: &str = "\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[?2026l\
                            \x1b[<u\x1b[>4m\x1b[?1l\x1b>\x1b7\x1b[?1049l\x1b[?25h\x1b[0m";

/// The supervisor's controlling terminal.
pub struct Terminal {
    file: File,
    /// The modes from before the command started, if the supervisor was in the foreground then.
    modes: Option<Termios>,
}

impl Terminal {
    /// Opens the controlling terminal, if there is one.
    pub fn controlling() -> Option<Self> {
        let file = File::options().read(true).write(true).open("/dev/tty").ok()?;
        let modes = tcgetattr(&file).ok().filter(|_| tcgetpgrp(&file) == Ok(getpgrp()));
        Some(Self { file, modes })
    }

    /// Whether the supervisor's process group is in the foreground.
    pub fn is_foreground(&self) -> bool {
        tcgetpgrp(&self.file) == Ok(getpgrp())
    }

    /// Takes the foreground back from a process group that has ended with the sandbox.
    pub fn reclaim(&self) {
        if tcgetpgrp(&self.file).is_ok_and(|group| killpg(group, None) == Err(Errno::ESRCH))
            && SigSet::from(Signal::SIGTTOU).thread_block().is_ok()
        {
            let _ = tcsetpgrp(&self.file, getpgrp());
        }
    }

    /// Restores the modes and the screen, for a command that was killed before it could do so.
    pub fn reset(mut self) {
        if !self.is_foreground() {
            return;
        }
        if let Some(modes) = &self.modes {
            // TCSAFLUSH also drops the keys that were typed for the command, which the shell would
            // otherwise run.
            let _ = tcsetattr(&self.file, SetArg::TCSAFLUSH, modes);
        }
        let _ = self.file.write_all(RESET_SCREEN.as_bytes());
    }
}

/// Delivers to the supervisor a signal that has stopped or killed the command. Returns when the
/// supervisor is continued, or at once if the signal has no effect here.
pub fn mirror(signal: Signal) -> nix::Result<()> {
    let set = SigSet::from(signal);
    raise(signal).and(set.thread_unblock()).and(set.thread_block())
}

/// Calls `prepare`, and then stops the supervisor with SIGTSTP. The signal is raised first, while
/// it is blocked, so that a SIGCONT during `prepare` cancels the stop.
pub fn stop_after(prepare: impl FnOnce()) -> nix::Result<()> {
    let set = SigSet::from(Signal::SIGTSTP);
    raise(Signal::SIGTSTP)?;
    prepare();
    set.thread_unblock().and(set.thread_block())
}
