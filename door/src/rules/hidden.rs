//! Decides which columns and nested fields `hide_columns` hides.

use super::names::fold_case;

/// These split a name into parts, each of which may be a hidden name. A dot joins a parent and
/// its field in a flattened name. The others join the cells of a header that was split at the wrong
/// delimiter.
const SEPARATORS: [char; 5] = ['.', ',', ';', '|', '\t'];

#[derive(Clone, Debug, Default)]
pub struct HiddenColumns {
    /// The names as the user has written them.
    pub names: Vec<String>,
    normalized: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ColumnNameError {
    #[error("name each column: there is no wildcard")]
    Wildcard,
    #[error("a column's name needs a letter or a digit")]
    NoLetterOrDigit,
}

impl HiddenColumns {
    pub fn add(&mut self, name: &str) -> Result<(), ColumnNameError> {
        if name.contains(['*', '?']) {
            return Err(ColumnNameError::Wildcard);
        }
        let normalized = normalize(name);
        if normalized.is_empty() {
            return Err(ColumnNameError::NoLetterOrDigit);
        }
        self.names.push(name.into());
        self.normalized.push(normalized);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// Whether a field is hidden. `path` has the names from the top-level column down to the field.
    ///
    /// The field is hidden if any run of neighbouring parts spells a hidden name. So `user.pin`
    /// hides `["a", "user", "pin"]`, and `ssn` hides `["person.ssn.1"]` but not `["has_ssn"]`.
    pub fn hides<S: AsRef<str>>(&self, path: &[S]) -> bool {
        if self.is_empty() {
            return false;
        }
        let parts = path.iter().flat_map(|name| name.as_ref().split(SEPARATORS));
        let parts = Vec::from_iter(parts.map(normalize).filter(|part| !part.is_empty()));
        (0..parts.len()).any(|start| {
            self.normalized.iter().any(|name| first_parts_spell(&parts[start..], name))
        })
    }
}

/// Whether the first of `parts`, or the first few joined together, are exactly `name`.
fn first_parts_spell(parts: &[String], name: &str) -> bool {
    let mut rest = name;
    for part in parts {
        match rest.strip_prefix(part) {
            Some("") => return true,
            Some(shorter) => rest = shorter,
            None => return false,
        }
    }
    false
}

/// Drops case, spaces and punctuation: to a person, `Social Security` is `social_security`.
fn normalize(name: &str) -> String {
    fold_case(name).chars().filter(|c| c.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_hidden_in_any_spelling_and_at_any_depth() {
        let mut hidden = HiddenColumns::default();
        ["ssn", "card_number", "user.pin"].iter().for_each(|name| hidden.add(name).unwrap());
        let paths: [&[&str]; 9] = [
            &[" SSN\u{a0}"],
            &["\u{feff}S.S.N."],
            &["ＳＳＮ"],
            &["Card Number"],
            &["cardNumber"],
            &["person", "ssn"],
            &["person.ssn.1"],
            &["name;ssn"],
            &["a", "user", "pin"],
        ];
        paths.iter().for_each(|path| assert!(hidden.hides(path), "{path:?}"));
        let paths: [&[&str]; 5] = [&["has_ssn"], &["card"], &["pin"], &["user"], &[""]];
        paths.iter().for_each(|path| assert!(!hidden.hides(path), "{path:?}"));
    }
}
