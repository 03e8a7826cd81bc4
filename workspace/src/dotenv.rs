//! What the run's secrets and the policy add to a `.env` file, so that a dotenv loader works inside.
//!
//! A masked key file keeps its lines. A `.env` file that the policy's `hide` matches has none of its
//! own. Both show the placeholder of each secret, and the host's lines for the variables that `pass`
//! under `[env]` names. Neither ever shows the value of a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use common::text::escape_path;
use common::{lock, paths};
use launcher::{MaskKind, MaskMount};
use nix::fcntl::OFlag;
use policy::Policy;
use secrets::dotenv::{self, Assignment, Variables};
use secrets::keyfile::{self, Kind, Placeholders, Treatment};
use secrets::{Name, Vault, dotenv_secret};
use zeroize::Zeroizing;

use crate::masks::{MaskReason, Masks};
use crate::tree::Handle;

/// How much is read of all the files that are masked in one step. They stay visible while they are
/// read, and the command can make as many of them as it likes.
const MAX_TOTAL_BYTES: u64 = 128 << 10;
/// The command can read these, and a `.env` file beside them often repeats some of their values.
#[rustfmt::skip]
const TEMPLATES: [&str; 8] = [
    ".env.example", ".env.sample", ".env.template", ".env.dist", "compose.yml", "compose.yaml",
    "docker-compose.yml", "docker-compose.yaml",
];
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);

/// The `.env` files of a run. The supervisor's loop shares this with the tool that collects keys.
pub struct EnvFiles {
    /// The variables of `pass` under `[env]`, whose lines are shown.
    passed: Vec<Name>,
    /// The values that `[env]` gives the command, one after the other.
    environment: Vec<u8>,
    /// The secret that each variable of a file is the source of.
    sources: BTreeMap<(PathBuf, Name), Name>,
    vault: Arc<Vault>,
    withheld: Arc<Vault>,
    /// How many secrets the run has started with. Later ones are not in the command's environment.
    initial_secret_count: usize,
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
        let passed_values = policy.pass.iter().filter_map(|name| env::var_os(name.value.as_str()));
        let values = passed_values.chain(policy.set.values().map(|text| text.value.clone().into()));
        let environment = Vec::from_iter(values.map(OsString::into_encoded_bytes)).join(&0);
        let sources = policy.dotenv_secrets();
        let sources = sources
            .map(|(name, from)| ((from.real.clone(), from.variable.clone()), name.clone()))
            .collect();
        let (masks, revealed, waiting) = Default::default();
        let initial_secret_count = vault.placeholders().count();
        Self {
            passed,
            environment,
            sources,
            vault,
            withheld,
            initial_secret_count,
            masks,
            revealed,
            waiting,
        }
    }

    /// For looking at a project without a run.
    pub(crate) fn without_secrets(policy: &Policy) -> Self {
        let vault = Arc::new(Vault::empty());
        Self::new(policy, vault.clone(), vault)
    }

    fn keys_of<'a>(
        &'a self,
        path: &'a Path,
        kind: Kind,
        file: &'a Handle,
        bytes: &[u8],
    ) -> KeysOfFile<'a> {
        let sources = self.sources.keys().filter(|(source, _)| source == path);
        let parts = sources.flat_map(|(_, variable)| {
            let variables = Variables::parse(bytes).into_iter();
            variables.flat_map(|variables| dotenv_secret::parts(&variables, variable))
        });
        KeysOfFile { files: self, path, kind, file, parts: parts.collect(), is_trial: false }
    }

    /// Whether [`EnvFiles::mask`] would change the file. The vault learns nothing from this.
    pub(crate) fn would_mask(&self, path: &Path, kind: Kind, file: &Handle, bytes: &[u8]) -> bool {
        let has_new_secrets = self.vault.placeholders().count() > self.initial_secret_count;
        keyfile::mask(kind, bytes, &self.keys_of(path, kind, file, bytes).for_trial()).is_some()
            || has_new_secrets && is_loaded_by_default(path)
    }

    /// Whether [`EnvFiles::mask`] would keep none of the file's own lines.
    pub(crate) fn would_empty(&self, path: &Path, kind: Kind, file: &Handle, bytes: &[u8]) -> bool {
        keyfile::mask(kind, bytes, &self.keys_of(path, kind, file, bytes).for_trial())
            .is_some_and(|masked| masked.is_empty())
    }

    /// Returns a key file's content with its keys replaced.
    pub(crate) fn mask(&self, path: &Path, kind: Kind, file: &Handle, bytes: &[u8]) -> Vec<u8> {
        let masked = keyfile::mask(kind, bytes, &self.keys_of(path, kind, file, bytes));
        let mut text = masked.unwrap_or_else(|| bytes.into());
        let keys = self.vault.masked();
        keys.note_visible(path, &text);
        keys.note_visible(path, &self.environment);
        if kind.is_dotenv() {
            keys.note_urls(path, &dotenv::parse(bytes).unwrap_or_default());
            let templates = TEMPLATES.map(|name| path.with_file_name(name));
            for template in templates.iter().filter(|template| *template != path) {
                keys.note_visible(path, &paths::read(template, 1).unwrap_or_default());
            }
        }
        if is_loaded_by_default(path)
            && let Ok(lines) = dotenv::parse(&text)
        {
            let is_missing =
                |name: &Name| lines.iter().all(|line| line.name.as_ref() != Some(name));
            for (name, placeholder) in
                self.vault.placeholders().filter(|(name, _)| is_missing(name))
            {
                text.extend(text.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
                text.extend(format!("{name}={placeholder}\n").bytes());
            }
        }
        text
    }

    /// Tells the vault that the command can read `text`, which is a key file as git has it.
    pub(crate) fn note_committed(&self, text: &[u8]) {
        self.vault.masked().note_committed(text);
    }

    /// Fails if `file`, or a directory above it, has a mask that can show none of its lines.
    pub fn check_can_show(&self, file: &Path) -> Result<(), Protected> {
        let masks = lock(&self.masks);
        let is_in_the_way = |(mask, reason): &(&MaskMount, &MaskReason)| {
            let can_show =
                mask.path == file && mask.kind == MaskKind::Hide && reason.suggests_unhide();
            file.starts_with(&mask.path) && !can_show
        };
        let found = masks.iter().find(is_in_the_way);
        found.map_or(Ok(()), |(mask, &reason)| Err(Protected { mask: mask.path.clone(), reason }))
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

    /// If callers of [`EnvFiles::refresh`] are waiting, this has `apply` bring the files up to date. It
    /// gets a new mask for each hidden `.env` file, which goes on top of the old one.
    pub fn refresh_on_request<E>(
        &self,
        apply: impl FnOnce(&[MaskMount]) -> Result<(), E>,
    ) -> Result<(), E> {
        let waiting = std::mem::take(&mut *lock(&self.waiting));
        if waiting.is_empty() {
            return Ok(());
        }
        let mut masks = lock(&self.masks).clone();
        masks.retain(|mask, _| hides_env_file(mask) && mask.path.is_file());
        apply(&Vec::from_iter(self.fill(masks).into_keys()))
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

/// Decides on the values in one key file.
struct KeysOfFile<'a> {
    files: &'a EnvFiles,
    path: &'a Path,
    kind: Kind,
    file: &'a Handle,
    /// The variables that give a secret or a part of one, each with its expanded value.
    parts: BTreeMap<Name, Zeroizing<String>>,
    /// Whether the result is thrown away, so that the vault must not take note of any key.
    is_trial: bool,
}

impl KeysOfFile<'_> {
    fn for_trial(self) -> Self {
        Self { is_trial: true, ..self }
    }

    fn part(&self, name: &str) -> Option<&str> {
        Some(self.parts.get(&name.parse::<Name>().ok()?)?)
    }

    /// The secret that takes its value from this setting.
    fn secret_from(&self, name: &str) -> Option<&Name> {
        self.files.sources.get(&(self.path.into(), name.parse().ok()?))
    }

    /// The secrets that take their values from this file.
    fn own_secrets(&self) -> Vec<&Name> {
        let sources = self.files.sources.iter().filter(|((file, _), _)| file == self.path);
        sources.map(|(_, secret)| secret).collect()
    }
}

impl Placeholders for KeysOfFile<'_> {
    fn treatment(&self, name: &str, value: &str) -> Treatment {
        let EnvFiles { vault, withheld, passed, revealed, .. } = self.files;
        let variable = name.parse::<Name>().ok().filter(|_| self.kind.is_dotenv());
        let is_shown = |variable: &Name| {
            passed.contains(variable)
                || lock(revealed).contains(&(self.path.into(), variable.clone()))
        };
        let is_secret =
            |variable: &Name| vault.placeholders().any(|(secret, _)| secret == variable);
        // The command may have planted this file, to learn whether a guess at a secret is right. But a
        // variable that would be shown must hold no secret's value at all.
        let (is_shown, own) = (variable.as_ref().is_some_and(is_shown), self.own_secrets());
        let found = [vault, withheld].into_iter().find_map(|vault| match is_shown {
            true => vault.found_in(value.as_bytes()),
            false => vault.found_in_untrusted(value.as_bytes(), &own),
        });
        if found.or(self.secret_from(name)).is_some() || !is_shown && self.part(name).is_some() {
            Treatment::Replace
        } else if is_shown {
            Treatment::Keep
        } else if variable.as_ref().is_some_and(is_secret) {
            Treatment::Replace
        } else {
            Treatment::ByLooks
        }
    }

    fn may_be_cut(&self) -> bool {
        self.file.stamp().is_none()
    }

    fn placeholder(&self, name: &str, value: &str) -> String {
        // The vault knows a password, or a database's URL, only by its expanded value.
        let value = self.part(name).filter(|_| value.contains('$')).unwrap_or(value);
        // The setting goes on standing for its secret when the user changes it during the run.
        let name = self.secret_from(name).map_or(name, Name::as_str);
        match self.is_trial {
            true => "placeholder".into(),
            false => {
                let (is_dotenv, own) = (self.kind.is_dotenv(), self.own_secrets());
                self.files.vault.note_masked_in_source(self.path, name, value, is_dotenv, &own)
            }
        }
    }
}

/// Whether dotenv loaders read a file of this name in every environment.
fn is_loaded_by_default(path: &Path) -> bool {
    is_env_file(path)
        && (path.ends_with(".env") || path.extension().is_some_and(|end| end == "local"))
}

/// Whether a file is called `.env` or `.env.SOMETHING`.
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
