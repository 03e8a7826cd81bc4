//! A policy's secrets, and where their values come from.

use std::path::PathBuf;
use std::time::Duration;

use common::Interval;
use secrets::store::Entry;
use secrets::{Name, SecretSpec};
use zeroize::Zeroizing;

use crate::credentials::{AwsPart, GithubApp};
use crate::origin::{Located, Origin};

/// Long enough to type a passphrase or to touch a hardware key.
const DEFAULT_PROGRAM_TIMEOUT: Interval = Interval(Duration::from_secs(60));

/// A key that commands can use and cannot read.
pub struct Secret {
    /// Where the value may be sent, and how often.
    pub spec: SecretSpec,
    /// Where the value comes from.
    pub source: Located<Source>,
    /// Whether the policy says `exclusive = false`, which opens a preset's hosts to other keys.
    pub(crate) is_shared: bool,
    /// True if the value is a database's URL, and only that URL allows its host.
    pub allows_its_host: bool,
}

/// Where a secret's value comes from.
pub enum Source {
    /// A variable outside the sandbox.
    Env(Name),
    /// A file that holds only the value.
    File(PathBuf),
    /// A variable in a dotenv file.
    Dotenv(DotenvSource),
    /// A program that prints the value.
    Command(Program),
    /// The installation tokens of a GitHub App.
    GithubApp(GithubApp),
    /// The user's AWS CLI, or else the keys in a profile.
    Aws {
        /// The profile, unless the CLI is to choose it.
        profile: Option<String>,
        /// Which part of the credential the secret is.
        part: AwsPart,
    },
    /// The user's gcloud.
    Gcloud {
        /// Its configuration, unless that is the active one.
        configuration: Option<String>,
    },
    /// The value itself, which was found in the settings of a package tool or an agent.
    Tool(Zeroizing<String>),
    /// The secret store. In a compiled policy this holds the stored scope and limits, or `None` if
    /// the store cannot give the secret.
    Store(Option<Box<Entry>>),
}

/// The place of a secret's value in a dotenv file.
#[derive(Clone)]
pub struct DotenvSource {
    /// The file's absolute path, as it was named.
    pub path: PathBuf,
    /// Where `path` led when the policy was compiled.
    pub real: PathBuf,
    /// The variable that holds the value.
    pub variable: Name,
}

/// A program on the host that prints a secret's value.
#[derive(Clone)]
pub struct Program {
    /// A bare name or an absolute path.
    pub path: PathBuf,
    /// Its arguments.
    pub arguments: Vec<String>,
    /// How often it is run again for a new value.
    pub refresh: Option<Interval>,
    /// How long it may take.
    pub timeout: Interval,
    /// Whether a run goes on without the secret if the program fails.
    pub optional: bool,
}

impl Secret {
    pub(crate) fn new(spec: SecretSpec, source: Located<Source>) -> Self {
        Self { spec, source, is_shared: false, allows_its_host: false }
    }

    /// A secret that takes its value and its whole scope from the store.
    pub(crate) fn stored(name: &Name, origin: &Origin) -> Self {
        Self::new(SecretSpec::new(name.clone()), origin.holding(Source::Store(None)))
    }
}

impl DotenvSource {
    /// Resolves `path` now. The links in it are checked when the value is read.
    pub fn new(path: PathBuf, variable: Name) -> Self {
        Self { real: common::paths::resolve_partly(&path).0.real, path, variable }
    }
}

impl Program {
    pub(crate) fn new(path: PathBuf, arguments: &[String]) -> Self {
        let (arguments, timeout) = (arguments.into(), DEFAULT_PROGRAM_TIMEOUT);
        Self { path, arguments, refresh: None, timeout, optional: false }
    }
}
