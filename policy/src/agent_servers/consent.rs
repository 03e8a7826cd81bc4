//! The user's answer to whether one of their MCP servers may be offered.
//!
//! An answer holds for the server as it is defined, in all projects. A new key needs no new answer. Any other
//! change does, because a sandbox may have been able to write the agent's settings.

use std::path::{Path, PathBuf};
use std::{fs, io};

use common::paths;
use common::state::{self, State, StateError};
use common::text::shell_words;
use netpolicy::{Effect, Rule};
use serde::{Deserialize, Serialize};

use super::definition::Definition;
use crate::parse::{ParseError, parse_rule};
use crate::presets::Preset;

/// The stored answer for one server.
pub struct Consent {
    file: PathBuf,
    /// The agent and the server, for the trail.
    subject: String,
    record: Record,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    accepted: Option<bool>,
    /// The rules that the user has added for the server's own sandbox.
    allow: Vec<String>,
}

/// Why an answer was not stored.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ConsentError {
    #[error("{}: {cause}", shell_words(&[.text]))]
    InvalidRule { text: String, cause: ParseError },
    #[error(transparent)]
    State(#[from] StateError),
}

impl Consent {
    /// `scope` is the project, if the server is defined for only one.
    pub(super) fn read(
        state: &State,
        preset: &Preset,
        name: &str,
        scope: Option<&Path>,
        definition: &Definition,
    ) -> Self {
        let scope = scope.map(|path| path.as_os_str().as_encoded_bytes());
        let identity = serde_json::json!([preset.name, name, scope, definition.identity]);
        let file = state.server_consent(&identity.to_string());
        let record =
            serde_json::from_slice(&fs::read(&file).unwrap_or_default()).unwrap_or_default();
        Self { file, subject: format!("{name} of {}", preset.name), record }
    }

    /// `None` if the user has not been asked yet.
    pub fn is_accepted(&self) -> Option<bool> {
        self.record.accepted
    }

    /// Stores the user's answer, and adds network rules.
    pub fn save(
        &self,
        state: &State,
        accepted: bool,
        allow: &[String],
    ) -> Result<(), ConsentError> {
        let mut record = Record { accepted: Some(accepted), ..self.record.clone() };
        for text in allow {
            let rule = parse_rule(text, Effect::Allow)
                .map_err(|cause| ConsentError::InvalidRule { text: text.clone(), cause })?;
            record.allow.extend(Some(rule.to_string()).filter(|rule| !record.allow.contains(rule)));
        }
        record.allow.retain(|_| accepted);
        state::create_private(self.file.parent().unwrap_or(&self.file))?;
        serde_json::to_vec(&record)
            .map_err(io::Error::from)
            .and_then(|bytes| paths::replace(&self.file, &bytes, 0o600))
            .map_err(state::unusable(&self.file))?;
        let change = if accepted { "server accepted" } else { "server declined" };
        lens::trail::note(state, change, &self.subject, &allow.join(", "));
        Ok(())
    }

    pub(super) fn added_rules(&self) -> impl Iterator<Item = Rule> {
        self.record.allow.iter().filter_map(|text| parse_rule(text, Effect::Allow).ok())
    }
}
