//! Reads a script for the other programs that it needs in order to start.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use common::paths;
use nix::fcntl::OFlag;
use secrets::keyfile::{self, Kind};

/// A larger script is an application, and neither a wrapper nor the user's own work.
const MAX_BYTES: u64 = 64 << 10;
/// How the names of programs start that run the file which they are given.
const INTERPRETERS: [&str; 9] =
    ["bash", "bun", "exec", "env", "node", "perl", "php", "python", "ruby"];
const ELF_MAGIC: &[u8] = b"\x7fELF";

/// The start of a file that begins with `#!`.
pub struct Script {
    text: String,
    is_whole: bool,
}

/// Whether the file at a real path is a compiled program.
pub fn is_binary(real: &Path) -> bool {
    start_of(real, ELF_MAGIC.len() as u64) == ELF_MAGIC
}

/// Whether the file at a real path begins with `#!`.
pub fn is_script(real: &Path) -> bool {
    start_of(real, 2) == b"#!"
}

/// Whether the file at a real path begins as text does, and no library or archive.
pub fn is_text(real: &Path) -> bool {
    !start_of(real, 512).contains(&0)
}

/// Whether the kernel can run the file. On some file systems every document has the mode of a program.
pub fn is_program(real: &Path) -> bool {
    let start = start_of(real, ELF_MAGIC.len() as u64);
    start == ELF_MAGIC || start.starts_with(b"#!")
}

fn start_of(real: &Path, len: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len as usize);
    let _ =
        paths::open(real, OFlag::O_RDONLY).and_then(|file| file.take(len).read_to_end(&mut bytes));
    bytes
}

impl Script {
    pub fn read(real: &Path) -> Option<Self> {
        let bytes = is_script(real).then(|| start_of(real, MAX_BYTES))?;
        Some(Self::new(&bytes))
    }

    fn new(bytes: &[u8]) -> Self {
        Self {
            text: String::from_utf8_lossy(bytes).into(),
            is_whole: (bytes.len() as u64) < MAX_BYTES,
        }
    }

    /// The paths in the first line: the interpreter, and the program that `env` is to run.
    pub fn interpreters(&self) -> impl Iterator<Item = PathBuf> {
        let words = self.text[2..].lines().next().unwrap_or_default().split_whitespace();
        words.filter(|word| word.starts_with('/')).map(PathBuf::from)
    }

    /// The paths on the lines with which a shell script passes its arguments on, as a wrapper does.
    /// Other paths are left alone: they may be the user's data. `directory` holds the script.
    pub fn delegates(&self, directory: &Path, home: &Path) -> Vec<PathBuf> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let (mut variables, mut found) = (HashMap::from([("HOME".into(), text(home))]), Vec::new());
        if !self.is_whole || !self.text.contains('@') {
            return found;
        }
        for line in self.text.replace("\\\n", " ").lines().map(str::trim) {
            let assignment = line.trim_start_matches("export ").split_once('=');
            if line.contains("$@") || line.contains("${@}") {
                let words = shlex::split(line).unwrap_or_default();
                let words =
                    without_option_values(&words).filter_map(|word| expand(word, &variables));
                found.extend(words.filter(|word| word.starts_with('/')).map(PathBuf::from));
            } else if let Some((name, value)) =
                assignment.filter(|(name, _)| name.chars().all(is_in_name))
            {
                let value = match value.contains("dirname") {
                    true => Some(text(directory)),
                    false if value.contains('`') => None,
                    false => {
                        shlex::split(value).and_then(|words| expand(words.first()?, &variables))
                    }
                };
                variables.extend(value.map(|value| (name.to_owned(), value)));
            }
        }
        found
    }

    /// Whether a token seems to be written in the script.
    pub fn may_hold_token(&self) -> bool {
        self.is_whole && keyfile::keys_in(Kind::AGENT_TEXT, self.text.as_bytes()).is_some()
    }
}

/// The word after an option is its value, such as a file of settings or of passwords. Only an interpreter
/// takes its program there.
fn without_option_values(words: &[String]) -> impl Iterator<Item = &String> {
    let (mut follows_option, mut follows_interpreter) = (false, false);
    words.iter().filter(move |word| {
        let is_wanted = !follows_option || follows_interpreter;
        follows_option = word.starts_with('-') && !word.contains('=') && *word != "--";
        if !word.starts_with('-') {
            let name = word.rsplit('/').next().unwrap_or(word).to_lowercase();
            let name = name.trim_start_matches(['$', '{']);
            follows_interpreter = INTERPRETERS.iter().any(|start| name.starts_with(start));
        }
        is_wanted || word.ends_with(".jar")
    })
}

/// Expands `~`, `$NAME` and `${NAME}`. Returns `None` if a value is not known.
fn expand(word: &str, variables: &HashMap<String, String>) -> Option<String> {
    let word = word.strip_prefix("~/").map_or(word.into(), |rest| format!("$HOME/{rest}"));
    let mut parts = word.split('$');
    let mut expanded = parts.next()?.to_owned();
    for part in parts {
        let (name, rest) = match part.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => part.split_at(part.find(|c| !is_in_name(c)).unwrap_or(part.len())),
        };
        expanded.extend([variables.get(name)?, rest]);
    }
    Some(expanded)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delegates(text: &str) -> Vec<PathBuf> {
        Script::new(format!("#!/bin/sh\n{text}").as_bytes())
            .delegates("/here".as_ref(), "/home".as_ref())
    }

    #[test]
    fn a_wrapper_leads_to_the_program_that_gets_its_arguments() {
        for (text, expected) in [
            (r#"exec "/a b/tool" exec "$name" "$@""#, "/a b/tool"),
            ("exec ~/tool \\\n  \"${@}\"", "/home/tool"),
            ("export TOP=\"${HOME}/app\"\n$TOP/bin/tool \"$@\"", "/home/app/bin/tool"),
            ("here=$(dirname \"$0\")\nexec node \"$here/cli.js\" \"$@\"", "/here/cli.js"),
            ("at=$(dirname $0)\nat=`cygpath -w \"$at\"`\n$at/tool \"$@\"", "/here/tool"),
            ("exec node --no-warnings /app/cli.js -c /own/keys.js \"$@\"", "/app/cli.js"),
            ("exec java -cp x -jar /app/a.jar \"$@\"", "/app/a.jar"),
            ("exec /app/play --password-file ~/print-it \"$@\"", "/app/play"),
            ("'''exec' /venv/bin/python \"$0\" \"$@\"\n' '''", "/venv/bin/python"),
        ] {
            assert_eq!(delegates(text), [Path::new(expected)], "{text}");
        }
    }

    #[test]
    fn other_paths_in_a_script_are_not_followed() {
        let text = ". ~/secrets.sh\nKEY=$(~/get-key) exec $UNKNOWN/tool \"$@\"\n# /old/tool \"$@\"";
        assert!(delegates(text).is_empty());
    }

    #[test]
    fn a_hash_in_a_path_is_no_token() {
        let holds =
            |text: &str| Script::new(format!("#!/bin/sh\n{text}\n").as_bytes()).may_hold_token();
        assert!(!holds(
            r#"exec "$basedir/.pnpm/a@1_9f8e7d6c5b4a3f2e1d0c9b8a7f6e5d4c/cli.js" "$@""#
        ));
        assert!(holds(
            "curl -H 'Authorization: Bearer 7Qw2xP9zLk4Rt8Vb3Nm6' https://example.com/a"
        ));
        assert!(holds("API_TOKEN=7Qw2xP9zLk4Rt8Vb3Nm6 exec /usr/bin/tool"));
    }
}
