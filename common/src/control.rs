//! How other commands reach a run while it lasts: a Unix socket, `live/ID` in the state.

use crate::state::StateError;
//@use
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::Pid;

use crate::state::{self, State};
use crate::text::shown;

const STOP: [u8; 1] = *b"s";
/// The path of a policy file follows, up to the end of the stream.
const RELOAD: [u8; 1] = *b"r";
/// A secret's name follows, then `=`, then the path of a workspace.
const REVOKE: [u8; 1] = *b"v";
/// How long one end waits for the other.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long `sandbox stop` waits. A run kills its command well before that.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);

/// Why a run cannot be reached, or cannot listen.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ControlError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error("cannot make a socket in {}: {cause}", shown(.directory))]
    Listen { directory: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}", shown(.directory))]
    List { directory: PathBuf, cause: io::Error },
    #[error("cannot reach run {id}: {cause}")]
    Unreachable { id: String, cause: io::Error },
    #[error("run {0} does not answer: kill its sandbox process")]
    NoAnswer(String),
}

type Result<T> = std::result::Result<T, ControlError>;

/// The supervisor's end.
pub struct Control {
    listener: UnixListener,
    path: PathBuf,
    /// Those who asked for the end. They hear of it when this is dropped.
    waiting: Vec<UnixStream>,
}

pub enum Order {
    Stop,
    /// For the runs that use this file. The caller reads the answer from the stream.
    Reload(PathBuf, UnixStream),
    /// For the runs in this workspace that were given this key for themselves alone.
    Revoke(String, PathBuf, UnixStream),
}

pub struct LiveRun {
    pub id: String,
    stream: UnixStream,
}

impl Control {
    pub fn new(state: &State, id: &str) -> Result<Self> {
        let directory = state.live_runs();
        state::create_private(&directory)?;
        // It gets its name once it listens, or it could be taken for a dead run's and removed.
        let (draft, path) = (format!(".{id}"), directory.join(id));
        let listen = || -> io::Result<_> {
            let listener = within(&directory, &draft, |path| UnixListener::bind(path))?;
            listener.set_nonblocking(true)?;
            fs::rename(directory.join(&draft), &path).map(|()| listener)
        };
        let listener = listen().map_err(|cause| ControlError::Listen { directory, cause })?;
        Ok(Self { listener, path, waiting: Vec::new() })
    }

    /// Takes the next caller.
    pub fn order(&mut self) -> Option<Order> {
        let (mut stream, _) = self.listener.accept().ok()?;
        let (mut order, mut path) = ([0], Vec::new());
        stream
            .set_read_timeout(Some(ANSWER_TIMEOUT))
            .and_then(|()| stream.read_exact(&mut order))
            .ok()?;
        match order {
            STOP => {
                self.waiting.push(stream);
                Some(Order::Stop)
            }
            RELOAD => {
                stream.read_to_end(&mut path).ok()?;
                Some(Order::Reload(OsString::from_vec(path).into(), stream))
            }
            REVOKE => {
                stream.read_to_end(&mut path).ok()?;
                let workspace = path.split_off(path.iter().position(|&byte| byte == b'=')? + 1);
                let name = str::from_utf8(&path).ok()?.trim_end_matches('=').to_owned();
                Some(Order::Revoke(name, OsString::from_vec(workspace).into(), stream))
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

/// The ids of the runs under way. The sockets of those that were killed are removed.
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

/// Revokes `name` in each run of these projects that holds it in memory only. Returns their answers.
pub fn revoke(state: &State, name: &str, workspaces: &[&Path]) -> Result<Vec<String>> {
    let mut answers = Vec::new();
    for id in live_ids(state)? {
        for workspace in workspaces {
            let order = [&REVOKE, name.as_bytes(), b"=", workspace.as_os_str().as_bytes()];
            let later = format!("if it has a {name} of its own, that is revoked when it goes on");
            let answer =
                LiveRun::reach(state, &id).ok().and_then(|run| run.ask(&order.concat(), &later));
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
    pub fn reach(state: &State, id: &str) -> io::Result<Self> {
        Ok(Self {
            id: id.into(),
            stream: within(&state.live_runs(), id, |path| UnixStream::connect(path))?,
        })
    }

    /// Returns what has come of it. A run with another policy says nothing.
    pub fn reload(self, file: &Path) -> Option<String> {
        let later = "if this is its policy, it takes the new rules when it goes on";
        self.ask(&[&RELOAD, file.as_os_str().as_bytes()].concat(), later)
    }

    /// `later` says what becomes of the order if the run cannot answer now.
    fn ask(mut self, order: &[u8], later: &str) -> Option<String> {
        self.stream.write_all(order).ok()?;
        self.stream
            .shutdown(Shutdown::Write)
            .and(self.stream.set_read_timeout(Some(ANSWER_TIMEOUT)))
            .ok()?;
        match io::read_to_string(self.stream) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Some(format!("is suspended or still starting: {later}"))
            }
            answer => answer.ok().filter(|answer| !answer.is_empty()),
        }
    }

    /// Returns when the run has ended, and its log is complete.
    pub fn stop(mut self) -> Result<()> {
        let unreachable = |cause| ControlError::Unreachable { id: self.id.clone(), cause };
        let peer =
            getsockopt(&self.stream, PeerCredentials).map_err(|errno| unreachable(errno.into()))?;
        // This is 0 for a process outside our pid namespace, which would mean our own group.
        let supervisor = Some(peer.pid()).filter(|&pid| pid > 0);
        self.stream.set_read_timeout(Some(PAUSE)).map_err(unreachable)?;
        // A run that has just ended takes no order, and needs none.
        let (_, start) = (self.stream.write_all(&STOP), Instant::now());
        while self.stream.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            if start.elapsed() >= STOP_TIMEOUT {
                return Err(ControlError::NoAnswer(self.id));
            }
            // A run that is suspended hears nothing.
            supervisor.map(|pid| kill(Pid::from_raw(pid), Signal::SIGCONT));
        }
        Ok(())
    }
}

/// A socket's path has at most 107 bytes, which the state's own can exceed.
fn within<T>(
    directory: &Path,
    name: &str,
    reach: impl FnOnce(&str) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(directory)?;
    reach(&format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))
}
