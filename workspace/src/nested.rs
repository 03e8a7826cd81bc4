//! The checks that `nested = true` needs.
//!
//! With a mount namespace of its own, the command can rename a path out from under its mask. So
//! nothing that must stay hidden or unchanged may lie where the command can write.

use std::collections::BTreeMap;
use std::path::PathBuf;

use common::state::StateError;
use common::text::escape_path;
use common::{POLICY_FILE, paths};
use launcher::{MaskKind, MaskMount};
use nix::unistd::Uid;
use policy::Project;
use secrets::keyfile::Kind;

use crate::git::Repositories;
use crate::key_files::KeyFile;
use crate::masks::Masks;
use crate::view::View;

/// Why a run cannot have `nested = true`.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum NestedError {
    #[error("nested = true needs an ordinary user: no namespace inside could map root")]
    Root,
    #[error(
        "with nested = true, the command could uncover {} ({reason}), as it can write {}\n\
         move that out of its reach, or remove nested; `sandbox secret import` takes over a .env",
        escape_path(.path),
        escape_path(.writable)
    )]
    MaskWithinReach { path: PathBuf, reason: String, writable: PathBuf },
}

/// Fails if the command could get round one of `masks`. The masks on git's config and hooks are an
/// accepted exception, because otherwise no repository could have a nested run.
pub fn check(view: &View, repositories: &Repositories, masks: &Masks) -> Result<(), NestedError> {
    if Uid::effective().is_root() {
        return Err(NestedError::Root);
    }
    for (MaskMount { kind, path }, &reason) in masks {
        let must_hold = match kind {
            MaskKind::Pin => path.is_symlink(),
            MaskKind::Replace(_) => false,
            _ => true,
        };
        if must_hold
            && !repositories.frozen.contains(path)
            && let Some(writable) = path.ancestors().skip(1).find(|above| view.is_writable(above))
        {
            let (path, writable) = (path.clone(), writable.into());
            return Err(NestedError::MaskWithinReach {
                path,
                reason: reason.to_string(),
                writable,
            });
        }
    }
    Ok(())
}

/// Fails if the command could get round the stand-in of one of these key files.
pub fn check_key_files(view: &View, files: &BTreeMap<PathBuf, KeyFile>) -> Result<(), NestedError> {
    for (path, file) in files.iter().filter(|(_, file)| file.kind != Kind::GIT_CONFIG) {
        if let Some(writable) = path.ancestors().skip(1).find(|above| view.is_writable(above)) {
            let (path, writable) = (path.clone(), writable.into());
            return Err(NestedError::MaskWithinReach {
                path,
                reason: file.kind.to_string(),
                writable,
            });
        }
    }
    Ok(())
}

/// Records which files mark the workspace. The command could remove them, and the next run would
/// then take a directory further up for the workspace.
pub fn remember_workspace(project: &Project) -> Result<(), StateError> {
    let Some(workspace) = &project.workspace else { return Ok(()) };
    [workspace.join(".git"), workspace.join(POLICY_FILE)]
        .iter()
        .filter(|marker| paths::exists(marker))
        .try_for_each(|marker| project.state.remember_marker(marker))
}
