//! What the sandbox sees in a hidden `.env` file, so that a dotenv loader works there.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result};
use launcher::{Cover, CoverKind};
use nix::fcntl::OFlag;
use secrets::{Vault, dotenv};

use crate::files::Found;
use crate::paths;
use crate::policy::Policy;

/// What is read of all files that are covered together. They stay visible meanwhile, and the command
/// can make as many as it likes.
const MOST_BYTES: u64 = 128 << 10;

pub struct EnvFiles<'a> {
    pub policy: &'a Policy,
    pub vault: &'a Arc<Vault>,
}

impl EnvFiles<'_> {
    /// Gives each hidden `.env` file its text.
    pub fn fill(&self, found: Found) -> Found {
        let mut budget = MOST_BYTES;
        let fill = |(cover, why): (Cover, _)| {
            let name = cover.path.file_name().unwrap_or_default().as_encoded_bytes();
            let is_env_file = name == b".env" || name.starts_with(b".env.");
            let text = (cover.kind == CoverKind::Hide && is_env_file)
                .then(|| self.text(&cover, &mut budget));
            let kind = text.filter(|text| !text.is_empty()).map_or(cover.kind, CoverKind::Show);
            (Cover { kind, path: cover.path }, why)
        };
        found.into_iter().map(fill).collect()
    }

    fn text(&self, cover: &Cover, budget: &mut u64) -> String {
        let placeholders = self.vault.placeholders().map(|(name, text)| format!("{name}={text}\n"));
        let mut text: String = placeholders.collect();
        // A link is not followed: a sandbox could have aimed it at some other project's file.
        let file =
            (!self.policy.pass.is_empty()).then(|| paths::open(&cover.path, OFlag::O_RDONLY));
        match file.and_then(Result::ok).map(|file| read(file, budget)) {
            Some(Ok(assignments)) => {
                text.extend(assignments.iter().filter_map(|own| self.line(own)))
            }
            Some(Err(error)) => {
                text += &format!("# sandbox passes nothing from this file: {error}\n")
            }
            None => {}
        }
        text
    }

    /// It stays as it was written, since loaders differ in how they read it.
    fn line(
        &self,
        dotenv::Assignment { name, value, written, .. }: &dotenv::Assignment,
    ) -> Option<String> {
        let name =
            name.as_ref().filter(|name| self.policy.pass.iter().any(|own| own.value == **name))?;
        Some(match [value, written].iter().find_map(|text| self.vault.found_in(text.as_bytes())) {
            Some(secret) => {
                format!("# sandbox leaves out {name}: it holds the value of {secret}\n")
            }
            None => format!("{name}={}\n", **written),
        })
    }
}

fn read(file: File, budget: &mut u64) -> Result<Vec<dotenv::Assignment>> {
    let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
    *budget = budget.checked_sub(length).context("the hidden .env files have over 128 kB")?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(dotenv::parse(&bytes)?)
}
