//! Finds out whether an agent, run outside, would send a key to some other server than its provider's.
//!
//! Such a key probably belongs to a proxy for models, and must not go to the provider.
//! Each agent's module reads
//! the variables, files and arguments that the agent itself reads. Which of two settings would win
//! does not matter here: with either one, the run does not get the key.

mod aider;
mod claude;
mod codex;
mod gemini;
mod opencode;
mod reader;

use std::ffi::OsString;

use super::catalog::{Agent, Preset};
use super::command::agent_in;
use crate::project::Project;
use reader::Reader;

pub(crate) use reader::Redirects;
pub use reader::{RedirectError, SettingsError};

/// Reads the host's settings for the agent of `preset`. `command` is the run's.
pub(crate) fn read(
    project: &Project,
    preset: &'static Preset,
    command: &[OsString],
) -> Result<Redirects, RedirectError> {
    let start = agent_in(command).filter(|(agent, _)| agent.name == preset.name);
    let arguments = start.map(|(_, index)| {
        command[index + 1..].iter().map(|word| word.to_string_lossy().into()).collect()
    });
    let redirecting =
        preset.with_providers().flat_map(Preset::redirecting_variables).cloned().collect();
    let mut reader = Reader { project, arguments, redirecting, found: Redirects::default() };
    match preset.agent {
        Some(Agent::Aider) => aider::read(&mut reader)?,
        Some(Agent::Claude) => claude::read(&mut reader)?,
        Some(Agent::Codex) => codex::read(&mut reader)?,
        Some(Agent::Gemini) => gemini::read(&mut reader)?,
        Some(Agent::Opencode) => opencode::read(&mut reader)?,
        None => {}
    }
    Ok(reader.found)
}
