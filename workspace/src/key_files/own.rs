//! Remembers the key files that the command has written itself, in this run and in earlier ones.
//!
//! What is remembered is a digest of the file's inode number and content. So a file stays the
//! command's own when it is renamed, and stops being so when the host writes to it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::{paths, state};
use nix::fcntl::OFlag;
use policy::Project;
use ring::digest::{Context, SHA256};

use crate::tree::Handle;

/// A larger file is nobody's own, because the command would wait too long while it is read.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// A run remembers this many files. The command chooses how many there are.
const MAX_FILES: usize = 100_000;

/// Stands for one content of one file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint([u8; 16]);

/// The contents that the command knows already, so that masking them would protect nothing.
pub(crate) struct OwnFiles {
    /// Holds an empty file for each fingerprint that is kept for later runs.
    directory: PathBuf,
    of_this_run: HashSet<Fingerprint>,
}

/// Whether a sandboxed command has left `bytes` in the file at the real path `path`. That command's
/// workspace may have been the project's, or any directory above the file.
pub fn was_written_inside(
    project: &Project,
    path: &Path,
    file: File,
    bytes: &[u8],
) -> io::Result<bool> {
    let fingerprint = Fingerprint::of(&Handle::new(file)?, Some(bytes))?;
    let mut workspaces = path.ancestors().skip(1).chain(project.workspace.as_deref());
    Ok(workspaces.any(|top| OwnFiles::new(&project.state.private_files(top)).contains(fingerprint)))
}

impl Fingerprint {
    /// `bytes` is the file's content, if the caller has read it.
    pub fn of(file: &Handle, bytes: Option<&[u8]>) -> io::Result<Self> {
        let mut digest = Context::new(&SHA256);
        digest.update(&file.metadata.ino().to_le_bytes());
        if let Some(bytes) = bytes {
            digest.update(bytes);
        } else if !file.metadata.is_file() || file.metadata.len() > MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        } else {
            let mut reader =
                file.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK)?.take(MAX_FILE_BYTES + 1);
            let mut chunk = vec![0; 64 << 10];
            while let len @ 1.. = reader.read(&mut chunk)? {
                digest.update(&chunk[..len]);
            }
        }
        Ok(Self::from_digest(digest))
    }

    /// For a symbolic link, which has no inode yet when the command asks for it.
    pub fn of_link(path: &Path, text: &Path) -> Self {
        let mut digest = Context::new(&SHA256);
        digest.update(&[path.as_os_str().as_bytes(), text.as_os_str().as_bytes()].join(&0));
        Self::from_digest(digest)
    }

    fn from_digest(digest: Context) -> Self {
        Self(std::array::from_fn({
            let digest = digest.finish();
            move |index| digest.as_ref()[index]
        }))
    }
}

impl OwnFiles {
    pub fn new(records: &Path) -> Self {
        Self { directory: records.join("own"), of_this_run: HashSet::new() }
    }

    pub fn contains(&self, fingerprint: Fingerprint) -> bool {
        self.of_this_run.contains(&fingerprint) || paths::exists(&self.record(fingerprint))
    }

    /// Remembers a content until the run ends.
    pub fn add_for_this_run(&mut self, fingerprint: Fingerprint) -> bool {
        self.of_this_run.len() < MAX_FILES && self.of_this_run.insert(fingerprint)
    }

    /// Remembers a content for later runs too. If that fails, they mask the file.
    pub fn add(&mut self, fingerprint: Fingerprint) {
        self.add_for_this_run(fingerprint);
        if self.of_this_run.contains(&fingerprint) && state::create_private(&self.directory).is_ok()
        {
            let _ = File::create(self.record(fingerprint));
        }
    }

    fn record(&self, fingerprint: Fingerprint) -> PathBuf {
        self.directory.join(hex::encode(fingerprint.0))
    }
}
