//! The package registries that the user's own tools are set to use. No host is built in.

mod cargo;
mod npm;
mod pip;
mod setup;

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};

use super::catalog::Tool;
use crate::project::Project;
use setup::Host;

pub use setup::{CARGO_CONFIG, Setup, Token, Url};

impl Tool {
    /// A tool is asked once, so that reading the policy again starts no program.
    pub fn setup(self, project: &Project, writable: &[PathBuf]) -> Result<&'static Setup> {
        static ANSWERS: [OnceLock<Result<Setup>>; 3] = [const { OnceLock::new() }; 3];
        let answer = ANSWERS[self as usize].get_or_init(|| {
            let host = Host { project, writable, sources: RefCell::default() };
            let setup = match self {
                Self::Cargo => cargo::setup(&host),
                Self::Npm => npm::setup(&host),
                Self::Pip => pip::setup(&host),
            };
            setup.map(|setup| Setup { sources: host.sources.take(), ..setup })
        });
        answer.as_ref().map_err(|error| anyhow!("{error:#}"))
    }
}
