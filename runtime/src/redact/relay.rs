//! Stands between a run's command and the standard streams, when the command's output is redacted.
//! An agent at a terminal has a relay too, so that the user can paste images.
//! `sandbox exec` always has a relay, so that nothing inside keeps the user's terminal afterwards.
//!
//! The command gets pipes or a pseudo-terminal in place of the real streams, so it cannot write
//! past the redactor.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, stderr, stdin, stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use launcher::STOP_GRACE_PERIOD;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags};
use nix::pty::{OpenptyResult, openpty};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};
use nix::unistd::getpgrp;
use policy::OutputFormat;
use secrets::Vault;

use super::keyboard::{Keyboard, TerminalStreams};
use super::pump::{Pump, PumpError, ScreenState, is_readable, wait};
use crate::paste::ImagePaste;

/// How long the user's terminal is given to show the command's last output.
const DRAW_TIMEOUT: Duration = Duration::from_millis(500);
const DRAW_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How the command ended, which decides how long [`Relay::finish`] waits.
#[derive(Clone, Copy, PartialEq)]
pub enum CommandEnd {
    /// Nothing told it to end. All its output is delivered, however long that takes.
    ByItself,
    /// Ctrl-C killed it. The output's reader gets only the grace period.
    CtrlC,
    /// It was told to end, or the run failed. The output's reader gets only the grace period.
    Forced,
}

/// Why the command's output cannot be relayed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum RelayError {
    #[error("cannot make a terminal for the command: {cause}")]
    NoTerminal { cause: Box<Self> },
    #[error("the redaction crashed")]
    Crashed,
    #[error("a signal came before all of the command's output was read")]
    Interrupted,
    #[error(transparent)]
    Pump(#[from] PumpError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Errno(#[from] Errno),
}

/// The pumps of one run. Dropping it restores the modes of the user's terminal.
#[derive(Default)]
pub struct Relay {
    pumps: Vec<Pump>,
    /// The real standard input, and the pipe that the command reads in its place. Set only if
    /// standard input is the same file as an output.
    input: Option<(File, PipeWriter)>,
    terminal: Option<Terminal>,
    running: Option<Running>,
}

/// The command's pseudo-terminal, and the user's terminal that it is shown on.
struct Terminal {
    /// The user's terminal.
    real: File,
    /// The threads own the master, and end when the user's terminal hangs up. That closes the
    /// master, so the command's terminal hangs up too.
    master: Weak<File>,
    /// Kept open, because reading the master would fail whenever the command has the slave closed.
    _slave: OwnedFd,
    screen: Arc<ScreenState>,
    keyboard: Option<Arc<Keyboard>>,
}

/// The pumps' threads.
struct Running {
    threads: Vec<JoinHandle<Result<(), PumpError>>>,
    /// Closing this pipe tells the threads that no more output will come.
    alive: PipeWriter,
    /// Becomes readable when the last thread has ended.
    busy: PipeReader,
}

impl Relay {
    /// Creates the relay, and starts no thread. Also returns the command's standard input, output
    /// and error.
    pub fn new(format: OutputFormat) -> Result<(Self, Vec<OwnedFd>), RelayError> {
        Self::with_terminal(format, None)
    }

    /// Like [`Relay::new`]. If the command needs a terminal, it gets this master's slave.
    pub fn with_terminal(
        format: OutputFormat,
        pty: Option<[OwnedFd; 2]>,
    ) -> Result<(Self, Vec<OwnedFd>), RelayError> {
        let copies =
            [stdin().as_fd(), stdout().as_fd(), stderr().as_fd()].map(|fd| fd.try_clone_to_owned());
        let [input, output, error] = copies.map(|fd| fd.map(File::from));
        let (input, output, error, mut relay) = (input?, output?, error?, Self::default());

        let is_text = format == OutputFormat::Text;
        let screen = [is_text.then_some(&output), Some(&error)]
            .into_iter()
            .flatten()
            .find(|file| file.is_terminal());
        let is_screen = |file: &File| screen.is_some_and(|screen| is_same_file(screen, file));
        let shows_output = is_text && is_screen(&output);
        let streams = TerminalStreams { input: input.is_terminal(), output: shows_output };
        let slave = match screen.or(input.is_terminal().then_some(&input)) {
            Some(real) => Some(
                relay
                    .open_terminal(real, &input, streams, pty)
                    .map_err(|cause| RelayError::NoTerminal { cause: cause.into() })?,
            ),
            None => None,
        };
        let on_terminal = |is_on: bool| slave.as_ref().filter(|_| is_on).map(OwnedFd::try_clone);

        let new_output =
            on_terminal(shows_output).unwrap_or_else(|| relay.pipe_to(&output, format))?;
        let new_error = match on_terminal(is_screen(&error)) {
            Some(slave) => slave,
            // Output and error are the same file, so they share one pipe, which keeps their order.
            None if is_text && is_same_file(&output, &error) => new_output.try_clone(),
            None => relay.pipe_to(&error, OutputFormat::Text),
        };
        // If standard input is the same file as an output, such as one socket, the command could
        // write to its input and bypass the redactor. So it gets a pipe instead.
        let input_is_output = [&output, &error].iter().any(|file| is_same_file(file, &input))
            && !input.metadata()?.file_type().is_char_device();
        let new_input = match on_terminal(input.is_terminal()) {
            Some(slave) => slave?,
            None if input_is_output => {
                let (reader, writer) = io::pipe()?;
                relay.input = Some((input, writer));
                reader.into()
            }
            None => input.into(),
        };
        Ok((relay, vec![new_input, new_output, new_error?]))
    }

    /// Starts the threads that copy the streams and the keys. With no vault, nothing is redacted.
    pub fn start(&mut self, vault: Option<&Arc<Vault>>) -> Result<(), RelayError> {
        // Block the signals first. The threads inherit the mask, and no signal may kill the
        // supervisor while the terminal is in raw mode.
        launcher::forwarded_signals().thread_block()?;
        self.resume();
        if let Some(Terminal { master, keyboard: Some(keyboard), .. }) = &self.terminal
            && let Some(master) = master.upgrade()
        {
            let (keyboard, initial_modes) = (keyboard.clone(), tcgetattr(&master)?);
            thread::Builder::new().spawn(move || {
                // With SIGTTIN blocked, a read in the background fails, and does not stop the run.
                let _ = SigSet::from(Signal::SIGTTIN).thread_block();
                keyboard.serve(&master, &initial_modes);
            })?;
        }
        if let Some((mut from, mut to)) = self.input.take() {
            thread::Builder::new().spawn(move || {
                // `io::copy` would use `splice`, which keeps the pipe locked while it waits.
                let mut buffer = [0; 8192];
                while wait(&mut [PollFd::new(from.as_fd(), PollFlags::POLLIN)], None).is_ok()
                    && let Ok(length @ 1..) = io::Read::read(&mut from, &mut buffer)
                    && io::Write::write_all(&mut to, &buffer[..length]).is_ok()
                {}
            })?;
        }
        let ((ended, alive), (busy, working)) = (io::pipe()?, io::pipe()?);
        // Each thread holds this, so `working` closes when the last thread ends.
        let shared = Arc::new((ended, working));
        let threads = self.pumps.drain(..).map(|pump| {
            let (vault, shared, is_screen) =
                (vault.cloned(), shared.clone(), pump.screen.is_some());
            // If the reader leaves, the pump ends and its pipe closes. The command then gets
            // SIGPIPE, as it would without the relay.
            thread::Builder::new().spawn(move || match pump.run(vault, Some(shared.0.as_fd())) {
                Err(error) if is_screen || is_broken_pipe(&error) => Ok(()),
                other => other,
            })
        });
        self.running = Some(Running { threads: threads.collect::<Result<_, _>>()?, alive, busy });
        Ok(())
    }

    /// Lets the user paste images at the command's terminal. Call it before [`Relay::start`].
    pub fn take_images(&self, paste: ImagePaste) {
        if let Some(terminal) = &self.terminal {
            terminal.screen.paste.get_or_init(|| paste);
        }
    }

    /// Copies the window's size to the command's terminal, which then sends the command SIGWINCH.
    /// Returns false if the command has no terminal.
    pub fn resize(&self) -> bool {
        let Some(Terminal { real, master, .. }) = &self.terminal else { return false };
        master.upgrade().is_some_and(|master| launcher::copy_window_size(real, master).is_ok())
    }

    /// Gives the terminal back to the user's shell. Call it when the command has stopped, before
    /// the supervisor stops too.
    pub fn suspend(&self) {
        let Some(Terminal { master, screen, .. }) = &self.terminal else { return };
        // Wait for the last output, with which a full-screen program restores the screen.
        let is_drawn = || {
            screen.drawing.try_lock().is_ok_and(|_guard| {
                master.upgrade().is_none_or(|master| !is_readable(master, Duration::ZERO))
            })
        };
        let mut waited = Duration::ZERO;
        while waited < DRAW_TIMEOUT && !is_drawn() {
            thread::sleep(DRAW_POLL_INTERVAL);
            waited += DRAW_POLL_INTERVAL;
        }
        // In raw mode the terminal sent no SIGTSTP, so the rest of the supervisor's job is still
        // running.
        if self.keyboard().is_some_and(Keyboard::suspend) {
            let _ = killpg(getpgrp(), Signal::SIGTSTP);
        }
    }

    /// Takes the user's terminal again, when the run is continued.
    pub fn resume(&self) {
        self.resize();
        let master = self.terminal.as_ref().and_then(|terminal| terminal.master.upgrade());
        if let Some((keyboard, master)) = self.keyboard().zip(master) {
            keyboard.resume(&master);
        }
    }

    /// Whether the last thing typed at the command's terminal was Ctrl-C.
    pub fn saw_ctrl_c(&self) -> bool {
        self.keyboard().is_some_and(Keyboard::saw_ctrl_c)
    }

    /// Waits until the command's output has been delivered. Call it once the sandbox is gone. A
    /// signal to the supervisor ends the wait.
    pub fn finish(mut self, end: CommandEnd) -> Result<(), RelayError> {
        let Some(Running { threads, alive, busy }) = self.running.take() else { return Ok(()) };
        drop(alive);
        let timeout = (end != CommandEnd::ByItself).then_some(STOP_GRACE_PERIOD);
        let endings = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
        let signals = SignalFd::with_flags(&endings.into_iter().collect(), SfdFlags::SFD_CLOEXEC)?;
        let sources =
            || [busy.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // Restore the terminal before any long wait. Only output to the screen needs raw mode, and
        // a slow reader of a pipe, such as a pager, may need the keys.
        let is_done = is_readable(&busy, DRAW_TIMEOUT);
        self.restore_terminal();
        let is_done = is_done
            || wait(&mut sources(), timeout).is_ok_and(|_| is_readable(&busy, Duration::ZERO));
        if end == CommandEnd::CtrlC
            && let Some(keyboard) = self.keyboard()
        {
            keyboard.interrupt_job();
        }
        match is_done {
            true => threads
                .into_iter()
                .try_for_each(|thread| Ok(thread.join().map_err(|_| RelayError::Crashed)??)),
            false if timeout.is_some() => Ok(()),
            false => Err(RelayError::Interrupted),
        }
    }

    fn keyboard(&self) -> Option<&Keyboard> {
        self.terminal.as_ref()?.keyboard.as_deref()
    }

    fn restore_terminal(&self) {
        if let Some(keyboard) = self.keyboard() {
            keyboard.suspend();
        }
    }

    /// Adds a pump that writes to `to`, and returns the pipe that feeds the pump.
    fn pipe_to(&mut self, to: &File, format: OutputFormat) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        let from = Arc::new(OwnedFd::from(reader).into());
        self.pumps.push(Pump { from, to: to.try_clone()?, format, screen: None });
        Ok(writer.into())
    }

    /// Opens a pseudo-terminal whose output is shown on `real`, and returns its slave.
    fn open_terminal(
        &mut self,
        real: &File,
        input: &File,
        streams: TerminalStreams,
        pty: Option<[OwnedFd; 2]>,
    ) -> Result<OwnedFd, RelayError> {
        let screen = Arc::new(ScreenState::default());
        let controlling = || File::options().read(true).write(true).open("/dev/tty");
        let keys = if streams.input { Some(input.try_clone()?) } else { controlling().ok() };
        let keyboard = keys.map(|keys| Arc::new(Keyboard::new(keys, screen.clone(), streams)));
        let pty = match pty {
            Some([master, slave]) => OpenptyResult { master, slave },
            None => openpty(None, None)?,
        };
        if let Some(modes) = keyboard.as_ref().and_then(|keyboard| keyboard.modes()) {
            tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
        }
        // A program that fetches a secret must not inherit either end.
        for fd in [&pty.master, &pty.slave] {
            fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        // Standard input may be open only for reading, so write to `/dev/tty` in its place.
        let to = if std::ptr::eq(real, input) {
            controlling().or_else(|_| real.try_clone())
        } else {
            real.try_clone()
        };
        let from = Arc::new(File::from(pty.master));
        let master = Arc::downgrade(&from);
        self.pumps.push(Pump {
            from,
            to: to?,
            format: OutputFormat::Text,
            screen: Some(screen.clone()),
        });
        let _slave = pty.slave.try_clone()?;
        self.terminal =
            Some(Terminal { real: real.try_clone()?, master, _slave, screen, keyboard });
        Ok(pty.slave)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.restore_terminal();
    }
}

fn is_same_file(left: &File, right: &File) -> bool {
    let identity = |file: &File| file.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(left).is_some_and(|left| Some(left) == identity(right))
}

fn is_broken_pipe(error: &PumpError) -> bool {
    matches!(error.io_kind(), Some(ErrorKind::BrokenPipe | ErrorKind::ConnectionReset))
}
