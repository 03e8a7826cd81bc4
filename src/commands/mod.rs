//! One module for each command. A command's function returns the status to exit with.

pub mod allow;
pub mod approve;
pub mod changes;
pub mod clean;
pub mod doctor;
pub mod exec;
pub mod init;
pub mod lens;
pub mod live;
pub mod login;
pub mod policy;
pub mod publish;
pub mod redact;
pub mod run;
pub mod secret;
pub mod setup;
pub mod trail;

use std::io::Write;

use clap::CommandFactory;

pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<u8> {
    // `generate` panics if a write fails, as when the reader of a pipe leaves. So it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::cli::Cli::command(), "sandbox", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(0)
}
