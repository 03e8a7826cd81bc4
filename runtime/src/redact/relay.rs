//! Stands between a run's command and the standard streams, when its output is redacted.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeReader, PipeWriter, stderr, stdin, stdout};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags};
use nix::pty::openpty;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::tcgetattr;
use nix::unistd::getpgrp;
use policy::OutputFormat;
use secrets::Vault;

use super::keyboard::Keyboard;
use super::pump::{Pump, Screen, is_ready, wait};

/// Dropping it gives the terminal its modes back.
#[derive(Default)]
pub struct Relay {
    pumps: Vec<Pump>,
    /// Standard input and the pipe that stands for it, if it is the output's file too.
    input: Option<(File, PipeWriter)>,
    terminal: Option<Terminal>,
    running: Option<Running>,
}

struct Terminal {
    real: File,
    /// The threads own it, and leave when the user's terminal hangs up. So then does the command's.
    master: Weak<File>,
    /// Or the terminal would end while the command has none of its names open.
    _slave: OwnedFd,
    screen: Arc<Screen>,
    keyboard: Option<Arc<Keyboard>>,
}

struct Running {
    threads: Vec<JoinHandle<Result<()>>>,
    /// Closing it tells them that no more will come.
    alive: PipeWriter,
    /// It ends with the last of them.
    busy: PipeReader,
}

impl Relay {
    /// Also returns the command's three streams.
    pub fn new(format: OutputFormat) -> Result<(Self, Vec<OwnedFd>)> {
        let own =
            [stdin().as_fd(), stdout().as_fd(), stderr().as_fd()].map(|fd| fd.try_clone_to_owned());
        let [input, output, error] = own.map(|fd| fd.map(File::from));
        let (input, output, error, mut relay) = (input?, output?, error?, Self::default());

        let is_text = format == OutputFormat::Text;
        let screen = [is_text.then_some(&output), Some(&error)]
            .into_iter()
            .flatten()
            .find(|own| own.is_terminal());
        let is_screen = |file: &File| screen.is_some_and(|screen| is_same(screen, file));
        let shows_output = is_text && is_screen(&output);
        let slave = match screen.or(input.is_terminal().then_some(&input)) {
            Some(real) => Some(relay.open_terminal(real, &input, shows_output).context(
                "cannot make a terminal for the command, which output under [redact] needs",
            )?),
            None => None,
        };
        let on_terminal = |is_on: bool| slave.as_ref().filter(|_| is_on).map(OwnedFd::try_clone);

        let new_output =
            on_terminal(shows_output).unwrap_or_else(|| relay.pipe_to(&output, format))?;
        let new_error = match on_terminal(is_screen(&error)) {
            Some(slave) => slave,
            // One pipe keeps their order.
            None if is_text && is_same(&output, &error) => new_output.try_clone(),
            None => relay.pipe_to(&error, OutputFormat::Text),
        };
        let leads_out = [&output, &error].iter().any(|own| is_same(own, &input))
            && !input.metadata()?.file_type().is_char_device();
        let new_input = match on_terminal(input.is_terminal()) {
            Some(slave) => slave?,
            None if leads_out => {
                let (reader, writer) = io::pipe()?;
                relay.input = Some((input, writer));
                reader.into()
            }
            None => input.into(),
        };
        Ok((relay, vec![new_input, new_output, new_error?]))
    }

    pub fn start(&mut self, vault: &Arc<Vault>) -> Result<()> {
        // First: the threads inherit this, and no signal may end us while the terminal is raw.
        launcher::forwarded_signals().thread_block()?;
        self.resume();
        if let Some(Terminal { master, keyboard: Some(keyboard), .. }) = &self.terminal
            && let Some(master) = master.upgrade()
        {
            let (keyboard, first) = (keyboard.clone(), tcgetattr(&master)?);
            thread::Builder::new().spawn(move || {
                // Reading in the background then fails, and does not stop the run.
                let _ = SigSet::from(Signal::SIGTTIN).thread_block();
                keyboard.serve(&master, &first);
            })?;
        }
        if let Some((mut from, mut to)) = self.input.take() {
            thread::Builder::new().spawn(move || {
                // Not io::copy, whose splice would keep the pipe locked while it waits.
                let mut buffer = [0; 8192];
                while wait(&mut [PollFd::new(from.as_fd(), PollFlags::POLLIN)], None).is_ok()
                    && let Ok(length @ 1..) = io::Read::read(&mut from, &mut buffer)
                    && io::Write::write_all(&mut to, &buffer[..length]).is_ok()
                {}
            })?;
        }
        let ((ended, alive), (busy, working)) = (io::pipe()?, io::pipe()?);
        let shared = Arc::new((ended, working));
        let threads = self.pumps.drain(..).map(|pump| {
            let (vault, shared, is_screen) = (vault.clone(), shared.clone(), pump.screen.is_some());
            // Its pipe closes with it, and the command learns of that as it would without us.
            thread::Builder::new().spawn(move || match pump.run(vault, Some(shared.0.as_fd())) {
                Err(error) if is_screen || has_left(&error) => Ok(()),
                other => other,
            })
        });
        self.running = Some(Running { threads: threads.collect::<Result<_, _>>()?, alive, busy });
        Ok(())
    }

    /// Tells whether the command has a terminal, which then tells it of the change.
    pub fn resize(&self) -> bool {
        let Some(Terminal { real, master, .. }) = &self.terminal else { return false };
        master.upgrade().is_some_and(|master| launcher::copy_window_size(real, master).is_ok())
    }

    /// The command has stopped, and we are about to.
    pub fn suspend(&self) {
        let Some(Terminal { master, screen, .. }) = &self.terminal else { return };
        // A full-screen program's last words put the screen in order.
        let is_drawn = || {
            screen.drawing.try_lock().is_ok_and(|_guard| {
                master.upgrade().is_none_or(|own| !is_ready(own, Duration::ZERO))
            })
        };
        (0..50).take_while(|_| !is_drawn()).for_each(|_| thread::sleep(Duration::from_millis(10)));
        // The rest of our job has not heard of a Ctrl-Z.
        if self.keyboard().is_some_and(Keyboard::suspend) {
            let _ = killpg(getpgrp(), Signal::SIGTSTP);
        }
    }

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

    /// Once the sandbox is gone: waits until all its output is read, but no longer than `patience`
    /// or until we are told to end.
    pub fn finish(mut self, patience: Option<Duration>, was_interrupted: bool) -> Result<()> {
        let Some(Running { threads, alive, busy }) = self.running.take() else { return Ok(()) };
        drop(alive);
        let endings = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
        let signals = SignalFd::with_flags(&endings.into_iter().collect(), SfdFlags::SFD_CLOEXEC)?;
        let sources =
            || [busy.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        // Only the screen's output needs the raw terminal, and a slow pipe's reader may need the keys.
        let brief = Duration::from_millis(500);
        let is_done = is_ready(&busy, brief);
        self.keyboard().map(Keyboard::suspend);
        let is_done = is_done
            || wait(&mut sources(), patience).is_ok_and(|_| is_ready(&busy, Duration::ZERO));
        self.keyboard().filter(|_| was_interrupted).map(Keyboard::interrupt_job);
        match is_done {
            true => threads.into_iter().try_for_each(|thread| {
                thread.join().map_err(|_| anyhow!("the redaction crashed"))?
            }),
            false if patience.is_some() => Ok(()),
            false => Err(anyhow!("a signal came before all of the command's output was read")),
        }
    }

    fn keyboard(&self) -> Option<&Keyboard> {
        self.terminal.as_ref()?.keyboard.as_deref()
    }

    fn pipe_to(&mut self, to: &File, format: OutputFormat) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        let from = Arc::new(OwnedFd::from(reader).into());
        self.pumps.push(Pump { from, to: to.try_clone()?, format, screen: None });
        Ok(writer.into())
    }

    fn open_terminal(&mut self, real: &File, input: &File, shows_output: bool) -> Result<OwnedFd> {
        let screen = Arc::new(Screen::default());
        let controlling = || File::options().read(true).write(true).open("/dev/tty");
        let keys = if input.is_terminal() { Some(input.try_clone()?) } else { controlling().ok() };
        let keyboard = keys.map(|keys| {
            Arc::new(Keyboard::new(keys, screen.clone(), input.is_terminal(), shows_output))
        });
        let pty = openpty(None, keyboard.as_ref().and_then(|own| own.modes()).as_ref())?;
        // No program that fetches a secret may inherit them.
        for fd in [&pty.master, &pty.slave] {
            fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        // Standard input may be open for reading alone.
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
        self.keyboard().map(Keyboard::suspend);
    }
}

fn is_same(one: &File, other: &File) -> bool {
    let identity = |file: &File| file.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn has_left(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::BrokenPipe | ErrorKind::ConnectionReset))
}
