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

/// Spares a start the building of every other command's parser.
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
    /// Show what a run ran, touched and called, Allowed or Blocked
    Lens(Box<LensOptions>),
    /// Copy standard input to standard output, without the keys in it
    Redact(RedactOptions),
    /// Write a first sandbox.toml for this project, and trust it
    Init,
    /// Try each layer of confinement on this machine, and name the remedy for any that fails
    Doctor,
    /// List the sandboxes that are running
    Ps {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// End a running sandbox: SIGTERM to its command, and SIGKILL to all after 5 seconds
    Stop {
        /// A run's id, or its start
        run: String,
    },
    /// Add a network rule to the policy file, and to the sandboxes that are running with it
    Allow(AllowOptions),
    /// Answer what a running sandbox has asked for
    Approve(ApproveOptions),
    /// Inside a sandbox: serve an MCP connection, or the built-in tools, on standard input and output
    Mcp {
        /// The NAME of [mcp.NAME] in the policy
        name: Option<String>,
    },
    /// Check, show, test or trust the policy
    Policy(PolicyOptions),
    /// Keep secrets in the encrypted store
    #[command(subcommand)]
    Secret(SecretCommand),
    /// List what was trusted, allowed, approved, stored and revoked in the last 30 days
    Trail {
        /// List the last hash of each run's log instead
        #[arg(long)]
        runs: bool,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print a script that completes sandbox's commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(after_help = "\
Exits with the command's status, 128+n after signal n, 124 at the time limit, 125 for a failure of its own,
and 126 or 127 when the command cannot be run or found.")]
pub struct RunOptions {
    #[command(flatten)]
    pub policy: PolicyFlags,
    /// Choose no preset from the command's name
    #[arg(long)]
    pub no_preset: bool,
    /// Write the event log to FILE, replacing an earlier log there
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Let unlisted public hosts through, for `sandbox policy suggest` to list
    #[arg(long, conflicts_with = "fail_on_blocked")]
    pub learn: bool,
    /// Exit with 125 if the command succeeds but a call was blocked
    #[arg(long)]
    pub fail_on_blocked: bool,
    /// Ask nobody, and let nothing wait for an answer. The variable CI does the same
    #[arg(long)]
    pub unattended: bool,
    /// Run an MCP connection's command, for the run that has started this one
    #[arg(long, hide = true)]
    pub for_mcp: bool,
    /// Print no warnings and no summary
    #[arg(long, short)]
    pub quiet: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// The flags that make up a policy. They add to the file.
#[derive(Args, Clone, Default)]
pub struct PolicyFlags {
    /// Use FILE in place of the workspace's sandbox.toml
    #[arg(long = "policy", value_name = "FILE", global = true)]
    pub file: Option<PathBuf>,
    /// Refuse the --policy file unless it has this SHA-256. Repeat it for each file that it names
    #[arg(long = "policy-sha256", value_name = "HEX", global = true)]
    pub sha256: Vec<String>,
    /// Allow HOST, *.DOMAIN, **.DOMAIN, HOST:PORT, a CIDR range, localhost:PORT or "METHOD HOST/PATH"
    #[arg(long, value_name = "RULE", global = true)]
    pub allow: Vec<String>,
    /// Put a placeholder in $NAME, swap in your $NAME (else the stored secret) on calls to HOST, and
    /// allow HOST. NAME@http://HOST:PORT permits plain HTTP; NAME alone takes the stored hosts
    #[arg(long, value_name = "NAME@HOST", global = true)]
    pub secret: Vec<String>,
    /// Add what an agent or a service needs, such as claude, openai or github
    #[arg(long, value_name = "NAME", global = true)]
    pub preset: Vec<String>,
    /// Make PATH visible, read-only
    #[arg(long, value_name = "PATH", global = true)]
    pub read: Vec<PathBuf>,
    /// Make PATH visible and writable
    #[arg(long, value_name = "PATH", global = true)]
    pub write: Vec<PathBuf>,
    /// Let the command connect to one Unix socket, such as "$SSH_AUTH_SOCK"
    #[arg(long, value_name = "PATH", global = true)]
    pub socket: Vec<PathBuf>,
    /// Let the command use a device, or those in a directory such as /dev/dri
    #[arg(long, value_name = "PATH", global = true)]
    pub device: Vec<PathBuf>,
}

#[derive(Args)]
pub struct RedactOptions {
    /// Read the input as what an agent says in the Agent Client Protocol
    #[arg(long)]
    pub acp: bool,
    /// Use FILE in place of the workspace's sandbox.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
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
#[command(
    after_help = "With no answer among the flags, it asks you at a terminal, and elsewhere lists what waits."
)]
pub struct ApproveOptions {
    /// A question's id, or its start
    pub id: Option<String>,
    /// Block the call
    #[arg(long, group = "mode", requires = "id")]
    pub deny: bool,
    /// Let the call go on
    #[arg(long, group = "mode", requires = "id")]
    pub once: bool,
    /// With --once: the question's count as you saw it. Calls that came later are asked about again
    #[arg(long, value_name = "COUNT", requires = "once")]
    pub seen: Option<usize>,
    /// Let it go on, and add it to the policy
    #[arg(long, group = "mode", requires = "id")]
    pub always: bool,
    /// List what waits, one JSON object a line
    #[arg(long, group = "mode")]
    pub json: bool,
    /// Stay, and bring up each question as it comes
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
    /// Print the rules that a run lacked
    Suggest {
        /// A run's id or its start [default: this workspace's latest run]
        run: Option<String>,
        /// Read the events from FILE
        #[arg(long, value_name = "FILE", conflicts_with = "run")]
        log: Option<PathBuf>,
    },
    /// Print the JSON Schema of sandbox.toml, for editors
    Schema,
    /// Accept the workspace's sandbox.toml as it is now
    Trust,
}

#[derive(Args)]
#[command(
    override_usage = "sandbox lens [RUN] [OPTIONS]\n       sandbox lens runs [OPTIONS]\n       sandbox lens verify [RUN] [--log FILE] [--all] [--hash HEX]"
)]
pub struct LensOptions {
    /// A run's id or its start; `runs` to list them, or `verify` to check a log [default: the latest run]
    pub run: Option<String>,
    #[arg(hide = true)]
    pub verified: Option<String>,
    /// Read the events from FILE
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Take every run that is kept
    #[arg(long, conflicts_with_all = ["log", "follow", "hash"])]
    pub all: bool,
    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,
    /// Sum up by host, with what was blocked and what to change
    #[arg(long, conflicts_with = "follow")]
    pub summary: bool,
    /// Show each program under the one that started it
    #[arg(long, conflicts_with_all = ["follow", "json", "summary"])]
    pub tree: bool,
    /// Send the events to an OTLP/HTTP collector
    #[arg(long, value_name = "URL", conflicts_with_all = ["follow", "json", "summary", "tree"])]
    pub otlp: Option<lens::otlp::Endpoint>,
    /// For verify: the last hash, as `sandbox trail --runs` gave it where the run was made
    #[arg(long, value_name = "HEX")]
    pub hash: Option<String>,
    #[command(flatten)]
    pub filters: Filters,
    /// Keep printing until the run ends
    #[arg(long, short)]
    pub follow: bool,
    #[command(flatten)]
    pub page: PageOptions,
}

#[derive(Args)]
#[group(id = "page", conflicts_with_all = ["verified", "all", "json", "summary", "tree", "otlp", "hash", "filters", "follow"])]
pub struct PageOptions {
    /// Serve the runs to a browser on this machine, and print the link
    #[arg(long)]
    pub web: bool,
    /// The port for --web [default: a free one]
    #[arg(long, requires = "web", conflicts_with = "html")]
    pub port: Option<u16>,
    /// Write the run as one self-contained page, to FILE or to standard output
    #[arg(long, value_name = "FILE", conflicts_with = "web")]
    pub html: Option<Option<PathBuf>>,
}

#[derive(Args, Clone)]
#[group(id = "filters")]
pub struct Filters {
    /// Show only this kind of event; repeatable
    #[arg(long, help_heading = FILTERS, value_delimiter = ',', value_parser = ["run", "network", "result", "process", "file", "tool"])]
    pub kind: Vec<String>,
    /// Show only what was allowed, or blocked
    #[arg(long, help_heading = FILTERS, ignore_case = true, value_parser = ["allowed", "blocked"])]
    pub action: Option<String>,
    /// The same as --action blocked
    #[arg(long, help_heading = FILTERS, conflicts_with = "action")]
    pub blocked: bool,
    /// Show only calls to HOST, HOST:PORT or a pattern such as '*.example.com'; repeatable
    #[arg(long, help_heading = FILTERS)]
    pub host: Vec<String>,
    /// Show only calls that carried this secret or its placeholder; repeatable
    #[arg(long, help_heading = FILTERS, value_name = "NAME")]
    pub secret: Vec<String>,
    /// Show only what a program of this name, or this pid, did; repeatable
    #[arg(long, help_heading = FILTERS, value_name = "NAME")]
    pub process: Vec<String>,
    /// Show only what came from then on: a time ago such as 10m, 14:30, or 2026-01-05
    #[arg(long, help_heading = FILTERS, value_name = "WHEN")]
    pub since: Option<String>,
    /// Show only what came up to then
    #[arg(long, help_heading = FILTERS, value_name = "WHEN")]
    pub until: Option<String>,
}

const FILTERS: &str = "Filters";

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store a value for this project, read from a hidden prompt or from standard input
    Set {
        #[command(flatten)]
        name: SecretName,
        /// Take the value and its scope on a page in your browser
        #[arg(long)]
        web: bool,
        #[command(flatten)]
        scope: ScopeFlags,
    },
    /// List the stored secrets, without their values
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show where a secret may go, and the last 100 attempts to use it
    Show {
        #[command(flatten)]
        name: SecretName,
        #[command(flatten)]
        whose: WhoseFlags,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Change where a secret may go and its limits, keeping its value
    Edit {
        #[command(flatten)]
        name: SecretName,
        #[command(flatten)]
        scope: ScopeFlags,
    },
    /// Block this project's use of a secret from now on, in running sandboxes too
    Revoke {
        #[command(flatten)]
        name: SecretName,
        #[command(flatten)]
        whose: WhoseFlags,
    },
    /// Remove this project's secret and its attempts
    Rm {
        #[command(flatten)]
        name: SecretName,
        #[command(flatten)]
        whose: WhoseFlags,
    },
    /// Store the values of a .env file
    Import {
        file: PathBuf,
        /// Store only these [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Replace values that are stored already
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        scope: ScopeFlags,
    },
}

#[derive(Args)]
pub struct SecretName {
    /// The variable that holds its placeholder inside, such as API_TOKEN
    #[arg(value_name = "NAME")]
    pub name: String,
    /// Taken only to be refused in our own words: clap would repeat what may be the value.
    #[arg(hide = true)]
    pub extra: Vec<OsString>,
}

#[derive(Args)]
pub struct WhoseFlags {
    /// Act on this project's secret; repeatable [default: the current project]
    #[arg(long, value_name = "DIRECTORY")]
    pub project: Vec<PathBuf>,
    /// Act on the secret that is stored for all projects
    #[arg(long, conflicts_with = "project")]
    pub all_projects: bool,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Scope (a flag replaces what was stored, and `none` takes it away)")]
pub struct ScopeFlags {
    /// A host that may get it, as for --allow; http://HOST permits plain HTTP; repeatable [default: those that a policy names]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub host: Vec<String>,
    /// A request that it may be used for, such as "POST /v1/orders"; repeatable
    #[arg(long, value_name = "METHOD PATH")]
    pub request: Vec<String>,
    /// Where it may be swapped: header, header:NAME, path, query, body, websocket or sigv4; repeatable
    #[arg(long = "in", value_name = "PLACE", value_delimiter = ',')]
    pub places: Vec<String>,
    /// A project that may use it; repeatable [default: the current one]
    #[arg(long, value_name = "DIRECTORY")]
    pub project: Vec<PathBuf>,
    /// One more project that may use it; repeatable
    #[arg(long, value_name = "DIRECTORY")]
    pub add_project: Vec<PathBuf>,
    /// Let every project use it that has no secret of this name itself
    #[arg(long, conflicts_with_all = ["project", "add_project"])]
    pub all_projects: bool,
    /// When it ends: a time from now such as 8h or 7d, or a date
    #[arg(long, value_name = "WHEN")]
    pub expires: Option<String>,
    /// How many requests may use it from now on, over all runs
    #[arg(long, value_name = "COUNT")]
    pub max_uses: Option<String>,
    /// How fast it may be used over all runs, such as 30/min
    #[arg(long, value_name = "RATE")]
    pub rate: Option<String>,
}

impl From<&PolicyFlags> for policy::Flags {
    fn from(flags: &PolicyFlags) -> Self {
        let PolicyFlags { file, sha256, allow, secret, preset, read, write, socket, device } =
            flags.clone();
        Self { file, sha256, allow, secret, preset, read, write, socket, device, ..Self::default() }
    }
}

impl From<&ScopeFlags> for policy::store::ScopeText {
    fn from(flags: &ScopeFlags) -> Self {
        let ScopeFlags {
            host,
            request,
            places,
            project,
            add_project,
            all_projects,
            expires,
            max_uses,
            rate,
        } = flags.clone();
        Self { host, request, places, project, add_project, all_projects, expires, max_uses, rate }
    }
}

impl From<&Filters> for lens::query::Criteria {
    fn from(flags: &Filters) -> Self {
        let Filters { kind, action, blocked, host, secret, process, since, until } = flags.clone();
        let action = match action {
            Some(word) if word.eq_ignore_ascii_case("allowed") => Some(lens::Action::Allowed),
            Some(_) => Some(lens::Action::Blocked),
            None => blocked.then_some(lens::Action::Blocked),
        };
        Self { kind, action, host, secret, process, since, until }
    }
}
