//! Remembers which file each setting came from, for `sandbox policy show`.

use std::collections::HashMap;
use std::fmt::Display;

use crate::origin::{Located, Origin};

/// The origins of the settings that carry none themselves.
#[derive(Default)]
pub struct Origins {
    /// By the key's dotted path, such as `limits.time`. The last file that sets it wins.
    keys: HashMap<String, Origin>,
    /// By the list's key and the entry's normal form. Several files can have the same entry.
    entries: HashMap<(&'static str, String), Vec<Origin>>,
}

impl Origins {
    /// Where a key of a table, such as `limits.time`, got its value.
    pub fn of_key(&self, key: &str) -> Option<&Origin> {
        self.keys.get(key)
    }

    /// Each place at which the list `key`, such as `deny`, has this entry.
    pub fn of_entry(&self, key: &'static str, entry: impl Display) -> &[Origin] {
        self.entries.get(&(key, entry.to_string())).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn note_key(&mut self, key: String, origin: Origin) {
        self.keys.insert(key, origin);
    }

    pub(crate) fn note_entry(&mut self, key: &'static str, entry: impl Display, origin: Origin) {
        self.entries.entry((key, entry.to_string())).or_default().push(origin);
    }

    /// Notes each entry of the list `key`, and returns the entries.
    pub(crate) fn note_list<T: Display>(
        &mut self,
        key: &'static str,
        list: Vec<Located<T>>,
    ) -> Vec<T> {
        let noted = |Located { value, origin }| {
            self.note_entry(key, &value, origin);
            value
        };
        list.into_iter().map(noted).collect()
    }
}
