//! Decides what the sandbox sees of one file whose name suggests keys.

use std::path::Path;
use std::sync::Arc;

use secrets::keyfile::{self, Kind};

use super::own::{Fingerprint, OwnFiles};
use crate::dotenv::EnvFiles;
use crate::git::tracked::{Tracked, Tracking};
use crate::tree::{Handle, Tree};

/// A larger key file is masked whole.
pub(crate) const MAX_BYTES: u64 = 1 << 20;

/// What the sandbox sees of a file.
pub(crate) enum Content {
    /// The file itself: it holds no key, or none that the command could not know anyway.
    Real,
    /// What git's index has for the file.
    Committed(Vec<u8>),
    /// The file with its keys replaced.
    Masked(Vec<u8>),
}

/// Classifies the files of one project.
pub(crate) struct Classifier {
    own: OwnFiles,
    tracked: Tracked,
    env_files: Arc<EnvFiles>,
}

impl Classifier {
    /// `records` is the project's directory under [`State::private_files`](common::state::State::private_files).
    pub fn new(records: &Path, env_files: Arc<EnvFiles>) -> Self {
        Self { own: OwnFiles::new(records), tracked: Tracked::default(), env_files }
    }

    /// `bytes` is the file's content, or `None` if it cannot be read or is too large.
    pub fn classify(
        &mut self,
        tree: &Tree,
        path: &Path,
        kind: Kind,
        file: &Handle,
        bytes: Option<&[u8]>,
    ) -> Content {
        if !self.holds_keys(path, kind, file, bytes) {
            return Content::Real;
        }
        let fingerprint = Fingerprint::of(file, bytes).ok();
        if fingerprint.is_some_and(|fingerprint| self.own.contains(fingerprint)) {
            return Content::Real;
        }
        let blob = match self.tracked.lookup(tree, path) {
            Tracking::Blob(blob) => Some(blob),
            Tracking::Untracked | Tracking::Unsettled => None,
        };
        if let Some((blob, fingerprint)) = blob.as_ref().zip(fingerprint)
            && blob.is_content_of(file, bytes)
        {
            // The file must not turn masked in the middle of a checkout, or after `git rm --cached`.
            self.own.add_for_this_run(fingerprint);
            self.env_files.note_committed(bytes.unwrap_or_default());
            return Content::Real;
        }
        // This also tells the vault of the keys, so it is done for a tracked file too.
        let masked = self.mask(path, kind, file, bytes);
        match blob.and_then(|blob| blob.read(tree, MAX_BYTES, bytes).ok()) {
            Some(committed) => {
                self.env_files.note_committed(&committed);
                Content::Committed(committed)
            }
            None => Content::Masked(masked),
        }
    }

    /// Replaces the keys in a file, whoever has written it.
    pub fn mask(&self, path: &Path, kind: Kind, file: &Handle, bytes: Option<&[u8]>) -> Vec<u8> {
        bytes.map_or_else(Vec::new, |bytes| self.env_files.mask(path, kind, file, bytes))
    }

    pub fn holds_keys(&self, path: &Path, kind: Kind, file: &Handle, bytes: Option<&[u8]>) -> bool {
        match bytes {
            Some(bytes) => self.env_files.would_mask(path, kind, file, bytes),
            None => !kind.is_common_name(),
        }
    }

    pub fn tracking(&mut self, tree: &Tree, path: &Path) -> Tracking {
        self.tracked.lookup(tree, path)
    }

    /// Takes a file's present content for the command's own. `is_still_own` is asked after the file
    /// has been read, and says whether the host has left it alone.
    pub fn note_own(
        &mut self,
        path: &Path,
        kind: Kind,
        file: &Handle,
        is_still_own: impl FnOnce() -> bool,
    ) {
        let bytes = file.read(Self::max_bytes(kind)).ok();
        if self.holds_keys(path, kind, file, bytes.as_deref())
            && let Ok(fingerprint) = Fingerprint::of(file, bytes.as_deref())
            && is_still_own()
        {
            self.own.add(fingerprint);
        }
    }

    /// A link with a key file's name makes its target a key file, unless the command has made the link.
    pub fn note_own_link(&mut self, path: &Path, text: &Path) {
        self.own.add(Fingerprint::of_link(path, text));
    }

    pub fn is_own_link(&self, path: &Path, link: &Handle) -> bool {
        link.link_text().is_ok_and(|text| self.own.contains(Fingerprint::of_link(path, &text)))
    }

    /// How much is read of a file of this kind.
    pub fn max_bytes(kind: Kind) -> u64 {
        if kind.is_common_name() { keyfile::MAX_COMMON_NAME_BYTES } else { MAX_BYTES }
    }
}
