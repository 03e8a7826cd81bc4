//! Reads a secret's value. No error quotes what was read.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use common::Interval;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use zeroize::Zeroizing;

use crate::typeset::Typeset;
use crate::{Name, Place};

const LONGEST_VALUE: usize = 16 << 10;
/// Scrubbing less would tear ordinary responses apart.
const SHORTEST_VALUE: usize = 4;
/// A shorter value turns up in ordinary text, so it is sought only in its own hosts' responses.
const DISTINCTIVE: usize = 8;

/// A shorter value turns up in a large download by chance.
const MIN_UNLIKELY: usize = 6;
/// The default passwords of well-known software, and the words that people use on a machine for
/// development. Anybody can guess them, and ordinary files are full of them.
const WELL_KNOWN: &str = "000000 111111 123456 1234567 12345678 123456789 1234567890 abc123 admin123 administrator \
    airflow anonymous apache bitnami cassandra changeit changeme clickhouse consul couchbase couchdb database \
    default develop developer development django docker drupal elastic elasticsearch example gitlab grafana hadoop \
    homestead influxdb jenkins keycloak kibana laravel letmein localhost localstack manager mariadb master \
    minioadmin mongodb mypassword mysecret mysecretpassword nextcloud opensearch oracle passw0rd password \
    password1 password123 postgis postgres postgresql private production public qwerty rabbitmq raspberry \
    rootpassword sandbox secret server service sonarqube staging supabase superset symfony system temporal \
    testing testpassword testtest timescale tomcat ubuntu username vagrant welcome wordpress zabbix";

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
    #[error(
        "it is too short to scrub safely: a value needs {DISTINCTIVE} characters in the store, and {SHORTEST_VALUE} elsewhere"
    )]
    TooShort,
    #[error("it has a control character; give the value alone")]
    Control,
    #[error(
        "it has several lines, which a header cannot hold; give the value alone, on one line, or let it be swapped in the body only"
    )]
    NotOneLine,
    #[error(
        "it has {0}, as text from a document or a chat can; remove that, or copy the value from where it was issued"
    )]
    Typeset(Typeset),
    #[error("it has the form NAME=value; give the value alone")]
    Assignment,
    #[error("it ended with {0}; run it yourself to see its message")]
    Failed(ExitStatus),
    #[error("it gave no answer in {0}; if it needs longer, raise the secret's timeout")]
    TimedOut(Interval),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Value {
    /// Drops a byte-order mark and the white space around the value, which editors and `echo` add.
    pub fn new(bytes: &[u8]) -> Result<Self, SourceError> {
        let value = Self::of_any_length(bytes)?;
        let is_long_enough = value.0.chars().count() >= SHORTEST_VALUE;
        is_long_enough.then_some(value).ok_or(SourceError::TooShort)
    }

    /// The same for a value that is never scrubbed, such as a setting that goes to a `.env` file.
    pub fn of_any_length(bytes: &[u8]) -> Result<Self, SourceError> {
        if bytes.len() > LONGEST_VALUE {
            return Err(SourceError::TooLong);
        }
        let text = str::from_utf8(bytes).or(Err(SourceError::NotText))?;
        let text = Zeroizing::new(text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n"));
        let layout: &[char] = if text.contains('\n') { &['\n', '\t'] } else { &[] };
        match text.len() {
            0 => Err(SourceError::Empty),
            _ if text.contains('\0') => Err(SourceError::NotText),
            _ if text.contains(|own: char| own.is_control() && !layout.contains(&own)) => {
                Err(SourceError::Control)
            }
            _ => Ok(Self(text)),
        }
    }

    pub fn fits(&self, places: &[Place]) -> Result<(), SourceError> {
        let is_header = |place: &Place| matches!(place, Place::AnyHeader | Place::Header(_));
        match self.0.contains('\n') && places.iter().any(is_header) {
            true => Err(SourceError::NotOneLine),
            false => Ok(()),
        }
    }

    /// Refuses what a word processor or a chat has added to a value that a person is entering.
    pub fn check_untouched(&self) -> Result<(), SourceError> {
        Typeset::find(&self.0).map_or(Ok(()), |found| Err(SourceError::Typeset(found)))
    }

    pub fn is_quoted(&self) -> bool {
        ['"', '\''].into_iter().any(|quote| self.0.starts_with(quote) && self.0.ends_with(quote))
    }

    /// Whether it is long enough to be sought in any text, and not be found there by chance.
    pub fn check_distinctive(&self) -> Result<(), SourceError> {
        match self.0.chars().count() {
            ..DISTINCTIVE => Err(SourceError::TooShort),
            _ => Ok(()),
        }
    }

    /// Whether ordinary text holds it too: it is very short, or a password such as `postgres`.
    pub(crate) fn is_common(&self) -> bool {
        self.0.len() < MIN_UNLIKELY
            || WELL_KNOWN.split(' ').any(|word| word.eq_ignore_ascii_case(&self.0))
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
    pub fn from_command(
        command: &mut Command,
        patience: Interval,
        unwanted: &AtomicBool,
    ) -> Result<Self, SourceError> {
        let command = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        let start = Instant::now();
        let is_late = || start.elapsed() > patience.0 || unwanted.load(Ordering::Relaxed);
        let output = output_of(&mut child, &is_late).map_err(|error| match error {
            SourceError::Io(error) if error.kind() == io::ErrorKind::TimedOut => {
                SourceError::TimedOut(patience)
            }
            other => other,
        });
        if output.is_err() && matches!(child.try_wait(), Ok(None)) {
            // It has a group of its own unless it may ask for a passphrase at the terminal.
            let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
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

fn output_of(
    child: &mut Child,
    is_late: &dyn Fn() -> bool,
) -> Result<Zeroizing<Vec<u8>>, SourceError> {
    let output = read_bounded(Output { child, is_late })?;
    loop {
        match child.try_wait()? {
            _ if output.len() > LONGEST_VALUE => return Err(SourceError::TooLong),
            Some(status) if status.success() => return Ok(output),
            Some(status) => return Err(SourceError::Failed(status)),
            None if is_late() => return Err(io::Error::from(io::ErrorKind::TimedOut).into()),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// A child's standard output. It ends with the child, even if a daemon has kept the pipe.
struct Output<'a> {
    child: &'a mut Child,
    is_late: &'a dyn Fn() -> bool,
}

impl Read for Output<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !(self.is_late)() {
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
        for saved in ["a\nkey", "a\nkey\n", "a\r\nkey\r\n", "\u{feff}a\nkey \r\n\r\n"] {
            assert_eq!(Value::new(saved.as_bytes()).unwrap().expose(), "a\nkey");
        }
    }

    #[test]
    fn only_what_ordinary_text_holds_is_common() {
        let is_common = |text: &str| Value::new(text.as_bytes()).unwrap().is_common();
        assert!(
            ["postgres", "Password", "minioadmin", "ADMIN", "12345678", "x7Q!"].map(is_common)
                == [true; 6]
        );
        assert!(
            ["839201748365", "qmaxtuvberol", "aBcDeFgH", "correcthorsebattery"].map(is_common)
                == [false; 4]
        );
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
}
