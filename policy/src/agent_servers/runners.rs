//! Knows the *package runners*: programs such as `npx`, which download a server before they start it.

use std::path::Path;

use crate::presets::{self, Preset};

/// Each preset, with the runners whose downloads it allows.
const RUNNERS: [(&str, &[&str]); 2] =
    [("npm", &["bunx", "npm", "npx", "pnpm", "pnpx", "yarn"]), ("pip", &["pipx", "uv", "uvx"])];
const SUBCOMMANDS: [&str; 5] = ["dlx", "exec", "run", "tool", "x"];

/// The preset that the runner among `words` needs.
pub(super) fn preset_for(words: &[String]) -> Option<&'static Preset> {
    let is_named = |program: &&str| words.iter().any(|word| Path::new(word).ends_with(program));
    presets::named(RUNNERS.iter().find(|(_, programs)| programs.iter().any(is_named))?.0)
}

/// Whether the word after `words` is still a runner's own. Those after the server's name are the server's.
pub(super) fn takes_next(words: &[String]) -> bool {
    let is_own = |pair: &[String]| {
        pair[1].starts_with('-') && pair[1] != "--"
            || SUBCOMMANDS.contains(&pair[1].as_str())
            || ["-p", "--package"].contains(&pair[0].as_str())
    };
    let runner = words.chunks(1).position(|word| preset_for(word).is_some());
    runner.is_some_and(|index| words[index..].windows(2).all(is_own))
}
