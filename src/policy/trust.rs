//! A workspace's policy counts only as the user last saw it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Files, Policy, Untrusted};
use crate::message::{plural, say, shown, warn};
use crate::project::Project;
use crate::state::{self, State};
use crate::{any_path, paths, trail};

const VERSION: u32 = 1;

/// `trust/KEY.json`: the text of a policy and of each file that it names.
#[derive(Serialize, Deserialize)]
struct Record {
    v: u32,
    /// By path, as [`any_path`] writes it.
    files: BTreeMap<String, String>,
}

/// A workspace's policy as it is now, beside the trusted copy.
pub struct Review {
    /// Empty if there is no file.
    pub policy: Policy,
    path: PathBuf,
    record: PathBuf,
    trusted: Files,
}

pub(super) fn load(project: &Project, path: &Path, untrusted: Untrusted) -> Result<Policy> {
    let review = Review::new(project, path)?;
    if review.is_trusted() {
        return Ok(review.policy);
    }
    let problem = review.problem();
    if untrusted == Untrusted::Warn {
        warn(format!("{problem}, so a run will not use it until you run: sandbox policy trust"));
    } else if untrusted == Untrusted::Ask && io::stdin().is_terminal() && io::stderr().is_terminal()
    {
        say(format!("{problem}\n{}", review.changes()));
        let is_missing = review.policy.files.is_empty();
        let question = if is_missing { "Go on without it? [y/N] " } else { "Trust it? [y/N] " };
        ensure!(confirm(question)?, "not trusted, so nothing was run");
        review.accept(&project.state)?;
    } else if review.policy.files.is_empty() {
        bail!("{problem}\nrestore it, or go on without it after: sandbox policy trust");
    } else {
        bail!("{problem}\nread it, then accept it with: sandbox policy trust");
    }
    Ok(review.policy)
}

impl Review {
    /// Each file is read once, so the bytes that are compared are the bytes that are used.
    pub fn new(project: &Project, path: &Path) -> Result<Self> {
        let policy = match paths::exists(path) {
            true => Policy::from_file(project, path, Files::new())?,
            false => Policy::default(),
        };
        let record = project.state.trust_record(path);
        let trusted = read_record(&record).with_context(|| {
            format!("cannot read {}; remove it, and trust the policy again", shown(&record))
        })?;
        Ok(Self { policy, path: path.to_owned(), record, trusted })
    }

    pub fn is_trusted(&self) -> bool {
        self.policy.files == self.trusted
    }

    pub fn accept(&self, state: &State) -> Result<()> {
        remember(&self.record, &self.policy.files)?;
        note(state, &self.path, &self.policy.files);
        Ok(())
    }

    /// Each file that differs from the trusted copy, with its changes marked; of certificates, only
    /// that they differ. It is shown whole, as a line means nothing without its table and its key.
    pub fn changes(&self) -> String {
        let mut report = String::new();
        let all: BTreeSet<_> = self.policy.files.keys().chain(self.trusted.keys()).collect();
        for path in
            all.into_iter().filter(|path| self.policy.files.get(*path) != self.trusted.get(*path))
        {
            let [old, new] = [&self.trusted, &self.policy.files]
                .map(|files| String::from_utf8_lossy(files.get(path).map_or(&[], Vec::as_slice)));
            let _ = writeln!(report, "\n{}:", shown(path));
            if path != &self.path && path.extension().is_none_or(|kind| kind != "toml") {
                report += if new.is_empty() {
                    "- no longer trusted as a CA\n"
                } else {
                    "+ new certificates to trust as a CA\n"
                };
                continue;
            }
            let [old, new] = [&old, &new]
                .map(|text| text.trim_start_matches('\u{feff}').lines().collect::<Vec<_>>());
            let diff = similar::TextDiff::configure()
                .timeout(std::time::Duration::from_secs(1))
                .diff_slices(&old, &new);
            let mut changed = 0;
            for change in diff.iter_all_changes() {
                changed += u64::from(change.tag() != similar::ChangeTag::Equal);
                let _ =
                    writeln!(report, "{} {}", change.tag(), change.value().replace('\t', "    "));
            }
            let _ = match changed {
                0 if new.is_empty()
                    && !(self.trusted.contains_key(path)
                        && self.policy.files.contains_key(path)) =>
                {
                    writeln!(report, "(it is empty, so it grants nothing)")
                }
                0 => writeln!(report, "(only its line endings or its byte-order mark differ)"),
                _ => writeln!(report, "({} added or removed)", plural(changed, "line")),
            };
        }
        report
    }

    fn problem(&self) -> String {
        let what = match (self.trusted.is_empty(), self.policy.files.is_empty()) {
            (true, _) => "is not trusted yet",
            (_, true) => "was trusted, and has gone missing",
            _ if self.trusted.get(&self.path) == self.policy.files.get(&self.path) => {
                "names a file that has changed since you trusted it"
            }
            _ => "has changed since you trusted it",
        };
        format!("{} {what}", shown(&self.path))
    }
}

/// Puts in the trail that a policy is trusted as `files` have it.
pub fn note(state: &State, policy: &Path, files: &Files) {
    let digest = files.get(policy).map(|bytes| ring::digest::digest(&ring::digest::SHA256, bytes));
    let detail = digest
        .map_or("forgotten, as it is gone".into(), |own| format!("sha256 {}", hex::encode(own)));
    trail::note(state, "trust", &policy.to_string_lossy(), &detail);
}

/// Makes `files` the trusted copy in the record at `place`.
pub fn remember(place: &Path, files: &Files) -> Result<()> {
    let context = || format!("cannot write {}", shown(place));
    if files.is_empty() {
        return std::fs::remove_file(place).with_context(context);
    }
    let text = |(path, bytes): (&PathBuf, &Vec<u8>)| {
        Ok((any_path::encode(path), String::from_utf8(bytes.clone())?))
    };
    let record = Record { v: VERSION, files: files.iter().map(text).collect::<Result<_>>()? };
    state::create_private(place.parent().unwrap_or(place))?;
    paths::replace(place, &serde_json::to_vec(&record).with_context(context)?, 0o600)
        .with_context(context)
}

fn read_record(path: &Path) -> Result<Files> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Files::new()),
        bytes => bytes?,
    };
    let record: Record = serde_json::from_slice(&bytes)?;
    ensure!(record.v <= VERSION, "a newer version of sandbox wrote it");
    Ok(record
        .files
        .into_iter()
        .map(|(path, text)| (any_path::decode(&path), text.into_bytes()))
        .collect())
}

pub fn confirm(question: &str) -> Result<bool> {
    // An earlier sandbox can make a terminal type, by asking it a question. That is no answer.
    nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH)?;
    io::stderr().write_all(question.as_bytes())?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
