//! Finds an object among a repository's loose objects, its packs and its alternates.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::format::id::{Algorithm, ObjectId};
use super::format::object::{self, Budget};
use super::format::pack::PackIndex;
use super::git_directory::{GitDirectory, open_regular};
use crate::tree::{Handle, Tree};

/// The repository's own directory of objects, and the alternates.
const MAX_DIRECTORIES: usize = 32;
const MAX_ALTERNATES_BYTES: u64 = 64 << 10;
/// How many names in `pack` directories are looked at. A pack has up to six files.
const MAX_PACK_FILES: usize = 30_000;

/// Reads the objects for one question. The limits on work hold for all of them together.
pub(super) struct Objects<'a> {
    tree: &'a Tree,
    directories: Vec<PathBuf>,
    budget: Budget,
    pack_files_left: usize,
}

impl<'a> Objects<'a> {
    pub fn new(tree: &'a Tree, git_directory: &GitDirectory) -> io::Result<Self> {
        let mut directories = vec![git_directory.repository(tree)?.path.join("objects")];
        let mut visited = 0;
        while let Some(directory) = directories.get(visited) {
            directories.extend(alternates(tree, directory, MAX_DIRECTORIES - directories.len()));
            visited += 1;
        }
        Ok(Self { tree, directories, budget: Budget::default(), pack_files_left: MAX_PACK_FILES })
    }

    /// Returns content that has been checked against `id`. `kind` is a word such as `blob`.
    pub fn read(&mut self, kind: &str, id: &ObjectId) -> io::Result<Vec<u8>> {
        // A repack on the host can move the object past the first search.
        let found = self.search(kind, id).or_else(|| self.search(kind, id));
        found.ok_or(ErrorKind::NotFound.into())
    }

    /// A damaged copy is passed over, as git passes it over.
    fn search(&mut self, kind: &str, id: &ObjectId) -> Option<Vec<u8>> {
        let is_intact = |content: &Vec<u8>| id.names(kind, content);
        for directory in self.directories.clone() {
            if let Some(content) = self.read_loose(&directory, id).ok().filter(is_intact) {
                return Some(content);
            }
            let Ok(packs) = self.tree.follow(&directory.join("pack")) else { continue };
            for (name, _) in packs.entries().into_iter().flatten() {
                self.pack_files_left = self.pack_files_left.checked_sub(1)?;
                if name.as_bytes().ends_with(b".idx")
                    && let Some(content) =
                        self.read_packed(&packs, name.as_ref(), id).ok().filter(is_intact)
                {
                    return Some(content);
                }
            }
        }
        None
    }

    fn read_loose(&mut self, directory: &Path, id: &ObjectId) -> io::Result<Vec<u8>> {
        let hex = id.to_hex();
        let file = self.tree.follow(&directory.join(&hex[..2]))?.find(&hex[2..])?;
        object::read_loose(open_regular(&file)?, &mut self.budget)
    }

    fn read_packed(&mut self, packs: &Handle, name: &Path, id: &ObjectId) -> io::Result<Vec<u8>> {
        let index = PackIndex::new(open_regular(&packs.find(name)?)?)?;
        let offset = index.offset_of(id)?.ok_or(ErrorKind::NotFound)?;
        let pack = open_regular(&packs.find(name.with_extension("pack"))?)?;
        index.read(&pack, offset, id.algorithm, &mut self.budget)
    }
}

/// The first `max` directories that `directory` borrows objects from.
fn alternates(tree: &Tree, directory: &Path, max: usize) -> Vec<PathBuf> {
    let file = tree.follow(&directory.join("info")).and_then(|info| info.find("alternates"));
    let text = file.and_then(|file| file.read(MAX_ALTERNATES_BYTES)).unwrap_or_default();
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !matches!(line, [] | [b'#', ..]));
    lines.take(max).map(|line| directory.join(OsStr::from_bytes(line))).collect()
}

/// Removes the `ids` of the objects that the repository has whose own directory is at the real `path`.
pub(crate) fn remove_present(path: &Path, ids: &mut BTreeSet<String>) {
    let Ok(tree) = Tree::of_host() else { return };
    let objects = GitDirectory::at(&tree, path.into()).and_then(|own| Objects::new(&tree, &own));
    for directory in objects.map(|objects| objects.directories).unwrap_or_default() {
        ids.retain(|id| tree.follow(&directory.join(&id[..2]).join(&id[2..])).is_err());
        let Ok(packs) = tree.follow(&directory.join("pack")) else { continue };
        let names = packs.entries().into_iter().flatten().take(MAX_PACK_FILES);
        for (name, _) in names.filter(|(name, _)| name.as_bytes().ends_with(b".idx")) {
            if let Ok(index) = packs.find(&name).and_then(|index| open_regular(&index)) {
                remove_packed(index, ids);
            }
        }
    }
}

/// Removes the `ids` that a pack's `index` lists.
pub(crate) fn remove_packed(index: File, ids: &mut BTreeSet<String>) {
    let Ok(index) = PackIndex::new(index) else { return };
    let offset_of = |id: &str| {
        let bytes = hex::decode(id).ok()?;
        let algorithms = [Algorithm::Sha1, Algorithm::Sha256];
        let algorithm = algorithms.into_iter().find(|kind| kind.id_len() == bytes.len())?;
        index.offset_of(&ObjectId::read(&mut &bytes[..], algorithm).ok()?).ok()?
    };
    ids.retain(|id| offset_of(id).is_none());
}
