//! What the readers of each agent's settings share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use common::paths;
use common::text::shown;
use serde_json::Value;

use crate::presets::catalog::Preset;
use crate::project::Project;
use crate::settings::Format;

const MAX_MEGABYTES: u64 = 64;

/// What an agent's settings say about where its keys go.
#[derive(Default)]
pub struct Redirects {
    /// The variables that they set, with the place of each.
    pub(super) variables: Vec<(String, String, String)>,
    addresses: Vec<Address>,
}

struct Address {
    /// The preset or the variable whose key goes there. `None` stands for every key of the agent.
    key: Option<String>,
    /// Empty where the settings pick some other service, whatever its address.
    url: String,
    /// The setting, and where it is.
    place: String,
}

/// Reads one agent's settings.
pub(super) struct Reader<'a> {
    pub(super) project: &'a Project,
    /// `None` if the agent is not the run's command, so that it may get any.
    pub(super) arguments: Option<Vec<String>>,
    /// The names of the variables that can redirect one of the agent's keys.
    pub(super) redirecting: Vec<String>,
    pub(super) found: Redirects,
}

impl Redirects {
    /// The setting that sends `provider`'s key, which is in the variable `key`, elsewhere.
    pub fn cause(&self, provider: &Preset, key: &str) -> Option<String> {
        let variable =
            self.variables.iter().find(|(name, value, _)| provider.is_redirected_by(name, value));
        let is_for_key = |address: &&Address| {
            address.key.as_ref().is_none_or(|owner| [&*provider.name, key].contains(&&**owner))
        };
        let address =
            self.addresses.iter().filter(is_for_key).find(|address| !provider.is_own(&address.url));
        variable
            .map(|(name, _, place)| format!("{name} in {place}"))
            .or(address.map(|address| address.place.clone()))
    }
}

impl Reader<'_> {
    pub(super) fn home(&self) -> &Path {
        &self.project.state.home
    }

    /// A path as a variable or an argument gives it.
    pub(super) fn path(&self, text: impl AsRef<Path>) -> PathBuf {
        self.project.absolute(text.as_ref(), &self.project.directory)
    }

    pub(super) fn path_in(&self, variable: &str) -> Option<PathBuf> {
        std::env::var_os(variable).filter(|text| !text.is_empty()).map(|text| self.path(text))
    }

    /// The current directory, and those above it up to the top of its repository or workspace.
    pub(super) fn project_directories(&self) -> Vec<PathBuf> {
        let Project { directory, workspace, .. } = self.project;
        let repository = directory.ancestors().find(|place| paths::exists(&place.join(".git")));
        let is_within = |place: &&Path| {
            repository.into_iter().chain(workspace.as_deref()).any(|top| place.starts_with(top))
        };
        [directory.as_path()]
            .into_iter()
            .chain(directory.ancestors().skip(1).take_while(is_within))
            .map(Into::into)
            .collect()
    }

    /// The values of an option, given as `--name VALUE`, `--name=VALUE` or `-nVALUE`.
    pub(super) fn option(&self, names: &[&str]) -> Vec<String> {
        let words = self.arguments.as_deref().unwrap_or_default();
        let value = |at: usize, name: &str| match words[at].strip_prefix(name)? {
            "" => words.get(at + 1).cloned(),
            rest => rest.strip_prefix('=').or((name.len() == 2).then_some(rest)).map(Into::into),
        };
        (0..words.len()).filter_map(|at| names.iter().find_map(|name| value(at, name))).collect()
    }

    /// Reads a file with `parse`, if there is one. Links are followed, as nothing of it is passed on.
    pub(super) fn file<T>(
        &self,
        path: &Path,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let read = || {
            let bytes = paths::read(&path.canonicalize()?, MAX_MEGABYTES)?;
            parse(crate::settings::decode(path, &bytes)?)
        };
        path.is_file()
            .then(read)
            .transpose()
            .with_context(|| format!("{} cannot be read", shown(path)))
    }

    /// Null if there is no such file.
    pub(super) fn settings(&self, path: &Path, format: Format) -> Result<Value> {
        Ok(self.file(path, |text| format.parse(text))?.unwrap_or_default())
    }

    /// Takes the variables of a `.env` file. Such a file is mostly the application's, in a dialect
    /// of its own, so it must be well-formed only if it names a variable that redirects the agent.
    pub(super) fn dotenv(&mut self, path: &Path) -> Result<()> {
        let bytes = path.canonicalize().and_then(|real| paths::read(&real, MAX_MEGABYTES));
        // UTF-16 has a zero beside each letter.
        let text = bytes.map(|bytes| String::from_utf8_lossy(&bytes).replace('\0', ""));
        if text.is_ok_and(|text| !self.redirecting.iter().any(|name| text.contains(name))) {
            return Ok(());
        }
        let assignments = self.file(path, |text| Ok(secrets::dotenv::parse(text.as_bytes())?))?;
        for assignment in assignments.iter().flatten() {
            assignment
                .name
                .iter()
                .for_each(|name| self.variable(name.as_str(), &assignment.value, &shown(path)));
        }
        Ok(())
    }

    pub(super) fn variable(&mut self, name: &str, value: &str, place: &str) {
        self.found.variables.push((name.into(), value.into(), place.into()));
    }

    /// Notes that a key goes to `url`, if that is set.
    pub(super) fn address(&mut self, key: Option<&str>, url: &Value, place: String) {
        let url = url.as_str().filter(|url| !url.is_empty());
        self.found.addresses.extend(url.map(|url| Address {
            key: key.map(Into::into),
            url: url.into(),
            place,
        }));
    }

    /// Notes that the agent uses some other service than its provider's.
    pub(super) fn other_service(&mut self, place: String) {
        self.found.addresses.push(Address { key: None, url: String::new(), place });
    }
}

/// The fields of a table. Anything else has none.
pub(super) fn fields(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

/// The items of a list, or else the value itself.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
