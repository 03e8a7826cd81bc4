//! What the readers of each agent's settings share.

use std::path::{Path, PathBuf};

use common::paths;
use common::text::escape_path;
use serde_json::Value;

use crate::parse::ParseError;
use crate::presets::catalog::Preset;
use crate::project::Project;
use crate::settings::{self, Format, ReadError, SyntaxError};

const MAX_FILE_MEGABYTES: u64 = 64;

/// Which of an agent's settings cannot be read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum RedirectError {
    #[error("{} cannot be read: {cause}", escape_path(.path))]
    File { path: PathBuf, cause: SettingsError },
    #[error("{option_or_variable} cannot be read: {cause}")]
    Inline { option_or_variable: &'static str, cause: SyntaxError },
}

/// Why a settings file cannot be read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SettingsError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    NotText(#[from] ReadError),
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    Dotenv(#[from] ParseError),
}

pub type Result<T, E = RedirectError> = std::result::Result<T, E>;

/// What an agent's settings say about where its keys go.
#[derive(Default)]
pub struct Redirects {
    pub(super) variables: Vec<Variable>,
    addresses: Vec<Address>,
}

/// A variable that the agent's settings set.
#[derive(Clone)]
pub(super) struct Variable {
    pub name: String,
    pub value: String,
    /// The file or the option that sets it.
    pub source: String,
}

/// A server that the agent's settings name.
struct Address {
    /// The preset or the variable whose key goes there. `None` stands for every key of the agent.
    key: Option<String>,
    /// Empty where the settings pick some other service, whatever its address.
    url: String,
    /// The setting and where it is, such as `api_base in FILE`.
    setting: String,
}

/// Reads one agent's settings.
pub(super) struct Reader<'a> {
    pub(super) project: &'a Project,
    /// The agent's arguments. They are unknown if the agent is not the run's command.
    pub(super) arguments: Option<Vec<String>>,
    /// The names of the variables that can redirect one of the agent's keys.
    pub(super) redirecting: Vec<String>,
    pub(super) found: Redirects,
}

impl Redirects {
    /// Names the setting that sends `provider`'s key, which is in the variable `key`, elsewhere.
    pub fn cause(&self, provider: &Preset, key: &str) -> Option<String> {
        let variable = self
            .variables
            .iter()
            .find(|Variable { name, value, .. }| provider.is_redirected_by(name, value));
        let is_for_key = |address: &&Address| {
            address.key.as_ref().is_none_or(|owner| [provider.name, key].contains(&&**owner))
        };
        let address = self
            .addresses
            .iter()
            .filter(is_for_key)
            .find(|address| !provider.is_key_host(&address.url));
        variable
            .map(|Variable { name, source, .. }| format!("{name} in {source}"))
            .or(address.map(|address| address.setting.clone()))
    }
}

impl Reader<'_> {
    pub(super) fn home(&self) -> &Path {
        &self.project.state.home
    }

    /// Makes a path from a variable or an argument absolute.
    pub(super) fn path(&self, text: impl AsRef<Path>) -> PathBuf {
        self.project.absolute(text.as_ref(), &self.project.directory)
    }

    /// The path in one of the host's variables.
    pub(super) fn path_in(&self, variable: &str) -> Option<PathBuf> {
        crate::system::nonempty_variable(variable).map(|text| self.path(text))
    }

    /// The current directory, and those above it up to the top of its repository or workspace.
    pub(super) fn project_directories(&self) -> Vec<PathBuf> {
        let Project { directory, workspace, .. } = self.project;
        let repository = directory.ancestors().find(|path| paths::exists(&path.join(".git")));
        let is_within = |path: &&Path| {
            repository.into_iter().chain(workspace.as_deref()).any(|top| path.starts_with(top))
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
        let value = |index: usize, name: &str| match words[index].strip_prefix(name)? {
            "" => words.get(index + 1).cloned(),
            rest => rest.strip_prefix('=').or((name.len() == 2).then_some(rest)).map(Into::into),
        };
        (0..words.len())
            .filter_map(|index| names.iter().find_map(|name| value(index, name)))
            .collect()
    }

    /// Reads a file with `parse`, if there is one. Symbolic links are followed, because nothing
    /// of the file is passed into the sandbox.
    pub(super) fn file<T>(
        &self,
        path: &Path,
        parse: impl FnOnce(&str) -> Result<T, SettingsError>,
    ) -> Result<Option<T>> {
        let read = || {
            let bytes = paths::read(&path.canonicalize()?, MAX_FILE_MEGABYTES)?;
            parse(settings::decode(path, &bytes)?)
        };
        path.is_file()
            .then(read)
            .transpose()
            .map_err(|cause| RedirectError::File { path: path.into(), cause })
    }

    /// Parses a settings file. A missing file gives null.
    pub(super) fn settings(&self, path: &Path, format: Format) -> Result<Value> {
        Ok(self.file(path, |text| Ok(format.parse(text)?))?.unwrap_or_default())
    }

    /// Takes the variables of a `.env` file. Such a file is mostly the application's, in a dialect
    /// of its own, so it must be well-formed only if it names a variable that redirects the agent.
    pub(super) fn dotenv(&mut self, path: &Path) -> Result<()> {
        let bytes = path.canonicalize().and_then(|real| paths::read(&real, MAX_FILE_MEGABYTES));
        // Without its NULs, a file in UTF-16 shows the names too.
        let text = bytes.map(|bytes| String::from_utf8_lossy(&bytes).replace('\0', ""));
        if text.is_ok_and(|text| !self.redirecting.iter().any(|name| text.contains(name))) {
            return Ok(());
        }
        let assignments = self.file(path, |text| {
            Ok(secrets::dotenv::parse(text.as_bytes()).map_err(ParseError::new)?)
        })?;
        for assignment in assignments.iter().flatten() {
            if let Some(name) = &assignment.name {
                self.variable(name.as_str(), &assignment.value, &escape_path(path));
            }
        }
        Ok(())
    }

    /// Notes that `source` sets a variable.
    pub(super) fn variable(&mut self, name: &str, value: &str, source: &str) {
        let (name, value, source) = (name.into(), value.into(), source.into());
        self.found.variables.push(Variable { name, value, source });
    }

    /// Notes that `setting` sends a key to `url`, if `url` is set.
    pub(super) fn address(&mut self, key: Option<&str>, url: &Value, setting: String) {
        if let Some(url) = url.as_str().filter(|url| !url.is_empty()) {
            self.found.addresses.push(Address {
                key: key.map(Into::into),
                url: url.into(),
                setting,
            });
        }
    }

    /// Notes that `setting` makes the agent use some other service than its provider's.
    pub(super) fn other_service(&mut self, setting: String) {
        self.found.addresses.push(Address { key: None, url: String::new(), setting });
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
