//! The door's side of a worker: starts it, hears it, and ends it in time.

use std::process::Stdio;

use lens::Outcome;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use crate::fault::{Fault, Result};
use crate::ledger::Room;
use crate::question::Question;
use crate::rules::{Limits, Source};
use super::{out_of_memory, Answer, Job, Report};

/// For one event of the log.
const MOST_NAMED: usize = 100;
/// Of its standard error, which is only searched: a panic can quote data.
const MOST_HEARD: u64 = 16 << 10;

/// Notes in `record` what it reads. Dropping the future kills it.
pub async fn run(
    source: &Source,
    limits: &Limits,
    question: Question,
    room: Option<Room>,
    record: &mut Outcome,
) -> Result<Answer> {
    let job = Job { parent: std::process::id(), source: source.clone(), question, room };
    let mut command = Command::new("/proc/self/exe");
    command.arg0("sandbox-door").arg("work").kill_on_drop(true).env_remove(crate::mcp::TOKEN);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.spawn().map_err(|error| Fault::from(error).within("the engine cannot start"))?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut input, output), complaints) =
        pipes.ok_or(Fault::failed("the engine has no pipes"))?;
    let talk = async {
        input.write_all(&serde_json::to_vec(&job).map_err(Fault::failed)?).await?;
        drop(input);
        let mut lines = BufReader::with_capacity(64 << 10, output).lines();
        while let Some(line) = lines.next_line().await?
            && let Ok(report) = serde_json::from_str(&line)
        {
            match report {
                Report::Done(answer) => return answer,
                Report::Bytes(count) => *record.bytes_read.get_or_insert(0) += count,
                Report::Object(path) if record.objects.len() < MOST_NAMED => {
                    record.objects.push(path)
                }
                Report::Object(_) => *record.more_objects.get_or_insert(0) += 1,
            }
        }
        let mut said = Vec::new();
        complaints.take(MOST_HEARD).read_to_end(&mut said).await?;
        let said = String::from_utf8_lossy(&said);
        Err(match ["memory allocation of", "spawn"].iter().any(|words| said.contains(words)) {
            true => out_of_memory(limits),
            false => Fault::failed(
                "the engine has crashed: a file is damaged, or the query nests too deeply",
            ),
        })
    };
    let answer = timeout(limits.time, talk).await;
    // It is gone, with its memory, before another takes its place.
    child.kill().await?;
    answer.unwrap_or_else(|_| {
        let limit = limits.for_each_call("time", "read fewer files or columns");
        Err(Fault::blocked(format!("it was stopped at {limit}")))
    })
}
