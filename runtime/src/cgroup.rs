//! Limits all of a sandbox's processes together, where cgroup v2 is delegated to the user.

use std::fs;
use std::path::{Path, PathBuf};

use launcher::Limits;
use nix::unistd::{Pid, getpid};

const TOP: &str = "/sys/fs/cgroup";
/// The processes are one level below the limits, as a nested command can mount its own cgroup and
/// write its files.
const LEAF: &str = "command";

/// A limit under `[limits]` that the command has run into.
#[derive(Clone, Copy)]
pub enum LimitHit {
    /// The kernel killed a process for lack of memory.
    Memory,
    /// A process could not start.
    Processes,
}

pub struct Cgroup {
    directory: PathBuf,
    pub layers: Vec<String>,
}

impl Cgroup {
    /// Moves `process` into a new one, and takes what that enforces out of `limits`.
    pub fn enter(process: Pid, limits: &mut Limits) -> Option<Self> {
        let cgroup = Self::create(limits)?;
        fs::write(cgroup.directory.join(LEAF).join("cgroup.procs"), process.to_string()).ok()?;
        (limits.memory, limits.processes) = (None, None);
        Some(cgroup)
    }

    /// A cgroup with processes can have no limited children, so this one is a sibling of ours.
    pub fn create(limits: &Limits) -> Option<Self> {
        limits.memory.or(limits.processes)?;
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = own
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .filter(|own| !own.contains(".."))?;
        let parent = Path::new(TOP).join(Path::new(own).parent().unwrap_or(Path::new("")));
        parent.join("cgroup.subtree_control").exists().then(|| sweep(&parent))?;
        let directory = parent.join(format!("sandbox-{}", getpid()));
        fs::create_dir(&directory).ok()?;
        let layers = [limits.memory.map(|_| "memory"), limits.processes.map(|_| "process")];
        let layers =
            layers.into_iter().flatten().map(|what| format!("{what} limit by cgroup v2")).collect();
        let cgroup = Self { directory, layers };

        fs::create_dir(cgroup.directory.join(LEAF)).ok()?;

        // Leaving ours must lift none of its limits.
        let processes = limits.processes.map(|most| most.saturating_add(1).min(1 << 22));
        for (name, wanted) in [
            ("memory.max", limits.memory),
            ("memory.high", None),
            (
                "memory.swap.max",
                limits
                    .memory
                    .map(|_| 0)
                    .filter(|_| cgroup.directory.join("memory.swap.max").exists()),
            ),
            ("pids.max", processes),
            ("cpu.max", None),
            ("cgroup.max.descendants", Some(1)),
        ] {
            let ours = fs::read_to_string(Path::new(TOP).join(own).join(name))
                .ok()
                .filter(|text| !text.starts_with("max"));
            let lower = |wanted: u64| {
                ours.as_ref()
                    .and_then(|text| text.trim().parse().ok())
                    .unwrap_or(wanted)
                    .min(wanted)
            };
            if let Some(value) = wanted.map(|wanted| lower(wanted).to_string()).or(ours) {
                fs::write(cgroup.directory.join(name), value).ok()?;
            }
        }
        Some(cgroup)
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.has_counted("memory.events", "oom_kill ")
    }

    /// The limits that the command has run into.
    pub fn limits_hit(&self) -> Vec<LimitHit> {
        let memory = self.ran_out_of_memory().then_some(LimitHit::Memory);
        let processes = self.has_counted("pids.events", "max ").then_some(LimitHit::Processes);
        memory.into_iter().chain(processes).collect()
    }

    fn has_counted(&self, file: &str, key: &str) -> bool {
        let events = fs::read_to_string(self.directory.join(file)).unwrap_or_default();
        events.lines().filter_map(|line| line.strip_prefix(key)).any(|count| count != "0")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.directory);
    }
}

/// Removes those of supervisors that were killed. The kernel refuses for one that has a process.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let owner = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix("sandbox-")?.parse::<u32>().ok());
        if owner.is_some_and(|pid| {
            pid == std::process::id() || !Path::new(&format!("/proc/{pid}")).exists()
        }) {
            remove(&entry.path());
        }
    }
}

fn remove(directory: &Path) {
    let _ = (fs::remove_dir(directory.join(LEAF)), fs::remove_dir(directory));
}
