//! The subcommands and flags of `sandbox secret`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store a secret for this project. Its value is read from a hidden prompt, or from standard
    /// input
    Set {
        #[command(flatten)]
        name: SecretName,
        /// Enter the value and its scope on a form in your browser
        #[arg(long)]
        web: bool,
        #[command(flatten)]
        scope: ScopeFlags,
    },
    /// List the stored keys, logins and issued tokens, without their values
    List {
        /// Print JSON, one object per line
        #[arg(long)]
        json: bool,
        /// Show them on a local page, where each can be revoked
        #[arg(long, conflicts_with = "json")]
        web: bool,
    },
    /// Show where a secret may be sent, and the last 100 attempts to use it
    Show {
        #[command(flatten)]
        name: SecretName,
        #[command(flatten)]
        projects: ProjectFlags,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Change a secret's hosts, projects or limits, and keep its value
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
        projects: ProjectFlags,
    },
    /// Remove this project's secret, and the record of its use
    Rm {
        #[command(flatten)]
        name: SecretName,
        #[command(flatten)]
        projects: ProjectFlags,
    },
    /// Store the variables of a .env file as secrets
    Import {
        /// The .env file to read. It is left unchanged
        file: PathBuf,
        /// Store only the variables with these names [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Replace secrets that are already stored
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        scope: ScopeFlags,
    },
}

#[derive(Args)]
pub struct SecretName {
    /// The secret's name, such as API_TOKEN. In a sandbox, the variable of this name holds the
    /// placeholder
    #[arg(value_name = "NAME")]
    pub name: String,
    /// Arguments after the name, which may be a pasted value. They are accepted here and refused
    /// later, because clap's own error would print them.
    #[arg(hide = true)]
    pub extra: Vec<OsString>,
}

#[derive(Args)]
pub struct ProjectFlags {
    /// Act on the secret of the project in DIRECTORY; repeatable [default: the current project]
    #[arg(long, value_name = "DIRECTORY")]
    pub project: Vec<PathBuf>,
    /// Act on the secret that is stored for all projects
    #[arg(long, conflicts_with = "project")]
    pub all_projects: bool,
}

#[derive(Args, Clone)]
#[command(
    next_help_heading = "Scope (each flag replaces the stored setting, and the value `none` removes it)"
)]
pub struct ScopeFlags {
    /// A host that the secret may be sent to, written as for `sandbox allow`. http://HOST permits
    /// plain HTTP; repeatable [default: the hosts that a run names for it]
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub host: Vec<String>,
    /// A request that may carry the secret, such as "POST /v1/orders"; repeatable
    #[arg(long, value_name = "METHOD PATH")]
    pub request: Vec<String>,
    /// Where in a request the value may replace the placeholder: header, header:NAME, path, query,
    /// body, websocket or sigv4; repeatable
    #[arg(long = "in", value_name = "PLACE", value_delimiter = ',')]
    pub places: Vec<String>,
    /// A project that may use the secret; repeatable [default: the current project]
    #[arg(long, value_name = "DIRECTORY")]
    pub project: Vec<PathBuf>,
    /// Add a project to those that may use the secret; repeatable
    #[arg(long, value_name = "DIRECTORY")]
    pub add_project: Vec<PathBuf>,
    /// Let every project use the secret, unless the project has its own of the same name
    #[arg(long, conflicts_with_all = ["project", "add_project"])]
    pub all_projects: bool,
    /// When the secret expires: a time from now such as 8h or 7d, or a date
    #[arg(long, value_name = "WHEN")]
    pub expires: Option<String>,
    /// How many more requests may use the secret, counted over all runs
    #[arg(long, value_name = "COUNT")]
    pub max_uses: Option<String>,
    /// How often the secret may be used, such as 30/min, counted over all runs
    #[arg(long, value_name = "RATE")]
    pub rate: Option<String>,
}
