//! Works out the name of the file that an editor or a tool has made a copy of.

/// The longest name that Linux allows.
const MAX_NAME_LEN: usize = 255;
/// How many marks a name can have, as `.env.bak.1~` has three.
const MAX_MARKS: usize = 4;

/// What editors and tools append to a name.
const ENDINGS: [&str; 7] =
    [".un~", "~", "___jb_tmp___", "___jb_old___", "___jb_bak___", ".kate-swp", ".vsctmp"];
/// What people and tools append after a `.`, `-` or `_`.
#[rustfmt::skip]
const WORDS: [&str; 17] = [
    "bak", "backup", "bkp", "orig", "old", "new", "save", "tmp", "temp", "copy", "rej", "swp", "swo",
    "swn", "swx", "swap", "crswap",
];
/// What file managers, merge tools and synchronisers put before the extension. The mark lasts up to
/// the next dot.
const INFIXES: [&str; 9] = [
    " copy",
    " - Copy",
    " (",
    "_BACKUP_",
    "_BASE_",
    "_LOCAL_",
    "_REMOTE_",
    ".sync-conflict-",
    ".~",
];

/// A name from which the marks of a copy have been removed. It lives on the stack.
pub(super) struct Original {
    bytes: [u8; MAX_NAME_LEN],
    len: usize,
}

impl Original {
    /// Returns `None` if `name` has no mark of a copy.
    pub fn of(name: &[u8]) -> Option<Self> {
        let mut original = Self { bytes: [0; MAX_NAME_LEN], len: name.len() };
        original.bytes.get_mut(..name.len())?.copy_from_slice(name);
        for _ in 0..MAX_MARKS {
            let Some((start, end)) = find_mark(original.name()) else { break };
            original.bytes.copy_within(end..original.len, start);
            original.len -= end - start;
        }
        (original.len < name.len()).then_some(original)
    }

    /// The names that the file may have. Tools hide a copy with a dot, which may also be the name's own.
    pub fn spellings(&self) -> impl Iterator<Item = &[u8]> {
        let name = self.name();
        let name = name.strip_prefix(b"#").unwrap_or(name);
        [Some(name), name.strip_prefix(b".")].into_iter().flatten()
    }

    fn name(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Returns the start and the end of one mark.
fn find_mark(name: &[u8]) -> Option<(usize, usize)> {
    // Emacs saves `NAME` as `#NAME#`.
    let is_autosave = name.len() > 2 && name.starts_with(b"#") && name.ends_with(b"#");
    let ending = ENDINGS.iter().find(|ending| name.ends_with(ending.as_bytes()));
    let len = ending.map(|ending| ending.len()).or(is_autosave.then_some(1));
    match len.or_else(|| last_word_mark_len(name)) {
        Some(len) => Some((name.len() - len, name.len())),
        None => find_infix(name),
    }
}

/// The length of the last word and its separator, if that word marks a copy.
fn last_word_mark_len(name: &[u8]) -> Option<usize> {
    let at = name.iter().rposition(|byte| b".-_ ".contains(byte)).filter(|at| *at > 0)?;
    let word = &name[at + 1..];
    let letters = word.len() - word.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    // The digits are a date, a process ID or a counter. A merge tool's are part of its infix.
    let is_number = letters == 0 && !name[..at].last()?.is_ascii_uppercase();
    let is_known = WORDS.iter().any(|known| word[..letters].eq_ignore_ascii_case(known.as_bytes()));
    let is_swap = name[0] == b'.' && matches!(word, [b's', b'w', b'a'..=b'p']);
    let is_mark = is_number || is_known || name[at] == b'.' && (is_swap || is_random_ending(word));
    is_mark.then_some(word.len() + 1)
}

/// Whether an extension looks like one that `mkstemp` has made up.
fn is_random_ending(word: &[u8]) -> bool {
    word.len() >= 6
        && word.iter().all(u8::is_ascii_alphanumeric)
        && !word[1..].iter().all(u8::is_ascii_lowercase)
        && !word.starts_with(b"sha")
}

fn find_infix(name: &[u8]) -> Option<(usize, usize)> {
    let starts_infix = |at: &usize| {
        matches!(name[*at], b' ' | b'_' | b'.')
            && INFIXES.iter().any(|infix| name[*at..].starts_with(infix.as_bytes()))
    };
    let start = (1..name.len()).find(starts_infix)?;
    let len = name[start + 1..].iter().take_while(|byte| **byte != b'.').count();
    Some((start, start + 1 + len))
}
