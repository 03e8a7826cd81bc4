//! The parts of a preset that describe the user's set-up of an agent, and that set-up on this host.
//!
//! `workspace/src/setup/` carries it into a sandbox.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::paths;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::project::{PathError, Project};
use crate::settings::{self, Format, ReadError, SyntaxError};

/// Claude Code's `.claude.json` grows with each project that it is used in.
const MAX_FILE_MEGABYTES: u64 = 64;

/// A variable that names another place for an agent's files.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Moved {
    by: String,
    /// For each path from the home that moves, its path from the variable's directory.
    paths: BTreeMap<PathBuf, PathBuf>,
}

/// A JSON or TOML file of an agent's in the private home.
///
/// A dot in a key leads into a table, and `*` stands for any name. A key covers all that is under it.
/// Of the user's keys that no list here names, those with plain values are carried, such as switches
/// and numbers. The others are left out, because they could hold a credential.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsFile {
    /// The file's path, relative to the home.
    pub file: PathBuf,
    /// An earlier file of the preset whose lists of keys apply to this one too.
    pub like: Option<PathBuf>,
    /// The keys that are copied from the host's file, with their tokens masked.
    pub carry: Vec<String>,
    /// More such keys, whose values are command lines. The scripts that they name are shown.
    pub commands: Vec<String>,
    /// More such keys, whose values are the paths of instructions or plugins. Those are shown.
    pub paths: Vec<String>,
    /// More such keys, which list directories to work in. Only those that a grant shows are carried.
    pub directories: Vec<String>,
    /// The table of environment variables, which is masked as a `.env` file is.
    pub variables: Option<String>,
    /// The table whose names are the paths of projects. Only this project's entries count.
    pub by_project: Option<String>,
    /// The keys that are never carried, each with what to tell the user.
    pub leave_out: BTreeMap<String, String>,
    /// The keys that are neither carried nor missed, because sandbox does their job.
    pub ignore: Vec<String>,
    /// Whether the file is mostly the agent's own notes, so that all unnamed keys are ignored.
    pub is_state: bool,
    /// Whether the user's MCP servers are in the file, under the key that the preset's `[mcp]` names.
    pub has_servers: bool,
    /// Whether the copy lists those servers too, at the gateway's addresses. It is for an agent whose
    /// commands for managing servers read only this file.
    pub lists_servers: bool,
    /// The keys that switch the user's hooks off. What the agent has saved under them is removed at each start.
    pub reset: Vec<String>,
    /// Values for every run.
    pub set: BTreeMap<String, Value>,
    /// By key, values for a run whose user has not set that key.
    pub set_without: BTreeMap<String, BTreeMap<String, Value>>,
    /// Values that disable the agent's built-in sandbox. With `nested = true` that sandbox can
    /// start, so these keys are copied from the host's file instead.
    pub unless_nested: BTreeMap<String, Value>,
    /// More keys of that sandbox, which are carried only with `nested = true`.
    pub if_nested: Vec<String>,
    /// Values for a run that has a key. The key's name replaces `{credential}`, and the last 20
    /// characters of its placeholder replace `{end}`.
    pub with_key: BTreeMap<String, Value>,
    /// Values that a run with a key sets. They stay set in later runs that have no key.
    pub kept_after_key: BTreeMap<String, Value>,
    /// Values for a run that is given the stored login.
    pub with_login: BTreeMap<String, Value>,
    /// Values that such a run sets, and that stay.
    pub kept_after_login: BTreeMap<String, Value>,
}

/// A directory of which the private home gets masked copies.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Copied {
    /// Its path from the agent's directory. `{project}` is Claude Code's name for the workspace.
    pub directory: String,
    /// Whether the files restrict the agent. Their copies then get other names, so that the agent can
    /// keep its own files beside them, and are restored at each start.
    #[serde(default)]
    pub are_rules: bool,
}

/// How an agent keeps and resumes its conversations.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conversations {
    /// Where they lie.
    pub layout: Layout,
    /// The arguments that resume the latest one.
    pub latest: Vec<String>,
    /// The arguments that resume the one whose ID follows, or else let the user choose.
    pub choose: Vec<String>,
    /// A shell script that runs inside before the agent, if the agent would not find the copies by itself.
    /// Its arguments are the copies, and it calls the agent as `agent`.
    pub import: Option<String>,
}

/// A layout of conversations that `workspace/src/setup/conversations/` knows.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "each variant is an agent")]
pub enum Layout {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

/// One of the user's own settings files.
pub struct HostSettings {
    /// Its path, as the user knows it.
    pub path: PathBuf,
    /// What it holds. A missing file holds nothing.
    pub table: Result<Map<String, Value>, Arc<HostSettingsError>>,
    /// Whether a sandbox could have written it, in this run or an earlier one.
    pub may_be_planted: bool,
}

/// Why one of the user's settings files cannot be read. No message quotes the file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum HostSettingsError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    NotText(#[from] ReadError),
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("it is not a JSON object")]
    NotAnObject,
}

/// Where the host has the file that the agent finds inside at `from_home`.
pub(super) fn on_host(project: &Project, moved: &[Moved], from_home: &Path) -> PathBuf {
    let elsewhere = moved.iter().find_map(|Moved { by, paths }| {
        let top = crate::system::nonempty_variable(by)?;
        let (rest, place) =
            paths.iter().find_map(|(old, new)| Some((from_home.strip_prefix(old).ok()?, new)))?;
        Some(project.absolute(top.as_ref(), &project.directory).join(place).join(rest))
    });
    elsewhere.unwrap_or_else(|| project.state.home.join(from_home)).components().collect()
}

impl HostSettings {
    /// Reads the file at `path`. `writable` is what the run can write besides the workspace.
    pub(crate) fn read(project: &Project, writable: &[PathBuf], path: PathBuf) -> Self {
        let mut may_be_planted = false;
        let mut read = || {
            let real = project.resolve(&path, writable)?.real;
            let bytes = match paths::read(&real, MAX_FILE_MEGABYTES) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Map::new()),
                bytes => bytes?,
            };
            may_be_planted = project.may_be_planted(&real, writable);
            let is_toml = path.extension().is_some_and(|extension| extension == "toml");
            let format = if is_toml { Format::Toml } else { Format::Json };
            match format.parse(settings::decode(&path, &bytes)?)? {
                Value::Null => Ok(Map::new()),
                Value::Object(table) => Ok(table),
                _ => Err(HostSettingsError::NotAnObject),
            }
        };
        let table = read().map_err(Arc::new);
        Self { path, table, may_be_planted }
    }
}
