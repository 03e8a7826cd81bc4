//! `sandbox exec` and `sandbox shell`: work beside the agent, in its sandbox.

use std::ffi::OsString;

use anyhow::{Result, bail};
use common::state::State;
use common::text::shell_words;
use policy::Project;
use runtime::exec::ExecRequest;
use runtime::live;

use crate::output::say;

/// The user's shell may be installed where the sandbox does not see it.
const SHELL: &str = r#"[ -x "$0" ] && exec "$0"; exec /bin/sh"#;

pub fn exec(prefix: Option<&str>, words: Vec<OsString>, for_mcp: bool) -> Result<u8> {
    let state = State::locate()?;
    let run = match prefix {
        Some(prefix) => live::find(&state, prefix)?,
        None => only_run_of_project(&state)?,
    };
    Ok(runtime::exec::exec(&state, ExecRequest { run: &run, words, for_mcp }).unwrap_or_else(
        |error| {
            say(error.to_string());
            error.status()
        },
    ))
}

pub fn shell(prefix: Option<&str>) -> Result<u8> {
    let shell = std::env::var_os("SHELL").unwrap_or_default();
    exec(prefix, vec!["/bin/sh".into(), "-c".into(), SHELL.into(), shell], false)
}

fn only_run_of_project(state: &State) -> Result<String> {
    let workspace = Project::find()?.require_workspace()?.to_string_lossy().into_owned();
    let mut runs = live::list(state)?;
    runs.retain(|run| run.workspace.as_ref() == Some(&workspace));
    match &runs[..] {
        [run] => Ok(run.run.clone()),
        [] => bail!(
            "no sandbox is running in this project\n\
             name a run from `sandbox ps`, or start a new one with: sandbox run -- COMMAND"
        ),
        several => {
            let lines = several
                .iter()
                .map(|run| format!("{}  {:.100}", run.run, shell_words(&run.command)));
            bail!(
                "several sandboxes are running in this project; name one by its ID:\n{}",
                Vec::from_iter(lines).join("\n")
            )
        }
    }
}
