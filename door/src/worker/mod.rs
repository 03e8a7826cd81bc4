//! The process that answers one question.
//!
//! The engine counts only part of its memory, cannot be stopped within a function, and parses files
//! that an agent may have written. A process can be bounded, killed and confined.

mod confine;
mod engine;
mod exact;
mod rows;
mod sql;
pub mod start;
mod tools;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::ensure;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, Result};
use crate::ledger::Room;
use crate::question::Question;
use crate::rules::{Limits, Source};
use crate::store::Fence;
use tools::Task;

const MOST_THREADS: usize = 8;
const MEMORY_A_THREAD: u64 = 128_000_000;

/// A worker's standard input.
#[derive(Serialize, Deserialize)]
pub struct Job {
    parent: u32,
    source: Source,
    question: Question,
    /// `None` asks only whether the rules allow it.
    room: Option<Room>,
}

/// A line of its standard output. What it reads is told at once, as it may be killed.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Object(String),
    Bytes(u64),
    Done(Result<Answer>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// JSON.
    pub text: String,
    pub rows: Option<u64>,
}

pub fn main() -> anyhow::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    ensure!(std::os::unix::process::parent_id() == job.parent, "the door has ended");
    Report::Done(work(job)).send();
    Ok(())
}

fn work(Job { source, question, room, .. }: Job) -> Result<Answer> {
    let rules = source.rules().map_err(Fault::failed)?;
    confine::confine(&rules)
        .map_err(|why| Fault::failed(format!("the door cannot confine its engine: {why}")))?;
    let task = Task::new(&rules, question)?;
    let Some(room) = room else { return Ok(Answer::default()) };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads(&rules.limits))
        .enable_all()
        .build()?;
    let answer = runtime.block_on(task.answer(&Arc::new(Fence::new(rules)), &room));
    // What is still being read is no longer wanted.
    runtime.shutdown_background();
    answer
}

fn threads(limits: &Limits) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.min((limits.memory / MEMORY_A_THREAD) as usize).clamp(1, MOST_THREADS)
}

fn out_of_memory(limits: &Limits) -> Fault {
    let limit = limits.for_each_call("memory", "sort, join or group fewer rows or columns");
    Fault::blocked(format!("it was stopped at {limit}"))
}

impl Report {
    /// If the door is gone, so is this process in a moment.
    pub fn send(&self) {
        let mut out = BufWriter::new(io::stdout().lock());
        let _ = serde_json::to_writer(&mut out, self);
        let _ = out.write_all(b"\n").and_then(|()| out.flush());
    }
}
