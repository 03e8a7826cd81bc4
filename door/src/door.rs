//! A call's way: counted, answered by a worker, and charged before it leaves.

use std::time::Instant;

use lens::Outcome;
use serde_json::{json, Value};
use tokio::sync::Semaphore;

use crate::fault::{Fault, Result};
use crate::ledger::{Ledger, Room};
use crate::question::Question;
use crate::rules::{Location, Rules, Service, Source};
use crate::worker::{start, Answer};

/// Each may take the whole limit on memory. Other calls wait.
const MOST_WORKERS: usize = 4;
const LONGEST_ERROR: usize = 2000;

pub struct Door {
    source: Source,
    pub rules: Rules,
    ledger: Ledger,
    workers: Semaphore,
}

impl Door {
    pub fn new(source: Source, run: String) -> anyhow::Result<Self> {
        let rules = source.rules()?;
        let ledger = Ledger::new(&source.path, run, rules.limits)?;
        Ok(Self { source, rules, ledger, workers: Semaphore::new(MOST_WORKERS) })
    }

    /// Counts a call, and says why it is blocked, as far as that shows with nothing read.
    pub async fn admit(&self, tool: &str, arguments: &Value) -> Result<(), String> {
        let check = async {
            self.ledger.count_call()?;
            self.ledger.room()?;
            match Question::parse(tool, arguments)? {
                Question::Roots {} => Ok(()),
                question => self.work(question, None, &mut Outcome::default()).await.map(drop),
            }
        };
        // The call itself will meet any other fault, and be charged for its words.
        check.await.or_else(|fault: Fault| fault.blocked.map_or(Ok(()), |own| Err(shortened(own))))
    }

    /// For a call that [`Door::admit`] has let through. It checks all again but the count.
    pub async fn answer(&self, tool: &str, arguments: &Value) -> (Result<String>, Outcome) {
        let (started, mut record) = (Instant::now(), Outcome::default());
        let work = async {
            let room = self.ledger.room()?;
            match Question::parse(tool, arguments)? {
                Question::Roots {} => {
                    Ok(Answer { text: self.roots(&room).to_string(), rows: None })
                }
                question => self.work(question, Some(room), &mut record).await,
            }
        };
        let answer = work.await.map_err(|fault| Fault { words: shortened(fault.words), ..fault });
        // An error can quote a value, so it costs what an answer of its length does.
        let bytes = match &answer {
            Ok(answer) => answer.text.len() as u64,
            Err(Fault { words, blocked: None }) => words.len() as u64,
            Err(_) => 0,
        };
        let mut answer = self.ledger.charge(bytes).and(answer);
        // A Blocked event has no result to name them.
        if let Err(Fault { blocked: Some(reason), .. }) = &mut answer {
            reason.extend(lens::table::objects(&record).map(|names| format!("; it had {names}")));
        }
        record.rows = answer.as_ref().ok().and_then(|own| own.rows);
        record.error = answer.as_ref().err().map(|fault| fault.words.clone());
        record.bytes_sent = arguments.to_string().len() as u64;
        (record.bytes_received, record.duration_ms) = (bytes, started.elapsed().as_millis() as u64);
        (answer.map(|own| own.text), record)
    }

    /// Whether a root shows anything. It counts for nothing, so it is not for a client.
    pub async fn try_root(&self, name: &str) -> Result<bool> {
        let room = Room { bytes: u64::MAX, limit: String::new(), left_in_run: 0, left_today: 0 };
        let question = Question::List { path: name.into(), cursor: None, limit: Some(1) };
        let answer = self.work(question, Some(room), &mut Outcome::default()).await?;
        Ok(serde_json::from_str(&answer.text)
            .is_ok_and(|page: Value| !page["entries"][0].is_null()))
    }

    async fn work(
        &self,
        question: Question,
        room: Option<Room>,
        record: &mut Outcome,
    ) -> Result<Answer> {
        let _place = self.workers.acquire().await;
        start::run(&self.source, &self.rules.limits, question, room, record).await
    }

    /// Where a root lies is not the agent's to know.
    fn roots(&self, room: &Room) -> Value {
        let roots = self.rules.open_roots().map(|(name, root)| {
            let kind = match &root.location {
                Location::Local(_) => "local",
                Location::Cloud(bucket) if bucket.service == Service::S3 => "s3",
                Location::Cloud(bucket) if bucket.service == Service::Gcs => "gcs",
                Location::Cloud(_) => "azure",
            };
            json!({"name": name, "kind": kind})
        });
        let limits = &self.rules.limits;
        json!({
            "roots": Vec::from_iter(roots),
            "limits": {
                "rows": limits.rows,
                "call_bytes": limits.call_bytes,
                "calls_per_minute": limits.calls_per_minute,
                "objects": limits.objects,
                "seconds": limits.time.as_secs_f64(),
                "bytes_left_in_run": room.left_in_run,
                "bytes_left_today": room.left_today,
            },
        })
    }
}

fn shortened(words: String) -> String {
    common::text::shortened(words, LONGEST_ERROR)
}
