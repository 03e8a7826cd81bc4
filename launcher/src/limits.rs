//! The limits that need no cgroup.

use std::time::{Duration, Instant};

use nix::poll::PollTimeout;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::error::Step;
use crate::{Error, Limits};

/// How long a command has between SIGTERM and SIGKILL.
pub const STOP_GRACE_PERIOD: Duration = Duration::from_secs(5);

/// It runs in pid 1, as the command can get the supervisor suspended.
pub(crate) struct Clock {
    next: Option<Instant>,
    pub has_run_out: bool,
}

impl Limits {
    /// Returns the layers that they make.
    pub(crate) fn check(&self) -> Result<Vec<String>, Error> {
        let step = "limit the processes";
        if self.processes.is_some() && is_exempt().step(step)? {
            return Err(Error::new(
                step,
                "no cgroup v2 is delegated, and rlimits do not hold for root",
            )
            .remedy("run as an ordinary user, or remove processes from [limits]"));
        }
        let layers = [
            self.time.map(|_| "time limit"),
            self.memory.map(|_| "memory limit by rlimit"),
            self.processes.map(|_| "process limit by rlimit"),
        ];
        Ok(layers.into_iter().flatten().map(String::from).collect())
    }

    /// In the command's process. A limit on address space would stop node and the JVM, which
    /// reserve far more than they use.
    pub(crate) fn impose(&self) -> nix::Result<()> {
        let processes = self.processes.map(|most| most.saturating_add(1));
        for (resource, most) in
            [(Resource::RLIMIT_DATA, self.memory), (Resource::RLIMIT_NPROC, processes)]
        {
            if let Some(most) = most {
                let (soft, hard) = getrlimit(resource)?;
                setrlimit(resource, soft.min(most), hard.min(most))?;
            }
        }
        Ok(())
    }
}

/// The host's root is, whatever it is called in this namespace.
fn is_exempt() -> nix::Result<bool> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NPROC)?;
    setrlimit(Resource::RLIMIT_NPROC, 0, hard)?;
    let is_exempt = std::thread::Builder::new().spawn(|| ()).map(|thread| thread.join()).is_ok();
    setrlimit(Resource::RLIMIT_NPROC, soft, hard).map(|()| is_exempt)
}

impl Clock {
    pub fn start(limits: &Limits) -> Self {
        Self {
            next: limits.time.and_then(|time| Instant::now().checked_add(time)),
            has_run_out: false,
        }
    }

    /// Signals the command when its time has come, and says how long to sleep.
    pub fn tick(&mut self, command: Pid) -> PollTimeout {
        let now = Instant::now();
        if self.next.is_some_and(|next| next <= now) {
            let _ = match self.has_run_out {
                // Not the command alone: while its tracer is suspended, we would not hear of its end.
                true => kill(Pid::from_raw(-1), Signal::SIGKILL),
                false => kill(command, Signal::SIGTERM).and(kill(command, Signal::SIGCONT)),
            };
            (self.next, self.has_run_out) = (Some(now + STOP_GRACE_PERIOD), true);
        }
        let left = |next: Instant| next - now + Duration::from_millis(1);
        self.next
            .map_or(PollTimeout::NONE, |next| left(next).try_into().unwrap_or(PollTimeout::MAX))
    }
}
