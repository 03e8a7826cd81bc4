//! What the sandbox sees in a hidden `.env` file, so that a dotenv loader works there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use common::text::shown;
use common::{lock, paths};
use launcher::stage::Enforcing;
use launcher::{MaskKind, MaskMount, Sandbox};
use nix::fcntl::OFlag;
use policy::Policy;
use secrets::{Name, Vault, dotenv};

use crate::guard::LIFTABLE;
use crate::masks::Masks;

/// What is read of all files that are covered together. They stay visible meanwhile, and the command
/// can make as many as it likes.
const MOST_BYTES: u64 = 128 << 10;
const REFRESH_PATIENCE: Duration = Duration::from_secs(10);

/// The hidden `.env` files of a run. The supervisor's loop shares this with the tool that collects keys.
pub struct EnvFiles {
    /// The variables of `pass` under `[env]`, whose lines are shown.
    passed: Vec<Name>,
    vault: Arc<Vault>,
    withheld: Arc<Vault>,
    /// Each that has been made in this run.
    made: Mutex<BTreeMap<MaskMount, &'static str>>,
    /// What a person has made readable, by file.
    revealed: Mutex<BTreeSet<(PathBuf, Name)>>,
    waiting: Mutex<Vec<mpsc::Sender<()>>>,
}

impl EnvFiles {
    /// `vault` has the secrets whose placeholders the files show. No value of `withheld` is shown either.
    pub fn new(policy: &Policy, vault: Arc<Vault>, withheld: Arc<Vault>) -> Self {
        let passed = policy.pass.iter().map(|name| name.value.clone()).collect();
        let (made, revealed, waiting) = Default::default();
        Self { passed, vault, withheld, made, revealed, waiting }
    }

    /// Whether the file has a cover that can show some of it. Any other protection is an error.
    pub fn hides(&self, file: &Path) -> Result<bool> {
        let made = lock(&self.made);
        let mut over = made.iter().filter(|(cover, _)| file.starts_with(&cover.path));
        over.try_fold(false, |_, (cover, why)| {
            if cover.path != file || cover.kind != MaskKind::Hide || !LIFTABLE.contains(why) {
                bail!("{} is protected ({why})", shown(&cover.path));
            }
            Ok(true)
        })
    }

    pub fn reveal(&self, file: &Path, name: &Name) {
        lock(&self.revealed).insert((file.into(), name.clone()));
    }

    /// Waits until the hidden files show what they should by now.
    pub fn refresh(&self) {
        let (sender, done) = mpsc::channel();
        lock(&self.waiting).push(sender);
        let _ = done.recv_timeout(REFRESH_PATIENCE);
    }

    /// Gives each hidden `.env` file its text.
    pub fn fill(&self, found: Masks) -> Masks {
        let mut budget = MOST_BYTES;
        let fill = |(cover, why): (MaskMount, _)| {
            if cover.kind != MaskKind::Pin {
                lock(&self.made).insert(cover.clone(), why);
            }
            let text = hides_env_file(&cover).then(|| self.text(&cover, &mut budget));
            let kind = text.filter(|text| !text.is_empty()).map_or(cover.kind, MaskKind::Show);
            (MaskMount { kind, path: cover.path }, why)
        };
        found.into_iter().map(fill).collect()
    }

    /// Serves [`EnvFiles::refresh`]. The new cover goes on top of the old, so nothing is ever bare.
    pub fn serve_refresh(&self, sandbox: &Sandbox<impl Enforcing>) -> Result<()> {
        let waiting = std::mem::take(&mut *lock(&self.waiting));
        if !waiting.is_empty() {
            let mut found = lock(&self.made).clone();
            found.retain(|cover, _| hides_env_file(cover) && cover.path.is_file());
            if !found.is_empty() {
                sandbox.add_masks(&Vec::from_iter(self.fill(found).into_keys()))?;
            }
        }
        Ok(())
    }

    fn text(&self, cover: &MaskMount, budget: &mut u64) -> String {
        let placeholders = self.vault.placeholders().map(|(name, text)| format!("{name}={text}\n"));
        let mut text: String = placeholders.collect();
        let revealed = lock(&self.revealed);
        let revealed =
            revealed.iter().filter(|(file, _)| *file == cover.path).map(|(_, name)| name);
        let passed: Vec<_> = self.passed.iter().chain(revealed).collect();
        // A link is not followed: a sandbox could have aimed it at some other project's file.
        let file = (!passed.is_empty()).then(|| paths::open(&cover.path, OFlag::O_RDONLY));
        match file.and_then(Result::ok).map(|file| read(file, budget)) {
            Some(Ok(assignments)) => {
                text.extend(assignments.iter().filter_map(|own| self.line(own, &passed)))
            }
            Some(Err(error)) => {
                text += &format!("# sandbox passes nothing from this file: {error}\n")
            }
            None => {}
        }
        text
    }

    /// It stays as it was written, since loaders differ in how they read it.
    fn line(
        &self,
        dotenv::Assignment { name, value, written, .. }: &dotenv::Assignment,
        passed: &[&Name],
    ) -> Option<String> {
        let name = name.as_ref().filter(|name| passed.contains(name))?;
        let found_in = |text| self.vault.found_in(text).or(self.withheld.found_in(text));
        Some(match [value, written].iter().find_map(|text| found_in(text.as_bytes())) {
            Some(secret) => {
                format!("# sandbox leaves out {name}: it holds the value of {secret}\n")
            }
            None => format!("{name}={}\n", **written),
        })
    }
}

pub fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name == b".env" || name.starts_with(b".env.")
}

fn hides_env_file(cover: &MaskMount) -> bool {
    cover.kind == MaskKind::Hide && is_env_file(&cover.path)
}

fn read(file: File, budget: &mut u64) -> Result<Vec<dotenv::Assignment>> {
    let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
    *budget = budget.checked_sub(length).context("the hidden .env files have over 128 kB")?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(dotenv::parse(&bytes)?)
}
