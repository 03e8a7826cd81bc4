//! The list of a project's masked files, which each run leaves for the next.
//!
//! A run masks these files before it starts. The list also has the key files that no name gives away any
//! more, such as `config/database.yml` after its directory was renamed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

const FILE: &str = "masked.json";

/// Each file's real path, with the path whose name says what kind of key file it is.
pub(crate) type Known = BTreeMap<PathBuf, PathBuf>;

/// `records` is a directory such as [`State::private_files`](common::state::State::private_files).
pub(crate) fn read(records: &Path) -> Known {
    serde_json::from_slice(&fs::read(records.join(FILE)).unwrap_or_default()).unwrap_or_default()
}

pub(crate) fn write(records: &Path, known: &Known) -> io::Result<()> {
    crate::private::write_record(&records.join(FILE), &serde_json::to_vec(known)?)
}

/// Adds the list in `from` to that in `to`.
pub(crate) fn merge(from: &Path, to: &Path) -> io::Result<()> {
    let (mut known, before) = (read(from), read(to));
    known.extend(before.clone());
    if known == before { Ok(()) } else { write(to, &known) }
}
