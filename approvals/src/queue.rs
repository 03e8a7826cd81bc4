//! The queue of questions that all runs share: one file `approvals/ID.json` in the state directory
//! for each question.
//!
//! The file's first line is the question's [`Entry`]. Each repeat of the question appends a line with
//! its call. The run keeps the file locked, so an unlocked file was left by a run that was killed.
//!
//! An answer renames the file to `ID.ANSWER-N`, where the user has seen the first `N` lines. A run
//! withdraws its question by removing the file. Both are atomic, so an answer and a withdrawal cannot
//! both succeed. Answering needs nothing from the run, so it also works while the run is suspended.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use common::paths;
use common::state::{self, State, StateError};
use common::text::escape_path;
use jiff::Timestamp;
use policy::PolicyFile;
use serde::{Deserialize, Serialize};

use crate::question::{Answer, Question};

/// The extension of a question that has no answer yet.
const WAITING_EXTENSION: &str = "json";
/// Repeats beyond this many lines are not written to the file at all.
const MAX_LINES: usize = 9999;
/// Lines beyond this many are written without their calls. The user never sees those calls, so no
/// answer counts as having seen them.
const MAX_LISTED_CALLS: usize = 200;

/// Why the queue cannot be used, or has no such question.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum QueueError {
    #[error(
        "no question {0:?} waits: it may have been answered, or have run out of time; `sandbox approve` lists those that do"
    )]
    NotWaiting(String),
    #[error("more than one question starts with {0:?}: give more of the id")]
    AmbiguousId(String),
    #[error("cannot read {}: {cause}", escape_path(.path))]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", escape_path(.path))]
    Write { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    State(#[from] StateError),
}

/// A question in the queue, with the run that asks it. `sandbox approve --json` prints this.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The question's ID, which also names its file.
    pub id: String,
    /// The ID of the run that asks.
    pub run: String,
    /// The run's command line, redacted and shortened.
    pub command: Vec<String>,
    /// The run's workspace, if it has one.
    #[serde(with = "common::any_path::optional")]
    pub workspace: Option<PathBuf>,
    /// The policy file that the answer "always" would change, if the run has one that may be changed.
    pub policy: Option<PolicyFile>,
    /// When the question was first asked.
    pub time: Timestamp,
    /// When the question is denied for lack of an answer.
    pub expires: Timestamp,
    /// How often the question has been asked, which is the number of lines in its file.
    pub count: usize,
    /// The held network calls that "Allow once" would send, including repeats.
    #[serde(default)]
    pub calls: Vec<String>,
    /// The question as it was first asked.
    #[serde(flatten)]
    pub question: Question,
}

/// A question's file, as the run that asks has it: open and locked.
pub(crate) struct QuestionFile {
    file: File,
    path: PathBuf,
    callers: usize,
}

/// The user's answer to a question.
#[derive(Clone, Copy)]
pub(crate) struct Reply {
    pub answer: Answer,
    /// How many lines of the question's file the user had seen when answering.
    pub seen: usize,
}

impl Entry {
    /// The seconds until the question expires, or 0 if it has.
    pub fn seconds_left(&self) -> i64 {
        self.expires.duration_since(Timestamp::now()).as_secs().max(0)
    }
}

impl QuestionFile {
    /// Adds `entry` to the queue. The file gets its extension only once it is locked and complete, so
    /// no reader sees half a question, or takes it for a killed run's.
    pub fn create(state: &State, entry: &Entry) -> Result<Self, QueueError> {
        state::create_private(&state.approvals())?;
        let path = state.approvals().join(&entry.id).with_extension(WAITING_EXTENSION);
        let draft = path.with_extension("");
        let file = OpenOptions::new().append(true).create_new(true).mode(0o600).open(&draft)?;
        let write = || -> io::Result<()> {
            file.lock()?;
            (&file).write_all(&serde_json::to_vec(entry)?)?;
            fs::rename(&draft, &path)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        Ok(Self { file, path, callers: 0 })
    }

    /// Appends a line for one more caller, and returns the line's index. Nothing is written for the
    /// first caller, whose line is the entry itself.
    pub fn add_caller(&mut self, call: Option<&str>) -> usize {
        self.callers += 1;
        let call = call.filter(|_| self.callers <= MAX_LISTED_CALLS);
        if (2..=MAX_LINES).contains(&self.callers) {
            let _ = self.file.write_all(format!("\n{}", serde_json::Value::from(call)).as_bytes());
        }
        self.callers - 1
    }

    /// Returns the user's reply if one has come, and removes the renamed file.
    pub fn take_reply(&self) -> Option<Reply> {
        let take = |path: PathBuf| {
            let (word, seen) = path.extension()?.to_str()?.split_once('-')?;
            let answer = Answer::ALL.into_iter().find(|answer| answer.as_str() == word)?;
            fs::remove_file(&path).ok()?;
            Some(Reply { answer, seen: MAX_LISTED_CALLS.min(seen.parse().ok()?) })
        };
        paths::entries(self.path.parent()?)
            .filter(|path| path.file_stem() == self.path.file_stem())
            .find_map(take)
    }

    /// Removes the question from the queue. Returns the user's reply if it came first.
    pub fn withdraw(&self) -> Option<Reply> {
        let _ = fs::remove_file(&self.path);
        self.take_reply()
    }
}

/// Lists the questions that wait for an answer, oldest first. Also removes the files of killed runs.
pub fn waiting(state: &State) -> Result<Vec<Entry>, QueueError> {
    let mut entries = Vec::new();
    for path in paths::entries(state.approvals()).filter(|path| path.extension().is_some()) {
        entries.extend(read_entry(&path).map_err(|cause| QueueError::Read { path, cause })?);
    }
    entries.retain(|entry| Timestamp::now() < entry.expires);
    entries.sort_by_key(|entry| entry.time);
    Ok(entries)
}

/// Finds the one waiting question whose ID starts with `prefix`. None, or several, is an error.
pub fn find(state: &State, prefix: &str) -> Result<Entry, QueueError> {
    let mut found = waiting(state)?;
    found.retain(|entry| !prefix.is_empty() && entry.id.starts_with(prefix));
    if found.len() > 1 {
        return Err(QueueError::AmbiguousId(prefix.into()));
    }
    found.pop().ok_or_else(|| QueueError::NotWaiting(prefix.into()))
}

/// Answers a question by renaming its file. Fails if it was answered or withdrawn first.
pub(crate) fn write_reply(
    state: &State,
    entry: &Entry,
    Reply { answer, seen }: Reply,
) -> Result<(), QueueError> {
    let path = state.approvals().join(&entry.id);
    match fs::rename(
        path.with_extension(WAITING_EXTENSION),
        path.with_extension(format!("{}-{seen}", answer.as_str())),
    ) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(QueueError::NotWaiting(entry.id.clone()))
        }
        renamed => renamed.map_err(|cause| QueueError::Write { path, cause }),
    }
}

/// Reads a file of the queue. Returns `None` unless it is a waiting question of a live run.
fn read_entry(path: &Path) -> io::Result<Option<Entry>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    if file.try_lock_shared().is_ok() {
        // Nobody holds the lock, so the run is gone.
        let _ = fs::remove_file(path);
        return Ok(None);
    }
    if path.extension() != Some(WAITING_EXTENSION.as_ref()) {
        return Ok(None);
    }
    let text = io::read_to_string(file)?;
    let mut lines = text.lines();
    let mut entry: Entry = serde_json::from_str(lines.next().unwrap_or_default())?;
    // The last line may be half written.
    for call in lines.map_while(|line| serde_json::from_str::<Option<String>>(line).ok()) {
        entry.calls.extend(call);
        entry.count += 1;
    }
    Ok(Some(entry))
}
