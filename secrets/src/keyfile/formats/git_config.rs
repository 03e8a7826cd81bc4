//! Reads git's config, with `gix-config`.

use gix_config::parse::{EventRef, Events};
use gix_config::value::normalize;

use crate::keyfile::kind::Strictness;
use crate::keyfile::masker::{Escape, Masker, Quoting, Setting};
use crate::keyfile::values::{self, Dollar, Key, Role, looks};

/// These name a program and a public key.
const NOT_SECRETS: [&str; 2] = ["askpass", "signingkey"];
/// A setting that is named after one of these holds a branch, a commit, a path, a repository, the
/// ID of a key or the like. Those can look random.
#[rustfmt::skip]
const REFERENCE_ENDINGS: [&str; 26] = [
    "url", "insteadof", "fetch", "push", "remote", "ref", "refs", "head", "base", "parent", "rev",
    "revision", "commit", "sha", "hash", "tag", "path", "dir", "file", "worktree", "uuid",
    "signingkey", "keyid", "participants", "email", "geometry",
];
/// The longest name of a remote or a submodule that becomes part of a setting's name.
const MAX_SUBSECTION_LEN: usize = 40;

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    // Git takes a carriage return that ends no line for white space, and gix-config refuses it.
    let lines = masker.text.split("\r\n").map(|line| line.replace('\r', " "));
    let text = Vec::from_iter(lines).join("\r\n");
    let (mut section, mut key) = (String::new(), String::new());
    // Events have no positions. Written out again, they give the text up to the present one.
    let mut read = Vec::with_capacity(text.len());
    let (mut value, mut value_start) = (Vec::new(), None);
    for event in Events::from_bytes(text.as_bytes(), None).ok()?.iter() {
        let start = read.len();
        event.write_to(&mut read).ok()?;
        text.get(start..read.len()).filter(|part| *part.as_bytes() == read[start..])?;
        match event {
            EventRef::Comment { .. } => masker.comment(start..read.len()),
            EventRef::SectionHeader { name, subsection_name, .. } => {
                section = name.to_string().chars().take(MAX_SUBSECTION_LEN).collect();
                let Some(subsection) = subsection_name else { continue };
                masker.other_text(&section, start..read.len(), Strictness::Tokens);
                if subsection.len() <= MAX_SUBSECTION_LEN && !subsection.contains(&b':') {
                    section = format!("{section}.{subsection}");
                }
            }
            EventRef::SectionValueName(name) => key = name.to_string(),
            EventRef::ValueNotDone(part) => {
                value_start.get_or_insert(start);
                value.extend_from_slice(part);
            }
            EventRef::Value(last) | EventRef::ValueDone(last) => {
                let whole = [&std::mem::take(&mut value)[..], last].concat();
                let (name, value) = (format!("{section}.{key}"), normalize(&whole).to_string());
                // The user names an alias, and a command only says where to get a token.
                let is_command = section.eq_ignore_ascii_case("alias") || value.starts_with('!');
                let is_named = !is_command && !NOT_SECRETS.contains(&key.to_lowercase().as_str());
                let tokens = tokens_in(&section.to_lowercase(), &key.to_lowercase(), &value);
                let setting = Setting {
                    name: &name,
                    role: if is_named { Role::of(&key) } else { Role::Unknown },
                    range: value_start.take().unwrap_or(start)..read.len(),
                    value: &value,
                    quoting: Quoting::Escaped(Escape::Git),
                    dollar: if is_command { Dollar::AnyName } else { Dollar::UpperCase },
                };
                masker.setting_with_keys(setting, tokens);
            }
            EventRef::KeyValueSeparator | EventRef::Newline(_) | EventRef::Whitespace(_) => {}
        }
    }
    (read.len() == text.len()).then_some(())
}

/// The tokens that a setting's name does not give away. `section` includes the subsection.
fn tokens_in(section: &str, key: &str, value: &str) -> Vec<Key> {
    if key == "extraheader" {
        return Vec::from_iter(values::header_value(value));
    }
    let section = section.split('.').next().unwrap_or_default();
    let is_alias = section == "alias";
    let is_reference = ["submodule", "gitflow", "svn-remote"].contains(&section)
        || [section, key].iter().any(|name| name.contains("branch"))
        || REFERENCE_ENDINGS.iter().any(|ending| key.ends_with(ending));
    if is_reference && !is_alias && !value.starts_with('!') {
        return Vec::new();
    }
    let runs_git = is_alias && !value.starts_with('!') || value.contains("git ");
    let mut tokens = values::named_tokens(value);
    let random = values::random_words(value).into_iter();
    tokens
        .extend(random.filter(|key| !(runs_git && looks::is_commit_id(&value[key.range.clone()]))));
    tokens
}
