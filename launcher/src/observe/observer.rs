//! Receives the kernel's notifications, and hands out each held system call for an answer.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use super::decode::{Decoder, Description, Effect};
use super::file_call::{Answer, FileCall, Interest};
use super::notification::{Notification, ObservedProcess};
use super::options::ObserveOptions;
use super::reply::Held;
use super::{kernel, memory, restart, unix_socket};
use crate::error::{Cause, Error, StepContext};
use crate::remedy::Remedy;
use crate::step::Step;

/// The supervisor's source of observed system calls. Each such call waits until it has been taken
/// from here and [answered](PendingCall::answer). Once this is dropped, they all fail.
pub struct Observer {
    listener: OwnedFd,
    decoder: Decoder,
    /// The sandbox's root directory.
    root: OwnedFd,
}

/// A system call that the kernel is holding.
pub struct PendingCall<'a> {
    held: Held<'a>,
    notification: Option<Notification>,
    on_file: Option<(ObservedProcess, FileCall)>,
    effect: Effect,
    missing_socket: Option<PathBuf>,
}

/// Fails if this process cannot look into the processes of the sandbox whose pid 1 is `init`.
pub(crate) fn check_access(init: Pid) -> Result<(), Error> {
    // In the /proc of another PID namespace, the IDs that we know would name other processes.
    if fs::read_link("/proc/self").step(Step::Observe)? != Pid::this().to_string() {
        return Err(Error::new(Step::Observe, Cause::ForeignProc));
    }
    memory::check_access(init)
        .step(Step::Observe)
        .map_err(|error| error.with_remedy(Remedy::AllowPtrace))
}

impl Observer {
    /// `sandbox_socket` is any socket of the sandbox's network. Call this before any thread starts.
    pub(crate) fn new(
        listener: OwnedFd,
        init: Pid,
        sandbox_socket: BorrowedFd<'_>,
        root: BorrowedFd<'_>,
        options: ObserveOptions,
        nested: bool,
    ) -> Result<Self, Error> {
        let root = root.try_clone_to_owned().step(Step::Observe)?;
        restart::block_sigchld().step(Step::Observe)?;
        // This fails before Linux 6.6, and each call then costs two wake-ups across cores.
        let _ = kernel::wake_on_the_same_core(listener.as_fd());
        let netns_cookie = kernel::netns_cookie(sandbox_socket).step(Step::Observe)?;
        let decoder = Decoder::new(
            root.try_clone().step(Step::Observe)?,
            init,
            netns_cookie,
            options,
            nested,
        );
        Ok(Self { listener, decoder, root })
    }

    /// Waits for the next call, and returns `None` once the sandbox has ended. Before Linux 6.11, it
    /// goes on waiting instead.
    pub fn next_call(&mut self, interest: &dyn Interest) -> io::Result<Option<PendingCall<'_>>> {
        let listener = self.listener.as_fd();
        loop {
            match kernel::receive(listener) {
                Ok(call) => {
                    let Description { notification, on_file, form, effect } =
                        self.decoder.decode(&call, interest);
                    let held = Held {
                        listener,
                        id: call.id,
                        thread: Pid::from_raw(call.pid as i32),
                        form,
                    };
                    // A connection to an IP address has a notification, so it costs nothing here.
                    let missing_socket = notification
                        .is_none()
                        .then(|| unix_socket::missing_path(&call, self.root.as_fd()))
                        .flatten();
                    return Ok(Some(PendingCall {
                        held,
                        notification,
                        on_file,
                        effect,
                        missing_socket,
                    }));
                }
                Err(Errno::ENOENT) if has_hung_up(listener) => return Ok(None),
                // Here ENOENT means only that the calling thread has gone.
                Err(Errno::ENOENT | Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}

impl PendingCall<'_> {
    /// The calling process and what it asks for, if the call acts on a path.
    pub fn on_file(&self) -> Option<(&ObservedProcess, &FileCall)> {
        self.on_file.as_ref().map(|(process, call)| (process, call))
    }

    /// The path of the Unix socket that the call connects to, if the sandbox has nothing there.
    pub fn missing_socket(&self) -> Option<&Path> {
        self.missing_socket.as_deref()
    }

    /// The calling thread.
    pub fn thread(&self) -> Pid {
        self.held.thread
    }

    /// Whether the call could change a file, whatever path it turns out to name.
    pub fn may_change_files(&self) -> bool {
        self.effect != Effect::None
    }

    /// Whether the call could change a file on this device, and [`PendingCall::on_file`] cannot say which.
    pub fn may_change_unknown_file_on(&self, device: Option<u64>) -> bool {
        matches!(self.effect, Effect::UnknownChange(own) if own.zip(device).is_none_or(|(own, device)| own == device))
    }

    /// Answers the call, and returns its description if it is worth an event.
    ///
    /// It also returns `None` if the calling process has died meanwhile. Its ID could then have
    /// passed to a process of the host, so nothing that was read can be trusted.
    pub fn answer(self, answer: Answer) -> Option<Notification> {
        self.held.reply(answer).ok().and(self.notification)
    }
}

/// Whether no process is left that has the filter.
fn has_hung_up(listener: BorrowedFd<'_>) -> bool {
    let mut fds = [PollFd::new(listener, PollFlags::POLLIN)];
    let _ = poll(&mut fds, PollTimeout::ZERO);
    fds[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP))
}
