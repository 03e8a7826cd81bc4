//! `sandbox redact`: removes keys from the text on a pipe.

use std::io::{stdin, stdout};
use std::os::fd::AsFd;

use anyhow::Result;
use policy::trust::OnUntrusted;
use policy::{Flags, OutputFormat, Project, RunSpec};

use crate::cli::RedactOptions;
use crate::output::warn;

pub fn redact(options: &RedactOptions) -> Result<u8> {
    // Standard input is the text to redact, so no question about trust can be asked there.
    let spec = RunSpec::compile(
        Project::find()?,
        Flags::with_file(options.policy.clone()),
        OnUntrusted::Refuse,
    )?;
    let format = if options.acp { OutputFormat::Acp } else { OutputFormat::Text };
    let (from, to) =
        (stdin().as_fd().try_clone_to_owned()?, stdout().as_fd().try_clone_to_owned()?);
    runtime::redact::filter(&spec, format, from, to, warn)?;
    Ok(0)
}
