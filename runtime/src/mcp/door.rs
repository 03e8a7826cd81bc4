//! Starts the data door. It holds the sign-in, so it runs outside, with the user's rights.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use approvals::RunContext;
use common::door::{HANDOVER_VERSION, Handover, local_root, named_key_files};
use common::paths;
use common::text::shown;
use gateway::Launch;
use policy::settings::decode;
use policy::{Policy, Project, host_command};
use workspace::View;

use super::Inputs;

const PROGRAM: &str = "sandbox-door";

pub(super) fn launch(
    &Inputs { context, spec, log, .. }: &Inputs<'_>,
    rules: &Path,
) -> Result<Box<Launch>> {
    let policy = spec.policy();
    let own_places = context.project.state.own_places.iter().map(PathBuf::as_path);
    let closed = policy.source_files().chain(log).chain(own_places);
    let handover = Handover {
        v: HANDOVER_VERSION,
        parent: std::process::id(),
        run: context.run.clone(),
        path: rules.into(),
        text: decode(rules, &policy.files[rules])?.into(),
        closed: closed.map(|path| paths::resolve_partly(path).0.real).collect(),
    };
    let (context, greeting) = (context.clone(), serde_json::to_string(&handover)? + "\n");
    Ok(Box::new(move || {
        let RunContext { project, writable, .. } = &*context;
        let mut command = command(project, writable).map_err(|error| format!("{error:#}"))?;
        // One that a sandbox has written could also name the hosts that the door then talks to.
        for (name, path) in named_key_files(&project.home.real) {
            let is_planted = host_command::taint(project, writable, &path).is_some();
            command.env(name, if is_planted { "/dev/null".into() } else { path });
        }
        launcher::detach(&mut command);
        Ok((command, greeting.clone().into()))
    }))
}

/// What would keep the door from starting, and what lets an agent round it.
pub fn warnings(project: &Project, policy: &Policy, view: &View) -> Vec<String> {
    let Some(rules) = policy.door() else { return Vec::new() };
    let absent = command(project, &view.writable).err().map(|error| format!("{error:#}"));
    let planted = named_key_files(&project.home.real)
        .filter(|(_, path)| {
            path.exists() && host_command::taint(project, &view.writable, path).is_some()
        })
        .map(|(_, path)| {
            format!(
                "the door does not sign in with {}, as a sandbox can write there: move it",
                shown(&path)
            )
        });
    let is_hidden = |folder: &Path| {
        policy.hide.iter().any(|rule| rule.hides(folder))
            && !policy.unhide.iter().any(|pattern| pattern.takes_in(folder))
    };
    let seen = guarded_roots(project, policy, rules.value).unwrap_or_default().into_iter();
    let seen = seen.filter(|(_, folder)| view.access(folder).is_some() && !is_hidden(folder));
    let seen = seen.map(|(name, folder)| {
        format!(
            "the command can read the root {} itself, past the door's deny and hide_columns\n\
             unless that is meant, add \"{}\" to hide under [filesystem]",
            common::text::escape(&name),
            shown(&folder)
        )
    });
    let all = absent.into_iter().chain(planted).chain(seen);
    all.map(|words| format!("{}: {words}", rules.origin.place())).collect()
}

/// The one beside this program, or else the one on `PATH`.
fn command(project: &Project, writable: &[PathBuf]) -> Result<Command> {
    let beside = env::current_exe().map(|own| own.with_file_name(PROGRAM));
    let program = beside.ok().filter(|path| path.is_file()).unwrap_or(PROGRAM.into());
    host_command::command(project, writable, &program, &["for-sandbox".into()])
        .context("the door needs sandbox-door, which is installed apart from sandbox")
}

/// The open local roots, if the rules keep anything in them back. The door itself checks the file.
fn guarded_roots(
    project: &Project,
    policy: &Policy,
    path: &Path,
) -> Option<Vec<(String, PathBuf)>> {
    let document: toml::Table = decode(path, &policy.files[path]).ok()?.parse().ok()?;
    let has =
        |key| document.get(key).and_then(toml::Value::as_array).is_some_and(|own| !own.is_empty());
    let roots = document.get("roots").filter(|_| has("deny") || has("hide_columns"))?;
    let local = roots.as_table()?.iter().filter_map(|(name, root)| {
        let text = root.get("path").unwrap_or(root).as_str().filter(|own| !own.contains("://"))?;
        let is_open = root.get("enabled").and_then(toml::Value::as_bool) != Some(false);
        is_open.then(|| (name.into(), local_root(path, &project.home.real, text)))
    });
    Some(local.collect())
}
