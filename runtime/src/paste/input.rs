//! Finds the user's gestures in what the user's terminal sends.
//!
//! The command has no way to that terminal but its output. It can still make the terminal send
//! something, by asking it a question. Most replies hold only numbers. Those that can repeat the
//! command's own text, such as a window's title, are *control strings*. A faulty terminal may let
//! that text end the string early. So from the start of a control string on, nothing is a gesture
//! until the terminal has been silent for a while.

use std::ops::Range;
use std::time::{Duration, Instant};

/// A terminal in bracketed paste mode sends this before pasted text.
pub const PASTE_START: &[u8] = b"\x1b[200~";
/// It sends this after the text.
pub const PASTE_END: &[u8] = b"\x1b[201~";
const ESCAPE: u8 = 0x1b;
const CTRL_V: u8 = 0x16;
/// The silence that ends a terminal's reply.
const REPLY_TIMEOUT: Duration = Duration::from_millis(250);

/// Something that the user did, and that may be about an image.
#[derive(Debug, PartialEq)]
pub enum Gesture<'a> {
    /// Ctrl-V.
    PasteKey,
    /// The terminal's own paste of this text, as after a drop.
    Paste(&'a str),
}

#[derive(Default)]
pub struct InputScanner {
    /// The latest bytes, as a sequence can be split between two reads.
    recent: [u8; PASTE_END.len()],
    is_in_paste: bool,
    /// When the latest input was forwarded, if that may have been part of a reply.
    last_reply: Option<Instant>,
}

impl InputScanner {
    /// Returns the gestures in `keys`, each with its place. Of several Ctrl-V, only the first counts.
    pub fn scan<'a>(&mut self, keys: &'a [u8], now: Instant) -> Vec<(Range<usize>, Gesture<'a>)> {
        let mut is_reply = has_8_bit_control(keys)
            || self.last_reply.is_some_and(|time| now.duration_since(time) < REPLY_TIMEOUT);
        let (mut found, mut text_start) = (Vec::new(), None);
        for (index, &byte) in keys.iter().enumerate() {
            self.recent.rotate_left(1);
            self.recent[PASTE_END.len() - 1] = byte;
            // The starts of DCS, SOS, OSC, PM and APC.
            is_reply |= matches!(self.recent, [.., ESCAPE, b'P' | b'X' | b']' | b'^' | b'_'])
                && !is_colour_reply(&keys[index..]);
            if self.recent == PASTE_START {
                (self.is_in_paste, text_start) = (true, Some(index + 1));
            } else if self.recent == PASTE_END {
                self.is_in_paste = false;
                found.extend(text_start.take().and_then(|start| paste(keys, start, index + 1)));
            } else if !self.is_in_paste
                && let Some(length) = paste_key_length(&keys[index..])
                && !found.iter().any(|(_, gesture)| *gesture == Gesture::PasteKey)
            {
                found.push((index..index + length, Gesture::PasteKey));
            }
        }
        self.last_reply = is_reply.then_some(now);
        if is_reply { Vec::new() } else { found }
    }

    /// Call it when the keys are written. The command can delay that by not reading, and such a
    /// wait is no silence of the terminal's.
    pub fn note_forwarded(&mut self, now: Instant) {
        self.last_reply = self.last_reply.and(Some(now));
    }
}

/// Whether `keys` has the start of a paste and not its end.
pub fn ends_within_paste(keys: &[u8]) -> bool {
    let last = |marker: &[u8]| keys.windows(marker.len()).rposition(|window| window == marker);
    last(PASTE_START) > last(PASTE_END)
}

fn paste(keys: &[u8], text_start: usize, end: usize) -> Option<(Range<usize>, Gesture<'_>)> {
    let text = str::from_utf8(&keys[text_start..end - PASTE_END.len()]).ok()?;
    Some((text_start.checked_sub(PASTE_START.len())?..end, Gesture::Paste(text)))
}

/// Whether a reply, after its escape, gives a default colour or one of the palette. It repeats no
/// text, and an agent may ask for it whenever its window gets the focus, which is just before a paste.
fn is_colour_reply(reply: &[u8]) -> bool {
    match Vec::from_iter(reply.splitn(3, |&byte| byte == b';'))[..] {
        [b"]10" | b"]11", colour, ..] => colour.starts_with(b"rgb:"),
        [b"]4", index, colour] => {
            index.iter().all(u8::is_ascii_digit) && colour.starts_with(b"rgb:")
        }
        _ => false,
    }
}

/// The command can ask for replies that start with one such byte, in place of an escape sequence.
fn has_8_bit_control(keys: &[u8]) -> bool {
    keys.utf8_chunks().any(|chunk| {
        chunk.invalid().iter().any(|byte| (0x80..0xa0).contains(byte))
            || chunk.valid().contains(|c| ('\u{80}'..'\u{a0}').contains(&c))
    })
}

/// If `keys` starts with a press of Ctrl-V, its length. Agents turn on kitty's keyboard protocol or
/// xterm's `modifyOtherKeys`, which have their own forms of it.
fn paste_key_length(keys: &[u8]) -> Option<usize> {
    const CTRL: u32 = 4;
    const LOCKS: u32 = 64 | 128;
    if keys.first() == Some(&CTRL_V) {
        return Some(1);
    }
    let rest = keys.strip_prefix(b"\x1b[")?;
    let length = rest.iter().position(|byte| !matches!(byte, b'0'..=b';'))?;
    let fields = Vec::from_iter(str::from_utf8(&rest[..length]).ok()?.split(';'));
    let (key, modifiers) = match (rest[length], &fields[..]) {
        // The key may be followed by its shifted form, and by its place in the US layout.
        (b'u', [key, modifiers, ..]) => (key.rsplit(':').next()?, modifiers.trim_end_matches(":1")),
        (b'~', ["27", modifiers, key]) => (*key, *modifiers),
        _ => return None,
    };
    let modifiers = modifiers.parse::<u32>().ok()?.checked_sub(1)?;
    (key == "118" && modifiers & !LOCKS == CTRL).then_some(length + 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(keys: &[u8]) -> Option<(Range<usize>, Gesture<'_>)> {
        InputScanner::default().scan(keys, Instant::now()).pop()
    }

    #[test]
    fn only_a_press_of_ctrl_v_is_the_paste_key() {
        let presses =
            ["\x16", "\x1b[118;5u", "\x1b[118;133:1u", "\x1b[1084::118;5u", "\x1b[27;5;118~"];
        for key in presses {
            let keys = format!("\x1b[I{key}é");
            assert_eq!(scan(keys.as_bytes()), Some((3..3 + key.len(), Gesture::PasteKey)));
        }
        for key in ["v", "\x1b[118u", "\x1b[118;5:3u", "\x1b[118;6u", "\x1b[?118;5u", "\x1b[118;5R"]
        {
            assert_eq!(scan(key.as_bytes()), None, "{key:?}");
        }
    }

    #[test]
    fn no_split_of_a_reply_or_of_pasted_text_is_the_paste_key() {
        let inputs: [&[u8]; 5] = [
            b"\x1b]l\x16\x1b\\",
            b"\x1bP0$r\x1b\\\x16",
            b"\x9dl\x9c\x16",
            b"\xc2\x90\x16",
            b"\x1b[200~\x16\x1b[201~",
        ];
        for (input, split) in
            inputs.iter().flat_map(|input| (0..input.len()).map(move |at| (input, at)))
        {
            let (mut scanner, now) = (InputScanner::default(), Instant::now());
            for part in [&input[..split], &input[split..]] {
                assert!(!matches!(scanner.scan(part, now).pop(), Some((_, Gesture::PasteKey))));
            }
            assert!(
                scanner.scan(b"\x16", now + REPLY_TIMEOUT).pop().is_some(),
                "{input:?} {split}"
            );
        }
    }

    #[test]
    fn a_reply_about_colours_does_not_stop_a_gesture() {
        assert!(scan(b"\x1b]11;rgb:0000/0000/0000\x1b\\\x16").is_some());
        assert!(scan(b"\x1b]4;15;rgb:0/0/0\x1b\\\x16").is_some());
        assert!(scan(b"\x1b]4;\x07\x16;rgb:0/0/0\x1b\\").is_none());
        assert!(scan(b"\x1b]l\x1b]11;rgb:0000/0000/0000\x1b\\\x16").is_none());
    }

    #[test]
    fn a_command_that_does_not_read_cannot_end_a_reply() {
        let (mut scanner, now) = (InputScanner::default(), Instant::now());
        scanner.scan(b"\x1b]l", now);
        scanner.note_forwarded(now + 10 * REPLY_TIMEOUT);
        assert_eq!(scanner.scan(b"\x1b[200~/a.png\x1b[201~", now + 10 * REPLY_TIMEOUT), []);
    }
}
