//! STUB: knows key files by name and by content, and masks them. It does no I/O.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

/// A file with a [common name](Kind::is_common_name) that is larger than this is no key file.
pub const MAX_COMMON_NAME_BYTES: u64 = 64 << 10;

/// A sort of key file. It is displayed as in "a dotenv file".
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind(u8);

/// What becomes of one named value in a file of settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    /// It stays, whatever it looks like.
    Keep,
    /// It is replaced, whatever it looks like, and even if it is empty.
    Replace,
    /// It stays only if it is plainly no secret.
    ByLooks,
}

/// The caller's say in the masking of one file.
pub trait Placeholders {
    /// Decides on the setting `name`, whose whole value is `value`.
    fn treatment(&self, name: &str, value: &str) -> Treatment;
    /// The text that takes the place of `value`, which is the setting `name` or the secret part of it.
    fn placeholder(&self, name: &str, value: &str) -> String;
}

impl Kind {
    /// A config of git's. Most of its values stay: only the tokens are replaced.
    pub const GIT_CONFIG: Self = Self(0);

    /// Whether most files of this name hold no key, as with `*.json`.
    pub fn is_common_name(self) -> bool {
        self.0 == 2
    }

    /// Whether the file sets environment variables.
    pub fn is_dotenv(self) -> bool {
        self.0 == 1
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("STUB")
    }
}

/// Whether [`kind_of`] could know a path with this last name. It runs for each open and `stat`.
pub fn is_candidate_name(name: &OsStr) -> bool {
    kind_of(name.as_ref()).is_some()
}

/// The sort of key file that a path's names suggest.
pub fn kind_of(path: &Path) -> Option<Kind> {
    let name = path.file_name()?.to_str()?;
    if name.starts_with(".env") && name != ".env.example" {
        return Some(Kind(1));
    }
    name.ends_with(".json").then_some(Kind(2))
}

/// Returns the content with its keys replaced, or `None` if it holds none.
pub fn mask(kind: Kind, bytes: &[u8], placeholders: &dyn Placeholders) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(bytes);
    let line = |line: &str| match line.split_once('=') {
        Some((name, value)) if kind.0 == 1 && value.len() > 8 => {
            format!("{name}={}\n", placeholders.placeholder(name, value))
        }
        _ => line.to_owned(),
    };
    Some(String::from_iter(text.split_inclusive('\n').map(line)).into_bytes())
        .filter(|masked| masked != text.as_bytes())
}
