//! Keeps one working link to a server, which all of a run's clients share.
//!
//! The link is opened at its first use. It is replaced if the server's process has ended or is
//! stuck, or if the server has forgotten its session.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use common::mcp::{Answer, Object};
use common::{Interval, lock};
use lens::Actor;
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::error::UpstreamError;
use super::incoming::{MAX_MESSAGE_BYTES, OnProgress};
use super::link::{Channel, Link, PING_TIMEOUT};
use super::process::ServerProcess;
use super::session::{HttpSession, Remote};
use crate::hooks::Launch;

/// The door limits its answers itself. An answer is JSON inside a JSON string, and escaping can
/// double its length.
const MAX_DOOR_MESSAGE_BYTES: usize =
    2 * common::door::MAX_ANSWER_BYTES as usize + MAX_MESSAGE_BYTES;
/// Starts are limited because each one makes a new sandbox and a new log.
const MAX_STARTS_PER_MINUTE: usize = 10;
/// A handshake may take this long, even if the connection's timeout is shorter.
const MIN_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);

/// How the gateway reaches a server.
pub enum Transport {
    /// A server at a URL, which speaks Streamable HTTP.
    Url(Remote),
    /// A server that the gateway starts as a child process, and which speaks MCP over stdio.
    Command(Box<Launch>),
    /// `sandbox-door`. It is started like a command, but the gateway also asks it to admit each
    /// call, and logs its record of a call in place of its answer.
    Door(Box<Launch>),
}

pub(crate) struct Upstream {
    transport: Transport,
    timeout: Interval,
    state: tokio::sync::Mutex<LinkState>,
    /// When a process was started, within the last minute.
    recent_starts: Mutex<Vec<Instant>>,
    /// The newest process. It is kept here too, because during its handshake it has no link yet.
    latest_process: Mutex<Weak<ServerProcess>>,
}

#[derive(Default)]
enum LinkState {
    #[default]
    Down,
    /// The handshake is a task of its own, and goes on if its first caller gives up. Otherwise a
    /// server that starts more slowly than its clients wait would never come up.
    Opening(JoinHandle<Result<Link, UpstreamError>>),
    Up(Arc<Link>),
    /// A ping is under way, and gives the link back if the server answers. It too is a task of its
    /// own, or a stuck process would never be replaced if its clients wait less than a ping does.
    Probing(JoinHandle<Option<Arc<Link>>>),
}

impl Upstream {
    pub fn new(transport: Transport, timeout: Interval) -> Self {
        let (state, recent_starts, latest_process) = Default::default();
        Self { transport, timeout, state, recent_starts, latest_process }
    }

    pub fn is_door(&self) -> bool {
        matches!(self.transport, Transport::Door(_))
    }

    /// What the server has said about itself in its handshake.
    pub async fn handshake_result(&self, caller: &Actor) -> Result<Value, UpstreamError> {
        let link = self.with_timeout(self.link(caller, None)).await?;
        Ok(link.handshake_result.clone())
    }

    /// Sends a request, and returns the server's answer. Dropping the future cancels the request.
    ///
    /// If the server has forgotten the session, the request is sent once more in a new one.
    pub async fn request(
        &self,
        method: &str,
        params: Object,
        caller: &Actor,
        on_progress: OnProgress<'_>,
    ) -> Result<Answer, UpstreamError> {
        self.with_timeout(async {
            let link = self.link(caller, None).await?;
            match link.request(method, params.clone(), caller, on_progress).await {
                Err(UpstreamError::SessionExpired) => {
                    let new_link = self.link(caller, Some(&link)).await?;
                    new_link.request(method, params, caller, on_progress).await
                }
                answer => answer,
            }
        })
        .await
    }

    /// Ends the server's process, or its HTTP session.
    pub async fn close(&self) {
        let process = lock(&self.latest_process).upgrade();
        if let Some(process) = process {
            process.close().await;
        } else if let Ok(LinkState::Up(link)) = self.state.try_lock().as_deref()
            && let Channel::Http(session) = &link.channel
        {
            session.close().await;
        }
    }

    async fn with_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, UpstreamError>>,
    ) -> Result<T, UpstreamError> {
        // Pinned here, `work` and the process that it holds live until the output has been read.
        tokio::pin!(work);
        tokio::select! {
            result = &mut work => result,
            () = sleep(self.timeout.0) => {
                let process = lock(&self.latest_process).upgrade();
                let output = process.map(|process| process.recent_output()).unwrap_or_default();
                Err(UpstreamError::TimedOut { timeout: self.timeout, output })
            }
        }
    }

    /// Returns the link in use, or opens a new one if that link is dead, stuck or the `expired`
    /// one. The requests that are under way on a replaced link keep it open until they end.
    async fn link(
        &self,
        caller: &Actor,
        expired: Option<&Arc<Link>>,
    ) -> Result<Arc<Link>, UpstreamError> {
        let state = &mut *self.state.lock().await;
        loop {
            *state = match state {
                LinkState::Down => LinkState::Opening(self.start_opening(caller.clone())?),
                LinkState::Opening(task) => {
                    let joined = task.await;
                    *state = LinkState::Down;
                    let opened =
                        joined.map_err(|cause| UpstreamError::HandshakeAborted { cause })?;
                    let link = Arc::new(opened?);
                    *state = LinkState::Up(link.clone());
                    return Ok(link);
                }
                LinkState::Probing(task) => match task.await {
                    Ok(Some(link)) => LinkState::Up(link),
                    Ok(None) | Err(_) => LinkState::Down,
                },
                LinkState::Up(link) if expired.is_some_and(|old| Arc::ptr_eq(old, link)) => {
                    LinkState::Down
                }
                LinkState::Up(link) => match &link.channel {
                    Channel::Stdio(process) if !process.is_alive() => LinkState::Down,
                    Channel::Stdio(_) if link.take_abandoned_flag() => {
                        LinkState::Probing(tokio::spawn(probe(link.clone(), caller.clone())))
                    }
                    _ => return Ok(link.clone()),
                },
            };
        }
    }

    fn start_opening(
        &self,
        caller: Actor,
    ) -> Result<JoinHandle<Result<Link, UpstreamError>>, UpstreamError> {
        let channel = match &self.transport {
            Transport::Url(remote) => Channel::Http(HttpSession::new(remote.clone())),
            Transport::Command(launch) => self.start_process(launch, MAX_MESSAGE_BYTES)?,
            Transport::Door(launch) => self.start_process(launch, MAX_DOOR_MESSAGE_BYTES)?,
        };
        // This is longer than the request's own timeout, so that the first caller gets the error of
        // that timeout, which quotes the server's output.
        let limit = MIN_HANDSHAKE_TIMEOUT.max(self.timeout.0 + PING_TIMEOUT);
        Ok(tokio::spawn(async move {
            let opened = timeout(limit, Link::open(channel, &caller)).await;
            opened.unwrap_or(Err(UpstreamError::HandshakeTimedOut))
        }))
    }

    fn start_process(
        &self,
        launch: &Launch,
        max_message_bytes: usize,
    ) -> Result<Channel, UpstreamError> {
        let (command, preamble) =
            launch().map_err(|cause| UpstreamError::LaunchRefused { cause })?;
        let mut starts = lock(&self.recent_starts);
        starts.retain(|start| start.elapsed() < Duration::from_secs(60));
        if starts.len() >= MAX_STARTS_PER_MINUTE {
            return Err(UpstreamError::TooManyStarts { max: MAX_STARTS_PER_MINUTE });
        }
        starts.push(Instant::now());
        let process = ServerProcess::start(command, preamble, max_message_bytes);
        let process = process.map_err(|cause| UpstreamError::CannotStart { cause })?;
        *lock(&self.latest_process) = Arc::downgrade(&process);
        Ok(Channel::Stdio(process))
    }
}

async fn probe(link: Arc<Link>, caller: Actor) -> Option<Arc<Link>> {
    link.is_responsive(&caller).await.then_some(link)
}
