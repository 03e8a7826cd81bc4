//! `door = "FILE"`: the data door as a connection.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use common::door::{KEY_VARIABLES, NAME, TOOLS};

use super::mcp::{Connection, Server};
use super::{Located, Policy};
use crate::mcp_allowlist::Permission;
use crate::project::Project;

impl Policy {
    /// Once every file has been read, as `[mcp.door]` can narrow it in any of them.
    pub(crate) fn add_door(&mut self, project: &Project, rules: Located<PathBuf>) -> Result<()> {
        let own = self.mcp.entry(NAME.into()).or_insert_with(|| Connection::new(&rules.origin));
        let Connection { server, secrets, header, picks, allow, env, read, .. } = &*own;
        ensure!(
            (server.is_none() && header.is_none() && secrets.is_empty())
                && (allow.is_empty() && env.is_empty() && read.is_empty())
                && (picks.resources.is_empty() && picks.prompts.is_empty()),
            own.origin.error("with door = \"...\", this table takes only tools and timeout: give another server another name")
        );
        ensure!(
            picks.tools.keys().all(|tool| TOOLS.contains(&&**tool)),
            own.origin.error(format!("the door's tools are {}", TOOLS.join(", ")))
        );
        if !own.names_tools {
            own.picks.tools.extend(TOOLS.map(|tool| (tool.into(), Permission::Allow)));
        }
        own.server = Some(rules.origin.holding(Server::Door(rules.value)));
        self.token_files.extend(common::door::key_files(&project.home.real));
        Ok(())
    }

    pub(crate) fn keep_sign_in_out(&self) -> Result<()> {
        let mut passed = self.pass.iter().filter(|_| self.door().is_some());
        passed.find(|name| KEY_VARIABLES.contains(&name.value.as_str())).map_or(Ok(()), |name| {
            let words = "is part of the door's sign-in, so it cannot be passed in: remove it here";
            Err(name.origin.error(format!("{} {words}", name.value)))
        })
    }
}
