//! Remembers which hosts and paths have sent a response from which a value was scrubbed.
//!
//! The check in `call/write_back.rs` is stricter with requests that go to those.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use common::state::create_private;
use netpolicy::Target;
use ring::digest::{SHA256, digest};

use crate::RequestInfo;

/// The most hosts, paths and record files that are remembered, each.
const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub(crate) struct ScrubHistory {
    /// The hosts that have sent a value in this run.
    hosts: HashSet<Target>,
    /// The paths that have answered a GET with a value in this run.
    paths: HashSet<(Target, String)>,
    /// A directory that gets an empty file for each of `paths`, for the project's later runs.
    records: Option<PathBuf>,
    /// The names of the files that were in that directory when this run started.
    earlier_records: HashSet<OsString>,
}

impl ScrubHistory {
    /// Starts with what earlier runs have recorded in `directory`.
    pub(super) fn recorded_in(directory: PathBuf) -> Self {
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let earlier_records = entries.take(MAX_REMEMBERED).map(|entry| entry.file_name()).collect();
        Self { records: Some(directory), earlier_records, ..Self::default() }
    }

    /// Notes that a value was scrubbed from the response to `request`.
    pub fn add(&mut self, request: &RequestInfo) {
        let RequestInfo { target: Some(target), methods, path, .. } = request else { return };
        if self.hosts.len() >= MAX_REMEMBERED {
            return;
        }
        self.hosts.insert(target.clone());
        let is_new_path = methods.first().is_some_and(|method| method == "GET")
            && self.paths.len() < MAX_REMEMBERED
            && self.paths.insert((target.clone(), path.clone()));
        // A failure to record is ignored, since a later run still checks each PUT and PATCH.
        if is_new_path
            && self.earlier_records.len() < MAX_REMEMBERED
            && let Some(records) = &self.records
            && create_private(records).is_ok()
        {
            let _ = fs::write(records.join(record_name(target, path)), "");
        }
    }

    /// True if `target` has sent a value in this run.
    pub fn has_host(&self, target: &Target) -> bool {
        self.hosts.contains(target)
    }

    /// True if a GET of this path was scrubbed, in this run or in an earlier one.
    pub fn has_path(&self, target: &Target, path: &str) -> bool {
        // The first test on each line only saves the allocation in the second.
        self.has_host(target) && self.paths.contains(&(target.clone(), path.to_owned()))
            || !self.earlier_records.is_empty()
                && self.earlier_records.contains(&record_name(target, path))
    }
}

/// The name is a hash, because a path may hold a key.
fn record_name(target: &Target, path: &str) -> OsString {
    hex::encode(digest(&SHA256, format!("{target}{path}").as_bytes())).into()
}
