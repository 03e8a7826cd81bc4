//! Makes each of the user's filters either run or stop the command.
//!
//! Unless a filter is `required`, git commits the raw file when the filter fails. Inside, a filter can
//! fail for reasons that it never has outside: its program, a library or a key may be out of sight.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use common::text::{escape_path, shell_words};

use super::host::{Host, Program};
use super::overrides::quote;
use crate::git::config::{Setting, is_true};

const DIRECTIONS: [&str; 2] = ["clean", "smudge"];

/// The filters that the configs have defined so far, by name.
#[derive(Default)]
pub struct Filters(BTreeMap<Rc<str>, Filter>);

#[derive(Default)]
struct Filter {
    /// Which of `clean`, `smudge` and `process` it has.
    commands: BTreeSet<String>,
    /// Whether a command of it may work outside.
    must_run: bool,
}

impl Filters {
    /// Notes a setting, and has a filter's command explain itself if its program is out of sight.
    pub fn note(&mut self, host: &Host<'_>, setting: &mut Setting) {
        let Some(name) = setting.subsection.as_ref().filter(|_| is_command(setting)) else {
            return;
        };
        let filter = self.0.entry(name.clone()).or_default();
        filter.commands.insert(setting.key.clone());
        let program = host.program_of(&setting.value);
        filter.must_run |= !matches!(program, Program::Missing);
        if let Program::Invisible(path) = program {
            let message = format!(
                "sandbox: a git filter needs {}, which is not visible inside; to show it: {}",
                escape_path(&path),
                shell_words(&["--read", &path.to_string_lossy()])
            );
            // The sandbox may have another program of that name, so the command is still tried.
            let report = format!("echo {} >&2", quote(&message));
            let report = if setting.key == "process" { report } else { report.replace('%', "%%") };
            setting.value = format!("( {}\n) || {{ {report}; exit 1; }}", setting.value);
        }
    }

    /// Makes the filters in one file's `settings` required. This is done file by file, because an
    /// included file may not apply everywhere.
    pub fn require(&self, settings: &mut Vec<Setting>) {
        for (name, filter) in self.0.iter().filter(|(_, filter)| filter.must_run) {
            let is_own = |setting: &Setting| {
                *setting.section == *"filter" && setting.subsection.as_ref() == Some(name)
            };
            let is_required_key = |setting: &Setting| is_own(setting) && setting.key == "required";
            let is_required = settings.iter().rfind(|setting| is_required_key(setting));
            if !settings.iter().any(is_own) || is_required.is_some_and(|last| is_true(&last.value))
            {
                continue;
            }
            settings.retain(|setting| !is_required_key(setting));
            settings.push(Setting::new("filter", Some(name), "required", "true"));
            // A required filter must work in both directions.
            let lacks = |key: &&str| {
                !filter.commands.contains(*key) && !filter.commands.contains("process")
            };
            let lacking = DIRECTIONS.into_iter().filter(lacks);
            settings.extend(lacking.map(|key| Setting::new("filter", Some(name), key, "cat")));
        }
    }
}

/// Whether a setting is the command line of a filter.
pub fn is_command(Setting { section, key, value, .. }: &Setting) -> bool {
    **section == *"filter"
        && (key == "process" || DIRECTIONS.contains(&key.as_str()))
        && !value.is_empty()
}
