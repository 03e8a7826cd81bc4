//! One request for keys: from the question, over the form, to the agent's result.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use jiff::Timestamp;
use secrets::Expiry;
use serde_json::{Value, json};

use super::browser::open_browser;
use super::form::{Asker, Form};
use super::grant::grant;
use super::page::{Ending, Saved, ServeForm, Verdict};
use crate::decision::{Approval, Denial};
use crate::question::{Question, Subject};

/// How often a run opens the browser by itself.
const MOST_TABS: usize = 3;

/// Asks the user for the keys on `form`, and gives them to the run. Returns the result for the agent.
/// `tabs` counts the run's requests so far.
pub async fn ask(
    serve: ServeForm,
    form: &Arc<Form>,
    tabs: &AtomicUsize,
    withdrawn: impl Future<Output = ()>,
) -> Result<Value> {
    let Asker { context, caller, reason, broker } = form.asker.as_ref().context("nobody asks")?;
    let mut page =
        serve(form.clone(), Expiry::After(broker.timeout_for_keys()).from(Timestamp::now()))?;
    let names = form.names.iter().map(ToString::to_string).collect();
    let subject = Subject::Secret { names, scope: form.scope(), link: page.link.clone() };
    let (claim, warnings) = (Some(reason.clone()), form.warnings());
    let question = Question { claim, warnings, ..Question::new(subject, caller) };
    let wish = json!({ "names": Vec::from_iter(form.names.iter().map(secrets::Name::as_str)) });
    let refuse = |reason: String| {
        context.refuse("collect_secret", &wish, &reason, caller);
        anyhow::Error::msg(reason)
    };
    let mut ticket = broker.post(question).map_err(|denial| refuse(denial.to_string()))?;
    if tabs.fetch_add(1, Ordering::Relaxed) < MOST_TABS {
        open_browser(&context.project, &context.writable, &page.launch_link);
    }
    let verdict = tokio::select! {
        biased;
        decision = ticket.decision() => Err(decision.err().unwrap_or(Denial::Closed)),
        Ok(verdict) = &mut page.verdict => Ok(verdict),
        () = withdrawn => Err(Denial::Withdrawn),
    };
    let mut declined = json!({ "status": "declined" });
    let ending = match verdict {
        // Only a question that is still open can be closed, so this comes before any grant.
        Ok(Verdict::Approved(submission)) => match ticket.close(Ok(Approval::OnForm)) {
            Ok(()) => grant(context, form, *submission)
                .unwrap_or_else(|error| Ending::Failed(format!("{error:#}"))),
            Err(denial) => Ending::Closed(denial.to_string()),
        },
        Ok(Verdict::Declined(mut reason)) => {
            let _ = ticket.close(Err(Denial::DeclinedOnForm));
            context.journal.redact(&mut reason);
            declined["reason"] = reason.into();
            Ending::Declined
        }
        Err(denial) => {
            let _ = ticket.close(Err(denial.clone()));
            Ending::Closed(denial.to_string())
        }
    };
    // First, as the run may end as soon as the agent has its answer.
    page.end(&ending).await;
    match ending {
        Ending::Saved(Saved { keys, scope, .. }) => {
            let is_stored = form.entry().is_some();
            let key = |(name, fingerprint): &(secrets::Name, secrets::store::Fingerprint)| {
                let mut key =
                    json!({ "name": name.as_str(), "fingerprint": fingerprint.to_string() });
                if let Some((_, text)) = context.vault.placeholders().find(|own| own.0 == name) {
                    key["placeholder"] = text.into();
                }
                if let Some(why) = context.ended_by_policy(name) {
                    key["unusable"] = why.into();
                }
                key
            };
            let status = if is_stored { "stored" } else { "written" };
            let mut result =
                json!({ "status": status, "secrets": Vec::from_iter(keys.iter().map(key)) });
            scope.into_iter().for_each(|scope| result["scope"] = scope);
            Ok(result)
        }
        Ending::Declined => {
            context.refuse("collect_secret", &wish, &Denial::DeclinedOnForm.to_string(), caller);
            Ok(declined)
        }
        Ending::Closed(reason) => Err(refuse(reason)),
        // The cause could tell of the store, or of a hidden file.
        Ending::Failed(_) => anyhow::bail!("it could not be saved; the page has told the user why"),
    }
}
