//! A finished command's status and output, and assertions about them.

use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command, Stdio};
use std::thread;

#[derive(Debug)]
pub struct Output {
    /// The exit code, or the negated number of the signal that killed the command.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs a command to its end. Its output is also copied to this process's standard output as it
    /// arrives. That transcript lets a test that hangs show what the command had printed.
    pub(super) fn record(command: &mut Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let stderr = thread::spawn(|| read_and_echo(stderr));
        let (stdout, stderr) = (read_and_echo(stdout), stderr.join().unwrap());
        process::Output { status: child.wait().unwrap(), stdout, stderr }.into()
    }

    /// Asserts that the command succeeded. Returns its standard output, without trailing white space.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout.trim_end().to_owned()
    }

    /// Standard error, without the summary's last lines, which count the changed files.
    pub fn messages(&self) -> &str {
        self.stderr.split("sandbox: changed ").next().unwrap()
    }

    /// Asserts that sandbox itself failed (status 125) with this message, and ran nothing.
    #[track_caller]
    pub fn refused(&self, message: &str) {
        assert!(
            self.status == 125 && self.stdout.is_empty() && self.stderr.contains(message),
            "no {message:?} in {self:#?}"
        );
    }
}

impl From<process::Output> for Output {
    fn from(output: process::Output) -> Self {
        let status = output.status.code().unwrap_or_else(|| -output.status.signal().unwrap());
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

fn read_and_echo(mut pipe: impl Read) -> Vec<u8> {
    let (mut bytes, mut buffer) = (Vec::new(), [0; 1 << 16]);
    loop {
        let length = pipe.read(&mut buffer).unwrap();
        if length == 0 {
            return bytes;
        }
        bytes.extend(&buffer[..length]);
        let mut transcript = io::stdout().lock();
        transcript.write_all(&buffer[..length]).and_then(|()| transcript.flush()).unwrap();
    }
}

/// Asserts that a text contains another.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $part:expr) => {{
        let (text, part) = (&$text, &$part);
        assert!(text.contains(&part[..]), "no {part:?} in:\n{text}");
    }};
}
