//! Masks the protected paths that appear, or are replaced, while a sandbox is alive.

use anyhow::{Context, Result, bail};
use common::text::escape_path;
use launcher::stage::Enforcing;
use launcher::{MaskKind, Sandbox};
use lens::{Action, Body, FileEvent};
use workspace::{MaskReason, Watcher};

use crate::services::Services;

/// Masks what the watcher has found since the last call, and logs each new mask.
pub fn follow_changes(
    sandbox: &Sandbox<impl Enforcing>,
    watcher: &mut Watcher,
    services: &Services,
) -> Result<()> {
    let found = services.context.env_files.fill(watcher.changes()?);
    if let Some((mask, why)) = found.iter().find(|(_, why)| **why == MaskReason::GitForbidden) {
        bail!("{} has appeared, and {why}", escape_path(&mask.path));
    }
    if found.is_empty() {
        return Ok(());
    }
    services.recorder.note_masks(&found);
    for mask in sandbox.add_masks(&found.keys().cloned().collect::<Vec<_>>())? {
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
        services.context.journal.record(Body::File(event)).context("cannot write the log")?;
    }
    Ok(())
}
