//! Reads the values of a policy's secrets from their sources: variables, files, dotenv files,
//! commands and the store.
//!
//! A source is refused if a sandbox could have tampered with it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, io};

use common::paths;
use common::text::escape_path;
use nix::fcntl::OFlag;
use policy::host_command::{self, HostCommandError};
use policy::{
    DotenvSource, ErrorAt, PathError, Policy, Program, Project, RunSpec, Secret, Source, StoreError,
};
use secrets::store::Store;
use secrets::{
    LoadedSecret, Name, Place, Renewal, SecretSpec, SourceError, StoreAccess, Value, Vault,
    VaultError,
};
use workspace::View;

use crate::dotenv_source::{self, DotenvError};

/// The values of a run's secrets.
pub struct Vaults {
    /// The secrets that the command has placeholders for.
    pub command: Arc<Vault>,
    /// The secrets of MCP connections, of which the command gets not even a placeholder.
    pub withheld: Arc<Vault>,
}

/// Why a policy's secrets cannot be loaded.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SecretsError {
    #[error(transparent)]
    Secret(#[from] ErrorAt<SecretFault>),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What is wrong with one secret.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SecretFault {
    #[error("cannot read the secret {name}: {cause}")]
    Unreadable { name: Name, cause: ValueError },
    #[error("cannot read the secret {name}, and so cannot redact it: {cause}")]
    CannotRedact { name: Name, cause: ValueError },
    #[error(
        "{} holds the value of {name}, and is visible inside: move the value to the store, with `sandbox secret set {name}`",
        escape_path(.script)
    )]
    ScriptHoldsValue { script: PathBuf, name: Name },
}

/// Why a secret's source gave no usable value. No message quotes the value.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ValueError {
    #[error("the store has just been removed")]
    StoreRemoved,
    #[error("it is not stored for this project")]
    NotStored,
    #[error("the variable {0} is not set: export it first")]
    VariableUnset(Name),
    /// The name is left out, because it may be a pasted key.
    #[error("env takes the name of a variable that is set, not its value")]
    NotAVariableName,
    #[error("the variable {name}: {cause}")]
    Variable { name: Name, cause: SourceError },
    #[error("the file {}: {cause}", escape_path(.path))]
    File { path: PathBuf, cause: FetchError },
    #[error("the file {}: {cause}", escape_path(.path))]
    Dotenv { path: PathBuf, cause: DotenvError },
    #[error("the command {}: {cause}", escape_path(.program))]
    Command { program: PathBuf, cause: FetchError },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Unfit(#[from] SourceError),
}

/// Why a file or a command gave no value.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum FetchError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] HostCommandError),
    #[error(transparent)]
    Value(#[from] SourceError),
}

/// A command has failed to give a newer value. The message is one line, as it becomes part of a
/// blocked call's reason.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.to_string().replace('\n', "; "))]
struct RefreshFailed(FetchError);

/// A secret that is missing, or that cannot be removed from text reliably.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SecretWarning {
    #[error("no {name} after all, from {cause}")]
    OptionalKeyMissing { name: Name, cause: ValueError },
    #[error("no {name} to redact, from {cause}")]
    NothingToRedact { name: Name, cause: ValueError },
    #[error("{0} has under 8 characters, so it is not taken out of the log")]
    TooShortForLog(Name),
    #[error("{0} has under 8 characters, so it is not redacted: add a pattern for it")]
    TooShortToRedact(Name),
    #[error(
        "{0} is a well-known password or very short, so a response loses it only after a label such as password="
    )]
    TooCommonToScrub(Name),
}

/// Who gets the placeholders of a vault's secrets.
#[derive(PartialEq)]
enum Holder {
    Command,
    Gateway,
}

impl Vaults {
    /// Reads every secret of the policy. Also returns a warning for each optional key that a
    /// preset's program did not give.
    pub fn read(
        spec: &RunSpec,
        view: &View,
        run: &str,
    ) -> Result<(Self, Vec<SecretWarning>), SecretsError> {
        let (project, policy) = (spec.secrets_owner(), spec.policy());
        let _users_files = launcher::UsersFiles::enter();
        let (command, warnings) = load_vault(project, policy, view, run, Holder::Command)?;
        let withheld = Arc::new(load_vault(project, policy, view, run, Holder::Gateway)?.0);
        let command = command
            .with_withheld(withheld.clone())
            .with_exclusive_hosts(policy.exclusive_hosts.clone());
        Ok((Self { command: Arc::new(command), withheld }, warnings))
    }

    /// The name of a secret whose value is in `text`.
    pub fn found_in(&self, text: &[u8]) -> Option<&Name> {
        self.command.found_in(text).or_else(|| self.withheld.found_in(text))
    }

    /// Warns of each value that is too short or too common to be found reliably.
    pub fn warnings(&self) -> Vec<SecretWarning> {
        let both = [&*self.command, &*self.withheld];
        let short = both
            .into_iter()
            .flat_map(Vault::short_secrets)
            .cloned()
            .map(SecretWarning::TooShortForLog);
        let common = both
            .into_iter()
            .flat_map(Vault::common_secrets)
            .cloned()
            .map(SecretWarning::TooCommonToScrub);
        short.chain(common).collect()
    }
}

/// Reads the secrets of one holder into a vault. Also returns the warnings about optional keys.
fn load_vault(
    project: &Project,
    policy: &Policy,
    view: &View,
    run: &str,
    holder: Holder,
) -> Result<(Vault, Vec<SecretWarning>), SecretsError> {
    let withheld = holder == Holder::Gateway;
    let wanted =
        || policy.secrets.values().filter(|secret| policy.withholds(&secret.spec.name) == withheld);
    let store = store_if_needed(project, wanted())?;
    let (mut loaded, mut warnings) = (Vec::new(), Vec::new());
    for Secret { spec, source, .. } in wanted() {
        let name = &spec.name;
        // A connection's secret is swapped only in that connection's header. Otherwise an agent
        // could put the placeholder in a tool's arguments, and have the value sent there.
        let permitted = |headers: Vec<Place>| {
            headers.into_iter().filter(|header| header.is_within(spec.places()))
        };
        let places =
            withheld.then(|| permitted(policy.headers_of(name)).collect()).or(spec.places.clone());
        let spec = SecretSpec { places, ..spec.clone() };
        let value = refuse_unhidden(policy, view, &source.value)
            .and_then(|()| read(project, &view.writable, store.as_ref(), name, &source.value));
        let value = value.and_then(|value| Ok(value.fits(spec.places()).map(|()| value)?));
        match (value, &source.value) {
            (Ok(value), source) => {
                loaded.push(LoadedSecret { spec, value, renewal: renewal(project, view, source) })
            }
            (Err(cause), Source::Command(Program { optional: true, .. })) => {
                warnings.push(SecretWarning::OptionalKeyMissing { name: name.clone(), cause })
            }
            (Err(cause), _) => {
                let fault = SecretFault::Unreadable { name: name.clone(), cause };
                return Err(source.origin.error(fault).into());
            }
        }
    }
    let store_access = store.map(|store| StoreAccess {
        store,
        run: run.into(),
        project: project.workspace.clone(),
    });
    let vault = Vault::new(loaded, store_access)?;
    let records =
        project.state.scrub_records(project.workspace.as_ref().unwrap_or(&project.directory));
    let vault = vault.with_rules(policy.redaction.rules.clone()).with_scrub_records(records);
    wanted().try_for_each(|secret| refuse_script_with_value(project, view, &vault, secret))?;
    Ok((vault, warnings))
}

/// Reads the secrets for `sandbox redact`, which only searches for their values. A secret that
/// cannot be read is an error, because the filter would let its value through.
pub fn read_to_redact(
    spec: &RunSpec,
    warn: &impl Fn(SecretWarning),
) -> Result<Vault, SecretsError> {
    let (project, policy) = (spec.secrets_owner(), spec.policy());
    let (store, writable) =
        (store_if_needed(project, policy.secrets.values())?, policy.writable_paths());
    let mut loaded = Vec::new();
    for (name, Secret { spec, source, .. }) in &policy.secrets {
        match (read(project, &writable, store.as_ref(), name, &source.value), &source.value) {
            (Ok(value), _) => {
                loaded.push(LoadedSecret { spec: spec.clone(), value, renewal: Renewal::None })
            }
            // A preset's optional key may not exist at all.
            (Err(cause), Source::Command(Program { optional: true, .. })) => {
                warn(SecretWarning::NothingToRedact { name: name.clone(), cause })
            }
            (Err(cause), _) => {
                let fault = SecretFault::CannotRedact { name: name.clone(), cause };
                return Err(source.origin.error(fault).into());
            }
        }
    }
    let vault = Vault::new(loaded, None)?;
    Ok(vault.with_rules(policy.redaction.rules.clone()))
}

/// Opens the store, if any of `secrets` is kept there.
fn store_if_needed<'a>(
    project: &Project,
    mut secrets: impl Iterator<Item = &'a Secret>,
) -> Result<Option<Store>, StoreError> {
    let is_stored = |secret: &Secret| matches!(secret.source.value, Source::Store(_));
    let store = secrets.any(is_stored).then(|| project.store().open());
    Ok(store.transpose()?.flatten())
}

/// Fails if a secret's source is a dotenv file that the command would see unmasked.
fn refuse_unhidden(policy: &Policy, view: &View, source: &Source) -> Result<(), ValueError> {
    let Source::Dotenv(DotenvSource { path, real, .. }) = source else { return Ok(()) };
    if view.access(real).is_some() && policy.unhide.iter().any(|pattern| pattern.covers(real)) {
        return Err(ValueError::Dotenv { path: path.clone(), cause: DotenvError::Unhidden });
    }
    Ok(())
}

/// Fails if a secret's source is a script that contains a value and is visible inside. For example,
/// a script in `~/.local/bin` may do no more than `echo` the key.
fn refuse_script_with_value(
    project: &Project,
    view: &View,
    vault: &Vault,
    secret: &Secret,
) -> Result<(), SecretsError> {
    let Source::Command(program) = &secret.source.value else { return Ok(()) };
    let Ok(command) = command(project, &view.writable, program) else { return Ok(()) };
    let real = paths::resolve(command.get_program().as_ref())?.real;
    let text = view.access(&real).and_then(|_| paths::read(&real, 1).ok());
    if let Some(name) = text.and_then(|text| vault.found_in(&text)) {
        let fault = SecretFault::ScriptHoldsValue { script: real, name: name.clone() };
        return Err(secret.source.origin.error(fault).into());
    }
    Ok(())
}

/// How the vault gets a newer value from `source` during the run.
fn renewal(project: &Project, view: &View, source: &Source) -> Renewal {
    match source {
        Source::Store(_) => Renewal::Store,
        Source::Command(program @ Program { refresh: Some(interval), .. }) => {
            let (project, writable, program) =
                (project.clone(), view.writable.clone(), program.clone());
            // The program and its arguments are checked at each refresh, because a run that started
            // later may have been allowed to write them.
            let fetch = move |cancelled: &AtomicBool| -> Result<_, FetchError> {
                let _users_files = launcher::UsersFiles::enter();
                let mut command = command(&project, &writable, &program)?;
                launcher::detach(&mut command);
                Ok(Value::from_command(&mut command, program.timeout, cancelled)?)
            };
            Renewal::Refresh(
                *interval,
                Box::new(move |cancelled| {
                    fetch(cancelled).map_err(|cause| RefreshFailed(cause).into())
                }),
            )
        }
        _ => Renewal::None,
    }
}

/// Reads one value. `writable` lists the paths that this run's sandbox can write.
fn read(
    project: &Project,
    writable: &[PathBuf],
    store: Option<&Store>,
    name: &Name,
    source: &Source,
) -> Result<Value, ValueError> {
    match source {
        Source::Store(_) => {
            let store = store.ok_or(ValueError::StoreRemoved)?;
            let failed = |cause| project.store().error(cause);
            let stored = store.find(name, project.workspace.as_deref()).map_err(failed)?;
            Ok(store.value(&stored.ok_or(ValueError::NotStored)?).map_err(failed)?)
        }
        Source::Tool(value) => Ok(Value::new(value.as_bytes())?),
        Source::Env(name) => {
            let value = env::var_os(name.as_str());
            let value = value.ok_or_else(|| match name.is_conventional() {
                true => ValueError::VariableUnset(name.clone()),
                false => ValueError::NotAVariableName,
            })?;
            Value::new(value.as_encoded_bytes())
                .map_err(|cause| ValueError::Variable { name: name.clone(), cause })
        }
        Source::File(path) => {
            let read = || -> Result<_, FetchError> {
                let real = project.resolve(path, writable)?.real;
                Ok(Value::from_file(paths::open(&real, OFlag::O_RDONLY)?)?)
            };
            read().map_err(|cause| ValueError::File { path: path.clone(), cause })
        }
        Source::Dotenv(source) => dotenv_source::read(project, writable, source)
            .map_err(|cause| ValueError::Dotenv { path: source.path.clone(), cause }),
        Source::Command(program) => {
            let run = || -> Result<_, FetchError> {
                let mut command = command(project, writable, program)?;
                Ok(Value::from_command(&mut command, program.timeout, &AtomicBool::new(false))?)
            };
            run().map_err(|cause| ValueError::Command { program: program.path.clone(), cause })
        }
    }
}

fn command(
    project: &Project,
    writable: &[PathBuf],
    program: &Program,
) -> Result<std::process::Command, HostCommandError> {
    host_command::command(project, writable, &program.path, &program.arguments)
}
