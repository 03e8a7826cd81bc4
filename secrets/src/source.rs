//! Reads a secret's value from a file or from a command. No error quotes what was read.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use common::Interval;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use zeroize::Zeroizing;

use crate::value::MAX_VALUE_BYTES;
use crate::{Name, SourceError, Value};

/// How often a silent command is checked for having ended, timed out or been cancelled.
const POLL_INTERVAL_MS: u8 = 50;

impl Value {
    /// Reads a file that holds the value alone. A line such as `NAME=value` is refused.
    pub fn from_file(file: impl Read) -> Result<Self, SourceError> {
        let value = Self::new(&read_bounded(file)?)?;
        // An `=` at the end is the padding of base64 or base32, and does not make an assignment.
        let text = value.expose().trim_start_matches("export ").trim_end_matches('=');
        match text.split_once('=').map(|(name, _)| name.trim_end().parse::<Name>()) {
            Some(Ok(name)) if name.is_conventional() => Err(SourceError::Assignment),
            _ => Ok(value),
        }
    }

    /// Runs `command` and takes its output as the value. The command is killed after `timeout`, or
    /// once `cancelled` is set. Its standard error is dropped, as that may repeat the value.
    pub fn from_command(
        command: &mut Command,
        timeout: Interval,
        cancelled: &AtomicBool,
    ) -> Result<Self, SourceError> {
        Self::new(&command_output(command, timeout, cancelled)?)
    }

    /// The content of a file that holds only this value.
    pub fn as_file(&self) -> Zeroizing<String> {
        format!("{}\n", self.expose()).into()
    }
}

/// Runs `command` as [`Value::from_command`] does, and returns all that it has printed.
pub fn command_output(
    command: &mut Command,
    timeout: Interval,
    cancelled: &AtomicBool,
) -> Result<Zeroizing<Vec<u8>>, SourceError> {
    let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn()?;
    let start = Instant::now();
    let must_stop = || start.elapsed() > timeout.0 || cancelled.load(Ordering::Relaxed);
    let output = wait_for_output(&mut child, &must_stop).map_err(|error| match error {
        SourceError::Io(error) if error.kind() == io::ErrorKind::TimedOut => {
            SourceError::TimedOut(timeout)
        }
        other => other,
    });
    if output.is_err() && matches!(child.try_wait(), Ok(None)) {
        // The child leads a process group, unless it was left free to ask for a passphrase at
        // the terminal. So try both ways of killing it.
        let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        let _ = child.kill();
        let _ = child.wait();
    }
    output
}

/// Reads up to one byte more than a value may have, so that the caller can tell it is too long.
fn read_bounded(source: impl Read) -> io::Result<Zeroizing<Vec<u8>>> {
    // With room to spare, the buffer is never reallocated, which would leave an unwiped copy
    // behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_VALUE_BYTES));
    source.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn wait_for_output(
    child: &mut Child,
    must_stop: &dyn Fn() -> bool,
) -> Result<Zeroizing<Vec<u8>>, SourceError> {
    let output = read_bounded(ChildOutput { child, must_stop })?;
    loop {
        match child.try_wait()? {
            _ if output.len() > MAX_VALUE_BYTES => return Err(SourceError::TooLong),
            Some(status) if status.success() => return Ok(output),
            Some(status) => return Err(SourceError::Failed(status)),
            None if must_stop() => return Err(io::Error::from(io::ErrorKind::TimedOut).into()),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// A child's standard output. It ends when the child does, even if the child has started a daemon
/// that keeps the pipe open.
struct ChildOutput<'a> {
    child: &'a mut Child,
    must_stop: &'a dyn Fn() -> bool,
}

impl Read for ChildOutput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !(self.must_stop)() {
            let ended = self.child.try_wait()?.is_some();
            let Some(pipe) = &mut self.child.stdout else { return Ok(0) };
            let timeout = if ended { PollTimeout::ZERO } else { POLL_INTERVAL_MS.into() };
            if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], timeout)? > 0 {
                return pipe.read(buffer);
            } else if ended {
                return Ok(0);
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_a_dotenv_file_is_no_value() {
        for line in ["API_KEY=key", "export KEY='key'", "KEY = a2V5cw=="] {
            assert!(matches!(Value::from_file(line.as_bytes()), Err(SourceError::Assignment)));
        }
        for value in ["NNSXS===", "a2V5cw==", "sv=2024&sig=x"] {
            assert_eq!(Value::from_file(value.as_bytes()).unwrap().expose(), value);
        }
    }
}
