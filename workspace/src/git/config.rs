//! Reads and writes git's config format, with `gix-config`. Includes are not followed here.

use std::path::Path;

use common::paths;
use gix_config::File;
use gix_config::file::Metadata;

const MAX_FILE_MEGABYTES: u64 = 1;
const CONFLICT_MARKERS: [&[u8]; 4] = [b"<<<<<<<", b"|||||||", b"=======", b">>>>>>>"];

/// One `key = value` line.
pub struct Setting {
    /// In lower case.
    pub section: String,
    pub subsection: Option<String>,
    /// In lower case.
    pub key: String,
    /// With quotes and escapes resolved. A key with no `=` has the value `true`.
    pub value: String,
}

/// Returns the settings in the order of the file, or `None` if it is not valid.
pub fn parse(bytes: &[u8]) -> Option<Vec<Setting>> {
    let file = File::from_bytes_no_includes(bytes, Metadata::api(), Default::default()).ok()?;
    let mut settings = Vec::new();
    for section in file.sections() {
        let header = section.header();
        for (key, value) in section.body() {
            let has_no_value =
                value.is_empty() && section.body().value_implicit(&key) == Some(None);
            settings.push(Setting {
                section: header.name().to_string().to_lowercase(),
                subsection: header.subsection_name().map(ToString::to_string),
                key: key.to_lowercase(),
                value: if has_no_value { "true".into() } else { value.to_string() },
            });
        }
    }
    Some(settings)
}

/// Writes settings as a config file.
pub fn write(settings: &[Setting]) -> Option<String> {
    let mut file = File::default();
    for Setting { section, subsection, key, value } in settings {
        file.new_section(section, subsection.clone().map(Into::into))
            .ok()?
            .push(key, value.as_str())
            .ok()?;
    }
    Some(file.to_string())
}

/// The values of `section.key`. A file that is missing, or that git would refuse, has none.
pub fn values(file: &Path, section: &str, key: &str) -> Vec<String> {
    select(&paths::read(file, MAX_FILE_MEGABYTES).unwrap_or_default(), section, key)
}

/// The paths in a `.gitmodules` file. In a merge conflict, those of both sides count.
pub fn submodule_paths(file: &Path) -> Vec<String> {
    let bytes = paths::read(file, MAX_FILE_MEGABYTES).unwrap_or_default();
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let lines =
        lines.filter(|line| !CONFLICT_MARKERS.iter().any(|marker| line.starts_with(marker)));
    select(&Vec::from_iter(lines).concat(), "submodule", "path")
}

/// Whether git takes a value for true.
pub fn is_true(value: &str) -> bool {
    gix_config::Boolean::try_from(std::ffi::OsString::from(value)).is_ok_and(Into::into)
}

fn select(bytes: &[u8], section: &str, key: &str) -> Vec<String> {
    let settings = parse(bytes).unwrap_or_default().into_iter();
    settings
        .filter(|setting| setting.section == section && setting.key == key)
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
        assert!(select(text.as_bytes(), "other", "worktree").is_empty());
    }

    #[test]
    fn a_written_value_cannot_add_a_setting() {
        let value = " a\n[core]\n\thooksPath = \"x\" # \\".to_owned();
        let subsection = Some("gitdir:~/a \"b\"/".to_owned());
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
    fn both_sides_of_a_conflict_name_submodules() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "<<<<<<< HEAD\n[submodule \"a\"]\n\tpath = a\n=======\n[submodule \"b\"]\n\tpath = b\n>>>>>>> other\n";
        std::fs::write(&file, text).unwrap();
        assert_eq!(submodule_paths(&file.path().canonicalize().unwrap()), ["a", "b"]);
    }
}
