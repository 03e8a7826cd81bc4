//! Writes any path as a JSON string, for `#[serde(with = "any_path")]`.
//!
//! A path that is UTF-8 is written as it is. Any other is written readably, followed by a NUL, which
//! no path has, and its bytes in hex.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serializer};

pub fn encode(path: &Path) -> String {
    let with_bytes = || format!("{}\0{}", path.display(), hex::encode(path.as_os_str().as_bytes()));
    path.to_str().map_or_else(with_bytes, Into::into)
}

pub fn decode(text: &str) -> PathBuf {
    let bytes = text.split_once('\0').and_then(|(_, bytes)| hex::decode(bytes).ok());
    bytes.map_or_else(|| text.into(), |bytes| OsString::from_vec(bytes).into())
}

pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&encode(path))
}

pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
    String::deserialize(input).map(|text| decode(&text))
}

pub mod optional {
    use serde::Serialize;

    use super::*;

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, out: S) -> Result<S::Ok, S::Error> {
        path.as_deref().map(encode).serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<String>::deserialize(input)?.map(|text| decode(&text)))
    }
}
