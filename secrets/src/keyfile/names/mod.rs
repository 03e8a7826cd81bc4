//! Gives a path its [`Kind`], by its names alone.

mod copies;
mod prefilter;
mod table;

use std::ffi::OsStr;
use std::path::Path;

use super::kind::{Format, Kind, Strictness, Syntax};
use copies::Original;
use table::{Row, TABLE};

/// These words mark a template beyond doubt.
const TEMPLATE_WORDS: [&str; 3] = ["example", "sample", "template"];
/// These do so only at the very end of a name: `dist.env` may be for a distribution.
const TEMPLATE_EXTENSIONS: [&str; 5] = ["dist", "tpl", "tmpl", "j2", "schema"];
/// What may follow a template's word, as in `secrets.example.yml`.
const SYNTAX_EXTENSIONS: [&str; 9] =
    ["env", "yml", "yaml", "json", "toml", "ini", "properties", "tfvars", "sh"];
/// A file with one of these names may be a translation, if it lies under one of [`TEXT_DIRECTORIES`].
const TEXT_NAMES: [&str; 5] =
    ["auth.json", "secret.yml", "secret.yaml", "secrets.yml", "secrets.yaml"];
#[rustfmt::skip]
const TEXT_DIRECTORIES: [&str; 10] = [
    "locales", "locale", "i18n", "l10n", "lang", "langs", "language", "languages", "translations",
    "messages",
];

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
    let unmarked = original.as_ref().and_then(|original| original.spellings().next());
    let name = String::from_utf8_lossy(unmarked.unwrap_or(name)).to_lowercase();
    // A name that only may be a template's or a translation's lets more values stay, but no key.
    let at_most = |strictness| match kind.strictness > strictness {
        true => Kind { strictness, ..kind }.often_harmless(),
        false => kind.often_harmless(),
    };
    match kind.format {
        // Only its directory's content shows whether a config is a repository's.
        _ if kind == Kind::GIT_CONFIG => None,
        // git keeps a branch such as `secrets/new-token` in a file of one word.
        Format::PossibleToken if directory.iter().any(|name| name == "refs") => None,
        Format::Settings(_) if kind.is_common => Some(kind),
        Format::Settings(_) if is_template(&name) => None,
        Format::Settings(_) if TEXT_NAMES.contains(&&*name) && holds_texts(directory) => {
            Some(at_most(Strictness::KeysAmongWords))
        }
        // A chart's templates are not YAML until Helm has filled them in.
        Format::Settings(Syntax::Yaml) if directory.ends_with("templates") => {
            let format = Format::Settings(Syntax::Text);
            Some(Kind { format, ..at_most(Strictness::RandomValues) })
        }
        Format::Settings(_) if may_be_template(&name) => Some(at_most(Strictness::RandomValues)),
        _ => Some(kind),
    }
}

/// True for `.env.example`, `.env-sample`, `.env.dist`, `example.env` and `secrets.example.yml`.
fn is_template(name: &str) -> bool {
    let mut parts = name.rsplit('.');
    let (last, before) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    TEMPLATE_WORDS.contains(&last_word(last))
        || TEMPLATE_EXTENSIONS.contains(&last)
        || TEMPLATE_WORDS.contains(&before) && SYNTAX_EXTENSIONS.contains(&last)
}

/// True for `dist.env` and `.env.example.prod`, but not for `example.com.env` or `.env.dist.local`.
fn may_be_template(name: &str) -> bool {
    let is_mark = |word| TEMPLATE_WORDS.contains(&word) || TEMPLATE_EXTENSIONS.contains(&word);
    name.split('.').map(last_word).any(is_mark)
        && !name.contains("example.com")
        && !name.ends_with(".local")
}

fn last_word(part: &str) -> &str {
    part.rsplit(['-', '_']).next().unwrap_or(part)
}

/// Translations lie in such a directory, or up to two levels under it, as in `i18n/resources/en`.
fn holds_texts(directory: &Path) -> bool {
    let is_known =
        |name: &OsStr| TEXT_DIRECTORIES.iter().any(|known| name.eq_ignore_ascii_case(known));
    directory.iter().rev().take(3).any(is_known)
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
