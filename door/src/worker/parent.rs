//! The door's side of a worker: starts the process, reads its reports, and kills it on time.

use std::io;
use std::process::Stdio;

use lens::Outcome;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::timeout;

use super::job::Job;
use crate::environment::TOKEN_VARIABLE;
use crate::fault::{Fault, Result};
use crate::report::{Answer, Report};
use crate::rules::{Limit, LimitRefusal, Limits};

/// One event of the log names at most this many objects, and only counts the rest.
const MAX_LOGGED_OBJECTS: usize = 100;
/// How much of a crashed worker's standard error is searched for the cause.
const MAX_STDERR_BYTES: u64 = 16 << 10;

#[derive(Debug, thiserror::Error)]
enum WorkerError {
    #[error("the engine cannot start: {cause}")]
    CannotStart { cause: io::Error },
    #[error("the engine has no pipes")]
    NoPipes,
    #[error("the engine has crashed: a file is damaged, or the query nests too deeply")]
    Crashed,
}

/// Runs a job in a new worker, and adds what the worker reads to `outcome`. Dropping the future
/// kills the worker.
pub async fn run(job: &Job, limits: &Limits, outcome: &mut Outcome) -> Result<Answer> {
    let mut worker = Command::new("/proc/self/exe")
        .arg0("sandbox-door")
        .arg("work")
        .env_remove(TOKEN_VARIABLE)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|cause| Fault::failed(WorkerError::CannotStart { cause }))?;
    let answer = timeout(limits.time, communicate(&mut worker, job, limits, outcome)).await;
    // This waits until the worker is gone, so its memory is free before the next one starts.
    worker.kill().await?;
    answer.unwrap_or_else(|_| Err(LimitRefusal::Stopped(Limit::Time(limits.time)).into()))
}

async fn communicate(
    worker: &mut Child,
    job: &Job,
    limits: &Limits,
    outcome: &mut Outcome,
) -> Result<Answer> {
    let (Some(mut stdin), Some(stdout), Some(stderr)) =
        (worker.stdin.take(), worker.stdout.take(), worker.stderr.take())
    else {
        return Err(Fault::failed(WorkerError::NoPipes));
    };
    stdin.write_all(&serde_json::to_vec(job).map_err(Fault::failed)?).await?;
    drop(stdin);

    let mut lines = BufReader::with_capacity(64 << 10, stdout).lines();
    while let Some(line) = lines.next_line().await?
        && let Ok(report) = serde_json::from_str(&line)
    {
        match report {
            Report::Done(answer) => return answer,
            Report::BytesRead(count) => *outcome.bytes_read.get_or_insert(0) += count,
            Report::ObjectOpened(path) if outcome.objects.len() < MAX_LOGGED_OBJECTS => {
                outcome.objects.push(path);
            }
            Report::ObjectOpened(_) => *outcome.more_objects.get_or_insert(0) += 1,
        }
    }
    if ran_out_of_memory(stderr).await? {
        Err(LimitRefusal::Stopped(Limit::Memory(limits.memory)).into())
    } else {
        Err(Fault::failed(WorkerError::Crashed))
    }
}

/// Whether a crashed worker could not allocate memory, or could not spawn a thread for lack of it.
/// Standard error is only searched and never passed on, because a panic's message can quote data.
async fn ran_out_of_memory(stderr: ChildStderr) -> io::Result<bool> {
    let mut bytes = Vec::new();
    stderr.take(MAX_STDERR_BYTES).read_to_end(&mut bytes).await?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.contains("memory allocation of") || text.contains("spawn"))
}
