//! Shows a directory of the user's hooks inside, read-only, unless a token may be in it.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use common::paths;
use nix::fcntl::OFlag;
use policy::PathPattern;
use secrets::keyfile;

use super::host::{Author, Host};
use super::tokens;
use crate::view::MountReason;
use crate::warning::NotShown;

/// The directory is read at each start, and one with more entries is hardly for hooks alone.
const MAX_ENTRIES: usize = 200;
const MAX_SCRIPT_BYTES: u64 = 256 << 10;
const ELF_MAGIC: &[u8] = b"\x7fELF";

/// Shows `directory`, and the programs that the links in it lead to. If one of these cannot be shown,
/// none is, so that no hook runs with a part missing.
pub fn show(host: &mut Host<'_>, directory: &Path, author: Author) -> Result<(), NotShown> {
    let needed = needed_paths(host, directory)?;
    if author == Author::PerhapsSandbox && !needed.is_empty() {
        return Err(NotShown::NamedBySandbox);
    }
    for path in needed {
        let real = host.view.grant_implicitly(host.project, &path, MountReason::GitHooks);
        let real = real.ok_or(NotShown::Unreachable(path))?;
        if real.is_dir() && !host.view.writable.iter().any(|grant| real.starts_with(grant)) {
            // The directory may be a clone, whose config and history have not been checked.
            let repository = PathPattern::parse(host.project, &real, ".git");
            host.view
                .token_patterns
                .push(repository.map_err(|_| NotShown::Unreachable(real.clone()))?);
            host.view.key_file_roots.insert(real);
        }
    }
    Ok(())
}

/// The paths that are not visible yet, after a check of each file under them.
fn needed_paths(host: &Host<'_>, directory: &Path) -> Result<Vec<PathBuf>, NotShown> {
    let mut needed = Vec::from_iter((!host.is_visible(directory)).then(|| directory.to_owned()));
    let is_visible = needed.is_empty();
    let top = match host.real_path(directory) {
        Ok(real) => real,
        Err(_) if is_visible => return Ok(needed),
        Err(_) => return Err(NotShown::Unreachable(directory.into())),
    };
    let (mut directories, mut count) = (vec![top.clone()], 0);
    while let Some(directory) = directories.pop() {
        for path in paths::entries(&directory).filter(|path| *path != top.join(".git")) {
            count += 1;
            if count > MAX_ENTRIES {
                return if is_visible { Ok(needed) } else { Err(NotShown::TooManyFiles) };
            }
            if path.is_symlink() {
                // git silently skips a hook whose link leads nowhere, so the target is shown too.
                if path.exists() && !stays_within(&path, &top) && !host.is_visible(&path) {
                    check_target(host, &path)?;
                    needed.push(path);
                }
            } else if path.is_dir() {
                directories.push(path);
            } else if !host.view.shows(host.policy, &path) {
                check_file(&path)?;
            }
        }
    }
    Ok(needed)
}

fn stays_within(link: &Path, top: &Path) -> bool {
    paths::resolve(link).is_ok_and(|path| {
        path.real.starts_with(top) && path.links.iter().all(|(link, _)| link.starts_with(top))
    })
}

/// A link may lead to what is visible anyway, or to one program.
fn check_target(host: &Host<'_>, link: &Path) -> Result<(), NotShown> {
    match host.real_path(link) {
        Ok(real) if host.view.shows(host.policy, &real) => Ok(()),
        Ok(real) if is_program(&real) => check_file(&real),
        _ => Err(NotShown::Unreachable(paths::resolve_partly(link).0.real)),
    }
}

fn is_program(real: &Path) -> bool {
    real.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn check_file(real: &Path) -> Result<(), NotShown> {
    let mut bytes = Vec::new();
    paths::open(real, OFlag::O_RDONLY)
        .and_then(|file| file.take(MAX_SCRIPT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|_| NotShown::Unreachable(real.into()))?;
    let is_plain_script = || {
        bytes.len() as u64 <= MAX_SCRIPT_BYTES
            && !bytes.contains(&0)
            && keyfile::kind_of(real).is_none_or(|kind| kind.is_often_harmless())
            && !tokens::in_text(&String::from_utf8_lossy(&bytes))
    };
    match bytes.starts_with(ELF_MAGIC) || is_plain_script() {
        true => Ok(()),
        false => Err(NotShown::MayHoldToken(real.into())),
    }
}
