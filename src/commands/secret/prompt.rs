//! Asks for a value at the terminal, unseen.
//!
//! The usual password prompt reads one line of at most 4095 bytes. It would cut a long token short,
//! and leave the other lines of a pasted key for the shell to run and keep in its history.

use std::io::{self, Write, stderr, stdin};
use std::os::fd::AsFd;

use anyhow::{Result, bail};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};

/// What comes this soon after a line's end, in milliseconds, is part of the same paste.
const PASTE_GAP: u8 = 100;

pub fn hidden(question: &str) -> Result<Vec<u8>> {
    let usual = tcgetattr(stdin())?;
    let mut raw = usual.clone();
    // Ctrl-C comes as a byte, so that the terminal is always put back.
    raw.local_flags.remove(LocalFlags::ECHO | LocalFlags::ICANON | LocalFlags::ISIG);
    raw.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
    tcsetattr(stdin(), SetArg::TCSANOW, &raw)?;
    let typed = write!(stderr(), "{question}").and_then(|()| read());
    tcsetattr(stdin(), SetArg::TCSAFLUSH, &usual)?;
    writeln!(stderr())?;
    match typed? {
        Some(typed) => Ok(typed),
        None => bail!("cancelled"),
    }
}

/// `None` after Ctrl-C.
fn read() -> io::Result<Option<Vec<u8>>> {
    let (input, mut typed, mut byte) = (stdin(), Vec::new(), [0]);
    let more_comes = || poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], PASTE_GAP);
    while nix::unistd::read(&input, &mut byte)? == 1 {
        match byte {
            [0x03] => return Ok(None),
            [0x04] => break,
            // Backspace takes a whole character, and Ctrl-U all.
            [0x08 | 0x7f] => while typed.pop().is_some_and(|last| last & 0xc0 == 0x80) {},
            [0x15] => typed.clear(),
            [b'\n'] if more_comes()? == 0 => break,
            _ => typed.extend(byte),
        }
    }
    Ok(Some(typed))
}
