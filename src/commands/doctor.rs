//! `sandbox doctor`: prints whether this machine can run a sandbox.

use std::io::Write;

use anyhow::Result;
use common::text::escape;
use lens::table::{BAD, DIM, GOOD};
use policy::{Flags, Project, RunSpec};
use runtime::doctor::{self, Check};

use crate::output::warn;
use crate::trust;

/// Prints a line for each check, and exits with 1 unless all have passed.
pub fn doctor() -> Result<u8> {
    let project = Project::find()?;
    // A broken policy must not keep the user from checking the machine.
    let spec = RunSpec::compile(project.clone(), Flags::default(), trust::WARN);
    let spec = spec.inspect_err(|error| warn(error));
    let network = spec.map(|spec| spec.policy().network.clone()).unwrap_or_default();
    let mut status = 0;
    for Check { name, finding } in doctor::check_machine(&project, &network)? {
        status |= u8::from(!matches!(finding, Some(Ok(_))));
        let (style, mark, text) = match finding {
            Some(Ok(text)) => (GOOD, "ok", text),
            Some(Err(error)) => (BAD, "FAILED", error.to_string()),
            None => (DIM, "-", "not tried".into()),
        };
        let text = text.lines().map(escape).collect::<Vec<_>>().join(&format!("\n{:20}", ""));
        writeln!(anstream::stdout(), "{style}{mark:7}{style:#} {name:11} {text}")?;
    }
    Ok(status)
}
