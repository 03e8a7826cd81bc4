//! Tests that compile whole policies. Each has a home, a state and a workspace of its own in a
//! temporary directory, and none changes the process's environment or current directory.

mod errors;
mod hide;
mod keys;
mod merging;
mod store;
mod trust;

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use common::POLICY_FILE;
use common::paths::Resolved;
use common::state::State;
use tempfile::TempDir;

use crate::trust::OnUntrusted;
use crate::{Flags, Project, RunSpec, SpecError};

struct Fixture {
    project: Project,
    _directory: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let home = directory.path().canonicalize().unwrap().join("home");
        let (state, workspace) = (home.join(".local/state/sandbox"), home.join("app"));
        fs::create_dir_all(&workspace).unwrap();
        let state = State {
            config: home.join(".config"),
            directory: Resolved::direct(&state),
            reserved_directories: vec![state],
            home,
        };
        let project = Project::with_workspace(state, Some(workspace)).unwrap();
        Self { project, _directory: directory }
    }

    /// A fixture whose workspace has this `sandbox.toml`.
    fn with_policy(text: &str) -> Self {
        let fixture = Self::new();
        fixture.write(POLICY_FILE, text);
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.directory.join(name)
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Compiles the workspace's policy, trusted or not.
    fn compile(&self, flags: Flags) -> Result<RunSpec, SpecError> {
        RunSpec::compile(self.project.clone(), flags, OnUntrusted::Warn(&|_| {}))
    }

    fn spec(&self) -> RunSpec {
        self.compile(Flags::default()).unwrap()
    }

    fn error(&self) -> SpecError {
        self.compile(Flags::default()).err().expect("an error")
    }

    /// The message of [`Fixture::error`], with paths relative to the workspace.
    fn message(&self) -> String {
        self.error().to_string().replace(&format!("{}/", self.project.directory.display()), "")
    }
}

fn texts(items: impl IntoIterator<Item: Display>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// The path of every key in the schema, with the schema of its value. `NAME` stands for a key that
/// the user chooses.
fn schema_keys() -> Vec<(Vec<String>, serde_json::Value)> {
    let mut keys = vec![(Vec::new(), crate::schema())];
    let mut next = 0;
    while let Some((path, schema)) = keys.get(next).cloned() {
        let child = |name: &str| [path.clone(), vec![name.into()]].concat();
        for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
            keys.push((child(name), schema.clone()));
        }
        if schema["additionalProperties"].is_object() {
            keys.push((child("NAME"), schema["additionalProperties"].clone()));
        }
        next += 1;
    }
    keys.split_off(1)
}
