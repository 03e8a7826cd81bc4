//! `sandbox secret set NAME --web`: the form for keys, with no agent behind it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use approvals::keys::{
    self, Destination, Ending, Form, FormAnswer, SaveError, ServeError, open_browser,
};
use common::Interval;
use jiff::Timestamp;
use policy::Project;
use policy::store::{Changes, Proposed};
use secrets::{Expiry, Name};

use crate::keys::serve_key_form;

/// How long [`set_secret`] waits for the user.
pub const SET_SECRET_TIMEOUT: Interval = Interval(Duration::from_secs(600));

/// Why no secret was stored.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SetSecretError {
    #[error("cancelled on the page; nothing was stored")]
    Cancelled,
    #[error("nothing was stored: no value came in {SET_SECRET_TIMEOUT}")]
    TimedOut,
    #[error("nothing was stored: {0}")]
    NotSaved(SaveError),
    #[error(transparent)]
    Serve(#[from] ServeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Takes a secret's value on a form that starts with the `proposed` scope, and stores it.
/// `changes` are the command's flags, and `show_link` is called with the form's link. Returns the
/// stored scope and the value's fingerprint.
pub fn set_secret(
    project: &Project,
    name: &Name,
    changes: &Changes,
    proposed: Proposed,
    show_link: impl FnOnce(&str) -> io::Result<()>,
) -> Result<(Proposed, String), SetSecretError> {
    // This keeps the value out of core dumps, and stops the user's other processes from reading it.
    nix::sys::prctl::set_dumpable(false).map_err(io::Error::from)?;
    let destination = Destination::Store(proposed.projects, Box::new(proposed.entry));
    let form =
        Form { project: project.clone(), names: vec![name.clone()], destination, asker: None };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut page = serve_key_form(
            Arc::new(form),
            Expiry::After(SET_SECRET_TIMEOUT).deadline(Timestamp::now()),
        )?;
        show_link(&page.link)?;
        open_browser(project, &[], &page.launch_link);
        let (stored, ending) =
            match tokio::time::timeout(SET_SECRET_TIMEOUT.0, &mut page.verdict).await {
                Ok(Ok(FormAnswer::Approved(submission))) => {
                    match keys::save_to_store(project, name, changes, &submission) {
                        Ok((stored, saved)) => (Some(stored), Ending::Saved(saved)),
                        Err(error) => (None, Ending::Failed(error)),
                    }
                }
                Ok(_) => (None, Ending::Declined),
                Err(_) => (None, Ending::TimedOut(SET_SECRET_TIMEOUT)),
            };
        page.end(&ending).await;
        match (stored, ending) {
            (Some(stored), Ending::Saved(saved)) => Ok((
                stored,
                saved.keys.iter().map(|(_, fingerprint)| fingerprint.to_string()).collect(),
            )),
            (_, Ending::TimedOut(_)) => Err(SetSecretError::TimedOut),
            (_, Ending::Failed(error)) => Err(SetSecretError::NotSaved(error)),
            _ => Err(SetSecretError::Cancelled),
        }
    })
}
