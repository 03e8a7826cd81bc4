//! Fetches the values of a policy's secrets, from places that no sandbox can have tampered with.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};
use secrets::{Value, Vault};

use crate::files::View;
use crate::message::shown;
use crate::paths;
use crate::policy::{Policy, Source};
use crate::project::Project;

pub fn read_all(project: &Project, policy: &Policy, view: &View) -> Result<Vault> {
    let secrets = policy.secrets.iter().map(|(name, secret)| {
        let value = secret.source.try_map(|source| {
            read(project, &view.writable, source)
                .with_context(|| format!("cannot read the secret {name}"))
        });
        Ok((secret.spec.clone(), value?.value))
    });
    Ok(Vault::new(secrets.collect::<Result<_>>()?))
}

fn read(project: &Project, writable: &[PathBuf], source: &Source) -> Result<Value> {
    match source {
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
        Source::Command(program, arguments) => {
            let run = || -> Result<_> {
                Ok(Value::from_command(&mut command(project, writable, program, arguments)?)?)
            };
            run().with_context(|| format!("the command {}", shown(program)))
        }
    }
}

/// It runs outside any sandbox, with the user's rights. So nothing that it names may be a
/// sandbox's work.
fn command(
    project: &Project,
    writable: &[PathBuf],
    program: &Path,
    arguments: &[String],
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
