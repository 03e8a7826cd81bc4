//! Masks the protected paths that appear, or are replaced, while a sandbox is alive.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use common::text::escape_path;
use launcher::{FileSystem, MaskKind};
use lens::{Action, Body, FileEvent};
use workspace::{MaskReason, MediatorError, WatchError, Watcher};

use crate::services::Services;

/// Why a protected path cannot be kept masked.
#[derive(Debug, thiserror::Error)]
pub enum MaskError {
    #[error("{} has appeared, and {}", escape_path(.0), MaskReason::GitConfigAbsent)]
    ForbiddenPath(PathBuf),
    #[error("cannot write the log: {cause}")]
    Log { cause: io::Error },
    #[error(transparent)]
    Mediator(#[from] Arc<MediatorError>),
    #[error(transparent)]
    Watch(#[from] WatchError),
    #[error(transparent)]
    Launcher(#[from] launcher::Error),
}

/// Masks what the watcher has found since the last call, and logs each new mask.
pub fn follow_changes(
    file_system: &FileSystem,
    watcher: &mut Watcher,
    services: &Services,
) -> Result<(), MaskError> {
    let found = services.context.env_files.fill(watcher.changes()?);
    if let Some((mask, _)) = found.iter().find(|(_, why)| **why == MaskReason::GitConfigAbsent) {
        return Err(MaskError::ForbiddenPath(mask.path.clone()));
    }
    if found.is_empty() {
        return Ok(());
    }
    services.recorder.note_masks(&found);
    for mask in file_system.add_masks(&found.keys().cloned().collect::<Vec<_>>())? {
        let (op, what) = match mask.kind {
            MaskKind::Hide | MaskKind::Show(_) => ("hide", "hidden"),
            MaskKind::ReadOnly => ("freeze", "made read-only"),
            MaskKind::Replace(_) | MaskKind::Pin => continue,
        };
        let reason = format!(
            "created or replaced during the run, and {what} a moment later: {}",
            found[&mask]
        );
        let path = mask.path.to_string_lossy().into();
        let event = FileEvent {
            action: Action::Blocked,
            op: op.into(),
            path,
            reason: Some(reason),
            ..FileEvent::default()
        };
        services
            .context
            .journal
            .record(Body::File(event))
            .map_err(|cause| MaskError::Log { cause })?;
    }
    Ok(())
}
