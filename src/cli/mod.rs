//! The commands and their flags. Clap turns the doc comments here into the help text.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub mod checkpoints;
pub mod lens;
pub mod secret;

use checkpoints::{
    ApplyOptions, CleanOptions, DiffOptions, RedoOptions, StepsOptions, UndoOptions,
};
use lens::LensOptions;
use secret::SecretCommand;

/// Run a command in a sandbox, where it reaches only the hosts that you allow and never sees your
/// real keys
#[derive(Parser)]
#[command(
    name = "sandbox",
    version,
    after_help = "\
Example:
  sandbox run --secret SERVICE_API_TOKEN@api.example.com -- agent-cmd
  sandbox lens"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// A parser for `run` alone. Trying it first makes a run start sooner, because clap then does not
/// build the parsers of the other commands.
#[derive(Parser)]
enum OnlyRun {
    Run(RunOptions),
}

impl Cli {
    pub fn read() -> Result<Self, clap::Error> {
        match OnlyRun::try_parse() {
            Ok(OnlyRun::Run(options)) => Ok(Self { command: Command::Run(options) }),
            Err(_) => Self::try_parse(),
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command in a sandbox
    Run(RunOptions),
    /// Show a run's log: its programs, files and network calls, and what was blocked
    Lens(Box<LensOptions>),
    /// Show what a run, or one of its steps, has changed in the workspace
    Diff(DiffOptions),
    /// List a run's steps: which commands changed which files, and when
    Steps(StepsOptions),
    /// Take back what a run, or one of its steps, has changed. Your later edits stay
    Undo(UndoOptions),
    /// Take back the latest undo
    Redo(RedoOptions),
    /// Merge the changes and the commits of a private copy into the workspace
    Apply(ApplyOptions),
    /// Delete private copies. At a terminal, it asks first if a copy has changes that are not applied
    Discard {
        /// The copies, as named by `sandbox run --copy`
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Show how much room checkpoints, copies, private homes and logs take, and free it
    Clean(CleanOptions),
    /// Copy standard input to standard output, with secrets and API keys removed
    Redact(RedactOptions),
    /// Create a sandbox.toml policy for this project, and trust it
    Init,
    /// Show what an agent gets of your own set-up, and decide on its MCP servers
    Setup(SetupOptions),
    /// Check that this machine can run a sandbox, and say how to fix any problem
    Doctor,
    /// List the sandboxes that are running
    Ps {
        /// Print JSON, one object per line
        #[arg(long)]
        json: bool,
    },
    /// Stop a running sandbox: send its command SIGTERM, and kill what is left after 5 seconds
    Stop {
        /// The run's ID or its first characters, as `sandbox ps` lists it
        run: String,
    },
    /// Open a port of a running sandbox on this machine's localhost, or list the servers inside
    Publish {
        /// The server's port inside; without it, the servers of all running sandboxes are listed
        #[arg(value_parser = port)]
        port: Option<u16>,
        /// The run's ID or its first characters, if several sandboxes have a server on that port
        run: Option<String>,
    },
    /// Run a command in a sandbox that is running, under the same confinement and in the same log
    #[command(override_usage = "sandbox exec [RUN] -- COMMAND...")]
    Exec {
        /// The run's ID or its first characters [default: this project's only run]
        run: Option<String>,
        /// More words before the `--`, which are a mistake
        #[arg(hide = true)]
        misplaced: Vec<String>,
        /// For internal use: the command is an MCP server, and the output goes to the run's gateway
        #[arg(long, hide = true)]
        for_mcp: bool,
        /// The command and its arguments
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Open your shell in a sandbox that is running
    Shell {
        /// The run's ID or its first characters [default: this project's only run]
        run: Option<String>,
    },
    /// Add a network rule to the policy file, and apply it to running sandboxes that use the file
    Allow(AllowOptions),
    /// Allow or deny the calls that are waiting for your approval
    Approve(ApproveOptions),
    /// Inside a sandbox: connect standard input and output to an MCP server
    Mcp {
        /// The server, as named by [mcp.NAME] in the policy [default: sandbox's built-in tools]
        name: Option<String>,
        /// For internal use: connect once, and print nothing but an error
        #[arg(long, hide = true)]
        probe: bool,
    },
    /// Log in to an MCP server that uses OAuth, so that later runs in this project need no login
    Login(LoginOptions),
    /// Check, show, test or trust the policy
    Policy(PolicyOptions),
    /// Manage the secrets in the encrypted store
    #[command(subcommand)]
    Secret(SecretCommand),
    /// List what you have trusted, allowed, approved, stored and revoked in the last 30 days
    Trail {
        /// List the last hash of each run's log instead, for `sandbox lens verify --hash`
        #[arg(long)]
        runs: bool,
        /// Print JSON, one object per line
        #[arg(long)]
        json: bool,
    },
    /// Print a tab-completion script for your shell
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(after_help = "\
Exits with the command's status, or with 128+n if signal n killed the command, 124 if it reached the time limit,
125 if sandbox itself failed, 126 if the command cannot be run, and 127 if it was not found.")]
pub struct RunOptions {
    #[command(flatten)]
    pub policy: PolicyFlags,
    /// Do not choose a preset from the command's name, such as claude
    #[arg(long)]
    pub no_preset: bool,
    /// Work in the private copy NAME of the workspace, and make that copy if it is new
    #[arg(long, value_name = "NAME")]
    pub copy: Option<String>,
    /// Make no checkpoints, so that the run cannot be undone
    #[arg(long)]
    pub no_checkpoints: bool,
    /// Write the event log to FILE, replacing an earlier log there
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Allow public hosts that no rule names, so that `sandbox policy suggest` can list them
    /// afterwards
    #[arg(long, conflicts_with = "fail_on_blocked")]
    pub learn: bool,
    /// Exit with 125 if the command succeeds but a network or tool call was blocked
    #[arg(long)]
    pub fail_on_blocked: bool,
    /// Never wait for an approval. This is the default when the variable CI is set
    #[arg(long)]
    pub unattended: bool,
    /// For internal use: run an MCP server for a parent run, which sends the policy on standard
    /// input
    #[arg(long, hide = true)]
    pub for_mcp: bool,
    /// Print no warnings and no summary
    #[arg(long, short)]
    pub quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// The flags that choose the policy file, or add to it.
#[derive(Args, Clone, Default)]
pub struct PolicyFlags {
    /// Read the policy from FILE, instead of the project's sandbox.toml
    #[arg(long = "policy", value_name = "FILE", global = true)]
    pub file: Option<PathBuf>,
    /// Refuse the --policy file unless it has this SHA-256. Repeat the flag for each file that the
    /// policy extends
    #[arg(long = "policy-sha256", value_name = "HEX", global = true)]
    pub sha256: Vec<String>,
    /// Leave out your personal policy, ~/.config/sandbox/policy.toml, and your agent's own MCP servers
    #[arg(long, global = true)]
    pub no_personal_policy: bool,
    /// Allow network calls to HOST, HOST:PORT, *.DOMAIN, **.DOMAIN, a CIDR range, localhost:PORT or
    /// "METHOD HOST/PATH"; repeatable
    #[arg(long, value_name = "RULE", global = true)]
    pub allow: Vec<String>,
    /// Let the command use the secret NAME on calls to HOST, without seeing its value; repeatable
    ///
    /// The command gets a placeholder in $NAME. sandbox allows HOST, and replaces the placeholder
    /// with the real value in calls to it. The value comes from your own $NAME, from the store, or from
    /// .env. Write NAME@http://HOST:PORT to permit plain HTTP, or NAME alone to use a stored secret
    /// with its stored hosts.
    #[arg(long, value_name = "NAME@HOST", global = true)]
    pub secret: Vec<String>,
    /// Add the ready-made rules for an agent or a service, such as claude, openai or github;
    /// repeatable
    #[arg(long, value_name = "NAME", global = true)]
    pub preset: Vec<String>,
    /// Let the command read PATH; repeatable
    #[arg(long, value_name = "PATH", global = true)]
    pub read: Vec<PathBuf>,
    /// Let the command read and write PATH; repeatable
    #[arg(long, value_name = "PATH", global = true)]
    pub write: Vec<PathBuf>,
    /// Let the command connect to a Unix socket, such as "$SSH_AUTH_SOCK"; repeatable
    #[arg(long, value_name = "PATH", global = true)]
    pub socket: Vec<PathBuf>,
    /// Let the command use a device, or all devices in a directory such as /dev/dri; repeatable
    #[arg(long, value_name = "PATH", global = true)]
    pub device: Vec<PathBuf>,
}

#[derive(Args)]
pub struct LoginOptions {
    /// The server, as named by [mcp.NAME] in the policy
    #[arg(value_name = "NAME")]
    pub server: String,
    /// Read the policy from FILE, instead of the project's sandbox.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Args)]
pub struct SetupOptions {
    /// The agent's preset, such as claude or codex
    pub agent: Option<String>,
    /// Decide on these MCP servers only [default: all]
    pub servers: Vec<String>,
    /// Accept the servers without asking
    #[arg(long, conflicts_with = "no")]
    pub yes: bool,
    /// Decline the servers, so that the agent does not get them
    #[arg(long)]
    pub no: bool,
    /// Accept a server that has a sandbox of its own, and let it reach RULE with its key
    #[arg(long, value_name = "RULE", num_args = 1.., requires = "servers", conflicts_with = "no")]
    pub allow: Vec<String>,
    /// Read the policy from FILE, instead of the project's sandbox.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Args)]
pub struct RedactOptions {
    /// Treat the input as an agent's messages in the Agent Client Protocol (ACP)
    #[arg(long)]
    pub acp: bool,
    /// Read the policy from FILE, instead of the project's sandbox.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Args)]
pub struct AllowOptions {
    /// HOST, HOST:PORT, *.DOMAIN, **.DOMAIN, a CIDR range, localhost:PORT or "METHOD HOST/PATH"
    #[arg(required = true, value_name = "RULE")]
    pub rules: Vec<String>,
    /// Add the rules to your personal policy, which applies to all your projects
    #[arg(long, conflicts_with = "policy")]
    pub global: bool,
    /// Add the rules to FILE, instead of the project's sandbox.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

#[derive(Args)]
#[command(
    after_help = "Without --deny, --once or --always, it asks you each question. If there is no terminal, it lists them."
)]
pub struct ApproveOptions {
    /// The question's ID or its first characters [default: every waiting question]
    pub id: Option<String>,
    /// Block the call
    #[arg(long, group = "mode", requires = "id")]
    pub deny: bool,
    /// Allow the call this time only
    #[arg(long, group = "mode", requires = "id")]
    pub once: bool,
    /// With --once: allow only the first COUNT calls, which the question listed. You are asked
    /// again about later calls
    #[arg(long, value_name = "COUNT", requires = "once")]
    pub seen: Option<usize>,
    /// Allow the call, and add a rule for it to the policy
    #[arg(long, group = "mode", requires = "id")]
    pub always: bool,
    /// List the waiting questions as JSON, one object per line
    #[arg(long, group = "mode")]
    pub json: bool,
    /// Keep running, and ask each new question as it arrives
    #[arg(long, short, group = "mode", conflicts_with = "id")]
    pub watch: bool,
}

#[derive(Args)]
pub struct PolicyOptions {
    #[command(subcommand)]
    pub command: PolicyCommand,
    #[command(flatten)]
    pub flags: PolicyFlags,
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Report errors in the policy, and rules that have no effect
    Check,
    /// Print the files, hosts, secrets and limits that a run would get
    Show {
        /// Print the nftables ruleset instead, as JSON
        #[arg(long)]
        nft: bool,
    },
    /// Say whether the policy allows a host, URL or path (exit 0) or blocks it (exit 1). Nothing is
    /// sent
    Test {
        /// A host, a URL, "METHOD URL" or a path
        target: String,
    },
    /// Print the rules that would allow what an earlier run was missing
    Suggest {
        /// The run's ID or its first characters [default: this project's latest run]
        run: Option<String>,
        /// Read the log in FILE, as written by `sandbox run --log`
        #[arg(long, value_name = "FILE", conflicts_with = "run")]
        log: Option<PathBuf>,
    },
    /// Print the JSON Schema of sandbox.toml, for editors
    Schema,
    /// Accept the project's sandbox.toml as it is now, so that runs may use it
    Trust,
    /// Bring back the files of a trusted policy that have been deleted, as you last trusted them
    Restore,
}

fn port(text: &str) -> Result<u16, &'static str> {
    let port = text.parse().ok().filter(|port| *port > 0);
    port.ok_or(
        "a port is a number from 1 to 65535, and comes before the run: sandbox publish PORT RUN",
    )
}
