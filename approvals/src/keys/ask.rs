//! Handles one request for keys: serves the form, waits for the user, and builds the agent's result.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use secrets::store::Fingerprint;
use secrets::{Expiry, Name};
use serde_json::{Value, json};

use super::browser::open_browser;
use super::form::{Asker, Form};
use super::page::{Ending, FormAnswer, ServeError, ServeKeyForm};
use super::save::{Saved, save_for_run};
use crate::context::RunContext;
use crate::decision::{Approval, Denial};
use crate::question::{Question, Subject};

/// How many forms of one run open in the browser by themselves, so that an agent cannot flood the
/// desktop. The user finds the links to later forms in the queue.
const MAX_BROWSER_TABS: usize = 3;

/// Why the agent gets no keys. The agent reads this, so no variant holds a value.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum AskError {
    /// The form was not built from a [`Proposal`](super::Proposal).
    #[error("nobody asks")]
    NoAsker,
    /// The cause could reveal what the store or a masked file holds, so the agent is not told.
    #[error("it could not be saved; the page has told the user why")]
    NotSaved,
    #[error(transparent)]
    Denied(Denial),
    #[error(transparent)]
    Serve(#[from] ServeError),
}

/// Asks the user for the keys on `form`, and gives them to the run. Returns the result of the
/// `collect_secret` call. The agent reads that result, so it holds no value.
///
/// `tabs` counts the forms that the run has posted so far. The request is withdrawn when `withdrawn`
/// completes.
pub async fn ask(
    serve: ServeKeyForm,
    form: &Arc<Form>,
    tabs: &AtomicUsize,
    withdrawn: impl Future<Output = ()>,
) -> Result<Value, AskError> {
    let Asker { context, caller, reason, broker } = form.asker.as_ref().ok_or(AskError::NoAsker)?;
    let mut page =
        serve(form.clone(), Expiry::After(broker.timeout_for_keys()).deadline(Timestamp::now()))?;
    let names = form.names.iter().map(ToString::to_string).collect();
    let subject = Subject::Secret { names, scope: form.describe_scope(), link: page.link.clone() };
    let (claim, warnings) = (Some(reason.clone()), form.warnings());
    let question = Question { claim, warnings, ..Question::new(subject, caller) };
    let request = json!({ "names": Vec::from_iter(form.names.iter().map(Name::as_str)) });
    let log_blocked = |denial: &Denial| {
        context.log_blocked("collect_secret", &request, &denial.to_string(), caller)
    };
    let mut handle = broker.post(question).inspect_err(log_blocked).map_err(AskError::Denied)?;
    if tabs.fetch_add(1, Ordering::Relaxed) < MAX_BROWSER_TABS {
        open_browser(&context.project, &context.writable, &page.launch_link);
    }
    let verdict = tokio::select! {
        biased;
        decision = handle.wait() => Err(decision.err().unwrap_or(Denial::Closed)),
        Ok(verdict) = &mut page.verdict => Ok(verdict),
        () = withdrawn => Err(Denial::Withdrawn),
    };
    let mut declined = json!({ "status": "declined" });
    let ending = match verdict {
        // Resolving fails if the question was denied or timed out first, so it comes before saving.
        Ok(FormAnswer::Approved(submission)) => match handle.resolve(Ok(Approval::OnForm)) {
            Ok(()) => {
                save_for_run(context, form, *submission).map_or_else(Ending::Failed, Ending::Saved)
            }
            Err(denial) => Ending::Closed(denial),
        },
        Ok(FormAnswer::Declined(mut reason)) => {
            let _ = handle.resolve(Err(Denial::DeclinedOnForm));
            context.journal.redact(&mut reason);
            declined["reason"] = reason.into();
            Ending::Declined
        }
        Err(denial) => {
            let _ = handle.resolve(Err(denial.clone()));
            Ending::Closed(denial)
        }
    };
    // Tell the page first, because the run may end as soon as the agent has its result.
    page.end(&ending).await;
    match ending {
        Ending::Saved(saved) => Ok(saved_result(context, form, saved)),
        Ending::Declined => {
            log_blocked(&Denial::DeclinedOnForm);
            Ok(declined)
        }
        Ending::Closed(denial) => {
            log_blocked(&denial);
            Err(AskError::Denied(denial))
        }
        Ending::TimedOut(_) | Ending::Failed(_) => Err(AskError::NotSaved),
    }
}

/// Tells the agent which keys it has now, with their placeholders and their scope.
fn saved_result(context: &RunContext, form: &Form, Saved { keys, scope, .. }: Saved) -> Value {
    let describe_key = |(name, fingerprint): &(Name, Fingerprint)| {
        let mut key = json!({ "name": name.as_str(), "fingerprint": fingerprint.to_string() });
        if let Some((_, placeholder)) =
            context.vault.placeholders().find(|(secret, _)| *secret == name)
        {
            key["placeholder"] = placeholder.into();
        }
        if let Some(warning) = context.policy_limit_warning(name) {
            key["unusable"] = warning.into();
        }
        key
    };
    let status = if form.entry().is_some() { "stored" } else { "written" };
    let secrets = Vec::from_iter(keys.iter().map(describe_key));
    let mut result = json!({ "status": status, "secrets": secrets });
    if let Some(scope) = scope {
        result["scope"] = scope;
    }
    result
}
