//! Serves the agent's socket, and talks to the user's agent.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use lens::{Body, Network, Outcome};
use netpolicy::Reach;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;

use super::judge::{self, AgentRefusal, Binding, Purpose, Rules};
use super::wire::{self, FAILURE, Request, SIGNATURE, SUCCESS};
use crate::context::Context;

/// OpenSSH's agent has the same limit.
const MAX_MESSAGE_BYTES: u32 = 256 << 10;
/// A further client waits in the socket's queue.
const MAX_CLIENTS: usize = 128;
/// The `host` of the events that are about no SSH server.
const AGENT_HOST: &str = "ssh-agent";

/// The sandbox's SSH agent.
pub struct SshAgent {
    /// The socket that the sandbox connects to.
    pub listener: std::os::unix::net::UnixListener,
    /// The socket of the user's own agent.
    pub users_agent: PathBuf,
    /// The fingerprints of the keys that may be used.
    pub keys: Vec<String>,
    /// Whether those keys may sign git's commits.
    pub may_sign_commits: bool,
    /// The user's and the system's `known_hosts`. No sandbox must be able to write them.
    pub known_hosts: Vec<PathBuf>,
}

/// One client, with a connection of its own to the user's agent, which has bindings too.
struct AgentSession {
    context: Arc<Context>,
    agent: Arc<SshAgent>,
    users_agent: Option<UnixStream>,
    binding: Option<Binding>,
}

pub(crate) async fn serve(context: Arc<Context>, agent: SshAgent) -> io::Result<()> {
    agent.listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(agent.listener.try_clone()?)?;
    let (agent, slots) = (Arc::new(agent), Arc::new(Semaphore::new(MAX_CLIENTS)));
    loop {
        let accept = async { (slots.clone().acquire_owned().await, listener.accept().await) };
        let (slot, accepted) = tokio::select! {
            accepted = accept => accepted,
            () = context.shutdown.begun() => return Ok(()),
        };
        let Ok((client, _)) = accepted else {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            continue;
        };
        let session = AgentSession {
            context: context.clone(),
            agent: agent.clone(),
            users_agent: None,
            binding: None,
        };
        tokio::spawn(async move { (session.serve(client).await, slot) });
    }
}

impl AgentSession {
    async fn serve(mut self, mut client: UnixStream) -> io::Result<()> {
        loop {
            let message = read_message(&mut client).await?;
            let answer = self.answer(&message).await.unwrap_or_else(|| vec![FAILURE]);
            write_message(&mut client, &answer).await?;
        }
    }

    /// `None` is a failure.
    async fn answer(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        match Request::parse(message)? {
            Request::List => {
                let answer = self.ask(message).await.ok()?;
                wire::filter_identities(&answer, |key| {
                    self.agent.keys.contains(&judge::fingerprint(key))
                })
            }
            Request::Bind { .. } if self.binding.as_ref().is_some_and(Binding::is_forwarding) => {
                None
            }
            Request::Bind { host_key, session, signature, is_forwarding } => {
                self.binding = Some(Binding::new(host_key, session, signature, is_forwarding)?);
                // The user's agent may restrict a key to some hosts itself. An older one fails this.
                let _ = self.ask(message).await;
                Some(vec![SUCCESS])
            }
            Request::Sign { key, data } => self.sign(message, key, data).await,
            Request::OtherExtension => None,
            Request::Other => {
                self.context
                    .journal
                    .block(event(AGENT_HOST, "change-keys"), &AgentRefusal::ChangesKeys);
                None
            }
        }
    }

    async fn sign(&mut self, message: &[u8], key: &[u8], data: &[u8]) -> Option<Vec<u8>> {
        let (context, agent, secrets) =
            (self.context.clone(), self.agent.clone(), vec![judge::fingerprint(key)]);
        let policy = context.policy.current();
        let mut targets = context.ssh_targets.entries();
        targets.retain(|target| {
            matches!(
                policy.decide_connection(target),
                Ok(Reach::All(_) | Reach::AllButDeniedRequests(_))
            )
        });
        let files = agent.known_hosts.iter().flat_map(std::fs::read);
        let known_hosts =
            String::from_iter(files.map(|bytes| format!("{}\n", String::from_utf8_lossy(&bytes))));
        let rules = Rules {
            keys: &agent.keys,
            may_sign_commits: agent.may_sign_commits,
            known_hosts: &known_hosts,
            targets: &targets,
        };
        let (event, rule) = match rules.judge(key, data, self.binding.as_ref()) {
            Ok(Purpose::Commit) => (event(AGENT_HOST, "sign-commit"), "sign under [ssh]"),
            Ok(Purpose::Login { target, user }) => {
                let event = event(&target.host.to_string(), "login");
                (
                    Network { port: Some(target.port), path: Some(format!("/{user}")), ..event },
                    "keys under [ssh]",
                )
            }
            Err(refusal) => {
                context.journal.block(Network { secrets, ..event(AGENT_HOST, "sign") }, &refusal);
                return None;
            }
        };
        let (started, (_, of)) = (
            Instant::now(),
            context.journal.record_allowed(Network { secrets, ..event }, rule).ok()?,
        );
        let answer = self.ask(message).await;
        let error = match &answer {
            Ok(answer) if answer.first() == Some(&SIGNATURE) => None,
            Ok(_) => Some("your SSH agent has refused to sign".into()),
            Err(error) => Some(format!("your SSH agent does not answer: {error}")),
        };
        let duration_ms = started.elapsed().as_millis() as u64;
        let _ = context.journal.record(Body::Result(Outcome {
            of,
            duration_ms,
            error,
            ..Outcome::default()
        }));
        answer.ok()
    }

    async fn ask(&mut self, message: &[u8]) -> io::Result<Vec<u8>> {
        let mut agent = match self.users_agent.take() {
            Some(agent) => agent,
            None => UnixStream::connect(&self.agent.users_agent).await?,
        };
        write_message(&mut agent, message).await?;
        let answer = read_message(&mut agent).await?;
        self.users_agent = Some(agent);
        Ok(answer)
    }
}

fn event(host: &str, method: &str) -> Network {
    Network {
        protocol: "ssh-agent".into(),
        host: Some(host.into()),
        method: Some(method.into()),
        ..Network::default()
    }
}

async fn read_message(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length as usize];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_message(stream: &mut UnixStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u32).to_be_bytes(), message].concat()).await
}
