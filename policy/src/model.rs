//! [`Policy`]: the settings of a run, once files, presets and flags have been merged.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use netpolicy::{CaBundle, Effect, Pattern, Rule};
use secrets::{Name, Place};

use crate::applied_preset::AppliedPreset;
use crate::credentials::{ClientCertificate, Cloud, GithubApp, Ssh};
use crate::hide::HideRule;
use crate::mcp::{Connection, Server, allow_command};
use crate::origin::{ErrorAt, Located, Origin};
use crate::origins::Origins;
use crate::parse::{ParseError, parse, parse_rule};
use crate::pattern::PathPattern;
use crate::presets::{Login, Preset};
use crate::secret::{DotenvSource, Secret, Source};
use crate::sections::{Approvals, CheckpointSettings, LogSettings, Redaction};
use crate::system::nonempty_variable;

/// The contents of files, by their real paths.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// The merged settings of a run. Only this crate can build one, and it hands out none that can be
/// changed. Granted paths are absolute, but their symbolic links are not resolved yet.
pub struct Policy {
    /// The real path of the main policy file, if there is one.
    pub file: Option<PathBuf>,
    /// Whether that file was named with `--policy`, and so needs no trust.
    pub is_named: bool,
    /// Every file that the policy is made of: the main file, the files it extends, its CA files and
    /// the door's rules. Trust and `--policy-sha256` cover exactly these bytes.
    pub files: Files,
    /// The files of the personal policy, if one applies. They are not among `files`.
    pub personal: Option<PersonalFiles>,
    /// The personal policy's grants that are left out, because their paths do not exist here.
    pub missing_grants: Vec<Located<PathBuf>>,
    /// Where the settings were written.
    pub origins: Origins,
    /// Paths that are visible read-only.
    pub read: Vec<Located<PathBuf>>,
    /// Paths that are visible and writable.
    pub write: Vec<Located<PathBuf>>,
    /// Unix sockets that the command may connect to.
    pub sockets: Vec<Located<PathBuf>>,
    /// Devices, or directories of them, that the command may use.
    pub devices: Vec<Located<PathBuf>>,
    /// `[limits]`
    pub limits: launcher::Limits,
    /// `[checkpoints]`
    pub checkpoints: CheckpointSettings,
    /// `[lens]`
    pub lens: LogSettings,
    /// `[approvals]`
    pub approvals: Approvals,
    /// The entries of `hide`, in order. A later exception takes back what earlier entries match.
    pub hide: Vec<HideRule>,
    /// Paths that stay visible although `hide` or a default hides them.
    pub unhide: Vec<PathPattern>,
    /// Whether the toolchains under the user's home are left out.
    pub without_toolchains: bool,
    /// Whether the command may make namespaces and mounts of its own.
    pub nested: bool,
    /// Variables that are copied from outside.
    pub pass: Vec<Located<Name>>,
    /// Variables with fixed values.
    pub set: BTreeMap<Name, Located<String>>,
    /// `[network]`, with the rules that flags and presets add.
    pub network: netpolicy::Policy,
    /// The PEM files with more CAs to trust. [`Policy::contents`] has their bytes.
    pub ca_files: Vec<PathBuf>,
    /// The PEM files by which the proxy verifies databases.
    pub database_ca_files: Vec<PathBuf>,
    /// All secrets, including those that [`Policy::withholds`] from the command.
    pub secrets: BTreeMap<Name, Secret>,
    /// The presets' hosts that accept no credential but the run's own.
    pub exclusive_hosts: Vec<Pattern>,
    /// `[ssh]`
    pub ssh: Option<Ssh>,
    /// The certificates that the proxy shows to servers.
    pub client_certificates: Vec<ClientCertificate>,
    /// The MCP servers, by name.
    pub mcp: BTreeMap<String, Connection>,
    /// Set if this run is the sandbox of another run's MCP server.
    pub mcp_server_run: Option<McpServerRun>,
    /// `[redact]`
    pub redaction: Redaction,
    /// The text of each generated file that a preset adds, by the file's name.
    pub generated_files: BTreeMap<String, String>,
    /// The host's files that hold a token of a package tool or of the door. They are hidden.
    pub token_files: Vec<PathBuf>,
    /// The presets that are in force.
    pub presets: Vec<AppliedPreset>,
    /// The program as it was typed, if the command is a known agent or an MCP server. Its
    /// installation is made visible.
    pub agent: Option<OsString>,
    /// Presets that a file, a flag or the command has selected, and that are not applied yet.
    pub(crate) selected_presets: Vec<&'static Preset>,
    /// `[aws]` and `[gcloud]`, until their presets are applied.
    pub(crate) aws: Cloud,
    pub(crate) gcloud: Cloud,
    /// The origin of each rule in `network.allow`, in the same order.
    pub(crate) allow_origins: Vec<Origin>,
    /// How many entries at the start of `unhide` are the personal policy's.
    pub(crate) personal_unhide_count: usize,
    /// Every path and pattern that the files name.
    pub(crate) named_paths: Vec<NamedPath>,
}

/// The files that the personal policy is made of.
#[derive(Clone, PartialEq)]
pub struct PersonalFiles {
    /// The real path of the main file.
    pub file: PathBuf,
    /// The main file, and each file that it names.
    pub files: Files,
}

/// A path as a policy file spells it.
pub(crate) struct NamedPath {
    /// The directory of that file.
    pub base: PathBuf,
    pub text: PathBuf,
}

/// What sets the run of an MCP server's command apart from other runs.
pub struct McpServerRun {
    /// The `NAME` of `[mcp.NAME]`.
    pub name: String,
    /// For a server from an agent's settings: the agent's preset, and the server's name there.
    pub from_agent: Option<(String, String)>,
    /// Selects the private home. Other runs select theirs by their workspace, which this one lacks.
    pub home_key: PathBuf,
    /// The time under which its log is filed. This is just before the log of the run that started
    /// it, so that `sandbox lens` still takes that run for the latest.
    pub log_time: Timestamp,
}

impl Policy {
    /// The real paths of the `write` grants. A grant that cannot be resolved is left out.
    pub fn writable_paths(&self) -> Vec<PathBuf> {
        let resolved = self.write.iter().flat_map(|grant| common::paths::resolve(&grant.value));
        resolved.map(|path| path.real).collect()
    }

    /// Adds the certificates of `ca_files` to `bundle`.
    pub fn add_ca_files(&self, bundle: &mut CaBundle) {
        for path in &self.ca_files {
            bundle.add(self.contents(path));
        }
    }

    /// The bytes of a file that the policy is made of, such as one of `ca_files`.
    pub fn contents(&self, real: &Path) -> &[u8] {
        let personal = || self.personal.as_ref()?.files.get(real);
        self.files.get(real).or_else(personal).map_or(&[], Vec::as_slice)
    }

    /// The entries of `unhide` that can lift this entry of `hide`: those of the same policy.
    pub fn unhide_for(&self, rule: &HideRule) -> &[PathPattern] {
        let (personal, project) = self.unhide.split_at(self.personal_unhide_count);
        if rule.is_personal { personal } else { project }
    }

    /// The files that secrets and tokens come from, which the command must not read.
    pub fn source_files(&self) -> impl Iterator<Item = &Path> {
        let of_secrets = self.secrets.values().filter_map(|secret| match &secret.source.value {
            Source::File(path) | Source::GithubApp(GithubApp { key: path, .. }) => Some(path),
            _ => None,
        });
        of_secrets.chain(&self.token_files).map(PathBuf::as_path)
    }

    /// The private keys of `client_certificates`.
    pub fn client_keys(&self) -> impl Iterator<Item = &Path> {
        self.client_certificates.iter().map(|certificate| certificate.key.as_path())
    }

    /// The real paths of the dotenv files that secrets come from. They are masked, whatever their names.
    pub fn dotenv_sources(&self) -> impl Iterator<Item = &Path> {
        self.dotenv_secrets().map(|(_, source)| source.real.as_path())
    }

    /// The secrets that come from dotenv files.
    pub fn dotenv_secrets(&self) -> impl Iterator<Item = (&Name, &DotenvSource)> {
        self.secrets.iter().filter_map(|(name, secret)| match &secret.source.value {
            Source::Dotenv(source) => Some((name, source)),
            _ => None,
        })
    }

    /// Whether a secret belongs to an MCP connection. The command gets not even its placeholder.
    pub fn withholds(&self, name: &Name) -> bool {
        self.mcp.values().any(|connection| connection.has_secret(name))
    }

    /// The places in which MCP connections with a URL send this secret.
    pub fn headers_of(&self, name: &Name) -> Vec<Place> {
        self.mcp
            .values()
            .filter(|connection| connection.has_secret(name) && connection.url().is_some())
            .flat_map(|connection| match (&connection.from_agent, self.secrets.get(name)) {
                (Some(_), Some(secret)) => secret.spec.places().to_vec(),
                _ => vec![Place::Header(connection.header().name)],
            })
            .collect()
    }

    /// The presets whose agent may log in inside, each with what its `[login]` says.
    pub fn logins(&self) -> impl Iterator<Item = (&'static Preset, &'static Login)> {
        let open = self.presets.iter().filter(|applied| applied.may_log_in);
        open.filter_map(|applied| Some((applied.preset, applied.preset.login.as_ref()?)))
    }

    /// The data door's rules file, if the policy has a door.
    pub fn door(&self) -> Option<Located<&PathBuf>> {
        match self.mcp.get(common::door::NAME)?.server.as_ref()? {
            Located { value: Server::Door(path), origin } => Some(origin.holding(path)),
            _ => None,
        }
    }

    /// The policy of a project with no file, no flag and no preset. This is not `Default`, so that
    /// other crates cannot build a policy.
    pub(crate) fn empty() -> Self {
        Self {
            file: None,
            is_named: false,
            files: Files::new(),
            personal: None,
            missing_grants: Vec::new(),
            origins: Origins::default(),
            read: Vec::new(),
            write: Vec::new(),
            sockets: Vec::new(),
            devices: Vec::new(),
            limits: launcher::Limits::default(),
            checkpoints: CheckpointSettings::default(),
            lens: LogSettings::default(),
            approvals: Approvals::default(),
            hide: Vec::new(),
            unhide: Vec::new(),
            without_toolchains: false,
            nested: false,
            pass: Vec::new(),
            set: BTreeMap::new(),
            network: netpolicy::Policy::default(),
            ca_files: Vec::new(),
            database_ca_files: Vec::new(),
            secrets: BTreeMap::new(),
            exclusive_hosts: Vec::new(),
            ssh: None,
            client_certificates: Vec::new(),
            aws: Cloud::default(),
            gcloud: Cloud::default(),
            mcp: BTreeMap::new(),
            mcp_server_run: None,
            redaction: Redaction::default(),
            generated_files: BTreeMap::new(),
            token_files: Vec::new(),
            presets: Vec::new(),
            agent: None,
            selected_presets: Vec::new(),
            allow_origins: Vec::new(),
            personal_unhide_count: 0,
            named_paths: Vec::new(),
        }
    }

    /// The allow rules, each with its origin.
    pub fn allow_rules(&self) -> impl Iterator<Item = (&Rule, &Origin)> {
        self.network.allow.iter().zip(&self.allow_origins)
    }

    pub(crate) fn add_allow_rule(&mut self, rule: Located<Rule>) {
        self.network.allow.push(rule.value);
        self.allow_origins.push(rule.origin);
    }

    pub(crate) fn remove_allow_rules(&mut self, goes: impl Fn(&Rule, &Origin) -> bool) {
        let rules = self.network.allow.drain(..).zip(self.allow_origins.drain(..));
        (self.network.allow, self.allow_origins) =
            rules.filter(|(rule, origin)| !goes(rule, origin)).unzip();
    }

    /// Adds an allow rule, unless the policy has one with the same text.
    pub(crate) fn ensure_allow_rule(
        &mut self,
        origin: &Origin,
        text: &str,
    ) -> Result<(), ErrorAt<ParseError>> {
        if !self.network.allow.iter().any(|rule| rule.to_string() == text) {
            let rule = parse_rule(text, Effect::Allow).map_err(|cause| origin.error(cause))?;
            self.add_allow_rule(origin.holding(rule));
        }
        Ok(())
    }

    pub(crate) fn select_preset(&mut self, preset: &'static Preset) {
        if !self.selected_presets.iter().any(|selected| selected.name == preset.name) {
            self.selected_presets.push(preset);
        }
    }

    /// Sets a variable for a preset, unless the policy [defines](Self::defines) it already.
    pub(crate) fn set_default(
        &mut self,
        origin: &Origin,
        name: &str,
        value: &str,
    ) -> Result<(), ParseError> {
        let name = parse(name)?;
        if !self.defines(&name) {
            self.set.insert(name, origin.holding(value.into()));
        }
        Ok(())
    }

    /// Whether the policy says what this variable holds inside.
    pub fn defines(&self, name: &Name) -> bool {
        let is_passed = || self.pass.iter().any(|passed| passed.value == *name);
        self.secrets.contains_key(name)
            || self.set.contains_key(name)
            || is_passed() && nonempty_variable(name.as_str()).is_some()
    }
}

impl McpServerRun {
    /// What the user does with a network rule to add it.
    pub(crate) fn allow_command(&self) -> String {
        allow_command(
            &self.name,
            self.from_agent.as_ref().map(|(preset, name)| (&**preset, &**name)),
        )
    }
}
