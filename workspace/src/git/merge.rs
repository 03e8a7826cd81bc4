//! Compares and merges versions of a git config, setting by setting.
//!
//! A merge by lines would not do: git adds each new section at the end, so nearly any two changes
//! would conflict.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use gix_config::file::Metadata;
use gix_config::file::init::Options;
use gix_config::{AsBStr, File};

use super::config::{self, Setting};

/// The name of a setting, such as `branch.main.remote`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub section: Rc<str>,
    pub subsection: Option<Rc<str>>,
    pub key: String,
}

/// The values of each setting, in the order of the file. In a list of changes, a setting that was
/// removed has none.
pub(super) type Settings = BTreeMap<Name, Vec<String>>;

/// Returns `None` if the text is no valid config.
pub(super) fn settings(text: &[u8]) -> Option<Settings> {
    let mut all = Settings::new();
    for Setting { section, subsection, key, value } in config::parse(text)? {
        all.entry(Name { section, subsection, key }).or_default().push(value);
    }
    Some(all)
}

/// The settings that differ between two versions, with their values in the `new` one.
pub(super) fn changes(old: &Settings, new: &Settings) -> Settings {
    let names = old.keys().chain(new.keys()).filter(|name| old.get(name) != new.get(name));
    names.map(|name| (name.clone(), new.get(name).cloned().unwrap_or_default())).collect()
}

/// Makes `changes` in a config. Its comments and all its other lines stay.
pub(super) fn apply(text: &[u8], changes: &Settings) -> Option<Vec<u8>> {
    let mut file = File::from_bytes_no_includes(text, Metadata::api(), Options::default()).ok()?;
    for (Name { section, subsection, key }, values) in changes {
        let subsection = subsection.as_deref();
        let of_name = file.sections_and_ids_by_name(section).into_iter().flatten();
        let of_name = of_name
            .filter(|(found, _)| found.header().subsection_name() == subsection.map(Into::into));
        for id in Vec::from_iter(of_name.map(|(_, id)| id)) {
            let mut found = file.section_mut_by_id(id)?;
            let was_removed = std::iter::from_fn(|| found.remove(key)).count() > 0;
            if was_removed && values.is_empty() && found.value_names().next().is_none() {
                file.remove_section_by_id(id);
            }
        }
        for value in values {
            file.section_mut_or_create_new(&**section, subsection.map(AsBStr::as_bstr))
                .ok()?
                .push(key, value.as_str())
                .ok()?;
        }
    }
    Some(file.to_bstring().into())
}

/// The host's config with the command's changes, and whether all of those were kept. Where both have
/// changed a setting, the host wins, unless both have only added to a list.
pub(crate) fn merge(base: &[u8], ours: &[u8], host: &[u8]) -> Option<(Vec<u8>, bool)> {
    let base = settings(base)?;
    let (mut our_changes, hosts_changes) =
        (changes(&base, &settings(ours)?), changes(&base, &settings(host)?));
    let mut is_complete = true;
    our_changes.retain(|name, ours| {
        let Some(hosts) = hosts_changes.get(name).filter(|hosts| *hosts != ours) else {
            return true;
        };
        let added = base
            .get(name)
            .filter(|old| ours.starts_with(old))
            .and_then(|old| hosts.strip_prefix(&old[..]));
        ours.extend(added.into_iter().flatten().cloned());
        is_complete &= added.is_some();
        added.is_some()
    });
    Some((apply(host, &our_changes)?, is_complete))
}

/// The names of the settings that differ between two versions.
pub(crate) fn changed_names(old: &[u8], new: &[u8]) -> Option<Vec<String>> {
    Some(changes(&settings(old)?, &settings(new)?).keys().map(Name::to_string).collect())
}

impl Name {
    pub fn new(section: &str, subsection: Option<&str>, key: &str) -> Self {
        Self { section: section.into(), subsection: subsection.map(Into::into), key: key.into() }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subsection {
            Some(subsection) => write!(f, "{}.{subsection}.{}", self.section, self.key),
            None => write!(f, "{}.{}", self.section, self.key),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: &str =
        "# mine\n[core]\n\tbare = false\n[remote \"a\"]\n\turl = one\n\tfetch = x\n\tfetch = y\n";

    fn merged(ours: &str, host: &str) -> String {
        String::from_utf8(merge(BASE.as_bytes(), ours.as_bytes(), host.as_bytes()).unwrap().0)
            .unwrap()
    }

    #[test]
    fn sections_that_both_sides_have_added_at_the_end_are_all_kept() {
        let host = format!("{BASE}[branch \"main\"]\n\tremote = a\n");
        let merged = merged(&format!("{BASE}[remote \"b\"]\n\turl = two\n"), &host);
        assert_eq!(merged, format!("{host}[remote \"b\"]\n\turl = two\n"));
    }

    #[test]
    fn the_host_wins_a_setting_that_both_have_changed() {
        let host = BASE.replace("one", "host");
        assert_eq!(merged(&BASE.replace("one", "ours"), &host), host);
    }

    #[test]
    fn values_that_both_have_added_to_a_list_are_all_kept() {
        let merged = merged(&format!("{BASE}\tfetch = ours\n"), &format!("{BASE}\tfetch = host\n"));
        assert_eq!(
            settings(merged.as_bytes()).unwrap()[&Name::new("remote", Some("a"), "fetch")],
            ["x", "y", "ours", "host"]
        );
    }

    #[test]
    fn a_removed_section_goes_with_all_its_values() {
        let host = BASE.replace("false", "true");
        assert_eq!(merged("[core]\n\tbare = false\n", &host), "# mine\n[core]\n\tbare = true\n");
    }

    #[test]
    fn a_last_line_with_no_line_end_is_not_run_into() {
        let changes = Settings::from([(Name::new("core", None, "b"), vec!["2".into()])]);
        for text in [
            "[core]\n\ta = 1",
            "[core]\n\ta = 1 # note",
            "[core]\r\n\ta = 1\r\n",
            "[user]\n\ta = 1 ; note",
        ] {
            let changed = apply(text.as_bytes(), &changes).unwrap();
            assert_eq!(changed_names(text.as_bytes(), &changed).unwrap(), ["core.b"], "{text:?}");
        }
    }
}
