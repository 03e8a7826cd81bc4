//! Fetches the values of a policy's secrets, from places that no sandbox can have tampered with.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use common::paths;
use common::text::shown;
use nix::fcntl::OFlag;
use policy::{Policy, Program, Project, RunSpec, Secret, Source, host_command};
use secrets::store::Store;
use secrets::{LoadedSecret, Name, Place, Renewal, SecretSpec, StoreAccess, Value, Vault};
use workspace::View;

/// The values of a run's secrets.
pub struct Vaults {
    /// The secrets that the command has placeholders for.
    pub own: Arc<Vault>,
    /// The secrets of MCP connections, of which the command gets not even a placeholder.
    pub withheld: Arc<Vault>,
}

impl Vaults {
    /// Also returns a warning for each optional key that a preset's program did not give.
    pub fn read(spec: &RunSpec, view: &View, run: &str) -> Result<(Self, Vec<String>)> {
        let (project, policy) = (spec.secrets_owner(), spec.policy());
        let (own, warnings) = fill(project, policy, view, run, false)?;
        let withheld = Arc::new(fill(project, policy, view, run, true)?.0);
        let own = own
            .with_withheld(withheld.clone())
            .with_exclusive_hosts(policy.exclusive_hosts.clone());
        Ok((Self { own: Arc::new(own), withheld }, warnings))
    }

    /// The name of a secret whose value is in `text`.
    pub fn found_in(&self, text: &[u8]) -> Option<&Name> {
        self.own.found_in(text).or_else(|| self.withheld.found_in(text))
    }

    /// Warns of each value that is too short or too common to be found reliably.
    pub fn warnings(&self) -> Vec<String> {
        let both = [&*self.own, &*self.withheld];
        let short = both.into_iter().flat_map(Vault::short).map(|name| {
            format!("{name} has under 8 characters, so it is not taken out of the log")
        });
        let common = both.into_iter().flat_map(Vault::common).map(|name| {
            format!("{name} is a well-known password or very short, so a response loses it only after a label such as password=")
        });
        short.chain(common).collect()
    }
}

fn fill(
    project: &Project,
    policy: &Policy,
    view: &View,
    run: &str,
    withheld: bool,
) -> Result<(Vault, Vec<String>)> {
    let wanted =
        || policy.secrets.values().filter(|own| policy.withholds(&own.spec.name) == withheld);
    let store = store_if_needed(project, wanted())?;
    let (mut deposits, mut warnings) = (Vec::new(), Vec::new());
    for Secret { spec, source, .. } in wanted() {
        let name = &spec.name;
        // An agent's arguments must not be able to bring a connection's secret anywhere else.
        let only =
            |headers: Vec<Place>| headers.into_iter().filter(|own| own.is_within(spec.places()));
        let places =
            withheld.then(|| only(policy.headers_of(name)).collect()).or(spec.places.clone());
        let spec = SecretSpec { places, ..spec.clone() };
        let value = read(project, &view.writable, store.as_ref(), name, &source.value);
        match (
            value.and_then(|value| Ok(value.fits(spec.places()).map(|()| value)?)),
            &source.value,
        ) {
            (Ok(value), source) => {
                deposits.push(LoadedSecret { spec, value, supply: supply(project, view, source) })
            }
            (Err(error), Source::Command(Program { optional: true, .. })) => {
                warnings.push(format!("no {name} after all, from {error:#}"))
            }
            (Err(error), _) => {
                bail!(source.origin.error(error.context(format!("cannot read the secret {name}"))))
            }
        }
    }
    let ledger = store.map(|store| StoreAccess {
        store,
        run: run.into(),
        project: project.workspace.clone(),
    });
    let vault = Vault::new(deposits, ledger).map_err(anyhow::Error::msg)?;
    let records =
        project.state.scrub_records(project.workspace.as_ref().unwrap_or(&project.directory));
    let vault = vault.with_rules(policy.redaction.rules.clone()).with_scrub_records(records);
    wanted().try_for_each(|secret| refuse_telling_script(project, view, &vault, secret))?;
    Ok((vault, warnings))
}

/// Only to know the values. Each must be read, as a filter that lacks one would let it through.
pub fn read_to_redact(spec: &RunSpec, warn: &impl Fn(String)) -> Result<Vault> {
    let (project, policy) = (spec.secrets_owner(), spec.policy());
    let (store, writable) =
        (store_if_needed(project, policy.secrets.values())?, policy.write_places());
    let mut deposits = Vec::new();
    for (name, Secret { spec, source, .. }) in &policy.secrets {
        match (read(project, &writable, store.as_ref(), name, &source.value), &source.value) {
            (Ok(value), _) => {
                deposits.push(LoadedSecret { spec: spec.clone(), value, supply: Renewal::None })
            }
            // A preset only asks whether there is such a key.
            (Err(error), Source::Command(Program { optional: true, .. })) => {
                warn(format!("no {name} to redact, from {error:#}"))
            }
            (Err(error), _) => {
                let what = format!("cannot read the secret {name}, and so cannot redact it");
                bail!(source.origin.error(error.context(what)))
            }
        }
    }
    let vault = Vault::new(deposits, None).map_err(anyhow::Error::msg)?;
    Ok(vault.with_rules(policy.redaction.rules.clone()))
}

fn store_if_needed<'a>(
    project: &Project,
    mut secrets: impl Iterator<Item = &'a Secret>,
) -> Result<Option<Store>> {
    let is_stored = |secret: &Secret| matches!(secret.source.value, Source::Store(_));
    let store = secrets.any(is_stored).then(|| project.store().open());
    Ok(store.transpose()?.flatten())
}

/// A script in `~/.local/bin` is visible inside, and may do no more than print the key.
fn refuse_telling_script(
    project: &Project,
    view: &View,
    vault: &Vault,
    secret: &Secret,
) -> Result<()> {
    let Source::Command(program) = &secret.source.value else { return Ok(()) };
    let Ok(command) = command(project, &view.writable, program) else { return Ok(()) };
    let real = paths::resolve(command.get_program().as_ref())?.real;
    let text = view.access(&real).and_then(|_| paths::read(&real, 1).ok());
    if let Some(name) = text.and_then(|text| vault.found_in(&text)) {
        let remedy = format!("move the value to the store, with `sandbox secret set {name}`");
        let cause = format!("{} holds the value of {name}, and is visible inside", shown(&real));
        bail!(secret.source.origin.error(format!("{cause}: {remedy}")));
    }
    Ok(())
}

fn supply(project: &Project, view: &View, source: &Source) -> Renewal {
    match source {
        Source::Store(_) => Renewal::Store,
        Source::Command(program @ Program { refresh: Some(interval), .. }) => {
            let (project, writable, program) =
                (project.clone(), view.writable.clone(), program.clone());
            // What the program names is checked each time: a later run may have been given it.
            let fetch = move |unwanted: &AtomicBool| -> Result<_> {
                let mut command = command(&project, &writable, &program)?;
                launcher::detach(&mut command);
                Ok(Value::from_command(&mut command, program.timeout, unwanted)?)
            };
            let explain = |error| format!("{error:#}").replace('\n', "; ");
            Renewal::Refresh(*interval, Box::new(move |unwanted| fetch(unwanted).map_err(explain)))
        }
        _ => Renewal::None,
    }
}

fn read(
    project: &Project,
    writable: &[PathBuf],
    store: Option<&Store>,
    name: &Name,
    source: &Source,
) -> Result<Value> {
    match source {
        Source::Store(_) => {
            let read = || {
                let store = store.context("the store has just been removed")?;
                let stored = store.find(name, project.workspace.as_deref())?;
                Ok(store.value(&stored.context("it is not stored for this project")?)?)
            };
            read().map_err(|error| project.store().blame(error))
        }
        Source::Tool(value) => Ok(Value::new(value.as_bytes())?),
        Source::Env(name) => {
            let value = env::var_os(name.as_str());
            let value = value.with_context(|| match name.is_conventional() {
                true => format!("the variable {name} is not set: export it first"),
                false => "env takes the name of a variable that is set, not its value".into(),
            })?;
            Value::new(value.as_encoded_bytes()).with_context(|| format!("the variable {name}"))
        }
        Source::File(path) => {
            let read = || -> Result<_> {
                let real = project.resolve(path, writable)?.real;
                Ok(Value::from_file(paths::open(&real, OFlag::O_RDONLY)?)?)
            };
            read().with_context(|| format!("the file {}", shown(path)))
        }
        Source::Command(program) => {
            let run = || -> Result<_> {
                let mut command = command(project, writable, program)?;
                Ok(Value::from_command(&mut command, program.timeout, &AtomicBool::new(false))?)
            };
            run().with_context(|| format!("the command {}", shown(&program.path)))
        }
    }
}

fn command(
    project: &Project,
    writable: &[PathBuf],
    program: &Program,
) -> Result<std::process::Command> {
    host_command::command(project, writable, &program.path, &program.arguments)
}
