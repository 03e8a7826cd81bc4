//! A worker's life: it reads its job, confines itself, does the job, and reports the result.

use std::io;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;

use super::confine::{ConfineError, confine};
use super::engine::thread_count;
use super::job::{Job, Purpose};
use super::task::Task;
use crate::fault::{Fault, Result};
use crate::report::{Answer, Report};
use crate::store::GuardedStore;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    System(#[from] Errno),
    #[error(transparent)]
    InvalidJob(#[from] serde_json::Error),
    #[error("the door has ended")]
    DoorEnded,
    #[error("the door cannot confine its engine: {cause}")]
    CannotConfine { cause: ConfineError },
}

/// `sandbox-door work`. Call this before the process has a second thread.
pub fn main() -> Result<(), StartError> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    // The signal never comes if the door had ended before `set_pdeathsig` was called.
    if std::os::unix::process::parent_id() != job.parent {
        return Err(StartError::DoorEnded);
    }
    Report::Done(do_job(job)).send();
    Ok(())
}

fn do_job(Job { rules_file, request, purpose, .. }: Job) -> Result<Answer> {
    let rules = rules_file.parse().map_err(Fault::failed)?;
    confine(&rules).map_err(|cause| Fault::failed(StartError::CannotConfine { cause }))?;
    let task = Task::check(&rules, request)?;
    let Purpose::Answer(allowance) = purpose else { return Ok(Answer::default()) };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(thread_count(&rules.limits))
        .enable_all()
        .build()?;
    let answer = runtime.block_on(task.answer(&Arc::new(GuardedStore::new(rules)), &allowance));
    // Dropping the runtime would wait for reads whose rows are no longer wanted.
    runtime.shutdown_background();
    answer
}
