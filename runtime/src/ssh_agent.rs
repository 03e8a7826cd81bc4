//! Sets up the agent of `[ssh]`, which the proxy serves.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::{fs, io};

use common::control::with_short_path;
use common::state::{self, StateError};
use common::text::escape_path;
use policy::host_command::tainted_by;
use policy::{Origin, RunSpec};
use proxy::SshAgent;
use workspace::View;

const USERS_KNOWN_HOSTS: [&str; 2] = [".ssh/known_hosts", ".ssh/known_hosts2"];
const SYSTEMS_KNOWN_HOSTS: [&str; 2] = ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"];

/// The agent, whose socket has a name on the host only until it is mounted inside.
pub struct SshSocket {
    agent: SshAgent,
    _name: Unlinked,
}

struct Unlinked(PathBuf);

/// Why a run cannot have the agent of `[ssh]`.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SshAgentError {
    #[error(
        "{origin}: [ssh] cannot trust {}, as a sandbox can write {}, in this run or an earlier one",
        escape_path(.file),
        escape_path(.writable)
    )]
    KnownHostsTainted { origin: Origin, file: PathBuf, writable: PathBuf },
    #[error("cannot make the SSH agent's socket: {cause}")]
    Listen { cause: io::Error },
    #[error(transparent)]
    State(#[from] StateError),
}

impl SshSocket {
    /// Returns `None` if the run has no such agent.
    pub fn bind(spec: &RunSpec, view: &View) -> Result<Option<Self>, SshAgentError> {
        let (project, settings) = (spec.project(), &spec.policy().ssh);
        let (Some(settings), Some(path), Some(users_agent)) =
            (settings, &view.ssh_agent, policy::system::ssh_agent())
        else {
            return Ok(None);
        };
        let known_hosts = [
            USERS_KNOWN_HOSTS.map(|file| project.state.home.join(file)),
            SYSTEMS_KNOWN_HOSTS.map(PathBuf::from),
        ]
        .concat();
        for file in &known_hosts {
            if let Some(writable) = tainted_by(project, &view.writable, file) {
                return Err(SshAgentError::KnownHostsTainted {
                    origin: settings.origin.clone(),
                    file: file.clone(),
                    writable,
                });
            }
        }
        let (directory, name) =
            (project.state.live_runs(), path.file_name().unwrap_or_default().to_string_lossy());
        state::create_private(&directory)?;
        let listener = with_short_path(&directory, &name, |path| UnixListener::bind(path))
            .map_err(|cause| SshAgentError::Listen { cause })?;
        let agent = SshAgent {
            listener,
            users_agent,
            keys: settings.keys.clone(),
            may_sign_commits: settings.may_sign_commits,
            known_hosts,
        };
        Ok(Some(Self { agent, _name: Unlinked(path.clone()) }))
    }

    /// Call it once the mounts are made.
    pub fn into_agent(self) -> SshAgent {
        self.agent
    }
}

impl Drop for Unlinked {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
