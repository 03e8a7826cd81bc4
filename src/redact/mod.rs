//! `sandbox redact`, and the same filter on what a run's command prints.

mod keyboard;
mod pump;
mod relay;

use std::io::{stdin, stdout};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;

pub use relay::Relay;

use crate::cli::{PolicyFlags, RedactOptions};
use crate::message::warn;
use crate::policy::{Format, Policy, Untrusted};
use crate::project::Project;
use crate::run::sources;
use pump::Pump;

pub fn filter(options: &RedactOptions) -> Result<u8> {
    // No core dump holds the secrets, and no other process of the user's can read them here.
    nix::sys::prctl::set_dumpable(false)?;
    let project = Project::find()?;
    let flags = PolicyFlags { file: options.policy.clone(), ..PolicyFlags::default() };
    // Standard input is the text, and no place for a question.
    let mut policy = Policy::load(&project, &flags, Untrusted::Refuse)?;
    policy.narrow_to_store(&project).errors.into_iter().try_for_each(Err)?;
    let vault = sources::read_to_redact(&project, &policy)?;
    for name in vault.short() {
        warn(format!("{name} has under 8 characters, so it is not redacted: add a pattern for it"));
    }
    let format = if options.acp { Format::Acp } else { Format::Text };
    let (from, to) =
        (stdin().as_fd().try_clone_to_owned()?, stdout().as_fd().try_clone_to_owned()?);
    Pump { from: Arc::new(from.into()), to: to.into(), format, screen: None }
        .run(Arc::new(vault), None)?;
    Ok(0)
}
