//! Tells which agent a command line starts.

use std::ffi::OsString;
use std::path::Path;

use super::catalog::{Preset, mentioning};

/// Programs that fetch a package and run its program.
const RUNNERS: [&str; 3] = ["bunx", "npx", "uvx"];
/// The runners' options that take the next word as their value, besides those that name a package.
const OPTIONS_WITH_VALUE: [&str; 6] =
    ["--cache", "--default-index", "--index", "--python", "--registry", "--with"];

/// The preset of the agent that a command starts, directly or through a runner such as `npx`.
pub fn for_command(words: &[OsString]) -> Option<&'static Preset> {
    let (program, arguments) = words.split_first()?;
    let name = Path::new(program).file_name()?.to_str()?;
    if RUNNERS.contains(&name) {
        // Only the package's name counts here: the package called `claude` is not the agent.
        let package = without_version(package(arguments)?);
        mentioning(package)
            .find(|preset| preset.commands.get(1).is_some_and(|name| name == package))
    } else {
        mentioning(name).find(|preset| preset.commands.iter().any(|command| command == name))
    }
}

/// The agent that a command starts, and the index of the word after which its own arguments begin.
pub fn agent_in(words: &[OsString]) -> Option<(&'static Preset, usize)> {
    let preset = for_command(words)?;
    if !RUNNERS.iter().any(|runner| Path::new(&words[0]).ends_with(runner)) {
        return Some((preset, 0));
    }
    let is_agent = |word: &str| preset.commands.iter().any(|name| name == without_version(word));
    let before = words.array_windows().position(|[before, word]| {
        word.to_str().is_some_and(is_agent)
            && !["--from", "--package", "-p"].iter().any(|option| before == option)
    });
    Some((preset, before? + 1))
}

/// The package that a runner's arguments name.
fn package(arguments: &[OsString]) -> Option<&str> {
    let is_python_version =
        |word: &str| word.starts_with(|c: char| c.is_ascii_digit()) || word.starts_with("python");
    let mut words = arguments.iter();
    loop {
        let word = words.next()?.to_str()?;
        match (word, word.split_once('=')) {
            ("--from" | "--package", _) => return words.next()?.to_str(),
            (_, Some(("--from" | "--package", package))) => return Some(package),
            // To npx, -p names a package. To uvx, it names a version of Python.
            ("-p", _) => match words.next()?.to_str()? {
                value if is_python_version(value) => {}
                package => return Some(package),
            },
            _ if OPTIONS_WITH_VALUE.contains(&word) => drop(words.next()),
            _ if word.starts_with('-') => {}
            _ => return Some(word),
        }
    }
}

/// Takes `@1.2`, `==1.2` or `[extra]` off a package's name. An `@` in front starts a scope, and no
/// version. An alias such as `claude@npm:other` is another package, and stays as it is.
fn without_version(package: &str) -> &str {
    let mut starts = package.match_indices(['@', '=', '[']).map(|(index, _)| index);
    match starts.find(|&index| index > 0).map(|end| package.split_at(end)) {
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
            ("npx claude", None),
            ("uvx --from=other aider", None),
            ("uvx -p 3.12 aider-chat", Some("aider")),
            ("npx -p @openai/codex codex", Some("codex")),
            ("npx", None),
            ("gemini", Some("gemini")),
            ("npx @google/gemini-cli", Some("gemini")),
            ("opencode", Some("opencode")),
            ("aider", Some("aider")),
            ("echo claude", None),
            ("claude-helper", None),
            ("github", None),
        ] {
            let words: Vec<_> = line.split(' ').map(OsString::from).collect();
            assert_eq!(for_command(&words).map(|preset| preset.name), expected, "{line}");
        }
    }

    #[test]
    fn an_agents_arguments_start_after_its_program_or_its_package() {
        for (line, expected) in [
            ("/opt/bin/claude -p claude", Some(0)),
            ("npx -y @anthropic-ai/claude-code@latest -p claude", Some(2)),
            ("npx -p @openai/codex codex exec", Some(3)),
            ("npx --package=@openai/codex -- codex", Some(3)),
            ("npx --package @openai/codex bash", None),
            ("sh -c claude", None),
        ] {
            let words: Vec<_> = line.split(' ').map(OsString::from).collect();
            assert_eq!(agent_in(&words).map(|(_, index)| index), expected, "{line}");
        }
    }
}
