//! Pid 1's work once it is confined: start the command, reap orphans, and pass signals on.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Pid};

use crate::channel::Channel;
use crate::error::{Error, StepContext};
use crate::guest::Guests;
use crate::plan::{Command, Limits};
use crate::protocol::{Order, Report};
use crate::step::Step;
use crate::time_limit::{Escalation, TimeLimit};
use crate::{allocator, limits, signals, sockets, streams, sys};

/// How long pid 1 is idle before it gives free memory back. A command that ends sooner does not
/// have to wait for that.
const TRIM_DELAY: Duration = Duration::from_millis(250);

/// A running command, and all that pid 1 listens to meanwhile.
struct Monitor<'a> {
    command: Pid,
    supervisor: &'a Channel,
    socket_requests: &'a Channel,
    /// Readable when a child has ended or stopped.
    child_events: SignalFd,
    /// The terminal, if the command has a process group of its own in that terminal's foreground.
    terminal: Option<OwnedFd>,
    time_limit: TimeLimit,
    guests: Guests,
}

/// Receives the command, and runs it to its end. No other process is left when the report is `Ok`.
pub(crate) fn run(
    supervisor: &Channel,
    socket_requests: &Channel,
    limits: Limits,
) -> Result<Report, Error> {
    let command: Command = supervisor.receive().step(Step::ReceiveCommand)?;
    unistd::chdir(&command.directory)
        .step_with(|| Step::EnterDirectory(command.directory.clone()))?;
    let inherited_mask = SigSet::thread_get_mask().step(Step::ReadSignalMask)?;
    let child_events = watch_children()?;
    // A background process may change the terminal's foreground only while it blocks SIGTTOU.
    SigSet::from(Signal::SIGTTOU).thread_block().step(Step::BlockSigttou)?;

    let leads_job = command.takes_terminal || streams::are_adopted();
    let terminal = if leads_job { streams::terminal().step(Step::KeepTerminal)? } else { None };
    let command = match spawn(&command, ChildSetup { leads_job, limits, inherited_mask }) {
        Ok(pid) => pid,
        Err(error) => return Ok(Report::NotStarted(error.raw_os_error().unwrap_or(libc::EINVAL))),
    };
    // Block these only now. `signals::forward` takes a pending signal to mean that the command has
    // had it too, which is false for a signal from before the command existed.
    signals::forwarded_signals().thread_block().step(Step::BlockForwardedSignals)?;
    release_streams()?;

    let time_limit = TimeLimit::start(limits.time, Instant::now());
    let mut monitor = Monitor {
        command,
        supervisor,
        socket_requests,
        child_events,
        terminal,
        time_limit,
        guests: Guests::new(limits),
    };
    let report = monitor.wait()?;
    signals::kill_all();
    while sys::reap(0).is_some() {}
    Ok(if monitor.time_limit.has_expired() { Report::OutOfTime } else { report })
}

fn watch_children() -> Result<SignalFd, Error> {
    let sigchld = SigSet::from(Signal::SIGCHLD);
    sigchld.thread_block().step(Step::BlockSigchld)?;
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    SignalFd::with_flags(&sigchld, flags).step(Step::WatchChildren)
}

/// What the command's process does to itself between fork and exec.
struct ChildSetup {
    leads_job: bool,
    limits: Limits,
    inherited_mask: SigSet,
}

fn spawn(command: &Command, setup: ChildSetup) -> io::Result<Pid> {
    let mut child = command.to_process();
    let prepare = move || {
        if setup.leads_job {
            streams::lead_job()?;
        }
        limits::impose(&setup.limits)?;
        Ok(setup.inherited_mask.thread_set_mask()?)
    };
    // SAFETY: the closure makes only system calls, which are safe between fork and exec.
    unsafe { child.pre_exec(prepare) };
    Ok(Pid::from_raw(child.spawn()?.id() as i32))
}

/// Points pid 1's standard streams at `/dev/null`. The reader of a pipe then sees its end as soon
/// as the command closes it, as it would without a sandbox.
fn release_streams() -> Result<(), Error> {
    let null = File::open("/dev/null").step(Step::OpenDevNull)?;
    streams::replace([null.as_fd(); 3]).step(Step::ReleaseStreams)
}

impl Monitor<'_> {
    /// Serves the supervisor and the proxy until the command ends.
    fn wait(&mut self) -> Result<Report, Error> {
        let mut has_trimmed = false;
        loop {
            let mut timeout = self.enforce_time_limit();
            if !has_trimmed {
                timeout = Some(timeout.map_or(TRIM_DELAY, |left| left.min(TRIM_DELAY)));
            }
            let timeout = timeout
                .map_or(PollTimeout::NONE, |left| left.try_into().unwrap_or(PollTimeout::MAX));
            let own =
                [self.supervisor.as_fd(), self.socket_requests.as_fd(), self.child_events.as_fd()];
            let own = own.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let mut fds = Vec::from_iter(own.into_iter().chain(self.guests.callers()));
            let ready_count = poll(&mut fds, timeout).step(Step::WaitForCommand)?;
            let are_ready = Vec::from_iter(fds.into_iter().map(|fd| fd.any() == Some(true)));
            let (has_order, has_socket_request) = (are_ready[0], are_ready[1]);
            self.guests.obey_callers(&are_ready[3..]);

            if ready_count == 0 && !has_trimmed {
                has_trimmed = true;
                allocator::trim();
            }
            if has_order {
                let (order, fds) =
                    self.supervisor.receive_with_fds().step(Step::HearFromSupervisor)?;
                self.obey(order, fds)?;
            }
            if has_socket_request {
                sockets::serve(self.socket_requests).step(Step::HearFromProxy)?;
            }
            if let Some(report) = self.reap_children()? {
                return Ok(report);
            }
        }
    }

    /// Sends any signal that is due, and returns the time until the next.
    fn enforce_time_limit(&mut self) -> Option<Duration> {
        let now = Instant::now();
        match self.time_limit.take_due(now) {
            Some(Escalation::Terminate) => signals::terminate(self.command),
            // Killing the command alone is not enough: while its tracer is suspended, pid 1 would
            // not hear of its end.
            Some(Escalation::Kill) => signals::kill_all(),
            None => {}
        }
        self.time_limit.time_left(now)
    }

    fn obey(&mut self, order: Order, fds: Vec<OwnedFd>) -> Result<(), Error> {
        let terminal = self.terminal.as_ref();
        match order {
            Order::Signal(number) => {
                let signal = Signal::try_from(number).step(Step::ForwardSignal)?;
                signals::forward(signal, self.command, terminal);
            }
            Order::SignalJob(number) => signals::signal_job(number, self.command, terminal),
            Order::StartGuest(command) => self.guests.start(&command, fds),
            Order::TakeTerminal => {
                if let Some(terminal) = terminal {
                    let _ = unistd::tcsetpgrp(terminal, self.command);
                }
            }
        }
        Ok(())
    }

    /// Reaps the children that have ended. Returns the last report if the command is among them.
    fn reap_children(&mut self) -> Result<Option<Report>, Error> {
        self.child_events.read_signal().step(Step::WaitForCommand)?;
        while let Some((pid, status)) = sys::reap(libc::WNOHANG | libc::WUNTRACED) {
            let report = if libc::WIFSTOPPED(status) {
                Report::Stopped(libc::WSTOPSIG(status))
            } else if libc::WIFSIGNALED(status) {
                Report::Killed(libc::WTERMSIG(status))
            } else {
                Report::Exited(libc::WEXITSTATUS(status) as u8)
            };
            match (pid == self.command, &report) {
                (true, Report::Stopped(_)) => {
                    self.supervisor.send(&report).step(Step::ReportStop)?
                }
                (true, _) => return Ok(Some(report)),
                (false, Report::Stopped(_)) => {}
                (false, _) => self.guests.note_end(pid, &report),
            }
        }
        Ok(None)
    }
}
