//! Answers questions about the files that git tracks on the host, from its index alone.

use std::collections::BTreeSet;
use std::io;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use launcher::MaskKind;
use policy::Project;

use super::format::{self, id::Algorithm};
use super::git_directory::GitDirectory;
use crate::masks::Masks;
use crate::tree::Tree;
use crate::warning::Warning;

const MAX_PATHS_IN_WARNING: usize = 5;

/// Warns of hidden files that git tracks. Inside they are empty, so git takes them as changed.
pub fn hidden_but_tracked(project: &Project, masks: &Masks) -> Option<Warning> {
    let workspace = project.workspace.as_ref()?;
    let hidden =
        masks.keys().filter(|mask| matches!(mask.kind, MaskKind::Hide | MaskKind::Replace(_)));
    let hidden = Vec::from_iter(hidden.filter_map(|mask| mask.path.strip_prefix(workspace).ok()));
    if hidden.is_empty() {
        return None;
    }
    let mut tracked = BTreeSet::new();
    each_path(workspace, |path| {
        let covers_path = |hidden: &&Path| {
            matches!(path.strip_prefix(hidden.as_os_str().as_bytes()), Some([] | [b'/', ..]))
        };
        tracked.extend(hidden.iter().copied().find(covers_path));
    })
    .ok()?;
    let tracked = Vec::from_iter(tracked.into_iter().take(MAX_PATHS_IN_WARNING).map(PathBuf::from));
    (!tracked.is_empty()).then_some(Warning::HiddenButTracked(tracked))
}

/// Whether any repository above the real path `file` tracks it. An index that cannot be read counts
/// as a yes.
pub fn may_track(file: &Path) -> bool {
    file.ancestors().skip(1).any(|checkout| {
        let wanted = file.strip_prefix(checkout).unwrap_or(file).as_os_str().as_bytes();
        let mut is_listed = false;
        // A sparse index has one entry for a whole directory.
        let note = |path: &[u8]| {
            is_listed |= path == wanted || path.ends_with(b"/") && wanted.starts_with(path)
        };
        each_path(checkout, note).is_err() || is_listed
    })
}

/// Calls `visit` with each path in the index of `checkout`, if it has one.
fn each_path(checkout: &Path, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let tree = Tree::of_host()?;
    let Some(directory) = GitDirectory::of(&tree, checkout)? else { return Ok(()) };
    let Some(index) = directory.index()? else { return Ok(()) };
    directory.read_index(&tree, &index, |path, _| visit(path))
}

/// A digest of what an index has staged, without the file times that git caches in it. `None` if the
/// file is no complete index.
pub(crate) fn digest_of_entries(file: std::fs::File) -> Option<blake3::Hash> {
    let add = |hasher: &mut blake3::Hasher, path: &[u8], entry: &format::index::Entry| {
        let [flags, extended] = entry.flags.map(u16::to_le_bytes);
        hasher.update(
            &[path, b"\0", entry.id.as_bytes(), &entry.mode.to_le_bytes(), &flags, &extended]
                .concat(),
        );
    };
    fold_entries(file, add).map(|hasher| hasher.finalize())
}

/// The IDs of the contents that an index has staged, and that its repository must have. `None` if the file
/// is no complete index.
pub(crate) fn staged_files(file: std::fs::File) -> Option<BTreeSet<String>> {
    const SUBMODULE_MODE: u32 = 0o160000;
    fold_entries(file, |ids: &mut BTreeSet<String>, _, entry| {
        // The extended flags mark what `git add -N` has added, and what a sparse checkout leaves out.
        ids.extend(
            (entry.mode != SUBMODULE_MODE && entry.flags[1] == 0).then(|| entry.id.to_hex()),
        );
    })
}

/// Reads an index whose repository, and so whose kind of ID, is not known.
fn fold_entries<T: Default>(
    file: std::fs::File,
    add: impl Fn(&mut T, &[u8], &format::index::Entry),
) -> Option<T> {
    [Algorithm::Sha1, Algorithm::Sha256].into_iter().find_map(|algorithm| {
        let (mut all, no_shared_index) = (T::default(), |_: &str| Err(ErrorKind::NotFound.into()));
        let visit = |path: &[u8], entry: &format::index::Entry| add(&mut all, path, entry);
        format::index::read(file.try_clone().ok()?, algorithm, no_shared_index, visit).ok()?;
        Some(all)
    })
}
