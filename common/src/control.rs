//! The control socket, by which other commands reach a run that is under way.
//!
//! Each supervisor listens on `live/ID` in the state directory, with a [`Control`]. A caller connects
//! with a [`LiveRun`], sends one order, and reads the answer as text up to the end of the stream.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;

use crate::state::{self, State, StateError};
use crate::text::escape_path;

// An order's first byte says which order it is.
const STOP: [u8; 1] = *b"s";
/// The path of a policy file follows, up to the end of the stream.
const RELOAD: [u8; 1] = *b"r";
/// A secret's name follows, then `=`, then the path of a workspace.
const REVOKE: [u8; 1] = *b"v";
/// A port to publish may follow, in two bytes.
const PORTS: [u8; 1] = *b"p";
/// The caller goes on with the messages of `runtime/src/exec/protocol.rs`.
const EXEC: [u8; 1] = *b"x";
/// How long one end waits for the other.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long `sandbox stop` waits. A run kills its command well before that.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// How often `sandbox stop` wakes a run that has not ended yet.
const WAKE_INTERVAL: Duration = Duration::from_millis(100);

/// Why a run cannot be reached, or cannot listen.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ControlError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error("cannot make a socket in {}: {cause}", escape_path(.directory))]
    Listen { directory: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", escape_path(.directory))]
    List { directory: PathBuf, cause: io::Error },
    #[error("cannot reach run {id}: {cause}")]
    Unreachable { id: String, cause: io::Error },
    #[error("run {0} does not answer: kill its sandbox process")]
    NoAnswer(String),
}

type Result<T> = std::result::Result<T, ControlError>;

/// A supervisor's control socket. Its descriptor is readable when a caller is waiting. Dropping it
/// removes the socket.
pub struct Control {
    listener: UnixListener,
    path: PathBuf,
    /// The callers that have asked the run to stop. Each learns that it has when its stream is
    /// closed.
    stop_callers: Vec<UnixStream>,
}

/// What a caller asks of a run. The supervisor writes its answer to the stream, or writes nothing
/// if the order does not concern this run.
pub enum Order {
    /// Start one more command inside. The stream has the details.
    Exec(UnixStream),
    /// End the run.
    Stop,
    /// Read this policy file again, if the run uses it.
    Reload(PathBuf, UnixStream),
    /// Revoke the secret of this name, if the run is in this workspace and holds that secret only
    /// in memory.
    Revoke(String, PathBuf, UnixStream),
    /// List the ports of the servers inside.
    Ports {
        /// A port to publish first.
        publish: Option<u16>,
        /// Where the answer goes.
        caller: UnixStream,
    },
}

/// A connection to a run's control socket, good for one order.
pub struct LiveRun {
    /// The run's ID.
    pub id: String,
    stream: UnixStream,
}

impl Control {
    /// Starts listening as the run `id`.
    pub fn new(state: &State, id: &str) -> Result<Self> {
        let directory = state.live_runs();
        state::create_private(&directory)?;
        // The socket gets its real name only once it listens. Before that, `live_ids` could take it
        // for a dead run's socket and remove it.
        let (temporary_name, path) = (format!(".{id}"), directory.join(id));
        let listen = || -> io::Result<_> {
            let listener =
                with_short_path(&directory, &temporary_name, |path| UnixListener::bind(path))?;
            listener.set_nonblocking(true)?;
            fs::rename(directory.join(&temporary_name), &path).map(|()| listener)
        };
        let listener = listen().map_err(|cause| ControlError::Listen { directory, cause })?;
        Ok(Self { listener, path, stop_callers: Vec::new() })
    }

    /// Accepts the next caller and reads its order. Returns `None` if no caller is waiting, or if the
    /// caller sends no valid order, as one that only checks whether the run is alive does.
    pub fn order(&mut self) -> Option<Order> {
        let (mut stream, _) = self.listener.accept().ok()?;
        stream.set_read_timeout(Some(ANSWER_TIMEOUT)).ok()?;
        let (mut kind, mut body) = ([0], Vec::new());
        stream.read_exact(&mut kind).ok()?;
        match kind {
            STOP => {
                self.stop_callers.push(stream);
                Some(Order::Stop)
            }
            EXEC => Some(Order::Exec(stream)),
            RELOAD => {
                stream.read_to_end(&mut body).ok()?;
                Some(Order::Reload(OsStr::from_bytes(&body).into(), stream))
            }
            REVOKE => {
                stream.read_to_end(&mut body).ok()?;
                let equals = body.iter().position(|&byte| byte == b'=')?;
                let name = str::from_utf8(&body[..equals]).ok()?;
                let workspace = OsStr::from_bytes(&body[equals + 1..]);
                Some(Order::Revoke(name.into(), workspace.into(), stream))
            }
            PORTS => {
                stream.read_to_end(&mut body).ok()?;
                stream.set_write_timeout(Some(ANSWER_TIMEOUT)).ok()?;
                let publish = body.first_chunk().copied().map(u16::from_be_bytes);
                Some(Order::Ports { publish, caller: stream })
            }
            _ => None,
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Returns the IDs of the runs that are under way. It also removes the sockets that killed runs
/// have left.
pub fn live_ids(state: &State) -> Result<Vec<String>> {
    let directory = state.live_runs();
    let entries = match fs::read_dir(&directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => {
            entries.map_err(|cause| ControlError::List { directory: directory.clone(), cause })?
        }
    };
    let ids = entries.flatten().flat_map(|entry| entry.file_name().into_string());
    let is_live = |id: &String| match LiveRun::reach(state, id) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            let _ = fs::remove_file(directory.join(id));
            false
        }
        reached => reached.is_ok(),
    };
    Ok(ids.filter(|id| !id.starts_with('.')).filter(is_live).collect())
}

/// Revokes the secret `name` in each run of these workspaces that holds it only in memory. Returns
/// their answers.
pub fn revoke(state: &State, name: &str, workspaces: &[&Path]) -> Result<Vec<String>> {
    let mut answers = Vec::new();
    for id in live_ids(state)? {
        for workspace in workspaces {
            let order = [&REVOKE, name.as_bytes(), b"=", workspace.as_os_str().as_bytes()];
            let if_unanswered =
                format!("if it has a {name} of its own, that is revoked when it goes on");
            let answer = LiveRun::reach(state, &id)
                .ok()
                .and_then(|run| run.ask(&order.concat(), &if_unanswered));
            answers.extend(answer.map(|answer| format!("run {id} {answer}")));
        }
    }
    Ok(answers)
}

/// Tells the runs that use a policy file to read it again, and returns their answers.
pub fn reload(state: &State, file: &Path) -> Result<Vec<String>> {
    // A run that cannot be reached has just ended.
    let ask = |id| Some(format!("run {id} {}", LiveRun::reach(state, id).ok()?.reload(file)?));
    Ok(live_ids(state)?.iter().map(String::as_str).filter_map(ask).collect())
}

impl LiveRun {
    /// Connects to the run `id`.
    pub fn reach(state: &State, id: &str) -> io::Result<Self> {
        Ok(Self {
            id: id.into(),
            stream: with_short_path(&state.live_runs(), id, |path| UnixStream::connect(path))?,
        })
    }

    /// Has the run read the policy `file` again, and returns its answer. A run with another policy
    /// gives none.
    pub fn reload(self, file: &Path) -> Option<String> {
        let if_unanswered = "if this is its policy, it takes the new rules when it goes on";
        self.ask(&[&RELOAD, file.as_os_str().as_bytes()].concat(), if_unanswered)
    }

    /// Has the run publish a port, if one is given, and returns its answer about all its ports.
    pub fn ports(self, publish: Option<u16>) -> Option<String> {
        let port = Vec::from_iter(publish.into_iter().flat_map(u16::to_be_bytes));
        let if_unanswered = if publish.is_some() {
            "it publishes the port when it goes on"
        } else {
            "its servers are not listed"
        };
        self.ask(&[&PORTS, &port[..]].concat(), if_unanswered)
    }

    /// Begins the order to start a command, and returns the stream on which to go on.
    pub fn exec(mut self) -> io::Result<UnixStream> {
        self.stream.write_all(&EXEC)?;
        self.stream.set_read_timeout(Some(ANSWER_TIMEOUT)).map(|()| self.stream)
    }

    /// Sends an order and returns the answer. `if_unanswered` tells the user what becomes of the
    /// order if the run cannot answer now.
    fn ask(mut self, order: &[u8], if_unanswered: &str) -> Option<String> {
        self.stream.write_all(order).ok()?;
        self.stream
            .shutdown(Shutdown::Write)
            .and(self.stream.set_read_timeout(Some(ANSWER_TIMEOUT)))
            .ok()?;
        match io::read_to_string(self.stream) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Some(format!("is suspended or still starting: {if_unanswered}"))
            }
            answer => answer.ok().filter(|answer| !answer.is_empty()),
        }
    }

    /// Asks the run to stop, and returns when the run has ended and its log is complete.
    pub fn stop(mut self) -> Result<()> {
        let unreachable = |cause| ControlError::Unreachable { id: self.id.clone(), cause };
        let peer =
            getsockopt(&self.stream, PeerCredentials).map_err(|errno| unreachable(errno.into()))?;
        // The pid is 0 for a process outside our PID namespace, and `kill` takes 0 to mean our group.
        let supervisor = Some(peer.pid()).filter(|&pid| pid > 0);
        self.stream.set_read_timeout(Some(WAKE_INTERVAL)).map_err(unreachable)?;
        // A run that has just ended takes no order, and needs none.
        let _ = self.stream.write_all(&STOP);
        let start = Instant::now();
        while self.stream.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            if start.elapsed() >= STOP_TIMEOUT {
                return Err(ControlError::NoAnswer(self.id));
            }
            // A suspended run cannot read the order, so wake it.
            if let Some(pid) = supervisor {
                let _ = kill(Pid::from_raw(pid), Signal::SIGCONT);
            }
        }
        Ok(())
    }
}

/// Calls `use_path` with a short path to `name` in `directory`. A socket's path may have at most
/// 107 bytes, and the state directory's path alone can be longer.
pub fn with_short_path<T>(
    directory: &Path,
    name: &str,
    use_path: impl FnOnce(&str) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(directory)?;
    use_path(&format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))
}
