//! The one queue of all runs: `approvals/ID.json` in the state.
//!
//! The file has the question on its first line, and a line for each repeat with that repeat's call.
//! An answer renames the file to `ID.ANSWER-N`, where the person has seen the first `N` lines. A run
//! withdraws its question by removing the file. Only one of these can succeed, and a run that is
//! suspended can still be answered.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use common::paths;
use common::state::{self, State};
use common::text::shown;
use jiff::Timestamp;
use policy::PolicyFile;
use serde::{Deserialize, Serialize};

use super::{Answer, Question};

const WAITING: &str = "json";
const MOST_COUNTED: usize = 9999;
/// Later lines are only counted, so their calls are never shown.
const MAX_LISTED: usize = 200;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub id: String,
    pub run: String,
    pub command: Vec<String>,
    #[serde(with = "common::any_path::optional")]
    pub workspace: Option<PathBuf>,
    /// Where "always" is kept.
    pub policy: Option<PolicyFile>,
    pub time: Timestamp,
    pub expires: Timestamp,
    /// How often it has been asked. In the file, each line after the first counts one more.
    pub count: usize,
    /// The calls that Allow once sends, with repeats.
    #[serde(default)]
    pub calls: Vec<String>,
    #[serde(flatten)]
    pub question: Question,
}

/// A run's hold on its question. The lock on the file tells readers that the run is alive.
pub struct Slip {
    file: File,
    path: PathBuf,
    count: usize,
}

/// An answer, and how many lines of the question it is about.
#[derive(Clone, Copy)]
pub struct Reply {
    pub answer: Answer,
    pub seen: usize,
}

impl Entry {
    pub fn seconds_left(&self) -> i64 {
        self.expires.duration_since(Timestamp::now()).as_secs().max(0)
    }
}

impl Slip {
    pub fn post(state: &State, entry: &Entry) -> Result<Self> {
        state::create_private(&state.approvals())?;
        let path = state.approvals().join(&entry.id).with_extension(WAITING);
        let draft = path.with_extension("");
        let file = OpenOptions::new().append(true).create_new(true).mode(0o600).open(&draft)?;
        let write = || -> Result<_> {
            file.lock()?;
            (&file).write_all(&serde_json::to_vec(entry)?)?;
            Ok(fs::rename(&draft, &path)?)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        Ok(Self { file, path, count: 0 })
    }

    /// Adds an asker, and returns the index of its line. The first asker's is the question itself.
    pub fn add(&mut self, call: Option<&str>) -> usize {
        self.count += 1;
        let call = call.filter(|_| self.count <= MAX_LISTED);
        if (2..=MOST_COUNTED).contains(&self.count) {
            let _ = self.file.write_all(format!("\n{}", serde_json::Value::from(call)).as_bytes());
        }
        self.count - 1
    }

    /// Takes the answer, if one has come.
    pub fn answer(&self) -> Option<Reply> {
        let take = |path: PathBuf| {
            let (word, seen) = path.extension()?.to_str()?.split_once('-')?;
            let answer = Answer::ALL.into_iter().find(|answer| answer.word() == word)?;
            fs::remove_file(&path)
                .ok()
                .and(Some(Reply { answer, seen: MAX_LISTED.min(seen.parse().ok()?) }))
        };
        paths::entries(self.path.parent()?)
            .filter(|path| path.file_stem() == self.path.file_stem())
            .find_map(take)
    }

    /// Takes the question away, and gives the answer that came just before.
    pub fn withdraw(&self) -> Option<Reply> {
        let _ = fs::remove_file(&self.path);
        self.answer()
    }
}

/// Oldest first. What a killed run has left is removed.
pub fn waiting(state: &State) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for path in paths::entries(state.approvals()).filter(|path| path.extension().is_some()) {
        entries.extend(read(&path).with_context(|| format!("cannot read {}", shown(&path)))?);
    }
    entries.retain(|entry| Timestamp::now() < entry.expires);
    entries.sort_by_key(|entry| entry.time);
    Ok(entries)
}

pub fn find(state: &State, start: &str) -> Result<Entry> {
    let mut found = waiting(state)?;
    found.retain(|entry| !start.is_empty() && entry.id.starts_with(start));
    ensure!(found.len() < 2, "more than one question starts with {start:?}: give more of the id");
    found.pop().with_context(|| gone(start))
}

pub(crate) fn put(state: &State, entry: &Entry, Reply { answer, seen }: Reply) -> Result<()> {
    let path = state.approvals().join(&entry.id);
    match fs::rename(
        path.with_extension(WAITING),
        path.with_extension(format!("{}-{seen}", answer.word())),
    ) {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(gone(&entry.id)),
        renamed => renamed.with_context(|| format!("cannot write {}", shown(&path))),
    }
}

fn read(path: &Path) -> Result<Option<Entry>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    if file.try_lock_shared().is_ok() {
        let _ = fs::remove_file(path);
        return Ok(None);
    } else if path.extension() != Some(WAITING.as_ref()) {
        return Ok(None);
    }
    let text = std::io::read_to_string(file)?;
    let mut lines = text.lines();
    let mut entry: Entry = serde_json::from_str(lines.next().unwrap_or_default())?;
    // The last line may be half written.
    for call in lines.map_while(|line| serde_json::from_str::<Option<String>>(line).ok()) {
        entry.calls.extend(call);
        entry.count += 1;
    }
    Ok(Some(entry))
}

fn gone(id: &str) -> String {
    format!(
        "no question {id:?} waits: it may have been answered, or have run out of time; `sandbox approve` lists those that do"
    )
}
