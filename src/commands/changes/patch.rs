//! Prints a change to one file as `git diff` does. What git has no form for is a line that starts with `#`.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use common::text::{escape, escape_path};
use workspace::checkpoints::{Body, FileChange, FileKind, FileStatus, Hunk, Line, Patch};

const BOLD: &str = "\x1b[1m";
const RED: &str = "\x1b[31m";
const GREEN: &str = "\x1b[32m";
const CYAN: &str = "\x1b[36m";
const RESET: &str = "\x1b[0m";

pub struct Printer<'a> {
    pub out: &'a mut dyn Write,
    pub has_colours: bool,
    /// Whether lines are printed byte for byte, even those that a terminal would obey.
    pub is_raw: bool,
}

impl Printer<'_> {
    pub fn file(&mut self, file: &FileChange, patch: &Patch) -> io::Result<()> {
        let [old_mode, new_mode] = file.modes();
        let type_bits = match file.kind {
            FileKind::File => 0o100000,
            FileKind::Link => 0o120000,
            other => {
                let what = match old_mode.zip(new_mode) {
                    Some((old, new)) => format!("changed the mode from {old:o} to {new:o} of"),
                    None => format!("{:?}", file.status).to_lowercase(),
                };
                return self.heading(&format!(
                    "# {what} the {} {}",
                    format!("{other:?}").to_lowercase(),
                    display_name(file)
                ));
            }
        };
        let [old_mode, new_mode] = [old_mode, new_mode].map(|mode| {
            Some(type_bits | mode.filter(|_| file.kind == FileKind::File).unwrap_or(0))
                .filter(|_| mode.is_some())
        });
        let old_path = file.renamed_from.as_ref().map_or(&file.path, |(from, _)| from);
        let (a, b) = (quoted("a/", old_path), quoted("b/", &file.path));
        if patch.is_masked {
            self.heading(&format!("# the keys in {} are masked", escape_path(&file.path)))?;
        }
        self.heading(&format!("diff --git {a} {b}"))?;
        match (old_mode, new_mode) {
            (None, Some(new)) => self.heading(&format!("new file mode {new:o}"))?,
            (Some(old), None) => self.heading(&format!("deleted file mode {old:o}"))?,
            (Some(old), Some(new)) if old != new => {
                self.heading(&format!("old mode {old:o}\nnew mode {new:o}"))?
            }
            _ => {}
        }
        if let Some((from, similarity)) = &file.renamed_from {
            let (from, to) = (quoted("", from), quoted("", &file.path));
            self.heading(&format!(
                "similarity index {similarity}%\nrename from {from}\nrename to {to}"
            ))?;
        }
        let a = if file.status == FileStatus::Added { "/dev/null" } else { &a };
        let b = if file.status == FileStatus::Deleted { "/dev/null" } else { &b };
        match &patch.body {
            Body::Text(hunks) if hunks.is_empty() => Ok(()),
            Body::Text(hunks) => {
                // The tab tells `patch` where a name with spaces ends.
                let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
                self.heading(&format!("--- {a}{}\n+++ {b}{}", end(a), end(b)))?;
                hunks.iter().try_for_each(|hunk| self.hunk(hunk))
            }
            Body::Binary | Body::TooLarge => writeln!(self.out, "Binary files {a} and {b} differ"),
            Body::Unsaved => writeln!(
                self.out,
                "Files {a} and {b} differ, and the checkpoints had no room for one"
            ),
        }
    }

    /// The caller has escaped the text.
    pub fn heading(&mut self, text: &str) -> io::Result<()> {
        text.split('\n').try_for_each(|line| {
            self.styled(BOLD, line.as_bytes()).and_then(|()| writeln!(self.out))
        })
    }

    /// Ends a line of `--stat` with this many plus and minus signs.
    pub fn bar(&mut self, [added, removed]: [usize; 2]) -> io::Result<()> {
        self.styled(GREEN, &vec![b'+'; added])?;
        self.styled(RED, &vec![b'-'; removed])?;
        writeln!(self.out)
    }

    fn hunk(&mut self, Hunk { old, new, lines }: &Hunk) -> io::Result<()> {
        let [old, new] =
            [old, new].map(
                |(start, len)| if *len == 1 { start.to_string() } else { format!("{start},{len}") },
            );
        self.styled(CYAN, format!("@@ -{old} +{new} @@").as_bytes())?;
        writeln!(self.out)?;
        for Line { sign, text } in lines {
            let line_break =
                [&b"\r\n"[..], b"\n"].into_iter().find(|ending| text.ends_with(ending));
            let text = &text[..text.len() - line_break.map_or(0, <[u8]>::len)];
            let shown =
                [&[*sign as u8], &*if self.is_raw { text.into() } else { safe(text) }].concat();
            match sign {
                '+' => self.styled(GREEN, &shown),
                '-' => self.styled(RED, &shown),
                _ => self.out.write_all(&shown),
            }?;
            self.out.write_all(line_break.unwrap_or(b"\n\\ No newline at end of file\n"))?;
        }
        Ok(())
    }

    fn styled(&mut self, style: &str, text: &[u8]) -> io::Result<()> {
        let [style, reset] = if self.has_colours { [style, RESET] } else { [""; 2] };
        self.out.write_all(&[style.as_bytes(), text, reset.as_bytes()].concat())
    }
}

/// A file's path for a list. A rename has both paths, and a directory ends in a slash.
pub fn display_name(file: &FileChange) -> String {
    let from = file.renamed_from.as_ref().map(|(from, _)| format!("{} => ", escape_path(from)));
    let path = if file.path.as_os_str().is_empty() { ".".into() } else { escape_path(&file.path) };
    format!(
        "{}{path}{}",
        from.unwrap_or_default(),
        if file.kind == FileKind::Directory { "/" } else { "" }
    )
}

/// Escapes all that a terminal would obey or hide, except tabs. Bytes that are not UTF-8 are shown in hex.
fn safe(line: &[u8]) -> Vec<u8> {
    let mut shown = String::new();
    for chunk in line.utf8_chunks() {
        shown += &Vec::from_iter(chunk.valid().split('\t').map(escape)).join("\t");
        shown.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    shown.into()
}

/// Quotes a path as git does, if it has anything but ordinary characters.
fn quoted(prefix: &str, path: &Path) -> String {
    match path.to_str().filter(|text| escape(text) == *text && !text.contains(['"', '\\'])) {
        Some(text) => format!("{prefix}{text}"),
        None => {
            let escaped = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
                b'"' | b'\\' | b'\t' | b'\n' | b'\r' => byte.escape_ascii().to_string(),
                b' '..=b'~' => char::from(byte).into(),
                _ => format!("\\{byte:03o}"),
            });
            format!("\"{prefix}{}\"", String::from_iter(escaped))
        }
    }
}
