//! What the sandbox sees in a hidden `.env` file, so that a dotenv loader still works there.
//!
//! The file shows the placeholder of each secret, and the host's own lines for the variables that
//! `pass` under `[env]` names. It never shows the value of a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use common::text::escape_path;
use common::{lock, paths};
use launcher::stage::Enforcing;
use launcher::{MaskKind, MaskMount, Sandbox};
use nix::fcntl::OFlag;
use policy::Policy;
use secrets::dotenv::{self, Assignment};
use secrets::{Name, Vault};

use crate::masks::{MaskReason, Masks};

/// How much is read of all the files that are masked in one step. They stay visible while they are
/// read, and the command can make as many of them as it likes.
const MAX_TOTAL_BYTES: u64 = 128 << 10;
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);

/// The hidden `.env` files of a run. The supervisor's loop shares this with the tool that collects keys.
pub struct EnvFiles {
    /// The variables of `pass` under `[env]`, whose lines are shown.
    passed: Vec<Name>,
    vault: Arc<Vault>,
    withheld: Arc<Vault>,
    /// Every mask of this run so far, except the pins.
    masks: Mutex<Masks>,
    /// The variables that the user has made readable, each with its file.
    revealed: Mutex<BTreeSet<(PathBuf, Name)>>,
    /// The callers of `refresh`. Dropping a sender wakes its caller.
    waiting: Mutex<Vec<mpsc::Sender<()>>>,
}

/// A file is under a mask that cannot show any of its lines.
#[derive(Debug, thiserror::Error)]
#[error("{} is protected ({reason})", escape_path(.mask))]
pub struct Protected {
    mask: PathBuf,
    reason: MaskReason,
}

/// Why none of a file's own lines are shown.
#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the hidden .env files have over {} kB", MAX_TOTAL_BYTES >> 10)]
    TooLarge,
    #[error("{0}")]
    Malformed(Box<dyn Error + Send + Sync>),
}

impl EnvFiles {
    /// `vault` has the secrets whose placeholders the files show. No value of `withheld` is shown either.
    pub fn new(policy: &Policy, vault: Arc<Vault>, withheld: Arc<Vault>) -> Self {
        let passed = policy.pass.iter().map(|name| name.value.clone()).collect();
        let (masks, revealed, waiting) = Default::default();
        Self { passed, vault, withheld, masks, revealed, waiting }
    }

    /// Whether `file` is hidden by a mask that can show some of its lines. Any other mask on the
    /// file, or on a directory above it, is an error.
    pub fn hides(&self, file: &Path) -> Result<bool, Protected> {
        let mut is_hidden = false;
        for (mask, &reason) in
            lock(&self.masks).iter().filter(|(mask, _)| file.starts_with(&mask.path))
        {
            if mask.path != file || mask.kind != MaskKind::Hide || !reason.suggests_unhide() {
                return Err(Protected { mask: mask.path.clone(), reason });
            }
            is_hidden = true;
        }
        Ok(is_hidden)
    }

    /// Has `file` show its line for `name` from the next [`EnvFiles::refresh`] on.
    pub fn reveal(&self, file: &Path, name: &Name) {
        lock(&self.revealed).insert((file.into(), name.clone()));
    }

    /// Waits until the supervisor has brought the hidden files up to date, or for ten seconds.
    pub fn refresh(&self) {
        let (sender, done) = mpsc::channel();
        lock(&self.waiting).push(sender);
        let _ = done.recv_timeout(REFRESH_TIMEOUT);
    }

    /// Remembers new masks, and returns them with the text that each hidden `.env` file is to show.
    pub fn fill(&self, masks: Masks) -> Masks {
        let (mut filled, mut budget) = (BTreeMap::new(), MAX_TOTAL_BYTES);
        for (mut mask, reason) in masks {
            if mask.kind != MaskKind::Pin {
                lock(&self.masks).insert(mask.clone(), reason);
            }
            if hides_env_file(&mask) {
                let text = self.text(&mask.path, &mut budget);
                if !text.is_empty() {
                    mask.kind = MaskKind::Show(text);
                }
            }
            filled.insert(mask, reason);
        }
        filled
    }

    /// Does what callers of [`EnvFiles::refresh`] are waiting for. Each new mask goes on top of the
    /// old one, so no file is ever unmasked.
    pub fn refresh_masks_on_request(
        &self,
        sandbox: &Sandbox<impl Enforcing>,
    ) -> Result<(), launcher::Error> {
        let waiting = std::mem::take(&mut *lock(&self.waiting));
        if !waiting.is_empty() {
            let mut masks = lock(&self.masks).clone();
            masks.retain(|mask, _| hides_env_file(mask) && mask.path.is_file());
            if !masks.is_empty() {
                sandbox.add_masks(&Vec::from_iter(self.fill(masks).into_keys()))?;
            }
        }
        Ok(())
    }

    fn text(&self, path: &Path, budget: &mut u64) -> String {
        let placeholders = self.vault.placeholders().map(|(name, text)| format!("{name}={text}\n"));
        let mut text: String = placeholders.collect();
        let revealed = lock(&self.revealed);
        let revealed = revealed.iter().filter(|(file, _)| file == path).map(|(_, name)| name);
        let visible = Vec::from_iter(self.passed.iter().chain(revealed));
        if visible.is_empty() {
            return text;
        }
        // This follows no symbolic link: a sandbox could have aimed one at another project's file.
        let Ok(file) = paths::open(path, OFlag::O_RDONLY) else { return text };
        match read(file, budget) {
            Ok(assignments) => {
                text.extend(
                    assignments.iter().filter_map(|assignment| self.line(assignment, &visible)),
                );
            }
            Err(error) => text += &format!("# sandbox passes nothing from this file: {error}\n"),
        }
        text
    }

    /// The line for one of the `visible` variables. Its value stays as it was written, because
    /// loaders differ in how they read quotes and escapes.
    fn line(
        &self,
        Assignment { name, value, written, .. }: &Assignment,
        visible: &[&Name],
    ) -> Option<String> {
        let name = name.as_ref().filter(|name| visible.contains(name))?;
        let found_in = |text| self.vault.found_in(text).or(self.withheld.found_in(text));
        Some(match [value, written].iter().find_map(|text| found_in(text.as_bytes())) {
            Some(secret) => {
                format!("# sandbox leaves out {name}: it holds the value of {secret}\n")
            }
            None => format!("{name}={}\n", **written),
        })
    }
}

/// Whether a file is called `.env` or `.env.SOMETHING`. Not all of those are hidden by default.
pub fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name == b".env" || name.starts_with(b".env.")
}

fn hides_env_file(mask: &MaskMount) -> bool {
    mask.kind == MaskKind::Hide && is_env_file(&mask.path)
}

fn read(file: File, budget: &mut u64) -> Result<Vec<Assignment>, ReadError> {
    let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
    *budget = budget.checked_sub(length).ok_or(ReadError::TooLarge)?;
    file.take(length).read_to_end(&mut bytes)?;
    dotenv::parse(&bytes).map_err(|cause| ReadError::Malformed(cause.into()))
}
