//! Decides what the sandbox sees of one file whose name suggests keys.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use secrets::keyfile::{self, Kind};

use super::own::{Fingerprint, OwnFiles};
use crate::dotenv::EnvFiles;
use crate::git::tracked::{Tracked, Tracking};
use crate::tree::{Handle, Tree};

/// A larger key file is masked whole.
pub(crate) const MAX_BYTES: u64 = 1 << 20;

/// The command can stage a list of guesses at a key for a later run. This limits their number.
const MAX_REMOVED_LINES: usize = 30;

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
        let is_as_committed = matches!(self.tracked.lookup(tree, path), Tracking::Blob(blob) if blob.is_content_of(file, bytes));
        if is_as_committed {
            self.env_files.note_committed(bytes.unwrap_or_default());
        } else {
            let content = self.committed_or_masked(tree, path, kind, file, bytes);
            let masked = || self.mask(path, kind, file, bytes);
            // One value that looks like a key must not hide the user's work on a file such as a build's settings.
            let has_no_new_key = matches!((&content, bytes), (Content::Committed(committed), Some(real))
                if !kind.is_dotenv() && are_keys_committed(real, &masked(), committed));
            if !has_no_new_key {
                return content;
            }
        }
        // The file must not turn masked in the middle of a checkout, or after `git rm --cached`.
        if let Some(fingerprint) = fingerprint {
            self.own.add_for_this_run(fingerprint);
        }
        Content::Real
    }

    /// For a file with keys that the command must not learn. The command can write the index, so the
    /// result never depends on whether the index has guessed the file's content.
    pub fn committed_or_masked(
        &mut self,
        tree: &Tree,
        path: &Path,
        kind: Kind,
        file: &Handle,
        bytes: Option<&[u8]>,
    ) -> Content {
        // This also tells the vault of the keys, so it is done for a tracked file too.
        let masked = self.mask(path, kind, file, bytes);
        let Tracking::Blob(blob) = self.tracked.lookup(tree, path) else {
            return Content::Masked(masked);
        };
        let Ok(committed) = blob.read(tree, MAX_BYTES, bytes) else {
            return Content::Masked(masked);
        };
        self.env_files.note_committed(&committed);
        Content::Committed(committed)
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

    /// Whether nothing of a key file's own content is shown.
    pub fn is_masked_whole(&self, path: &Path, kind: Kind, file: &Handle) -> bool {
        file.read(MAX_BYTES)
            .map_or(true, |bytes| self.env_files.would_empty(path, kind, file, &bytes))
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
        let may_give_secret = kind.is_dotenv() && bytes.as_deref().is_some_and(may_give_secret);
        if (may_give_secret || self.holds_keys(path, kind, file, bytes.as_deref()))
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
        if kind.is_common_name() && kind != Kind::AGENT_TEXT {
            keyfile::MAX_COMMON_NAME_BYTES
        } else {
            MAX_BYTES
        }
    }
}

/// Whether a dotenv file with no key in it could still give a later run a secret. A database's URL
/// allows its host even with no password, and references can join harmless values into a key or a URL.
fn may_give_secret(dotenv: &[u8]) -> bool {
    let lines = secrets::dotenv::parse(dotenv).unwrap_or_default();
    lines.iter().any(|line| secrets::Database::is_url(&line.value) || line.value.contains('$'))
}

/// Whether each line that masking changes is in the committed version too.
fn are_keys_committed(real: &[u8], masked: &[u8], committed: &[u8]) -> bool {
    let [real, masked, committed] = [real, masked, committed]
        .map(|text| HashSet::<&[u8]>::from_iter(text.split(|byte| *byte == b'\n')));
    real.difference(&masked).all(|line| committed.contains(line))
        && committed.difference(&real).count() <= MAX_REMOVED_LINES
}
