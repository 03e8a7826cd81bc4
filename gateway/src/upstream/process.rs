//! Talks to a server that is a child process, over its standard input and output.

use std::collections::HashMap;
use std::io;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use common::lock;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::error::{Exit, UpstreamError};
use super::incoming::{self, Incoming, OnProgress};
use super::recent_output::{MAX_LINE_BYTES, RecentOutput};
use crate::framing::{Line, LineSplitter, TooLong};

/// How many messages may wait for the server to read them, and how many progress notifications may
/// wait for one request to take them.
const MAX_QUEUED_MESSAGES: usize = 256;
/// How long a process has to exit, after SIGTERM or after closing its output, before it is killed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A running server. Dropping this ends the process.
pub(super) struct ServerProcess {
    stdin: mpsc::Sender<Vec<u8>>,
    state: Mutex<State>,
    /// Sending on this, or dropping it, tells [`supervise`] to end the process. The channel closes
    /// once the process is gone.
    stop: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// The requests that have no response yet, by id.
    waiters: HashMap<u64, Waiter>,
    output: RecentOutput,
    /// Is set once the process takes no more requests.
    exit: Option<Exit>,
}

struct Waiter {
    progress: mpsc::Sender<Value>,
    response: oneshot::Sender<Result<Value, UpstreamError>>,
}

/// Removes a request's waiter when the request ends or is cancelled.
struct WaiterGuard<'a> {
    process: &'a ServerProcess,
    id: u64,
}

/// The reading ends of a child's two outputs.
struct Outputs {
    stdout: pipe::Receiver,
    stderr: pipe::Receiver,
}

impl ServerProcess {
    /// Starts `command`, and writes `preamble` to its standard input before any message.
    pub fn start(
        mut command: Command,
        preamble: Vec<u8>,
        max_message_bytes: usize,
    ) -> io::Result<Arc<Self>> {
        let (childs_stdin, stdin) = io::pipe()?;
        let (stdout, childs_stdout) = io::pipe()?;
        let (stderr, childs_stderr) = io::pipe()?;
        let stdin = pipe::Sender::from_owned_fd(stdin.into())?;
        let outputs = Outputs {
            stdout: pipe::Receiver::from_owned_fd(stdout.into())?,
            stderr: pipe::Receiver::from_owned_fd(stderr.into())?,
        };
        let child =
            command.stdin(childs_stdin).stdout(childs_stdout).stderr(childs_stderr).spawn()?;

        let (queue, queued) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let _ = queue.try_send(preamble);
        tokio::spawn(write_queued(queued, stdin));

        let (stop, stopped) = watch::channel(());
        let process = Arc::new(Self { stdin: queue, state: Mutex::default(), stop });
        let weak = Arc::downgrade(&process);
        tokio::spawn(supervise(weak, child, outputs, max_message_bytes, stopped));
        Ok(process)
    }

    pub fn is_alive(&self) -> bool {
        lock(&self.state).exit.is_none()
    }

    /// Sends a JSON-RPC request, and waits for the response with this `id`.
    pub async fn request(
        &self,
        id: u64,
        request: &Value,
        on_progress: OnProgress<'_>,
    ) -> Result<Value, UpstreamError> {
        let (progress, mut progress_receiver) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let (response, mut response_receiver) = oneshot::channel();
        let _guard = self.add_waiter(id, Waiter { progress, response })?;
        // If the server has closed its input, the waiter is told why when the process exits.
        let _ = self.stdin.send(format!("{request}\n").into()).await;
        loop {
            tokio::select! {
                biased;
                Some(params) = progress_receiver.recv() => {
                    if let Some(on_progress) = on_progress {
                        on_progress(params);
                    }
                }
                response = &mut response_receiver => {
                    return response.unwrap_or_else(|_| Err(UpstreamError::Exited(Exit::default())));
                }
            }
        }
    }

    /// Sends a message that gets no response. It is dropped if the queue is full.
    pub fn notify(&self, message: &Value) {
        let _ = self.stdin.try_send(format!("{message}\n").into());
    }

    pub fn recent_output(&self) -> RecentOutput {
        lock(&self.state).output.clone()
    }

    /// Ends the process, and waits until it is gone.
    pub async fn close(&self) {
        self.stop.send_replace(());
        self.stop.closed().await;
    }

    fn add_waiter(&self, id: u64, waiter: Waiter) -> Result<WaiterGuard<'_>, UpstreamError> {
        let mut state = lock(&self.state);
        if let Some(exit) = &state.exit {
            return Err(UpstreamError::Exited(exit.clone()));
        }
        state.waiters.insert(id, waiter);
        Ok(WaiterGuard { process: self, id })
    }

    fn on_stdout_line(&self, line: Line) {
        let bytes = match line {
            Ok(bytes) => bytes,
            Err(TooLong) => return self.on_broken_message(UpstreamError::MessageTooLong),
        };
        match incoming::parse(&bytes) {
            Ok(parsed) if parsed.is_object() || parsed.is_array() => {
                incoming::classify(parsed).for_each(|message| self.on_message(message));
            }
            Err(cause) if bytes.starts_with(b"{") => {
                self.on_broken_message(UpstreamError::UnparsableLine { cause });
            }
            // Plain text is no error: many servers print a banner.
            _ => self.remember_line(Ok(bytes)),
        }
    }

    fn on_message(&self, message: Incoming) {
        let waiters = &mut lock(&self.state).waiters;
        match message {
            Incoming::Response(response) => {
                if let Some(waiter) = response["id"].as_u64().and_then(|id| waiters.remove(&id)) {
                    let _ = waiter.response.send(Ok(response));
                }
            }
            Incoming::Progress(params) => {
                let id = params["progressToken"].as_u64();
                if let Some(waiter) = id.and_then(|id| waiters.get(&id)) {
                    let _ = waiter.progress.try_send(params);
                }
            }
            Incoming::Request { reply } => self.notify(&reply),
        }
    }

    /// A broken message has no readable id. If only one request is waiting, that request fails. If
    /// several are, nothing tells whose response it was, and that request runs into its timeout.
    fn on_broken_message(&self, error: UpstreamError) {
        let mut state = lock(&self.state);
        state.output.push(Ok(format!("({error})").into()));
        if state.waiters.len() == 1
            && let Some((_, waiter)) = state.waiters.drain().next()
        {
            let _ = waiter.response.send(Err(error));
        }
    }

    fn remember_line(&self, line: Line) {
        lock(&self.state).output.push(line);
    }

    /// Fails every waiting request with the exit status and the last output.
    fn on_exit(&self, status: Option<i32>) {
        let mut state = lock(&self.state);
        let exit = Exit { status, output: state.output.clone() };
        for (_, waiter) in state.waiters.drain() {
            let _ = waiter.response.send(Err(UpstreamError::Exited(exit.clone())));
        }
        state.exit = Some(exit);
    }
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        lock(&self.process.state).waiters.remove(&self.id);
    }
}

/// This task does all the writing, so that a cancelled request cannot leave half a message behind.
async fn write_queued(mut queued: mpsc::Receiver<Vec<u8>>, mut stdin: pipe::Sender) {
    while let Some(bytes) = queued.recv().await {
        if stdin.write_all(&bytes).await.is_err() {
            return;
        }
    }
}

/// Reads the child's outputs until it closes standard output or is told to stop, and then reaps it.
async fn supervise(
    process: Weak<ServerProcess>,
    mut child: Child,
    Outputs { mut stdout, mut stderr }: Outputs,
    max_message_bytes: usize,
    mut stopped: watch::Receiver<()>,
) {
    let read_stdout =
        read_lines(&process, &mut stdout, max_message_bytes, ServerProcess::on_stdout_line);
    let read_stderr =
        read_lines(&process, &mut stderr, MAX_LINE_BYTES, ServerProcess::remember_line);
    tokio::pin!(read_stdout, read_stderr);
    // The child is the supervisor of the server's own sandbox, or the door, and keeps standard
    // error open until it exits. So the end of standard error means that the child is gone.
    let mut is_gone = false;
    loop {
        tokio::select! {
            () = &mut read_stdout => break,
            () = &mut read_stderr, if !is_gone => is_gone = true,
            _ = stopped.changed() => {
                let _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
                break;
            }
        }
    }
    // From here on, a new request starts a new process.
    if let Some(process) = process.upgrade() {
        lock(&process.state).exit = Some(Exit::default());
    }
    if !is_gone && timeout(EXIT_TIMEOUT, read_stderr).await.is_err() {
        let _ = child.kill();
    }
    let waited = tokio::task::spawn_blocking(move || child.wait()).await;
    if let Some(process) = process.upgrade() {
        process.on_exit(waited.ok().and_then(|status| status.ok()?.code()));
    }
}

/// Calls `on_line` for each line from `pipe`, until the pipe is closed.
async fn read_lines(
    process: &Weak<ServerProcess>,
    pipe: &mut pipe::Receiver,
    max_line_bytes: usize,
    on_line: fn(&ServerProcess, Line),
) {
    let deliver = |line| {
        if let Some(process) = process.upgrade() {
            on_line(&process, line);
        }
    };
    let mut splitter = LineSplitter::new(max_line_bytes);
    while let Some(lines) = splitter.read(pipe).await {
        for line in lines {
            deliver(line);
            // Yield now and then. This thread serves all of the run's traffic, and a process can
            // print lines faster than they are handled here.
            consume_budget().await;
        }
    }
    // The last line may lack its line feed.
    splitter.push(b"\n").into_iter().for_each(deliver);
}
