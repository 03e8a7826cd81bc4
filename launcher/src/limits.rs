//! Limits on memory and processes by rlimit, for machines that delegate no cgroup.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::error::{Cause, Error, StepContext};
use crate::layer::Layer;
use crate::plan::Limits;
use crate::remedy::Remedy;
use crate::step::Step;

/// Fails if a limit would have no effect. Returns the layers that the limits will add.
pub(crate) fn check(limits: &Limits) -> Result<Vec<Layer>, Error> {
    if limits.processes.is_some() && is_exempt_from_process_limit().step(Step::LimitProcesses)? {
        let error = Error::new(Step::LimitProcesses, Cause::RootIgnoresRlimits);
        return Err(error.with_remedy(Remedy::RunAsOrdinaryUser));
    }
    let mut layers = Vec::new();
    layers.extend(limits.time.map(|_| Layer::TimeLimit));
    layers.extend(limits.memory.map(|_| Layer::MemoryRlimit));
    layers.extend(limits.processes.map(|_| Layer::ProcessRlimit));
    Ok(layers)
}

/// Sets the rlimits. It runs in the command's process, between fork and exec.
pub(crate) fn impose(limits: &Limits) -> nix::Result<()> {
    if let Some(bytes) = limits.memory {
        // A limit on address space would stop node and the JVM, which reserve far more than they use.
        lower(Resource::RLIMIT_DATA, bytes)?;
    }
    if let Some(count) = limits.processes {
        // The kernel counts pid 1 too.
        lower(Resource::RLIMIT_NPROC, count.saturating_add(1))?;
    }
    Ok(())
}

fn lower(resource: Resource, max: u64) -> nix::Result<()> {
    let (soft, hard) = getrlimit(resource)?;
    setrlimit(resource, soft.min(max), hard.min(max))
}

/// The kernel exempts the host's root user from `RLIMIT_NPROC`, whatever uid that user has in this
/// namespace. So this tries to start a thread under a limit of zero.
fn is_exempt_from_process_limit() -> nix::Result<bool> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NPROC)?;
    setrlimit(Resource::RLIMIT_NPROC, 0, hard)?;
    let is_exempt = std::thread::Builder::new().spawn(|| ()).map(|thread| thread.join()).is_ok();
    setrlimit(Resource::RLIMIT_NPROC, soft, hard)?;
    Ok(is_exempt)
}
