//! Follows what the command tells the user's terminal about pasting.
//!
//! A program can set the clipboard through its terminal. If it puts the path of a private image
//! there, the user's next paste looks like a drop of that file. So such text is remembered.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// How much of one sequence is read, and how much copied text is remembered.
const MAX_BYTES: usize = 1 << 20;
const MAX_PARAMETERS_LEN: usize = 64;
/// A terminal may wrap a longer number around to 52, as tmux does.
const MAX_OSC_DIGITS: usize = 5;
/// The starts of other terminals' own commands for the clipboard, whose text is not decoded.
const OTHER_COPY_COMMANDS: [&str; 3] = ["5522;", "1337;Copy", "50;Copy"];

#[derive(Default)]
pub struct OutputScanner {
    state: State,
    /// The current sequence, without its start.
    sequence: Vec<u8>,
    takes_pastes: bool,
    /// The last two bytes.
    recent: [u8; 2],
    /// Whether a DCS is open, whose content tmux or GNU screen may pass on to the terminal.
    is_in_dcs: bool,
    /// The [`skeleton`] of all that the command has put on the clipboard.
    copied: Vec<u8>,
    /// The same of each copy that was cut off. The rest may have followed in a later DCS.
    starts: Vec<Vec<u8>>,
    copied_bytes: usize,
    has_copied_unknown_text: bool,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    /// After the first byte of a UTF-8 character that may be an 8-bit control.
    AfterC2,
    Escape,
    Csi,
    Osc,
    /// After an escape that has ended a copy, which is whole only if a backslash follows.
    EscapeAfterCopy,
}

impl OutputScanner {
    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.state = self.next_state(byte);
            // For tmux, a doubled escape is a part of the content.
            self.is_in_dcs &=
                !(matches!(self.recent, [before, 0x1b] if before != 0x1b) && byte == b'\\');
            self.recent = [self.recent[1], byte];
        }
    }

    /// Whether the command has turned bracketed paste on.
    pub fn takes_pastes(&self) -> bool {
        self.takes_pastes
    }

    /// Whether the command may have put `pasted` on the clipboard.
    pub fn may_have_copied(&self, pasted: &str) -> bool {
        let pasted = skeleton(pasted.as_bytes());
        self.has_copied_unknown_text
            || memchr::memmem::find(&self.copied, &pasted).is_some()
            || self.starts.iter().any(|start| pasted.starts_with(start))
    }

    fn next_state(&mut self, byte: u8) -> State {
        match (self.state, byte) {
            (State::Osc, 0x07 | 0x18 | 0x1a | 0x1b | 0x80..) => {
                let text = self.end_osc(byte).filter(|_| byte != 0x07);
                let may_be_whole = text.is_some() && byte == 0x1b && !self.is_in_dcs;
                self.starts.extend(text);
                self.state = State::Text;
                if may_be_whole { State::EscapeAfterCopy } else { self.next_state(byte) }
            }
            (State::EscapeAfterCopy, _) => {
                self.starts.pop_if(|_| byte == b'\\');
                self.state = State::Escape;
                self.next_state(byte)
            }
            (State::Escape, b'P') | (State::AfterC2, 0x90) => {
                self.is_in_dcs = true;
                State::Text
            }
            (_, 0x1b) => State::Escape,
            (_, 0xc2) => State::AfterC2,
            // Terminals skip other controls within a sequence.
            (State::Escape | State::Csi | State::Osc, ..0x20 | 0x7f) => self.state,
            (State::Escape, b']') | (State::AfterC2, 0x9d) => self.begin(State::Osc),
            (State::Escape, b'[') => self.begin(State::Csi),
            (State::Osc, _) => self.collect(byte, MAX_BYTES),
            (State::Csi, ..0x40) => self.collect(byte, MAX_PARAMETERS_LEN),
            (State::Csi, b'h' | b'l') => {
                let modes = self.sequence.strip_prefix(b"?").unwrap_or_default();
                if modes.split(|&byte| byte == b';').any(|mode| mode == b"2004") {
                    self.takes_pastes = byte == b'h';
                }
                State::Text
            }
            _ => State::Text,
        }
    }

    fn begin(&mut self, state: State) -> State {
        self.sequence.clear();
        state
    }

    fn collect(&mut self, byte: u8, max_len: usize) -> State {
        let is_leading_zero = byte == b'0' && self.sequence.is_empty();
        if self.sequence.len() < max_len && !is_leading_zero {
            self.sequence.push(byte);
        }
        self.state
    }

    /// Returns the [`skeleton`] of what the sequence has copied. `end` is the byte that has ended it.
    fn end_osc(&mut self, end: u8) -> Option<Vec<u8>> {
        let starts_with = |start: &&str| self.sequence.starts_with(start.as_bytes());
        let digits = self.sequence.iter().take_while(|byte| byte.is_ascii_digit()).count();
        // A terminal may skip a byte that is not ASCII, and read on.
        let may_go_on = end >= 0x80 && (digits == self.sequence.len() || starts_with(&"52;"));
        self.has_copied_unknown_text |=
            digits > MAX_OSC_DIGITS || may_go_on || OTHER_COPY_COMMANDS.iter().any(starts_with);
        let data = self.sequence.strip_prefix(b"52;")?.splitn(2, |&byte| byte == b';').nth(1);
        if data == Some(b"?") {
            return None;
        }
        self.copied_bytes += self.sequence.len();
        let text = data.and_then(|data| STANDARD.decode(data).ok());
        let text = text.filter(|_| self.copied_bytes < MAX_BYTES).map(|text| skeleton(&text));
        self.has_copied_unknown_text |= text.is_none();
        self.copied.extend(text.iter().flatten());
        text
    }
}

/// The ASCII letters and digits of `text`. Terminals drop or replace other characters in a paste.
fn skeleton(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(u8::is_ascii_alphanumeric).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATH: &str = "/home/me/scan.png";

    fn after(output: &str) -> OutputScanner {
        let mut scanner = OutputScanner::default();
        output.as_bytes().chunks(1).for_each(|byte| scanner.push(byte));
        scanner
    }

    #[test]
    fn a_path_that_the_command_has_copied_is_known_in_any_form() {
        let data = STANDARD.encode(format!("{PATH}\n"));
        for output in [
            format!("\x1b]52;c;{data}\x07"),
            format!("\x1b\n]005\r2;;{data}\x1b\\"),
            format!("\u{9d}52;c;{data}\u{9c}"),
            format!("\x1bPtmux;\x1b\x1b]52;c;{data}\x07\x1b\\"),
            format!("\x1bP\x1b]52;c;{}\x1b\\\x1bP{}\x07\x1b\\", &data[..8], &data[8..]),
            format!("\x1b]52;c;!{data}\x07"),
            format!("\x1b]4294967348;c;{data}\x07"),
            format!("\x1b]52;c;?é{data}\x07"),
            format!("\x1b]52;c;\x1bx{data}\x07"),
            format!("\x1b]52;c;{data}\x1b"),
            format!("\x1bPtmux;\x1b\x1b\\\x1b\x1b]52;c;\x1b\\\x1bPtmux;{data}\x07\x1b\\"),
            format!("\x1b]1337;Copy=:{data}\x07"),
        ] {
            assert!(after(&output).may_have_copied(PATH), "{output:?}");
        }
    }

    #[test]
    fn other_copies_and_titles_do_not_stop_a_drop() {
        let output =
            format!("\x1b]52;c;{}\x07\x1b]52;c;?\x07\x1b]0;{PATH}\x07", STANDARD.encode("ls"));
        assert!(!after(&output).may_have_copied(PATH));
        for data in ["", "你好", "}", "h"].map(|text| STANDARD.encode(text)) {
            for output in [
                format!("\x1b]52;c;{data}\x07\x1b]0;é\x07"),
                format!("\x1bP+q4d73\x1b\\\x1b]52;c;{data}\x1b\\"),
                format!("\x1bPtmux;\x1b\x1b]52;c;{data}\x07\x1b\\"),
            ] {
                assert!(!after(&output).may_have_copied(PATH), "{output:?}");
            }
        }
    }

    #[test]
    fn bracketed_paste_is_followed() {
        assert!(after("\x1b[?1004;2004h\x1b[?25l").takes_pastes());
        assert!(!after("\x1b[?2004h\x1b[?2004l").takes_pastes());
    }
}
