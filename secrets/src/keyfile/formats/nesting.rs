//! Follows the maps and lists of a structured file, to give each value its name.

use std::ops::Range;

use crate::keyfile::kind::Strictness;
use crate::keyfile::masker::{Masker, Quoting, Setting};
use crate::keyfile::values::Role;

/// A file that is nested more deeply is taken to be malformed.
pub(super) const MAX_DEPTH: usize = 128;
/// Every item of a list repeats the list's name, so a long name would cost quadratic time.
const MAX_NAME_LEN: usize = 128;

/// The parts of Terraform's state that hold types and addresses. They repeat the names of secrets.
const STATE_DESCRIPTIONS: [&str; 5] =
    ["type", "index_key", "deposed", "sensitive_attributes", "check_results"];
/// A value whose type can vary has its type next to it, with the same names inside.
const STATE_TYPES: [&str; 4] = ["string", "number", "bool", "dynamic"];
/// The parts of Terraform's state that hold values, whatever the names inside them are.
const STATE_VALUES: [&str; 3] = ["attributes", "attributes_flat", "value"];

/// The maps and lists that are open, with the innermost last.
pub(super) struct Nesting(Vec<Level>);

#[derive(Clone)]
struct Label {
    name: String,
    role: Role,
}

/// Which part of Terraform's state a map or a list is in. Any other file is all values.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Frame,
    Description,
    Values,
}

struct Level {
    part: Part,
    /// The name of the map or the list itself.
    label: Label,
    /// In a map, the name of the entry that is being read.
    entry: Option<Label>,
    /// A name that an earlier value has given to the next: `"--token", "…"` in a list, or
    /// `"name": "TOKEN", "value": "…"` in a map.
    given: Option<Label>,
}

impl Label {
    fn new(name: &str) -> Self {
        let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_LEN))..];
        Self { name: name.into(), role: Role::of(name) }
    }
}

impl Nesting {
    pub fn new() -> Self {
        Self::starting_in(Part::Values)
    }

    pub fn of_terraform_state() -> Self {
        Self::starting_in(Part::Frame)
    }

    fn starting_in(part: Part) -> Self {
        Self(vec![Level { part, label: Label::new(""), entry: None, given: None }])
    }

    pub fn is_at_top(&self) -> bool {
        self.0.len() == 1
    }

    pub fn open(&mut self) -> Option<()> {
        let label = self.label(Strictness::RandomValues);
        self.0.push(Level { part: self.part(), label, entry: None, given: None });
        (self.0.len() <= MAX_DEPTH).then_some(())
    }

    pub fn close(&mut self) -> Option<()> {
        self.0.pop();
        (!self.0.is_empty()).then_some(())
    }

    /// Starts an entry of the innermost map.
    pub fn name(&mut self, name: &str) {
        if let Some(level) = self.0.last_mut() {
            level.entry = Some(Label::new(name));
        }
    }

    /// Like [`Nesting::name`] for a name at `range`, which may itself be a key or a URL with a login.
    pub fn name_at(&mut self, masker: &mut Masker<'_>, name: &str, range: Range<usize>) {
        if masker.strictness > Strictness::EvidentKeys {
            masker.other_text("", range, Strictness::Tokens);
        }
        self.name(name);
    }

    pub fn value(
        &mut self,
        masker: &mut Masker<'_>,
        range: Range<usize>,
        value: &str,
        quoting: Quoting,
    ) {
        let Label { name, role } = self.label(masker.strictness);
        // A placeholder would change a number's type, so a number needs more than its looks.
        let is_plain_number = quoting == Quoting::Number && !role.is_secret();
        let is_state = self.0.first().is_some_and(|top| top.part == Part::Frame);
        let is_description =
            self.part() == Part::Description || is_state && STATE_TYPES.contains(&value);
        let role = if is_plain_number || is_description { Role::Identifier } else { role };
        masker.setting(Setting { name: &name, role, quoting, ..Setting::new("", range, value) });
        let Some(level) = self.0.last_mut() else { return };
        match &level.entry {
            None => {
                let is_flag = value.starts_with("--") && !value.contains(['=', ' ']);
                level.given = is_flag.then(|| Label::new(value.trim_start_matches('-')));
            }
            Some(entry) if ["name", "key"].contains(&entry.name.to_lowercase().as_str()) => {
                level.given = Some(Label::new(value));
            }
            Some(_) => {}
        }
    }

    /// The part that the next value is in.
    fn part(&self) -> Part {
        let Some(level) = self.0.last() else { return Part::Values };
        let entry = level.entry.as_ref().map_or("", |entry| &entry.name);
        match level.part {
            // The user chooses the names of outputs.
            Part::Frame if level.label.name == "outputs" => Part::Frame,
            Part::Frame if STATE_DESCRIPTIONS.contains(&entry) => Part::Description,
            Part::Frame if STATE_VALUES.contains(&entry) => Part::Values,
            part => part,
        }
    }

    /// The name of the value that comes next.
    fn label(&self, strictness: Strictness) -> Label {
        let Some(Level { label, entry, given, .. }) = self.0.last() else { return Label::new("") };
        let Some(entry) = entry else { return given.as_ref().unwrap_or(label).clone() };
        if entry.name.eq_ignore_ascii_case("value") {
            // Terraform's outputs are such values, and the mark of a sensitive one comes after it.
            let Label { name, role } = given.as_ref().unwrap_or(label).clone();
            let is_doubtful = strictness == Strictness::AllButPlainNames && !role.is_secret();
            return Label { name, role: if is_doubtful { Role::Unknown } else { role } };
        }
        // By itself, `key` is more often the name of something than a secret.
        let is_strict = strictness >= Strictness::AllButPlainValues;
        let is_vague =
            entry.role == Role::Unknown || !is_strict && entry.name.eq_ignore_ascii_case("key");
        let role = match is_vague {
            // An entry of a map such as `passwords` is secret, but a map inside it has its own names.
            true if Role::of(&label.name).is_secret() => Role::LikelySecret,
            true => Role::Unknown,
            false => entry.role,
        };
        Label { name: entry.name.clone(), role }
    }
}
