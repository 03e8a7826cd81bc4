//! Gives a path its [`Kind`], by its names alone.

mod copies;
mod prefilter;
mod table;

use std::ffi::OsStr;
use std::path::Path;

use super::kind::{Format, Kind, Syntax};
use copies::Original;
use table::{ANY_JSON, Row, TABLE};

/// A file of settings with one of these words in its name is a template.
const TEMPLATE_WORDS: [&str; 8] =
    ["example", "sample", "template", "dist", "tpl", "tmpl", "j2", "schema"];
/// Under these directories, `auth.json` and `secrets.yml` are translations or templates.
const TEXT_DIRECTORIES: [&str; 6] =
    ["locales", "locale", "i18n", "lang", "translations", "messages"];

/// Whether [`kind_of`] could know a path with this last name. It runs for each open and `stat`.
pub fn is_candidate_name(name: &OsStr) -> bool {
    let is_listed = |name: &[u8]| {
        let mut rows = TABLE.iter().filter(|Row(kind, _)| kind.is_some());
        prefilter::may_match(name) && rows.any(|row| row.matches(name, None))
    };
    let name = name.as_encoded_bytes();
    is_listed(name)
        || Original::of(name).is_some_and(|original| original.spellings().any(is_listed))
}

/// The sort of key file that a path's names suggest.
pub fn kind_of(path: &Path) -> Option<Kind> {
    let (name, directory) = (path.file_name()?.as_encoded_bytes(), path.parent()?);
    if !is_candidate_name(path.file_name()?) {
        return None;
    }
    let position = |name: &[u8]| TABLE.iter().position(|row| row.matches(name, Some(directory)));
    let original = Original::of(name);
    let as_copy = original.iter().flat_map(Original::spellings).filter_map(position).min();
    let own = position(name);
    let row = [own, as_copy].into_iter().flatten().min()?;
    let kind = Kind { is_copy: as_copy == Some(row), ..TABLE[row].0? };
    match kind.format {
        // Only its directory's content shows whether a config is a repository's.
        _ if kind == Kind::GIT_CONFIG => None,
        Format::Settings(_) if kind.strictness == ANY_JSON.strictness => Some(kind),
        Format::Settings(_) if is_template(name) => None,
        Format::Settings(Syntax::Json) if holds_texts(directory) => Some(ANY_JSON),
        Format::Settings(Syntax::Yaml) if holds_texts(directory) => None,
        // A chart's templates are not YAML until Helm has filled them in.
        Format::Settings(Syntax::Yaml) if directory.ends_with("templates") => None,
        _ => Some(kind),
    }
}

/// `.env.example` is a template. `example.com.env` and `.env.dist.local` are not.
fn is_template(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_lowercase();
    let mut last_words =
        name.split(['.', '~', '#']).flat_map(|part| part.rsplit(['-', '_']).next());
    last_words.any(|word| TEMPLATE_WORDS.contains(&word))
        && !name.contains("example.com")
        && !name.ends_with(".local")
}

/// Translations lie in such a directory, or in one for each language under it.
fn holds_texts(directory: &Path) -> bool {
    directory.iter().rev().take(2).any(|name| TEXT_DIRECTORIES.iter().any(|known| name == *known))
}

impl Row {
    /// Without `directory`, a pattern matches whatever directory it asks for.
    fn matches(&self, name: &[u8], directory: Option<&Path>) -> bool {
        let Some(last) = name.last().map(u8::to_ascii_lowercase) else { return false };
        let first = name[0].to_ascii_lowercase();
        // One byte rules out nearly every pattern.
        let may_match = |pattern: &&&str| match pattern.as_bytes() {
            [start, .., b'*' | b'?'] => *start == first,
            bytes => bytes.last() == Some(&last),
        };
        self.1.iter().filter(may_match).any(|pattern| {
            let (above, pattern) = match pattern.bytes().rposition(|byte| byte == b'/') {
                Some(at) => (&pattern[..at], &pattern[at + 1..]),
                None => ("", *pattern),
            };
            matches_name(pattern.as_bytes(), name)
                && directory.is_none_or(|directory| match above.strip_suffix('/') {
                    Some(ancestor) => directory.iter().any(|name| name == ancestor),
                    None => directory.ends_with(above),
                })
        })
    }
}

fn matches_name(pattern: &[u8], name: &[u8]) -> bool {
    let is_same = |pattern: &[u8], name: &[u8]| {
        let mut pairs = pattern.iter().zip(name);
        pairs.all(|(wanted, byte)| *wanted == b'?' || *wanted == byte.to_ascii_lowercase())
    };
    match pattern.iter().position(|byte| *byte == b'*') {
        Some(star) => {
            let (start, end) = (&pattern[..star], &pattern[star + 1..]);
            name.len() >= start.len() + end.len()
                && is_same(start, name)
                && is_same(end, &name[name.len() - end.len()..])
        }
        None => pattern.len() == name.len() && is_same(pattern, name),
    }
}

#[cfg(test)]
mod tests;
