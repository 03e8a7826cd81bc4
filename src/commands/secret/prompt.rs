//! Asks for a value at the terminal, without echoing it.
//!
//! The usual password prompt reads one line of at most 4095 bytes. It would cut a long token short,
//! and leave the other lines of a pasted key for the shell to run and keep in its history.

use std::io::{self, Write, stderr, stdin};
use std::os::fd::AsFd;

use anyhow::{Result, bail};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, tcgetattr, tcsetattr};

/// Input that comes this soon after a newline is part of the same paste.
const PASTE_GAP_MILLISECONDS: u8 = 100;

const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
const CTRL_U: u8 = 0x15;
const BACKSPACE: u8 = 0x08;
const DELETE: u8 = 0x7f;

pub fn read_hidden(question: &str) -> Result<Vec<u8>> {
    let original = tcgetattr(stdin())?;
    let mut raw = original.clone();
    // Without ISIG, Ctrl-C arrives as a byte and not as a signal, so the modes are always restored.
    raw.local_flags.remove(LocalFlags::ECHO | LocalFlags::ICANON | LocalFlags::ISIG);
    raw.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
    tcsetattr(stdin(), SetArg::TCSANOW, &raw)?;
    let typed = write!(stderr(), "{question}").and_then(|()| read());
    tcsetattr(stdin(), SetArg::TCSAFLUSH, &original)?;
    writeln!(stderr())?;
    match typed? {
        Some(typed) => Ok(typed),
        None => bail!("cancelled"),
    }
}

/// Reads up to Ctrl-D, or a newline that ends the input. Returns `None` after Ctrl-C.
fn read() -> io::Result<Option<Vec<u8>>> {
    let (input, mut typed, mut byte) = (stdin(), Vec::new(), [0]);
    let more_comes =
        || poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], PASTE_GAP_MILLISECONDS);
    while nix::unistd::read(&input, &mut byte)? == 1 {
        match byte {
            [CTRL_C] => return Ok(None),
            [CTRL_D] => break,
            // Backspace removes a whole UTF-8 character.
            [BACKSPACE | DELETE] => while typed.pop().is_some_and(|last| last & 0xc0 == 0x80) {},
            [CTRL_U] => typed.clear(),
            [b'\n'] if more_comes()? == 0 => break,
            _ => typed.extend(byte),
        }
    }
    Ok(Some(typed))
}
