//! Splits what a client sends into commands. Only those with certain names are held and read whole.
//!
//! The server must see the same commands as the proxy. So this accepts less than Redis does, and a
//! command that was read is written anew.

use secrets::Engine;

use crate::error::DatabaseRefusal;

/// Redis has the same limit on a line.
const MAX_HELD_BYTES: usize = 64 << 10;
const MAX_NAME_LEN: usize = 128;
const MALFORMED: DatabaseRefusal = DatabaseRefusal::Malformed(Engine::Redis);

pub type Command = Vec<Vec<u8>>;

#[derive(Default)]
pub struct Splitter {
    /// What has come of a line, or of a command that is held.
    held: Vec<u8>,
    /// Of a command that is passed on: the arguments whose line is still to come, and the bytes of the
    /// current one.
    arguments_left: usize,
    bytes_left: usize,
}

/// What the bytes at the start of a command are.
enum Start {
    Incomplete,
    /// The command is whole, and has this length.
    Held(Command, usize),
    /// This many bytes pass, and then so many arguments.
    Passed {
        length: usize,
        arguments_left: usize,
    },
}

impl Splitter {
    /// Takes the next bytes. A command whose name `is_held` goes to `on_command`, which writes what
    /// takes its place. All others are appended to `output`.
    pub fn push(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        is_held: fn(&[u8]) -> bool,
        mut on_command: impl FnMut(Command, &mut Vec<u8>),
    ) -> Result<(), DatabaseRefusal> {
        let joined =
            (!self.held.is_empty()).then(|| [&std::mem::take(&mut self.held), input].concat());
        let mut rest = joined.as_deref().unwrap_or(input);
        while !rest.is_empty() {
            let passed = if self.bytes_left > 0 {
                let length = self.bytes_left.min(rest.len());
                self.bytes_left -= length;
                length
            } else if self.arguments_left > 0 {
                let Some((size, length)) = number_line(rest, b'$')? else { break };
                (self.arguments_left, self.bytes_left) = (self.arguments_left - 1, size + 2);
                length
            } else {
                match start_of_command(rest, is_held)? {
                    Start::Incomplete => break,
                    Start::Held(command, length) => {
                        on_command(command, output);
                        rest = &rest[length..];
                        continue;
                    }
                    Start::Passed { length, arguments_left } => {
                        self.arguments_left = arguments_left;
                        length
                    }
                }
            };
            output.extend(&rest[..passed]);
            rest = &rest[passed..];
        }
        self.held = rest.into();
        if self.held.len() > MAX_HELD_BYTES { Err(MALFORMED) } else { Ok(()) }
    }
}

/// Reads one whole command from the start of `bytes`, and returns it with its length.
pub(super) fn first_command(bytes: &[u8]) -> Result<Option<(Command, usize)>, DatabaseRefusal> {
    match start_of_command(bytes, |_| true)? {
        Start::Held(command, length) => Ok(Some((command, length))),
        Start::Passed { length, .. } => Ok(Some((Vec::new(), length))),
        Start::Incomplete if bytes.len() > MAX_HELD_BYTES => Err(MALFORMED),
        Start::Incomplete => Ok(None),
    }
}

pub fn encode<T: AsRef<[u8]>>(command: &[T], output: &mut Vec<u8>) {
    output.extend(format!("*{}\r\n", command.len()).bytes());
    for argument in command.iter().map(AsRef::as_ref) {
        output.extend([format!("${}\r\n", argument.len()).as_bytes(), argument, b"\r\n"].concat());
    }
}

fn start_of_command(bytes: &[u8], is_held: fn(&[u8]) -> bool) -> Result<Start, DatabaseRefusal> {
    if !bytes.starts_with(b"*") {
        return inline_command(bytes, is_held);
    }
    let Some((count, mut length)) = number_line(bytes, b'*')? else { return Ok(Start::Incomplete) };
    let mut command = Vec::new();
    for index in 0..count {
        let Some((size, line)) = number_line(&bytes[length..], b'$')? else {
            return Ok(Start::Incomplete);
        };
        if size > if index == 0 { MAX_NAME_LEN } else { MAX_HELD_BYTES } {
            return Err(MALFORMED);
        }
        let Some(argument) = bytes.get(length + line..length + line + size + 2) else {
            return Ok(Start::Incomplete);
        };
        length += line + size + 2;
        if index == 0 && !is_held(&argument[..size]) {
            return Ok(Start::Passed { length, arguments_left: count - 1 });
        }
        command.push(argument[..size].to_vec());
    }
    Ok(if count == 0 {
        Start::Passed { length, arguments_left: 0 }
    } else {
        Start::Held(command, length)
    })
}

/// A command that is one line of words, as a person types it.
fn inline_command(bytes: &[u8], is_held: fn(&[u8]) -> bool) -> Result<Start, DatabaseRefusal> {
    let Some(end) = memchr::memchr(b'\n', bytes) else { return Ok(Start::Incomplete) };
    let mut words = bytes[..end]
        .split(|byte| b" \t\r".contains(byte))
        .filter(|word| !word.is_empty())
        .peekable();
    let passed = Start::Passed { length: end + 1, arguments_left: 0 };
    match words.peek() {
        _ if bytes[..end].contains(&0) => Err(MALFORMED),
        // Redis would read quotes and escapes in the name.
        Some(name)
            if !name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte)) =>
        {
            Err(MALFORMED)
        }
        Some(name) if is_held(name) => {
            let unquoted = |word: &[u8]| match word {
                [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.to_vec(),
                _ => word.to_vec(),
            };
            Ok(Start::Held(words.map(unquoted).collect(), end + 1))
        }
        _ => Ok(passed),
    }
}

/// Reads a line such as `$12`. Returns the number and the line's length, or `None` if it is incomplete.
fn number_line(bytes: &[u8], mark: u8) -> Result<Option<(usize, usize)>, DatabaseRefusal> {
    let Some((&first, rest)) = bytes.split_first() else { return Ok(None) };
    let digits = &rest[..rest.iter().take(11).take_while(|byte| byte.is_ascii_digit()).count()];
    match &rest[digits.len()..] {
        _ if first != mark || digits.len() > 10 => Err(MALFORMED),
        [b'\r', b'\n', ..] if !digits.is_empty() => {
            let number =
                digits.iter().fold(0, |number, digit| 10 * number + usize::from(digit - b'0'));
            Ok(Some((number, digits.len() + 3)))
        }
        [] | [b'\r'] => Ok(None),
        _ => Err(MALFORMED),
    }
}
