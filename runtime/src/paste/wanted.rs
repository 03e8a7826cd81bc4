//! Decides which runs are relayed for the sake of images. A relay puts the user's terminal in raw
//! mode and takes what is typed ahead, so a command with no prompt to paste into gets none.

use std::borrow::Cow;
use std::io::{IsTerminal, stdin, stdout};

use policy::{OutputFormat, RunSpec};

/// For each preset, the options and subcommands with which its agent shows no prompt. A run that is missing here
/// still works, behind a relay that it does not need.
const WITHOUT_PROMPT: [(&str, &[&str]); 5] = [
    ("aider", &["-m", "--message", "--message-file"]),
    ("claude", &["-p", "--print", "auth", "mcp", "plugin", "setup-token"]),
    ("codex", &["exec", "login", "logout", "mcp", "review"]),
    ("gemini", &["-p", "--prompt", "extensions", "mcp"]),
    ("opencode", &["auth", "mcp", "providers", "run", "serve", "web"]),
];

/// Whether the run shows an agent's prompt at a terminal.
pub fn is_wanted(spec: &RunSpec) -> bool {
    let Some(preset) = spec.command_preset() else { return false };
    let known = WITHOUT_PROMPT.iter().filter(|(name, _)| *name == preset.name);
    let words = known.flat_map(|(_, words)| *words).chain(&["--help", "--version"]);
    let command = &spec.flags().command;
    let agent = policy::presets::agent_in(command).map_or(0, |(_, index)| index);
    let command = Vec::from_iter(command[agent..].iter().map(|word| word.to_string_lossy()));
    // A word after an option may be its value, as in `codex --profile review`.
    let is_free = |pair: &&[Cow<'_, str>]| {
        !pair[1].starts_with('-') && (!pair[0].starts_with('-') || pair[0].contains('='))
    };
    let subcommand = command.windows(2).find(is_free).map(|pair| &pair[1]);
    let options = command.iter().filter(|argument| argument.starts_with('-'));
    !options.chain(subcommand).any(|argument| words.clone().any(|word| argument == word))
        && spec.policy().redaction.output != Some(OutputFormat::Acp)
        && stdin().is_terminal()
        && stdout().is_terminal()
}
