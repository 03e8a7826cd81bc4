//! Job control. The user's shell watches the supervisor, which must mirror the command.

use std::fs::File;
use std::io::{IsTerminal, Write, stdin, stdout};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, getpid, tcgetpgrp, tcsetpgrp};

/// Whether we are a whole job in the foreground, and no part of a pipeline or a script. Then the
/// command can lead the job in our place. Otherwise it shares our process group, which has no
/// number inside, and that upsets some interactive shells.
pub fn is_ours_alone() -> bool {
    stdout().is_terminal() && getpgrp() == getpid() && tcgetpgrp(stdin()) == Ok(getpid())
}

/// Undoes what a full-screen program turns on: mouse and focus reports, bracketed paste, other codes
/// for keys, the second screen, the hidden cursor and colours. Leaving the second screen moves the
/// cursor to where it was saved, so it is saved first, for a terminal that is not on that screen.
const PLAIN_SCREEN: &str = "\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[?2026l\
                            \x1b[<u\x1b[>4m\x1b[?1l\x1b>\x1b7\x1b[?1049l\x1b[?25h\x1b[0m";

pub struct Terminal {
    file: File,
    /// As they were before the command started, if we were in the foreground then.
    modes: Option<Termios>,
}

impl Terminal {
    pub fn controlling() -> Option<Self> {
        let file = File::options().read(true).write(true).open("/dev/tty").ok()?;
        let modes = tcgetattr(&file).ok().filter(|_| tcgetpgrp(&file) == Ok(getpgrp()));
        Some(Self { file, modes })
    }

    pub fn has_us_in_front(&self) -> bool {
        tcgetpgrp(&self.file) == Ok(getpgrp())
    }

    /// Takes it back from a process group that has ended with the sandbox. A command that
    /// `was_killed` had no time to put the terminal back as it was, so that is done here.
    pub fn reclaim(mut self, was_killed: bool) {
        if tcgetpgrp(&self.file).is_ok_and(|group| killpg(group, None) == Err(Errno::ESRCH))
            && SigSet::from(Signal::SIGTTOU).thread_block().is_ok()
        {
            let _ = tcsetpgrp(&self.file, getpgrp());
        }
        if was_killed && self.has_us_in_front() {
            // It also drops the keys that were typed for the command, which the shell would run.
            self.modes.inspect(|modes| _ = tcsetattr(&self.file, SetArg::TCSAFLUSH, modes));
            let _ = self.file.write_all(PLAIN_SCREEN.as_bytes());
        }
    }
}

/// Does to us what a signal has done to the command. It returns when we are continued, or at once
/// if the signal has no effect here.
pub fn mirror(signal: Signal) -> Result<()> {
    let set = SigSet::from(signal);
    Ok(raise(signal).and(set.thread_unblock()).and(set.thread_block())?)
}

/// As [`mirror`] for Ctrl-Z. A SIGCONT that comes during `prepare` calls the stop off.
pub fn stop_after(prepare: impl FnOnce()) -> Result<()> {
    let set = SigSet::from(Signal::SIGTSTP);
    raise(Signal::SIGTSTP)?;
    prepare();
    Ok(set.thread_unblock().and(set.thread_block())?)
}
