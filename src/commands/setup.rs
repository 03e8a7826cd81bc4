//! `sandbox setup`: shows what an agent gets of the user's own set-up.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use common::text::{comma_separated, escape, escape_path};
use policy::{Flags, Project, RunSpec, presets};
use workspace::{View, home};

use crate::cli::SetupOptions;
use crate::output::warn;
use crate::trust;

pub fn setup(SetupOptions { agent, policy }: &SetupOptions) -> Result<u8> {
    let agents = Vec::from_iter(presets::agents().map(|preset| preset.name));
    let unknown =
        || format!("{} is no agent's preset; there are {}", escape(agent), agents.join(", "));
    let agent = agents.iter().find(|name| *name == agent).with_context(unknown)?;
    let flags = Flags { preset: vec![(*agent).into()], ..Flags::with_file(policy.clone()) };
    let spec = RunSpec::compile(Project::find()?, flags, trust::WARN)?;
    let mut view = View::new(&spec)?;
    view.warnings.drain(..).for_each(warn);
    let overview = home::overview(&spec, &Arc::new(view), agent).with_context(unknown)?;
    overview.warnings.iter().for_each(warn);

    let settings = overview
        .settings
        .iter()
        .map(|(file, names)| format!("{}: {}", escape_path(file), escape(&comma_separated(names))));
    print_list(
        "Shown read-only, with tokens masked",
        overview.shown.iter().map(|path| escape_path(path)),
    )?;
    print_list("Settings that are copied at each start, with tokens masked", settings)?;
    print_list("Left out", overview.left_out.iter().map(ToString::to_string))?;
    Ok(0)
}

fn print_list(heading: &str, lines: impl Iterator<Item = String>) -> std::io::Result<()> {
    let lines = Vec::from_iter(lines);
    let text = if lines.is_empty() { "none".into() } else { lines.join("\n  ") };
    writeln!(std::io::stdout(), "{heading}:\n  {text}")
}
