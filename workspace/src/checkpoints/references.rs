//! Reads git's references, loose and packed, from stored files.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::entry::Entry;
use super::error::{CheckpointError, Result};
use super::merge::lines;
use super::store::Store;

pub(super) const PACKED: &str = "packed-refs";
const MAX_PACKED_BYTES: u64 = 256 << 20;
const MAX_LOOSE_BYTES: u64 = 4096;

/// Each reference's name with its text, which is an object's ID or `ref: NAME`.
pub(super) type References = BTreeMap<PathBuf, String>;

/// The text of a loose reference or of `HEAD`, if it is valid.
pub(super) fn loose(store: &Store, file: Option<&Entry>) -> Result<Option<String>> {
    let text =
        store.read_file(file, MAX_LOOSE_BYTES)?.and_then(|bytes| String::from_utf8(bytes).ok());
    let is_valid = |text: &String| is_object_id(text) || target_of(text).is_some();
    Ok(text.map(|text| text.trim().to_owned()).filter(is_valid))
}

/// The value of the reference `name`. Its own `file` wins over its line in `packed`.
pub(super) fn value(
    store: &Store,
    name: &Path,
    file: Option<&Entry>,
    packed: &References,
) -> Result<Option<String>> {
    Ok(loose(store, file)?.or_else(|| packed.get(name).cloned()))
}

/// Each line of `packed-refs` is a comment, a tag's target after `^`, or an ID and a name.
pub(super) fn packed(store: &Store, file: Option<&Entry>) -> Result<References> {
    let bytes = store.read_file(file, MAX_PACKED_BYTES)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let pairs =
        text.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| is_object_id(id));
    Ok(pairs.map(|(id, name)| (name.into(), id.into())).collect())
}

/// The text of `packed-refs` without the lines for `names`.
pub(super) fn packed_without(
    store: &Store,
    file: &Entry,
    names: &BTreeSet<&Path>,
) -> Result<Vec<u8>> {
    let bytes = store.read_file(Some(file), MAX_PACKED_BYTES)?.ok_or(CheckpointError::Damaged)?;
    let mut stays = true;
    let kept = lines(&bytes).into_iter().filter(|line| {
        if let Some(name) = line.trim_ascii_end().splitn(2, |byte| *byte == b' ').nth(1) {
            stays = !names.contains(Path::new(OsStr::from_bytes(name)));
        }
        stays
    });
    Ok(kept.flatten().copied().collect())
}

/// The valid names whose values differ.
pub(super) fn differing(a: &References, b: &References) -> BTreeSet<PathBuf> {
    let names = a.keys().chain(b.keys()).filter(|name| a.get(*name) != b.get(*name));
    names.filter(|name| is_valid_name(name)).cloned().collect()
}

/// The reference that a symbolic one names.
pub(super) fn target_of(text: &str) -> Option<&Path> {
    text.strip_prefix("ref: ").map(Path::new).filter(|name| is_valid_name(name))
}

pub(super) fn is_object_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The rules of git-check-ref-format(1), for a name under `refs`. They also keep it from leading elsewhere.
pub(super) fn is_valid_name(name: &Path) -> bool {
    let Some(name) = name.to_str().filter(|name| name.starts_with("refs/") && name.len() < 1000)
    else {
        return false;
    };
    let is_valid_part = |part: &str| {
        (1..220).contains(&part.len()) && !part.starts_with('.') && !part.ends_with(".lock")
    };
    name.split('/').all(is_valid_part)
        && !name.contains(|c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c))
        && !["..", "@{"].iter().any(|text| name.contains(text))
        && !name.ends_with('.')
}
