//! Finds out which process a thread belongs to, and which program that process runs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::Pid;

use super::kernel;
use super::notification::{ObservedProcess, Program};

/// A forked process runs its parent's program. This is how many ancestors are searched for one
/// whose program is known.
const MAX_ANCESTORS: usize = 64;
/// The table of processes grows by at least this much between two sweeps for those that have ended.
const MIN_SWEEP_INTERVAL: usize = 1024;

/// What is known of the sandbox's threads and processes. All keys are IDs on the host.
pub(super) struct Tasks {
    init: Pid,
    thread_cache: HashMap<Pid, Task>,
    /// If the host has reused an ID, the new process has another ID in the sandbox than the entry.
    processes: HashMap<Pid, ObservedProcess>,
    /// The size of `processes` at which it is next swept.
    next_sweep: usize,
}

/// A thread in the sandbox. Every `Pid` here is an ID on the host.
#[derive(Clone)]
pub(super) struct Task {
    pub thread: Pid,
    /// The process that the thread belongs to.
    pub host_pid: Pid,
    /// The same process, as the sandbox knows it.
    pub process: ObservedProcess,
    pub is_traced: bool,
    parent: Pid,
}

/// The fields of `/proc/THREAD/status` that matter here.
#[derive(Debug, PartialEq)]
struct Status<'a> {
    name: &'a str,
    host_pid: Pid,
    sandbox_pid: u32,
    parent: Pid,
    is_traced: bool,
}

impl Tasks {
    pub fn new(init: Pid) -> Self {
        let (thread_cache, processes) = (HashMap::new(), HashMap::new());
        Self { init, thread_cache, processes, next_sweep: MIN_SWEEP_INTERVAL }
    }

    /// Returns `None` if the thread has ended.
    pub fn get(&mut self, thread: Pid) -> Option<&mut Task> {
        self.find(thread, MAX_ANCESTORS)
    }

    /// The ID of a task's parent in the sandbox's PID namespace.
    pub fn parent_pid(&mut self, task: &Task) -> Option<u32> {
        self.get(task.parent).map(|parent| parent.process.pid)
    }

    /// Notes that the task's process runs `program` from now on.
    pub fn set_program(&mut self, task: &Task, program: Arc<Program>) {
        self.processes.insert(task.host_pid, ObservedProcess { pid: task.process.pid, program });
        self.thread_cache.retain(|_, cached| cached.host_pid != task.host_pid);
    }

    /// Call this more often than the kernel can reuse a thread's ID.
    pub fn clear_thread_cache(&mut self) {
        self.thread_cache.clear();
        if self.processes.len() >= self.next_sweep {
            self.processes.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
            self.next_sweep = 2 * self.processes.len() + MIN_SWEEP_INTERVAL;
        }
    }

    fn find(&mut self, thread: Pid, ancestors_left: usize) -> Option<&mut Task> {
        if !self.thread_cache.contains_key(&thread) {
            let task = self.read(thread, ancestors_left)?;
            self.thread_cache.insert(thread, task);
        }
        self.thread_cache.get_mut(&thread)
    }

    fn read(&mut self, thread: Pid, ancestors_left: usize) -> Option<Task> {
        let mut bytes = Vec::with_capacity(4096);
        let file = File::open(format!("/proc/{thread}/status")).ok()?;
        file.take(1 << 20).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let status = Status::parse(&text)?;

        let process = match self.processes.get(&status.host_pid) {
            Some(known) if known.pid == status.sandbox_pid => known.clone(),
            _ => self.add_process(&status, ancestors_left),
        };
        let Status { host_pid, parent, is_traced, .. } = status;
        Some(Task { thread, host_pid, process, is_traced, parent })
    }

    /// Records a process that has executed nothing yet, and so runs its parent's program. A child of
    /// pid 1 may be an orphan, so it is known only by the name that the kernel has for it.
    fn add_process(&mut self, status: &Status<'_>, ancestors_left: usize) -> ObservedProcess {
        let can_inherit =
            ![status.host_pid, status.parent].contains(&self.init) && ancestors_left > 0;
        let parent = if can_inherit { self.find(status.parent, ancestors_left - 1) } else { None };
        let program = match parent {
            Some(parent) => parent.process.program.clone(),
            None => Arc::new(Program::named(status.name.into())),
        };
        let process = ObservedProcess { pid: status.sandbox_pid, program };
        self.processes.insert(status.host_pid, process.clone());
        process
    }
}

impl<'a> Status<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        // A process chooses its name, but cannot forge a line: the kernel escapes line breaks.
        let field = |name| text.split('\n').find_map(|line| line.strip_prefix(name)).map(str::trim);
        let number = |name, column| field(name)?.split('\t').nth(column)?.parse::<i32>().ok();
        Some(Self {
            name: field("Name:").unwrap_or_default(),
            host_pid: Pid::from_raw(number("Tgid:", 0)?),
            // There is a column for each PID namespace, from ours inwards.
            sandbox_pid: number("NStgid:", 1)? as u32,
            parent: Pid::from_raw(number("PPid:", 0)?),
            is_traced: number("TracerPid:", 0)? != 0,
        })
    }
}

/// A thread's umask, or `None` if the thread has ended.
pub(super) fn umask(thread: Pid) -> Option<u32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let digits = status.split('\n').find_map(|line| line.strip_prefix("Umask:"))?;
    u32::from_str_radix(digits.trim(), 8).ok()
}

impl Task {
    /// The path in the sandbox of one of the task's descriptors. For `AT_FDCWD`, it is the path of
    /// the working directory.
    pub fn path_of(&self, fd: i32) -> Option<PathBuf> {
        let thread = self.thread;
        if fd == libc::AT_FDCWD {
            return fs::read_link(format!("/proc/{thread}/cwd")).ok();
        }
        // /proc does not list the descriptors of a process that has turned off core dumps.
        fs::read_link(format!("/proc/{thread}/fd/{fd}")).ok().or_else(|| {
            let copy = kernel::copy_descriptor(self.host_pid, fd).ok()?;
            fs::read_link(format!("/proc/self/fd/{}", copy.as_raw_fd())).ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Task {
        /// This process, as if it were a sandbox's command.
        pub fn of_this_process() -> Self {
            let process = ObservedProcess { pid: 2, program: Arc::default() };
            let pid = Pid::this();
            Self { thread: pid, host_pid: pid, process, is_traced: false, parent: Pid::parent() }
        }
    }

    #[test]
    fn the_sandboxs_pid_is_read_whatever_the_name_and_the_nesting() {
        let text =
            "Name:\tx\\nTgid:\t1\nTgid:\t900\nPPid:\t899\nTracerPid:\t0\nNStgid:\t900\t7\t1\n";
        let expected = Status {
            name: "x\\nTgid:\t1",
            host_pid: Pid::from_raw(900),
            sandbox_pid: 7,
            parent: Pid::from_raw(899),
            is_traced: false,
        };
        assert_eq!(Status::parse(text), Some(expected));
        assert_eq!(Status::parse(&text.replace("\t7\t1", "")), None, "a process of the host");
    }
}
