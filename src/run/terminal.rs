//! Job control. The user's shell watches the supervisor, which must mirror the command.

use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::unistd::{getpgrp, getpid, tcgetpgrp, tcsetpgrp};

/// Whether we are a whole job in the foreground, and no part of a pipeline or a script. Then the
/// command can lead the job in our place. Otherwise it shares our process group, which has no
/// number inside, and that upsets some interactive shells.
pub fn is_ours_alone() -> bool {
    stdout().is_terminal() && getpgrp() == getpid() && tcgetpgrp(stdin()) == Ok(getpid())
}

pub struct Terminal(File);

impl Terminal {
    pub fn controlling() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    pub fn has_us_in_front(&self) -> bool {
        tcgetpgrp(&self.0) == Ok(getpgrp())
    }

    /// Takes it back from a process group that has ended with the sandbox.
    pub fn reclaim(self) {
        if tcgetpgrp(&self.0).is_ok_and(|group| killpg(group, None) == Err(Errno::ESRCH))
            && SigSet::from(Signal::SIGTTOU).thread_block().is_ok()
        {
            let _ = tcsetpgrp(&self.0, getpgrp());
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
