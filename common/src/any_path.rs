//! Serialises any path as a string, for `#[serde(with = "any_path")]`. Serde by itself refuses a path
//! that is not UTF-8.
//!
//! An ordinary path is written as it is. Any other is written in a readable but lossy form, followed
//! by a NUL and its exact bytes in hex. Files in the state directory use this format.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serializer};

/// Encodes a path so that [`decode`] returns the same bytes.
pub fn encode(path: &Path) -> String {
    match path.to_str() {
        // No file has a NUL in its path, but a path from a text file can. Written as it is, such a
        // path could be decoded as a different one.
        Some(text) if !text.contains('\0') => text.into(),
        _ => format!("{}\0{}", path.display(), hex::encode(path.as_os_str().as_bytes())),
    }
}

/// Reverses [`encode`].
pub fn decode(text: &str) -> PathBuf {
    let bytes = text.rsplit_once('\0').and_then(|(_, bytes)| hex::decode(bytes).ok());
    bytes.map_or_else(|| text.into(), |bytes| OsString::from_vec(bytes).into())
}

/// Serialises a path as its [`encode`]d string.
pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&encode(path))
}

/// Reads what [`serialize`] has written.
pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
    String::deserialize(input).map(|text| decode(&text))
}

/// The same format for an `Option<PathBuf>`.
pub mod optional {
    use serde::Serialize;

    use super::*;

    /// Serialises a path as its [`encode`]d string, and `None` as null.
    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, out: S) -> Result<S::Ok, S::Error> {
        path.as_deref().map(encode).serialize(out)
    }

    /// Reads what [`serialize`] has written.
    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<String>::deserialize(input)?.map(|text| decode(&text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_readable_and_exact() {
        let latin_1 = PathBuf::from(OsString::from_vec(b"/\xe9".into()));
        assert_eq!(encode(Path::new("/café")), "/café");
        assert_eq!(encode(&latin_1), "/\u{fffd}\x002fe9");
        assert_eq!(decode("/\u{fffd}\x002fe9"), latin_1);
    }

    #[test]
    fn a_path_with_a_nul_is_not_decoded_as_another_path() {
        let path = Path::new("/work\x002f657463");
        assert_eq!(decode(&encode(path)), path);
    }
}
