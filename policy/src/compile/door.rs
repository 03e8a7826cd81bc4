//! Turns `door = "FILE"` into the MCP connection of the data door.

use std::path::PathBuf;

use common::door::{NAME, TOOLS, key_files};

use super::connections::ConnectionFault;
use crate::mcp::{Connection, Server};
use crate::mcp_allowlist::Permission;
use crate::model::Policy;
use crate::origin::{ErrorAt, Located};
use crate::project::Project;

/// Call this once every file has been read, because `[mcp.door]` in any of them can narrow the door.
pub fn add(
    policy: &mut Policy,
    project: &Project,
    rules: Located<PathBuf>,
) -> Result<(), ErrorAt<ConnectionFault>> {
    let door = policy.mcp.entry(NAME.into()).or_insert_with(|| Connection::new(&rules.origin));
    if !has_only_tools_and_timeout(door) {
        return Err(door.origin.error(ConnectionFault::DoorWithOtherKeys));
    } else if !door.allowlist.tools.keys().all(|tool| TOOLS.contains(&tool.as_str())) {
        return Err(door.origin.error(ConnectionFault::UnknownDoorTool));
    }
    if !door.has_tools_key {
        door.allowlist.tools.extend(TOOLS.map(|tool| (tool.into(), Permission::Allow)));
    }
    door.server = Some(rules.origin.holding(Server::Door(rules.value)));
    policy.token_files.extend(key_files(&project.home.real));
    Ok(())
}

fn has_only_tools_and_timeout(connection: &Connection) -> bool {
    let Connection { server, secrets, header, allowlist, allow, env, read, .. } = connection;
    (server.is_none() && header.is_none() && secrets.is_empty())
        && (allow.is_empty() && env.is_empty() && read.is_empty())
        && (allowlist.resources.is_empty() && allowlist.prompts.is_empty())
}
