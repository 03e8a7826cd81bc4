//! Has the kernel confine a worker, whatever a query or a file may make the engine do.
//!
//! The worker's memory is limited. It can read only the local roots, the files that the door signs
//! in with, and the system. It can write and execute nothing.

use std::env;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, path_beneath_rules,
};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::environment::{self, DirectoryError};
use crate::rules::{Location, Rules};
use crate::store;

/// What a worker needs to resolve names, verify certificates and count its cores. The two files in
/// `/etc` are listed because they can be symbolic links to another directory.
const SYSTEM_PATHS: [&str; 10] = [
    "/etc",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/lib",
    "/lib64",
    "/nix/store",
    "/usr",
    "/dev/urandom",
    "/proc/self",
    "/sys/fs/cgroup",
];

#[derive(Debug, thiserror::Error)]
pub enum ConfineError {
    #[error(transparent)]
    MemoryLimit(#[from] Errno),
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error(transparent)]
    Landlock(#[from] RulesetError),
    #[error("this kernel has no Landlock: `sandbox doctor` says how to get it")]
    NoLandlock,
}

/// Call this before any other thread starts: Landlock binds only this thread and those that it
/// starts.
pub fn confine(rules: &Rules) -> Result<(), ConfineError> {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_DATA)?;
    let max_bytes = rules.limits.memory.min(hard_limit);
    setrlimit(Resource::RLIMIT_DATA, max_bytes, max_bytes)?;

    let mut readable = Vec::from(SYSTEM_PATHS.map(PathBuf::from));
    let certificates = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(env::var_os);
    readable.extend(certificates.map(PathBuf::from));
    readable.extend(common::door::key_files(&environment::home()?));

    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V3))?
        .create()?
        .add_rules(path_beneath_rules(readable, read))?;
    for (_, root) in rules.enabled_roots() {
        // `open_root` follows no symbolic link, so an agent cannot redirect the grant with one.
        if let Location::Local(path) = &root.location
            && let Ok(folder) = store::open_root(path)
        {
            ruleset = ruleset.add_rule(PathBeneath::new(folder, read))?;
        }
    }
    if ruleset.restrict_self()?.ruleset == RulesetStatus::NotEnforced {
        return Err(ConfineError::NoLandlock);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use crate::rules::RulesFile;

    #[test]
    fn a_worker_reads_its_roots_and_writes_and_starts_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir(top.join("data")).unwrap();
        let [inside, outside] = ["data/a", "b"].map(|name| top.join(name));
        [&inside, &outside].iter().for_each(|path| fs::write(path, "x").unwrap());
        let text = "roots.data = 'data'\nlimits.memory = '1TB'".into();
        let rules = RulesFile { path: top.join("door.toml"), text, private_paths: Vec::new() }
            .parse()
            .unwrap();
        let tries = move || {
            super::confine(&rules).unwrap();
            let started = Command::new("/usr/bin/true").status().is_ok();
            [
                fs::read(&inside).is_ok(),
                fs::read(outside).is_ok(),
                fs::write(inside, "").is_ok(),
                started,
            ]
        };
        // In a thread of its own, so that Landlock does not bind the other tests.
        assert_eq!(std::thread::spawn(tries).join().unwrap(), [true, false, false, false]);
    }
}
