//! Finds an object among a repository's loose objects, its packs and its alternates.

use std::ffi::OsStr;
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

/// Whether the repository whose own directory is at the real `path` has an object of this ID.
pub(crate) fn has_object(path: &Path, id: &str) -> bool {
    let search = || {
        let (tree, bytes) = (Tree::of_host()?, hex::decode(id).map_err(io::Error::other)?);
        let algorithm = if bytes.len() == Algorithm::Sha1.id_len() {
            Algorithm::Sha1
        } else {
            Algorithm::Sha256
        };
        let id = ObjectId::read(&mut &bytes[..], algorithm)?;
        let mut objects = Objects::new(&tree, &GitDirectory::at(&tree, path.into())?)?;
        io::Result::Ok(
            ["commit", "tag", "tree", "blob"].iter().any(|kind| objects.read(kind, &id).is_ok()),
        )
    };
    search().unwrap_or(false)
}
