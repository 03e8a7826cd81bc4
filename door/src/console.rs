//! Prints messages for the user on standard error.

use std::fmt::Display;
use std::io::{self, Write};

/// Prints a message. Control characters are escaped, since it may quote an agent or a file's name.
pub fn say(message: impl Display) {
    let lines = Vec::from_iter(message.to_string().lines().map(common::text::escape));
    let _ = writeln!(io::stderr(), "sandbox-door: {}", lines.join("\n"));
}
