//! Pid 1's work for *guests*: the commands that the user starts in a running sandbox.
//!
//! A guest is a child of pid 1, as the command is, and so inherits every layer. Its *caller* is the
//! process outside that has asked for it. The caller sends signal numbers, and gets one [`Report`].

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;

use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{SigHandler, SigSet, Signal, killpg, signal};
use nix::unistd::{self, ForkResult, Pid};

use crate::channel::Channel;
use crate::plan::{Command, Limits};
use crate::protocol::Report;
use crate::{limits, signals, streams};

/// The guests that are running, each with the channel to its caller.
pub(crate) struct Guests {
    running: Vec<(Pid, Channel)>,
    limits: Limits,
}

impl Guests {
    pub fn new(limits: Limits) -> Self {
        Self { running: Vec::new(), limits }
    }

    /// `fds` are the guest's three standard streams, and then the channel to its caller.
    ///
    /// This does not wait for the program to be executed. Another process inside could suspend the
    /// child before that, and pid 1 would then enforce no time limit.
    pub fn start(&mut self, command: &Command, mut fds: Vec<OwnedFd>) {
        let Some(caller) = fds.pop().map(Channel::from) else { return };
        // SAFETY: pid 1 has one thread, and the child executes or exits below.
        match unsafe { unistd::fork() } {
            Ok(ForkResult::Parent { child }) => self.running.push((child, caller)),
            Ok(ForkResult::Child) => {
                let Err(error) = become_guest(command, &fds, &self.limits);
                let _ =
                    caller.send(&Report::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL)));
                // SAFETY: this ends the child without running pid 1's destructors.
                unsafe { libc::_exit(127) }
            }
            Err(errno) => drop(caller.send(&Report::NotStarted(errno as i32))),
        }
    }

    /// One entry for each guest, which is ready when its caller has sent a signal or has gone.
    pub fn callers(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.running.iter().map(|(_, caller)| PollFd::new(caller.as_fd(), PollFlags::POLLIN))
    }

    /// `are_ready` has the result for each of [`Guests::callers`]. A guest whose caller has gone gets
    /// SIGHUP, as it would from a terminal.
    pub fn obey_callers(&mut self, are_ready: &[bool]) {
        let mut are_ready = are_ready.iter();
        self.running.retain(|(guest, caller)| {
            if are_ready.next() != Some(&true) {
                return true;
            }
            let number = caller.receive::<i32>();
            let _ =
                killpg(*guest, Signal::try_from(*number.as_ref().unwrap_or(&libc::SIGHUP)).ok());
            let _ = killpg(*guest, Signal::SIGCONT);
            number.is_ok()
        });
    }

    /// Tells the caller of `pid`, if that is a guest, how it has ended.
    pub fn note_end(&mut self, pid: Pid, report: &Report) {
        for (_, caller) in self.running.extract_if(.., |(guest, _)| *guest == pid) {
            let _ = caller.send(report);
        }
    }
}

fn become_guest(command: &Command, fds: &[OwnedFd], limits: &Limits) -> io::Result<Infallible> {
    // A session of its own keeps the guest from the run's terminal, and the run's signals from the guest.
    streams::begin_session(fds)?;
    for number in &signals::forwarded_signals() {
        // SAFETY: the default action runs no handler.
        unsafe { signal(number, SigHandler::SigDfl) }?;
    }
    SigSet::empty().thread_set_mask()?;
    unistd::chdir(&command.directory)?;
    let mut process = command.to_process();
    limits::impose(limits)?;
    Err(process.exec())
}
