//! What the kernel holds a worker to, whatever a query or a file makes the engine do.

use std::env;
use std::path::PathBuf;

use anyhow::{ensure, Result};
use landlock::{path_beneath_rules, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, ABI};
use nix::sys::resource::{getrlimit, setrlimit, Resource};

use crate::rules::{Location, Rules};
use crate::{places, store};

/// For names and certificates. The files are named apart, as they can be links.
const SYSTEM: [&str; 10] = [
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

/// To be called before any thread starts.
pub fn confine(rules: &Rules) -> Result<()> {
    let most = rules.limits.memory.min(getrlimit(Resource::RLIMIT_DATA)?.1);
    setrlimit(Resource::RLIMIT_DATA, most, most)?;

    let certificates = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(env::var_os);
    let others = SYSTEM.map(PathBuf::from).into_iter().chain(certificates.map(Into::into));
    let others = others.chain(common::door::key_files(&places::home()?));
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let roots = rules.open_roots().filter_map(|(_, root)| match &root.location {
        Location::Local(top) => store::open_folder(top).ok(),
        Location::Cloud(_) => None,
    });
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V3))?
        .create()?
        .add_rules(path_beneath_rules(others, read))?
        .add_rules(
            roots.map(|folder| Ok::<_, landlock::RulesetError>(PathBeneath::new(folder, read))),
        )?
        .restrict_self()?;
    ensure!(
        status.ruleset != RulesetStatus::NotEnforced,
        "this kernel has no Landlock: `sandbox doctor` says how to get it"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use crate::rules::Source;

    #[test]
    fn a_worker_reads_its_roots_and_writes_and_starts_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir(top.join("data")).unwrap();
        let [inside, outside] = ["data/a", "b"].map(|name| top.join(name));
        [&inside, &outside].iter().for_each(|path| fs::write(path, "x").unwrap());
        let text = "roots.data = 'data'\nlimits.memory = '1TB'".into();
        let rules =
            Source { path: top.join("door.toml"), text, closed: Vec::new() }.rules().unwrap();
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
        // Landlock binds only that thread.
        assert_eq!(std::thread::spawn(tries).join().unwrap(), [true, false, false, false]);
    }
}
