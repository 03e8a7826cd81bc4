//! `sandbox init`: writes a first policy, and asks about the hosts that lock files name.

use anyhow::Result;
use common::text::{comma_separated, escape_path, shell_words};
use policy::Project;
use policy::init::{Draft, LockedHost};

use crate::output::{self, say, warn};
use crate::trust;

pub fn init() -> Result<u8> {
    let project = Project::find()?;
    let mut draft = Draft::new(&project)?;
    draft.presets.iter().for_each(|applied| output::preset(applied, false));
    draft.warnings.iter().for_each(warn);
    for LockedHost { host, rules, lock_file, is_accepted } in &mut draft.hosts {
        if trust::can_ask() {
            *is_accepted = trust::confirm(&format!(
                "Your {lock_file} names {host}. Allow {}? [y/N] ",
                comma_separated(rules)
            ))?;
        } else {
            say(format!(
                "{lock_file} names another host; to allow it: sandbox allow {}",
                shell_words(rules)
            ));
        }
    }
    draft.write(&project)?;
    say(format!(
        "wrote and trusted {}\nnext: sandbox run -- claude, or any other command",
        escape_path(&draft.file)
    ));
    Ok(0)
}
