//! Which names `hide_columns` stands for.

use super::deny::fold;

/// Between a parent and its field in a flattened name, or between cells that were not split.
const JOINTS: [char; 5] = ['.', ',', ';', '|', '\t'];

#[derive(Clone, Debug, Default)]
pub struct Hidden {
    /// As the file has them.
    pub names: Vec<String>,
    keys: Vec<String>,
}

impl Hidden {
    pub fn add(&mut self, name: &str) -> Result<(), &'static str> {
        if name.contains(['*', '?']) {
            return Err("name each column: there is no wildcard");
        } else if key(name).is_empty() {
            return Err("a column's name needs a letter or a digit");
        }
        self.names.push(name.into());
        self.keys.push(key(name));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Takes a field's name, after those of the fields that it lies in.
    pub fn covers<S: AsRef<str>>(&self, path: &[S]) -> bool {
        let parts = path.iter().flat_map(|name| name.as_ref().split(JOINTS));
        if self.is_empty() {
            return false;
        }
        let parts = Vec::from_iter(parts.map(key).filter(|part| !part.is_empty()));
        let spells = |key: &str, parts: &[String]| {
            let mut rest = key;
            let mut leads = parts.iter().map_while(|part| {
                rest = rest.strip_prefix(part)?;
                Some(rest)
            });
            leads.any(str::is_empty)
        };
        (0..parts.len()).any(|start| self.keys.iter().any(|key| spells(key, &parts[start..])))
    }
}

/// `Social Security` and `social_security` are one column to a person.
fn key(name: &str) -> String {
    fold(name).chars().filter(|own| own.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_hidden_in_any_spelling_and_at_any_depth() {
        let mut hidden = Hidden::default();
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
        paths.iter().for_each(|path| assert!(hidden.covers(path), "{path:?}"));
        let paths: [&[&str]; 5] = [&["has_ssn"], &["card"], &["pin"], &["user"], &[""]];
        paths.iter().for_each(|path| assert!(!hidden.covers(path), "{path:?}"));
    }
}
