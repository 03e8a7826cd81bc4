//! The record of a door that serves alone: a line on standard error, and a log for Lens if asked.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Context;
use common::text::shortened;
use jiff::Timestamp;
use lens::table::reading;
use lens::{Action, Body, Log, Outcome, Phase, Run, ToolCall};
use serde_json::Value;

use crate::door::Door;
use crate::fault::{Fault, Result};
use crate::say;

const LONGEST_SHOWN: usize = 200;
const CANCELLED: &str = "the client cancelled it, or left";

pub struct Record(Option<Log>);

/// Dropping it tells how a call has ended.
struct Entry<'a> {
    record: &'a Record,
    event: ToolCall,
    /// Its result, or why it is Blocked.
    ending: Result<Outcome, String>,
}

impl Record {
    pub fn new(folder: Option<&Path>, run: &str, rules: &Path) -> anyhow::Result<Self> {
        let Some(folder) = folder else { return Ok(Self(None)) };
        let path =
            folder.join(format!("{}-{run}.jsonl", Timestamp::now().strftime("%Y%m%dT%H%M%S")));
        let create = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let log = Log::new(
                File::options().write(true).create_new(true).mode(0o600).open(&path)?,
                run.into(),
            )?;
            let (command, policy) =
                (vec!["sandbox-door".into()], Some(rules.display().to_string()));
            log.append(Body::Run(Run { command, policy, ..Run::default() })).map(|_| log)
        };
        let log = create().with_context(|| format!("cannot write {}", path.display()))?;
        say(format!(
            "to see its log: {}",
            common::text::shell_words(&["sandbox", "lens", "--log", &path.to_string_lossy()])
        ));
        Ok(Self(Some(log)))
    }

    /// No log, no call.
    pub async fn call(&self, door: &Door, tool: &str, arguments: &Value) -> Result<String> {
        let mut entry = self.entry(tool, arguments);
        let admitted = door.admit(tool, arguments).await.and_then(|()| {
            let logged =
                self.write(Body::Tool(ToolCall { action: Action::Allowed, ..entry.event.clone() }));
            logged.map_err(|error| format!("the log cannot be written: {error}"))
        });
        let of = admitted
            .inspect_err(|reason| entry.ending = Err(reason.clone()))
            .map_err(Fault::blocked)?;
        entry.event.of = Some(of);
        entry.ending = Ok(Outcome { of, error: Some(CANCELLED.into()), ..Outcome::default() });
        let (answer, outcome) = door.answer(tool, arguments).await;
        let blocked = answer.as_ref().err().and_then(|fault| fault.blocked.clone());
        entry.ending = blocked.map_or(Ok(Outcome { of, ..outcome }), Err);
        answer
    }

    pub fn refuse(&self, tool: &str, arguments: &Value, reason: &str) {
        self.entry(tool, arguments).ending = Err(reason.into());
    }

    pub fn close(&self) {
        if let Some(log) = &self.0 {
            log.settle(true);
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
        let (server, tool) = (common::door::NAME.into(), shortened(tool.into(), LONGEST_SHOWN));
        let event = ToolCall {
            server,
            tool,
            arguments: Some(arguments.to_string()),
            ..ToolCall::default()
        };
        Entry { record: self, event, ending: Err(CANCELLED.into()) }
    }

    fn write(&self, body: Body) -> io::Result<u64> {
        self.0.as_ref().map_or(Ok(0), |log| log.append(body))
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let Self { record, event, ending } = self;
        let arguments = shortened(event.arguments.clone().unwrap_or_default(), LONGEST_SHOWN);
        let (action, how, body) = match ending.clone() {
            Ok(own) => ("Allowed", own.error.clone().or(reading(&own)), Body::Result(own)),
            Err(reason) => {
                let event = ToolCall { reason: Some(reason.clone()), ..event.clone() };
                ("Blocked", Some(reason), Body::Tool(event))
            }
        };
        say(common::text::escape(&format!(
            "{action}  {} {arguments}  {}",
            event.tool,
            how.unwrap_or_default()
        )));
        let _ = record.write(body);
    }
}
