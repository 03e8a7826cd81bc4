//! The side of `sandbox exec` that the user runs.

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use common::control::LiveRun;
use common::state::State;
use common::text::escape;
use launcher::{Channel, ChannelError, Report, borrow_all};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use policy::OutputFormat;
use secrets::Vault;
use secrets::redact::Rules;
use serde::de::DeserializeOwned;

use super::protocol::{Answer, Conditions, Request};
use crate::redact::{CommandEnd, Relay, RelayError};
use crate::terminal::Terminal;

/// The caller's terminal can be another kind than the run's.
const TERMINAL_VARIABLES: [&str; 4] = ["COLORTERM", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION"];

/// A command to start in a running sandbox.
pub struct ExecRequest<'a> {
    /// The run's whole ID.
    pub run: &'a str,
    /// The program and its arguments.
    pub words: Vec<OsString>,
    /// Whether the output goes to the run's own gateway, and so must arrive as it is.
    pub for_mcp: bool,
}

/// Why a command did not run to its end in a running sandbox.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ExecError {
    #[error("run {0} does not answer: if it is suspended, continue it with fg")]
    NoAnswer(String),
    #[error("run {0} has ended, and with it all that ran there")]
    RunEnded(String),
    #[error("{0}")]
    Refused(String),
    #[error("cannot run {} in the sandbox: {}", escape(.program), .errno.desc())]
    NotStarted { program: String, errno: Errno },
    #[error(transparent)]
    Streams(#[from] launcher::Error),
    #[error(transparent)]
    Relay(#[from] RelayError),
    #[error(transparent)]
    Pattern(#[from] secrets::redact::PatternError),
    #[error(transparent)]
    Errno(#[from] Errno),
}

impl ExecError {
    /// The status to exit with, as `sandbox run` has it.
    pub fn status(&self) -> u8 {
        match self {
            Self::NotStarted { errno: Errno::ENOENT, .. } => 127,
            Self::NotStarted { .. } => 126,
            _ => crate::ending::FAILURE,
        }
    }
}

/// Runs the command to its end, and returns its status.
pub fn exec(
    state: &State,
    ExecRequest { run, words, for_mcp }: ExecRequest<'_>,
) -> Result<u8, ExecError> {
    launcher::check_streams()?;
    let wants_terminal =
        io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    let (_, Conditions { redaction }, pty) =
        ask(state, run, &Request::Prepare { wants_terminal }, &[])?;
    let vault = redaction.filter(|_| !for_mcp).map(|(patterns, replacement)| {
        let patterns = patterns.iter().map(|regex| regex.parse()).collect::<Result<_, _>>();
        patterns
            .map(|patterns| Arc::new(Vault::empty().with_rules(Rules { patterns, replacement })))
    });
    let terminal = wants_terminal.then(Terminal::controlling).flatten();
    let (mut relay, streams) = Relay::with_terminal(OutputFormat::Text, pty.try_into().ok())?;
    relay.resize();

    let program = words.first().map(|word| word.to_string_lossy().into_owned()).unwrap_or_default();
    let variables = TERMINAL_VARIABLES.iter().filter(|_| wants_terminal);
    let variables = variables.filter_map(|name| Some((name.into(), env::var_os(name)?))).collect();
    let directory = env::current_dir().unwrap_or_default().into();
    let (channel, (), _) =
        ask(state, run, &Request::Start { words, directory, variables }, &streams)?;
    drop(streams);
    relay.start(vault.transpose()?.as_ref())?;

    let report = wait(&channel, &relay)?;
    relay.finish(match report {
        Some(Report::Exited(_)) => CommandEnd::ByItself,
        Some(Report::Killed(libc::SIGINT)) => CommandEnd::CtrlC,
        _ => CommandEnd::Forced,
    })?;
    if let (None | Some(Report::Killed(libc::SIGKILL)), Some(terminal)) = (&report, terminal) {
        terminal.reset();
    }
    match report {
        Some(Report::Exited(status)) => Ok(status),
        Some(Report::Killed(signal)) => Ok(128 + signal as u8),
        Some(Report::NotStarted(errno)) => {
            Err(ExecError::NotStarted { program, errno: Errno::from_raw(errno) })
        }
        _ => Err(ExecError::RunEnded(run.into())),
    }
}

/// Sends one request over a new connection, and returns that with the answer.
fn ask<T: DeserializeOwned>(
    state: &State,
    run: &str,
    request: &Request,
    fds: &[OwnedFd],
) -> Result<(Channel, T, Vec<OwnedFd>), ExecError> {
    let exchange = || -> Result<_, ChannelError> {
        let channel = Channel::from(OwnedFd::from(LiveRun::reach(state, run)?.exec()?));
        channel.send_with_fds(request, &borrow_all(fds))?;
        Ok((channel.receive_with_fds::<Answer<T>>()?, channel))
    };
    match exchange() {
        Ok(((answer, fds), channel)) => Ok((channel, answer.map_err(ExecError::Refused)?, fds)),
        Err(ChannelError::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
            Err(ExecError::NoAnswer(run.into()))
        }
        Err(_) => Err(ExecError::RunEnded(run.into())),
    }
}

/// Passes signals on until the command ends. Returns `None` if the sandbox has ended first.
fn wait(channel: &Channel, relay: &Relay) -> nix::Result<Option<Report>> {
    let signals = SignalFd::with_flags(
        &launcher::forwarded_signals(),
        SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
    )?;
    loop {
        let mut sources =
            [channel.as_fd(), signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut sources, PollTimeout::NONE).is_ok() && sources[0].any() != Some(false) {
            return Ok(channel.receive().ok());
        }
        while let Some(signal) = signals.read_signal()? {
            match signal.ssi_signo as i32 {
                libc::SIGWINCH => drop(relay.resize()),
                libc::SIGCONT => relay.resume(),
                // The relay has sent this to the rest of our job. The command has had it from its terminal.
                _ if signal.ssi_pid == std::process::id() => {}
                libc::SIGTSTP => {}
                number => drop(channel.send(&number)),
            }
        }
    }
}
