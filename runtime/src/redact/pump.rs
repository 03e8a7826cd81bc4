//! Copies one stream through the filter.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use policy::OutputFormat;
use secrets::Vault;
use secrets::redact::{AcpRedactor, Redactor};

/// How long a terminal's output may pause before what is held back is shown.
const PAUSE: Duration = Duration::from_millis(500);
/// The same for an echo, which is all that comes within [`TYPING`] of a key.
const ECHO_PAUSE: Duration = Duration::from_millis(10);
const TYPING: Duration = Duration::from_millis(100);

pub struct Pump {
    pub from: Arc<File>,
    pub to: File,
    pub format: OutputFormat,
    /// Only from the command's terminal to the user's.
    pub screen: Option<Arc<Screen>>,
}

#[derive(Default)]
pub struct Screen {
    /// When the user last typed.
    pub typed: Mutex<Option<Instant>>,
    /// Locked while something that was read is yet to be shown.
    pub drawing: Mutex<()>,
}

enum Filter {
    Text(Redactor),
    Acp(AcpRedactor),
}

impl Pump {
    /// To the end of the input, or of what is there once `ended` is readable. A reader that has
    /// left is a broken pipe, whether or not there is more to write.
    pub fn run(self, vault: Arc<Vault>, ended: Option<BorrowedFd<'_>>) -> Result<()> {
        let mut filter = match self.format {
            OutputFormat::Text => Filter::Text(Redactor::new(vault)),
            OutputFormat::Acp => Filter::Acp(AcpRedactor::new(vault)),
        };
        let mut buffer = vec![0; 64 << 10];
        loop {
            let is_holding = matches!(&filter, Filter::Text(text) if text.is_holding());
            let pause = self.screen.as_ref().filter(|_| is_holding).map(|screen| screen.pause());
            let mut sources = vec![
                PollFd::new(self.from.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.to.as_fd(), PollFlags::empty()),
            ];
            sources.extend(ended.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
            let count = wait(&mut sources, pause)?;
            let [has_input, has_left] = [0, 1].map(|at| sources[at].any() != Some(false));
            let _drawing = self.screen.as_ref().map(|screen| screen.drawing.lock());
            let read = match &mut filter {
                Filter::Text(text) if count == 0 => {
                    write(&self.to, &text.release())?;
                    continue;
                }
                // The input may have come just before the end, and after it was looked for.
                _ if has_input || is_ready(&*self.from, Duration::ZERO) => {
                    (&*self.from).read(&mut buffer)
                }
                _ if has_left => return Err(io::Error::from(ErrorKind::BrokenPipe).into()),
                _ => break,
            };
            match read {
                Ok(0) => break,
                Ok(length) => filter.pass(&buffer[..length], &self.to)?,
                Err(error) if is_passing(&error) => {}
                Err(error) => return Err(error).context("cannot read the text to redact"),
            }
        }
        match filter {
            Filter::Text(mut text) => write(&self.to, &text.release()),
            Filter::Acp(mut acp) => write(&self.to, &acp.finish()),
        }
    }
}

impl Screen {
    fn pause(&self) -> Duration {
        let typed = self.typed.lock().ok().and_then(|typed| *typed);
        if typed.is_some_and(|time| time.elapsed() < TYPING) { ECHO_PAUSE } else { PAUSE }
    }
}

impl Filter {
    fn pass(&mut self, chunk: &[u8], to: &File) -> Result<()> {
        match self {
            Self::Text(text) => write(to, &text.push(chunk)),
            Self::Acp(acp) => {
                let mut lines = Vec::new();
                let outcome = acp.push(chunk, &mut lines);
                write(to, &lines).and(outcome.map_err(Into::into))
            }
        }
    }
}

/// Whether there is something to read, or the end, within `patience`.
pub fn is_ready(source: impl AsFd, patience: Duration) -> bool {
    wait(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], Some(patience)) != Ok(0)
}

pub fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}

pub fn wait(sources: &mut [PollFd<'_>], patience: Option<Duration>) -> nix::Result<i32> {
    let patience =
        patience.map_or(PollTimeout::NONE, |own| own.try_into().unwrap_or(PollTimeout::MAX));
    loop {
        match poll(sources, patience) {
            Err(Errno::EINTR) => {}
            other => return other,
        }
    }
}

/// The caller may have left its descriptor non-blocking.
fn write(mut to: &File, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(error) if is_passing(&error) => {
                wait(&mut [PollFd::new(to.as_fd(), PollFlags::POLLOUT)], None)?;
            }
            Err(error) => return Err(error).context("cannot write the redacted text"),
        }
    }
    Ok(())
}
