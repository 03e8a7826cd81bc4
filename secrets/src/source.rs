//! Reads a secret's value. No error quotes what was read.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use zeroize::Zeroizing;

use crate::Name;

const LONGEST_VALUE: usize = 16 << 10;
/// Long enough to type a passphrase or touch a key.
const COMMAND_PATIENCE: Duration = Duration::from_secs(60);

/// A secret's value. It cannot be printed, compared or serialised, and is wiped when dropped.
pub struct Value(Zeroizing<String>);

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("it is empty")]
    Empty,
    #[error("it is longer than 16 kB")]
    TooLong,
    #[error("it is not UTF-8 text; if it was saved as UTF-16, save it as UTF-8")]
    NotText,
    #[error("it has several lines or a control character; give the value alone, on one line")]
    NotOneLine,
    #[error("it has the form NAME=value; the file must hold the value alone")]
    Assignment,
    #[error("it ended with {0}; run it yourself to see its message")]
    Failed(ExitStatus),
    #[error("it gave no answer in 60 seconds")]
    TimedOut,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Value {
    /// Drops a byte-order mark and the white space around the value, which editors and `echo` add.
    pub fn new(bytes: &[u8]) -> Result<Self, SourceError> {
        if bytes.len() > LONGEST_VALUE {
            return Err(SourceError::TooLong);
        }
        let text = str::from_utf8(bytes).or(Err(SourceError::NotText))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(SourceError::Empty),
            text if text.contains('\0') => Err(SourceError::NotText),
            text if text.contains(char::is_control) => Err(SourceError::NotOneLine),
            text => Ok(Self(Zeroizing::new(text.to_owned()))),
        }
    }

    pub fn from_file(file: impl Read) -> Result<Self, SourceError> {
        let value = Self::new(&read_bounded(file)?)?;
        // The padding of base64 and base32 has nothing after it.
        let assignment =
            value.0.trim_start_matches("export ").trim_end_matches('=').split_once('=');
        match assignment.map(|(name, _)| name.trim_end().parse::<Name>()) {
            Some(Ok(name)) if name.is_conventional() => Err(SourceError::Assignment),
            _ => Ok(value),
        }
    }

    /// The command's standard error is dropped, as it may repeat the value.
    pub fn from_command(command: &mut Command) -> Result<Self, SourceError> {
        let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let output = output_within(&mut child, Instant::now() + COMMAND_PATIENCE);
        if output.is_err() {
            let _ = child.kill();
            let _ = child.wait();
        }
        Self::new(&output?)
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

fn read_bounded(source: impl Read) -> io::Result<Zeroizing<Vec<u8>>> {
    // With room to spare, the buffer never moves and leaves no copy behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * LONGEST_VALUE));
    source.take(LONGEST_VALUE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn output_within(child: &mut Child, deadline: Instant) -> Result<Zeroizing<Vec<u8>>, SourceError> {
    let output = read_bounded(Output { child, deadline }).map_err(|error| match error.kind() {
        io::ErrorKind::TimedOut => SourceError::TimedOut,
        _ => error.into(),
    })?;
    loop {
        match child.try_wait()? {
            _ if output.len() > LONGEST_VALUE => return Err(SourceError::TooLong),
            Some(status) if status.success() => return Ok(output),
            Some(status) => return Err(SourceError::Failed(status)),
            None if Instant::now() > deadline => return Err(SourceError::TimedOut),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// A child's standard output. It ends with the child, even if a daemon has kept the pipe.
struct Output<'a> {
    child: &'a mut Child,
    deadline: Instant,
}

impl Read for Output<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while Instant::now() < self.deadline {
            let ended = self.child.try_wait()?.is_some();
            let Some(pipe) = &mut self.child.stdout else { return Ok(0) };
            let patience = if ended { PollTimeout::ZERO } else { 50u8.into() };
            if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], patience)? > 0 {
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
    fn what_editors_add_is_dropped() {
        for saved in ["key", "key\n", "key\r\n", "\u{feff}key \r\n\r\n"] {
            assert_eq!(Value::new(saved.as_bytes()).unwrap().expose(), "key");
        }
    }

    #[test]
    fn a_line_of_a_dotenv_file_is_no_value() {
        for line in ["API_KEY=key", "export KEY='key'", "KEY = a2V5cw=="] {
            assert!(matches!(Value::from_file(line.as_bytes()), Err(SourceError::Assignment)));
        }
        for value in ["NNSXS===", "a2V5cw==", "sv=2024&sig=x"] {
            assert_eq!(Value::from_file(value.as_bytes()).unwrap().expose(), value);
        }
    }

    #[test]
    fn a_command_that_hangs_is_given_up() {
        let mut child = Command::new("sleep").arg("30").stdout(Stdio::piped()).spawn().unwrap();
        let output = output_within(&mut child, Instant::now() + Duration::from_millis(20));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(matches!(output, Err(SourceError::TimedOut)));
    }
}
