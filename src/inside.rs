//! Refuses the commands that make no sense inside a sandbox, which has this program on its `PATH`.

use anyhow::{Result, ensure};

use crate::cli::{Command, PolicyCommand};

/// Fails if this is inside a sandbox, and `command` needs the user's state directory.
///
/// Inside, such a command would use the private home's state directory, and seem to have succeeded.
/// This check only prevents that confusion: the real state is out of reach either way.
pub fn refuse_if_inside(command: &Command) -> Result<()> {
    let needs_host = match command {
        Command::Policy(options) => {
            matches!(options.command, PolicyCommand::Trust | PolicyCommand::Restore)
        }
        Command::Lens(options) => options.log.is_none(),
        Command::Run(_) | Command::Mcp { .. } | Command::Redact(_) => false,
        Command::Doctor | Command::Completions { .. } => false,
        _ => true,
    };
    ensure!(
        !needs_host || !runtime::is_inside_sandbox(),
        "this is inside a sandbox, where that command would have no effect: the user must run it outside"
    );
    Ok(())
}
