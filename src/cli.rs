//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

/// Runs a command confined: it reaches only listed hosts, and never sees your real keys.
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

#[derive(Subcommand)]
pub enum Command {
    /// Run a command in a sandbox
    Run(RunOptions),
    /// Show what a run called, Allowed or Blocked
    Lens(LensOptions),
    /// Add a network rule to the policy file
    Allow(AllowOptions),
    /// Check, show, test or trust the policy
    Policy(PolicyOptions),
}

#[derive(Args)]
#[command(after_help = "\
Exits with the command's status, 128+n after signal n, 125 for a failure of its own,
and 126 or 127 when the command cannot be run or found.")]
pub struct RunOptions {
    #[command(flatten)]
    pub policy: PolicyFlags,
    /// Write the event log to FILE, replacing an earlier log there
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Exit with 125 if the command succeeds but a call was blocked
    #[arg(long)]
    pub fail_on_blocked: bool,
    /// Print no warnings and no summary
    #[arg(long, short)]
    pub quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// The flags that make up a policy. They add to the file.
#[derive(Args, Default)]
pub struct PolicyFlags {
    /// Use FILE in place of the workspace's sandbox.toml
    #[arg(long = "policy", value_name = "FILE", global = true)]
    pub file: Option<PathBuf>,
    /// Allow HOST, *.DOMAIN, **.DOMAIN, HOST:PORT, a CIDR range, localhost:PORT or "METHOD HOST/PATH"
    #[arg(long, value_name = "RULE", global = true)]
    pub allow: Vec<String>,
    /// Put a placeholder in $NAME, swap in your $NAME on calls to HOST, and allow HOST.
    /// NAME@http://HOST:PORT permits plain HTTP

    #[arg(long, value_name = "NAME@HOST", global = true)]
    pub secret: Vec<String>,
    /// Make PATH visible, read-only
    #[arg(long, value_name = "PATH", global = true)]
    pub read: Vec<PathBuf>,
    /// Make PATH visible and writable
    #[arg(long, value_name = "PATH", global = true)]
    pub write: Vec<PathBuf>,
}

#[derive(Args)]
pub struct AllowOptions {
    /// As for `sandbox run --allow`
    #[arg(required = true, value_name = "RULE")]
    pub rules: Vec<String>,
    /// Edit FILE in place of the workspace's sandbox.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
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
    /// Report errors, and rules that have no effect
    Check,
    /// Print all that a run would be given
    Show {
        /// Print the nftables ruleset instead, as JSON
        #[arg(long)]
        nft: bool,
    },
    /// Say whether a target is Allowed (exit 0) or Blocked (exit 1), sending nothing
    Test {
        /// A host, a URL, "METHOD URL" or a path
        target: String,
    },
    /// Accept the workspace's sandbox.toml as it is now
    Trust,
}

#[derive(Args)]
pub struct LensOptions {
    /// A run's id or its start, or `runs` to list them [default: the latest run]
    pub run: Option<String>,
    /// Read the events from FILE
    #[arg(long, value_name = "FILE", conflicts_with = "run")]
    pub log: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    /// Show only what was blocked
    #[arg(long)]
    pub blocked: bool,
    /// Keep printing until the run ends
    #[arg(long, short)]
    pub follow: bool,
}
