//! `sandbox login`: logs in to an MCP server, with no agent on the screen.

use std::path::Path;

use anyhow::Result;
use common::text::escape;
use policy::{Flags, Project};
use secrets::Name;

use crate::cli::LoginOptions;
use crate::output::say;

/// The gateway makes the login, and only a run has a gateway. So this starts a run whose command
/// connects to the server once.
pub fn login(LoginOptions { server, policy }: &LoginOptions) -> Result<u8> {
    let server = server.strip_prefix("mcp:").unwrap_or(server);
    Project::find()?.require_workspace()?;
    let program = Path::new(workspace::BIN_DIR).join("sandbox");
    let report = super::run::run_quietly(Flags {
        login: Some(server.into()),
        no_checkpoints: true,
        command: vec![program.into(), "mcp".into(), "--probe".into(), "--".into(), server.into()],
        ..Flags::with_file(policy.clone())
    })?;
    if report.status == 0 {
        say(match report.tally.issued.contains_key(Name::of_mcp_login(server).as_str()) {
            true => format!("this project is logged in to [mcp.{}]", escape(server)),
            false => format!("[mcp.{}] works already, and needs no new login", escape(server)),
        });
    }
    Ok(report.status)
}
