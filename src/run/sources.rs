//! Fetches the values of a policy's secrets, from places that no sandbox can have tampered with.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};
use secrets::store::Store;
use secrets::{Deposit, Ledger, Name, Supply, Value, Vault};

use crate::files::View;
use crate::message::shown;
use crate::paths;
use crate::policy::{Policy, Program, Secret, Source};
use crate::project::Project;

pub fn read_all(project: &Project, policy: &Policy, view: &View, run: &str) -> Result<Vault> {
    let is_stored = |secret: &Secret| matches!(secret.source.value, Source::Store(_));
    let store = policy.secrets.values().any(is_stored).then(|| project.state.open_store());
    let store = store.transpose()?.flatten();
    let deposits = policy.secrets.iter().map(|(name, Secret { spec, source })| {
        let value = source.try_map(|source| {
            let value = read(project, &view.writable, store.as_ref(), name, source);
            let value = value.and_then(|value| Ok(value.fits(spec.places()).map(|()| value)?));
            value.with_context(|| format!("cannot read the secret {name}"))
        });
        Ok(Deposit {
            spec: spec.clone(),
            value: value?.value,
            supply: supply(project, view, &source.value),
        })
    });
    let deposits = deposits.collect::<Result<_>>()?;
    let ledger =
        store.map(|store| Ledger { store, run: run.into(), project: project.workspace.clone() });
    let vault = Vault::new(deposits, ledger).map_err(anyhow::Error::msg)?;
    policy
        .secrets
        .values()
        .try_for_each(|secret| refuse_telling_script(project, view, &vault, secret))?;
    Ok(vault)
}

/// A script in `~/.local/bin` is visible inside, and may do no more than print the key.
fn refuse_telling_script(
    project: &Project,
    view: &View,
    vault: &Vault,
    secret: &Secret,
) -> Result<()> {
    let Source::Command(program) = &secret.source.value else { return Ok(()) };
    let real =
        paths::resolve(command(project, &view.writable, program)?.get_program().as_ref())?.real;
    let text = view.access(&real).and_then(|_| paths::read(&real, 1).ok());
    if let Some(name) = text.and_then(|text| vault.found_in(&text)) {
        bail!(secret.source.origin.error(format!(
   "{} holds the value of {name}, and is visible inside: move the value to the store, with `sandbox secret set {name}`",
   shown(&real)
  )));
    }
    Ok(())
}

fn supply(project: &Project, view: &View, source: &Source) -> Supply {
    match source {
        Source::Store(_) => Supply::Store,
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
            Supply::Refresh(*interval, Box::new(move |unwanted| fetch(unwanted).map_err(explain)))
        }
        _ => Supply::None,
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
            let value = store.context("the store has just been removed")?.value(name);
            value.map_err(|error| project.state.blame_store(error))
        }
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

/// It runs outside any sandbox, with the user's rights. So nothing that it names may be a
/// sandbox's work.
fn command(
    project: &Project,
    writable: &[PathBuf],
    Program { path: program, arguments, .. }: &Program,
) -> Result<Command> {
    let tainted = |path: &Path| {
        let (found, _) = paths::resolve_partly(path);
        let mut way = found.links.iter().map(|(link, _)| link).chain([&found.real]);
        way.find_map(|step| project.writable_by_a_sandbox(step, writable).map(Path::to_owned))
    };
    let host_path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    let search: Vec<_> = env::split_paths(&host_path)
        .filter(|place| place.is_absolute() && tainted(place).is_none())
        .collect();
    let is_program = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    let program =
        match program.is_absolute() {
            true => program.to_owned(),
            false => search.iter().map(|place| place.join(program)).find(is_program).context(
                "it is not on PATH, leaving out the directories that a sandbox can write",
            )?,
        };
    // An argument can be a line of shell, or --option=path. Each word may name a script.
    let words = arguments
        .iter()
        .flat_map(|text| text.split(|c: char| c.is_whitespace() || "'\";&|<>()=`".contains(c)));
    let named =
        arguments.iter().map(String::as_str).chain(words).filter(|word| word.contains('/')).map(
            |word| {
                let word = word.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1);
                project.absolute(Path::new(&word), Path::new("/"))
            },
        );
    for path in named.chain([program.clone()]) {
        if let Some(place) = tainted(&path) {
            bail!(
                "it names {}, and a sandbox can write {}, in this run or an earlier one\n\
                 keep the program and its scripts where no sandbox writes, such as ~/.local/bin",
                shown(&path),
                shown(&place),
            );
        }
    }
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir("/")
        .env("PATH", env::join_paths(search)?)
        .env("PWD", "/")
        .env_remove("OLDPWD");
    Ok(command)
}
