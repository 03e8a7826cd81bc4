//! The steps of a call: it is counted, a worker answers it, and the answer's bytes are charged to
//! the ledger before they leave.

use std::time::Instant;

use common::text::truncate_chars;
use lens::Outcome;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::fault::{Fault, Result};
use crate::ledger::{Allowance, Ledger};
use crate::report::Answer;
use crate::rules::{Rules, RulesError, RulesFile};
use crate::tools::ToolRequest;
use crate::worker::{self, Job, Purpose};

/// Each worker may use the whole of `limits.memory`, so further calls wait for their turn.
const MAX_WORKERS: usize = 4;
/// In characters.
const MAX_ERROR_LEN: usize = 2000;

pub struct Door {
    pub rules: Rules,
    /// Each worker gets this text, and parses the rules for itself.
    rules_file: RulesFile,
    ledger: Ledger,
    worker_slots: Semaphore,
}

/// Whether a call may go on to [`Door::answer`].
#[must_use]
pub enum Admission {
    Admitted,
    Blocked { reason: String },
}

/// How a call has ended.
pub struct Reply {
    /// What the agent reads: the answer's JSON, or an error message.
    pub text: String,
    pub status: Status,
    /// What was read and returned, for the log.
    pub outcome: Outcome,
}

pub enum Status {
    Answered,
    Failed,
    /// `reason` is for the log, and may say more than the agent is told.
    Blocked {
        reason: String,
    },
}

impl Door {
    /// `run` is the id under which `limits.run_bytes` is counted.
    pub fn new(rules_file: RulesFile, run: String) -> Result<Self, RulesError> {
        let rules = rules_file.parse()?;
        let ledger = Ledger::new(&rules_file.path, run, rules.limits)?;
        Ok(Self { rules, rules_file, ledger, worker_slots: Semaphore::new(MAX_WORKERS) })
    }

    /// Counts a call, and makes every check that needs no data to be read. This is a step of its
    /// own so that the call can be logged as Allowed or Blocked before anything is read.
    pub async fn admit(&self, tool: &str, arguments: &Value) -> Admission {
        match self.check(tool, arguments).await {
            Err(fault) if fault.is_blocked() => {
                Admission::Blocked { reason: truncate_chars(fault.for_user(), MAX_ERROR_LEN) }
            }
            // `answer` will run into any other fault again, and charge for its message.
            _ => Admission::Admitted,
        }
    }

    /// Answers a call that [`Door::admit`] has admitted. Every check but the count is made again.
    pub async fn answer(&self, tool: &str, arguments: &Value) -> Reply {
        let started = Instant::now();
        let mut outcome = Outcome::default();
        let answer = self.find_answer(tool, arguments, &mut outcome).await;
        outcome.bytes_sent = arguments.to_string().len() as u64;
        outcome.bytes_received = match &answer {
            Ok(answer) => answer.json.len() as u64,
            Err(fault) if fault.is_blocked() => 0,
            // An error can quote a value, so it costs as much as an answer of its length.
            Err(fault) => message_for_agent(fault).len() as u64,
        };
        let answer = self.ledger.charge(outcome.bytes_received).and(answer);
        outcome.duration_ms = started.elapsed().as_millis() as u64;
        match answer {
            Ok(Answer { json, rows }) => {
                Reply { text: json, status: Status::Answered, outcome: Outcome { rows, ..outcome } }
            }
            Err(fault) => Reply::for_fault(&fault, outcome),
        }
    }

    /// Whether a listing of this root shows anything. This is for `sandbox-door check` and not for
    /// a client, because it is neither counted nor charged.
    pub async fn root_has_entries(&self, root: &str) -> Result<bool> {
        let request = ToolRequest::List { path: root.into(), cursor: None, limit: Some(1) };
        let purpose = Purpose::Answer(Allowance::UNLIMITED);
        let answer = self.run_worker(request, purpose, &mut Outcome::default()).await?;
        let page = serde_json::from_str::<Value>(&answer.json);
        Ok(page.is_ok_and(|page| !page["entries"][0].is_null()))
    }

    async fn check(&self, tool: &str, arguments: &Value) -> Result<()> {
        self.ledger.count_call()?;
        self.ledger.allowance()?;
        let request = ToolRequest::parse(tool, arguments)?;
        // Even the check runs in a worker, because it parses the agent's SQL.
        if !matches!(request, ToolRequest::Roots {}) {
            self.run_worker(request, Purpose::CheckOnly, &mut Outcome::default()).await?;
        }
        Ok(())
    }

    async fn find_answer(
        &self,
        tool: &str,
        arguments: &Value,
        outcome: &mut Outcome,
    ) -> Result<Answer> {
        let allowance = self.ledger.allowance()?;
        match ToolRequest::parse(tool, arguments)? {
            ToolRequest::Roots {} => Ok(self.roots(&allowance).into()),
            request => self.run_worker(request, Purpose::Answer(allowance), outcome).await,
        }
    }

    async fn run_worker(
        &self,
        request: ToolRequest,
        purpose: Purpose,
        outcome: &mut Outcome,
    ) -> Result<Answer> {
        let _slot = self.worker_slots.acquire().await;
        let rules_file = self.rules_file.clone();
        let job = Job { parent: std::process::id(), rules_file, request, purpose };
        worker::run(&job, &self.rules.limits, outcome).await
    }

    /// The answer of the tool `roots`. It leaves out where each root is, which no agent may learn.
    fn roots(&self, allowance: &Allowance) -> Value {
        let roots = self.rules.enabled_roots();
        let roots = roots.map(|(name, root)| json!({"name": name, "kind": root.location.kind()}));
        let limits = &self.rules.limits;
        json!({
            "roots": Vec::from_iter(roots),
            "limits": {
                "rows": limits.rows,
                "call_bytes": limits.call_bytes,
                "calls_per_minute": limits.calls_per_minute,
                "objects": limits.objects,
                "seconds": limits.time.as_secs_f64(),
                "bytes_left_in_run": allowance.left_in_run,
                "bytes_left_today": allowance.left_today,
            },
        })
    }
}

impl Reply {
    /// The reply to a call that has ended in `fault`, after reading what `outcome` lists.
    pub fn for_fault(fault: &Fault, outcome: Outcome) -> Self {
        let status = if fault.is_blocked() {
            let mut reason = fault.for_user();
            // A Blocked event has no `result` event to list the objects in, so its reason does.
            if let Some(objects) = lens::table::objects_read(&outcome) {
                reason += &format!("; it had {objects}");
            }
            Status::Blocked { reason }
        } else {
            Status::Failed
        };
        let text = message_for_agent(fault);
        Self { outcome: Outcome { error: Some(text.clone()), ..outcome }, text, status }
    }
}

fn message_for_agent(fault: &Fault) -> String {
    truncate_chars(fault.to_string(), MAX_ERROR_LEN)
}
