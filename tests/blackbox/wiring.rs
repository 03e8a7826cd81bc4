//! The presets tell the real agents of the run's MCP servers.

mod own_servers;

use crate::rig::mcp::with_sdk;
use crate::rig::model::REPLY;
use crate::rig::{KEY, Rig, with_rig};
use crate::{agents, assert_has};

struct Agent {
    key: &'static str,
    /// All but the prompt.
    command: &'static str,
    /// What the model calls `TOOL` of `SERVER`.
    naming: &'static str,
    /// Gives it the user's own server `mine`, which runs inside.
    settings: (&'static str, &'static str),
}

const CLAUDE: Agent = Agent {
    key: "ANTHROPIC_API_KEY",
    command: "claude --dangerously-skip-permissions --model my-model -p",
    naming: "mcp__SERVER__TOOL",
    settings: (
        ".mcp.json",
        r#"{"mcpServers": {"mine": {"command": "node", "args": ["../mcp/mine.mjs", "earlier"]}}}"#,
    ),
};
const CODEX: Agent = Agent {
    key: "OPENAI_API_KEY",
    command: r#"codex exec --skip-git-repo-check -c model=my-model -c "$(cat mine.toml)""#,
    naming: "mcp__SERVER/TOOL",
    settings: (
        "mine.toml",
        "mcp_servers.mine={ command = 'node', args = ['../mcp/mine.mjs', 'earlier'], required = true }",
    ),
};
const GEMINI: Agent = Agent {
    key: "GEMINI_API_KEY",
    command: "gemini --yolo -m my-model -p",
    naming: "mcp_SERVER_TOOL",
    settings: (".gemini/settings.json", CLAUDE.settings.1),
};
const OPENCODE: Agent = Agent {
    key: "ANTHROPIC_API_KEY",
    command: "opencode run",
    naming: "SERVER_TOOL",
    settings: (
        "opencode.json",
        r#"{"$schema": "https://opencode.ai/config.json",
            "mcp": {"mine": {"type": "local", "command": ["node", "../mcp/mine.mjs", "earlier"]}}}"#,
    ),
};

/// With `--skip-trust`, Gemini CLI would not read the project's settings.
const TRUST: &str = "env.set.GEMINI_CLI_TRUST_WORKSPACE = 'true'\n";
const USERS_MCP_SERVER: &str = "import { McpServer } from '@modelcontextprotocol/server';
import { StdioServerTransport } from '@modelcontextprotocol/server/stdio';
const server = new McpServer({ name: 'mine', version: '1' });
server.registerTool('own_tool', {}, () => ({ content: [] }));
await server.connect(new StdioServerTransport());";

impl Agent {
    /// Has the model call these tools, and returns all that it was told.
    fn calls(&self, rig: &Rig, tools: &[(&str, &str)]) -> String {
        let name = |(server, tool)| self.naming.replace("SERVER", server).replace("TOOL", tool);
        let prompt: String = tools.iter().map(|&tool| format!("[call {}]", name(tool))).collect();
        let (Self { key, command, .. }, before) = (self, rig.https.received().len());
        let output = rig.sh(&format!(
            "PATH=~/links:$PATH {key}=model-key-made-up sandbox run --read ~/mcp -- {command} 'Now {prompt}'"
        ));
        assert_has!(output.ok(), REPLY);
        assert_eq!(rig.reasons(), [""; 0], "{}", output.stderr);
        rig.https.received()[before..].concat()
    }

    fn is_wired(&self) {
        let install = agents::installer();
        with_sdk(|rig| {
            install(rig);
            rig.write("../mcp/mine.mjs", USERS_MCP_SERVER);
            rig.write(self.settings.0, self.settings.1);
            let url = rig.mcp_server("earlier", 8443);
            rig.policy(&format!(
                "{TRUST}secrets.TOKEN.from.env = 'TOKEN'\n[mcp.tickets]\n{url}secret = 'TOKEN'\n\
                 tools = {{ search = 'allow', close_ticket = 'ask' }}"
            ));
            let files = || rig.sh("find . -type f | sort | xargs md5sum").ok();
            let before = files();
            let told = self.calls(rig, &[("tickets", "search"), ("sandbox", "why_blocked")]);
            for part in ["found stand_in_for", "close_ticket", "collect_secret", "own_tool"] {
                assert!(told.contains(part), "no {part} in {told}");
            }
            assert!(!told.contains("delete_all") && !told.contains(KEY));
            let calls = rig.lens("--kind tool", &["action", "server", "tool"]);
            assert_eq!(calls, ["Allowed tickets search", "Allowed sandbox why_blocked"]);
            assert_eq!(files(), before);

            rig.policy(&format!("{TRUST}approvals.builtin_tools = false"));
            let told = self.calls(rig, &[("mine", "own_tool")]);
            assert!(!told.contains("close_ticket") && !told.contains("collect_secret"), "{told}");
        });
    }
}

#[test]
fn claude_code_gets_the_picked_tools_beside_its_own_for_one_run() {
    CLAUDE.is_wired();
}

#[test]
fn codex_gets_the_picked_tools_beside_its_own_for_one_run() {
    CODEX.is_wired();
}

#[test]
fn gemini_cli_gets_the_picked_tools_beside_its_own_for_one_run() {
    GEMINI.is_wired();
}

#[test]
fn opencode_gets_the_picked_tools_beside_its_own_for_one_run() {
    OPENCODE.is_wired();
}

#[test]
fn an_agent_waits_longer_than_the_gateway_and_a_run_says_when_it_cannot_be_told() {
    with_rig(|rig| {
        rig.policy(
            "approvals.timeout = '1h'\nenv.set.OPENCODE_CONFIG = 'mine.json'\n\
             [mcp.tickets]\nurl = 'https://mcp.example.com'\ntimeout = '10m'\ntools.search = 'ask'",
        );
        rig.write("../.gemini/settings.json", "{}");
        let presets = "--preset claude --preset codex --preset gemini --preset opencode";
        let script = "cat /.sandbox/*-mcp.*; echo $OPENCODE_CONFIG";
        let output = rig.run(&format!("{presets} --write ~/.gemini"), script);
        for part in [r#""timeout": 6000000"#, "tool_timeout_sec = 6000", "mine.json"] {
            assert_has!(output.ok(), part);
        }
        for warning in [
            "start it inside as: claude --mcp-config=/.sandbox/claude-mcp.json",
            r#"start it inside as: codex --config="$(cat /.sandbox/codex-mcp.toml)""#,
            "gemini is not told of the run's MCP servers, as a grant covers",
            "the policy has its own OPENCODE_CONFIG",
        ] {
            assert_has!(output.stderr, warning);
        }
        assert_eq!(rig.sh("ls -A ~/.gemini").ok(), "settings.json");
    });
}

#[test]
fn an_agents_other_commands_take_its_added_argument() {
    let install = agents::installer();
    with_rig(|rig| {
        install(rig);
        for (command, part) in [
            ("claude --version", "(Claude Code)"),
            ("claude mcp add mine -- true", "Added stdio MCP server mine"),
            ("codex --version", "codex-cli"),
            ("codex mcp add mine -- true", "mine"),
            ("codex mcp get sandbox", "tool_timeout_sec: 1920"),
        ] {
            assert_has!(rig.sh(&format!("PATH=~/links:$PATH sandbox run -- {command}")).ok(), part);
        }
        assert_eq!(rig.sh("grep -rl mcp.sandbox.internal ~/.local/state/sandbox/homes").stdout, "");
    });
}

#[test]
fn a_preset_does_not_claim_a_key_that_a_connection_keeps() {
    with_rig(|rig| {
        rig.policy(
            "secrets.GH_TOKEN.from.env = 'TOKEN'\n\
             [mcp.github]\nurl = 'https://mcp.example.com'\nsecret = 'GH_TOKEN'\ntools.search = 'allow'",
        );
        let output = rig.run("--preset github", "echo ${GH_TOKEN:-none}");
        assert_eq!(output.ok(), "none");
        assert!(!output.stderr.contains("a placeholder in"), "{}", output.stderr);
    });
}
