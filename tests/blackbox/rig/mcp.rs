//! An MCP server and client for the tests, built on the official SDK.
//!
//! They are put in `~/mcp`, which no sandbox can write to. `../mcp/server.mjs` lists the server's tools.

use std::fs::File;

use serde_json::Value;

use super::{ADDRESS, Rig, with_rig};

const PACKAGES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/mcp-sdk/node_modules");
/// The two forms of MCP. The earlier revisions start with `initialize`, and that of 2026-07-28 does not.
pub const ERAS: [&str; 2] = ["earlier", "current"];

/// Like [`with_rig`], with the SDK, the server and the client in `~/mcp`.
pub fn with_sdk(test: impl FnOnce(&Rig)) {
    let packages = File::open(PACKAGES).expect("scripts/install-mcp-sdk installs the SDK");
    with_rig(|rig| {
        rig.mount_from_host(&packages, "mcp/node_modules");
        rig.write("../mcp/server.mjs", include_str!("../mcp/server.mjs"));
        rig.write("../mcp/client.mjs", include_str!("../mcp/client.mjs"));
        rig.write("../mcp-tls.pem", rig.authority.issue("mcp.example.com"));
        test(rig);
    });
}

/// The lines of a policy's `[mcp.NAME]` table that make the gateway start the server.
pub fn command(era: &str) -> String {
    format!("command = ['node', '~/mcp/server.mjs', '{era}']\nread = ['~/mcp']\n")
}

impl Rig {
    /// Starts the server outside any sandbox. Returns the `url` line for an `[mcp.NAME]` table.
    pub fn mcp_server(&self, era: &str, port: u16) -> String {
        self.sh(&format!(
            "node ~/mcp/server.mjs {era} {ADDRESS} {port} > ~/seen-{port} 2>&1 &
             eventually 'grep -qs listening ~/seen-{port}'"
        ))
        .ok();
        format!("url = 'https://mcp.example.com:{port}/mcp'\n")
    }

    /// The requests that the server on this port has received, each with its `headers` and its `body`.
    pub fn mcp_requests(&self, port: u16) -> Vec<Value> {
        let seen = self.read(&format!("../seen-{port}"));
        seen.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
