//! Which process a thread belongs to, and which program that runs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::Pid;

use super::{ObservedProcess, Program, kernel};

/// How far up a process that has executed nothing is followed to one that has.
const MOST_FORKS: usize = 64;

pub struct Tasks {
    init: Pid,
    recent: HashMap<Pid, Task>,
    /// By the host's number. One that has been given out again has another number inside.
    processes: HashMap<Pid, ObservedProcess>,
    next_sweep: usize,
}

/// A thread. All numbers but the doer's are the host's.
#[derive(Clone)]
pub struct Task {
    pub thread: Pid,
    pub process: Pid,
    pub doer: ObservedProcess,
    pub is_traced: bool,
    parent: Pid,
}

impl Tasks {
    pub fn new(init: Pid) -> Self {
        Self { init, recent: HashMap::new(), processes: HashMap::new(), next_sweep: 1024 }
    }

    pub fn get(&mut self, thread: Pid) -> Option<&mut Task> {
        self.find(thread, MOST_FORKS)
    }

    /// The number inside of a task's parent.
    pub fn parent(&mut self, task: &Task) -> Option<u32> {
        self.get(task.parent).map(|parent| parent.doer.pid)
    }

    pub fn executes(&mut self, task: &Task, program: Arc<Program>) {
        self.processes.insert(task.process, ObservedProcess { pid: task.doer.pid, program });
        self.recent.retain(|_, own| own.process != task.process);
    }

    /// Call it more often than a number can be given out again.
    pub fn forget_threads(&mut self) {
        self.recent.clear();
        if self.processes.len() >= self.next_sweep {
            self.processes.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
            self.next_sweep = 2 * self.processes.len() + 1024;
        }
    }

    fn find(&mut self, thread: Pid, depth: usize) -> Option<&mut Task> {
        if !self.recent.contains_key(&thread) {
            let task = self.read(thread, depth)?;
            self.recent.insert(thread, task);
        }
        self.recent.get_mut(&thread)
    }

    fn read(&mut self, thread: Pid, depth: usize) -> Option<Task> {
        let mut status = Vec::with_capacity(4096);
        File::open(format!("/proc/{thread}/status"))
            .ok()?
            .take(1 << 20)
            .read_to_end(&mut status)
            .ok()?;
        let status = String::from_utf8_lossy(&status);
        // The kernel escapes a line break in the name, which the process chooses.
        let field =
            |name| status.split('\n').find_map(|line| line.strip_prefix(name)).map(str::trim);
        let number = |name, index| field(name)?.split('\t').nth(index)?.parse().ok();
        let (process, parent) = (number("Tgid:", 0)?, number("PPid:", 0)?);
        let (process, parent) = (Pid::from_raw(process), Pid::from_raw(parent));
        let pid = number("NStgid:", 1)? as u32;

        let doer = self.processes.get(&process).filter(|doer| doer.pid == pid).cloned();
        let doer = doer.unwrap_or_else(|| {
            let has_forked = ![process, parent].contains(&self.init) && depth > 0;
            let parent = has_forked.then(|| self.find(parent, depth - 1)).flatten();
            let name = field("Name:").unwrap_or_default().to_owned();
            let program = parent.map(|parent| parent.doer.program.clone());
            let program =
                program.unwrap_or_else(|| Arc::new(Program { name, ..Program::default() }));
            self.processes.insert(process, ObservedProcess { pid, program: program.clone() });
            ObservedProcess { pid, program }
        });
        Some(Task { thread, process, doer, is_traced: number("TracerPid:", 0)? != 0, parent })
    }
}

impl Task {
    /// The path inside of a descriptor, or for `AT_FDCWD` of the working directory.
    pub fn path_of(&self, fd: i32) -> Option<PathBuf> {
        let thread = self.thread;
        if fd == libc::AT_FDCWD {
            return fs::read_link(format!("/proc/{thread}/cwd")).ok();
        }
        // /proc does not list the descriptors of a process that has turned off core dumps.
        fs::read_link(format!("/proc/{thread}/fd/{fd}")).ok().or_else(|| {
            let copy = kernel::borrow_descriptor(self.process, fd).ok()?;
            fs::read_link(format!("/proc/self/fd/{}", copy.as_raw_fd())).ok()
        })
    }
}
