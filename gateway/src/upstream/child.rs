//! A server that is a process, over stdio.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use common::lock;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::{Fault, Heard, Listener, MOST_VALUES, each, too_long};
use crate::lines::{self, Line, Lines};

/// How many messages may wait for a server to read them, or for a call to take them.
const BACKLOG: usize = 256;
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const LINES_KEPT: usize = 20;
/// A longer line is left out whole, as a cut could split a value that is yet to be scrubbed.
const LONGEST_KEPT: usize = 1000;

/// Gives the command for each start, and the first bytes of its input.
pub type Launch = dyn Fn() -> Result<(Command, Vec<u8>), String> + Send + Sync;

/// Dropping it ends the process.
pub(super) struct Child {
    input: mpsc::Sender<Vec<u8>>,
    state: Mutex<State>,
    stop: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    waiting: HashMap<u64, Waiter>,
    /// The last lines that were no messages, from either of its outputs.
    said: VecDeque<String>,
    /// Why it takes no more requests.
    ended: Option<String>,
}

struct Waiter {
    progress: mpsc::Sender<Value>,
    response: oneshot::Sender<Result<Value, String>>,
}

struct Waiting<'a>(&'a Child, u64);

impl Child {
    /// `longest` is for a message of its own.
    pub fn start(mut command: Command, greeting: Vec<u8>, longest: usize) -> io::Result<Arc<Self>> {
        let ((stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut to_stdin = Sender::from_owned_fd(to_stdin.into())?;
        let [from_stdout, from_stderr] =
            [from_stdout, from_stderr].map(|pipe| Receiver::from_owned_fd(OwnedFd::from(pipe)));
        let outputs = [from_stdout?, from_stderr?];
        let process = command.stdin(Stdio::from(stdin)).stdout(stdout).stderr(stderr).spawn()?;
        let ((input, mut queued), (stop, stopped)) =
            (mpsc::channel(BACKLOG), watch::channel(false));
        let _ = input.try_send(greeting);
        let child = Arc::new(Self { input, state: Mutex::default(), stop });
        // One task writes, so that a call that is cancelled leaves no half of a message.
        tokio::spawn(async move {
            while let Some(bytes) = queued.recv().await
                && to_stdin.write_all(&bytes).await.is_ok()
            {}
        });
        tokio::spawn(tend(Arc::downgrade(&child), process, outputs, longest, stopped));
        Ok(child)
    }

    pub fn is_alive(&self) -> bool {
        lock(&self.state).ended.is_none()
    }

    pub async fn request(
        &self,
        id: u64,
        message: &Value,
        listener: Listener<'_>,
    ) -> Result<Value, Fault> {
        let ((progress, mut reports), (response, mut answered)) =
            (mpsc::channel(BACKLOG), oneshot::channel());
        let _waiting = {
            let mut state = lock(&self.state);
            state.ended.clone().map_or(Ok(()), |cause| Err(Fault::Failed(cause)))?;
            state.waiting.insert(id, Waiter { progress, response });
            Waiting(self, id)
        };
        // If it has closed its input, the reason comes with its end.
        let _ = self.input.send(format!("{message}\n").into()).await;
        loop {
            tokio::select! {
                biased;
                Some(params) = reports.recv() => listener.into_iter().for_each(|own| own(params.clone())),
                response = &mut answered => {
                    return response.unwrap_or(Err("it has ended".into())).map_err(Fault::Failed);
                }
            }
        }
    }

    pub fn tell(&self, message: &Value) {
        let _ = self.input.try_send(format!("{message}\n").into());
    }

    /// To follow the words of a failure.
    pub fn last_words(&self) -> String {
        let said = Vec::from(lock(&self.state).said.clone()).join("\n");
        if said.is_empty() { said } else { format!("; its last words:\n{said}") }
    }

    pub async fn close(&self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }

    fn hear(&self, line: Line) {
        let message = match &line {
            Ok(bytes) => match lines::parse(bytes, MOST_VALUES) {
                Ok(message) if message.is_object() || message.is_array() => message,
                Err(cause) if bytes.starts_with(b"{") => {
                    return self.garbled(format!("it sent a message that is {cause}"));
                }
                // Many servers print a banner.
                _ => return self.keep(line),
            },
            Err(_) => return self.garbled(too_long()),
        };
        for heard in each(message) {
            let waiting = &mut lock(&self.state).waiting;
            match heard {
                Heard::Response(own) => {
                    let waiter = own["id"].as_u64().and_then(|id| waiting.remove(&id));
                    let _ = waiter.map(|waiter| waiter.response.send(Ok(own)));
                }
                Heard::Progress(params) => {
                    let waiter = params["progressToken"].as_u64().and_then(|id| waiting.get(&id));
                    let _ = waiter.map(|waiter| waiter.progress.try_send(params));
                }
                Heard::Asked(response) => self.tell(&response),
                Heard::Other => {}
            }
        }
    }

    /// Among several calls there is no telling whose answer it was, and that one runs out of time.
    fn garbled(&self, cause: String) {
        self.keep(Ok(format!("({cause})").into()));
        let waiting = &mut lock(&self.state).waiting;
        if waiting.len() == 1 {
            waiting.drain().for_each(|(_, waiter)| _ = waiter.response.send(Err(cause.clone())));
        }
    }

    fn keep(&self, line: Line) {
        let line = line.ok().filter(|line| line.len() <= LONGEST_KEPT);
        let line = line.unwrap_or("(a long line)".into());
        let said = &mut lock(&self.state).said;
        said.extend(
            (!lines::is_blank(&line)).then(|| String::from_utf8_lossy(&line).trim_end().into()),
        );
        said.drain(..said.len().saturating_sub(LINES_KEPT));
    }

    fn end(&self, how: &str) {
        let cause = format!("{how}{}", self.last_words());
        let mut state = lock(&self.state);
        state.waiting.drain().for_each(|(_, waiter)| _ = waiter.response.send(Err(cause.clone())));
        state.ended = Some(cause);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).waiting.remove(&self.1);
    }
}

/// Reads all that the process says, and ends it once it has closed its output or is not wanted.
async fn tend(
    child: Weak<Child>,
    mut process: std::process::Child,
    [mut stdout, mut stderr]: [Receiver; 2],
    longest: usize,
    mut stopped: watch::Receiver<bool>,
) {
    let read = async |pipe: &mut Receiver, most, take: fn(&Child, Line)| {
        let mut lines = Lines::new(most);
        while let Some(all) = lines.read(pipe).await {
            for line in all {
                child.upgrade().inspect(|child| take(child, line));
                // This thread serves the whole run, and a process can print faster than it reads.
                consume_budget().await;
            }
        }
        child
            .upgrade()
            .inspect(|child| lines.push(b"\n").into_iter().for_each(|line| take(child, line)));
    };
    // The supervisor of its sandbox keeps standard error open until it exits.
    let complaints = read(&mut stderr, LONGEST_KEPT, Child::keep);
    tokio::pin!(complaints);
    let mut is_gone = false;
    tokio::select! {
        () = read(&mut stdout, longest, Child::hear) => {}
        _ = stopped.changed() => kill(Pid::from_raw(process.id() as i32), Signal::SIGTERM).unwrap_or(()),
        () = async { (&mut complaints).await; is_gone = true; std::future::pending().await } => {}
    }
    child.upgrade().inspect(|child| lock(&child.state).ended = Some("it has ended".into()));
    if !is_gone && timeout(GRACE, complaints).await.is_err() {
        let _ = process.kill();
    }
    let status = tokio::task::spawn_blocking(move || process.wait()).await;
    let how = match status.ok().and_then(|status| status.ok()?.code()) {
        Some(code) => format!("it has ended with status {code}"),
        None => "it has ended".into(),
    };
    child.upgrade().inspect(|child| child.end(&how));
}
