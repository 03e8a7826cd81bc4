//! Writes a man page for each command into a directory, for `scripts/package`.

#[allow(dead_code, reason = "only the help texts are read")]
#[path = "../src/cli/mod.rs"]
mod cli;

use anyhow::{Context, Result};
use clap::CommandFactory;

fn main() -> Result<()> {
    let directory = std::env::args_os().nth(1).context("name a directory")?;
    Ok(clap_mangen::generate_to(cli::Cli::command(), directory)?)
}
