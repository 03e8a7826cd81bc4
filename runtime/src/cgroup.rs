//! Limits all of a sandbox's processes together, where cgroup v2 is delegated to the user.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use launcher::Limits;
use nix::unistd::{Pid, getpid};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// The child cgroup that holds the processes. The limits are set one level above it, because a
/// command with `nested = true` can mount its own cgroup and write that cgroup's files.
const LEAF: &str = "command";
/// The highest value that the kernel accepts in `pids.max`.
const MAX_PIDS: u64 = 1 << 22;

/// A limit under `[limits]` that the command has run into.
#[derive(Clone, Copy)]
pub enum LimitHit {
    /// The kernel killed a process for lack of memory.
    Memory,
    /// A process could not start.
    Processes,
}

/// A run's cgroup. Dropping it removes the cgroup.
pub struct Cgroup {
    directory: PathBuf,
    /// The limits that it enforces, as the log's first event lists them.
    pub layers: Vec<String>,
}

impl Cgroup {
    /// Moves `process` into a new cgroup, and clears the limits that the cgroup now enforces. If
    /// there can be no cgroup, `limits` stays as it is, and pid 1 falls back to rlimits.
    pub fn enter(process: Pid, limits: &mut Limits) -> Option<Self> {
        let cgroup = Self::create(limits)?;
        fs::write(cgroup.directory.join(LEAF).join("cgroup.procs"), process.to_string()).ok()?;
        (limits.memory, limits.processes) = (None, None);
        Some(cgroup)
    }

    /// Creates a cgroup with `limits`. Returns `None` if no limit needs one, or if any step fails.
    ///
    /// The new cgroup is a sibling of the supervisor's, because the kernel allows no limits on the
    /// children of a cgroup that has processes.
    pub fn create(limits: &Limits) -> Option<Self> {
        limits.memory.or(limits.processes)?;
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let current = membership
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .filter(|path| !path.contains(".."))
            .map(Path::new)?;
        let parent = Path::new(CGROUP_ROOT).join(current.parent().unwrap_or(Path::new("")));
        if !parent.join("cgroup.subtree_control").exists() {
            return None;
        }
        remove_stale(&parent);
        let directory = parent.join(format!("sandbox-{}", getpid()));
        fs::create_dir(&directory).ok()?;
        let layers = [limits.memory.map(|_| "memory"), limits.processes.map(|_| "process")];
        let layers =
            layers.into_iter().flatten().map(|what| format!("{what} limit by cgroup v2")).collect();
        let cgroup = Self { directory, layers };

        fs::create_dir(cgroup.directory.join(LEAF)).ok()?;
        cgroup.write_limits(limits, &Path::new(CGROUP_ROOT).join(current)).ok()?;
        Some(cgroup)
    }

    /// Sets each limit to the lower of the wanted value and the value in `current`, which is the
    /// supervisor's cgroup. The sandbox leaves that cgroup, and must not escape its limits.
    fn write_limits(&self, limits: &Limits, current: &Path) -> io::Result<()> {
        let write = |name: &str, wanted: Option<u64>| {
            let inherited =
                fs::read_to_string(current.join(name)).ok().filter(|text| !text.starts_with("max"));
            let ceiling = inherited.as_ref().and_then(|text| text.trim().parse().ok());
            let value = match (wanted, inherited) {
                (Some(wanted), _) => wanted.min(ceiling.unwrap_or(u64::MAX)).to_string(),
                (None, Some(inherited)) => inherited,
                (None, None) => return Ok(()),
            };
            fs::write(self.directory.join(name), value)
        };
        let forbids_swap =
            limits.memory.is_some() && self.directory.join("memory.swap.max").exists();
        write("memory.max", limits.memory)?;
        write("memory.high", None)?;
        write("memory.swap.max", forbids_swap.then_some(0))?;
        // Pid 1 does not count against the policy's limit.
        write("pids.max", limits.processes.map(|max| max.saturating_add(1).min(MAX_PIDS)))?;
        write("cpu.max", None)?;
        write("cgroup.max.descendants", Some(1))
    }

    pub fn ran_out_of_memory(&self) -> bool {
        self.has_event("memory.events", "oom_kill ")
    }

    /// The limits that the command has run into.
    pub fn limits_hit(&self) -> Vec<LimitHit> {
        let memory = self.ran_out_of_memory().then_some(LimitHit::Memory);
        let processes = self.has_event("pids.events", "max ").then_some(LimitHit::Processes);
        memory.into_iter().chain(processes).collect()
    }

    /// Whether the counter `key` in an events file is above zero.
    fn has_event(&self, file: &str, key: &str) -> bool {
        let events = fs::read_to_string(self.directory.join(file)).unwrap_or_default();
        events.lines().filter_map(|line| line.strip_prefix(key)).any(|count| count != "0")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.directory);
    }
}

/// Removes the cgroups that killed supervisors have left behind. The kernel refuses to remove a
/// cgroup that still has a process.
fn remove_stale(parent: &Path) {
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
    let _ = fs::remove_dir(directory.join(LEAF));
    let _ = fs::remove_dir(directory);
}
