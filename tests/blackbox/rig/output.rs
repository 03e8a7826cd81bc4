//! What a command left behind.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

#[derive(Debug)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let status = output.status.code().unwrap_or_else(|| -output.status.signal().unwrap());
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Standard output without the white space at its end, once the command has succeeded.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout.trim_end().to_owned()
    }

    /// Sandbox has failed by itself, with these words, and nothing was run.
    #[track_caller]
    pub fn refused(&self, words: &str) {
        assert!(
            self.status == 125 && self.stdout.is_empty() && self.stderr.contains(words),
            "no {words:?} in {self:#?}"
        );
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
