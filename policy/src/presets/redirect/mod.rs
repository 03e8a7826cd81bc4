//! Finds out whether an agent, run outside, would send a key to some other server than its provider's.
//!
//! Such a key is probably a gateway's, and must not go to the provider. Each agent's module reads
//! the variables, files and arguments that the agent itself reads. Which of two settings would win
//! does not matter here: either one keeps the key out.

mod aider;
mod claude;
mod codex;
mod gemini;
mod opencode;
mod reader;

use std::ffi::OsString;

use anyhow::Result;

use super::catalog::{Agent, Preset};
use super::command::agent_in;
use crate::project::Project;
use reader::Reader;

pub use reader::Redirects;

/// `command` is the run's. An error names a file that cannot be read.
pub fn read(project: &Project, preset: &Preset, command: &[OsString]) -> Result<Redirects> {
    let start = agent_in(command).filter(|(agent, _)| agent.name == preset.name);
    let arguments = start.map(|(_, at)| {
        command[at + 1..].iter().map(|word| word.to_string_lossy().into()).collect()
    });
    let redirecting = preset
        .with_providers()
        .flat_map(|own| own.redirected_by.iter().chain(&own.switched_by).cloned())
        .collect();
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
