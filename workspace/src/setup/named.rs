//! Shows the files that an agent's settings and instructions name: the scripts of hooks and of the
//! status line, and imported instructions.
//!
//! A hook's command line can name any file, such as one with a token. So only scripts and Markdown are
//! shown. And a file that a sandbox could have written shows nothing, or a run could widen the next.

use std::path::{Path, PathBuf};

use common::paths;

use super::kinds::{SCRIPT_ENDINGS, has_ending, is_key_file, is_script, is_script_or_instruction};
use super::shown::Shower;
use crate::left_out::{LeftOut, Why};

/// A setting that is known to name a prompt or a role may name one of these too.
const DOCUMENT_ENDINGS: [&str; 3] = ["json", "toml", "txt"];
/// This many files of a set-up are searched for the names of others.
const MAX_SEARCHED: usize = 200;
const MAX_SEARCHED_MEGABYTES: u64 = 1;

/// What a named file has to be, to be shown.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Expected {
    ScriptOrInstruction,
    /// Also a document, or a directory such as a plugin's.
    AnyPart,
}

/// The file in which a path was found.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub may_be_planted: bool,
    /// Whether the user is told of a file that stays out. A script names many that it can do without.
    pub is_essential: bool,
}

impl Shower<'_> {
    /// Shows the scripts that a command line names, and those that they name in turn.
    pub(super) fn show_scripts(&mut self, command: &str, source: Source) {
        for path in paths_in(command, &self.project.state.home) {
            if path.is_file()
                && self.show_named(&path, Expected::ScriptOrInstruction, source)
                && !source.may_be_planted
            {
                self.show_parts_of_script(&path);
            }
        }
    }

    /// Shows what an instruction file imports with `@PATH`, if that lies `within` this directory.
    pub(super) fn show_imports(&mut self, file: &Path, within: &Path) {
        let Some((real, text, is_planted)) = self.read_once(file) else { return };
        for name in imports_in(&text) {
            // Agents differ in whether a relative path starts at a link or at its target.
            for base in [file, &real].into_iter().filter_map(Path::parent) {
                let path = self.project.absolute(name.as_ref(), base);
                let Ok(target) = path.canonicalize() else { continue };
                let may_be_planted = is_planted || !target.starts_with(within);
                // A stranger's project must not make us suggest a grant of `~/.ssh/id_rsa`.
                let is_essential = !may_be_planted || has_ending(&path, &["md"]);
                let source = Source { may_be_planted, is_essential };
                if path.is_file() && self.show_named(&path, Expected::ScriptOrInstruction, source) {
                    // A planted import must not set off those in a file of the user's.
                    if !may_be_planted || self.project.may_be_planted(&target, &self.view.writable)
                    {
                        self.show_imports(&path, within);
                    }
                    break;
                }
            }
        }
    }

    /// Shows one named path that exists. Returns whether it is visible now.
    pub(super) fn show_named(&mut self, path: &Path, expected: Expected, source: Source) -> bool {
        let Ok(real) = paths::resolve(path).map(|path| path.real) else { return false };
        let is_expected = || {
            is_script_or_instruction(&real)
                || expected == Expected::AnyPart
                    && (real.is_dir()
                        || has_ending(&real, &DOCUMENT_ENDINGS) && !is_key_file(&real))
        };
        let why = if self.is_visible(path) {
            // The links on the way to it may be missing.
            return source.may_be_planted || self.show(path);
        } else if source.may_be_planted {
            Why::NamedBySandbox(real)
        } else if !is_expected() {
            Why::NoScript(real)
        } else if self.directory.starts_with(&real) || !self.show_with_its_directory(path) {
            Why::TooWide(real)
        } else {
            return true;
        };
        if source.is_essential && !self.left_out.iter().any(|item| item.path == path) {
            self.left_out.push(LeftOut::file(path, why));
        }
        false
    }

    /// A directory that is only for hooks or for the agent's scripts is shown whole, with the data and the
    /// modules that the scripts read. So is the package or the Python environment of a program.
    fn show_with_its_directory(&mut self, path: &Path) -> bool {
        let is_for_scripts = |directory: &&Path| {
            directory.ends_with("hooks")
                || directory.parent() == Some(&self.directory) && is_script(path)
        };
        let is_package = |directory: &&Path| {
            directory.ends_with("node_modules") || directory.join("pyvenv.cfg").is_file()
        };
        let package = path.ancestors().skip(1).filter(is_package).last();
        if let Some(directory) = package.or(path.parent().filter(is_for_scripts)) {
            self.show(directory);
        }
        self.show(path)
    }

    /// Shows the scripts that a script names by their path, or by the name that they have beside it.
    fn show_parts_of_script(&mut self, script: &Path) {
        let Some((real, text, may_be_planted)) = self.read_once(script) else { return };
        let source = Source { may_be_planted, is_essential: false };
        self.show_scripts(&text, source);

        let (Some(directory), Some(ending)) =
            (real.parent(), real.extension().or(Some("".as_ref())))
        else {
            return;
        };
        for name in relative_names_in(&text) {
            let module =
                Path::new(&name.trim_start_matches('.').replace('.', "/")).with_extension(ending);
            let candidates =
                [Path::new(name), &Path::new(name).with_added_extension(ending), &module];
            for path in
                candidates.map(|path| directory.join(path.strip_prefix("/").unwrap_or(path)))
            {
                if has_ending(&path, &SCRIPT_ENDINGS)
                    && path.is_file()
                    && self.show_named(&path, Expected::ScriptOrInstruction, source)
                    && !may_be_planted
                {
                    self.show_parts_of_script(&path);
                }
            }
        }
    }

    /// The real path and the text of a file that has not been searched yet, and whether a sandbox
    /// could have written it.
    fn read_once(&mut self, file: &Path) -> Option<(PathBuf, String, bool)> {
        let real = paths::resolve(file).ok()?.real;
        if self.searched.len() >= MAX_SEARCHED
            || self.searched.contains(&real)
            || self.is_of_system(&real)
        {
            return None;
        }
        self.searched.push(real.clone());
        let text = String::from_utf8(paths::read(&real, MAX_SEARCHED_MEGABYTES).ok()?).ok()?;
        let may_be_planted = self.project.may_be_planted(&real, &self.view.writable);
        Some((real, text, may_be_planted))
    }

    fn is_of_system(&self, real: &Path) -> bool {
        matches!(self.view.mount_of(real), Some((.., crate::view::MountReason::System)))
    }
}

/// The absolute paths in a command line or a script, apart from those that it only writes to.
fn paths_in(text: &str, home: &Path) -> Vec<PathBuf> {
    // `${DIRECTORY:-$HOME/.agent}/hook.sh` is taken for its default.
    let text =
        text.replace("${HOME}", "~").replace("$HOME", "~").replace(":-", " ").replace('}', "");
    let quoted = ['"', '\''].into_iter().flat_map(|quote| text.split(quote).skip(1).step_by(2));
    let quoted =
        Vec::from_iter(quoted.filter(|word| word.contains(' ') && word.starts_with(['/', '~'])));
    let unquoted = text.replace(['"', '\''], "").replace("\\ ", "\0");
    let parts = unquoted.split('>').enumerate().flat_map(|(index, part)| {
        let words = part.split(|c: char| c.is_whitespace() || ";&|<()=`,[]".contains(c));
        words.filter(|word| !word.is_empty()).skip(usize::from(index > 0))
    });
    let absolute = |word: &str| match word.strip_prefix("~/") {
        Some(rest) => Some(home.join(rest.replace('\0', " "))),
        None => word.starts_with('/').then(|| word.replace('\0', " ").into()),
    };
    let mut paths = Vec::from_iter(parts.chain(quoted).filter_map(absolute));
    paths.retain(|path| !crate::grant::NEVER_GRANTED.iter().any(|top| path.starts_with(top)));
    paths.sort();
    paths.dedup();
    paths
}

/// The words of a script's lines that load other files.
fn relative_names_in(script: &str) -> impl Iterator<Item = &str> {
    let loads = |line: &&str| {
        let first = line.split_whitespace().next().unwrap_or_default();
        ["source", ".", "import", "from"].contains(&first)
            || ["require", "dirname", "DIR"].iter().any(|word| line.contains(word))
    };
    let words = script.lines().filter(loads);
    let words =
        words.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c)));
    // `$DIR/lib.sh` names `lib.sh`.
    words
        .flat_map(|word| [Some(word), word.split_once('/').map(|(_, rest)| rest)])
        .flatten()
        .filter(|word| word.contains(char::is_alphanumeric) && !word.contains(".."))
}

/// The paths after an `@` that starts a word, outside code.
fn imports_in(markdown: &str) -> Vec<String> {
    let prose = markdown
        .trim_start_matches('\u{feff}')
        .split("```")
        .step_by(2)
        .flat_map(|part| part.split('`').step_by(2));
    let prose = Vec::from_iter(prose).join(" ").replace("\\ ", "\0");
    let names = prose.split_whitespace().filter_map(|word| word.strip_prefix('@'));
    let path = |name: &str| {
        name.split('#')
            .next()
            .unwrap_or(name)
            .trim_end_matches(['.', ',', ';', ')'])
            .replace('\0', " ")
    };
    names.map(path).filter(|name| !name.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_however_a_command_spells_the_home() {
        for (command, expected) in [
            ("~/a.sh", vec!["/h/a.sh"]),
            ("python3 \"$HOME\"/a.py --config=${HOME}/b.json", vec!["/h/a.py", "/h/b.json"]),
            ("bash -c 'x; /opt/a.sh|/b'", vec!["/b", "/opt/a.sh"]),
            ("${DIR:-$HOME/.agent}/a.sh", vec!["/h/.agent/a.sh"]),
            ("node \"/my hooks/a.js\" ~/b\\ c", vec!["/h/b c", "/my", "/my hooks/a.js"]),
            ("jq . >> ~/log 2>/dev/null </dev/stdin", vec![]),
            ("\"$PROJECT_DIR\"/a.sh ./b.sh", vec![]),
        ] {
            assert_eq!(
                paths_in(command, "/h".as_ref()),
                Vec::from_iter(expected.iter().map(PathBuf::from)),
                "{command}"
            );
        }
    }

    #[test]
    fn imports_are_the_words_with_an_at_sign_outside_code() {
        let text = "\u{feff}@a.md\r\nSee @~/b\\ c.md#top, me@example.com, `@d.md`.\n```\n@e.md\n```\n- @../f.md.";
        assert_eq!(imports_in(text), ["a.md", "~/b c.md", "../f.md"]);
    }
}
