//! Logs the calls of a standalone door, which has no gateway to log them.
//!
//! Each call gets a line on standard error. With `serve --log`, it also gets the same events as in
//! a run's log, in a file that `sandbox lens` can show.

use std::fmt::Display;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use common::text::{escape, shell_words, truncate_chars};
use jiff::Timestamp;
use lens::{Action, Body, Log, Outcome, Phase, Run, ToolCall};
use serde_json::Value;

use crate::console::say;
use crate::door::{Admission, Door, Reply, Status};
use crate::fault::Fault;

/// How many characters of a tool's name are logged, and how many of its arguments are printed.
const MAX_SHOWN_LEN: usize = 200;
const CANCELLED: &str = "the client cancelled it, or left";

pub struct CallLog {
    file: Option<Log>,
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot write {}: {cause}", .path.display())]
    CannotCreate { path: PathBuf, cause: io::Error },
    #[error("the log cannot be written: {cause}")]
    CannotAppend { cause: io::Error },
}

/// A call that is under way. Its ending is logged in `Drop`, so that a cancelled call has one too.
struct Entry<'a> {
    call_log: &'a CallLog,
    event: ToolCall,
    /// What is logged if the entry is dropped now.
    ending: Ending,
}

enum Ending {
    Allowed(Outcome),
    Blocked { reason: String },
}

impl CallLog {
    /// With a `folder`, creates a new log file there, and tells the user how to view it.
    pub fn new(folder: Option<&Path>, run: &str, rules_path: &Path) -> Result<Self, LogError> {
        let Some(folder) = folder else { return Ok(Self { file: None }) };
        let path =
            folder.join(format!("{}-{run}.jsonl", Timestamp::now().strftime("%Y%m%dT%H%M%S")));
        let create = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            let log = Log::new(file, run.into())?;
            log.append(Body::Run(Run {
                command: vec!["sandbox-door".into()],
                policy: Some(rules_path.display().to_string()),
                ..Run::default()
            }))?;
            Ok(log)
        };
        let log = create().map_err(|cause| LogError::CannotCreate { path: path.clone(), cause })?;
        let command = shell_words(&["sandbox", "lens", "--log", &path.to_string_lossy()]);
        say(format!("to see its log: {command}"));
        Ok(Self { file: Some(log) })
    }

    /// Has the door admit and answer a call, and logs both steps.
    pub(super) async fn call(&self, door: &Door, tool: &str, arguments: &Value) -> Reply {
        let mut entry = self.entry(tool, arguments);
        let reply = match door.admit(tool, arguments).await {
            Admission::Blocked { reason } => {
                Reply::for_fault(&Fault::Blocked { reason }, Outcome::default())
            }
            Admission::Admitted => match entry.log_allowed() {
                Ok(()) => door.answer(tool, arguments).await,
                // Nothing may be read unlogged.
                Err(error) => Reply::for_fault(&Fault::blocked(error), Outcome::default()),
            },
        };
        entry.ending = match &reply.status {
            Status::Blocked { reason } => Ending::Blocked { reason: reason.clone() },
            Status::Answered | Status::Failed => Ending::Allowed(reply.outcome.clone()),
        };
        reply
    }

    /// Logs a call that is refused before the door sees it.
    pub(super) fn log_blocked(&self, tool: &str, arguments: &Value, reason: &dyn Display) {
        self.entry(tool, arguments).ending = Ending::Blocked { reason: reason.to_string() };
    }

    /// Writes the event that ends the log.
    pub(super) fn close(&self) {
        if let Some(log) = &self.file {
            log.flush_all_repeats();
            let end = Run {
                phase: Phase::End,
                exit: Some(0),
                calls: Some(log.calls()),
                ..Run::default()
            };
            let _ = log.append(Body::Run(end));
        }
    }

    fn entry(&self, tool: &str, arguments: &Value) -> Entry<'_> {
        let event = ToolCall {
            server: common::door::NAME.into(),
            tool: truncate_chars(tool.into(), MAX_SHOWN_LEN),
            arguments: Some(arguments.to_string()),
            ..ToolCall::default()
        };
        Entry { call_log: self, event, ending: Ending::Blocked { reason: CANCELLED.into() } }
    }

    /// Returns the event's `seq`.
    fn append(&self, body: Body) -> io::Result<u64> {
        self.file.as_ref().map_or(Ok(0), |log| log.append(body))
    }
}

impl Entry<'_> {
    fn log_allowed(&mut self) -> Result<(), LogError> {
        let allowed = ToolCall { action: Action::Allowed, ..self.event.clone() };
        let appended = self.call_log.append(Body::Tool(allowed));
        self.event.of = Some(appended.map_err(|cause| LogError::CannotAppend { cause })?);
        self.ending =
            Ending::Allowed(Outcome { error: Some(CANCELLED.into()), ..Outcome::default() });
        Ok(())
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let Self { call_log, event, ending } = self;
        let (label, detail, body) = match ending {
            Ending::Allowed(outcome) => {
                let detail = outcome.error.clone().or_else(|| lens::table::door_summary(outcome));
                let outcome = Outcome { of: event.of.unwrap_or_default(), ..outcome.clone() };
                ("Allowed", detail.unwrap_or_default(), Body::Result(outcome))
            }
            Ending::Blocked { reason } => {
                let blocked = ToolCall {
                    action: Action::Blocked,
                    reason: Some(reason.clone()),
                    ..event.clone()
                };
                ("Blocked", reason.clone(), Body::Tool(blocked))
            }
        };
        let arguments = truncate_chars(event.arguments.clone().unwrap_or_default(), MAX_SHOWN_LEN);
        // `say` keeps line breaks, and with one an agent could forge a second line.
        say(escape(&format!("{label}  {} {arguments}  {detail}", event.tool)));
        let _ = call_log.append(body);
    }
}
