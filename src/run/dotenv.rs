//! What the sandbox sees in a hidden `.env` file, so that a dotenv loader works there.

use launcher::{Cover, CoverKind};
use secrets::{Vault, dotenv};

use crate::files::Found;
use crate::paths;
use crate::policy::Policy;

pub struct EnvFiles<'a> {
    pub policy: &'a Policy,
    pub vault: &'a Vault,
}

impl EnvFiles<'_> {
    /// Gives each hidden `.env` file its text.
    pub fn fill(&self, found: Found) -> Found {
        let fill = |(cover, why): (Cover, _)| {
            let name = cover.path.file_name().unwrap_or_default().as_encoded_bytes();
            let is_env_file = name == b".env" || name.starts_with(b".env.");
            let text = (cover.kind == CoverKind::Hide && is_env_file).then(|| self.text(&cover));
            let kind = text.filter(|text| !text.is_empty()).map_or(cover.kind, CoverKind::Show);
            (Cover { kind, path: cover.path }, why)
        };
        found.into_iter().map(fill).collect()
    }

    fn text(&self, cover: &Cover) -> String {
        let placeholders = self.vault.placeholders().map(|(name, text)| format!("{name}={text}\n"));
        let mut text: String = placeholders.collect();
        // A link is not followed: a sandbox could have aimed it at some other project's file.
        let bytes =
            (!self.policy.pass.is_empty()).then(|| paths::read(&cover.path, 1).ok()).flatten();
        match dotenv::parse(&bytes.unwrap_or_default()) {
            Err(error) => text += &format!("# sandbox passes nothing from this file: {error}\n"),
            Ok(assignments) => text.extend(assignments.iter().filter_map(|own| self.line(own))),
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
