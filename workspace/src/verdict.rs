//! What the sandbox's mounts and covers make of a call. The kernel decides; this only says how.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use launcher::observe::{Entry, ObservedPath, Op};
use launcher::{Access, MaskKind, MountKind};
use lens::{Action, Need};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statfs::fstatfs;
use nix::unistd::{AccessFlags, access};

use crate::guard::LIFTABLE;
use crate::masks::Masks;
use crate::view::{SYSTEM_GRANT, View};

/// autofs, both kinds of AFS, and FUSE. Looking a name up there can send it to another machine.
const ASKS_AROUND: [u32; 4] = [0x0187, 0x5346_414f, 0x6b41_4653, 0x6573_5546];
const MOST_LINKS: usize = 40;

pub struct Judge {
    mounts: HashMap<OsString, (MountKind, String)>,
    covers: HashMap<OsString, Vec<(MaskKind, &'static str)>>,
}

pub struct Verdict {
    pub action: Action,
    /// The grant, or the reason.
    pub why: String,
    pub needs: Option<Need>,
    /// Whether the path is only missing from a place of the sandbox's own, where the command is free
    /// to make it and try again.
    pub is_provisional: bool,
}

/// What a call asks of a path.
#[derive(Clone, Copy, PartialEq)]
enum Asks {
    Read,
    Write,
    Make,
    /// To take the entry away.
    Unlink,
    /// To put something in its place, whether it exists or not.
    Replace,
}

impl Judge {
    pub fn new(view: &View) -> Self {
        let mounts =
            view.mounts().map(|(mount, why)| (mount.path.into(), (mount.kind, why.into())));
        Self { mounts: mounts.collect(), covers: HashMap::new() }
    }

    pub fn cover(&mut self, found: &Masks) {
        for (cover, why) in found {
            let covers = self.covers.entry(cover.path.clone().into()).or_default();
            let kind = if let MaskKind::Show(_) = cover.kind {
                MaskKind::Hide
            } else {
                cover.kind.clone()
            };
            if !covers.iter().any(|(own, _)| *own == kind) {
                covers.push((kind, why));
            }
        }
    }

    /// `None` for a call that fails as it would outside, or is about no ordinary file.
    pub fn file(
        &self,
        op: Op,
        place: &ObservedPath,
        from: Option<&ObservedPath>,
    ) -> Option<Verdict> {
        let asks = match op {
            Op::Read => Asks::Read,
            Op::Write => Asks::Write,
            Op::Remove => Asks::Unlink,
            Op::Rename => Asks::Replace,
            Op::Create | Op::Mkdir | Op::Link | Op::Symlink => Asks::Make,
        };
        let Some(from) = from.filter(|from| from.entry != Entry::Unnamed) else {
            return self.judge(place, asks);
        };
        let source = self.judge(from, if op == Op::Rename { Asks::Unlink } else { Asks::Read })?;
        if source.action == Action::Blocked {
            let why = format!("its source is {}", source.why);
            return Some(Verdict { why, needs: None, ..source });
        }
        // Across mounts it fails, and the program copies instead.
        let [old, new] = [from, place].map(|own| self.mount_of(&own.path).map(|(at, ..)| at));
        self.judge(place, asks).filter(|own| own.action == Action::Blocked || old == new)
    }

    pub fn exec(&self, place: &ObservedPath) -> Option<Verdict> {
        let verdict = self.judge(place, Asks::Read);
        match place.entry {
            Entry::Unnamed => allowed(""),
            Entry::File { is_executable: true } => verdict.or(allowed("")),
            _ => verdict.filter(|verdict| verdict.action == Action::Blocked),
        }
    }

    /// The host's path of a place that the sandbox can write.
    pub fn on_host(&self, place: &ObservedPath) -> Option<PathBuf> {
        match self.mount_of(&place.path)? {
            (_, MountKind::Host(Access::Write), _) => Some(place.path.clone()),
            (at, MountKind::Alias(source, Access::Write), _) => {
                Some(source.iter().chain(place.path.strip_prefix(at).ok()?).collect())
            }
            _ => None,
        }
    }

    fn judge(&self, ObservedPath { path, entry }: &ObservedPath, asks: Asks) -> Option<Verdict> {
        let is_absent = match asks {
            Asks::Make | Asks::Replace => *entry == Entry::Unreachable,
            _ => !entry.exists(),
        };
        let covered = self.covered(path, *entry, asks);
        let needs = Some(if asks == Asks::Read { Need::Read } else { Need::Write });
        let Some((at, kind, why)) = self.mount_of(path) else {
            return match path.iter().nth(1)?.to_str() {
                _ if path.starts_with("/dev/shm") => {
                    allowed("ends with the run").filter(|_| !is_absent)
                }
                Some("dev" | "proc" | "sys") => None,
                _ if is_absent => ungranted(path, asks, needs),
                _ if asks == Asks::Read => allowed("the sandbox's own"),
                _ => blocked("not granted".into(), needs),
            };
        };
        let access = match kind {
            MountKind::Host(access) | MountKind::Alias(_, access) => *access,
            MountKind::Link(_) | MountKind::Socket => Access::Read,
            // To clear the way for a socket or a lock, programs remove what may not be there.
            MountKind::Scratch if is_absent && asks == Asks::Unlink => return None,
            _ if is_absent => {
                return ungranted(path, asks, needs)
                    .map(|verdict| Verdict { is_provisional: true, ..verdict });
            }
            _ => Access::Write,
        };
        match covered {
            // Under a hidden directory nothing is to be found inside.
            Some((MaskKind::Hide, _)) if is_absent && !is_on_host(path, asks) => None,
            Some((MaskKind::Hide, why)) => {
                let reason =
                    if why.starts_with("hidden") { why.into() } else { format!("hidden: {why}") };
                blocked(reason, LIFTABLE.contains(&why).then_some(Need::Unhide))
            }
            _ if is_absent => None,
            _ if asks == Asks::Read => allowed(why),
            Some((MaskKind::Pin, why)) => blocked(format!("fixed in place: {why}"), None),
            Some((_, why)) => blocked(format!("read-only: {why}"), None),
            None if access == Access::Read => {
                blocked(format!("read-only: {why}"), needs.filter(|_| why != SYSTEM_GRANT))
            }
            None if at == path && matches!(asks, Asks::Unlink | Asks::Replace) => {
                blocked("fixed in place: it is granted by this name".into(), None)
            }
            None => allowed(why),
        }
    }

    /// The strongest cover that bears on the call. One whose path has gone has gone with it.
    fn covered(&self, path: &Path, entry: Entry, asks: Asks) -> Option<(MaskKind, &'static str)> {
        let places = path.ancestors().enumerate().skip((!entry.exists()).into());
        let covers = places.flat_map(|(height, place)| {
            let pins_hold = height == 0 && matches!(asks, Asks::Unlink | Asks::Replace);
            let own = self.covers.get(place.as_os_str()).into_iter().flatten();
            own.filter(move |(kind, _)| *kind != MaskKind::Pin || pins_hold)
        });
        covers.max().cloned()
    }

    fn mount_of(&self, path: &Path) -> Option<(&OsStr, &MountKind, &str)> {
        let mut places = path.ancestors().map(Path::as_os_str);
        let (at, (kind, why)) = places.find_map(|place| self.mounts.get_key_value(place))?;
        Some((at, kind, why))
    }
}

fn allowed(why: &str) -> Option<Verdict> {
    Some(Verdict { action: Action::Allowed, why: why.into(), needs: None, is_provisional: false })
}

fn blocked(why: String, needs: Option<Need>) -> Option<Verdict> {
    Some(Verdict { action: Action::Blocked, why, needs, is_provisional: false })
}

/// Programs look for many files that exist nowhere. Only one that the host has was kept from them.
fn ungranted(path: &Path, asks: Asks, needs: Option<Need>) -> Option<Verdict> {
    blocked("not granted".into(), needs).filter(|_| is_on_host(path, asks))
}

fn is_on_host(path: &Path, asks: Asks) -> bool {
    let is_new = matches!(asks, Asks::Make | Asks::Replace);
    may_exist(path.parent().filter(|_| is_new).unwrap_or(path))
}

/// Whether the user may not write or make `path` on the host either. Package managers try each
/// directory from `/` down, to find a place for their store.
pub fn fails_outside_too(path: &Path) -> bool {
    let is_closed = |fd: OwnedFd| {
        access(&*format!("/proc/self/fd/{}", fd.as_raw_fd()), AccessFlags::W_OK).is_err()
    };
    let found = find_on_host(path).ok().or_else(|| find_on_host(path.parent()?).ok());
    found.flatten().is_some_and(is_closed)
}

/// Whether the host has something at a path that the command has chosen.
pub fn may_exist(path: &Path) -> bool {
    find_on_host(path).is_ok()
}

/// No file system is asked that could carry a name off the machine. A path on one gives `None`.
fn find_on_host(path: &Path) -> nix::Result<Option<OwnedFd>> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let backwards = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut here, mut left, mut links) = (open("/", flags, Mode::empty())?, backwards(path), 0);
    while let Some(name) = left.pop() {
        if ASKS_AROUND.contains(&(fstatfs(&here)?.filesystem_type().0 as u32)) {
            return Ok(None);
        }
        let next = openat(&here, &*name, flags, Mode::empty())?;
        match readlinkat(&next, "") {
            Ok(_) if links == MOST_LINKS => return Err(Errno::ELOOP),
            Ok(target) => {
                links += 1;
                left.extend(backwards(target.as_ref()));
            }
            Err(_) => here = next,
        }
    }
    Ok(Some(here))
}
