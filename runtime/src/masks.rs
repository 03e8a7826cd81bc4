//! Masks the protected paths that appear, or are replaced, while a sandbox is alive.

use anyhow::{Context, Result, bail};
use common::text::shown;
use launcher::stage::Enforcing;
use launcher::{MaskKind, Sandbox};
use lens::{Action, Body, FileEvent};
use workspace::{FORBIDDEN, Watcher};

use crate::services::Services;

/// Masks what the watcher has found since the last call, and logs each new mask.
pub fn follow_changes(
    sandbox: &Sandbox<impl Enforcing>,
    watcher: &mut Watcher,
    services: &Services,
) -> Result<()> {
    let found = services.context.env_files.fill(watcher.changes()?);
    if let Some((cover, why)) = found.iter().find(|(_, why)| **why == FORBIDDEN) {
        bail!("{} has appeared, and {why}", shown(&cover.path));
    } else if found.is_empty() {
        return Ok(());
    }
    services.recorder.cover(&found);
    for cover in sandbox.add_masks(&found.keys().cloned().collect::<Vec<_>>())? {
        let (op, what) = match cover.kind {
            MaskKind::Hide | MaskKind::Show(_) => ("hide", "hidden"),
            MaskKind::ReadOnly => ("freeze", "made read-only"),
            MaskKind::Replace(_) | MaskKind::Pin => continue,
        };
        let reason = format!(
            "created or replaced during the run, and {what} a moment later: {}",
            found[&cover]
        );
        let path = cover.path.to_string_lossy().into();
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
