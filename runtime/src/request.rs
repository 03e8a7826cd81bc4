//! What the caller gives to a run, and what it is told while the run lasts.

use std::path::{Path, PathBuf};

use approvals::keys::ServeKeyForm;
use policy::trust::OnUntrusted;
use policy::{AppliedPreset, Flags, RunSpec};
use secrets::{Database, Name};
use workspace::checkpoints::OnProgress;

use crate::logins::LoginState;
use crate::mcp::ShowLoginPage;
use crate::warning::Warning;

/// See [`RunRequest::ask_about_servers`].
pub type AskAboutServers = fn(&RunSpec) -> std::io::Result<bool>;

/// The options of one run.
pub struct RunRequest<'a> {
    /// The command, and the flags that add to the policy.
    pub flags: Flags,
    /// What to do if the workspace's policy is not trusted.
    pub on_untrusted: OnUntrusted<'a>,
    /// Asks the user about the agent's own MCP servers that are new, and stores the answer. It returns whether it has.
    pub ask_about_servers: Option<AskAboutServers>,
    /// The file to write the log to, in place of the state directory.
    pub log: Option<PathBuf>,
    /// Nobody is there to answer, so no call may wait for an approval.
    pub unattended: bool,
    /// A command that succeeds counts as failed if a call was blocked.
    pub fail_on_blocked: bool,
    /// Another run has started this one for an MCP server, and sends the policy on standard input.
    pub for_mcp: bool,
    /// Skip the notices before the start, and the work of finding them.
    pub quiet: bool,
    /// Serves the form on which the user enters the keys that an agent asks for.
    pub serve_key_form: ServeKeyForm,
    /// Shows the page at which the user logs in to an MCP server.
    pub show_login_page: ShowLoginPage,
    /// Is told of long work that the command or the user is waiting for.
    pub on_progress: OnProgress,
    /// Gets each notice.
    pub notify: &'a dyn Fn(Notice<'_>),
}

/// Something to tell the user before or during a run.
pub enum Notice<'a> {
    /// A preset is part of the policy.
    Preset {
        /// What it has added.
        applied: &'a AppliedPreset,
        /// Whether the command's name selected it.
        by_command: bool,
    },
    /// `--secret` has taken a value from another file than `.env` in the start directory.
    SecretFromDotenv {
        /// The secret.
        name: &'a Name,
        /// The file that the value is from.
        file: &'a Path,
        /// Another file that sets the variable too.
        passed_over: Option<&'a Path>,
    },
    /// A secret is the URL of this database.
    Database {
        /// The secret.
        name: &'a Name,
        /// Where the proxy logs in with it.
        database: &'a Database,
    },
    /// What an agent that has no key finds of its login.
    Login(&'a LoginState),
    /// The command works in a private copy.
    InCopy {
        /// The copy's name.
        name: &'a str,
        /// Whether the copy has just been made.
        is_new: bool,
        /// What a new copy lacks, because the user cannot read it.
        unreadable: &'a [PathBuf],
    },
    /// Calls to unlisted hosts will wait for the user's answer.
    UnlistedHostsWait,
    /// The policy says to ask about unlisted hosts, but the run is unattended.
    UnlistedHostsBlocked,
    /// A published port could not have its own number on the host.
    PortMoved {
        /// The port inside.
        inside: u16,
        /// The port of the host's loopback that leads to it.
        on_host: u16,
    },
    /// A server listens inside, on a port that is not published.
    NewServer {
        /// Its port.
        port: u16,
        /// The run's ID.
        run: &'a str,
    },
    /// Something will not work as the user may expect.
    Warning(&'a Warning),
    /// The command has ended, and these hosts have yet to take all that it sent.
    StillDelivering(Vec<String>),
}

impl RunRequest<'_> {
    /// Passes warnings on, unless the run is quiet.
    pub(crate) fn warn(&self, warnings: impl IntoIterator<Item: Into<Warning>>) {
        if !self.quiet {
            for warning in warnings {
                (self.notify)(Notice::Warning(&warning.into()));
            }
        }
    }
}
