//! Copies one stream through the redactor.
//!
//! The redactor holds back text that could be the start of a key. On a terminal, that text is shown
//! after a pause, so that a prompt or an echo does not stay hidden.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use policy::OutputFormat;
use secrets::Vault;
use secrets::redact::{AcpRedactor, LineTooLong, Redactor};

use crate::paste::ImagePaste;

/// How long a terminal's output may pause before the text that is held back is shown.
const HOLD_TIMEOUT: Duration = Duration::from_millis(500);
/// As [`HOLD_TIMEOUT`], for the echo of a key press.
const ECHO_HOLD_TIMEOUT: Duration = Duration::from_millis(10);
/// Output counts as an echo if it comes this soon after a key press.
const ECHO_WINDOW: Duration = Duration::from_millis(100);

/// One stream to redact.
pub struct Pump {
    pub from: Arc<File>,
    pub to: File,
    pub format: OutputFormat,
    /// Set if this pump copies from the command's terminal to the user's.
    pub screen: Option<Arc<ScreenState>>,
}

/// What the terminal's pump shares with the keyboard and the relay.
#[derive(Default)]
pub struct ScreenState {
    /// When the user last pressed a key.
    pub last_key: Mutex<Option<Instant>>,
    /// Locked while the pump has read output that it has not written yet.
    pub drawing: Mutex<()>,
    /// Set if the user can paste images. It sees the keys and the output.
    pub paste: OnceLock<ImagePaste>,
}

/// Why a stream was not copied to its end.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PumpError {
    #[error("cannot read the text to redact: {cause}")]
    Read { cause: io::Error },
    #[error("cannot write the redacted text: {cause}")]
    Write { cause: io::Error },
    #[error("broken pipe")]
    ReaderLeft,
    #[error(transparent)]
    Poll(#[from] Errno),
    #[error(transparent)]
    LineTooLong(#[from] LineTooLong),
}

enum Filter {
    None,
    Text(Redactor),
    Acp(AcpRedactor),
}

impl Pump {
    /// Copies until the input ends. Once `ended` is readable, it copies only the input that is
    /// already waiting. With no vault, it redacts nothing.
    ///
    /// If the output's reader leaves, it fails, even if it has nothing to write.
    pub fn run(
        self,
        vault: Option<Arc<Vault>>,
        ended: Option<BorrowedFd<'_>>,
    ) -> Result<(), PumpError> {
        let mut filter = match (vault, self.format) {
            (None, _) => Filter::None,
            (Some(vault), OutputFormat::Text) => Filter::Text(Redactor::new(vault)),
            (Some(vault), OutputFormat::Acp) => Filter::Acp(AcpRedactor::new(vault)),
        };
        let mut buffer = vec![0; 64 << 10];
        loop {
            let is_holding = matches!(&filter, Filter::Text(text) if text.is_holding());
            let hold_timeout =
                self.screen.as_ref().filter(|_| is_holding).map(|screen| screen.hold_timeout());
            let mut sources = vec![
                PollFd::new(self.from.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.to.as_fd(), PollFlags::empty()),
            ];
            sources.extend(ended.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
            let count = wait(&mut sources, hold_timeout)?;
            let [has_input, reader_left] = [0, 1].map(|index| sources[index].any() != Some(false));
            let _drawing = self.screen.as_ref().map(|screen| screen.drawing.lock());
            let read = match &mut filter {
                Filter::Text(text) if count == 0 => {
                    write(&self.to, &text.release())?;
                    continue;
                }
                // Check again: the last input may have come after `poll` looked at the input, and
                // before it looked at `ended`.
                _ if has_input || is_readable(&*self.from, Duration::ZERO) => {
                    (&*self.from).read(&mut buffer)
                }
                _ if reader_left => return Err(PumpError::ReaderLeft),
                _ => break,
            };
            match read {
                Ok(0) => break,
                Ok(length) => {
                    if let Some(paste) = self.screen.as_ref().and_then(|screen| screen.paste.get())
                    {
                        paste.watch_output(&buffer[..length]);
                    }
                    filter.pass(&buffer[..length], &self.to)?
                }
                Err(error) if is_transient(&error) => {}
                Err(cause) => return Err(PumpError::Read { cause }),
            }
        }
        match filter {
            Filter::None => Ok(()),
            Filter::Text(mut text) => write(&self.to, &text.release()),
            Filter::Acp(mut acp) => write(&self.to, &acp.finish()),
        }
    }
}

impl PumpError {
    /// The kind of the I/O error behind this one, if there is one.
    pub(super) fn io_kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Read { cause } | Self::Write { cause } => Some(cause.kind()),
            Self::ReaderLeft => Some(ErrorKind::BrokenPipe),
            Self::Poll(_) | Self::LineTooLong(_) => None,
        }
    }
}

impl ScreenState {
    fn hold_timeout(&self) -> Duration {
        let last_key = self.last_key.lock().ok().and_then(|time| *time);
        if last_key.is_some_and(|time| time.elapsed() < ECHO_WINDOW) {
            ECHO_HOLD_TIMEOUT
        } else {
            HOLD_TIMEOUT
        }
    }
}

impl Filter {
    fn pass(&mut self, chunk: &[u8], to: &File) -> Result<(), PumpError> {
        match self {
            Self::None => write(to, chunk),
            Self::Text(text) => write(to, &text.push(chunk)),
            Self::Acp(acp) => {
                let mut lines = Vec::new();
                let outcome = acp.push(chunk, &mut lines);
                write(to, &lines).and(outcome.map_err(Into::into))
            }
        }
    }
}

/// Whether `source` has input, or reaches its end, within `timeout`.
pub fn is_readable(source: impl AsFd, timeout: Duration) -> bool {
    wait(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], Some(timeout)) != Ok(0)
}

/// Whether the call that failed with `error` should simply be tried again.
pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock)
}

/// Calls `poll`, again if a signal interrupts it. Returns how many sources are ready.
pub fn wait(sources: &mut [PollFd<'_>], timeout: Option<Duration>) -> nix::Result<i32> {
    let timeout =
        timeout.map_or(PollTimeout::NONE, |timeout| timeout.try_into().unwrap_or(PollTimeout::MAX));
    loop {
        match poll(sources, timeout) {
            Err(Errno::EINTR) => {}
            other => return other,
        }
    }
}

/// Writes all of `bytes`, even if the program that started sandbox left the descriptor
/// non-blocking.
fn write(mut to: &File, mut bytes: &[u8]) -> Result<(), PumpError> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(error) if is_transient(&error) => {
                wait(&mut [PollFd::new(to.as_fd(), PollFlags::POLLOUT)], None)?;
            }
            Err(cause) => return Err(PumpError::Write { cause }),
        }
    }
    Ok(())
}
