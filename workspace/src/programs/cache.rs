//! Keeps the scans in the state directory. It is only a cache, so no failure here is an error.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use common::state::{self, State};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::findings::{Cause, Findings, Stamp, Stamps};
use super::layout::Layout;
use super::scan;

/// Another release may scan by other rules.
const VERSION: &str = concat!("5 ", env!("CARGO_PKG_VERSION"));
/// Version managers put other directories on `PATH` in each project.
const MAX_DIRECTORIES: usize = 64;

/// The scans, with the latest at the end.
pub struct Cache {
    scans: Vec<Scan>,
    has_changed: bool,
}

#[derive(Serialize, Deserialize)]
struct Scan {
    directory: PathBuf,
    stamps: Stamps,
    findings: Findings,
}

impl Cache {
    pub fn load(state: &State) -> Self {
        let bytes = fs::read(state.program_cache()).unwrap_or_default();
        let stored = postcard::from_bytes::<(&str, &Path, Vec<Scan>)>(&bytes).ok();
        let current =
            stored.filter(|(version, home, _)| *version == VERSION && *home == state.home);
        Self { scans: current.map(|(.., scans)| scans).unwrap_or_default(), has_changed: false }
    }

    /// What the programs in the real `directory` need. It is scanned if it has changed.
    pub fn findings(&mut self, layout: &Layout<'_>, directory: &Path) -> Findings {
        if let Some(index) = self.scans.iter().position(|scan| scan.directory == directory) {
            if self.scans[index].is_current(layout) {
                return self.scans[index].findings.clone();
            }
            self.scans.remove(index);
        }
        let began = Timestamp::now();
        let (findings, stamps) = scan::directory(layout, directory);
        let scan = Scan { directory: directory.into(), stamps, findings: findings.clone() };
        // A path that is not UTF-8 cannot be stored, and must not keep the other scans out.
        let is_settled = scan.stamps.0.values().flatten().all(|stamp| is_settled(stamp, began));
        if is_settled && postcard::to_allocvec(&scan).is_ok() {
            self.scans.push(scan);
            self.has_changed = true;
        }
        findings
    }

    pub fn save(self, state: &State) {
        if self.has_changed {
            let _ = self.write(state);
        }
    }

    /// Nothing is flushed to the disk: a file that a crash has cut short does not parse.
    fn write(&self, state: &State) -> io::Result<()> {
        let latest = &self.scans[self.scans.len().saturating_sub(MAX_DIRECTORIES)..];
        let bytes =
            postcard::to_allocvec(&(VERSION, &state.home, latest)).map_err(io::Error::other)?;
        state::create_private(&state.directory.real).map_err(io::Error::other)?;
        let mut file = tempfile::NamedTempFile::new_in(&state.directory.real)?;
        file.write_all(&bytes)?;
        Ok(file.persist(state.program_cache()).map(drop)?)
    }
}

impl Scan {
    /// What a sandbox can write is not among the stamps, so it is asked anew.
    fn is_current(&self, layout: &Layout<'_>) -> bool {
        let Findings { roots, links, missing, .. } = &self.findings;
        let mut shown =
            roots.iter().map(|root| &root.path).chain(links.iter().map(|(link, _)| link));
        let mut refused = missing.iter().filter(|program| program.cause == Cause::Writable);
        self.stamps.are_current()
            && !shown.any(|path| layout.is_writable(path))
            && refused.all(|program| layout.is_writable(&program.path))
    }
}

/// A second change within one tick of the file system's clock leaves the stamp as it is. So a file
/// that has only just changed is scanned again next time.
fn is_settled(&Stamp { changed: (seconds, nanoseconds), .. }: &Stamp, now: Timestamp) -> bool {
    let tick = SignedDuration::from_millis(if nanoseconds == 0 { 2000 } else { 20 });
    Timestamp::new(seconds, nanoseconds as i32)
        .is_ok_and(|then| now.duration_since(then).abs() > tick)
}
