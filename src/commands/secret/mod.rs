//! `sandbox secret`: manages the store. No command here prints a value, or takes one as an
//! argument.

mod prompt;
mod report;

use std::io::{IsTerminal, Write, stdin, stdout};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use common::text::plural;
use policy::Project;
use policy::store::describe::{named_projects, safe_name};
use policy::store::manage::{self, Edited, NO_VALUES_HINT, Revoked};
use policy::store::{
    self, Changes, IfStored, Proposed, Selection, describe, left_unchanged, losing_projects,
};
use secrets::store::{Entry, Projects};
use secrets::{Name, Value};

use crate::cli::secret::{ProjectFlags, ScopeFlags, SecretCommand, SecretName};
use crate::output::{Format, say, warn};

pub fn dispatch(command: &SecretCommand) -> Result<u8> {
    let project = &Project::find()?;
    let changes = |flags: &ScopeFlags| Changes::parse(project, &flags.into());
    let selection =
        |flags: &ProjectFlags| Selection::of_flags(project, &flags.project, flags.all_projects);
    let report = match command {
        SecretCommand::Set { name, scope, web: false } => {
            set(project, &parse(name)?, &changes(scope)?)
        }
        SecretCommand::Set { name, scope, web: true } => {
            set_in_browser(project, &parse(name)?, &changes(scope)?)
        }
        SecretCommand::Edit { name, scope } => edit(project, &parse(name)?, &changes(scope)?),
        SecretCommand::List { json, web: false } => {
            report::list(project, Format::from_json_flag(*json))
        }
        SecretCommand::List { web: true, .. } => list_in_browser(project),
        SecretCommand::Show { name, projects, json } => report::show(
            project,
            &parse_any(name)?,
            &selection(projects)?,
            Format::from_json_flag(*json),
        ),
        SecretCommand::Revoke { name, projects } => {
            let name = &parse_any(name)?;
            revoke(project, name, &manage::projects_meant(project, name, &selection(projects)?))
        }
        SecretCommand::Rm { name, projects } => {
            let name = &parse_any(name)?;
            remove(project, name, &manage::projects_meant(project, name, &selection(projects)?))
        }
        SecretCommand::Import { file, names, replace, scope } => {
            let names: Vec<_> = names.iter().map(|text| name_of(text)).collect::<Result<_>>()?;
            import(project, file, &names, *replace, &changes(scope)?)
        }
    };
    anstream::stdout().write_all(report?.as_bytes())?;
    Ok(0)
}

fn set_in_browser(project: &Project, name: &Name, changes: &Changes) -> Result<String> {
    let proposed = manage::propose(project, name, changes)?;
    let (stored, fingerprint) = web::set_secret(project, name, changes, proposed, |link| {
        writeln!(stdout(), "{link}")?;
        say(format!("open that link within {}; Ctrl-C stops", web::SET_SECRET_TIMEOUT));
        Ok(())
    })?;
    Ok(format!("stored {name} {fingerprint}\n{}", details_of_new(name, &stored)))
}

fn list_in_browser(project: &Project) -> Result<String> {
    web::serve_stored_secrets(project, |link| {
        writeln!(stdout(), "{link}")?;
        say("open that link; Ctrl-C stops");
        Ok(())
    })?;
    Ok(String::new())
}

fn set(project: &Project, name: &Name, changes: &Changes) -> Result<String> {
    let proposed = manage::propose(project, name, changes)?;
    let value = read_value(name).and_then(|value| {
        Ok(manage::check_value(name, &proposed.entry.places, &value).map(|()| value)?)
    });
    let value =
        value.with_context(|| format!("the value for {} was not stored", safe_name(name)))?;
    let stored = manage::set(project, name, changes, &value)?;
    if value.is_quoted() {
        warn("the value is in quotes, and they are stored as part of it");
    }
    Ok(format!("stored {name}\n{}", details_of_new(name, &stored)))
}

fn details_of_new(name: &Name, Proposed { projects, entry, owners }: &Proposed) -> String {
    warn_if_unusable(name, entry);
    report::details(projects, entry) + &left_unchanged("set", name, projects, owners)
}

fn edit(project: &Project, name: &Name, changes: &Changes) -> Result<String> {
    ensure!(
        !changes.is_empty(),
        "name something to change, such as --host; `sandbox secret edit --help` lists it all"
    );
    let Edited { before, after, entry } = manage::edit(project, name, changes)?;
    warn_if_unusable(name, &entry);
    let title = match changes.is_only_of_projects() && before == after {
        true => format!("{name} is unchanged: it is for {} already", named_projects(&after)),
        false => format!("changed {name}"),
    };
    let lost =
        losing_projects(&before, &after).map(|losers| format!("{name} is taken from {losers}\n"));
    Ok(format!("{title}\n{}{}", report::details(&after, &entry), lost.unwrap_or_default()))
}

fn revoke(project: &Project, name: &Name, projects: &Projects) -> Result<String> {
    let Revoked { in_store, runs, owners } = manage::revoke(project, name, projects)?;
    let mut report = String::new();
    if in_store {
        let until = if name.is_issued() { "" } else { ", until it is set again" };
        report += &format!("revoked {name} for {}{until}\n", named_projects(projects));
    }
    report.extend(runs.iter().map(|answer| format!("{answer}\n")));
    if in_store {
        report += &left_unchanged("revoke", name, projects, &owners);
    }
    Ok(report
        + match name.is_issued() {
            true => "no sandbox can use it any more; its issuer has not been told\n",
            false => {
                "its issuer still accepts it, and any copy in a variable or a file still works\n"
            }
        })
}

fn remove(project: &Project, name: &Name, projects: &Projects) -> Result<String> {
    let owners = manage::remove(project, name, projects)?;
    let fallback = (*projects != Projects::All && owners.contains(&Projects::All))
        .then(|| format!("runs there now get the {name} that is stored for all projects\n"));
    let others = left_unchanged("rm", name, projects, &owners);
    Ok(format!(
        "removed {name} for {}\n{}{others}",
        named_projects(projects),
        fallback.unwrap_or_default()
    ))
}

fn import(
    project: &Project,
    file: &Path,
    names: &[Name],
    replace: bool,
    changes: &Changes,
) -> Result<String> {
    let on_skip = |skipped| say(format!("skipped {skipped}"));
    let if_stored = if replace { IfStored::Replace } else { IfStored::Skip };
    let stored = store::import(project, file, names, if_stored, changes, on_skip)?;
    let names = Vec::from_iter(stored.iter().map(Name::as_str));
    let host = if changes.names_hosts() { "" } else { "@HOST" };
    Ok(format!(
        "stored {}: {}\nthe file is unchanged; to use one: sandbox run --secret {}{host} -- COMMAND\n",
        plural(names.len() as u64, "secret"),
        names.join(", "),
        names.first().unwrap_or(&"NAME"),
    ))
}

fn read_value(name: &Name) -> Result<Value> {
    let value = match stdin().is_terminal() {
        true => Value::new(&prompt::read_hidden(&format!("Value for {name} (hidden): "))?)?,
        false => Value::from_file(stdin())?,
    };
    Ok(value.check_untouched().map(|()| value)?)
}

fn warn_if_unusable(name: &Name, entry: &Entry) {
    if let Some(warning) = describe::unusable(name, entry) {
        warn(warning);
    }
}

fn parse(given: &SecretName) -> Result<Name> {
    ensure!(given.extra.is_empty(), NO_VALUES_HINT);
    name_of(&given.name)
}

/// Also takes the name of a login or of issued tokens.
fn parse_any(given: &SecretName) -> Result<Name> {
    Name::of_stored(&given.name)
        .ok()
        .filter(|_| given.extra.is_empty())
        .map_or_else(|| parse(given), Ok)
}

fn name_of(text: &str) -> Result<Name> {
    ensure!(
        !Name::of_stored(text).is_ok_and(|name| name.is_issued()),
        "a login or a token comes from its issuer, so it can only be shown, revoked or removed"
    );
    ensure!(!text.contains('='), NO_VALUES_HINT);
    text.parse().map_err(|error| anyhow!("expected a secret's name, such as API_TOKEN: {error}"))
}
