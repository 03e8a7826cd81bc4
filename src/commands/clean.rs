//! `sandbox clean`: shows what the state directory holds, and frees it.

use std::io::Write;

use anyhow::Result;
use common::state::State;
use common::text::escape_path;
use lens::table::{columns, size};
use serde_json::json;
use workspace::checkpoints::{Holding, Sort, holdings};

use crate::cli::checkpoints::{CleanOptions, CleanSort};
use crate::output::{print_json, say};
use crate::trust::{can_ask, confirm};

pub fn clean(options: &CleanOptions) -> Result<u8> {
    let state = State::locate()?;
    let (mut all, mut out) = (holdings(&state), anstream::stdout().lock());
    if options.here {
        let project = policy::Project::find()?;
        let workspace = project.require_workspace()?;
        all.retain(|holding| holding.project.as_deref() == Some(workspace));
    }
    if options.json {
        let as_json = |Holding { sort, project, name, path, bytes }: &Holding| {
            let project = project.as_ref().map(|project| project.to_string_lossy());
            json!({ "what": sort, "project": project, "name": name, "path": path.to_string_lossy(), "bytes": bytes })
        };
        return print_json(&Vec::from_iter(all.iter().map(as_json)), &mut out).map(|()| 0);
    }
    // Copies and homes hold work and logins, so they are freed only by name.
    let named = if options.sorts.is_empty() {
        &[CleanSort::Checkpoints, CleanSort::Logs]
    } else {
        &options.sorts[..]
    };
    let sorts = Vec::from_iter(named.iter().map(|sort| match sort {
        CleanSort::Checkpoints => Sort::Checkpoints,
        CleanSort::Copies => Sort::Copies,
        CleanSort::Homes => Sort::Homes,
        CleanSort::Logs => Sort::Logs,
    }));
    let row = |holding: &Holding| {
        let fate = if sorts.contains(&holding.sort) { "delete" } else { "keep" };
        let project = holding
            .project
            .as_deref()
            .map_or(if holding.sort == Sort::Logs { "all" } else { "-" }.into(), escape_path);
        [fate.into(), what(holding), size(holding.bytes), project]
    };
    if !all.is_empty() {
        out.write_all(
            columns(["ACTION", "WHAT", "SIZE", "PROJECT"], all.iter().map(row)).as_bytes(),
        )?;
    }
    let (chosen, kept): (Vec<_>, Vec<_>) =
        all.iter().partition(|holding| sorts.contains(&holding.sort));
    if options.sorts.is_empty() && !kept.is_empty() {
        say(
            "copies and private homes hold your work and logins; to free those: sandbox clean copies homes",
        );
    }
    let bytes: u64 = chosen.iter().map(|holding| holding.bytes).sum();
    let loss = if sorts.contains(&Sort::Checkpoints) {
        " Past runs can then no longer be undone."
    } else {
        ""
    };
    if chosen.is_empty() {
        say("there is nothing to free");
    } else if !options.yes && !can_ask() {
        say(format!("to free up to {}, add --yes", size(bytes)));
    } else if options.yes || confirm(&format!("Free up to {}?{loss} [y/N] ", size(bytes)))? {
        // A copy's checkpoint can go only after the copy.
        let left =
            chosen.iter().rev().map(|holding| holding.free(&state)).sum::<Result<u64, _>>()?;
        let rest = if left > 0 {
            format!("; {} is in use by a run or a copy", size(left))
        } else {
            String::new()
        };
        say(format!("freed {}{rest}", size(bytes.saturating_sub(left))));
    }
    Ok(0)
}

fn what(holding: &Holding) -> String {
    match holding.sort {
        Sort::Checkpoints => "checkpoints".into(),
        Sort::Copies => format!("copy {}", holding.name.as_deref().unwrap_or_default()),
        Sort::Homes => "private home".into(),
        Sort::Logs => "logs".into(),
    }
}
