//! Reads and writes git's config format, with `gix-config`. Includes are not followed here.

use std::path::Path;
use std::rc::Rc;

use common::paths;
use gix_config::File;
use gix_config::parse::{EventRef, Events};
use gix_config::value::normalize;

const MAX_FILE_MEGABYTES: u64 = 1;

/// One `key = value` line.
pub struct Setting {
    /// In lower case.
    pub section: Rc<str>,
    /// Shared by the settings of a section, so that a long name costs its memory only once.
    pub subsection: Option<Rc<str>>,
    /// In lower case.
    pub key: String,
    /// With quotes and escapes resolved. A key with no `=` has the value `true`.
    pub value: String,
}

impl Setting {
    /// `section` and `key` must be in lower case.
    pub fn new(section: &str, subsection: Option<&str>, key: &str, value: &str) -> Self {
        let (section, subsection) = (section.into(), subsection.map(Into::into));
        Self { section, subsection, key: key.into(), value: value.into() }
    }

    /// `section.key`. The subsection is left out, as it can be a URL with a token.
    pub fn short_name(&self) -> String {
        format!("{}.{}", self.section, self.key)
    }
}

/// The settings of the file at a real path. A file that is missing, or that git would refuse, has none.
pub fn read(file: &Path) -> Vec<Setting> {
    parse(&paths::read(file, MAX_FILE_MEGABYTES).unwrap_or_default()).unwrap_or_default()
}

/// Returns the settings in the order of the file, or `None` if it is not valid.
pub fn parse(bytes: &[u8]) -> Option<Vec<Setting>> {
    let bytes = blank_stray_carriage_returns(bytes);
    // This reads events, because `File` takes quadratic time to tell `key` from `key =`.
    let (mut section, mut subsection) = (Rc::<str>::from(""), None);
    let (mut key, mut value, mut settings) = (String::new(), None::<Vec<u8>>, Vec::new());
    for event in Events::from_bytes(&bytes, None).ok()?.iter() {
        match event {
            EventRef::SectionHeader { name, subsection_name, .. } => {
                section = name.to_string().to_lowercase().into();
                subsection = subsection_name.map(|name| name.to_string().into());
            }
            EventRef::SectionValueName(name) => key = name.to_string().to_lowercase(),
            EventRef::KeyValueSeparator => value = Some(Vec::new()),
            EventRef::ValueNotDone(part) => value.get_or_insert_default().extend_from_slice(part),
            EventRef::Value(last) | EventRef::ValueDone(last) => {
                let value = value.take().map_or("true".into(), |start| {
                    normalize(&[&start[..], last].concat()).to_string()
                });
                settings.push(Setting {
                    section: section.clone(),
                    subsection: subsection.clone(),
                    key: std::mem::take(&mut key),
                    value,
                });
            }
            EventRef::Comment { .. } | EventRef::Newline(_) | EventRef::Whitespace(_) => {}
        }
    }
    Some(settings)
}

/// Outside quotes, git takes a carriage return that ends no line for white space. gix-config refuses it.
fn blank_stray_carriage_returns(bytes: &[u8]) -> Vec<u8> {
    let (mut bytes, mut is_quoted, mut is_escaped) = (bytes.to_vec(), false, false);
    for at in 0..bytes.len() {
        match bytes[at] {
            b'"' if !is_escaped => is_quoted = !is_quoted,
            b'\n' if !is_escaped => is_quoted = false,
            b'\r' if !is_quoted && bytes.get(at + 1) != Some(&b'\n') => bytes[at] = b' ',
            _ => {}
        }
        is_escaped = bytes[at] == b'\\' && !is_escaped;
    }
    bytes
}

/// Writes settings as a config file.
pub fn write(settings: &[Setting]) -> Option<String> {
    let mut file = File::default();
    for group in settings.chunk_by(|a, b| a.section == b.section && a.subsection == b.subsection) {
        let Setting { section, subsection, .. } = group.first()?;
        let mut written = file.new_section(section, subsection.as_deref().map(Into::into)).ok()?;
        for Setting { key, value, .. } in group {
            written.push(key, value.as_str()).ok()?;
        }
    }
    Some(file.to_string())
}

/// Every value that `section.key` may have, for finding what must be protected.
///
/// An error in one line, such as a merge conflict's marker, must not hide the other lines' values. So
/// in a file that is not valid, each line is read by itself.
pub fn possible_values(file: &Path, section: &str, key: &str) -> Vec<String> {
    let bytes = paths::read(file, MAX_FILE_MEGABYTES).unwrap_or_default();
    if let Some(settings) = parse(&bytes) {
        return values_in(settings, section, key);
    }
    let header = format!("[{section}]\n");
    let read_line = |line: &[u8]| select(&[header.as_bytes(), line].concat(), section, key);
    bytes.split_inclusive(|&byte| byte == b'\n').flat_map(read_line).collect()
}

/// Whether git takes a value for true.
pub fn is_true(value: &str) -> bool {
    gix_config::Boolean::try_from(std::ffi::OsString::from(value)).is_ok_and(Into::into)
}

/// The values of `section.key` in the text of a config.
pub fn select(bytes: &[u8], section: &str, key: &str) -> Vec<String> {
    values_in(parse(bytes).unwrap_or_default(), section, key)
}

fn values_in(settings: Vec<Setting>, section: &str, key: &str) -> Vec<String> {
    settings
        .into_iter()
        .filter(|setting| *setting.section == *section && setting.key == key)
        .map(|setting| setting.value)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_git_reads_them() {
        let text = "\u{feff}[User] Name = \"A \\\"B\\\" # C\" ; a comment\r\n[commit]\r\n\tgpgSign\r\n[core]\nworktree = ../a\\\n b\n";
        assert_eq!(select(text.as_bytes(), "user", "name"), ["A \"B\" # C"]);
        assert_eq!(select(text.as_bytes(), "commit", "gpgsign"), ["true"]);
        assert_eq!(select(text.as_bytes(), "core", "worktree"), ["../a b"]);
        assert_eq!(select(b"[a]\r k = \"b\rc\"", "a", "k"), ["b\rc"]);
        assert!(select(text.as_bytes(), "other", "worktree").is_empty());
    }

    #[test]
    fn a_written_value_cannot_add_a_setting() {
        let value = " a\n[core]\n\thooksPath = \"x\" # \\".to_owned();
        let subsection = Some(Rc::from("gitdir:~/a \"b\"/"));
        let setting = Setting {
            section: "includeif".into(),
            subsection: subsection.clone(),
            key: "path".into(),
            value: value.clone(),
        };
        let read = parse(write(&[setting]).unwrap().as_bytes()).unwrap();
        assert!(
            matches!(&read[..], [only] if only.value == value && only.subsection == subsection)
        );
    }

    #[test]
    fn a_key_with_no_value_is_true_and_an_empty_value_is_empty() {
        assert_eq!(
            select(b"[a]\nk\nk =\nk \nk = \"\"\nk", "a", "k"),
            ["true", "", "true", "", "true"]
        );
    }

    #[test]
    fn no_damage_to_other_lines_hides_a_value() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (text, expected) in [
            (
                "<<<<<<< HEAD\n[submodule \"a\"]\n\tpath = a\n=======\n[submodule \"b\"] path = b\n>>>>>>> other\n",
                &["a", "b"][..],
            ),
            ("[submodule \"a\"]\n\tpath = a\n\r\r\n", &["a"]),
            ("[submodule \"a\"]\r\r\n\tpath = a\r\r\n", &["a"]),
            ("[submodule \"a\"]\n\tpath = a\r \n[submodule \"b\"]\r\tpath = b", &["a", "b"]),
            ("[submodule \"a\"]\n\tpath = a\n[submodule \"b\"]\n\turl = ..\\repos\\x\n", &["a"]),
        ] {
            std::fs::write(&file, text).unwrap();
            let paths = possible_values(&file.path().canonicalize().unwrap(), "submodule", "path");
            assert_eq!(paths, expected, "{text:?}");
        }
    }
}
