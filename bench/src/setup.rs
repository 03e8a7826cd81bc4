//! Makes the home of a user of Claude Code. The agent itself is a stand-in that exits at once.

use std::process::Command;

use anyhow::Result;

use crate::measure::{Bench, run_to_end};
use crate::namespace::SANDBOX;

const AGENT: &str = "cd; mkdir -p agent/bin; cp /bin/true agent/bin/claude";
/// Four directories of tools with 15 programs each, 20 skills, 10 commands, a hook and two MCP servers.
const TYPICAL: &str = r#"cd
    node=.nvm/versions/node/v22.1.0
    mkdir -p .local/bin .cargo/bin .rustup go/bin $node/bin $node/lib .claude/commands .claude/hooks
    for bin in .local/bin .cargo/bin go/bin $node/bin; do
        for n in $(seq 15); do cp /bin/true $bin/tool-$n; done
    done
    cd .claude
    for n in $(seq 20); do mkdir -p skills/$n; seq -f 'Step %g of this skill.' 100 >skills/$n/SKILL.md; done
    for n in $(seq 10); do seq -f 'Step %g of this command.' 30 >commands/$n.md; done
    seq -f 'Instruction %g.' 100 >CLAUDE.md
    printf '#!/bin/sh\nexit 0\n' >hooks/guard.sh
    echo '{"model": "opus", "permissions": {"allow": ["Bash(npm test)"]},
        "hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "sh ~/.claude/hooks/guard.sh"}]}]}}' >settings.json
    echo '{"mcpServers": {"browser": {"command": "npx", "args": ["browser-server"]},
        "tickets": {"type": "http", "url": "https://tickets.example.test/mcp"}}}' >../.claude.json"#;
const DIRECTORIES: [&str; 5] =
    ["agent/bin", ".local/bin", ".cargo/bin", "go/bin", ".nvm/versions/node/v22.1.0/bin"];

pub struct Home(Bench);

impl Home {
    pub fn bare() -> Result<Self> {
        let bench = Bench::new()?;
        run_to_end(bench.command("sh", "-ec").arg(AGENT))?;
        Ok(Self(bench))
    }

    pub fn typical() -> Result<Self> {
        let Self(bench) = Self::bare()?;
        run_to_end(bench.command("sh", "-ec").arg(TYPICAL))?;
        run_to_end(&mut bench.command(SANDBOX, "setup claude --yes"))?;
        // A file that has only just changed is not cached.
        run_to_end(&mut bench.command("sleep", "3"))?;
        Ok(Self(bench))
    }

    pub fn run_agent(&self) -> Command {
        let mut command = self.0.command(SANDBOX, "run --quiet -- claude");
        let own = DIRECTORIES.map(|name| self.0.project.with_file_name(name).display().to_string());
        command.env("PATH", own.join(":") + ":/usr/bin:/bin");
        command.env("ANTHROPIC_API_KEY", "made-up-key-for-the-benchmark");
        command
    }
}
