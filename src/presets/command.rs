//! Tells which agent a command line starts.

use std::ffi::OsString;
use std::path::Path;

use super::Preset;

/// These fetch a package and run its program.
const RUNNERS: [&str; 3] = ["bunx", "npx", "uvx"];
/// Their options that take the next word.
const WITH_VALUE: [&str; 9] = [
    "--cache",
    "--default-index",
    "--from",
    "--index",
    "--package",
    "--python",
    "--registry",
    "--with",
    "-p",
];

pub fn for_command(words: &[OsString]) -> Option<&'static Preset> {
    let (program, arguments) = words.split_first()?;
    let mut name = Path::new(program).file_name()?.to_str()?;
    if RUNNERS.contains(&name) {
        name = without_version(first_operand(arguments)?);
    }
    super::all().iter().find(|preset| preset.commands.iter().any(|command| command == name))
}

fn first_operand(arguments: &[OsString]) -> Option<&str> {
    let mut words = arguments.iter();
    loop {
        match words.next()?.to_str()? {
            option if WITH_VALUE.contains(&option) => drop(words.next()),
            option if option.starts_with('-') => {}
            operand => return Some(operand),
        }
    }
}

/// An `@` in front starts a scope. `claude@npm:other` is another package, and stays as it is.
fn without_version(package: &str) -> &str {
    let end = package.match_indices(['@', '=', '[']).map(|(at, _)| at).find(|&at| at > 0);
    match end.map(|end| package.split_at(end)) {
        Some((name, version)) if !version.contains([':', '/']) => name,
        _ => package,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_or_the_package_names_the_preset() {
        for (line, expected) in [
            ("claude -p hello", Some("claude")),
            ("/opt/bin/codex exec", Some("codex")),
            ("npx -y @anthropic-ai/claude-code@latest", Some("claude")),
            ("npx --package @openai/codex -- codex", Some("codex")),
            ("npx opencode-ai@1.2.3 run", Some("opencode")),
            ("uvx --python 3.12 --from aider-chat aider", Some("aider")),
            ("uvx aider-chat[help]==0.86.1", Some("aider")),
            ("npx @openai/codex@npm:other", None),
            ("npx --package claude other", None),
            ("npx prettier claude", None),
            ("npx", None),
            ("echo claude", None),
            ("claude-helper", None),
            ("github", None),
        ] {
            let words: Vec<_> = line.split(' ').map(OsString::from).collect();
            assert_eq!(for_command(&words).map(|preset| preset.name.as_str()), expected, "{line}");
        }
    }
}
