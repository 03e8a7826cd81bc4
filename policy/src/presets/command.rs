//! Tells which agent a command line starts.

use std::ffi::OsString;
use std::path::Path;

use super::Preset;

/// These fetch a package and run its program.
const RUNNERS: [&str; 3] = ["bunx", "npx", "uvx"];
/// Their options that take the next word.
const WITH_VALUE: [&str; 6] =
    ["--cache", "--default-index", "--index", "--python", "--registry", "--with"];

/// A runner's word names a package, and the one called `claude` is not the agent.
pub fn for_command(words: &[OsString]) -> Option<&'static Preset> {
    let (program, arguments) = words.split_first()?;
    let name = Path::new(program).file_name()?.to_str()?;
    if RUNNERS.contains(&name) {
        let package = without_version(package(arguments)?);
        super::catalog::mentioning(package)
            .find(|preset| preset.commands.get(1).is_some_and(|own| own == package))
    } else {
        super::catalog::mentioning(name)
            .find(|preset| preset.commands.iter().any(|own| own == name))
    }
}

/// The agent, and the place of the word after which its own arguments start.
pub(crate) fn agent_in(words: &[OsString]) -> Option<(&'static Preset, usize)> {
    let preset = for_command(words)?;
    let is_agent = |word: &str| preset.commands.iter().any(|own| own == without_version(word));
    if !RUNNERS.iter().any(|runner| Path::new(&words[0]).ends_with(runner)) {
        return Some((preset, 0));
    }
    let before = words.array_windows().position(|[before, word]| {
        word.to_str().is_some_and(is_agent)
            && !["--from", "--package", "-p"].iter().any(|own| before == own)
    });
    Some((preset, before? + 1))
}

fn package(arguments: &[OsString]) -> Option<&str> {
    let mut words = arguments.iter();
    loop {
        let word = words.next()?.to_str()?;
        match (word, word.split_once('=')) {
            ("--from" | "--package", _) => return words.next()?.to_str(),
            (_, Some(("--from" | "--package", package))) => return Some(package),
            // To uvx it means a version of Python.
            ("-p", _) => match words.next()?.to_str()? {
                version
                    if version.starts_with(|own: char| own.is_ascii_digit())
                        || version.starts_with("python") => {}
                package => return Some(package),
            },
            _ if WITH_VALUE.contains(&word) => drop(words.next()),
            _ if word.starts_with('-') => {}
            _ => return Some(word),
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
            assert_eq!(for_command(&words).map(|preset| preset.name.as_str()), expected, "{line}");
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
            assert_eq!(agent_in(&words).map(|(_, at)| at), expected, "{line}");
        }
    }
}
