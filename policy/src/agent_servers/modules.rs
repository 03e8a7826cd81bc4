//! Finds the source files that a server's script loads, if the script has no project of its own.
//!
//! Its directory may hold anything, so only a module's name counts, and only source files are shown.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use common::paths;

const MAX_MODULES: usize = 200;
/// How many levels of a package's directory are searched.
const MAX_DEPTH: usize = 5;
/// These can load one another.
const JAVASCRIPT_ENDINGS: [&str; 4] = ["cjs", "js", "mjs", "ts"];

/// `script`, and then the source files in or below its directory that it or they load.
pub(super) fn with_modules(script: &Path) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![script.to_owned()], 0);
    let (Some(top), Some(ending)) = (script.parent(), script.extension().and_then(OsStr::to_str))
    else {
        return found;
    };
    let endings =
        if JAVASCRIPT_ENDINGS.contains(&ending) { &JAVASCRIPT_ENDINGS[..] } else { &[ending] };
    let real_top = paths::resolve_partly(top).0.real;
    let below_top = |path: PathBuf| {
        let real = path.canonicalize().ok().filter(|real| *real != real_top)?;
        Some(top.join(real.strip_prefix(&real_top).ok()?))
    };
    while let Some(file) = found.get(next).cloned() {
        let bytes = file.canonicalize().and_then(|real| paths::read(&real, 1)).unwrap_or_default();
        // Python looks beside the script, and the others beside the file that has the name.
        let base = file.parent().filter(|_| ending != "py").unwrap_or(top);
        for name in String::from_utf8_lossy(&bytes).lines().flat_map(|line| names_in(line, ending))
        {
            let path = base.join(name);
            // TypeScript names `a.ts` as `a.js`.
            let spellings = [path.with_added_extension(ending), path.with_extension(ending), path];
            let modules = spellings.into_iter().filter_map(below_top);
            for source in modules.flat_map(|module| sources_at(module, endings, MAX_DEPTH)) {
                if found.len() < MAX_MODULES && !found.contains(&source) {
                    found.push(source);
                }
            }
        }
        next += 1;
    }
    found
}

/// The file at `path` if it is source, or the source files in that package. A directory with no
/// source of its own is no package, though `import code` may have its name.
fn sources_at(path: PathBuf, endings: &[&str], depth: usize) -> Vec<PathBuf> {
    let is_source = |path: &PathBuf| {
        path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
            && path.is_file()
    };
    if path.is_symlink() || depth == 0 {
        return Vec::new();
    } else if is_source(&path) {
        return vec![path];
    }
    let mut entries = Vec::from_iter(paths::entries(path));
    if !entries.iter().any(is_source) {
        return Vec::new();
    }
    entries.sort();
    entries.into_iter().flat_map(|entry| sources_at(entry, endings, depth - 1)).collect()
}

/// The modules that one line of a script with this `ending` loads.
fn names_in<'a>(line: &'a str, ending: &str) -> Vec<&'a str> {
    match ending {
        "py" => line.split(';').flat_map(python_names).collect(),
        "sh" => Vec::from_iter(sourced_name(line)),
        _ => quoted_names(line).collect(),
    }
}

/// As in `import a.b as c, d` or `from a.b import c`. Only the top package is returned.
fn python_names(statement: &str) -> Vec<&str> {
    let list = match statement.split('#').next().unwrap_or_default().trim().split_once(' ') {
        Some(("import", list)) => list,
        Some(("from", rest)) => rest.split_once(" import").unwrap_or_default().0,
        _ => "",
    };
    let names = list.split(',').filter_map(|name| name.trim().split(['.', ' ']).next());
    names.filter(|name| !name.is_empty()).collect()
}

/// As in `source "$(dirname "$0")/lib/a.sh"`. A variable is taken for the script's directory.
fn sourced_name(line: &str) -> Option<&str> {
    let (command, rest) = line.split(" #").next()?.trim().split_once(' ')?;
    let rest = rest.split([';', '&', '|']).next()?;
    let name = match rest.rsplit_once('$') {
        Some((_, variable)) => variable.split_once('/')?.1,
        None => rest,
    };
    let name = name.split_whitespace().next()?.trim_matches(['"', '\'']);
    (["source", "."].contains(&command) && name.ends_with(".sh")).then_some(name)
}

/// As in `export * from './a.mjs'`, `require("./a")` or `require_relative 'a'`.
fn quoted_names(line: &str) -> impl Iterator<Item = &str> {
    let parts = line.split(['"', '\'', '`']);
    parts.clone().zip(parts.skip(1)).filter_map(|(before, name)| {
        let before = before.trim_end_matches([' ', '(']);
        let is_relative = name.starts_with("./") || name.starts_with("../");
        match before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next()? {
            "from" | "import" | "require" if is_relative => Some(name),
            "require_relative" => Some(name),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_script_gets_only_the_source_that_it_names() {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().join("tools");
        fs::create_dir_all(top.join("config")).unwrap();
        for name in
            "../up.js a.mjs b.mjs a.rb a.py b.py a.sh config/a.js config/a.py config/notes.txt"
                .split(' ')
        {
            fs::write(top.join(name), "").unwrap();
        }
        fs::write(top.join("config/b.js"), "require('../b.mjs')").unwrap();
        for (script, text, expected) in [
            ("s.js", "require('dotenv').config(); require('config')", ""),
            ("s.js", "require('../up'); require('./'); require('./config/notes.txt')", ""),
            ("s.js", "require('./config')", "config/a.js config/b.js b.mjs"),
            ("s.mjs", "export * from './a.mjs'\nexport { b } from \"./b.mjs\"", "a.mjs b.mjs"),
            ("s.rb", "require './a'", "a.rb"),
            ("s.rb", "require_relative 'a'", "a.rb"),
            ("s.py", "from os import config, a\nimport json as b # , a", ""),
            ("s.py", "import os, a as x\nfrom config.a import b", "a.py config/a.py"),
            ("s.sh", r#". "$(dirname "$0")/a.sh" config"#, "a.sh"),
        ] {
            fs::write(top.join(script), text).unwrap();
            let names = [script].into_iter().chain(expected.split_whitespace());
            let expected = Vec::from_iter(names.map(|name| top.join(name)));
            assert_eq!(with_modules(&top.join(script)), expected, "{text}");
        }
    }
}
