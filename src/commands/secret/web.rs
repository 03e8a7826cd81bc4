//! `sandbox secret set NAME --web`: the page of `collect_secret`, with no agent.

use std::io::{Write, stdout};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use secrets::{Expiry, Interval, Name};

use super::{Changes, Proposed, announce};
use crate::collect::{Approval, Destination, Ending, Form, Page, Saved, Verdict, open_browser};
use crate::message::say;
use crate::project::Project;

const PATIENCE: Interval = Interval(Duration::from_secs(600));

/// The page starts with the scope that is `proposed`.
pub fn set(
    project: &Project,
    name: &Name,
    changes: &Changes,
    proposed: Proposed,
) -> Result<String> {
    // No core dump holds the value, and no other process of the user's can read it here.
    nix::sys::prctl::set_dumpable(false)?;
    let destination = Destination::Store(proposed.projects, Box::new(proposed.entry));
    let form =
        Form { project: project.clone(), names: vec![name.clone()], destination, asker: None };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let page = Page::listen()?;
        writeln!(stdout(), "{}", page.link)?;
        say(format!("open that link within {PATIENCE}; Ctrl-C stops"));
        open_browser(project, &[], &page.launch_link);
        let mut serving =
            page.serve(Arc::new(form), Expiry::After(PATIENCE).from(Timestamp::now()))?;
        let mut details = String::new();
        let ending = match tokio::time::timeout(PATIENCE.0, &mut serving.verdict).await {
            Ok(Ok(Verdict::Approved(approval))) => {
                store(project, name, changes, &approval, &mut details)
                    .unwrap_or_else(|error| Ending::Failed(format!("{error:#}")))
            }
            Ok(_) => Ending::Declined,
            Err(_) => Ending::Closed(format!("no value came in {PATIENCE}")),
        };
        serving.end(&ending).await;
        match ending {
            Ending::Saved(Saved { keys, .. }) => Ok(keys
                .iter()
                .map(|(name, print)| format!("stored {name} {print}\n{details}"))
                .collect()),
            Ending::Declined => bail!("cancelled on the page; nothing was stored"),
            Ending::Closed(reason) | Ending::Failed(reason) => {
                bail!("nothing was stored: {reason}")
            }
        }
    })
}

fn store(
    project: &Project,
    name: &Name,
    changes: &Changes,
    approval: &Approval,
    details: &mut String,
) -> Result<Ending> {
    let (stored, keys) = project.state.change_store(|store| {
        let proposed = changes.propose(Some(store), name)?;
        let stored = Proposed { entry: approval.apply(proposed.entry), ..proposed };
        approval.store(store, &stored.projects, &stored.entry)?;
        Ok((stored, approval.fingerprints(store)?))
    })?;
    *details = announce(project, name, &stored);
    let host = if stored.entry.hosts.is_empty() { "@HOST" } else { "" };
    let notes = vec![format!("To use it: sandbox run --secret {name}{host} -- COMMAND")];
    Ok(Ending::Saved(Saved { keys, notes, scope: None }))
}
