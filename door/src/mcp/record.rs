//! The record of a door that serves alone: a line on standard error, and a log for Lens if asked.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Context;
use jiff::Timestamp;
use lens::{Action, Body, Log, Outcome, Phase, Run, ToolCall};
use serde_json::Value;

use crate::door::Door;
use crate::fault::{Fault, Result};
use crate::say;

pub struct Record(Option<Log>);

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
            lens::shell_words(&["sandbox", "lens", "--log", &path.to_string_lossy()])
        ));
        Ok(Self(Some(log)))
    }

    /// No log, no call.
    pub async fn call(&self, door: &Door, tool: &str, arguments: &Value) -> Result<String> {
        let (server, json) = (common::door::NAME.into(), arguments.to_string());
        let brief = format!("{tool} {}", lens::table::shortened(json.clone(), 200));
        let event =
            ToolCall { server, tool: tool.into(), arguments: Some(json), ..ToolCall::default() };
        let block = |reason: &str, of| {
            say(lens::escape(&format!("Blocked  {brief}  ({reason})")));
            let _ = self.write(Body::Tool(ToolCall {
                reason: Some(reason.into()),
                of,
                ..event.clone()
            }));
        };
        let admitted = door.admit(tool, arguments).await.and_then(|()| {
            let logged =
                self.write(Body::Tool(ToolCall { action: Action::Allowed, ..event.clone() }));
            logged.map_err(|error| format!("the log cannot be written: {error}"))
        });
        let of = admitted.inspect_err(|reason| block(reason, None)).map_err(Fault::blocked)?;
        let (answer, outcome) = door.answer(tool, arguments).await;
        if let Err(Fault { blocked: Some(reason), .. }) = &answer {
            block(reason, Some(of));
        } else {
            let how = outcome.error.clone().or(lens::table::reading(&outcome)).unwrap_or_default();
            say(lens::escape(format!("Allowed  {brief}  {how}").trim_end()));
            let _ = self.write(Body::Result(Outcome { of, ..outcome }));
        }
        answer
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

    fn write(&self, body: Body) -> io::Result<u64> {
        self.0.as_ref().map_or(Ok(0), |log| log.append(body))
    }
}
