//! The copy of this program that every sandbox has on its `PATH`.

use anyhow::{Result, ensure};
use workspace::BIN_DIR;

use crate::cli::{Command, PolicyCommand};

pub fn is_inside() -> bool {
    std::env::current_exe().is_ok_and(|path| path.starts_with(BIN_DIR))
}

/// In there, these would work on a state of their own, and seem to have succeeded. This only spares
/// a mistake: the real state is out of reach either way.
pub fn check(command: &Command) -> Result<()> {
    let is_the_users = match command {
        Command::Policy(options) => matches!(options.command, PolicyCommand::Trust),
        Command::Lens(options) => options.log.is_none(),
        Command::Run(_) | Command::Mcp { .. } | Command::Redact(_) => false,
        Command::Doctor | Command::Completions { .. } => false,
        _ => true,
    };
    ensure!(
        !is_the_users || !is_inside(),
        "this is inside a sandbox, where that command would have no effect: the user must run it outside"
    );
    Ok(())
}
